//! The keys of blocks. Each is the topic's id, a letter for the kind of block, and some numbers. The id and the
//! numbers are 8 big-endian bytes each, so keys sort as their numbers do.

use retide_core::{Key, Time};
use xxhash_rust::xxh3::xxh3_64;

/// A copy of the definition.
pub(crate) const DEFINITION: u8 = b'd';
/// Final rows, by the end of the block's last row.
pub(crate) const BY_END: u8 = b'f';
/// The same rows again, by the [`bucket`] of their keys.
pub(crate) const BY_KEY: u8 = b'k';
/// Receipts and source positions.
pub(crate) const METADATA: u8 = b'n';
pub(crate) const REJECTS: u8 = b'r';

/// This whole key, with no topic id, marks a restore that has not finished.
pub(crate) const RESTORING: &[u8] = b"r";

/// The size of each part of an [`Image`] but its last.
pub(crate) const IMAGE_PART_BYTES: usize = 4 << 20;

const BUCKETS: u64 = 1024;
const PREFIX_BYTES: usize = 9;

/// Something large that is stored in parts. The newest two of each kind are kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Image {
    /// The live rows at a checkpoint. They are written last, so they show that the checkpoint's other blocks are there.
    Rows = b'l' as isize,
    /// A snapshot of the engine.
    Engine = b's' as isize,
    /// A second copy of a snapshot, made before the log that could rebuild it is trimmed.
    Spare = b't' as isize,
}

impl Image {
    pub fn head_letter(self) -> u8 {
        self as u8
    }

    pub fn part_letter(self) -> u8 {
        self.head_letter().to_ascii_uppercase()
    }
}

pub(crate) fn key(topic_id: u64, letter: u8, numbers: &[u64]) -> Vec<u8> {
    let mut key = topic_id.to_be_bytes().to_vec();
    key.push(letter);
    key.extend(numbers.iter().flat_map(|number| number.to_be_bytes()));
    key
}

/// The `nth` number of a key, or 0 if it has none.
pub(crate) fn number(key: &[u8], nth: usize) -> u64 {
    key.get(PREFIX_BYTES + 8 * nth..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

/// A key for people, such as `f.8000000000000014.3.0`.
pub(crate) fn describe(key: &[u8]) -> String {
    let mut text = String::from(key.get(PREFIX_BYTES - 1).map_or('?', |letter| char::from(*letter)));
    for nth in 0..key.len().saturating_sub(PREFIX_BYTES) / 8 {
        text += &format!(".{:x}", number(key, nth));
    }
    text
}

/// A number that sorts as the time does.
pub(crate) fn sortable(time: Time) -> u64 {
    time as u64 ^ 1 << 63
}

/// Which share of the [`BY_KEY`] blocks has the rows of a key.
pub(crate) fn bucket(key: &Key) -> u64 {
    xxh3_64(key.encoded_bytes()) % BUCKETS
}

/// The numbers in the key of a piece of metadata. Its version is inverted, so that the newest comes first.
pub(crate) fn metadata_numbers(key: &[u8; 16], version: u64) -> [u64; 3] {
    let bits = u128::from_be_bytes(*key);
    [(bits >> 64) as u64, bits as u64, !version]
}
