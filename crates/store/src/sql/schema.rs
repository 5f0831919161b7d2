//! Creates a namespace's tables on first use, and checks their format.

use super::row::params;
use super::{Database, Dialect, Transaction};
use crate::{Error, Result};

const FORMAT: u16 = 1;

/// `#name` is an index, which SQLite names in the whole database and PostgreSQL in its table's schema.
const TABLES: &str = include_str!("schema.sql");

/// Compressing large values halves the rate of appends.
const UNCOMPRESSED: &str = "ALTER TABLE @entries ALTER payload SET STORAGE EXTERNAL;
    ALTER TABLE @records ALTER value SET STORAGE EXTERNAL";

async fn format_of(tx: &Transaction, dialect: Dialect, namespace: &String) -> Result<Option<i64>> {
    let exists = match dialect {
        Dialect::Sqlite => "SELECT 1 FROM sqlite_master WHERE name = $1 || '.format'",
        Dialect::Postgres => "SELECT 1 FROM pg_catalog.pg_tables WHERE schemaname = $1 AND tablename = 'format'",
    };
    if tx.row(exists, params![namespace]).await?.is_none() {
        return Ok(None);
    }
    Ok(Some(tx.integer("SELECT max(version) FROM @format", &[]).await?.unwrap_or(0)))
}

async fn create(tx: &Transaction, dialect: Dialect, namespace: &String) -> Result<()> {
    if dialect == Dialect::Sqlite {
        return tx.script(&TABLES.replace('#', "@").replace("BYTEA", "BLOB")).await;
    }
    // `IF NOT EXISTS` needs the right to create a schema even where one was made for us.
    if tx.row("SELECT 1 FROM pg_catalog.pg_namespace WHERE nspname = $1", params![namespace]).await?.is_none() {
        tx.script(&format!("CREATE SCHEMA \"{namespace}\"")).await?;
    }
    tx.script(&(TABLES.replace('#', "") + UNCOMPRESSED)).await
}

pub(super) async fn prepare(database: &Database) -> Result<()> {
    let (dialect, namespace) = (database.dialect(), database.namespace.to_string());
    let what = format!("namespace {namespace} of {}", database.name);
    // Looking first spares a reader the wait for SQLite's one write lock.
    let look = namespace.clone();
    let format = match database.read(move |tx| async move { format_of(&tx, dialect, &look).await }).await? {
        Some(format) => format,
        None => {
            let once = move |tx| async move {
                match format_of(&tx, dialect, &namespace).await? {
                    Some(format) => Ok(format),
                    None => create(&tx, dialect, &namespace).await.map(|()| FORMAT.into()),
                }
            };
            database.write("schema", "", once).await?
        }
    };
    match format {
        ..1 => Err(Error::corrupt(what, "its format is missing")),
        format if format > FORMAT.into() => Err(Error::newer_format(what, format, FORMAT)),
        _ => Ok(()),
    }
}
