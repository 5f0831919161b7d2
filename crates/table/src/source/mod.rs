//! Where a table's records come from: files, pipes and Redis streams.
//!
//! A source has a **position**, which says how far it has been read. The table stores the position in the same commit
//! as the records, so after any crash a source goes on exactly where the last commit left off.
//!
//! To add a source, implement [`Source`] in a file beside this one, and give [`Ingest`](crate::Ingest) a method that
//! adds it. It gets its records from bytes or Arrow through [`Context::reader`]. The one loop in `ingest/run.rs` does
//! the rest: it looks the position up, commits, waits out an outage, and notices another process on the same source.

mod background;
mod file;
mod file_position;
mod followed_file;
mod pipe;
#[cfg(feature = "redis")]
mod redis;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use file::{FileSource, unreadable};
use parking_lot::Mutex;
pub(crate) use pipe::{NamedPipe, PipeSource};
#[cfg(feature = "redis")]
pub(crate) use redis::RedisSource;
use retide_formats::internal::Data;
use retide_pipeline::internal::RecordReader;
use serde::de::DeserializeOwned;

use crate::commit::{Metadata, MetadataKey};
use crate::writer::Submission;
use crate::{InputOptions, Notice, Result, Table};

/// How often a source that is at its end is looked at again.
pub(crate) const POLL: Duration = Duration::from_millis(50);

/// Something that records can be read from, starting at a position.
pub(crate) trait Source: Send {
    /// Says which source this is, so that its position can be looked up. `None` if it has nothing new to read yet.
    fn identify(&mut self, context: &Context<'_>) -> Result<Option<Identity>>;

    /// Prepares to read from the position that the table has stored, or else from the start.
    fn seek(&mut self, context: &Context<'_>, position: Option<&Metadata>) -> Result<()>;

    /// Reads the records of the next commit. If there are none yet, it must return within about [`POLL`].
    fn next(&mut self, context: &Context<'_>) -> impl Future<Output = Result<Next>> + Send;
}

/// The keys under which a source's position is stored. A source with none has no position.
pub(crate) struct Identity {
    /// The position is stored under each of these, and the newest of them counts.
    pub keys: Vec<MetadataKey>,
    /// Where else to look, if none of those has a position.
    pub fallback: Option<MetadataKey>,
    /// Whether the keys cannot have a position yet. Reading then starts without asking the store, even in an outage.
    pub is_new: bool,
}

/// What a source has for the table.
pub(crate) enum Next {
    Batch(Box<ReadBatch>),
    /// It has nothing yet.
    Pending,
    /// It is live, and has nothing for now.
    Idle,
    /// It may have become another source, as a file does when it is rotated, and must be identified again.
    Replaced,
    End,
}

/// The records of one commit.
pub(crate) struct ReadBatch {
    pub submission: Submission,
    /// The source's position after them.
    pub position: Vec<u8>,
    /// Whether more records are waiting.
    pub has_backlog: bool,
    pub progress: Option<ByteProgress>,
}

/// How much of a source has been read.
#[derive(Clone, Copy)]
pub(crate) struct ByteProgress {
    pub read: u64,
    pub total: Option<u64>,
}

pub(crate) type Notify<'a> = Box<dyn FnMut(Notice<'_>) + Send + 'a>;

/// What all the sources of one ingest share.
pub(crate) struct Context<'a> {
    pub table: Table,
    pub options: InputOptions,
    /// Whether sources wait at their ends for more.
    pub follows: bool,
    /// A commit is closed once it has this many records.
    pub commit_records: usize,
    pub notify: Mutex<Notify<'a>>,
    pub catching_up: CatchingUp,
}

impl Context<'_> {
    pub fn notify(&self, notice: Notice<'_>) {
        self.notify.lock()(notice);
    }

    /// Decodes a source's stored position. If there is none, it returns the position at the start.
    pub fn decode_position<P: DeserializeOwned + Default>(&self, stored: Option<&Metadata>) -> Result<P> {
        let Some(stored) = stored else { return Ok(P::default()) };
        postcard::from_bytes(&stored.value).map_err(|_| self.table.malformed(stored.version))
    }

    /// A reader of `data`, by the table's job and the ingest's options.
    pub fn reader(&self, data: Data) -> Result<RecordReader> {
        Ok(RecordReader::new(self.table.0.compiled.plan_for(&self.options)?, data))
    }
}

/// Counts the sources that have not yet reached their ends. Until all have, a lack of records is not silence.
#[derive(Default)]
pub(crate) struct CatchingUp(Arc<()>);

/// A source counts as catching up for as long as it holds this.
pub(crate) struct CatchingUpToken(#[allow(dead_code, reason = "it is only held")] Arc<()>);

impl CatchingUp {
    pub fn token(&self) -> CatchingUpToken {
        CatchingUpToken(Arc::clone(&self.0))
    }

    pub fn is_done(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}
