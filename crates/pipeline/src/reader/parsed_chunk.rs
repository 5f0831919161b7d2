//! A chunk of an input, with its records.

use retide_formats::internal::{Chunk, Parsed, Place};

use crate::Error;

/// A chunk of an input, with its records.
pub struct ParsedChunk {
    /// The records as they were written.
    pub raw: Chunk,
    /// What they were read as.
    pub parsed: Parsed,
    /// How many lines of the input come before the chunk. In Parquet and Arrow, a line is a row.
    pub lines_before: u64,
}

impl ParsedChunk {
    /// The name of its input, for messages.
    pub fn input_name(&self) -> &str {
        &self.raw.input.name
    }

    /// The line of a record in the whole input, counted from 1.
    pub fn line(&self, place: Place) -> u64 {
        self.lines_before + u64::from(place.line) + 1
    }

    /// The input and the line of a record, as in `usage.csv:7`.
    pub fn location(&self, place: Place) -> String {
        format!("{}:{}", self.input_name(), self.line(place))
    }

    /// The error to end with, if parsing stopped at a value that has two readings.
    pub(crate) fn ambiguity_error(&self) -> Option<Error> {
        let ambiguity = self.parsed.ambiguity.as_ref()?;
        Some(Error::new("ambiguous", &ambiguity.message).at(self.location(ambiguity.place)))
    }
}
