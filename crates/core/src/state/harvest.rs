//! Hands out final rows in bulk, for callers that take no deltas.

use std::cmp::Reverse;

use super::rows::Span;
use super::timeline::Holds;
use super::timers::NEVER;
use super::{Frontier, State};
use crate::window::Shape;
use crate::{Row, Time};

/// About how many keys are harvested together: enough to overlap their cache misses, and few enough to stay cached.
const KEYS_AT_ONCE: usize = if cfg!(test) { 2 } else { 512 };

/// A session that has become final.
pub(super) struct Ripe {
    end: Time,
    start: Time,
    key: u32,
    /// Of its first entry, which without ids is all of it.
    slot: u32,
}

impl State {
    /// Raises the watermark, appends the rows that become final in the order `(end, key, start)`, and forgets them.
    /// It pauses and gives false once `rows` has `budget`, and must then be called again before anything else.
    #[inline(always)]
    pub fn harvest(&mut self, watermark: Time, rows: &mut Vec<Row>, budget: usize) -> bool {
        (watermark <= self.watermark && !self.is_harvesting) || self.harvest_due(watermark, rows, budget)
    }

    fn harvest_due(&mut self, watermark: Time, rows: &mut Vec<Row>, budget: usize) -> bool {
        self.set_watermark(watermark.max(self.watermark));
        // At the end everything is about to be dropped anyway.
        let forget = self.watermark != Time::MAX;
        self.is_harvesting = true;
        while !self.ripe.is_empty() || self.timers[Frontier::Final as usize].is_due(self.horizon) {
            match self.shape {
                _ if rows.len() >= budget => return false,
                Shape::Grid(_) => self.sweep_next(Frontier::Final, forget, rows, |_, _, _| {}),
                Shape::Session(_) if self.ripe.is_empty() => self.gather_ripe(),
                Shape::Session(_) => self.fold_ripe(forget, rows, budget),
            }
        }
        self.is_harvesting = false;
        self.settle(forget);
        true
    }

    pub fn is_harvesting(&self) -> bool {
        self.is_harvesting
    }

    /// Every final row that ends by this time has been handed out.
    pub fn harvested_through(&self) -> Time {
        let timers = &self.timers[Frontier::Final as usize];
        self.ripe.last().map_or(timers.clear_through().min(self.horizon), |next| next.end - 1)
    }

    /// Sessions come due one at a time, so many timers are taken at once, and their sessions sorted, last first.
    fn gather_ripe(&mut self) {
        let (mut keys, mut ripe) = (std::mem::take(&mut self.due_keys), std::mem::take(&mut self.ripe));
        let (timers, mut through) = (&mut self.timers[Frontier::Final as usize], Time::MIN);
        // At the end, a timeline of summaries is walked just once. Noting its sessions takes a third of their memory.
        let takes_all = self.horizon == Time::MAX && self.holds == Holds::Summaries;
        while (takes_all || keys.len() < KEYS_AT_ONCE) && timers.is_due(self.horizon) {
            through =
                timers.pop(self.horizon, KEYS_AT_ONCE, |due, key| keys.push((due as u128, key))).unwrap_or(through);
        }
        // Most sessions have grown since their timers were set, and going a little further saves setting them again.
        let further = if let Shape::Session(session) = &self.shape { session.gap } else { 0 };
        let through = if takes_all { Time::MAX } else { through.saturating_add(further).min(self.harvested_through()) };
        keys.chunks(KEYS_AT_ONCE).for_each(|keys| self.find_all_ripe(keys, through, &mut ripe));
        keys.clear();

        ripe.sort_unstable_by_key(|session| Reverse(session.end));
        for tied in ripe.chunk_by_mut(|a, b| a.end == b.end).filter(|tied| tied.len() > 1) {
            tied.sort_unstable_by_key(|session| Reverse(&self.keys[session.key].key));
        }
        (self.due_keys, self.ripe) = (keys, ripe);
    }

    /// It never pauses between rows of one end, since none of those can be merged with other shards' before all are out.
    fn fold_ripe(&mut self, forget: bool, rows: &mut Vec<Row>, budget: usize) {
        let (mut ripe, mut parts) = (std::mem::take(&mut self.ripe), std::mem::take(&mut self.parts));
        while let Some(Ripe { end, start, key, slot }) = ripe.pop() {
            let span = Span { start, end, index: 0 };
            if self.holds == Holds::Events {
                let ahead = ripe.get(ripe.len().wrapping_sub(4));
                ahead.into_iter().for_each(|ahead| self.expect_row(ahead.key, ahead.start..ahead.end));
                self.push_row(key, span, &mut parts, rows);
            } else {
                if let Some(ahead) = ripe.get(ripe.len().wrapping_sub(12)) {
                    self.keys[ahead.key].expect();
                    self.summaries.expect(ahead.slot);
                }
                parts.clear();
                parts.summaries.push(slot);
                self.fold_parts(key, span, &parts, rows);
            }
            self.note_final(key, span, forget);
            if rows.len() >= budget && ripe.last().is_some_and(|next| next.end > end) {
                break;
            }
        }
        (self.ripe, self.parts) = (ripe, parts);
    }

    /// `keys` come with the times of their timers, some of which have been superseded.
    fn find_all_ripe(&mut self, keys: &[(u128, u32)], through: Time, ripe: &mut Vec<Ripe>) {
        keys.iter().for_each(|&(_, key)| self.keys[key].expect());
        let is_current =
            |state: &Self, &(due, key): &(u128, u32)| state.keys[key].armed[Frontier::Final as usize] == due as Time;
        keys.iter().filter(|timer| is_current(self, timer)).for_each(|&(_, key)| self.expect_live_entries(key));
        keys.iter().filter(|timer| is_current(self, timer)).for_each(|&(_, key)| self.expect_first_session(key));
        for timer @ &(_, key) in keys {
            if is_current(self, timer) {
                self.keys[key].armed[Frontier::Final as usize] = NEVER;
                self.find_ripe(key, through, ripe);
            }
        }
    }

    /// Appends the key's sessions that end by `through`, and sets its timer for the next.
    #[inline]
    fn find_ripe(&mut self, key: u32, through: Time, ripe: &mut Vec<Ripe>) {
        let (Shape::Session(session), state) = (&self.shape, &self.keys[key]) else { return };
        let mut from = state.final_until;
        while let Some(entry) = state.timeline.ceiling(from) {
            from = self.session_end(session, &state.timeline, entry);
            if from > through {
                return self.arm(Frontier::Final, key, from);
            }
            ripe.push(Ripe { end: from, start: entry.time, key, slot: entry.slot });
        }
    }
}
