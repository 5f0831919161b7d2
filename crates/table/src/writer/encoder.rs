//! Encodes and compresses records for the log. Whoever reads the records does this, to spare the writer.

use retide_core::internal::Op;
use retide_formats::internal::{Format, Input, NumberStyle};

use super::submission::{EncodedSlice, RecordSlice};
use crate::format::v2::{Origin, Packed, RecordGroup, Syntax, TextWriter};
use crate::{InputOptions, Table};

/// Encodes the slices of one input.
pub(crate) struct GroupEncoder {
    /// The input's options as JSON. `None` if the table stores only the fields that it uses.
    options: Option<String>,
    min_packed_bytes: usize,
}

fn syntax_of(input: &Input) -> Syntax {
    match input.format {
        Format::Csv => Syntax::Csv { separator: input.separator().unwrap_or(b','), header: input.fields.clone() },
        Format::Ndjson => Syntax::Ndjson,
        Format::Json => Syntax::Json,
        Format::Debezium => Syntax::Debezium,
        Format::AccessLog => Syntax::AccessLog,
        Format::Parquet | Format::Xlsx => Syntax::Columns,
    }
}

fn encode_texts(slice: &RecordSlice, options: &str) -> Vec<u8> {
    let chunk = &slice.chunk;
    let formats = &chunk.parsed.formats;
    let origin = Origin {
        input: chunk.input_name().into(),
        syntax: syntax_of(&chunk.raw.input),
        options: options.into(),
        time: formats.time.map(Into::into),
        revision: formats.revision.map(Into::into),
        decimal_commas: formats.numbers.iter().map(|style| style.map(|style| style == NumberStyle::Comma)).collect(),
    };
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
        let mut group = RecordGroup::of(&slice.chunk.parsed.batch, slice.records.clone(), self.min_packed_bytes);
        if let Some(options) = &self.options {
            group.texts = Some(Packed::new(encode_texts(&slice, options), self.min_packed_bytes));
        }
        EncodedSlice { slice, group }
    }
}
