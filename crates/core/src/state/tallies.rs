//! Reads rows that have `distinct` or a percentile, and fits their tallies to sessions whose bounds have changed.
//!
//! A write only adds its event to the large rows whose times hold it, or removes it from them. Those times are fitted
//! to a session when it is next read. So an amendment that takes an event out of a session and puts it back moves
//! nothing else, and a real merge or split moves only the events of the smaller side.

use std::ops::Range;

use super::State;
use super::large_rows::LargeRow;
use super::rows::Span;
use super::timeline::{Entry, Holds};
use crate::aggregate::Parts;
use crate::batch::Batch;
use crate::window::Shape;
use crate::{Row, Time, Value};

impl State {
    /// Appends a row, and gives its number of events. It uses the row's tally, or makes one if that now pays.
    #[inline(never)]
    pub(super) fn fold_with_tally(&mut self, key: u32, span: Span, parts: &mut Parts, rows: &mut Vec<Row>) -> u64 {
        let times = span.start..span.end;
        let mut large_row = self.take_large_row(key, &times, parts);
        let count = match large_row.as_mut().and_then(|row| row.tally.as_mut()) {
            Some(tally) => {
                self.gather_through_caches(key, &times, parts);
                self.fold_parts(key, span, parts, Some(tally), rows)
            }
            None => self.fold(key, span, parts, rows),
        };
        let mut large_row = large_row.unwrap_or_else(|| LargeRow::new(times, count));
        debug_assert_eq!(large_row.events, count, "a large row has missed a change");

        let is_live = span.end > self.progress.horizon();
        if is_live {
            if let Some(tally) = self.large_rows.count_read(&mut large_row) {
                // The row had no tally, so `parts` has all its entries and no cache.
                self.summaries.add_to_tally(tally, parts, &self.events);
            }
            self.large_rows.keep(key, large_row);
        }
        count
    }

    /// Takes out what is known of the row with these times, if anything is.
    fn take_large_row(&mut self, key: u32, times: &Range<Time>, parts: &mut Parts) -> Option<LargeRow> {
        if !self.windows.are_sessions() {
            return self.large_rows.take(key, times);
        }
        let mut largest: Option<LargeRow> = None;
        while let Some(mut row) = self.large_rows.take_overlapping(key, times) {
            if !is_within(&row.times, times) {
                self.keep_largest_piece(key, &mut row, times, parts);
            }
            if !is_within(&row.times, times) {
                // Most of its events are in another session, which will want it.
                self.large_rows.keep(key, row);
            } else if largest.as_ref().is_none_or(|largest| largest.events < row.events) {
                largest = Some(row);
            }
        }
        let mut row = largest?;
        self.widen(key, &mut row, times, parts);
        Some(row)
    }

    /// Cuts a row at the bounds of a session that it overlaps, and narrows it to the piece that has the most events.
    fn keep_largest_piece(&mut self, key: u32, row: &mut LargeRow, session: &Range<Time>, parts: &mut Parts) {
        debug_assert!(self.mode.holds == Holds::Events, "a session without ids has shrunk");
        let inside = row.times.start.max(session.start)..row.times.end.min(session.end);
        let mut pieces = [row.times.start..inside.start, inside.end..row.times.end, inside].map(|times| {
            self.gather_through_caches(key, &times, parts);
            (self.summaries.total_count(parts), times)
        });
        pieces.sort_by_key(|(events, _)| *events);
        let [(_, least), (_, lesser), (events, times)] = pieces;
        if let Some(tally) = &mut row.tally {
            self.gather_entries(key, [least, lesser], parts);
            for &slot in &parts.events {
                tally.remove(self.events.values(slot));
            }
            if !parts.summaries.is_empty() {
                // The values of a slice cannot be taken out of a tally, so a new one must be made.
                row.tally = None;
            }
        }
        row.events = events;
        row.times = times;
    }

    /// Widens a row to `times`, and adds the entries that it gains by that.
    fn widen(&self, key: u32, row: &mut LargeRow, times: &Range<Time>, parts: &mut Parts) {
        debug_assert!(is_within(&row.times, times));
        self.gather_entries(key, [times.start..row.times.start, row.times.end..times.end], parts);
        if let Some(tally) = &mut row.tally {
            self.summaries.add_to_tally(tally, parts, &self.events);
        }
        row.events += self.summaries.total_count(parts);
        row.times = times.clone();
    }

    /// Fills `parts` with the key's entries within two ranges of times, which may be empty.
    fn gather_entries(&self, key: u32, ranges: [Range<Time>; 2], parts: &mut Parts) {
        parts.clear();
        for times in ranges.iter().filter(|times| !times.is_empty()) {
            self.keys[key].timeline.gather_entries(times, self.mode.holds, parts);
        }
    }

    /// Fills `parts` with O(log n) parts that cover `times`. They are right for all but the holistic aggregates.
    fn gather_through_caches(&mut self, key: u32, times: &Range<Time>, parts: &mut Parts) {
        self.refresh_caches(key, times, parts);
        parts.clear();
        self.keys[key].timeline.gather(times, self.mode.holds, parts);
    }

    /// Prepares for the session `ahead`, in a state without ids, to grow back to `start` and take in any session on
    /// the way. This cannot wait for the next read, when the values of the merged summaries can no longer be told
    /// apart.
    #[inline(never)]
    pub(super) fn tally_merge(&mut self, key: u32, start: Time, ahead: Entry) {
        let Shape::Session(session) = self.windows.shape() else { return };
        let times = start..self.session_end(session, &self.keys[key].timeline, ahead);
        if let Some(row) = self.take_large_row(key, &times, &mut Parts::default()) {
            self.large_rows.keep(key, row);
        }
    }

    /// Adds an event, which has just been added to a summary, to the large rows that hold that summary.
    #[inline(never)]
    pub(super) fn tally_append(&mut self, key: u32, time: Time, values: &[Value]) {
        if let Some(entry) = self.keys[key].timeline.floor(time) {
            self.large_rows.add_event(key, entry.time, values);
        }
    }

    /// Adds the events that the fast path has just written for these records to the large rows that hold them.
    #[inline(never)]
    pub(super) fn tally_run(&mut self, batch: &Batch, records: &[u32]) {
        for &index in records {
            let index = index as usize;
            if let Some(key) = self.keys.find(batch.key(index)) {
                self.large_rows.add_event(key, batch.records[index].time, batch.values(index));
            }
        }
    }
}

fn is_within(inner: &Range<Time>, outer: &Range<Time>) -> bool {
    outer.start <= inner.start && inner.end <= outer.end
}
