//! The sums over pairs of neighbouring samples, from which the aggregates over time follow.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::sum::Sum;
use crate::{Decimal, Time};

/// A sample's time and value. Snapshots store it, so any change to it is a new format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Point {
    pub time: Time,
    pub value: Decimal,
}

impl Point {
    #[inline]
    pub fn level(self, hold: u64) -> Level {
        Level { value: self.value, until: self.time.saturating_add_unsigned(hold) }
    }
}

/// A level that a sample set, and the time at which it lapses unless another sample comes first.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub value: Decimal,
    pub until: Time,
}

/// What some stretch of time adds to the aggregates. Snapshots store it, so any change to it is a new format.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Totals {
    /// The level, scaled as a decimal is, integrated over ticks.
    pub area: Sum,
    /// For how many ticks there was a level.
    pub covered: u64,
    /// The increase of a counter, scaled as a decimal is.
    pub rise: Sum,
}

impl Totals {
    /// Adds a level for as much of `times` as it lasts.
    #[inline]
    pub fn hold(&mut self, level: Level, times: Range<Time>) {
        let until = level.until.min(times.end);
        if times.start < until {
            let ticks = until.abs_diff(times.start);
            self.area.add_product(level.value.scaled(), ticks);
            self.covered = self.covered.wrapping_add(ticks);
        }
    }

    /// Adds the step from one sample to the next, as far as it lies after the time `from`.
    #[inline]
    pub fn step(&mut self, previous: Point, next: Point, from: Time, hold: u64) {
        self.hold(previous.level(hold), previous.time.max(from)..next.time);
        self.rise.add(next.value.scaled());
        // A counter that fell was reset, and has counted up from zero since.
        if next.value >= previous.value {
            self.rise.add(-previous.value.scaled());
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.area.merge(other.area);
        self.covered = self.covered.wrapping_add(other.covered);
        self.rise.merge(other.rise);
    }
}
