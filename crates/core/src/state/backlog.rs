//! The backlog: puts without ids that are far out of order, and wait to be added to their summaries.
//!
//! Such a put goes to a part of its key's timeline that has long left the processor's cache. But while there is no
//! watermark, no row can be final, and counts and sums do not depend on the order of adding. So these puts are
//! appended to partitions by key, and are later added one key at a time, in time order.

use super::State;
use crate::prefetch::prefetch_at;
use crate::{Time, Value};

/// Appending to this many partitions stays within the first-level cache.
const PARTITIONS: usize = 64;
/// The most puts of one key whose memory is prefetched together.
const RUN: usize = 128;

#[derive(Clone, Copy)]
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
        partition.values.extend_from_slice(values);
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
        let width = self.inputs().len();
        let mut partitions = std::mem::take(&mut self.backlog.partitions);
        for Partition { puts, values } in &mut partitions {
            puts.sort_unstable_by_key(|put| {
                i128::from(put.key) << 64 | i128::from(put.time.wrapping_sub(Time::MIN) as u64)
            });
            for run in puts.chunk_by(|a, b| a.key == b.key).flat_map(|of_one_key| of_one_key.chunks(RUN)) {
                for put in run {
                    prefetch_at(values, put.number as usize * width);
                }
                self.prefetch_summaries(run[0].key, run[0].time..run[run.len() - 1].time);
                for &Waiting { time, key, number } in run {
                    let summary = self.summary_for(key, time);
                    self.summaries.add(summary, time, &values[number as usize * width..][..width], "", 0);
                }
            }
            puts.clear();
            values.clear();
        }
        self.backlog = Backlog { partitions, len: 0 };
        // Sessions have merged, so a cached one may be gone.
        self.pane_cache.clear();
    }
}
