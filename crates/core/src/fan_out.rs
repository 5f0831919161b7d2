//! Counts the sliding windows that events are in, before any row is built for them.

use std::collections::BTreeSet;

use crate::window::{Grid, Shape};
use crate::{Config, Key, Time};

/// The most windows that the puts of one transaction or commit may be in. Its deltas are held whole.
pub const MAX_FAN_OUT: u64 = 5_000_000;
/// About this many ids in a list of members take as much memory as one row.
const MEMBERS_PER_ROW: u64 = 10;

/// The windows of the events that were added.
#[derive(Clone, Debug, Default)]
pub struct FanOut {
    /// The windows, and how many of them each event is in. It is `None` unless they overlap, since there are otherwise
    /// no more rows than events.
    grid: Option<(Grid, u64)>,
    lists_members: bool,
    /// Each key, with the last window of each of its events.
    ends: BTreeSet<(Key, i64)>,
    windows: u64,
    memberships: u64,
}

impl FanOut {
    /// A count of nothing yet.
    pub fn new(config: &Config) -> Self {
        let grid = match Shape::new(&config.settings.window) {
            Ok(Shape::Grid(grid)) => {
                grid.overlap().filter(|overlap| *overlap > 1).map(|overlap| (grid, overlap as u64))
            }
            _ => None,
        };
        Self { grid, lists_members: config.settings.members, ..Self::default() }
    }

    /// About how many windows each event is in.
    pub fn overlap(&self) -> u64 {
        self.grid.as_ref().map_or(1, |(_, overlap)| *overlap)
    }

    /// Counts the windows of an event that no earlier one is in.
    pub fn add(&mut self, key: &Key, time: Time) {
        let Some((grid, overlap)) = self.grid.as_ref().filter(|(grid, _)| grid.times().contains(&time)) else { return };
        self.memberships += overlap;
        let end = (key.clone(), grid.last_started(time));
        let gap = |other: Option<&(Key, i64)>| {
            other.filter(|other| other.0 == *key).map_or(*overlap, |other| other.1.abs_diff(end.1).min(*overlap))
        };
        let (before, after) = (gap(self.ends.range(..=&end).next_back()), gap(self.ends.range(&end..).next()));
        self.windows += (before + after).saturating_sub(*overlap);
        self.ends.insert(end);
    }

    /// The windows, or their lists of members if those weigh more. [`MAX_FAN_OUT`] limits it.
    pub fn weight(&self) -> u64 {
        self.windows.max(if self.lists_members { self.memberships.div_ceil(MEMBERS_PER_ROW) } else { 0 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Engine, Event, Window};

    #[test]
    fn counts_the_rows_that_the_engine_makes() {
        let config = Config::new(Window::sliding(30, 3)).append_only(true);
        let (mut engine, mut fan_out) = (Engine::new(config.clone()).unwrap(), FanOut::new(&config));
        for (key, time) in [("a", 0), ("a", 1), ("b", 1), ("a", 50), ("a", 22), ("a", -7), ("a", 400), ("a", 399)] {
            engine.put(Event::at(time).key(key)).unwrap();
            fan_out.add(&key.into(), time);
            assert_eq!(fan_out.weight(), engine.rows().len() as u64, "{key} {time}");
        }
    }
}
