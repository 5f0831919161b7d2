//! One entry of a table's log. [`Commit`](crate::commit::Commit) is its live form, and says what each field means.
//!
//! An entry has a small link, and a body, which has everything that came from records. The entry's digest is that of
//! the link alone, which names the body's. So the chain can be checked without the bodies that are stored elsewhere.

use std::borrow::Cow;

use retide_core::Time;
use serde::{Deserialize, Serialize};
use serde_bytes::Bytes;

use super::Packed;
use super::adjustments::StoredAdjustments;
use crate::format::v1::{Definition, Header, Reject};

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    /// An encoded [`Link`]. The entry's digest is the XXH3-128 of these bytes.
    pub link: &'a Bytes,
    #[serde(borrow)]
    pub body: BodyPlace<'a>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Link {
    pub header: Header,
    /// The digest of the entry before. Only the first entry has none.
    pub previous: Option<[u8; 16]>,
    /// The XXH3-128 of the encoded [`Body`].
    pub body_digest: [u8; 16],
    /// Only the first entry has it.
    pub definition: Option<Definition>,
    pub latest: Time,
    pub advance: Option<Time>,
    pub is_checkpoint: bool,
    pub snapshot: Option<u64>,
}

/// Where the encoded [`Body`] is.
#[derive(Serialize, Deserialize)]
pub(crate) enum BodyPlace<'a> {
    Inline(#[serde(borrow)] &'a Bytes),
    Overflow(Overflow),
}

/// Names the blocks that hold a body.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Overflow {
    /// A random number, which keeps apart the writers that race for one version.
    pub id: u64,
    pub parts: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Body<'a> {
    pub parts: Vec<Part<'a>>,
    pub refused_parts: Vec<RefusedPart<'a>>,
    #[serde(borrow)]
    pub metadata: Vec<([u8; 16], &'a Bytes)>,
    pub rejects: Vec<Reject>,
    pub deltas: Cow<'a, Packed>,
    /// A [`Schedule`](retide_core::internal::Schedule), as postcard writes it.
    pub schedule: Cow<'a, Option<Packed>>,
    pub adjustments: Cow<'a, Option<StoredAdjustments>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Part<'a> {
    pub is_atomic: bool,
    pub groups: Cow<'a, [RecordGroup]>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct RefusedPart<'a> {
    pub parts_before: usize,
    pub groups: Cow<'a, [RecordGroup]>,
}

/// Consecutive records of one input. Their texts are packed apart, since a replay does not need those.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RecordGroup {
    /// The records that could be read, as [`encode_records`](crate::format::v1::encode_records) writes them.
    pub parsed: Packed,
    /// If every id is a [UUID](super::pack_uuid), the 16 bytes of each, and the ids in `parsed` are empty.
    #[serde(with = "serde_bytes")]
    pub uuids: Vec<u8>,
    /// What a [`TextWriter`](super::TextWriter) wrote. `None` in a table that stores only the fields that it uses.
    pub texts: Option<Packed>,
}
