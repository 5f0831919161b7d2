//! Frees the samples that a table has stored, and takes back those that later records need.
//!
//! A spill leaves an outline in place of each few hundred samples of one window. That is enough for the window's row,
//! and for any sample that comes before or after them. Only a change within their times needs them loaded again, from
//! the history of their key.

use std::collections::BTreeSet;
use std::ops::Range;

use super::State;
use super::spill::mismatch;
use crate::aggregate::Piece;
use crate::batch::Batch;
use crate::spilled::{SliceId, SpilledEvent};
use crate::window::{Schedule, Shape};
use crate::{Error, Time};

impl State {
    /// Whether a spill takes its samples. Rows that list their members hold their events anyway.
    pub fn spills_samples(&self) -> bool {
        self.samples.are_kept() && !self.config.settings.members
    }

    pub(super) fn spill_samples(&mut self) {
        let Shape::Grid(default) = self.windows.shape() else { return };
        for key in self.keys.slots() {
            let state = &self.keys[key];
            // The sample that is carried from a final row cannot change, and its history may be gone.
            let Some(first) = state.timeline.first() else { continue };
            self.samples.spill(key, first.time, |time| state.grid(default).pane(time).until);
        }
    }

    fn note_spilled_samples(&self, key: u32, time: Time, needed: &mut BTreeSet<SliceId>) {
        let outlines = self.samples.of(key).iter().filter_map(|series| series.spilled_at(time));
        needed.extend(outlines.map(|outline| SliceId::new(self.keys[key].key.clone(), outline.times())));
    }

    /// Adds to `needed` the times of the spilled samples that these records may change. Their ids must be loaded.
    pub fn find_samples_to_load(&self, batch: &Batch, records: Range<usize>, needed: &mut BTreeSet<SliceId>) {
        for edit in records.map(|index| batch.edit(index)) {
            if let Some(slot) = batch.has_ids().then(|| self.live_slot(edit.digest)).flatten() {
                if edit.put.is_some_and(|put| self.is_identical(slot, &put)) {
                    continue;
                }
                self.note_spilled_samples(self.events[slot].key, self.events[slot].time, needed);
            }
            if let Some(put) = edit.put
                && let Some(key) = self.keys.find(put.key)
            {
                self.note_spilled_samples(key, put.time, needed);
            }
        }
    }

    /// The times of the spilled samples that some `changes` of the schedule have put into more than one window.
    pub fn divided_samples(&self, changes: &Schedule) -> BTreeSet<SliceId> {
        let mut divided = BTreeSet::new();
        for key in self.keys.slots() {
            let state = &self.keys[key];
            let Some(periods) = state.periods.as_ref().filter(|_| state.has_samples && changes.covers(&state.key))
            else {
                continue;
            };
            for piece in self.samples.of(key).iter().flat_map(|series| series.pieces()) {
                if let Piece::Spilled(outline) = piece
                    && periods.grid.pane(outline.first.time).until <= outline.last.time
                {
                    divided.insert(SliceId::new(state.key.clone(), outline.times()));
                }
            }
        }
        divided
    }

    /// Takes back the spilled samples over some times, given all the key's events there, by time, id and arrival.
    pub fn load_samples(&mut self, id: &SliceId, events: &[SpilledEvent]) -> Result<(), Error> {
        events.iter().try_for_each(|event| self.check_stored(event))?;
        let key = self.keys.lookup(&id.key).ok_or_else(|| mismatch("has no row"))?;
        if !self.samples.load(key, &(id.start..id.end), events) {
            return Err(mismatch("is not among the samples of its row"));
        }
        Ok(())
    }
}
