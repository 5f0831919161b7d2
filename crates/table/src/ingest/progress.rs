//! How far a file has been read, in a way that tells a file that grew from another in its place.

use retide_core::internal::Op;
use retide_formats::internal::{Format, Place};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::writer::Piece;

/// It counts records and not bytes, so it holds in every format, and through compression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Progress {
    pub records: u64,
    /// Each record's text is hashed with the digest before it as the seed.
    digest: u64,
    /// The length of the last record, if no line break followed it.
    open_end: Option<usize>,
}

/// What the records of a piece showed of a file.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Seen {
    Same,
    /// It is another file.
    Differs,
    /// The last line that was taken has grown since.
    Completed(Place),
}

/// Takes the first record that is left of a piece.
fn pop_front(piece: &mut Piece) -> Option<Place> {
    let unreadable = piece.parsed.rejected[piece.rejected.clone()].first();
    if let Some(place) = unreadable.filter(|first| first.after <= piece.records.start).map(|first| first.place) {
        piece.rejected.start += 1;
        return Some(place);
    }
    let Piece { records, parsed, .. } = piece;
    records.find(|index| !parsed.batch.is(*index, Op::Rename)).map(|index| parsed.places[index])
}

/// With whether the input ends in it.
pub(super) fn first_record(mut piece: Piece) -> Option<(Vec<u8>, bool)> {
    pop_front(&mut piece).map(|place| (piece.chunk.raw_bytes(place).into(), piece.chunk.ends_in(place)))
}

/// Leaves out a last line with no line break, unless it can be read and `may_take` it. Gives its place if so.
pub(super) fn hold_back_open_end(piece: &mut Piece, may_take: bool) -> Option<Place> {
    let Piece { chunk, parsed, records, rejected, .. } = piece;
    if let Some(last) = parsed.rejected[rejected.clone()].last().filter(|last| chunk.ends_in(last.place)) {
        // JSON that parses is whole, whatever else is wrong with it.
        if may_take
            && matches!(chunk.input.format, Format::Ndjson | Format::Debezium)
            && last.fault.reason != "malformed"
        {
            return None;
        }
        rejected.end -= 1;
        return Some(last.place);
    }
    let last = *parsed.places[records.clone()].last().filter(|last| !may_take && chunk.ends_in(**last))?;
    records.end -= parsed.places[records.clone()].iter().rev().take_while(|place| **place == last).count();
    Some(last)
}

impl Progress {
    fn add(&mut self, piece: &Piece, place: Place) {
        let text = piece.chunk.raw_bytes(place);
        self.open_end = piece.chunk.ends_in(place).then_some(text.len());
        (self.records, self.digest) = (self.records + 1, xxh3_64_with_seed(&text, self.digest));
    }

    /// Drops the records of a piece that come before `saved`, and checks them against it.
    pub fn skip(&mut self, piece: &mut Piece, saved: &Self) -> Seen {
        while self.records < saved.records
            && let Some(place) = pop_front(piece)
        {
            let before = self.digest;
            self.add(piece, place);
            if self.records == saved.records && self.digest != saved.digest {
                let text = piece.chunk.raw_bytes(place);
                let start =
                    saved.open_end.and_then(|len| text.get(..len)).map(|start| xxh3_64_with_seed(start, before));
                return if start == Some(saved.digest) { Seen::Completed(place) } else { Seen::Differs };
            }
        }
        Seen::Same
    }

    /// Moves past the records that are left of a piece.
    pub fn pass(&mut self, piece: &mut Piece) {
        let left = (piece.records.clone(), piece.rejected.clone());
        while let Some(place) = pop_front(piece) {
            self.add(piece, place);
        }
        (piece.records, piece.rejected) = left;
    }
}
