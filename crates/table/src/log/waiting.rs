//! Small entries that are appended together, so that they share a trip to the store.

use crate::format::SealedEntry;
use crate::{Result, Table};

/// Together they have at most about this many bytes, and are at most this many.
const MAX_BYTES: usize = 4 << 20;
const MAX_ENTRIES: usize = 1000;

#[derive(Default)]
pub(crate) struct WaitingEntries {
    entries: Vec<Vec<u8>>,
    bytes: usize,
    /// The version of the last.
    version: u64,
}

impl WaitingEntries {
    pub fn can_take(&self, entry: &SealedEntry) -> bool {
        entry.overflow.is_none() && self.bytes + entry.bytes.len() < MAX_BYTES && self.entries.len() < MAX_ENTRIES
    }

    pub fn push(&mut self, entry: SealedEntry) {
        debug_assert!(self.can_take(&entry));
        self.bytes += entry.bytes.len();
        self.version = entry.version;
        self.entries.push(entry.bytes);
    }

    pub async fn append_to(&mut self, table: &Table) -> Result<()> {
        let Self { entries, version, .. } = std::mem::take(self);
        if !entries.is_empty() {
            let after = version - entries.len() as u64;
            table.0.topic.append_after(after, &entries).await.map_err(|error| table.log_error(error))?;
        }
        Ok(())
    }
}
