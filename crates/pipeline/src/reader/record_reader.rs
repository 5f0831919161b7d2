//! Reads and parses one input on the calling thread.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use retide_formats::internal::{ColumnFormats, Data, Parsed, Reader, missing_field};

use super::{LookAhead, ParsedChunk, Sequencer, Warnings};
use crate::Error;
use crate::plan::Plan;

/// Reads and parses one input, a chunk at a time.
pub struct RecordReader {
    plan: Arc<Plan>,
    reader: Reader,
    sequencer: Sequencer,
    /// The same input, if it can be read a second time to look ahead.
    second_copy: Option<Data>,
    /// The wanted fields that no record has had so far. `None` until there is a put.
    unseen_fields: Option<BTreeSet<usize>>,
    /// How many records and bytes the last chunk had.
    last_size: (usize, usize),
    input_warnings: Warnings,
    /// The warnings that have not been taken yet.
    warnings: Vec<String>,
    /// The error that follows the records that were returned last.
    failure: Option<Error>,
}

impl RecordReader {
    /// A reader that fills batches of the plan's layout.
    pub fn new(plan: Arc<Plan>, data: Data) -> Self {
        let mut options = plan.read.clone();
        // A post is often a few bytes, and clearing a buffer of the usual size would take longer than parsing it.
        if let Data::Bytes(_, bytes) = &data {
            options.chunk_bytes = options.chunk_bytes.min(bytes.len() + 64);
        }
        Self {
            second_copy: data.reopen(),
            input_warnings: Warnings::new(matches!(data, Data::Stream(..))),
            reader: Reader::new(vec![data], plan.spec.wanted.clone(), options),
            sequencer: Sequencer::new(plan.formats.clone()),
            plan,
            unseen_fields: None,
            last_size: (0, 0),
            warnings: Vec::new(),
            failure: None,
        }
    }

    /// Looks ahead in `data`, which must have the same content as the input, or does not look ahead at all.
    #[must_use]
    pub fn looking_ahead_in(self, data: Option<Data>) -> Self {
        Self { second_copy: data, ..self }
    }

    /// Starts with the column formats that an earlier part of the same source decided.
    #[must_use]
    pub fn with_formats(self, formats: ColumnFormats) -> Self {
        Self { sequencer: Sequencer::new(formats), ..self }
    }

    /// The formats of the columns, as far as they are decided.
    pub fn formats(&self) -> &ColumnFormats {
        self.sequencer.formats()
    }

    /// How much of the input it has read, before decompression.
    pub fn bytes_read(&self) -> u64 {
        self.reader.bytes_read.load(Ordering::Relaxed)
    }

    /// Takes the warnings that have come up since this was last called.
    pub fn take_warnings(&mut self) -> Vec<String> {
        std::mem::take(&mut self.warnings)
    }

    /// The next chunk, or `None` at the end.
    ///
    /// A chunk ends early at a value that has two readings, if nothing settles it. The next call is then an error.
    pub fn next_chunk(&mut self) -> Result<Option<ParsedChunk>, Error> {
        if let Some(error) = self.failure.take() {
            return Err(error);
        }
        let Some(raw) = self.reader.next(Vec::new())? else {
            self.warnings.extend(self.input_warnings.at_end());
            self.warn_of_unseen_fields();
            return Ok(None);
        };
        let plan = &*self.plan;
        let mut chunk = ParsedChunk { raw, parsed: Parsed::new(&plan.layout), lines_before: 0 };
        let (last_records, last_bytes) = self.last_size;
        if chunk.raw.text_bytes() >= last_bytes / 2 {
            // It is probably much like the last chunk.
            chunk.parsed.batch.reserve(last_records + last_records / 16);
        }
        let inputs = || self.second_copy.iter().filter_map(Data::reopen).collect();
        let look_ahead = LookAhead { inputs: &inputs, interrupt: None };
        self.sequencer.accept(plan, &mut chunk, None, &look_ahead, |raw, formats, parsed| {
            parsed.fill(raw, &plan.spec, formats, None);
        });

        self.last_size = (chunk.parsed.batch.len(), chunk.raw.text_bytes());
        self.warnings.extend(self.input_warnings.of_chunk(&chunk, u32::MAX));
        self.failure = chunk.ambiguity_error();
        if chunk.parsed.has_puts {
            let seen = &chunk.parsed.seen;
            self.unseen_fields.get_or_insert_with(|| (0..seen.len()).collect()).retain(|slot| !seen[*slot]);
        }
        Ok(Some(chunk))
    }

    fn warn_of_unseen_fields(&mut self) {
        let wanted = &self.plan.spec.wanted;
        let unseen = self.unseen_fields.take().unwrap_or_default();
        for &slot in &unseen {
            // A record with no op is a put, so an input need not have that field at all.
            if wanted.op != Some(slot) && wanted.needs(slot, |slot| !unseen.contains(&slot)) {
                self.warnings.push(missing_field(&wanted.names[slot], &[]));
            }
        }
    }
}
