//! Prefetches the memory that rows and puts are about to need.

use std::ops::Range;

use super::State;
use super::timeline::{Entry, EntryKind, Holds};
use crate::Time;
use crate::prefetch::prefetch;

/// About how many entries fit a cache line.
const ENTRIES_PER_LINE: usize = 5;

#[inline(always)]
fn prefetch_entries(entries: &[Entry]) {
    let mut at = 0;
    while let Some(entry) = entries.get(at) {
        prefetch(entry);
        at += ENTRIES_PER_LINE;
    }
    if let Some(last) = entries.last() {
        prefetch(last);
    }
}

impl State {
    /// The leaf in which the key's first live row starts.
    #[inline(always)]
    fn live_entries(&self, key: u32) -> &[Entry] {
        self.keys[key].timeline.leaf_from(self.keys[key].final_until)
    }

    #[inline(always)]
    pub(super) fn prefetch_live_entries(&self, key: u32) {
        prefetch_entries(self.live_entries(key));
    }

    /// Prefetches the whole path from a key down to a pane or session, for puts that are far out of order.
    /// Each put is a key's slot and a time. Each pass reads what the one before asked for.
    pub(super) fn prefetch_paths(&self, puts: impl Iterator<Item = (u32, Time)> + Clone) {
        for (key, _) in puts.clone() {
            self.keys[key].timeline.prefetch_children();
        }
        for (key, time) in puts.clone() {
            prefetch_entries(self.keys[key].timeline.leaf_from(time));
        }
        for (key, time) in puts {
            if let Some(entry) = self.keys[key].timeline.floor(time) {
                self.summaries.prefetch(entry.slot);
            }
        }
    }

    #[inline(always)]
    pub(super) fn prefetch_first_session(&self, key: u32) {
        if self.mode.holds == Holds::Summaries
            && let Some(first) = self.live_entries(key).iter().find(|entry| entry.time >= self.keys[key].final_until)
        {
            self.summaries.prefetch(first.slot);
        }
    }

    #[inline(always)]
    pub(super) fn prefetch_row(&self, key: u32, times: Range<Time>) {
        for entry in self.keys[key].timeline.leaf_from(times.start) {
            if entry.time >= times.end {
                break;
            }
            if entry.time >= times.start {
                match (self.mode.holds, entry.kind()) {
                    (Holds::Summaries, _) => self.summaries.prefetch(entry.slot),
                    (Holds::Events, EntryKind::Event(slot)) => self.events.prefetch(slot),
                    (Holds::Events, EntryKind::Slice(_) | EntryKind::SliceEnd) => {}
                }
            }
        }
    }

    /// Prefetches for the rows of `keys`, which all end at `due`. It is called at each key, with those that are left.
    ///
    /// A key leads to its entries, and those lead to events. So the three are asked for at different distances.
    #[inline(always)]
    pub(super) fn prefetch_rows(&self, keys: &[(u128, u32)], due: Time) {
        if let Some(&(_, far)) = keys.get(12) {
            let (_, middle) = keys[8];
            let (_, near) = keys[4];
            self.keys[far].prefetch();
            self.prefetch_live_entries(middle);
            self.prefetch_row(near, self.keys[near].final_until..due);
        }
    }
}
