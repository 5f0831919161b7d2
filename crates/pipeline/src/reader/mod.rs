//! Reads records from bytes or from Arrow batches. Every input of retide comes through here.
//!
//! An input is cut into chunks of whole records, and any thread can parse a chunk. But two things depend on the
//! chunks before it: its line numbers, and the formats that its columns were found to have, such as whether a date
//! starts with the day. The [`Sequencer`] takes chunks in order, and settles both.
//!
//! `retide window` parses on all cores, and gives the chunks to a sequencer itself. Tables, Spark and the lab use a
//! [`RecordReader`], which does the same on one thread. Either way the result is a [`ParsedChunk`], and each of its
//! records that does not count becomes a [`Rejection`].

mod look_ahead;
mod parsed_chunk;
mod record_reader;
mod rejection;
mod sequencer;
mod warnings;

pub(crate) use look_ahead::LookAhead;
pub use parsed_chunk::ParsedChunk;
pub use record_reader::RecordReader;
pub use rejection::{Cause, Rejection};
pub(crate) use sequencer::Sequencer;
pub(crate) use warnings::Warnings;
