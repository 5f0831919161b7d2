//! Emits a window that has become final on a grid, in a state without ids and without deltas.
//!
//! Most keys then have the same row due, and a timeline of a few panes that starts within it. One walk over those panes
//! folds the row, forgets what no later row needs, and finds the next row.

use super::State;
use super::rows::Span;
use super::timeline::Timeline;
use super::timers::Frontier;
use crate::aggregate::Parts;
use crate::window::Shape;
use crate::{Row, Time};

/// The one window of the job's grid that has just become final, and the window after it.
#[derive(Clone, Copy)]
pub(super) struct FinalWindow {
    span: Span,
    next_start: Time,
    next_end: Time,
}

impl State {
    /// The window number `index`, if it alone ends at `due`, and if a final row needs nothing but its panes.
    pub(super) fn final_window(&self, index: i64, due: Time) -> Option<FinalWindow> {
        let Shape::Grid(grid) = self.windows.shape() else { return None };
        let span = Span { start: grid.start(index), end: grid.end(index), index };
        if !self.mode.emits_summaries || self.samples.are_kept() || span.end != due {
            return None;
        }
        let window = FinalWindow { span, next_start: grid.start(index + 1), next_end: grid.end(index + 1) };
        (window.next_end > due).then_some(window)
    }

    /// Appends the key's row in `window`, forgets it, and sets the key's timer for its next row. If the key is not of
    /// the usual kind, it does nothing and returns false.
    #[inline(always)]
    pub(super) fn emit_panes(&mut self, key: u32, window: FinalWindow, parts: &mut Parts, rows: &mut Vec<Row>) -> bool {
        let FinalWindow { span, next_start, next_end } = window;
        let state = &mut self.keys[key];
        let (Timeline::Leaf(entries), None) = (&mut state.timeline, &state.periods) else { return false };
        let panes = entries.as_mut_slice();
        if !panes.first().is_some_and(|first| span.start <= first.time && first.time < span.end) {
            return false;
        }
        parts.clear();
        let mut expired = 0;
        for index in 0..panes.len() {
            let pane = panes[index];
            if pane.time < span.end {
                parts.summaries.push(pane.slot);
            }
            panes[index - expired] = pane;
            expired += usize::from(pane.time < next_start);
        }
        let left = panes.len() - expired;
        let next_pane = panes[..left].first().map(|pane| pane.time);
        entries.truncate(left);
        state.final_until = next_start;

        self.fold_parts(key, span, parts, None, rows);
        for &slot in &parts.summaries[..expired] {
            self.forget_summary(slot);
        }
        match next_pane {
            Some(time) if time < next_end => self.timers.arm(Frontier::Final, &mut self.keys, key, next_end),
            Some(time) => {
                let Shape::Grid(grid) = self.windows.shape() else { unreachable!("a final window is on a grid") };
                self.timers.arm(Frontier::Final, &mut self.keys, key, grid.end(grid.first_unended(time)));
            }
            None => self.drop_if_idle(key),
        }
        true
    }
}
