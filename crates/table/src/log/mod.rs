//! A table's log, which is a hash chain.
//!
//! Each entry has a **digest**, and names the digest of the entry before it. So a digest stands for the whole history
//! up to its version. A version alone does not: a store that is put back to an older state gives the same numbers to
//! other commits. Whatever remembers a place in the log therefore keeps a [`Bookmark`], which has both.
//!
//! The body of a large commit is not in its entry, but in an **overflow** of blocks that the entry names.

mod bookmark;
mod commits;
mod end;
mod overflow;
mod waiting;

pub use bookmark::Bookmark;
pub(crate) use bookmark::Digest;
pub(crate) use commits::Commits;
pub(crate) use end::LogEnd;
pub(crate) use waiting::WaitingEntries;
