//! The engine driven by a stream of records: each is a transaction, and their times move the watermark.

use std::ops::{ControlFlow, Range};

use crate::batch::{Batch, Layout, Op};
use crate::state::{Ahead, Effect, FAR, Numbering, State};
use crate::{Config, Delta, Error, Outcome, Reason, Refusal, Row, Time, Tracker, outcome};

/// After this many records in a row that are too far ahead, the gap in time is taken to be real.
pub const MAX_AHEAD_IN_A_ROW: u32 = 100;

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

/// Takes what a feed hands out. A break stops the feed for good.
pub trait Sink {
    /// A final row.
    fn row(&mut self, row: Row) -> ControlFlow<()>;
    /// One version of the changelog.
    fn outcome(&mut self, outcome: Outcome) -> ControlFlow<()>;
    /// The record at `index` of the batch was refused.
    fn refused(&mut self, index: usize, refusal: Refusal) -> ControlFlow<()>;
    /// The record at `index` raised the highest time seen from `from` to `to`.
    fn leapt(&mut self, index: usize, from: Time, to: Time);
}

/// Why a feed stopped inside a batch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The sink asked it to.
    Sink,
    /// The record at this index was the last of too many in a row that were too far ahead.
    Ahead(usize, Reason),
}

/// Runs batches of records through the engine, forgetting as the watermark passes.
pub struct Feed {
    pub(crate) state: State,
    pub(crate) options: FeedOptions,
    /// The highest time of any record that was not too far ahead.
    pub(crate) highest: Option<Time>,
    ahead_in_a_row: u32,
    /// Whether too many records in a row that are too far ahead stop it.
    pub(crate) stops_ahead: bool,
    /// Records since most of the memory fell idle.
    wasteful_for: usize,
    deltas: Vec<Delta>,
    /// Whether the last record that was judged changed an event, even by failing the filter.
    pub(crate) has_changed: bool,
    /// What became of the records so far.
    pub taken: Taken,
    /// For tests: compacts after every batch, which must change nothing.
    pub always_compacts: bool,
}

impl Feed {
    /// A feed that has seen nothing.
    pub fn new(mut config: Config, options: FeedOptions) -> Result<Self, Error> {
        config.settings.lean = true;
        config.numbered_ids = !config.settings.append_only && config.settings.remember.is_none();
        Ok(Self::on(State::new(config, options.emit != Emit::Final)?, options))
    }

    pub(crate) fn on(state: State, options: FeedOptions) -> Self {
        let (highest, ahead_in_a_row, wasteful_for, deltas, taken, always_compacts) = Default::default();
        Self {
            state,
            options,
            highest,
            ahead_in_a_row,
            stops_ahead: true,
            wasteful_for,
            deltas,
            has_changed: false,
            taken,
            always_compacts,
        }
    }

    /// What its batches must hold.
    pub fn layout(&self) -> Layout {
        Layout {
            inputs: self.state.inputs().to_vec(),
            seed: self.state.config.hash_seed,
            ids: !self.state.config.settings.append_only,
            id_text: self.state.keeps_id_text(),
            sources: self.options.sources,
        }
    }

    /// If there is one, every batch must go through this same numbering before it is processed.
    pub fn numbering(&self) -> Option<Numbering> {
        self.state.config.numbered_ids.then(|| Numbering::new(self.state.config.hash_seed))
    }

    /// The watermark, once there is one.
    pub fn watermark(&self) -> Option<Time> {
        self.state.watermark()
    }

    /// Applies a batch. A record after `latest` is refused as being in the future.
    pub fn process(&mut self, batch: &Batch, latest: Time, sink: &mut dyn Sink) -> Result<(), Stop> {
        self.process_range(batch, 0..batch.len(), latest, sink)
    }

    pub(crate) fn process_range(
        &mut self,
        batch: &Batch,
        records: Range<usize>,
        latest: Time,
        sink: &mut dyn Sink,
    ) -> Result<(), Stop> {
        let mut ahead = Ahead::default();
        for index in records.clone() {
            if let Some(record) = batch.records.get(index + FAR) {
                batch.expect(index + 4 * FAR);
                self.state.expect(&mut ahead, index, batch.digests.get(index + FAR), record.hash);
            }
            self.record(batch, index, latest, sink)?;
        }
        // Memory that fills again soon, as between tumbling windows, is not worth giving back.
        match self.state.waste() {
            _ if self.always_compacts => self.state.compact(),
            Some(slots) if self.wasteful_for > 4 * slots => self.state.compact(),
            Some(_) => self.wasteful_for += records.len(),
            None => self.wasteful_for = 0,
        }
        Ok(())
    }

    #[inline(always)]
    fn record(&mut self, batch: &Batch, index: usize, latest: Time, sink: &mut dyn Sink) -> Result<(), Stop> {
        let (op, time) = (batch.records[index].op, batch.records[index].time);
        let timed = matches!(op, Op::Put | Op::Filtered { timed: true }) && self.state.is_valid_time(time);
        if timed {
            let jumps = |(highest, most): (Time, u64)| time > highest.saturating_add_unsigned(most);
            if time > latest || self.highest.zip(self.options.max_jump).is_some_and(jumps) {
                return self.refuse_ahead(index, if time > latest { Reason::Future } else { Reason::Jump }, sink);
            }
            self.ahead_in_a_row = 0;
        }
        let is_plain = (op == Op::Put) & timed & (self.options.emit == Emit::Final) & batch.is_plain();
        if is_plain && self.state.put_plainly(&batch.put(index), batch.digest(index), batch.id(index)) {
            self.taken.applied += 1;
        } else if op == Op::Rename {
            return Ok(());
        } else if let Err(refusal) = self.edit(batch, index) {
            check(sink.refused(index, refusal))?;
        }

        let leads = timed && self.highest.is_none_or(|highest| time > highest);
        if leads {
            sink.leapt(index, self.highest.replace(time).unwrap_or(Time::MIN), time);
        }
        let watermark = match &mut self.options.tracker {
            Some(tracker) if timed && self.options.sources => Some(tracker.observe_from(batch.source(index), time)),
            Some(tracker) if leads => Some(tracker.observe(time)),
            _ => None,
        };
        match watermark {
            Some(watermark) => self.advance(watermark, sink),
            None if self.deltas.is_empty() => Ok(()),
            None => self.publish(sink),
        }
    }

    #[cold]
    fn refuse_ahead(&mut self, index: usize, reason: Reason, sink: &mut dyn Sink) -> Result<(), Stop> {
        check(sink.refused(index, reason.into()))?;
        self.ahead_in_a_row += u32::from(self.stops_ahead);
        if self.ahead_in_a_row < MAX_AHEAD_IN_A_ROW { Ok(()) } else { Err(Stop::Ahead(index, reason)) }
    }

    #[inline(never)]
    fn edit(&mut self, batch: &Batch, index: usize) -> Result<(), Refusal> {
        let edit = batch.edit(index);
        let renamed = index.checked_sub(1).filter(|&old| batch.records[old].op == Op::Rename);
        let result = match renamed.map(|old| batch.edit(old)) {
            None if self.options.emit == Emit::Final => self.state.apply(&edit),
            old => {
                let mut edits: Vec<_> = old.into_iter().chain([edit]).collect();
                // An id that was never seen has nothing to retract, and must not sink its partner.
                edits.retain(|edit| old.is_none() || edit.put.is_some() || self.state.can_remove(edit));
                let deltas = (self.options.emit != Emit::Final).then_some(&mut self.deltas);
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
            Ok(_) if filtered => &mut self.taken.filtered,
            Ok(Effect::Applied) => &mut self.taken.applied,
            Ok(Effect::Unchanged) => &mut self.taken.unchanged,
            Ok(Effect::Stale) => &mut self.taken.stale,
            Err(refusal) if filtered && matches!(refusal.reason(), Reason::UnknownId | Reason::AppendOnly) => {
                &mut self.taken.filtered
            }
            Err(refusal) => return Err(refusal),
        } += 1;
        Ok(())
    }

    /// Raises the watermark to `to`, unless it is there already. [`Time::MAX`] ends the input.
    pub fn advance(&mut self, to: Time, sink: &mut dyn Sink) -> Result<(), Stop> {
        // At the end everything is about to be dropped anyway.
        let forget = to != Time::MAX;
        match self.options.emit {
            _ if Some(to) <= self.watermark() => {}
            Emit::Final => return check(self.state.advance(to, forget, |row| sink.row(row))),
            _ => self.state.advance_with_deltas(to, forget, &mut self.deltas),
        }
        self.publish(sink)
    }

    /// Hands out the net deltas since the last version, if there are any or a changelog is to be ended.
    fn publish(&mut self, sink: &mut dyn Sink) -> Result<(), Stop> {
        outcome::net(&mut self.deltas);
        let mut outcome = Outcome::new(self.state.version + 1, self.watermark(), std::mem::take(&mut self.deltas));
        if self.options.emit == Emit::Triggered {
            outcome = outcome.triggered();
        }
        let ends_changelog = self.watermark() == Some(Time::MAX) && self.state.version > 0;
        if outcome.deltas.is_empty() && !ends_changelog {
            return Ok(());
        }
        self.state.version += 1;
        check(sink.outcome(outcome))
    }
}

#[inline]
fn check(flow: ControlFlow<()>) -> Result<(), Stop> {
    if flow.is_break() { Err(Stop::Sink) } else { Ok(()) }
}
