//! The adjustments of one commit, as its entry and the blocks of a checkpoint hold them.

use retide_core::{Delta, Time};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Packed, decode_deltas, encode_deltas};

/// The letter of the blocks that hold adjustments, by the version that booked them.
pub(crate) const ADJUSTMENTS: u8 = b'a';

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredAdjustments {
    /// The watermark before the commit. It says which empty windows were still live.
    pub watermark_before: Option<Time>,
    /// Each final row before and after the commit, as its events give it, by end, key and start.
    deltas: Packed,
}

impl StoredAdjustments {
    /// `None` if there are no `deltas`.
    pub fn new(deltas: &[Delta], watermark_before: Option<Time>, min_packed_bytes: usize) -> Option<Self> {
        (!deltas.is_empty())
            .then(|| Self { watermark_before, deltas: Packed::new(encode_deltas(deltas), min_packed_bytes) })
    }

    /// `None` if they are malformed.
    pub fn deltas(&self) -> Option<Vec<Delta>> {
        decode_deltas(&self.deltas.unpack()?).filter(|deltas| deltas.iter().all(|delta| delta.before != delta.after))
    }
}

/// Some of the bytes of an encoded [`StoredAdjustments`].
#[derive(Serialize, Deserialize)]
pub(crate) struct AdjustmentBlock {
    pub bytes: ByteBuf,
    pub is_last: bool,
}
