//! The steps of a commit in the engine, each with what it adds to the history. A first try and a replay take the same.

use std::ops::Range;

use retide_core::internal::{Batch, DeltaMode, RefusedTransaction};
use retide_core::{Refusal, Time};

use super::state::State;

impl State {
    pub(super) fn begin(&mut self, version: u64, mode: DeltaMode) {
        self.engine.begin(mode);
        self.spill.begin_commit(&mut self.engine, version);
    }

    /// Applies some records, each alone, and returns those that were refused, in order.
    pub(super) fn process(&mut self, batch: &Batch, records: Range<usize>, latest: Time) -> Vec<(usize, Refusal)> {
        let refusals = self.engine.process(batch, records.clone(), latest);
        self.spill.take_applied(&mut self.engine, batch, records, false);
        refusals
    }

    /// Applies all the records as one transaction, or none.
    pub(super) fn transact(&mut self, batch: &Batch, latest: Time) -> Result<(), RefusedTransaction> {
        self.engine.transact(batch, latest)?;
        self.spill.take_applied(&mut self.engine, batch, 0..batch.len(), true);
        Ok(())
    }

    /// Moves the watermark if the commit asks for that. The engine's commit can then end.
    pub(super) fn finish_records(&mut self, advance: Option<Time>) {
        if let Some(to) = advance {
            self.engine.advance(to);
        }
        if let Some(watermark) = self.engine.watermark().filter(|now| Some(*now) > self.header.watermark) {
            self.spill.history.add_watermark(watermark);
        }
        self.spill.finish_records(&mut self.engine);
    }
}
