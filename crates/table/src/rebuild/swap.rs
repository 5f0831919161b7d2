//! Seals the old table at a version that the new one has, however busy its writers are.

use std::time::{Duration, Instant};

use crate::catalog::Catalog;
use crate::commit::{Commit, CommitHeader, MetadataKey};
use crate::format::v2::lineage::{PendingRebuild, SEAL, Seal, Stage};
use crate::format::v2::positions;
use crate::replay::Translator;
use crate::writer::{COMMIT_WORK, LEASE};
use crate::{Error, Result, Table, format};

/// How often the writers are told again to take turns. One that has just started has not noticed the last time.
const REMINDER: Duration = Duration::from_millis(500);

impl Table {
    /// Marks a rebuild as one that can no longer be given up.
    pub(super) async fn begin_swap(&self, pending: &PendingRebuild) -> Result<()> {
        loop {
            let mut catalog = Catalog::load(&self.0.store).await?;
            if catalog.topic_of(self.name())?.name() == pending.topic {
                return Err(self.rebuilt());
            }
            if catalog.topic_of(&pending.keep_as)?.info().await?.is_some() {
                return Err(Error::new("exists", format!("a table {:?} was created meanwhile", pending.keep_as)));
            }
            let listed = catalog.names.rebuilds.get_mut(self.name());
            let Some(listed) = listed.filter(|listed| listed.topic == pending.topic && listed.stage != Stage::GivenUp)
            else {
                let message =
                    format!("this rebuild of table {:?} was given up, or another took its place", self.name());
                return Err(Error::new("conflict", message));
            };
            listed.stage = Stage::Swapping;
            if catalog.save().await? {
                return Ok(());
            }
        }
    }

    /// Replays the last commits into `new`, and seals this table.
    ///
    /// A writer that never pauses would always be first. Writers wait for the lease once they have seen another commit,
    /// so after a lost race this takes the lease, and adds an empty version for them to see.
    pub(super) async fn swap(&self, new: &Table, pending: &PendingRebuild) -> Result<()> {
        let seal =
            Seal { name: self.name().into(), successor: pending.topic.clone(), skipped: pending.skipped.clone() };
        // There is no way back, so the new table refuses the records that it cannot read.
        let translator = Translator::for_successor(self, new, &pending.skipped, false);
        let mut lease = None;
        let mut reminded: Option<Instant> = None;
        let mut has_lost = false;
        let attempts = async {
            loop {
                if has_lost {
                    lease = self.seize_lease().await;
                    if reminded.is_none_or(|reminded| reminded.elapsed() >= REMINDER) {
                        while !self.append_empty(self.version().await?, Vec::new()).await? {}
                        reminded = Some(Instant::now());
                    }
                }
                let last = self.version().await?;
                translator.replay_through(last, &mut |_| {}).await?;
                if self.append_empty(last, vec![(SEAL, positions::encode(&(), &seal))]).await? {
                    return Ok::<_, Error>(());
                }
                has_lost = true;
            }
        };
        let result = attempts.await;
        if let Some(token) = lease {
            self.release_lease(token).await;
        }
        new.finish_cleanup().await;
        match result {
            // Another process has finished the same rebuild.
            Err(error) if error.code() == "rebuilt" => Ok(()),
            result => result,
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
