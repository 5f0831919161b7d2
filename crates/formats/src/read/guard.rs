//! Calls decoders that may panic on a corrupt file.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local!(static DECODING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

/// Whether a panic on this thread would be caught, and reported as a corrupt file.
pub fn is_decoding() -> bool {
    DECODING.get()
}

pub(super) fn guarded<T, E: ToString>(decode: impl FnOnce() -> Result<T, E>) -> io::Result<T> {
    DECODING.set(true);
    let result = catch_unwind(AssertUnwindSafe(decode));
    DECODING.set(false);
    let result = result.map_err(|_| io::Error::other("the file is corrupt"))?;
    result.map_err(|error| io::Error::other(error.to_string()))
}
