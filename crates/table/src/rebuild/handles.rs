//! What becomes of the handles of a table that is rebuilt.
//!
//! Such a handle finds out when it reads the seal, as each write and each read of the last version does. What it says
//! of rows would then be out of date, so it fails with `rebuilt`. Records mean the same to either table, so posts and
//! ingests go on into the **successor**. A handle that is opened under the old table's new name reads it as ever.

use crate::catalog::Catalog;
use crate::commit::Commit;
use crate::format::v2::lineage::{SEAL, Seal};
use crate::format::v2::positions;
use crate::{Error, Result, Table};

/// The code of the error for a write to a sealed table.
pub(crate) const READ_ONLY: &str = "read-only";

impl Table {
    fn seal_in(&self, commit: &Commit) -> Result<Option<Seal>> {
        let Some(value) = commit.metadata_under(&SEAL) else { return Ok(None) };
        let ((), seal) = positions::decode(value).map_err(|fault| self.entry_fault(commit.header.version, fault))?;
        Ok(seal)
    }

    /// The seal, if this is the old table that a rebuild kept.
    pub(crate) async fn seal(&self) -> Result<Option<Seal>> {
        self.seal_in(&self.entry_at(self.version().await?).await?.commit)
    }

    /// Fails with `rebuilt` if the commit gave this handle's name to another table.
    pub(crate) fn check_seal(&self, commit: &Commit) -> Result<()> {
        match self.seal_in(commit)? {
            Some(seal) if seal.name == self.name() => Err(self.rebuilt()),
            _ => Ok(()),
        }
    }

    /// The same check, for a call that may not read the end of the log.
    pub(crate) async fn check_not_rebuilt(&self) -> Result<()> {
        let catalog = Catalog::load(&self.0.store).await?;
        let home = catalog.names.homes.get(self.name());
        if home.is_some_and(|home| home.topic != self.0.topic.name()) { Err(self.rebuilt()) } else { Ok(()) }
    }

    /// For the server: whether the handle's table has been dropped or rebuilt.
    #[doc(hidden)]
    pub async fn is_stale(&self) -> Result<bool> {
        match self.check_not_rebuilt().await.and(self.version().await) {
            Err(error) if matches!(error.code(), "rebuilt" | "dropped") => Ok(true),
            result => result.map(|_| false),
        }
    }

    pub(crate) fn rebuilt(&self) -> Error {
        let remedy = "open it again, and read it from the start";
        Error::new("rebuilt", format!("table {:?} was rebuilt, or had a key erased; {remedy}", self.name()))
    }

    pub(crate) fn read_only(&self) -> Error {
        let cause = format!("table {:?} is the old table that a rebuild kept, and cannot be changed", self.name());
        Error::new(READ_ONLY, format!("{cause}; a table that is restored from a backup of it can"))
    }

    /// The error for a bookmark of this version that is not of this table's history.
    pub(crate) async fn lost_history(&self, version: u64) -> Result<Error> {
        let catalog = Catalog::load(&self.0.store).await?;
        let rebuilt = catalog.names.homes.get(self.name()).and_then(|home| home.rebuilt);
        let is_of_old_table = rebuilt.is_some_and(|(id, seal)| id == self.0.block_store.topic_id && version < seal);
        Ok(if is_of_old_table { self.rebuilt() } else { self.rolled_back(version) })
    }

    /// For the server and the command: the last table that this handle knows to have had its name.
    #[doc(hidden)]
    #[must_use]
    pub fn newest(&self) -> Table {
        let mut table = self;
        while let Some(successor) = table.0.successor.get() {
            table = successor;
        }
        table.clone()
    }

    /// Looks for a table that has taken its place, and says whether there is one.
    #[doc(hidden)]
    pub async fn find_successor(&self) -> Result<bool> {
        if self.0.successor.get().is_none() {
            let found = match Self::open(&self.0.store, self.name()).await {
                Err(error) if matches!(error.code(), "not-found" | "restoring") => return Ok(false),
                opened => opened?,
            };
            let is_same_table = found.0.compiled.definition.uid == self.0.compiled.definition.uid;
            if !is_same_table || found.0.topic.name() == self.0.topic.name() {
                return Ok(false);
            }
            self.0.successor.get_or_init(|| found);
        }
        Ok(true)
    }

    /// Runs `work` on the table, and again on its successor if it turns out to have been rebuilt.
    pub(crate) async fn through_rebuilds<T, F>(&self, work: impl Fn(Table) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        loop {
            let table = self.newest();
            let error = match work(table.clone()).await {
                // The old table may have been dropped before this handle was next used.
                Err(error) if matches!(error.code(), "rebuilt" | "dropped") => error,
                result => return result,
            };
            if !Box::pin(table.find_successor()).await? {
                return Err(error);
            }
        }
    }
}
