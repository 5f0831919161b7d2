//! The two ways a call fails: an [`Error`] in what it was given, or a [`Refusal`] of a change.

use std::fmt;

use crate::{RowId, Text};

/// A config, number, snapshot or changelog that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    code: &'static str,
    message: String,
    row: Option<Box<RowId>>,
}

impl Error {
    pub(crate) fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), row: None }
    }

    pub(crate) fn about(mut self, row: RowId) -> Self {
        self.row = Some(Box::new(row));
        self
    }

    pub(crate) fn config(message: impl Into<String>) -> Self {
        Self::new("config", message)
    }

    /// A stable name for the kind of error, such as `config` or `snapshot-corrupt`. Messages may change.
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// The row at fault, if the error is about one.
    pub fn row(&self) -> Option<&RowId> {
        self.row.as_deref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal.reason.code(), refusal.to_string())
    }
}

/// Why a change was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// It would alter, delete or create a final row.
    Final,
    /// It names an event that was sealed by forgetting.
    Sealed,
    /// It is older than the engine remembers, so what it would touch is unknown.
    Forgotten,
    /// It removes an id that was never put.
    UnknownId,
    /// The event has no id, in an engine that takes corrections.
    MissingId,
    /// The transaction names one id twice.
    RepeatedId,
    /// The event lacks a field that the config requires.
    MissingMeasure,
    /// A field that is aggregated as a number holds something else.
    BadNumber,
    /// A window around this time would overflow.
    BadTime,
    /// It would exceed the engine's capacity.
    Capacity,
    /// It is a removal, in an append-only engine.
    AppendOnly,
    /// The watermark would move backwards.
    Backwards,
    /// It is too far past the highest time seen.
    Jump,
    /// It is too far past the wall clock.
    Future,
    /// The transaction's events are in too many sliding windows between them.
    FanOut,
}

impl Reason {
    /// The stable name of this reason, such as `final` or `unknown-id`.
    pub fn code(self) -> &'static str {
        self.code_and_cause().0
    }

    fn code_and_cause(self) -> (&'static str, &'static str) {
        match self {
            Self::Final => ("final", "would touch a final row"),
            Self::Sealed => ("sealed", "is sealed: its rows are final and it was forgotten"),
            Self::Forgotten => ("forgotten", "is older than what is remembered"),
            Self::UnknownId => ("unknown-id", "cannot be removed: it was never put, or its tombstone has expired"),
            Self::MissingId => ("missing-id", "has no id; give it one, or make the config append-only"),
            Self::RepeatedId => ("repeated-id", "occurs twice in one transaction"),
            Self::MissingMeasure => ("missing-measure", "lacks a required field"),
            Self::BadNumber => ("bad-number", "holds something other than a number in a numeric field"),
            Self::BadTime => ("bad-time", "has a time so extreme that its window would overflow"),
            Self::Capacity => ("capacity", "would exceed the limit on live events"),
            Self::AppendOnly => ("append-only", "cannot be removed from an append-only engine"),
            Self::Backwards => ("backwards", "would move the watermark backwards"),
            Self::Jump => ("jump", "is too far past the highest time so far"),
            Self::Future => ("future", "is too far past the wall clock"),
            Self::FanOut => (
                "fan-out",
                "is in more than 5,000,000 windows, or 50,000,000 lists of members; \
                 split the transaction, or use a longer slide",
            ),
        }
    }
}

/// A change that was not made. The engine is exactly as it was before the call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    reason: Reason,
    // Boxed, so that the result of an accepted change stays small.
    subject: Option<Box<Subject>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Subject {
    id: Option<Text>,
    row: Option<RowId>,
}

impl Refusal {
    pub(crate) fn final_row(row: RowId) -> Self {
        Self { reason: Reason::Final, subject: Some(Box::new(Subject { id: None, row: Some(row) })) }
    }

    pub(crate) fn of(mut self, id: &str) -> Self {
        if !id.is_empty() {
            self.subject.get_or_insert_default().id = Some(id.into());
        }
        self
    }

    /// Why the change was refused.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// The event at fault, where one can be named.
    pub fn id(&self) -> Option<&str> {
        self.subject.as_ref()?.id.as_deref()
    }

    /// The final row that the change would have altered or created.
    pub fn row(&self) -> Option<&RowId> {
        self.subject.as_ref()?.row.as_ref()
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self { reason, subject: None }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id() {
            Some(id) => write!(f, "event {id:?} ")?,
            None => f.write_str("the change ")?,
        }
        f.write_str(self.reason.code_and_cause().1)?;
        self.row().map_or(Ok(()), |row| write!(f, ", {row}"))
    }
}

impl std::error::Error for Refusal {}
