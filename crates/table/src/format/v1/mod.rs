//! Format 1 of a table: its log entries, its blocks and its backups.
//!
//! Everything here is frozen. Postcard stores fields and variants by position, so any change to a type is a new
//! format. The golden files in `tests/golden` fail if one changes.

mod backup;
mod blocks;
mod entry;
pub(crate) mod keys;
mod metadata;
mod records;
mod rows;
mod values;

pub(crate) use backup::{BACKUP_MAGIC, Frame};
pub(crate) use blocks::{ImageHead, RowBlock};
pub(crate) use entry::{Counts, Definition, Entry, Header, Reject};
#[cfg(feature = "redis")]
pub(crate) use metadata::StreamRange;
pub(crate) use metadata::{FilePosition, Receipt};
pub use records::{decode_records, encode_records};
pub(crate) use records::{decode_records_with, encode_records_with};
pub(crate) use rows::decode_row;
pub use rows::{decode_rows, encode_row};
pub(crate) use values::{StoredValue, append, take};
