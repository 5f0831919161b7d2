//! An event log, latest state and coordination, on memory, SQLite, PostgreSQL and Redis.
//!
//! One URL chooses the backend, and every port behaves the same on each. Times are milliseconds since
//! 1970, by the server's clock. Calls need a Tokio runtime with its timer and I/O enabled.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> retide_store::Result<()> {
//! let store = retide_store::Store::open("memory:").await?;
//! let orders = store.topic("orders");
//! orders.append(&["placed", "paid"]).await?;
//! assert_eq!(orders.read(1, 10).await?[0].payload, b"paid");
//! # Ok(()) }
//! ```

#[doc(hidden)]
pub mod backend;
mod clock;
mod coalesced;
mod counter;
mod error;
mod hub;
mod kv;
pub mod latest;
mod lease;
mod limits;
pub mod log;
mod memory;
mod options;
#[cfg(feature = "postgres")]
mod postgres;
mod pubsub;
mod queue;
mod records;
#[cfg(feature = "redis")]
mod redis;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
mod task;
#[cfg(any(feature = "postgres", feature = "redis", feature = "s3"))]
mod tls;
mod url;

pub use clock::Clock;
pub use coalesced::Coalesced;
pub use counter::{Counters, Reservation, Settlement};
pub use error::{Error, Result};
pub use kv::Kv;
pub use lease::{Lease, Leases};
pub use options::Options;
pub use pubsub::{PubSub, Received, Subscription};
pub use queue::{Item, Queue};
pub use records::{Record, Records};
pub use store::Store;

/// For retide's own crates, which pin this exact version. It is no part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::latest::parse_exact_json;
    #[cfg(feature = "redis")]
    pub use crate::redis::stream::*;
    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub use crate::sql::{Database, Dialect, Param, Row, Transaction};
    pub use crate::url::{file_of, missing_file, without_secrets};
}
