//! Changes the schedule, and moves the live events of the keys that it names into their new windows.

use super::State;
use super::timeline::{Entry, EntryKind, Holds};
use crate::spilled::{SliceId, SpilledEvent};
use crate::window::{Grid, Pane, Schedule, Shape};
use crate::{Error, Key, Row, RowId, Time};

impl State {
    pub fn schedule(&self) -> &Schedule {
        self.keys.schedule()
    }

    /// Whether `schedule` gives the key of a row a window with the bounds of that row.
    pub fn keeps_bounds(&self, schedule: &Schedule, row: &Row) -> bool {
        let Shape::Grid(default) = self.windows.shape() else { return true };
        let pane = schedule.grid_of(&row.key, default).as_ref().unwrap_or(default).pane(row.start);
        (pane.from, pane.until) == (row.start, row.end)
    }

    /// Adds or replaces lines of the schedule. The state may have forgotten the events of its final rows, so the
    /// caller must see that those rows [keep their bounds](Self::keeps_bounds).
    ///
    /// It returns the slices that a new boundary may divide, each with its number of events. It has dropped those, and
    /// their stored events must come back through [`Self::move_spilled`]. After an error, the state is of no more use.
    pub fn reschedule(&mut self, changes: &Schedule) -> Result<Vec<(SliceId, u64)>, Error> {
        let default = self.windows.shape().tumbling_grid("a schedule")?.clone();
        if self.progress.has_ended() {
            return Err(Error::new("final", "every row is final for good, so the schedule can no longer change"));
        }
        let schedule = self.keys.schedule().with(changes)?;
        self.keys.set_schedule(schedule, &default);
        self.pane_cache.clear();
        let mut keys = self.keys.sorted();
        keys.retain(|&key| changes.covers(&self.keys[key].key));
        let mut dropped = Vec::new();
        for key in keys {
            let old_periods = self.keys.renew_periods(key);
            let old_grid = old_periods.as_ref().map_or(&default, |periods| &periods.grid);
            self.regroup(key, old_grid, &mut dropped)?;
        }
        Ok(dropped)
    }

    /// Fills a key's timeline again under its new windows.
    fn regroup(&mut self, key: u32, old_grid: &Grid, dropped: &mut Vec<(SliceId, u64)>) -> Result<(), Error> {
        self.large_rows.free_before(key, Time::MAX);
        self.keys[key].member_list = None;
        let mut entries = Vec::new();
        std::mem::take(&mut self.keys[key].timeline).into_entries(&mut self.summaries, &mut entries);
        for entry in entries {
            if entry.time < self.progress.horizon() && self.keep_in_final_row(key, entry, old_grid.pane(entry.time))? {
                continue;
            }
            let summary = match (self.mode.holds, entry.kind()) {
                (Holds::Summaries, _) => entry.slot,
                (Holds::Events, EntryKind::Slice(summary)) => summary,
                (Holds::Events, _) => {
                    self.enter_live_pane(key, entry.time)?;
                    self.keys[key].timeline.insert(entry, &self.mode.tree);
                    continue;
                }
            };
            // A summary knows only the time of its last event, and that none came before its window.
            let last = self.summaries.last(summary);
            if self.pane(key, last).from <= entry.time {
                let pane = self.enter_live_pane(key, last)?;
                self.move_summary(key, summary, pane);
                continue;
            }
            let old = old_grid.pane(entry.time);
            let row = RowId { key: self.keys[key].key.clone(), start: old.from, end: old.until };
            if self.mode.holds == Holds::Summaries {
                let cause =
                    "a new boundary falls before the last event of a row, and without ids its events are not kept";
                return Err(Error::new("events-not-kept", cause).about(row));
            }
            dropped.push((SliceId::new(row.key, row.start..row.end), self.summaries.count(summary)));
            self.summaries.release(summary);
        }
        Ok(())
    }

    /// Puts an entry back as it is if its `old` window is final, and so is kept for adjustments. It says whether it
    /// did.
    fn keep_in_final_row(&mut self, key: u32, entry: Entry, old: Pane) -> Result<bool, Error> {
        if old.until > self.progress.horizon() {
            return Ok(false);
        }
        if self.pane(key, entry.time).times() != old.times() {
            let row = RowId { key: self.keys[key].key.clone(), start: old.from, end: old.until };
            return Err(Error::new("final", "it would alter a final row").about(row));
        }
        self.keys[key].timeline.insert(entry, &self.mode.tree);
        Ok(true)
    }

    /// The key's new window at `time`, which must not be final. It sets the key's timers for that window.
    fn enter_live_pane(&mut self, key: u32, time: Time) -> Result<Pane, Error> {
        let pane = self.pane(key, time);
        if pane.until <= self.progress.horizon() {
            let row = RowId { key: self.keys[key].key.clone(), start: pane.from, end: pane.until };
            return Err(Error::new("final", "live events would move into a window that is final already").about(row));
        }
        self.keys[key].final_until = self.keys[key].final_until.min(pane.from);
        self.arm_timers(key, pane.until);
        Ok(pane)
    }

    /// Puts a summary into a pane of the key's timeline, and merges it with the one that is there, if there is one.
    fn move_summary(&mut self, key: u32, mut summary: u32, pane: Pane) {
        let holds = self.mode.holds;
        let timeline = &mut self.keys[key].timeline;
        let existing = match holds {
            Holds::Summaries => timeline.ceiling(pane.from).filter(|entry| entry.time < pane.until),
            Holds::Events => timeline.first_slice_in(pane.from..pane.until),
        };
        if let Some(entry) = existing {
            timeline.remove(entry, &self.mode.tree, &mut self.summaries);
            let other = if holds == Holds::Events { entry.slice_summary() } else { None };
            summary = self.summaries.merge(other.unwrap_or(entry.slot), summary);
        }
        let entry = match holds {
            Holds::Summaries => Entry { time: pane.from, slot: summary },
            Holds::Events => Entry::slice(pane.from, summary),
        };
        timeline.insert(entry, &self.mode.tree);
    }

    /// Adds stored events of a slice that [`Self::reschedule`] dropped to the slices of their new windows.
    pub fn move_spilled(&mut self, name: &Key, events: &[SpilledEvent]) -> Result<(), Error> {
        let key = self.keys.find_or_insert(name.hashed(self.config.hash_seed));
        for event in events {
            self.check_stored(event)?;
            self.enter_live_pane(key, event.time)?;
            let summary = self.slice_summary_for(key, event.time);
            self.summaries.add(summary, event.time, &event.values, &event.id, 0);
        }
        Ok(())
    }
}
