//! What wraps everything that a table stores: a kind, a format version and a checksum.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::v1::append;
use crate::{Error, Result};

/// The newest format.
const FORMAT: u8 = 2;
const HEAD: usize = 4;

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Commit = b'C' as isize,
    /// A block beside the log.
    Block = b'B' as isize,
    /// A frame of a backup.
    Frame = b'F' as isize,
}

/// Why bytes cannot be opened.
pub(crate) enum Fault {
    Damaged,
    Newer(u8),
}

impl Fault {
    /// The error about `what`, with the `remedy` for damage.
    pub fn of(self, what: impl std::fmt::Display, remedy: &str) -> Error {
        match self {
            Self::Damaged => Error::new("damaged", format!("{what} is damaged; {remedy}")),
            Self::Newer(found) => Error::new(
                "newer-format",
                format!("{what} has format {found}; this retide reads up to format {FORMAT}, so upgrade it"),
            ),
        }
    }
}

/// A value in postcard's wire format, with no envelope. It is for values that go inside another.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(postcard::experimental::serialized_size(value).unwrap_or(0));
    append(value, &mut bytes);
    bytes
}

/// Wraps a value that is the same as in format 1.
pub(crate) fn seal(kind: Kind, value: &impl Serialize) -> Vec<u8> {
    seal_as(1, kind, value)
}

/// Wraps a value of format 2. A release that knows only format 1 refuses it as newer.
pub(crate) fn seal_v2(kind: Kind, value: &impl Serialize) -> Vec<u8> {
    seal_as(2, kind, value)
}

/// The result is `RT`, the kind, the format, the value in postcard's wire format, and the XXH3-128 of all that.
fn seal_as(format: u8, kind: Kind, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(HEAD + postcard::experimental::serialized_size(value).unwrap_or(0) + 16);
    bytes.extend([b'R', b'T', kind as u8, format]);
    append(value, &mut bytes);
    bytes.extend(xxh3_128(&bytes).to_le_bytes());
    bytes
}

/// A value whose type depends on its format.
pub(crate) enum Versioned<A, B> {
    V1(A),
    V2(B),
}

/// Unwraps a value that has the same type in every format that has it.
pub(crate) fn open<'a, T: Deserialize<'a>>(kind: Kind, bytes: &'a [u8]) -> Result<T, Fault> {
    let (Versioned::V1(value) | Versioned::V2(value)) = open_versioned(kind, bytes)?;
    Ok(value)
}

/// Unwraps a value. The checksum is checked first, so that a flipped bit is never taken for a newer format.
pub(crate) fn open_versioned<'a, A: Deserialize<'a>, B: Deserialize<'a>>(
    kind: Kind,
    bytes: &'a [u8],
) -> Result<Versioned<A, B>, Fault> {
    let intact = bytes.split_last_chunk().filter(|(content, sum)| xxh3_128(content).to_le_bytes() == **sum);
    let value = match intact.and_then(|(content, _)| content.split_first_chunk::<HEAD>()) {
        Some(([b'R', b'T', _, format], _)) if *format > FORMAT => return Err(Fault::Newer(*format)),
        Some((head, body)) if *head == [b'R', b'T', kind as u8, 1] => postcard::from_bytes(body).map(Versioned::V1),
        Some((head, body)) if *head == [b'R', b'T', kind as u8, 2] => postcard::from_bytes(body).map(Versioned::V2),
        _ => return Err(Fault::Damaged),
    };
    value.map_err(|_| Fault::Damaged)
}
