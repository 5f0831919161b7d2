//! What is known of each id: its live event or its mark, and its revision.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::id_index::IdIndex;
use crate::key::mix;
use crate::{Decimal, Time};

/// XXH3-128 of an id's UTF-8 bytes, little-endian. Snapshots store it in place of a sealed id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Digest([u8; 16]);

impl Digest {
    #[inline]
    pub fn of(id: &str) -> Self {
        Self(xxh3_128(id.as_bytes()).to_le_bytes())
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
/// Not in the index: free, or replaced and still waiting in the queue of marks.
const RETIRED: u32 = u32::MAX - 2;

struct Record {
    digest: Digest,
    /// An event's slot, or one of the constants above.
    standing: u32,
}

pub(super) struct Ids {
    index: IdIndex,
    records: Vec<Record>,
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
    pub fn new(lapsing: bool, seed: u64) -> Self {
        let marks = lapsing.then(Marks::default);
        Self { index: IdIndex::new(), records: Vec::new(), revisions: Vec::new(), free: Vec::new(), marks, seed }
    }

    /// Records in use, and records allocated.
    pub fn occupancy(&self) -> (usize, usize) {
        (self.records.len() - self.free.len(), self.records.len())
    }

    #[inline]
    fn hash(&self, digest: Digest) -> u64 {
        let bits = u128::from_le_bytes(digest.0);
        mix(bits as u64, (bits >> 64) as u64, self.seed)
    }

    #[inline]
    pub fn touch(&self, digest: Digest) -> u64 {
        self.index.touch(self.hash(digest))
    }

    #[inline]
    pub fn find(&self, digest: Digest) -> Option<(u32, Standing)> {
        let record = self.index.find(self.hash(digest), |record| self.records[record as usize].digest == digest)?;
        Some((record, self.standing(record)?))
    }

    #[inline]
    fn standing(&self, record: u32) -> Option<Standing> {
        match self.records[record as usize].standing {
            SEALED => Some(Standing::Sealed),
            REMOVED => Some(Standing::Removed),
            RETIRED => None,
            slot => Some(Standing::Live(slot)),
        }
    }

    pub fn digest(&self, record: u32) -> Digest {
        self.records[record as usize].digest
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
            Standing::Live(slot) => self.records[record as usize].standing = slot,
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

    #[inline]
    fn mark(&mut self, record: u32, standing: u32, date: Time) {
        self.records[record as usize].standing = standing;
        let Some(marks) = &mut self.marks else { return };
        marks.records.push_back(record);
        match marks.dates.back_mut() {
            Some((last, count)) if *last == date => *count += 1,
            _ => marks.dates.push_back((date, 1)),
        }
    }

    #[inline]
    fn create(&mut self, digest: Digest) -> u32 {
        let fresh = Record { digest, standing: RETIRED };
        let record = self.free.pop().unwrap_or(self.records.len() as u32);
        match self.records.get_mut(record as usize) {
            Some(reused) => *reused = fresh,
            None => self.records.push(fresh),
        }
        self.index.insert(self.hash(digest), record);
        record
    }

    fn retire(&mut self, record: u32) {
        if self.standing(record).is_some() {
            self.index.remove(self.hash(self.digest(record)), record);
            self.records[record as usize].standing = RETIRED;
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
                    self.retire(record);
                    self.free.push(record);
                }
            }
        }
    }

    /// Every mark: its record, whether it is sealed, and its date if it can lapse.
    pub fn marks(&self) -> Vec<(u32, bool, Option<Time>)> {
        let mark = |(record, date)| match self.standing(record)? {
            Standing::Live(_) => None,
            standing => Some((record, standing == Standing::Sealed, date)),
        };
        match &self.marks {
            None => (0..self.records.len() as u32).map(|record| (record, None)).filter_map(mark).collect(),
            Some(Marks { records, dates }) => {
                let dates = dates.iter().flat_map(|&(date, count)| std::iter::repeat_n(Some(date), count));
                records.iter().copied().zip(dates).filter_map(mark).collect()
            }
        }
    }
}
