//! Replaces a table with a [replay](crate::replay) of itself, under other flags or without some advances.
//!
//! The new table is built in a topic that has no name, while the old one is still written to. Then `swap` appends a
//! **seal** to the old log, right after the last version that the new table has. That one append is the swap: no write
//! can follow it, and the [`Catalog`] takes it to mean that the names have moved. `handles` is about those who had the
//! old table open.
//!
//! The catalog lists a rebuild from its start (`pending`), so that the same call goes on after a crash.
//!
//! An [erasure](crate::erase) replaces a table by the same steps.

mod differences;
mod flags;
mod handles;
mod pending;
mod swap;

pub use differences::Differences;
pub use flags::with_changed_flags;
pub(crate) use handles::READ_ONLY;
pub(crate) use pending::{give_up, give_up_any_naming};
use retide_store::log::Topic;
pub(crate) use swap::Successor;

use crate::catalog::{Catalog, unnamed_topic};
use crate::definition::stored_job;
use crate::format::v1::Definition;
use crate::format::v2::lineage::{PARENT_POSITION, PendingRebuild, Stage};
use crate::replay::{Notify, Translator};
use crate::table::start_log;
use crate::{Error, Job, Notice, Result, Store, StoreFields, Table};

/// How often the new table catches up before the swap. Each pass takes what was written during the last, so that little
/// is left for the swap.
pub(crate) const PASSES: usize = 3;

/// What a rebuild changes. By default it changes nothing.
#[derive(Default)]
#[must_use]
pub struct Rebuild<'a> {
    job: Option<Job>,
    skipped: Vec<u64>,
    notify: Option<crate::source::Notify<'a>>,
}

impl<'a> Rebuild<'a> {
    /// With the table's own job, and all its advances.
    pub fn new() -> Self {
        Self::default()
    }

    /// The whole job of the new table. Start from a clone of [`Table::job`].
    pub fn job(self, job: Job) -> Self {
        Self { job: Some(job), ..self }
    }

    /// Leaves out the move of the watermark that this version made. It may be called several times.
    pub fn skip_advance(mut self, version: u64) -> Self {
        self.skipped.push(version);
        self
    }

    /// Calls `notify` with progress and warnings.
    pub fn on_notice(self, notify: impl FnMut(Notice<'_>) + Send + 'a) -> Self {
        Self { notify: Some(Box::new(notify)), ..self }
    }

    fn into_parts(mut self, table: &Table) -> Result<(Job, Vec<u64>, crate::source::Notify<'a>)> {
        let job = self.job.as_ref().unwrap_or(table.job());
        if job.schedule.is_some() {
            return Err(flags::schedule_is_kept());
        }
        let mut job = stored_job(job)?;
        job.store_fields = job.store_fields.or(table.job().store_fields);
        self.skipped.sort_unstable();
        self.skipped.dedup();
        Ok((job, self.skipped, self.notify.unwrap_or_else(|| Box::new(|_| {}))))
    }
}

impl Table {
    /// Replays the table's records into a new table, which then takes its name, and returns that. The old table stays
    /// as `keep_as`, and can only be read. Others may go on writing meanwhile.
    ///
    /// The new table has the same versions, source positions and idempotency keys. If the call is refused, nothing has
    /// changed. After a crash or an outage, the same call goes on.
    pub async fn rebuild(&self, rebuild: Rebuild<'_>, keep_as: &str) -> Result<Table> {
        let (job, skipped, mut notify) = rebuild.into_parts(self)?;
        // This handle may be of the table that an earlier try has replaced already.
        let old = Self::open(&self.0.store, self.name()).await?;
        if !old.is_result_of(&job, &skipped, keep_as).await? {
            self.check_not_rebuilt().await?;
            Box::pin(self.replace(&job, skipped.clone(), keep_as, &mut notify)).await?;
        }
        Catalog::load(&self.0.store).await?.save_swaps().await?;
        self.find_successor().await?;
        let new = self.newest();
        new.update_children().await?;
        for &version in &skipped {
            for warning in new.warnings_of_skip(version).await? {
                notify(Notice::Warning(&warning));
            }
        }
        Ok(new)
    }

    /// What to tell someone who has left out the advance of this version. Its number may differ in a parent or a child.
    async fn warnings_of_skip(&self, version: u64) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if let Some(parent) = self.parent().await? {
            let in_parent = self.parent_position_at(version).await?.version;
            let is_kept = parent.entry_at(in_parent).await.is_ok_and(|entry| entry.commit.advance.is_some());
            if in_parent != version && is_kept {
                let cause = format!("version {version} here was made of version {in_parent} of its parent");
                warnings.push(format!("{cause}, which keeps that advance; check that it is the one that you meant"));
            }
        }
        for (name, own) in self.versions_in_descendants(version).await? {
            warnings.push(format!("{name} has taken that advance too; rebuild it with --skip-advance {own}"));
        }
        Ok(warnings)
    }

    /// Whether this table is what such a rebuild has made.
    async fn is_result_of(&self, job: &Job, skipped: &[u64], keep_as: &str) -> Result<bool> {
        let kept = match Self::open(&self.0.store, keep_as).await {
            Err(error) if error.code() == "not-found" => return Ok(false),
            opened => opened?,
        };
        let seal = kept.seal().await?.filter(|seal| seal.successor == self.0.topic.name() && seal.skipped == skipped);
        if seal.is_some() && self.0.compiled.is_defined_by(job) {
            return Ok(true);
        }
        Err(Error::new(
            "exists",
            format!("table {keep_as:?} exists; drop it, or keep the old table under another name"),
        ))
    }

    async fn replace(&self, job: &Job, skipped: Vec<u64>, keep_as: &str, notify: Notify<'_>) -> Result<()> {
        let store = &self.0.store;
        let definition = self.check_rebuild(job, &skipped).await?;
        let wanted = PendingRebuild {
            source_id: self.0.block_store.topic_id,
            topic: unnamed_topic(),
            job: definition.job.clone(),
            skipped,
            keep_as: Some(keep_as.into()),
            stage: Stage::Replaying,
        };
        let pending = self.announce(wanted).await?;
        let topic = store.topic(&pending.topic);
        let build = async {
            let new = self.start_successor(store, &topic, definition).await?;
            if pending.stage == Stage::Replaying {
                let translator = Translator::for_successor(self, &new, &pending.skipped, true);
                for _ in 0..PASSES {
                    translator.replay_through(self.version().await?, notify).await?;
                }
                self.begin_swap(&pending).await?;
            }
            Ok::<_, Error>(new)
        };
        match build.await {
            Ok(new) => self.swap(&new, &pending).await,
            // Another process has finished the same rebuild.
            Err(error) if error.code() == "rebuilt" => Ok(()),
            Err(error) if error.is_transient() => Err(error),
            Err(error) => {
                give_up(store, self.name(), &pending.topic).await?;
                Err(error)
            }
        }
    }

    /// Refuses what can be seen to fail before any record is read, and returns the new table's definition.
    async fn check_rebuild(&self, job: &Job, skipped: &[u64]) -> Result<Definition> {
        if self.seal().await?.is_some() {
            return Err(self.read_only());
        }
        let definition = self.0.compiled.redefined(job)?;
        flags::check_change(self, &definition)?;
        if job.store_fields == Some(StoreFields::Used) {
            let children = self.children().await?;
            if let Some((child, _)) = children.first() {
                let cause = format!("the child {child:?} reads the whole records of table {:?}", self.name());
                return Err(Error::new("not-kept", format!("{cause}; keep those, or drop the child first")));
            }
        }
        let info = self.info().await?;
        if info.earliest_cursor() > 0 {
            let trimmed = self.trimmed(info.earliest_cursor());
            return Err(Error::new("trimmed", format!("{trimmed}, and a rebuild needs all of it; archive keeps it")));
        }
        for &version in skipped {
            if version == 0 || version > info.last_seq {
                return Err(self.no_version(version, info.last_seq));
            }
            if self.entry_at(version).await?.commit.advance.is_none() {
                let cause = format!("version {version} of table {:?} is no advance", self.name());
                return Err(Error::new("invalid", format!("{cause}; give the version that advance printed for it")));
            }
        }
        Ok(definition)
    }

    /// Opens the new table in `topic`, and first gives it this one's first version if it lacks that.
    pub(crate) async fn start_successor(&self, store: &Store, topic: &Topic, definition: Definition) -> Result<Table> {
        if topic.info().await?.is_none() {
            let mut first = self.entry_at(1).await?.commit;
            first.metadata.retain(|(key, _)| *key == PARENT_POSITION);
            start_log(store, topic, definition, first.header.committed_at, first.metadata).await?;
        }
        self.open_successor(store, topic).await
    }

    async fn open_successor(&self, store: &Store, topic: &Topic) -> Result<Table> {
        Self::open_topic(store, &self.name_of_successor(), topic.clone()).await
    }

    /// The name of the new table while it is being built. With this table's name, its commits would wake this table's
    /// children.
    pub(crate) fn name_of_successor(&self) -> String {
        format!("{} (rebuilding)", self.name())
    }
}
