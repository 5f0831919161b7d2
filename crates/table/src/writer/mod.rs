//! The one way that a table is written.
//!
//! To commit, a writer catches up with the log (`recover`), answers what needs no commit (`admit`), loads the ids that
//! the rest names (`state`), runs it through the engine (`apply`), and appends one entry that names the version before
//! it. Only then does it answer.
//!
//! Between applying and appending, the engine is ahead of the log. So if the append fails, or another writer was first,
//! the engine is thrown away, and recovered from the store.

mod admit;
mod apply;
mod copier;
mod encoder;
mod recover;
mod request;
mod reschedule;
mod retractions;
mod series;
mod state;
mod steps;
mod submission;
mod verdicts;

use std::time::{Duration, Instant};

use admit::Admitted;
pub(crate) use apply::{COMMIT_WORK, LISTED_CHARACTERS};
pub(crate) use copier::{Copier, Results};
pub(crate) use encoder::GroupEncoder;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub(crate) use recover::Rewrite;
pub(crate) use request::{Advance, Request};
use retide_core::{Row, Time};
pub(crate) use retractions::{Retractions, Target};
pub(crate) use series::{Replayed, Series};
pub(crate) use state::State;
pub(crate) use submission::{EncodedSlice, Idempotency, PositionUpdate, RecordSlice, Submission};

use crate::commit::{Commit, Metadata, MetadataKey, sorted_by_end};
use crate::format::SealedEntry;
use crate::log::LogEnd;
use crate::rebuild::READ_ONLY;
use crate::spill::{DamagedRuns, as_damage};
use crate::{Error, Receipt, Result, Table, busy, format};

/// A writer that dies while it holds the lease holds the others up this long.
pub(crate) const LEASE: Duration = Duration::from_secs(2);
const LEASE_POLL: Duration = Duration::from_millis(2);
/// After a writer has seen another commit, it takes the lease for each of its own commits for this long.
const CONTENTION: Duration = Duration::from_secs(10);

/// What the handles of one table in one process share.
#[derive(Default)]
pub(crate) struct Writer {
    /// It is taken out during a commit, so that a failure or a cancellation leaves no engine that is ahead of the log.
    state: Option<State>,
    /// When it last saw that another writer had committed.
    other_writer_seen: Option<Instant>,
    /// How the log ended when the state was last found to be current, if its last entry is too large to read again.
    log_end: Option<LogEnd>,
    /// When it was last asked to commit.
    last_used: Option<Instant>,
}

/// The answer to a request.
pub(crate) struct Committed {
    /// The table's version after it.
    pub version: u64,
    /// What became of each submission.
    pub receipts: Vec<Result<Receipt>>,
}

impl Table {
    /// Moves the watermark with the wall clock if the job has `quiet_after`, and no record has come for that long.
    pub async fn advance_if_quiet(&self) -> Result<()> {
        let advance = |table: Table| async move {
            if table.0.compiled.plan.quiet_after.is_some() {
                table.commit(&Request { advance: Some(Advance::IfQuiet), ..Request::default() }).await?;
            }
            Ok(())
        };
        match self.through_rebuilds(advance).await {
            Err(error) if error.code() == READ_ONLY => Ok(()),
            result => result,
        }
    }

    /// The body of an `async fn` is compiled by each crate that awaits it, at that crate's level of optimisation. This
    /// one is large and on every record's path, so it is boxed here, and compiled once for speed.
    #[inline(never)]
    pub(crate) fn commit<'a>(&'a self, request: &'a Request<'_>) -> BoxFuture<'a, Result<Committed>> {
        async move { self.0.writer.lock().await.commit(self, request).await }.boxed()
    }

    /// The newest metadata under any of these keys.
    pub(crate) async fn metadata(&self, keys: &[MetadataKey]) -> Result<Option<Metadata>> {
        self.through_rebuilds(|table| async move {
            let mut writer = table.0.writer.lock().await;
            let state = Box::pin(writer.take_current_state(&table)).await?;
            writer.state.insert(state).metadata(&table, keys).await
        })
        .await
    }

    /// For the server: frees the engine if nothing has been written for this long. The next write loads it again.
    #[doc(hidden)]
    pub fn unload_if_idle(&self, idle: Duration) {
        if let Ok(mut writer) = self.0.writer.try_lock()
            && writer.last_used.is_none_or(|used| used.elapsed() >= idle)
        {
            writer.state = None;
        }
        for child in self.open_children() {
            child.unload_if_idle(idle);
        }
    }

    /// Waits until the snapshots and runs that the last commits made needless have been deleted.
    pub(crate) async fn finish_cleanup(&self) {
        if let Some(state) = &mut self.0.writer.lock().await.state {
            state.finish_cleanup(self).await;
        }
    }

    /// Waits for the writers' lease, and returns its token. It only saves work: a writer without it is still safe.
    async fn take_lease(&self) -> Option<u64> {
        let began = Instant::now();
        while began.elapsed() < LEASE * 2 {
            match self.0.store.leases().acquire(self.0.topic.name(), "", LEASE).await {
                Ok(Some(lease)) => return Some(lease.token),
                Ok(None) => tokio::time::sleep(LEASE_POLL).await,
                Err(error) => {
                    tracing::debug!(table = self.name(), %error, "the lease could not be taken");
                    return None;
                }
            }
        }
        None
    }

    pub(crate) async fn release_lease(&self, token: u64) {
        if let Err(error) = self.0.store.leases().evict(self.0.topic.name(), Some(token)).await {
            tracing::debug!(table = self.name(), %error, "the lease could not be released, and is left to expire");
        }
    }
}

impl Writer {
    /// Commits a request, and tries again for as long as other writers come first.
    pub async fn commit(&mut self, table: &Table, request: &Request<'_>) -> Result<Committed> {
        self.last_used = Some(Instant::now());
        let mut damaged_runs = DamagedRuns::default();
        loop {
            // Recovery comes before the lease, since it may take longer than a lease lasts.
            if self.state.is_none() {
                self.state = Some(self.take_current_state(table).await?);
            }
            let is_contended = self.other_writer_seen.is_some_and(|seen| seen.elapsed() < CONTENTION);
            let lease = if is_contended { table.take_lease().await } else { None };
            let result = self.try_commit(table, request).await;
            // If the store is unreachable, releasing the lease would only wait for it again.
            if let Some(token) = lease.filter(|_| !result.as_ref().is_err_and(Error::is_transient)) {
                table.release_lease(token).await;
            }
            match result {
                Err(error) if error.code() == "conflict" => self.other_writer_seen = Some(Instant::now()),
                // The state is gone, and its recovery does without that run.
                Err(error) if damaged_runs.allow_another_try(&error) => {}
                result => return result.map_err(as_damage),
            }
        }
    }

    async fn take_current_state(&mut self, table: &Table) -> Result<State> {
        let known_end = self.log_end.take();
        let state = match self.state.take() {
            None => State::recover(table).await?,
            Some(mut state) => {
                if let Some(end) = known_end.filter(|end| end.version == state.header.version)
                    && end == LogEnd::of(&table.info().await?)
                {
                    self.log_end = known_end;
                    return Ok(state);
                }
                if state.catch_up(table).await? {
                    self.other_writer_seen = Some(Instant::now());
                }
                state
            }
        };
        self.log_end = LogEnd::after(table, &state.header).await;
        Ok(state)
    }

    async fn try_commit(&mut self, table: &Table, request: &Request<'_>) -> Result<Committed> {
        let mut state = self.take_current_state(table).await?;
        if state.is_sealed {
            self.state = Some(state);
            return Err(table.read_only());
        }
        if let Some(series) = request.series {
            return self.commit_series(table, state, series).await;
        }
        let now = table.time_of_next_commit(&state.header).await?;
        let mut admitted = match state.admit(table, request, now).await {
            Ok(admitted) => admitted,
            Err(error) => {
                self.state = Some(state);
                return Err(error);
            }
        };
        if let Some(matches) = request.matches {
            admitted.retractions = matches.lock().await.retractions_at(&state).await?;
        }
        // `--quiet-after` measures silence from the last commit's date. If that is in the future, an empty commit with
        // the right date comes first.
        let mends_date = request.advance.is_some() && now < state.header.committed_at;
        if admitted.needs_commit() || mends_date || (request.needs_snapshot && !state.is_at_snapshot()) {
            state.prepare(table, request, &admitted).await?;
            let applied = state.apply_and_seal(table, request, &mut admitted, now)?;
            self.append(table, &mut state, applied).await?;
        }
        let version = state.header.version;
        match state.flush_checkpoint(table).await {
            Ok(()) => self.state.insert(state).start_cleanup(table).await,
            Err(error) if request.needs_snapshot => return Err(error),
            // The commit stands all the same. The state is dropped, and its recovery flushes what is missing.
            Err(error) => tracing::warn!(table = table.name(), version, %error, "a checkpoint could not be stored"),
        }
        Ok(Committed { version, receipts: admitted.receipts.into_iter().flatten().collect() })
    }

    /// Appends a commit that the engine has had, after the snapshot that it names.
    async fn append(&mut self, table: &Table, state: &mut State, applied: Applied) -> Result<()> {
        let Applied { commit, final_rows, entry } = applied;
        if let Some(random) = commit.snapshot {
            state.check_base(table).await?;
            state.put_snapshot(table, &commit.header, random, commit.header.version).await?;
        }
        let may_have_orphans = entry.overflow.is_some() || commit.is_checkpoint;
        table.append(entry).await?;
        table.wake_children();
        self.log_end = LogEnd::after(table, &commit.header).await;
        if may_have_orphans && let Err(error) = table.settle_overflows(commit.header.version).await {
            tracing::debug!(table = table.name(), %error, "orphaned blocks are left for the next checkpoint");
        }
        state.record_commit(commit, &sorted_by_end(&final_rows));
        Ok(())
    }
}

/// A commit that the engine has had, and the log has not.
struct Applied {
    commit: Commit,
    /// The rows that it made final, sorted by key and start.
    final_rows: Vec<Row>,
    entry: SealedEntry,
}

impl State {
    fn apply_and_seal(
        &mut self,
        table: &Table,
        request: &Request<'_>,
        admitted: &mut Admitted,
        now: Time,
    ) -> Result<Applied> {
        let is_long = request.records() > 1000 || admitted.is_bulk();
        busy(is_long, || {
            let (mut commit, final_rows) = self.apply(table, request, admitted, now)?;
            let entry = format::seal_entry(&mut commit, None, table.0.compiled.tuning.max_entry_bytes);
            Ok(Applied { commit, final_rows, entry })
        })
    }
}
