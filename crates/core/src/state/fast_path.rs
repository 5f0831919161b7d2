//! The fast path: puts that are on time, taken straight from a batch.
//!
//! An on-time put cannot touch a final row, so it needs no validation, and it can be written before the rows that
//! its watermark makes final are emitted. Records are taken in runs. Each pass over a run is a short loop, which lets
//! the processor wait for the memory of many records at once.

use std::hint::select_unpredictable;

use super::State;
use super::pane_cache::CachedPane;
use super::timeline::Holds;
use super::write::NewEvent;
use crate::Time;
use crate::batch::{Batch, Op, Record};
use crate::edit::Edit;
use crate::prefetch::prefetch;
use crate::routing::Routing;

/// The most records in a run. The memory that they touch fits the processor's first-level cache.
const MAX_RUN: usize = 128;

const NO_KEY: u32 = u32::MAX;

/// The slots of the keys of the next records, last first, as far as they have been looked up.
///
/// A record that needs the slow path interrupts a run. These are kept meanwhile, so that the rest of the run is not
/// looked up again.
#[derive(Default)]
pub(crate) struct KeyLookups(Vec<Option<u32>>);

/// How far the fast path came in a run.
struct RunEnd {
    taken: usize,
    /// Whether the record after those needs the slow path.
    is_blocked: bool,
}

impl State {
    /// Writes `records` of the batch from the first on, for as long as they suit the fast path. It returns how many
    /// it wrote. The caller must handle the next record itself before it calls again with the same `lookups`.
    pub fn put_on_time(
        &mut self,
        batch: &Batch,
        routing: &Routing,
        records: &[u32],
        lookups: &mut KeyLookups,
    ) -> usize {
        let run_length = self.config.tuning.fast_path_run.min(MAX_RUN);
        let mut taken = 0;
        match self.mode.holds {
            Holds::Summaries => self.pane_cache.fit(self.keys.occupancy().used),
            Holds::Events => self.key_cache.fit(self.keys.occupancy().used),
        }
        while taken < records.len() {
            if !batch.is_plain() || !self.has_room(MAX_RUN as u64, 0) {
                lookups.0.clear();
                break;
            }
            let (run, later) = records[taken..].split_at(run_length.min(records.len() - taken));
            if lookups.0.is_empty() {
                // Another core may have written the batch, so the next run is asked for early.
                for &index in later.iter().take(run_length) {
                    prefetch(&batch.records[index as usize]);
                }
            }
            let end = match self.mode.holds {
                Holds::Summaries => self.put_summaries(batch, routing, run),
                Holds::Events if self.puts_into_slices() => self.put_spilled(batch, routing, run, lookups),
                Holds::Events => self.put_events(batch, routing, run, lookups),
            };
            if self.mode.holds == Holds::Events && !self.large_rows.is_empty() {
                self.tally_run(batch, &run[..end.taken]);
            }
            taken += end.taken;
            if end.is_blocked {
                break;
            }
        }
        taken
    }

    /// Returns a test of whether the record at an index is a put that is on time.
    #[inline(always)]
    fn on_time_test<'a>(&self, routing: &'a Routing) -> impl Fn(&Record, usize) -> bool + use<'a> {
        let (first, last) = self.windows.valid_times().into_inner();
        // The end of the input makes everything final, whatever the lateness.
        let has_ended = routing.last_watermark() == Time::MAX;
        let lateness = if has_ended { 0 } else { self.config.settings.lateness.min(Time::MAX as u64) as Time };
        move |record, index| {
            let is_on_time = record.time.saturating_add(lateness) >= routing.watermark_before(index);
            (record.op == Op::Put) & is_on_time & (first <= record.time) & (record.time <= last)
        }
    }

    /// The fast path without ids. Most puts hit the pane cache, since they go where their key's last put went.
    /// The order of adding makes no difference, so all the hits are added first, and then the misses.
    #[inline(never)]
    fn put_summaries(&mut self, batch: &Batch, routing: &Routing, run: &[u32]) -> RunEnd {
        let is_on_time = self.on_time_test(routing);
        let gap = self.windows.session_gap();
        // A hit is a record with its summary's slot. A miss is a record with its key's slot, if that is known.
        let mut hits = [(0, 0); MAX_RUN];
        let mut misses = [(0, 0); MAX_RUN];
        let mut hit_count = 0;
        let mut miss_count = 0;
        let mut distant_count = 0;
        let has_backlog = self.mode.uses_backlog && routing.last_watermark() == Time::MIN;
        for &index in run {
            self.pane_cache.prefetch(batch.records[index as usize].hash());
            batch.prefetch(index as usize);
        }
        for &index in run {
            let record = &batch.records[index as usize];
            if !is_on_time(record, index as usize) {
                break;
            }
            let cached = self.pane_cache.slot(record.hash());
            let key = batch.key(index as usize);
            let is_same_key = self.keys.confirms(cached.key, cached.head == key.head, key);
            if has_backlog && is_same_key & (record.time < cached.distant_before) {
                let key = cached.key;
                self.add_to_backlog(key, record.time, batch.values(index as usize));
                distant_count += 1;
                continue;
            }
            // A branch on a hit could not be predicted. So the record goes into both lists, and only one of them grows.
            let is_hit = is_same_key & (cached.from <= record.time) & (record.time < cached.until);
            cached.until = cached.until.max(select_unpredictable(is_hit, record.time + gap, Time::MIN));
            hits[hit_count % MAX_RUN] = (index, cached.summary);
            misses[miss_count % MAX_RUN] = (index, select_unpredictable(is_same_key, cached.key, NO_KEY));
            hit_count += usize::from(is_hit);
            miss_count += usize::from(!is_hit);
        }
        let hits = &hits[..hit_count];
        let misses = &mut misses[..miss_count];

        for &(_, summary) in hits {
            self.summaries.prefetch(summary);
        }
        for &(index, _) in misses.iter().filter(|(_, key)| *key == NO_KEY) {
            self.keys.prefetch_candidate(batch.records[index as usize].hash());
        }
        for (index, key) in misses.iter_mut() {
            if *key == NO_KEY {
                *key = self.keys.find_or_insert(batch.key(*index as usize));
            }
            self.keys[*key].prefetch();
        }
        self.summaries.prefetch_allocations(miss_count);

        let highest = self.summaries.add_all(batch, hits);
        self.progress.observe(highest);
        self.progress.count_arrivals((hit_count + distant_count) as u64);

        for &(_, key) in misses.iter() {
            self.keys[key].prefetch_end();
        }
        if self.samples.are_kept() {
            self.samples.prefetch_ends(misses.iter().map(|&(_, key)| key));
        }
        let misses = if has_backlog { self.put_off_distant(batch, misses) } else { misses };
        if misses.len() > MAX_RUN / 2 {
            self.prefetch_paths(misses.iter().map(|&(index, key)| (key, batch.records[index as usize].time)));
        }
        for &(index, key) in misses.iter() {
            let record = &batch.records[index as usize];
            self.append(key, record.hash(), record.time, batch.values(index as usize), "");
        }
        self.drain_backlog_if_full();
        let taken = hit_count + miss_count + distant_count;
        RunEnd { taken, is_blocked: taken < run.len() }
    }

    /// Moves the puts that are far out of order to the backlog, and returns the others. Each has its key's slot.
    #[inline(always)]
    fn put_off_distant<'a>(&mut self, batch: &Batch, puts: &'a mut [(u32, u32)]) -> &'a mut [(u32, u32)] {
        let mut kept = 0;
        for nth in 0..puts.len() {
            let (index, key) = puts[nth];
            let record = &batch.records[index as usize];
            let time = record.time;
            let state = &self.keys[key];
            let distant_before = state.timeline.distant_before();
            if time < distant_before {
                *self.pane_cache.slot(record.hash()) =
                    CachedPane { distant_before, ..CachedPane::of_key(state.key.head(), key) };
                // The key has a later event, so the highest time stays as it is.
                self.add_to_backlog(key, time, batch.values(index as usize));
            } else {
                puts[kept] = (index, key);
                kept += 1;
            }
        }
        self.progress.count_arrivals((puts.len() - kept) as u64);
        &mut puts[..kept]
    }

    /// The fast path with ids, which takes the puts whose ids are new.
    #[inline(never)]
    fn put_events(&mut self, batch: &Batch, routing: &Routing, run: &[u32], lookups: &mut KeyLookups) -> RunEnd {
        if lookups.0.is_empty() {
            self.look_up_keys(batch, run, lookups);
        }
        let is_on_time = self.on_time_test(routing);
        let looked_up = lookups.0.len().min(run.len());
        for (taken, &index) in run[..looked_up].iter().enumerate() {
            let index = index as usize;
            let record = &batch.records[index];
            let known_key = lookups.0.pop().flatten();
            if self.needs_watermark(routing, index) || !is_on_time(record, index) {
                return RunEnd { taken, is_blocked: true };
            }
            let Some(id_record) = self.ids.add_if_new(batch.digest(index), self.events.next_slot()) else {
                return RunEnd { taken, is_blocked: true };
            };
            let key = known_key.unwrap_or_else(|| self.keys.find_or_insert(batch.key(index)));
            let event = NewEvent { time: record.time, values: batch.values(index), fields: &[], id: batch.id(index) };
            self.add_event(key, id_record, event);
        }
        RunEnd { taken: looked_up, is_blocked: false }
    }

    /// Where tombstones expire, the watermark must move before a put, since that may make its id new again.
    #[inline(always)]
    fn needs_watermark(&self, routing: &Routing, index: usize) -> bool {
        self.tombstones_expire() && routing.watermark_before(index) > self.progress.watermark()
    }

    /// [`Self::put_events`], which adds each event to its slice and keeps nothing else of it.
    #[inline(never)]
    fn put_spilled(&mut self, batch: &Batch, routing: &Routing, run: &[u32], lookups: &mut KeyLookups) -> RunEnd {
        if lookups.0.is_empty() {
            self.look_up_keys(batch, run, lookups);
        }
        let is_on_time = self.on_time_test(routing);
        let run = &run[..lookups.0.len().min(run.len())];
        let mut summaries = [0; MAX_RUN];
        let mut taken = 0;
        for &index in run {
            let index = index as usize;
            let (record, digest) = (&batch.records[index], batch.digest(index));
            let known_key = lookups.0.pop().flatten();
            let is_alone = !self.holds_id(digest) && !self.slices.is_excepted(digest, self.config.hash_seed);
            if self.needs_watermark(routing, index) || !is_on_time(record, index) || !is_alone {
                break;
            }
            let key = known_key.unwrap_or_else(|| self.keys.find_or_insert(batch.key(index)));
            summaries[taken] = self.slice_summary_for(key, record.time);
            self.summaries.prefetch(summaries[taken]);
            if self.samples.are_kept() {
                self.samples.add_event(&mut self.keys, key, record.time, batch.values(index), batch.id(index));
            }
            taken += 1;
        }
        for (&index, &summary) in run.iter().zip(&summaries[..taken]) {
            let (index, time) = (index as usize, batch.records[index as usize].time);
            let id = if self.keeps_id_text() { batch.id(index) } else { "" };
            self.summaries.add(summary, time, batch.values(index), id, 0);
            self.progress.observe(time);
        }
        self.progress.count_added(taken as u64);
        RunEnd { taken, is_blocked: taken < run.len() }
    }

    /// Finds the keys of a run, and prefetches all that its puts will touch.
    #[inline(always)]
    fn look_up_keys(&mut self, batch: &Batch, run: &[u32], lookups: &mut KeyLookups) {
        for &index in run {
            self.key_cache.prefetch(batch.records[index as usize].hash());
            batch.prefetch(index as usize);
        }
        for &index in run {
            self.ids.prefetch(batch.digest(index as usize));
        }
        self.events.prefetch_insertions(run.len());
        self.find_keys(batch, run, lookups);
        if self.deferral.is_some() && !self.samples.are_kept() {
            return;
        }
        for &key in lookups.0.iter().flatten() {
            self.keys[key].prefetch();
        }
        for &key in lookups.0.iter().flatten() {
            self.keys[key].prefetch_end();
        }
        if self.samples.are_kept() {
            self.samples.prefetch_ends(lookups.0.iter().flatten().copied());
        }
        for &key in lookups.0.iter().flatten() {
            self.keys[key].timeline.prefetch_last_child();
        }
    }

    /// Fills `lookups`, from the key cache where that has the key, and otherwise from the table of keys.
    #[inline(always)]
    fn find_keys(&mut self, batch: &Batch, run: &[u32], lookups: &mut KeyLookups) {
        // A miss is a record with its position in `lookups`. As in `put_summaries`, there is no branch on a hit.
        let mut misses = [(0, 0); MAX_RUN];
        let mut miss_count = 0;
        for &index in run.iter().rev() {
            let key = batch.key(index as usize);
            let (slot, is_alike) = self.key_cache.candidate(key);
            misses[miss_count % MAX_RUN] = (index, lookups.0.len() as u32);
            miss_count += usize::from(!self.keys.confirms(slot, is_alike, key));
            lookups.0.push(Some(slot));
        }
        for &(index, _) in &misses[..miss_count] {
            self.keys.prefetch_candidate(batch.records[index as usize].hash());
        }
        for &(index, position) in &misses[..miss_count] {
            let key = batch.key(index as usize);
            let slot = self.keys.find(key);
            if let Some(slot) = slot {
                self.key_cache.insert(key, slot);
            }
            lookups.0[position as usize] = slot;
        }
    }

    /// Whether an edit can be made before the rows that `watermark` makes final are emitted. It can if both its new
    /// event and the one that it replaces are on time under that watermark.
    pub fn can_precede_emission(&self, edit: &Edit<'_>, watermark: Time) -> bool {
        let horizon = watermark.saturating_sub_unsigned(self.config.settings.lateness);
        let is_old_on_time = self.live_slot(edit.digest).is_none_or(|slot| self.events[slot].time >= horizon);
        let is_new_on_time = edit.put.is_none_or(|put| put.time >= horizon);
        !self.tombstones_expire() && is_old_on_time && is_new_on_time
    }
}
