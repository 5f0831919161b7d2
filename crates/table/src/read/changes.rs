//! The changelog.

use retide_core::Outcome;
use retide_store::log::{Entry, Follower};

use crate::commit::Commit;
use crate::log::Bookmark;
use crate::{Adjustment, Error, Result, Table};

/// A table's changelog: one outcome for every version, fit for a [`View`](retide_core::View).
pub struct Changes {
    table: Table,
    follower: Follower,
    /// The last version that it has given, or else the one that it began after.
    given: Bookmark,
    /// The entry after that. It stays here until it has been given, so that no error or cancellation skips it.
    next_entry: Option<Entry>,
    /// The last version when it began.
    last: u64,
}

impl Table {
    /// The changelog after a version. After 0 it is whole.
    pub async fn changes(&self, after: u64) -> Result<Changes> {
        self.changes_after(Bookmark::unchecked(after)).await
    }

    /// The changelog after a bookmark. It fails with `rolled-back` if the table no longer has the bookmark's history.
    #[doc(hidden)]
    pub async fn changes_after(&self, after: Bookmark) -> Result<Changes> {
        self.check_not_rebuilt().await?;
        let info = self.info().await?;
        let (version, last) = (after.version, info.last_seq);
        if version > last {
            return Err(if after.digest.is_some() {
                self.lost_history(version).await?
            } else {
                self.no_version(version, last)
            });
        }
        if version < info.earliest_cursor() {
            return Err(self.trimmed(info.earliest_cursor()));
        }
        let found = match self.bookmark(version).await {
            // The versions after a damaged one can still be read.
            Err(error) if error.code() == "damaged" => after,
            found => found?,
        };
        if after.contradicts(found.digest) {
            return Err(self.lost_history(version).await?);
        }
        Ok(Changes {
            table: self.clone(),
            follower: self.0.topic.follow(version),
            given: found,
            next_entry: None,
            last,
        })
    }

    pub(crate) fn no_version(&self, version: u64, last: u64) -> Error {
        Error::new("not-found", format!("table {:?} has no version {version}; its last is {last}", self.name()))
    }
}

impl Changes {
    /// The next version, or `None` once it has given all that there were when it began.
    pub async fn next(&mut self) -> Result<Option<Outcome>> {
        if self.is_caught_up() { Ok(None) } else { self.wait().await.map(Some) }
    }

    /// The next version, however long that takes. After a transient error, call it again.
    /// Cancelling the wait loses nothing.
    pub async fn wait(&mut self) -> Result<Outcome> {
        self.wait_and_read(|table, commit| {
            let mut outcome = table.outcome(commit)?;
            table.0.compiled.hide_values_in(&mut outcome.deltas);
            Ok(outcome)
        })
        .await
    }

    /// [`Self::wait`], which gives the version's adjustments instead.
    pub(crate) async fn wait_for_adjustments(&mut self) -> Result<Vec<Adjustment>> {
        self.wait_and_read(|table, commit| {
            let Some(stored) = &commit.adjustments else { return Ok(Vec::new()) };
            let booking = table.booking(commit.header.version, stored)?;
            Ok(table.shown_adjustments(booking.version, booking.deltas))
        })
        .await
    }

    /// Whether it has given all the versions that there were when it began.
    pub(crate) fn is_caught_up(&self) -> bool {
        self.given.version >= self.last
    }

    async fn wait_and_read<T>(&mut self, read: impl FnOnce(&Table, &Commit) -> Result<T>) -> Result<T> {
        let table = &self.table;
        let entry = match &mut self.next_entry {
            Some(entry) => entry,
            empty => empty.insert(self.follower.next().await.map_err(|error| table.log_error(error))?),
        };
        let opened = table.open_entry(entry)?;
        table.check_follows(self.given, &opened.commit)?;
        let commit = table.whole_commit(opened).await?;
        let found = read(table, &commit)?;
        self.given = commit.header.bookmark();
        self.next_entry = None;
        Ok(found)
    }

    /// Where to go on from, after the versions that it has given.
    #[doc(hidden)]
    pub fn bookmark(&self) -> Bookmark {
        self.given
    }
}
