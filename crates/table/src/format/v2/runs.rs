//! Runs, which hold the ids that an engine has spilled, and the [history](super::history) of its keys.
//!
//! A run has four sections. Three are sorted lists of entries, and are cut into blocks. The other is a filter of the
//! run's ids.

use retide_core::internal::{Obsolete, SpilledEvent, SpilledId, SpilledState, SpilledTombstone};
use retide_core::{Decimal, Key, Time, Value};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::format::v1::{StoredValue, append, take};

/// The letter in the keys of the blocks of runs.
pub(crate) const RUNS: u8 = b'u';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct RunId {
    /// The table's version when the run was begun.
    pub created: u64,
    pub random: u64,
}

/// What a snapshot says of one of its runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RunInfo {
    pub id: RunId,
    /// How many entries its sections have.
    pub ids: u64,
    pub changes: u64,
    /// The earliest and the latest time in its history.
    pub first_time: Time,
    pub last_time: Time,
    /// If its history lacks some changes, they are all to events before this time.
    pub whole_from: Option<Time>,
    pub filter: FilterShape,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Section {
    /// The key of an entry is the digest of an id, and its value is a [`StoredId`].
    Ids = 0,
    /// Each entry is a [change](super::history::Change) that a slice may be rebuilt from.
    Changes = 1,
    Filter = 2,
    /// The other changes, which only explain rows.
    SettledChanges = 3,
}

impl Section {
    /// The two that make up the history.
    pub const HISTORY: [Self; 2] = [Self::Changes, Self::SettledChanges];
}

/// The first 24 bytes of an entry's key, padded with zeros, as three big-endian numbers.
pub(crate) type Bound = [u64; 3];

/// The bound of a section's last block, so that a search for any key ends at a block.
pub(crate) const LAST_BOUND: Bound = [u64::MAX; 3];

pub(crate) const BOUND_BYTES: usize = 24;

#[inline]
pub(crate) fn bound_of(key: &[u8]) -> Bound {
    let padded = key.first_chunk().copied().unwrap_or_else(|| {
        let mut padded = [0; BOUND_BYTES];
        padded[..key.len()].copy_from_slice(key);
        padded
    });
    let (numbers, _) = padded.as_chunks();
    [u64::from_be_bytes(numbers[0]), u64::from_be_bytes(numbers[1]), u64::from_be_bytes(numbers[2])]
}

/// The numbers in the key of a block. `last` is the bound of its last entry, and `number` counts a section's blocks.
pub(crate) fn block_numbers(run: RunId, section: Section, last: Bound, number: u64) -> [u64; 7] {
    [run.created, run.random, section as u64, last[0], last[1], last[2], number]
}

/// What ties a block's value to its key.
pub(crate) fn place_of(numbers: &[u64; 7]) -> u64 {
    xxh3_64(numbers.map(u64::to_be_bytes).as_flattened())
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RunBlock<'a> {
    pub place: u64,
    /// The bound of the block before. It shows that no block is missing between the two.
    pub previous: Bound,
    /// Whether its last entry is so large that it goes on in the next block.
    pub continues: bool,
    /// Entries, or lines of a filter.
    #[serde(borrow)]
    pub content: &'a Bytes,
}

/// The key of an entry. Among the ids, the entry's value follows it, as a length and that many bytes.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredKey<'a> {
    /// How many bytes its key shares with the key before it in the block.
    pub shared: usize,
    #[serde(borrow)]
    pub rest_of_key: &'a Bytes,
}

/// What an id stood for when a run was written. The newest run that has the id is right.
#[derive(Serialize, Deserialize)]
enum StoredId<'a> {
    /// Nothing, whatever older runs say.
    Absent,
    /// It is followed by the event's values. `id` is empty unless an aggregate reads ids.
    Event {
        revision: StoredValue<'a>,
        #[serde(borrow)]
        key: &'a Bytes,
        time: Time,
        id: &'a str,
    },
    Tombstone {
        revision: StoredValue<'a>,
        is_sealed: bool,
        date: Option<Time>,
    },
    /// The shorter form of the usual event, which has no revision, an empty id, and a time in whole milliseconds.
    PlainEvent {
        #[serde(borrow)]
        key: &'a Bytes,
        milliseconds: i64,
    },
}

impl StoredId<'_> {
    /// The same, in the long form.
    fn expanded(self) -> Self {
        let Self::PlainEvent { key, milliseconds } = self else { return self };
        Self::Event { revision: StoredValue::Null, key, time: milliseconds.wrapping_mul(1000), id: "" }
    }
}

/// The encoding of [`StoredId::Absent`].
pub(crate) const ABSENT: &[u8] = &[0];
/// The encoding of a sealed [`StoredId::Tombstone`] with no revision and no date.
const SEALED_FOR_EVER: &[u8] = &[2, 0, 1, 0];

/// Appends the value of a live id.
pub(crate) fn encode_live_id(
    revision: Option<Decimal>,
    key: &[u8],
    time: Time,
    values: &[Value],
    id: &str,
    out: &mut Vec<u8>,
) {
    let key = Bytes::new(key);
    if revision.is_none() && id.is_empty() && time % 1000 == 0 {
        append(&StoredId::PlainEvent { key, milliseconds: time / 1000 }, out);
    } else {
        append(&StoredId::Event { revision: StoredValue::of(&Value::from(revision)), key, time, id }, out);
    }
    encode_values(values, out);
}

pub(crate) fn encode_tombstone(revision: Option<Decimal>, tombstone: SpilledTombstone, out: &mut Vec<u8>) {
    let (revision, SpilledTombstone { is_sealed, date }) = (Value::from(revision), tombstone);
    append(&StoredId::Tombstone { revision: StoredValue::of(&revision), is_sealed, date }, out);
}

#[inline]
pub(crate) fn encode_values(values: &[Value], out: &mut Vec<u8>) {
    for value in values {
        append(&StoredValue::of(value), out);
    }
}

/// `None` if they are malformed.
pub(crate) fn decode_values(mut bytes: &[u8]) -> Option<Vec<Value>> {
    let mut values = Vec::new();
    while !bytes.is_empty() {
        values.push(take::<StoredValue<'_>>(&mut bytes)?.value());
    }
    Some(values)
}

/// What an entry of the ids says, which is nothing if the id is absent. The outer `None` is for a malformed value.
pub(crate) fn decode_id(digest: [u8; 16], mut bytes: &[u8]) -> Option<Option<SpilledId>> {
    let (revision, state) = match take::<StoredId<'_>>(&mut bytes)?.expanded() {
        StoredId::Absent => return Some(None),
        StoredId::PlainEvent { .. } => return None,
        StoredId::Event { revision, key, time, id } => {
            let event = SpilledEvent { time, values: decode_values(bytes)?, id: id.into() };
            (revision, SpilledState::Event(Key::decode(str::from_utf8(key).ok()?)?, event))
        }
        StoredId::Tombstone { revision, is_sealed, date } => {
            (revision, SpilledState::Tombstone(SpilledTombstone { is_sealed, date }))
        }
    };
    Some(Some(SpilledId { digest, revision: revision.value().as_number(), state }))
}

/// The value that an entry of the ids can have instead of `value`, now that some things are obsolete.
pub(crate) fn without_obsolete<'a>(value: &'a [u8], obsolete: &Obsolete) -> &'a [u8] {
    match (take(&mut { value }).map(StoredId::expanded), obsolete.expired_before) {
        (Some(StoredId::Event { time, .. }), Some(expired_before)) if time < expired_before => ABSENT,
        (Some(StoredId::Event { time, .. }), None) if time < obsolete.sealed_before => SEALED_FOR_EVER,
        (Some(StoredId::Tombstone { date: Some(date), .. }), _) if Some(date) <= obsolete.expired_through => ABSENT,
        _ => value,
    }
}

/// The size of a run's filter, which is a blocked Bloom filter. Each id sets one bit in each word of one line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FilterShape {
    pub lines: u64,
    /// How many lines are in each block but the last.
    pub lines_per_block: u64,
}

pub(crate) const LINE_BYTES: usize = 64;

/// The line of an id rises with its digest, so sorted ids walk through a filter in order.
#[inline]
pub(crate) fn line_of(digest: u128, lines: u64) -> u64 {
    (((digest >> 64) * u128::from(lines)) >> 64) as u64
}

/// The bits of an id in each of the eight little-endian words of its line.
#[inline]
pub(crate) fn bits_of(digest: u128) -> [u64; 8] {
    std::array::from_fn(|word| 1 << ((digest as u64 >> (6 * word)) & 63))
}
