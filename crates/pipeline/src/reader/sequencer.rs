//! The part of parsing that must see the chunks in order.

use retide_formats::internal::{Chunk, ColumnFormats, Parsed};

use super::ParsedChunk;
use super::look_ahead::LookAhead;
use crate::plan::Plan;

/// Makes each chunk what parsing its whole input in one pass would have given.
pub(crate) struct Sequencer {
    /// The number of the input that it is in.
    input: usize,
    /// How many lines of that input it has passed. `None` before the first chunk.
    lines: Option<u64>,
    /// The formats of that input's columns, as far as they are decided.
    formats: ColumnFormats,
}

impl Sequencer {
    /// A sequencer whose first input starts with these column formats.
    pub fn new(formats: ColumnFormats) -> Self {
        Self { input: 0, lines: None, formats }
    }

    pub fn formats(&self) -> &ColumnFormats {
        &self.formats
    }

    /// Takes the next chunk. `parsed_with` are the formats that it has been parsed with, if it has been.
    ///
    /// It calls `parse` if those were not the right ones, and again whenever looking ahead decides another format.
    pub fn accept(
        &mut self,
        plan: &Plan,
        chunk: &mut ParsedChunk,
        parsed_with: Option<&ColumnFormats>,
        look_ahead: &LookAhead<'_>,
        parse: impl Fn(&Chunk, &ColumnFormats, &mut Parsed),
    ) {
        let ParsedChunk { raw, parsed, lines_before } = chunk;
        if raw.input.index != self.input {
            self.input = raw.input.index;
            self.lines = None;
            self.formats.clone_from(&plan.formats);
        }
        if parsed_with != Some(&self.formats) {
            parse(raw, &self.formats, parsed);
        }
        while let Some(ambiguity) = &parsed.ambiguity {
            let decided = look_ahead.search(plan, ambiguity, &parsed.formats).or_else(|| ambiguity.likely.clone());
            if !decided.is_some_and(|decided| self.formats.settle(ambiguity, &decided)) {
                break;
            }
            parse(raw, &self.formats, parsed);
        }
        self.formats.clone_from(&parsed.formats);
        *lines_before = self.lines.unwrap_or(raw.input.lines_skipped);
        self.lines = Some(*lines_before + u64::from(parsed.lines));
    }
}
