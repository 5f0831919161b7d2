//! A job as Python sends it, and the times that go with it.

use pyo3::prelude::*;
use retide_core::{Time, Zone};
use retide_formats::internal::{Data as Input, Schema, TimeReader};
use retide_pipeline::internal::{Plan, read_schedule};
use retide_pipeline::{Job, ScheduleLine};

use crate::error::{Result, usage};
use crate::frame::Data;

pub fn parse(json: &str) -> Result<Job> {
    // A position in JSON that the user never saw would mean nothing.
    let value: serde_json::Value = serde_json::from_str(json).map_err(|error| usage(error.to_string()))?;
    serde_json::from_value(value).map_err(|error| usage(error.to_string()))
}

/// The schedule in `data` as NDJSON, for a job whose rows have this schema. As text it can travel with its job.
pub fn schedule_text(py: Python<'_>, schema: &Schema, data: &Bound<'_, PyAny>) -> Result<String> {
    let data = match Data::of(data)? {
        Data::Files(paths) => match &paths[..] {
            [path] => Input::Path(path.clone()),
            _ => return Err(usage("a schedule is one file")),
        },
        Data::Bytes(bytes) => Input::Bytes("schedule".into(), bytes[..].into()),
        Data::Arrow(batches) => Input::Batches("schedule".into(), batches),
    };
    py.detach(|| {
        let schedule = read_schedule(data, schema)?;
        Ok(schedule.lines().iter().map(|line| ScheduleLine::of(line, schema).to_json(&schema.keys) + "\n").collect())
    })
}

/// [`schedule_text`] for a job that has no schedule yet.
#[pyfunction]
pub fn schedule_of_job(py: Python<'_>, job: &str, data: &Bound<'_, PyAny>) -> Result<String> {
    schedule_text(py, &Plan::new(&parse(job)?)?.schema, data)
}

/// The input column whose type decides whether the bounds of rows have a zone. With `input_timezone`, times are
/// instants whatever their column's type is, so the name is then empty.
pub fn model_for_bounds(job: &Job) -> &str {
    if job.input_timezone.is_some() { "" } else { &job.time }
}

/// Reads times as a job does: as timestamps in its zone, or as ticks.
#[pyclass(frozen, module = "retide._native")]
pub struct Clock(Option<Zone>);

impl Clock {
    pub fn of(schema: &Schema) -> Self {
        Self(schema.time_formatter.zone().cloned())
    }
}

#[pymethods]
impl Clock {
    /// Timestamps in UTC.
    #[new]
    fn new() -> Self {
        Self(Some(Zone::utc()))
    }

    fn parse(&self, name: &str, text: &str) -> Result<Time> {
        Ok(TimeReader::argument(name, text, self.0.as_ref())?)
    }

    /// In microseconds. `None` for ticks.
    fn offset_at(&self, time: Time) -> Option<i64> {
        self.0.as_ref().map(|zone| zone.offset_at(time))
    }
}
