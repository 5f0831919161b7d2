//! Aligned columns for a terminal, written a page at a time so that memory stays bounded.

use std::io::{self, Write};

use retide_core::{Row, Text, Value};
use unicode_width::UnicodeWidthStr;

use super::Schema;
use crate::text::printable;

const PAGE_ROWS: usize = 2000;
/// A longer cell sticks out, so that one wild key does not pad every row.
const MAX_WIDTH: usize = 60;

pub(super) struct Table {
    schema: Schema,
    live: bool,
    page: Vec<Vec<String>>,
    /// They only ever grow, so that later pages line up with earlier ones where they can.
    widths: Vec<usize>,
}

/// Lines of cells as aligned text. `widths` grows to fit, and `to_right` says which columns are numbers.
pub fn align(lines: &[Vec<String>], widths: &mut Vec<usize>, to_right: impl Fn(usize) -> bool) -> String {
    for line in lines {
        widths.resize(widths.len().max(line.len()), 0);
        for (width, cell) in widths.iter_mut().zip(line) {
            *width = printable(cell).width().min(MAX_WIDTH).max(*width);
        }
    }
    let mut text = String::new();
    for line in lines {
        for (column, cell) in line.iter().map(|cell| printable(cell)).enumerate() {
            let padding = " ".repeat(widths[column].saturating_sub(cell.width()));
            text.extend(if to_right(column) { [&*padding, &cell, "  "] } else { [&*cell, &padding, "  "] });
        }
        text.truncate(text.trim_end_matches(' ').len());
        text.push('\n');
    }
    text
}

impl Table {
    pub fn new(schema: Schema, live: bool) -> Self {
        Self { page: vec![schema.names()], schema, live, widths: Vec::new() }
    }

    pub fn write(&mut self, rows: &[Row], out: &mut impl Write) -> io::Result<()> {
        for row in rows {
            let keys = row.key.parts().take(self.schema.keys.len()).map(String::from);
            let bounds = [row.start, row.end].map(|time| self.schema.time_formatter.format(time));
            let members =
                self.schema.members.then(|| row.members().iter().map(Text::to_string).collect::<Vec<_>>().join(" "));
            let values = row.values().iter().map(Value::to_string);
            let phase = self.schema.phase.then(|| row.phase.to_string());
            self.page.push(keys.chain(bounds).chain(values).chain(members).chain(phase).collect());
            if self.page.len() >= PAGE_ROWS {
                self.flush(out)?;
            }
        }
        if self.live { self.flush(out) } else { Ok(()) }
    }

    pub fn flush(&mut self, out: &mut impl Write) -> io::Result<()> {
        let first = self.schema.keys.len() + if self.schema.time_formatter.zone().is_some() { 2 } else { 0 };
        let numbers = first..self.schema.keys.len() + 2 + self.schema.aggregates.len();
        let text = align(&std::mem::take(&mut self.page), &mut self.widths, |column| numbers.contains(&column));
        out.write_all(text.as_bytes()).and_then(|()| out.flush())
    }
}
