//! What a table computes.

use std::sync::Arc;

use retide_core::internal::{DeltaMode, FanOut, OperatorOptions, TableEngine, Tuning};
use retide_pipeline::internal::Plan;
use retide_pipeline::{Emit, Job, StoreFields};

use crate::format::v1::Definition;
use crate::{Error, InputOptions, Result, random};

/// A definition, ready for use.
pub(crate) struct Compiled {
    pub definition: Definition,
    pub job: Job,
    pub plan: Arc<Plan>,
    /// A count of no windows yet, from which to count those of a commit.
    pub fan_out: FanOut,
    pub tuning: Tuning,
}

/// The job without the flags that only say how `retide window` writes its output.
pub(crate) fn without_output_flags(job: &Job) -> Job {
    let mut job = job.clone();
    job.emit = Emit::default();
    job.output_format = None;
    job
}

fn table_plan(job: &Job, tuning: Tuning) -> Result<Plan> {
    let mut job = job.clone();
    // A table's rows have a column `phase`, as those of a changelog do.
    job.emit = Emit::Changes;
    let mut plan = Plan::tuned(&job, tuning)?;
    plan.schema.phase = true;
    plan.spec.wanted.keeps_all_columns = job.store_fields != Some(StoreFields::Used);
    Ok(plan)
}

/// The definition of a new table.
pub(crate) fn define(job: &Job) -> Result<Definition> {
    let plan = table_plan(job, Tuning::DEFAULT)?;
    let empty_engine = TableEngine::new(plan.config, plan.options, None)?.snapshot()?;
    // A stored job always has this flag, since its absence marks a table from before records were kept whole.
    let mut job = job.clone();
    job.store_fields.get_or_insert(StoreFields::All);
    Ok(Definition { uid: random() >> 1, job: job_json(&job).to_string(), empty_engine })
}

impl Compiled {
    pub fn new(definition: Definition, name: &str, tuning: Tuning) -> Result<Self> {
        let newer = |error| Error::new("newer-format", format!("table {name:?} needs a later retide: {error}"));
        let mut job: Job = serde_json::from_str(&definition.job).map_err(newer)?;
        // The live job leaves the default out, as it does for every other flag.
        job.store_fields = match job.store_fields {
            Some(StoreFields::All) => None,
            _ => Some(StoreFields::Used),
        };
        let mut plan = table_plan(&job, tuning)?;
        plan.layout = TableEngine::new(plan.config.clone(), plan.options.clone(), None)?.layout();
        Ok(Self { definition, job, fan_out: FanOut::new(&plan.config), plan: Arc::new(plan), tuning })
    }

    pub fn keeps_whole_records(&self) -> bool {
        self.job.store_fields != Some(StoreFields::Used)
    }

    /// Whether `job` asks for this very table. One that does not say which fields to store accepts either choice.
    pub fn is_defined_by(&self, job: &Job) -> bool {
        let stored = self.job.store_fields.unwrap_or(StoreFields::All);
        let mut other_flags = job.clone();
        other_flags.store_fields = self.job.store_fields;
        other_flags == self.job && job.store_fields.is_none_or(|asked| asked == stored)
    }

    /// The plan by which to read an input that has these options.
    pub fn plan_for(&self, options: &InputOptions) -> Result<Arc<Plan>> {
        let Some(job) = options.applied_to(&self.job) else { return Ok(Arc::clone(&self.plan)) };
        self.plan_of(&job)
    }

    /// The plan by which to read the entries of a stream. The flags for the layout of files do not apply.
    #[cfg(feature = "redis")]
    pub fn plan_for_entries(&self, options: &InputOptions) -> Result<Arc<Plan>> {
        let mut job = self.job.clone();
        job.encoding = None;
        job.records = None;
        self.plan_of(&options.applied_to(&job).unwrap_or(job))
    }

    pub fn plan_of(&self, job: &Job) -> Result<Arc<Plan>> {
        let mut plan = table_plan(job, self.tuning)?;
        // Each plan has a hash seed of its own, and batches must be hashed with that of the table's engine.
        plan.layout = self.plan.layout.clone();
        Ok(Arc::new(plan))
    }

    /// The cheaper way to find the deltas of a commit. Going by record may fold each window of each record twice.
    pub fn delta_mode(&self, records: u64, live_rows: u64) -> DeltaMode {
        if records.saturating_mul(2 * self.fan_out.overlap()) > live_rows {
            DeltaMode::ByComparison
        } else {
            DeltaMode::ByRecord
        }
    }

    /// The engine as of a snapshot, or else before the first record.
    pub fn engine(&self, snapshot: Option<&[u8]>) -> Result<TableEngine> {
        let snapshot = snapshot.unwrap_or(&self.definition.empty_engine);
        Ok(TableEngine::new(self.plan.config.clone(), self.plan.options.clone(), Some(snapshot))?)
    }

    /// An empty engine whose watermark moves only when it is told to, and that takes any time.
    pub fn replay_engine(&self) -> Result<TableEngine> {
        Ok(TableEngine::new(self.plan.config.clone(), OperatorOptions::default(), Some(&self.definition.empty_engine))?)
    }
}

/// The flags of a job that differ from their defaults.
pub(crate) fn job_json(job: &Job) -> serde_json::Value {
    let [mut given, defaults] = [job, &Job::default()].map(|job| serde_json::to_value(job).unwrap_or_default());
    if let Some(flags) = given.as_object_mut() {
        flags.retain(|flag, value| defaults[flag] != *value);
    }
    given
}
