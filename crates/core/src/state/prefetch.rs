//! Asks the processor for memory ahead of its use.
//!
//! With ids, the engine spends most of its time waiting for memory: an id's place in the index, and
//! the events of a row that was last touched long ago. Asking early overlaps those waits.

use super::State;
use super::timeline::Holds;
use super::{Digest, Frontier};
use crate::Time;

/// A hint that `item` is about to be used. It never waits, unlike reading it.
#[inline(always)]
pub(crate) fn prefetch<T>(item: &T) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code, reason = "measured in docs/architecture.md")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither reads nor writes for the program.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(item).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = item;
}

/// Prefetching is a chain, each link found from the one before. These are how many items ahead each is fetched.
pub(crate) const FAR: usize = 12;
const NEARER: usize = 8;
const NEAR: usize = 4;

/// The likely keys of the records ahead.
#[derive(Default)]
pub(crate) struct Ahead([Option<u32>; 16]);

impl State {
    /// Called at each record `index`, with the id and the key of the record [`FAR`] ahead.
    #[inline(always)]
    pub fn expect(&self, ahead: &mut Ahead, index: usize, digest: Option<&Digest>, key_hash: u64) {
        if let Some(&digest) = digest {
            self.ids.expect(digest);
        }
        ahead.0[(index + FAR) % 16] = self.keys.expect(key_hash);
        if let Some(key) = ahead.0[(index + NEARER) % 16] {
            self.keys[key].timeline.expect_last();
        }
        if self.holds == Holds::Summaries
            && let Some(last) = ahead.0[(index + NEAR) % 16].and_then(|key| self.keys[key].timeline.last())
        {
            self.summaries.expect(last.slot);
        }
    }

    #[inline(always)]
    fn expect_oldest_entries(&self, key: u32) {
        let entries = self.keys[key].timeline.oldest();
        let mut at = 0;
        while let Some(entry) = entries.get(at) {
            prefetch(entry);
            at += 4;
        }
    }

    #[inline(always)]
    fn expect_oldest_row(&self, key: u32, end: Time) {
        for entry in self.keys[key].timeline.oldest() {
            match self.holds {
                _ if entry.time >= end => break,
                Holds::Events => self.events.expect(entry.slot),
                Holds::Summaries => self.summaries.expect(entry.slot),
            }
        }
    }

    /// Called at each of many keys that are `due` together, with those that are left.
    #[inline(always)]
    pub(super) fn expect_rows(&self, keys: &[(u128, u32)], due: Time) {
        if let Some((_, key)) = keys.get(FAR) {
            self.keys[*key].expect();
            self.expect_oldest_entries(keys[NEARER].1);
            self.expect_oldest_row(keys[NEAR].1, due);
        }
    }

    /// Sessions come due one at a time, so theirs are fetched when a few are found to be close.
    pub(super) fn expect_nearly_due(&self, frontier: Frontier) {
        let timers = self.timers[frontier as usize].nearly_due();
        timers.iter().for_each(|&(_, key)| self.keys[key].expect());
        timers.iter().for_each(|&(_, key)| self.expect_oldest_entries(key));
        timers.iter().for_each(|&(due, key)| self.expect_oldest_row(key, due));
    }
}
