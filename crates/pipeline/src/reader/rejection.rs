//! The one place that says which records of a chunk did not count, and why.

use std::ops::Range;

use retide_core::{Key, Reason, Refusal, RowId, Time};
use retide_formats::internal::{Fault, Place, TimeFormatter};

use super::ParsedChunk;
use crate::Summary;

/// Why a record did not count.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    /// It could not be read.
    Unreadable(&'a Fault),
    /// The engine refused it.
    Refused(&'a Refusal),
    /// Another record of its transaction was refused.
    Aborted,
}

/// A record that did not count. It builds no text until it is asked for some, since a run may only count them.
#[derive(Clone, Copy)]
pub struct Rejection<'a> {
    /// The chunk that it is in.
    pub chunk: &'a ParsedChunk,
    /// Its place in that chunk.
    pub place: Place,
    /// Its index in the chunk's batch, if it could be read.
    pub index: Option<usize>,
    /// Why it did not count.
    pub cause: Cause<'a>,
}

impl ParsedChunk {
    /// The rejections of a chunk, in the order of their lines.
    ///
    /// `unreadable` is a range of its unreadable records. `refused` has indexes of its batch in order, with causes.
    pub fn rejections<'a>(
        &'a self,
        unreadable: Range<usize>,
        refused: impl IntoIterator<Item = (usize, Cause<'a>)>,
    ) -> impl Iterator<Item = Rejection<'a>> {
        let mut unreadable = self.parsed.rejected[unreadable].iter().filter(|record| record.is_refusal()).peekable();
        let mut refused = refused.into_iter().peekable();
        std::iter::from_fn(move || {
            let next_refused = refused.peek().map_or(usize::MAX, |(index, _)| *index);
            if let Some(record) = unreadable.next_if(|record| record.after <= next_refused) {
                let cause = Cause::Unreadable(&record.fault);
                return Some(Rejection { chunk: self, place: record.place, index: None, cause });
            }
            let (index, cause) = refused.next()?;
            Some(Rejection { chunk: self, place: self.parsed.places[index], index: Some(index), cause })
        })
    }
}

impl Rejection<'_> {
    /// Its line in the input.
    pub fn line(&self) -> u64 {
        self.chunk.line(self.place)
    }

    /// The record as it was written.
    pub fn record(&self) -> String {
        self.chunk.raw.raw(self.place)
    }

    /// The event's time. `None` for a retraction, or if the record could not be read.
    pub fn time(&self) -> Option<Time> {
        self.chunk.parsed.batch.time(self.index?)
    }

    /// The stable code of its cause.
    pub fn reason(&self) -> &'static str {
        match self.cause {
            Cause::Unreadable(fault) => fault.reason,
            Cause::Refused(refusal) => refusal.reason().code(),
            Cause::Aborted => "atomic",
        }
    }

    /// The engine's reason, if the engine refused it.
    pub(crate) fn engine_reason(&self) -> Option<Reason> {
        match self.cause {
            Cause::Refused(refusal) => Some(refusal.reason()),
            Cause::Unreadable(_) | Cause::Aborted => None,
        }
    }

    /// The final row that it would have touched.
    pub fn row(&self) -> Option<&RowId> {
        match self.cause {
            Cause::Refused(refusal) => refusal.row(),
            Cause::Unreadable(_) | Cause::Aborted => None,
        }
    }

    /// Adds it to its count.
    pub fn count_in(&self, summary: &mut Summary) {
        match self.engine_reason() {
            Some(Reason::Final | Reason::Sealed | Reason::Forgotten) => summary.late += 1,
            Some(Reason::Jump | Reason::Future) => summary.future += 1,
            _ => summary.invalid += 1,
        }
    }

    /// Its cause, for people.
    pub fn message(&self, times: &TimeFormatter) -> String {
        let refusal = match self.cause {
            Cause::Unreadable(fault) => return fault.message.clone(),
            Cause::Aborted => return "another record of its transaction was refused".into(),
            Cause::Refused(refusal) => refusal,
        };
        let subject = match self.time() {
            Some(time) => format!("this record at {}", times.format(time)),
            None => "this retraction".into(),
        };
        if let Some(row) = refusal.row() {
            let key = if row.key == Key::default() { String::new() } else { format!("{:?} ", row.key) };
            let bounds = format!("[{}, {})", times.format(row.start), times.format(row.end));
            return format!("{subject} would touch the final row {key}{bounds}");
        }
        match refusal.reason() {
            Reason::Sealed => format!("{subject} names an id whose rows are final"),
            Reason::Forgotten => format!("{subject} is older than what is remembered"),
            Reason::Jump => format!("{subject} is more than --max-jump past the highest time so far"),
            Reason::Future => format!("{subject} is too far past the wall clock"),
            Reason::UnknownId => format!("{subject} names an id never seen"),
            _ => refusal.to_string(),
        }
    }
}
