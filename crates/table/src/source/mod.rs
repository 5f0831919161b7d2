//! Where a table's records come from: files, pipes, Redis streams and Kafka topics.
//!
//! A source has a **position**, which says how far it has been read. The table stores the position in the same commit
//! as the records, so after any crash a source goes on exactly where the last commit left off.
//!
//! To add a source, implement [`Source`] in a file beside this one, and give [`Ingest`](crate::Ingest) a method that
//! adds it. It gets its records from bytes or Arrow through [`Context::reader`]. The one loop in `ingest/run.rs` does
//! the rest: it looks the position up, commits, waits out an outage, and notices another process on the same source.

mod background;
pub(crate) mod file;
#[cfg(feature = "kafka")]
mod kafka;
mod kept_formats;
mod pipe;
#[cfg(feature = "redis")]
mod redis;

use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "kafka")]
pub use kafka::KafkaInput;
#[cfg(feature = "kafka")]
pub(crate) use kafka::KafkaSource;
use parking_lot::Mutex;
pub(crate) use pipe::{NamedPipe, PipeSource};
#[cfg(feature = "redis")]
pub(crate) use redis::RedisSource;
use retide_formats::internal::Data;
use retide_pipeline::internal::RecordReader;
use serde::de::DeserializeOwned;

use crate::commit::{Metadata, MetadataKey};
use crate::connectors::Health;
use crate::format::v2::positions::{self, KeptFormats};
use crate::writer::Submission;
use crate::{InputOptions, Notice, Result, Table};

/// How often a source that is at its end is looked at again.
pub(crate) const POLL: Duration = Duration::from_millis(50);

/// Something that records can be read from, starting at a position.
pub(crate) trait Source: Send {
    /// Says which source this is, so that its position can be looked up.
    fn identify(&mut self, context: &Context<'_>) -> impl Future<Output = Result<Identity>> + Send;

    /// Prepares to read from the position that the table has stored, or else from the start. It returns the formats
    /// that the source has kept from before.
    fn seek(&mut self, context: &Context<'_>, position: Option<&Metadata>) -> Result<KeptFormats>;

    /// Reads the records of the next commit. If there are none yet, it must return within about [`POLL`].
    fn next(&mut self, context: &Context<'_>) -> impl Future<Output = Result<Next>> + Send;
}

/// The keys under which a source's position is stored. A source with none has no position.
#[derive(Default)]
pub(crate) struct Identity {
    /// The position is stored under each of these, and the newest of them counts.
    pub keys: Vec<MetadataKey>,
    /// Where to start, if the source has worked that out. The store is then not asked, so it may even be down.
    pub start: Option<Start>,
}

#[derive(Default)]
pub(crate) struct Start {
    /// The version of the newest position under the source's keys.
    pub replaces: Option<u64>,
    /// The position to go on from, which may be stored under another key.
    pub position: Option<Metadata>,
}

/// What a source has for the table.
pub(crate) enum Next {
    Batch(Box<ReadBatch>),
    /// It has nothing yet.
    Pending,
    /// It is live, and has nothing for now.
    Idle,
    /// It has changed since it was identified, and must be identified again.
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
    pub health: Arc<Health>,
}

impl Context<'_> {
    pub fn notify(&self, notice: Notice<'_>) {
        self.notify.lock()(notice);
    }

    /// A reader of `data`, by the table's job and the ingest's options.
    pub fn reader(&self, data: Data) -> Result<RecordReader> {
        Ok(RecordReader::new(self.table.0.compiled.plan_for(&self.options)?, data))
    }
}

impl Table {
    /// Decodes a stored position into its value of format 1 and its details. With none, it returns the start.
    pub(crate) fn decode_metadata<B, D>(&self, stored: Option<&Metadata>) -> Result<(B, Option<D>)>
    where
        B: DeserializeOwned + Default,
        D: DeserializeOwned,
    {
        let Some(stored) = stored else { return Ok((B::default(), None)) };
        positions::decode(&stored.value).map_err(|fault| self.entry_fault(stored.version, fault))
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
