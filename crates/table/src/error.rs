//! The crate's error.

use std::fmt;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call that failed. The message has the place, the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    code: &'static str,
    message: String,
}

impl Error {
    pub(crate) fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// A stable name for the kind of error. Messages may change, and codes may be added.
    ///
    /// Beside those of the store and of reading input, there are:
    ///
    /// | Code | Meaning |
    /// |---|---|
    /// | `not-found` | There is no such table, or version. |
    /// | `exists` | A table of that name has another definition. |
    /// | `restoring` | A restore of the table has not finished. |
    /// | `idempotency-conflict` | An idempotency key came again with other content. |
    /// | `backwards` | The watermark is already further. |
    /// | `bad-schedule` | A line of a schedule cannot be read. |
    /// | `final` | A change of the schedule would alter a final row. |
    /// | `events-not-kept` | A change of the schedule would move events of which only totals are kept. |
    /// | `too-many-windows` | A key has too many empty windows in a row to be filled. |
    /// | `needs-force` | The watermark would pass the wall clock, or an erasure would change rows that keys share. |
    /// | `refused` | A retraction would touch a final row. |
    /// | `not-kept` | The table stores only the fields that it uses, and others are needed. |
    /// | `damaged` | A log entry, a block of rows or a backup fails its checksum. |
    /// | `rolled-back` | The store no longer has the history that a reader was following. |
    /// | `rebuilt` | The table was rebuilt or had a key erased since the handle was opened, or the cursor was made. |
    /// | `read-only` | The table is the old one that a rebuild kept. |
    /// | `diverged` | A SQL table or Kafka topic that is kept in sync was changed by another. |
    /// | `fenced` | Another sync has taken over the Kafka topic. |
    /// | `bad-row` | A SQL table or Kafka topic that is kept in sync cannot hold one of the rows. |
    pub fn code(&self) -> &'static str {
        self.code
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, "unavailable" | "timeout" | "full")
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

macro_rules! from_errors {
    ($($source:ty),+) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self::new(error.code(), error.to_string())
            }
        }
    )+};
}
from_errors!(retide_core::Error, retide_formats::Error, retide_store::Error);
