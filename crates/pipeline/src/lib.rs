//! Runs a window [`Job`] over files and pipes, on all cores. This is what `retide window` calls.
//!
//! ```
//! use retide_pipeline::{Job, Run};
//!
//! let mut job = Job::new("t");
//! job.session = Some("10".into());
//! let output = tempfile::Builder::new().suffix(".csv").tempfile()?.into_temp_path();
//! let summary = Run::new(job).input_stream("example", &b"t\n0\n16\n8\n"[..]).output_file(&output).execute()?;
//! assert_eq!(summary.applied, 3);
//! assert_eq!(std::fs::read_to_string(&output)?, "start,end,count\n0,26,3\n");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod driver;
mod duration;
mod fields;
mod inspect;
mod job;
mod output;
mod paths;
mod plan;
mod reader;
mod record_spec;
mod report;
mod run;
mod schedule;
mod scheduler;
mod shaped_output;
mod shaping;
mod summary;
mod wall_clock;

pub use inspect::Inspect;
pub use job::{DecimalMark, Emit, InputFormat, Job, OutputFormat, StoreFields, TimeUnit};
pub use retide_formats::Error;
pub use run::Run;
pub use schedule::{Schedule, ScheduleLine};
pub use summary::{Notice, Summary};

/// For retide's own crates, which pin this exact version. It is no part of the public API.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "expressions")]
    pub use retide_formats::internal::RecordFilter;

    pub use crate::duration::wall_duration;
    pub use crate::inspect::{FieldSummary, Findings, inspect_bytes};
    pub use crate::output::open_rows;
    pub use crate::plan::{Plan, PlanOptions, table_warnings};
    pub use crate::reader::{Cause, ParsedChunk, RecordReader, Rejection};
    pub use crate::schedule::read_schedule;
    pub use crate::shaping::running_period;
    pub use crate::wall_clock::wall_clock;
}

fn usage(message: impl Into<String>) -> Error {
    Error::new("usage", message)
}
