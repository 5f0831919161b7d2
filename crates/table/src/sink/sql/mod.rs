//! The SQL sink: an ordinary PostgreSQL or SQLite table that is kept equal to the rows.
//!
//! Each transaction deletes the before-images, inserts the after-images and saves the new version. A before-image that
//! is missing, or an after-image that is already there, shows that something else has changed the SQL table.

mod cells;
mod position;
mod skipped;
mod statements;
mod target;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use retide_core::Delta;
use retide_core::internal::net;
use retide_formats::internal::Schema;
use retide_store::internal::{Database, Transaction};
use tokio::sync::OnceCell;

use self::position::{Position, Source};
use self::skipped::Skipped;
use self::statements::Statements;
use self::target::Target;
use self::writer::Writer;
use super::{BATCH_DELTAS, Content, Sink, Step, inserts};
use crate::log::Bookmark;
use crate::{AdjustmentQuery, Error, Query, Result, Table};

/// Another process's refill is taken over once it has made no progress for this long.
const REFILL_TIMEOUT: Duration = Duration::from_secs(3);
/// The lock that every sync takes to read its position, since that may create tables which mirrors share.
const LOCK: &str = position::TABLE;
/// PostgreSQL cuts longer names short.
const MAX_NAME_BYTES: usize = 63;

/// A PostgreSQL or SQLite table that follows a [`Table`].
pub struct Mirror {
    table: Table,
    database: Database,
    into: String,
    content: Content,
    skips_bad_rows: bool,
    /// It is worked out by the first sync, so that a mirror can be opened while its database is down.
    plan: OnceCell<Arc<Plan>>,
}

/// Where a mirror writes, and with which statements.
struct Plan {
    target: Target,
    statements: Statements,
}

impl Table {
    /// Opens the table `into` of the database at `url`, to keep it equal to the rows.
    /// It is created if it is missing, as are `retide_sync` and `retide_sync_digest`, which hold its version.
    pub async fn mirror(&self, url: &str, into: &str) -> Result<Mirror> {
        let ours = [position::TABLE, position::DIGESTS, skipped::TABLE];
        let is_bad_part =
            |part: &str| part.len() > MAX_NAME_BYTES || ours.iter().any(|name| part.eq_ignore_ascii_case(name));
        if into.is_empty() || into.contains('\0') || into.splitn(2, '.').any(is_bad_part) {
            let remedy = format!("give a name of 1 to {MAX_NAME_BYTES} bytes, other than {}", ours.join(", "));
            return Err(Error::new("invalid", format!("cannot sync into {into:?}; {remedy}")));
        }
        let database = Database::open(url).await?;
        let (table, into) = (self.clone(), into.into());
        Ok(Mirror { table, database, into, content: Content::Rows, skips_bad_rows: false, plan: OnceCell::new() })
    }

    /// [`Self::mirror`] for the [adjustments](Self::adjustments). The SQL table gets a row for each.
    pub async fn mirror_adjustments(&self, url: &str, into: &str) -> Result<Mirror> {
        self.check_adjusts()?;
        Ok(Mirror { content: Content::Adjustments, ..self.mirror(url, into).await? })
    }
}

/// What one transaction does to the SQL table's rows.
enum Change {
    DeleteAll,
    Apply(Vec<Delta>),
}

impl Mirror {
    /// Leaves out the rows that the SQL table cannot hold, and lists them in `retide_sync_skipped`.
    /// Otherwise such a row stops the sync with the error `bad-row`.
    #[must_use]
    pub fn skip_bad_rows(self, skips_bad_rows: bool) -> Self {
        Self { skips_bad_rows, ..self }
    }

    /// Brings the SQL table up to date, and gives its version. After a crash or an error, call it again.
    pub async fn sync(&self) -> Result<u64> {
        super::sync(&self.table, self).await
    }

    /// How many rows the SQL table lacks, because this sync or an earlier one skipped them.
    pub async fn skipped_rows(&self) -> Result<u64> {
        let plan = self.plan().await?;
        let work = move |tx: Transaction| async move { Ok(Skipped::load(&tx, &plan.target).await?.count()) };
        Ok(self.database.transact(LOCK, work).await?)
    }

    fn schema(&self) -> Schema {
        match self.content {
            Content::Rows => self.table.schema().clone(),
            Content::Adjustments => self.table.adjustment_schema(),
        }
    }

    async fn plan(&self) -> Result<Arc<Plan>> {
        let make = || async {
            let dialect = self.database.dialect();
            let into = self.into.clone();
            let work = move |tx: Transaction| async move { Target::resolve(&tx, dialect, &into).await };
            let target = self.database.transact(LOCK, work).await?;
            let statements = Statements::new(&self.schema(), self.content, &target.table, dialect);
            Ok(Arc::new(Plan { target, statements }))
        };
        self.plan.get_or_try_init(make).await.cloned()
    }

    /// The SQL table's position. The SQL table and `retide_sync` are created if they are missing.
    async fn position(&self) -> Result<Position> {
        let plan = self.plan().await?;
        let source = Source {
            name: self.table.name().to_owned(),
            // The bit keeps the adjustments from being synced into the mirror of the rows, or the other way round.
            table_id: self.table.0.compiled.definition.uid as i64 ^ i64::from(self.content == Content::Adjustments),
            is_rebuilt: self.table.0.compiled.first_fields.is_some(),
            log_id: self.table.0.block_store.topic_id as i64,
        };
        let work = move |tx: Transaction| async move {
            position::load_or_create(&tx, &plan.target, &plan.statements, &source).await
        };
        Ok(self.database.transact(LOCK, work).await?)
    }

    /// Takes a refill some steps further, and returns its position after those.
    async fn refill_with(&self, mut position: Position, inserts: &[Delta]) -> Result<Position> {
        for batch in inserts.chunks(BATCH_DELTAS) {
            let next = position.next_refill_step();
            self.commit(position, next, Change::Apply(batch.to_vec())).await?;
            position = next;
        }
        Ok(position)
    }

    /// Changes the rows and the position in one transaction. Fails with `conflict` if the position is not `from`.
    async fn commit(&self, from: Position, to: Position, change: Change) -> Result<()> {
        let plan = self.plan().await?;
        // Each mirror has its own lock for this, so that a large version holds up no other mirror.
        let lock = plan.target.table.quoted();
        let schema = self.schema();
        let skips_bad_rows = self.skips_bad_rows;
        let work = move |tx: Transaction| async move {
            let Plan { target, statements } = &*plan;
            position::advance(&tx, target, from, to).await?;
            match change {
                Change::DeleteAll => {
                    tx.script(&format!("DELETE FROM {}", target.table.quoted())).await?;
                    Skipped::load(&tx, target).await?.clear().await
                }
                Change::Apply(deltas) => {
                    Writer { tx: &tx, schema: &schema, target, statements, from, skips_bad_rows }.apply(&deltas).await
                }
            }
        };
        Ok(self.database.transact(&lock, work).await?)
    }
}

impl Sink for Mirror {
    fn content(&self) -> Content {
        self.content
    }

    async fn version(&self) -> Result<Option<Bookmark>> {
        Ok(self.position().await?.version())
    }

    async fn apply(&self, from: Bookmark, to: Bookmark, steps: Vec<Step>) -> Result<()> {
        let needs_netting = self.content == Content::Rows && steps.len() > 1;
        let mut steps = steps.into_iter().map(|step| step.deltas);
        let mut deltas = steps.next().unwrap_or_default();
        deltas.extend(steps.flatten());
        if needs_netting {
            net(&mut deltas);
        }
        self.commit(Position::at(from), Position::at(to), Change::Apply(deltas)).await
    }

    async fn refill(&self, from: Option<Bookmark>, table: &Table) -> Result<()> {
        let found = self.position().await?;
        if found.version() != from {
            return Err(position::conflict().into());
        }
        if found.is_refilling() {
            // If the other process is alive, it moves the position meanwhile, and the commit below is a conflict.
            tokio::time::sleep(REFILL_TIMEOUT).await;
        }

        let mut position = Position::new_refill();
        self.commit(found, position, Change::DeleteAll).await?;
        let filled = match self.content {
            Content::Rows => {
                let mut rows = table.rows(Query::new()).await?;
                let filled = table.bookmark(rows.version()).await?;
                while let Some(page) = rows.next_page().await? {
                    let inserts: Vec<_> =
                        page.into_iter().map(|row| Delta { before: None, after: Some(row) }).collect();
                    position = self.refill_with(position, &inserts).await?;
                }
                filled
            }
            Content::Adjustments => {
                let mut adjustments = table.adjustments(AdjustmentQuery::new()).await?;
                let filled = table.bookmark(adjustments.version()).await?;
                while let Some(page) = adjustments.next_page().await? {
                    position = self.refill_with(position, &inserts(table, &page)).await?;
                }
                filled
            }
        };
        self.commit(position, Position::at(filled), Change::Apply(Vec::new())).await
    }
}

#[cfg(test)]
mod tests {
    /// Users spawn a sync as a task, and nothing else in the workspace would notice if they no longer could.
    #[test]
    fn a_sync_can_be_spawned() {
        let _compiles = |mirror: super::Mirror| tokio::spawn(async move { mirror.sync().await });
    }
}
