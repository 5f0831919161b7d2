//! Asks the processor for memory ahead of its use.
//!
//! The engine would spend most of its time waiting for memory: an id's place in the index, and
//! the events of a row that was last touched long ago. Asking early overlaps those waits.

use std::ops::Range;

use super::State;
use super::timeline::{Entry, Holds};
use crate::Time;

/// A hint that `item` is about to be used. It never waits, unlike reading it.
#[inline(always)]
pub(crate) fn prefetch<T>(item: &T) {
    #[cfg(target_arch = "x86_64")]
    #[allow(unsafe_code, reason = "measured in docs/performance.md")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch neither reads nor writes for the program.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(item).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = item;
}

#[inline(always)]
fn expect_all(entries: &[Entry]) {
    let mut at = 0;
    while let Some(entry) = entries.get(at) {
        prefetch(entry);
        at += 5;
    }
    entries.last().into_iter().for_each(prefetch);
}

impl State {
    /// The leaf that the key's first live row starts in.
    #[inline(always)]
    fn live_entries(&self, key: u32) -> &[Entry] {
        self.keys[key].timeline.leaf_from(self.keys[key].final_until)
    }

    #[inline(always)]
    pub(super) fn expect_live_entries(&self, key: u32) {
        expect_all(self.live_entries(key));
    }

    /// For puts far out of order, each with its key: the whole way down to its pane or session.
    pub(super) fn expect_places(&self, puts: impl Iterator<Item = (u32, Time)> + Clone) {
        let timelines = puts.map(|(key, time)| (&self.keys[key].timeline, time));
        timelines.clone().for_each(|(timeline, _)| timeline.expect_children());
        timelines.clone().for_each(|(timeline, time)| expect_all(timeline.leaf_from(time)));
        timelines
            .filter_map(|(timeline, time)| timeline.floor(time))
            .for_each(|entry| self.summaries.expect(entry.slot));
    }

    #[inline(always)]
    pub(super) fn expect_first_session(&self, key: u32) {
        if self.holds == Holds::Summaries {
            let first = self.live_entries(key).iter().find(|entry| entry.time >= self.keys[key].final_until);
            first.into_iter().for_each(|entry| self.summaries.expect(entry.slot));
        }
    }

    #[inline(always)]
    pub(super) fn expect_row(&self, key: u32, times: Range<Time>) {
        for entry in self.keys[key].timeline.leaf_from(times.start) {
            match self.holds {
                _ if entry.time >= times.end => break,
                _ if entry.time < times.start => {}
                Holds::Events => self.events.expect(entry.slot),
                Holds::Summaries => self.summaries.expect(entry.slot),
            }
        }
    }

    /// Called at each of many keys that are `due` together, with those that are left.
    /// It is a chain, each link found from the one before.
    #[inline(always)]
    pub(super) fn expect_rows(&self, keys: &[(u128, u32)], due: Time) {
        if let Some((_, far)) = keys.get(12) {
            self.keys[*far].expect();
            self.expect_live_entries(keys[8].1);
            self.expect_row(keys[4].1, self.keys[keys[4].1].final_until..due);
        }
    }
}
