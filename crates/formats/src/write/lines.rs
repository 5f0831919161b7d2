//! Rows as lines of CSV or NDJSON, and the changelog. Any thread can encode any rows.

use retide_core::internal::{read_decimal, write_decimal};
use retide_core::{Delta, Outcome, Row, RowId, Time, Value};

use super::{OutputBatch, OutputFormat, Schema, TimeFormatter};
use crate::changelog::{write_deltas, write_phase};
use crate::text::{is_plain_in_json, printable, write_integer, write_json_array, write_json_string};

/// The bytes that need no care in CSV.
static IS_WORD: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0_u8);
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'.' | b':' | b'/');
        byte += 1;
    }
    table
};

/// Encodes rows of one schema.
#[derive(Clone, Debug)]
pub struct Encoder {
    pub(super) schema: Schema,
    pub(super) format: OutputFormat,
    /// Whether CSV goes to a terminal, which must get no control characters.
    terminal: bool,
    /// For each column, `{"name":` or `,"name":`.
    leads: Vec<Vec<u8>>,
}

impl Encoder {
    /// An encoder for output that goes to a `terminal`, or does not.
    pub fn new(schema: Schema, format: OutputFormat, terminal: bool) -> Self {
        let lead = |(nth, name): (usize, &String)| {
            let mut lead = vec![if nth == 0 { b'{' } else { b',' }];
            write_json_string(name, &mut lead);
            lead.push(b':');
            lead
        };
        Self { leads: schema.names().iter().enumerate().map(lead).collect(), schema, format, terminal }
    }

    /// How it writes times.
    pub fn time_formatter(&self) -> &TimeFormatter {
        &self.schema.time_formatter
    }

    pub(super) fn header(&self) -> Vec<u8> {
        let mut header = Vec::new();
        if self.format == OutputFormat::Csv {
            for name in self.schema.names() {
                self.csv_text(&name, &mut header);
                header.push(b',');
            }
            header.pop();
            header.push(b'\n');
        }
        header
    }

    /// Merges the runs of a batch, and encodes it if the format is CSV or NDJSON. For any other format it leaves the
    /// rows to the writer. It returns the emptied runs, for reuse.
    pub fn encode(&self, OutputBatch { runs, outcomes, bytes, rows }: &mut OutputBatch) -> Vec<Vec<Row>> {
        let merged = merge(runs);
        match self.format {
            OutputFormat::Csv | OutputFormat::Ndjson => self.encode_rows(merged, bytes),
            OutputFormat::Table | OutputFormat::Parquet | OutputFormat::Rows => rows.extend(merged.cloned()),
        }
        if self.format != OutputFormat::Rows {
            outcomes.drain(..).for_each(|outcome| self.encode_outcome(&outcome, bytes));
        }
        runs.iter_mut().for_each(Vec::clear);
        std::mem::take(runs)
    }

    /// Appends rows as lines: of CSV if that is the format, and else of JSON.
    pub fn encode_rows<'a>(&self, rows: impl IntoIterator<Item = &'a Row>, out: &mut Vec<u8>) {
        let mut time_formatter = self.schema.time_formatter.clone();
        for row in rows {
            if self.format == OutputFormat::Csv {
                self.csv_row(row, &mut time_formatter, out);
                continue;
            }
            self.json_fields(row, &mut time_formatter, out);
            if self.schema.phase {
                write_phase(row, out)
            } else {
                out.push(b'}')
            }
            out.push(b'\n');
        }
    }

    /// Appends one version of the changelog.
    pub fn encode_outcome(&self, outcome: &Outcome, out: &mut Vec<u8>) {
        let mut time_formatter = self.schema.time_formatter.clone();
        out.extend_from_slice(b"{\"version\":");
        write_integer(outcome.version, out);
        out.extend_from_slice(b",\"watermark\":");
        match outcome.watermark {
            None => out.extend_from_slice(b"null"),
            Some(Time::MAX) => out.extend_from_slice(b"\"end\""),
            Some(watermark) => time_formatter.write_json(watermark, out),
        }
        out.extend_from_slice(b",\"deltas\":");
        self.encode_deltas(&outcome.deltas, out);
        out.extend_from_slice(b"}\n");
    }

    /// Appends deltas as a JSON array.
    pub fn encode_deltas(&self, deltas: &[Delta], out: &mut Vec<u8>) {
        let mut time_formatter = self.schema.time_formatter.clone();
        write_deltas(deltas, out, |row, out| self.json_fields(row, &mut time_formatter, out));
    }

    /// Appends a row's identity as a JSON object.
    pub fn encode_identity(&self, id: &RowId, out: &mut Vec<u8>) {
        self.json_identity(
            &Row::new(id.clone(), retide_core::Phase::Final, []),
            &mut self.schema.time_formatter.clone(),
            out,
        );
        out.push(b'}');
    }

    #[inline]
    fn json_identity(&self, row: &Row, time_formatter: &mut TimeFormatter, out: &mut Vec<u8>) {
        let (keys, key) = (self.schema.keys.len(), row.key.encoded_bytes());
        if keys == 1 && key.iter().copied().all(is_plain_in_json) {
            [&self.leads[0], &b"\""[..], key, b"\""].iter().for_each(|piece| out.extend_from_slice(piece));
        } else {
            for (lead, part) in self.leads[..keys].iter().zip(row.key.parts()) {
                out.extend_from_slice(lead);
                write_json_string(&part, out);
            }
        }
        for (lead, time) in self.leads[keys..].iter().zip([row.start, row.end]) {
            out.extend_from_slice(lead);
            time_formatter.write_json(time, out);
        }
    }

    /// A row's object, without its closing brace.
    #[inline]
    fn json_fields(&self, row: &Row, time_formatter: &mut TimeFormatter, out: &mut Vec<u8>) {
        self.json_identity(row, time_formatter, out);
        for (lead, value) in self.leads[self.schema.keys.len() + 2..].iter().zip(row.values()) {
            out.extend_from_slice(lead);
            match value {
                Value::Number(number) => write_decimal(*number, out),
                Value::Text(text) => write_json_string(text, out),
                other => out.extend_from_slice(other.to_string().as_bytes()),
            }
        }
        if self.schema.members {
            out.extend_from_slice(b",\"members\":");
            write_members(row, out);
        }
    }

    #[inline]
    fn csv_row(&self, row: &Row, time_formatter: &mut TimeFormatter, out: &mut Vec<u8>) {
        let key = row.key.encoded_bytes();
        if self.schema.keys.len() == 1 && key.iter().all(|byte| IS_WORD[usize::from(*byte)]) {
            out.extend_from_slice(key);
            out.push(b',');
        } else {
            for part in row.key.parts().take(self.schema.keys.len()) {
                self.csv_text(&part, out);
                out.push(b',');
            }
        }
        time_formatter.write(row.start, out);
        out.push(b',');
        time_formatter.write(row.end, out);
        for value in row.values() {
            out.push(b',');
            match value {
                Value::Number(number) => write_decimal(*number, out),
                Value::Null => {}
                Value::Text(text) => self.csv_text(text, out),
                other => out.extend_from_slice(other.to_string().as_bytes()),
            }
        }
        if self.schema.members {
            let mut members = Vec::new();
            write_members(row, &mut members);
            out.push(b',');
            self.csv_text(&String::from_utf8_lossy(&members), out);
        }
        if self.schema.phase {
            out.push(b',');
            out.extend_from_slice(row.phase.name().as_bytes());
        }
        out.push(b'\n');
    }

    fn csv_text(&self, text: &str, out: &mut Vec<u8>) {
        // A spreadsheet runs such a cell, unless a leading apostrophe marks it as text. A signed number is harmless.
        let is_formula = (text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']))
            && read_decimal(text.as_bytes()).is_err();
        let text = if self.terminal { printable(text) } else { text.into() };
        // Some spreadsheets split at a semicolon or a tab, which would start a new cell with what follows.
        let quote = if text.contains([',', '"', '\n', '\r', ';', '\t']) { "\"" } else { "" };
        for piece in [quote, if is_formula { "'" } else { "" }] {
            out.extend_from_slice(piece.as_bytes());
        }
        for piece in text.split_inclusive('"') {
            out.extend_from_slice(piece.as_bytes());
            out.extend(piece.ends_with('"').then_some(b'"'));
        }
        out.extend_from_slice(quote.as_bytes());
    }
}

/// The rows of some runs, each of which is sorted by end and key, in that order.
fn merge(runs: &[Vec<Row>]) -> impl Iterator<Item = &Row> {
    // Another core may have written the rows. Reading what they are sorted by in one loop overlaps those cache misses.
    let mut merged = Vec::with_capacity(runs.iter().map(Vec::len).sum());
    for run in runs {
        let rank = |row: &Row| i128::from(row.end) << 64 | (row.key.rank() >> 64) as i128;
        merged.extend(run.iter().map(|row| (rank(row), row)));
    }
    if runs.len() > 1 {
        // This sort finds the runs, and only merges them.
        merged
            .sort_by(|(a_rank, a), (b_rank, b)| if a_rank == b_rank { a.key.cmp(&b.key) } else { a_rank.cmp(b_rank) });
    }
    merged.into_iter().map(|(_, row)| row)
}

pub(crate) fn write_members(row: &Row, out: &mut Vec<u8>) {
    write_json_array(row.members(), out, |id, out| write_json_string(id, out));
}
