//! The engine and the view, one command at a time.

use pyo3::prelude::*;
use retide_core::{Agg, Change, Delta, Event, Key, Outcome, Refusal, Time};
use retide_pipeline::internal::Plan;

use crate::aggregate::{InPython, Raised};
use crate::error::{Failure, Result};
use crate::job::{self, Clock};
use crate::values::{self, Field, PlainDelta, PlainId, PlainOutcome, PlainRow, comparable_row};

/// The id, key, time and fields.
type PlainEvent = (String, Vec<String>, Time, Vec<(String, Field)>);

/// A built-in one, or the name, field and adapter of one in Python.
#[derive(FromPyObject)]
enum PlainAgg {
    Named(String),
    Custom(String, String, Py<PyAny>),
}

/// A put, or the id to remove.
#[derive(FromPyObject)]
enum PlainAction<'py> {
    Remove(String),
    Put(Bound<'py, PyAny>),
}

/// An outcome, or a refusal's code, message, id and row.
#[derive(IntoPyObject)]
enum Verdict {
    Accepted(Option<()>, PlainOutcome),
    Refused((&'static str, String, Option<String>, Option<PlainId>), Option<()>),
}

fn plain_event(event: Event) -> PlainEvent {
    let fields = event.fields.into_iter().map(|(name, value)| (name.to_string(), Field(value))).collect();
    (event.id.to_string(), values::parts(&event.key), event.time, fields)
}

fn change((action, revision): (PlainAction<'_>, Bound<'_, PyAny>)) -> Result<Change> {
    let change = match action {
        PlainAction::Remove(id) => Change::remove(id),
        PlainAction::Put(event) => {
            let (id, key, time, fields): PlainEvent = event.extract()?;
            let event = Event::at(time).id(id).key(Key::tuple(key));
            Change::put(fields.into_iter().fold(event, |event, (name, Field(value))| event.field(name, value)))
        }
    };
    let number = |Field(value)| match value.as_number() {
        None if !value.is_null() => {
            Err(Failure::Coded("bad-revision", format!("{revision:?} is not a number or a time")))
        }
        number => Ok(number),
    };
    Ok(match number(revision.extract()?)? {
        Some(number) => change.revision(number),
        None => change,
    })
}

#[pyclass(module = "retide._native")]
pub struct Engine {
    engine: retide_core::Engine,
    raised: Raised,
    #[pyo3(get)]
    clock: Py<Clock>,
    /// Each with whether it is a count.
    #[pyo3(get)]
    columns: Vec<(String, bool)>,
}

impl Engine {
    /// Runs `work` without the GIL. Once an aggregate has raised, nothing that the engine gives can be trusted.
    fn run<T: Send>(&mut self, py: Python<'_>, work: impl FnOnce(&mut retide_core::Engine) -> T + Send) -> Result<T> {
        let failed = |cause: &PyErr| {
            let remedy = "this engine is of no more use, so make another, or restore a snapshot";
            let error =
                PyErr::from(Failure::Coded("aggregate-failed", format!("an aggregate raised {cause}; {remedy}")));
            error.set_cause(py, Some(cause.clone_ref(py)));
            Err(Failure::Python(error))
        };
        self.raised.get().map_or(Ok(()), failed)?;
        let result = py.detach(|| work(&mut self.engine));
        match self.raised.get() {
            Some(cause) if !cause.is_instance_of::<pyo3::exceptions::PyException>(py) => {
                Err(cause.clone_ref(py).into())
            }
            raised => raised.map_or(Ok(()), failed).map(|()| result),
        }
    }
}

fn verdict(result: Result<Outcome, Refusal>) -> Verdict {
    match result {
        Ok(outcome) => Verdict::Accepted(None, values::plain_outcome(&outcome)),
        Err(refusal) => {
            let (id, row) = (refusal.id().map(Into::into), refusal.row().map(values::plain_id));
            Verdict::Refused((refusal.reason().code(), refusal.to_string(), id, row), None)
        }
    }
}

#[pymethods]
impl Engine {
    #[new]
    fn new(py: Python<'_>, job: &str, aggregates: Vec<PlainAgg>, snapshot: Option<&[u8]>) -> Result<Self> {
        let (plan, raised) = (Plan::new(&job::parse(job)?)?, Raised::default());
        let aggregate = |agg| match agg {
            PlainAgg::Named(name) => name.parse(),
            PlainAgg::Custom(name, field, adapter) => {
                Ok(Agg::custom(name, field, InPython { adapter, raised: raised.clone() }))
            }
        };
        let aggregates = aggregates.into_iter().map(aggregate).collect::<Result<Vec<Agg>, _>>()?;
        let columns = aggregates.iter().map(|agg| (agg.column_name(), agg.is_count())).collect();
        let config = plan.config_with(aggregates);
        let engine = py.detach(|| match snapshot {
            Some(snapshot) => retide_core::Engine::restore(config, snapshot),
            None => retide_core::Engine::new(config),
        })?;
        Ok(Self { engine, raised, clock: Py::new(py, Clock::of(&plan.schema))?, columns })
    }

    fn apply(&mut self, py: Python<'_>, changes: Vec<(PlainAction<'_>, Bound<'_, PyAny>)>) -> Result<Verdict> {
        let changes = changes.into_iter().map(change).collect::<Result<Vec<_>>>()?;
        self.run(py, |engine| verdict(engine.apply(&changes)))
    }

    fn advance(&mut self, py: Python<'_>, to: Time, forget: bool) -> Result<Verdict> {
        self.run(py, |engine| verdict(if forget { engine.forget(to) } else { engine.advance(to) }))
    }

    fn rows(&mut self, py: Python<'_>) -> Result<Vec<PlainRow>> {
        self.run(py, |engine| engine.rows().iter().map(values::plain_row).collect())
    }

    fn event(&mut self, py: Python<'_>, id: &str) -> Result<Option<PlainEvent>> {
        self.run(py, |engine| engine.event(id).map(plain_event))
    }

    fn events(&mut self, py: Python<'_>) -> Result<Vec<PlainEvent>> {
        self.run(py, |engine| engine.events().into_iter().map(plain_event).collect())
    }

    fn snapshot(&mut self, py: Python<'_>) -> Result<Vec<u8>> {
        Ok(self.run(py, |engine| engine.snapshot())??)
    }

    fn is_correctable(&self, id: &str) -> bool {
        self.engine.is_correctable(id)
    }

    fn is_within_lateness(&self, key: Vec<String>, time: Time) -> bool {
        self.engine.is_within_lateness(Key::tuple(key), time)
    }

    /// The version, the watermark, and the counts of live and of sealed events.
    fn status(&self) -> (u64, Option<Time>, u64, u64) {
        (self.engine.version(), self.engine.watermark(), self.engine.live_events(), self.engine.sealed_events())
    }
}

#[pyclass(module = "retide._native")]
pub struct View(retide_core::View);

#[pymethods]
impl View {
    #[new]
    fn new(rows: Vec<PlainRow<String>>, version: u64, watermark: Option<Time>) -> Result<Self> {
        let rows = rows.into_iter().map(comparable_row).collect::<Result<Vec<_>>>()?;
        Ok(Self(retide_core::View::from_rows(rows, version, watermark)?))
    }

    fn apply(&mut self, version: u64, watermark: Option<Time>, deltas: Vec<PlainDelta<String>>) -> Result<()> {
        let delta = |(before, after): PlainDelta<String>| {
            Ok(Delta { before: before.map(comparable_row).transpose()?, after: after.map(comparable_row).transpose()? })
        };
        Ok(self.0.apply(&Outcome::new(version, watermark, deltas.into_iter().map(delta).collect::<Result<_>>()?))?)
    }
}
