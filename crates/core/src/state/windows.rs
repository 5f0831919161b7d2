//! Where the windows of the state's config fall, and those of the keys that have a schedule.

use std::borrow::Cow;
use std::ops::{Range, RangeInclusive};

use super::State;
use crate::window::{Grid, Pane, Shape};
use crate::{Key, Time};

pub(super) struct Windows {
    shape: Shape,
    valid_times: RangeInclusive<Time>,
    /// No row ends after this time. Asking a grid about a later one could overflow.
    last_end: Time,
    /// The two panes that were last asked for, the newer first. A calendar is slow to compute them.
    recent_panes: [Pane; 2],
    /// The window that [`Self::first_window`] last gave.
    recent_window: Range<Time>,
}

impl Windows {
    pub fn new(shape: Shape) -> Self {
        let last_end = match &shape {
            Shape::Grid(grid) => grid.end(grid.last_started(*grid.times().end())),
            Shape::Session(_) => Time::MAX,
        };
        Self {
            valid_times: shape.times(),
            last_end,
            shape,
            recent_panes: Default::default(),
            recent_window: Time::MIN..Time::MIN,
        }
    }

    #[inline(always)]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    #[inline(always)]
    pub fn are_sessions(&self) -> bool {
        matches!(self.shape, Shape::Session(_))
    }

    pub fn are_tumbling(&self) -> bool {
        matches!(&self.shape, Shape::Grid(grid) if grid.is_tumbling())
    }

    /// The gap of sessions, or 0 for other windows.
    #[inline(always)]
    pub fn session_gap(&self) -> i64 {
        match &self.shape {
            Shape::Session(session) => session.gap,
            Shape::Grid(_) => 0,
        }
    }

    /// About how many windows each event is in.
    pub fn overlap(&self) -> u64 {
        match &self.shape {
            Shape::Grid(grid) => grid.overlap().unwrap_or(1) as u64,
            Shape::Session(_) => 1,
        }
    }

    pub fn last_end(&self) -> Time {
        self.last_end
    }

    /// The times whose windows can be computed without overflow.
    #[inline]
    pub fn valid_times(&self) -> RangeInclusive<Time> {
        self.valid_times.clone()
    }

    #[inline]
    pub fn is_valid_time(&self, time: Time) -> bool {
        (*self.valid_times.start() <= time) & (time <= *self.valid_times.end())
    }

    /// The times of the slice that holds `time`. Any two times in it are in the same rows.
    fn slice(&mut self, time: Time) -> Range<Time> {
        let Shape::Session(session) = &self.shape else {
            return self.pane(time).times();
        };
        let into_slice = time.rem_euclid(session.gap);
        let (from, until) = session.cut_bounds(time);
        time.saturating_sub(into_slice).max(from)..time.saturating_add(session.gap - into_slice).min(until)
    }

    /// The first window on a grid that holds `time`. `None` for sessions, and for a time that no event can have, such
    /// as the start of the very first pane.
    pub fn first_window(&mut self, time: Time) -> Option<Range<Time>> {
        if self.are_sessions() || !self.is_valid_time(time) {
            return None;
        }
        let end = self.pane(time).first_end;
        if let Shape::Grid(grid) = &self.shape
            && self.recent_window.end != end
        {
            self.recent_window = grid.start(grid.first_unended(time))..end;
        }
        Some(self.recent_window.clone())
    }

    /// The pane that holds `time`. Sessions have no panes.
    #[inline(always)]
    fn pane(&mut self, time: Time) -> Pane {
        debug_assert!(!self.are_sessions() && self.is_valid_time(time));
        let [newer, older] = &self.recent_panes;
        let recent = if newer.contains(time) { *newer } else { *older };
        match &self.shape {
            Shape::Grid(grid) if !recent.contains(time) => {
                self.recent_panes = [grid.pane(time), *newer];
                self.recent_panes[0]
            }
            _ => recent,
        }
    }
}

impl State {
    /// The key's pane that holds `time`. Sessions have no panes.
    #[inline(always)]
    pub(super) fn pane(&mut self, key: u32, time: Time) -> Pane {
        match &mut self.keys[key].periods {
            Some(periods) => periods.pane(time),
            None => self.windows.pane(time),
        }
    }

    /// The times of the key's slice that holds `time`.
    pub(super) fn slice(&mut self, key: u32, time: Time) -> Range<Time> {
        match &mut self.keys[key].periods {
            Some(periods) => periods.pane(time).times(),
            None => self.windows.slice(time),
        }
    }

    /// [`Self::slice`] for a key that may have no slot.
    pub(super) fn slice_by_name(&mut self, name: &Key, time: Time) -> Range<Time> {
        match self.windows.shape() {
            Shape::Grid(default) if !self.schedule().is_empty() => self.grid_by_name(name, default).pane(time).times(),
            _ => self.windows.slice(time),
        }
    }

    /// The windows of a key that may have no slot, given those of the job.
    pub(super) fn grid_by_name<'a>(&'a self, name: &Key, default: &'a Grid) -> Cow<'a, Grid> {
        match self.keys.lookup(name) {
            Some(key) => Cow::Borrowed(self.keys[key].grid(default)),
            None => self.keys.scheduled_grid(name).map_or(Cow::Borrowed(default), Cow::Owned),
        }
    }
}
