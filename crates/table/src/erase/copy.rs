//! Makes the copy of one table that lacks the subject, and puts it in the table's place.

use futures_util::FutureExt;
use retide_core::internal::DeltaMode;

use super::scrub::{Effects, Scrubber};
use crate::catalog::{Catalog, unnamed_topic};
use crate::commit::{Commit, CommitHeader};
use crate::format::v2::lineage::{ERASURE, PendingRebuild, Stage};
use crate::rebuild::{PASSES, Successor, give_up};
use crate::replay::Notify;
use crate::snapshot::MAX_STARTS;
use crate::spill::{DAMAGED_RUN, as_damage};
use crate::writer::{Copier, State};
use crate::{Error, Keep, Notice, Result, Table, busy};

/// If the old table is archived, the copy is archived whenever it has taken this many more bytes.
const ARCHIVE_BYTES: u64 = 64 << 20;

/// A copy of a table without the subject, while it is being filled.
struct ScrubbedCopy<'a> {
    old: &'a Table,
    scrubber: &'a mut Scrubber,
    copier: Copier,
    /// The header of the last commit that was copied, as the old table has it.
    last: CommitHeader,
    /// The old table's state at that commit, which says what each record did. A table without ids needs none.
    judge: Option<State>,
    /// The version that is to record the erasure, once the old table has it.
    marked: Option<u64>,
    /// The size of the entries that were copied, and how much that was when the copy was last archived.
    bytes: u64,
    archived_bytes: u64,
    total_bytes: u64,
    notify: Notify<'a>,
}

impl ScrubbedCopy<'_> {
    async fn add(&mut self, mut commit: Commit) -> Result<()> {
        let version = commit.header.version;
        let mut effects = None;
        if let Some(judge) = &mut self.judge {
            judge.keep_to_budget_in_scratch().await?;
            judge.spill.effects = Some(Vec::new());
            judge.replay(self.old, &commit, DeltaMode::Finals).await?;
            judge.header = commit.header.clone();
            effects = judge.spill.effects.take();
        }
        let before = std::mem::replace(&mut self.last, commit.header.clone());
        let (expected, deltas) = busy(commit.header.entry_bytes > 1 << 16, || {
            self.scrubber.scrub(&mut commit, effects.as_deref().map_or(Effects::Unknown, Effects::Replayed))?;
            self.scrubber.results_for_others(&commit)
        })?;
        let record_work = commit.header.record_work(&before, deltas);
        let is_marked = self.marked == Some(version);
        if is_marked {
            commit.metadata.push((ERASURE, Vec::new()));
        }
        let results = self.copier.add(commit, record_work, is_marked).await?;
        let is_as_before = results == expected || !self.scrubber.subject.has_own_rows();
        if !is_as_before || self.copier.header().watermark != self.last.watermark {
            let cause = format!("without the key, version {version} of table {:?} would give", self.old.name());
            let remedy = "run retide table verify, and if that passes, report this as a fault of retide";
            return Err(Error::new(
                "damaged",
                format!("{cause} other keys other rows, so it stays as it is; {remedy}"),
            ));
        }
        Ok(())
    }

    /// Archives the copy as far as the old table is archived, so that the store need not hold the whole archive.
    async fn archive(&mut self) -> Result<()> {
        self.copier.flush().await?;
        self.archived_bytes = self.bytes;
        let old = self.old.info().await?;
        if let Some(archive) = old.archive {
            // A log always keeps its last entry.
            let through = old.floor.min(self.last.version - 1);
            self.copier.table.0.topic.archive(&archive.location, Keep::After(through)).await?;
        }
        Ok(())
    }
}

impl Successor for ScrubbedCopy<'_> {
    async fn catch_up(&mut self, version: u64) -> Result<()> {
        let mut commits = self.old.commits_after(&self.last, version);
        while let Some(commit) = commits.next().await? {
            self.bytes += commit.header.entry_bytes as u64;
            self.add(commit).boxed().await?;
            if self.bytes - self.archived_bytes >= ARCHIVE_BYTES {
                self.archive().await?;
            }
            let total_bytes = Some(self.total_bytes.max(self.bytes));
            (self.notify)(Notice::progress(self.last.summary.read(), self.bytes, total_bytes));
        }
        self.copier.flush().await
    }
}

impl Table {
    /// Replaces the table with a copy that lacks the scrubber's subject, and returns the version that records that.
    /// The old table is left for [`delete_replaced`](super::delete_replaced).
    pub(super) async fn replace_without(&self, scrubber: &mut Scrubber, notify: Notify<'_>) -> Result<u64> {
        let store = &self.0.store;
        for _ in 0..MAX_STARTS {
            let wanted = PendingRebuild {
                source_id: self.0.block_store.topic_id,
                topic: unnamed_topic(),
                job: String::new(),
                skipped: Vec::new(),
                keep_as: None,
                stage: Stage::Replaying,
            };
            let pending = self.announce(wanted).await?;
            let base = State::earliest(self).await?;
            let base_id = base.base();
            let error = match self.copy_and_swap(base, &pending, scrubber, notify).boxed().await {
                Ok(version) => return Catalog::load(store).await?.save_swaps().await.map(|()| version),
                Err(error) if error.is_transient() => return Err(error),
                Err(error) => error,
            };
            let was_given_up = self.still_pending(&mut Catalog::load(store).await?, &pending).err();
            give_up(store, self.name(), &pending.topic).await?;
            if let Some(error) = was_given_up {
                return Err(error);
            }
            // A writer may have deleted the runs of the snapshot that it started from, or trimmed the log after that.
            let is_overtaken =
                error.code() == "trimmed" || (error.code() == DAMAGED_RUN && self.is_replaced(base_id).await?);
            if !is_overtaken {
                return Err(as_damage(error));
            }
            scrubber.start_again();
        }
        Err(self.too_busy())
    }

    /// Fills the copy and seals the old table. `base` is the earliest state from which the log that is left goes on.
    async fn copy_and_swap(
        &self,
        mut base: State,
        pending: &PendingRebuild,
        scrubber: &mut Scrubber,
        notify: Notify<'_>,
    ) -> Result<u64> {
        let store = &self.0.store;
        let definition = self.0.compiled.definition.clone();
        let topic = store.topic(&pending.topic);
        let copier = if base.base().is_some() {
            self.copy_through_snapshot(&base, &topic, scrubber, notify).boxed().await?
        } else {
            base = self.replayed(base, 1).await?;
            Copier::from_start(self.start_successor(store, &topic, definition).await?).await?
        };
        let mut copy = ScrubbedCopy {
            old: self,
            scrubber,
            copier,
            last: base.header.clone(),
            judge: self.job().id.is_some().then_some(base),
            marked: None,
            bytes: 0,
            archived_bytes: 0,
            total_bytes: self.info().await?.appended_bytes,
            notify,
        };
        for _ in 0..PASSES {
            copy.catch_up(self.version().await?).await?;
            copy.archive().await?;
        }
        // The snapshot of this version takes a while, so it comes before the swap, which may hold writers up.
        let marked = self.add_empty_version().await?;
        copy.marked = Some(marked);
        copy.catch_up(marked).await?;
        self.begin_swap(pending).await?;
        self.seal_for(&mut copy, pending).await?;
        Ok(marked)
    }
}
