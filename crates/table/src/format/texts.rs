//! Converts between the packed texts of a group and lists of them, for those who need every record's text.

use retide_core::internal::Batch;

use super::v2::{Origin, Packed, TextReader, TextWriter};

/// A record as it was written, and its line in its input.
pub(crate) struct RecordText {
    pub line: u64,
    pub bytes: Vec<u8>,
}

/// The texts of all the records of a group.
pub(crate) struct GroupTexts {
    pub origin: Origin,
    /// One for each parsed record. That of a rename is empty, and so is that of an erased record.
    pub parsed: Vec<RecordText>,
    /// One for each record that could not be read.
    pub unreadable: Vec<RecordText>,
}

impl GroupTexts {
    /// Unpacks the texts of the group whose parsed records are in `batch`. `None` if they are malformed.
    pub fn unpack(packed: &Packed, batch: &Batch) -> Option<Self> {
        let unpacked = packed.unpack()?;
        let (origin, mut reader) = TextReader::new(&unpacked)?;
        let mut parsed = Vec::with_capacity(batch.len());
        for index in 0..batch.len() {
            let record = batch.draft(index);
            let (line, bytes) = reader.next([record.id, record.key])?;
            parsed.push(RecordText { line, bytes });
        }
        let unreadable = reader.unreadable_texts()?.into_iter().map(|(line, bytes)| RecordText { line, bytes });
        Some(Self { origin, parsed, unreadable: unreadable.collect() })
    }

    /// Packs the texts for the group whose parsed records are in `batch`.
    pub fn pack(&self, batch: &Batch, min_packed_bytes: usize) -> Packed {
        let mut writer = TextWriter::new(&self.origin, 0);
        for (index, text) in self.parsed.iter().enumerate() {
            let record = batch.draft(index);
            writer.push(text.line, &text.bytes, [record.id, record.key]);
        }
        for text in &self.unreadable {
            writer.push(text.line, &text.bytes, ["", ""]);
        }
        Packed::new(writer.finish(), min_packed_bytes)
    }
}
