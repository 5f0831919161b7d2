//! What the fuzz targets share.

pub mod jobs;
pub mod scanners;
pub mod seeds;

use xxhash_rust::xxh3::xxh3_128;

/// Appends the checksum that every stored format ends with, which the fuzzer could never guess.
pub fn sealed(content: &[u8]) -> Vec<u8> {
    [content, &xxh3_128(content).to_le_bytes()].concat()
}

/// The inverse of [`sealed`], for seeds.
pub fn unsealed(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len() - 16]
}

/// The parts of `bytes` between each `separator`.
pub fn pieces<'a>(bytes: &'a [u8], separator: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut rest = Some(bytes);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.windows(separator.len()).position(|window| window == separator);
        rest = end.map(|end| &bytes[end + separator.len()..]);
        Some(&bytes[..end.unwrap_or(bytes.len())])
    })
}

/// Runs a future on a runtime of its own, so that no input leaves anything for the next.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap().block_on(future)
}
