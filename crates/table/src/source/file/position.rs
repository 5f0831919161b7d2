//! Keeps count of how far a file has been read, in a way that tells a file that grew from another file in its place.

use retide_core::internal::Op;
use retide_formats::internal::{Format, Place};
use retide_pipeline::internal::ParsedChunk;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Result;
use crate::commit::Metadata;
use crate::format::v1::FilePosition;
use crate::format::v2::positions::{self, FileDetails, KeptFormats};
use crate::source::Context;
use crate::writer::RecordSlice;

/// How far a file has been read.
#[derive(Default)]
pub(super) struct Position {
    pub count: FilePosition,
    pub details: FileDetails,
}

/// How a file compares with what the table has had of it.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Same,
    /// It is another file.
    Differs,
    /// It ends sooner, and is the same as far as can be told.
    Shorter,
    /// The last line that was taken, which had no line break, has grown since. It is at this place.
    LastLineGrew(Place),
}

pub(crate) struct FirstRecord {
    pub text: Vec<u8>,
    /// Whether the file ends in it, with no line break.
    pub is_unterminated: bool,
    /// The digest of the first that can be read, by which the file is known when it is looked for. Many files start
    /// with the same line of units.
    pub readable: Option<u64>,
    /// See [`scope`](super::scope::scope).
    pub scope: Option<u64>,
}

/// Takes the first record off a slice, whether or not it could be read, and returns its place.
fn pop_front(slice: &mut RecordSlice) -> Option<Place> {
    let parsed = &slice.chunk.parsed;
    if let Some(first) = parsed.rejected[slice.unreadable.clone()].first()
        && first.after <= slice.records.start
    {
        slice.unreadable.start += 1;
        return Some(first.place);
    }
    // A rename has no line of its own.
    slice.records.find(|index| !parsed.batch.is(*index, Op::Rename)).map(|index| parsed.places[index])
}

pub(super) fn first_record(chunk: &ParsedChunk) -> Option<FirstRecord> {
    let (raw, parsed) = (&chunk.raw, &chunk.parsed);
    // A record with two readings ends its chunk, but its text is known.
    let readable = parsed.places.first().copied().or(parsed.ambiguity.as_ref().map(|ambiguity| ambiguity.place));
    let place = parsed.rejected.first().filter(|first| first.after == 0).map(|first| first.place).or(readable)?;
    Some(FirstRecord {
        text: raw.raw_bytes(place).into(),
        is_unterminated: raw.ends_in(place),
        readable: readable.map(|place| xxh3_64(&raw.raw_bytes(place))),
        scope: None,
    })
}

/// Leaves a last line with no line break out of a slice, and returns its place.
///
/// If the file `is_complete`, such a line is left out only if it cannot be read, since it may then have been cut off.
pub(super) fn hold_back_unterminated(slice: &mut RecordSlice, is_complete: bool) -> Option<Place> {
    let (raw, parsed) = (&slice.chunk.raw, &slice.chunk.parsed);
    if let Some(last) = parsed.rejected[slice.unreadable.clone()].last().filter(|last| raw.ends_in(last.place)) {
        // JSON that parses is whole, whatever else is wrong with it.
        let is_whole_json =
            matches!(raw.input.format, Format::Ndjson | Format::Debezium) && last.fault.reason != "malformed";
        if is_complete && is_whole_json {
            return None;
        }
        slice.unreadable.end -= 1;
        return Some(last.place);
    }
    let places = &parsed.places[slice.records.clone()];
    let last = *places.last()?;
    if is_complete || !raw.ends_in(last) {
        return None;
    }
    // A line that changes an id gives two records.
    slice.records.end -= places.iter().rev().take_while(|place| **place == last).count();
    Some(last)
}

impl Position {
    pub fn decode(context: &Context<'_>, stored: Option<&Metadata>) -> Result<Self> {
        let (count, details) = context.table.decode_metadata(stored)?;
        Ok(Self { count, details: details.unwrap_or_default() })
    }

    pub fn encode(&self) -> Vec<u8> {
        positions::encode(&self.count, &self.details)
    }

    pub fn records(&self) -> u64 {
        self.count.records
    }

    /// The digest of the first readable record, unless that may be a last line that is still being written.
    pub fn first_record(&self) -> Option<u64> {
        let [first, last] = self.details.ends?;
        (first != last || self.count.unterminated.is_none()).then_some(first)
    }

    fn add(&mut self, slice: &RecordSlice, place: Place) {
        let text = slice.chunk.raw.raw_bytes(place);
        let count = &mut self.count;
        count.records += 1;
        count.digest = xxh3_64_with_seed(&text, count.digest);
        count.unterminated = slice.chunk.raw.ends_in(place).then_some(text.len());
        if count.records.is_power_of_two() {
            self.details.landmarks.push(count.digest as u32);
        }
    }

    /// Takes note of what a slice shows of the file as a whole.
    fn add_details(&mut self, slice: &RecordSlice) {
        let chunk = &slice.chunk;
        self.details.formats = KeptFormats::of(&chunk.parsed.formats);
        let digest = |place: &Place| xxh3_64(&chunk.raw.raw_bytes(*place));
        if let (Some(first), Some(last)) = (chunk.parsed.places.first(), chunk.parsed.places.last()) {
            let first = self.details.ends.map_or_else(|| digest(first), |[known, _]| known);
            self.details.ends = Some([first, digest(last)]);
        }
    }

    /// Whether the records so far are those of `stored`, as far as its digest and its landmarks tell.
    fn agrees_with(&self, stored: &Self) -> bool {
        if self.records() == stored.records() {
            return self.count.digest == stored.count.digest;
        }
        let landmark = || stored.details.landmarks.get(self.records().ilog2() as usize);
        !self.records().is_power_of_two() || landmark().is_none_or(|landmark| *landmark == self.count.digest as u32)
    }

    /// Moves past the records of a slice that come before the position `stored`, and drops them from the slice.
    pub fn skip_to(&mut self, stored: &Self, slice: &mut RecordSlice) -> Comparison {
        self.add_details(slice);
        while self.records() < stored.records()
            && let Some(place) = pop_front(slice)
        {
            let digest_before = self.count.digest;
            self.add(slice, place);
            if self.agrees_with(stored) {
                continue;
            }
            let text = slice.chunk.raw.raw_bytes(place);
            let old_text = stored.count.unterminated.and_then(|length| text.get(..length));
            if old_text.is_some_and(|old| xxh3_64_with_seed(old, digest_before) == stored.count.digest) {
                return Comparison::LastLineGrew(place);
            }
            // A copy may have been cut off in the middle of a line.
            return if slice.chunk.raw.ends_in(place) { Comparison::Shorter } else { Comparison::Differs };
        }
        Comparison::Same
    }

    /// Moves past all the records of a slice, and leaves the slice as it was.
    pub fn move_past(&mut self, slice: &mut RecordSlice) {
        let records = slice.records.clone();
        let unreadable = slice.unreadable.clone();
        while let Some(place) = pop_front(slice) {
            self.add(slice, place);
        }
        slice.records = records;
        slice.unreadable = unreadable;
    }
}
