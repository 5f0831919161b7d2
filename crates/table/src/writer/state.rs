//! A table's engine at some version: how it is kept up to date, and saved.

use std::collections::BTreeSet;

use retide_core::internal::{Batch, DeltaMode, TableEngine};
use retide_core::{Delta, Row};

use super::admit::Admitted;
use super::request::Request;
use super::retractions::Retractions;
use super::submission::EncodedSlice;
use crate::background::Background;
use crate::checkpoint::Unflushed;
use crate::commit::{Commit, CommitHeader, Metadata, MetadataKey};
use crate::format::v1::keys::Image;
use crate::format::v2::runs::{RunId, RunInfo};
use crate::format::v2::snapshots::SnapshotCopy;
use crate::live_rows::LiveImage;
use crate::snapshot::{self, Snapshot, SnapshotId};
use crate::spill::{LogSpan, Records, Spill};
use crate::{Error, Result, Table, busy};

pub(crate) struct State {
    pub engine: TableEngine,
    /// The header of the last commit that the engine has had.
    pub header: CommitHeader,
    pub spill: Spill,
    unflushed: Unflushed,
    /// The last commit that was marked as a checkpoint.
    last_checkpoint: Milestone,
    /// The version of the newest checkpoint that is known to be stored.
    flushed_through: u64,
    /// The snapshot that it was recovered from, or has taken since.
    base: Base,
    /// The snapshot before that, until what is older still has been deleted.
    previous_base: Option<Base>,
    /// Whether the next commit takes a snapshot, because the newest is damaged or of format 1.
    pub(super) is_snapshot_overdue: bool,
    /// Whether every checkpoint is stored again, as it is during a repair.
    pub(super) rewrites_checkpoints: bool,
    /// Whether the log has ended for good, because the table was rebuilt. No snapshot is taken at a seal.
    pub(super) is_sealed: bool,
    /// The deletion of old snapshots and runs.
    cleanup: Option<Background<()>>,
}

/// What a state remembers of a snapshot.
#[derive(Default)]
struct Base {
    id: Option<SnapshotId>,
    /// The work that the table had done by then.
    work: u64,
    /// About how many items the engine had, beside what it had spilled.
    size: u64,
    runs: Vec<RunInfo>,
}

/// A commit's version, and the work that the table had done by then.
#[derive(Clone, Copy)]
struct Milestone {
    version: u64,
    work: u64,
}

impl Milestone {
    fn of(header: &CommitHeader) -> Self {
        Self { version: header.version, work: header.work }
    }
}

impl State {
    /// The state before the first commit.
    pub fn empty(table: &Table) -> Result<Self> {
        Ok(Self::new(table, table.0.compiled.engine(None)?, CommitHeader::default(), Base::default()))
    }

    /// The state at a snapshot whose checkpoint is stored.
    pub(crate) fn at_snapshot(table: &Table, snapshot: &Snapshot) -> Result<Self> {
        let engine = busy(true, || table.0.compiled.engine(Some(&snapshot.engine)))?;
        let (work, runs) = (snapshot.header.work, snapshot.runs.clone());
        let base = Base { id: Some(snapshot.id), work, size: engine.size(), runs };
        Ok(Self::new(table, engine, snapshot.header.clone(), base))
    }

    fn new(table: &Table, mut engine: TableEngine, header: CommitHeader, base: Base) -> Self {
        let is_format_1 = base.id.is_some_and(|id| id.random.is_none());
        let mut spill = Spill::new(table.0.run_store.clone(), &base.runs);
        if is_format_1 {
            busy(engine.size() > 1000, || spill.history.inherit(&engine));
        }
        engine.list_applied_records();
        Self {
            spill,
            engine,
            unflushed: Unflushed::default(),
            last_checkpoint: Milestone::of(&header),
            flushed_through: header.version,
            base,
            previous_base: None,
            is_snapshot_overdue: is_format_1,
            rewrites_checkpoints: false,
            is_sealed: false,
            cleanup: None,
            header,
        }
    }

    /// The snapshot that it was recovered from, or has taken since.
    pub fn base(&self) -> Option<SnapshotId> {
        self.base.id
    }

    /// The cheaper way to find the deltas of the next commit. Going by record may fold each window of each record
    /// twice. A comparison visits every key, even one that has only final rows which can still be adjusted.
    pub fn delta_mode(&self, table: &Table, records: u64) -> DeltaMode {
        let compiled = &table.0.compiled;
        let retained_keys = if compiled.job.adjust.is_some() { self.engine.key_count() } else { 0 };
        if records.saturating_mul(2 * compiled.fan_out.overlap()) > self.header.live_rows.max(retained_keys) {
            DeltaMode::ByComparison
        } else {
            DeltaMode::ByRecord
        }
    }

    /// Writes a run if the engine has outgrown its share of memory.
    pub(super) async fn keep_to_budget(&mut self, table: &Table) -> Result<()> {
        if self.spill.is_over_budget() {
            // During a replay the log is ahead, and a run that is dated by the state could be deleted as an old one.
            self.spill.write_run(&mut self.engine, table.info().await?.into()).await?;
        }
        Ok(())
    }

    /// The same for a state that must not write to the table's store.
    pub async fn keep_to_budget_in_scratch(&mut self) -> Result<()> {
        self.spill.keep_to_budget_in_scratch(&mut self.engine).await
    }

    /// Gives the engine all that it needs to apply the submissions that were admitted.
    pub(super) async fn prepare(&mut self, table: &Table, request: &Request<'_>, admitted: &Admitted) -> Result<()> {
        self.keep_to_budget(table).await?;
        if let Some(changes) = &admitted.schedule {
            self.reschedule(table, changes, DeltaMode::ByComparison).await?;
        }
        let mut records = Vec::new();
        for (submission, receipt) in request.submissions.iter().zip(&admitted.receipts) {
            for EncodedSlice { slice, group } in submission.slices.iter().filter(|_| receipt.is_none()) {
                let batch = &slice.chunk.parsed.batch;
                records.push(Records { batch, indexes: slice.records.clone(), bytes: group.parsed_bytes() });
            }
        }
        records.extend(admitted.retractions.as_ref().map(Retractions::records));
        self.spill.load(&mut self.engine, &records).await
    }

    /// Runs a commit's records through the engine again, and returns its deltas. It writes nothing to the store.
    pub async fn replay(&mut self, table: &Table, commit: &Commit, mut mode: DeltaMode) -> Result<Vec<Delta>> {
        if let Some(changes) = table.schedule_changes(commit)? {
            if mode == DeltaMode::ByRecord {
                mode = DeltaMode::ByComparison;
            }
            self.reschedule(table, &changes, mode).await?;
        }
        let batches = self.spill.load_commit(&mut self.engine, table, commit).await?;
        let is_long = batches.iter().map(Batch::len).sum::<usize>() > 1000;
        busy(is_long, || {
            self.begin(commit.header.version, mode);
            for (part, batch) in commit.parts.iter().zip(&batches) {
                if !part.is_atomic {
                    // The same records are refused as the first time, and the commit has their rejects.
                    self.process(batch, 0..batch.len(), commit.latest);
                } else if let Err(refused) = self.transact(batch, commit.latest) {
                    self.spill.history.count_records(batch.len());
                    let (version, error) = (commit.header.version, refused.refusal);
                    tracing::warn!(table = table.name(), version, %error, "a committed transaction was refused on replay");
                }
            }
            self.finish_records(commit.advance);
            Ok(self.engine.end())
        })
    }

    /// Takes note of a commit that is in the log, and that the engine has had.
    pub(super) fn record_commit(&mut self, commit: Commit, final_rows: &[&Row]) {
        debug_assert_eq!(commit.header.version, self.header.version + 1);
        self.header = commit.header.clone();
        self.is_sealed = commit.is_seal();
        if commit.is_checkpoint {
            self.last_checkpoint = Milestone::of(&commit.header);
        }
        self.unflushed.add(commit, final_rows);
    }

    /// The newest metadata under any of these keys.
    pub(super) async fn metadata(&self, table: &Table, keys: &[MetadataKey]) -> Result<Option<Metadata>> {
        let mut newest = None;
        for key in keys {
            let found = match self.unflushed.metadata(key) {
                Some(metadata) => Some(metadata.clone()),
                None if self.flushed_through == 0 => None,
                None => table.0.block_store.metadata(key, self.header.version).await?,
            };
            newest = newest.max(found);
        }
        Ok(newest)
    }

    pub(super) fn is_at_snapshot(&self) -> bool {
        self.base.id.is_some_and(|id| id.version == self.header.version)
    }

    /// Whether the commit with this header should be a checkpoint. One costs about as much as the live rows, so it
    /// waits until the work since the last has paid for that.
    pub(super) fn wants_checkpoint(&self, table: &Table, header: &CommitHeader, request: &Request<'_>) -> bool {
        let tuning = &table.0.compiled.tuning;
        let least_work = if request.has_backlog { tuning.busy_checkpoint_work } else { tuning.checkpoint_work };
        header.work.saturating_sub(self.last_checkpoint.work) >= least_work.max(2 * header.live_rows)
    }

    /// Whether the commit with this header should take a snapshot, and so be a checkpoint too. Beyond the spill, which
    /// is only what is new, one costs about as much as the engine's keys and slices. So it too waits for enough work.
    pub(super) fn wants_snapshot(&self, table: &Table, header: &CommitHeader, request: &Request<'_>) -> bool {
        let tuning = &table.0.compiled.tuning;
        let least_work = if request.has_backlog {
            tuning.busy_snapshot_work.max(4 * self.base.size)
        } else {
            tuning.checkpoint_work.max(self.base.size / 2)
        };
        let has_paid = header.work.saturating_sub(self.base.work) >= least_work.max(2 * header.live_rows);
        request.needs_snapshot || self.is_snapshot_overdue || has_paid
    }

    /// Fails with `conflict` if a repair has given the snapshot that the state builds on other runs, since the next
    /// snapshot would bring back the damaged ones. The writer then recovers from the repaired snapshot.
    pub(super) async fn check_base(&self, table: &Table) -> Result<()> {
        if let Some(id) = self.base.id
            && table.listed_runs(id).await?.is_some_and(|runs| runs != self.base.runs)
            && Self::load(table, id).await?.is_some_and(|(snapshot, _)| snapshot.runs != self.base.runs)
        {
            return Err(Error::new("conflict", "the table's snapshot has been repaired"));
        }
        Ok(())
    }

    /// Spills, and stores a snapshot of the engine as of the commit with this header. `log_version` dates its new runs.
    pub(super) async fn put_snapshot(
        &mut self,
        table: &Table,
        header: &CommitHeader,
        random: u64,
        log_version: u64,
    ) -> Result<()> {
        let log = LogSpan { last: log_version, ..table.info().await?.into() };
        self.spill.write_run(&mut self.engine, log).await?;
        let engine = busy(self.engine.size() > 1000, || self.engine.spilled_snapshot())?;
        let id = SnapshotId { version: header.version, random: Some(random) };
        let snapshot = Snapshot { id, header: header.clone(), engine, runs: self.spill.runs_for_snapshot() };
        table.put_snapshot(&snapshot, SnapshotCopy::Main).await?;
        let base = Base { id: Some(id), work: header.work, size: self.engine.size(), runs: snapshot.runs };
        self.previous_base = Some(std::mem::replace(&mut self.base, base));
        self.is_snapshot_overdue = false;
        Ok(())
    }

    /// After a snapshot's commit and checkpoint, starts to delete what neither it nor the snapshot before needs.
    pub(super) async fn start_cleanup(&mut self, table: &Table) {
        let Some(previous) = self.previous_base.take() else { return };
        // The next cleanup does all that this one would have done.
        if self.cleanup.as_ref().is_some_and(|cleanup| !cleanup.has_ended()) {
            return;
        }
        self.finish_cleanup(table).await;
        let mut kept: BTreeSet<RunId> = previous.runs.iter().chain(&self.base.runs).map(|run| run.id).collect();
        kept.extend(self.spill.unfinished_run());
        let oldest_kept = previous.id.map_or(0, |id| id.version);
        self.cleanup =
            Some(Background::start(snapshot::delete_old(table.0.run_store.clone(), oldest_kept, kept)).await);
    }

    pub(super) async fn finish_cleanup(&mut self, table: &Table) {
        if let Some(cleanup) = self.cleanup.take()
            && let Err(error) = cleanup.result().await
        {
            tracing::warn!(table = table.name(), %error, "old snapshots could not be deleted, and are left until the next");
        }
    }

    /// Stores the checkpoint that it is at, if it is at one.
    pub(super) async fn flush_checkpoint(&mut self, table: &Table) -> Result<()> {
        let version = self.header.version;
        if version == 0 || self.last_checkpoint.version != version {
            return Ok(());
        }
        let store = &table.0.block_store;
        let unflushed = std::mem::take(&mut self.unflushed);
        if self.flushed_through < version && !self.rewrites_checkpoints {
            let stored = store.last_checkpoint().await?;
            if stored < self.flushed_through && self.recovery_would_flush_again(table, stored).await? {
                // The store was rolled back to between a commit and its checkpoint. A later one would hide the gap.
                return Err(Error::new("conflict", "the store has lost a checkpoint"));
            }
            // Another writer may have stored it already.
            self.flushed_through = self.flushed_through.max(stored);
        }
        if self.flushed_through < version {
            store.put(&unflushed.into_blocks(store, version)).await?;
            self.put_live_rows(table).await?;
            self.flushed_through = version;
        }
        Ok(())
    }

    /// Whether a new state would start at or before the checkpoint `stored`, and so store those after it. A snapshot of
    /// format 1 counts without its checkpoint, and so does that of a trimmed table which has none.
    async fn recovery_would_flush_again(&self, table: &Table, stored: u64) -> Result<bool> {
        let is_format_1 = self.base.id.is_some_and(|id| id.random.is_none() && id.version > stored);
        Ok(!is_format_1 && (stored > 0 || table.info().await?.earliest_cursor() == 0))
    }

    pub(super) async fn put_live_rows(&mut self, table: &Table) -> Result<()> {
        let store = &table.0.block_store;
        let image = busy(self.header.live_rows > 1000, || {
            let mut rows = Vec::new();
            self.engine.each_live_row(|row| rows.push(row));
            LiveImage::new(rows, self.header.version, store, table.0.compiled.tuning.live_block_bytes)
        });
        store.put(&image.blocks).await?;
        store.put_image(Image::Rows, &self.header, &image.directory).await
    }
}
