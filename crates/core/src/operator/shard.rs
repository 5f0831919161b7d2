//! One share of an operator's keys.

use super::options::Emit;
use super::output::{AppliedRecord, Output, RefusedTransaction};
use crate::batch::{Batch, ID_OF_NO_EVENT, Op};
use crate::edit::Effect;
use crate::routing::Routing;
use crate::state::{KeyLookups, State};
use crate::{Delta, Error, Outcome, Reason, Refusal, Time, outcome};

/// Runs the records of some keys through the state machine, and forgets events as the watermark passes them.
pub struct Shard {
    state: State,
    emit: Emit,
    /// The last version of its changelog.
    version: u64,
    /// How many of its records of the current routing are done. It is 0 unless the shard has paused.
    records_done: usize,
    /// How many records have come since most of its slots became unused.
    records_while_wasteful: usize,
    /// The deltas that are not yet in a version of the changelog, or in a commit.
    deltas: Vec<Delta>,
}

impl Shard {
    pub(super) fn new(state: State, emit: Emit) -> Self {
        Self { state, emit, version: 0, records_done: 0, records_while_wasteful: 0, deltas: Vec::new() }
    }

    /// One shard with the keys of all these, for when an event moves from one to another.
    /// They must all have finished the same routings.
    pub fn merge(shards: Vec<Self>) -> Result<Self, Error> {
        debug_assert!(shards.iter().all(|shard| shard.records_done == 0 && shard.emit == Emit::Final));
        let state = State::merge(shards.into_iter().map(|shard| shard.state))?;
        Ok(Self::new(state, Emit::Final))
    }

    pub(super) fn state(&self) -> &State {
        &self.state
    }

    pub(super) fn state_mut(&mut self) -> &mut State {
        &mut self.state
    }

    /// Starts a commit, which either emits final rows or keeps its deltas for [`Self::end_commit`].
    pub(super) fn begin_commit(&mut self, keeps_deltas: bool) {
        debug_assert!(self.records_done == 0 && self.deltas.is_empty(), "the last commit was not ended");
        self.emit = if keeps_deltas { Emit::Changes } else { Emit::Final };
        self.state.defer_after_images(keeps_deltas);
    }

    /// Returns the deltas that the commit has kept. They are not yet netted.
    pub(super) fn end_commit(&mut self) -> Vec<Delta> {
        self.state.push_after_images(&mut self.deltas);
        std::mem::take(&mut self.deltas)
    }

    /// Every final row that ends by this time has been emitted.
    pub fn emitted_through(&self) -> Time {
        self.state.emitted_through()
    }

    /// Processes its records of a batch, each as a transaction of its own.
    ///
    /// After about `budget` rows or deltas it pauses and returns false. It must then get the same routing again.
    pub fn process(&mut self, batch: &Batch, routing: &Routing, output: &mut Output, budget: usize) -> bool {
        let records = routing.records_of(self.state.config().shard.index as usize);
        let is_done = match self.emit {
            Emit::Final => self.process_for_rows(batch, routing, records, output, budget),
            Emit::Triggered | Emit::Changes => self.process_for_deltas(batch, routing, records, output, budget),
        };
        if is_done {
            self.records_done = 0;
            self.free_memory(records.len());
        }
        is_done
    }

    fn free_memory(&mut self, records: usize) {
        self.state.collect_idle_keys(records);
        if self.state.config().tuning.always_compacts {
            self.state.compact();
            return;
        }
        // Memory that fills again soon, as it does between tumbling windows, is not worth giving back.
        match self.state.wasted_slots() {
            Some(slots) if self.records_while_wasteful > 4 * slots => self.state.compact(),
            Some(_) => self.records_while_wasteful += records,
            None => self.records_while_wasteful = 0,
        }
    }

    /// A change that is on time neither touches a final row nor depends on one. So final rows are emitted in bulk
    /// after the last record, unless a record is late or the dates of tombstones need each step of the watermark.
    fn process_for_rows(
        &mut self,
        batch: &Batch,
        routing: &Routing,
        records: &[u32],
        output: &mut Output,
        budget: usize,
    ) -> bool {
        if !self.state.resume_emission(&mut output.rows, budget) {
            return false;
        }
        let mut lookups = KeyLookups::default();
        loop {
            let taken = self.state.put_on_time(batch, routing, &records[self.records_done..], &mut lookups);
            if let Some(applied) = &mut output.applied {
                let indexes = records[self.records_done..][..taken].iter().map(|&index| index as usize);
                applied.extend(indexes.map(|index| AppliedRecord {
                    index,
                    watermark: routing.watermark_before(index),
                    is_spilled: self.state.puts_into_slices(),
                    displaced: None,
                }));
            }
            self.records_done += taken;
            output.accepted.applied += taken as u64;
            let Some(&index) = records.get(self.records_done) else {
                return self.state.emit_final_rows(routing.last_watermark(), &mut output.rows, budget);
            };

            let index = index as usize;
            let watermark = routing.watermark_before(index);
            let can_precede =
                batch.rename_before(index).is_none() && self.state.can_precede_emission(&batch.edit(index), watermark);
            if !can_precede && !self.state.emit_final_rows(watermark, &mut output.rows, budget) {
                return false;
            }
            self.process_record(batch, index, watermark, output);
            self.records_done += 1;
        }
    }

    fn process_for_deltas(
        &mut self,
        batch: &Batch,
        routing: &Routing,
        records: &[u32],
        output: &mut Output,
        budget: usize,
    ) -> bool {
        let mut deltas = 0;
        for &index in &records[self.records_done..] {
            if deltas >= budget {
                return false;
            }
            self.process_record(batch, index as usize, routing.watermark_before(index as usize), output);
            deltas += self.publish(routing.watermark_before(index as usize + 1), output);
            self.records_done += 1;
        }
        self.publish(routing.last_watermark(), output);
        true
    }

    /// The slow path, which takes any record.
    #[inline(never)]
    fn process_record(&mut self, batch: &Batch, index: usize, watermark: Time, output: &mut Output) {
        if batch.is(index, Op::Rename) {
            // It is applied together with the record after it.
            return;
        }
        self.observe_if_erased(batch, index);
        let result = match &mut output.applied {
            None => self.apply_record(batch, index),
            Some(applied) => self.apply_and_list(batch, index, watermark, applied),
        };
        let is_filtered = batch.records[index].op.is_filtered();
        match result {
            Ok(_) if is_filtered => output.accepted.filtered += 1,
            Ok(effect) => output.accepted.count(effect),
            // A record that fails the filter usually has no earlier event to retract, and that is no mistake.
            Err(refusal) if is_filtered && matches!(refusal.reason(), Reason::UnknownId | Reason::AppendOnly) => {
                output.accepted.filtered += 1;
            }
            Err(refusal) => output.refusals.push((index, refusal)),
        }
    }

    fn observe_if_erased(&mut self, batch: &Batch, index: usize) {
        if batch.is(index, Op::Erased { timed: true }) {
            self.state.observe_erased(batch.records[index].time);
        }
    }

    /// [`Self::apply_record`], which also lists the record, and any rename before it, if they change an event.
    #[inline(never)]
    fn apply_and_list(
        &mut self,
        batch: &Batch,
        index: usize,
        watermark: Time,
        applied: &mut Vec<AppliedRecord>,
    ) -> Result<Effect, Refusal> {
        let listed_before = applied.len();
        for index in batch.rename_before(index).into_iter().chain([index]) {
            applied.extend(self.state.predict(&batch.edit(index), index, watermark));
        }
        self.apply_record(batch, index).inspect_err(|_| applied.truncate(listed_before))
    }

    #[inline(always)]
    fn apply_record(&mut self, batch: &Batch, index: usize) -> Result<Effect, Refusal> {
        let edit = batch.edit(index);
        let deltas = (self.emit != Emit::Final).then_some(&mut self.deltas);
        let effects = match batch.rename_before(index) {
            None if deltas.is_none() => return self.state.apply(&edit),
            None => self.state.transact(&[edit], deltas)?,
            Some(rename) => {
                let mut edits = vec![batch.edit(rename), edit];
                // An id that was never seen has nothing to retract, and must not get the other edit refused.
                edits.retain(|edit| edit.put.is_some() || self.state.can_remove(edit));
                self.state.transact(&edits, deltas)?
            }
        };
        if effects.contains(&Effect::Applied) {
            return Ok(Effect::Applied);
        }
        Ok(effects.last().copied().unwrap_or(Effect::Unchanged))
    }

    /// Applies all the records of a batch as one transaction, whose ids must all differ.
    pub(super) fn transact(&mut self, batch: &Batch, output: &mut Output) -> Result<(), RefusedTransaction> {
        for index in 0..batch.len() {
            self.observe_if_erased(batch, index);
        }
        let is_explicit = |index: usize| matches!(batch.records[index].op, Op::Put | Op::Remove);
        // A filtered record or a rename retracts an id only if there is something to retract.
        let retracts = |index: usize| batch.id(index) != ID_OF_NO_EVENT && self.state.can_remove(&batch.edit(index));
        let indexes: Vec<usize> = (0..batch.len()).filter(|&index| is_explicit(index) || retracts(index)).collect();
        let edits: Vec<_> = indexes.iter().map(|&index| batch.edit(index)).collect();
        let mut predicted = Vec::new();
        if output.applied.is_some() {
            let watermark = self.state.watermark().unwrap_or(Time::MIN);
            predicted.extend(
                edits.iter().zip(&indexes).filter_map(|(edit, &index)| self.state.predict(edit, index, watermark)),
            );
        }
        let deltas = (self.emit != Emit::Final).then_some(&mut self.deltas);
        let effects = self.state.transact(&edits, deltas).map_err(|refusal| {
            let culprit = (0..batch.len()).find(|&index| Some(batch.id(index)) == refusal.id());
            RefusedTransaction { culprit, refusal }
        })?;

        if let Some(applied) = &mut output.applied {
            applied.append(&mut predicted);
        }
        for (index, effect) in indexes.into_iter().zip(effects) {
            if is_explicit(index) {
                output.accepted.count(effect);
            }
        }
        let filtered = batch.records.iter().filter(|record| record.op.is_filtered());
        output.accepted.filtered += filtered.count() as u64;
        Ok(())
    }

    /// Raises the watermark, and emits the net deltas since the last version as a new version. It returns their
    /// number. A version with no deltas is emitted only to end a changelog. A commit has no versions.
    fn publish(&mut self, watermark: Time, output: &mut Output) -> usize {
        let moves = watermark > self.state.watermark().unwrap_or(Time::MIN);
        if moves {
            // At the end of the input, everything is about to be dropped anyway.
            let forget = watermark != Time::MAX;
            self.state.advance_with_deltas(watermark, forget, &mut self.deltas);
        }
        if self.state.defers_after_images() {
            return 0;
        }
        let ends_changelog = moves && watermark == Time::MAX && self.version > 0;
        if self.deltas.is_empty() && !ends_changelog {
            return 0;
        }
        outcome::net(&mut self.deltas);
        let mut outcome = Outcome::new(self.version + 1, self.state.watermark(), std::mem::take(&mut self.deltas));
        if self.emit == Emit::Triggered {
            outcome = outcome.triggered();
        }
        let deltas = outcome.deltas.len();
        if deltas > 0 || ends_changelog {
            self.version += 1;
            output.outcomes.push(outcome);
        }
        deltas
    }
}
