//! Seals the old table at a version that the new one has, however busy its writers are.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::catalog::Catalog;
use crate::commit::{Commit, CommitHeader, MetadataKey};
use crate::format::v2::lineage::{PendingRebuild, SEAL, Seal, Stage};
use crate::format::v2::positions;
use crate::replay::Translator;
use crate::writer::{COMMIT_WORK, LEASE};
use crate::{Error, Result, Table, format};

/// How often a swap that keeps losing adds another empty version, which makes the writers take turns by the lease. A
/// writer that has just started has not seen the earlier ones.
const REMINDER: Duration = Duration::from_millis(500);

/// Fills the table that is to take another's place.
pub(crate) trait Successor: Send {
    /// Gives it the old table's commits through a version.
    fn catch_up(&mut self, version: u64) -> impl Future<Output = Result<()>> + Send;
}

impl Successor for Arc<Translator> {
    async fn catch_up(&mut self, version: u64) -> Result<()> {
        self.replay_through(version, &mut |_| {}).await
    }
}

impl Table {
    /// The catalog's entry for a rebuild or an erasure. It fails if that has been finished or given up.
    pub(crate) fn still_pending<'a>(
        &self,
        catalog: &'a mut Catalog,
        pending: &PendingRebuild,
    ) -> Result<&'a mut PendingRebuild> {
        if catalog.topic_of(self.name())?.name() == pending.topic {
            return Err(self.rebuilt());
        }
        let listed = catalog.names.rebuilds.get_mut(self.name());
        let is_live = |listed: &&mut PendingRebuild| {
            listed.topic == pending.topic && matches!(listed.stage, Stage::Replaying | Stage::Swapping)
        };
        listed.filter(is_live).ok_or_else(|| {
            let work = if pending.keep_as.is_some() { "rebuild" } else { "erasure" };
            let cause = format!("this {work} of table {:?} was given up, or another took its place", self.name());
            Error::new("conflict", cause)
        })
    }

    /// Records that this table may be sealed from now on.
    pub(crate) async fn begin_swap(&self, pending: &PendingRebuild) -> Result<()> {
        loop {
            let mut catalog = Catalog::load(&self.0.store).await?;
            self.still_pending(&mut catalog, pending)?.stage = Stage::Swapping;
            if let Some(kept) = &pending.keep_as
                && catalog.topic_of(kept)?.info().await?.is_some()
            {
                return Err(Error::new("exists", format!("a table {kept:?} was created meanwhile")));
            }
            if catalog.save().await? {
                return Ok(());
            }
        }
    }

    /// Replays the last commits into the `new` table of a rebuild, and seals this one.
    pub(super) async fn swap(&self, new: &Table, pending: &PendingRebuild) -> Result<()> {
        // There is no way back, so the new table refuses the records that it cannot read.
        let mut translator = Translator::for_successor(self, new, &pending.skipped, false);
        let result = self.seal_for(&mut translator, pending).await;
        new.finish_cleanup().await;
        match result {
            // Another process has finished the same rebuild.
            Err(error) if error.code() == "rebuilt" => Ok(()),
            result => result,
        }
    }

    /// Gives the successor the last commits, and seals this table.
    ///
    /// A writer that never pauses would always be first. Writers wait for the lease once they have seen another commit,
    /// so after a lost race this takes the lease, and adds an empty version for them to see.
    pub(crate) async fn seal_for(&self, successor: &mut impl Successor, pending: &PendingRebuild) -> Result<()> {
        let seal =
            Seal { name: self.name().into(), successor: pending.topic.clone(), skipped: pending.skipped.clone() };
        let mut lease = None;
        let mut reminded: Option<Instant> = None;
        let mut has_lost = false;
        let attempts = async {
            loop {
                if has_lost {
                    lease = self.seize_lease().await;
                    if reminded.is_none_or(|reminded| reminded.elapsed() >= REMINDER) {
                        self.add_empty_version().await?;
                        reminded = Some(Instant::now());
                    }
                }
                let last = self.version().await?;
                // Whoever gives it up after this check also adds a version, which keeps the seal out.
                self.still_pending(&mut Catalog::load(&self.0.store).await?, pending)?;
                successor.catch_up(last).await?;
                if self.append_empty(last, vec![(SEAL, positions::encode(&(), &seal))]).await? {
                    return Ok(());
                }
                has_lost = true;
            }
        };
        let result = attempts.await;
        if let Some(token) = lease {
            self.release_lease(token).await;
        }
        result
    }

    /// Appends an empty version, so that a seal which another process is about to append loses the race. It returns
    /// false if the table has been sealed or dropped already.
    pub(super) async fn fence(&self) -> Result<bool> {
        match self.add_empty_version().await {
            Err(error) if matches!(error.code(), "rebuilt" | "dropped") => Ok(false),
            added => added.map(|_| true),
        }
    }

    /// Appends a version that changes no row, and returns it.
    pub(crate) async fn add_empty_version(&self) -> Result<u64> {
        loop {
            let last = self.version().await?;
            if self.append_empty(last, Vec::new()).await? {
                return Ok(last + 1);
            }
        }
    }

    /// Takes the writers' lease from whoever holds it. It only saves tries, so the swap can do without.
    async fn seize_lease(&self) -> Option<u64> {
        let lease = self.0.store.leases().register(self.0.topic.name(), "", LEASE).await;
        let log = |error: &_| tracing::debug!(table = self.name(), %error, "the lease could not be taken");
        lease.inspect_err(log).ok().map(|lease| lease.token)
    }

    /// Appends a version that changes no row after the version `last`, and says whether that was still the last.
    /// It needs no engine.
    async fn append_empty(&self, last: u64, metadata: Vec<(MetadataKey, Vec<u8>)>) -> Result<bool> {
        let before = self.entry_at(last).await?.commit.header;
        let committed_at = self.time_of_next_commit(&before).await?;
        let mut commit = Commit {
            previous: before.digest,
            header: CommitHeader { version: last + 1, committed_at, work: before.work + COMMIT_WORK, ..before },
            latest: self.0.compiled.plan.latest_time(committed_at),
            metadata,
            ..Commit::default()
        };
        match self.append(format::seal_entry(&mut commit, None, usize::MAX)).await {
            Err(error) if error.code() == "conflict" => Ok(false),
            result => result.map(|()| true),
        }
    }
}
