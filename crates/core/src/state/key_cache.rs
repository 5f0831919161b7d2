//! A cache in front of the keys of a state that has ids. It leads from a key's hash to its slot.
//!
//! A search in the table of keys misses the processor's cache up to three times, each after the one before. A search
//! here reads one cache line, which can be prefetched.

use std::hint::select_unpredictable;

use crate::key::{Head, KeyRef};
use crate::prefetch::prefetch;

/// How many keys fit a cache line.
const WAYS: usize = 3;

/// The keys that share a cache line, newest first.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Set {
    heads: [Head; WAYS],
    slots: [u32; WAYS],
}

impl Set {
    const VACANT: Self = Self { heads: [Head::OF_NO_KEY; WAYS], slots: [0; WAYS] };
}

pub(super) struct KeyCache {
    /// Their number is a power of two.
    sets: Vec<Set>,
    max_sets: usize,
}

impl KeyCache {
    pub fn new(max_sets: usize) -> Self {
        debug_assert!(max_sets.is_power_of_two());
        Self { sets: vec![Set::VACANT], max_sets }
    }

    /// Empties the cache. This must be done whenever a key's slot is freed, since another key may get it.
    pub fn clear(&mut self) {
        self.sets.fill(Set::VACANT);
    }

    /// Grows the cache to suit this many keys.
    #[inline]
    pub fn fit(&mut self, keys: usize) {
        if self.sets.len() < self.max_sets.min(keys / 2) {
            self.sets = vec![Set::VACANT; self.max_sets.min(keys.next_power_of_two())];
        }
    }

    #[inline(always)]
    fn position(&self, hash: u64) -> usize {
        hash as usize & (self.sets.len() - 1)
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        prefetch(&self.sets[self.position(hash)]);
    }

    /// The slot of a cached key that has the same head as `key`, and whether there is one. It has no branch, since
    /// a hit could not be predicted. If the head is not the whole key, the caller must compare the rest.
    #[inline(always)]
    pub fn candidate(&self, key: KeyRef<'_>) -> (u32, bool) {
        let set = &self.sets[self.position(key.hash)];
        let mut found = (0, false);
        for way in (0..WAYS).rev() {
            let is_alike = set.heads[way] == key.head;
            found = (select_unpredictable(is_alike, set.slots[way], found.0), found.1 | is_alike);
        }
        found
    }

    #[inline(always)]
    pub fn insert(&mut self, key: KeyRef<'_>, slot: u32) {
        let position = self.position(key.hash);
        let Set { heads, slots } = self.sets[position];
        self.sets[position] = Set { heads: [key.head, heads[0], heads[1]], slots: [slot, slots[0], slots[1]] };
    }
}
