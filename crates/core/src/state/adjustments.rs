//! Lets a table change the events of final rows for a while, and books the differences.
//!
//! With `adjust`, a final row's entries are not forgotten at once. They stay until the **retention horizon**, which is
//! that much behind the horizon, passes the row's end. Until then a change to them is applied. The row that was emitted
//! stays as it was, so the change has no delta. It has an **adjustment** instead: the row as its entries gave it before
//! the commit, and as they give it after.

use std::collections::{BTreeMap, BTreeSet};

use super::State;
use super::rows::Span;
use crate::window::Shape;
use crate::{Delta, Key, Row, Time};

/// The final rows that can still be adjusted, and the adjustments of the current commit.
///
/// It holds keys and not their slots, since a key that loses all its events may lose its slot.
#[derive(Default)]
pub(super) struct Adjustments {
    /// The end and the key of each final row whose entries are still to be forgotten.
    retained: BTreeSet<(Time, Key)>,
    /// The final rows that this commit has touched, by end, key and start, each with its before-image if it existed.
    touched: BTreeMap<(Time, Key, Time), Option<Row>>,
    /// The adjustments of this commit whose after-images have been folded, in the same order.
    booked: Vec<Delta>,
}

impl State {
    /// Whether a row is final, in a state that takes adjustments.
    #[inline]
    pub(super) fn is_adjustable(&self, span: Span) -> bool {
        self.config.settings.adjust.is_some() && span.end <= self.progress.horizon()
    }

    /// Keeps the entries of a final row until the retention horizon passes its end.
    pub(super) fn retain_final_row(&mut self, key: u32, end: Time) {
        if self.config.settings.adjust != Some(u64::MAX) {
            self.adjustments.retained.insert((end, self.keys[key].key.clone()));
        }
    }

    fn row_of(&mut self, key: u32, span: Span) -> Option<Row> {
        let mut found = None;
        self.each_row([(key, span)], &mut |row| found = Some(row));
        found
    }

    /// Takes the final rows out of the `spans` that a change is about to touch, and keeps their before-images.
    pub(super) fn begin_adjustments(&mut self, spans: &mut Vec<(u32, Span)>) {
        for (key, span) in spans.extract_if(.., |(_, span)| self.is_adjustable(*span)).collect::<Vec<_>>() {
            let id = (span.end, self.keys[key].key.clone(), span.start);
            if !self.adjustments.touched.contains_key(&id) {
                let before = self.row_of(key, span);
                self.adjustments.touched.insert(id, before);
            }
        }
    }

    /// Takes the final rows out of the `spans` that a change has touched, and takes note of those that it has made.
    pub(super) fn note_adjusted_rows(&mut self, spans: &mut Vec<(u32, Span)>) {
        for (key, span) in spans.extract_if(.., |(_, span)| self.is_adjustable(*span)).collect::<Vec<_>>() {
            self.adjustments.touched.entry((span.end, self.keys[key].key.clone(), span.start)).or_insert(None);
            self.retain_final_row(key, span.end);
        }
    }

    /// Folds the after-images of the touched rows that end by `time`.
    fn book_adjustments(&mut self, time: Time) {
        while let Some(first) = self.adjustments.touched.first_entry().filter(|first| first.key().0 <= time) {
            let ((end, name, start), before) = first.remove_entry();
            let has_entries = |key: &u32| self.keys[*key].timeline.ceiling(start).is_some_and(|entry| entry.time < end);
            // Folding a row does not need its window's number.
            let after = self
                .keys
                .lookup(&name)
                .filter(has_entries)
                .and_then(|key| self.row_of(key, Span { start, end, index: 0 }));
            if before != after {
                self.adjustments.booked.push(Delta { before, after });
            }
        }
    }

    /// Ends a commit, and returns its adjustments by end, key and start.
    pub fn take_adjustments(&mut self) -> Vec<Delta> {
        self.book_adjustments(Time::MAX);
        std::mem::take(&mut self.adjustments.booked)
    }

    /// Forgets the entries of the final rows that the retention horizon has passed.
    #[inline(never)]
    pub(super) fn forget_retained_rows(&mut self) {
        let horizon = self.progress.retention_horizon();
        self.book_adjustments(horizon);
        while self.adjustments.retained.first().is_some_and(|(end, _)| *end <= horizon) {
            let Some((end, name)) = self.adjustments.retained.pop_first() else { break };
            let (Some(key), Shape::Grid(default)) = (self.keys.lookup(&name), self.windows.shape()) else { continue };
            // A row that lost all its events may since have lost its bounds too, to a change of the schedule.
            let grid = self.keys[key].grid(default);
            let until = grid.start(grid.first_unended(end));
            self.keys[key].final_until = until;
            self.forget_entries(key);
        }
    }

    /// Finds the final rows of a key that has just been loaded.
    pub(super) fn retain_loaded_rows(&mut self, key: u32) {
        let mut time = Time::MIN;
        while let Some(span) = self.span_ending_after(key, time).filter(|span| self.is_adjustable(*span)) {
            self.retain_final_row(key, span.end);
            time = span.end;
        }
    }

    /// Hands the adjustments of the commit under way to a copy of this state.
    pub(super) fn move_adjustments_to(&mut self, copy: &mut Self) {
        copy.adjustments.touched = std::mem::take(&mut self.adjustments.touched);
        copy.adjustments.booked = std::mem::take(&mut self.adjustments.booked);
    }
}
