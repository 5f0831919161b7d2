//! Merges a topic's partitions into one sequence of records, in which no partition makes another's records late.
//!
//! Of the partitions' next records, the one with the earliest event time always goes first. So when a record goes, no
//! record of another partition has gone that is later than all of its own partition so far. The table's watermark is
//! then no further than the one that the record's partition would have alone, which is what a watermark for each
//! partition gives. Since the order is what the log stores, a child or a rebuild of the table has the same guarantee.
//!
//! A partition that has a backlog is always waited for. One that has none **holds** the others' later records for a
//! while, since its producer may just be slower. After that it is **idle**, until its own times move on again.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use retide_core::Time;

use super::parser::Address;
use super::partition::{Entry, Fetcher, Partition};
use crate::Result;

/// With `--max-jump`, this many records after one that jumps show whether the partition's time has really moved.
const JUMP_EVIDENCE: usize = 64;

/// A partition, and how far its event time has got.
struct Lane {
    partition: Partition,
    highest: Time,
    /// Since when it has been holding the records of others.
    holds_since: Option<Instant>,
}

/// Why a merge stopped.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    /// The caller has had enough.
    Full,
    /// A partition's backlog has yet to arrive.
    Fetching,
    /// A partition with no backlog holds the rest.
    Held,
    /// All partitions are at their ends.
    CaughtUp,
}

pub(super) struct Merge {
    lanes: Vec<Lane>,
    /// How long a partition holds the others. `None` if none does, as when there is no watermark to hold.
    idle_after: Option<Duration>,
    max_jump: Option<u64>,
    highest: Time,
    /// When the ends that the partitions have were asked for.
    ends_as_of: Instant,
    /// When a partition last got further in fetching.
    pub fetched_at: Instant,
}

impl Merge {
    pub fn new(partitions: Vec<Partition>, idle_after: Option<Duration>, max_jump: Option<u64>) -> Self {
        let lane = |partition| Lane { partition, highest: Time::MIN, holds_since: None };
        let lanes = partitions.into_iter().map(lane).collect();
        let now = Instant::now();
        Self { lanes, idle_after, max_jump, highest: Time::MIN, ends_as_of: now, fetched_at: now }
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.lanes.iter().map(|lane| &lane.partition)
    }

    /// Takes the ends that the broker gave when it was asked at the time `as_of`. It returns whether any has moved.
    pub fn extend(&mut self, ends: &[i64], as_of: Instant) -> bool {
        let was_caught_up = self.partitions().all(|partition| !partition.has_unfetched() && partition.head().is_none());
        let was_silent = was_caught_up && self.idle_after.is_some_and(|idle| self.fetched_at.elapsed() >= idle);
        let mut has_moved = false;
        for (lane, end) in self.lanes.iter_mut().zip(ends) {
            has_moved |= lane.partition.extend(*end);
            // After a silence of the whole topic, the first partition to speak has no lead over the others.
            if was_silent {
                lane.holds_since = None;
            }
        }
        self.ends_as_of = as_of;
        has_moved
    }

    /// Gives `take` the messages in order, each with its text, for as long as their order is certain.
    pub fn run(
        &mut self,
        fetcher: &mut Fetcher,
        mut take: impl FnMut(Address, Entry, &[u8]) -> ControlFlow<()>,
    ) -> Result<Stop> {
        let mut heads = BinaryHeap::new();
        // No record that is later than this may go.
        let mut limit = Time::MAX;
        for number in 0..self.lanes.len() {
            if !self.fill(number, fetcher)? {
                return Ok(Stop::Fetching);
            }
            match self.rank(number) {
                Some(time) => heads.push(Reverse((time, number))),
                None => limit = limit.min(self.held_after(number)),
            }
        }
        while let Some(mut first) = heads.peek_mut() {
            let Reverse((time, number)) = *first;
            if time > limit {
                self.start_holding(time);
                return Ok(Stop::Held);
            }
            let lane = &mut self.lanes[number];
            if time > lane.highest {
                lane.highest = time;
                lane.holds_since = None;
                self.highest = self.highest.max(time);
            }
            if let Some((entry, text)) = lane.partition.take()
                && take(Address { partition: number, offset: entry.landmark.offset }, entry, text).is_break()
            {
                return Ok(Stop::Full);
            }
            if !self.fill(number, fetcher)? {
                return Ok(Stop::Fetching);
            }
            match self.rank(number) {
                Some(time) => *first = Reverse((time, number)),
                None => {
                    PeekMut::pop(first);
                    limit = limit.min(self.held_after(number));
                }
            }
        }
        Ok(Stop::CaughtUp)
    }

    /// Fetches until a partition can be ranked. It returns false if that has to wait.
    fn fill(&mut self, number: usize, fetcher: &mut Fetcher) -> Result<bool> {
        let needed = if self.max_jump.is_some() { 1 + JUMP_EVIDENCE } else { 1 };
        let partition = &mut self.lanes[number].partition;
        while partition.entries().len() < needed && partition.has_unfetched() {
            if !partition.fetch(fetcher)? {
                return Ok(false);
            }
            self.fetched_at = Instant::now();
        }
        Ok(true)
    }

    /// The time by which a partition's next record is ordered, if it has one.
    fn rank(&self, number: usize) -> Option<Time> {
        let partition = &self.lanes[number].partition;
        let time = partition.head()?.time;
        let Some(max_jump) = self.max_jump.filter(|jump| time > self.highest.saturating_add_unsigned(*jump)) else {
            return Some(time);
        };
        // A stray time that the table will refuse must not keep the rest of its partition back until that is late.
        let later_times = partition.entries().iter().take(1 + JUMP_EVIDENCE).map(|entry| entry.time);
        let earliest = later_times.filter(|time| *time != Time::MIN).min().unwrap_or(time);
        Some(if time > earliest.saturating_add_unsigned(max_jump) { earliest } else { time })
    }

    /// The time after which a partition with no backlog holds the others' records.
    fn held_after(&self, number: usize) -> Time {
        let Lane { highest, holds_since, .. } = self.lanes[number];
        let Some(idle_after) = self.idle_after else { return Time::MAX };
        // Only the broker can show that it has been silent. This process may have been held up itself.
        let is_idle = holds_since.is_some_and(|since| self.ends_as_of.saturating_duration_since(since) >= idle_after);
        if is_idle { Time::MAX } else { highest }
    }

    fn start_holding(&mut self, time: Time) {
        for lane in &mut self.lanes {
            if lane.partition.head().is_none() && lane.highest < time {
                lane.holds_since.get_or_insert_with(Instant::now);
            }
        }
    }
}
