//! Replays a table's log, and looks closely at the rows of one key that hold one time.
//!
//! Records of other keys go through the engine in bulk. Each record of the key is a commit of its own, whose deltas are
//! one step of the explanation.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use retide_core::internal::{Batch, DeltaMode, Op, TableEngine};
use retide_core::{Delta, Key, Phase, Row, Time};

use super::explain::{Explanation, Member, Step};
use crate::commit::Commit;
use crate::spill::Spill;
use crate::{Result, Table, busy};

/// How many steps, and how many members, are listed.
const MAX_LISTED: usize = 10_000;

/// Names an event that may be a member.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct EventName {
    /// Empty in a table without ids.
    id: String,
    /// It is 0 for an event that its id can still correct. Otherwise it tells events with the same id apart.
    serial: u64,
}

pub(super) struct Tracer<'a> {
    table: &'a Table,
    engine: TableEngine,
    spill: Spill,
    key: Key,
    at: Time,
    /// The version that is being replayed.
    version: u64,
    /// The key's events that may yet be members.
    events: BTreeMap<EventName, Member>,
    /// How many events without ids it has seen.
    arrivals: u64,
    /// The rows that hold the time, by their start.
    rows: BTreeMap<Time, Row>,
    steps: VecDeque<Step>,
    is_abridged: bool,
}

fn times_of(row: &Row) -> Range<Time> {
    row.start..row.end
}

/// The rows before and after.
fn images(deltas: &[Delta]) -> impl Iterator<Item = &Row> {
    deltas.iter().flat_map(|delta| delta.before.iter().chain(&delta.after))
}

fn changes_only_phase(delta: &Delta) -> bool {
    let (Some(before), Some(after)) = (&delta.before, &delta.after) else { return false };
    before.phase != after.phase && before.values() == after.values() && before.members() == after.members()
}

/// Says in one word what some deltas did.
fn effect_of(deltas: &[Delta], is_session: bool) -> &'static str {
    let before = deltas.iter().filter(|delta| delta.before.is_some()).count();
    let after = deltas.iter().filter(|delta| delta.after.is_some()).count();
    match (before, after) {
        (0, _) => "made",
        (_, 0) => "removed",
        _ if is_session && before > after => "merged",
        _ if is_session && before < after => "split",
        _ => "changed",
    }
}

impl<'a> Tracer<'a> {
    pub fn new(table: &'a Table, key: Key, at: Time) -> Result<Self> {
        Ok(Self {
            table,
            engine: table.0.compiled.engine(None)?,
            spill: Spill::new(table.0.run_store.clone(), &[]),
            key,
            at,
            version: 0,
            events: BTreeMap::new(),
            arrivals: 0,
            rows: BTreeMap::new(),
            steps: VecDeque::new(),
            is_abridged: false,
        })
    }

    /// Whether the rest of the log can change nothing. With sliding windows, other rows may still hold the time.
    pub fn is_done(&self) -> bool {
        self.table.job().sliding.is_none() && self.rows.values().any(|row| row.phase == Phase::Final)
    }

    pub async fn replay(&mut self, commit: &Commit) -> Result<()> {
        self.version = commit.header.version;
        self.spill.keep_to_budget_in_scratch(&mut self.engine).await?;
        let batches = self.spill.load_commit(&mut self.engine, self.table, commit).await?;
        let is_long = batches.iter().map(Batch::len).sum::<usize>() > 1000;
        busy(is_long, || self.replay_parts(commit, &batches));
        Ok(())
    }

    fn replay_parts(&mut self, commit: &Commit, batches: &[Batch]) {
        for (part, batch) in commit.parts.iter().zip(batches) {
            if !part.is_atomic {
                self.replay_records(batch, commit.latest);
            } else if !self.is_done() {
                self.engine.begin(DeltaMode::ByRecord);
                // The log has only the transactions that were accepted.
                for index in self.engine.transact(batch, commit.latest).unwrap_or_default() {
                    self.track_event(batch, index);
                }
                self.end_step("transaction", None, None);
            }
        }
        self.engine.begin(DeltaMode::Finals);
        if let Some(to) = commit.advance {
            self.engine.advance(to);
        }
        self.end_step("watermark", None, None);
    }

    fn replay_records(&mut self, batch: &Batch, latest: Time) {
        let mut from = 0;
        while from < batch.len() && !self.is_done() {
            let first = (from..batch.len()).find(|index| self.concerns_key(batch, *index)).unwrap_or(batch.len());
            self.engine.begin(DeltaMode::Finals);
            self.engine.process(batch, from..first, latest);
            self.end_step("watermark", None, None);
            if first == batch.len() || self.is_done() {
                return;
            }

            // A changed id is two records, which act as one.
            let last = if batch.is(first, Op::Rename) { first + 1 } else { first };
            self.engine.begin(DeltaMode::ByRecord);
            self.engine.process(batch, first..last + 1, latest);
            if self.engine.has_changed_an_event() {
                for index in first..=last {
                    self.track_event(batch, index);
                }
            }
            let record = batch.draft(last);
            if record.op == Op::Put {
                self.end_step("put", Some(record.id), Some(record.time));
            } else {
                self.end_step("retraction", Some(record.id), None);
            }
            from = last + 1;
        }
    }

    /// Whether a record puts an event under the key, or names one of the key's events.
    fn concerns_key(&self, batch: &Batch, index: usize) -> bool {
        let id = batch.draft(index).id;
        batch.content(index).is_some_and(|(key, _)| key == self.key)
            || (!id.is_empty() && self.events.contains_key(&EventName { id: id.into(), serial: 0 }))
    }

    /// Updates the key's events for a record that was applied.
    fn track_event(&mut self, batch: &Batch, index: usize) {
        let record = batch.draft(index);
        if record.id.is_empty() {
            self.arrivals += 1;
        }
        let name = EventName { id: record.id.into(), serial: self.arrivals };
        self.events.remove(&name);
        if let Some((_, values)) = batch.content(index).filter(|(key, _)| *key == self.key) {
            let names = self.table.0.compiled.plan.layout.inputs.iter().map(|input| input.field.clone());
            let fields = names.zip(values.iter().cloned()).collect();
            self.events.insert(name, Member { version: self.version, id: record.id.into(), time: record.time, fields });
        }
    }

    /// Keeps the events of a final row as its members, even if their ids expire and are used again.
    fn seal_members(&mut self, row: &Row) {
        let is_member = |name: &EventName, event: &mut Member| name.serial == 0 && times_of(row).contains(&event.time);
        let members: Vec<_> = self.events.extract_if(.., is_member).collect();
        for (name, event) in members {
            self.events.insert(EventName { serial: event.time as u64 | 1 << 63, ..name }, event);
        }
    }

    /// Remembers a row if it holds the time.
    fn track_row(&mut self, row: &Row) {
        if times_of(row).contains(&self.at) {
            self.rows.insert(row.start, row.clone());
        }
    }

    /// Ends the engine's commit, and makes a step of its deltas. Rows that it made final are a step of their own.
    fn end_step(&mut self, cause: &'static str, id: Option<&str>, time: Option<Time>) {
        let is_session = self.table.job().session.is_some();
        let mut edits = Vec::new();
        let mut closings = Vec::new();
        for delta in self.engine.end() {
            let Some(row) = delta.after.as_ref().or(delta.before.as_ref()).filter(|row| row.key == self.key) else {
                continue;
            };
            let holds_time = times_of(row).contains(&self.at);
            if row.phase == Phase::Final {
                if holds_time {
                    self.seal_members(row);
                    closings.push(Delta { before: self.rows.get(&row.start).cloned(), after: delta.after });
                } else if is_session && row.end <= self.at {
                    self.events.retain(|_, event| event.time >= row.end);
                }
            } else if changes_only_phase(&delta) {
                self.track_row(row);
            } else if holds_time || is_session {
                // Any session of the key may later be merged into the one that holds the time.
                edits.push(delta);
            }
        }
        let version = self.version;
        if !edits.is_empty() {
            let id = id.filter(|id| !id.is_empty()).map(Into::into);
            self.push_step(Step { version, effect: effect_of(&edits, is_session), cause, id, time, deltas: edits });
        }
        if !closings.is_empty() {
            self.push_step(Step {
                version,
                effect: "closed",
                cause: "watermark",
                id: None,
                time: None,
                deltas: closings,
            });
        }
    }

    fn push_step(&mut self, step: Step) {
        for Delta { before, after } in &step.deltas {
            if let Some(row) = before {
                self.rows.remove(&row.start);
            }
            if let Some(row) = after {
                self.track_row(row);
            }
        }
        self.steps.push_back(step);
        if self.steps.len() > MAX_LISTED {
            self.steps.pop_front();
            self.is_abridged = true;
        }
    }

    pub fn finish(mut self) -> Explanation {
        if !self.is_done() {
            // The steps leave out changes of phase that records of other keys caused.
            self.engine.each_live_row(|row| {
                if row.key == self.key && times_of(&row).contains(&self.at) {
                    self.rows.insert(row.start, row);
                }
            });
        }
        let rows: Vec<Row> = self.rows.into_values().collect();
        let span = rows.first().zip(rows.last()).map(|(first, last)| first.start..last.end);
        let mut members: Vec<Member> = self.events.into_values().collect();
        members.retain(|event| span.as_ref().is_some_and(|span| span.contains(&event.time)));
        members.sort_by_key(|event| event.time);
        let is_abridged = self.is_abridged || members.len() > MAX_LISTED;
        members.truncate(MAX_LISTED);
        let steps = steps_leading_to(span.unwrap_or(self.at..self.at.saturating_add(1)), self.steps);
        Explanation { rows, members, steps, is_abridged }
    }
}

/// The steps that led to the rows over `times`. It follows them backwards, through merges and splits.
fn steps_leading_to(mut times: Range<Time>, all: VecDeque<Step>) -> Vec<Step> {
    let mut steps = Vec::new();
    for step in all.into_iter().rev() {
        if images(&step.deltas).any(|row| row.start < times.end && times.start < row.end) {
            for row in images(&step.deltas) {
                times = times.start.min(row.start)..times.end.max(row.end);
            }
            steps.push(step);
        }
    }
    steps.reverse();
    steps
}
