//! Sets a job up with its inputs and outputs, and runs it.

use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use retide_core::internal::Sharded;
use retide_core::{Outcome, Row};
use retide_formats::internal::{Encoder, Reader, Source};

use crate::board::{Board, Closer, Parser};
use crate::driver::{Driver, Position};
use crate::output::{Output, open_output, output_format};
use crate::plan::Plan;
use crate::refusals::{Refusals, Rejects};
use crate::{Error, Job, Notice, Summary, paths};

/// The work that must go in order cannot keep more threads than this busy, and each costs memory.
const MAX_THREADS: usize = 16;

/// A [`Job`] with its inputs and outputs. By default it reads standard input and writes standard output.
pub struct Run<'a> {
    job: Job,
    inputs: Vec<Source>,
    output: Output,
    rejects: Option<Rejects>,
    threads: Option<usize>,
    chunk_bytes: Option<usize>,
    notify: Box<dyn FnMut(Notice<'_>) + 'a>,
    interrupt: Arc<AtomicBool>,
}

impl<'a> Run<'a> {
    /// A run of `job`.
    pub fn new(job: Job) -> Self {
        let (inputs, rejects, threads, chunk_bytes, interrupt) = Default::default();
        Self { job, inputs, output: Output::Stdout, rejects, threads, chunk_bytes, notify: Box::new(|_| {}), interrupt }
    }

    /// Adds a file to the inputs, which are read in the order given.
    #[must_use]
    pub fn input_file(mut self, path: impl AsRef<Path>) -> Self {
        self.inputs.push(Source::Path(path.as_ref().into()));
        self
    }

    /// Adds a live stream to the inputs. Rows are written as soon as they are due. `name` is for messages.
    #[must_use]
    pub fn input_stream(mut self, name: impl Into<String>, stream: impl Read + Send + 'static) -> Self {
        self.inputs.push(Source::Stream(name.into(), Box::new(stream)));
        self
    }

    /// For the Python package: Arrow batches as an input.
    #[cfg(feature = "parquet")]
    #[doc(hidden)]
    #[must_use]
    pub fn input_batches(mut self, name: impl Into<String>, batches: retide_formats::internal::Batches) -> Self {
        self.inputs.push(Source::Batches(name.into(), batches));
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

    /// For tests: no result depends on it. Tiny chunks also make the engine compact after each.
    #[doc(hidden)]
    #[must_use]
    pub fn chunk_bytes(mut self, bytes: usize) -> Self {
        self.chunk_bytes = Some(bytes.clamp(1, 1 << 20));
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
        let mut plan = Plan::new(&self.job)?;
        plan.warnings.iter().for_each(|warning| (self.notify)(Notice::Warning(warning)));
        let total_bytes = {
            let output = if let Output::File(path) = &self.output { Some(&**path) } else { None };
            let rejects = if let Some(Rejects::File(path)) = &self.rejects { Some(&**path) } else { None };
            paths::check(&self.inputs, output, rejects)?
        };
        if self.inputs.is_empty() {
            self.inputs.push(Source::Stream("stdin".into(), Box::new(io::stdin())));
        }
        let (live, terminal) =
            (total_bytes.is_none(), matches!(self.output, Output::Stdout) && io::stdout().is_terminal());
        let encoder = Encoder::new(
            plan.schema.clone(),
            output_format(&self.output, self.job.output_format, self.job.emit, terminal)?,
            terminal,
        );
        let writer = open_output(self.output, &encoder, live)?;
        let mut refusals = Refusals::new(&mut self.notify, encoder.clone(), plan.max_delay);
        self.rejects.into_iter().try_for_each(|rejects| refusals.file_to(rejects, live))?;

        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = self.threads.unwrap_or_else(cores).clamp(1, MAX_THREADS);
        // Chunks that pass between cores leave the cache anyway, and larger ones need fewer handovers.
        plan.read.chunk_bytes = self.chunk_bytes.unwrap_or(plan.read.chunk_bytes * threads.min(2));
        let Sharded { gate, mut feeds, layout, numbering } =
            Sharded::new(plan.config.clone(), plan.options.clone(), if self.job.key.is_empty() { 1 } else { threads })?;
        feeds.iter_mut().for_each(|feed| feed.always_compacts = plan.read.chunk_bytes < 256);
        let (shards, parser) =
            (feeds.len(), Parser { spec: plan.spec.clone(), layout, numbering, spellings: plan.spellings.clone() });
        let board = Board::new(parser, feeds, encoder, writer, threads);
        let files = self.inputs.iter().map(|input| input.file().map(Path::to_owned)).collect();
        let reader = Reader::new(self.inputs, plan.spec.wanted.clone(), plan.read.clone());
        let bytes_read = Arc::clone(&reader.bytes_read);
        board.start(reader, live).map_err(|error| Error::reading("the input", error))?;
        let mut driver = Driver {
            plan: &plan,
            board: &board,
            gate,
            shards,
            at: Position::default(),
            refusals,
            files,
            bytes_read,
            total_bytes,
            interrupt: &self.interrupt,
        };
        let (writer, written) = std::thread::scope(|scope| {
            let (board, _closer) = (&*board, Closer(&board));
            // A helper that cannot be started only makes the run slower.
            (1..threads)
                .for_each(|worker| drop(std::thread::Builder::new().spawn_scoped(scope, move || board.help(worker))));
            // Rows that were final before a failure still reach a stream.
            let (result, writer) = (driver.run(), board.drain());
            result.and(writer)
        })?;
        driver.refusals.counts.written = written;
        if !driver.refusals.counts.interrupted {
            // Rejects first: if they cannot be kept, an output file must not claim a finished run.
            driver.refusals.finish()?;
            writer.finish()?;
        }
        Ok(driver.refusals.counts)
    }
}
