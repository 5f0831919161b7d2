//! A queue of keys by due time, for a clock that only moves forward.
//!
//! It is a radix heap in base 64. Unlike a binary heap it does constant work per timer, and keeps
//! timers that are due together in the order they were set, which is mostly key order already.

use crate::Time;
use crate::state::keys::NEVER;

const DIGIT_BITS: u32 = 6;
const LEVELS: usize = 11;
/// A bucket that has grown past this gives its memory back when it is emptied.
const KEPT_CAPACITY: usize = 256;

#[derive(Clone)]
struct Bucket {
    earliest: Time,
    timers: Vec<(Time, u32)>,
}

pub(super) struct TimerQueue {
    /// A timer is in the level of the highest digit in which it differs from `now`, under that digit.
    buckets: Vec<Bucket>,
    occupied: [u64; LEVELS],
    now: Time,
    earliest: Time,
    len: usize,
}

impl TimerQueue {
    pub fn new() -> Self {
        Self { buckets: Vec::new(), occupied: [0; LEVELS], now: Time::MIN, earliest: NEVER, len: 0 }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The latest time by which no timer is due.
    pub fn none_due_through(&self) -> Time {
        if self.len == 0 { Time::MAX } else { self.earliest.saturating_sub(1) }
    }

    #[inline]
    pub fn is_due(&self, time: Time) -> bool {
        self.earliest <= time && self.len > 0
    }

    #[inline]
    pub fn push(&mut self, due: Time, key: u32) {
        debug_assert!(due >= self.now, "a timer was set for a time that has been popped");
        self.len += 1;
        self.earliest = self.earliest.min(due);
        self.place(due, key);
    }

    #[inline]
    fn place(&mut self, due: Time, key: u32) {
        let level = ((due ^ self.now) as u64 | 1).ilog2() / DIGIT_BITS;
        let digit = ((due ^ Time::MIN) as u64 >> (level * DIGIT_BITS)) % 64;
        if self.buckets.is_empty() {
            self.buckets = vec![Bucket { earliest: NEVER, timers: Vec::new() }; LEVELS * 64];
        }
        self.occupied[level as usize] |= 1 << digit;
        let bucket = &mut self.buckets[level as usize * 64 + digit as usize];
        bucket.earliest = bucket.earliest.min(due);
        bucket.timers.push((due, key));
    }

    #[inline]
    fn first_bucket(&self) -> Option<usize> {
        let level = self.occupied.iter().position(|digits| *digits != 0)?;
        Some(level * 64 + self.occupied[level].trailing_zeros() as usize)
    }

    /// Takes the timers that are due first, and returns the latest of their times. `None` if none is due by `time`.
    ///
    /// They are all due at the same time, with one exception: from a bucket of at most `group` timers, it takes all
    /// that are due by `time`.
    #[inline]
    pub fn pop(&mut self, time: Time, group: usize, mut each: impl FnMut(Time, u32)) -> Option<Time> {
        if !self.is_due(time) {
            return None;
        }
        let at = self.first_bucket()?;
        self.occupied[at / 64] &= !(1 << (at % 64));
        self.buckets[at].earliest = NEVER;
        let mut timers = std::mem::take(&mut self.buckets[at].timers);
        let dues = timers.iter().map(|(due, _)| *due).filter(|due| *due <= time);
        self.now = if timers.len() <= group { dues.fold(self.earliest, Time::max) } else { self.earliest };
        for (due, key) in timers.drain(..) {
            if due <= self.now {
                self.len -= 1;
                each(due, key);
            } else {
                self.place(due, key);
            }
        }
        if timers.capacity() <= KEPT_CAPACITY {
            self.buckets[at].timers = timers;
        }
        self.earliest = self.first_bucket().map_or(NEVER, |at| self.buckets[at].earliest);
        Some(self.now)
    }
}
