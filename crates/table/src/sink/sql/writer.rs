//! Applies deltas to a mirror's SQL table, within one transaction.
//!
//! The database decides which rows it can hold, since that depends on its encoding, on how well a key compresses, and
//! on the constraints that its owner has added. When it refuses a batch, the batch is halved until the row is found.

use retide_core::{Delta, Row};
use retide_formats::internal::Schema;
use retide_store::internal::{Dialect, Transaction};
use retide_store::{Error, Result};

use super::cells::{Cells, NUL_SYMBOL, cells};
use super::position::Position;
use super::skipped::Skipped;
use super::statements::Statements;
use super::target::Target;

/// One statement takes at most this many rows, or about this many bytes, so that it is done well within its timeout.
const STATEMENT_ROWS: usize = 2000;
const STATEMENT_BYTES: usize = 4 << 20;
/// A message shows this many characters of each part of a key.
const SHOWN_CHARACTERS: usize = 60;

pub(super) struct Writer<'a> {
    pub tx: &'a Transaction,
    pub schema: &'a Schema,
    pub target: &'a Target,
    pub statements: &'a Statements,
    /// The position that the SQL table is at, for messages.
    pub from: Position,
    pub skips_bad_rows: bool,
}

/// Why some rows were not inserted.
enum Refusal {
    /// A row with the identity of one of them is there already.
    Exists,
    Values(Error),
}

impl Writer<'_> {
    pub async fn apply(&self, deltas: &[Delta]) -> Result<()> {
        if self.statements.dialect == Dialect::Postgres {
            // A plan that was kept from when the table was small would scan all of it for each batch.
            self.tx.script("SET LOCAL plan_cache_mode = force_custom_plan").await?;
        }
        let mut skipped = Skipped::load(self.tx, self.target).await?;
        let mut old_rows = Vec::new();
        for row in deltas.iter().filter_map(|delta| delta.before.as_ref()) {
            if !skipped.remove(row).await? {
                old_rows.push(row);
            }
        }
        let mut rest = &old_rows[..];
        while !rest.is_empty() {
            let batch = self.first_batch(rest);
            if !self.statements.delete(self.tx, &batch).await? {
                return Err(self.diverged());
            }
            rest = &rest[batch.len()..];
        }

        let new_rows: Vec<_> = deltas.iter().filter_map(|delta| delta.after.as_ref()).collect();
        let mut rest = &new_rows[..];
        while !rest.is_empty() {
            let batch = self.first_batch(rest);
            self.insert(&rest[..batch.len()], &batch, &mut skipped).await?;
            rest = &rest[batch.len()..];
        }
        Ok(())
    }

    /// The cells of as many of the first rows as one statement takes.
    fn first_batch(&self, rows: &[&Row]) -> Vec<Cells> {
        let mut batch = Vec::new();
        let mut bytes = 0;
        for row in rows.iter().take(STATEMENT_ROWS) {
            let cells = cells(self.schema, self.statements.dialect, row);
            bytes += cells.iter().flatten().map(String::len).sum::<usize>();
            batch.push(cells);
            if bytes >= STATEMENT_BYTES {
                break;
            }
        }
        batch
    }

    /// Inserts the rows whose cells are `batch`, except for bad ones, which are skipped or are an error.
    async fn insert(&self, rows: &[&Row], batch: &[Cells], skipped: &mut Skipped<'_>) -> Result<()> {
        let mut parts = Vec::new();
        parts.push(0..rows.len());
        while let Some(part) = parts.pop() {
            let Some(refusal) = self.insert_all_or_none(&batch[part.clone()]).await? else { continue };
            if part.len() > 1 {
                let middle = part.start + part.len() / 2;
                parts.extend([middle..part.end, part.start..middle]);
                continue;
            }
            let row = rows[part.start];
            let description = self.describe(row, refusal)?;
            if !self.skips_bad_rows {
                let cause = format!("{} cannot hold the row {description}", self.target.table.quoted());
                let remedy = "retract its records, or sync with --skip-bad-rows to leave such rows out";
                return Err(Error::new("bad-row", format!("{cause}; {remedy}")));
            }
            skipped.add(row, &description).await?;
        }
        Ok(())
    }

    async fn insert_all_or_none(&self, batch: &[Cells]) -> Result<Option<Refusal>> {
        self.tx.script("SAVEPOINT batch").await?;
        let refusal = match self.statements.insert(self.tx, batch).await {
            Ok(true) => None,
            Ok(false) => Some(Refusal::Exists),
            Err(error) if error.is_about_values() => Some(Refusal::Values(error)),
            Err(error) => return Err(error),
        };
        self.tx.script(if refusal.is_some() { "ROLLBACK TO batch; RELEASE batch" } else { "RELEASE batch" }).await?;
        Ok(refusal)
    }

    /// Names a row that was refused, and says why. The key is escaped to ASCII, which any database can store.
    /// It fails if the fault is not the row's.
    fn describe(&self, row: &Row, refusal: Refusal) -> Result<String> {
        let reason = match refusal {
            Refusal::Values(error) => error.to_string(),
            Refusal::Exists if row.key.parts().any(|part| part.contains(['\0', NUL_SYMBOL])) => {
                "a NUL is stored as U+2400, and so another row has the same key".into()
            }
            Refusal::Exists => return Err(self.diverged()),
        };
        let mut key = String::new();
        for part in row.key.parts().take(self.schema.keys.len()) {
            let shown: String = part.chars().take(SHOWN_CHARACTERS).collect();
            let rest = if shown.len() < part.len() { format!("... ({} bytes)", part.len()) } else { String::new() };
            key += &format!("\"{}\"{rest} ", shown.escape_default());
        }
        let times = &self.schema.time_formatter;
        Ok(format!("{key}[{}, {}): {reason}", times.format(row.start), times.format(row.end)))
    }

    fn diverged(&self) -> Error {
        self.target.diverged(&format!("is not as version {} left it", self.from))
    }
}
