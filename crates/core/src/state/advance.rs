//! Moves the watermark, and finds the rows whose phase changes.

use super::State;
use super::keys::NEVER;
use super::rows::{Span, grid_span};
use super::timers::Frontier;
use crate::window::Shape;
use crate::{Delta, Phase, Row, Time};

/// How many keys ahead a key's state is prefetched.
const KEYS_AHEAD: usize = 16;

impl State {
    /// Raises the watermark, and appends a delta for each row whose phase changes.
    ///
    /// A pending row has had its before-image. It gets an insert if it becomes final, and otherwise stays pending.
    pub fn advance_with_deltas(&mut self, to: Time, forget: bool, deltas: &mut Vec<Delta>) {
        let previous = self.progress.watermark();
        self.progress.advance(to);
        let mut rows = std::mem::take(&mut self.scratch.rows);
        for (frontier, reached) in [(Frontier::Final, self.progress.horizon()), (Frontier::Closing, to)] {
            while self.timers.is_due(frontier, reached) {
                self.fold_next_due(frontier, forget, &mut rows, |state, key, span, rows, count| {
                    let Some(row) = rows.pop() else { return };
                    if state.pending_rows.as_mut().is_some_and(|pending| pending.remove(key, span)) {
                        deltas.push(Delta { before: None, after: Some(row) });
                        return;
                    }
                    // A row that passed both frontiers in this step got its delta at the first.
                    let has_delta = frontier == Frontier::Closing && row.phase == Phase::Final;
                    let phase = state.live_phase(row.end, count, previous);
                    if !has_delta && phase != row.phase {
                        deltas.push(Delta { before: Some(Row { phase, ..row.clone() }), after: Some(row) });
                    }
                });
            }
        }
        self.scratch.rows = rows;
        self.finish_advance(forget);
    }

    /// Fires the timers that are due first, and appends their rows by key. In a state that tracks deltas, it
    /// calls `each` after each row, with the row's key, span and number of events. Some timer must be due.
    pub(super) fn fold_next_due(
        &mut self,
        frontier: Frontier,
        forget: bool,
        rows: &mut Vec<Row>,
        mut each: impl FnMut(&mut Self, u32, Span, &mut Vec<Row>, u64),
    ) {
        let mut keys = std::mem::take(&mut self.scratch.due_keys);
        let mut parts = std::mem::take(&mut self.scratch.parts);
        let due = self.fire_next_timers(frontier, &mut keys);
        let last_time = self.windows.last_end().min(due - 1);
        let first_window = match self.windows.shape() {
            Shape::Grid(grid) if !keys.is_empty() => grid.first_unended(last_time),
            _ => 0,
        };
        let final_window = if forget && !keys.is_empty() { self.final_window(first_window, due) } else { None };
        for (nth, &(_, key)) in keys.iter().enumerate() {
            self.prefetch_rows(&keys[nth..], due);
            if final_window.is_some_and(|window| self.emit_panes(key, window, &mut parts, rows)) {
                continue;
            }
            let own_window = self.keys[key].periods.as_ref().map(|periods| periods.grid.first_unended(last_time));
            let mut window = own_window.unwrap_or(first_window);
            while let Some(span) = self.next_span_if_due(frontier, key, due, window) {
                // The after-image of a pending row will show that it is closing.
                let is_deferred = frontier == Frontier::Closing
                    && self.pending_rows.as_ref().is_some_and(|pending| pending.contains(key, span));
                if !is_deferred {
                    let count = self.push_row(key, span, &mut parts, rows);
                    each(self, key, span, rows, count);
                }
                if frontier == Frontier::Final {
                    self.record_final(key, span, forget);
                }
                window = span.index + 1;
            }
            if self.keys[key].has_timer_at(frontier, NEVER) {
                self.drop_if_idle(key);
            }
        }
        keys.clear();
        self.scratch.due_keys = keys;
        self.scratch.parts = parts;
    }

    /// Fills `keys` with the keys whose timers are due first, in order, and returns that due time.
    #[inline(never)]
    fn fire_next_timers(&mut self, frontier: Frontier, keys: &mut Vec<(u128, u32)>) -> Time {
        let due = self.timers.pop(frontier, Time::MAX, 0, |_, key| keys.push((0, key))).unwrap_or(NEVER);
        let mut kept = 0;
        for nth in 0..keys.len() {
            if let Some(&(_, ahead)) = keys.get(nth + KEYS_AHEAD) {
                self.keys[ahead].prefetch();
            }
            let (_, key) = keys[nth];
            let state = &mut self.keys[key];
            if state.fire_timer(frontier, due) {
                keys[kept] = (state.key.rank(), key);
                kept += 1;
            }
        }
        keys.truncate(kept);
        keys.sort_by_key(|(rank, _)| *rank);
        for same_head in keys.chunk_by_mut(|a, b| a.0 == b.0).filter(|keys| keys.len() > 1) {
            same_head.sort_by_key(|(_, key)| &self.keys[*key].key);
        }
        due
    }

    /// The key's next row, if that ends at `due`. If it ends later, the key's timer is set for it instead.
    ///
    /// On a grid, `window` is the number of the first window to consider. For sessions it is 0 at first, and 1 once
    /// the session that ends at `due` has been returned.
    #[inline(always)]
    fn next_span_if_due(&mut self, frontier: Frontier, key: u32, due: Time, window: i64) -> Option<Span> {
        let timeline = &self.keys[key].timeline;
        let end = match self.windows.shape() {
            Shape::Grid(default) => {
                let span = grid_span(self.keys[key].grid(default), timeline, window)?;
                if span.end == due {
                    return Some(span);
                }
                span.end
            }
            Shape::Session(session) => {
                let reaching = if window == 0 { self.entry_reaching(session, timeline, due - 1) } else { None };
                let entry = reaching.or_else(|| timeline.ceiling(due))?;
                let end = self.session_end(session, timeline, entry);
                if end == due {
                    return Some(Span { start: self.session_start(session, timeline, entry), end, index: 0 });
                }
                end
            }
        };
        self.timers.arm(frontier, &mut self.keys, key, end);
        None
    }

    /// Makes sure that the key's timers fire for a row that ends at `end` or later.
    #[inline(always)]
    pub(super) fn arm_timers(&mut self, key: u32, end: Time) {
        let final_due = end.max(self.progress.horizon().saturating_add(1));
        self.timers.arm(Frontier::Final, &mut self.keys, key, final_due);
        if self.mode.tracks_closing {
            let closing_due = end.max(self.progress.watermark().saturating_add(1));
            self.timers.arm(Frontier::Closing, &mut self.keys, key, closing_due);
        }
    }
}
