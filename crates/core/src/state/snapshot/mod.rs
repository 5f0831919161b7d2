//! Snapshots. One is `MAGIC`, a format version, an [`Image`] in postcard's wire format, and the XXH3-128 of all that.
//!
//! An image depends only on what the state means, and never on slots, hashes or the order of past changes. So equal
//! states give equal bytes.

mod load;
mod save;
mod spilled_v1;
mod v1;

use serde::Serialize;
use serde::de::DeserializeOwned;
use spilled_v1::{SealedSlice, SpilledImage};
pub(super) use v1::Image;
use xxhash_rust::xxh3::xxh3_128;

use super::State;
use crate::spilled::SliceId;
use crate::{Config, Error, Key};

const MAGIC: &[u8; 8] = b"retide\0S";
/// A state that has spilled is of no use without what it spilled, so its snapshot is a kind of its own.
const SPILLED_MAGIC: &[u8; 8] = b"retide\0T";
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

fn seal(magic: &[u8; 8], image: &impl Serialize) -> Result<Vec<u8>, Error> {
    let header = [&magic[..], &FORMAT.to_le_bytes()].concat();
    let mut bytes = postcard::to_io(image, header).map_err(unstorable)?;
    bytes.extend(xxh3_128(&bytes).to_le_bytes());
    Ok(bytes)
}

fn open<T: DeserializeOwned>(magic: &[u8; 8], bytes: &[u8]) -> Result<T, Error> {
    if !bytes.starts_with(magic) {
        return Err(Error::new("snapshot-corrupt", "this is not a retide snapshot, or its start is corrupt"));
    }
    let (content, checksum) = bytes.split_last_chunk::<16>().ok_or_else(|| corrupt("it is cut short"))?;
    ensure(xxh3_128(content).to_le_bytes() == *checksum, "its checksum does not match")?;
    let after_magic = content.get(magic.len()..).unwrap_or_default();
    let (format, body) = after_magic.split_first_chunk().ok_or_else(|| corrupt("it is cut short"))?;
    let format = u32::from_le_bytes(*format);
    if format > FORMAT {
        let message = format!("the snapshot has format {format}, and this retide reads up to {FORMAT}; upgrade it");
        return Err(Error::new("snapshot-newer", message));
    }
    let (image, rest) = postcard::take_from_bytes(body).map_err(|error| corrupt(&error.to_string()))?;
    ensure(format == FORMAT && rest.is_empty(), "it has an unknown layout")?;
    Ok(image)
}

impl State {
    /// The snapshot of a state that has never spilled.
    pub fn snapshot(&self) -> Result<Vec<u8>, Error> {
        seal(MAGIC, &self.image()?)
    }

    pub fn restore(config: Config, tracks_deltas: bool, bytes: &[u8]) -> Result<Self, Error> {
        let image: Image = open(MAGIC, bytes)?;
        let has_slices = !image.settings.append_only && image.keys.iter().any(|key| !key.summaries.is_empty());
        ensure(!has_slices, "it mixes events and summaries")?;
        Self::from_image(config, tracks_deltas, image)
    }

    /// The snapshot of a state that has just spilled.
    pub fn spilled_snapshot(&self) -> Result<Vec<u8>, Error> {
        debug_assert!(self.slices.are_all_subtracted(), "the state has loaded events");
        let sealed_slice = |(date, SliceId { key, start, end })| SealedSlice {
            date,
            key: key.parts().map(String::from).collect(),
            start,
            end,
        };
        let sealed_slices = self.slices.sealed().into_iter().map(sealed_slice).collect();
        seal(SPILLED_MAGIC, &SpilledImage { image: self.image()?, sealed_slices })
    }

    /// Restores a table's state from either kind of snapshot.
    pub fn restore_table(config: Config, bytes: &[u8]) -> Result<Self, Error> {
        if !bytes.starts_with(SPILLED_MAGIC) {
            return Self::restore(config, true, bytes);
        }
        let SpilledImage { image, sealed_slices } = open(SPILLED_MAGIC, bytes)?;
        let mut state = Self::from_image(config, true, image)?;
        let latest_date = state.progress.tombstone_date();
        let dates = sealed_slices.iter().map(|slice| slice.date).chain([latest_date]);
        ensure(dates.is_sorted(), "its sealed slices are out of order")?;
        for SealedSlice { date, key, start, end } in sealed_slices {
            state.slices.seal(SliceId { key: Key::tuple(key), start, end }, date);
        }
        Ok(state)
    }
}
