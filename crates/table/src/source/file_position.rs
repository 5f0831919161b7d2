//! Keeps count of how far a file has been read, in a way that tells a file that grew from another file in its place.

use retide_core::internal::Op;
use retide_formats::internal::{Format, Place};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::format::v1::FilePosition;
use crate::writer::RecordSlice;

/// How a file compares with what the table has had of it.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Comparison {
    Same,
    /// It is another file.
    Differs,
    /// The last line that was taken, which had no line break, has grown since. It is at this place.
    LastLineGrew(Place),
}

pub(super) struct FirstRecord {
    pub text: Vec<u8>,
    /// Whether the file ends in it, with no line break.
    pub is_unterminated: bool,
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

pub(super) fn first_record(mut slice: RecordSlice) -> Option<FirstRecord> {
    let place = pop_front(&mut slice)?;
    let raw = &slice.chunk.raw;
    Some(FirstRecord { text: raw.raw_bytes(place).into(), is_unterminated: raw.ends_in(place) })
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

impl FilePosition {
    fn add(&mut self, slice: &RecordSlice, place: Place) {
        let text = slice.chunk.raw.raw_bytes(place);
        self.records += 1;
        self.digest = xxh3_64_with_seed(&text, self.digest);
        self.unterminated = slice.chunk.raw.ends_in(place).then_some(text.len());
    }

    /// Moves past the records of a slice that come before the position `stored`, and drops them from the slice.
    pub(super) fn skip_to(&mut self, stored: &Self, slice: &mut RecordSlice) -> Comparison {
        while self.records < stored.records
            && let Some(place) = pop_front(slice)
        {
            let digest_before = self.digest;
            self.add(slice, place);
            if self.records == stored.records && self.digest != stored.digest {
                let text = slice.chunk.raw.raw_bytes(place);
                let old_text = stored.unterminated.and_then(|length| text.get(..length));
                let has_grown = old_text.is_some_and(|old| xxh3_64_with_seed(old, digest_before) == stored.digest);
                return if has_grown { Comparison::LastLineGrew(place) } else { Comparison::Differs };
            }
        }
        Comparison::Same
    }

    /// Moves past all the records of a slice, and leaves the slice as it was.
    pub(super) fn move_past(&mut self, slice: &mut RecordSlice) {
        let records = slice.records.clone();
        let unreadable = slice.unreadable.clone();
        while let Some(place) = pop_front(slice) {
            self.add(slice, place);
        }
        slice.records = records;
        slice.unreadable = unreadable;
    }
}
