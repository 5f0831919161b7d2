//! The changelog.

use retide_core::Outcome;
use retide_store::log::Follower;

use crate::{Error, Result, Table};

/// A table's changelog: one outcome for every version, fit for a [`View`](retide_core::View).
pub struct Changes {
    table: Table,
    follower: Follower,
    /// The last version when it began.
    last: u64,
}

impl Table {
    /// The changelog after a version. After 0 it is whole.
    pub async fn changes(&self, after: u64) -> Result<Changes> {
        let info = self.info().await?;
        let last = info.last_seq;
        if after > last {
            return Err(self.no_version(after, last));
        }
        if after < info.earliest_cursor() {
            return Err(self.trimmed(info.earliest_cursor()));
        }
        Ok(Changes { table: self.clone(), follower: self.0.topic.follow(after), last })
    }

    pub(crate) fn no_version(&self, version: u64, last: u64) -> Error {
        Error::new("not-found", format!("table {:?} has no version {version}; its last is {last}", self.name()))
    }
}

impl Changes {
    /// The next version, or `None` once it has given all that there were when it began.
    pub async fn next(&mut self) -> Result<Option<Outcome>> {
        if self.follower.cursor() < self.last { self.wait().await.map(Some) } else { Ok(None) }
    }

    /// The next version, however long that takes. After a transient error, call it again.
    /// Cancelling the wait loses nothing.
    pub async fn wait(&mut self) -> Result<Outcome> {
        let entry = self.follower.next().await.map_err(|error| self.table.log_error(error))?;
        let outcome = self.table.open_entry(&entry).and_then(|commit| self.table.outcome(&commit));
        if outcome.is_err() {
            // A damaged version is never skipped, so the next call meets it again.
            self.follower = self.table.0.topic.follow(entry.seq - 1);
        }
        outcome
    }
}
