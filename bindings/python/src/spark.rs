//! What runs in Spark's Python workers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use pyo3::prelude::*;
use retide_core::internal::{DeltaMode, Op, TableEngine};
use retide_core::latest::{Kind, decide};
use retide_core::{Decimal, Key, Outcome, Time, Value};
use retide_formats::internal::{Batches, Data, quoted};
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
            let shaper = Shaper::new(plan.schema.clone(), time, Some(batches.schema()));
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
