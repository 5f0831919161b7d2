//! Reading a table. No read waits for the writer, or uses its engine.

mod adjustments;
mod changes;
mod explain;
mod records;
mod rejects;
mod restating;
mod rows;
mod shaped_rows;
mod state_at;
mod stored_adjustments;
mod trace;
mod verify;

pub use adjustments::{Adjustment, AdjustmentQuery, Adjustments};
pub use changes::Changes;
pub use explain::{Explain, Explanation, Member, Step};
pub use records::{StoredGroup, StoredRecord};
pub use rejects::Rejects;
use retide_core::Time;
pub(crate) use rows::key_starts_with;
pub use rows::{Query, take_rows};
pub use shaped_rows::Rows;
pub(crate) use shaped_rows::is_blank;
pub use verify::Verdict;

use crate::format::v2::lineage::ERASURE;
use crate::{Connector, Error, Result, Summary, Table};

/// How a table stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// Of the last commit.
    pub version: u64,
    /// When that was, in microseconds since 1970.
    pub committed_at: i64,
    /// `None` before there is one.
    pub watermark: Option<Time>,
    /// The slowest source, if the job names sources.
    pub held_by: Option<String>,
    /// What became of all the records so far.
    pub summary: Summary,
    /// The events that are not in final rows alone.
    pub live_events: u64,
    /// The rows that may still change.
    pub live_rows: u64,
    /// The rows that never will.
    pub final_rows: u64,
    /// The size of all commits ever made.
    pub log_bytes: u64,
    /// The version of the newest snapshot.
    pub snapshot: Option<u64>,
    /// Where old commits are, and the last version there.
    pub archive: Option<(String, u64)>,
    /// The history through this version is gone.
    pub trimmed_through: u64,
    /// How many of its parent's versions a child has yet to read. `None` unless it follows a parent that exists.
    pub lag: Option<u64>,
    /// The last version that an unfinished rebuild or erasure has replayed.
    pub rebuilding: Option<u64>,
    /// The version that records the last erasure.
    pub last_erasure: Option<u64>,
    /// The sources and sinks that servers run for it, by name.
    pub connectors: Vec<Connector>,
}

impl Table {
    /// How the table stands.
    pub async fn status(&self) -> Result<Status> {
        let info = self.info().await?;
        let snapshot = self.newest_snapshot().await?;
        let header = self.entry_at(info.last_seq).await?.commit.header;
        Ok(Status {
            version: header.version,
            committed_at: header.committed_at,
            watermark: header.watermark,
            held_by: header.held_by,
            summary: header.summary,
            live_events: header.live_events,
            live_rows: header.live_rows,
            final_rows: header.final_rows,
            log_bytes: info.appended_bytes,
            snapshot,
            lag: self.lag().await?,
            rebuilding: self.version_read_by_rebuild().await?.map(|(_, version)| version),
            last_erasure: self.0.block_store.metadata(&ERASURE, info.last_seq).await?.map(|mark| mark.version),
            connectors: self.connectors(header.version).await?,
            trimmed_through: info.earliest_cursor(),
            archive: info.archive.map(|archive| (archive.location, archive.through)),
        })
    }

    /// The version that a flag or parameter `name` gives: as a number, or as a time by the wall clock.
    #[doc(hidden)]
    pub async fn version_named(&self, name: &str, text: &str) -> Result<u64> {
        match text.parse() {
            Ok(version) => Ok(version),
            Err(_) => self.version_at(retide_formats::internal::wall_time(name, text)?).await,
        }
    }

    /// The last version that was committed at or before `time`, in microseconds since 1970. It is 0 before the first.
    pub async fn version_at(&self, time: i64) -> Result<u64> {
        let info = self.info().await?;
        let (mut low, mut high) = (info.earliest_cursor(), info.last_seq);
        while low < high {
            let middle = (low + high).div_ceil(2);
            if self.time_of_commit(middle, info.earliest_cursor() + 1).await? <= time {
                low = middle;
            } else {
                high = middle - 1;
            }
        }
        if low > 0 && low == info.earliest_cursor() {
            return Err(Error::new(
                "trimmed",
                format!("the history of table {:?} at that time was trimmed", self.name()),
            ));
        }
        Ok(low)
    }
}
