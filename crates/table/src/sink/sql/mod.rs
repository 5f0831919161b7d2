//! The SQL sink: an ordinary PostgreSQL or SQLite table that is kept equal to the rows.
//!
//! Each transaction deletes the before-images, inserts the after-images and saves the new version. A before-image that
//! is missing, or an after-image that is already there, shows that something else has changed the SQL table.

mod cells;
mod position;
mod statements;

use std::sync::Arc;
use std::time::Duration;

use retide_core::Delta;
use retide_store::internal::{Database, Transaction};

use self::cells::Cells;
use self::position::{Position, Source};
use self::statements::Statements;
use super::{BATCH_DELTAS, Sink};
use crate::log::Bookmark;
use crate::{Error, Query, Result, Table};

/// Another process's refill is taken over once it has made no progress for this long.
const REFILL_TIMEOUT: Duration = Duration::from_secs(3);
/// The lock that every sync takes for each of its transactions.
const LOCK: &str = position::TABLE;
/// PostgreSQL cuts longer names short.
const MAX_NAME_BYTES: usize = 63;

/// A PostgreSQL or SQLite table that follows a [`Table`].
pub struct Mirror {
    table: Table,
    database: Database,
    statements: Arc<Statements>,
}

impl Table {
    /// Opens the table `into` of the database at `url`, to keep it equal to the rows.
    /// It is created if it is missing, as are `retide_sync` and `retide_sync_digest`, which hold its version.
    pub async fn mirror(&self, url: &str, into: &str) -> Result<Mirror> {
        let is_ours =
            |part: &str| [position::TABLE, position::DIGESTS].iter().any(|name| part.eq_ignore_ascii_case(name));
        let is_bad_part = |part: &str| part.len() > MAX_NAME_BYTES || is_ours(part);
        if into.is_empty() || into.contains('\0') || into.split('.').any(is_bad_part) {
            let remedy = format!(
                "give a name of 1 to {MAX_NAME_BYTES} bytes, other than {} and {}",
                position::TABLE,
                position::DIGESTS
            );
            return Err(Error::new("invalid", format!("cannot sync into {into:?}; {remedy}")));
        }
        let database = Database::open(url).await?;
        let statements = Arc::new(Statements::new(self.schema(), into, database.dialect()));
        Ok(Mirror { table: self.clone(), database, statements })
    }
}

/// What one transaction does to the SQL table's rows.
#[derive(Clone, Copy)]
enum Change<'a> {
    DeleteAll,
    Apply(&'a [Delta]),
}

impl Mirror {
    /// Brings the SQL table up to date, and gives its version. After a crash or an error, call it again.
    pub async fn sync(&self) -> Result<u64> {
        super::sync(&self.table, self).await
    }

    /// The SQL table's position. The SQL table and `retide_sync` are created if they are missing.
    async fn position(&self) -> Result<Position> {
        let statements = Arc::clone(&self.statements);
        let source = Source {
            name: self.table.name().to_owned(),
            table_id: self.table.0.compiled.definition.uid as i64,
            log_id: self.table.0.block_store.topic_id as i64,
        };
        let work = move |tx: Transaction| async move { position::load_or_create(&tx, &statements, &source).await };
        Ok(self.database.transact(LOCK, work).await?)
    }

    /// Changes the rows and the position in one transaction. Fails with `conflict` if the position is not `from`.
    async fn commit(&self, from: Position, to: Position, change: Change<'_>) -> Result<()> {
        let deletes_all = matches!(change, Change::DeleteAll);
        let mut deleted = Cells::default();
        let mut inserted = Cells::default();
        if let Change::Apply(deltas) = change {
            for delta in deltas {
                if let Some(row) = &delta.before {
                    deleted.push_row(self.table.schema(), row);
                }
                if let Some(row) = &delta.after {
                    inserted.push_row(self.table.schema(), row);
                }
            }
        }

        let statements = Arc::clone(&self.statements);
        let work = move |tx: Transaction| async move {
            position::advance(&tx, &statements, from, to).await?;
            if deletes_all {
                tx.script(&statements.delete_all).await?;
            }
            for (statement, cells) in [(&statements.delete, &deleted), (&statements.insert, &inserted)] {
                let changed_rows = tx.execute_all(statement, statements.column_count, &cells.params()).await?;
                if changed_rows != cells.row_count() {
                    return Err(statements.diverged(&format!("is not as version {from} left it")));
                }
            }
            Ok(())
        };
        Ok(self.database.transact(LOCK, work).await?)
    }
}

impl Sink for Mirror {
    async fn version(&self) -> Result<Option<Bookmark>> {
        Ok(self.position().await?.version())
    }

    async fn apply(&self, from: Bookmark, to: Bookmark, deltas: &[Delta]) -> Result<()> {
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
        let mut rows = table.rows(Query::new()).await?;
        let filled = table.bookmark(rows.version()).await?;
        while let Some(page) = rows.next_page().await? {
            let inserts: Vec<_> = page.into_iter().map(|row| Delta { before: None, after: Some(row) }).collect();
            for batch in inserts.chunks(BATCH_DELTAS) {
                let next = position.next_refill_step();
                self.commit(position, next, Change::Apply(batch)).await?;
                position = next;
            }
        }
        self.commit(position, Position::at(filled), Change::Apply(&[])).await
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
