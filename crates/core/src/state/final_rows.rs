//! The bulk emitter: it emits final rows, for callers that take no deltas.

use std::cmp::Reverse;

use super::State;
use super::rows::Span;
use super::timeline::{Entry, Holds};
use super::timers::{Frontier, Timers};
use crate::window::Shape;
use crate::{Row, Time};

/// How many rows ahead the emitter prefetches events, and summaries.
const EVENTS_AHEAD: usize = 4;
const SUMMARIES_AHEAD: usize = 12;

/// What is left to do of an emission that has paused.
#[derive(Default)]
pub(super) struct Emitter {
    is_paused: bool,
    /// The rows that have been collected but not emitted, last first. It is empty unless the emitter is paused.
    expired: Vec<ExpiredRow>,
}

/// A session or a tumbling window that has become final.
struct ExpiredRow {
    end: Time,
    start: Time,
    key: u32,
    /// The slot of its first entry. Without ids, that entry is the summary of the whole row.
    slot: u32,
}

impl State {
    /// Raises the watermark, appends the rows that become final in the order `(end, key, start)`, and forgets them.
    ///
    /// Once `rows` has `budget` rows, it pauses and returns false. It must then be called again before anything else.
    #[inline(always)]
    pub fn emit_final_rows(&mut self, watermark: Time, rows: &mut Vec<Row>, budget: usize) -> bool {
        if watermark <= self.progress.watermark() && !self.emitter.is_paused {
            return true;
        }
        self.emit_due_rows(watermark, rows, budget)
    }

    fn emit_due_rows(&mut self, watermark: Time, rows: &mut Vec<Row>, budget: usize) -> bool {
        debug_assert!(self.emitter.is_paused || self.emitter.expired.is_empty());
        // Timers are set for times after the horizon, so the work that was put off is done before that moves.
        self.end_deferral_if_due(watermark);
        self.drain_backlog();
        self.progress.advance(watermark.max(self.progress.watermark()));
        // At the end of the input, everything is about to be dropped anyway.
        let forget = !self.progress.has_ended();
        while !self.emitter.expired.is_empty() || self.timers.is_due(Frontier::Final, self.progress.horizon()) {
            if rows.len() >= budget {
                self.emitter.is_paused = true;
                return false;
            }
            if !self.emitter.expired.is_empty() {
                self.fold_expired_rows(forget, rows, budget);
            } else if self.windows.are_sessions() {
                self.collect_expired_sessions();
            } else if self.can_collect_all_windows() {
                self.collect_all_windows();
            } else {
                self.fold_next_due(Frontier::Final, forget, rows, |_, _, _, _, _| {});
            }
        }
        self.emitter.is_paused = false;
        self.finish_advance(forget);
        true
    }

    /// Goes on with an emission that has paused, if there is one. It returns false if it pauses again.
    #[inline(always)]
    pub fn resume_emission(&mut self, rows: &mut Vec<Row>, budget: usize) -> bool {
        self.emit_final_rows(Time::MIN, rows, budget)
    }

    /// Every final row that ends by this time has been emitted.
    pub fn emitted_through(&self) -> Time {
        match self.emitter.expired.last() {
            Some(next) => next.end - 1,
            None => self.timers.none_due_through(Frontier::Final).min(self.progress.horizon()),
        }
    }

    /// Whether the input has ended, and each window that is left is one pane with one summary.
    fn can_collect_all_windows(&self) -> bool {
        self.progress.has_ended() && self.mode.emits_summaries && self.windows.are_tumbling()
    }

    /// Collects every window at once. That walks each timeline once, where timers would come back to it for each row.
    fn collect_all_windows(&mut self) {
        self.timers = Timers::new();
        let mut expired = Vec::with_capacity(self.summaries.occupancy().used);
        let mut entries = Vec::new();
        for key in self.keys.sorted().into_iter().rev() {
            std::mem::take(&mut self.keys[key].timeline).into_entries(&mut self.summaries, &mut entries);
            for Entry { time, slot } in entries.drain(..) {
                // The very first pane starts before any time that an event can have.
                let end = self.pane(key, time.max(*self.valid_times().start())).until;
                expired.push(ExpiredRow { end, start: time, key, slot });
            }
        }
        // The sort is stable, so the rows of one window stay in the order of their keys.
        expired.sort_by_key(|row| Reverse(row.end));
        self.emitter.expired = expired;
    }

    /// Sessions end at many different times, so this takes many timers at once, and sorts the sessions of their keys.
    fn collect_expired_sessions(&mut self) {
        let mut timers = std::mem::take(&mut self.scratch.due_keys);
        let mut expired = std::mem::take(&mut self.emitter.expired);
        let horizon = self.progress.horizon();
        let group = self.config.tuning.keys_per_collection;
        // At the end of the input, all sessions without ids are collected at once, so that each timeline is walked
        // just once. The list takes a third as much memory as their summaries.
        let takes_all = horizon == Time::MAX && self.mode.holds == Holds::Summaries;
        let mut last_due = Time::MIN;
        while takes_all || timers.len() < group {
            match self.timers.pop(Frontier::Final, horizon, group, |due, key| timers.push((due as u128, key))) {
                Some(due) => last_due = due,
                None => break,
            }
        }
        // Most sessions have grown since their timers were set. Going one gap further saves setting those again.
        let further = last_due.saturating_add(self.windows.session_gap());
        let through = if takes_all { Time::MAX } else { further.min(self.emitted_through()) };
        for timers in timers.chunks(group) {
            self.fire_session_timers(timers, through, &mut expired);
        }
        timers.clear();

        expired.sort_unstable_by_key(|session| Reverse(session.end));
        for tied in expired.chunk_by_mut(|a, b| a.end == b.end).filter(|tied| tied.len() > 1) {
            tied.sort_unstable_by_key(|session| Reverse(&self.keys[session.key].key));
        }
        self.scratch.due_keys = timers;
        self.emitter.expired = expired;
    }

    /// Collects the sessions of the keys of `timers`. Each is a due time and a key, and some have been superseded.
    fn fire_session_timers(&mut self, timers: &[(u128, u32)], through: Time, expired: &mut Vec<ExpiredRow>) {
        // Each pass prefetches what the next one reads.
        for &(_, key) in timers {
            self.keys[key].prefetch();
        }
        let is_current = |(due, key): &&(u128, u32)| self.keys[*key].has_timer_at(Frontier::Final, *due as Time);
        for &(_, key) in timers.iter().filter(is_current) {
            self.prefetch_live_entries(key);
        }
        for &(_, key) in timers.iter().filter(is_current) {
            self.prefetch_first_session(key);
        }
        for &(due, key) in timers {
            if self.keys[key].fire_timer(Frontier::Final, due as Time) {
                self.collect_sessions_of(key, through, expired);
            }
        }
    }

    /// Appends the key's sessions that end by `through`, and sets its timer for the next one.
    #[inline]
    fn collect_sessions_of(&mut self, key: u32, through: Time, expired: &mut Vec<ExpiredRow>) {
        let Shape::Session(session) = self.windows.shape() else { return };
        let state = &self.keys[key];
        let mut from = state.final_until;
        while let Some(entry) = state.timeline.ceiling(from) {
            let end = self.session_end(session, &state.timeline, entry);
            if end > through {
                self.timers.arm(Frontier::Final, &mut self.keys, key, end);
                return;
            }
            expired.push(ExpiredRow { end, start: entry.time, key, slot: entry.slot });
            from = end;
        }
    }

    /// Emits the rows that were collected. It never pauses between rows that have the same end, because none of
    /// those can be merged with the rows of other shards before all of them are out.
    fn fold_expired_rows(&mut self, forget: bool, rows: &mut Vec<Row>, budget: usize) {
        let mut expired = std::mem::take(&mut self.emitter.expired);
        let mut parts = std::mem::take(&mut self.scratch.parts);
        while let Some(ExpiredRow { end, start, key, slot }) = expired.pop() {
            let span = Span { start, end, index: 0 };
            if self.mode.holds == Holds::Events {
                if let Some(ahead) = expired.get(expired.len().wrapping_sub(EVENTS_AHEAD)) {
                    self.prefetch_row(ahead.key, ahead.start..ahead.end);
                }
                self.push_row(key, span, &mut parts, rows);
            } else {
                if let Some(ahead) = expired.get(expired.len().wrapping_sub(SUMMARIES_AHEAD)) {
                    self.keys[ahead.key].prefetch();
                    self.summaries.prefetch(ahead.slot);
                }
                parts.clear();
                parts.summaries.push(slot);
                self.fold_parts(key, span, &parts, None, rows);
            }
            if self.windows.are_sessions() {
                self.record_final(key, span, forget);
            }
            if rows.len() >= budget && expired.last().is_some_and(|next| next.end > end) {
                break;
            }
        }
        self.emitter.expired = expired;
        self.scratch.parts = parts;
    }
}
