//! A job as Python sends it, and the times that go with it.

use pyo3::prelude::*;
use retide_core::{Time, Zone};
use retide_formats::internal::{Schema, TimeReader};
use retide_pipeline::Job;

use crate::error::{Result, usage};

pub fn parse(json: &str) -> Result<Job> {
    // A position in JSON that the user never saw would mean nothing.
    let value: serde_json::Value = serde_json::from_str(json).map_err(|error| usage(error.to_string()))?;
    serde_json::from_value(value).map_err(|error| usage(error.to_string()))
}

/// The column that the bounds of rows follow in having a zone or not. Times that `input_timezone` placed are instants,
/// whatever their column is, so then there is none.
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
