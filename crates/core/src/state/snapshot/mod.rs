//! Snapshots. A snapshot is `MAGIC`, a format version, an [`Image`] in postcard's wire format, and the XXH3-128 of all
//! that.
//!
//! An image depends only on what the state means, and never on slots, hashes or the order of past changes. So equal
//! states give equal bytes.

mod load;
mod save;
mod spilled_v1;
mod v1;
mod v2;

use serde::Serialize;
use serde::de::DeserializeOwned;
use spilled_v1::{SealedSlice, SpilledImage};
pub(super) use v2::Image;
use v2::{Meters, PieceImage};
use xxhash_rust::xxh3::xxh3_128;

use super::State;
use crate::spilled::SliceId;
use crate::{Config, Error, Key};

const MAGIC: &[u8; 8] = b"retide\0S";
/// A state that has spilled is of no use without what it spilled, so its snapshot is a kind of its own.
const SPILLED_MAGIC: &[u8; 8] = b"retide\0T";
/// The newest format. A state that needs nothing from it is still written in format 1.
const FORMAT: u32 = 2;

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

fn encode(magic: &[u8; 8], base: &impl Serialize, meters: &Meters) -> Result<Vec<u8>, Error> {
    let format = if meters.is_empty() { 1 } else { FORMAT };
    let header = [&magic[..], &format.to_le_bytes()].concat();
    let mut bytes = postcard::to_io(base, header).map_err(unstorable)?;
    if format == FORMAT {
        bytes = postcard::to_io(meters, bytes).map_err(unstorable)?;
    }
    bytes.extend(xxh3_128(&bytes).to_le_bytes());
    Ok(bytes)
}

fn decode<T: DeserializeOwned>(magic: &[u8; 8], bytes: &[u8]) -> Result<(T, Meters), Error> {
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
    let malformed = |error: postcard::Error| corrupt(&error.to_string());
    let (base, rest) = postcard::take_from_bytes(body).map_err(malformed)?;
    let (meters, rest) =
        if format == FORMAT { postcard::take_from_bytes(rest).map_err(malformed)? } else { (Meters::default(), rest) };
    ensure(format > 0 && rest.is_empty(), "it has an unknown layout")?;
    Ok((base, meters))
}

impl State {
    /// The snapshot of a state that has never spilled.
    pub fn snapshot(&self) -> Result<Vec<u8>, Error> {
        let Image { base, meters } = self.image()?;
        encode(MAGIC, &base, &meters)
    }

    pub fn restore(config: Config, tracks_deltas: bool, bytes: &[u8]) -> Result<Self, Error> {
        let (base, meters): (v1::Image, Meters) = decode(MAGIC, bytes)?;
        let has_slices = !base.settings.append_only && base.keys.iter().any(|key| !key.summaries.is_empty());
        let mut pieces = meters.samples.iter().flat_map(|samples| samples.series.iter().flatten());
        let has_outlines = pieces.any(|piece| matches!(piece, PieceImage::Spilled(_)));
        ensure(!has_slices && !has_outlines, "it mixes events and summaries")?;
        Self::from_image(config, tracks_deltas, Image { base, meters })
    }

    /// The snapshot of a state that has just spilled.
    pub fn spilled_snapshot(&self) -> Result<Vec<u8>, Error> {
        let (image, meters) = self.spilled_image()?;
        encode(SPILLED_MAGIC, &image, &meters)
    }

    /// The same without some keys, and without their lines of the schedule.
    pub fn spilled_snapshot_without(&self, is_erased: &dyn Fn(&Key) -> bool) -> Result<Vec<u8>, Error> {
        let (mut spilled, mut meters) = self.spilled_image()?;
        let stays = |parts: &[String]| !is_erased(&Key::tuple(parts));
        spilled.image.keys.retain(|image| stays(&image.key));
        spilled.sealed_slices.retain(|slice| stays(&slice.key));
        meters.samples.retain(|samples| stays(&samples.key));
        meters.schedule = meters.schedule.without_keys(is_erased)?;
        encode(SPILLED_MAGIC, &spilled, &meters)
    }

    fn spilled_image(&self) -> Result<(SpilledImage, Meters), Error> {
        debug_assert!(self.slices.are_all_subtracted(), "the state has loaded events");
        let sealed_slice = |(date, SliceId { key, start, end })| SealedSlice {
            date,
            key: key.parts().map(String::from).collect(),
            start,
            end,
        };
        let sealed_slices = self.slices.sealed().into_iter().map(sealed_slice).collect();
        let Image { base, meters } = self.image()?;
        Ok((SpilledImage { image: base, sealed_slices }, meters))
    }

    /// Restores a table's state from either kind of snapshot.
    pub fn restore_table(config: Config, bytes: &[u8]) -> Result<Self, Error> {
        if !bytes.starts_with(SPILLED_MAGIC) {
            return Self::restore(config, true, bytes);
        }
        let (SpilledImage { image: base, sealed_slices }, meters) = decode(SPILLED_MAGIC, bytes)?;
        let mut state = Self::from_image(config, true, Image { base, meters })?;
        let latest_date = state.progress.tombstone_date();
        let dates = sealed_slices.iter().map(|slice| slice.date).chain([latest_date]);
        ensure(dates.is_sorted(), "its sealed slices are out of order")?;
        for SealedSlice { date, key, start, end } in sealed_slices {
            state.slices.seal(SliceId { key: Key::tuple(key), start, end }, date);
        }
        Ok(state)
    }
}
