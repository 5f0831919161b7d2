//! Encodes and compresses records for the log. Whoever reads the records does this, to spare the writer.

use retide_core::internal::Op;

use super::submission::{EncodedSlice, RecordSlice};
use crate::format::v2::{Origin, Packed, RecordGroup, TextWriter};
use crate::{InputOptions, Table};

/// Encodes the slices of one input.
pub(crate) struct GroupEncoder {
    /// The input's options as JSON. `None` if the table stores only the fields that it uses.
    options: Option<String>,
    min_packed_bytes: usize,
}

fn encode_texts(slice: &RecordSlice, mut origin: Origin) -> Vec<u8> {
    let chunk = &slice.chunk;
    origin.set_formats(&chunk.parsed.formats);
    let unreadable = chunk.parsed.rejected[slice.unreadable.clone()].iter().filter(|record| record.is_refusal());
    let parsed_before = |after: usize| after.saturating_sub(slice.records.start).min(slice.records.len());
    origin.details.unreadable_after = unreadable.map(|record| parsed_before(record.after)).collect();
    let mut writer = TextWriter::new(&origin, chunk.raw.text_bytes() + 64);
    let mut whole = chunk.raw.whole_records();
    for index in slice.records.clone() {
        let place = chunk.parsed.places[index];
        let record = chunk.parsed.batch.draft(index);
        // A rename shares its line with the record after it, which has the text.
        let text = if record.op == Op::Rename { &[][..] } else { whole.text(place) };
        writer.push(chunk.line(place), text, [record.id, record.key]);
    }
    for unreadable in chunk.rejections(slice.unreadable.clone(), []) {
        writer.push(chunk.line(unreadable.place), whole.text(unreadable.place), ["", ""]);
    }
    writer.finish()
}

impl GroupEncoder {
    pub fn new(table: &Table, options: &InputOptions) -> Self {
        let compiled = &table.0.compiled;
        Self {
            options: compiled.keeps_whole_records().then(|| options.to_json()),
            min_packed_bytes: compiled.tuning.min_packed_bytes,
        }
    }

    pub fn encode(&self, slice: RecordSlice) -> EncodedSlice {
        let chunk = &slice.chunk;
        let origin = self.options.as_ref().map(|options| Origin::new(chunk.input_name(), chunk.raw.shape(), options));
        self.encode_from(slice, origin)
    }

    /// Encodes a slice, and also its texts if they have an `origin` and the table keeps them.
    pub fn encode_from(&self, slice: RecordSlice, origin: Option<Origin>) -> EncodedSlice {
        let mut group = RecordGroup::of(&slice.chunk.parsed.batch, slice.records.clone(), self.min_packed_bytes);
        if let Some(origin) = origin.filter(|_| self.options.is_some()) {
            group.texts = Some(Packed::new(encode_texts(&slice, origin), self.min_packed_bytes));
        }
        EncodedSlice { slice, group }
    }
}
