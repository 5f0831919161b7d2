//! Reads a few of the records of a group, and unpacks no more of it than they need.

use retide_core::Key;
use retide_core::internal::{Batch, Op};
use retide_formats::internal::{StoredTexts, TextLayout, record_as_json};

use crate::Table;
use crate::format::v2::history::EventId;
use crate::format::v2::{Origin, RecordGroup, Syntax, TextReader, pack_record_id};

/// Its methods give `None` if the group is malformed.
pub(super) struct GroupReader<'a> {
    table: &'a Table,
    group: &'a RecordGroup,
    /// The parsed records, once they have been needed.
    batch: Option<Batch>,
}

/// A record's line in its input, and the record as it was written.
pub(super) type LineAndText = (u64, Vec<u8>);

/// What identifies a parsed record.
pub(super) struct Identity {
    pub index: usize,
    pub id: String,
    pub key: Key,
}

impl<'a> GroupReader<'a> {
    pub fn new(table: &'a Table, group: &'a RecordGroup) -> Self {
        Self { table, group, batch: None }
    }

    /// It is empty unless every id is a UUID.
    fn uuids(&self) -> &'a [[u8; 16]] {
        self.group.uuids.as_chunks().0
    }

    pub fn batch(&mut self) -> Option<&Batch> {
        if self.batch.is_none() {
            let mut batch = Batch::new(&self.table.0.compiled.plan.layout);
            self.group.decode_into(&mut batch)?;
            self.batch = Some(batch);
        }
        self.batch.as_ref()
    }

    /// How many parsed records it has.
    pub fn count(&mut self) -> Option<usize> {
        if self.uuids().is_empty() { Some(self.batch()?.len()) } else { Some(self.uuids().len()) }
    }

    /// The indexes of the parsed records that have this id.
    pub fn indexes_naming(&mut self, id: &str) -> Option<Vec<usize>> {
        let uuids = self.uuids();
        if uuids.is_empty() {
            let batch = self.batch()?;
            return Some((0..batch.len()).filter(|index| batch.id(*index) == id).collect());
        }
        let wanted = pack_record_id(id);
        Some((0..uuids.len()).filter(|index| Some(uuids[*index]) == wanted).collect())
    }

    /// The id and the key of a record. If its key is known already, the parsed records may stay packed.
    pub fn identity(&mut self, index: usize, known_key: Option<&Key>) -> Option<Identity> {
        if let (Some(uuid), Some(key)) = (self.uuids().get(index), known_key) {
            return Some(Identity { index, id: EventId::Uuid(*uuid).text(), key: key.clone() });
        }
        let batch = self.batch().filter(|batch| index < batch.len())?;
        let draft = batch.draft(index);
        Some(Identity { index, id: draft.id.into(), key: Key::decode(draft.key)? })
    }

    pub fn has_texts(&self) -> bool {
        self.group.texts.is_some()
    }

    /// The line and the text of each of some records, which come in order.
    pub fn texts(&self, records: &[Identity]) -> Option<(Origin, Vec<LineAndText>)> {
        let unpacked = self.group.texts.as_ref()?.unpack()?;
        let (origin, mut reader) = TextReader::new(&unpacked)?;
        let mut texts = Vec::with_capacity(records.len());
        let mut next = 0;
        for Identity { index, id, key } in records {
            reader.skip(index.checked_sub(next)?)?;
            texts.push(reader.next([id, key.encoded()])?);
            next = index + 1;
        }
        Some((origin, texts))
    }

    /// The indexes of its puts, and their texts.
    pub fn puts(&mut self) -> Option<(Vec<usize>, Origin, StoredTexts)> {
        let unpacked = self.group.texts.as_ref()?.unpack()?;
        let (origin, mut reader) = TextReader::new(&unpacked)?;
        let mut texts = StoredTexts::with_capacity(unpacked.len() + self.group.parsed_bytes() * 2);
        let batch = self.batch()?;
        let mut indexes = Vec::with_capacity(batch.len());
        for index in 0..batch.len() {
            let record = batch.draft(index);
            if record.op == Op::Put {
                texts.push_with(|out| reader.append_next([record.id, record.key], out))?;
                indexes.push(index);
            } else {
                reader.skip(1)?;
            }
        }
        Some((indexes, origin, texts))
    }

    /// The line and the text of each record that could not be read.
    pub fn unreadable_texts(&mut self) -> Option<(Origin, Vec<LineAndText>)> {
        let unpacked = self.group.texts.as_ref()?.unpack()?;
        let (origin, mut reader) = TextReader::new(&unpacked)?;
        reader.skip(self.count()?)?;
        Some((origin, reader.unreadable_texts()?))
    }
}

/// A record's text as a JSON object. `None` if it is not in the syntax.
pub(super) fn as_json(text: &[u8], origin: &Origin) -> Option<String> {
    let is_padded = origin.details.is_padded;
    let layout = match &origin.syntax {
        Syntax::Csv { separator, header } => TextLayout::Csv { separator: *separator, header, is_padded },
        Syntax::Ndjson | Syntax::Json | Syntax::Debezium | Syntax::Columns => TextLayout::Json,
        Syntax::AccessLog => TextLayout::AccessLog,
        Syntax::Retractions => return None,
    };
    record_as_json(text, layout)
}
