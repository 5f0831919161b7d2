//! Runs, which hold the events and tombstones that an engine has spilled.
//!
//! A run has three sections. Two are sorted lists of entries, each with a key and a value, and are cut into blocks. The
//! third is a filter of the run's ids.

use retide_core::internal::{Obsolete, SpilledEvent, SpilledId, SpilledState, SpilledTombstone};
use retide_core::{Decimal, Key, Time, Value};
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use crate::format::v1::keys::sortable;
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
    pub events: u64,
    /// The earliest and the latest time among its events.
    pub first_time: Time,
    pub last_time: Time,
    pub filter: FilterShape,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Section {
    /// The key of an entry is the digest of an id, and its value is a [`StoredId`].
    Ids = 0,
    /// The key of an entry is a [`Bound`] and then the event's content. Its value is a weight: how many such events were
    /// added, less those that were taken back.
    Events = 1,
    Filter = 2,
}

/// The first 24 bytes of an entry's key, padded with zeros, as three big-endian numbers.
pub(crate) type Bound = [u64; 3];

/// The bound of a section's last block, so that a search for any key ends at a block.
pub(crate) const LAST_BOUND: Bound = [u64::MAX; 3];

const BOUND_BYTES: usize = 24;

pub(crate) fn bound_of(key: &[u8]) -> Bound {
    let mut padded = [0; BOUND_BYTES];
    let length = key.len().min(BOUND_BYTES);
    padded[..length].copy_from_slice(&key[..length]);
    let (numbers, _) = padded.as_chunks();
    [0, 1, 2].map(|index| u64::from_be_bytes(numbers[index]))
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
    /// [`StoredEntry`]s, or lines of a filter.
    #[serde(borrow)]
    pub content: &'a Bytes,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredEntry<'a> {
    /// How many bytes its key shares with the key before it in the block.
    pub shared: usize,
    #[serde(borrow)]
    pub rest_of_key: &'a Bytes,
    #[serde(borrow)]
    pub value: &'a Bytes,
}

/// What an id stood for when a run was written. The newest run that has the id is right.
#[derive(Serialize, Deserialize)]
enum StoredId<'a> {
    /// Nothing, whatever older runs say.
    Absent,
    /// It is followed by the event's content.
    Event {
        revision: StoredValue<'a>,
        key: &'a str,
        time: Time,
    },
    Tombstone {
        revision: StoredValue<'a>,
        is_sealed: bool,
        date: Option<Time>,
    },
}

/// The encoding of [`StoredId::Absent`].
pub(crate) const ABSENT: &[u8] = &[0];
/// The encoding of a sealed [`StoredId::Tombstone`] with no revision and no date.
const SEALED_FOR_EVER: &[u8] = &[2, 0, 1, 0];

/// Appends the value of a live id, up to its content.
pub(crate) fn encode_live_id(revision: Option<Decimal>, key: &Key, time: Time, out: &mut Vec<u8>) {
    let revision = Value::from(revision);
    append(&StoredId::Event { revision: StoredValue::of(&revision), key: key.encoded(), time }, out);
}

pub(crate) fn encode_tombstone(revision: Option<Decimal>, tombstone: SpilledTombstone, out: &mut Vec<u8>) {
    let (revision, SpilledTombstone { is_sealed, date }) = (Value::from(revision), tombstone);
    append(&StoredId::Tombstone { revision: StoredValue::of(&revision), is_sealed, date }, out);
}

/// Appends the content of an event, which is its id and then its values.
pub(crate) fn encode_content(id: &str, values: &[Value], out: &mut Vec<u8>) {
    append(&id, out);
    for value in values {
        append(&StoredValue::of(value), out);
    }
}

fn decode_content(time: Time, mut bytes: &[u8]) -> Option<SpilledEvent> {
    let id: &str = take(&mut bytes)?;
    let mut values = Vec::new();
    while !bytes.is_empty() {
        values.push(take::<StoredValue<'_>>(&mut bytes)?.value());
    }
    Some(SpilledEvent { time, values, id: id.into() })
}

/// What an entry of the ids says, which is nothing if the id is absent. The outer `None` is for a malformed value.
pub(crate) fn decode_id(digest: [u8; 16], mut bytes: &[u8]) -> Option<Option<SpilledId>> {
    let (revision, state) = match take(&mut bytes)? {
        StoredId::Absent => return Some(None),
        StoredId::Event { revision, key, time } => {
            let key = Key::decode(key)?;
            (revision, SpilledState::Event(key, decode_content(time, bytes)?))
        }
        StoredId::Tombstone { revision, is_sealed, date } => {
            (revision, SpilledState::Tombstone(SpilledTombstone { is_sealed, date }))
        }
    };
    Some(Some(SpilledId { digest, revision: revision.value().as_number(), state }))
}

/// The value that an entry of the ids can have instead of `value`, now that some things are obsolete.
pub(crate) fn without_obsolete<'a>(value: &'a [u8], obsolete: &Obsolete) -> &'a [u8] {
    match (take(&mut { value }), obsolete.expired_before) {
        (Some(StoredId::Event { time, .. }), Some(expired_before)) if time < expired_before => ABSENT,
        (Some(StoredId::Event { time, .. }), None) if time < obsolete.sealed_before => SEALED_FOR_EVER,
        (Some(StoredId::Tombstone { date: Some(date), .. }), _) if Some(date) <= obsolete.expired_through => ABSENT,
        _ => value,
    }
}

/// The bound of the events of a key at a time: the XXH3-128 of the key, and then the time.
pub(crate) fn event_bound(key: &Key, time: Time) -> Bound {
    let hash = xxh3_128(key.encoded_bytes());
    [(hash >> 64) as u64, hash as u64, sortable(time)]
}

pub(crate) fn time_of(bound: Bound) -> Time {
    (bound[2] ^ 1 << 63) as Time
}

pub(crate) fn encode_event_key(bound: Bound, content: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(bound.map(u64::to_be_bytes).as_flattened());
    out.extend_from_slice(content);
}

pub(crate) fn decode_event_key(key: &[u8]) -> Option<SpilledEvent> {
    decode_content(time_of(bound_of(key)), key.get(BOUND_BYTES..)?)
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
