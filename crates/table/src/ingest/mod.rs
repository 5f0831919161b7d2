//! Reads files, pipes, Redis streams and Kafka topics into a table, each record once.

mod backlog;
mod jumps;
mod rotation;
mod run;

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use retide_formats::internal::Data;
use run::Run;

use crate::connectors::Health;
use crate::source::file::unreadable;
use crate::source::{CatchingUp, Context, NamedPipe, Notify, PipeSource};
use crate::{InputOptions, Notice, Result, Summary, Table};

const COMMIT_RECORDS: usize = 100_000;

enum Input {
    File(PathBuf),
    /// An input that can be read only once.
    Pipe(Data),
    #[cfg(feature = "redis")]
    Redis {
        url: String,
        since: Option<u64>,
        until: u64,
    },
    #[cfg(feature = "kafka")]
    Kafka(crate::KafkaInput),
}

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
    health: Arc<Health>,
}

impl<'a> Ingest<'a> {
    /// With no source yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file, or the files in a folder. What the table has had of it is skipped.
    pub fn file(mut self, path: impl AsRef<Path>) -> Self {
        self.inputs.push(Input::File(path.as_ref().into()));
        self
    }

    /// Adds a pipe, which has no position: all that it gives is new. `name` is for messages.
    pub fn stream(mut self, name: impl Into<String>, stream: impl Read + Send + 'static) -> Self {
        self.inputs.push(Input::Pipe(Data::Stream(name.into(), Box::new(stream))));
        self
    }

    /// For the Python package: adds a frame. Like a pipe, it has no position.
    #[cfg(feature = "parquet")]
    #[doc(hidden)]
    pub fn frame(mut self, name: impl Into<String>, frame: retide_formats::internal::Frame) -> Self {
        self.inputs.push(Input::Pipe(Data::Frame(name.into(), frame)));
        self
    }

    /// Adds the Redis stream `redis://HOST/?stream=KEY`, from its cursor, or between two milliseconds, both included.
    #[cfg(feature = "redis")]
    pub fn redis(mut self, url: impl Into<String>, since: Option<u64>, until: Option<u64>) -> Self {
        self.inputs.push(Input::Redis { url: url.into(), since, until: until.unwrap_or(u64::MAX) });
        self
    }

    /// Adds a Kafka topic. Unless the ingest follows, it is read as far as its partitions reach at the start.
    #[cfg(feature = "kafka")]
    pub fn kafka(mut self, input: crate::KafkaInput) -> Self {
        self.inputs.push(Input::Kafka(input));
        self
    }

    /// For the server: keeps `health` up to date with the lag and any outage.
    #[doc(hidden)]
    pub fn report_to(self, health: Arc<Health>) -> Self {
        Self { health, ..self }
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
    /// Reads sources into the table. Their end makes nothing final. It returns once the table's children have them.
    ///
    /// After a crash or an error, the same call goes on where the last commit left off, except in a pipe.
    /// [`Summary::written`] is the number of commits.
    pub async fn ingest(&self, ingest: Ingest<'_>) -> Result<Summary> {
        let Ingest { inputs, options, follows, commit_records, notify, interrupt, health } = ingest;
        let inputs = with_folders_listed(inputs)?;
        // A mistyped name should fail before anything is committed.
        for input in &inputs {
            if let Input::File(path) = input {
                path.metadata().map_err(|error| unreadable(path, error))?;
            }
        }
        let context = Context {
            table: self.clone(),
            options,
            follows,
            commit_records: commit_records.unwrap_or(COMMIT_RECORDS),
            notify: Mutex::new(notify.unwrap_or_else(|| Box::new(|_| {}))),
            catching_up: CatchingUp::default(),
            health,
        };
        let run = Run::new(context, inputs.len(), interrupt);
        let refused_before = if follows { BTreeMap::new() } else { self.refusals_of_children().await };
        let mut followed = Vec::new();
        for input in inputs {
            if follows {
                followed.push(read_input(&run, input));
            } else {
                read_input(&run, input).await?;
            }
        }
        futures_util::future::try_join_all(followed).await?;
        self.finish_cleanup().await;
        if !run.is_interrupted() {
            self.update_children().await?;
        }
        for warning in self.new_refusals_of_children(&refused_before, run.refused()).await {
            run.context.notify(Notice::Warning(&warning));
        }
        Ok(run.finish())
    }
}

/// The inputs, with the files that each folder has now in place of that folder.
fn with_folders_listed(inputs: Vec<Input>) -> Result<Vec<Input>> {
    let mut listed = Vec::new();
    for input in inputs {
        match input {
            Input::File(path) => listed.extend(retide_formats::internal::files_in(&path)?.into_iter().map(Input::File)),
            other => listed.push(other),
        }
    }
    Ok(listed)
}

/// Reads an input through the source of its kind.
async fn read_input(run: &Run<'_>, input: Input) -> Result<()> {
    let context = &run.context;
    match input {
        Input::Pipe(data) => run.read(PipeSource::new(context, data)?).await,
        // A path may name a pipe, as it does in a shell's process substitution.
        Input::File(path) if path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir()) => {
            let data = Data::Stream(path.display().to_string(), Box::new(NamedPipe::new(path)));
            run.read(PipeSource::new(context, data)?).await
        }
        Input::File(path) if context.follows => rotation::follow_path(run, path).await,
        Input::File(path) => rotation::read_path(run, path).await,
        #[cfg(feature = "redis")]
        Input::Redis { url, since, until } => {
            run.read_resumable(|| crate::source::RedisSource::new(context, &url, since, until)).await
        }
        #[cfg(feature = "kafka")]
        Input::Kafka(input) => Box::pin(run.read_resumable(|| crate::source::KafkaSource::new(context, &input))).await,
    }
}
