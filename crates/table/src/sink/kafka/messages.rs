//! The messages that deltas become, and the partitions that they go to.

use retide_core::{Delta, Row};
use retide_formats::internal::{Encoder, OutputFormat};

use crate::Table;
use crate::sink::{Content, Step};

pub(super) struct Message {
    pub key: Vec<u8>,
    /// `None` in a tombstone.
    pub value: Option<Vec<u8>>,
    /// The table's version that it is from.
    pub version: u64,
}

pub(super) struct MessageEncoder {
    encoder: Encoder,
    content: Content,
}

impl MessageEncoder {
    pub fn new(table: &Table, content: Content) -> Self {
        let schema = match content {
            Content::Rows => table.schema().clone(),
            Content::Adjustments => table.adjustment_schema(),
        };
        Self { encoder: Encoder::new(schema, OutputFormat::Ndjson, false), content }
    }

    /// The row's identity. A row can have many adjustments, so theirs includes the version, which is their first value.
    fn key(&self, row: &Row) -> Vec<u8> {
        let mut key = Vec::new();
        self.encoder.encode_identity(&row.id(), &mut key);
        if let (Content::Adjustments, [version, ..]) = (self.content, row.values()) {
            key.pop();
            key.extend_from_slice(format!(",\"version\":{version}}}").as_bytes());
        }
        key
    }

    fn value(&self, row: &Row) -> Vec<u8> {
        let mut value = Vec::new();
        self.encoder.encode_rows([row], &mut value);
        value.pop_if(|last| *last == b'\n');
        value
    }

    /// A message for each delta. Each is about one row, whose identity it never changes.
    pub fn encode(&self, step: &Step) -> Vec<Message> {
        let message = |Delta { before, after }: &Delta| {
            let key = self.key(after.as_ref().or(before.as_ref())?);
            Some(Message { key, value: after.as_ref().map(|row| self.value(row)), version: step.version })
        };
        step.deltas.iter().filter_map(message).collect()
    }
}

/// The partition that Kafka's Java client gives a key, by its variant of MurmurHash2.
///
/// librdkafka has the same partitioner, but goes by the topic's current count. If that grew, a row's next message would
/// go to another partition, and compaction would never remove the one before.
pub(super) fn partition_of(key: &[u8], count: usize) -> usize {
    const MULTIPLIER: u32 = 0x5bd1_e995;
    let mut hash = 0x9747_b28c ^ key.len() as u32;
    let (words, tail) = key.as_chunks::<4>();
    for word in words {
        let mixed = u32::from_le_bytes(*word).wrapping_mul(MULTIPLIER);
        hash = hash.wrapping_mul(MULTIPLIER) ^ (mixed ^ (mixed >> 24)).wrapping_mul(MULTIPLIER);
    }
    if !tail.is_empty() {
        let mut word = [0; 4];
        word[..tail.len()].copy_from_slice(tail);
        hash = (hash ^ u32::from_le_bytes(word)).wrapping_mul(MULTIPLIER);
    }
    hash = (hash ^ (hash >> 13)).wrapping_mul(MULTIPLIER);
    ((hash ^ (hash >> 15)) & 0x7fff_ffff) as usize % count
}
