//! The blocks that are new in format 2, or that differ from those of format 1.

use serde::{Deserialize, Serialize};

use crate::format::v1::Header;

/// One part of a body that is too large for its entry. Its numbers are the version, the overflow's id and the part's
/// number.
pub(crate) const OVERFLOW: u8 = b'o';
/// Marks an overflow that is not yet known to be named by an entry. Its numbers are the version and the overflow's id,
/// and it has no value.
pub(crate) const UNSETTLED_OVERFLOW: u8 = b'O';

/// What an image is of. It is written after the image's parts.
#[derive(Serialize, Deserialize)]
pub(crate) struct ImageHead {
    pub header: Header,
    /// The length of all the parts together.
    pub length: usize,
    /// The digest of the header's entry. It is `None` for a snapshot that came from a backup.
    pub digest: Option<[u8; 16]>,
}
