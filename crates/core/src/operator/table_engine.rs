//! An operator that is driven a commit at a time. Records are still validated one by one, but a commit has one set of
//! net deltas.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Accepted, AppliedRecord, Emit, Operator, OperatorOptions, Output, RefusedTransaction, join_snapshot};
use crate::batch::{Batch, Layout};
use crate::spilled::{IdDigest, Obsolete, SliceId, SpillSink, SpilledEvent, SpilledId};
use crate::state::State;
use crate::window::Schedule;
use crate::{Config, Delta, Error, Key, Refusal, Row, Time, outcome};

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

/// The events of a key that have a bearing on its rows that hold some time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Neighbourhood {
    /// Those within these times.
    Times(Range<Time>),
    /// Those that reach the time through a chain of events, each less than this gap from the next.
    Chain(Time),
}

/// The engine of a table, or of a Spark bucket. It can be stored and restored between commits.
///
/// A table also bounds its memory. Now and then it calls [`Self::spill`], and stores what it gets.
/// From then on, it prepares each commit in two steps. It looks up the ids that the engine does not hold, and gives it
/// those that it finds with [`Self::load_ids`]. Then it rebuilds the slices that [`Self::find_slices_to_rebuild`]
/// names, and loads the samples that [`Self::find_samples_to_load`] names.
pub struct TableEngine {
    operator: Operator,
    /// What the operator has emitted in this commit.
    output: Output,
    /// The live rows by identity, as of the end of the last commit. They are kept only while commits go by comparison,
    /// which saves folding them twice.
    baseline: Option<Vec<Row>>,
    /// The emptied buffer of the previous baseline, which the next one reuses.
    spare_rows: Vec<Row>,
    /// The adjustments of the commit that ended last.
    adjustments: Vec<Delta>,
}

impl TableEngine {
    /// An engine that has seen nothing, or one that goes on from a snapshot.
    pub fn new(config: Config, options: OperatorOptions, snapshot: Option<&[u8]>) -> Result<Self, Error> {
        // A table keeps records that are too far ahead as rejects, however many there are.
        let options = OperatorOptions { max_ahead_in_a_row: None, emit: Emit::Final, ..options };
        let operator = Operator::durable(config, options, snapshot)?;
        Ok(Self {
            operator,
            output: Output::default(),
            baseline: None,
            spare_rows: Vec::new(),
            adjustments: Vec::new(),
        })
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
        if mode != DeltaMode::ByComparison {
            self.baseline = None;
            self.spare_rows = Vec::new();
        } else if self.baseline.is_none() {
            let rows = self.baseline.insert(Vec::new());
            self.operator.each_live_row(|row| rows.push(row));
        }
    }

    /// Applies some records, each alone, and returns those that were refused, in order.
    pub fn process(&mut self, batch: &Batch, records: Range<usize>, latest: Time) -> Vec<(usize, Refusal)> {
        self.operator.process(batch, records, latest, &mut self.output);
        let mut refusals = std::mem::take(&mut self.output.refusals);
        refusals.sort_by_key(|(index, _)| *index);
        refusals
    }

    /// Applies all the records as one transaction, or none.
    pub fn transact(&mut self, batch: &Batch, latest: Time) -> Result<(), RefusedTransaction> {
        self.operator.transact(batch, latest, &mut self.output)
    }

    /// Raises the watermark. A jump in time is then measured from there.
    pub fn advance(&mut self, to: Time) {
        self.operator.advance(to, &mut self.output);
    }

    /// From now on, lists the records that change an event, for [`Self::take_applied`].
    pub fn list_applied_records(&mut self) {
        self.output.applied.get_or_insert_default();
    }

    /// The records that have changed an event since this was last called, in order.
    pub fn take_applied(&mut self) -> impl Iterator<Item = AppliedRecord> {
        self.output.applied.iter_mut().flat_map(|applied| applied.drain(..))
    }

    /// Which of a key's events have a bearing on its rows that hold `time`.
    pub fn neighbourhood(&self, key: &Key, time: Time) -> Neighbourhood {
        self.operator.only_shard().state().neighbourhood(key, time)
    }

    /// The watermark that makes a row with this end final.
    pub fn closing_watermark(&self, end: Time) -> Time {
        end.saturating_add_unsigned(self.operator.only_shard().state().config().settings.lateness)
    }

    /// What became of this commit's records since this was last called.
    pub fn take_counts(&mut self) -> Accepted {
        std::mem::take(&mut self.output.accepted)
    }

    /// Ends a commit, and returns its net deltas.
    pub fn end(&mut self) -> Vec<Delta> {
        let (mut deltas, mut upserts) = (Vec::new(), Vec::new());
        self.end_with(&mut |before, after| {
            let group = if after.is_some() { &mut upserts } else { &mut deltas };
            group.push(Delta { before: before.cloned(), after: after.cloned() });
        });
        deltas.append(&mut upserts);
        deltas
    }

    /// Ends a commit, and calls `each` with the before-image and the after-image of each net delta. The deletes come in
    /// order, and so do the upserts, but the two may be mixed.
    pub fn end_with(&mut self, each: &mut EachDelta<'_>) {
        self.adjustments = self.operator.state_mut().take_adjustments();
        let mut final_rows = std::mem::take(&mut self.output.rows);
        let Some(mut before) = self.baseline.take() else {
            let mut deltas = self.operator.end_commit();
            deltas.extend(final_rows.into_iter().map(|row| Delta { before: None, after: Some(row) }));
            outcome::net(&mut deltas);
            for Delta { before, after } in &deltas {
                each(before.as_ref(), after.as_ref());
            }
            return;
        };
        final_rows.sort_by_cached_key(Row::id);
        let mut final_rows = final_rows.iter().peekable();
        let mut comparison = Comparison { before: &before, each };
        let after = self.baseline.insert(std::mem::take(&mut self.spare_rows));
        self.operator.each_live_row(|row| {
            while let Some(final_row) = final_rows.next_if(|final_row| final_row.identity() < row.identity()) {
                comparison.compare(final_row);
            }
            comparison.compare(&row);
            after.push(row);
        });
        for final_row in final_rows {
            comparison.compare(final_row);
        }
        comparison.finish();
        before.clear();
        self.spare_rows = before;
    }

    /// What the commit that ended last did to the events of final rows: each such row before and after it, as those
    /// events give it. They are sorted by end, key and start.
    pub fn take_adjustments(&mut self) -> Vec<Delta> {
        std::mem::take(&mut self.adjustments)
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

    /// Has the commit that has just begun spill its new events as they come, if that pays. It returns whether it will.
    ///
    /// `repeated` are the ids that more than one of the commit's records name. The caller must store the id of each
    /// [applied record](Self::take_applied) that is spilled, and call [`Self::finish_eager_spill`] before the commit
    /// ends.
    pub fn start_eager_spill(&mut self, repeated: &[IdDigest]) -> bool {
        let state = self.operator.state_mut();
        !state.defers_after_images() && state.put_into_slices(repeated)
    }

    /// Spills what [`Self::start_eager_spill`] has not.
    pub fn finish_eager_spill(&mut self, sink: &mut dyn SpillSink) {
        self.operator.state_mut().spill_all(sink);
    }

    /// Calls `each` with every event that it holds.
    pub fn each_event(&self, each: impl FnMut(&Key, SpilledEvent)) {
        self.operator.only_shard().state().each_event(each);
    }

    /// How many keys it holds anything for.
    pub fn key_count(&self) -> u64 {
        self.operator.only_shard().state().key_count() as u64
    }

    /// Calls `each` with every key that it holds anything for.
    pub fn each_key(&self, each: impl FnMut(&Key)) {
        self.operator.only_shard().state().each_key(each);
    }

    /// The highest time of any event that it has ever had, or [`Time::MIN`].
    pub fn highest_time(&self) -> Time {
        self.operator.only_shard().state().highest_time()
    }

    /// Whether a spill takes its events. It does not if it has no ids, or if its rows list their members.
    pub fn spills_events(&self) -> bool {
        let settings = &self.operator.only_shard().state().config().settings;
        !settings.append_only && !settings.members
    }

    /// Whether a spill takes the samples that aggregates look back on.
    pub fn spills_samples(&self) -> bool {
        self.operator.only_shard().state().spills_samples()
    }

    /// Adds to `needed` the times of the spilled samples that must be loaded before these records are processed. Their
    /// ids must be loaded.
    pub fn find_samples_to_load(&self, batch: &Batch, records: Range<usize>, needed: &mut BTreeSet<SliceId>) {
        self.operator.only_shard().state().find_samples_to_load(batch, records, needed);
    }

    /// The times of the spilled samples that must be loaded after [`Self::reschedule`] has had these `changes`.
    pub fn divided_samples(&self, changes: &Schedule) -> BTreeSet<SliceId> {
        self.operator.only_shard().state().divided_samples(changes)
    }

    /// Takes back spilled samples, given all the events that their key had over their times at the last spill. Those
    /// must be sorted by time, then id, then arrival. After an error, the engine is of no more use.
    pub fn load_samples(&mut self, times: &SliceId, events: &[SpilledEvent]) -> Result<(), Error> {
        self.operator.state_mut().load_samples(times, events)
    }

    /// Whether its events have their ids as text. Otherwise the id of each [`SpilledEvent`] is empty.
    pub fn keeps_id_text(&self) -> bool {
        self.operator.only_shard().state().keeps_id_text()
    }

    /// Its state just after [`Self::spill`]. [`Self::new`] takes this as it takes any snapshot.
    pub fn spilled_snapshot(&self) -> Result<Vec<u8>, Error> {
        self.operator.snapshot(State::spilled_snapshot)
    }

    /// [`Self::spilled_snapshot`] without some keys, for an engine that has just been restored. `rename` may give a
    /// source another name.
    pub fn snapshot_without(
        &self,
        is_erased: &dyn Fn(&Key) -> bool,
        rename: &dyn Fn(&str) -> String,
    ) -> Result<Vec<u8>, Error> {
        let mut assigner = self.operator.assigner.save();
        if let (_, Some((_, sources))) = &mut assigner {
            for (source, _) in sources {
                *source = rename(source).into();
            }
        }
        join_snapshot(self.operator.only_shard().state().spilled_snapshot_without(is_erased)?, &assigner)
    }

    /// Which of the events and tombstones that it has spilled it will never need again.
    pub fn obsolete(&self) -> Obsolete {
        self.operator.only_shard().state().obsolete()
    }

    /// Whether it holds an event or a tombstone for this id, which is then newer than anything that was spilled.
    pub fn holds_id(&self, digest: IdDigest) -> bool {
        self.operator.only_shard().state().holds_id(digest.into())
    }

    /// The key and the time of a loaded id's event. `None` if it has none, or that is sealed.
    pub fn live_event(&self, digest: IdDigest) -> Option<(&Key, Time)> {
        self.operator.only_shard().state().live_event(digest.into())
    }

    /// How a record would be counted if it came next and were accepted. Its id must be loaded.
    pub fn predict(&self, batch: &Batch, index: usize) -> Accepted {
        let mut counts = Accepted::default();
        if batch.draft(index).op.is_filtered() {
            counts.filtered = 1;
        } else if let Some(effect) = self.operator.only_shard().state().effect_of(&batch.edit(index)) {
            counts.count(effect);
        }
        counts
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

/// The schedule.
impl TableEngine {
    /// Its schedule.
    pub fn schedule(&self) -> &Schedule {
        self.operator.only_shard().state().schedule()
    }

    /// Whether `schedule` gives the key of a row a window with the bounds of that row.
    pub fn keeps_bounds(&self, schedule: &Schedule, row: &Row) -> bool {
        self.operator.only_shard().state().keeps_bounds(schedule, row)
    }

    /// Adds or replaces lines of the schedule, in a commit that does not go [by record](DeltaMode::ByRecord). It has
    /// forgotten its final rows, so the caller must see that those [keep their bounds](Self::keeps_bounds).
    ///
    /// It returns the slices whose stored events must be given to [`Self::move_spilled`], each with their number.
    /// After an error, the engine is of no more use.
    pub fn reschedule(&mut self, changes: &Schedule) -> Result<Vec<(SliceId, u64)>, Error> {
        debug_assert!(!self.operator.state_mut().defers_after_images());
        self.operator.state_mut().reschedule(changes)
    }

    /// Takes some stored events of a slice that [`Self::reschedule`] named. After an error, the engine is of no more
    /// use.
    pub fn move_spilled(&mut self, key: &Key, events: &[SpilledEvent]) -> Result<(), Error> {
        self.operator.state_mut().move_spilled(key, events)
    }
}

/// Takes the before-image and the after-image of a delta.
type EachDelta<'a> = dyn FnMut(Option<&Row>, Option<&Row>) + 'a;

/// Finds the net deltas between two lists of rows that are both sorted by identity.
struct Comparison<'a, 'e> {
    /// The earlier rows that have not been passed yet.
    before: &'a [Row],
    each: &'a mut EachDelta<'e>,
}

impl Comparison<'_, '_> {
    /// Takes the next of the later rows.
    #[inline]
    fn compare(&mut self, row: &Row) {
        while let Some((old, later)) = self.before.split_first() {
            let order = old.identity().cmp(&row.identity());
            if order.is_gt() {
                break;
            }
            self.before = later;
            if order.is_eq() {
                if old != row {
                    (self.each)(Some(old), Some(row));
                }
                return;
            }
            (self.each)(Some(old), None);
        }
        (self.each)(None, Some(row));
    }

    fn finish(self) {
        for gone in self.before {
            (self.each)(Some(gone), None);
        }
    }
}
