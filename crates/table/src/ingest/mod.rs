//! Reads files, pipes and Redis streams into a table, each record once.

mod file;
mod parser;
mod progress;
#[cfg(feature = "redis")]
mod redis;
mod run;
mod tail;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
pub use parser::InputOptions;
pub(crate) use parser::{Origin, Parser};
use run::Run;

use crate::{Notice, Result, Summary, Table};

const COMMIT_RECORDS: usize = 100_000;

enum Input {
    File(PathBuf),
    Stream(String, Box<dyn Read + Send>),
    #[cfg(feature = "redis")]
    Redis(String, Option<u64>, u64),
}

type Notify<'a> = Box<dyn FnMut(Notice<'_>) + Send + 'a>;

/// The sources of an ingest, and how to read them.
#[derive(Default)]
#[must_use]
pub struct Ingest<'a> {
    inputs: Vec<Input>,
    options: InputOptions,
    follows: bool,
    commit_records: Option<usize>,
    notify: Option<Notify<'a>>,
    interrupt: Arc<AtomicBool>,
}

impl<'a> Ingest<'a> {
    /// With no source yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file. What the table has had of it is skipped.
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        self.inputs.push(Input::File(path.as_ref().into()));
        self
    }

    /// Adds a pipe, which has no position: all that it gives is new. `name` is for messages.
    pub fn stream(mut self, name: impl Into<String>, stream: impl Read + Send + 'static) -> Self {
        self.inputs.push(Input::Stream(name.into(), Box::new(stream)));
        self
    }

    /// Adds the Redis stream `redis://HOST/?stream=KEY`, from its cursor, or between two milliseconds, both included.
    #[cfg(feature = "redis")]
    pub fn redis(mut self, url: impl Into<String>, since: Option<u64>, until: Option<u64>) -> Self {
        self.inputs.push(Input::Redis(url.into(), since, until.unwrap_or(u64::MAX)));
        self
    }

    /// How to read the sources.
    pub fn input(self, options: InputOptions) -> Self {
        Self { options, ..self }
    }

    /// Reads all sources at once, and waits at their ends for more. It also waits out an outage of the store.
    pub fn follow(self, follows: bool) -> Self {
        Self { follows, ..self }
    }

    /// Closes a commit at the first chunk that brings it to this many records. The default is 100,000.
    pub fn commit_records(self, records: usize) -> Self {
        Self { commit_records: Some(records), ..self }
    }

    /// Calls `notify` with progress, warnings and the first few refusals, after their commit.
    pub fn on_notice(self, notify: impl FnMut(Notice<'_>) + Send + 'a) -> Self {
        Self { notify: Some(Box::new(notify)), ..self }
    }

    /// Stops soon after `flag` is set.
    pub fn interrupt_on(self, interrupt: Arc<AtomicBool>) -> Self {
        Self { interrupt, ..self }
    }
}

impl Table {
    /// Reads sources into the table. Their end makes nothing final.
    ///
    /// After a crash or an error, the same call goes on where the last commit left off, except in a pipe.
    /// [`Summary::written`] is the number of commits.
    pub async fn ingest(&self, ingest: Ingest<'_>) -> Result<Summary> {
        let Ingest { inputs, options, follows, commit_records, notify, interrupt } = ingest;
        for path in inputs.iter().filter_map(|input| if let Input::File(path) = input { Some(path) } else { None }) {
            path.metadata().map_err(|error| retide_formats::Error::reading(&path.display().to_string(), error))?;
        }
        let (notify, commit_records) =
            (notify.unwrap_or_else(|| Box::new(|_| {})).into(), commit_records.unwrap_or(COMMIT_RECORDS));
        let run = Run {
            table: self.clone(),
            options,
            follows,
            commit_records,
            interrupt,
            notify,
            counts: Mutex::default(),
            behind: Arc::default(),
            is_down: false.into(),
        };
        let mut sources = Vec::new();
        for input in inputs {
            if follows { sources.push(run.source(input)) } else { run.source(input).await? }
        }
        futures_util::future::try_join_all(sources).await?;
        let (counts, commits) = *run.counts.lock();
        let mut summary = counts.summary();
        (summary.written, summary.interrupted) = (commits, run.is_interrupted());
        Ok(summary)
    }
}
