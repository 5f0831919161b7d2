//! Format 1 of a snapshot's content, as postcard writes it.
//!
//! These types are frozen. Postcard stores fields and variants by position, so any change to one is a new format.
//! The same holds for the serialized forms of the types that they contain: a window's `Spec`, `Decimal`, `Value`,
//! `Digest` and `StoredSummary`. The golden files in `tests/golden` fail if any of them changes.

use serde::{Deserialize, Serialize};

use crate::aggregate::StoredSummary;
use crate::digest::Digest;
use crate::window::Spec;
use crate::{Decimal, Text, Time, Value};

#[derive(Serialize, Deserialize)]
pub(crate) struct Image {
    pub settings: Settings,
    pub aggregates: Vec<String>,
    pub version: u64,
    pub watermark: Time,
    pub forgotten_through: Time,
    pub highest: Time,
    pub arrivals: u64,
    pub sealed: u64,
    /// Sorted by key.
    pub keys: Vec<KeyImage>,
    /// Sorted by date, and then by digest.
    pub tombstones: Vec<Tombstone>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub window: Spec,
    pub lateness: u64,
    pub remember: Option<u64>,
    pub trigger_count: Option<u64>,
    pub members: bool,
    pub append_only: bool,
    pub required: Vec<String>,
    pub lean: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct KeyImage {
    pub key: Vec<String>,
    /// Its start and its end.
    pub last_final_session: Option<(Time, Time)>,
    /// Sorted by time, and then by digest.
    pub events: Vec<EventImage>,
    /// The summaries of panes or sessions, each paired with its start. They are sorted by that.
    pub summaries: Vec<(Time, StoredSummary)>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct EventImage {
    pub time: Time,
    pub id: StoredId,
    pub revision: Option<Decimal>,
    pub fields: Vec<(Text, Value)>,
    /// The values that the aggregates read, if the state is lean. Otherwise they are among the fields.
    pub values: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum StoredId {
    Text(Text),
    Digest(Digest),
    /// An id with its number, which cannot be worked out from its text. Only compaction makes these.
    Numbered(Digest, Text),
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Tombstone {
    /// `None` if tombstones never expire.
    pub date: Option<Time>,
    pub digest: Digest,
    /// Whether the id was sealed. Otherwise it was retracted.
    pub sealed: bool,
    pub revision: Option<Decimal>,
}
