//! Notices a field that was asked for and that no record has.

use retide_formats::internal::{Chunk, Format, Parsed, Wanted, missing_field, nearest, quoted};

use crate::Error;

const SAMPLED_LINES: usize = 2000;

/// What the records so far have shown of the fields that were asked for.
#[derive(Default)]
pub(crate) struct Fields {
    seen: Vec<bool>,
    /// The names in the first few records, to suggest.
    known: Vec<String>,
    sampled: usize,
    has_puts: bool,
    has_header: bool,
    likely_records: Option<String>,
}

impl Fields {
    pub fn observe(&mut self, chunk: &Chunk, parsed: &Parsed) {
        self.has_puts |= parsed.has_puts;
        self.has_header |=
            matches!(chunk.input.format, Format::Csv | Format::Parquet | Format::AccessLog | Format::Xlsx);
        if self.likely_records.is_none() {
            self.likely_records.clone_from(&chunk.input.likely_records);
        }
        self.seen.resize(parsed.seen.len(), false);
        for (seen, is_in_chunk) in self.seen.iter_mut().zip(&parsed.seen) {
            *seen |= is_in_chunk;
        }
        if self.sampled < SAMPLED_LINES && self.known.len() < 1000 && self.seen.contains(&false) {
            let mut budget = SAMPLED_LINES - self.sampled;
            for name in chunk.field_names(&mut budget) {
                if !self.known.contains(&name) {
                    self.known.push(name);
                }
            }
            self.sampled = SAMPLED_LINES - budget;
        }
    }

    /// Fails if no record had a wanted field, and otherwise returns any warnings. Where each record has fields of its
    /// own, as in JSON, a misspelled name shows only once all are read.
    pub fn check(&self, wanted: &Wanted) -> Result<Vec<String>, Error> {
        let is_lacking = |slot: usize| !self.seen[slot] && wanted.needs(slot, |slot| self.seen[slot]);
        let unseen = wanted.names.iter().enumerate().filter(|(slot, _)| self.has_puts && is_lacking(*slot));
        unseen
            .map(|(slot, name)| {
                // An absent op is a put, so a batch of JSON with no retraction in it may never name the field.
                if wanted.op != Some(slot) || self.has_header || nearest(name, &self.known).is_some() {
                    let message = match &self.likely_records {
                        Some(path) => format!("{}; pass --records {}", missing_field(name, &[]), quoted(path)),
                        None => missing_field(name, &self.known),
                    };
                    return Err(Error::new("missing-field", message));
                }
                Ok(format!("{}, so all are puts", missing_field(name, &[])))
            })
            .collect()
    }
}
