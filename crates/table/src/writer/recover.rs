//! Recovers a [`State`] from a snapshot and the log after it.

use retide_core::internal::DeltaMode;

use super::state::State;
use crate::commit::{Commit, final_rows};
use crate::format::envelope::Fault;
use crate::format::v2::snapshots::SnapshotCopy;
use crate::snapshot::{Snapshot, SnapshotId};
use crate::spill::{DAMAGED_RUN, DamagedRuns, as_damage};
use crate::{Error, Result, Table};

/// Which snapshots [`State::rewrite_blocks`] stores again, for a repair or a restore.
pub(crate) enum Rewrite {
    /// Those that the store has. Others may be writing to the table.
    Stored,
    /// All that the log names, as its writer did. Nobody else may be using the table.
    All,
}

impl State {
    /// A snapshot and the state at it. `None` if it is damaged or gone, or the log does not name it.
    pub async fn load(table: &Table, id: SnapshotId) -> Result<Option<(Snapshot, Self)>> {
        for copy in SnapshotCopy::BOTH {
            let Some(snapshot) = table.snapshot(id, copy).await? else { continue };
            let error = match table.0.run_store.known_fault(&snapshot.runs) {
                Some(fault) => fault,
                None => match Self::at_snapshot(table, &snapshot) {
                    Ok(state) => return Ok(Some((snapshot, state))),
                    Err(error) if error.code() == "snapshot-corrupt" => error.to_string(),
                    Err(error) => return Err(error),
                },
            };
            tracing::warn!(table = table.name(), version = id.version, error, "a damaged snapshot was passed over");
        }
        Ok(None)
    }

    /// The state at the first of these snapshots that is intact, or else before the first commit.
    async fn at_first_intact(table: &Table, snapshots: &[SnapshotId]) -> Result<Self> {
        for id in snapshots {
            if let Some((_, state)) = Self::load(table, *id).await? {
                return Ok(state);
            }
        }
        Self::empty(table)
    }

    /// The state at the newest intact snapshot that is no later than `version`, or else before the first commit.
    pub async fn at_snapshot_through(table: &Table, version: u64) -> Result<Self> {
        let mut snapshots = table.snapshot_ids().await?;
        snapshots.retain(|id| id.version <= version);
        Self::at_first_intact(table, &snapshots).await
    }

    /// The earliest state from which the log that is left goes on.
    pub async fn earliest(table: &Table) -> Result<Self> {
        let floor = table.info().await?.earliest_cursor();
        if floor == 0 {
            return Self::empty(table);
        }
        let mut snapshots = table.snapshot_ids().await?;
        snapshots.retain(|id| id.version > floor);
        snapshots.reverse();
        Self::at_first_intact(table, &snapshots).await
    }

    /// The current state, from the newest intact snapshot or the start of the log, and the commits after that.
    pub async fn recover(table: &Table) -> Result<Self> {
        let mut tried = None;
        let mut damaged_runs = DamagedRuns::default();
        loop {
            let snapshots = table.snapshot_ids().await?;
            let mut state = Self::at_first_intact(table, &snapshots).await?;
            match state.replay_to_end(table).await {
                Ok(()) => return Ok(state),
                Err(error) if damaged_runs.allow_another_try(&error) => {}
                Err(error) if error.code() == "trimmed" && tried.as_ref() == Some(&snapshots) => {
                    return Err(beyond_recovery(table, &snapshots, &error).await?);
                }
                // Another writer may have taken a newer snapshot meanwhile, and trimmed the log up to it.
                Err(error) if error.code() == "trimmed" => tried = Some(snapshots),
                Err(error) => return Err(as_damage(error)),
            }
        }
    }

    /// Brings the state up to date, and says whether another writer had committed.
    pub async fn catch_up(&mut self, table: &Table) -> Result<bool> {
        let version = self.header.version;
        match self.replay_to_end(table).await {
            Err(error) if matches!(error.code(), "trimmed" | DAMAGED_RUN) => *self = Self::recover(table).await?,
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
            let Some(id) = self.follow(table, commit).await? else { continue };
            // Its runs are now the table's, and this state's own will be deleted.
            match Self::load(table, id).await? {
                Some((_, state)) => *self = state,
                None => self.is_snapshot_overdue = true,
            }
        }
        commits.complete(&mut self.header);
        Ok(())
    }

    /// Replays the next commit, and stores its checkpoint if that is missing. It returns the snapshot that it names.
    async fn follow(&mut self, table: &Table, commit: Commit) -> Result<Option<SnapshotId>> {
        let snapshot =
            commit.snapshot.map(|random| SnapshotId { version: commit.header.version, random: Some(random) });
        self.keep_to_budget(table).await?;
        self.replay(table, &commit, DeltaMode::Finals).await?;
        let deltas = table.outcome(&commit)?.deltas;
        self.record_commit(commit, &final_rows(&deltas));
        self.flush_checkpoint(table).await?;
        Ok(snapshot)
    }

    /// Replays the log, and stores every checkpoint again, and some snapshots with new runs.
    pub async fn rewrite_blocks(table: &Table, rewrite: Rewrite) -> Result<()> {
        let mut state = Self::earliest(table).await?;
        let stored = table.snapshot_ids().await?;
        let start = state.header.version;
        state.rewrites_checkpoints = true;
        if start > 0 {
            state.put_live_rows(table).await?;
        }
        let mut commits = table.commits(start, u64::MAX);
        while let Some(commit) = commits.next().await? {
            let Some(id @ SnapshotId { version, random: Some(random) }) = state.follow(table, commit).await? else {
                continue;
            };
            let header = state.header.clone();
            match rewrite {
                Rewrite::All => {
                    state.put_snapshot(table, &header, random, version).await?;
                    state.start_cleanup(table).await;
                    state.finish_cleanup(table).await;
                }
                Rewrite::Stored if stored.contains(&id) => {
                    state.put_snapshot(table, &header, random, table.version().await?).await?;
                }
                Rewrite::Stored => {}
            }
        }
        // No snapshot of format 1 is written any more. The replay has shown that the log can do without these.
        for id in stored.into_iter().filter(|id| id.random.is_none() && id.version > start) {
            if table.snapshot(id, SnapshotCopy::Main).await?.is_none() {
                table.forget_format_1_snapshot(id.version).await?;
            }
        }
        Ok(())
    }
}

/// The error for a table whose snapshots are all damaged, and whose log was `trimmed`.
async fn beyond_recovery(table: &Table, snapshots: &[SnapshotId], trimmed: &Error) -> Result<Error> {
    let remedy = format!("{trimmed}, so restore it from a backup");
    for id in snapshots {
        if let Some(snapshot) = table.snapshot(*id, SnapshotCopy::Main).await?
            && let Some(fault) = table.0.run_store.known_fault(&snapshot.runs)
        {
            return Ok(Error::new("damaged", format!("{fault}; {remedy}")));
        }
    }
    Ok(Fault::Damaged.of("each snapshot that recovery could use", &remedy))
}
