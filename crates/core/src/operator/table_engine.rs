//! An operator that is driven a commit at a time. Records are still validated one by one, but a commit has one set of
//! net deltas.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Accepted, Emit, Operator, OperatorOptions, Output, RefusedTransaction};
use crate::batch::{Batch, Layout};
use crate::spilled::{IdDigest, Obsolete, SliceId, SpillSink, SpilledEvent, SpilledId};
use crate::state::State;
use crate::{Config, Delta, Error, Key, Phase, Refusal, Row, Time, outcome};

/// How a commit finds its deltas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeltaMode {
    /// It reports only the rows that became final, as inserts.
    Finals,
    /// It folds each row that its records touch, once before and once after, which suits a few records.
    ByRecord,
    /// It compares all live rows before and after, which suits many records.
    ByComparison,
}

/// The engine of a table, or of a Spark bucket. It can be stored and restored between commits.
///
/// A table also bounds its memory, all between commits. Now and then it calls [`Self::spill`], and stores what it gets.
/// From then on, it prepares each commit in two steps. It looks up the ids that the engine does not hold, and gives it
/// those that it finds with [`Self::load_ids`]. Then it rebuilds the slices that [`Self::find_slices_to_rebuild`] names.
pub struct TableEngine {
    operator: Operator,
    /// What the operator has emitted in this commit.
    output: Output,
    /// The live rows by identity, as of the end of the last commit. They are kept only while commits go by comparison,
    /// which saves folding them twice.
    baseline: Option<Vec<Row>>,
}

impl TableEngine {
    /// An engine that has seen nothing, or one that goes on from a snapshot.
    pub fn new(config: Config, options: OperatorOptions, snapshot: Option<&[u8]>) -> Result<Self, Error> {
        // A table keeps records that are too far ahead as rejects, however many there are.
        let options = OperatorOptions { max_ahead_in_a_row: None, emit: Emit::Final, ..options };
        let operator = Operator::durable(config, options, snapshot)?;
        Ok(Self { operator, output: Output::default(), baseline: None })
    }

    /// Its state between two commits, if it has never spilled. Equal states give equal bytes.
    pub fn snapshot(&self) -> Result<Vec<u8>, Error> {
        self.operator.snapshot(State::snapshot)
    }

    /// What its batches must hold.
    pub fn layout(&self) -> Layout {
        self.operator.layout().clone()
    }

    /// Starts a commit.
    pub fn begin(&mut self, mode: DeltaMode) {
        debug_assert!(self.output.rows.is_empty(), "the last commit was not ended");
        self.operator.begin_commit(mode == DeltaMode::ByRecord);
        self.output.accepted = Accepted::default();
        self.output.retracted_by_filter = 0;
        if mode != DeltaMode::ByComparison {
            self.baseline = None;
        } else if self.baseline.is_none() {
            self.baseline = Some(self.with_live_rows(Vec::new()));
        }
    }

    /// Adds the live rows to `rows`, and sorts them all by identity.
    fn with_live_rows(&mut self, mut rows: Vec<Row>) -> Vec<Row> {
        let has_other_rows = !rows.is_empty();
        self.operator.each_live_row(|row| rows.push(row));
        if has_other_rows {
            rows.sort_by_cached_key(Row::id);
        }
        debug_assert!(rows.is_sorted_by_key(Row::id));
        rows
    }

    /// Applies some records, each alone, and returns those that were refused, in order.
    pub fn process(&mut self, batch: &Batch, records: Range<usize>, latest: Time) -> Vec<(usize, Refusal)> {
        self.operator.process(batch, records, latest, &mut self.output);
        let mut refusals = std::mem::take(&mut self.output.refusals);
        refusals.sort_by_key(|(index, _)| *index);
        refusals
    }

    /// Applies all the records as one transaction, or none. It returns the indexes of those that changed an event.
    pub fn transact(&mut self, batch: &Batch, latest: Time) -> Result<Vec<usize>, RefusedTransaction> {
        self.operator.transact(batch, latest, &mut self.output)
    }

    /// Raises the watermark. A jump in time is then measured from there.
    pub fn advance(&mut self, to: Time) {
        self.operator.advance(to, &mut self.output);
    }

    /// Whether any record that [`Self::process`] took in this commit changed an event, even by failing the filter.
    pub fn has_changed_an_event(&self) -> bool {
        self.output.accepted.applied + self.output.retracted_by_filter > 0
    }

    /// What became of this commit's records since this was last called.
    pub fn take_counts(&mut self) -> Accepted {
        std::mem::take(&mut self.output.accepted)
    }

    /// Ends a commit, and returns its net deltas.
    pub fn end(&mut self) -> Vec<Delta> {
        let mut final_rows = std::mem::take(&mut self.output.rows);
        let Some(before) = self.baseline.take() else {
            let mut deltas = self.operator.end_commit();
            deltas.extend(final_rows.into_iter().map(|row| Delta { before: None, after: Some(row) }));
            outcome::net(&mut deltas);
            return deltas;
        };
        final_rows.reserve(before.len());
        let mut after = self.with_live_rows(final_rows);
        let deltas = difference(before, &after);
        after.retain(|row| row.phase != Phase::Final);
        self.baseline = Some(after);
        deltas
    }

    /// Calls `each` with every row that is not final, by identity.
    pub fn each_live_row(&mut self, each: impl FnMut(Row)) {
        self.operator.each_live_row(each);
    }

    /// The watermark, once there is one.
    pub fn watermark(&self) -> Option<Time> {
        self.operator.watermark()
    }

    /// The source that holds the watermark back.
    pub fn held_by(&self) -> Option<&str> {
        self.operator.held_by()
    }

    /// How many events are not yet forgotten.
    pub fn live_events(&self) -> u64 {
        self.operator.live_events()
    }

    /// About how many items a snapshot would hold.
    pub fn size(&self) -> u64 {
        self.operator.size()
    }
}

/// Spilling.
impl TableEngine {
    /// Hands its events and tombstones to `sink`, and frees them.
    pub fn spill(&mut self, sink: &mut dyn SpillSink) -> Result<(), Error> {
        self.operator.state_mut().spill(sink)
    }

    /// Its state just after [`Self::spill`]. [`Self::new`] takes this as it takes any snapshot.
    pub fn spilled_snapshot(&self) -> Result<Vec<u8>, Error> {
        self.operator.snapshot(State::spilled_snapshot)
    }

    /// What it will never again need of all that it has spilled so far.
    pub fn obsolete(&self) -> Obsolete {
        self.operator.only_shard().state().obsolete()
    }

    /// Whether it holds an event or a tombstone for this id, which is then newer than anything that was spilled.
    pub fn holds_id(&self, digest: IdDigest) -> bool {
        self.operator.only_shard().state().holds_id(digest.into())
    }

    /// Takes back ids that it does not hold, each at most once between two spills.
    ///
    /// It returns the events that are live in it again. Those no longer count among the stored events of their slices.
    /// After an error, the engine is of no more use.
    pub fn load_ids(&mut self, ids: Vec<SpilledId>) -> Result<Vec<(Key, SpilledEvent)>, Error> {
        self.operator.state_mut().load_ids(ids)
    }

    /// Adds to `slices` those that must be rebuilt before these records are processed. Their ids must be loaded.
    pub fn find_slices_to_rebuild(&mut self, batch: &Batch, records: Range<usize>, slices: &mut BTreeSet<SliceId>) {
        self.operator.state_mut().find_slices_to_rebuild(batch, records, slices);
    }

    /// Starts to rebuild a slice, and returns how many stored events it has.
    pub fn clear_slice(&mut self, slice: &SliceId) -> u64 {
        self.operator.state_mut().clear_slice(slice)
    }

    /// Gives a slice that is being rebuilt its next stored events, in time order.
    /// After an error, the engine is of no more use.
    pub fn add_to_slice(&mut self, slice: &SliceId, events: &[SpilledEvent]) -> Result<(), Error> {
        self.operator.state_mut().add_to_slice(slice, events)
    }
}

/// The net deltas between two lists of rows that are both sorted by identity: first the deletes, then the upserts.
fn difference(before: Vec<Row>, after: &[Row]) -> Vec<Delta> {
    let mut deletes = Vec::new();
    let mut upserts = Vec::with_capacity(after.len());
    let mut before = before.into_iter().peekable();
    for row in after {
        while let Some(gone) = before.next_if(|old| old.identity() < row.identity()) {
            deletes.push(Delta { before: Some(gone), after: None });
        }
        let old = before.next_if(|old| old.identity() == row.identity());
        if old.as_ref() != Some(row) {
            upserts.push(Delta { before: old, after: Some(row.clone()) });
        }
    }
    deletes.extend(before.map(|gone| Delta { before: Some(gone), after: None }));
    upserts.splice(0..0, deletes);
    upserts
}
