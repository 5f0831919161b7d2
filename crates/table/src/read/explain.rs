//! The story of a row, from a replay of the log.

use retide_core::{Delta, Key, Row, Time, Value};

use super::trace::Tracer;
use crate::{Result, Table};

/// The rows of one key that hold one time, and how they came to be.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Explanation {
    /// Sliding windows give several. There is none if no event is near.
    pub rows: Vec<Row>,
    /// The first 10,000 of their events, by time.
    pub members: Vec<Member>,
    /// The last 10,000 changes, in order.
    pub steps: Vec<Step>,
    /// Whether members or steps were left out.
    pub is_abridged: bool,
}

/// An event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// The commit that wrote it.
    pub version: u64,
    /// Empty in a table without ids.
    pub id: String,
    /// Its time.
    pub time: Time,
    /// The fields that the aggregates read.
    pub fields: Vec<(String, Value)>,
}

/// One change to a row, or to a session that became part of it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// The commit.
    pub version: u64,
    /// `made`, `changed`, `merged`, `split`, `removed` or `closed`.
    pub effect: &'static str,
    /// `put`, `retraction`, `transaction` or `watermark`.
    pub cause: &'static str,
    /// The id that a put or a retraction named, in a table with ids.
    pub id: Option<String>,
    /// The event's time. `None` unless the cause is a put.
    pub time: Option<Time>,
    /// What it did to the rows.
    pub deltas: Vec<Delta>,
}

impl Table {
    /// The rows of `key` that hold the time `at`, their members, and each change that made, merged, split or
    /// closed them. It replays the log, so it needs all of that.
    pub async fn explain(&self, key: impl Into<Key>, at: Time) -> Result<Explanation> {
        let key = key.into();
        self.check_key(&key)?;
        let mut tracer = Tracer::new(self, key, at)?;
        let mut commits = self.commits(0, self.version().await?);
        while !tracer.is_done()
            && let Some(commit) = commits.next().await?
        {
            tracer.replay(&commit).await?;
        }
        Ok(tracer.finish())
    }
}
