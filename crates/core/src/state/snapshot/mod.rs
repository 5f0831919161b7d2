//! Snapshots. One is `MAGIC`, a format version, an [`Image`] in postcard's wire format, and the XXH3-128 of all that.
//!
//! An image depends only on what the state means, and never on slots, hashes or the order of past changes. So equal
//! states give equal bytes.

mod load;
mod save;
mod v1;

pub(super) use v1::Image;
use xxhash_rust::xxh3::xxh3_128;

use super::State;
use crate::{Config, Error};

const MAGIC: &[u8; 8] = b"retide\0S";
const FORMAT: u32 = 1;

fn corrupt(what: &str) -> Error {
    Error::new(
        "snapshot-corrupt",
        format!("the snapshot is corrupt ({what}); restore an earlier one, or replay the input"),
    )
}

fn unstorable(error: postcard::Error) -> Error {
    Error::new("snapshot-state", format!("an aggregate's state cannot be stored: {error}"))
}

fn ensure(holds: bool, what: &str) -> Result<(), Error> {
    if holds { Ok(()) } else { Err(corrupt(what)) }
}

impl State {
    pub fn snapshot(&self) -> Result<Vec<u8>, Error> {
        let header = [&MAGIC[..], &FORMAT.to_le_bytes()].concat();
        let mut bytes = postcard::to_io(&self.image()?, header).map_err(unstorable)?;
        bytes.extend(xxh3_128(&bytes).to_le_bytes());
        Ok(bytes)
    }

    pub fn restore(config: Config, tracks_deltas: bool, bytes: &[u8]) -> Result<Self, Error> {
        if !bytes.starts_with(MAGIC) {
            return Err(Error::new("snapshot-corrupt", "this is not a retide snapshot, or its start is corrupt"));
        }
        let (content, checksum) = bytes.split_last_chunk::<16>().ok_or_else(|| corrupt("it is cut short"))?;
        ensure(xxh3_128(content).to_le_bytes() == *checksum, "its checksum does not match")?;
        let after_magic = content.get(MAGIC.len()..).unwrap_or_default();
        let (format, body) = after_magic.split_first_chunk().ok_or_else(|| corrupt("it is cut short"))?;
        let format = u32::from_le_bytes(*format);
        if format > FORMAT {
            let message = format!("the snapshot has format {format}, and this retide reads up to {FORMAT}; upgrade it");
            return Err(Error::new("snapshot-newer", message));
        }
        let (image, rest) = postcard::take_from_bytes(body).map_err(|error| corrupt(&error.to_string()))?;
        ensure(format == FORMAT && rest.is_empty(), "it has an unknown layout")?;
        Self::from_image(config, tracks_deltas, image)
    }
}
