//! What is known of each id: its live event or its mark, and its revision.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::id_index::IdIndex;
use super::prefetch::prefetch;
use crate::config::Shard;
use crate::key::mix;
use crate::{Config, Decimal, Time};

/// XXH3-128 of an id's UTF-8 bytes, little-endian. Snapshots store it in place of a sealed id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Digest([u8; 16]);

impl Digest {
    #[inline]
    pub fn of(id: &str) -> Self {
        Self(xxh3_128(id.as_bytes()).to_le_bytes())
    }

    #[inline(always)]
    pub(super) fn numbered(number: u32) -> Self {
        Self(u128::from(number).to_le_bytes())
    }

    /// It sorts as the digest does, and is quicker to compare.
    #[inline(always)]
    pub(super) fn rank(self) -> u128 {
        u128::from_be_bytes(self.0)
    }

    #[inline(always)]
    pub fn number(self) -> u32 {
        u128::from_le_bytes(self.0) as u32
    }

    #[inline(always)]
    pub(super) fn hash(self, seed: u64) -> u64 {
        let bits = u128::from_le_bytes(self.0);
        mix(bits as u64, (bits >> 64) as u64, seed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    /// With the event's slot.
    Live(u32),
    Sealed,
    Removed,
}

const SEALED: u32 = u32::MAX;
const REMOVED: u32 = u32::MAX - 1;
/// Not in the index: unused, or replaced and still waiting in the queue of marks.
const RETIRED: u32 = u32::MAX - 2;

pub(super) struct Ids {
    /// If ids come numbered, each is its own record, and `index` and `digests` stay empty.
    numbered: bool,
    /// The lowest bits of a number are its shard, and the rest its record.
    shard: Shard,
    index: IdIndex,
    digests: Vec<Digest>,
    /// By record: an event's slot, or one of the constants above.
    standings: Vec<u32>,
    /// By record. It grows only when revisions are used.
    revisions: Vec<Option<Decimal>>,
    free: Vec<u32>,
    /// The marks that can lapse, oldest first. `None` if marks stay for ever.
    marks: Option<Marks>,
    seed: u64,
}

#[derive(Default)]
struct Marks {
    records: VecDeque<u32>,
    /// Each date, with how many of `records` in a row have it.
    dates: VecDeque<(Time, usize)>,
}

impl Ids {
    pub fn new(config: &Config) -> Self {
        let (digests, standings, revisions, free) = Default::default();
        let (numbered, marks) = (config.numbered_ids, config.settings.remember.map(|_| Marks::default()));
        Self {
            numbered,
            shard: config.shard,
            index: IdIndex::new(),
            digests,
            standings,
            revisions,
            free,
            marks,
            seed: config.hash_seed,
        }
    }

    /// Records in use, and records allocated.
    #[inline]
    pub fn occupancy(&self) -> (usize, usize) {
        (self.standings.len() - self.free.len(), self.standings.len())
    }

    #[inline(always)]
    pub fn expect(&self, digest: Digest) {
        match self.numbered {
            true => self.standings.get(self.record_of(digest) as usize).into_iter().for_each(prefetch),
            false => self.index.expect(digest.hash(self.seed)),
        }
    }

    #[inline(always)]
    fn record_of(&self, numbered: Digest) -> u32 {
        numbered.number() >> self.shard.bits
    }

    #[inline(always)]
    pub fn expect_record(&self, record: u32) {
        prefetch(&self.standings[record as usize]);
    }

    /// Makes `digest` live in `slot` and gives its record, if it is plainly a new id.
    #[inline(always)]
    pub fn add_if_new(&mut self, digest: Digest, slot: u32) -> Option<u32> {
        let record = match self.numbered {
            true if self.standing(self.record_of(digest)).is_some() => return None,
            true => self.create(digest),
            false => {
                self.index.insert_if_new(digest.hash(self.seed), self.next_record()).then(|| self.allocate(digest))?
            }
        };
        self.standings[record as usize] = slot;
        Some(record)
    }

    #[inline]
    pub fn find(&self, digest: Digest) -> Option<(u32, Standing)> {
        let record = match self.numbered {
            true => self.record_of(digest),
            false => self.index.find(digest.hash(self.seed), |record| self.digests[record as usize] == digest)?,
        };
        Some((record, self.standing(record)?))
    }

    #[inline(always)]
    fn standing(&self, record: u32) -> Option<Standing> {
        match *self.standings.get(record as usize)? {
            SEALED => Some(Standing::Sealed),
            REMOVED => Some(Standing::Removed),
            RETIRED => None,
            slot => Some(Standing::Live(slot)),
        }
    }

    pub fn digest(&self, record: u32) -> Digest {
        if self.numbered {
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

    /// Gives `digest` a standing. `known` is what [`Self::find`] says of it, and `date` is for a mark.
    #[inline]
    pub fn set(&mut self, digest: Digest, known: Option<(u32, Standing)>, standing: Standing, date: Time) -> u32 {
        let record = match known {
            // A queued mark keeps its place in the queue, so what follows it needs a new record.
            Some((record, Standing::Removed)) if self.marks.is_some() => {
                self.retire(record);
                self.create(digest)
            }
            Some((record, _)) => record,
            None => self.create(digest),
        };
        match standing {
            Standing::Live(slot) => self.standings[record as usize] = slot,
            Standing::Removed => self.mark(record, REMOVED, date),
            Standing::Sealed => self.seal(record, date),
        }
        record
    }

    #[inline]
    pub fn seal(&mut self, record: u32, date: Time) {
        self.set_revision(record, None);
        self.mark(record, SEALED, date);
    }

    #[inline(always)]
    fn mark(&mut self, record: u32, standing: u32, date: Time) {
        self.standings[record as usize] = standing;
        let Some(marks) = &mut self.marks else { return };
        marks.records.push_back(record);
        match marks.dates.back_mut() {
            Some((last, count)) if *last == date => *count += 1,
            _ => marks.dates.push_back((date, 1)),
        }
    }

    #[inline(always)]
    fn next_record(&self) -> u32 {
        self.free.last().copied().unwrap_or(self.digests.len() as u32)
    }

    #[inline(always)]
    fn allocate(&mut self, digest: Digest) -> u32 {
        if let Some(record) = self.free.pop() {
            self.digests[record as usize] = digest;
            return record;
        }
        self.digests.push(digest);
        self.standings.push(RETIRED);
        self.digests.len() as u32 - 1
    }

    #[inline(always)]
    fn create(&mut self, digest: Digest) -> u32 {
        if !self.numbered {
            self.index.insert(digest.hash(self.seed), self.next_record());
            return self.allocate(digest);
        }
        if self.standings.len() <= self.record_of(digest) as usize {
            self.standings.resize(self.record_of(digest) as usize + 256, RETIRED);
        }
        self.record_of(digest)
    }

    fn retire(&mut self, record: u32) {
        if self.standing(record).is_some() {
            self.index.remove(self.digest(record).hash(self.seed), record);
            self.standings[record as usize] = RETIRED;
            self.set_revision(record, None);
        }
    }

    /// Drops the marks dated `date` or earlier.
    #[inline]
    pub fn lapse(&mut self, date: Time) {
        while let Some((_, count)) =
            self.marks.as_mut().and_then(|marks| marks.dates.pop_front_if(|(at, _)| *at <= date))
        {
            for _ in 0..count {
                if let Some(record) = self.marks.as_mut().and_then(|marks| marks.records.pop_front()) {
                    self.expect_lapse();
                    self.retire(record);
                    self.free.push(record);
                }
            }
        }
    }

    /// Prefetches for the marks that lapse next.
    #[inline]
    fn expect_lapse(&self) {
        let Some((&far, &near)) =
            self.marks.as_ref().and_then(|marks| marks.records.get(24).zip(marks.records.get(12)))
        else {
            return;
        };
        prefetch(&self.digests[far as usize]);
        self.expect_record(far);
        self.expect(self.digests[near as usize]);
    }

    /// Every mark: its record, whether it is sealed, and its date if it can lapse.
    pub fn marks(&self) -> Vec<(u32, bool, Option<Time>)> {
        let mark = |(record, date)| match self.standing(record)? {
            Standing::Live(_) => None,
            standing => Some((record, standing == Standing::Sealed, date)),
        };
        match &self.marks {
            None => (0..self.standings.len() as u32).map(|record| (record, None)).filter_map(mark).collect(),
            Some(Marks { records, dates }) => {
                let dates = dates.iter().flat_map(|&(date, count)| std::iter::repeat_n(Some(date), count));
                records.iter().copied().zip(dates).filter_map(mark).collect()
            }
        }
    }
}
