//! Opens the history of a table's events for a reader, with as little work as its conditions allow.

use std::collections::BTreeSet;

use retide_core::internal::{Batch, Draft, Op, SpilledState};
use retide_core::{Key, Time};

use super::groups::GroupReader;
use super::selection::{Conditions, hash_of};
use crate::spill::{KeyHash, Search, Spill};
use crate::writer::State;
use crate::{Error, Query, Result, Table};

/// A history that is whole for a search, through some version.
pub(super) struct EventIndex {
    pub spill: Spill,
    pub search: Search,
    pub version: u64,
}

/// What the commits after a snapshot say of one id.
#[derive(Default)]
struct Mentions {
    is_named: bool,
    /// The key and the time of each put, whatever became of it.
    puts: Vec<(Key, Time)>,
}

impl EventIndex {
    /// Opens it for the version `as_of`, or else for the table's last.
    pub async fn open(table: &Table, conditions: &Conditions, as_of: Option<u64>) -> Result<Self> {
        let snapshot = table.newest_runs().await?;
        let last = table.version().await?;
        let version = as_of.unwrap_or(last);
        if version > last {
            return Err(table.no_version(version, last));
        }
        let mut search = conditions.search();
        // Loading the engine takes longer than all the rest of a small search, and the runs often do without it.
        let mut stored = None;
        if let Some((snapshot_version, runs)) = snapshot {
            let mut spill = Spill::new(table.0.run_store.clone(), &runs);
            let mut is_current = snapshot_version >= version;
            if let Some(id) = conditions.id.as_deref().filter(|_| snapshot_version <= version) {
                let mentions = mentions(table, id, snapshot_version, version).await?;
                is_current = !mentions.is_named;
                if let Some(mut places) = stored_places(table, &mut spill, id).await? {
                    places.extend(mentions.puts);
                    narrow_to(&mut search, conditions, places);
                }
            }
            stored = is_current.then_some(spill);
        }
        if let (None, Some(start)) = (&search.keys, &conditions.key) {
            search.keys = Some(keys_with_rows(table, start, &search, version).await?.into_iter().collect());
        }
        let mut spill = match stored {
            Some(spill) => spill,
            None => table.current_state().await?.spill,
        };
        if !search.times.is_empty() && !spill.has_history_from(*search.times.start()) {
            drop(spill);
            // The runs lack the history of format 1 and of what was archived, so it is made again from the log.
            table.check_untrimmed().await?;
            spill = table.replayed(State::empty(table)?, last).await?.spill;
        }
        Ok(Self { spill, search, version })
    }
}

impl Table {
    /// Fails if the table's log no longer starts at its first commit.
    pub(super) async fn check_untrimmed(&self) -> Result<()> {
        match self.info().await?.earliest_cursor() {
            0 => Ok(()),
            floor => Err(records_trimmed(&self.trimmed(floor))),
        }
    }
}

pub(super) fn records_trimmed(trimmed: &Error) -> Error {
    Error::new(
        "trimmed",
        format!("{trimmed}, and these records may have been in it; archive keeps records, unlike trim"),
    )
}

async fn mentions(table: &Table, id: &str, after: u64, through: u64) -> Result<Mentions> {
    let mut mentions = Mentions::default();
    let mut commits = table.commits(after, through);
    while let Some(commit) = commits.next().await? {
        let malformed = || table.malformed(commit.header.version);
        for group in commit.parts.iter().flat_map(|part| &part.groups) {
            let mut reader = GroupReader::new(table, group);
            for index in reader.indexes_naming(id).ok_or_else(malformed)? {
                mentions.is_named = true;
                let batch = reader.batch().ok_or_else(malformed)?;
                mentions.puts.extend(batch.content(index).map(|(key, _)| key).zip(batch.time(index)));
            }
        }
    }
    Ok(mentions)
}

/// The key and the time of the event that the runs have for an id, if they have one. `None` if they cannot tell.
async fn stored_places(table: &Table, spill: &mut Spill, id: &str) -> Result<Option<Vec<(Key, Time)>>> {
    // An id that has expired leaves the index, while its event stays in a final row. With members, no event is in it.
    if table.job().remember.is_some() || table.job().members {
        return Ok(None);
    }
    let mut batch = Batch::new(&table.0.compiled.plan.layout);
    batch.push(Draft { op: Op::Remove, time: 0, key: "", id, revision: None, source: "" });
    Ok(match spill.stored_id(batch.id_digest(0)).await?.map(|stored| stored.state) {
        Some(SpilledState::Event(key, event)) => Some(vec![(key, event.time)]),
        Some(SpilledState::Tombstone(tombstone)) if tombstone.is_sealed => None,
        Some(SpilledState::Tombstone(_)) | None => Some(Vec::new()),
    })
}

/// Makes a search look only where an event may be.
fn narrow_to(search: &mut Search, conditions: &Conditions, mut places: Vec<(Key, Time)>) {
    places.retain(|(key, time)| conditions.wants_key(key) && conditions.times.contains(time));
    let keys: BTreeSet<_> = places.iter().map(|(key, _)| hash_of(key)).collect();
    let times = || places.iter().map(|(_, time)| *time);
    search.keys = Some(keys.into_iter().collect());
    search.times = times().min().unwrap_or(Time::MAX)..=times().max().unwrap_or(Time::MIN);
}

/// The hashes of the keys that start with some parts, and that have a row within the times of a search.
async fn keys_with_rows(table: &Table, start: &Key, search: &Search, version: u64) -> Result<BTreeSet<KeyHash>> {
    let query = Query::new().key(start.clone()).from(*search.times.start()).to(search.times.end().saturating_add(1));
    let mut rows = table.rows(query.as_of(version)).await?;
    let mut keys = BTreeSet::new();
    while let Some(page) = rows.next_page().await? {
        keys.extend(page.iter().map(|row| hash_of(&row.key)));
    }
    Ok(keys)
}
