//! Finds a key's windows in its timeline, and folds them into rows.

use std::ops::Range;
use std::sync::Arc;

use super::State;
use super::keys::MemberList;
use super::timeline::{Entry, Holds, Timeline};
use crate::aggregate::{Parts, Tally};
use crate::prefetch::prefetch_spare;
use crate::window::{Grid, Session, Shape};
use crate::{Phase, Row, Time};

/// How many keys ahead a walk through all keys prefetches.
const PREFETCH_DISTANCE: usize = 24;

/// The bounds of a window that has events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    pub start: Time,
    pub end: Time,
    /// The window's number on a grid.
    pub index: i64,
}

/// The first window, from number `index` on, that has events.
#[inline(always)]
pub(super) fn grid_span(grid: &Grid, timeline: &Timeline, mut index: i64) -> Option<Span> {
    let time = timeline.ceiling(grid.start(index))?.time;
    if time >= grid.end(index) {
        index = grid.first_unended(time);
    }
    Some(Span { start: grid.start(index), end: grid.end(index), index })
}

impl State {
    /// The time of the last event that `entry` stands for, in a session.
    #[inline]
    pub(super) fn last_of(&self, entry: Entry) -> Time {
        if self.mode.holds == Holds::Events { entry.time } else { self.summaries.last(entry.slot) }
    }

    /// The end of the session that `entry` is in.
    #[inline]
    pub(super) fn session_end(&self, session: &Session, timeline: &Timeline, entry: Entry) -> Time {
        let mut last = self.last_of(entry);
        let (_, until) = session.cut_bounds(entry.time);
        if self.mode.holds == Holds::Events {
            timeline.run_forward(&mut last, until, session.gap);
        }
        (last + session.gap).min(until)
    }

    /// The start of the session that `entry` is in.
    #[inline]
    pub(super) fn session_start(&self, session: &Session, timeline: &Timeline, entry: Entry) -> Time {
        let mut start = entry.time;
        if self.mode.holds == Holds::Events {
            timeline.run_backward(&mut start, session.cut_bounds(entry.time).0, session.gap);
        }
        start
    }

    fn session_around(&self, session: &Session, timeline: &Timeline, entry: Entry) -> Span {
        let start = self.session_start(session, timeline, entry);
        Span { start, end: self.session_end(session, timeline, entry), index: 0 }
    }

    /// An entry of the session whose bounds contain `time`.
    #[inline(always)]
    pub(super) fn entry_reaching(&self, session: &Session, timeline: &Timeline, time: Time) -> Option<Entry> {
        timeline.floor(time).filter(|entry| session.reach(self.last_of(*entry)) > time)
    }

    /// The key's first row that ends after `time`.
    pub(super) fn span_ending_after(&self, key: u32, time: Time) -> Option<Span> {
        let timeline = &self.keys[key].timeline;
        match self.windows.shape() {
            Shape::Grid(default) => {
                let grid = self.keys[key].grid(default);
                let first = timeline.first()?.time;
                grid_span(grid, timeline, grid.first_unended(time.clamp(first, self.windows.last_end())))
            }
            Shape::Session(session) => {
                let entry = self.entry_reaching(session, timeline, time).or_else(|| timeline.ceiling(time))?;
                Some(self.session_around(session, timeline, entry))
            }
        }
    }

    fn span_following(&self, key: u32, span: Span) -> Option<Span> {
        let timeline = &self.keys[key].timeline;
        match self.windows.shape() {
            Shape::Grid(default) => grid_span(self.keys[key].grid(default), timeline, span.index + 1),
            Shape::Session(session) => Some(self.session_around(session, timeline, timeline.ceiling(span.end)?)),
        }
    }

    /// The rows of `key` that an event at `time` is in, or would join. Which those are depends on
    /// their bounds alone, so a row that a change leaves as it was is found both before and after.
    ///
    /// On a grid, it adds the later rows as far as the one that holds the time `reach`.
    pub(super) fn spans_near(&self, key: u32, time: Time, reach: Time, spans: &mut Vec<(u32, Span)>) {
        let timeline = &self.keys[key].timeline;
        match self.windows.shape() {
            Shape::Grid(default) => {
                let grid = self.keys[key].grid(default);
                let first = grid.first_unended(time);
                // Times come in order, and those close together share nearly all their windows.
                let first =
                    spans.last().filter(|(of, _)| *of == key).map_or(first, |(_, span)| first.max(span.index + 1));
                let next = |span: &Span| grid_span(grid, timeline, span.index + 1);
                let all = std::iter::successors(grid_span(grid, timeline, first), next);
                spans.extend(all.take_while(|span| span.start <= reach).map(|span| (key, span)));
            }
            Shape::Session(session) => {
                let around = |entry| self.session_around(session, timeline, entry);
                let within = self.entry_reaching(session, timeline, time).map(around);
                let reach = session.reach(time);
                let beyond = within.map_or(time, |span| span.end);
                let ahead = (beyond < reach).then(|| timeline.ceiling(beyond)).flatten();
                let ahead = ahead.filter(|entry| entry.time < reach).map(around);
                spans.extend(within.into_iter().chain(ahead).map(|span| (key, span)));
            }
        }
    }

    /// The phase of a row that is not final, under `watermark`.
    #[inline]
    pub(super) fn live_phase(&self, end: Time, count: u64, watermark: Time) -> Phase {
        let triggered = self.config.settings.trigger_count.is_some_and(|threshold| count >= threshold);
        if end <= watermark || triggered { Phase::Closing } else { Phase::Open }
    }

    /// Appends the row, and gives its number of events.
    #[inline(always)]
    pub(super) fn fold(&self, key: u32, span: Span, parts: &mut Parts, rows: &mut Vec<Row>) -> u64 {
        let timeline = &self.keys[key].timeline;
        let times = span.start..span.end;
        parts.clear();
        if self.summaries.is_holistic() {
            // Caches leave out the holistic aggregates.
            timeline.gather_entries(&times, self.mode.holds, parts);
        } else {
            timeline.gather(&times, self.mode.holds, parts);
        }
        self.fold_parts(key, span, parts, None, rows)
    }

    /// [`Self::fold`], given what the row is made of. A row is large, so it is built in place in `rows`.
    #[inline(always)]
    pub(super) fn fold_parts(
        &self,
        key: u32,
        Span { start, end, .. }: Span,
        parts: &Parts,
        tally: Option<&mut Tally>,
        rows: &mut Vec<Row>,
    ) -> u64 {
        let state = &self.keys[key];
        let count = self.summaries.total_count(parts);
        let phase = if end <= self.progress.horizon() {
            Phase::Final
        } else {
            self.live_phase(end, count, self.progress.watermark())
        };
        prefetch_spare(rows, 3);
        rows.extend(std::iter::once_with(|| Row::BLANK));
        let Some(row) = rows.last_mut() else { return count };
        row.key.clone_from(&state.key);
        row.start = start;
        row.end = end;
        row.phase = phase;
        self.summaries.finish(parts, count, &self.events, tally, &mut row.values);
        if self.samples.are_kept() {
            self.samples.finish(key, start..end, &mut row.values);
        }
        if self.config.settings.members {
            row.members = Some(match &state.member_list {
                Some(listed) if listed.times == (start..end) => Arc::clone(&listed.members),
                _ => self.events.sorted_ids(&parts.events),
            });
        }
        count
    }

    /// Rebuilds the key's stale caches within `times`, if the state keeps caches. `parts` is scratch space.
    #[inline(always)]
    pub(super) fn refresh_caches(&mut self, key: u32, times: &Range<Time>, parts: &mut Parts) {
        if self.mode.caches_summaries && matches!(self.keys[key].timeline, Timeline::Inner(_)) {
            // The next event must find its pane in the timeline, which marks the caches above that pane as stale.
            self.pane_cache.evict_pane(self.keys.hash(key));
            self.keys[key].timeline.refresh(times, self.mode.holds, &mut self.summaries, &self.events, parts);
        }
    }

    /// [`Self::fold`], leaving caches or a tally behind that make the next fold of this row cheap.
    #[inline(always)]
    pub(super) fn push_row(&mut self, key: u32, span: Span, parts: &mut Parts, rows: &mut Vec<Row>) -> u64 {
        let count = if self.mode.keeps_tallies {
            self.fold_with_tally(key, span, parts, rows)
        } else {
            self.refresh_caches(key, &(span.start..span.end), parts);
            self.fold(key, span, parts, rows)
        };
        let live = rows.last().filter(|row| self.mode.tracks_deltas && row.phase != Phase::Final);
        if let Some(members) = live.and_then(|row| row.members.clone()) {
            self.keys[key].member_list = Some(Box::new(MemberList { times: span.start..span.end, members }));
        }
        count
    }

    /// Calls `each` with the row of each of these keys and spans.
    pub(super) fn each_row(&mut self, spans: impl IntoIterator<Item = (u32, Span)>, each: &mut impl FnMut(Row)) {
        let mut parts = std::mem::take(&mut self.scratch.parts);
        let mut rows = std::mem::take(&mut self.scratch.rows);
        for (key, span) in spans {
            self.push_row(key, span, &mut parts, &mut rows);
            if let Some(row) = rows.pop() {
                each(row);
            }
        }
        self.scratch.parts = parts;
        self.scratch.rows = rows;
    }

    /// Calls `each` with every row that is not final, by identity.
    pub fn each_live_row(&mut self, mut each: impl FnMut(Row)) {
        if self.progress.has_ended() {
            return;
        }
        let keys = self.keys.sorted_again();
        // Many keys have all their events in one tumbling window, whose bounds a calendar is slow to compute.
        let mut common: Option<Span> = None;
        for (index, &key) in keys.iter().enumerate() {
            if let Some(&later) = keys.get(index + PREFETCH_DISTANCE) {
                self.keys[later].prefetch();
                self.keys[keys[index + PREFETCH_DISTANCE / 2]].timeline.prefetch_last();
                let soon = self.keys[keys[index + PREFETCH_DISTANCE / 4]].timeline.first();
                if let Some(summary) = soon.and_then(Entry::slice_summary) {
                    self.summaries.prefetch(summary);
                }
            }
            let timeline = &self.keys[key].timeline;
            let Some((first, last)) = timeline.first().zip(timeline.last()) else { continue };
            let has_own_windows = self.keys[key].periods.is_some();
            let is_within = |span: &Span| !has_own_windows && span.start <= first.time && last.time < span.end;
            if let Some(span) = common.filter(is_within) {
                self.each_row([(key, span)], &mut each);
                continue;
            }
            let mut next = self.span_ending_after(key, self.progress.horizon());
            if !has_own_windows {
                common = next.filter(|span| last.time < span.end && self.is_tumbling(*span));
            }
            while let Some(span) = next {
                self.each_row([(key, span)], &mut each);
                next = self.span_following(key, span);
            }
        }
    }

    /// Whether a window is on a grid, and shares no time with the windows beside it.
    fn is_tumbling(&self, span: Span) -> bool {
        let Shape::Grid(grid) = self.windows.shape() else { return false };
        grid.covering(span.start).into_inner() == (span.index, span.index)
            && grid.covering(span.end - 1).into_inner() == (span.index, span.index)
    }

    /// Every row that is not forgotten, by identity.
    pub fn rows(&self) -> Vec<Row> {
        let mut rows = Vec::new();
        let mut parts = Parts::default();
        for key in self.keys.sorted() {
            let first = self.span_ending_after(key, self.progress.forgotten_through());
            let spans = std::iter::successors(first, |span| self.span_following(key, *span));
            for span in spans {
                self.fold(key, span, &mut parts, &mut rows);
            }
        }
        rows
    }
}
