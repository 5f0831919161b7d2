//! Bytes that are compressed with zstd, unless they are too few to be worth it.

use std::borrow::Cow;
use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use zstd::bulk::{Compressor, Decompressor};
use zstd::zstd_safe::find_frame_compressed_size;

/// The fastest level that also codes single bytes, which halves the hex digits of a random id.
const LEVEL: i32 = 1;
/// Stored bytes never unpack to more than this many times their size. A writer pads a frame that would.
const MAX_RATIO: usize = 1024;

thread_local! {
    /// Setting a compressor up takes longer than a small commit does, so each thread keeps its own.
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = const { RefCell::new(None) };
    static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Packed {
    /// If it is `Some`, the bytes are one zstd frame that unpacks to this length, and then perhaps zeros.
    unpacked_length: Option<usize>,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

fn compress(bytes: &[u8]) -> std::io::Result<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|kept| match kept {
        Some(compressor) => compressor.compress(bytes),
        None => kept.insert(Compressor::new(LEVEL)?).compress(bytes),
    })
}

impl Packed {
    /// Keeps the bytes as they are.
    pub fn plain(bytes: Vec<u8>) -> Self {
        Self { unpacked_length: None, bytes }
    }

    /// Compresses the bytes, if there are at least `min_bytes` and that makes them fewer.
    pub fn new(bytes: Vec<u8>, min_bytes: usize) -> Self {
        if bytes.len() < min_bytes {
            return Self::plain(bytes);
        }
        match compress(&bytes) {
            Ok(mut frame) if frame.len() < bytes.len() => {
                frame.resize(frame.len().max(bytes.len().div_ceil(MAX_RATIO)), 0);
                frame.shrink_to_fit();
                Self { unpacked_length: Some(bytes.len()), bytes: frame }
            }
            Ok(_) => Self::plain(bytes),
            Err(error) => {
                tracing::debug!(%error, "some bytes could not be compressed, and are stored as they are");
                Self::plain(bytes)
            }
        }
    }

    pub fn stored_length(&self) -> usize {
        self.bytes.len()
    }

    pub fn unpacked_length(&self) -> usize {
        self.unpacked_length.unwrap_or(self.bytes.len())
    }

    /// The bytes that were packed. `None` if they are malformed.
    pub fn unpack(&self) -> Option<Cow<'_, [u8]>> {
        let Some(length) = self.unpacked_length else { return Some(Cow::Borrowed(&self.bytes)) };
        if length.div_ceil(MAX_RATIO) > self.bytes.len() {
            return None;
        }
        let frame = self.bytes.get(..find_frame_compressed_size(&self.bytes).ok()?)?;
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length).ok()?;
        // It writes straight into that space, so it needs no window, and fails for a frame that is longer.
        DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress_to_buffer(frame, &mut bytes)).ok()?;
        (bytes.len() == length).then_some(Cow::Owned(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_stated_length_unpacks_and_it_is_bounded() {
        let zeros = vec![0; 1 << 20];
        let packed = Packed::new(zeros.clone(), 0);
        assert_eq!(packed.stored_length(), zeros.len() / MAX_RATIO);
        assert!(packed.unpack().is_some_and(|bytes| *bytes == zeros));
        for length in [0, zeros.len() - 1, zeros.len() + 1, usize::MAX] {
            assert!(Packed { unpacked_length: Some(length), ..packed.clone() }.unpack().is_none());
        }
        let unpadded = Packed { bytes: compress(&zeros).unwrap(), ..packed };
        assert!(unpadded.unpack().is_none());
    }
}
