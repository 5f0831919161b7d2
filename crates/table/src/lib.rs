//! Durable tables: a window [`Job`] that lives in a [`Store`], and counts each record once through any crash.
//!
//! The table's log is the truth. Each commit is one entry, whose seq is the table's version.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> retide_table::Result<()> {
//! use retide_table::{Job, Post, Query, Store, Table};
//!
//! let mut job = Job::new("t");
//! job.session = Some("10".into());
//! let table = Table::create(&Store::open("memory:").await?, "visits", &job).await?;
//! let first = table.post(Post::new("t\n0\n16\n")).await?;
//! table.post(Post::new("t\n8\n")).await?;
//! assert_eq!(table.rows(Query::new()).await?.collect().await?.len(), 1);
//! assert_eq!(table.rows(Query::new().as_of(first.version)).await?.collect().await?.len(), 2);
//! # Ok(()) }
//! ```

mod background;
mod backup;
mod block_store;
mod catalog;
mod checkpoint;
mod children;
mod clock;
mod closing;
mod cloudevents;
mod commit;
mod connectors;
mod decimal_marks;
mod definition;
mod erase;
mod error;
mod events;
mod eviction;
mod format;
mod ingest;
mod input_options;
mod json;
#[cfg(feature = "kafka")]
mod kafka;
mod live_rows;
mod log;
mod post;
mod read;
mod rebuild;
mod reject;
mod replay;
mod retention;
mod retract;
mod schedule;
#[cfg(any(feature = "sqlite", feature = "postgres", feature = "kafka"))]
mod sink;
mod snapshot;
mod source;
mod spill;
mod table;
mod topics;
mod writer;

pub use closing::AdvancePreview;
pub use connectors::{Connector, ConnectorKind, ConnectorState};
pub use erase::{Erase, Erased, Erasure};
pub use error::{Error, Result};
pub use events::{Events, IdHistory, IdRecord, Selection, StoredEvent};
pub use ingest::Ingest;
pub use input_options::InputOptions;
#[cfg(feature = "kafka")]
pub use kafka::KafkaTopic;
pub use post::{Post, Receipt};
pub use read::{
    Adjustment, AdjustmentQuery, Adjustments, Changes, Explain, Explanation, Member, Query, Rejects, Rows, Status,
    Step, Verdict,
};
pub use rebuild::{Differences, Rebuild};
pub use reject::Reject;
pub use retide_pipeline::{Job, Notice, Schedule, ScheduleLine, StoreFields, Summary};
pub use retide_store::Store;
pub use retide_store::log::Keep;
pub use retract::{Retracted, RetractionPreview};
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use sink::Mirror;
#[cfg(feature = "kafka")]
pub use sink::Publisher;
#[cfg(feature = "kafka")]
pub use source::KafkaInput;
pub use spill::set_memory_budget;
pub use table::Table;

/// For retide's own crates, which pin this exact version. It is no part of the public API.
#[doc(hidden)]
pub mod internal {
    /// The codecs of the stored format, for tests and fuzzers.
    pub mod codec {
        pub use crate::format::v1::{decode_records, decode_rows, encode_records, encode_row};
        pub use crate::format::v2::{decode_deltas, encode_deltas};
    }
    /// What CloudEvents have in common over HTTP and Kafka.
    pub mod cloudevents {
        pub use crate::cloudevents::*;
    }
    pub use crate::connectors::{ConnectorReports, Health, Vitals};
    pub use crate::format::v2::connectors::ConnectorReport;
    pub use crate::json::Json;
    pub use crate::log::Bookmark;
    pub use crate::read::{StoredGroup, StoredRecord, take_rows};
    pub use crate::rebuild::with_changed_flags;
    pub use crate::topics::{users_topic, users_topics};

    /// The types that [`Json`] serializes, and the functions that write them.
    pub mod json {
        pub use crate::json::*;
    }
}

/// Whether the runtime has several threads.
fn has_threads() -> bool {
    tokio::runtime::Handle::current().runtime_flavor() == tokio::runtime::RuntimeFlavor::MultiThread
}

/// Runs work that keeps the processor busy, without holding up the runtime's other tasks where that can be done.
fn busy<T>(is_long: bool, work: impl FnOnce() -> T) -> T {
    if is_long && has_threads() { tokio::task::block_in_place(work) } else { work() }
}

/// A number that no other process will choose. It is no secret.
fn random() -> u64 {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0)
}
