//! Keeps an engine's events and tombstones in the store, so that its memory does not grow with them.
//!
//! Now and then the engine **spills** all that it has gained into a buffer, which takes far less memory. When the
//! buffer is full, it is written as a **run**: sorted blocks that never change. Before a commit, the ids that it names
//! are looked up in the buffer and then in the runs, newest first, and loaded into the engine. Most ids are new, and a
//! run's filter shows that without a read. Runs are merged in the background.
//!
//! A run also has the **history** since the run before: each change to an event, sorted by the event's key and time.

mod budget;
mod copy;
mod cursor;
mod filter;
mod hash_sort;
mod history;
mod ids;
mod key_history;
mod merge;
mod rebuild;
mod run_writer;
mod runs;
mod samples;
mod scratch;
mod settle;
mod store;
mod survivors;

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use budget::Share;
pub use budget::set_memory_budget;
use hash_sort::sort_by_hash;
use history::HistoryBuffer;
use ids::IdBuffer;
use rebuild::{Content, TakenBack};
use retide_core::Key;
use retide_core::internal::{Batch, IdDigest, TableEngine};
use retide_store::log::TopicInfo;
use run_writer::RunWriter;
use runs::Runs;
pub(crate) use scratch::temporary_store;
use settle::Retention;
pub(crate) use store::{DAMAGED_RUN, DamagedRuns, RunStore, as_damage};
pub(crate) use survivors::{EventPlace, KeyHash, Search};
use tempfile::TempDir;

use crate::commit::Commit;
use crate::format::v2::history::event_bound;
use crate::format::v2::runs::{RunId, RunInfo, decode_id};
use crate::{Error, Result, Table, busy, random};

/// What a record costs in the engine and in the buffer of a spill, beyond the bytes of its own fields. It was measured.
const BYTES_PER_RECORD: u64 = 250;
/// What a sample costs in the engine, with an id as long as a UUID and room to grow.
const BYTES_PER_SAMPLE: u64 = 100;

/// Which versions the store's log has: those after `floor`, through `last`.
#[derive(Clone, Copy, Default)]
pub(crate) struct LogSpan {
    pub floor: u64,
    pub last: u64,
    /// Whether some versions are gone, and not only archived. No row can be explained then.
    pub is_trimmed: bool,
}

impl From<TopicInfo> for LogSpan {
    fn from(info: TopicInfo) -> Self {
        Self { floor: info.floor, last: info.last_seq, is_trimmed: info.earliest_cursor() > 0 }
    }
}

/// Prefetches some scattered ranges by reading their ends. One short loop lets the processor wait for all those cache
/// misses at once.
fn fetch(bytes: &[u8], ranges: impl Iterator<Item = Range<usize>>) {
    let ends = ranges.flat_map(|range| [range.start, range.end]).filter_map(|at| bytes.get(at).copied());
    std::hint::black_box(ends.fold(0, u8::wrapping_add));
}

/// Some records of a batch, and the size of their encoding.
pub(crate) struct Records<'a> {
    pub batch: &'a Batch,
    pub indexes: Range<usize>,
    pub bytes: usize,
}

/// The digests of the records' ids, sorted and each once, and then those that came more than once.
fn sorted_digests(records: &[&Records<'_>]) -> (Vec<u128>, Vec<IdDigest>) {
    let mut digests = Vec::new();
    for Records { batch, indexes, .. } in records {
        digests.extend(indexes.clone().map(|index| u128::from_be_bytes(batch.id_digest(index))));
    }
    sort_by_hash(&mut digests, |digest| (digest >> 64) as u64, Ord::cmp);
    let repeats = digests.chunk_by(|a, b| a == b).filter(|same| same.len() > 1);
    let repeated = repeats.map(|same| same[0].to_be_bytes()).collect();
    digests.dedup();
    (digests, repeated)
}

/// What a record did that changed an event.
pub(crate) struct Effect {
    /// Its number among the records of the commit's parts.
    pub record: u64,
    /// The key of the event that it replaced or retracted.
    pub displaced: Option<Key>,
}

/// What one engine has spilled.
pub(crate) struct Spill {
    runs: Runs,
    /// The ids that were spilled since the last run was written.
    ids: IdBuffer,
    /// The ids that were loaded since the last spill. What the engine says of them is newer.
    loaded: HashSet<u128>,
    /// The events that were loaded since the last spill.
    taken_back: TakenBack,
    /// The changes since the last run was written.
    pub history: HistoryBuffer,
    /// If the commit that was last loaded is a large one, the ids that it names more than once.
    repeated_ids: Option<Vec<IdDigest>>,
    /// Whether the commit that was last loaded is a large one.
    is_bulk: bool,
    /// Whether the commit under way spills its new events as they come.
    is_spilling_eagerly: bool,
    /// About how much memory the engine has taken since the last spill.
    unspilled_bytes: u64,
    /// The same for its samples, which it keeps until a run is written.
    sample_bytes: u64,
    share: Share,
    /// If it is `Some`, it gets the effect of each record that changes an event, in order.
    pub effects: Option<Vec<Effect>>,
    /// Whether its runs are in a temporary store, and the directory of that.
    is_in_scratch: bool,
    scratch_directory: Option<TempDir>,
}

impl Spill {
    /// For an engine that has spilled `runs`.
    pub fn new(store: RunStore, runs: &[RunInfo]) -> Self {
        Self {
            runs: Runs::new(store, runs),
            ids: IdBuffer::default(),
            loaded: HashSet::new(),
            taken_back: TakenBack::new(),
            history: HistoryBuffer::default(),
            repeated_ids: None,
            is_bulk: false,
            is_spilling_eagerly: false,
            unspilled_bytes: 0,
            sample_bytes: 0,
            share: Share::new(),
            effects: None,
            is_in_scratch: false,
            scratch_directory: None,
        }
    }

    fn unwritten_bytes(&self) -> u64 {
        self.unspilled_bytes + self.sample_bytes + self.ids.memory() + self.history.memory()
    }

    /// Whether a run should be written before the engine takes more. A quarter of its share is left for the next
    /// commit.
    pub fn is_over_budget(&self) -> bool {
        self.unwritten_bytes() > (self.share.bytes() / 4 * 3).min(self.runs.store.tuning.max_unwritten_bytes)
    }

    /// Follows the engine into a commit whose records have been [loaded](Self::load).
    pub fn begin_commit(&mut self, engine: &mut TableEngine, version: u64) {
        self.history.begin_commit(version);
        self.is_spilling_eagerly = self.repeated_ids.take().is_some_and(|repeated| engine.start_eager_spill(&repeated));
    }

    /// Takes note of what the engine has just done with some records. It must get all of the commit's, in order.
    pub fn take_applied(
        &mut self,
        engine: &mut TableEngine,
        batch: &Batch,
        records: Range<usize>,
        is_transaction: bool,
    ) {
        let keeps_id_text = engine.keeps_id_text();
        for applied in engine.take_applied() {
            self.history.add(&applied, batch, &records, is_transaction);
            if applied.is_spilled {
                self.ids.add_put(batch, applied.index, keeps_id_text);
            }
            if let Some(effects) = &mut self.effects {
                let record = self.history.number_of(applied.index - records.start);
                effects.push(Effect { record, displaced: applied.displaced.map(|displaced| displaced.0) });
            }
        }
        self.history.count_records(records.len());
    }

    /// Must be called after a commit's last record, and before the engine ends the commit.
    pub fn finish_records(&mut self, engine: &mut TableEngine) {
        if std::mem::take(&mut self.is_spilling_eagerly) {
            engine.finish_eager_spill(&mut self.ids);
            self.end_spill();
        }
    }

    fn end_spill(&mut self) {
        self.ids.end_spill(self.loaded.drain());
        self.history.end_spill();
        self.taken_back.clear();
        self.unspilled_bytes = 0;
    }

    /// Spills, and writes all that is not yet in a run as a new one.
    pub async fn write_run(&mut self, engine: &mut TableEngine, log: LogSpan) -> Result<()> {
        busy(self.unwritten_bytes() > 1000 * BYTES_PER_RECORD, || {
            engine.spill(&mut self.ids)?;
            self.end_spill();
            self.sample_bytes = 0;
            self.ids.sort();
            self.history.sort();
            Ok::<_, Error>(())
        })?;
        let (ids, history) = (&self.ids, &self.history);
        let obsolete = engine.obsolete();
        let retention = Retention {
            rebuilds_slices: engine.spills_events() || engine.spills_samples(),
            sealed_before: obsolete.sealed_before,
            is_oldest: self.runs.is_empty(),
            log,
        };
        if ids.len() > 0 || !history.is_empty() {
            let id = RunId { created: log.last, random: random() };
            let mut writer = RunWriter::new(&self.runs.store, id, ids.len() as u64);
            writer.mark_history_lost_before(history.whole_from);
            ids.write(&mut writer).await?;
            history.write(retention, &mut writer).await?;
            let run = writer.finish().await?;
            self.runs.push(run);
        }
        // Fresh memory costs a page fault for each page, so a table that is being loaded in bulk keeps its buffers.
        if self.is_bulk && self.unwritten_bytes() < self.share.bytes() {
            self.ids.clear();
            self.history.clear();
        } else {
            self.ids = IdBuffer::default();
            self.history = HistoryBuffer::default();
        }
        self.runs.keep_merging(obsolete, retention).await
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
        self.write_run(engine, LogSpan::default()).await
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
            for group in &part.groups {
                group.decode_into(&mut batch).ok_or_else(|| table.malformed(commit.header.version))?;
            }
            batches.push(batch);
        }
        let mut records = Vec::new();
        for (part, batch) in commit.parts.iter().zip(&batches) {
            let bytes = part.groups.iter().map(|group| group.parsed_bytes()).sum();
            records.push(Records { batch, indexes: 0..batch.len(), bytes });
        }
        self.load(engine, &records).await?;
        Ok(batches)
    }

    /// Loads all that the engine needs to process these records. After an error, the engine is of no more use.
    pub async fn load(&mut self, engine: &mut TableEngine, records: &[Records<'_>]) -> Result<()> {
        self.load_events(engine, records).await?;
        if !engine.spills_samples() {
            return Ok(());
        }
        let mut needed = BTreeSet::new();
        for Records { batch, indexes, .. } in records {
            self.sample_bytes += indexes.len() as u64 * BYTES_PER_SAMPLE;
            engine.find_samples_to_load(batch, indexes.clone(), &mut needed);
        }
        self.load_samples(engine, &needed).await
    }

    async fn load_events(&mut self, engine: &mut TableEngine, records: &[Records<'_>]) -> Result<()> {
        let records: Vec<_> = records.iter().filter(|records| records.batch.has_ids()).collect();
        for Records { indexes, bytes, .. } in &records {
            // Its fields are held twice during a spill.
            self.unspilled_bytes += indexes.len() as u64 * BYTES_PER_RECORD + 2 * *bytes as u64;
        }
        let (digests, repeated) = sorted_digests(&records);
        self.is_bulk = digests.len() as u64 >= self.runs.store.tuning.min_spilling_commit;
        self.repeated_ids = self.is_bulk.then_some(repeated);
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

    async fn load_ids(&mut self, engine: &mut TableEngine, mut digests: Vec<u128>) -> Result<()> {
        let is_wanted = |digest: u128| !self.loaded.contains(&digest) && !engine.holds_id(digest.to_be_bytes());
        let mut found = Vec::new();
        for (digest, value) in self.ids.find(&mut digests).into_iter().filter(|(digest, _)| is_wanted(*digest)) {
            let id = decode_id(digest.to_be_bytes(), value).ok_or_else(|| self.mismatch("an id is malformed"))?;
            found.push((digest, id));
        }
        found.extend(self.runs.find(digests, is_wanted).await?);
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
            let bound = event_bound(key.encoded_bytes(), event.time);
            *self.taken_back.entry((bound, Content::of(&event))).or_default() += 1;
        }
        Ok(())
    }

    /// The error for runs that do not agree with the engine. Any of them may be at fault, so the oldest is blamed,
    /// which makes recovery go back the furthest.
    pub fn mismatch(&self, what: &str) -> Error {
        match self.runs.infos().first() {
            Some(oldest) => self.runs.store.inconsistent(oldest.id, what),
            None => Error::new("damaged", what),
        }
    }
}
