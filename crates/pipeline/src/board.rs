//! Shares out the work around the engine: reading and parsing before it, encoding and writing after.
//!
//! The engine stays on one thread, so that its state stays in that core's cache. Every other task is
//! taken by whichever thread is free, the engine's included. Chunks and loads are numbered, and are
//! consumed and written in that order, so no result depends on who did what.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use retide_core::internal::{Feed, Layout, Numbering};
use retide_formats::internal::{Chunk, Encoder, Load, Parsed, Reader, RecordSpec, Spellings, Writer};

use crate::Error;

/// A buffer that grew past this, for one huge record or row, is not kept for reuse.
const MAX_SPARE_BYTES: usize = 4 << 20;

/// A chunk, parsed from the spellings that were known at the time.
pub(crate) struct Work {
    pub chunk: Chunk,
    pub parsed: Parsed,
    pub assumed: Spellings,
}

pub(crate) enum Next {
    Work(Box<Work>),
    /// Nothing came within the time allowed.
    Silence,
    End,
}

type Read = Result<Option<Chunk>, Error>;

#[derive(Default)]
struct Tasks {
    /// Of files. Absent while a thread is reading, and once it has ended.
    reader: Option<Reader>,
    /// From the thread that waits on live input.
    arrived: VecDeque<Read>,
    chunks_started: u64,
    chunks_consumed: u64,
    parsed: BTreeMap<u64, Result<Next, Error>>,
    /// The input that the engine is at, and what has been decided about it.
    spellings: (usize, Spellings),

    to_encode: VecDeque<(u64, Load)>,
    encoded: BTreeMap<u64, Load>,
    /// Absent while a thread is writing.
    writer: Option<Writer>,
    loads_submitted: u64,
    loads_written: u64,

    spare_buffers: Vec<Vec<u8>>,
    spare_parsed: Vec<Parsed>,
    spare_loads: Vec<Load>,
    failure: Option<Error>,
    closed: bool,
}

pub(crate) struct Board {
    tasks: Mutex<Tasks>,
    changed: Condvar,
    spec: RecordSpec,
    layout: Layout,
    numbering: Option<Mutex<Numbering>>,
    initial_spellings: Spellings,
    encoder: Encoder,
    /// How many chunks, and how many loads, may be under way. It bounds memory.
    in_flight: u64,
}

type Guard<'a> = MutexGuard<'a, Tasks>;

/// Closes the board when a thread leaves it, even by a panic, so that no other waits for ever.
pub(crate) struct Closer<'a>(pub &'a Board);

impl Drop for Closer<'_> {
    fn drop(&mut self) {
        let mut tasks = self.0.lock();
        tasks.closed = true;
        // An unfinished file must go now: the thread that waits on live input may keep the board alive.
        tasks.writer = None;
        tasks.failure.get_or_insert_with(|| Error::new("internal", "a worker thread stopped"));
        self.0.changed.notify_all();
    }
}

impl Board {
    pub fn new(
        spec: RecordSpec,
        feed: &Feed,
        spellings: Spellings,
        encoder: Encoder,
        writer: Writer,
        threads: usize,
    ) -> Arc<Self> {
        let tasks = Tasks { spellings: (0, spellings.clone()), writer: Some(writer), ..Tasks::default() };
        let (tasks, in_flight) = (Mutex::new(tasks), if threads == 1 { 1 } else { threads as u64 + 3 });
        let (layout, numbering) = (feed.layout(), feed.numbering().map(Mutex::new));
        Arc::new(Self {
            numbering,
            tasks,
            changed: Condvar::new(),
            spec,
            layout,
            initial_spellings: spellings,
            encoder,
            in_flight,
        })
    }

    fn lock(&self) -> Guard<'_> {
        self.tasks.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'a>(&self, tasks: Guard<'a>) -> Guard<'a> {
        self.changed.wait(tasks).unwrap_or_else(PoisonError::into_inner)
    }

    pub fn read_files(&self, reader: Reader) {
        self.lock().reader = Some(reader);
    }

    /// Reads on a thread of its own, which is left behind if the run ends while it waits for input.
    pub fn read_live(self: &Arc<Self>, mut reader: Reader) -> std::io::Result<()> {
        let board = Arc::clone(self);
        let read_all = move || {
            let (mut buffer, closer) = (Vec::new(), Closer(&board));
            loop {
                let read = reader.next(buffer);
                let is_last = !matches!(read, Ok(Some(_)));
                let mut tasks = board.lock();
                tasks.arrived.push_back(read);
                board.changed.notify_all();
                while tasks.arrived.len() > 2 && !tasks.closed {
                    tasks = board.wait(tasks);
                }
                if is_last || tasks.closed {
                    return std::mem::forget(closer);
                }
                buffer = tasks.spare_buffers.pop().unwrap_or_default();
            }
        };
        std::thread::Builder::new().spawn(read_all).map(drop)
    }

    /// A helper thread's whole life.
    pub fn help(&self) {
        let _closer = Closer(self);
        let mut tasks = self.lock();
        while !tasks.closed {
            tasks =
                self.do_output(tasks).or_else(|tasks| self.do_input(tasks)).unwrap_or_else(|tasks| self.wait(tasks));
        }
        tasks.writer = None;
        drop(tasks);
    }

    /// Encodes or writes one load. `Err` if there is none to take.
    fn do_output<'a>(&'a self, mut tasks: Guard<'a>) -> Result<Guard<'a>, Guard<'a>> {
        let turn = tasks.loads_written;
        if tasks.encoded.contains_key(&turn)
            && let Some(mut writer) = tasks.writer.take()
        {
            let mut load = tasks.encoded.remove(&turn).unwrap_or_default();
            drop(tasks);
            let result = writer.write(&load);
            load.clear(MAX_SPARE_BYTES);
            tasks = self.lock();
            tasks.loads_written += 1;
            tasks.spare_loads.push(load);
            match result {
                Ok(()) => tasks.writer = Some(writer),
                Err(error) => tasks.failure = Some(error),
            }
        } else if let Some((number, mut load)) = tasks.to_encode.pop_front() {
            drop(tasks);
            self.encoder.encode(&mut load);
            tasks = self.lock();
            tasks.encoded.insert(number, load);
        } else {
            return Err(tasks);
        }
        self.changed.notify_all();
        Ok(tasks)
    }

    /// Reads and parses one chunk. `Err` if there is none to take.
    fn do_input<'a>(&'a self, mut tasks: Guard<'a>) -> Result<Guard<'a>, Guard<'a>> {
        let number = tasks.chunks_started;
        if number - tasks.chunks_consumed >= self.in_flight || (tasks.reader.is_none() && tasks.arrived.is_empty()) {
            return Err(tasks);
        }
        tasks.chunks_started += 1;
        let read = match tasks.reader.take() {
            None => tasks.arrived.pop_front().unwrap_or(Ok(None)),
            Some(mut reader) => {
                let buffer = tasks.spare_buffers.pop().unwrap_or_default();
                drop(tasks);
                let read = reader.next(buffer);
                tasks = self.lock();
                tasks.reader = matches!(read, Ok(Some(_))).then_some(reader);
                read
            }
        };
        self.changed.notify_all();
        let next = match read {
            Ok(Some(chunk)) => {
                let (input, decided) = &tasks.spellings;
                let assumed = if *input == chunk.input.index { decided } else { &self.initial_spellings }.clone();
                let mut parsed = tasks.spare_parsed.pop().unwrap_or_else(|| Parsed::new(&self.layout));
                drop(tasks);
                self.parse(&chunk, &assumed, &mut parsed);
                tasks = self.lock();
                Ok(Next::Work(Box::new(Work { chunk, parsed, assumed })))
            }
            ended => ended.map(|_| Next::End),
        };
        tasks.parsed.insert(number, next);
        self.changed.notify_all();
        Ok(tasks)
    }

    /// Makes a chunk ready for the engine.
    pub fn parse(&self, chunk: &Chunk, spellings: &Spellings, parsed: &mut Parsed) {
        parsed.fill(chunk, &self.spec, spellings, None);
        if let Some(numbering) = &self.numbering {
            numbering.lock().unwrap_or_else(PoisonError::into_inner).assign(&mut parsed.batch);
        }
    }

    /// The next chunk in order. The caller helps with other tasks until it is there.
    pub fn next(&self, patience: Duration) -> Result<Next, Error> {
        let mut tasks = self.lock();
        loop {
            tasks.failure.clone().map_or(Ok(()), Err)?;
            let turn = tasks.chunks_consumed;
            if let Some(next) = tasks.parsed.remove(&turn) {
                tasks.chunks_consumed += 1;
                self.changed.notify_all();
                return next;
            }
            tasks = match self.do_input(tasks).or_else(|tasks| self.do_output(tasks)) {
                Ok(tasks) => tasks,
                Err(tasks) => {
                    match self.changed.wait_timeout(tasks, patience).unwrap_or_else(PoisonError::into_inner) {
                        (_, waited) if waited.timed_out() => return Ok(Next::Silence),
                        (tasks, _) => tasks,
                    }
                }
            };
        }
    }

    /// Takes back a chunk's memory, and notes what is now decided about its input.
    pub fn recycle(&self, Work { chunk, parsed, .. }: Work) {
        let mut tasks = self.lock();
        tasks.spellings.0 = chunk.input.index;
        tasks.spellings.1.clone_from(&parsed.spellings);
        tasks
            .spare_buffers
            .extend(Some(chunk.into_buffer()).filter(|buffer| (1..MAX_SPARE_BYTES).contains(&buffer.capacity())));
        tasks.spare_parsed.push(parsed);
    }

    /// Queues `load` for output, and leaves an empty one in its place.
    pub fn submit(&self, load: &mut Load) -> Result<(), Error> {
        let mut tasks = self.lock();
        let (number, spare) = (tasks.loads_submitted, tasks.spare_loads.pop().unwrap_or_default());
        tasks.to_encode.push_back((number, std::mem::replace(load, spare)));
        tasks.loads_submitted += 1;
        self.changed.notify_all();
        self.write_until(tasks, self.in_flight - 1).map(drop)
    }

    fn write_until<'a>(&'a self, mut tasks: Guard<'a>, unwritten: u64) -> Result<Guard<'a>, Error> {
        while tasks.failure.is_none() && tasks.loads_submitted - tasks.loads_written > unwritten {
            tasks = self.do_output(tasks).unwrap_or_else(|tasks| self.wait(tasks));
        }
        tasks.failure.clone().map_or(Ok(tasks), Err)
    }

    /// Writes all that was submitted, and hands over the writer.
    pub fn drain(&self) -> Result<Writer, Error> {
        self.write_until(self.lock(), 0)?.writer.take().ok_or_else(|| Error::new("internal", "the output is closed"))
    }
}
