//! The handle of a table: creating, opening and dropping, and reading its commits.

use std::sync::{Arc, OnceLock};

use retide_core::internal::Schedule;
use retide_core::{Outcome, Time};
use retide_formats::internal::{Schema, TimeReader};
use retide_store::log::{ArchiveInfo, Entry, Topic, TopicInfo};

use crate::block_store::BlockStore;
use crate::catalog::Catalog;
use crate::children::Family;
use crate::clock::StoreClock;
use crate::commit::{Commit, CommitHeader, MetadataKey};
use crate::definition::{Compiled, define, job_json, stored_job};
use crate::format::OpenedEntry;
use crate::format::envelope::Fault;
use crate::format::v1::Definition;
use crate::format::v1::keys::{DEFINITION, RESTORING};
use crate::format::v2::Packed;
use crate::post::WaitingPost;
use crate::replay::Notify;
use crate::spill::RunStore;
use crate::writer::Writer;
use crate::{Error, Job, Result, Store, format};

/// A table's topic, blocks and lease all have one name, which starts with this. The [`Catalog`] gives the rest.
pub(crate) const PREFIX: &str = "table:";
const MAX_NAME_BYTES: usize = 200;

/// A table. Clones are cheap, and share one engine, which is loaded by the first write.
///
/// Any number of handles and processes may write to one table. Each commit names the version that it follows,
/// and a writer that loses the race catches up and tries again.
#[derive(Clone)]
pub struct Table(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub name: String,
    pub store: Store,
    pub topic: Topic,
    pub block_store: BlockStore,
    pub run_store: RunStore,
    pub compiled: Compiled,
    pub clock: StoreClock,
    pub writer: tokio::sync::Mutex<Writer>,
    pub posts: parking_lot::Mutex<Vec<WaitingPost>>,
    /// The decimal marks that are known to be stored.
    pub decimal_commas: parking_lot::Mutex<crate::decimal_marks::DecimalCommas>,
    pub family: Family,
    /// The table that has taken its name, once a rebuild is known to have replaced it.
    pub successor: OnceLock<Table>,
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    let starts_well = name.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if !starts_well || !is_plain || name.len() > MAX_NAME_BYTES {
        let rule = "a table's name is up to 200 bytes of letters, digits, _ and, after the first, - and .";
        return Err(Error::new("invalid", format!("{rule}; {name:?} is not")));
    }
    Ok(())
}

/// Deletes the marker of an unfinished restore.
pub(crate) async fn end_restoring(records: &retide_store::Records) -> Result<()> {
    records.delete(RESTORING, Some(&[RESTORING, &[0]].concat())).await?;
    Ok(())
}

/// Appends a table's first entry, unless another process has just done so.
pub(crate) async fn start_log(
    store: &Store,
    topic: &Topic,
    definition: Definition,
    committed_at: Time,
    metadata: Vec<(MetadataKey, Vec<u8>)>,
) -> Result<()> {
    // A restore may have stopped before it appended anything.
    end_restoring(&store.records(topic.name())).await?;
    let header = CommitHeader { version: 1, committed_at, ..CommitHeader::default() };
    let first = format::seal_entry(&mut Commit { header, metadata, ..Commit::default() }, Some(definition), usize::MAX);
    match topic.append_after(0, &[first.bytes]).await {
        Err(error) if error.code() != "conflict" => Err(error.into()),
        _ => Ok(()),
    }
}

/// Deletes a table's log and blocks, and says whether it had a log.
async fn delete_storage(store: &Store, topic: &Topic) -> Result<bool> {
    let records = store.records(topic.name());
    let info = topic.info().await?;
    let existed = topic.drop().await?;
    match info {
        Some(info) => BlockStore { records, topic_id: info.id, table: topic.name().into() }.clear().await?,
        // An earlier drop may have been cut off, and left blocks behind.
        None => records.delete(&[], None).await?,
    }
    Ok(existed)
}

/// Deletes a table's archive, and then its log and blocks. If the table records no archive, segments are looked for at
/// the location of `likely`, since it may have written some there before it could record that.
pub(crate) async fn delete_with_archive(store: &Store, topic: &str, likely: Option<&ArchiveInfo>) -> Result<()> {
    let topic = store.topic(topic);
    if let Some(archive) = topic.info().await?.and_then(|info| info.archive).as_ref().or(likely) {
        topic.delete_segments(&archive.location).await?;
    }
    delete_storage(store, &topic).await.map(drop)
}

fn open_entry(name: &str, entry: &Entry) -> Result<OpenedEntry> {
    format::open_entry(entry.seq, &entry.payload).map_err(|fault| entry_fault(name, entry.seq, fault))
}

fn entry_fault(name: &str, version: u64, fault: Fault) -> Error {
    fault.of(format_args!("version {version} in the log of table {name:?}"), "restore the table from a backup")
}

impl Table {
    /// Creates a table, or opens it if it has the same job. The job's `emit` and `output_format` are left out.
    /// Its `schedule` is not part of [`Table::job`], since it can change: see [`Table::schedule`].
    ///
    /// With `from_table`, the table is a child of that one, and has read all its records when this returns.
    pub async fn create(store: &Store, name: &str, job: &Job) -> Result<Self> {
        Self::create_with_notices(store, name, job, &mut |_| {}).await
    }

    /// For the command and Python: [`Self::create`], with the progress and the warnings of a backfill.
    #[doc(hidden)]
    pub async fn create_with_notices(store: &Store, name: &str, job: &Job, notify: Notify<'_>) -> Result<Self> {
        let topic = Catalog::load(store).await?.topic_for_new_table(name)?;
        if let Some(parent) = &job.from_table {
            return Box::pin(Self::open(store, parent).await?.create_child(name, topic, job, notify)).await;
        }
        let schedule = job.schedule.as_ref();
        let job = stored_job(job)?;
        let (definition, schedule) = define(&job, schedule)?;
        if topic.info().await?.is_none() {
            let committed_at = StoreClock::default().now(&topic).await?;
            start_log(store, &topic, definition, committed_at, Vec::new()).await?;
        }
        Self::open_as_defined(store, name, &job, schedule).await
    }

    pub(crate) async fn open_as_defined(
        store: &Store,
        name: &str,
        job: &Job,
        schedule: Option<Schedule>,
    ) -> Result<Self> {
        let table = Self::open(store, name).await?;
        if !table.0.compiled.is_defined_by(job) {
            let held = job_json(table.job());
            return Err(Error::new(
                "exists",
                format!("table {name:?} exists with other flags, {held}; drop it, or use another name"),
            ));
        }
        if let Some(lines) = schedule {
            table.ensure_schedule(&lines).await?;
        }
        Ok(table)
    }

    /// Opens a table. It reads only the definition.
    pub async fn open(store: &Store, name: &str) -> Result<Self> {
        Self::open_topic(store, name, Catalog::load(store).await?.topic_of(name)?).await
    }

    pub(crate) async fn open_topic(store: &Store, name: &str, topic: Topic) -> Result<Self> {
        let missing = || Error::new("not-found", format!("there is no table {name:?}; retide table create makes one"));
        let info = topic.info().await?.ok_or_else(missing)?;
        let block_store = BlockStore { records: store.records(topic.name()), topic_id: info.id, table: name.into() };
        let copy = block_store.get_if_intact(DEFINITION, &[]).await;
        // A table whose blocks were evicted opens from its log, so that it can be repaired.
        let is_evicted = copy.as_ref().is_err_and(|error| error.code() == "evicted");
        let copy = if is_evicted { None } else { copy? };
        let definition = match copy {
            Some(definition) => definition,
            None if is_evicted && info.earliest_cursor() > 0 => return Err(crate::eviction::beyond_repair(name)),
            None if !is_evicted && block_store.records.get(RESTORING).await?.is_some() => {
                return Err(Error::new(
                    "restoring",
                    format!("table {name:?} is not all restored; restore it again, or drop it"),
                ));
            }
            None => {
                let first = topic.read(0, 1).await?.pop().ok_or_else(missing)?;
                let definition = open_entry(name, &first)?.definition;
                let definition = definition.ok_or_else(|| entry_fault(name, 1, Fault::Damaged))?;
                // The copy only spares the next reader a trip to the archive, and a reader may have no right to write.
                if let Err(error) = block_store.put_definition(&definition).await {
                    tracing::debug!(table = name, %error, "the copy of the definition could not be stored");
                }
                definition
            }
        };
        Self::new(store, &topic, block_store, definition)
    }

    pub(crate) fn new(store: &Store, topic: &Topic, block_store: BlockStore, definition: Definition) -> Result<Self> {
        let name = block_store.table.clone();
        Ok(Self(Arc::new(Inner {
            store: store.clone(),
            topic: topic.pinned(block_store.topic_id),
            compiled: Compiled::new(definition, &name, store.tuning())?,
            name,
            run_store: RunStore::new(block_store.clone(), store.tuning()),
            block_store,
            clock: StoreClock::default(),
            writer: Default::default(),
            posts: Default::default(),
            decimal_commas: Default::default(),
            family: Family::default(),
            successor: OnceLock::new(),
        })))
    }

    /// The names of the store's tables, in order.
    pub async fn list(store: &Store) -> Result<Vec<String>> {
        let topics = store.topics().await?;
        Ok(Catalog::load(store).await?.names_of(&topics))
    }

    /// Deletes a table, however damaged, and says whether it existed. Its archived segments stay where they are.
    ///
    /// Its children keep their rows. A rebuild of the table that has not finished is given up, and so is one that was
    /// to keep the old table under this name.
    pub async fn drop(store: &Store, name: &str) -> Result<bool> {
        let mut catalog = Catalog::load(store).await?;
        // The seal of an old table may be all that says where its name has gone.
        catalog.save_swaps().await?;
        let topic = catalog.topic_of(name)?;
        // A table that cannot be opened stays in its parent's list, where a name without a table does no harm.
        let parent = Self::open(store, name).await.ok().and_then(|table| table.job().from_table.clone());
        let existed = delete_storage(store, &topic).await?;
        crate::connectors::ConnectorReports::new(store, name).clear().await?;
        if let Some(parent) = parent {
            crate::children::unlist(store, &parent, name).await?;
        }
        let was_rebuilding = crate::rebuild::give_up_any_naming(store, name).await?;
        if let Err(error) = crate::erase::delete_replaced(store).await {
            tracing::warn!(%error, "a table that an erasure has replaced could not be deleted; run the erasure again");
        }
        store.reclaim().await?;
        Ok(existed || was_rebuilding)
    }

    /// The table's name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What it computes.
    pub fn job(&self) -> &Job {
        &self.0.compiled.job
    }

    /// Reads a time as the table's records have them: a timestamp, in its zone if it names none, or ticks.
    /// `name` is for the message.
    pub fn parse_time(&self, name: &str, text: &str) -> Result<Time> {
        Ok(TimeReader::argument(name, text, self.schema().time_formatter.zone())?)
    }

    #[doc(hidden)]
    pub fn schema(&self) -> &Schema {
        &self.0.compiled.plan.schema
    }

    /// The version of the last commit. The first, which creates the table, is 1.
    pub async fn version(&self) -> Result<u64> {
        Ok(self.info().await?.last_seq)
    }

    pub(crate) async fn info(&self) -> Result<TopicInfo> {
        Ok(self.0.topic.info().await.map_err(|error| self.log_error(error))?.unwrap_or_default())
    }

    pub(crate) fn log_error(&self, error: retide_store::Error) -> Error {
        match (error.code(), error.floor()) {
            ("dropped", _) => {
                let cause = "was dropped, or an erasure has replaced it, or its store lost it";
                Error::new("dropped", format!("table {:?} {cause}", self.name()))
            }
            (_, Some(floor)) => self.trimmed(floor),
            _ => error.into(),
        }
    }

    pub(crate) fn trimmed(&self, floor: u64) -> Error {
        Error::new("trimmed", format!("the history of table {:?} through version {floor} was trimmed", self.name()))
    }

    pub(crate) fn open_entry(&self, entry: &Entry) -> Result<OpenedEntry> {
        let opened = open_entry(self.name(), entry)?;
        self.check_seal(&opened.commit)?;
        Ok(opened)
    }

    pub(crate) fn entry_fault(&self, version: u64, fault: Fault) -> Error {
        entry_fault(self.name(), version, fault)
    }

    pub(crate) fn malformed(&self, version: u64) -> Error {
        entry_fault(self.name(), version, Fault::Damaged)
    }

    /// The lines that a commit added to the schedule, if it added any.
    pub(crate) fn schedule_changes(&self, commit: &Commit) -> Result<Option<Schedule>> {
        let decode = |packed: &Packed| postcard::from_bytes(&packed.unpack()?).ok();
        commit
            .schedule
            .as_ref()
            .map(|packed| decode(packed).ok_or_else(|| self.malformed(commit.header.version)))
            .transpose()
    }

    /// A commit's version of the changelog, in which rows still have their hidden values.
    pub(crate) fn outcome(&self, commit: &Commit) -> Result<Outcome> {
        commit.outcome().ok_or_else(|| self.malformed(commit.header.version))
    }
}

impl std::fmt::Debug for Table {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Table").field(&self.0.store).field(&self.0.name).finish()
    }
}
