//! Adjustments as they are stored: those that checkpoints have flushed, and then those of the commits since.

use std::collections::VecDeque;

use retide_core::{Delta, Time};
use retide_store::Record;

use crate::block_store::KeyRange;
use crate::format::envelope::Fault;
use crate::format::v1::keys;
use crate::format::v2::adjustments::{ADJUSTMENTS, AdjustmentBlock, StoredAdjustments};
use crate::log::Commits;
use crate::{Result, Table};

/// Most blocks have one small adjustment, and a few have 4 MiB.
const FETCHED_BLOCKS: usize = 64;

/// What one version did to the events of final rows. The rows still have their hidden values.
#[derive(PartialEq, Eq)]
pub(crate) struct Booking {
    pub version: u64,
    pub watermark_before: Option<Time>,
    pub deltas: Vec<Delta>,
}

/// The versions that booked adjustments, in order.
pub(crate) struct Bookings {
    table: Table,
    /// The blocks that are left, and before those the ones that have been fetched.
    blocks: KeyRange,
    fetched: VecDeque<Record>,
    tail: Commits,
}

impl Table {
    /// The bookings after one version, through another that exists.
    pub(crate) async fn bookings(&self, after: u64, through: u64) -> Result<Bookings> {
        let store = &self.0.block_store;
        let flushed = store.last_checkpoint().await?.min(through);
        let [from, until] = [after.min(flushed), flushed].map(|version| store.key_after(ADJUSTMENTS, &[version]));
        let tail = self.commits(flushed.max(after), through);
        Ok(Bookings { table: self.clone(), blocks: KeyRange { from, until }, fetched: VecDeque::new(), tail })
    }

    pub(crate) fn booking(&self, version: u64, stored: &StoredAdjustments) -> Result<Booking> {
        let deltas = stored.deltas().ok_or_else(|| self.malformed(version))?;
        Ok(Booking { version, watermark_before: stored.watermark_before, deltas })
    }
}

impl Bookings {
    pub async fn next(&mut self) -> Result<Option<Booking>> {
        if let Some(booking) = self.next_flushed().await? {
            return Ok(Some(booking));
        }
        while let Some(commit) = self.tail.next().await? {
            if let Some(stored) = &commit.adjustments {
                return self.table.booking(commit.header.version, stored).map(Some);
            }
        }
        // The blocks also run out if the table is dropped meanwhile, and that must be an error.
        self.table.info().await?;
        Ok(None)
    }

    async fn next_flushed(&mut self) -> Result<Option<Booking>> {
        let store = &self.table.0.block_store;
        let mut bytes = Vec::new();
        for number in 0.. {
            if self.fetched.is_empty() {
                self.fetched = store.next_page(&mut self.blocks, FETCHED_BLOCKS).await?.into();
            }
            let Some(block) = self.fetched.pop_front() else { break };
            let damaged = || store.error(Fault::Damaged, &block.0);
            let AdjustmentBlock { bytes: part, is_last } = store.open(&block)?;
            if keys::number(&block.0, 1) != number {
                return Err(damaged());
            }
            bytes.extend_from_slice(&part);
            if is_last {
                let stored = postcard::from_bytes(&bytes).map_err(|_| damaged())?;
                return self.table.booking(keys::number(&block.0, 0), &stored).map(Some);
            }
        }
        if bytes.is_empty() { Ok(None) } else { Err(store.error(Fault::Damaged, &self.blocks.from)) }
    }
}
