//! The values of a commit's metadata: the receipts of posts, and the positions of sources.

use serde::{Deserialize, Serialize};

use super::{Counts, Reject};

/// The answer to a post, stored under its idempotency key.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// The digest of the post's content.
    pub content: [u8; 16],
    pub counts: Counts,
    pub rejects: Vec<Reject>,
}

/// How far a file has been read. It counts records and not bytes, so it holds in every format, and through compression.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FilePosition {
    pub records: u64,
    /// The XXH3-64 of the last record's text, seeded with the digest before it.
    pub digest: u64,
    /// The length of the last record, if no line break followed it.
    pub unterminated: Option<usize>,
}

/// Entries of a Redis stream that the table has had. A stream's position is a sorted list of these.
#[cfg(feature = "redis")]
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StreamRange {
    /// The range starts after the entry with this id.
    pub after: (u64, u64),
    /// It ends with the entry with this id.
    pub through: (u64, u64),
    /// How many entries had been added to the stream through that one, if that is known.
    pub ordinal: Option<u64>,
}
