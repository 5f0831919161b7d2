//! The timers that find the rows whose phase changes.
//!
//! Each key has one timer for each frontier, and it is never due later than the end of the key's next row. A session
//! that grows leaves its timer alone. If the timer then fires too early, it is set again.
//!
//! A timer that is moved earlier is not taken out of its queue. The old entry is superseded, and is told from the
//! current one by the due time that the key holds.

mod queue;

use queue::TimerQueue;

use super::keys::{KeyState, Keys, NEVER};
use crate::Time;

/// The two lines that move through time. A row's phase changes when one of them reaches its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Frontier {
    /// The horizon, which makes rows final.
    Final = 0,
    /// The watermark, which makes rows closing.
    Closing = 1,
}

impl KeyState {
    #[inline(always)]
    pub fn has_timer_at(&self, frontier: Frontier, due: Time) -> bool {
        self.timer_due[frontier as usize] == due
    }

    /// Unsets the timer if it is due at `due`, and says whether it was. If not, that entry was superseded.
    #[inline(always)]
    pub fn fire_timer(&mut self, frontier: Frontier, due: Time) -> bool {
        let is_current = self.has_timer_at(frontier, due);
        if is_current {
            self.timer_due[frontier as usize] = NEVER;
        }
        is_current
    }
}

pub(super) struct Timers([TimerQueue; 2]);

impl Timers {
    pub fn new() -> Self {
        Self([TimerQueue::new(), TimerQueue::new()])
    }

    /// Makes sure that the key's timer is due no later than `due`.
    #[inline(always)]
    pub fn arm(&mut self, frontier: Frontier, keys: &mut Keys, key: u32, due: Time) {
        if due < keys[key].timer_due[frontier as usize] {
            self.set(frontier, keys, key, due);
        }
    }

    fn set(&mut self, frontier: Frontier, keys: &mut Keys, key: u32, due: Time) {
        keys[key].timer_due[frontier as usize] = due;
        let queue = &mut self.0[frontier as usize];
        queue.push(due, key);
        if queue.len() > 2 * keys.occupancy().used + 1024 {
            self.drop_superseded(frontier, keys);
        }
    }

    #[cold]
    fn drop_superseded(&mut self, frontier: Frontier, keys: &Keys) {
        let mut queue = TimerQueue::new();
        for key in keys.slots() {
            let due = keys[key].timer_due[frontier as usize];
            if due != NEVER {
                queue.push(due, key);
            }
        }
        self.0[frontier as usize] = queue;
    }

    #[inline]
    pub fn is_due(&self, frontier: Frontier, time: Time) -> bool {
        self.0[frontier as usize].is_due(time)
    }

    /// The latest time by which no timer is due.
    pub fn none_due_through(&self, frontier: Frontier) -> Time {
        self.0[frontier as usize].none_due_through()
    }

    /// Takes the entries that are due first, superseded ones too. See [`TimerQueue::pop`].
    #[inline]
    pub fn pop(&mut self, frontier: Frontier, time: Time, group: usize, each: impl FnMut(Time, u32)) -> Option<Time> {
        self.0[frontier as usize].pop(time, group, each)
    }
}
