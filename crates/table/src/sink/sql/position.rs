//! `retide_sync`, the table in the target database that records how far each mirror has got.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use retide_store::internal::{Param, Transaction};
use retide_store::{Error, Result};

use super::statements::Statements;

pub(super) const TABLE: &str = "retide_sync";
const CREATE: &str = "CREATE TABLE IF NOT EXISTS retide_sync (
    target TEXT PRIMARY KEY, source TEXT NOT NULL, source_id BIGINT NOT NULL, log_id BIGINT NOT NULL,
    version BIGINT NOT NULL)";
const SELECT: &str = "SELECT source_id, log_id, version FROM retide_sync WHERE target = $1";
const UPSERT: &str = "INSERT INTO retide_sync VALUES ($1, $2, $3, $4, $5)
    ON CONFLICT (target) DO UPDATE SET source = $2, source_id = $3, log_id = $4, version = $5";
const ADVANCE: &str = "UPDATE retide_sync SET version = $3 WHERE target = $1 AND version = $2";

/// The value of the `version` column.
///
/// From 0 up, it is the version that the SQL table holds. At -1, the SQL table must be refilled. Below that, a refill
/// is under way or was cut off: a refill starts at a random number, which marks it as one process's own, and counts
/// down with each batch, which shows that the process is alive.
#[derive(Clone, Copy)]
pub(super) struct Position(i64);

impl Position {
    const NEEDS_REFILL: Self = Self(-1);

    pub fn at(version: u64) -> Self {
        Self(version as i64)
    }

    pub fn new_refill() -> Self {
        // Only 62 bits are used, which leaves room to count down.
        let random = (RandomState::new().hash_one(0) >> 2) as i64;
        Self(Self::NEEDS_REFILL.0 - 1 - random)
    }

    pub fn next_refill_step(self) -> Self {
        debug_assert!(self.is_refilling());
        Self(self.0 - 1)
    }

    pub fn is_refilling(self) -> bool {
        self.0 < Self::NEEDS_REFILL.0
    }

    pub fn version(self) -> Option<u64> {
        (self.0 >= 0).then_some(self.0 as u64)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The retide table that a mirror follows.
pub(super) struct Source {
    pub name: String,
    /// Stays the same when the table is restored from a backup.
    pub table_id: i64,
    /// Changes when the table is restored from a backup.
    pub log_id: i64,
}

/// A mirror's row of `retide_sync`.
struct Saved {
    table_id: i64,
    log_id: i64,
    position: Position,
}

async fn load(tx: &Transaction, target: &str) -> Result<Option<Saved>> {
    let Some(mut row) = tx.row(SELECT, &[Param::Text(target)]).await? else { return Ok(None) };
    Ok(Some(Saved { table_id: row.integer()?, log_id: row.integer()?, position: Position(row.integer()?) }))
}

/// The mirror's position. Creates the SQL table and `retide_sync` if they are missing, and records `source` there.
pub(super) async fn load_or_create(tx: &Transaction, statements: &Statements, source: &Source) -> Result<Position> {
    let existed = statements.table_exists(tx).await?;
    tx.script(&format!("{CREATE}; {}", statements.create)).await?;
    // A saved position means nothing once its SQL table has been dropped.
    let saved = load(tx, &statements.target).await?.filter(|saved| existed && saved.table_id == source.table_id);
    let position = match saved {
        Some(saved) if saved.log_id == source.log_id => return Ok(saved.position),
        // The source has been restored from a backup since, so the same version number may now stand for other rows.
        Some(_) => Position::NEEDS_REFILL,
        None => {
            if tx.row(&statements.select_any, &[]).await?.is_some() {
                return Err(statements.diverged("has rows that are not from this table"));
            }
            Position::at(0)
        }
    };
    let row = [
        Param::Text(&statements.target),
        Param::Text(&source.name),
        source.table_id.into(),
        source.log_id.into(),
        position.0.into(),
    ];
    tx.execute(UPSERT, &row).await?;
    Ok(position)
}

/// Moves the position to `to`, or fails with `conflict` if it is not `from`.
pub(super) async fn advance(tx: &Transaction, statements: &Statements, from: Position, to: Position) -> Result<()> {
    let changed_rows = tx.execute(ADVANCE, &[Param::Text(&statements.target), from.0.into(), to.0.into()]).await?;
    if changed_rows == 0 { Err(conflict()) } else { Ok(()) }
}

pub(super) fn conflict() -> Error {
    Error::new("conflict", "another sync was first")
}
