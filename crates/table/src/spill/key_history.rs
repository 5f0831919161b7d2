//! Reads the history of one key, from the runs and from what is not yet in a run.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use retide_core::{Key, Time};

use super::Spill;
use super::cursor::{Cursor, MergedCursors};
use crate::format::v2::history::{Change, event_bound, time_of, watermark_bound};
use crate::format::v2::runs::{Bound, RunId, Section, bound_of};
use crate::{Error, Result};

/// Which changes a cursor reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Enough to find the events that were live at the last spill.
    SpilledEvents,
    Everything,
}

/// Reads the entries of the history within some bounds, in order.
pub(super) struct HistoryCursor<'a> {
    stored: MergedCursors<'a>,
    through: Bound,
    /// The keys of those that are in no run yet.
    buffered: VecDeque<Vec<u8>>,
}

impl HistoryCursor<'_> {
    /// The key of the next stored entry, unless a buffered one comes first.
    fn stored_key(&self) -> Option<&[u8]> {
        let key = self.stored.newest().map(Cursor::key).filter(|key| bound_of(key) <= self.through)?;
        self.buffered.front().is_none_or(|buffered| key < buffered.as_slice()).then_some(key)
    }

    /// The key of the entry that it is at. `None` at the end.
    pub fn key(&self) -> Option<&[u8]> {
        self.stored_key().or(self.buffered.front().map(Vec::as_slice))
    }

    pub async fn advance(&mut self) -> Result<()> {
        if self.stored_key().is_some() {
            return self.stored.advance().await;
        }
        self.buffered.pop_front();
        Ok(())
    }

    /// The keys of all the entries that are left.
    pub async fn collect(mut self) -> Result<Vec<Vec<u8>>> {
        let mut keys = Vec::new();
        while let Some(key) = self.key() {
            keys.push(key.to_vec());
            self.advance().await?;
        }
        Ok(keys)
    }

    /// Moves past an entry that is not wanted, and past as many more such as is quick to do.
    pub async fn skip(&mut self, is_wanted: impl Fn(&[u8]) -> bool) -> Result<()> {
        self.stored.skip_in_blocks(&is_wanted)?;
        if self.key().is_some_and(|key| !is_wanted(key)) {
            self.advance().await?;
        }
        Ok(())
    }
}

impl Spill {
    pub(super) async fn seek_history(&self, bounds: RangeInclusive<Bound>, scope: Scope) -> Result<HistoryCursor<'_>> {
        let runs = self.runs.overlapping(time_of(*bounds.start()), time_of(*bounds.end()));
        self.seek_history_in(&runs, bounds, scope).await
    }

    /// Reads only these runs, and what is in no run yet.
    pub(super) async fn seek_history_in(
        &self,
        runs: &[RunId],
        bounds: RangeInclusive<Bound>,
        scope: Scope,
    ) -> Result<HistoryCursor<'_>> {
        let (from, through) = bounds.clone().into_inner();
        let sections = if scope == Scope::Everything { &Section::HISTORY[..] } else { &[Section::Changes] };
        let stored = MergedCursors::seek(&self.runs.store, runs, sections, from).await?;
        Ok(HistoryCursor { stored, through, buffered: self.history.keys_within(bounds, scope).into() })
    }

    /// Whether it has every change to the events from this time on.
    pub fn has_history_from(&self, time: Time) -> bool {
        let starts = self.runs.infos().into_iter().map(|run| run.whole_from).chain([self.history.whole_from]);
        starts.flatten().all(|whole_from| whole_from <= time)
    }

    /// The encoded [changes](Change) to a key's events within some times, in the order of those times.
    pub async fn changes(&self, key: &Key, times: RangeInclusive<Time>) -> Result<Vec<Vec<u8>>> {
        let [from, through] = [times.start(), times.end()].map(|time| event_bound(key.encoded_bytes(), *time));
        self.seek_history(from..=through, Scope::Everything).await?.collect().await
    }

    /// The first version that left the watermark at this time or later, with that watermark. There must be one.
    pub async fn version_reaching(&self, watermark: Time) -> Result<(u64, Time)> {
        let cursor =
            self.seek_history(watermark_bound(watermark)..=watermark_bound(Time::MAX), Scope::Everything).await?;
        let change = cursor.key().and_then(Change::decode).ok_or_else(|| self.broken_history())?;
        Ok((change.head.version, change.time))
    }

    /// The error for changes that cannot have been made.
    pub fn broken_history(&self) -> Error {
        self.mismatch("the history of a key contradicts itself")
    }
}
