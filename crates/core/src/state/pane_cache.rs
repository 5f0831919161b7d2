//! A cache in front of the keys of a state without ids. It leads from a key's hash to its newest pane or session.
//!
//! Each slot is one cache line, and has all that the fast path needs. Only the keys that are busy at the same time
//! need a slot. Two keys that share one evict each other, and are then looked up in the table of keys.

use crate::Time;
use crate::key::Head;
use crate::prefetch::prefetch;

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct CachedPane {
    pub head: Head,
    /// The key's slot.
    pub key: u32,
    /// An on-time put at a time in `from..until` is added to the summary in this slot.
    /// A pane that is forgotten ends behind the horizon, so no on-time put can reach it, and it may stay cached.
    pub summary: u32,
    pub from: Time,
    pub until: Time,
    /// A put before this time is far out of order, and can go to the backlog without a look at its key.
    pub distant_before: Time,
}

impl CachedPane {
    const VACANT: Self = Self::of_key(Head::OF_NO_KEY, 0);

    /// An entry that leads to a key, but to no summary.
    pub const fn of_key(head: Head, key: u32) -> Self {
        Self { head, key, summary: 0, from: 0, until: Time::MIN, distant_before: Time::MIN }
    }
}

pub(super) struct PaneCache {
    /// Their number is a power of two.
    slots: Vec<CachedPane>,
    max_slots: usize,
}

impl PaneCache {
    pub fn new(max_slots: usize) -> Self {
        debug_assert!(max_slots.is_power_of_two());
        Self { slots: vec![CachedPane::VACANT], max_slots }
    }

    /// Empties the cache. This must be done whenever a key's slot is freed, since another key may get it.
    pub fn clear(&mut self) {
        self.slots.fill(CachedPane::VACANT);
    }

    /// Grows the cache to suit this many keys.
    #[inline]
    pub fn fit(&mut self, keys: usize) {
        if self.slots.len() < self.max_slots.min(4 * keys) {
            self.slots = vec![CachedPane::VACANT; self.max_slots.min((8 * keys).next_power_of_two())];
        }
    }

    /// The slot for the key with this hash. It may hold another key.
    #[inline(always)]
    pub fn slot(&mut self, hash: u64) -> &mut CachedPane {
        let mask = self.slots.len() - 1;
        &mut self.slots[hash as usize & mask]
    }

    /// Makes the next put of the key with this hash look for its pane in the timeline.
    #[inline(always)]
    pub fn evict_pane(&mut self, hash: u64) {
        self.slot(hash).until = Time::MIN;
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        prefetch(&self.slots[hash as usize & (self.slots.len() - 1)]);
    }
}
