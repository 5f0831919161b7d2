//! What was refused.

use crate::shelf::{Image, REJECTS};
use crate::table::Commits;
use crate::{Reject, Result, Table};

/// A table's rejects, in order, a page at a time.
pub struct Rejects {
    table: Table,
    after: u64,
    /// The keys of the blocks that are left.
    blocks: (Vec<u8>, Vec<u8>),
    tail: Commits,
}

impl Table {
    /// The rejects of the versions after one.
    pub async fn rejects(&self, after: u64) -> Result<Rejects> {
        let shelf = &self.0.shelf;
        let (filed, last) = (shelf.versions(Image::Rows).await?.first().copied().unwrap_or(0), self.version().await?);
        let blocks = (shelf.key_after(REJECTS, &[after]), shelf.key_after(REJECTS, &[filed]));
        Ok(Rejects { table: self.clone(), after, blocks, tail: self.commits(filed.max(after), last) })
    }
}

impl Rejects {
    /// Some rejects, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Reject>>> {
        let (shelf, mut page) = (&self.table.0.shelf, Vec::<Reject>::new());
        while page.is_empty() {
            page = match shelf.page(&mut self.blocks.0, &self.blocks.1, 1).await?.pop() {
                Some(block) => shelf.open(&block)?,
                None => match self.tail.next().await? {
                    Some(commit) => commit.rejects,
                    // The blocks also run out if the table is dropped meanwhile.
                    None => return self.table.info().await.map(|_| None),
                },
            };
            page.retain(|reject| reject.version > self.after);
        }
        Ok(Some(page))
    }
}
