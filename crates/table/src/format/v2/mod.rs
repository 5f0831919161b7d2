//! Format 2 of a table: its log, its snapshots and their runs.
//! It reuses the types and codecs of [`v1`](super::v1) that did not change.
//!
//! Everything here is frozen. Postcard stores fields and variants by position, so any change to a type is a new
//! format. The golden files in `tests/golden` fail if one changes.

pub(crate) mod adjustments;
mod blocks;
pub(crate) mod connectors;
mod deltas;
mod entry;
pub(crate) mod history;
#[cfg(feature = "kafka")]
pub(crate) mod kafka;
pub(crate) mod lineage;
pub(crate) mod live_rows;
mod packed;
pub(crate) mod positions;
pub(crate) mod runs;
pub(crate) mod snapshots;
mod texts;
mod uuids;

pub(crate) use blocks::{ImageHead, OVERFLOW, UNSETTLED_OVERFLOW};
pub(crate) use deltas::encode_delta;
pub use deltas::{decode_deltas, encode_deltas};
pub(crate) use entry::{Body, BodyPlace, Entry, Link, Overflow, Part, RecordGroup, RefusedPart};
pub(crate) use packed::Packed;
pub(crate) use texts::{Origin, OriginDetails, StoredColumnKind, StoredTimeFormat, Syntax, TextReader, TextWriter};
pub(crate) use uuids::{NO_EVENT, UUID_LENGTH, pack_record_id, pack_uuid, unpack_uuid};
