//! Tables that read the records of another. A **child** is a [replay](crate::replay) of its **parent** that never ends.
//!
//! A child's job names its parent, and each of its commits stores how far it has read. The store also lists the
//! children of each name, so that whoever commits to a parent can bring them up to date. That list is only a hint: a
//! name in it counts if its table says that it is a child of this very parent.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use retide_store::Records;
use retide_store::log::Topic;

use crate::commit::Metadata;
use crate::definition::{Compiled, define, stored_job};
use crate::format::v2::lineage::{PARENT_POSITION, ParentPosition};
use crate::format::v2::positions;
use crate::replay::{Notify, Translator};
use crate::table::{PREFIX, start_log};
use crate::{Error, Job, Notice, Result, Store, Table};

/// What the handles of one table in one process share as a parent, and as a child.
#[derive(Default)]
pub(crate) struct Family {
    /// The children that have been opened. Each holds its engine from one commit to the next.
    children: Mutex<BTreeMap<String, Table>>,
    /// Whether a task is about to look for the children.
    will_wake_children: AtomicBool,
    /// Whether a task is about to read the parent.
    will_read_parent: AtomicBool,
    /// It is held while the parent is read, so that only one task of this process replays into the table.
    turn: tokio::sync::Mutex<()>,
}

/// The store's lists of children. Each key is a parent's name, a zero byte and a child's name.
fn lists(store: &Store) -> Records {
    store.records(&format!("{PREFIX}~children"))
}

pub(crate) async fn list(store: &Store, parent: &str, child: &str) -> Result<()> {
    Ok(lists(store).put(&[(format!("{parent}\0{child}"), "")]).await?)
}

pub(crate) async fn unlist(store: &Store, parent: &str, child: &str) -> Result<()> {
    let key = format!("{parent}\0{child}");
    Ok(lists(store).delete(key.as_bytes(), Some(format!("{key}\0").as_bytes())).await?)
}

/// Gives a child those of its parent's flags that say how the values of the shared records are written.
fn inherit_input_flags(job: &mut Job, parent: &Job) {
    if job.time == parent.time && job.time_unit.is_none() && job.time_format.is_none() {
        job.time_unit = parent.time_unit;
        job.time_format.clone_from(&parent.time_format);
    }
    job.input_timezone = job.input_timezone.take().or_else(|| parent.input_timezone.clone());
    job.decimal = job.decimal.or(parent.decimal);
    if job.missing.is_empty() {
        job.missing.clone_from(&parent.missing);
    }
}

/// As a parent.
impl Table {
    /// Without whole records, a child would take the parent's parsed keys and values for its own.
    fn check_can_be_parent(&self) -> Result<()> {
        if self.0.compiled.keeps_whole_records() {
            return Ok(());
        }
        let cause = format!("table {:?} stores only the fields that it uses", self.name());
        Err(Error::new("not-kept", format!("{cause}; read from one with --store-fields all")))
    }

    pub(crate) async fn create_child(&self, name: &str, topic: Topic, job: &Job, notify: Notify<'_>) -> Result<Self> {
        let store = &self.0.store;
        let schedule = job.schedule.as_ref();
        let mut job = stored_job(job)?;
        inherit_input_flags(&mut job, self.job());
        let (definition, schedule) = define(&job, schedule)?;
        if topic.info().await?.is_none() {
            self.check_can_be_parent()?;
            if Compiled::new(definition.clone(), name, store.tuning())?.has_timestamps()
                != self.0.compiled.has_timestamps()
            {
                let remedy = "give the windows of both a unit for timestamps, or neither for ticks";
                return Err(Error::new("usage", format!("a table must count time as its parent does; {remedy}")));
            }
            let committed_at = self.entry_at(1).await?.commit.header.committed_at;
            let position = ParentPosition { uid: self.0.compiled.definition.uid, version: 1, committed_at };
            // The child is listed at once, so that no trim of the parent deletes what it has yet to read. One with a
            // schedule is listed later, since no other process may give it records before it has that schedule.
            if schedule.is_none() {
                list(store, self.name(), name).await?;
            }
            let metadata = vec![(PARENT_POSITION, positions::encode(&(), &position))];
            start_log(store, &topic, definition, committed_at, metadata).await?;
        }
        let child = Self::open_as_defined(store, name, &job, schedule).await?;
        let parent = self.job();
        if parent.id.is_some() && (&parent.id, &parent.op, &parent.revision) != (&job.id, &job.op, &job.revision) {
            let cause = format!("table {:?} has another --id, --op or --revision", self.name());
            notify(Notice::Warning(&format!("{cause}, so its corrections may count differently here")));
        }
        child.catch_up_with_notices(notify).await?;
        Ok(child)
    }

    pub(crate) fn open_children(&self) -> Vec<Table> {
        self.0.family.children.lock().values().cloned().collect()
    }

    /// Its children, each of which may have failed to open.
    pub(crate) async fn children(&self) -> Result<Vec<(String, Result<Table>)>> {
        let prefix = format!("{}\0", self.name());
        let end = format!("{}\u{1}", self.name());
        let mut from = prefix.clone().into_bytes();
        let mut names = Vec::new();
        loop {
            const PAGE: usize = 1000;
            let page = lists(&self.0.store).scan(&from, Some(end.as_bytes()), PAGE).await?;
            names.extend(page.iter().map(|(key, _)| String::from_utf8_lossy(&key[prefix.len()..]).into_owned()));
            let Some((last, _)) = page.get(PAGE - 1) else { break };
            from = [last, &[0][..]].concat();
        }
        self.0.family.children.lock().retain(|name, _| names.contains(name));
        let mut children = Vec::new();
        for name in names {
            if let Some(child) = self.child(&name).await.transpose() {
                children.push((name, child));
            }
        }
        Ok(children)
    }

    /// The table of this name, if it is a child of this one.
    async fn child(&self, name: &str) -> Result<Option<Table>> {
        let known = self.0.family.children.lock().get(name).cloned();
        if let Some(known) = known {
            if !known.is_stale().await? {
                return Ok(Some(known));
            }
            self.0.family.children.lock().remove(name);
        }
        let child = match Self::open(&self.0.store, name).await {
            Err(error) if matches!(error.code(), "not-found" | "restoring") => return Ok(None),
            opened => opened?,
        };
        if !child.is_child_of(self).await? {
            return Ok(None);
        }
        Ok(Some(self.0.family.children.lock().entry(name.into()).or_insert(child).clone()))
    }

    /// Has the children read the last commit soon. Each has a task of its own, so that a backfill holds up no other.
    pub(crate) fn wake_children(&self) {
        if self.0.family.will_wake_children.swap(true, Ordering::SeqCst) {
            return;
        }
        let parent = self.clone();
        tokio::spawn(async move {
            parent.0.family.will_wake_children.store(false, Ordering::SeqCst);
            let children = parent.children().await.unwrap_or_else(|error| {
                tracing::debug!(table = parent.name(), %error, "its children are left for the next commit");
                Vec::new()
            });
            for (name, child) in children {
                match child {
                    Ok(child) => child.wake(&parent),
                    Err(error) => tracing::warn!(error = %parent.left_behind(&name, &error), "a child lags"),
                }
            }
        });
    }

    /// Brings its children up to date, and theirs. One that fails does not hold up the others.
    ///
    /// The future is boxed, since its type holds a whole replay and would be too deep for its callers' types.
    #[doc(hidden)]
    pub fn update_children(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(self.update_descendants())
    }

    async fn update_descendants(&self) -> Result<()> {
        let mut first_error = None;
        let mut parents = vec![self.newest()];
        while let Some(parent) = parents.pop() {
            for (name, child) in parent.children().await? {
                let updated = async {
                    let child = child?;
                    let _turn = child.0.family.turn.lock().await;
                    child.read_parent(&parent, &mut |notice| child.log_warning(notice)).await?;
                    child.finish_cleanup().await;
                    Ok::<_, Error>(child.newest())
                };
                match Box::pin(updated).await {
                    Ok(child) => parents.push(child),
                    Err(error) => {
                        first_error.get_or_insert(parent.left_behind(&name, &error));
                    }
                }
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    fn left_behind(&self, child: &str, error: &Error) -> Error {
        let cause = format!("table {:?} has its commits, but its child {child:?} could not read them", self.name());
        Error::new(error.code(), format!("{cause}: {error}; run `retide table catch-up {child}`, or drop it"))
    }

    /// How many records each child has refused so far. It is for a warning, so one that cannot be read is left out.
    pub(crate) async fn refusals_of_children(&self) -> BTreeMap<String, u64> {
        let mut refusals = BTreeMap::new();
        for (name, child) in self.newest().children().await.unwrap_or_default() {
            let header = async {
                let child = child?;
                Ok::<_, Error>(child.entry_at(child.version().await?).await?.commit.header)
            };
            refusals.extend(header.await.ok().map(|header| (name, header.summary.refused())));
        }
        refusals
    }

    /// A warning for each child that has refused more than `own` records since [`Self::refusals_of_children`] gave
    /// `before`. Whoever writes to the parent would not otherwise learn that a child has left records out.
    pub(crate) async fn new_refusals_of_children(&self, before: &BTreeMap<String, u64>, own: u64) -> Vec<String> {
        let mut warnings = Vec::new();
        if before.is_empty() {
            return warnings;
        }
        for (child, total) in self.refusals_of_children().await {
            let refused = total.saturating_sub(before.get(&child).copied().unwrap_or(total));
            if refused > own {
                warnings.push(format!("records that the child {child} refused: {refused}; see retide table rejects"));
            }
        }
        warnings
    }

    /// For the command: its children, their children, and so on.
    #[doc(hidden)]
    pub async fn descendants(&self) -> Result<Vec<Table>> {
        let mut descendants = Vec::new();
        let mut parents = vec![self.newest()];
        while let Some(parent) = parents.pop() {
            for (_, child) in parent.children().await? {
                let child = child?;
                parents.push(child.clone());
                descendants.push(child);
            }
        }
        Ok(descendants)
    }

    /// For the command: the name of each child, and of each of theirs, with the version that it made of one of this
    /// table's. The numbers differ once a child has made a commit of its own.
    #[doc(hidden)]
    pub async fn versions_in_descendants(&self, version: u64) -> Result<Vec<(String, u64)>> {
        let mut versions = Vec::new();
        let mut parents = vec![(self.newest(), version)];
        while let Some((parent, version)) = parents.pop() {
            for (name, child) in parent.children().await? {
                let child = child?;
                if let Some(own) = child.version_that_read(version).await? {
                    versions.push((name, own));
                    parents.push((child, own));
                }
            }
        }
        Ok(versions)
    }

    /// For each child, a phrase that names it in a message, and the last version of this table that it has read.
    pub(crate) async fn versions_read_by_children(&self) -> Result<Vec<(String, u64)>> {
        let mut versions = Vec::new();
        for (name, child) in self.children().await? {
            versions.push((format!("its child {name:?}"), child?.parent_position().await?.version));
        }
        Ok(versions)
    }
}

/// As a child.
impl Table {
    /// Has the table read all that its parent has, if it has one, and then does the same for its children and theirs.
    ///
    /// [`Table::ingest`] and [`Table::advance`] do that for the children by themselves, and [`Table::post`] does it in
    /// the background. Call this after a crash, or before a program that has posted ends.
    pub async fn catch_up(&self) -> Result<()> {
        self.catch_up_with_notices(&mut |_| {}).await
    }

    /// For the command: [`Self::catch_up`], with its progress and warnings.
    #[doc(hidden)]
    pub async fn catch_up_with_notices(&self, notify: Notify<'_>) -> Result<()> {
        let table = self.newest();
        if let Some(name) = &table.job().from_table {
            let Some(parent) = table.parent().await? else {
                let cause = format!("the table {name:?} that table {:?} reads from was dropped", self.name());
                return Err(Error::new("not-found", format!("{cause}; restore it, or drop this table too")));
            };
            if table.seal().await?.is_some() {
                return Err(table.read_only());
            }
            // It is listed before the parent's version is read, so that no later commit can miss it.
            list(&table.0.store, name, table.name()).await?;
            let _turn = table.0.family.turn.lock().await;
            Box::pin(table.read_parent(&parent, notify)).await?;
            table.finish_cleanup().await;
        }
        table.update_children().await
    }

    /// Logs a warning. A child that is updated after its parent's commit has no caller to notify.
    fn log_warning(&self, notice: Notice<'_>) {
        if let Notice::Warning(warning) = notice {
            tracing::warn!(table = self.name(), "{warning}");
        }
    }

    fn wake(self, parent: &Table) {
        if self.0.family.will_read_parent.swap(true, Ordering::SeqCst) {
            return;
        }
        let parent = parent.clone();
        tokio::spawn(async move {
            let _turn = self.0.family.turn.lock().await;
            self.0.family.will_read_parent.store(false, Ordering::SeqCst);
            if let Err(error) = self.read_parent(&parent, &mut |notice| self.log_warning(notice)).await {
                tracing::warn!(error = %parent.left_behind(self.name(), &error), "a child lags");
            }
        });
    }

    /// Replays what the parent has now. Either table may be rebuilt meanwhile, and keeps its versions if it is.
    async fn read_parent(&self, parent: &Table, notify: Notify<'_>) -> Result<()> {
        loop {
            let (parent, child) = (parent.newest(), self.newest());
            // A rebuild may have made it a table of its own.
            if child.job().from_table.is_none() {
                return Ok(());
            }
            let replay = async {
                parent.check_not_rebuilt().await?;
                // The parent may have been rebuilt without its whole records while it did not have this child.
                parent.check_can_be_parent()?;
                Translator::for_child(&parent, &child).replay_through(parent.version().await?, notify).await
            };
            match replay.await {
                Err(error) if matches!(error.code(), "rebuilt" | "dropped") => {
                    if !parent.find_successor().await? && !child.find_successor().await? {
                        return Err(error);
                    }
                }
                result => return result,
            }
        }
    }

    /// How far it has read its parent. It needs no engine.
    pub(crate) async fn parent_position(&self) -> Result<ParentPosition> {
        self.parent_position_at(self.version().await?).await
    }

    /// The child's version that replayed this version of its parent. `None` if that is not in the child's log.
    async fn version_that_read(&self, parent_version: u64) -> Result<Option<u64>> {
        let info = self.info().await?;
        let (mut low, mut high) = (info.earliest_cursor() + 1, info.last_seq);
        while low < high {
            let middle = low.midpoint(high);
            if self.parent_position_at(middle).await?.version < parent_version {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok((self.parent_position_at(low).await?.version == parent_version).then_some(low))
    }

    /// How far it had read its parent at its own version `last`.
    pub(crate) async fn parent_position_at(&self, last: u64) -> Result<ParentPosition> {
        let store = &self.0.block_store;
        // Nearly every commit has the position, so the search seldom goes past the last.
        let mut found = None;
        for version in (1..=last).rev() {
            let commit = self.whole_commit(self.entry_at(version).await?).await?;
            if let Some(value) = commit.metadata_under(&PARENT_POSITION) {
                found = Some(Metadata { version, value: value.into() });
                break;
            }
            // The versions before a checkpoint may have been trimmed.
            if version <= store.last_checkpoint().await? {
                found = store.metadata(&PARENT_POSITION, version).await?;
                break;
            }
        }
        let ((), position) = self.decode_metadata(found.as_ref())?;
        position.ok_or_else(|| self.malformed(last))
    }

    /// The id of the parent that it has, or that it had before a rebuild made it a table of its own.
    pub(crate) async fn original_parent_uid(&self) -> Result<Option<u64>> {
        let store = &self.0.block_store;
        // A child's first commit has a position. That commit may have been trimmed once there is a checkpoint.
        let checkpoint = store.last_checkpoint().await?;
        let found = if checkpoint > 0 {
            store.metadata(&PARENT_POSITION, checkpoint).await?
        } else {
            let first = self.entry_at(1).await?.commit;
            first.metadata_under(&PARENT_POSITION).map(|value| Metadata { version: 1, value: value.into() })
        };
        let ((), position) = self.decode_metadata::<(), ParentPosition>(found.as_ref())?;
        Ok(position.map(|position| position.uid))
    }

    /// Whether `parent` is its parent. The ids are compared too, since another table may have taken the parent's name.
    async fn is_child_of(&self, parent: &Table) -> Result<bool> {
        Ok(self.job().from_table.as_deref() == Some(parent.name())
            && self.parent_position().await?.uid == parent.0.compiled.definition.uid)
    }

    pub(crate) async fn parent(&self) -> Result<Option<Table>> {
        let Some(name) = &self.job().from_table else { return Ok(None) };
        match Self::open(&self.0.store, name).await {
            Ok(parent) => Ok(self.is_child_of(&parent).await?.then_some(parent)),
            Err(error) if matches!(error.code(), "not-found" | "restoring") => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// How many of its parent's versions it has yet to read.
    #[doc(hidden)]
    pub async fn lag(&self) -> Result<Option<u64>> {
        let Some(parent) = self.parent().await? else { return Ok(None) };
        if self.seal().await?.is_some() {
            return Ok(None);
        }
        let last = parent.version().await?;
        Ok(Some(last.saturating_sub(self.parent_position().await?.version)))
    }
}
