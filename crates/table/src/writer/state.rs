//! A table's engine at some version: how it is recovered, kept up to date, and saved.

use retide_core::Delta;
use retide_core::internal::{Batch, DeltaMode, TableEngine};

use super::request::Request;
use crate::checkpoint::Unflushed;
use crate::commit::{Commit, CommitHeader, Metadata, MetadataKey, by_end};
use crate::format::envelope::Fault;
use crate::format::v1::encode_row;
use crate::format::v1::keys::Image;
use crate::{Result, Table, busy};

pub(crate) struct State {
    pub engine: TableEngine,
    /// The header of the last commit that the engine has had.
    pub header: CommitHeader,
    unflushed: Unflushed,
    /// The last commit that was marked as a checkpoint.
    last_checkpoint: Milestone,
    /// The version of the newest checkpoint that is known to be stored.
    flushed_through: u64,
    /// The newest snapshot that it knows of.
    last_snapshot: Milestone,
    /// Set during a repair. Every checkpoint is then stored again, and so are the snapshots of these versions.
    snapshots_to_rewrite: Option<Vec<u64>>,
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
    /// The state at a snapshot, or before the first commit. A snapshot is only ever taken at a stored checkpoint.
    fn new(engine: TableEngine, header: CommitHeader) -> Self {
        Self {
            engine,
            unflushed: Unflushed::default(),
            last_checkpoint: Milestone::of(&header),
            flushed_through: header.version,
            last_snapshot: Milestone::of(&header),
            snapshots_to_rewrite: None,
            header,
        }
    }

    /// The state before the first commit.
    fn empty(table: &Table) -> Result<Self> {
        Ok(Self::new(table.0.compiled.engine(None)?, CommitHeader::default()))
    }

    /// The state at the snapshot of a version. `None` if that snapshot is damaged or gone.
    pub async fn at_snapshot(table: &Table, version: u64) -> Result<Option<Self>> {
        for kind in [Image::Engine, Image::Spare] {
            let Some(image) = table.0.block_store.image(kind, version).await? else { continue };
            match busy(true, || table.0.compiled.engine(Some(&image.bytes))) {
                Ok(engine) => return Ok(Some(Self::new(engine, image.header))),
                Err(error) if error.code() == "snapshot-corrupt" => {
                    tracing::warn!(table = table.name(), version, %error, "a damaged snapshot was passed over");
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// The state at the first of these snapshots that is intact, or else before the first commit.
    async fn at_first_intact(table: &Table, versions: &[u64]) -> Result<Self> {
        for &version in versions {
            if let Some(state) = Self::at_snapshot(table, version).await? {
                return Ok(state);
            }
        }
        Self::empty(table)
    }

    /// The earliest state from which the log that is left goes on.
    pub async fn earliest(table: &Table) -> Result<Self> {
        let floor = table.info().await?.earliest_cursor();
        if floor == 0 {
            return Self::empty(table);
        }
        let mut snapshots = table.0.block_store.versions(Image::Engine).await?;
        snapshots.retain(|version| *version > floor);
        snapshots.reverse();
        Self::at_first_intact(table, &snapshots).await
    }

    /// The current state, from the newest intact snapshot or the start of the log, and the commits after that.
    pub async fn recover(table: &Table) -> Result<Self> {
        let mut tried = None;
        loop {
            let snapshots = table.0.block_store.versions(Image::Engine).await?;
            let mut state = Self::at_first_intact(table, &snapshots).await?;
            let error = match state.replay_to_end(table).await {
                Ok(()) => return Ok(state),
                Err(error) if error.code() == "trimmed" => error,
                Err(error) => return Err(error),
            };
            // Another writer may have taken a newer snapshot meanwhile, and trimmed the log up to it.
            if tried.as_ref() == Some(&snapshots) {
                let remedy = format!("{error}, so restore it from a backup");
                return Err(Fault::Damaged.of("each snapshot that recovery could use", &remedy));
            }
            tried = Some(snapshots);
        }
    }

    /// Replays the log, and stores every checkpoint and snapshot again.
    pub async fn rewrite_blocks(table: &Table) -> Result<()> {
        let mut state = Self::earliest(table).await?;
        state.snapshots_to_rewrite = Some(table.0.block_store.versions(Image::Engine).await?);
        if state.header.version > 0 {
            state.put_live_rows(table).await?;
        }
        state.replay_to_end(table).await
    }

    /// Brings the state up to date, and says whether another writer had committed.
    pub async fn catch_up(&mut self, table: &Table) -> Result<bool> {
        let version = self.header.version;
        match self.replay_to_end(table).await {
            Err(error) if error.code() == "trimmed" => *self = Self::recover(table).await?,
            Err(error) if error.code() == "rolled-back" => {
                tracing::warn!(table = table.name(), version, "the store has lost commits, so the table is read again");
                *self = Self::recover(table).await?;
            }
            result => result?,
        }
        Ok(self.header.version > version)
    }

    async fn replay_to_end(&mut self, table: &Table) -> Result<()> {
        let mut commits = table.commits_after(&self.header, u64::MAX);
        while let Some(commit) = commits.next().await? {
            let is_long =
                commit.parts.iter().flat_map(|part| &part.runs).any(|run| run.parsed.unpacked_length() > 1 << 14);
            busy(is_long, || self.replay(table, &commit, DeltaMode::Finals))?;
            let deltas = table.outcome(&commit)?.deltas;
            self.record_commit(commit, &deltas);
            self.flush_checkpoint(table).await?;
        }
        commits.complete(&mut self.header);
        Ok(())
    }

    /// Runs a commit's records through the engine again, and returns its deltas.
    pub fn replay(&mut self, table: &Table, commit: &Commit, mode: DeltaMode) -> Result<Vec<Delta>> {
        let mut batch = Batch::new(&table.0.compiled.plan.layout);
        self.engine.begin(mode);
        for part in &commit.parts {
            let runs_per_batch = if part.is_atomic { usize::MAX } else { 1 };
            for runs in part.runs.chunks(runs_per_batch) {
                batch.clear();
                for run in runs {
                    run.decode_into(&mut batch).ok_or_else(|| table.malformed(commit.header.version))?;
                }
                if !part.is_atomic {
                    // The same records are refused as the first time, and the commit has their rejects.
                    self.engine.process(&batch, 0..batch.len(), commit.latest);
                } else if let Err(refused) = self.engine.transact(&batch, commit.latest) {
                    let (version, error) = (commit.header.version, refused.refusal);
                    tracing::warn!(table = table.name(), version, %error, "a committed transaction was refused on replay");
                }
            }
        }
        if let Some(to) = commit.advance {
            self.engine.advance(to);
        }
        Ok(self.engine.end())
    }

    /// Takes note of a commit that is in the log, and that the engine has had.
    pub(super) fn record_commit(&mut self, commit: Commit, deltas: &[Delta]) {
        debug_assert_eq!(commit.header.version, self.header.version + 1);
        self.header = commit.header.clone();
        if commit.is_checkpoint {
            self.last_checkpoint = Milestone::of(&commit.header);
        }
        self.unflushed.add(commit, deltas);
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

    pub(super) fn is_at_checkpoint(&self) -> bool {
        self.header.version > 0 && self.last_checkpoint.version == self.header.version
    }

    /// Whether the commit with this header should be a checkpoint. One costs about as much as the live rows, so it
    /// waits until the work since the last has paid for that.
    pub(super) fn wants_checkpoint(&self, table: &Table, header: &CommitHeader, request: &Request<'_>) -> bool {
        let tuning = &table.0.compiled.tuning;
        let least_work = if request.has_backlog { tuning.busy_checkpoint_work } else { tuning.checkpoint_work };
        let work = header.work.saturating_sub(self.last_checkpoint.work);
        request.needs_snapshot || work >= least_work.max(2 * header.live_rows)
    }

    /// Stores the checkpoint that it is at, if it is at one, and a snapshot if one is due.
    pub(super) async fn flush(&mut self, table: &Table, request: &Request<'_>) -> Result<()> {
        self.flush_checkpoint(table).await?;
        // A snapshot costs about as much as the whole state, so it too waits for enough work.
        let least_work = if request.has_backlog { 4 * self.engine.size() } else { self.engine.size() / 2 };
        let is_due = request.needs_snapshot || self.header.work.saturating_sub(self.last_snapshot.work) >= least_work;
        if self.is_at_checkpoint() && self.last_snapshot.version < self.header.version && is_due {
            self.put_snapshot(table).await?;
        }
        Ok(())
    }

    async fn flush_checkpoint(&mut self, table: &Table) -> Result<()> {
        if !self.is_at_checkpoint() {
            return Ok(());
        }
        let store = &table.0.block_store;
        let version = self.header.version;
        let unflushed = std::mem::take(&mut self.unflushed);
        if self.flushed_through < version && self.snapshots_to_rewrite.is_none() {
            // Another writer may have stored it already.
            self.flushed_through = self.flushed_through.max(store.last_checkpoint().await?);
        }
        if self.flushed_through < version {
            store.put(&unflushed.into_blocks(store, version)).await?;
            self.put_live_rows(table).await?;
            self.flushed_through = version;
        }
        if self.snapshots_to_rewrite.as_ref().is_some_and(|snapshots| snapshots.contains(&version)) {
            self.put_snapshot(table).await?;
        }
        Ok(())
    }

    async fn put_live_rows(&mut self, table: &Table) -> Result<()> {
        let bytes = busy(self.header.live_rows > 1000, || {
            let mut rows = Vec::new();
            self.engine.each_live_row(|row| rows.push(row));
            // Two writers that store the same checkpoint must write the same bytes, since their parts may mix.
            rows.sort_unstable_by(by_end);
            let mut bytes = Vec::new();
            for row in &rows {
                encode_row(row, &mut bytes);
            }
            bytes
        });
        table.0.block_store.put_image(Image::Rows, &self.header, &bytes).await
    }

    async fn put_snapshot(&mut self, table: &Table) -> Result<()> {
        let bytes = busy(self.engine.size() > 1000, || self.engine.snapshot())?;
        table.0.block_store.put_image(Image::Engine, &self.header, &bytes).await?;
        self.last_snapshot = Milestone::of(&self.header);
        Ok(())
    }
}
