//! Runs a user's file with the reader and the operator of `retide window`, a step at a time.
//!
//! Each of the first records is a step, and all the others are one step together, so the last rows are those of the
//! whole file. The user's edits are steps too, and go between those.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use retide_core::internal::{Batch, DeltaMode, Draft, FanOut, Op, TableEngine};
use retide_core::{Decimal, Key, Reason, Refusal, Time, Value};
use retide_formats::Error;
use retide_formats::internal::{Data, TimeReader};
use retide_pipeline::Summary;
use retide_pipeline::internal::{Cause, ParsedChunk, Plan, RecordReader, Rejection};
use serde::Deserialize;

use crate::trace::{Delta, Event, Step, Trace, text_of};
use crate::upload::{Flags, split};

/// This many records have a step of their own, and a place on the timeline.
const STEPPED_RECORDS: u64 = 1000;
const MAX_RECORDS: u64 = 1_000_000;
/// The most changes to rows in all steps together, and about the most bytes of their keys.
const MAX_DELTAS: u64 = 200_000;
const MAX_KEY_BYTES: usize = 32 << 20;
/// How many refusals the step of the remaining records quotes.
const QUOTED_REFUSALS: usize = 5;

#[derive(Deserialize)]
struct Request {
    name: String,
    flags: Flags,
    edits: VecDeque<Edit>,
    /// The wall clock, which WebAssembly cannot read.
    now: Time,
}

#[derive(Deserialize)]
struct Edit {
    /// How many of the file's steps come before it.
    after: usize,
    label: String,
    #[serde(flatten)]
    action: Action,
}

#[derive(Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Action {
    Put { id: String, key: Vec<String>, time: String, values: Vec<Option<String>> },
    Retract { id: String },
    Advance { to: String },
}

struct Runner {
    plan: Arc<Plan>,
    engine: TableEngine,
    /// The latest time that a record may have.
    latest: Time,
    edits: VecDeque<Edit>,
    steps: Vec<Step>,
    file_steps: usize,
    summary: Summary,
    /// The values of the events that are on the timeline, by id.
    drawn: BTreeMap<String, Vec<Value>>,
    /// The step of the remaining records, once it has begun, and how many records came before it.
    rest: Option<(Step, Summary)>,
    quoted_refusals: Vec<String>,
    fan_out: FanOut,
    deltas: u64,
    key_bytes: usize,
}

fn too_large(what: &str) -> Error {
    Error::new("too-large", format!("this makes too many {what} for the playground; the command has no such limit"))
}

impl Runner {
    fn event(&self, batch: &Batch, index: usize, id: &str) -> Option<Event> {
        let (key, values) = batch.content(index)?;
        Some(Event::new(id, &key, batch.time(index)?, values, &self.plan.schema))
    }

    /// Applies some records, and notes in `step` what became of their events. In a job without ids, a new event is
    /// drawn under `name`. Without a `name`, only the events that are already drawn are followed.
    fn process(
        &mut self,
        batch: &Batch,
        records: Range<usize>,
        name: Option<&str>,
        step: &mut Step,
    ) -> Result<Vec<(usize, Refusal)>, Error> {
        if self.fan_out.overlap() > 1 {
            for index in records.clone() {
                if let (Some((key, _)), Some(time)) = (batch.content(index), batch.time(index)) {
                    self.fan_out.add(&key, time);
                }
            }
            if self.fan_out.weight() > MAX_DELTAS {
                return Err(too_large("rows"));
            }
        }
        let refusals = self.engine.process(batch, records, self.latest);
        let id_of = |index| if batch.has_ids() { batch.id(index) } else { name.unwrap_or_default() };
        let applied: Vec<usize> = self.engine.take_applied().map(|record| record.index).collect();
        for index in applied {
            let id = id_of(index);
            if name.is_none() && !self.drawn.contains_key(id) {
                continue;
            }
            step.puts.retain(|event| event.id != id);
            if let Some(event) = self.event(batch, index, id) {
                self.drawn.insert(id.into(), batch.values(index).to_vec());
                step.puts.push(event);
            } else {
                self.drawn.remove(id);
                step.removes.push(id.into());
            }
        }
        if name.is_some() {
            step.refused.extend(refusals.iter().filter_map(|(index, _)| self.event(batch, *index, id_of(*index))));
        }
        Ok(refusals)
    }

    /// Ends the engine's commit, which becomes `step`. It returns what the engine accepted.
    fn end_step(&mut self, mut step: Step) -> Result<Summary, Error> {
        let mut counts = Summary::default();
        counts.add_accepted(self.engine.take_counts());
        if step.status.is_empty() {
            step.status = match counts {
                Summary { applied: 1.., .. } => "applied",
                Summary { filtered: 1.., .. } => "filtered",
                Summary { stale: 1.., .. } => "stale",
                _ => "unchanged",
            };
        }
        let deltas = self.engine.end();
        let rows = deltas.iter().flat_map(|delta| delta.before.iter().chain(&delta.after));
        self.key_bytes += rows.map(|row| row.key.encoded_bytes().len()).sum::<usize>();
        self.deltas += deltas.len() as u64;
        if self.deltas > MAX_DELTAS || self.key_bytes > MAX_KEY_BYTES {
            return Err(too_large("rows"));
        }
        step.deltas = deltas.iter().map(|delta| Delta::new(delta, &self.plan.schema)).collect();
        step.watermark = self.engine.watermark().map(|time| self.plan.schema.time_formatter.format(time));
        self.steps.push(step);
        Ok(counts)
    }

    fn refuse(&mut self, step: &mut Step, rejection: Rejection<'_>) {
        rejection.count_in(&mut self.summary);
        step.status = "refused";
        step.message = rejection.message(&self.plan.schema.time_formatter);
    }

    /// Makes a step of one record: that at `records`, with its rename if it has one, or else an `unreadable` one.
    fn step_record(
        &mut self,
        chunk: &ParsedChunk,
        records: Range<usize>,
        unreadable: Range<usize>,
    ) -> Result<(), Error> {
        self.apply_edits(self.file_steps)?;
        let place = match records.clone().last() {
            Some(index) => chunk.parsed.places[index],
            None => chunk.parsed.rejected[unreadable.start].place,
        };
        let name = format!("line {}", chunk.line(place));
        let record: String = chunk.raw.raw(place).chars().take(300).collect();
        let mut step = Step { label: format!("{name}: {record}"), ..Step::default() };
        self.engine.begin(DeltaMode::ByRecord);
        let refusals = self.process(&chunk.parsed.batch, records, Some(&name), &mut step)?;
        let refused = refusals.iter().map(|(index, refusal)| (*index, Cause::Refused(refusal)));
        for rejection in chunk.rejections(unreadable, refused) {
            self.refuse(&mut step, rejection);
        }
        let counts = self.end_step(step)?;
        self.summary.add_counts(&counts);
        self.file_steps += 1;
        Ok(())
    }

    fn read_chunk(&mut self, chunk: &ParsedChunk) -> Result<(), Error> {
        let (batch, rejected) = (&chunk.parsed.batch, &chunk.parsed.rejected);
        let (mut record, mut unreadable) = (0, 0);
        while (self.file_steps as u64) < STEPPED_RECORDS {
            if let Some(next) = rejected.get(unreadable).filter(|next| next.after <= record) {
                if next.is_refusal() {
                    self.step_record(chunk, record..record, unreadable..unreadable + 1)?;
                }
                unreadable += 1;
            } else if record < batch.len() {
                let end = record + 1 + usize::from(batch.is(record, Op::Rename));
                self.step_record(chunk, record..end, 0..0)?;
                record = end;
            } else {
                return Ok(());
            }
        }
        if record == batch.len() && unreadable == rejected.len() {
            return Ok(());
        }

        let (mut step, before) = match self.rest.take() {
            Some(rest) => rest,
            None => {
                self.apply_edits(self.file_steps)?;
                self.engine.begin(DeltaMode::ByComparison);
                (Step::default(), self.summary)
            }
        };
        let refusals = self.process(batch, record..batch.len(), None, &mut step)?;
        let refused = refusals.iter().map(|(index, refusal)| (*index, Cause::Refused(refusal)));
        for rejection in chunk.rejections(unreadable..rejected.len(), refused) {
            rejection.count_in(&mut self.summary);
            if self.quoted_refusals.len() < QUOTED_REFUSALS {
                let message = rejection.message(&self.plan.schema.time_formatter);
                self.quoted_refusals.push(format!("line {}: {message}", rejection.line()));
            }
        }
        self.summary.add_accepted(self.engine.take_counts());
        self.rest = Some((step, before));
        if self.summary.read() > MAX_RECORDS { Err(too_large("records")) } else { Ok(()) }
    }

    fn end_file(&mut self) -> Result<(), Error> {
        if let Some((mut step, before)) = self.rest.take() {
            step.label = format!("the remaining {} records", self.summary.read() - before.read());
            step.status = "applied";
            let refused = self.summary.refused() - before.refused();
            if refused > 0 {
                step.message = format!("{refused} refused, starting with {}", self.quoted_refusals.join("; "));
            }
            self.end_step(step)?;
        }
        self.apply_edits(usize::MAX)
    }

    fn time(&self, text: &str) -> Result<Time, Error> {
        TimeReader::argument("the time", text, self.plan.schema.time_formatter.zone())
    }

    /// The value that an edit gives an input. One that the user left alone keeps its type.
    fn value(&self, id: &str, input: usize, text: Option<&str>) -> Result<Value, Error> {
        let held = self.drawn.get(id).and_then(|values| values.get(input));
        if let Some(held) = held.filter(|held| text_of(held).as_deref() == text) {
            return Ok(held.clone());
        }
        let Some(text) = text else { return Ok(Value::Null) };
        let field = &self.plan.layout.inputs[input];
        match text.parse::<Decimal>() {
            Ok(number) => Ok(number.into()),
            Err(_) if !field.numeric => Ok(text.into()),
            Err(_) => Err(Error::new("bad-number", format!("{} must be a number, such as 25.49", field.field))),
        }
    }

    /// Applies an action. It returns why that was refused, if it was.
    fn apply(&mut self, action: &Action, step: &mut Step) -> Result<Option<String>, Error> {
        let mut batch = Batch::new(&self.plan.layout);
        let id = match action {
            Action::Advance { to } => {
                let to = self.time(to)?;
                if self.engine.watermark().is_some_and(|held| to < held) {
                    return Ok(Some("the watermark never moves back".into()));
                }
                self.engine.advance(to);
                step.status = "applied";
                return Ok(None);
            }
            Action::Retract { id } | Action::Put { id, .. } if !batch.has_ids() && self.drawn.contains_key(id) => {
                return Ok(Some(
                    "only an event with an id can be changed, so choose the field that has the ids".into(),
                ));
            }
            Action::Retract { id } if !self.drawn.contains_key(id) => {
                return Ok(Some(format!("no event on the timeline has the id {id:?}")));
            }
            Action::Retract { id } => {
                batch.push(Draft { op: Op::Remove, time: 0, key: "", id, revision: None, source: "" });
                id
            }
            Action::Put { id, key, time, values } => {
                if key.len() != self.plan.schema.keys.len() || values.len() != batch.width() {
                    return Ok(Some("this change was made with other keys or aggregates".into()));
                }
                let time = self.time(time)?;
                for (input, text) in values.iter().enumerate() {
                    batch.set_value(input, self.value(id, input, text.as_deref())?);
                }
                if let Some((input, formatter)) = &self.plan.spec.time_input {
                    batch.set_value(*input, formatter.format(time).into());
                }
                let key = Key::tuple(key);
                batch.push(Draft { op: Op::Put, time, key: key.encoded(), id, revision: None, source: "" });
                id
            }
        };
        let refusals = self.process(&batch, 0..1, Some(id), step)?;
        let times = &self.plan.schema.time_formatter;
        Ok(refusals.first().map(|(_, refusal)| match (refusal.row(), refusal.reason()) {
            (Some(row), _) => {
                format!("it would touch the final row [{}, {})", times.format(row.start), times.format(row.end))
            }
            (None, Reason::Sealed) => "it would touch a final row".into(),
            (None, _) => refusal.to_string(),
        }))
    }

    /// Applies the edits that come after at most this many of the file's steps.
    fn apply_edits(&mut self, after: usize) -> Result<(), Error> {
        while let Some(edit) = self.edits.pop_front_if(|edit| edit.after <= after) {
            let mut step = Step { label: edit.label, is_edit: true, ..Step::default() };
            self.engine.begin(DeltaMode::ByRecord);
            if let Some(message) = self.apply(&edit.action, &mut step)? {
                step.status = "refused";
                step.message = message;
            }
            self.end_step(step)?;
        }
        Ok(())
    }
}

/// Runs an upload, and gives its trace as JSON.
pub fn window(upload: &[u8]) -> Result<String, Error> {
    let (Request { name, flags, edits, now }, file) = split(upload)?;
    let job = flags.job()?;
    let mut plan = Plan::new(&job)?;
    let mut engine = TableEngine::new(plan.config.clone(), plan.options.clone(), None)?;
    engine.list_applied_records();
    plan.layout = engine.layout();
    let plan = Arc::new(plan);
    let mut runner = Runner {
        plan: Arc::clone(&plan),
        engine,
        latest: plan.latest_time(now),
        edits,
        steps: Vec::new(),
        file_steps: 0,
        summary: Summary::default(),
        drawn: BTreeMap::new(),
        rest: None,
        quoted_refusals: Vec::new(),
        fan_out: FanOut::new(&plan.config),
        deltas: 0,
        key_bytes: 0,
    };
    let mut reader = RecordReader::new(Arc::clone(&plan), Data::Bytes(name, file));
    while let Some(chunk) = reader.next_chunk()? {
        runner.read_chunk(&chunk)?;
    }
    runner.end_file()?;

    let mut warnings = plan.warnings.clone();
    warnings.extend(reader.take_warnings());
    warnings.extend(runner.summary.filter_warning(&job));
    if plan.options.max_ahead_in_a_row.is_some_and(|most| runner.summary.future >= most.into()) {
        warnings
            .push("many records are too far past the wall clock, and the command stops at a long run of those".into());
    }
    let trace = Trace {
        keys: plan.schema.keys.clone(),
        columns: plan.schema.aggregates.iter().map(|aggregate| aggregate.column_name()).collect(),
        fields: plan.layout.inputs.iter().map(|input| input.field.clone()).collect(),
        zone: plan.schema.time_formatter.zone().map(|zone| zone.name().into()),
        steps: runner.steps,
        summary: runner.summary.to_string(),
        warnings,
    };
    // Strings and lists always serialize.
    Ok(serde_json::to_string(&trace).unwrap_or_default())
}
