//! Rows as the parameters of SQL statements.

use retide_core::Row;
use retide_formats::internal::Schema;
use retide_store::internal::Param;

/// PostgreSQL's text cannot hold a NUL, so it is replaced by the symbol for one.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{2400}")
}

/// The columns of several rows, one row after another. Each is text, which the statement casts, or `None` for NULL.
#[derive(Default)]
pub(super) struct Cells {
    cells: Vec<Option<String>>,
    row_count: u64,
}

impl Cells {
    pub fn push_row(&mut self, schema: &Schema, row: &Row) {
        for part in row.key.parts().take(schema.keys.len()) {
            self.cells.push(Some(without_nul(&part)));
        }
        self.cells.push(Some(schema.time_formatter.format(row.start)));
        self.cells.push(Some(schema.time_formatter.format(row.end)));
        for value in row.values() {
            self.cells.push(if value.is_null() { None } else { Some(without_nul(&value.to_string())) });
        }
        if schema.members {
            // A list of strings always serializes.
            self.cells.push(serde_json::to_string(row.members()).ok());
        }
        self.cells.push(Some(row.phase.name().into()));
        self.row_count += 1;
    }

    pub fn row_count(&self) -> u64 {
        self.row_count
    }

    pub fn params(&self) -> Vec<Param<'_>> {
        self.cells.iter().map(|cell| cell.as_deref().map_or(Param::Null, Param::Text)).collect()
    }
}
