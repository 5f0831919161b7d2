//! A table's engine at some version: how it is recovered, kept up to date, and saved.

use retide_core::Delta;
use retide_core::internal::{Batch, Detail, Journal, encode_row};
use serde_bytes::ByteBuf;

use super::Request;
use crate::checkpoint::Pending;
use crate::commit::{Commit, NoteKey, Standing};
use crate::envelope::Fault;
use crate::shelf::Image;
use crate::{Result, Table, busy};

/// The least work between checkpoints: while more input waits, and otherwise.
const HURRIED_WORK: u64 = 500_000;
const CALM_WORK: u64 = 20_000;

pub(crate) struct State {
    pub journal: Journal,
    pub standing: Standing,
    pending: Pending,
    pub(super) is_at_checkpoint: bool,
    /// The newest checkpoint that is known to be stored.
    pub filed: u64,
    /// If given, it stores each checkpoint that it passes, even one that is there, and these snapshots.
    pub rewrites: Option<Vec<u64>>,
    checkpoint_work: u64,
    /// The version and the work of the newest snapshot that it knows.
    snapshot: (u64, u64),
}

/// Tests lower the thresholds, so that a short history has many checkpoints.
pub static WORK_DIVISOR: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);

fn least_work(is_hurried: bool) -> u64 {
    (if is_hurried { HURRIED_WORK } else { CALM_WORK }) / WORK_DIVISOR.load(std::sync::atomic::Ordering::Relaxed)
}

impl State {
    fn new(journal: Journal, standing: Standing) -> Self {
        let (version, work, pending) = (standing.version, standing.work, Pending::default());
        let snapshot = (version, work);
        Self {
            journal,
            standing,
            pending,
            is_at_checkpoint: version > 0,
            filed: version,
            rewrites: None,
            checkpoint_work: work,
            snapshot,
        }
    }

    /// `None` if the snapshot is damaged or gone.
    pub async fn at_snapshot(table: &Table, version: u64) -> Result<Option<Self>> {
        for image in [Image::Engine, Image::Spare] {
            let Some((standing, bytes)) = table.0.shelf.image(image, version).await? else { continue };
            match busy(true, || table.0.compiled.journal(Some(&bytes))) {
                Err(error) if error.code() == "snapshot-corrupt" => {}
                journal => return Ok(Some(Self::new(journal?, standing))),
            }
        }
        Ok(None)
    }

    /// The earliest state from which the log that is left goes on.
    pub async fn earliest(table: &Table) -> Result<Self> {
        let floor = table.info().await?.earliest_cursor();
        let snapshots = if floor == 0 { Vec::new() } else { table.0.shelf.versions(Image::Engine).await? };
        for version in snapshots.into_iter().rev().filter(|version| *version > floor) {
            if let Some(state) = Self::at_snapshot(table, version).await? {
                return Ok(state);
            }
        }
        Self::origin(table)
    }

    /// The state before the first commit.
    fn origin(table: &Table) -> Result<Self> {
        Ok(Self::new(table.0.compiled.journal(None)?, Standing::default()))
    }

    /// The newest intact snapshot, or the start of the log, and then the commits after that.
    pub async fn recover(table: &Table) -> Result<Self> {
        let mut tried = None;
        loop {
            let (versions, mut found) = (table.0.shelf.versions(Image::Engine).await?, None);
            for version in &versions {
                found = Self::at_snapshot(table, *version).await?;
                if found.is_some() {
                    break;
                }
            }
            let mut state = found.map_or_else(|| Self::origin(table), Ok)?;
            match state.replay_tail(table).await {
                // Another may have taken a newer snapshot, and trimmed up to it.
                Err(error) if error.code() == "trimmed" && tried.as_ref() != Some(&versions) => tried = Some(versions),
                Err(error) if error.code() == "trimmed" => {
                    let remedy = format!("{error}, so restore it from a backup");
                    return Err(Fault::Damaged.of("each snapshot that recovery could use", &remedy));
                }
                result => return result.map(|_| state),
            }
        }
    }

    /// Says whether another had committed.
    pub async fn catch_up(&mut self, table: &Table) -> Result<bool> {
        match self.replay_tail(table).await {
            Err(error) if error.code() == "trimmed" => *self = Self::recover(table).await?,
            result => return result,
        }
        Ok(true)
    }

    pub async fn replay_tail(&mut self, table: &Table) -> Result<bool> {
        let (from, mut commits) = (self.standing.version, table.commits(self.standing.version, u64::MAX));
        while let Some(commit) = commits.next().await? {
            let is_long = commit.parts.iter().flat_map(|part| &part.runs).any(|run| run.len() > 1 << 14);
            busy(is_long, || self.replay(table, &commit, Detail::Finals))?;
            let deltas = table.outcome(&commit)?.deltas;
            self.absorb(commit, &deltas);
            self.file_checkpoint(table).await?;
        }
        Ok(self.standing.version > from)
    }

    /// Runs a commit's records through the engine again, and gives its deltas.
    pub fn replay(&mut self, table: &Table, commit: &Commit, detail: Detail) -> Result<Vec<Delta>> {
        let mut batch = Batch::new(&table.0.compiled.layout);
        let malformed = || table.malformed(commit.standing.version);
        self.journal.begin(detail);
        for part in &commit.parts {
            for runs in part.runs.chunks(if part.is_atomic { usize::MAX } else { 1 }) {
                batch.clear();
                runs.iter().try_for_each(|run| batch.decode(run)).ok_or_else(malformed)?;
                match part.is_atomic {
                    true => drop(self.journal.transact(&batch, commit.latest)),
                    false => drop(self.journal.process(&batch, 0..batch.len(), commit.latest)),
                }
            }
        }
        commit.advance.into_iter().for_each(|to| self.journal.advance(to));
        self.journal.take_counts();
        Ok(self.journal.end())
    }

    /// Takes in a commit that is in the log, and that the engine has had.
    pub fn absorb(&mut self, commit: Commit, deltas: &[Delta]) {
        (self.standing, self.is_at_checkpoint) = (commit.standing.clone(), commit.is_checkpoint);
        self.checkpoint_work = if commit.is_checkpoint { commit.standing.work } else { self.checkpoint_work };
        self.pending.absorb(commit, deltas);
    }

    pub async fn note(&self, table: &Table, keys: &[NoteKey]) -> Result<Option<(u64, ByteBuf)>> {
        let mut newest = None;
        for key in keys {
            newest = newest.max(match self.pending.notes.get(key) {
                Some(note) => Some(note.clone()),
                None if self.filed == 0 => None,
                None => table.0.shelf.note(key, self.standing.version).await?,
            });
        }
        Ok(newest)
    }

    /// Each costs about as much as the live rows, or the whole state, so they come no more often than that pays.
    pub(super) fn wants_checkpoint(&self, standing: &Standing, request: &Request<'_>) -> bool {
        request.snapshots
            || standing.work.saturating_sub(self.checkpoint_work)
                >= least_work(request.is_hurried).max(2 * standing.live_rows)
    }

    async fn file_checkpoint(&mut self, table: &Table) -> Result<()> {
        let (shelf, version) = (&table.0.shelf, self.standing.version);
        if !self.is_at_checkpoint {
            return Ok(());
        }
        let pending = std::mem::take(&mut self.pending);
        if self.filed < version && self.rewrites.is_none() {
            self.filed = self.filed.max(shelf.versions(Image::Rows).await?.first().copied().unwrap_or(0));
        }
        if self.filed < version {
            shelf.put(&pending.into_records(shelf, version)).await?;
            self.put_live_rows(table).await?;
            self.filed = version;
        }
        if self.rewrites.as_ref().is_some_and(|snapshots| snapshots.contains(&version)) {
            self.put_snapshot(table).await?;
        }
        Ok(())
    }

    pub async fn put_live_rows(&mut self, table: &Table) -> Result<()> {
        let (mut rows, mut bytes) = (Vec::new(), Vec::new());
        busy(self.standing.live_rows > 1000, || {
            self.journal.each_live_row(|row| rows.push(row));
            // Rivals must write the same bytes, since their parts may mix.
            rows.sort_unstable_by(crate::checkpoint::by_end);
            rows.iter().for_each(|row| encode_row(row, &mut bytes));
        });
        table.0.shelf.put_image(Image::Rows, &self.standing, &bytes).await
    }

    pub async fn put_snapshot(&mut self, table: &Table) -> Result<()> {
        let bytes = busy(self.journal.weight() > 1000, || self.journal.snapshot())?;
        table.0.shelf.put_image(Image::Engine, &self.standing, &bytes).await?;
        self.snapshot = (self.standing.version, self.standing.work);
        Ok(())
    }

    /// Stores the checkpoint that it is at, if it is at one, and a snapshot if one is due.
    pub(super) async fn file(&mut self, table: &Table, request: &Request<'_>) -> Result<()> {
        self.file_checkpoint(table).await?;
        let worth = if request.is_hurried { 4 * self.journal.weight() } else { self.journal.weight() / 2 };
        let is_due = request.snapshots || self.standing.work.saturating_sub(self.snapshot.1) >= worth;
        if self.is_at_checkpoint && self.snapshot.0 < self.standing.version && is_due {
            self.put_snapshot(table).await?;
        }
        Ok(())
    }
}
