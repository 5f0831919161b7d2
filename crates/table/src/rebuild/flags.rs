//! The flags that a rebuild changes. They are handled as JSON, so a new flag of [`Job`] needs nothing here.

use serde_json::{Map, Value};

use crate::definition::{Compiled, job_json};
use crate::format::v1::Definition;
use crate::{Error, Job, Result, Table};

/// The flags that play no part in reading a record. Only these can change in a table that has kept no texts.
const ENGINE_FLAGS: [&str; 20] = [
    "adjust",
    "agg",
    "anchor",
    "cut",
    "hold",
    "idle",
    "lateness",
    "max_delay",
    "max_future",
    "max_jump",
    "members",
    "offset",
    "per",
    "quiet_after",
    "remember",
    "session",
    "slide",
    "sliding",
    "trigger_count",
    "tumbling",
];

fn flags_of(job: &Job) -> Map<String, Value> {
    job_json(job).as_object().cloned().unwrap_or_default()
}

pub(super) fn schedule_is_kept() -> Error {
    Error::new("usage", "a rebuild keeps the table's schedule; change it afterwards with retide table schedule")
}

/// `job` with the flags that `given` has, in place of its own, and without those named in `unset`.
pub fn with_changed_flags(job: &Job, given: &Job, unset: &[String]) -> Result<Job> {
    if given.schedule.is_some() || unset.iter().any(|name| name.trim_start_matches('-') == "schedule") {
        return Err(schedule_is_kept());
    }
    let known = serde_json::to_value(Job::default()).unwrap_or_default();
    let (mut flags, given) = (flags_of(job), flags_of(given));
    for name in unset {
        let flag = name.trim_start_matches('-').replace('-', "_");
        if known.get(&flag).is_none() {
            return Err(Error::new("usage", format!("there is no flag {name:?} to unset; name one such as max-delay")));
        }
        if given.contains_key(&flag) {
            return Err(Error::new("usage", format!("{name:?} is both given and unset; choose one")));
        }
        flags.remove(&flag);
    }
    flags.extend(given);
    serde_json::from_value(flags.into()).map_err(|error| Error::new("usage", error.to_string()))
}

/// Refuses a new definition that the table's log cannot be replayed under.
pub(super) fn check_change(table: &Table, definition: &Definition) -> Result<()> {
    let old = &table.0.compiled;
    let new = Compiled::new(definition.clone(), table.name(), old.tuning)?;
    if new.job.from_table.is_some() && new.job.from_table != old.job.from_table {
        let remedy = "create a table with --from-table instead";
        return Err(Error::new("usage", format!("a rebuild cannot give a table another parent; {remedy}")));
    }
    if old.keeps_whole_records() {
        return Ok(());
    }
    let (before, after) = (flags_of(&old.job), flags_of(&new.job));
    let is_changed = |flag: &&String| before.get(*flag) != after.get(*flag) && !ENGINE_FLAGS.contains(&flag.as_str());
    let need = if let Some(flag) = before.keys().chain(after.keys()).find(is_changed) {
        format!("another --{}", flag.replace('_', "-"))
    } else if old.plan.layout.inputs != new.plan.layout.inputs {
        "an --agg of other fields".into()
    } else if old.has_timestamps() != new.has_timestamps() {
        "a change between ticks and timestamps".into()
    } else {
        return Ok(());
    };
    let cause = format!("table {:?} stores only the fields that it uses, and {need} needs whole records", table.name());
    Err(Error::new("not-kept", format!("{cause}; create a new table, and ingest the inputs again")))
}
