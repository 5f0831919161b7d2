//! What is known of each id: its live event or its tombstone, and its revision.
//!
//! Each id has a record, which is a number that indexes the arrays here.

mod index;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

use index::IdIndex;

use crate::config::ShardId;
use crate::digest::Digest;
use crate::occupancy::Occupancy;
use crate::prefetch::{prefetch, prefetch_at};
use crate::{Config, Decimal, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IdState {
    /// It has the event in this slot.
    Live(u32),
    /// Its event was in final rows, and has been forgotten.
    Sealed,
    /// It was retracted.
    Removed,
}

/// An id that was found.
#[derive(Clone, Copy)]
pub(super) struct KnownId {
    pub record: u32,
    pub state: IdState,
}

const SEALED: u32 = u32::MAX;
const REMOVED: u32 = u32::MAX - 1;
/// The record is not in the index. It is unused, or it was replaced and still waits in the expiry queue.
const RETIRED: u32 = u32::MAX - 2;

pub(super) struct Ids {
    /// If ids come numbered, a number leads straight to its record, and `index` and `digests` stay empty.
    is_numbered: bool,
    /// The lowest bits of an id's number are its shard, and the rest are its record.
    shard: ShardId,
    index: IdIndex,
    digests: Vec<Digest>,
    /// For each record, the slot of its event, or one of the constants above.
    states: Vec<u32>,
    /// The revision of each record. It grows only when revisions are used.
    revisions: Vec<Option<Decimal>>,
    free: Vec<u32>,
    /// `None` if tombstones never expire.
    expiry: Option<ExpiryQueue>,
    seed: u64,
}

/// The tombstones, oldest first.
#[derive(Default)]
struct ExpiryQueue {
    records: VecDeque<u32>,
    /// Each date, with how many of `records` in a row have it.
    dates: VecDeque<(Time, usize)>,
    /// The tombstones that were spilled and loaded again, by date. They come in any order, and are few.
    loaded: BinaryHeap<Reverse<(Time, u32)>>,
}

impl ExpiryQueue {
    #[inline(always)]
    fn push(&mut self, record: u32, date: Time) {
        self.records.push_back(record);
        match self.dates.back_mut() {
            Some((last, count)) if *last == date => *count += 1,
            _ => self.dates.push_back((date, 1)),
        }
    }

    /// Takes a record that is dated `date` or earlier.
    #[inline(always)]
    fn pop_through(&mut self, date: Time) -> Option<u32> {
        if self.loaded.peek().is_some_and(|Reverse((oldest, _))| *oldest <= date) {
            return self.loaded.pop().map(|Reverse((_, record))| record);
        }
        let (_, count) = self.dates.front_mut().filter(|(oldest, _)| *oldest <= date)?;
        *count -= 1;
        if *count == 0 {
            self.dates.pop_front();
        }
        debug_assert!(!self.records.is_empty(), "a date has no record");
        self.records.pop_front()
    }
}

impl Ids {
    pub fn new(config: &Config) -> Self {
        debug_assert!(!config.numbered_ids || config.settings.remember.is_none(), "numbered ids cannot expire");
        Self {
            is_numbered: config.numbered_ids,
            shard: config.shard,
            index: IdIndex::new(),
            digests: Vec::new(),
            states: Vec::new(),
            revisions: Vec::new(),
            free: Vec::new(),
            expiry: config.settings.remember.map(|_| ExpiryQueue::default()),
            seed: config.hash_seed,
        }
    }

    #[inline]
    pub fn occupancy(&self) -> Occupancy {
        Occupancy::of(self.states.len(), &self.free)
    }

    #[inline(always)]
    pub fn prefetch(&self, digest: Digest) {
        if self.is_numbered {
            prefetch_at(&self.states, self.record_of(digest) as usize);
        } else {
            self.index.prefetch(digest.hash(self.seed));
        }
    }

    #[inline(always)]
    pub fn prefetch_record(&self, record: u32) {
        prefetch(&self.states[record as usize]);
    }

    #[inline(always)]
    pub fn prefetch_digest(&self, record: u32) {
        prefetch_at(&self.digests, record as usize);
    }

    #[inline(always)]
    fn record_of(&self, numbered: Digest) -> u32 {
        numbered.number() >> self.shard.bits
    }

    /// Makes an id live with the event in `slot`, and returns its record. If the id may be known already, it does
    /// nothing, and returns `None`.
    #[inline(always)]
    pub fn add_if_new(&mut self, digest: Digest, slot: u32) -> Option<u32> {
        let record = if self.is_numbered {
            if self.state(self.record_of(digest)).is_some() {
                return None;
            }
            self.create(digest)
        } else {
            if !self.index.insert_if_new(digest.hash(self.seed), self.next_record()) {
                return None;
            }
            self.allocate(digest)
        };
        self.states[record as usize] = slot;
        Some(record)
    }

    #[inline]
    pub fn find(&self, digest: Digest) -> Option<KnownId> {
        let record = if self.is_numbered {
            self.record_of(digest)
        } else {
            self.index.find(digest.hash(self.seed), |record| self.digests[record as usize] == digest)?
        };
        Some(KnownId { record, state: self.state(record)? })
    }

    #[inline(always)]
    fn state(&self, record: u32) -> Option<IdState> {
        match *self.states.get(record as usize)? {
            SEALED => Some(IdState::Sealed),
            REMOVED => Some(IdState::Removed),
            RETIRED => None,
            slot => Some(IdState::Live(slot)),
        }
    }

    pub fn digest(&self, record: u32) -> Digest {
        if self.is_numbered {
            Digest::numbered(record << self.shard.bits | self.shard.index)
        } else {
            self.digests[record as usize]
        }
    }

    pub fn revision(&self, record: u32) -> Option<Decimal> {
        *self.revisions.get(record as usize)?
    }

    #[inline]
    pub fn set_revision(&mut self, record: u32, revision: Option<Decimal>) {
        if revision.is_some() && self.revisions.len() <= record as usize {
            self.revisions.resize(record as usize + 1, None);
        }
        if let Some(held) = self.revisions.get_mut(record as usize) {
            *held = revision;
        }
    }

    /// Sets the state of an id, and returns its record. `known` is what [`Self::find`] said of the id, and `date` is
    /// used only for a tombstone.
    #[inline]
    pub fn set(&mut self, digest: Digest, known: Option<KnownId>, state: IdState, date: Time) -> u32 {
        debug_assert!(known.is_none_or(|known| known.state != IdState::Sealed), "a sealed id was changed");
        let record = match known {
            // The old tombstone keeps its place in the expiry queue, so the id needs a new record.
            Some(KnownId { record, state: IdState::Removed }) if self.expiry.is_some() => {
                self.retire(record);
                self.create(digest)
            }
            Some(known) => known.record,
            None => self.create(digest),
        };
        match state {
            IdState::Live(slot) => self.states[record as usize] = slot,
            IdState::Removed => self.set_tombstone(record, REMOVED, date),
            IdState::Sealed => self.seal(record, date),
        }
        record
    }

    /// Adds the tombstone of an id that has no record. It may be dated before the tombstones that are there.
    pub fn add_old_tombstone(&mut self, digest: Digest, is_sealed: bool, date: Time, revision: Option<Decimal>) {
        let record = self.create(digest);
        self.states[record as usize] = if is_sealed { SEALED } else { REMOVED };
        self.set_revision(record, revision);
        if let Some(expiry) = &mut self.expiry {
            expiry.loaded.push(Reverse((date, record)));
        }
    }

    #[inline]
    pub fn seal(&mut self, record: u32, date: Time) {
        self.set_revision(record, None);
        self.set_tombstone(record, SEALED, date);
    }

    #[inline(always)]
    fn set_tombstone(&mut self, record: u32, state: u32, date: Time) {
        self.states[record as usize] = state;
        if let Some(expiry) = &mut self.expiry {
            expiry.push(record, date);
        }
    }

    #[inline(always)]
    fn next_record(&self) -> u32 {
        self.free.last().copied().unwrap_or(self.digests.len() as u32)
    }

    /// Takes the record that [`Self::next_record`] names.
    #[inline(always)]
    fn allocate(&mut self, digest: Digest) -> u32 {
        if let Some(record) = self.free.pop() {
            debug_assert_eq!(self.states[record as usize], RETIRED);
            self.digests[record as usize] = digest;
            return record;
        }
        self.digests.push(digest);
        self.states.push(RETIRED);
        self.digests.len() as u32 - 1
    }

    /// Makes a record for an id that has none.
    #[inline(always)]
    fn create(&mut self, digest: Digest) -> u32 {
        if !self.is_numbered {
            self.index.insert(digest.hash(self.seed), self.next_record());
            return self.allocate(digest);
        }
        let record = self.record_of(digest);
        if self.states.len() <= record as usize {
            self.states.resize(record as usize + 256, RETIRED);
        }
        record
    }

    /// Takes a record out of the index, unless it is out already.
    fn retire(&mut self, record: u32) {
        if self.state(record).is_some() {
            self.index.remove(self.digest(record).hash(self.seed), record);
            self.states[record as usize] = RETIRED;
            self.set_revision(record, None);
        }
    }

    /// Drops the tombstones that are dated `date` or earlier.
    #[inline]
    pub fn expire(&mut self, date: Time) {
        while let Some(record) = self.expiry.as_mut().and_then(|expiry| expiry.pop_through(date)) {
            debug_assert!(!matches!(self.state(record), Some(IdState::Live(_))), "a live id expired");
            self.prefetch_expiring();
            self.retire(record);
            self.free.push(record);
        }
    }

    /// Prefetches for the tombstones that expire next. A digest must be loaded before its place in the index is known.
    #[inline]
    fn prefetch_expiring(&self) {
        let Some(expiry) = &self.expiry else { return };
        if let Some(&far) = expiry.records.get(24) {
            prefetch(&self.digests[far as usize]);
            self.prefetch_record(far);
            self.prefetch(self.digests[expiry.records[12] as usize]);
        }
    }

    /// Calls `each` for every tombstone, with its record, whether it is sealed, and its date if it can expire.
    pub fn each_tombstone(&self, mut each: impl FnMut(u32, bool, Option<Time>)) {
        let mut visit = |record, date| match self.state(record) {
            Some(IdState::Sealed) => each(record, true, date),
            Some(IdState::Removed) => each(record, false, date),
            Some(IdState::Live(_)) | None => {}
        };
        let Some(expiry) = &self.expiry else {
            for record in 0..self.states.len() as u32 {
                visit(record, None);
            }
            return;
        };
        let dates = expiry.dates.iter().flat_map(|&(date, count)| std::iter::repeat_n(date, count));
        for (&record, date) in expiry.records.iter().zip(dates) {
            visit(record, Some(date));
        }
        for &Reverse((date, record)) in &expiry.loaded {
            visit(record, Some(date));
        }
    }

    /// Calls `each` with the slot of every live event.
    pub fn each_live_slot(&self, each: impl FnMut(u32)) {
        self.states.iter().copied().filter(|state| *state < RETIRED).for_each(each);
    }
}
