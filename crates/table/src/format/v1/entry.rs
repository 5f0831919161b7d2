//! One entry of a table's log. [`Commit`](crate::commit::Commit) is its live form, and says what each field means.

use retide_core::Time;
use serde::{Deserialize, Deserializer, Serialize};
use serde_bytes::{ByteBuf, Bytes};

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry<'a> {
    pub header: Header,
    /// Only the first entry has it.
    pub definition: Option<Definition>,
    pub latest: Time,
    #[serde(borrow)]
    pub parts: Vec<Part<'a>>,
    pub advance: Option<Time>,
    pub metadata: Vec<([u8; 16], &'a Bytes)>,
    pub rejects: Vec<Reject>,
    pub deltas: &'a Bytes,
    pub is_checkpoint: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Part<'a> {
    pub is_atomic: bool,
    #[serde(borrow)]
    pub runs: Vec<&'a Bytes>,
}

/// It comes first in an entry, so it can be read alone.
#[derive(Serialize, Deserialize)]
pub(crate) struct Header {
    #[serde(deserialize_with = "count")]
    pub version: u64,
    pub committed_at: Time,
    pub watermark: Option<Time>,
    pub held_by: Option<String>,
    pub last_activity: Option<(Time, Time)>,
    pub counts: Counts,
    #[serde(deserialize_with = "count")]
    pub live_events: u64,
    #[serde(deserialize_with = "count")]
    pub live_rows: u64,
    #[serde(deserialize_with = "count")]
    pub final_rows: u64,
    pub longest_final_row: u64,
    #[serde(deserialize_with = "count")]
    pub work: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Counts {
    #[serde(deserialize_with = "count")]
    pub applied: u64,
    #[serde(deserialize_with = "count")]
    pub unchanged: u64,
    #[serde(deserialize_with = "count")]
    pub stale: u64,
    #[serde(deserialize_with = "count")]
    pub filtered: u64,
    #[serde(deserialize_with = "count")]
    pub late: u64,
    #[serde(deserialize_with = "count")]
    pub future: u64,
    #[serde(deserialize_with = "count")]
    pub invalid: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Reject {
    pub version: u64,
    pub input: String,
    pub line: u64,
    pub reason: String,
    pub message: String,
    pub record: String,
    /// The final row that it would have touched, encoded with no values. It is empty if there is none.
    pub row: ByteBuf,
}

/// What a table computes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Definition {
    /// It tells the table from any other of the same name, and stays the same through a backup.
    pub uid: u64,
    /// The job as JSON, which lets later releases add flags.
    pub job: String,
    /// A snapshot of the engine before any record. It has the zone's rules, so that an upgrade never moves a boundary.
    #[serde(with = "serde_bytes")]
    pub empty_engine: Vec<u8>,
}

/// Reads a count, and refuses one so large that adding a few such could overflow.
fn count<'de, D: Deserializer<'de>>(stored: D) -> Result<u64, D::Error> {
    const MAX_COUNT: u64 = 1 << 60;
    match u64::deserialize(stored)? {
        count if count < MAX_COUNT => Ok(count),
        _ => Err(serde::de::Error::custom("a count is wild")),
    }
}
