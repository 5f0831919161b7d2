//! The crate's error.

use std::{fmt, io};

/// Input that cannot be read, or output that cannot be written. The message has the place, the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    code: &'static str,
    message: String,
}

impl Error {
    #[doc(hidden)]
    pub fn new(code: &'static str, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    #[doc(hidden)]
    pub fn reading(name: &str, error: impl fmt::Display) -> Self {
        let remedy = if name.starts_with("kafka://") { "; only retide table ingest reads Kafka" } else { "" };
        Self::new("read", format!("cannot read {name}: {error}{remedy}"))
    }

    #[doc(hidden)]
    pub fn writing(name: &str, error: &io::Error) -> Self {
        let code = if error.kind() == io::ErrorKind::BrokenPipe { "closed-pipe" } else { "write" };
        Self::new(code, format!("cannot write {name}: {error}"))
    }

    /// Puts `place` before the message.
    #[doc(hidden)]
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.message = format!("{place}: {}", self.message);
        self
    }

    /// A stable name for the kind of error, such as `malformed`, `read` or `closed-pipe`. Messages may change.
    pub fn code(&self) -> &'static str {
        self.code
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

impl From<retide_core::Error> for Error {
    fn from(error: retide_core::Error) -> Self {
        Self::new(error.code(), error.to_string())
    }
}
