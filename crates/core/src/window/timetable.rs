//! The windows of a key that has a schedule: those of one tumbling grid after another.

use std::ops::RangeInclusive;

use super::Grid;
use crate::Time;

/// The stretch of time in which one grid applies. Its first and its last window may be cut short.
#[derive(Clone, Debug)]
struct Stage {
    from: Time,
    /// The number of its first window in the timetable.
    first_index: i64,
    /// What to add to the grid's number of a window to get the timetable's.
    shift: i64,
    grid: Grid,
}

impl Stage {
    fn last_started(&self, time: Time) -> i64 {
        self.grid.last_started(time) + self.shift
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Timetable {
    /// The first has the job's own grid, and begins before any time.
    stages: Box<[Stage]>,
}

impl Timetable {
    /// The times at which a stage may begin. Within these, numbering the windows cannot overflow.
    pub const TIMES: RangeInclusive<Time> = -(1 << 61)..=1 << 61;

    /// `changes` are the later grids, each paired with the time from which it applies, in the order of those times.
    pub fn new(default: &Grid, changes: impl Iterator<Item = (Time, Grid)>) -> Self {
        let mut stages = Vec::with_capacity(3);
        let mut last = Stage { from: Time::MIN, first_index: i64::MIN, shift: 0, grid: default.clone() };
        let mut begin = |last: &mut Stage, from: Time, grid: Grid| {
            let first_index = last.last_started(from - 1) + 1;
            let shift = first_index - grid.last_started(from);
            stages.push(std::mem::replace(last, Stage { from, first_index, shift, grid }));
        };
        let valid_times = default.times();
        for (from, grid) in changes.filter(|(from, _)| valid_times.contains(from)) {
            begin(&mut last, from, grid);
        }
        // The job's grid decides which times are valid, so it takes over where the last grid would overflow.
        let limit = *last.grid.times().end().min(Self::TIMES.end()).min(valid_times.end());
        let from = limit.max(last.from) + 1;
        begin(&mut last, from, default.clone());
        stages.push(last);
        Self { stages: stages.into() }
    }

    pub fn times(&self) -> RangeInclusive<Time> {
        self.stages[0].grid.times()
    }

    pub fn start(&self, index: i64) -> Time {
        let stage = &self.stages[self.stages.partition_point(|stage| stage.first_index <= index) - 1];
        if index == stage.first_index { stage.from } else { stage.grid.start(index - stage.shift) }
    }

    pub fn last_started(&self, time: Time) -> i64 {
        self.stages[self.stages.partition_point(|stage| stage.from <= time) - 1].last_started(time)
    }
}
