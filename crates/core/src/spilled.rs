//! What a table's engine hands over when it frees its events, and takes back when a record needs one of them.
//!
//! This crate does no I/O, so the caller stores these. [`TableEngine`](crate::operator::TableEngine) says when.

use std::ops::Range;

use crate::{Decimal, Key, Text, Time, Value};

/// The XXH3-128 of an id, little-endian.
pub type IdDigest = [u8; 16];

/// Takes all that an engine spills.
pub trait SpillSink {
    /// A live event. `id` is empty unless an aggregate reads ids.
    fn event(&mut self, digest: IdDigest, revision: Option<Decimal>, key: &Key, time: Time, values: &[Value], id: &str);

    /// The tombstone of an id.
    fn tombstone(&mut self, digest: IdDigest, revision: Option<Decimal>, tombstone: SpilledTombstone);
}

/// An event that was spilled, without its key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpilledEvent {
    /// Its time.
    pub time: Time,
    /// One value for each field that the aggregates read.
    pub values: Vec<Value>,
    /// Its id, if an aggregate reads ids.
    pub id: Text,
}

/// A tombstone that was spilled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpilledTombstone {
    /// Whether the id was sealed. Otherwise it was retracted.
    pub is_sealed: bool,
    /// The date from which it expires, if tombstones do.
    pub date: Option<Time>,
}

/// What was last spilled of an id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpilledId {
    /// Which id it is.
    pub digest: IdDigest,
    /// Its revision, if it has one.
    pub revision: Option<Decimal>,
    /// What it stood for.
    pub state: SpilledState,
}

/// What an id stood for when it was spilled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SpilledState {
    /// A live event with its key. Its rows may have become final since.
    Event(Key, SpilledEvent),
    /// A tombstone, which may have expired since.
    Tombstone(SpilledTombstone),
}

/// Which of the events and tombstones that were spilled so far need not be kept as they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Obsolete {
    /// Every event before this time is sealed, so no slice is rebuilt from it.
    pub sealed_before: Time,
    /// If tombstones expire: the id of every event before this time is new again.
    pub expired_before: Option<Time>,
    /// Every tombstone with this date or an earlier one has expired.
    pub expired_through: Option<Time>,
}

/// Names a slice: a stretch of one key's time whose spilled events share one summary.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SliceId {
    /// The key.
    pub key: Key,
    /// Its first time.
    pub start: Time,
    /// The first time past it.
    pub end: Time,
}

impl SliceId {
    pub(crate) fn new(key: Key, times: Range<Time>) -> Self {
        Self { key, start: times.start, end: times.end }
    }
}
