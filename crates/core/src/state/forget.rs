//! Frees what the watermark has made unnecessary: the events of final rows, expired tombstones and idle keys.

use super::State;
use super::rows::Span;
use super::timeline::{EntryKind, Holds, SLICE};
use super::timers::Frontier;
use crate::Time;
use crate::window::Shape;

impl State {
    /// Records that a key's row has become final. Its entries are forgotten now, or else queued for that.
    #[inline]
    pub(super) fn record_final(&mut self, key: u32, span: Span, forget: bool) {
        if self.config.settings.adjust.is_some() {
            // A final row is folded too seldom for a tally to pay.
            self.large_rows.free_before(key, span.end);
            return self.retain_final_row(key, span.end);
        }
        let state = &mut self.keys[key];
        match self.windows.shape() {
            // An entry from the start of the next window on is still in a live row.
            Shape::Grid(default) => state.final_until = state.grid(default).start(span.index + 1),
            Shape::Session(_) => {
                state.final_start = span.start;
                state.final_until = span.end;
            }
        }
        if !self.large_rows.is_empty() {
            // No tally may outlive the entries that it counts.
            self.large_rows.free_before(key, state.final_until);
        }
        if forget {
            self.forget_entries(key);
        } else {
            self.keys.queue_to_forget(key);
        }
    }

    /// Ends a step of the watermark, after all its rows have been found.
    #[inline]
    pub(super) fn finish_advance(&mut self, forget: bool) {
        if forget {
            if self.config.settings.adjust.is_some() {
                self.forget_retained_rows();
            }
            while let Some(key) = self.keys.next_to_forget() {
                self.forget_entries(key);
                self.drop_if_idle(key);
            }
            self.progress.forget_through_horizon();
        }
        self.expire_tombstones();
    }

    #[inline]
    pub(super) fn expire_tombstones(&mut self) {
        if let Some(date) = self.progress.expired_through() {
            self.ids.expire(date);
            self.slices.expire(date);
        }
    }

    /// Frees the key's entries that are in final rows only, and seals their ids.
    #[inline]
    pub(super) fn forget_entries(&mut self, key: u32) {
        let state = &mut self.keys[key];
        let drained = &mut self.scratch.drained;
        state.timeline.drain_before(state.final_until, &self.mode.tree, &mut self.summaries, drained);
        state.member_list = None;
        if state.has_samples {
            self.samples.forget_before(key, state.final_until);
        }
        if self.mode.holds == Holds::Events && drained.iter().any(|slot| slot & SLICE != 0) {
            self.forget_drained_slices(key);
        }
        let drained = &mut self.scratch.drained;
        match self.mode.holds {
            Holds::Events => {
                self.progress.count_sealed(drained.len() as u64);
                for &slot in drained.iter() {
                    self.ids.prefetch_record(self.events[slot].id_record);
                }
                let date = self.progress.tombstone_date();
                for &slot in drained.iter() {
                    self.ids.seal(self.events.remove(slot).id_record, date);
                }
            }
            Holds::Summaries => {
                while let Some(slot) = self.scratch.drained.pop() {
                    self.forget_summary(slot);
                }
            }
        }
        self.scratch.drained.clear();
    }

    /// Frees the summary of a pane or session that is in final rows only, in a state without ids.
    #[inline(always)]
    pub(super) fn forget_summary(&mut self, slot: u32) {
        self.progress.count_sealed(self.summaries.count(slot));
        self.summaries.release(slot);
    }

    /// Frees the slices among the entries that were just drained, and leaves only the events there.
    #[cold]
    fn forget_drained_slices(&mut self, key: u32) {
        let date = self.progress.tombstone_date();
        for slot in std::mem::take(&mut self.scratch.drained) {
            match EntryKind::of(slot) {
                EntryKind::Event(slot) => self.scratch.drained.push(slot),
                EntryKind::Slice(summary) => self.forget_slice(key, summary, date),
                EntryKind::SliceEnd => {}
            }
        }
    }

    /// Whether the key's last final session must still be known, to refuse puts that would overlap it.
    pub(super) fn remembers_session(&self, key: u32) -> bool {
        self.windows.are_sessions() && self.keys[key].final_until > self.progress.remembered_from()
    }

    /// Frees the idle keys of a shard, if looking for them pays after so many more `records`.
    pub fn collect_idle_keys(&mut self, records: usize) {
        if self.deferral.is_some() {
            // Every timeline is empty, so a key with events would look idle.
            return;
        }
        let tuning = &self.config.tuning;
        if self.keys.is_collection_due(records, tuning.lingering_keys) || tuning.always_compacts {
            let needed_after = if self.windows.are_sessions() { self.progress.remembered_from() } else { Time::MAX };
            self.keys.collect_idle(needed_after);
            self.pane_cache.clear();
            self.key_cache.clear();
        }
    }

    /// Frees a key that has no entries: now, or by a timer once its last session need no longer be remembered.
    ///
    /// The keys of a shard often come back soon, so those wait for [`Self::collect_idle_keys`] instead.
    #[inline]
    pub(super) fn drop_if_idle(&mut self, key: u32) {
        if self.config.settings.lean || !self.keys[key].is_idle() {
            return;
        }
        if !self.remembers_session(key) {
            self.keys.remove(key);
        } else if let Some(remember) = self.config.settings.remember {
            let due = self.keys[key].final_until.saturating_add_unsigned(remember);
            self.timers.arm(Frontier::Final, &mut self.keys, key, due);
        }
    }
}
