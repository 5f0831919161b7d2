//! What was refused: the rejects that checkpoints have flushed, and then those of the commits since.

use crate::block_store::KeyRange;
use crate::format::v1::{self, keys::REJECTS};
use crate::log::Commits;
use crate::{Reject, Result, Table};

/// A table's rejects, in order, a page at a time.
pub struct Rejects {
    table: Table,
    after: u64,
    blocks: KeyRange,
    tail: Commits,
}

impl Table {
    /// The rejects of the versions after one.
    pub async fn rejects(&self, after: u64) -> Result<Rejects> {
        let store = &self.0.block_store;
        let checkpoint = store.last_checkpoint().await?;
        let last = self.version().await?;
        // Any other read meets the seal of a rebuild by itself.
        if after >= last {
            self.check_not_rebuilt().await?;
        }
        let blocks =
            KeyRange { from: store.key_after(REJECTS, &[after]), until: store.key_after(REJECTS, &[checkpoint]) };
        Ok(Rejects { table: self.clone(), after, blocks, tail: self.commits(checkpoint.max(after), last) })
    }
}

impl Rejects {
    /// Some rejects, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Reject>>> {
        let store = &self.table.0.block_store;
        loop {
            let mut page: Vec<Reject> = if let Some(block) = store.next_page(&mut self.blocks, 1).await?.pop() {
                store.open::<Vec<v1::Reject>>(&block)?.into_iter().map(Into::into).collect()
            } else if let Some(commit) = self.tail.next().await? {
                commit.rejects
            } else {
                // The blocks also run out if the table is dropped meanwhile, and that must be an error.
                self.table.info().await?;
                return Ok(None);
            };
            page.retain(|reject| reject.version > self.after);
            if !page.is_empty() {
                return Ok(Some(page));
            }
        }
    }
}
