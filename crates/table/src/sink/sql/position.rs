//! `retide_sync`, the table in the target database that records how far each mirror has got.

use std::fmt;

use retide_store::internal::{Param, Transaction};
use retide_store::{Error, Result};

use super::skipped::Skipped;
use super::statements::Statements;
use super::target::Target;
use crate::log::{Bookmark, Digest};

pub(super) const TABLE: &str = "retide_sync";
const COLUMNS: &str =
    "target TEXT PRIMARY KEY, source TEXT NOT NULL, source_id BIGINT NOT NULL, log_id BIGINT NOT NULL,
    version BIGINT NOT NULL";

/// Digests have a table of their own, since an older release could not write to `retide_sync` with one more column.
pub(super) const DIGESTS: &str = "retide_sync_digest";
const DIGEST_COLUMNS: &str = "target TEXT PRIMARY KEY, bookmark TEXT NOT NULL";

/// The value of the `version` column, with that version's digest if it was saved.
///
/// From 0 up, it is the version that the SQL table holds. At -1, the SQL table must be refilled. Below that, a refill
/// is under way or was cut off: a refill starts at a random number, which marks it as one process's own, and counts
/// down with each batch, which shows that the process is alive.
#[derive(Clone, Copy)]
pub(super) struct Position {
    number: i64,
    digest: Option<Digest>,
}

impl Position {
    const NEEDS_REFILL: Self = Self { number: -1, digest: None };

    pub fn at(bookmark: Bookmark) -> Self {
        Self { number: bookmark.version as i64, digest: bookmark.digest }
    }

    pub fn new_refill() -> Self {
        // Only 62 bits are used, which leaves room to count down.
        let random = (crate::random() >> 2) as i64;
        Self { number: Self::NEEDS_REFILL.number - 1 - random, digest: None }
    }

    pub fn next_refill_step(self) -> Self {
        debug_assert!(self.is_refilling());
        Self { number: self.number - 1, digest: None }
    }

    pub fn is_refilling(self) -> bool {
        self.number < Self::NEEDS_REFILL.number
    }

    pub fn version(self) -> Option<Bookmark> {
        (self.number >= 0).then_some(Bookmark { version: self.number as u64, digest: self.digest })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

/// The retide table that a mirror follows.
pub(super) struct Source {
    pub name: String,
    /// Stays the same when the table is restored from a backup.
    pub table_id: i64,
    /// Changes when the table is restored from a backup, or rebuilt.
    pub log_id: i64,
    /// Whether it has ever been rebuilt, and so may have had other columns.
    pub is_rebuilt: bool,
}

/// A mirror's row of `retide_sync`.
struct Saved {
    table_id: i64,
    log_id: i64,
    position: Position,
}

async fn load(tx: &Transaction, target: &Target) -> Result<Option<Saved>> {
    let table = target.bookkeeping(TABLE).quoted();
    let select = format!("SELECT source_id, log_id, version FROM {table} WHERE target = $1");
    let Some(mut row) = tx.row(&select, &[Param::Text(&target.key)]).await? else { return Ok(None) };
    let table_id = row.integer()?;
    let log_id = row.integer()?;
    let number = row.integer()?;
    let position = Position { number, digest: load_digest(tx, target, number).await? };
    Ok(Some(Saved { table_id, log_id, position }))
}

/// The saved digest, if it is of this version. An older release moves the version and leaves the digest behind.
async fn load_digest(tx: &Transaction, target: &Target, version: i64) -> Result<Option<Digest>> {
    let select = format!("SELECT bookmark FROM {} WHERE target = $1", target.bookkeeping(DIGESTS).quoted());
    let Some(mut row) = tx.row(&select, &[Param::Text(&target.key)]).await? else { return Ok(None) };
    let saved = Bookmark::parse(&row.text()?).filter(|saved| saved.version as i64 == version);
    Ok(saved.and_then(|saved| saved.digest))
}

/// The mirror's position. Creates the SQL table and `retide_sync` if they are missing, and records `source` there.
pub(super) async fn load_or_create(
    tx: &Transaction,
    target: &Target,
    statements: &Statements,
    source: &Source,
) -> Result<Position> {
    target.bookkeeping(TABLE).create_if_missing(tx, COLUMNS).await?;
    target.bookkeeping(DIGESTS).create_if_missing(tx, DIGEST_COLUMNS).await?;
    let existed = !target.table.create_if_missing(tx, &statements.table_definition).await?;
    // A saved position means nothing once its SQL table has been dropped.
    let saved = load(tx, target).await?.filter(|saved| existed && saved.table_id == source.table_id);
    let position = match saved {
        Some(saved) if saved.log_id == source.log_id => return Ok(saved.position),
        Some(_) if source.is_rebuilt && !statements.fit(tx, &target.table).await? => {
            let table = target.table.quoted();
            tracing::warn!("{table} is created anew, since the rebuilt table has other columns");
            tx.script(&format!("DROP TABLE {table}")).await?;
            target.table.create_if_missing(tx, &statements.table_definition).await?;
            Position::NEEDS_REFILL
        }
        // The source has been restored from a backup since, so the same version number may now stand for other rows.
        Some(_) => Position::NEEDS_REFILL,
        None => {
            if tx.row(&format!("SELECT 1 FROM {} LIMIT 1", target.table.quoted()), &[]).await?.is_some() {
                return Err(target.diverged("has rows that are not from this table"));
            }
            Skipped::load(tx, target).await?.clear().await?;
            Position::at(Bookmark::unchecked(0))
        }
    };
    let row = [
        Param::Text(&target.key),
        Param::Text(&source.name),
        source.table_id.into(),
        source.log_id.into(),
        position.number.into(),
    ];
    let upsert = format!(
        "INSERT INTO {} VALUES ($1, $2, $3, $4, $5)
        ON CONFLICT (target) DO UPDATE SET source = $2, source_id = $3, log_id = $4, version = $5",
        target.bookkeeping(TABLE).quoted()
    );
    tx.execute(&upsert, &row).await?;
    Ok(position)
}

/// Moves the position to `to`, or fails with `conflict` if it is not `from`.
pub(super) async fn advance(tx: &Transaction, target: &Target, from: Position, to: Position) -> Result<()> {
    let key = Param::Text(&target.key);
    let update =
        format!("UPDATE {} SET version = $3 WHERE target = $1 AND version = $2", target.bookkeeping(TABLE).quoted());
    let changed_rows = tx.execute(&update, &[key, from.number.into(), to.number.into()]).await?;
    if changed_rows == 0 || load_digest(tx, target, from.number).await? != from.digest {
        return Err(conflict());
    }
    let bookmark = to.version().map(|bookmark| bookmark.to_string()).unwrap_or_default();
    let digests = target.bookkeeping(DIGESTS).quoted();
    let upsert = format!("INSERT INTO {digests} VALUES ($1, $2) ON CONFLICT (target) DO UPDATE SET bookmark = $2");
    tx.execute(&upsert, &[key, Param::Text(&bookmark)]).await?;
    Ok(())
}

pub(super) fn conflict() -> Error {
    Error::new("conflict", "another sync was first")
}
