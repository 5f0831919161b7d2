//! The flags that say how to read one input.

use retide_pipeline::{DecimalMark, InputFormat, Job, TimeUnit};

use crate::definition::job_json;

/// How to read an input, where that differs from what the table's job says. Each is the flag of its name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct InputOptions {
    pub input_format: Option<InputFormat>,
    pub time_unit: Option<TimeUnit>,
    pub time_format: Option<String>,
    pub decimal: Option<DecimalMark>,
    pub separator: Option<String>,
    pub input_timezone: Option<String>,
    pub encoding: Option<String>,
    pub missing: Vec<String>,
    /// An empty path says that the records are in no list, whatever the job says.
    pub records: Option<String>,
    pub sheet: Option<String>,
}

impl InputOptions {
    /// The options as the flags of a job, in JSON. It is empty if there are none.
    pub(crate) fn to_json(&self) -> String {
        if *self == Self::default() {
            return String::new();
        }
        self.applied_to(&Job::default()).map(|job| job_json(&job).to_string()).unwrap_or_default()
    }

    /// Reads what [`Self::to_json`] wrote. `None` if it is malformed.
    pub(crate) fn from_json(json: &str) -> Option<Self> {
        if json.is_empty() {
            return Some(Self::default());
        }
        let Job {
            input_format,
            time_unit,
            time_format,
            decimal,
            separator,
            input_timezone,
            encoding,
            missing,
            records,
            sheet,
            ..
        } = serde_json::from_str(json).ok()?;
        Some(Self {
            input_format,
            time_unit,
            time_format,
            decimal,
            separator,
            input_timezone,
            encoding,
            missing,
            records,
            sheet,
        })
    }

    /// The job with these options in place of its own. `None` if that changes nothing.
    pub(crate) fn applied_to(&self, original: &Job) -> Option<Job> {
        if *self == Self::default() {
            return None;
        }
        let mut job = original.clone();
        // A job may have only one of these two, so either replaces both.
        if self.time_unit.is_some() || self.time_format.is_some() {
            job.time_unit = self.time_unit;
            job.time_format = self.time_format.clone();
        }
        job.input_format = self.input_format.or(job.input_format);
        job.decimal = self.decimal.or(job.decimal);
        job.separator = self.separator.clone().or(job.separator);
        job.input_timezone = self.input_timezone.clone().or(job.input_timezone);
        job.encoding = self.encoding.clone().or(job.encoding);
        job.records = self.records.clone().or(job.records).filter(|path| !path.is_empty());
        job.sheet = self.sheet.clone().or(job.sheet);
        if !self.missing.is_empty() {
            job.missing.clone_from(&self.missing);
        }
        (job != *original).then_some(job)
    }
}
