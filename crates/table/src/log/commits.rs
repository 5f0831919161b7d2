//! Reads commits in order, and checks that each follows the one before.

use std::collections::VecDeque;

use retide_store::log::Entry;

use super::Bookmark;
use crate::commit::{Commit, CommitHeader};
use crate::format::OpenedEntry;
use crate::{Result, Table};

/// The most entries that are asked for at a time.
const PAGE: u64 = 1024;

pub(crate) struct Commits {
    table: Table,
    /// The last entry that was fetched, and the last that is wanted.
    fetched_through: u64,
    through: u64,
    ready: VecDeque<Entry>,
    /// The last commit that was passed, and the size of its entry if that was read.
    last: Bookmark,
    last_entry_bytes: usize,
}

impl Table {
    /// The commits after a version, and through another.
    pub(crate) fn commits(&self, after: u64, through: u64) -> Commits {
        let last = Bookmark::unchecked(after);
        Commits {
            table: self.clone(),
            fetched_through: after,
            through,
            ready: VecDeque::new(),
            last,
            last_entry_bytes: 0,
        }
    }

    /// The commits after the one with this header. Reading them fails with `rolled-back` if the log has another commit
    /// in its place, even if there are none after it.
    pub(crate) fn commits_after(&self, header: &CommitHeader, through: u64) -> Commits {
        let mut commits = self.commits(header.version, through);
        commits.last = header.bookmark();
        // The next entry names the digest. Unless there is sure to be one, the header's own entry is read as well.
        let has_next = header.version < through && through < u64::MAX;
        if !has_next {
            commits.fetched_through = header.version.saturating_sub(1);
        }
        commits
    }

    /// The entry of a version, without its overflow.
    pub(crate) async fn entry_at(&self, version: u64) -> Result<OpenedEntry> {
        let found = self.commits(version.saturating_sub(1), version).next_entry().await?;
        found.map(|(_, opened)| opened).ok_or_else(|| self.malformed(version))
    }
}

impl Commits {
    async fn fetch(&mut self) -> Result<()> {
        while self.ready.is_empty() && self.fetched_through < self.through {
            let is_rereading = self.fetched_through < self.last.version;
            let limit = (self.through - self.fetched_through).min(PAGE) as usize;
            let (page, last_in_log) = match self.table.0.topic.read_some_with_end(self.fetched_through, limit).await {
                Ok(page) => page,
                Err(error) if is_rereading && error.code() == "trimmed" => {
                    self.fetched_through += 1;
                    continue;
                }
                Err(error) if is_rereading && error.code() == "beyond-end" => (Vec::new(), 0),
                Err(error) => return Err(self.table.log_error(error)),
            };
            if is_rereading {
                self.check_reread(page.first())?;
            }
            self.fetched_through += page.len() as u64;
            self.ready = page.into_iter().skip(usize::from(is_rereading)).collect();
            if self.fetched_through >= last_in_log {
                break;
            }
        }
        Ok(())
    }

    /// Checks that the log still has the commit that the reader starts after.
    fn check_reread(&mut self, entry: Option<&Entry>) -> Result<()> {
        let Some(entry) = entry else { return Err(self.table.rolled_back(self.last.version)) };
        let header = self.table.open_entry(entry)?.commit.header;
        if self.last.contradicts(header.digest) {
            return Err(self.table.rolled_back(self.last.version));
        }
        self.pass(&header);
        Ok(())
    }

    fn pass(&mut self, header: &CommitHeader) {
        self.last = header.bookmark();
        self.last_entry_bytes = header.entry_bytes;
    }

    /// The next entry, both as it is stored and opened, without its overflow.
    pub async fn next_entry(&mut self) -> Result<Option<(Entry, OpenedEntry)>> {
        self.fetch().await?;
        let Some(entry) = self.ready.pop_front() else { return Ok(None) };
        let opened = self.table.open_entry(&entry)?;
        self.table.check_follows(self.last, &opened.commit)?;
        self.pass(&opened.commit.header);
        Ok(Some((entry, opened)))
    }

    pub async fn next(&mut self) -> Result<Option<Commit>> {
        let Some((_, opened)) = self.next_entry().await? else { return Ok(None) };
        self.table.whole_commit(opened).await.map(Some)
    }

    /// Fills in the digest and the entry's size in the header of the last commit that was passed. A header that came
    /// from a snapshot may lack them.
    pub fn complete(&self, header: &mut CommitHeader) {
        debug_assert_eq!(header.version, self.last.version);
        header.digest = self.last.digest;
        header.entry_bytes = self.last_entry_bytes;
    }
}
