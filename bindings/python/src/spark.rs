//! What runs in Spark's Python workers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use pyo3::prelude::*;
use retide_core::internal::{Batch, DeltaMode, Op, TableEngine};
use retide_core::latest::{Kind, decide};
use retide_core::{Decimal, Key, Outcome, Time, Value};
use retide_formats::internal::{Batches, Data, RecordSpec, quoted};
use retide_pipeline::Job;
use retide_pipeline::internal::{Cause, ParsedChunk, Plan, PlanOptions, RecordReader, Rejection};

use crate::error::{Failure, Result};
use crate::frame::{self, Frame, Shaper};
use crate::job;

/// The reason, the message and the record.
type Reject = (&'static str, String, String);

fn reject(plan: &Plan, rejection: &Rejection<'_>) -> Reject {
    (rejection.reason(), rejection.message(&plan.schema.time_formatter), rejection.record())
}

/// Calls `each` with every chunk of `batches`, and returns the rejects of the records that cannot be read.
fn read(plan: &Arc<Plan>, batches: Batches, mut each: impl FnMut(&ParsedChunk)) -> Result<Vec<Reject>> {
    let mut reader = RecordReader::new(Arc::clone(plan), Data::Batches("data".into(), batches));
    let mut rejects = Vec::new();
    while let Some(chunk) = reader.next_chunk()? {
        // A row's number within a partition would mean nothing to the user, so the message has no place.
        if let Some(ambiguity) = &chunk.parsed.ambiguity {
            return Err(Failure::Coded("ambiguous", ambiguity.message.clone()));
        }
        rejects.extend(chunk.rejections(0..chunk.parsed.rejected.len(), []).map(|rejection| reject(plan, &rejection)));
        each(&chunk);
    }
    Ok(rejects)
}

/// The fields that a job reads of a DataFrame that has these `columns`, and the fields that it computes.
#[pyfunction]
pub fn job_fields(job: &str, columns: Vec<String>) -> Result<(Vec<String>, Vec<String>)> {
    let RecordSpec { wanted, program, .. } = Plan::new(&job::parse(job)?)?.spec;
    let has = |slot: usize| columns.contains(&wanted.names[slot]);
    let read = (0..wanted.names.len()).filter(|slot| has(*slot) || wanted.needs(*slot, has));
    Ok((read.map(|slot| wanted.names[slot].clone()).collect(), program.field_names().map(Into::into).collect()))
}

/// What `value` gives for each of so many `rows` that can be read by `job`.
fn for_each_row<T: Clone + Send>(
    py: Python<'_>,
    mut job: Job,
    data: &Bound<'_, PyAny>,
    rows: usize,
    value: impl Fn(&Batch, usize) -> Option<T> + Sync,
) -> Result<Vec<Option<T>>> {
    // A schedule may be long, and has no bearing on how records are read.
    job.schedule = None;
    let mut plan = Plan::new(&job)?;
    let batches = frame::batches(data)?;
    py.detach(|| {
        // This layout keeps ids as text.
        plan.layout = TableEngine::new(plan.config.clone(), plan.options.clone(), None)?.layout();
        let mut values = vec![None; rows];
        // The job itself reports what it refuses.
        read(&Arc::new(plan), batches, |chunk| {
            for (index, place) in chunk.parsed.places.iter().enumerate() {
                values[chunk.line(*place) as usize - 1] = value(&chunk.parsed.batch, index);
            }
        })?;
        Ok(values)
    })
}

/// The text of the computed field `name` in each row, by which Spark can shuffle. `None` if it is empty or fails.
#[pyfunction]
pub fn computed_texts(
    py: Python<'_>,
    job: &str,
    name: &str,
    data: &Bound<'_, PyAny>,
    rows: usize,
) -> Result<Vec<Option<String>>> {
    // Of a retraction, nothing but the id is read.
    let mut job = job::parse(job)?;
    job.computed_fields.push("(retraction)='delete'".into());
    job.op = Some("(retraction)".into());
    job.id = Some(name.into());
    job.revision = None;
    job.filter.clear();
    job.filter_expressions.clear();
    for_each_row(py, job, data, rows, |batch, index| Some(batch.draft(index).id.into()))
}

/// The time of each row that has one.
#[pyfunction]
pub fn event_times(py: Python<'_>, job: &str, data: &Bound<'_, PyAny>, rows: usize) -> Result<Vec<Option<Time>>> {
    for_each_row(py, job::parse(job)?, data, rows, Batch::time)
}

/// The change to an id that leads so far.
struct Winner {
    rank: (Kind, Option<Decimal>),
    row: u64,
    content: Option<(Key, Time, Box<[Value]>)>,
    /// Whether a put of other content has the same rank.
    is_tied: bool,
}

/// The rows of the puts that no change to their id outranks, as little-endian 64-bit numbers, and the rejects.
#[pyfunction]
pub fn survivors(py: Python<'_>, job: &str, data: &Bound<'_, PyAny>) -> Result<(Vec<u8>, Vec<Reject>)> {
    let mut plan = Plan::new(&job::parse(job)?)?;
    let batches = frame::batches(data)?;
    py.detach(|| {
        // This layout keeps ids as text.
        plan.layout = TableEngine::new(plan.config.clone(), plan.options.clone(), None)?.layout();
        let mut winners = HashMap::<retide_core::Text, Winner>::new();
        let rejects = read(&Arc::new(plan), batches, |chunk| {
            let batch = &chunk.parsed.batch;
            for (index, place) in chunk.parsed.places.iter().enumerate() {
                let draft = batch.draft(index);
                let content = batch.content(index).map(|(key, values)| (key, draft.time, values.into()));
                let kind = if draft.op == Op::Put { Kind::Upsert } else { Kind::Terminal };
                let rank = (kind, draft.revision);
                match winners.entry(draft.id.into()) {
                    Entry::Occupied(mut held) if held.get().rank == rank => {
                        held.get_mut().is_tied |= held.get().content != content
                    }
                    Entry::Occupied(held) if !decide(Some(held.get().rank), rank).is_changed() => {}
                    entry => {
                        entry.insert_entry(Winner { rank, row: chunk.line(*place) - 1, content, is_tied: false });
                    }
                }
            }
        })?;
        if let Some((id, winner)) = winners.iter().filter(|(_, winner)| winner.is_tied).min_by_key(|(id, _)| *id) {
            let (id, revision) = (quoted(id), winner.rank.1.unwrap_or_default());
            let remedy = "a DataFrame has no order to choose by, so give each change to an id its own revision";
            return Err(Failure::Coded(
                "ambiguous",
                format!("id {id} has two different puts at revision {revision}; {remedy}"),
            ));
        }
        let mut rows: Vec<u64> =
            winners.values().filter(|winner| winner.content.is_some()).map(|winner| winner.row).collect();
        rows.sort_unstable();
        Ok((rows.into_iter().flat_map(u64::to_le_bytes).collect(), rejects))
    })
}

/// One bucket of a streaming query.
#[pyclass(module = "retide._native")]
pub struct Operator {
    plan: Arc<Plan>,
    time: String,
    engine: TableEngine,
}

#[pymethods]
impl Operator {
    #[new]
    fn new(py: Python<'_>, job: &str, snapshot: Option<&[u8]>) -> Result<Self> {
        let job = job::parse(job)?;
        let open = |has_numeric_time_extremes| {
            let mut plan = Plan::with_options(&job, PlanOptions { has_numeric_time_extremes, ..PlanOptions::DEFAULT })?;
            // A micro-batch has no order, so the watermark moves only after all of it.
            plan.options.tracker = None;
            plan.schema.phase = true;
            let engine = TableEngine::new(plan.config.clone(), plan.options.clone(), snapshot)?;
            Ok::<_, retide_formats::Error>((plan, engine))
        };
        let (mut plan, engine) = py.detach(|| match open(false) {
            // A checkpoint of release 0.1.0 has another state for the time field's `min` and `max`.
            Err(error) if error.code() == "snapshot-config" => open(true),
            opened => opened,
        })?;
        plan.layout = engine.layout();
        Ok(Self { plan: Arc::new(plan), time: job::model_for_bounds(&job).into(), engine })
    }

    /// Applies a micro-batch at the wall time `now`, and gives its deltas as `version`, and its rejects.
    fn step(
        &mut self,
        py: Python<'_>,
        data: &Bound<'_, PyAny>,
        version: u64,
        now: Time,
    ) -> Result<(Frame, Vec<Reject>)> {
        let Self { plan, time, engine } = self;
        let batches = frame::batches(data)?;
        py.detach(|| {
            let shaper = Shaper::new(plan.schema.clone(), time, Some(frame::unhidden_columns(&batches.schema(), plan)));
            let latest = plan.latest_time(now);
            let mut highest = None;
            let mut refused = Vec::new();
            engine.begin(DeltaMode::ByComparison);
            let mut rejects = read(plan, batches, |chunk| {
                let batch = &chunk.parsed.batch;
                let refusals = engine.process(batch, 0..batch.len(), latest);
                let causes = refusals.iter().map(|(index, refusal)| (*index, Cause::Refused(refusal)));
                refused.extend(chunk.rejections(0..0, causes).map(|rejection| reject(plan, &rejection)));
                // A refused record is late, too far ahead or out of range. None of those moves the watermark.
                let mut times: Vec<_> = (0..batch.len()).map(|index| batch.time(index)).collect();
                for (index, _) in &refusals {
                    times[*index] = None;
                }
                highest = times.into_iter().fold(highest, Option::max);
            })?;
            rejects.append(&mut refused);
            if let Some((highest, delay)) = highest.zip(plan.max_delay) {
                engine.advance(highest.saturating_sub_unsigned(delay).min(Time::MAX - 1));
            }
            let deltas = engine.end();
            Ok((Frame(vec![shaper.changes(&[Outcome::new(version, engine.watermark(), deltas)])?]), rejects))
        })
    }

    fn snapshot(&self, py: Python<'_>) -> Result<Vec<u8>> {
        Ok(py.detach(|| self.engine.snapshot())?)
    }
}
