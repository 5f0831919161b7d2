//! Checks a [`Job`], and turns it into what the engine, the readers and the writers need.

use std::hash::{BuildHasher, RandomState};

use retide_core::internal::{self as engine, Layout, Operator, OperatorOptions, Shaping, Tuning};
use retide_core::{Agg, Config, Time, Tracker, Window, Zone};
use retide_formats::internal::{
    ColumnFormats, DAY, Format, ReadOptions, RecordSpec, SECOND, Schema, TimeFormat, TimeFormatter, TimeReader,
    encoding_named, quoted,
};

use crate::duration::Duration;
use crate::record_spec::record_spec;
use crate::schedule::read_schedule;
use crate::shaping::shaping_of;
use crate::{Emit, Error, InputFormat, Job, TimeUnit, usage};

/// After this many records in a row that are too far ahead, a run takes the gap in time to be real, and stops.
pub(crate) const MAX_AHEAD_IN_A_ROW: u32 = 100;

/// A job that was checked.
#[derive(Clone)]
#[allow(missing_docs, reason = "the fields are the flags of their names")]
pub struct Plan {
    pub config: Config,
    pub options: OperatorOptions,
    pub layout: Layout,
    pub spec: RecordSpec,
    /// The column formats that the flags decide, before any input is read.
    pub formats: ColumnFormats,
    pub read: ReadOptions,
    /// The columns of the output. The engine's rows may have hidden values after these, and lack the running totals.
    pub schema: Schema,
    pub shaping: Option<Shaping>,
    /// The unit of time of `integral` and `duration`.
    per: u64,
    pub max_delay: Option<u64>,
    max_future: Option<u64>,
    pub quiet_after: Option<std::time::Duration>,
    /// Warnings about the job, such as of a flag that can have no effect.
    pub warnings: Vec<String>,
}

/// What a plan depends on beside its job.
#[derive(Clone, Copy)]
pub struct PlanOptions {
    /// The sizes of buffers, caches and trees.
    pub tuning: Tuning,
    /// Whether it is a table's. Its rows then have the hidden values that filling needs, and may take adjustments.
    pub is_for_table: bool,
    /// Whether the time field's `min` and `max` take numbers alone, as in what release 0.1.0 stored.
    pub has_numeric_time_extremes: bool,
}

impl PlanOptions {
    /// Those of `retide window`.
    pub const DEFAULT: Self = Self { tuning: Tuning::DEFAULT, is_for_table: false, has_numeric_time_extremes: false };
}

/// Parses durations, and sees that they agree on whether times are timestamps or ticks.
#[derive(Default)]
struct Durations {
    first: Option<Duration>,
}

impl Durations {
    fn parse(&mut self, flag: &'static str, text: &Option<String>) -> Result<Option<Duration>, Error> {
        let Some(duration) = text.as_ref().map(|text| Duration::parse(flag, text)).transpose()? else {
            return Ok(None);
        };
        match self.first {
            _ if duration.has_unit().is_none() => {}
            None => self.first = Some(duration),
            Some(first) if first.has_unit() == duration.has_unit() => {}
            Some(first) => {
                let (with, without) =
                    if first.has_unit() == Some(true) { (first.flag, flag) } else { (flag, first.flag) };
                return Err(usage(format!(
                    "{with} has a unit and {without} has none; give both units for timestamps, or neither for ticks"
                )));
            }
        }
        Ok(Some(duration))
    }

    fn elapsed(&mut self, flag: &'static str, text: &Option<String>) -> Result<Option<u64>, Error> {
        self.parse(flag, text)?.map(Duration::elapsed).transpose()
    }

    fn are_timestamps(&self) -> bool {
        self.first.and_then(Duration::has_unit) == Some(true)
    }
}

fn window(job: &Job, zone: &Zone, durations: &mut Durations) -> Result<Window, Error> {
    let tumbling = durations.parse("--tumbling", &job.tumbling)?;
    let (sliding, slide) = (durations.parse("--sliding", &job.sliding)?, durations.parse("--slide", &job.slide)?);
    let (session, cut) = (durations.parse("--session", &job.session)?, durations.parse("--cut", &job.cut)?);
    let mut window = match (tumbling, sliding.zip(slide), session) {
        (Some(size), None, None) => Window::tumbling(size.period()?),
        (None, Some((size, slide)), None) => Window::sliding(size.period()?, slide.period()?),
        (None, None, Some(gap)) => Window::session(gap.positive()?),
        _ => return Err(usage("choose one window: --tumbling SIZE, --sliding SIZE --slide STEP, or --session GAP")),
    };
    if let Some(cut) = cut {
        window = window.cut(cut.period()?);
    }
    let mut offset = durations.parse("--offset", &job.offset)?.map_or(Ok(0), Duration::signed)?;
    if let Some(anchor) = &job.anchor {
        let fault = |_| usage(format!("--anchor {} is not a date; write it as in 2024-01-31", quoted(anchor)));
        let anchor: jiff::civil::DateTime = anchor.parse().map_err(fault)?;
        offset = offset.saturating_add(anchor.time().duration_since(jiff::civil::Time::midnight()).as_micros() as i64);
        window = window.anchor(anchor.year(), anchor.month(), anchor.day());
    }
    Ok(window.offset(offset).zone(zone.clone()))
}

/// Refuses a flag without the one it needs, and warns of one that can have no effect.
fn check_pairs(job: &Job, aggregates: &[Agg]) -> Result<Vec<String>, Error> {
    let (has_id, has_delay) = (job.id.is_some(), job.max_delay.is_some());
    // Each pair is a flag, whether it is given, what it needs, and whether that is given.
    let lacking = |pairs: &[(&'static str, bool, &'static str, bool)]| -> Vec<(&str, &str)> {
        pairs.iter().filter(|(_, given, _, met)| *given && !met).map(|&(flag, _, needed, _)| (flag, needed)).collect()
    };
    let errors = lacking(&[
        ("--op", job.op.is_some(), "--id", has_id),
        ("--revision", job.revision.is_some(), "--id", has_id),
        ("--members", job.members, "--id", has_id),
        ("--sliding", job.sliding.is_some(), "--slide", job.slide.is_some()),
        ("--slide", job.slide.is_some(), "--sliding", job.sliding.is_some()),
        ("--cut", job.cut.is_some(), "--session", job.session.is_some()),
        ("--schedule", job.schedule.is_some(), "--tumbling", job.tumbling.is_some()),
        ("--adjust", job.adjust.is_some(), "--tumbling", job.tumbling.is_some()),
        ("--idle", job.idle.is_some(), "--source", job.source.is_some()),
        ("--quiet-after", job.quiet_after.is_some(), "--max-delay", has_delay),
    ]);
    if let Some((flag, needed)) = errors.first() {
        return Err(usage(format!("{flag} needs {needed}")));
    }
    let ineffective = lacking(&[
        ("--lateness", job.lateness.is_some(), "--max-delay", has_delay),
        ("--remember", job.remember.is_some(), "--max-delay", has_delay),
        ("--source", job.source.is_some(), "--max-delay", has_delay),
        ("--per", job.per.is_some(), "integral or duration", aggregates.iter().any(Agg::has_time_unit)),
        ("--hold", job.hold.is_some(), "integral or twa", aggregates.iter().any(Agg::needs_level)),
        ("--trigger-count", job.trigger_count.is_some(), "--emit triggered or changes", job.emit != Emit::Final),
    ]);
    let mut warnings: Vec<String> =
        ineffective.iter().map(|(flag, needed)| format!("{flag} has no effect without {needed}")).collect();
    for text in job.filter.iter().filter(|text| text.contains("==")) {
        warnings.push(format!("--where {} looks for a value that starts with =", quoted(text)));
    }
    warnings.extend(revision_warning(job));
    Ok(warnings)
}

fn time_format(job: &Job, timestamps: bool) -> Result<Option<TimeFormat>, Error> {
    let for_timestamps = [
        ("--timezone", job.timezone.is_some()),
        ("--input-timezone", job.input_timezone.is_some()),
        ("--anchor", job.anchor.is_some()),
        ("--time-unit", job.time_unit.is_some()),
        ("--time-format", job.time_format.is_some()),
        ("--max-future", job.max_future.as_ref().is_some_and(|limit| limit != "off")),
        ("--quiet-after", job.quiet_after.is_some()),
    ];
    if !timestamps {
        return match for_timestamps.iter().find(|(_, given)| *given) {
            Some((flag, _)) => Err(usage(format!("{flag} is for timestamps; give the window a unit, as in 10s"))),
            None => Ok(Some(TimeFormat::Ticks)),
        };
    }
    Ok(match (job.time_unit, job.time_format.as_deref()) {
        (Some(_), Some(_)) => {
            return Err(usage("--time-unit is for numbers and --time-format for text; give one of them"));
        }
        (None, Some("excel")) => Some(TimeFormat::Serial),
        (None, Some(pattern)) if pattern.contains('%') => Some(TimeFormat::Pattern),
        (None, Some(other)) => {
            return Err(usage(format!(
                "--time-format {} is not a strptime pattern such as '%d/%m/%Y %H:%M'",
                quoted(other)
            )));
        }
        (unit, None) => unit.map(|unit| match unit {
            TimeUnit::S => TimeFormat::Epoch(1_000_000_000),
            TimeUnit::Ms => TimeFormat::Epoch(1_000_000),
            TimeUnit::Us => TimeFormat::Epoch(1000),
            TimeUnit::Ns => TimeFormat::Epoch(1),
        }),
    })
}

pub(crate) fn read_options(job: &Job) -> Result<ReadOptions, Error> {
    let format = job.input_format;
    let separator = match job.separator.as_deref().map(str::as_bytes) {
        None => (format == Some(InputFormat::Tsv)).then_some(b'\t'),
        Some(b"tab" | b"\\t") => Some(b'\t'),
        Some(&[byte]) if !b"\"\r\n ".contains(&byte) => Some(byte),
        Some(_) => return Err(usage("--separator must be tab, or one ASCII character other than a quote or a space")),
    };
    let format = format.map(|format| match format {
        InputFormat::Csv | InputFormat::Tsv => Format::Csv,
        InputFormat::Ndjson => Format::Ndjson,
        InputFormat::Json => Format::Json,
        InputFormat::Parquet => Format::Parquet,
        InputFormat::Debezium => Format::Debezium,
        InputFormat::AccessLog => Format::AccessLog,
        InputFormat::Xlsx => Format::Xlsx,
    });
    let encoding = job.encoding.as_deref().map(encoding_named).transpose()?;
    let (records, sheet) = (job.records.clone(), job.sheet.clone());
    Ok(ReadOptions { format, separator, encoding, records, sheet, ..ReadOptions::default() })
}

/// How a job whose `--timezone` is `zone` reads times.
pub(crate) fn time_reader(job: &Job, zone: &Zone) -> Result<TimeReader, Error> {
    let given = job.input_timezone.as_deref().map(Zone::named).transpose()?;
    Ok(TimeReader {
        is_zone_given: given.is_some(),
        zone: given.unwrap_or_else(|| zone.clone()),
        pattern: job.time_format.clone().unwrap_or_default(),
    })
}

fn revision_warning(job: &Job) -> Option<String> {
    let field = job.revision.as_ref().filter(|field| field.trim_start_matches("payload.") == "source.lsn")?;
    Some(format!(
        "--revision {field} drops the changes of a transaction that was open during a snapshot, since they have lower \
         LSNs; leave it out if each row's events arrive in order, as they do from Kafka"
    ))
}

/// The warnings for the job of a new table, which has no input yet to check its fields against.
pub fn table_warnings(job: &Job) -> Vec<String> {
    // Names such as `A+`, `km/h` and `energy-in` are common, so only these signs between two operands count.
    let is_arithmetic = |field: &str| {
        let has_operands = |(left, right): (&str, &str)| !left.trim().is_empty() && !right.trim().is_empty();
        ["+", "*", " - ", " / "].iter().any(|sign| field.split_once(sign).is_some_and(has_operands))
    };
    let is_computed =
        |field: &str| job.computed_fields.iter().any(|text| text.split('=').next().map(str::trim) == Some(field));
    let fields = job.agg.iter().filter_map(|agg| Some(agg.split_once(':')?.1));
    let fields = fields.filter(|field| is_arithmetic(field) && !is_computed(field));
    let warn = |field| {
        let remedy = "if the records have no such field, compute it with --field NAME=EXPR";
        format!("--agg reads {} as the name of one field, not as arithmetic; {remedy}", quoted(field))
    };
    fields.map(warn).chain(revision_warning(job)).collect()
}

fn check_names(schema: &Schema, emit: Emit) -> Result<(), Error> {
    let mut names = schema.names();
    if emit != Emit::Final {
        names.push("phase".into());
    }
    names.sort();
    match names.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(usage(format!("two output columns would be named {}; drop or rename one", quoted(&pair[0])))),
        None => Ok(()),
    }
}

/// A config stores its unit of time only if an aggregate needs one. Its snapshots then keep their older format.
fn with_aggregates(config: Config, aggregates: Vec<Agg>, per: u64) -> Config {
    let per = if aggregates.iter().any(Agg::has_time_unit) { per } else { 1 };
    config.aggregates(aggregates).per(per)
}

impl Plan {
    /// Checks a job.
    pub fn new(job: &Job) -> Result<Self, Error> {
        Self::with_options(job, PlanOptions::DEFAULT)
    }

    /// The latest event time that `--max-future` allows when the wall clock shows `now`.
    pub fn latest_time(&self, now: Time) -> Time {
        self.max_future.map_or(Time::MAX, |most| now.saturating_add_unsigned(most))
    }

    /// Its config with other aggregates, for an engine that is given events and not records.
    pub fn config_with(&self, aggregates: Vec<Agg>) -> Config {
        with_aggregates(self.config.clone(), aggregates, self.per)
    }

    /// [`Self::new`] with other options.
    pub fn with_options(job: &Job, plan_options: PlanOptions) -> Result<Self, Error> {
        let tuning = plan_options.tuning;
        let mut aggregates = job.agg.iter().map(|agg| agg.parse()).collect::<Result<Vec<Agg>, _>>()?;
        if aggregates.is_empty() {
            aggregates.push(Agg::count());
        }
        let mut warnings = check_pairs(job, &aggregates)?;
        let zone = job.timezone.as_deref().map_or_else(|| Ok(Zone::utc()), Zone::named)?;
        let mut durations = Durations::default();
        let window = window(job, &zone, &mut durations)?;
        let timestamps = durations.are_timestamps();
        let time = time_format(job, timestamps)?;
        let max_delay = durations.elapsed("--max-delay", &job.max_delay)?;
        let max_future = match job.max_future.as_deref() {
            Some("off") => None,
            None => (timestamps && max_delay.is_some()).then_some(DAY as u64),
            Some(_) => durations.elapsed("--max-future", &job.max_future)?,
        };
        let quiet_after = durations.elapsed("--quiet-after", &job.quiet_after)?.map(std::time::Duration::from_micros);
        let idle = durations.elapsed("--idle", &job.idle)?;

        let per = durations.parse("--per", &job.per)?.map(Duration::positive).transpose()?;
        let per = per.unwrap_or(if timestamps { SECOND } else { 1 }).unsigned_abs();
        if timestamps && !plan_options.has_numeric_time_extremes {
            aggregates = aggregates.into_iter().map(|agg| agg.with_time_field(&job.time)).collect();
        }
        let mut config = with_aggregates(Config::new(window), aggregates.clone(), per)
            .lateness(durations.elapsed("--lateness", &job.lateness)?.unwrap_or(0))
            .members(job.members)
            .append_only(job.id.is_none())
            .hash_seed(RandomState::new().hash_one(0))
            .tuning(tuning);
        if let Some(remember) = durations.elapsed("--remember", &job.remember)? {
            config = config.remember(remember);
        }
        if let Some(count) = job.trigger_count {
            config = config.trigger_count(count);
        }
        if let Some(hold) = durations.parse("--hold", &job.hold)? {
            config = config.hold(hold.positive()?.unsigned_abs());
        }
        if job.adjust.is_some() && !plan_options.is_for_table {
            return Err(usage("--adjust is for tables, which have somewhere to book adjustments"));
        }
        if job.adjust.as_deref() == Some("forever") {
            config = config.adjust(u64::MAX);
        } else if let Some(adjust) = durations.parse("--adjust", &job.adjust)? {
            config = config.adjust(adjust.positive()?.unsigned_abs());
        }
        let mut tracker = max_delay.map(Tracker::new);
        if let Some(idle) = idle {
            tracker = tracker.map(|tracker| tracker.idle_after(idle));
        }
        let options = OperatorOptions {
            tracker,
            sources: job.source.is_some(),
            revisions: job.revision.is_some(),
            max_jump: durations.elapsed("--max-jump", &job.max_jump)?,
            max_ahead_in_a_row: Some(MAX_AHEAD_IN_A_ROW),
            emit: match job.emit {
                Emit::Final => engine::Emit::Final,
                Emit::Triggered => engine::Emit::Triggered,
                Emit::Changes => engine::Emit::Changes,
            },
        };

        let keys: Vec<String> = job.key.iter().map(|key| key.trim().into()).collect();
        let times = time_reader(job, &zone)?;
        let time_formatter = if timestamps { TimeFormatter::timestamps(zone) } else { TimeFormatter::ticks() };
        let mut schema = Schema { keys, aggregates, members: job.members, phase: false, time_formatter };
        let shaping = shaping_of(job, &schema)?;
        schema.aggregates = shaping.unwrap_or_default().aggregates(&schema.aggregates);
        if let Some(schedule) = &job.schedule {
            let schedule = read_schedule(schedule.data(), &schema)?;
            if schedule.is_empty() {
                warnings.push("the schedule has no lines, so every key has the job's own windows".into());
            }
            config = config.schedule(schedule);
        }
        if job.running.is_some() && !job.fill && schema.aggregates.iter().any(Agg::needs_level) {
            warnings.push("running totals leave out the level of a gauge in empty windows; add --fill".into());
        }
        if job.fill || plan_options.is_for_table {
            config = config.with_carried_levels();
        }
        if job.fill && job.schedule.is_some() {
            config = config.with_last_time();
        }
        let layout = Operator::new(config.clone(), options.clone(), 1)?.layout().clone();

        let mut spec = record_spec(job, &schema.keys, &layout, times)?;
        if schema.aggregates.iter().any(Agg::is_time_extreme) {
            let input = layout.inputs.iter().position(|input| input.field == job.time && !input.numeric);
            spec.time_input = input.map(|input| (input, schema.time_formatter.clone()));
        }
        let numbers = spec.number_slots().map(|_| spec.number_style).collect();
        let formats = ColumnFormats { time, revision: None, numbers };
        check_names(&schema, job.emit)?;
        if job.adjust.is_some() {
            check_names(&schema.of_adjustments(), Emit::Final)?;
        }
        let read = ReadOptions { chunk_bytes: tuning.chunk_bytes, ..read_options(job)? };
        Ok(Self {
            config,
            options,
            layout,
            spec,
            formats,
            read,
            schema,
            shaping,
            per,
            max_delay,
            max_future,
            quiet_after,
            warnings,
        })
    }
}
