//! A backup file. It is [`BACKUP_MAGIC`], and then frames.
//!
//! Each frame is sealed together with its number, so that none can be lost or moved, and comes after its length in 8
//! little-endian bytes.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Definition, Header};

pub(crate) const BACKUP_MAGIC: &[u8; 8] = b"retide\0B";

#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    /// The first frame. The history through the version `floor` was trimmed.
    Head { name: String, definition: Definition, floor: u64 },
    /// A block's key, without the topic's id, and its value.
    Block(ByteBuf, ByteBuf),
    /// A snapshot of the engine, which stands in for trimmed history.
    Snapshot(Header, ByteBuf),
    /// An entry of the log.
    Entry(ByteBuf),
    /// The last frame, with the last version.
    End { last: u64 },
}
