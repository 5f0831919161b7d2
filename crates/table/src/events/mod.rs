//! The events behind a table's rows.
//!
//! The runs' history says which events survive, and which record of which commit put each (`index`). The records
//! themselves are only in the log (`fetch`). A listing goes in rounds, to keep within the memory budget. Each round
//! finds the places of the next events in time order, and then reads their records in the order of the log.

mod bounds;
mod fetch;
mod filter;
mod groups;
mod id_history;
mod index;
mod scan;
mod selection;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use fetch::Fetcher;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub(crate) use id_history::has_word;
pub use id_history::{IdHistory, IdRecord};
use index::EventIndex;
use retide_core::{Key, Time};
pub use selection::Selection;
pub(crate) use selection::{Conditions, hash_of};

use crate::spill::{DamagedRuns, EventPlace, as_damage};
use crate::{Result, Table};

/// The most events in a page.
const PAGE: usize = 10_000;
/// About what an event with a short record takes in memory.
const USUAL_EVENT_BYTES: usize = 360;
/// After a round that was smaller than memory allows, the next is this many times as large.
const GROWTH: usize = 16;

/// An event that counts in a table's rows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredEvent {
    /// Empty in a table without ids. An id of several fields is a JSON list of their texts.
    pub id: String,
    /// The commit that put it.
    pub version: u64,
    /// Its key.
    pub key: Key,
    /// Its time.
    pub time: Time,
    /// The start and the end of its row. `None` for sliding windows, where it is in several.
    pub row: Option<Range<Time>>,
    /// The record that put it, as a JSON object.
    pub record: String,
    /// Whether the record has only the fields that the table uses, because the table stores no others.
    pub is_partial: bool,
    /// The number of that record among those of its commit.
    number: u64,
}

impl StoredEvent {
    fn place(&self) -> EventPlace {
        EventPlace { time: self.time, version: self.version, record: self.number }
    }

    /// For the server: what [`Table::events_after`] needs to go on after it.
    #[doc(hidden)]
    pub fn position(&self) -> [i64; 3] {
        [self.time, self.version as i64, self.number as i64]
    }
}

/// The events of one version by time, and then in the order of their arrival, a page at a time.
pub struct Events {
    fetcher: Fetcher,
    index: EventIndex,
    /// The last place that the index has given, and whether it may have more.
    after: Option<EventPlace>,
    has_more_places: bool,
    /// How many places the next round asks for, if memory allows.
    round: usize,
    /// The places whose records have not been read yet, and the events that have not been returned yet.
    places: VecDeque<EventPlace>,
    ready: VecDeque<StoredEvent>,
}

impl Table {
    /// The events that count in the table's rows, final or not. Those that were replaced or retracted do not.
    ///
    /// It fails with `trimmed` if the log no longer has all their records.
    pub async fn events(&self, selection: Selection) -> Result<Events> {
        Events::open(self.fetcher(selection, true)?, None).await
    }

    /// For the server: [`Self::events`] of a version, after a [position](StoredEvent::position) in it.
    /// The caller means to take about `expected` of them.
    #[doc(hidden)]
    pub async fn events_after(
        &self,
        selection: Selection,
        after: Option<(u64, [i64; 3])>,
        expected: usize,
    ) -> Result<Events> {
        let events = Events::open(self.fetcher(selection, true)?, after.map(|(version, _)| version)).await?;
        let place =
            |[time, version, record]: [i64; 3]| EventPlace { time, version: version as u64, record: record as u64 };
        Ok(Events { after: after.map(|(_, position)| place(position)), round: expected.max(1), ..events })
    }

    pub(crate) fn fetcher(&self, selection: Selection, wants_records: bool) -> Result<Fetcher> {
        Ok(Fetcher { table: self.clone(), conditions: Arc::new(Conditions::new(self, selection)?), wants_records })
    }
}

/// Opens the index, and does without the runs that turn out to be damaged or deleted meanwhile.
async fn open_index(fetcher: &Fetcher, as_of: Option<u64>) -> Result<EventIndex> {
    let mut damaged_runs = DamagedRuns::default();
    loop {
        // This future is large and deeply nested, and would otherwise be part of every caller's type.
        match EventIndex::open(&fetcher.table, &fetcher.conditions, as_of).boxed().await {
            Err(error) if damaged_runs.allow_another_try(&error) => {}
            result => return result.map_err(as_damage),
        }
    }
}

impl Events {
    pub(crate) async fn open(fetcher: Fetcher, as_of: Option<u64>) -> Result<Self> {
        Ok(Self {
            index: open_index(&fetcher, as_of).await?,
            fetcher,
            after: None,
            has_more_places: true,
            round: usize::MAX,
            places: VecDeque::new(),
            ready: VecDeque::new(),
        })
    }

    /// The version that the events are of.
    pub fn version(&self) -> u64 {
        self.index.version
    }

    /// Some events, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<StoredEvent>>> {
        while self.ready.is_empty() {
            if self.places.is_empty() && !self.has_more_places {
                return Ok(None);
            }
            self.step().await?;
        }
        Ok(Some(self.ready.drain(..self.ready.len().min(PAGE)).collect()))
    }

    /// Finds more places, or reads the records of those that it has. It is boxed for the reason that
    /// [`Table::commit`] gives.
    #[inline(never)]
    fn step(&mut self) -> BoxFuture<'_, Result<()>> {
        if self.places.is_empty() { self.find_places().boxed() } else { self.read_records().boxed() }
    }

    /// After the last page: what may not be as it was meant, such as a filter on a field that no record had.
    pub fn warning(&self) -> Option<String> {
        self.fetcher.conditions.warning(&self.fetcher.table)
    }

    /// All that are left.
    pub async fn collect(mut self) -> Result<Vec<StoredEvent>> {
        let mut events = Vec::new();
        while let Some(page) = self.next_page().await? {
            events.extend(page);
        }
        Ok(events)
    }

    /// Places take an eighth of the budget, and up to three times that while they are searched for.
    async fn find_places(&mut self) -> Result<()> {
        let limit = self.round.min(self.index.spill.budget() / 8 / size_of::<EventPlace>()).max(1);
        let mut damaged_runs = DamagedRuns::default();
        let places = loop {
            let EventIndex { spill, search, version } = &self.index;
            match spill.first_survivors(search, *version, self.after, limit).await {
                // The run is damaged, or a writer has merged and deleted it.
                Err(error) if damaged_runs.allow_another_try(&error) => {}
                result => break result.map_err(as_damage)?,
            }
            self.index = open_index(&self.fetcher, Some(self.index.version)).await?;
        };
        self.has_more_places = places.len() == limit;
        self.after = places.last().copied();
        self.round = self.round.saturating_mul(GROWTH);
        self.places = places.into();
        Ok(())
    }

    /// Events take half of the budget.
    async fn read_records(&mut self) -> Result<()> {
        let max_bytes = self.index.spill.budget() / 2;
        // Nobody knows how many will pass a filter, and every read may have to go through most of the log.
        let most = if self.fetcher.conditions.filter.is_some() { usize::MAX } else { max_bytes / USUAL_EVENT_BYTES };
        let places: Vec<_> = self.places.iter().take(most.max(1)).copied().collect();
        let asked = places.len();
        let mut fetched = self.fetcher.fetch(places, max_bytes).await?;
        if self.fetcher.wants_records {
            bounds::set_rows(&self.fetcher.table, &mut fetched.events, self.index.version).await?;
        }
        let done = fetched.cutoff.map_or(asked, |cutoff| self.places.partition_point(|place| *place < cutoff));
        self.places.drain(..done);
        self.ready = fetched.events.into();
        Ok(())
    }
}
