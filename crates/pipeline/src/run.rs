//! Sets a job up with its inputs and outputs, and runs it.

use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use retide_core::internal::{Operator, Tuning};
use retide_core::{Outcome, Row};
use retide_formats::internal::{Data, Encoder, OutputFormat, Reader};

use crate::driver::{Driver, Inputs};
use crate::output::{Output, open_output, output_format};
use crate::plan::{Plan, PlanOptions};
use crate::report::{Rejects, Reporter};
use crate::scheduler::{CloseOnDrop, Parser, Scheduler};
use crate::shaped_output::ShapedOutput;
use crate::{Error, Job, Notice, Summary, paths};

/// The work that must go in order cannot keep more threads than this busy, and each costs memory.
const MAX_THREADS: usize = 16;

/// A [`Job`] with its inputs and outputs. By default it reads standard input and writes standard output.
pub struct Run<'a> {
    job: Job,
    inputs: Vec<Data>,
    output: Output,
    rejects: Option<Rejects>,
    threads: Option<usize>,
    tuning: Tuning,
    notify: Box<dyn FnMut(Notice<'_>) + 'a>,
    interrupt: Arc<AtomicBool>,
}

impl<'a> Run<'a> {
    /// A run of `job`.
    pub fn new(job: Job) -> Self {
        Self {
            job,
            inputs: Vec::new(),
            output: Output::Stdout,
            rejects: None,
            threads: None,
            tuning: Tuning::DEFAULT,
            notify: Box::new(|_| {}),
            interrupt: Arc::default(),
        }
    }

    /// Adds a file, or the files in a folder, to the inputs, which are read in the order given.
    #[must_use]
    pub fn input_file(mut self, path: impl AsRef<Path>) -> Self {
        self.inputs.push(Data::Path(path.as_ref().into()));
        self
    }

    /// Adds a live stream to the inputs. Rows are written as soon as they are due. `name` is for messages.
    #[must_use]
    pub fn input_stream(mut self, name: impl Into<String>, stream: impl Read + Send + 'static) -> Self {
        self.inputs.push(Data::Stream(name.into(), Box::new(stream)));
        self
    }

    /// For the Python package: Arrow batches as an input.
    #[cfg(feature = "parquet")]
    #[doc(hidden)]
    #[must_use]
    pub fn input_batches(mut self, name: impl Into<String>, batches: retide_formats::internal::Batches) -> Self {
        self.inputs.push(Data::Batches(name.into(), batches));
        self
    }

    /// Hands the output to `consume`, in order and on any thread: some final rows at a time, or some versions
    /// of a changelog.
    #[must_use]
    pub fn output_rows(
        mut self,
        consume: impl FnMut(&[Row], &[Outcome]) -> Result<(), Error> + Send + 'static,
    ) -> Self {
        self.output = Output::Rows(Box::new(consume));
        self
    }

    /// Writes to a file, which appears whole or not at all.
    #[must_use]
    pub fn output_file(mut self, path: impl AsRef<Path>) -> Self {
        self.output = Output::File(path.as_ref().into());
        self
    }

    /// Writes to a stream.
    #[must_use]
    pub fn output_stream(mut self, stream: impl Write + Send + 'static) -> Self {
        self.output = Output::Stream(Box::new(stream));
        self
    }

    /// Writes every refused record to a file, as NDJSON.
    #[must_use]
    pub fn rejects_file(mut self, path: impl AsRef<Path>) -> Self {
        self.rejects = Some(Rejects::File(path.as_ref().into()));
        self
    }

    /// Writes every refused record to a stream, as NDJSON.
    #[must_use]
    pub fn rejects_stream(mut self, stream: impl Write + Send + 'static) -> Self {
        self.rejects = Some(Rejects::Stream(Box::new(stream)));
        self
    }

    /// Uses at most this many threads, instead of all cores. The output is the same for any number.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.threads = Some(threads);
        self
    }

    /// For tests: sets the sizes of chunks, caches and trees.
    #[doc(hidden)]
    #[must_use]
    pub fn tuning(mut self, tuning: Tuning) -> Self {
        self.tuning = tuning;
        self
    }

    /// Calls `notify`, on the thread that executes, with progress, warnings and the first few refusals.
    #[must_use]
    pub fn on_notice(mut self, notify: impl FnMut(Notice<'_>) + 'a) -> Self {
        self.notify = Box::new(notify);
        self
    }

    /// Stops soon after `flag` is set, without making anything final.
    #[must_use]
    pub fn interrupt_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.interrupt = flag;
        self
    }

    /// Runs to the end of the input. Refused records are no error: they are in the [`Summary`].
    pub fn execute(mut self) -> Result<Summary, Error> {
        let mut plan = Plan::with_options(&self.job, PlanOptions { tuning: self.tuning, ..PlanOptions::DEFAULT })?;
        let shaper = plan.shaping.map(|shaping| plan.shaper(&plan.config, shaping)).transpose()?;
        for warning in &plan.warnings {
            (self.notify)(Notice::Warning(warning));
        }
        self.inputs = paths::with_folders_listed(self.inputs)?;
        let total_bytes = self.check_paths()?;
        let is_live = total_bytes.is_none();
        if self.inputs.is_empty() {
            self.inputs.push(Data::Stream("stdin".into(), Box::new(io::stdin())));
        }

        let is_terminal = matches!(self.output, Output::Stdout) && io::stdout().is_terminal();
        let format = output_format(&self.output, self.job.output_format, self.job.emit, is_terminal)?;
        let encoder = Encoder::new(plan.schema.clone(), format, is_terminal);
        let writer = open_output(self.output, &encoder, is_live)?;
        let mut reporter = Reporter::new(&mut self.notify, encoder.clone(), &plan);
        if let Some(rejects) = self.rejects {
            reporter.write_rejects_to(rejects, is_live)?;
        }

        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = self.threads.unwrap_or_else(cores).clamp(1, MAX_THREADS);
        if threads > 1 {
            // Chunks that pass between cores leave the cache anyway, and larger ones need fewer hand-offs.
            plan.read.chunk_bytes *= 2;
        }
        let max_shards = if self.job.key.is_empty() { 1 } else { threads };
        let operator = Operator::new(plan.config.clone(), plan.options.clone(), max_shards)?;
        let layout = operator.layout().clone();
        let (numbering, assigner, shards) = operator.into_parts();
        let parser = Parser { spec: plan.spec.clone(), layout, numbering, formats: plan.formats.clone() };
        let (encoder, writer, shaped) = match shaper {
            Some(shaper) => {
                let shaped = ShapedOutput::new(shaper, encoder, writer);
                (Encoder::new(plan.schema.clone(), OutputFormat::Rows, false), shaped.intake(), Some(shaped))
            }
            None => (encoder, writer, None),
        };
        let scheduler = Scheduler::new(parser, shards, self.tuning.rows_per_pause, encoder, writer, threads);

        let files = self.inputs.iter().map(|input| input.file().map(Path::to_owned)).collect();
        let reader = Reader::new(self.inputs, plan.spec.wanted.clone(), plan.read.clone());
        let inputs = Inputs { files, bytes_read: Arc::clone(&reader.bytes_read), total_bytes };
        scheduler.start(reader, is_live).map_err(|error| Error::reading("the input", error))?;
        let mut driver = Driver::new(&plan, &scheduler, assigner, inputs, &mut reporter, &self.interrupt);
        let (writer, written) = std::thread::scope(|scope| {
            let scheduler = &*scheduler;
            let _close = CloseOnDrop(scheduler);
            for worker in 1..threads {
                let spawned = std::thread::Builder::new().spawn_scoped(scope, move || scheduler.run_worker(worker));
                if let Err(error) = spawned {
                    tracing::warn!(%error, "a worker thread could not be started, so the run is slower");
                }
            }
            let result = driver.run();
            // Rows that were final before a failure still reach a stream.
            let drained = scheduler.drain();
            result.and(drained)
        })?;

        let (writer, written) = match shaped {
            Some(shaped) => shaped.finish(!reporter.summary.interrupted)?,
            None => (writer, written),
        };
        reporter.summary.written = written;
        if !reporter.summary.interrupted {
            // The rejects go first. If they cannot be kept, an output file must not claim a finished run.
            reporter.finish(&self.job)?;
            writer.finish()?;
        }
        Ok(reporter.summary)
    }

    /// Checks that no file would overwrite another, and returns the size of the inputs if they are all files.
    fn check_paths(&self) -> Result<Option<u64>, Error> {
        let output = if let Output::File(path) = &self.output { Some(&**path) } else { None };
        let rejects = if let Some(Rejects::File(path)) = &self.rejects { Some(&**path) } else { None };
        if let Some(schedule) = &self.job.schedule {
            paths::check(&[schedule.data()], output, rejects)?;
        }
        paths::check(&self.inputs, output, rejects)
    }
}
