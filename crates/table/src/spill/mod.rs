//! Keeps an engine's events and tombstones in the store, so that its memory does not grow with them.
//!
//! Now and then the engine **spills** all that it has gained, which is written as a **run**: sorted blocks that never
//! change. Before a commit, the ids that it names are looked up in the runs, newest first, and loaded into the engine.
//! Most ids are new, and a run's filter shows that without a read. Runs are merged in the background.

mod budget;
mod buffer;
mod cursor;
mod filter;
mod merge;
mod run_writer;
mod runs;
mod scratch;
mod store;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::Range;

use budget::Share;
pub use budget::set_memory_budget;
use buffer::SpillBuffer;
use cursor::MergedCursors;
use retide_core::internal::{Batch, SliceId, TableEngine};
use runs::Runs;
pub(crate) use store::{DAMAGED_RUN, RunStore, as_damage};
use tempfile::TempDir;

use crate::commit::Commit;
use crate::format::v2::runs::{
    Bound, RunId, RunInfo, Section, bound_of, decode_event_key, encode_content, encode_event_key, event_bound,
};
use crate::{Error, Result, Table, busy};

/// What a record costs in the engine and in the buffer of a spill, beyond the bytes of its own fields. It was measured.
const BYTES_PER_RECORD: u64 = 250;
/// How many events a slice that is being rebuilt is given at a time.
const REBUILT_EVENTS: usize = 4096;

/// Some records of a batch, and the size of their encoding.
pub(crate) struct Records<'a> {
    pub batch: &'a Batch,
    pub indexes: Range<usize>,
    pub bytes: usize,
}

/// What one engine has spilled.
pub(crate) struct Spill {
    runs: Runs,
    /// The ids that were found in the runs since the last spill. What the engine says of them is newer.
    loaded: HashSet<u128>,
    /// The events that were loaded since the last spill, with how many there are of each. The runs still have them.
    taken_back: BTreeMap<(Bound, Vec<u8>), i64>,
    /// About how much memory the engine has taken since the last spill.
    unspilled_bytes: u64,
    share: Share,
    /// Whether its runs are in a temporary store, and the directory of that.
    is_in_scratch: bool,
    scratch_directory: Option<TempDir>,
}

impl Spill {
    /// For an engine that has spilled `runs`.
    pub fn new(store: RunStore, runs: &[RunInfo]) -> Self {
        Self {
            runs: Runs::new(store, runs),
            loaded: HashSet::new(),
            taken_back: BTreeMap::new(),
            unspilled_bytes: 0,
            share: Share::new(),
            is_in_scratch: false,
            scratch_directory: None,
        }
    }

    /// Whether the engine should spill before it takes more. A quarter of its share is left for the commit under way.
    pub fn is_over_budget(&self) -> bool {
        self.unspilled_bytes > (self.share.bytes() / 4 * 3).min(self.runs.store.tuning.max_unspilled_bytes)
    }

    /// Moves the engine's events and tombstones to a new run. `version` is the newest in the table's log.
    pub async fn spill(&mut self, engine: &mut TableEngine, version: u64) -> Result<()> {
        let mut buffer = SpillBuffer::default();
        busy(self.unspilled_bytes > 1000 * BYTES_PER_RECORD, || {
            engine.spill(&mut buffer)?;
            for digest in std::mem::take(&mut self.loaded) {
                buffer.add_absent(digest);
            }
            for ((bound, content), count) in std::mem::take(&mut self.taken_back) {
                buffer.take_back(bound, &content, count);
            }
            buffer.sort();
            Ok::<_, Error>(())
        })?;
        self.unspilled_bytes = 0;
        if buffer.len() > 0 {
            let run = buffer.write(&self.runs.store, version).await?;
            self.runs.push(run);
        }
        self.runs.keep_merging(version, engine.obsolete()).await
    }

    /// For a replay that must not write to the table's store: spills to a temporary one, if the engine is over budget.
    /// A replay that started from a snapshot with runs keeps the events after that snapshot in memory.
    pub async fn keep_to_budget_in_scratch(&mut self, engine: &mut TableEngine) -> Result<()> {
        if !self.is_over_budget() || !(self.is_in_scratch || self.runs.is_empty()) {
            return Ok(());
        }
        if !self.is_in_scratch {
            let (store, directory) = scratch::open(&self.runs.store.blocks.table, self.runs.store.tuning).await?;
            self.runs = Runs::new(store, &[]);
            self.scratch_directory = directory;
            self.is_in_scratch = true;
        }
        self.spill(engine, 0).await
    }

    /// The run that a merge is writing.
    pub fn unfinished_run(&self) -> Option<RunId> {
        self.runs.unfinished()
    }

    /// The runs, for a snapshot that is taken just after a spill.
    pub fn runs_for_snapshot(&mut self) -> Vec<RunInfo> {
        self.runs.share();
        self.runs.infos()
    }

    /// Loads all that the engine needs to replay a commit, and returns the records of each of its parts.
    pub async fn load_commit(
        &mut self,
        engine: &mut TableEngine,
        table: &Table,
        commit: &Commit,
    ) -> Result<Vec<Batch>> {
        let mut batches = Vec::new();
        for part in &commit.parts {
            let mut batch = Batch::new(&table.0.compiled.plan.layout);
            for run in &part.runs {
                run.decode_into(&mut batch).ok_or_else(|| table.malformed(commit.header.version))?;
            }
            batches.push(batch);
        }
        let mut records = Vec::new();
        for (part, batch) in commit.parts.iter().zip(&batches) {
            let bytes = part.runs.iter().map(|run| run.parsed.unpacked_length()).sum();
            records.push(Records { batch, indexes: 0..batch.len(), bytes });
        }
        self.load(engine, &records).await?;
        Ok(batches)
    }

    /// Loads all that the engine needs to process these records. After an error, the engine is of no more use.
    pub async fn load(&mut self, engine: &mut TableEngine, records: &[Records<'_>]) -> Result<()> {
        let records: Vec<_> = records.iter().filter(|records| records.batch.has_ids()).collect();
        for Records { indexes, bytes, .. } in &records {
            // Its fields are held twice during a spill.
            self.unspilled_bytes += indexes.len() as u64 * BYTES_PER_RECORD + 2 * *bytes as u64;
        }
        if self.runs.is_empty() {
            return Ok(());
        }
        let mut digests = Vec::new();
        for Records { batch, indexes, .. } in &records {
            digests.extend(indexes.clone().map(|index| u128::from_be_bytes(batch.id_digest(index))));
        }
        digests.sort_unstable();
        digests.dedup();
        self.load_ids(engine, digests).await?;

        let mut slices = BTreeSet::new();
        for Records { batch, indexes, .. } in &records {
            engine.find_slices_to_rebuild(batch, indexes.clone(), &mut slices);
        }
        for slice in &slices {
            self.rebuild_slice(engine, slice).await?;
        }
        Ok(())
    }

    async fn load_ids(&mut self, engine: &mut TableEngine, digests: Vec<u128>) -> Result<()> {
        let is_wanted = |digest: u128| !self.loaded.contains(&digest) && !engine.holds_id(digest.to_be_bytes());
        let found = self.runs.find(digests, is_wanted).await?;
        let mut ids = Vec::new();
        for (digest, id) in found {
            if let Some(id) = id {
                self.loaded.insert(digest);
                ids.push(id);
            }
        }
        self.unspilled_bytes += ids.len() as u64 * BYTES_PER_RECORD;
        let events =
            busy(ids.len() > 1000, || engine.load_ids(ids)).map_err(|error| self.mismatch(&error.to_string()))?;
        for (key, event) in events {
            let mut content = Vec::new();
            encode_content(&event.id, &event.values, &mut content);
            *self.taken_back.entry((event_bound(&key, event.time), content)).or_default() += 1;
        }
        Ok(())
    }

    /// Folds a slice again from the events that the runs have, less those that were taken back.
    async fn rebuild_slice(&self, engine: &mut TableEngine, slice: &SliceId) -> Result<()> {
        let mut expected = engine.clear_slice(slice);
        if expected == 0 {
            return Ok(());
        }
        let (from, until) = (event_bound(&slice.key, slice.start), event_bound(&slice.key, slice.end));
        let overlaps = |run: &RunInfo| run.first_time < slice.end && run.last_time >= slice.start;
        let runs: Vec<_> = self.runs.infos().into_iter().filter(overlaps).map(|run| run.id).collect();
        let mut taken_back = BTreeMap::new();
        for ((bound, content), count) in self.taken_back.range((from, Vec::new())..(until, Vec::new())) {
            let mut key = Vec::new();
            encode_event_key(*bound, content, &mut key);
            taken_back.insert(key, *count);
        }

        let mut stored = MergedCursors::seek(&self.runs.store, &runs, Section::Events, from).await?;
        let mut events = Vec::new();
        while let Some(entry) = stored.newest().filter(|entry| bound_of(entry.key()) < until) {
            let count = stored.weight()?.saturating_sub(taken_back.get(entry.key()).copied().unwrap_or(0));
            let count = u64::try_from(count).ok().filter(|count| *count <= expected);
            let (count, event) = count.zip(decode_event_key(entry.key())).ok_or_else(|| self.miscount())?;
            expected -= count;
            for event in std::iter::repeat_n(event, count as usize) {
                events.push(event);
                if events.len() == REBUILT_EVENTS {
                    engine.add_to_slice(slice, &events).map_err(|error| self.mismatch(&error.to_string()))?;
                    events.clear();
                }
            }
            stored.advance().await?;
        }
        if expected > 0 {
            return Err(self.miscount());
        }
        engine.add_to_slice(slice, &events).map_err(|error| self.mismatch(&error.to_string()))
    }

    fn miscount(&self) -> Error {
        self.mismatch("a row has other events than are stored")
    }

    /// The error for runs that do not agree with the engine. Any of them may be at fault, so the oldest is blamed, which
    /// makes recovery go back the furthest.
    fn mismatch(&self, what: &str) -> Error {
        match self.runs.infos().first() {
            Some(oldest) => self.runs.store.inconsistent(oldest.id, what),
            None => Error::new("damaged", what),
        }
    }
}
