//! The ports on SQLite and PostgreSQL. Each call is one transaction, in which the shared rule runs under a lock.

mod coordination;
mod database;
mod log;
mod pubsub;
mod row;
mod schema;
mod values;

use std::sync::Weak;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;

pub(crate) use database::{Access, Driver, Job, Session};
pub use database::{Database, Dialect, Transaction};
pub(crate) use row::Cell;
pub use row::{Param, Row};

use crate::Result;
use crate::backend::{Backend, Reply, Timing, every_port};
use row::params;

/// The most rows that one step of a clean-up deletes.
const STEP: u64 = 2000;
/// The most pages that one step of shrinking a SQLite file gives back. So many may also stay free in a small file.
const SHRINK_PAGES: u64 = 64;

pub(crate) struct Sql {
    database: Database,
    relay: Mutex<Weak<pubsub::Relay>>,
}

fn reply<T>(future: BoxFuture<'_, Result<T>>) -> Reply<'_, T> {
    Reply(Timing::Later(future))
}

impl Sql {
    pub async fn open(database: Database) -> Result<Self> {
        database.in_time(schema::prepare(&database)).await.map_err(|error| error.in_doubt_if(false))?;
        Ok(Self { database, relay: Mutex::default() })
    }

    fn write<T, F>(&self, kind: &str, name: &str, work: impl FnOnce(Transaction) -> F + Send + 'static) -> Reply<'_, T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        reply(self.database.write(kind, name, work))
    }

    fn read<T, F>(&self, work: impl FnOnce(Transaction) -> F + Send + 'static) -> Reply<'_, T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        reply(self.database.read(work))
    }

    /// Deletes some expired rows of `table`, and says whether there may be more.
    async fn sweep(&self, table: &'static str) -> Result<bool> {
        let due = move |limit| format!("SELECT key FROM {table} WHERE expires_at <= $1 LIMIT {limit}");
        // An idle store takes no write lock.
        if self.read(move |tx| async move { tx.row(&due(1), params![tx.now]).await }).await?.is_none() {
            return Ok(false);
        }
        // PostgreSQL judges the outer condition again on a row that was renewed meanwhile. The `+ 0` keeps it from
        // starting with that condition, which old statistics may say is rare, and running the subquery for each row.
        let delete = format!("DELETE FROM {table} WHERE expires_at + 0 <= $1 AND key IN ({})", due(STEP));
        self.write("sweep", table, |tx| async move { Ok(tx.execute(&delete, params![tx.now]).await? == STEP) }).await
    }

    /// Gives some free pages of a SQLite file back to the file system, and says whether there may be more.
    async fn shrink(&self) -> Result<bool> {
        if self.database.dialect() != Dialect::Sqlite {
            return Ok(false);
        }
        // A tenth of the file may stay free, since a store that is being written soon uses that again.
        let is_due = "SELECT 1 FROM pragma_auto_vacuum, pragma_freelist_count, pragma_page_count
            WHERE auto_vacuum = 2 AND freelist_count > max($1, page_count / 10)";
        if self.read(move |tx| async move { tx.row(is_due, params![SHRINK_PAGES]).await }).await?.is_none() {
            return Ok(false);
        }
        // It frees one page for each row that is read from it.
        let vacuum = format!("PRAGMA incremental_vacuum({SHRINK_PAGES})");
        match self.write("sweep", "pages", |tx| async move { tx.query(&vacuum, &[]).await }).await {
            Err(error) if error.code() == "full" => {
                tracing::warn!(%error, "the file cannot shrink yet, but its free pages are used again");
                Ok(false)
            }
            freed => Ok(!freed?.is_empty()),
        }
    }
}

impl Backend for Sql {
    every_port!();

    fn reclaim(&self) -> Reply<'_, bool> {
        Reply::later(async {
            let mut more = self.refund_some().await? | self.clear_dropped_topic().await?;
            for table in ["@latest", "@kv", "@leases", "@messages"] {
                more |= self.sweep(table).await?;
            }
            Ok(more || self.shrink().await?)
        })
    }

    fn purge(&self) -> Reply<'_, ()> {
        reply(self.database.purge())
    }
}
