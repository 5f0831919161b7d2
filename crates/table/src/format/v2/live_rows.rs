//! The live rows of a checkpoint, in blocks that can be read apart.
//!
//! In format 1, the image of a checkpoint is its live rows. In format 2 it is a directory: a list of [`LiveBlock`]s.

use retide_core::Time;
use serde::{Deserialize, Serialize};

/// The parts that hold the rows have the keys of the image's own parts, numbered from here.
pub(crate) const FIRST_ROW_PART: u64 = 1 << 63;

/// Consecutive rows, in the order of end, key and start.
#[derive(Serialize, Deserialize)]
pub(crate) struct LiveBlock {
    pub rows: u64,
    /// The size of the encoded rows. They are stored in parts, as an image is, after those of the blocks before.
    pub length: usize,
    /// The end, the encoded key and the start of its first row.
    pub first: (Time, String, Time),
    pub last_end: Time,
    /// The least and the greatest of its encoded keys.
    pub least_key: String,
    pub greatest_key: String,
}
