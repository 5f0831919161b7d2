//! Windows shorter than a day in a time zone. A boundary is any instant at which the local clock
//! shows a multiple of the slide, or jumps past one.

use std::sync::Arc;

use super::{FIRST_CIVIL, Zone};
use crate::Time;

/// A stretch of time with one offset from UTC.
#[derive(Debug)]
struct Stretch {
    from: Time,
    /// The number of its first boundary.
    first_index: i64,
    /// The first instant in it, if it is long enough, at which the clock shows a multiple.
    first_shown: Time,
    /// Whether `from` is an extra boundary, because the clock jumped past a multiple there.
    jumped: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Clock {
    pub size: i64,
    pub slide: i64,
    stretches: Arc<[Stretch]>,
}

impl Clock {
    pub fn new(size: i64, slide: i64, shift: i64, zone: &Zone) -> Self {
        let shift = shift.rem_euclid(slide);
        let first_shown = |from: Time, offset: i64| from + (shift - offset - from).rem_euclid(slide);
        let mut offset = zone.offset_at(FIRST_CIVIL);
        let mut last =
            Stretch { from: FIRST_CIVIL, first_index: 0, first_shown: first_shown(FIRST_CIVIL, offset), jumped: false };
        let mut stretches = Vec::new();
        for (from, new_offset) in zone.changes_after(FIRST_CIVIL) {
            let shown = first_shown(from, new_offset);
            let next = Stretch {
                from,
                first_index: last.last_started(from - 1, slide) + 1,
                first_shown: shown,
                jumped: shown != from && first_shown(from, offset) - from < new_offset - offset,
            };
            stretches.push(std::mem::replace(&mut last, next));
            offset = new_offset;
        }
        stretches.push(last);
        Self { size, slide, stretches: stretches.into() }
    }

    pub fn start(&self, index: i64) -> Time {
        let at = self.stretches.partition_point(|stretch| stretch.first_index <= index);
        let stretch = &self.stretches[at.saturating_sub(1)];
        match index - stretch.first_index {
            0 if stretch.jumped => stretch.from,
            nth => stretch.first_shown + (nth - i64::from(stretch.jumped)) * self.slide,
        }
    }

    /// A window spans as many boundaries as whole slides fit in its size, and then the rest of the size.
    pub fn end(&self, index: i64) -> Time {
        self.start(index + self.size / self.slide) + self.size % self.slide
    }

    pub fn last_started(&self, time: Time) -> i64 {
        let at = self.stretches.partition_point(|stretch| stretch.from <= time);
        self.stretches[at.saturating_sub(1)].last_started(time, self.slide)
    }
}

impl Stretch {
    fn last_started(&self, time: Time, slide: i64) -> i64 {
        self.first_index + i64::from(self.jumped) + (time - self.first_shown).div_euclid(slide)
    }
}
