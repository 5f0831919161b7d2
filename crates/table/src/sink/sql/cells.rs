//! Rows as the parameters of SQL statements.

use retide_core::{Row, Time};
use retide_formats::internal::Schema;
use retide_store::internal::Dialect;

/// What stands for a NUL, which PostgreSQL's text cannot hold.
pub(super) const NUL_SYMBOL: char = '\u{2400}';

/// The columns of a row. Each is text, which the statement casts, or `None` for NULL.
pub(super) type Cells = Vec<Option<String>>;

pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', NUL_SYMBOL.encode_utf8(&mut [0; 4]))
}

/// PostgreSQL takes no sign before a year, and has no year 0: what ISO 8601 calls that is 1 BC.
fn postgres_timestamp(iso: &str) -> Option<String> {
    let year_length = 1 + iso.get(1..)?.find('-')?;
    let (year, rest) = iso.split_at(year_length);
    let year: i64 = year.parse().ok()?;
    Some(if year > 0 { format!("{year:04}{rest}") } else { format!("{:04}{rest} BC", 1 - year) })
}

fn time_cell(schema: &Schema, dialect: Dialect, time: Time) -> String {
    let text = schema.time_formatter.format(time);
    let is_timestamp = dialect == Dialect::Postgres && schema.time_formatter.zone().is_some();
    if is_timestamp { postgres_timestamp(&text).unwrap_or(text) } else { text }
}

pub(super) fn cells(schema: &Schema, dialect: Dialect, row: &Row) -> Cells {
    let mut cells = Cells::new();
    for part in row.key.parts().take(schema.keys.len()) {
        cells.push(Some(without_nul(&part)));
    }
    cells.push(Some(time_cell(schema, dialect, row.start)));
    cells.push(Some(time_cell(schema, dialect, row.end)));
    for value in row.values() {
        cells.push(if value.is_null() { None } else { Some(without_nul(&value.to_string())) });
    }
    if schema.members {
        // A list of strings always serializes.
        cells.push(serde_json::to_string(row.members()).ok());
    }
    if schema.phase {
        cells.push(Some(row.phase.name().into()));
    }
    cells
}
