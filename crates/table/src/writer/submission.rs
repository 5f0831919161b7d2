//! Records on their way into a commit.

use std::ops::Range;

use retide_core::internal::{FanOut, MAX_FAN_OUT};
use retide_formats::internal::{Fault, Place, TimeFormatter};
use retide_pipeline::internal::{Cause, ParsedChunk, Rejection};

use crate::commit::MetadataKey;
use crate::format::v2::RecordGroup;
use crate::{Error, Reject, Result, Table};

/// Consecutive records of a chunk. A source narrows it to leave out those that the table has had.
pub(crate) struct RecordSlice {
    pub chunk: ParsedChunk,
    /// The indexes of those that could be read, in the chunk's batch.
    pub records: Range<usize>,
    /// The indexes of those that could not, in the chunk's list of them.
    pub unreadable: Range<usize>,
    /// Names a line of the chunk, where the source has no line numbers.
    pub name_line: Option<NameLine>,
}

type NameLine = Box<dyn Fn(usize) -> Option<String> + Send + Sync>;

/// A slice with its records as the log will hold them. They are encoded by whoever reads them, to spare the writer.
pub(crate) struct EncodedSlice {
    pub slice: RecordSlice,
    pub group: RecordGroup,
}

/// Records that are answered together: one post, or what one source has read.
#[derive(Default)]
pub(crate) struct Submission {
    pub slices: Vec<EncodedSlice>,
    /// Rejects for records that the source lost or spoiled, and that are in no slice. They are listed first.
    pub lost: Vec<Reject>,
    /// Whether its records are one transaction.
    pub is_atomic: bool,
    /// Whether its records are another table's retractions, which may name events that this one never counted.
    pub ignores_unknown_ids: bool,
    pub idempotency: Option<Idempotency>,
    pub position: Option<PositionUpdate>,
    /// Other metadata to store in the same commit.
    pub metadata: Vec<(MetadataKey, Vec<u8>)>,
    /// The count of its sliding windows, once there could be too many, and how many slices are in that count.
    windows: Option<FanOut>,
    slices_counted: usize,
}

/// What tells a retry of a post from a new one.
#[derive(Clone, Copy)]
pub(crate) struct Idempotency {
    pub key: MetadataKey,
    /// Another key, under which an older release would have stored the same post's receipt.
    pub former_key: Option<MetadataKey>,
    /// The digest of the post's body, and of the options that say how to read it.
    pub content: [u8; 16],
    /// The digest of the body alone, which is what the receipts of older releases have.
    pub former_content: [u8; 16],
}

/// A source's position after a submission.
#[derive(Clone)]
pub(crate) struct PositionUpdate {
    pub keys: Vec<MetadataKey>,
    /// The version that stored the position before it. If there is a newer one, another process has read on.
    pub replaces: Option<u64>,
    pub value: Vec<u8>,
}

impl RecordSlice {
    /// All the records of a chunk.
    pub fn new(chunk: ParsedChunk) -> Self {
        let records = 0..chunk.parsed.batch.len();
        let unreadable = 0..chunk.parsed.rejected.len();
        Self { chunk, records, unreadable, name_line: None }
    }

    pub fn len(&self) -> usize {
        self.records.len() + self.unreadable.len()
    }

    pub fn reject(&self, rejection: &Rejection<'_>, times: &TimeFormatter) -> Reject {
        let reject = Reject::new(rejection, times);
        match self.name_line.as_ref().and_then(|name_line| name_line(rejection.place.line as usize)) {
            Some(input) => Reject { input, line: 0, ..reject },
            None => reject,
        }
    }

    /// A reject for the record at `place`, for a fault that neither the parser nor the engine found.
    pub fn reject_at(&self, place: Place, reason: &'static str, message: &str) -> Reject {
        let fault = Fault { reason, message: message.into() };
        let rejection = Rejection { chunk: &self.chunk, place, index: None, cause: Cause::Unreadable(&fault) };
        self.reject(&rejection, &TimeFormatter::ticks())
    }
}

impl Submission {
    /// How many records it has.
    pub fn len(&self) -> usize {
        self.slices.iter().map(|encoded| encoded.slice.len()).sum()
    }

    /// The size of the text that its records were read from.
    pub fn text_bytes(&self) -> usize {
        self.slices.iter().map(|encoded| encoded.slice.chunk.raw.text_bytes()).sum()
    }

    /// Whether the sliding windows of `next` fit in the same commit. [`Self::has_room_for_windows`] must come first.
    pub fn has_room_for(&self, table: &Table, next: &RecordSlice) -> bool {
        let no_windows = &table.0.compiled.fan_out;
        let held = self.windows.as_ref().map_or(self.len() as u64 * no_windows.overlap(), FanOut::weight);
        if no_windows.overlap() == 1 || held + next.len() as u64 * no_windows.overlap() <= MAX_FAN_OUT {
            return true;
        }
        let batch = &next.chunk.parsed.batch;
        let mut windows = no_windows.clone();
        for index in next.records.clone() {
            if let Some((key, _)) = batch.content(index) {
                windows.add(&key, batch.draft(index).time);
            }
        }
        held + windows.weight() <= MAX_FAN_OUT
    }

    /// Whether its sliding windows leave room for more in the same commit. Too many for any commit are an error.
    pub fn has_room_for_windows(&mut self, table: &Table) -> Result<bool> {
        let no_windows = &table.0.compiled.fan_out;
        let room = MAX_FAN_OUT / 2;
        if no_windows.overlap() == 1 || self.len() as u64 * no_windows.overlap() <= room {
            return Ok(true);
        }
        let windows = self.windows.get_or_insert_with(|| no_windows.clone());
        for EncodedSlice { slice, .. } in &self.slices[self.slices_counted..] {
            let batch = &slice.chunk.parsed.batch;
            for index in slice.records.clone() {
                let Some((key, _)) = batch.content(index) else { continue };
                windows.add(&key, batch.draft(index).time);
                if windows.weight() > MAX_FAN_OUT {
                    let message = "by here one commit would be in more than 5,000,000 windows, or 50,000,000 lists of \
                        members; send fewer records at a time, or use a longer slide";
                    let reject = slice.reject_at(slice.chunk.parsed.places[index], "too-large", message);
                    return Err(Error::new("too-large", format!("{}: {message}", reject.location())));
                }
            }
        }
        self.slices_counted = self.slices.len();
        Ok(windows.weight() <= room)
    }
}
