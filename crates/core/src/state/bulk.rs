//! The usual puts, taken straight from a batch: those that are clear of the horizon, and so need no judging.
//!
//! Each pass over a run is a short loop, so the processor waits for the memory of many records at once.

use std::hint::select_unpredictable;

use super::keys::Keys;
use super::prefetch::prefetch;
use super::recents::Recent;
use super::timeline::Holds;
use super::{Edit, State};
use crate::Time;
use crate::batch::{Batch, Op, Record};
use crate::feed::Course;
use crate::key::KeyRef;
use crate::window::Shape;

/// Few enough that all they touch stays in the first cache.
const RUN: usize = 128;

const NO_KEY: u32 = u32::MAX;

impl Recent {
    #[inline(always)]
    fn is_of(&self, key: KeyRef<'_>, keys: &Keys) -> bool {
        (self.head == key.head) & (key.head.is_whole() || (self.head == key.head && key.is(&keys[self.key].key)))
    }
}

impl State {
    /// Takes records from the start of `lane` for as long as they are usual puts, and gives their number.
    /// `keys` is for [`Self::put_events`] to keep between calls.
    pub fn put_usual(&mut self, batch: &Batch, course: &Course, lane: &[u32], keys: &mut Vec<Option<u32>>) -> usize {
        let mut taken = 0;
        self.recents.fit(self.keys.occupancy().0);
        while taken < lane.len() {
            if !batch.is_plain() || !self.has_room(RUN as u64, 0) {
                keys.clear();
                break;
            }
            let run = &lane[taken..lane.len().min(taken + RUN)];
            // Another core may have written the batch.
            lane[taken + run.len()..]
                .iter()
                .take(RUN * usize::from(keys.is_empty()))
                .for_each(|&index| prefetch(&batch.records[index as usize]));
            let (done, all) = match self.holds {
                Holds::Summaries => (self.put_summaries(batch, course, run), run.len()),
                Holds::Events => self.put_events(batch, course, run, keys),
            };
            taken += done;
            if done < all {
                break;
            }
        }
        taken
    }

    /// Tells whether a record is a put that is clear of the horizon.
    #[inline(always)]
    fn usual_test<'a>(&self, course: &'a Course) -> impl Fn(&Record, usize) -> bool + use<'a> {
        let (lateness, (first, last)) = (self.config.settings.lateness, self.valid_times().into_inner());
        // The end of the input makes all final, whatever the lateness.
        let lateness = if course.last_watermark() == Time::MAX { 0 } else { lateness.min(Time::MAX as u64) as Time };
        move |record, index| {
            let is_clear = record.time.saturating_add(lateness) >= course.watermark_before(index);
            (record.op == Op::Put) & is_clear & (first <= record.time) & (record.time <= last)
        }
    }

    #[inline(always)]
    fn expect_recents(&self, batch: &Batch, run: &[u32]) {
        for &index in run {
            self.recents.expect(batch.records[index as usize].hash);
            batch.expect(index as usize);
        }
    }

    /// Most go where their key's last put went. The order of adding makes no difference, so those go first.
    #[inline(never)]
    fn put_summaries(&mut self, batch: &Batch, course: &Course, run: &[u32]) -> usize {
        let (is_usual, gap) =
            (self.usual_test(course), if let Shape::Session(session) = &self.shape { session.gap } else { 0 });
        let (mut hits, mut misses, (mut hit, mut missed)) = ([(0, 0); RUN], [(0, 0); RUN], (0, 0));
        self.expect_recents(batch, run);
        for &index in run {
            let record = &batch.records[index as usize];
            if !is_usual(record, index as usize) {
                break;
            }
            // No branch, since it could not be predicted.
            let recent = self.recents.at(record.hash);
            let is_known = recent.is_of(batch.key(index as usize), &self.keys);
            let is_hit = is_known & (recent.from <= record.time) & (record.time < recent.until);
            recent.until = recent.until.max(select_unpredictable(is_hit, record.time + gap, Time::MIN));
            hits[hit % RUN] = (index, recent.summary);
            misses[missed % RUN] = (index, select_unpredictable(is_known, recent.key, NO_KEY));
            (hit, missed) = (hit + usize::from(is_hit), missed + usize::from(!is_hit));
        }
        let (hits, misses) = (&hits[..hit], &mut misses[..missed]);
        hits.iter().for_each(|&(_, summary)| self.summaries.expect(summary));
        for (index, key) in misses.iter_mut() {
            if *key == NO_KEY {
                *key = self.keys.find_or_insert(batch.key(*index as usize));
            }
            self.keys[*key].expect();
        }
        self.summaries.expect_allocations(missed);
        self.highest = self.highest.max(self.summaries.add_all(batch, hits));
        (self.arrivals, self.live) = (self.arrivals + hit as u64, self.live + hit as u64);
        misses.iter().for_each(|&(_, key)| self.keys[key].timeline.expect_last());
        if missed > RUN / 2 {
            self.expect_places(misses.iter().map(|&(index, key)| (key, batch.records[index as usize].time)));
        }
        for (index, key) in misses.iter().map(|&(index, key)| (index as usize, key)) {
            let record = &batch.records[index];
            self.append((key, record.hash), record.time, batch.values(index), "");
        }
        hit + missed
    }

    /// Gives how many it took, and how many it tried. `keys` has the slots of the records from the start of `run` on,
    /// last first, as far as they were looked up. The record that it cannot take leaves `keys` too.
    #[inline(never)]
    fn put_events(
        &mut self,
        batch: &Batch,
        course: &Course,
        run: &[u32],
        keys: &mut Vec<Option<u32>>,
    ) -> (usize, usize) {
        if keys.is_empty() {
            self.expect_recents(batch, run);
            run.iter().for_each(|&index| self.ids.expect(batch.digest(index as usize)));
            self.events.expect_insertions(run.len());
            for key in run.iter().rev().map(|&index| batch.key(index as usize)) {
                let recent = self.recents.at(key.hash);
                let slot = if recent.is_of(key, &self.keys) { Some(recent.key) } else { self.keys.find(key) };
                if let Some(slot) = slot {
                    *recent = Recent::of(key.head, slot);
                    self.keys[slot].expect();
                }
                keys.push(slot);
            }
            keys.iter().flatten().for_each(|&key| self.keys[key].timeline.expect_last());
        }
        let (is_usual, tried) = (self.usual_test(course), keys.len().min(run.len()));
        for (nth, index) in run[..tried].iter().map(|index| *index as usize).enumerate() {
            let (record, key) = (&batch.records[index], keys.pop().flatten());
            let is_due = self.dates_marks() && course.watermark_before(index) > self.watermark;
            if is_due || !is_usual(record, index) {
                return (nth, tried);
            }
            let Some(id) = self.ids.add_if_new(batch.digest(index), self.events.next_slot()) else {
                return (nth, tried);
            };
            let key = key.unwrap_or_else(|| self.keys.find_or_insert(batch.key(index)));
            self.add_event(key, record.time, (batch.values(index), &[]), batch.id(index), id);
        }
        (tried, tried)
    }

    /// Whether an edit can be made before the harvest that `watermark` calls for. It must be clear of the horizon.
    pub fn can_precede(&self, edit: &Edit<'_>, watermark: Time) -> bool {
        let horizon = watermark.saturating_sub_unsigned(self.config.settings.lateness);
        let held = self.live_slot(edit.digest).map(|slot| self.events[slot].time);
        !self.dates_marks() && held.into_iter().chain(edit.put.map(|put| put.time)).all(|time| time >= horizon)
    }
}
