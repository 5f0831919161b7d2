//! The values of blocks. A block of rejects is a list of [`Reject`](super::Reject)s, and the others are plain bytes.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::Header;

/// Final rows, in order.
#[derive(Serialize, Deserialize)]
pub(crate) struct RowBlock {
    pub encoded_rows: ByteBuf,
    /// Whether the last row is so large that it goes on in the next block.
    pub continues: bool,
}

/// What an image is of. It is written after the image's parts.
#[derive(Serialize, Deserialize)]
pub(crate) struct ImageHead {
    pub header: Header,
    /// The length of all the parts together.
    pub length: usize,
}
