//! Moves the watermark: finds the rows whose phase changes, and forgets what is final.
//!
//! Each key has one timer per frontier, due no later than the end of its next row. A session that
//! grows leaves its timer alone; when that fires early, it is set again.

use super::rows::{Span, grid_span};
use super::timeline::Holds;
use super::timers::{NEVER, Timers};
use super::{Frontier, State};
use crate::window::Shape;
use crate::{Delta, Phase, Row, Time};

/// A feed keeps this many keys without looking for idle ones.
const LINGERING_KEYS: usize = 16_384;

impl State {
    #[inline]
    pub(super) fn tracks_closing(&self) -> bool {
        self.tracks_deltas && self.config.settings.lateness > 0
    }

    #[inline(always)]
    pub(super) fn arm(&mut self, frontier: Frontier, key: u32, due: Time) {
        if due < self.keys[key].armed[frontier as usize] {
            self.set_timer(frontier, key, due);
        }
    }

    fn set_timer(&mut self, frontier: Frontier, key: u32, due: Time) {
        self.keys[key].armed[frontier as usize] = due;
        self.timers[frontier as usize].push(due, key);
        if self.timers[frontier as usize].len() > 2 * self.keys.occupancy().0 + 1024 {
            self.drop_superseded_timers(frontier);
        }
    }

    #[cold]
    fn drop_superseded_timers(&mut self, frontier: Frontier) {
        let mut timers = Timers::new();
        let armed = self.keys.slots().map(|key| (self.keys[key].armed[frontier as usize], key));
        armed.filter(|(due, _)| *due != NEVER).for_each(|(due, key)| timers.push(due, key));
        self.timers[frontier as usize] = timers;
    }

    /// Raises the watermark, and appends a delta for each row whose phase changes.
    pub fn advance_with_deltas(&mut self, to: Time, forget: bool, deltas: &mut Vec<Delta>) {
        let previous = self.watermark;
        self.set_watermark(to);
        let mut rows = std::mem::take(&mut self.folded);
        for (frontier, reached) in [(Frontier::Final, self.horizon), (Frontier::Closing, self.watermark)] {
            while self.timers[frontier as usize].is_due(reached) {
                self.sweep_next(frontier, forget, &mut rows, |state, rows, count| {
                    // A row that passed both frontiers in this step has its delta already.
                    let Some(row) = rows.pop().filter(|row| frontier == Frontier::Final || row.phase != Phase::Final)
                    else {
                        return;
                    };
                    let phase = state.live_phase(row.end, count, previous);
                    if phase != row.phase {
                        deltas.push(Delta { before: Some(Row { phase, ..row.clone() }), after: Some(row) });
                    }
                });
            }
        }
        self.folded = rows;
        self.settle(forget);
    }

    #[inline]
    pub(super) fn settle(&mut self, forget: bool) {
        if forget {
            while let Some(key) = self.unswept.pop() {
                self.keys[key].unswept = false;
                self.forget_entries(key);
                self.drop_if_idle(key);
            }
            self.forgotten_through = self.horizon;
        }
        self.lapse();
    }

    #[inline]
    pub(super) fn mark_date(&self) -> Time {
        self.watermark.max(self.highest)
    }

    #[inline]
    pub(super) fn lapse(&mut self) {
        let remember = self.config.settings.remember.filter(|_| self.watermark != Time::MIN);
        if let Some(date) = remember.and_then(|remember| self.watermark.checked_sub_unsigned(remember)) {
            self.ids.lapse(date);
        }
    }

    /// Appends the rows of the timers that are due first, by key, and calls `each` after one with its number of events.
    pub(super) fn sweep_next(
        &mut self,
        frontier: Frontier,
        forget: bool,
        rows: &mut Vec<Row>,
        mut each: impl FnMut(&Self, &mut Vec<Row>, u64),
    ) {
        let (mut keys, mut parts) = (std::mem::take(&mut self.due_keys), std::mem::take(&mut self.parts));
        let due = self.take_due_keys(frontier, &mut keys);
        let first_window = match &self.shape {
            Shape::Grid(grid) if !keys.is_empty() => grid.first_unended(self.last_end.min(due - 1)),
            _ => 0,
        };
        for (nth, &(_, key)) in keys.iter().enumerate() {
            self.expect_rows(&keys[nth..], due);
            let mut window = first_window;
            while let Some(span) = self.span_due(frontier, key, due, window) {
                let count = self.push_row(key, span, &mut parts, rows);
                each(self, rows, count);
                if frontier == Frontier::Final {
                    self.note_final(key, span, forget);
                }
                window = span.index + 1;
            }
            if self.keys[key].armed[frontier as usize] == NEVER {
                self.drop_if_idle(key);
            }
        }
        keys.clear();
        (self.due_keys, self.parts) = (keys, parts);
    }

    /// Fills `keys` with those that are due first, in order, and gives that time. Some timer must be due.
    #[inline(never)]
    fn take_due_keys(&mut self, frontier: Frontier, keys: &mut Vec<(u128, u32)>) -> Time {
        let due = self.timers[frontier as usize].pop(Time::MAX, 0, |_, key| keys.push((0, key))).unwrap_or(NEVER);
        let mut kept = 0;
        for nth in 0..keys.len() {
            keys.get(nth + 16).into_iter().for_each(|(_, ahead)| self.keys[*ahead].expect());
            let state = &mut self.keys[keys[nth].1];
            if state.armed[frontier as usize] == due {
                state.armed[frontier as usize] = NEVER;
                (keys[kept], kept) = ((state.key.head().rank(), keys[nth].1), kept + 1);
            }
        }
        keys.truncate(kept);
        keys.sort_by_key(|(rank, _)| *rank);
        for same_head in keys.chunk_by_mut(|a, b| a.0 == b.0).filter(|keys| keys.len() > 1) {
            same_head.sort_by_key(|(_, key)| &self.keys[*key].key);
        }
        due
    }

    /// The key's next row if it ends at `due`. If it ends later, sets the timer for it.
    /// On a grid, `window` is the first number to consider. For sessions it is 1 once that row has been given.
    #[inline(always)]
    fn span_due(&mut self, frontier: Frontier, key: u32, due: Time, window: i64) -> Option<Span> {
        let state = &self.keys[key];
        let timeline = &state.timeline;
        let end = match &self.shape {
            Shape::Grid(grid) => match grid_span(grid, timeline, window)? {
                span if span.end == due => return Some(span),
                span => span.end,
            },
            Shape::Session(session) => {
                let reaching = if window == 0 { self.entry_reaching(session, timeline, due - 1) } else { None };
                let entry = reaching.or_else(|| timeline.ceiling(due))?;
                match self.session_end(session, timeline, entry) {
                    end if end == due => {
                        return Some(Span { start: self.session_start(session, timeline, entry), end, index: 0 });
                    }
                    end => end,
                }
            }
        };
        self.arm(frontier, key, end);
        None
    }

    #[inline]
    pub(super) fn note_final(&mut self, key: u32, span: Span, forget: bool) {
        let state = &mut self.keys[key];
        (state.final_start, state.final_until) = match &self.shape {
            Shape::Grid(grid) => (Time::MIN, grid.start(span.index + 1)),
            Shape::Session(_) => (span.start, span.end),
        };
        if forget {
            self.forget_entries(key);
        } else if !std::mem::replace(&mut state.unswept, true) {
            self.unswept.push(key);
        }
    }

    #[inline]
    fn forget_entries(&mut self, key: u32) {
        let date = self.mark_date();
        let state = &mut self.keys[key];
        state.timeline.drain_before(state.final_until, self.walk_gap, &mut self.summaries, &mut self.drained);
        state.listed = None;
        let mut count = self.drained.len() as u64;
        match self.holds {
            Holds::Events => {
                self.drained.iter().for_each(|&slot| self.ids.expect_record(self.events[slot].record));
                self.drained.drain(..).for_each(|slot| self.ids.seal(self.events.remove(slot).record, date));
            }
            Holds::Summaries => {
                count = self.drained.iter().map(|&slot| self.summaries.count(slot)).sum();
                self.drained.drain(..).for_each(|slot| self.summaries.release(slot));
            }
        }
        self.live -= count;
        self.sealed += count;
    }

    /// Whether the key's last final session must still be known, to refuse puts that would overlap it.
    pub(super) fn has_mark(&self, key: u32) -> bool {
        matches!(self.shape, Shape::Session(_)) && self.keys[key].final_until > self.remembered_from()
    }

    /// Frees the idle keys of a feed, once they may be many or enough `records` have come to pay for looking.
    pub fn reap(&mut self, records: usize, at_once: bool) {
        let (keys, (keys_left, records_since)) = (self.keys.occupancy().0, self.last_reaping);
        self.last_reaping.1 += records;
        if at_once || (keys > LINGERING_KEYS && (keys > 2 * keys_left || records_since > 16 * keys)) {
            let marked_after = if matches!(self.shape, Shape::Session(_)) { self.remembered_from() } else { Time::MAX };
            self.keys
                .remove_all(|key| key.timeline.first().is_none() && !key.unswept && key.final_until <= marked_after);
            self.recents.clear();
            self.last_reaping = (self.keys.occupancy().0, 0);
        }
    }

    /// Frees a key that has no entries, now or when its mark lapses. Those of a feed often come back soon, so they
    /// wait for [`Self::reap`].
    #[inline]
    pub(super) fn drop_if_idle(&mut self, key: u32) {
        let state = &self.keys[key];
        if self.config.settings.lean || state.timeline.first().is_some() || state.unswept {
            return;
        }
        if !self.has_mark(key) {
            self.keys.remove(key);
        } else if let Some(remember) = self.config.settings.remember {
            self.arm(Frontier::Final, key, state.final_until.saturating_add_unsigned(remember));
        }
    }
}
