//! What runs in Spark's Python workers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use pyo3::prelude::*;
use retide_core::internal::{Detail, Journal, Layout, Op};
use retide_core::latest::{Kind, decide};
use retide_core::{Decimal, Key, Outcome, Time, Value};
use retide_formats::internal::{Batches, Chunk, Parsed, Place, Reader, Source, quoted};
use retide_pipeline::internal::{InOrder, Plan, cause};

use crate::error::{Failure, Result};
use crate::frame::{self, Frame, Shaper};
use crate::job;

/// The reason, the message and the record.
type Reject = (&'static str, String, String);

/// Gives `each` every chunk, parsed, with the number of rows before it. It gives the records that cannot be read.
fn parse(
    plan: &Plan,
    layout: &Layout,
    batches: Batches,
    mut each: impl FnMut(&Chunk, &Parsed, u64) -> Result<()>,
) -> Result<Vec<Reject>> {
    let mut reader =
        Reader::new(vec![Source::Batches("data".into(), batches)], plan.spec.wanted.clone(), plan.read.clone());
    let (mut position, mut rejects) = (InOrder::new(plan), Vec::new());
    while let Some(chunk) = reader.next(Vec::new())? {
        let (mut parsed, rows) = position.parse(plan, layout, &chunk, Vec::new);
        if let Some(ambiguity) = parsed.ambiguity.take() {
            return Err(Failure::Coded("ambiguous", ambiguity.message));
        }
        rejects.extend(
            parsed.rejected.iter().map(|bad| (bad.fault.reason, bad.fault.message.clone(), chunk.raw(bad.place))),
        );
        each(&chunk, &parsed, rows)?;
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
    let (plan, batches) = (Plan::new(&job::parse(job)?)?, frame::batches(data)?);
    py.detach(|| {
        let layout = Journal::new(plan.config.clone(), plan.options.clone(), None)?.layout();
        let mut winners = HashMap::<retide_core::Text, Winner>::new();
        let rejects = parse(&plan, &layout, batches, |_, Parsed { batch, places, .. }, rows| {
            for (index, Place { line, .. }) in places.iter().enumerate() {
                let draft = batch.draft(index);
                let content = batch.content(index).map(|(key, values)| (key, draft.time, values.into()));
                let kind = if draft.op == Op::Put { Kind::Upsert } else { Kind::Terminal };
                let (rank, row) = ((kind, draft.revision), rows + u64::from(*line));
                match winners.entry(draft.id.into()) {
                    Entry::Occupied(mut held) if held.get().rank == rank => {
                        held.get_mut().is_tied |= held.get().content != content
                    }
                    Entry::Occupied(held) if !decide(Some(held.get().rank), rank).is_changed() => {}
                    entry => drop(entry.insert_entry(Winner { rank, row, content, is_tied: false })),
                }
            }
            Ok(())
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
    plan: Plan,
    time: String,
    journal: Journal,
}

#[pymethods]
impl Operator {
    #[new]
    fn new(py: Python<'_>, job: &str, snapshot: Option<&[u8]>) -> Result<Self> {
        let job = job::parse(job)?;
        let mut plan = Plan::new(&job)?;
        // A micro-batch has no order, so the watermark moves only after all of it.
        (plan.options.tracker, plan.schema.phase) = (None, true);
        let journal = py.detach(|| Journal::new(plan.config.clone(), plan.options.clone(), snapshot))?;
        Ok(Self { plan, time: job.time, journal })
    }

    /// Applies a micro-batch at the wall time `now`, and gives its deltas as `version`, and its rejects.
    fn step(
        &mut self,
        py: Python<'_>,
        data: &Bound<'_, PyAny>,
        version: u64,
        now: Time,
    ) -> Result<(Frame, Vec<Reject>)> {
        let (Self { plan, time, journal }, batches) = (self, frame::batches(data)?);
        py.detach(|| {
            let shaper = Shaper::new(plan.schema.clone(), time, Some(batches.schema()));
            let latest = plan.max_future.map_or(Time::MAX, |most| now.saturating_add_unsigned(most));
            let (mut highest, mut refused) = (None, Vec::new());
            journal.begin(Detail::ByComparison);
            let mut rejects = parse(plan, &journal.layout(), batches, |chunk, Parsed { batch, places, .. }, _| {
                let mut times: Vec<_> = (0..batch.len()).map(|index| batch.time(index)).collect();
                for (index, refusal) in journal.process(batch, 0..batch.len(), latest) {
                    // A refused record is late, too far ahead or out of range. None of those moves the watermark.
                    let message = cause(&plan.schema.clock, times[index].take(), &refusal);
                    refused.push((refusal.reason().code(), message, chunk.raw(places[index])));
                }
                highest = times.into_iter().fold(highest, Option::max);
                Ok(())
            })?;
            rejects.append(&mut refused);
            if let Some((highest, delay)) = highest.zip(plan.max_delay) {
                journal.advance(highest.saturating_sub_unsigned(delay).min(Time::MAX - 1));
            }
            let deltas = journal.end();
            Ok((Frame(vec![shaper.changes(&[Outcome::new(version, journal.watermark(), deltas)])?]), rejects))
        })
    }

    fn snapshot(&self, py: Python<'_>) -> Result<Vec<u8>> {
        Ok(py.detach(|| self.journal.snapshot())?)
    }
}
