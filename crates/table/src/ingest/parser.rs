//! Parses one input into pieces, in order.

use std::collections::BTreeSet;
use std::io::{Cursor, Read};
use std::path::PathBuf;
use std::sync::Arc;

use retide_formats::internal::{Reader, Source, missing_field};
use retide_pipeline::internal::{InOrder, Plan};
use retide_pipeline::{DecimalMark, InputFormat, TimeUnit};

use crate::writer::Piece;
use crate::{Error, Result, Table, definition};

/// How to read an input, where that differs from what the table's job says. Each is the flag of its name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[allow(missing_docs)]
#[non_exhaustive]
pub struct InputOptions {
    pub input_format: Option<InputFormat>,
    pub time_unit: Option<TimeUnit>,
    pub time_format: Option<String>,
    pub decimal: Option<DecimalMark>,
    pub separator: Option<String>,
}

pub(crate) enum Origin {
    File(PathBuf),
    /// A file, read through a stream that waits at its end.
    Growing(PathBuf, Box<dyn Read + Send>),
    Stream(String, Box<dyn Read + Send>),
    Bytes(String, Arc<[u8]>),
}

pub(crate) struct Parser {
    table: Table,
    /// Only if the options change the table's own.
    plan: Option<Plan>,
    reader: Reader,
    /// The input from its start, where it can be read again.
    again: Box<dyn Fn() -> Vec<Source> + Send>,
    pub position: InOrder,
    unseen: Option<BTreeSet<usize>>,
    warned: BTreeSet<&'static str>,
    pub warnings: Vec<String>,
    /// It is given once the records before it have been.
    failure: Option<Error>,
}

impl InputOptions {
    fn plan(&self, table: &Table) -> Result<Option<Plan>> {
        if *self == Self::default() {
            return Ok(None);
        }
        let (mut job, given) = (table.job().clone(), self.clone());
        if given.time_unit.is_some() || given.time_format.is_some() {
            (job.time_unit, job.time_format) = (given.time_unit, given.time_format);
        }
        (job.input_format, job.decimal) = (given.input_format.or(job.input_format), given.decimal.or(job.decimal));
        job.separator = given.separator.or(job.separator);
        (job != *table.job()).then(|| definition::plan(&job)).transpose()
    }
}

impl Piece {
    pub fn encoded(mut self) -> Self {
        self.run.reserve(self.records.len() * 24);
        self.parsed.batch.encode(self.records.clone(), &mut self.run);
        self
    }
}

impl Parser {
    pub fn new(table: &Table, options: &InputOptions, origin: Origin) -> Result<Self> {
        let own_plan = options.plan(table)?;
        let plan = own_plan.as_ref().unwrap_or(&table.0.compiled.plan);
        let mut read = plan.read.clone();
        let (source, again): (_, Box<dyn Fn() -> Vec<Source> + Send>) = match origin {
            Origin::File(path) => (Source::Path(path.clone()), Box::new(move || vec![Source::Path(path.clone())])),
            Origin::Growing(path, stream) => {
                (Source::Stream(path.display().to_string(), stream), Box::new(move || vec![Source::Path(path.clone())]))
            }
            Origin::Stream(name, stream) => (Source::Stream(name, stream), Box::new(Vec::new)),
            Origin::Bytes(name, bytes) => {
                read.chunk_bytes = read.chunk_bytes.min(bytes.len() + 64);
                let source = move || Source::Stream(name.clone(), Box::new(Cursor::new(Arc::clone(&bytes))));
                (source(), Box::new(move || vec![source()]))
            }
        };
        let (reader, position) = (Reader::new(vec![source], plan.spec.wanted.clone(), read), InOrder::new(plan));
        let (unseen, warned, warnings, failure) = Default::default();
        Ok(Self { table: table.clone(), plan: own_plan, reader, again, position, unseen, warned, warnings, failure })
    }

    pub fn bytes_read(&self) -> u64 {
        self.reader.bytes_read.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// All the records of the next chunk, not yet encoded.
    pub fn next(&mut self) -> Result<Option<Piece>> {
        self.failure.take().map_or(Ok(()), Err)?;
        let (compiled, chunk) = (&self.table.0.compiled, self.reader.next(Vec::new())?);
        let plan = self.plan.as_ref().unwrap_or(&compiled.plan);
        let Some(chunk) = chunk else {
            let unseen = self.unseen.take().into_iter().flatten().filter(|slot| plan.spec.wanted.op != Some(*slot));
            self.warnings.extend(unseen.map(|slot| missing_field(&plan.spec.wanted.names[slot], &[])));
            return Ok(None);
        };
        let (parsed, lines_before) = self.position.parse(plan, &compiled.layout, &chunk, &self.again);
        let at = |line: u32| format!("{}:{}", chunk.input.name, lines_before + u64::from(line) + 1);
        self.warnings.extend(parsed.warnings_of(&chunk, lines_before, u32::MAX, &mut self.warned));
        if parsed.has_puts {
            self.unseen.get_or_insert_with(|| (0..parsed.seen.len()).collect()).retain(|slot| !parsed.seen[*slot]);
        }
        let ambiguity = parsed.ambiguity.as_ref();
        self.failure =
            ambiguity.map(|found| Error::new("ambiguous", format!("{}: {}", at(found.place.line), found.message)));
        let (records, rejected, (run, line_names)) =
            (0..parsed.batch.len(), 0..parsed.rejected.len(), Default::default());
        Ok(Some(Piece { chunk, parsed, lines_before, records, rejected, run, line_names }))
    }
}
