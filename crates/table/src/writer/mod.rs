//! Commits: catch up, apply, append, and only then answer.

mod apply;
mod state;

use std::time::{Duration, Instant};

pub(crate) use apply::{COMMIT_WORK, Piece, Position, Submission};
pub(crate) use state::State;
pub use state::WORK_DIVISOR;

use retide_core::Time;
use retide_pipeline::internal::wall_clock;
use serde_bytes::ByteBuf;

use crate::commit::NoteKey;
use crate::envelope::{self, Kind};
use crate::{Error, Receipt, Result, Table, busy};

/// A writer that dies in its turn holds the others up this long.
const LEASE: Duration = Duration::from_secs(2);
const LEASE_POLL: Duration = Duration::from_millis(2);
/// Writers take turns for this long after they last saw a rival.
const WARY: Duration = Duration::from_secs(10);

/// What the writers of one process share.
#[derive(Default)]
pub(crate) struct Turn {
    /// It is taken out during a commit, so that a failure or a cancellation leaves none that is ahead of the log.
    state: Option<State>,
    rival_seen: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Request<'a> {
    pub submissions: &'a [Submission],
    pub advance: Option<Advance>,
    /// More is waiting, so checkpoints can be rarer.
    pub is_hurried: bool,
    /// It ends in a snapshot, even if that takes an empty commit.
    pub snapshots: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Advance {
    To(Time),
    /// With the wall clock, if no record has come for `--quiet-after`.
    IfQuiet,
}

/// The version, and for each submission what became of it.
pub(crate) type Answer = (u64, Vec<Result<Receipt>>);

impl Table {
    /// Moves the watermark, and gives the version. Rows that end `lateness` or more before `to` become final.
    /// [`Time::MAX`] makes all rows final, for good.
    pub async fn advance(&self, to: Time) -> Result<u64> {
        Ok(self.commit(&Request { advance: Some(Advance::To(to)), ..Request::default() }).await?.0)
    }

    /// Moves the watermark with the wall clock if the job has `quiet_after`, and no record has come for that long.
    pub async fn advance_if_quiet(&self) -> Result<()> {
        if self.0.compiled.plan.quiet_after.is_some() {
            self.commit(&Request { advance: Some(Advance::IfQuiet), ..Request::default() }).await?;
        }
        Ok(())
    }

    pub(crate) async fn commit(&self, request: &Request<'_>) -> Result<Answer> {
        self.commit_in(&mut *self.0.turn.lock().await, request).await
    }

    async fn current_state(&self, turn: &mut Turn) -> Result<State> {
        let Some(mut state) = turn.state.take() else { return State::recover(self).await };
        if state.catch_up(self).await? {
            turn.rival_seen = Some(Instant::now());
        }
        Ok(state)
    }

    /// The newest of the notes under these keys, with its version.
    pub(crate) async fn note(&self, keys: &[NoteKey]) -> Result<Option<(u64, ByteBuf)>> {
        let mut turn = self.0.turn.lock().await;
        let state = self.current_state(&mut turn).await?;
        turn.state.insert(state).note(self, keys).await
    }

    /// It only saves work: a writer that goes without is still safe.
    async fn take_lease(&self) -> Option<u64> {
        let (leases, began) = (self.0.store.leases(), Instant::now());
        while began.elapsed() < LEASE * 2 {
            match leases.acquire(self.0.topic.name(), "", LEASE).await.ok()? {
                Some(lease) => return Some(lease.token),
                None => tokio::time::sleep(LEASE_POLL).await,
            }
        }
        None
    }

    pub(crate) async fn commit_in(&self, turn: &mut Turn, request: &Request<'_>) -> Result<Answer> {
        loop {
            // Recovery may take longer than a lease lasts.
            if turn.state.is_none() {
                turn.state = Some(State::recover(self).await?);
            }
            let token =
                if turn.rival_seen.is_some_and(|seen| seen.elapsed() < WARY) { self.take_lease().await } else { None };
            let result = self.try_commit(turn, request).await;
            if token.is_some() && !result.as_ref().is_err_and(Error::is_transient) {
                let _ = self.0.store.leases().evict(self.0.topic.name(), token).await;
            }
            match result {
                Err(error) if error.code() == "conflict" => turn.rival_seen = Some(Instant::now()),
                result => return result,
            }
        }
    }

    async fn try_commit(&self, turn: &mut Turn, request: &Request<'_>) -> Result<Answer> {
        let mut state = self.current_state(turn).await?;
        let now = wall_clock().max(state.standing.committed_at);
        let admitted = match state.admit(self, request, now).await {
            Ok(admitted) => admitted,
            Err(error) => {
                turn.state = Some(state);
                return Err(error);
            }
        };
        let mut receipts = admitted.receipts;
        if receipts.iter().any(Option::is_none)
            || admitted.advance.is_some()
            || (request.snapshots && !state.is_at_checkpoint)
        {
            let is_long =
                request.submissions.iter().map(Submission::len).sum::<usize>() > 1000 || admitted.advance.is_some();
            let (commit, deltas, entry) = busy(is_long, || {
                let (commit, deltas) = state.apply(self, request, admitted.advance, now, &mut receipts);
                let entry = envelope::seal(Kind::Commit, &commit);
                (commit, deltas, entry)
            });
            let appended = self.0.topic.append_after(commit.standing.version - 1, &[entry]).await;
            appended.map_err(|error| self.log_error(error))?;
            state.absorb(commit, &deltas);
        }
        let answer = (state.standing.version, receipts.into_iter().flatten().collect());
        // The commit stands whatever becomes of this. Recovery files again what was not filed.
        match state.file(self, request).await {
            Ok(()) => turn.state = Some(state),
            Err(error) if request.snapshots => return Err(error),
            Err(_) => {}
        }
        Ok(answer)
    }
}
