//! The engine as of a version, for the reads that need more than rows.

use retide_core::internal::DeltaMode;

use crate::spill::{DamagedRuns, as_damage};
use crate::writer::State;
use crate::{Result, Table};

impl Table {
    /// The state at a version, which must exist. It writes nothing to the table's store.
    pub(crate) async fn state_at(&self, version: u64) -> Result<State> {
        // A read of an earlier version than the last does not meet the seal of a rebuild.
        self.check_not_rebuilt().await?;
        let mut damaged_runs = DamagedRuns::default();
        loop {
            let state = State::at_snapshot_through(self, version).await?;
            match self.replayed(state, version).await {
                // The run is damaged, or a writer has merged and deleted it. The next try does without it.
                Err(error) if damaged_runs.allow_another_try(&error) => {}
                result => return result.map_err(as_damage),
            }
        }
    }

    /// The state at the table's last version. It fails with [`DAMAGED_RUN`](crate::spill::DAMAGED_RUN) if a run is gone
    /// meanwhile.
    pub(crate) async fn current_state(&self) -> Result<State> {
        let state = State::at_snapshot_through(self, u64::MAX).await?;
        self.replayed(state, self.version().await?).await
    }

    /// Brings a state as far as a version, without writing to the table's store.
    pub(crate) async fn replayed(&self, mut state: State, version: u64) -> Result<State> {
        let mut commits = self.commits_after(&state.header, version);
        while let Some(commit) = commits.next().await? {
            state.keep_to_budget_in_scratch().await?;
            state.replay(self, &commit, DeltaMode::Finals).await?;
            state.header = commit.header;
        }
        Ok(state)
    }
}
