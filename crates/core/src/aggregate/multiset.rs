//! A sorted set that counts how often it holds each value.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

/// Inserting and removing cost O(log n), and memory follows the number of different values.
#[derive(Clone)]
pub(super) struct Multiset<T> {
    /// No count is zero.
    counts: BTreeMap<T, u64>,
    /// The sum of the counts.
    len: u64,
}

impl<T: Ord + Clone> Multiset<T> {
    pub fn new() -> Self {
        Self { counts: BTreeMap::new(), len: 0 }
    }

    /// How many values it holds, with their repeats.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// How many different values it holds.
    pub fn distinct(&self) -> u64 {
        self.counts.len() as u64
    }

    pub fn insert(&mut self, value: &T) {
        *self.counts.entry(value.clone()).or_default() += 1;
        self.len += 1;
    }

    /// Removes one occurrence of a value that it holds.
    pub fn remove(&mut self, value: &T) {
        debug_assert!(self.counts.contains_key(value), "the value to remove is not in the multiset");
        let Some(count) = self.counts.get_mut(value) else { return };
        *count -= 1;
        self.len -= 1;
        if *count == 0 {
            self.counts.remove(value);
        }
    }

    /// The different values within `bounds` in order, each with its count.
    pub fn range(&self, bounds: impl RangeBounds<T>) -> impl DoubleEndedIterator<Item = (&T, u64)> {
        self.counts.range(bounds).map(|(value, count)| (value, *count))
    }
}
