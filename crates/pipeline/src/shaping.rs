//! Checks the flags that shape rows for output, which `retide window` and a table's rows share.

use retide_core::internal::{RowShaper, Shaping};
use retide_core::{Config, Key};
use retide_formats::internal::{Schema, TimeReader};

use crate::duration::Duration;
use crate::plan::Plan;
use crate::{Emit, Error, Job, usage};

/// Reads the size that `--running` gives, for rows of this schema.
pub fn running_period(text: &str, schema: &Schema) -> Result<retide_core::Period, Error> {
    let size = Duration::parse("--running", text)?;
    match (size.has_unit(), schema.time_formatter.zone()) {
        (Some(false), Some(_)) => Err(usage("--running needs a unit, as in 1mo, since the windows have one")),
        (Some(true), None) => Err(usage("--running must be a number of ticks, as the size of the windows is")),
        _ => size.period(),
    }
}

/// How a job shapes its rows, if it does.
pub(crate) fn shaping_of(job: &Job, schema: &Schema) -> Result<Option<Shaping>, Error> {
    let time = |flag, text: &Option<String>| {
        text.as_deref().map(|text| TimeReader::argument(flag, text, schema.time_formatter.zone())).transpose()
    };
    let shaping = Shaping {
        fill: job.fill,
        running: job.running.as_deref().map(|text| running_period(text, schema)).transpose()?,
        from: time("--from", &job.from)?,
        to: time("--to", &job.to)?,
    };
    if shaping == Shaping::default() {
        return Ok(None);
    }
    if job.emit != Emit::Final {
        return Err(usage("--fill, --running, --from and --to shape rows, and a changelog has none; leave out --emit"));
    }
    if shaping.from.zip(shaping.to).is_some_and(|(from, to)| from >= to) {
        return Err(usage("--from must be before --to"));
    }
    Ok(Some(shaping))
}

impl Plan {
    /// A shaper for the rows of this plan's engine. `config` is the plan's, with the schedule that the engine has.
    pub fn shaper(&self, config: &Config, shaping: Shaping) -> Result<RowShaper, Error> {
        let mut shaper = RowShaper::new(config, shaping)?;
        if self.schema.keys.is_empty() {
            shaper.add_key(&Key::default());
        }
        Ok(shaper)
    }
}
