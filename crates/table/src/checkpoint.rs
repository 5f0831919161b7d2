//! What the commits since the last checkpoint have left to be filed: final rows, rejects and notes.

use std::collections::BTreeMap;

use retide_core::internal::encode_row;
use retide_core::{Delta, Phase, Row, Time};
use retide_store::Record;
use serde_bytes::{ByteBuf, Bytes};

use crate::commit::{Commit, NoteKey, Reject};
use crate::shelf::{BY_END, BY_KEY, NOTES, REJECTS, Shelf, bucket, halves, sortable};

/// A block is closed once it has this many bytes.
const BLOCK_BYTES: usize = 64 << 10;
/// Leaves a reject that is nearly as large as a record may be room in its block.
const MAX_REJECT_BYTES: usize = 15 << 20;

/// Encoded rows, with the end of the last.
type Blocks = Vec<(Time, Vec<u8>)>;

#[derive(Default)]
pub(crate) struct Pending {
    by_end: Blocks,
    by_bucket: BTreeMap<u64, Blocks>,
    rejects: Vec<Reject>,
    /// Each with its version.
    pub notes: BTreeMap<NoteKey, (u64, ByteBuf)>,
}

/// The order in which rows become final, which is also that of `window`.
pub(crate) fn by_end(a: &Row, b: &Row) -> std::cmp::Ordering {
    (a.end, &a.key, a.start).cmp(&(b.end, &b.key, b.start))
}

fn add(blocks: &mut Blocks, end: Time, row: &[u8]) {
    match blocks.last_mut().filter(|(_, bytes)| bytes.len() < BLOCK_BYTES) {
        Some(block) => {
            block.0 = end;
            block.1.extend_from_slice(row);
        }
        None => blocks.push((end, row.into())),
    }
}

/// Cuts the record of a reject that would not fit a block.
pub(crate) fn fitted(mut record: String) -> String {
    record.truncate(record.floor_char_boundary(MAX_REJECT_BYTES));
    record
}

impl Pending {
    pub fn absorb(&mut self, commit: Commit, deltas: &[Delta]) {
        let mut finals: Vec<&Row> = deltas.iter().filter_map(|delta| delta.after.as_ref()).collect();
        finals.retain(|row| row.phase == Phase::Final);
        // Deltas are in the order of their keys already.
        finals.sort_by_key(|row| row.end);
        let mut bytes = Vec::new();
        for row in finals {
            bytes.clear();
            encode_row(row, &mut bytes);
            add(&mut self.by_end, row.end, &bytes);
            add(self.by_bucket.entry(bucket(&row.key)).or_default(), row.end, &bytes);
        }
        self.rejects.extend(commit.rejects);
        self.notes.extend(commit.notes.into_iter().map(|(key, note)| (key, (commit.standing.version, note))));
    }

    /// The records of the checkpoint at `version`.
    pub fn into_records(self, shelf: &Shelf, version: u64) -> Vec<Record> {
        let mut records = Vec::new();
        let by_bucket = self.by_bucket.into_iter().map(|(bucket, blocks)| (BY_KEY, vec![bucket], blocks));
        for (letter, prefix, blocks) in by_bucket.chain([(BY_END, Vec::new(), self.by_end)]) {
            for (nth, (end, bytes)) in (0..).zip(blocks) {
                records.push(shelf.block(
                    letter,
                    &[&prefix[..], &[sortable(end), version, nth]].concat(),
                    &Bytes::new(&bytes),
                ));
            }
        }
        for (key, (noted_at, note)) in self.notes {
            let [high, low] = halves(&key);
            records.push(shelf.block(NOTES, &[high, low, !noted_at], &note));
        }
        let mut bytes = 0;
        let closes_block = |reject: &Reject| {
            bytes += reject.record.len() + reject.message.len();
            bytes >= BLOCK_BYTES && std::mem::take(&mut bytes) > 0
        };
        for (nth, rejects) in (0..).zip(self.rejects.split_inclusive(closes_block)) {
            records.push(shelf.block(REJECTS, &[version, nth], &rejects));
        }
        records
    }
}
