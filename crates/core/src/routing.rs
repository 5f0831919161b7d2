//! What the watermark assigner decided about some records of a batch.

use crate::{Reason, Time};

/// The watermark at each record, and the shard that each goes to. With it, every shard can work alone.
#[derive(Default)]
pub struct Routing {
    /// The index, in the batch, of the first record.
    first: usize,
    /// The watermark before each record, and then the one after the last. [`Time::MIN`] stands for none.
    watermarks: Vec<Time>,
    /// For each shard, the indexes of the records that it gets.
    by_shard: Vec<Vec<u32>>,
    /// The records that were refused for being too far ahead. No shard gets them.
    pub too_far_ahead: Vec<(usize, Reason)>,
    /// The records that raised the highest time.
    pub leaps: Vec<Leap>,
    /// Whether it ends early, at the last of too many records in a row that were too far ahead.
    pub is_cut_short: bool,
}

/// A record that raised the highest time so far.
#[derive(Clone, Copy)]
pub struct Leap {
    /// Its index in the batch.
    pub index: usize,
    /// The highest time before it.
    pub from: Time,
    /// Its own time.
    pub to: Time,
}

impl Routing {
    /// Empties it, for records from the index `first` on.
    pub(crate) fn reset(&mut self, first: usize, shards: usize) {
        debug_assert!(shards.is_power_of_two());
        self.first = first;
        self.watermarks.clear();
        self.by_shard.resize(shards, Vec::new());
        self.by_shard.iter_mut().for_each(Vec::clear);
        self.too_far_ahead.clear();
        self.leaps.clear();
        self.is_cut_short = false;
    }

    /// Sets the watermark before each record that has none yet, up to and including the one at `index`.
    #[inline(always)]
    pub(crate) fn set_watermarks_through(&mut self, index: usize, watermark: Time) {
        debug_assert!(watermark >= self.last_watermark(), "the watermark moved backwards");
        self.watermarks.resize(index + 1 - self.first, watermark);
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, index: usize, shard: usize) {
        self.by_shard[shard].push(index as u32);
    }

    pub(crate) fn records_of(&self, shard: usize) -> &[u32] {
        &self.by_shard[shard]
    }

    #[inline(always)]
    pub(crate) fn watermark_before(&self, index: usize) -> Time {
        self.watermarks[index - self.first]
    }

    pub(crate) fn last_watermark(&self) -> Time {
        self.watermarks.last().copied().unwrap_or(Time::MIN)
    }
}
