//! What the commits since the last checkpoint have left to be filed: final rows, rejects and notes.

use std::collections::BTreeMap;

use retide_core::internal::{decode_rows, encode_row};
use retide_core::{Delta, Phase, Row, Time};
use retide_store::Record;
use serde_bytes::{ByteBuf, Bytes};

use crate::commit::{Commit, NoteKey, Reject};
use crate::envelope::Fault;
use crate::shelf::{BY_END, BY_KEY, NOTES, REJECTS, Shelf, bucket, halves, sortable};

/// A block is closed once it has this many bytes.
const BLOCK_BYTES: usize = 64 << 10;
/// A block that one huge row makes larger than this goes on in the next record.
const PART_BYTES: usize = 4 << 20;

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

/// Reads the records of final rows, in order.
#[derive(Default)]
pub(crate) struct BlockReader(Vec<u8>);

impl BlockReader {
    /// It gives no rows until their block is whole.
    pub fn read(&mut self, shelf: &Shelf, record: &Record) -> crate::Result<Vec<Row>> {
        let (bytes, goes_on): (ByteBuf, bool) = shelf.open(record)?;
        self.0.extend_from_slice(&bytes);
        let whole = if goes_on { Vec::new() } else { std::mem::take(&mut self.0) };
        decode_rows(&whole).ok_or_else(|| shelf.fault(Fault::Damaged, &record.0))
    }

    pub fn is_between_blocks(&self) -> bool {
        self.0.is_empty()
    }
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
            let mut numbers = 0..;
            for (end, bytes) in blocks {
                for (at, part) in (1..).zip(bytes.chunks(PART_BYTES)) {
                    let place = [&prefix[..], &[sortable(end), version, numbers.next().unwrap_or_default()]].concat();
                    records.push(shelf.block(letter, &place, &(Bytes::new(part), at * PART_BYTES < bytes.len())));
                }
            }
        }
        for (key, (noted_at, note)) in self.notes {
            let [high, low] = halves(&key);
            records.push(shelf.block(NOTES, &[high, low, !noted_at], &note));
        }
        let mut bytes = 0;
        let closes_block = |reject: &Reject| {
            bytes += reject.record.len() + reject.message.len() + reject.row.len();
            bytes >= BLOCK_BYTES && std::mem::take(&mut bytes) > 0
        };
        for (nth, rejects) in (0..).zip(self.rejects.split_inclusive(closes_block)) {
            records.push(shelf.block(REJECTS, &[version, nth], &rejects));
        }
        records
    }
}
