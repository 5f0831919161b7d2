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
    /// If it was rebuilt, the fields that it read when it was first created.
    pub first_fields: Option<Vec<String>>,
}

/// The member of a stored job that has [`Compiled::first_fields`]. It is no flag.
const FIRST_FIELDS: &str = "first_fields";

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
    // While a child lags, its parent's records would look like silence.
    if job.from_table.is_some() && job.quiet_after.is_some() {
        let cause = "a table with --from-table moves its watermark when its parent does";
        return Err(Error::new("usage", format!("{cause}; give --quiet-after to the parent")));
    }
    let empty_engine = TableEngine::new(plan.config, plan.options, None)?.snapshot()?;
    // A stored job always has this flag, since its absence marks a table from before records were kept whole.
    let mut job = job.clone();
    job.store_fields.get_or_insert(StoreFields::All);
    Ok(Definition { uid: random() >> 1, job: job_json(&job).to_string(), empty_engine })
}

impl Compiled {
    /// The definition of this table under another job.
    ///
    /// It keeps the id, by which children and mirrors know the table. A file's position is a digest of the columns that
    /// were read of Parquet or a sheet, so it also keeps the names of those.
    pub fn redefined(&self, job: &Job) -> Result<Definition> {
        let mut definition = define(job)?;
        let mut flags: serde_json::Value = serde_json::from_str(&definition.job).unwrap_or_default();
        flags[FIRST_FIELDS] = self.first_fields.as_ref().unwrap_or(&self.plan.spec.wanted.names).clone().into();
        definition.job = flags.to_string();
        definition.uid = self.definition.uid;
        Ok(definition)
    }

    /// Whether its times are timestamps, and not ticks.
    pub fn has_timestamps(&self) -> bool {
        self.plan.schema.time_formatter.zone().is_some()
    }

    pub fn new(definition: Definition, name: &str, tuning: Tuning) -> Result<Self> {
        let newer = |error| Error::new("newer-format", format!("table {name:?} needs a later retide: {error}"));
        let mut flags: serde_json::Map<_, _> = serde_json::from_str(&definition.job).map_err(newer)?;
        let first_fields: Option<Vec<String>> =
            serde_json::from_value(flags.remove(FIRST_FIELDS).unwrap_or_default()).map_err(newer)?;
        let mut job: Job = serde_json::from_value(flags.into()).map_err(newer)?;
        // The live job leaves the default out, as it does for every other flag.
        job.store_fields = match job.store_fields {
            Some(StoreFields::All) => None,
            _ => Some(StoreFields::Used),
        };
        let mut plan = table_plan(&job, tuning)?;
        plan.layout = TableEngine::new(plan.config.clone(), plan.options.clone(), None)?.layout();
        plan.spec.wanted.identifying.clone_from(&first_fields);
        Ok(Self { definition, job, fan_out: FanOut::new(&plan.config), plan: Arc::new(plan), tuning, first_fields })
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

    fn plan_of(&self, job: &Job) -> Result<Arc<Plan>> {
        let mut plan = table_plan(job, self.tuning)?;
        // Each plan has a hash seed of its own, and batches must be hashed with that of the table's engine.
        plan.layout = self.plan.layout.clone();
        plan.spec.wanted.identifying.clone_from(&self.first_fields);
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
