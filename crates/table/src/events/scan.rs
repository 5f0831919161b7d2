//! Finds the events that pass a filter, when no other condition narrows the search.
//!
//! Listing every event first would take many rounds, each of which reads most of the log. So this goes the other way.
//! It reads the log once, tests every put, and then asks the history which of the few that passed survive.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::fetch::{Fetcher, LANES, STRETCH_BYTES};
use super::groups::GroupReader;
use super::{Events, StoredEvent};
use crate::background::Background;
use crate::commit::Commit;
use crate::format::v2::history::event_bound;
use crate::spill::{DAMAGED_RUN, Search};
use crate::{Result, busy};

impl Fetcher {
    /// The puts of some versions that pass the filter, without their records.
    async fn passing_puts(self, after: u64, through: u64) -> Result<Vec<StoredEvent>> {
        let mut puts = Vec::new();
        let mut commits = self.table.commits(after, through);
        while let Some(commit) = commits.next().await? {
            busy(commit.all_groups().count() > 1, || self.add_passing_puts(&commit, &mut puts))?;
        }
        Ok(puts)
    }

    fn add_passing_puts(&self, commit: &Commit, puts: &mut Vec<StoredEvent>) -> Result<()> {
        let Some(filter) = &self.conditions.filter else { return Ok(()) };
        let version = commit.header.version;
        let malformed = || self.table.malformed(version);
        let mut first_record = 0;
        for group in commit.parts.iter().flat_map(|part| &part.groups) {
            let mut reader = GroupReader::new(&self.table, group);
            let (indexes, origin, texts) = reader.puts().ok_or_else(malformed)?;
            let passes = if indexes.is_empty() { Vec::new() } else { filter.passes(&origin, texts, version)? };
            self.conditions.count_examined(indexes.len());
            for (index, _) in indexes.into_iter().zip(passes).filter(|(_, passes)| *passes) {
                let identity = reader.identity(index, None).ok_or_else(malformed)?;
                puts.push(StoredEvent {
                    id: identity.id,
                    version,
                    key: identity.key,
                    time: reader.batch().and_then(|batch| batch.time(index)).ok_or_else(malformed)?,
                    row: None,
                    record: String::new(),
                    is_partial: false,
                    number: first_record + index as u64,
                });
            }
            first_record += reader.count().ok_or_else(malformed)? as u64;
        }
        Ok(())
    }

    /// The puts through a version that pass the filter. `None` if they are more than `limit`.
    async fn all_passing_puts(&self, version: u64, limit: usize) -> Result<Option<Vec<StoredEvent>>> {
        let info = self.table.info().await?;
        let usual_entry_bytes = (info.appended_bytes / info.last_seq.max(1)).max(1);
        let stretch = (STRETCH_BYTES / usual_entry_bytes).max(1);
        let mut starts = (0..version).step_by(stretch as usize);
        let mut reads = VecDeque::new();
        let mut puts = Vec::new();
        loop {
            for after in starts.by_ref().take(LANES - reads.len()) {
                reads
                    .push_back(Background::start(self.clone().passing_puts(after, version.min(after + stretch))).await);
            }
            let Some(oldest) = reads.pop_front() else { return Ok(Some(puts)) };
            puts.append(&mut oldest.result().await?);
            if puts.len() > limit {
                return Ok(None);
            }
        }
    }
}

impl Events {
    /// All its events in no order, and without their records, if a scan suits its conditions and finds at most about
    /// `limit`. Otherwise they must be read a page at a time.
    ///
    /// It is boxed for the reason that [`Table::commit`](crate::Table::commit) gives.
    #[inline(never)]
    pub(crate) fn scan(&self, limit: usize) -> BoxFuture<'_, Result<Option<Vec<StoredEvent>>>> {
        self.scan_if_suited(limit).boxed()
    }

    async fn scan_if_suited(&self, limit: usize) -> Result<Option<Vec<StoredEvent>>> {
        if !self.fetcher.conditions.has_only_filter() {
            return Ok(None);
        }
        match self.surviving_puts(limit).await {
            // The filter may fail only on a put that does not count. Pages also get past a run that has been merged.
            Err(error) if matches!(error.code(), "invalid" | "trimmed" | DAMAGED_RUN) => Ok(None),
            result => result,
        }
    }

    async fn surviving_puts(&self, limit: usize) -> Result<Option<Vec<StoredEvent>>> {
        let version = self.index.version;
        let Some(puts) = self.fetcher.all_passing_puts(version, limit).await? else { return Ok(None) };
        let bounds: BTreeSet<_> = puts.iter().map(|put| event_bound(put.key.encoded_bytes(), put.time)).collect();
        let keys: BTreeSet<_> = bounds.iter().map(|&[high, low, _]| [high, low]).collect();
        let mut by_place: BTreeMap<_, _> = puts.into_iter().map(|put| (put.place(), put)).collect();
        let (Some(first), Some(last)) = (by_place.keys().next(), by_place.keys().next_back()) else {
            return Ok(Some(Vec::new()));
        };
        let search = Search {
            keys: Some(keys.into_iter().collect()),
            bounds: Some(bounds.into_iter().collect()),
            times: first.time..=last.time,
            id: None,
        };
        let survivors =
            self.index.spill.wanted_survivors(&search, version, |place| by_place.contains_key(place)).await?;
        Ok(Some(survivors.iter().filter_map(|place| by_place.remove(place)).collect()))
    }
}
