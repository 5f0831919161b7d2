//! The fixed-size name of an id.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::key::mix;

/// The XXH3-128 of an id's UTF-8 bytes, little-endian. Snapshots store it in place of a sealed id.
///
/// Where ids are [numbered](crate::numbering), it holds the id's number instead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Digest([u8; 16]);

impl From<[u8; 16]> for Digest {
    fn from(bytes: [u8; 16]) -> Self {
        Self(bytes)
    }
}

impl From<Digest> for [u8; 16] {
    fn from(digest: Digest) -> Self {
        digest.0
    }
}

impl Digest {
    #[inline]
    pub fn of(id: &str) -> Self {
        Self(xxh3_128(id.as_bytes()).to_le_bytes())
    }

    #[inline(always)]
    pub fn numbered(number: u32) -> Self {
        Self(u128::from(number).to_le_bytes())
    }

    /// A number that sorts as the digest does, and is quicker to compare.
    #[inline(always)]
    pub fn rank(self) -> u128 {
        u128::from_be_bytes(self.0)
    }

    #[inline(always)]
    pub fn number(self) -> u32 {
        u128::from_le_bytes(self.0) as u32
    }

    #[inline(always)]
    pub fn hash(self, seed: u64) -> u64 {
        let bits = u128::from_le_bytes(self.0);
        mix(bits as u64, (bits >> 64) as u64, seed)
    }
}
