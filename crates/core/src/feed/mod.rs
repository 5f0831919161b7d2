//! The engine driven by a stream of records: each is a transaction, and their times move the watermark.
//!
//! A [`Gate`] sees all records in order, and plans a [`Course`]. One [`Feed`] for each shard of the keys then
//! follows it, on any thread.

mod gate;

pub use gate::{Course, Gate, MAX_AHEAD_IN_A_ROW};

use crate::batch::{Batch, Layout, Op};
use crate::config::Shard;
use crate::state::{Effect, Numbering, State};
use crate::{Config, Delta, Error, Outcome, Reason, Refusal, Row, Time, Tracker, outcome};

/// What a feed hands out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Emit {
    /// Each row once, when it is final.
    #[default]
    Final,
    /// The changelog of the rows that are not open.
    Triggered,
    /// Every delta.
    Changes,
}

/// How records move the watermark, and what comes out.
#[derive(Clone, Debug, Default)]
pub struct FeedOptions {
    /// Without one, nothing is final before the input ends.
    pub tracker: Option<Tracker>,
    /// Whether records name their source.
    pub sources: bool,
    /// Whether records have revisions.
    pub revisions: bool,
    /// How far past the highest time so far a record may be.
    pub max_jump: Option<u64>,
    /// What comes out.
    pub emit: Emit,
}

/// What became of the records that were not refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Taken {
    /// They changed an event.
    pub applied: u64,
    /// They were identical puts or repeated removals.
    pub unchanged: u64,
    /// They lost to a revision.
    pub stale: u64,
    /// They failed the filter.
    pub filtered: u64,
}

/// What a feed has handed out.
#[derive(Default)]
pub struct Harvest {
    /// Final rows, in the order `(end, key, start)`.
    pub rows: Vec<Row>,
    /// Versions of the changelog.
    pub outcomes: Vec<Outcome>,
    /// The records that were refused, by their places in the batch.
    pub refusals: Vec<(usize, Refusal)>,
    /// What became of the others.
    pub taken: Taken,
}

/// Runs the records of one shard through the engine, forgetting as the watermark passes.
pub struct Feed {
    pub(crate) state: State,
    pub(crate) emit: Emit,
    /// How much of its lane is done, if it paused within a course.
    done: usize,
    /// Records since most of the memory fell idle.
    wasteful_for: usize,
    deltas: Vec<Delta>,
    /// Whether the last record that was judged changed an event, even by failing the filter.
    pub(crate) has_changed: bool,
    /// For tests: compacts after every batch, which must change nothing.
    pub always_compacts: bool,
}

/// The parts of an engine that has seen nothing.
pub struct Sharded {
    /// It gets every batch, in order.
    pub gate: Gate,
    /// A power of two of them.
    pub feeds: Vec<Feed>,
    /// What batches must hold.
    pub layout: Layout,
    /// If there is one, every batch must go through it before the gate.
    pub numbering: Option<Numbering>,
}

impl Sharded {
    /// With at most `shards` feeds. There is one where keys are not independent: a changelog numbers the versions
    /// of all, a mark that can lapse is dated by all, and a retraction that comes first could be for any.
    pub fn new(mut config: Config, options: FeedOptions, shards: usize) -> Result<Self, Error> {
        config.settings.lean = true;
        config.numbered_ids = !config.settings.append_only && config.settings.remember.is_none();
        let independent =
            options.emit == Emit::Final && (config.settings.append_only || (config.numbered_ids && !options.revisions));
        let bits = if independent { shards.max(1).ilog2() } else { 0 };
        let feed = |index| {
            let state =
                State::new(Config { shard: Shard { bits, index }, ..config.clone() }, options.emit != Emit::Final)?;
            Ok(Feed::on(state, options.emit))
        };
        let feeds = (0..1 << bits).map(feed).collect::<Result<Vec<_>, Error>>()?;
        let numbering = config.numbered_ids.then(|| Numbering::new(config.hash_seed, bits, options.revisions));
        Ok(Self { layout: feeds[0].layout(&options), gate: feeds[0].gate(options), feeds, numbering })
    }
}

impl Feed {
    pub(crate) fn on(state: State, emit: Emit) -> Self {
        let (done, wasteful_for, deltas, has_changed, always_compacts) = Default::default();
        Self { state, emit, done, wasteful_for, deltas, has_changed, always_compacts }
    }

    pub(crate) fn gate(&self, options: FeedOptions) -> Gate {
        Gate::new(options, self.state.valid_times(), self.state.watermark())
    }

    pub(crate) fn layout(&self, options: &FeedOptions) -> Layout {
        Layout {
            inputs: self.state.inputs().to_vec(),
            seed: self.state.config.hash_seed,
            ids: !self.state.config.settings.append_only,
            id_text: self.state.keeps_id_text(),
            sources: options.sources,
        }
    }

    /// One feed with all that these hold, for when an event moves between two. They must have followed the same courses.
    pub fn unite(feeds: Vec<Self>) -> Result<Self, Error> {
        let always_compacts = feeds.iter().any(|feed| feed.always_compacts);
        let state = State::unite(feeds.into_iter().map(|feed| feed.state))?;
        Ok(Self { always_compacts, ..Self::on(state, Emit::Final) })
    }

    /// Every final row that ends by this time has been handed out.
    pub fn harvested_through(&self) -> Time {
        self.state.harvested_through()
    }

    /// Follows a course to its end, or pauses and gives false once about `budget` rows or deltas have come out.
    /// It must then get the same course again.
    pub fn follow(&mut self, batch: &Batch, course: &Course, harvest: &mut Harvest, budget: usize) -> bool {
        let lane = course.lane(self.state.config.shard.index as usize);
        let is_done = match self.emit {
            Emit::Final => self.follow_for_rows(batch, course, lane, harvest, budget),
            _ => self.follow_for_deltas(batch, course, lane, harvest, budget),
        };
        if is_done {
            self.done = 0;
            self.tidy(lane.len());
        }
        is_done
    }

    fn tidy(&mut self, records: usize) {
        self.state.reap(records, self.always_compacts);
        // Memory that fills again soon, as between tumbling windows, is not worth giving back.
        match self.state.waste() {
            _ if self.always_compacts => self.state.compact(),
            Some(slots) if self.wasteful_for > 4 * slots => self.state.compact(),
            Some(_) => self.wasteful_for += records,
            None => self.wasteful_for = 0,
        }
    }

    /// A change that is clear of the horizon neither touches a final row nor depends on one. So rows are harvested
    /// in bulk, at the end, unless a record is late or the dates of marks need each step of the watermark.
    fn follow_for_rows(
        &mut self,
        batch: &Batch,
        course: &Course,
        lane: &[u32],
        harvest: &mut Harvest,
        budget: usize,
    ) -> bool {
        let mut keys = Vec::new();
        while !self.state.is_harvesting() || self.state.harvest(Time::MIN, &mut harvest.rows, budget) {
            let taken = self.state.put_usual(batch, course, &lane[self.done..], &mut keys);
            (self.done, harvest.taken.applied) = (self.done + taken, harvest.taken.applied + taken as u64);
            let Some(index) = lane.get(self.done).map(|index| *index as usize) else {
                return self.state.harvest(course.last_watermark(), &mut harvest.rows, budget);
            };
            let watermark = course.watermark_before(index);
            let can_precede = batch.renamed(index).is_none() && self.state.can_precede(&batch.edit(index), watermark);
            if !can_precede && !self.state.harvest(watermark, &mut harvest.rows, budget) {
                break;
            }
            self.edit(batch, index, harvest);
            self.done += 1;
        }
        false
    }

    fn follow_for_deltas(
        &mut self,
        batch: &Batch,
        course: &Course,
        lane: &[u32],
        harvest: &mut Harvest,
        budget: usize,
    ) -> bool {
        let mut deltas = 0;
        for &index in &lane[self.done..] {
            if deltas >= budget {
                return false;
            }
            self.edit(batch, index as usize, harvest);
            deltas += self.publish(course.watermark_before(index as usize + 1), harvest);
            self.done += 1;
        }
        self.publish(course.last_watermark(), harvest);
        true
    }

    #[inline(never)]
    fn edit(&mut self, batch: &Batch, index: usize, Harvest { taken, refusals, .. }: &mut Harvest) {
        if batch.is(index, Op::Rename) {
            return;
        }
        let edit = batch.edit(index);
        let result = match batch.renamed(index).map(|old| batch.edit(old)) {
            None if self.emit == Emit::Final => self.state.apply(&edit),
            old => {
                let mut edits: Vec<_> = old.into_iter().chain([edit]).collect();
                // An id that was never seen has nothing to retract, and must not sink its partner.
                edits.retain(|edit| old.is_none() || edit.put.is_some() || self.state.can_remove(edit));
                let deltas = (self.emit != Emit::Final).then_some(&mut self.deltas);
                let strongest = |effects: Vec<Effect>| match effects.contains(&Effect::Applied) {
                    true => Effect::Applied,
                    false => effects.last().copied().unwrap_or(Effect::Unchanged),
                };
                self.state.transact(&edits, deltas).map(strongest)
            }
        };
        self.has_changed = result == Ok(Effect::Applied);
        let filtered = matches!(batch.records[index].op, Op::Filtered { .. });
        *match result {
            Ok(_) if filtered => &mut taken.filtered,
            Ok(Effect::Applied) => &mut taken.applied,
            Ok(Effect::Unchanged) => &mut taken.unchanged,
            Ok(Effect::Stale) => &mut taken.stale,
            Err(refusal) if filtered && matches!(refusal.reason(), Reason::UnknownId | Reason::AppendOnly) => {
                &mut taken.filtered
            }
            Err(refusal) => return refusals.push((index, refusal)),
        } += 1;
    }

    /// Raises the watermark, and hands out the net deltas since the last version, if there are any or a changelog
    /// is to be ended. It gives their number.
    fn publish(&mut self, watermark: Time, harvest: &mut Harvest) -> usize {
        let moves = watermark > self.state.watermark().unwrap_or(Time::MIN);
        if moves {
            // At the end everything is about to be dropped anyway.
            self.state.advance_with_deltas(watermark, watermark != Time::MAX, &mut self.deltas);
        }
        let ends_changelog = moves && watermark == Time::MAX && self.state.version > 0;
        if self.deltas.is_empty() && !ends_changelog {
            return 0;
        }
        outcome::net(&mut self.deltas);
        let mut outcome =
            Outcome::new(self.state.version + 1, self.state.watermark(), std::mem::take(&mut self.deltas));
        if self.emit == Emit::Triggered {
            outcome = outcome.triggered();
        }
        let deltas = outcome.deltas.len();
        if deltas > 0 || ends_changelog {
            self.state.version += 1;
            harvest.outcomes.push(outcome);
        }
        deltas
    }
}
