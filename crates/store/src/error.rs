//! The crate's error.

use std::fmt;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A call that failed. The message never holds a password.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Inner>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Inner {
    code: &'static str,
    message: String,
    may_have_written: bool,
    is_about_values: bool,
    floor: Option<u64>,
}

impl Error {
    /// An error after which nothing was written. Backends and codecs use the codes that [`Error::code`] lists.
    #[cold]
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self(Box::new(Inner {
            code,
            message: message.into(),
            may_have_written: false,
            is_about_values: false,
            floor: None,
        }))
    }

    /// Says that the write may have happened all the same.
    #[must_use]
    pub fn in_doubt(mut self) -> Self {
        self.0.may_have_written = true;
        self
    }

    pub(crate) fn in_doubt_if(mut self, is_in_doubt: bool) -> Self {
        self.0.may_have_written = is_in_doubt;
        self
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn about_values_if(mut self, is_about_values: bool) -> Self {
        self.0.is_about_values = is_about_values;
        self
    }

    /// For sinks: whether a database refused the values of a statement, and so may accept it with others.
    #[doc(hidden)]
    pub fn is_about_values(&self) -> bool {
        self.0.is_about_values
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new("invalid", message)
    }

    pub(crate) fn corrupt(what: impl fmt::Display, fault: impl fmt::Display) -> Self {
        Self::new("corrupt-state", format!("{what} is corrupt: {fault}; it was left as it is, to restore or delete"))
    }

    pub(crate) fn newer_format(what: impl fmt::Display, found: impl fmt::Display, known: u16) -> Self {
        let remedy = format!("this retide reads up to format {known}, so upgrade it");
        Self::new("newer-format", format!("{what} has format {found}; {remedy}"))
    }

    pub(crate) fn trimmed(topic: &str, floor: u64) -> Self {
        let cause = format!("topic {topic:?} was trimmed through seq {floor}, so some entries asked for are gone");
        let mut error = Self::new("trimmed", format!("{cause}; read after {floor}"));
        error.0.floor = Some(floor);
        error
    }

    /// A stable name for the kind of error. Messages may change, and codes may be added.
    ///
    /// | Code | Meaning |
    /// |---|---|
    /// | `invalid` | An argument or URL is wrong, or past a limit. |
    /// | `unavailable`, `timeout` | The store cannot be reached, or did not answer in time. |
    /// | `denied` | The password or certificate was refused. |
    /// | `full` | The store's disk is full, or Redis is at its `maxmemory`. |
    /// | `backend` | The store refused the call for another reason. |
    /// | `evicted` | Redis has lost some of the keys that belong together. |
    /// | `conflict` | Another writer was first. |
    /// | `operation-conflict` | An operation id came again with other content. |
    /// | `overflow` | A counter would leave the range of an `i64`. |
    /// | `trimmed` | The cursor is below [`Error::floor`]. |
    /// | `beyond-end`, `dropped` | The cursor is past the topic's end, or the topic was dropped. |
    /// | `corrupt-state`, `damaged-segment`, `newer-format` | What is stored cannot be read. |
    /// | `codec` | A value cannot be encoded or decoded. |
    /// | `unsupported` | The backend lacks this port, or was not compiled in. |
    pub fn code(&self) -> &'static str {
        self.0.code
    }

    /// Whether the write may have taken effect. If not, it is safe to repeat.
    pub fn may_have_written(&self) -> bool {
        self.0.may_have_written
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        matches!(self.code(), "unavailable" | "timeout" | "full")
    }

    /// For `trimmed`, the lowest cursor that can still be read after.
    pub fn floor(&self) -> Option<u64> {
        self.0.floor
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)?;
        f.write_str(if self.may_have_written() { "; the write may have happened" } else { "" })
    }
}

impl std::error::Error for Error {}

/// An error with its causes, which many libraries keep out of the message.
#[cfg(any(feature = "postgres", feature = "s3"))]
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}
