//! A cache in front of the keys: all that the usual put needs, in one cache line that its hash leads straight to.

use super::prefetch::prefetch;
use crate::Time;
use crate::key::Head;

/// Only the keys that are busy at one time need a place, and two that share one just take the long way more often.
const MOST_PLACES: usize = if cfg!(test) { 2 } else { 32_768 };

#[derive(Clone, Copy)]
#[repr(align(64))]
pub(super) struct Recent {
    pub head: Head,
    pub key: u32,
    /// In an append-only state, a put from `from` to before `until` that is clear of the horizon goes into `summary`.
    /// Whatever is forgotten ends behind the horizon, so that need not reset this.
    pub summary: u32,
    pub from: Time,
    pub until: Time,
}

impl Recent {
    const VACANT: Self = Self::of(Head::OF_NO_KEY, 0);

    /// One that leads to no summary.
    pub const fn of(head: Head, key: u32) -> Self {
        Self { head, key, summary: 0, from: 0, until: Time::MIN }
    }
}

/// A power of two of places.
pub(super) struct Recents(Vec<Recent>);

impl Recents {
    pub fn new() -> Self {
        Self(vec![Recent::VACANT])
    }

    /// It must be called when a key's slot is freed.
    pub fn clear(&mut self) {
        self.0.fill(Recent::VACANT);
    }

    /// Grows to suit so many keys.
    #[inline]
    pub fn fit(&mut self, keys: usize) {
        if self.0.len() < MOST_PLACES.min(4 * keys) {
            self.0 = vec![Recent::VACANT; MOST_PLACES.min((8 * keys).next_power_of_two())];
        }
    }

    /// The place of the key with this hash, which another may have.
    #[inline(always)]
    pub fn at(&mut self, hash: u64) -> &mut Recent {
        let last = self.0.len() - 1;
        &mut self.0[hash as usize & last]
    }

    #[inline(always)]
    pub fn expect(&self, hash: u64) {
        prefetch(&self.0[hash as usize & (self.0.len() - 1)]);
    }
}
