//! The operator: the state machine, driven by batches of records whose times move the watermark.
//!
//! An [`Operator`] is one [`WatermarkAssigner`] and some [`Shard`]s. The assigner sees every record in order. It
//! writes a [`Routing`], which has the watermark at each record and the shard that each goes to. Every shard holds
//! its own share of the keys, and can then process its records alone.
//!
//! There are two ways to run one. A scheduler takes it apart with [`Operator::into_parts`], and runs the shards on
//! several threads. A [`TableEngine`] runs it on the calling thread, and groups its output into commits.

mod options;
mod output;
mod shard;
mod table_engine;
mod watermarks;

use std::collections::BTreeSet;
use std::ops::Range;

pub use options::{Emit, OperatorOptions};
pub use output::{Accepted, AppliedRecord, Output, RefusedTransaction};
pub use shard::Shard;
pub use table_engine::{DeltaMode, Neighbourhood, TableEngine};
use watermarks::AssignerState;
pub use watermarks::WatermarkAssigner;

use crate::batch::{Batch, Layout};
use crate::config::ShardId;
use crate::numbering::IdNumbering;
use crate::routing::Routing;
use crate::state::State;
use crate::{Config, Delta, Error, Reason, Refusal, Row, Time};

/// Turns batches of records into rows or deltas.
pub struct Operator {
    assigner: WatermarkAssigner,
    /// Their number is a power of two.
    shards: Vec<Shard>,
    layout: Layout,
    numbering: Option<IdNumbering>,
    /// It is reused for each batch.
    routing: Routing,
}

impl Operator {
    /// An operator for one pass over an input, with at most `max_shards` shards. It cannot be stored.
    ///
    /// It has just one shard where keys are not independent: a changelog numbers the versions of all keys, a tombstone
    /// that can expire is dated by the times of all keys, and a retraction that comes before its put could be for any.
    pub fn new(mut config: Config, options: OperatorOptions, max_shards: usize) -> Result<Self, Error> {
        let has_ids = !config.settings.append_only;
        config.settings.lean = true;
        config.numbered_ids = has_ids && config.settings.remember.is_none();
        let are_ids_independent = !has_ids || (config.numbered_ids && !options.revisions);
        let bits = if options.emit == Emit::Final && are_ids_independent { max_shards.max(1).ilog2() } else { 0 };

        let mut states = Vec::new();
        for index in 0..1 << bits {
            let config = Config { shard: ShardId { bits, index }, ..config.clone() };
            let mut state = State::new(config, options.emit != Emit::Final)?;
            state.defer_timelines();
            states.push(state);
        }
        let numbering = config.numbered_ids.then(|| IdNumbering::new(config.hash_seed, bits, options.revisions));
        Ok(Self { numbering, ..Self::from_states(states, options) })
    }

    /// An operator that can be stored, either empty or restored from a [snapshot](Self::snapshot). It has one shard,
    /// and its batches keep their ids as text, so that they can be stored too.
    fn durable(mut config: Config, options: OperatorOptions, snapshot: Option<&[u8]>) -> Result<Self, Error> {
        config.settings.lean = true;
        let mut saved_assigner = None;
        let state = match snapshot {
            None => State::new(config, true)?,
            Some(snapshot) => {
                let (state, assigner) = split_snapshot(snapshot)
                    .ok_or_else(|| Error::new("snapshot-corrupt", "the snapshot is corrupt (its end is malformed)"))?;
                saved_assigner = Some(assigner);
                State::restore_table(config, state)?
            }
        };
        let mut operator = Self::from_states(vec![state], options);
        operator.layout.id_text = operator.layout.ids;
        if let Some(saved) = saved_assigner {
            operator.assigner.restore(saved);
        }
        Ok(operator)
    }

    fn from_states(states: Vec<State>, options: OperatorOptions) -> Self {
        let first = &states[0];
        let layout = Layout {
            inputs: first.inputs().to_vec(),
            seed: first.config().hash_seed,
            ids: !first.config().settings.append_only,
            id_text: first.keeps_id_text(),
            sources: options.sources,
        };
        let emit = options.emit;
        let assigner = WatermarkAssigner::new(options, first.valid_times(), first.watermark());
        let shards = states.into_iter().map(|state| Shard::new(state, emit)).collect();
        Self { assigner, shards, layout, numbering: None, routing: Routing::default() }
    }

    /// What its batches must hold.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Takes it apart, for a scheduler to run. If there is a numbering, each batch must go through that first.
    pub fn into_parts(self) -> (Option<IdNumbering>, WatermarkAssigner, Vec<Shard>) {
        (self.numbering, self.assigner, self.shards)
    }

    /// The one shard of a durable operator.
    fn only_shard(&self) -> &Shard {
        debug_assert!(self.shards.len() == 1 && self.numbering.is_none());
        &self.shards[0]
    }

    /// The state of a durable operator.
    fn state_mut(&mut self) -> &mut State {
        debug_assert!(self.shards.len() == 1 && self.numbering.is_none());
        self.shards[0].state_mut()
    }

    /// The state's snapshot as `take` makes it, then the assigner's state, and then the length of the former in 8
    /// bytes.
    fn snapshot(&self, take: fn(&State) -> Result<Vec<u8>, Error>) -> Result<Vec<u8>, Error> {
        join_snapshot(take(self.only_shard().state())?, &self.assigner.save())
    }

    /// Starts a commit, which either emits final rows or keeps its deltas for [`Self::end_commit`].
    fn begin_commit(&mut self, keeps_deltas: bool) {
        debug_assert_eq!(self.shards.len(), 1, "a commit cannot span shards");
        self.shards[0].begin_commit(keeps_deltas);
    }

    /// Returns the deltas that the commit has kept. They are not yet netted.
    fn end_commit(&mut self) -> Vec<Delta> {
        self.shards[0].end_commit()
    }

    /// Applies some records of a batch, each as a transaction of its own.
    fn process(&mut self, batch: &Batch, records: Range<usize>, latest: Time, output: &mut Output) {
        self.assigner.route(batch, records, latest, self.shards.len(), &mut self.routing);
        self.run_shards(batch, output);
        output.refusals.extend(self.routing.too_far_ahead.iter().map(|&(index, reason)| (index, reason.into())));
    }

    /// Applies all the records of a batch as one transaction.
    fn transact(&mut self, batch: &Batch, latest: Time, output: &mut Output) -> Result<(), RefusedTransaction> {
        let faults = [self.assigner.check_transaction(batch, latest), first_repeated_id(batch)];
        if let Some((index, reason)) = faults.into_iter().flatten().min_by_key(|(index, _)| *index) {
            return Err(RefusedTransaction {
                culprit: Some(index),
                refusal: Refusal::from(reason).of(batch.id(index)),
            });
        }
        debug_assert_eq!(self.shards.len(), 1, "a transaction cannot span shards");
        self.shards[0].transact(batch, output)?;
        self.assigner.observe_transaction(batch, self.shards.len(), &mut self.routing);
        self.run_shards(batch, output);
        Ok(())
    }

    /// Raises the watermark. A jump in time is then measured from there.
    fn advance(&mut self, to: Time, output: &mut Output) {
        self.assigner.raise_highest(to);
        self.assigner.advance(to, self.shards.len(), &mut self.routing);
        self.run_shards(&Batch::new(&self.layout), output);
    }

    fn run_shards(&mut self, batch: &Batch, output: &mut Output) {
        for shard in &mut self.shards {
            let is_done = shard.process(batch, &self.routing, output, usize::MAX);
            debug_assert!(is_done, "a shard with no budget paused");
        }
    }

    /// Calls `each` with every row that is not final, in no particular order.
    fn each_live_row(&mut self, mut each: impl FnMut(Row)) {
        for shard in &mut self.shards {
            shard.state_mut().each_live_row(&mut each);
        }
    }

    fn watermark(&self) -> Option<Time> {
        self.assigner.watermark()
    }

    fn held_by(&self) -> Option<&str> {
        self.assigner.held_by()
    }

    fn live_events(&self) -> u64 {
        self.shards.iter().map(|shard| shard.state().live_events()).sum()
    }

    fn size(&self) -> u64 {
        self.shards.iter().map(|shard| shard.state().size() as u64).sum()
    }
}

fn join_snapshot(state: Vec<u8>, assigner: &AssignerState) -> Result<Vec<u8>, Error> {
    let state_length = state.len() as u64;
    let mut bytes = postcard::to_extend(assigner, state)
        .map_err(|error| Error::new("snapshot-state", format!("the watermark cannot be stored: {error}")))?;
    bytes.extend(state_length.to_le_bytes());
    Ok(bytes)
}

/// Takes [`Operator::snapshot`] apart. `None` if its end is malformed.
fn split_snapshot(snapshot: &[u8]) -> Option<(&[u8], AssignerState)> {
    let (rest, state_length) = snapshot.split_last_chunk()?;
    let (state, assigner) = rest.split_at_checked(u64::from_le_bytes(*state_length) as usize)?;
    Some((state, postcard::from_bytes(assigner).ok()?))
}

/// The first record that names the same id as an earlier one.
fn first_repeated_id(batch: &Batch) -> Option<(usize, Reason)> {
    let mut seen = BTreeSet::new();
    let index = (0..batch.len()).find(|&index| batch.names_an_event(index) && !seen.insert(batch.digest(index)))?;
    Some((index, Reason::RepeatedId))
}
