//! Commits what a [replay](crate::replay) has made of another table's commits. Each becomes a version of its own, but
//! small ones are appended together, so that they share a trip to the store.

use retide_core::Time;
use retide_core::internal::Schedule;

use super::admit::Admitted;
use super::{Applied, Committed, Request, State, Submission, Writer};
use crate::commit::sorted_by_end;
use crate::format::v2::lineage::{PARENT_POSITION, ParentPosition};
use crate::log::WaitingEntries;
use crate::replay::Role;
use crate::{Error, Result, Table};

/// One commit of the source, for the table that replays it.
pub(crate) struct Replayed {
    pub committed_at: Time,
    pub latest: Time,
    pub submissions: Vec<Submission>,
    /// It is logged even if the watermark is further already, since a replay of this table may need it.
    pub advance: Option<Time>,
    /// Lines for the schedule.
    pub schedule: Option<Schedule>,
}

/// Consecutive commits of the source.
pub(crate) struct Series {
    pub role: Role,
    /// The version of the source that they follow.
    pub after: u64,
    pub commits: Vec<Replayed>,
    pub has_backlog: bool,
}

impl State {
    /// The last version of the source that the table has had.
    async fn replayed_through(&self, table: &Table, role: Role) -> Result<u64> {
        if role == Role::Successor {
            return Ok(self.header.version);
        }
        let stored = self.metadata(table, &[PARENT_POSITION]).await?;
        let ((), position) = table.decode_metadata::<(), ParentPosition>(stored.as_ref())?;
        Ok(position.map_or(0, |position| position.version))
    }
}

impl Writer {
    /// Commits a series. It fails with `overtaken` if the table has had some of the commits. It gives no receipts.
    pub(super) async fn commit_series(
        &mut self,
        table: &Table,
        mut state: State,
        series: &Series,
    ) -> Result<Committed> {
        if state.replayed_through(table, series.role).await? != series.after {
            self.state = Some(state);
            return Err(Error::new("overtaken", "another has read on in the source"));
        }
        let mut waiting = WaitingEntries::default();
        for (nth, replayed) in series.commits.iter().enumerate() {
            let is_last = nth + 1 == series.commits.len();
            let request = Request {
                submissions: &replayed.submissions,
                latest: Some(replayed.latest),
                has_backlog: series.has_backlog || !is_last,
                ..Request::default()
            };
            let schedule = match &replayed.schedule {
                Some(lines) => state.admit_schedule(table, lines).await?,
                None => None,
            };
            let receipts = vec![None; request.submissions.len()];
            let mut admitted = Admitted { receipts, advance: replayed.advance, schedule, retractions: None };
            let date = match series.role {
                // A child has commits of its own too, and dates never decrease.
                Role::Child => replayed.committed_at.max(state.header.committed_at),
                Role::Successor => replayed.committed_at,
            };
            state.prepare(table, &request, &admitted).await?;
            let applied = state.apply_and_seal(table, &request, &mut admitted, date)?;
            // A change of the schedule is checked against the stored rows, so nothing may be waiting then.
            let can_wait = series.commits.get(nth + 1).is_some_and(|next| next.schedule.is_none());
            self.append_in_series(table, &mut state, applied, &mut waiting, can_wait).await?;
        }
        let version = self.state.insert(state).header.version;
        Ok(Committed { version, receipts: Vec::new() })
    }

    /// Appends a commit after those that are `waiting`, or has it wait with them if it `can_wait` and stores no blocks.
    pub(super) async fn append_in_series(
        &mut self,
        table: &Table,
        state: &mut State,
        applied: Applied,
        waiting: &mut WaitingEntries,
        can_wait: bool,
    ) -> Result<()> {
        if can_wait && !applied.commit.is_checkpoint && waiting.can_take(&applied.entry) {
            waiting.push(applied.entry);
            state.record_commit(applied.commit, &sorted_by_end(&applied.final_rows));
            return Ok(());
        }
        waiting.append_to(table).await?;
        self.append(table, state, applied).await?;
        state.flush_checkpoint(table).await?;
        state.start_cleanup(table).await;
        Ok(())
    }
}
