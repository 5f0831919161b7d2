//! What the state knows of its slices beyond their summaries. `spill` says what a slice is.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use hashbrown::HashTable;

use crate::Time;
use crate::digest::Digest;
use crate::spilled::SliceId;

#[derive(Default)]
pub(super) struct Slices {
    /// The loaded events that their slices' summaries may still show, by the ranks of their digests.
    not_subtracted: BTreeSet<u128>,
    /// The slices whose rows are final, each with the date of its ids' tombstones. They are kept only if tombstones
    /// expire, and only until then.
    sealed: BTreeMap<SliceId, Time>,
    /// The same slices, oldest first.
    expiry: VecDeque<(Time, SliceId)>,
    /// While new events go straight to their slices, the ids whose events must be held all the same.
    excepted: Option<HashTable<Digest>>,
}

impl Slices {
    pub fn mark_not_subtracted(&mut self, digest: Digest) {
        self.not_subtracted.insert(digest.rank());
    }

    pub fn are_all_subtracted(&self) -> bool {
        self.not_subtracted.is_empty()
    }

    pub fn is_subtracted(&self, digest: Digest) -> bool {
        !self.not_subtracted.contains(&digest.rank())
    }

    pub fn mark_subtracted(&mut self, digest: Digest) {
        self.not_subtracted.remove(&digest.rank());
    }

    pub fn take_puts_except(&mut self, digests: impl Iterator<Item = Digest>, seed: u64) {
        let excepted = self.excepted.insert(HashTable::new());
        for digest in digests {
            excepted.insert_unique(digest.hash(seed), digest, |other| other.hash(seed));
        }
    }

    #[inline]
    pub fn takes_puts(&self) -> bool {
        self.excepted.is_some()
    }

    #[inline]
    pub fn is_excepted(&self, digest: Digest, seed: u64) -> bool {
        self.excepted.as_ref().is_some_and(|all| all.find(digest.hash(seed), |other| *other == digest).is_some())
    }

    /// Records that no loaded event is left, since all have been spilled again. New events are held from now on.
    pub fn end_spill(&mut self) {
        self.not_subtracted.clear();
        self.excepted = None;
    }

    pub fn seal(&mut self, slice: SliceId, date: Time) {
        debug_assert!(self.expiry.back().is_none_or(|(last, _)| *last <= date), "a tombstone's date moved backwards");
        self.sealed.insert(slice.clone(), date);
        self.expiry.push_back((date, slice));
    }

    /// The date of the tombstones of a sealed slice's ids. `None` once they have expired.
    pub fn sealed_at(&self, slice: &SliceId) -> Option<Time> {
        self.sealed.get(slice).copied()
    }

    /// The start of the earliest sealed slice, or [`Time::MAX`] if there is none.
    pub fn first_sealed_time(&self) -> Time {
        self.sealed.keys().map(|slice| slice.start).min().unwrap_or(Time::MAX)
    }

    /// Drops the sealed slices that are dated `date` or earlier.
    #[inline]
    pub fn expire(&mut self, date: Time) {
        while let Some((_, slice)) = self.expiry.pop_front_if(|(oldest, _)| *oldest <= date) {
            self.sealed.remove(&slice);
        }
    }

    /// The sealed slices with their dates, sorted by date and then by slice.
    pub fn sealed(&self) -> Vec<(Time, SliceId)> {
        let mut sealed: Vec<_> = self.expiry.iter().cloned().collect();
        sealed.sort();
        sealed
    }
}
