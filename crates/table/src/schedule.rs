//! A table's schedule, which gives keys billing periods of their own.

use retide_core::internal as engine;
use retide_pipeline::internal::read_schedule;

use crate::writer::Request;
use crate::{Error, Result, Schedule, ScheduleLine, Table, busy};

impl Table {
    /// Adds lines to the schedule, each of which replaces any line with the same key and `from`. Live events move to
    /// their new windows, with deltas. It gives the table's version, which is a new one unless no line was new.
    ///
    /// It changes nothing if it fails. The code is `final` if a final row would be altered, and `events-not-kept` if a
    /// new boundary divides the events of a row in a table without ids.
    pub async fn update_schedule(&self, lines: &Schedule) -> Result<u64> {
        self.commit_schedule(&busy(true, || read_schedule(lines.data(), self.schema()))?).await
    }

    async fn commit_schedule(&self, lines: &engine::Schedule) -> Result<u64> {
        Ok(self.commit(&Request { schedule: Some(lines), ..Request::default() }).await?.version)
    }

    /// Gives a table the schedule that it was created with. That is a commit of its own, since it may be too large for
    /// the first entry. So a second call of `create` finishes what a crash has left undone.
    pub(crate) async fn ensure_schedule(&self, lines: &engine::Schedule) -> Result<()> {
        let current = self.current_schedule().await?;
        if !current.is_empty() && !lines.without(&current)?.is_empty() {
            let message =
                format!("table {:?} exists with another schedule; retide table schedule changes it", self.name());
            return Err(Error::new("exists", message));
        }
        self.commit_schedule(lines).await?;
        Ok(())
    }

    pub(crate) async fn current_schedule(&self) -> Result<engine::Schedule> {
        Ok(self.state_at(self.version().await?).await?.engine.schedule().clone())
    }

    /// The lines of the schedule, by key and then by `from`.
    pub async fn schedule(&self) -> Result<Vec<ScheduleLine>> {
        self.page_of_schedule(self.version().await?, 0, usize::MAX).await
    }

    /// For the server: at most `limit` lines of the schedule as of a version, after the first `skipped`.
    #[doc(hidden)]
    pub async fn page_of_schedule(&self, version: u64, skipped: usize, limit: usize) -> Result<Vec<ScheduleLine>> {
        let state = self.state_at(version).await?;
        let lines = state.engine.schedule().lines().iter().skip(skipped).take(limit);
        Ok(lines.map(|line| ScheduleLine::of(line, self.schema())).collect())
    }
}
