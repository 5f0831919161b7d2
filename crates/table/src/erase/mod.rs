//! Erases a key from a table and its children.
//!
//! Nothing is changed in place. Each table is copied without the key, called the **subject** here, and the copy takes
//! its name by the same seal as a [rebuild](crate::rebuild)'s. So writers go on meanwhile, no reader ever sees a table
//! that is half erased, and a crash leaves one whole table or the other. The old one is then deleted with its archive.
//!
//! `subject` says what is the key's, and `scrub` takes that out of a commit. `copy` replays the result, and checks that
//! it gives every other key what it had. `trimmed` does the part that cannot be replayed.
//!
//! The key is stored nowhere, so after a crash the same call starts the unfinished copy again.

mod change_events;
mod copy;
mod group;
mod rejects;
mod scrub;
mod subject;
mod trimmed;

use futures_util::FutureExt;
use retide_core::Key;
use scrub::Scrubber;
use subject::Subject;

use crate::catalog::Catalog;
use crate::replay::Notify;
use crate::table::delete_with_archive;
use crate::{Error, Notice, Query, Result, Store, Table, busy};

/// A second erasure of a table would give the first one up, so those of one process take turns.
static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// Where a key may be that no erasure looks at.
const OUT_OF_REACH: [&str; 4] = [
    "backups, and other copies of the store or of an archive",
    "a PostgreSQL or Redis server's own logs, snapshots and replicas, and the rows that it has yet to vacuum",
    "synced tables, until sync has run again and their database has been vacuumed",
    "the inputs, and their paths, which the table keeps so that it reads no record twice",
];

/// Which key to erase.
#[must_use]
pub struct Erase<'a> {
    key: Key,
    is_forced: bool,
    notify: crate::source::Notify<'a>,
}

impl<'a> Erase<'a> {
    /// One key, or the keys that start with these parts.
    pub fn key(key: impl Into<Key>) -> Self {
        Self { key: key.into(), is_forced: false, notify: Box::new(|_| {}) }
    }

    /// Lets it change the rows of a child that has another key, final ones too. They then lack the erased records.
    pub fn force(self, is_forced: bool) -> Self {
        Self { is_forced, ..self }
    }

    /// Calls `notify` with progress.
    pub fn on_notice(self, notify: impl FnMut(Notice<'_>) + Send + 'a) -> Self {
        Self { notify: Box::new(notify), ..self }
    }
}

/// What [`Table::erase`] did, or would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erasure {
    /// The table, and then those of its children and theirs that can be erased from.
    pub tables: Vec<Erased>,
    /// The tables of the store that may still have the key, each with the cause and the remedy.
    pub unreached_tables: Vec<String>,
    /// The other places that may still have it.
    pub unreached_places: Vec<String>,
}

/// What one table had of the key when its erasure began.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Erased {
    /// The table's name.
    pub table: String,
    /// The version that records the erasure. `None` in a preview, and if there was nothing to erase.
    pub version: Option<u64>,
    /// The records in its log.
    pub records: u64,
    /// Its rows, live and final.
    pub rows: u64,
    /// Its adjustments.
    pub adjustments: u64,
    /// Its rejects.
    pub rejects: u64,
    /// Whether the table has another key, so that the rows which counted those records stay, and change.
    pub shares_rows: bool,
}

/// One table's part in an erasure.
struct Target {
    table: Table,
    scrubber: Scrubber,
    found: Erased,
    needs_copy: bool,
}

/// Deletes the tables that erasures have replaced, and returns their topics.
pub(crate) async fn delete_replaced(store: &Store) -> Result<Vec<String>> {
    let mut deleted = Vec::new();
    loop {
        let mut catalog = Catalog::load(store).await?;
        // The seal of an old table may be all that says where its name has gone.
        catalog.save_swaps().await?;
        let Some(topic) = catalog.names.replaced.pop() else { return Ok(deleted) };
        delete_with_archive(store, &topic, None).await?;
        catalog.save().await?;
        deleted.push(topic);
    }
}

/// Leaves nothing in the store's file of what was deleted, such as the tables in these topics.
async fn purge(store: &Store, mut topics: Vec<String>) -> Result<()> {
    loop {
        store.purge().await?;
        // Another process may have been writing blocks for an old table while that was deleted.
        let mut written_to = Vec::new();
        for topic in topics {
            if !store.records(&topic).scan(&[], None, 1).await?.is_empty() {
                delete_with_archive(store, &topic, None).await?;
                written_to.push(topic);
            }
        }
        if written_to.is_empty() {
            return Ok(());
        }
        topics = written_to;
    }
}

impl Target {
    /// Reads the whole table, to count what it has of the subject and to taint the subject's ids.
    async fn survey(table: Table, subject: Subject, notify: Notify<'_>) -> Result<Self> {
        let mut found = Erased { table: table.name().into(), ..Erased::default() };
        let mut scrubber = Scrubber::new(&table, subject);
        let info = table.info().await?;
        let floor = info.earliest_cursor();
        let mut has_schedule = false;
        let mut bytes = 0;
        let mut commits = table.commits(floor, info.last_seq);
        while let Some(commit) = commits.next().await? {
            busy(commit.header.entry_bytes > 1 << 16, || scrubber.count(&commit, &mut found))?;
            let lines = table.schedule_changes(&commit)?.unwrap_or_default();
            has_schedule |= lines.lines().iter().any(|line| scrubber.subject.owns_key(&line.key));
            bytes += commit.header.entry_bytes as u64;
            notify(Notice::progress(commit.header.summary.read(), bytes, None));
        }
        if floor > 0 {
            let mut rejects = table.rejects(0).await?;
            while let Some(page) = rejects.next_page().await?.filter(|page| page[0].version <= floor) {
                let trimmed = page.iter().filter(|reject| reject.version <= floor);
                found.rejects += trimmed.filter(|reject| scrubber.subject.owns_lone_reject(reject)).count() as u64;
            }
        }
        let mut rows = table.stored_rows(Query::new()).await?;
        while let Some(page) = rows.next_page().await? {
            found.rows += page.iter().filter(|row| scrubber.subject.owns_key(&row.key)).count() as u64;
        }
        let mut bookings = table.bookings(0, info.last_seq).await?;
        while let Some(booking) = bookings.next().await? {
            let shown = table.shown_adjustments(booking.version, booking.deltas);
            found.adjustments += shown.iter().filter(|shown| scrubber.subject.owns_key(&shown.id.key)).count() as u64;
        }
        found.shares_rows = !scrubber.subject.has_own_rows() && found.records > 0;
        // The runs of a trimmed table may have events that no row and no commit shows.
        let needs_copy =
            found.records + found.rejects + found.rows > 0 || has_schedule || scrubber.has_before_images || floor > 0;
        Ok(Self { table, scrubber, found, needs_copy })
    }
}

impl Table {
    /// Removes every record, row, adjustment and reject of a key from the table, from its children and theirs, from
    /// their archives, and from the free pages and the WAL of a SQLite file. Others may go on writing meanwhile.
    ///
    /// Each table is replaced by a copy, as in [`Table::rebuild`], so open it again afterwards. The rows and
    /// adjustments of other keys stay as they are. If a child has another key, and so rows in which the erased records
    /// count with others, it fails with `needs-force` and changes nothing. After a crash or an outage, make the same
    /// call again.
    pub async fn erase(&self, erase: Erase<'_>) -> Result<Erasure> {
        let Erase { key, is_forced, mut notify } = erase;
        let _turn = TURN.lock().await;
        let store = &self.0.store;
        // This handle may be of the table that an earlier try has replaced already.
        let table = Self::open(store, self.name()).await?;
        table.check_erasure(&key).await?;
        // A child that is behind would never get the records whose times have moved the watermark.
        table.update_children().await?;
        let (targets, mut erasure) = table.plan_erasure(&key, &mut notify).boxed().await?;
        if let Some(shared) = targets.iter().find(|target| target.found.shares_rows && !is_forced) {
            let Erased { table, records, .. } = &shared.found;
            let cause = format!("the child {table:?} has another key, and has {records} of these records");
            let remedy = "give --force to have its rows computed without them, final ones too";
            return Err(Error::new("needs-force", format!("nothing was erased, since {cause}; {remedy}")));
        }
        // An earlier call may have been cut off after its swap.
        let mut deleted = delete_replaced(store).await?;
        // A parent comes before its children, so that no child can take more of the key's records afterwards.
        for Target { table, mut scrubber, mut found, needs_copy } in targets {
            let parent_was_copied = erasure.tables.iter().any(|erased| erased.version.is_some());
            let has_grown = parent_was_copied && table.version().await? > scrubber.surveyed_through;
            if needs_copy || (has_grown && (is_forced || scrubber.subject.has_own_rows())) {
                found.version = Some(table.replace_without(&mut scrubber, &mut notify).boxed().await?);
                table.find_successor().await?;
                deleted.append(&mut delete_replaced(store).await?);
                table.update_children().await?;
            }
            erasure.tables.push(found);
        }
        purge(store, deleted).await?;
        self.find_successor().await?;
        Ok(erasure)
    }

    /// What [`Self::erase`] would remove. It changes nothing.
    pub async fn preview_erasure(&self, mut erase: Erase<'_>) -> Result<Erasure> {
        self.check_erasure(&erase.key).await?;
        let (targets, erasure) = self.plan_erasure(&erase.key, &mut erase.notify).boxed().await?;
        Ok(Erasure { tables: targets.into_iter().map(|target| target.found).collect(), ..erasure })
    }

    async fn check_erasure(&self, key: &Key) -> Result<()> {
        if self.schema().keys.is_empty() {
            let cause = format!("table {:?} has no --key", self.name());
            return Err(Error::new(
                "invalid",
                format!("{cause}, so it has no key to erase; drop it, or rebuild it with one"),
            ));
        }
        self.is_whole_key(key)?;
        if self.seal().await?.is_some() { Err(self.read_only()) } else { Ok(()) }
    }

    /// The tables to erase from, each after its parent, and an account of the others.
    async fn plan_erasure(&self, key: &Key, notify: Notify<'_>) -> Result<(Vec<Target>, Erasure)> {
        let mut erasure = Erasure { unreached_places: OUT_OF_REACH.map(String::from).into(), ..Erasure::default() };
        if let Some(parent) = self.parent().await? {
            erasure.unreached_tables.push(format!("the parent {:?}; erase the key there", parent.name()));
        }
        let mut family = vec![self.clone()];
        let mut targets = Vec::new();
        let mut visited = 0;
        while let Some(table) = family.get(visited).cloned() {
            visited += 1;
            for (_, child) in table.children().await? {
                family.push(child?);
            }
            let info = table.info().await?;
            let subject = Subject::new(self, key, &table, info.last_seq);
            if subject.has_own_rows() || (info.earliest_cursor() == 0 && table.0.compiled.keeps_whole_records()) {
                targets.push(Target::survey(table, subject, notify).await?);
            } else {
                let cause = "which has another key, and lacks the whole records that would show which are meant";
                erasure.unreached_tables.push(format!("the child {:?}, {cause}; drop it", table.name()));
            }
        }
        for name in Self::list(&self.0.store).await? {
            if family.iter().any(|table| table.name() == name) {
                continue;
            }
            match describe_if_related(&self.0.store, &name, &family).await {
                Ok(description) => erasure.unreached_tables.extend(description),
                Err(error) if error.is_transient() => return Err(error),
                // A table that cannot be read says so to whoever uses it, and must not keep a key from being erased.
                Err(error) => tracing::debug!(table = name.as_str(), %error, "an erasure could not look at a table"),
            }
        }
        Ok((targets, erasure))
    }
}

/// Describes a table that is not one of the `family`, with a remedy, if it has had the records of one that is.
async fn describe_if_related(store: &Store, name: &str, family: &[Table]) -> Result<Option<String>> {
    let other = Table::open(store, name).await?;
    let uids: Vec<u64> = family.iter().map(|table| table.0.compiled.definition.uid).collect();
    if !uids.contains(&other.0.compiled.definition.uid) {
        if !other.original_parent_uid().await?.is_some_and(|uid| uids.contains(&uid)) {
            return Ok(None);
        }
        if other.seal().await?.is_none() {
            let cause = "which has read these records as a child, and does not follow this table";
            return Ok(Some(format!("the table {name:?}, {cause}; erase the key there, or drop it")));
        }
    }
    let folder = other.0.topic.archive_folder().await?.map(|folder| format!(" delete the folder {folder},"));
    let remedy = format!("drop it,{} and erase again", folder.unwrap_or_default());
    Ok(Some(format!("the table {name:?}, which a rebuild kept or a backup made; {remedy}")))
}
