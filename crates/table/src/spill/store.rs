//! The blocks of a table's runs, and what this process has learnt of their health.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use retide_core::internal::Tuning;
use retide_store::Record;
use serde_bytes::Bytes;

use crate::block_store::{BlockStore, KeyRange};
use crate::format::envelope::{self, Fault, Kind};
use crate::format::v1::keys;
use crate::format::v2::runs::{Bound, RUNS, RunBlock, RunId, RunInfo, Section, block_numbers, place_of};
use crate::{Error, Result};

/// The code of the error for a damaged or missing block of a run. A writer recovers from it without that run, so
/// callers see it only as [`as_damage`] makes it.
pub(crate) const DAMAGED_RUN: &str = "damaged-run";

/// For this long after a trim has read a run, later trims take it to be intact.
const CHECK_HOLDS: Duration = Duration::from_secs(3600);

pub(crate) fn as_damage(error: Error) -> Error {
    if error.code() == DAMAGED_RUN { Error::new("damaged", error.to_string()) } else { error }
}

/// Counts the runs that one call has found damaged, or deleted by a writer. Its next try does without them.
#[derive(Default)]
pub(crate) struct DamagedRuns(usize);

impl DamagedRuns {
    const MAX: usize = 8;

    pub fn allow_another_try(&mut self, error: &Error) -> bool {
        let is_damaged_run = error.code() == DAMAGED_RUN;
        self.0 += usize::from(is_damaged_run);
        is_damaged_run && self.0 <= Self::MAX
    }
}

#[derive(Clone)]
pub(crate) struct RunStore {
    pub blocks: BlockStore,
    pub tuning: Tuning,
    health: Arc<Mutex<Health>>,
}

#[derive(Default)]
struct Health {
    /// For each run that could not be read, what was wrong with it.
    damaged: BTreeMap<RunId, String>,
    /// The runs that the last trim relied on, and when each was last read in full.
    checked: BTreeMap<RunId, Instant>,
}

impl RunStore {
    pub fn new(blocks: BlockStore, tuning: Tuning) -> Self {
        Self { blocks, tuning, health: Arc::default() }
    }

    pub(super) fn seal(&self, numbers: [u64; 7], previous: Bound, continues: bool, content: &[u8]) -> Record {
        let block = RunBlock { place: place_of(&numbers), previous, continues, content: Bytes::new(content) };
        self.blocks.block_v2(RUNS, &numbers, &block)
    }

    /// Opens a block, and gives the numbers of its key too.
    pub(super) fn open<'a>(&self, run: RunId, (key, value): &'a Record) -> Result<([u64; 7], RunBlock<'a>)> {
        let numbers = std::array::from_fn(|nth| keys::number(key, nth));
        match envelope::open::<RunBlock<'_>>(Kind::Block, value) {
            Ok(block) if block.place == place_of(&numbers) => Ok((numbers, block)),
            Ok(_) | Err(Fault::Damaged) => Err(self.damaged(run, key)),
            Err(fault) => Err(self.blocks.error(fault, key)),
        }
    }

    /// The keys of a section's blocks, from the first that could hold an entry at `from`.
    pub(super) fn section_from(&self, run: RunId, section: Section, from: Bound) -> KeyRange {
        let numbers = block_numbers(run, section, from, 0);
        KeyRange { from: self.blocks.key(RUNS, &numbers), until: self.blocks.key_after(RUNS, &numbers[..3]) }
    }

    /// The keys of all of a run's blocks.
    pub fn keys_of(&self, run: RunId) -> KeyRange {
        let numbers = [run.created, run.random];
        KeyRange { from: self.blocks.key(RUNS, &numbers), until: self.blocks.key_after(RUNS, &numbers) }
    }

    pub(super) fn damaged(&self, run: RunId, key: &[u8]) -> Error {
        self.report(run, format!("block {} of table {:?} is damaged", keys::describe(key), self.blocks.table))
    }

    /// The error for a gap in a run, at or after `key`.
    pub(super) fn missing(&self, run: RunId, key: &[u8]) -> Error {
        self.report(run, format!("a block of table {:?} is missing at {}", self.blocks.table, keys::describe(key)))
    }

    /// The error for a run whose blocks open, and yet cannot be right.
    pub(super) fn inconsistent(&self, run: RunId, what: &str) -> Error {
        let blocks = keys::describe(&self.keys_of(run).from);
        self.report(run, format!("the blocks {blocks} of table {:?} are damaged: {what}", self.blocks.table))
    }

    fn report(&self, run: RunId, fault: String) -> Error {
        let message = format!("{fault}; retide table verify --repair rebuilds it from the log");
        self.health.lock().damaged.insert(run, fault);
        Error::new(DAMAGED_RUN, message)
    }

    /// What is known to be wrong with any of these runs.
    pub fn known_fault(&self, runs: &[RunInfo]) -> Option<String> {
        let health = self.health.lock();
        runs.iter().find_map(|run| health.damaged.get(&run.id)).cloned()
    }

    /// Checks each of these runs, unless this has checked it lately. A server may trim every minute.
    pub async fn check_for_trim(&self, runs: &[RunInfo]) -> Result<()> {
        let mut checked = self.health.lock().checked.clone();
        checked.retain(|id, at| at.elapsed() < CHECK_HOLDS && runs.iter().any(|run| run.id == *id));
        for run in runs {
            if let Entry::Vacant(unchecked) = checked.entry(run.id) {
                self.check(run).await?;
                unchecked.insert(Instant::now());
            }
        }
        self.health.lock().checked = checked;
        Ok(())
    }

    /// Reads all of a run, and fails if any of it is damaged or missing.
    pub async fn check(&self, run: &RunInfo) -> Result<()> {
        for section in [Section::Ids, Section::Changes, Section::SettledChanges] {
            let mut cursor = super::cursor::Cursor::new(self, run.id, section, Bound::default());
            while cursor.read_block().await? {}
        }
        super::filter::check(self, run).await
    }

    pub(super) async fn delete(&self, run: RunId) -> Result<()> {
        let KeyRange { from, until } = self.keys_of(run);
        Ok(self.blocks.records.delete(&from, Some(&until)).await?)
    }

    /// Deletes the runs that were begun before the version `created_before`, and are not among `kept`.
    pub async fn delete_old(&self, created_before: u64, kept: &BTreeSet<RunId>) -> Result<()> {
        let mut range = KeyRange { from: self.blocks.key(RUNS, &[]), until: self.blocks.key(RUNS, &[created_before]) };
        while let Some((key, _)) = self.blocks.next_page(&mut range, 1).await?.pop() {
            let run = RunId { created: keys::number(&key, 0), random: keys::number(&key, 1) };
            if !kept.contains(&run) {
                self.delete(run).await?;
            }
            range.from = range.from.max(self.keys_of(run).until);
        }
        Ok(())
    }
}
