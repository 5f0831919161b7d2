//! The handle of a table: creating, opening and dropping, and reading its commits.

use std::sync::Arc;

use retide_core::internal::Schedule;
use retide_core::{Outcome, Time};
use retide_formats::internal::{Schema, TimeReader};
use retide_store::log::{Entry, Topic, TopicInfo};

use crate::block_store::BlockStore;
use crate::clock::StoreClock;
use crate::commit::{Commit, CommitHeader};
use crate::definition::{Compiled, define, job_json, stored_job};
use crate::format::OpenedEntry;
use crate::format::envelope::Fault;
use crate::format::v1::Definition;
use crate::format::v1::keys::{DEFINITION, RESTORING};
use crate::format::v2::Packed;
use crate::post::WaitingPost;
use crate::spill::RunStore;
use crate::writer::Writer;
use crate::{Error, Job, Result, Store, format};

/// A table's topic, blocks and lease are all named by this and the table's name.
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
}

pub(crate) fn topic_name(name: &str) -> Result<String> {
    let starts_well = name.starts_with(|c: char| c.is_alphanumeric() || c == '_');
    let is_plain = name.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
    if !starts_well || !is_plain || name.len() > MAX_NAME_BYTES {
        let rule = "a table's name is up to 200 bytes of letters, digits, _ and, after the first, - and .";
        return Err(Error::new("invalid", format!("{rule}; {name:?} is not")));
    }
    Ok(format!("{PREFIX}{name}"))
}

/// Deletes the marker of an unfinished restore.
pub(crate) async fn end_restoring(records: &retide_store::Records) -> Result<()> {
    records.delete(RESTORING, Some(&[RESTORING, &[0]].concat())).await?;
    Ok(())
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
    pub async fn create(store: &Store, name: &str, job: &Job) -> Result<Self> {
        let topic = store.topic(&topic_name(name)?);
        let (job, schedule) = (stored_job(job)?, job.schedule.as_ref());
        let (definition, schedule) = define(&job, schedule)?;
        if topic.info().await?.is_none() {
            // A restore may have stopped before it appended anything.
            end_restoring(&store.records(topic.name())).await?;
            let committed_at = StoreClock::default().now(&topic).await?;
            let header = CommitHeader { version: 1, committed_at, ..CommitHeader::default() };
            let first = format::seal_entry(&mut Commit { header, ..Commit::default() }, Some(definition), usize::MAX);
            // A conflict means that another process has just created it, and the jobs are compared below.
            if let Err(error) = topic.append_after(0, &[first.bytes]).await
                && error.code() != "conflict"
            {
                return Err(error.into());
            }
        }
        let table = Self::open(store, name).await?;
        if !table.0.compiled.is_defined_by(&job) {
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
        let topic = store.topic(&topic_name(name)?);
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
        Self::new(store, block_store, definition)
    }

    pub(crate) fn new(store: &Store, block_store: BlockStore, definition: Definition) -> Result<Self> {
        let name = block_store.table.clone();
        Ok(Self(Arc::new(Inner {
            store: store.clone(),
            topic: store.topic(&topic_name(&name)?).pinned(block_store.topic_id),
            compiled: Compiled::new(definition, &name, store.tuning())?,
            name,
            run_store: RunStore::new(block_store.clone(), store.tuning()),
            block_store,
            clock: StoreClock::default(),
            writer: Default::default(),
            posts: Default::default(),
            decimal_commas: Default::default(),
        })))
    }

    /// The names of the store's tables, in order.
    pub async fn list(store: &Store) -> Result<Vec<String>> {
        Ok(store.topics().await?.iter().filter_map(|topic| topic.strip_prefix(PREFIX)).map(Into::into).collect())
    }

    /// Deletes a table, however damaged, and says whether it existed. Its archived segments stay where they are.
    pub async fn drop(store: &Store, name: &str) -> Result<bool> {
        let topic = store.topic(&topic_name(name)?);
        let records = store.records(topic.name());
        let info = topic.info().await?;
        let existed = topic.drop().await?;
        match info {
            Some(info) => BlockStore { records, topic_id: info.id, table: name.into() }.clear().await?,
            // An earlier drop may have been cut off, and left blocks behind.
            None => records.delete(&[], None).await?,
        }
        store.reclaim().await?;
        Ok(existed)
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
                Error::new("dropped", format!("table {:?} was dropped, or its store lost it", self.name()))
            }
            (_, Some(floor)) => self.trimmed(floor),
            _ => error.into(),
        }
    }

    pub(crate) fn trimmed(&self, floor: u64) -> Error {
        Error::new("trimmed", format!("the history of table {:?} through version {floor} was trimmed", self.name()))
    }

    pub(crate) fn open_entry(&self, entry: &Entry) -> Result<OpenedEntry> {
        open_entry(self.name(), entry)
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
