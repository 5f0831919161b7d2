//! What a table computes.

use std::sync::Arc;

use parking_lot::Mutex;
use retide_core::internal::{self as engine, FanOut, OperatorOptions, TableEngine, Tuning};
use retide_core::{Delta, Row};
use retide_pipeline::internal::{Plan, PlanOptions, read_schedule};
use retide_pipeline::{Emit, Job, StoreFields};

use crate::format::v1::Definition;
use crate::{Error, InputOptions, Result, Schedule, busy, random};

/// A definition, ready for use.
pub(crate) struct Compiled {
    pub definition: Definition,
    pub job: Job,
    pub plan: Arc<Plan>,
    /// An empty counter of sliding windows. It is cloned to count the windows that a commit's records fall in.
    pub fan_out: FanOut,
    pub tuning: Tuning,
    /// If it was rebuilt, the fields that it read when it was first created.
    pub first_fields: Option<Vec<String>>,
    plan_options: PlanOptions,
    /// The plan for the input options that were last asked for, so that each post need not compile its expressions.
    last_plan: Mutex<Option<(InputOptions, Arc<Plan>)>>,
}

/// The member of a stored job that has [`Compiled::first_fields`]. It is no flag.
const FIRST_FIELDS: &str = "first_fields";

/// The job as a table stores it: without the flags that only say how `retide window` writes its output, and without
/// the schedule, which is in the log.
pub(crate) fn stored_job(job: &Job) -> Result<Job> {
    if job.fill || job.running.is_some() || job.from.is_some() || job.to.is_some() {
        let message =
            "--fill, --running, --from and --to shape rows as they are read; give them when you read the rows";
        return Err(Error::new("usage", message));
    }
    let mut job = job.clone();
    job.emit = Emit::default();
    job.output_format = None;
    job.schedule = None;
    Ok(job)
}

const PLAN_OPTIONS: PlanOptions = PlanOptions { is_for_table: true, ..PlanOptions::DEFAULT };

/// The field by which a Kafka tombstone retracts, in a table that has no `--op`.
pub(crate) const TOMBSTONE_OP: &str = "kafka.op";

/// Whether the id is the key of a Kafka message, or is made of fields inside that. Tombstones then retract.
pub(crate) fn has_message_key_as_id(job: &Job) -> bool {
    let is_in_key = |field: &str| field.trim() == "kafka.key" || field.trim().starts_with("kafka.key.");
    job.id.as_ref().is_some_and(|id| id.split(',').all(is_in_key))
}

fn table_plan(job: &Job, options: PlanOptions) -> Result<Plan> {
    let mut job = job.clone();
    // A table's rows have a column `phase`, as those of a changelog do.
    job.emit = Emit::Changes;
    if has_message_key_as_id(&job) {
        job.op.get_or_insert_with(|| TOMBSTONE_OP.into());
    }
    let mut plan = Plan::with_options(&job, options)?;
    plan.schema.phase = true;
    plan.spec.wanted.keeps_all_columns = job.store_fields != Some(StoreFields::Used);
    Ok(plan)
}

/// The definition of a new table, and its first schedule. `job` is the [stored one](stored_job).
pub(crate) fn define(job: &Job, schedule: Option<&Schedule>) -> Result<(Definition, Option<engine::Schedule>)> {
    let plan = table_plan(job, PLAN_OPTIONS)?;
    if schedule.is_some() && job.tumbling.is_none() {
        return Err(Error::new("usage", "--schedule needs --tumbling"));
    }
    let schedule = schedule.map(|lines| busy(true, || read_schedule(lines.data(), &plan.schema))).transpose()?;
    // While a child lags, its parent's records would look like silence.
    if job.from_table.is_some() && job.quiet_after.is_some() {
        let cause = "a table with --from-table moves its watermark when its parent does";
        return Err(Error::new("usage", format!("{cause}; give --quiet-after to the parent")));
    }
    let empty_engine = TableEngine::new(plan.config, plan.options, None)?.snapshot()?;
    // A stored job always has this flag, since its absence marks a table from before records were kept whole.
    let mut job = job.clone();
    job.store_fields.get_or_insert(StoreFields::All);
    Ok((Definition { uid: random() >> 1, job: job_json(&job).to_string(), empty_engine }, schedule))
}

impl Compiled {
    /// The definition of this table under another job.
    ///
    /// It keeps the id, by which children and mirrors know the table. A file's position is a digest of the columns that
    /// were read of Parquet or a sheet, so it also keeps the names of those.
    pub fn redefined(&self, job: &Job) -> Result<Definition> {
        let (mut definition, _) = define(job, None)?;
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
        let is_format_1 = job.store_fields.is_none();
        let plan_options = PlanOptions { tuning, has_numeric_time_extremes: is_format_1, ..PLAN_OPTIONS };
        // The live job leaves the default out, as it does for every other flag.
        job.store_fields = match job.store_fields {
            Some(StoreFields::All) => None,
            _ => Some(StoreFields::Used),
        };
        let mut plan = table_plan(&job, plan_options)?;
        plan.layout = TableEngine::new(plan.config.clone(), plan.options.clone(), None)?.layout();
        plan.spec.wanted.identifying.clone_from(&first_fields);
        Ok(Self {
            definition,
            job,
            fan_out: FanOut::new(&plan.config),
            plan: Arc::new(plan),
            tuning,
            first_fields,
            plan_options,
            last_plan: Mutex::default(),
        })
    }

    /// Drops the hidden values that a stored row has for the filling of empty windows.
    pub fn hide_values(&self, row: &mut Row) {
        row.truncate_values(self.plan.schema.aggregates.len());
    }

    /// [`Self::hide_values`] for deltas. It drops those that changed nothing else.
    pub fn hide_values_in(&self, deltas: &mut Vec<Delta>) {
        deltas.retain_mut(|Delta { before, after }| {
            for row in before.iter_mut().chain(after.iter_mut()) {
                self.hide_values(row);
            }
            before != after
        });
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
        if let Some((_, plan)) = self.last_plan.lock().as_ref().filter(|(last, _)| last == options) {
            return Ok(Arc::clone(plan));
        }
        let plan = self.plan_of(&job)?;
        *self.last_plan.lock() = Some((options.clone(), Arc::clone(&plan)));
        Ok(plan)
    }

    /// The plan by which to read the entries of a stream. The flags for the layout of files do not apply.
    #[cfg(any(feature = "redis", feature = "kafka"))]
    pub fn plan_for_entries(&self, options: &InputOptions) -> Result<Arc<Plan>> {
        let mut job = self.job.clone();
        job.encoding = None;
        job.records = None;
        self.plan_of(&options.applied_to(&job).unwrap_or(job))
    }

    pub fn plan_of(&self, job: &Job) -> Result<Arc<Plan>> {
        let mut plan = table_plan(job, self.plan_options)?;
        // Each plan has a hash seed of its own, and batches must be hashed with that of the table's engine.
        plan.layout = self.plan.layout.clone();
        plan.spec.wanted.identifying.clone_from(&self.first_fields);
        Ok(Arc::new(plan))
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

/// Whether some fields, with commas between, are the same to two jobs. They may differ if either job computes one.
pub(crate) fn mean_the_same(names: &str, first: &Job, second: &Job) -> bool {
    let computes_one = |job: &Job| {
        let mut computed = job.computed_fields.iter().filter_map(|field| field.split_once('='));
        computed.any(|(name, _)| names.split(',').any(|own| own.trim() == name.trim()))
    };
    first.computed_fields == second.computed_fields || !(computes_one(first) || computes_one(second))
}
