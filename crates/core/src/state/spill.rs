//! Frees events and ids for a table to store, and takes back the few that later records need.
//!
//! A **slice** is a stretch of one key's time whose events are all in the same rows. For windows on a grid it is a
//! pane. For sessions it is one gap long, so that its events always join. Spilling adds each event to the summary of
//! its slice, and that summary stands in the timeline in their place. A slice of a session has a second entry at its
//! last event, so the timeline finds the same session bounds as before. Rows, timers and validation then work as they
//! do on events.
//!
//! Before a record that names a spilled id is processed, that id is **loaded**. Its event leaves the slice, and is an
//! ordinary event again. Sums and counts can always be subtracted, but a minimum cannot be if the event is that
//! minimum. The summary then still shows the event, which does no harm for as long as the event exists. Before a record
//! changes such an event, the slice is rebuilt from its stored events.
//!
//! A large commit goes further: most of its new events are added straight to their slices, and never held at all.
//!
//! When a slice's rows become final, its ids are not touched. An id whose slice is gone is sealed by that.

use std::collections::BTreeSet;
use std::ops::Range;

use super::State;
use super::ids::{IdState, Ids};
use super::timeline::{Entry, EntryKind, Holds};
use super::write::NewEvent;
use crate::batch::Batch;
use crate::digest::Digest;
use crate::event_slots::EventSlots;
use crate::spilled::{IdDigest, Obsolete, SliceId, SpillSink, SpilledEvent, SpilledId, SpilledState, SpilledTombstone};
use crate::{Decimal, Error, Key, Time};

/// A key's events lie all over memory, so this many are fetched together.
const PREFETCHED_EVENTS: usize = 64;

/// A slice while it is out of its timeline.
struct OpenSlice {
    /// The time of its entry: the start of a pane, or the time of the first event of a session's slice.
    first: Time,
    summary: u32,
}

/// A spilled event that is being loaded.
struct Loading {
    slice: SliceId,
    digest: Digest,
    revision: Option<Decimal>,
    event: SpilledEvent,
}

pub(super) fn mismatch(what: &str) -> Error {
    Error::new("spill-corrupt", format!("a stored event {what}"))
}

impl State {
    /// Hands all events and tombstones to `sink`, and frees them and their samples. No row changes.
    ///
    /// Rows that list their members need their events, so there only the tombstones are spilled.
    pub fn spill(&mut self, sink: &mut dyn SpillSink) -> Result<(), Error> {
        if self.config.settings.members && self.mode.holds == Holds::Events {
            self.spill_tombstones(sink);
            return self.drop_tombstones();
        }
        if self.spills_samples() {
            self.spill_samples();
        }
        self.spill_all(sink);
        Ok(())
    }

    /// Makes the fast path add new events straight to their slices until the next spill, and returns true, if that
    /// pays. The ids that are `repeated` before then are left out, since a later record must find their events.
    ///
    /// It does not pay for sessions, whose slices have bounds to keep up, nor for the tallies and member lists that a
    /// spill discards.
    pub fn put_into_slices(&mut self, repeated: &[IdDigest]) -> bool {
        let has_plain_rows = !self.config.settings.members && !self.summaries.is_holistic();
        let pays = self.mode.holds == Holds::Events && !self.windows.are_sessions() && has_plain_rows;
        if pays {
            self.slices.take_puts_except(repeated.iter().map(|digest| Digest::from(*digest)), self.config.hash_seed);
        }
        pays
    }

    /// Whether the fast path adds events straight to their slices.
    #[inline]
    pub fn puts_into_slices(&self) -> bool {
        self.slices.takes_puts()
    }

    /// The summary of the slice that an event at `time` belongs in, on a grid. It is made if there is none.
    #[inline(always)]
    pub(super) fn slice_summary_for(&mut self, key: u32, time: Time) -> u32 {
        let pane = self.pane(key, time);
        let timeline = &mut self.keys[key].timeline;
        if let Some(entry) = timeline.first_slice_in(pane.from..pane.until)
            && let Some(summary) = entry.slice_summary()
        {
            timeline.invalidate(entry);
            return summary;
        }
        let summary = self.summaries.allocate();
        timeline.insert(Entry::slice(pane.from, summary), &self.mode.tree);
        self.arm_timers(key, pane.first_end);
        summary
    }

    fn spill_tombstones(&self, sink: &mut dyn SpillSink) {
        self.ids.each_tombstone(|record, is_sealed, date| {
            let tombstone = SpilledTombstone { is_sealed, date };
            sink.tombstone(self.ids.digest(record).into(), self.ids.revision(record), tombstone);
        });
    }

    /// [`Self::spill`], for rows that do not list their members.
    pub fn spill_all(&mut self, sink: &mut dyn SpillSink) {
        debug_assert!(self.config.settings.lean && !self.config.numbered_ids);
        if self.mode.holds == Holds::Summaries {
            return;
        }
        self.spill_tombstones(sink);
        let mut has_events = vec![false; self.keys.occupancy().allocated];
        self.ids.each_live_slot(|slot| has_events[self.events[slot].key as usize] = true);
        let mut entries = Vec::new();
        for key in (0..).zip(has_events).filter_map(|(key, has_events)| has_events.then_some(key)) {
            entries.clear();
            std::mem::take(&mut self.keys[key].timeline).into_entries(&mut self.summaries, &mut entries);
            self.spill_key(key, &entries, sink);
        }
        self.events = EventSlots::new(self.inputs().len(), self.events.has_details());
        self.ids = Ids::new(&self.config);
        self.slices.end_spill();
    }

    /// Fills a key's empty timeline with the slices of `entries`, which are all that it held.
    fn spill_key(&mut self, key: u32, mut entries: &[Entry], sink: &mut dyn SpillSink) {
        self.large_rows.free_before(key, Time::MAX);
        while let Some(first) = entries.first() {
            let times = self.slice(key, first.time);
            let (within, later) = entries.split_at(entries.partition_point(|entry| entry.time < times.end));
            let existing = within.iter().find_map(|entry| entry.slice_summary());
            let summary = existing.unwrap_or_else(|| self.summaries.allocate());
            for some in within.chunks(PREFETCHED_EVENTS) {
                self.spill_events(key, some, summary, sink);
            }
            let first = if self.windows.are_sessions() { first.time } else { times.start };
            self.close_slice(key, OpenSlice { first, summary });
            entries = later;
        }
    }

    /// Adds the events among `entries` to a slice's summary, and hands them to `sink`.
    fn spill_events(&mut self, key: u32, entries: &[Entry], summary: u32, sink: &mut dyn SpillSink) {
        let events = entries.iter().filter_map(|entry| match entry.kind() {
            EntryKind::Event(slot) => Some((entry.time, slot)),
            _ => None,
        });
        for (_, slot) in events.clone() {
            self.events.prefetch(slot);
        }
        for (_, slot) in events.clone() {
            self.ids.prefetch_digest(self.events[slot].id_record);
        }
        for (time, slot) in events {
            let (values, id) = (self.events.values(slot), self.events.id(slot));
            self.summaries.add(summary, time, values, id, 0);
            let record = self.events[slot].id_record;
            sink.event(
                self.ids.digest(record).into(),
                self.ids.revision(record),
                &self.keys[key].key,
                time,
                values,
                id,
            );
        }
    }

    /// The entries that stand for a slice in its timeline.
    fn entries_of(&self, slice: &OpenSlice) -> impl Iterator<Item = Entry> + use<> {
        let last = self.summaries.last(slice.summary);
        let has_end = self.windows.are_sessions() && last > slice.first;
        let end = has_end.then(|| Entry::slice_end(last, slice.summary));
        std::iter::once(Entry::slice(slice.first, slice.summary)).chain(end)
    }

    /// Takes the key's slice over `times` out of its timeline, if it has one.
    fn open_slice(&mut self, key: u32, times: Range<Time>) -> Option<OpenSlice> {
        let entry = self.keys[key].timeline.first_slice_in(times)?;
        let slice = OpenSlice { first: entry.time, summary: entry.slice_summary()? };
        for entry in self.entries_of(&slice) {
            self.keys[key].timeline.remove(entry, &self.mode.tree, &mut self.summaries);
        }
        self.large_rows.free_before(key, Time::MAX);
        Some(slice)
    }

    /// Puts a slice into the key's timeline, or frees it if it has no events.
    fn close_slice(&mut self, key: u32, slice: OpenSlice) {
        if self.summaries.count(slice.summary) == 0 {
            self.summaries.release(slice.summary);
            return;
        }
        for entry in self.entries_of(&slice) {
            self.keys[key].timeline.insert(entry, &self.mode.tree);
        }
    }

    /// Adds a slice from a snapshot. Its summary is in the slot `summary`.
    pub(super) fn restore_slice(&mut self, key: u32, first: Time, summary: u32) {
        self.close_slice(key, OpenSlice { first, summary });
    }

    /// Which of the events and tombstones that it has spilled it will never need again.
    pub fn obsolete(&self) -> Obsolete {
        let firsts = self.keys.slots().filter_map(|key| self.keys[key].timeline.first());
        let sealed_before = firsts.map(|first| first.time).min().unwrap_or(Time::MAX);
        Obsolete {
            sealed_before,
            expired_before: self.tombstones_expire().then(|| sealed_before.min(self.slices.first_sealed_time())),
            expired_through: self.progress.expired_through(),
        }
    }

    /// Whether the state holds an event or a tombstone for this id.
    pub fn holds_id(&self, digest: Digest) -> bool {
        self.ids.find(digest).is_some()
    }

    /// Takes back ids that were spilled, none of which it holds. It returns the events that have left their slices.
    pub fn load_ids(&mut self, ids: Vec<SpilledId>) -> Result<Vec<(Key, SpilledEvent)>, Error> {
        let mut loading = Vec::new();
        for SpilledId { digest, revision, state } in ids {
            let digest = Digest::from(digest);
            match state {
                SpilledState::Tombstone(tombstone) => self.load_tombstone(digest, revision, tombstone),
                SpilledState::Event(key, event) => {
                    self.check_stored(&event)?;
                    let times = self.slice_by_name(&key, event.time);
                    let slice = SliceId::new(key, times);
                    loading.push(Loading { slice, digest, revision, event });
                }
            }
        }
        loading.sort_by(|a, b| a.slice.cmp(&b.slice));
        let mut loaded = Vec::new();
        for events in loading.chunk_by(|a, b| a.slice == b.slice) {
            if self.load_events(events)? {
                loaded.extend(events.iter().map(|loading| (loading.slice.key.clone(), loading.event.clone())));
            }
        }
        Ok(loaded)
    }

    pub(super) fn check_stored(&self, event: &SpilledEvent) -> Result<(), Error> {
        if event.values.len() != self.inputs().len() || !self.is_written_time(event.time) {
            return Err(mismatch("does not fit its table"));
        }
        Ok(())
    }

    /// Loads some events of one slice. It returns false if the slice is gone, and so their ids are sealed.
    fn load_events(&mut self, events: &[Loading]) -> Result<bool, Error> {
        let id = &events[0].slice;
        let key = self.keys.lookup(&id.key);
        let Some((key, slice)) = key.and_then(|key| Some((key, self.open_slice(key, id.start..id.end)?))) else {
            let date = self.slices.sealed_at(id);
            // If tombstones expire and this slice's have, its ids are new again.
            if date.is_some() || !self.tombstones_expire() {
                for loading in events {
                    self.load_tombstone(loading.digest, None, SpilledTombstone { is_sealed: true, date });
                }
            }
            return Ok(false);
        };
        if self.summaries.count(slice.summary) < events.len() as u64 {
            return Err(mismatch("is missing from its row"));
        }
        let last = self.summaries.last(slice.summary);
        let subtracted: Vec<_> = events.iter().map(|loading| &loading.event).collect();
        let are_exact = self.summaries.subtract(slice.summary, &subtracted);
        for (Loading { digest, revision, event, .. }, is_exact) in events.iter().zip(are_exact) {
            let SpilledEvent { time, values, id } = event;
            let is_a_bound = self.windows.are_sessions() && (*time == slice.first || *time == last);
            if !is_exact || is_a_bound {
                self.slices.mark_not_subtracted(*digest);
            }
            self.progress.count_removed(1);
            let id_record = self.ids.set(*digest, None, IdState::Live(self.events.next_slot()), 0);
            self.ids.set_revision(id_record, *revision);
            self.insert_event(key, id_record, NewEvent { time: *time, values, fields: &[], id });
        }
        self.close_slice(key, slice);
        Ok(true)
    }

    fn load_tombstone(&mut self, digest: Digest, revision: Option<Decimal>, tombstone: SpilledTombstone) {
        let date = tombstone.date.unwrap_or(Time::MAX);
        if self.progress.expired_through().is_none_or(|expired_through| date > expired_through) {
            self.ids.add_old_tombstone(digest, tombstone.is_sealed, date, revision);
        }
    }

    /// Adds to `slices` those that must be rebuilt before these records are processed. Each has an event that a
    /// record may change, and that its summary still shows.
    pub fn find_slices_to_rebuild(&mut self, batch: &Batch, records: Range<usize>, slices: &mut BTreeSet<SliceId>) {
        if self.slices.are_all_subtracted() {
            return;
        }
        for index in records {
            let digest = batch.digest(index);
            if self.slices.is_subtracted(digest) {
                continue;
            }
            let Some(slot) = self.live_slot(digest) else { continue };
            if batch.edit(index).put.is_none_or(|put| !self.is_identical(slot, &put)) {
                let event = self.events[slot];
                slices.insert(SliceId::new(self.keys[event.key].key.clone(), self.slice(event.key, event.time)));
                self.slices.mark_subtracted(digest);
            }
        }
    }

    /// Empties a slice, to be rebuilt by [`Self::add_to_slice`]. It returns how many events must be added.
    pub fn clear_slice(&mut self, id: &SliceId) -> u64 {
        let Some(slice) = self.keys.lookup(&id.key).and_then(|key| self.open_slice(key, id.start..id.end)) else {
            return 0;
        };
        let events = self.summaries.count(slice.summary);
        self.summaries.release(slice.summary);
        events
    }

    /// Adds stored events to a slice that is being rebuilt. They must come in time order, over one call or several.
    pub fn add_to_slice(&mut self, id: &SliceId, events: &[SpilledEvent]) -> Result<(), Error> {
        let Some(first) = events.first() else { return Ok(()) };
        let key = self.keys.lookup(&id.key).ok_or_else(|| mismatch("has no row"))?;
        let slice = self.open_slice(key, id.start..id.end).unwrap_or_else(|| OpenSlice {
            first: if self.windows.are_sessions() { first.time } else { id.start },
            summary: self.summaries.allocate(),
        });
        for event in events {
            self.check_stored(event)?;
            if !(slice.first..id.end).contains(&event.time) {
                return Err(mismatch("is out of place"));
            }
            self.summaries.add(slice.summary, event.time, &event.values, &event.id, 0);
        }
        self.close_slice(key, slice);
        Ok(())
    }

    /// Frees a slice whose rows are all final. Its ids are sealed at `date`.
    #[inline(never)]
    pub(super) fn forget_slice(&mut self, key: u32, summary: u32, date: Time) {
        if self.tombstones_expire() {
            let times = self.slice(key, self.summaries.last(summary));
            self.slices.seal(SliceId::new(self.keys[key].key.clone(), times), date);
        }
        self.progress.count_sealed(self.summaries.count(summary));
        self.summaries.release(summary);
    }
}
