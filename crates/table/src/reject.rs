//! A refused record, as a table keeps it.

use retide_core::{Phase, Row, RowId};
use retide_formats::internal::TimeFormatter;
use retide_pipeline::internal::Rejection;
use serde::{Deserialize, Serialize};

use crate::format::v1::{decode_rows, encode_row};

/// How much of its record a reject keeps. Together with [`MAX_DETAIL_BYTES`], this makes any reject fit in a block.
const MAX_RECORD_BYTES: usize = 15 << 20;
/// How much of its message a reject keeps, and how large its row may be.
const MAX_DETAIL_BYTES: usize = 16 << 10;

/// A record that was refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reject {
    /// The commit that refused it.
    pub version: u64,
    /// The file, stream or post that it came in.
    pub input: String,
    /// Its line there, or 0.
    pub line: u64,
    /// A stable code, such as `final` or `bad-time`.
    pub reason: String,
    /// The cause.
    pub message: String,
    /// The record as it was written.
    pub record: String,
    /// The final row that it would have touched, encoded with no values.
    #[serde(with = "serde_bytes")]
    pub(crate) row: Vec<u8>,
}

fn truncated(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text
}

impl Reject {
    /// The reject for a record that did not count. Its version is set when it is committed.
    pub(crate) fn new(rejection: &Rejection<'_>, times: &TimeFormatter) -> Self {
        let mut row = Vec::new();
        if let Some(id) = rejection.row() {
            encode_row(&Row::new(id.clone(), Phase::Final, []), &mut row);
        }
        Self {
            version: 0,
            input: rejection.chunk.input_name().into(),
            line: rejection.line(),
            reason: rejection.reason().into(),
            message: truncated(rejection.message(times), MAX_DETAIL_BYTES),
            record: truncated(rejection.record(), MAX_RECORD_BYTES),
            row: if row.len() <= MAX_DETAIL_BYTES { row } else { Vec::new() },
        }
    }

    /// The reject for records that a source no longer has.
    pub(crate) fn lost(input: String, reason: &str, message: String) -> Self {
        Self { input, reason: reason.into(), message, ..Self::default() }
    }

    /// The final row that it would have touched.
    pub fn row(&self) -> Option<RowId> {
        Some(decode_rows(&self.row)?.first()?.id())
    }

    /// Its input and its line, as in `usage.csv:7`.
    pub(crate) fn location(&self) -> String {
        if self.line > 0 { format!("{}:{}", self.input, self.line) } else { self.input.clone() }
    }
}

impl std::fmt::Display for Reject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {} ({})", self.location(), self.message, self.reason)
    }
}
