//! Replays the changes to one key's events, and watches its rows that hold one time.
//!
//! Each record or transaction is a commit of its own in a new engine, and its deltas are one step of the explanation.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;

use retide_core::internal::{Batch, DeltaMode, Draft, Op, Schedule, TableEngine};
use retide_core::{Delta, Phase, Row, Time, Value};

use super::explain::{Explain, Explanation, Member, Step};
use crate::format::v2::history::{Change, ChangeKind};
use crate::format::v2::runs::decode_values;
use crate::spill::Spill;
use crate::{Result, Table};

/// How many steps, and how many members, are listed unless all are asked for.
const MAX_LISTED: usize = 10_000;
/// The effect of a step that makes rows final.
const CLOSED: &str = "closed";

struct Event {
    version: u64,
    id: String,
    time: Time,
    values: Vec<Value>,
}

pub(super) struct Tracer<'a> {
    table: &'a Table,
    engine: TableEngine,
    subject: &'a Explain,
    /// How many steps, and how many members, it lists.
    max_listed: usize,
    /// Every event that was added, or `None` once it is removed. An id that has expired may be used again, so the
    /// engine knows an event by its number in this list.
    events: Vec<Option<Event>>,
    /// The number of the newest event with each id.
    numbers: HashMap<String, usize>,
    /// The rows that hold the time, by their start.
    rows: BTreeMap<Time, Row>,
    /// Until [`Self::date_closings`] has run, a step that closes a row has that row alone, and no version.
    steps: VecDeque<Step>,
    is_abridged: bool,
}

fn times_of(row: &Row) -> Range<Time> {
    row.start..row.end
}

impl Explain {
    fn is_about(&self, row: &Row) -> bool {
        if self.is_start { row.start == self.at } else { times_of(row).contains(&self.at) }
    }
}

/// The rows before and after.
fn images(deltas: &[Delta]) -> impl Iterator<Item = &Row> {
    deltas.iter().flat_map(|delta| delta.before.iter().chain(&delta.after))
}

/// The number of the first record that was applied together with a change's.
fn first_record(change: &Change<'_>) -> u64 {
    match change.head.kind {
        ChangeKind::InTransaction { first_record, .. } => first_record,
        _ => change.head.record,
    }
}

/// The step that a change is part of, still without its effect and its deltas.
fn step_of(change: &Change<'_>) -> Step {
    let id = change.head.id.text();
    let (cause, id, time) = match change.head.kind {
        ChangeKind::Added => ("put", id, Some(change.time)),
        ChangeKind::Removed { new_time, new_id } => {
            (if new_time.is_some() { "put" } else { "retraction" }, new_id.map_or(id, Into::into), new_time)
        }
        ChangeKind::InTransaction { .. } | ChangeKind::Watermark => ("transaction", String::new(), None),
    };
    let id = Some(id).filter(|id| !id.is_empty());
    Step { version: change.head.version, effect: "", cause, id, time, deltas: Vec::new() }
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
    pub fn new(table: &'a Table, subject: &'a Explain, schedule: &Schedule) -> Result<Self> {
        let mut engine = table.0.compiled.replay_engine()?;
        if schedule.covers(&subject.key) {
            engine.reschedule(schedule)?;
        }
        Ok(Self {
            table,
            engine,
            subject,
            max_listed: if subject.is_in_full { usize::MAX } else { MAX_LISTED },
            events: Vec::new(),
            numbers: HashMap::new(),
            rows: BTreeMap::new(),
            steps: VecDeque::new(),
            is_abridged: false,
        })
    }

    /// Replays the encoded changes through a version, and then moves to its watermark. `None` if they cannot have
    /// been made. If it `follows_watermark`, each change is made under the watermark of its time.
    pub fn replay(
        &mut self,
        encoded: &[Vec<u8>],
        version: u64,
        watermark: Option<Time>,
        follows_watermark: bool,
    ) -> Option<()> {
        let mut changes: Vec<_> = encoded.iter().map(|key| Change::decode(key)).collect::<Option<_>>()?;
        changes.retain(|change| change.head.version <= version);
        changes.sort_by_key(Change::order);
        let mut batch = Batch::new(&self.engine.layout());
        for together in changes.chunk_by(|a, b| (a.head.version, first_record(a)) == (b.head.version, first_record(b)))
        {
            if follows_watermark {
                self.advance(together[0].watermark());
            }
            batch.clear();
            for change in together {
                self.push_record(change, &mut batch)?;
            }
            self.engine.begin(DeltaMode::ByRecord);
            self.engine.transact(&batch, Time::MAX).ok()?;
            self.end_step(step_of(&together[0]));
        }
        self.advance(watermark);
        Some(())
    }

    /// Adds the record that makes a change, and updates the events for it.
    fn push_record(&mut self, change: &Change<'_>, batch: &mut Batch) -> Option<()> {
        let (id, time) = (change.head.id.text(), change.time);
        let op = if change.is_added() { Op::Put } else { Op::Remove };
        let values = decode_values(change.encoded_values).filter(|values| values.len() == batch.width())?;
        for (input, value) in values.iter().enumerate() {
            batch.set_value(input, value.clone());
        }
        batch.push(Draft { op, time, key: self.subject.key.encoded(), id: &id, revision: None, source: "" });
        if change.is_added() {
            batch.number_last_event(self.events.len() as u64);
            self.numbers.insert(id.clone(), self.events.len());
            self.events.push(Some(Event { version: change.head.version, id, time, values }));
        } else {
            let number = self.numbers.remove(&id)?;
            batch.number_last_event(number as u64);
            self.events[number] = None;
        }
        Some(())
    }

    /// Raises the watermark, and makes a step for each row that holds the time and becomes final.
    fn advance(&mut self, watermark: Option<Time>) {
        let Some(to) = watermark.filter(|_| watermark > self.engine.watermark()) else { return };
        self.engine.begin(DeltaMode::Finals);
        self.engine.advance(to);
        for row in self.end_commit().into_iter().filter_map(|delta| delta.after) {
            if self.subject.is_about(&row) {
                let deltas = vec![Delta { before: self.rows.get(&row.start).cloned(), after: Some(row) }];
                self.push_step(Step { version: 0, effect: CLOSED, cause: "watermark", id: None, time: None, deltas });
            }
        }
    }

    fn end_commit(&mut self) -> Vec<Delta> {
        let mut deltas = self.engine.end();
        self.table.0.compiled.hide_values_in(&mut deltas);
        deltas
    }

    /// Ends the engine's commit, and makes a step of its deltas.
    fn end_step(&mut self, step: Step) {
        let is_session = self.table.job().session.is_some();
        let mut deltas = self.end_commit();
        let mut adjustments = self.engine.take_adjustments();
        self.table.0.compiled.hide_values_in(&mut adjustments);
        adjustments.retain(|delta| images(std::slice::from_ref(delta)).any(|row| self.subject.is_about(row)));
        if !adjustments.is_empty() {
            return self.push_step(Step { effect: "adjusted", deltas: adjustments, ..step });
        }
        // Any session of the key may later be merged into the one that holds the time.
        deltas.retain(|delta| is_session || images(std::slice::from_ref(delta)).any(|row| self.subject.is_about(row)));
        if !deltas.is_empty() {
            self.push_step(Step { effect: effect_of(&deltas, is_session), deltas, ..step });
        }
    }

    fn push_step(&mut self, step: Step) {
        for Delta { before, after } in &step.deltas {
            if let Some(row) = before {
                self.rows.remove(&row.start);
            }
            if let Some(row) = after.as_ref().filter(|row| self.subject.is_about(row)) {
                self.rows.insert(row.start, row.clone());
            }
        }
        self.steps.push_back(step);
        if self.steps.len() > self.max_listed {
            self.steps.pop_front();
            self.is_abridged = true;
        }
    }

    /// Gives each step that closes a row its version, and the phase that the row had before that. It joins the steps of
    /// one version that follow each other.
    async fn date_closings(&mut self, spill: &Spill) -> Result<()> {
        let mut dated: VecDeque<Step> = VecDeque::new();
        let (mut version, mut reached) = (0, Time::MIN);
        for mut step in std::mem::take(&mut self.steps) {
            if let (CLOSED, [Delta { before: Some(before), .. }]) = (step.effect, step.deltas.as_mut_slice()) {
                let needed = self.engine.closing_watermark(before.end);
                if needed > reached {
                    (version, reached) = spill.version_reaching(needed).await?;
                }
                if needed > before.end && spill.version_reaching(before.end).await?.0 < version {
                    before.phase = Phase::Closing;
                }
                step.version = version;
                if let Some(last) = dated.back_mut().filter(|last| last.effect == CLOSED && last.version == version) {
                    last.deltas.append(&mut step.deltas);
                    continue;
                }
            }
            dated.push_back(step);
        }
        self.steps = dated;
        Ok(())
    }

    pub async fn finish(mut self, spill: &Spill) -> Result<Explanation> {
        self.date_closings(spill).await?;
        // The steps leave out changes of phase, until a row is final.
        self.engine.each_live_row(|mut row| {
            if self.subject.is_about(&row) {
                self.table.0.compiled.hide_values(&mut row);
                self.rows.insert(row.start, row);
            }
        });
        let rows: Vec<Row> = self.rows.into_values().collect();
        let span = rows.first().zip(rows.last()).map(|(first, last)| first.start..last.end);
        let mut events: Vec<Event> = self.events.into_iter().flatten().collect();
        events.retain(|event| span.as_ref().is_some_and(|span| span.contains(&event.time)));
        events.sort_by(|a, b| (a.time, &a.id).cmp(&(b.time, &b.id)));
        let is_abridged = self.is_abridged || events.len() > self.max_listed;
        let inputs = &self.table.0.compiled.plan.layout.inputs;
        let member = |Event { version, id, time, values }| {
            let fields = inputs.iter().map(|input| input.field.clone()).zip(values).collect();
            Member { version, id, time, fields }
        };
        let members = events.into_iter().take(self.max_listed).map(member).collect();
        let at = self.subject.at;
        let steps = steps_leading_to(span.unwrap_or(at..at.saturating_add(1)), self.steps);
        Ok(Explanation { rows, members, steps, is_abridged })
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
