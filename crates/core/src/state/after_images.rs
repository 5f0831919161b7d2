//! Defers the after-images of rows until the end of a commit.
//!
//! A commit reports only net deltas, so it has no use for what a row was between two of its records. A row's
//! before-image is folded when the first record touches it. The row is then *pending*, and later records fold nothing.
//! Its after-image is folded when it becomes final, or else when the commit ends.

use std::collections::BTreeSet;

use super::State;
use super::rows::Span;
use crate::{Delta, Key, Time};

/// The rows that owe an after-image, each as its key's slot, its start and its end. They all exist, and are live.
#[derive(Default)]
pub(super) struct PendingRows(BTreeSet<(u32, Time, Time)>);

impl PendingRows {
    #[inline]
    pub fn contains(&self, key: u32, span: Span) -> bool {
        self.0.contains(&(key, span.start, span.end))
    }

    pub fn insert(&mut self, key: u32, span: Span) {
        self.0.insert((key, span.start, span.end));
    }

    /// Returns whether the row was pending.
    pub fn remove(&mut self, key: u32, span: Span) -> bool {
        self.0.remove(&(key, span.start, span.end))
    }
}

impl State {
    /// Chooses whether transactions leave their after-images to [`Self::push_after_images`].
    pub fn defer_after_images(&mut self, defers: bool) {
        debug_assert!(self.pending_rows.as_ref().is_none_or(|rows| rows.0.is_empty()), "after-images were lost");
        self.pending_rows = defers.then(PendingRows::default);
    }

    pub fn defers_after_images(&self) -> bool {
        self.pending_rows.is_some()
    }

    /// Appends an insert for each pending row, in no particular order. The caller nets them with the earlier deltas.
    pub fn push_after_images(&mut self, deltas: &mut Vec<Delta>) {
        let Some(PendingRows(rows)) = self.pending_rows.as_mut().map(std::mem::take) else { return };
        // Folding a row does not need its window's number.
        let spans = rows.into_iter().map(|(key, start, end)| (key, Span { start, end, index: 0 }));
        self.each_row(spans, &mut |row| deltas.push(Delta { before: None, after: Some(row) }));
    }

    /// The pending rows, for a copy of this state whose keys are in other slots.
    pub(super) fn pending_rows_for(&self, copy: &Self) -> Option<PendingRows> {
        let slot_in_copy = |key: &Key| copy.keys.lookup(key).expect("a key that has a row is in every copy");
        let PendingRows(rows) = self.pending_rows.as_ref()?;
        let moved = rows.iter().map(|&(key, start, end)| (slot_in_copy(&self.keys[key].key), start, end));
        Some(PendingRows(moved.collect()))
    }
}
