//! The blocks of a checkpoint.
//!
//! When a writer reaches a commit that is marked as a checkpoint, it flushes the final rows, adjustments, rejects and
//! metadata that have accumulated since the previous checkpoint. Readers then find those without reading the log.

use std::collections::BTreeMap;

use retide_core::{Row, Time};
use retide_store::Record;
use serde_bytes::Bytes;

use crate::block_store::BlockStore;
use crate::commit::{Commit, Metadata, MetadataKey};
use crate::format::envelope::{self, Fault};
use crate::format::v1::keys::{self, BY_END, BY_KEY, METADATA, REJECTS};
use crate::format::v1::{self, RowBlock, decode_rows, encode_row};
use crate::format::v2::adjustments::{ADJUSTMENTS, AdjustmentBlock};
use crate::{Reject, Result};

/// A block is closed once it has this many bytes.
const BLOCK_BYTES: usize = 64 << 10;
/// If one huge row makes a block larger than this, the row goes on in the next block.
const MAX_BLOCK_BYTES: usize = 4 << 20;

/// Encoded final rows, in order.
struct OpenBlock {
    last_end: Time,
    bytes: Vec<u8>,
}

/// What has accumulated since the last checkpoint.
#[derive(Default)]
pub(crate) struct Unflushed {
    by_end: Vec<OpenBlock>,
    by_bucket: BTreeMap<u64, Vec<OpenBlock>>,
    /// The encoded adjustments of each version that has any.
    adjustments: Vec<(u64, Vec<u8>)>,
    rejects: Vec<Reject>,
    metadata: BTreeMap<MetadataKey, Metadata>,
}

fn add_row(blocks: &mut Vec<OpenBlock>, end: Time, encoded: &[u8]) {
    match blocks.last_mut() {
        Some(block) if block.bytes.len() < BLOCK_BYTES => {
            block.last_end = end;
            block.bytes.extend_from_slice(encoded);
        }
        _ => blocks.push(OpenBlock { last_end: end, bytes: encoded.into() }),
    }
}

/// The blocks for some encoded rows. Their keys have the numbers of `place`, and then one that counts from `first`.
pub(crate) fn row_blocks(store: &BlockStore, letter: u8, place: &[u64], first: u64, bytes: &[u8]) -> Vec<Record> {
    let end = first + bytes.len().div_ceil(MAX_BLOCK_BYTES) as u64;
    let block = |(number, part): (u64, &[u8])| {
        let value = RowBlock { encoded_rows: part.to_vec().into(), continues: number + 1 < end };
        store.block(letter, &[place, &[number]].concat(), &value)
    };
    (first..).zip(bytes.chunks(MAX_BLOCK_BYTES)).map(block).collect()
}

/// The blocks for the encoded adjustments of one version.
pub(crate) fn adjustment_blocks(store: &BlockStore, version: u64, bytes: &[u8]) -> Vec<Record> {
    let parts = bytes.len().div_ceil(MAX_BLOCK_BYTES) as u64;
    let block = |(number, part): (u64, &[u8])| {
        let value = AdjustmentBlock { bytes: part.to_vec().into(), is_last: number + 1 == parts };
        store.block_v2(ADJUSTMENTS, &[version, number], &value)
    };
    (0..).zip(bytes.chunks(MAX_BLOCK_BYTES)).map(block).collect()
}

impl Unflushed {
    /// Adds a commit, and the rows that it made final in the order of their ends.
    pub fn add(&mut self, commit: Commit, final_rows: &[&Row]) {
        let mut encoded = Vec::new();
        for row in final_rows {
            encoded.clear();
            encode_row(row, &mut encoded);
            add_row(&mut self.by_end, row.end, &encoded);
            add_row(self.by_bucket.entry(keys::bucket(&row.key)).or_default(), row.end, &encoded);
        }
        self.adjustments.extend(commit.adjustments.map(|stored| (commit.header.version, envelope::encode(&stored))));
        self.rejects.extend(commit.rejects);
        for (key, value) in commit.metadata {
            self.metadata.insert(key, Metadata { version: commit.header.version, value });
        }
    }

    pub fn metadata(&self, key: &MetadataKey) -> Option<&Metadata> {
        self.metadata.get(key)
    }

    /// The blocks of the checkpoint at `version`.
    pub fn into_blocks(self, store: &BlockStore, version: u64) -> Vec<Record> {
        let mut blocks = Vec::new();
        let mut push_rows = |letter: u8, prefix: &[u64], rows: Vec<OpenBlock>| {
            let mut number = 0;
            for OpenBlock { last_end, bytes } in rows {
                let place = [prefix, &[keys::sortable(last_end), version]].concat();
                let mut parts = row_blocks(store, letter, &place, number, &bytes);
                number += parts.len() as u64;
                blocks.append(&mut parts);
            }
        };
        for (bucket, rows) in self.by_bucket {
            push_rows(BY_KEY, &[bucket], rows);
        }
        push_rows(BY_END, &[], self.by_end);

        for (version, bytes) in self.adjustments {
            blocks.append(&mut adjustment_blocks(store, version, &bytes));
        }

        for (key, Metadata { version, value }) in self.metadata {
            blocks.push(store.block(METADATA, &keys::metadata_numbers(&key, version), &Bytes::new(&value)));
        }

        let mut bytes = 0;
        let fills_block = |reject: &Reject| {
            bytes += reject.record.len() + reject.message.len() + reject.row.len();
            let is_full = bytes >= BLOCK_BYTES;
            if is_full {
                bytes = 0;
            }
            is_full
        };
        for (number, rejects) in (0..).zip(self.rejects.split_inclusive(fills_block)) {
            let stored: Vec<v1::Reject> = rejects.iter().map(Into::into).collect();
            blocks.push(store.block(REJECTS, &[version, number], &stored));
        }
        blocks
    }
}

/// Reads blocks of final rows, in order.
#[derive(Default)]
pub(crate) struct RowBlockReader {
    /// The bytes of the blocks so far, if the last of them continues.
    unfinished: Vec<u8>,
}

impl RowBlockReader {
    /// The rows of a block. If it continues in the next one, they all come with that.
    pub fn read(&mut self, store: &BlockStore, block: &Record) -> Result<Vec<Row>> {
        let RowBlock { encoded_rows, continues } = store.open(block)?;
        self.unfinished.extend_from_slice(&encoded_rows);
        if continues {
            return Ok(Vec::new());
        }
        decode_rows(&std::mem::take(&mut self.unfinished)).ok_or_else(|| store.error(Fault::Damaged, &block.0))
    }

    pub fn is_between_rows(&self) -> bool {
        self.unfinished.is_empty()
    }
}
