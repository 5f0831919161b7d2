//! Reading and parsing.

use std::collections::{BTreeMap, VecDeque};

use retide_core::internal::{Layout, Numbering};
use retide_formats::internal::{Block, Chunk, Parsed, Reader, RecordSpec, Spellings};

use super::spares::Spares;
use super::{Board, Closer, Guard, MAX_SPARE_BYTES, Turn};
use crate::Error;

/// Makes chunks ready for the engine.
pub(crate) struct Parser {
    pub spec: RecordSpec,
    pub layout: Layout,
    pub numbering: Option<Numbering>,
    /// What the flags decide, before any input is read.
    pub spellings: Spellings,
}

impl Parser {
    pub fn parse(&self, chunk: &Chunk, spellings: &Spellings, parsed: &mut Parsed) {
        parsed.fill(chunk, &self.spec, spellings, None);
        self.numbering.iter().for_each(|numbering| numbering.assign(&mut parsed.batch));
    }
}

/// A chunk, parsed from the spellings that were known at the time.
pub(crate) struct Work {
    pub chunk: Chunk,
    pub parsed: Parsed,
    pub assumed: Spellings,
    /// The lines of its input before it, once its turn has come.
    pub lines_before: u64,
    worker: usize,
}

#[derive(Default)]
pub(super) struct Intake {
    /// Of files. Absent while a thread is cutting a chunk, and once it has ended.
    pub reader: Option<Reader>,
    /// From the thread that waits on live input.
    arrived: VecDeque<Result<Option<Chunk>, Error>>,
    /// Blocks of a file that wait for their turn to be cut into chunks.
    fetched: BTreeMap<u64, Block>,
    parsed: BTreeMap<u64, Result<Option<Box<Work>>, Error>>,
    /// How many chunks have reached each stage.
    started: u64,
    cut: u64,
    taken: u64,
    retired: u64,
    /// The input that the driver is at, and what has been decided about it.
    spellings: (usize, Spellings),
    spare_buffers: Spares<Vec<u8>>,
    spare_parsed: Spares<Parsed>,
}

impl Intake {
    pub fn new(parser: &Parser) -> Self {
        Self { spellings: (0, parser.spellings.clone()), ..Self::default() }
    }

    /// The next chunk in order, if it is parsed.
    pub fn take(&mut self) -> Option<Result<Option<Box<Work>>, Error>> {
        self.parsed.remove(&self.taken).inspect(|_| self.taken += 1)
    }

    pub fn note_spellings(&mut self, work: &Work) {
        self.spellings.0 = work.chunk.input.index;
        self.spellings.1.clone_from(&work.parsed.spellings);
    }

    /// Takes back a chunk's memory, which lets another start.
    pub fn retire(&mut self, Work { chunk, parsed, worker, .. }: Work) {
        let buffer = Some(chunk.into_buffer()).filter(|buffer| (1..MAX_SPARE_BYTES).contains(&buffer.capacity()));
        buffer.into_iter().for_each(|buffer| self.spare_buffers.put(worker, buffer));
        self.spare_parsed.put(worker, parsed);
        self.retired += 1;
    }
}

impl Board {
    pub(super) fn read_live(&self, mut reader: Reader) {
        let (mut buffer, closer) = (Vec::new(), Closer(self));
        loop {
            let read = reader.next(buffer);
            let is_last = !matches!(read, Ok(Some(_)));
            let mut tasks = self.lock();
            tasks.intake.arrived.push_back(read);
            self.announce(&tasks);
            while tasks.intake.arrived.len() > 2 && !tasks.closed {
                tasks = self.sleep(tasks);
            }
            if is_last || tasks.closed {
                return std::mem::forget(closer);
            }
            buffer = tasks.intake.spare_buffers.take(0).unwrap_or_default();
        }
    }

    /// Fetches a block of a file, which any number of threads can do at once.
    fn fetch<'a>(&'a self, mut tasks: Guard<'a>, worker: usize) -> Turn<'a> {
        let intake = &mut tasks.intake;
        let (number, ahead) = (intake.started, intake.started - intake.cut);
        let claim = intake.reader.as_ref().and_then(|reader| reader.claim(ahead));
        // Without a claim, the one thread that has the reader does the reading.
        let can_start =
            claim.is_some() || (ahead == 0 && intake.reader.is_some()) || ahead < intake.arrived.len() as u64;
        if !can_start || number - intake.retired >= self.in_flight {
            return Err(tasks);
        }
        intake.started += 1;
        let block = match claim {
            _ if intake.reader.is_none() => Block::default(),
            None => intake.spare_buffers.take(worker).unwrap_or_default().into(),
            Some(claim) => {
                let buffer = intake.spare_buffers.take(worker).unwrap_or_default();
                drop(tasks);
                let block = claim.fetch(buffer);
                tasks = self.lock();
                block
            }
        };
        tasks.intake.fetched.insert(number, block);
        Ok(tasks)
    }

    /// Cuts and parses the next chunk. Mostly that is the block that this thread fetches, while it is in its cache.
    pub(super) fn read<'a>(&'a self, tasks: Guard<'a>, worker: usize) -> Turn<'a> {
        self.parse(tasks, worker).or_else(|tasks| self.parse(self.fetch(tasks, worker)?, worker).or_else(Ok))
    }

    fn parse<'a>(&'a self, mut tasks: Guard<'a>, worker: usize) -> Turn<'a> {
        let (number, intake) = (tasks.intake.cut, &mut tasks.intake);
        let has_source = intake.reader.is_some() || !intake.arrived.is_empty();
        let Some(block) = has_source.then(|| intake.fetched.remove(&number)).flatten() else { return Err(tasks) };
        let read = match intake.reader.take() {
            None => intake.arrived.pop_front().unwrap_or(Ok(None)),
            Some(mut reader) => {
                drop(tasks);
                let read = reader.next(block);
                tasks = self.lock();
                tasks.intake.reader = matches!(read, Ok(Some(_))).then_some(reader);
                read
            }
        };
        tasks.intake.cut += 1;
        self.announce(&tasks);
        let work = match read {
            Ok(Some(chunk)) => {
                let (input, decided) = &tasks.intake.spellings;
                let assumed = if *input == chunk.input.index { decided } else { &self.parser.spellings }.clone();
                let mut parsed =
                    tasks.intake.spare_parsed.take(worker).unwrap_or_else(|| Parsed::new(&self.parser.layout));
                drop(tasks);
                self.parser.parse(&chunk, &assumed, &mut parsed);
                tasks = self.lock();
                Ok(Some(Box::new(Work { chunk, parsed, assumed, lines_before: 0, worker })))
            }
            ended => ended.map(|_| None),
        };
        tasks.intake.parsed.insert(number, work);
        Ok(tasks)
    }
}
