//! What a table computes.

use std::hash::{BuildHasher, RandomState};

use retide_core::internal::{Detail, FanOut, Journal, Layout};
use retide_pipeline::internal::Plan;
use retide_pipeline::{Emit, Job};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// As the first commit holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Definition {
    /// Stays through a backup, and tells the table from any other of its name.
    pub uid: u64,
    /// As JSON, which lets later releases add flags.
    job: String,
    /// The engine before any record. It has the zone's rules, so that an upgrade never moves a boundary.
    #[serde(with = "serde_bytes")]
    origin: Vec<u8>,
}

/// A definition, ready for use.
pub(crate) struct Compiled {
    pub definition: Definition,
    pub job: Job,
    pub plan: Plan,
    pub layout: Layout,
    /// With nothing counted.
    pub fan_out: FanOut,
}

/// The job without what only says how `window` writes.
pub(crate) fn essence(job: &Job) -> Job {
    let mut job = job.clone();
    (job.emit, job.output_format) = (Emit::default(), None);
    job
}

pub(crate) fn plan(job: &Job) -> Result<Plan> {
    let mut job = job.clone();
    // Rows have a column `phase`, as those of a changelog do.
    job.emit = Emit::Changes;
    let mut plan = Plan::new(&job)?;
    plan.schema.phase = true;
    Ok(plan)
}

impl Definition {
    pub fn new(job: &Job) -> Result<Self> {
        let plan = plan(job)?;
        let origin = Journal::new(plan.config, plan.options, None)?.snapshot()?;
        Ok(Self { uid: RandomState::new().hash_one(0) >> 1, job: job_json(job).to_string(), origin })
    }

    pub fn compile(self, name: &str) -> Result<Compiled> {
        let newer = |error| Error::new("newer-format", format!("table {name:?} needs a later retide: {error}"));
        let job = serde_json::from_str(&self.job).map_err(newer)?;
        let plan = plan(&job)?;
        let layout = Journal::new(plan.config.clone(), plan.options.clone(), None)?.layout();
        Ok(Compiled { definition: self, job, fan_out: FanOut::new(&plan.config), plan, layout })
    }
}

impl Compiled {
    /// The cheaper way to find the deltas of a commit. Record by record, each gives one for each of its windows.
    pub fn detail(&self, records: u64, live_rows: u64) -> Detail {
        if records.saturating_mul(2 * self.fan_out.overlap()) > live_rows {
            Detail::ByComparison
        } else {
            Detail::ByRecord
        }
    }

    pub fn journal(&self, snapshot: Option<&[u8]>) -> Result<Journal> {
        let snapshot = snapshot.unwrap_or(&self.definition.origin);
        Ok(Journal::new(self.plan.config.clone(), self.plan.options.clone(), Some(snapshot))?)
    }
}

/// The flags that were given.
pub(crate) fn job_json(job: &Job) -> serde_json::Value {
    let [mut given, defaults] = [job, &Job::default()].map(|job| serde_json::to_value(job).unwrap_or_default());
    given.as_object_mut().into_iter().for_each(|flags| flags.retain(|flag, value| defaults[flag] != *value));
    given
}
