//! Shares out a run's work among its threads.
//!
//! There are three stages: `read_stage` reads and parses chunks, `shard_stage` runs the operator's shards, and
//! `write_stage` encodes and writes rows. Between the first two, the [driver](crate::driver) takes each chunk in order.
//!
//! Any thread takes any task, but each prefers one shard, whose state then stays in its core's cache. Everything that
//! passes between stages is numbered and taken in that order, so no result depends on which thread did what.

mod buffer_pool;
mod read_stage;
mod shard_stage;
mod write_stage;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use read_stage::ReadStage;
pub(crate) use read_stage::{Parser, Work};
use retide_core::internal::Shard;
use retide_formats::internal::{Encoder, Reader, Writer};
use shard_stage::ShardStage;
pub(crate) use shard_stage::{Step, StepReport};
use write_stage::WriteStage;

use crate::Error;

/// A buffer that grew past this, for one huge record or row, is not kept for reuse.
const MAX_SPARE_BYTES: usize = 4 << 20;

/// What the driver has to do next.
pub(crate) enum Next {
    /// The next chunk is parsed, or the input has ended or failed.
    Read(Result<Option<Box<Work>>, Error>),
    /// Every shard has finished the oldest step.
    Finished(Box<Step>, StepReport),
    /// There is nothing for it yet, and its thread did some other task meanwhile.
    Helped,
    /// Nothing happened within the time allowed.
    Silence,
}

struct Tasks {
    read_stage: ReadStage,
    shard_stage: ShardStage,
    write_stage: WriteStage,
    /// How many threads wait for a change. It is counted because waking none still costs a system call.
    sleepers: usize,
    failure: Option<Error>,
    is_closed: bool,
}

pub(crate) struct Scheduler {
    tasks: Mutex<Tasks>,
    changed: Condvar,
    parser: Parser,
    encoder: Encoder,
    /// How many chunks, and how many batches of output, may be under way. This bounds memory.
    max_in_flight: u64,
}

type Guard<'a> = MutexGuard<'a, Tasks>;

/// The result of looking for a task. It is `Ok` if one was done, and either way it gives the lock back.
type Attempt<'a> = Result<Guard<'a>, Guard<'a>>;

impl Tasks {
    fn check(&self) -> Result<(), Error> {
        match &self.failure {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}

/// Closes the scheduler when a thread leaves it, even by a panic, so that no other thread waits for ever.
pub(crate) struct CloseOnDrop<'a>(pub &'a Scheduler);

impl Drop for CloseOnDrop<'_> {
    fn drop(&mut self) {
        let mut tasks = self.0.lock();
        tasks.is_closed = true;
        // An unfinished file must be removed now, since the thread that waits on live input may keep the scheduler
        // alive.
        tasks.write_stage.discard_writer();
        tasks.failure.get_or_insert_with(|| Error::new("internal", "a worker thread stopped"));
        self.0.changed.notify_all();
    }
}

impl Scheduler {
    pub fn new(
        parser: Parser,
        shards: Vec<Shard>,
        rows_per_pause: usize,
        encoder: Encoder,
        writer: Writer,
        threads: usize,
    ) -> Arc<Self> {
        let tasks = Tasks {
            read_stage: ReadStage::new(&parser),
            shard_stage: ShardStage::new(shards, rows_per_pause),
            write_stage: WriteStage::new(writer),
            sleepers: 0,
            failure: None,
            is_closed: false,
        };
        let max_in_flight = if threads == 1 { 1 } else { 2 * threads as u64 + 2 };
        Arc::new(Self { tasks: Mutex::new(tasks), changed: Condvar::new(), parser, encoder, max_in_flight })
    }

    pub fn parser(&self) -> &Parser {
        &self.parser
    }

    pub fn shard_count(&self) -> usize {
        self.lock().shard_stage.len()
    }

    fn lock(&self) -> Guard<'_> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn notify_sleepers(&self, tasks: &Tasks) {
        if tasks.sleepers > 0 {
            self.changed.notify_all();
        }
    }

    /// Waits for a change, and also says whether the time ran out first.
    fn wait<'a>(&self, mut tasks: Guard<'a>, timeout: Duration) -> (Guard<'a>, bool) {
        tasks.sleepers += 1;
        let (mut tasks, waited) = self.changed.wait_timeout(tasks, timeout).unwrap_or_else(PoisonError::into_inner);
        tasks.sleepers -= 1;
        (tasks, waited.timed_out())
    }

    fn sleep<'a>(&self, tasks: Guard<'a>) -> Guard<'a> {
        self.wait(tasks, Duration::from_secs(3600)).0
    }

    /// Does one task as thread number `worker`. Later stages come first, since they free memory.
    fn work<'a>(&'a self, tasks: Guard<'a>, worker: usize) -> Attempt<'a> {
        let all_shards = 0..tasks.shard_stage.len();
        let own_shard = worker..all_shards.end.min(worker + 1);
        let tasks = self
            .write(tasks)
            .or_else(|tasks| self.process(tasks, own_shard))
            .or_else(|tasks| self.encode(tasks))
            .or_else(|tasks| self.read(tasks, worker))
            .or_else(|tasks| self.process(tasks, all_shards))?;
        self.notify_sleepers(&tasks);
        Ok(tasks)
    }

    /// Does tasks until the run ends. Every thread but the driver's runs this.
    pub fn run_worker(&self, worker: usize) {
        let _close = CloseOnDrop(self);
        let mut tasks = self.lock();
        while !tasks.is_closed {
            tasks = self.work(tasks, worker).unwrap_or_else(|tasks| self.sleep(tasks));
        }
        // Closing takes the lock.
        drop(tasks);
    }

    /// Returns what the driver has to do next. If there is nothing, it does another task, or waits up to `timeout`.
    pub fn next(&self, takes_chunks: bool, timeout: Duration) -> Result<Next, Error> {
        let mut tasks = self.lock();
        tasks.check()?;
        if takes_chunks && let Some(read) = tasks.read_stage.take_next() {
            return Ok(Next::Read(read));
        }
        if let Some((step, report)) = tasks.shard_stage.take_finished() {
            return Ok(Next::Finished(step, report));
        }
        let Err(tasks) = self.work(tasks, 0) else { return Ok(Next::Helped) };
        let (_tasks, timed_out) = self.wait(tasks, timeout);
        Ok(if timed_out { Next::Silence } else { Next::Helped })
    }

    /// Starts on the input. Live input is read on a thread of its own, which is left behind if the run ends first.
    pub fn start(self: &Arc<Self>, reader: Reader, is_live: bool) -> std::io::Result<()> {
        if is_live {
            let scheduler = Arc::clone(self);
            std::thread::Builder::new().spawn(move || scheduler.read_live(reader))?;
        } else {
            self.lock().read_stage.set_reader(reader);
        }
        Ok(())
    }
}
