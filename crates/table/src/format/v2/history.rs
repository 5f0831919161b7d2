//! The history in a run, which lists every change to a key's events in the order of the events' times.
//!
//! An entry has only a key: the event's [bound](event_bound), a [`ChangeHead`], and then the event's values.

use retide_core::{Time, Value};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::runs::{BOUND_BYTES, Bound, bound_of, encode_values};
use super::{pack_uuid, unpack_uuid};
use crate::format::v1::keys::sortable;
use crate::format::v1::{append, take};

#[derive(Serialize, Deserialize)]
pub(crate) struct ChangeHead<'a> {
    /// It comes first, so that the changes to one event are neighbours.
    #[serde(borrow)]
    pub id: EventId<'a>,
    /// The commit. It is 0 for an event that came from a snapshot of format 1.
    pub version: u64,
    /// The number of its record among those of the commit's parts.
    pub record: u64,
    #[serde(borrow)]
    pub kind: ChangeKind<'a>,
    /// The event's time minus the watermark before the record, if there was one.
    pub lead: Option<i64>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum ChangeKind<'a> {
    Added,
    /// `new_time` is that of the put that replaced the event, and `new_id` is there if the record changed the id.
    Removed {
        new_time: Option<Time>,
        new_id: Option<&'a str>,
    },
    /// `first_record` is the number of the transaction's first record.
    InTransaction {
        is_added: bool,
        first_record: u64,
    },
    /// The commit raised the watermark. The entry has a [`watermark_bound`], and stands for no event.
    Watermark,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum EventId<'a> {
    Text(&'a str),
    Uuid([u8; 16]),
}

impl<'a> EventId<'a> {
    #[inline]
    pub fn of(id: &'a str) -> Self {
        pack_uuid(id).map_or(Self::Text(id), Self::Uuid)
    }

    pub fn text(self) -> String {
        let mut text = String::new();
        match self {
            Self::Text(id) => text.push_str(id),
            Self::Uuid(bytes) => unpack_uuid(bytes, &mut text),
        }
        text
    }
}

/// The bound of the events of a key at a time: the XXH3-128 of the key's encoding, and then the time.
#[inline]
pub(crate) fn event_bound(key: &[u8], time: Time) -> Bound {
    let hash = xxh3_128(key);
    [(hash >> 64) as u64, hash as u64, sortable(time)]
}

/// The bound of the commit that raised the watermark to this time.
pub(crate) fn watermark_bound(watermark: Time) -> Bound {
    [0, 0, sortable(watermark)]
}

pub(crate) fn is_watermark(bound: Bound) -> bool {
    bound[..2] == [0, 0]
}

/// The start of an entry's key that it shares with the other changes to its event. `None` if it has no id.
#[inline]
pub(crate) fn event_prefix(key: &[u8]) -> Option<&[u8]> {
    let mut rest = key.get(BOUND_BYTES..)?;
    let has_id = !matches!(take(&mut rest)?, EventId::Text(""));
    has_id.then(|| &key[..key.len() - rest.len()])
}

pub(crate) fn time_of(bound: Bound) -> Time {
    (bound[2] ^ 1 << 63) as Time
}

/// Appends what follows the bound in an entry's key.
#[inline]
pub(crate) fn encode_change(head: &ChangeHead<'_>, values: &[Value], out: &mut Vec<u8>) {
    append(head, out);
    encode_values(values, out);
}

/// Appends an entry's key, given what [`encode_change`] wrote.
#[inline]
pub(crate) fn encode_key(bound: Bound, change: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(bound.map(u64::to_be_bytes).as_flattened());
    out.extend_from_slice(change);
}

/// Sorts changes in the order in which they were made. An amendment removes its event before it adds the new one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChangeOrder {
    version: u64,
    record: u64,
    pub is_added: bool,
}

/// An entry, decoded up to its values.
pub(crate) struct Change<'a> {
    pub time: Time,
    pub head: ChangeHead<'a>,
    /// They are equal for equal values.
    pub encoded_values: &'a [u8],
}

impl<'a> Change<'a> {
    /// `None` if the entry's key is malformed.
    pub fn decode(key: &'a [u8]) -> Option<Self> {
        let mut rest = key.get(BOUND_BYTES..)?;
        Some(Self { time: time_of(bound_of(key)), head: take(&mut rest)?, encoded_values: rest })
    }

    pub fn is_added(&self) -> bool {
        matches!(self.head.kind, ChangeKind::Added | ChangeKind::InTransaction { is_added: true, .. })
    }

    pub fn order(&self) -> ChangeOrder {
        ChangeOrder { version: self.head.version, record: self.head.record, is_added: self.is_added() }
    }

    /// The watermark before its record.
    pub fn watermark(&self) -> Option<Time> {
        self.head.lead.map(|lead| self.time.wrapping_sub(lead))
    }
}
