//! The backlog: puts without ids that are far out of order, and wait to be added to their summaries.
//!
//! Such a put goes to a part of its key's timeline that has long left the processor's cache. But while there is no
//! watermark, no row can be final, and counts and sums do not depend on the order of adding. So these puts are
//! appended to partitions by key, and are later added one key at a time, in time order.

use super::State;
use super::timeline::{Entry, Timeline};
use crate::counting_sort::counting_sort;
use crate::prefetch::prefetch_at;
use crate::window::Shape;
use crate::{Time, Value};

/// Appending to this many partitions stays within the first-level cache.
const PARTITIONS: usize = 64;
/// The most puts, and the most summaries, of one key that are prefetched.
const PREFETCHED: usize = 512;

#[derive(Clone, Copy, Default)]
struct Waiting {
    time: Time,
    /// The slot of its key. That key has a summary, so it keeps its slot.
    key: u32,
    /// Its number in its partition, which leads to its values.
    number: u32,
}

#[derive(Default)]
struct Partition {
    puts: Vec<Waiting>,
    values: Vec<Value>,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// There are none until the first put comes.
    partitions: Vec<Partition>,
    len: usize,
}

impl State {
    /// Appends a put to the backlog. The caller counts it as an event.
    #[inline(always)]
    pub(super) fn add_to_backlog(&mut self, key: u32, time: Time, values: &[Value]) {
        debug_assert!(self.mode.uses_backlog && !self.keys[key].is_idle());
        let backlog = &mut self.backlog;
        if backlog.partitions.is_empty() {
            backlog.partitions.resize_with(PARTITIONS, Partition::default);
        }
        let partition = &mut backlog.partitions[key as usize % PARTITIONS];
        partition.puts.push(Waiting { time, key, number: partition.puts.len() as u32 });
        Value::append_all(values, &mut partition.values);
        backlog.len += 1;
    }

    /// Adds the backlog's puts once there are enough to pay for a pass over all summaries. This also keeps the
    /// backlog's memory in proportion to theirs.
    #[inline]
    pub(super) fn drain_backlog_if_full(&mut self) {
        let limit = self.config.tuning.min_backlog.max(2 * self.summaries.occupancy().used);
        if self.backlog.len >= limit.min(u32::MAX as usize / 2) {
            self.add_waiting_puts();
        }
    }

    /// Adds all the backlog's puts to their summaries, and frees its memory.
    pub(super) fn drain_backlog(&mut self) {
        if !self.backlog.partitions.is_empty() {
            self.add_waiting_puts();
            self.backlog = Backlog::default();
        }
    }

    #[inline(never)]
    fn add_waiting_puts(&mut self) {
        let mut partitions = std::mem::take(&mut self.backlog.partitions);
        let mut by_key = Vec::new();
        for Partition { puts, values } in &mut partitions {
            group_by_key(puts, &mut by_key);
            for of_one_key in by_key.chunk_by_mut(|a, b| a.key == b.key) {
                for put in of_one_key.iter().take(PREFETCHED) {
                    prefetch_at(values, put.number as usize * self.inputs().len());
                }
                self.merge_into_timeline(of_one_key, values);
            }
            puts.clear();
            values.clear();
        }
        self.backlog = Backlog { partitions, len: 0 };
        // Sessions have merged, so a cached one may be gone.
        self.pane_cache.clear();
    }

    /// Adds one key's puts. It builds the key's timeline anew, in one pass over the puts and the old entries.
    fn merge_into_timeline(&mut self, puts: &mut [Waiting], values: &[Value]) {
        let (key, width) = (puts[0].key, self.inputs().len());
        let mut old = Vec::new();
        std::mem::take(&mut self.keys[key].timeline).into_entries(&mut self.summaries, &mut old);
        for entry in old.iter().take(PREFETCHED) {
            self.summaries.prefetch(entry.slot);
        }
        puts.sort_unstable_by_key(|put| put.time);

        let mut merged: Vec<Entry> = Vec::with_capacity(old.len() + PREFETCHED);
        let mut old = old.into_iter().peekable();
        for &Waiting { time, number, .. } in &*puts {
            while let Some(entry) = old.next_if(|entry| entry.time <= time) {
                self.push_or_join(entry, &mut merged);
            }
            let start = if self.windows.are_sessions() { time } else { self.pane(key, time).from };
            let slot = match merged.last() {
                Some(&last) if self.extends_to(last, start) => last.slot,
                _ => merged.push_mut(Entry { time: start, slot: self.summaries.allocate() }).slot,
            };
            self.summaries.add(slot, time, &values[number as usize * width..][..width], "", 0);
        }
        for entry in old {
            self.push_or_join(entry, &mut merged);
        }
        self.keys[key].timeline = Timeline::from_sorted(&merged, &self.mode.tree);
        self.arm_timers_for_event(key, puts[0].time);
    }

    /// Whether a pane or session that starts at `start` is part of the one of `entry`, which starts no later.
    #[inline(always)]
    fn extends_to(&self, entry: Entry, start: Time) -> bool {
        match self.windows.shape() {
            Shape::Session(session) => start < session.reach(self.summaries.last(entry.slot)),
            Shape::Grid(_) => start == entry.time,
        }
    }

    /// Appends an entry, unless the session before it has grown to reach it. The two are then merged.
    #[inline(always)]
    fn push_or_join(&mut self, entry: Entry, entries: &mut Vec<Entry>) {
        match entries.last_mut() {
            Some(last) if self.extends_to(*last, entry.time) => last.slot = self.summaries.merge(last.slot, entry.slot),
            _ => entries.push(entry),
        }
    }
}

/// Fills `grouped` with the puts of one partition, those of each key side by side.
fn group_by_key(puts: &[Waiting], grouped: &mut Vec<Waiting>) {
    let group_of = |put: &Waiting| put.key as usize / PARTITIONS;
    let group_count = puts.iter().map(group_of).max().map_or(0, |last| last + 1);
    grouped.resize(puts.len(), Waiting::default());
    counting_sort(puts, grouped, group_count, group_of);
}
