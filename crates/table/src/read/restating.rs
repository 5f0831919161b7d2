//! Lays adjustments over the final rows that they are for.

use std::collections::VecDeque;

use retide_core::Row;

use super::adjustments::{Adjustment, NetAdjustments};
use super::rows::StoredRows;
use crate::Result;

/// Stored rows, in which those that have adjustments are as their events give them after those.
pub(super) struct RestatedRows {
    stored: StoredRows,
    /// One for each adjusted row that has not been passed yet, in the order of the rows.
    adjustments: VecDeque<Adjustment>,
}

impl RestatedRows {
    pub fn new(stored: StoredRows, adjustments: NetAdjustments) -> Self {
        Self { stored, adjustments: adjustments.into_values().collect() }
    }

    pub fn version(&self) -> u64 {
        self.stored.version()
    }

    /// Some rows, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>> {
        while let Some(stored) = self.stored.next_page().await? {
            let rows = if self.adjustments.is_empty() { stored } else { self.restate(stored) };
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        let rest: Vec<Row> = self.adjustments.drain(..).filter_map(|adjustment| adjustment.after).collect();
        Ok(Some(rest).filter(|rows| !rows.is_empty()))
    }

    fn restate(&mut self, stored: Vec<Row>) -> Vec<Row> {
        let mut rows = Vec::with_capacity(stored.len());
        for row in stored {
            let mut is_adjusted = false;
            let is_reached =
                |Adjustment { id, .. }: &mut Adjustment| (id.end, &id.key, id.start) <= (row.end, &row.key, row.start);
            while let Some(Adjustment { id, after, .. }) = self.adjustments.pop_front_if(is_reached) {
                is_adjusted = id == row.id();
                rows.extend(after);
            }
            if !is_adjusted {
                rows.push(row);
            }
        }
        rows
    }
}
