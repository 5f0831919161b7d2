//! retide's wire formats: the JSON command [`protocol`], and the [`changelog`] verifier.
//!
//! The readers and writers of files live here too. Reach them through `retide-pipeline`.

pub mod changelog;
mod civil;
mod error;
mod json;
pub mod protocol;
mod read;
mod text;
mod write;

pub use error::Error;

/// For retide's own crates, which pin this exact version. It is no part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::civil::{DAY, SECOND, date};
    pub use crate::read::*;
    pub use crate::text::{json_string, missing_field, nearest, printable, quoted, write_json_string};
    pub use crate::write::*;
}
