//! The read stage: it fetches blocks of the input, cuts them into chunks of whole records, and parses those.

use std::collections::{BTreeMap, VecDeque};

use retide_core::internal::{IdNumbering, Layout};
use retide_formats::internal::{Block, Chunk, ColumnFormats, Parsed, Reader, RecordSpec};

use super::buffer_pool::BufferPool;
use super::{Attempt, CloseOnDrop, Guard, MAX_SPARE_BYTES, Scheduler};
use crate::Error;
use crate::reader::ParsedChunk;

/// What any thread needs to make a chunk ready for the operator.
pub(crate) struct Parser {
    pub spec: RecordSpec,
    pub layout: Layout,
    pub numbering: Option<IdNumbering>,
    /// The column formats that the flags decide, before any input is read.
    pub formats: ColumnFormats,
}

impl Parser {
    pub fn parse(&self, chunk: &Chunk, formats: &ColumnFormats, parsed: &mut Parsed) {
        parsed.fill(chunk, &self.spec, formats, None);
        if let Some(numbering) = &self.numbering {
            numbering.assign(&mut parsed.batch);
        }
    }
}

/// A chunk that was parsed out of order. The driver's sequencer completes it.
pub(crate) struct Work {
    pub chunk: ParsedChunk,
    /// The column formats that were known when it was parsed.
    pub parsed_with: ColumnFormats,
    /// The thread that parsed it, in whose cache its buffers are.
    worker: usize,
}

#[derive(Default)]
pub(super) struct ReadStage {
    /// The reader of files. It is absent while a thread is cutting a chunk, after the end, and for live input.
    reader: Option<Reader>,
    /// What the thread that waits on live input has read.
    arrived: VecDeque<Result<Option<Chunk>, Error>>,
    /// Blocks of a file that wait for their turn to be cut into chunks.
    fetched: BTreeMap<u64, Block>,
    parsed: BTreeMap<u64, Result<Option<Box<Work>>, Error>>,
    /// How many chunks have reached each stage.
    started: u64,
    cut: u64,
    taken: u64,
    recycled: u64,
    /// The input that the driver is in, and the formats of its columns as far as they are decided.
    current_input: usize,
    known_formats: ColumnFormats,
    spare_buffers: BufferPool<Vec<u8>>,
    spare_parsed: BufferPool<Parsed>,
}

impl ReadStage {
    pub fn new(parser: &Parser) -> Self {
        Self { known_formats: parser.formats.clone(), ..Self::default() }
    }

    pub fn set_reader(&mut self, reader: Reader) {
        self.reader = Some(reader);
    }

    /// The next chunk in order, if it is parsed.
    pub fn take_next(&mut self) -> Option<Result<Option<Box<Work>>, Error>> {
        let next = self.parsed.remove(&self.taken)?;
        self.taken += 1;
        Some(next)
    }

    /// Remembers the formats that this chunk ended with, so that later chunks are parsed with them.
    pub fn set_known_formats(&mut self, chunk: &ParsedChunk) {
        self.current_input = chunk.raw.input.index;
        self.known_formats.clone_from(&chunk.parsed.formats);
    }

    /// Takes back a chunk's memory, which lets another chunk start.
    pub fn recycle(&mut self, Work { chunk, worker, .. }: Work) {
        debug_assert!(self.recycled < self.taken && self.taken <= self.cut && self.cut <= self.started);
        let buffer = chunk.raw.into_buffer();
        if (1..MAX_SPARE_BYTES).contains(&buffer.capacity()) {
            self.spare_buffers.put(worker, buffer);
        }
        self.spare_parsed.put(worker, chunk.parsed);
        self.recycled += 1;
    }
}

impl Scheduler {
    pub(super) fn read_live(&self, mut reader: Reader) {
        let close_on_panic = CloseOnDrop(self);
        let mut buffer = Vec::new();
        loop {
            let read = reader.next(buffer);
            let is_last = !matches!(read, Ok(Some(_)));
            let mut tasks = self.lock();
            tasks.read_stage.arrived.push_back(read);
            self.notify_sleepers(&tasks);
            while tasks.read_stage.arrived.len() > 2 && !tasks.is_closed {
                tasks = self.sleep(tasks);
            }
            if is_last || tasks.is_closed {
                std::mem::forget(close_on_panic);
                return;
            }
            buffer = tasks.read_stage.spare_buffers.take(0).unwrap_or_default();
        }
    }

    /// Fetches a block of a file, which any number of threads can do at once.
    fn fetch<'a>(&'a self, mut tasks: Guard<'a>, worker: usize) -> Attempt<'a> {
        let read_stage = &mut tasks.read_stage;
        let number = read_stage.started;
        let ahead = read_stage.started - read_stage.cut;
        let claim = read_stage.reader.as_ref().and_then(|reader| reader.claim(ahead));
        // Without a claim, the one thread that has the reader does the reading.
        let can_start =
            claim.is_some() || (ahead == 0 && read_stage.reader.is_some()) || ahead < read_stage.arrived.len() as u64;
        if !can_start || number - read_stage.recycled >= self.max_in_flight {
            return Err(tasks);
        }
        read_stage.started += 1;
        let block = match claim {
            _ if read_stage.reader.is_none() => Block::default(),
            None => read_stage.spare_buffers.take(worker).unwrap_or_default().into(),
            Some(claim) => {
                let buffer = read_stage.spare_buffers.take(worker).unwrap_or_default();
                drop(tasks);
                let block = claim.fetch(buffer);
                tasks = self.lock();
                block
            }
        };
        tasks.read_stage.fetched.insert(number, block);
        Ok(tasks)
    }

    /// Cuts and parses the next chunk, fetching a block first if need be. The thread that fetches a block usually
    /// parses it too, while it is still in that core's cache.
    pub(super) fn read<'a>(&'a self, tasks: Guard<'a>, worker: usize) -> Attempt<'a> {
        let tasks = match self.parse(tasks, worker) {
            Ok(tasks) => return Ok(tasks),
            Err(tasks) => self.fetch(tasks, worker)?,
        };
        // The fetch counts as a task, even if its block must wait for an earlier one.
        let (Ok(tasks) | Err(tasks)) = self.parse(tasks, worker);
        Ok(tasks)
    }

    fn parse<'a>(&'a self, mut tasks: Guard<'a>, worker: usize) -> Attempt<'a> {
        let read_stage = &mut tasks.read_stage;
        let number = read_stage.cut;
        if read_stage.reader.is_none() && read_stage.arrived.is_empty() {
            return Err(tasks);
        }
        let Some(block) = read_stage.fetched.remove(&number) else { return Err(tasks) };
        let read = match read_stage.reader.take() {
            None => read_stage.arrived.pop_front().unwrap_or(Ok(None)),
            Some(mut reader) => {
                drop(tasks);
                let read = reader.next(block);
                tasks = self.lock();
                tasks.read_stage.reader = matches!(read, Ok(Some(_))).then_some(reader);
                read
            }
        };
        tasks.read_stage.cut += 1;
        self.notify_sleepers(&tasks);
        let work = match read {
            Ok(Some(raw)) => {
                let stage = &mut tasks.read_stage;
                let is_current_input = stage.current_input == raw.input.index;
                let formats = if is_current_input { stage.known_formats.clone() } else { self.parser.formats.clone() };
                let mut parsed = stage.spare_parsed.take(worker).unwrap_or_else(|| Parsed::new(&self.parser.layout));
                drop(tasks);
                self.parser.parse(&raw, &formats, &mut parsed);
                tasks = self.lock();
                let chunk = ParsedChunk { raw, parsed, lines_before: 0 };
                Ok(Some(Box::new(Work { chunk, parsed_with: formats, worker })))
            }
            ended => ended.map(|_| None),
        };
        tasks.read_stage.parsed.insert(number, work);
        Ok(tasks)
    }
}
