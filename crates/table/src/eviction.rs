//! Recovers a table whose blocks Redis has evicted. Until they are cleared, the store refuses to read or write them.

use crate::format::v1::keys::RESTORING;
use crate::{Error, Result, Table};

impl Table {
    /// If some of the blocks were evicted, deletes the rest, so that a repair can write them all again from the log.
    pub(crate) async fn clear_evicted_blocks(&self) -> Result<()> {
        let records = &self.0.block_store.records;
        match records.get(RESTORING).await {
            Err(error) if error.code() == "evicted" => {}
            result => return Ok(result.map(drop)?),
        }
        // Clearing the blocks also clears the evidence of their loss, so the log must first be shown to be whole.
        match self.read_whole_log().await {
            Err(error) if matches!(error.code(), "evicted" | "trimmed") => Err(beyond_repair(self.name())),
            Err(error) => Err(error),
            Ok(()) => Ok(records.delete(&[], None).await?),
        }
    }

    async fn read_whole_log(&self) -> Result<()> {
        let mut commits = self.commits(0, self.version().await?);
        while commits.next().await?.is_some() {}
        Ok(())
    }
}

pub(crate) fn beyond_repair(table: &str) -> Error {
    let cause = format!("Redis has evicted part of table {table:?}, and what is left of its log cannot rebuild it");
    Error::new("evicted", format!("{cause}; set maxmemory-policy to noeviction, and restore it from a backup"))
}
