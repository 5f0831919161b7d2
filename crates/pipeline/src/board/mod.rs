//! Shares out the work: reading and parsing, the engine's shards, then encoding and writing.
//!
//! Any thread takes any task, but each prefers one shard, whose state then stays in its core's cache.
//! Chunks, steps and loads are numbered and taken in that order, so no result depends on who did what.

mod intake;
mod outlet;
mod shards;
mod spares;

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use intake::Intake;
pub(crate) use intake::{Parser, Work};
use outlet::Outlet;
use retide_core::internal::Feed;
use retide_formats::internal::{Encoder, Reader, Writer};
use shards::Shards;
pub(crate) use shards::{Report, Step};

use crate::Error;

/// A buffer that grew past this, for one huge record or row, is not kept for reuse.
const MAX_SPARE_BYTES: usize = 4 << 20;

/// What the driver has to do.
pub(crate) enum Next {
    /// The next chunk is parsed, or the input has ended or failed.
    Read(Result<Option<Box<Work>>, Error>),
    /// Every shard has taken the oldest step.
    Finished(Box<Step>, Report),
    /// It did some other task meanwhile.
    Helped,
    /// Nothing came within the time allowed.
    Silence,
}

struct Tasks {
    intake: Intake,
    shards: Shards,
    outlet: Outlet,
    /// How many threads wait for a change. Waking none still costs a system call.
    sleepers: usize,
    failure: Option<Error>,
    closed: bool,
}

pub(crate) struct Board {
    tasks: Mutex<Tasks>,
    changed: Condvar,
    pub parser: Parser,
    encoder: Encoder,
    /// How many chunks, and how many loads, may be under way. It bounds memory.
    in_flight: u64,
}

type Guard<'a> = MutexGuard<'a, Tasks>;
/// The lock again after a task, or `Err` if there was none to take.
type Turn<'a> = Result<Guard<'a>, Guard<'a>>;

/// Closes the board when a thread leaves it, even by a panic, so that no other waits for ever.
pub(crate) struct Closer<'a>(pub &'a Board);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        let mut tasks = self.0.lock();
        tasks.closed = true;
        // An unfinished file must go now: the thread that waits on live input may keep the board alive.
        tasks.outlet.writer = None;
        tasks.failure.get_or_insert_with(|| Error::new("internal", "a worker thread stopped"));
        self.0.changed.notify_all();
    }
}

impl Board {
    pub fn new(parser: Parser, feeds: Vec<Feed>, encoder: Encoder, writer: Writer, threads: usize) -> Arc<Self> {
        let (intake, shards, outlet) = (Intake::new(&parser), Shards::new(feeds), Outlet::new(writer));
        let tasks = Mutex::new(Tasks { intake, shards, outlet, sleepers: 0, failure: None, closed: false });
        let in_flight = if threads == 1 { 1 } else { 2 * threads as u64 + 2 };
        Arc::new(Self { tasks, changed: Condvar::new(), parser, encoder, in_flight })
    }

    fn lock(&self) -> Guard<'_> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn announce(&self, tasks: &Tasks) {
        if tasks.sleepers > 0 {
            self.changed.notify_all();
        }
    }

    /// Also says whether nothing changed within `patience`.
    fn wait<'a>(&self, mut tasks: Guard<'a>, patience: Duration) -> (Guard<'a>, bool) {
        tasks.sleepers += 1;
        let (mut tasks, waited) = self.changed.wait_timeout(tasks, patience).unwrap_or_else(PoisonError::into_inner);
        tasks.sleepers -= 1;
        (tasks, waited.timed_out())
    }

    fn sleep<'a>(&self, tasks: Guard<'a>) -> Guard<'a> {
        self.wait(tasks, Duration::from_secs(3600)).0
    }

    /// Does one task as thread number `worker`. Later stages come first, since they free memory.
    fn work<'a>(&'a self, tasks: Guard<'a>, worker: usize) -> Turn<'a> {
        let shards = tasks.shards.len();
        let tasks = self
            .write(tasks)
            .or_else(|tasks| self.follow(tasks, worker..shards.min(worker + 1)))
            .or_else(|tasks| self.encode(tasks))
            .or_else(|tasks| self.read(tasks, worker))
            .or_else(|tasks| self.follow(tasks, 0..shards))?;
        self.announce(&tasks);
        Ok(tasks)
    }

    /// The whole life of a thread other than the driver's.
    pub fn help(&self, worker: usize) {
        let _closer = Closer(self);
        let mut tasks = self.lock();
        while !tasks.closed {
            tasks = self.work(tasks, worker).unwrap_or_else(|tasks| self.sleep(tasks));
        }
        drop(tasks);
    }

    /// Waits for what the driver has to do, and helps meanwhile. It gives no chunk unless it `reads`.
    pub fn next(&self, reads: bool, patience: Duration) -> Result<Next, Error> {
        let mut tasks = self.lock();
        tasks.failure.clone().map_or(Ok(()), Err)?;
        if let Some(read) = reads.then(|| tasks.intake.take()).flatten() {
            return Ok(Next::Read(read));
        }
        if let Some((step, report)) = tasks.shards.take_finished() {
            return Ok(Next::Finished(step, report));
        }
        let is_silent = self.work(tasks, 0).err().is_some_and(|tasks| self.wait(tasks, patience).1);
        Ok(if is_silent { Next::Silence } else { Next::Helped })
    }

    /// Starts on the input. Live input is read on a thread of its own, which is left behind if the run ends first.
    pub fn start(self: &Arc<Self>, reader: Reader, is_live: bool) -> std::io::Result<()> {
        if !is_live {
            self.lock().intake.reader = Some(reader);
            return Ok(());
        }
        let board = Arc::clone(self);
        std::thread::Builder::new().spawn(move || board.read_live(reader)).map(drop)
    }
}
