//! Rows to bytes.

#[cfg(feature = "parquet")]
mod arrow;
mod file;
mod lines;
#[cfg(feature = "parquet")]
mod parquet;
mod table;
mod time_formatter;

use std::io::{self, Write};

#[cfg(feature = "parquet")]
pub use arrow::ColumnTypes;
pub use file::{WholeFile, names_a_descriptor};
pub use lines::Encoder;
pub(crate) use lines::write_members;
use retide_core::internal::adjustment_columns;
use retide_core::{Agg, Outcome, Row};
pub use table::align;
pub use time_formatter::TimeFormatter;

use crate::Error;

/// A kind of output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    /// Aligned columns, for people.
    Table,
    /// CSV with a header.
    Csv,
    /// One JSON object a line.
    Ndjson,
    /// Parquet.
    Parquet,
    /// Rows and outcomes as they are, for a [`Consumer`].
    Rows,
}

/// Takes rows, or the outcomes of a changelog, in order.
pub type Consumer = Box<dyn FnMut(&[Row], &[Outcome]) -> Result<(), Error> + Send>;

/// A piece of output. An [`Encoder`] turns what it can of it into bytes, on any thread, and a [`Writer`] does the rest.
#[derive(Default)]
pub struct OutputBatch {
    /// Final rows, in runs that are each in the order `(end, key, start)`.
    pub runs: Vec<Vec<Row>>,
    /// Versions of a changelog.
    pub outcomes: Vec<Outcome>,
    /// What the encoder made of them.
    bytes: Vec<u8>,
    rows: Vec<Row>,
}

impl OutputBatch {
    /// Some rows.
    pub fn of(rows: Vec<Row>) -> Self {
        Self { runs: vec![rows], ..Self::default() }
    }

    /// Empties it, and keeps up to `spare_bytes` of its buffer.
    pub fn clear(&mut self, spare_bytes: usize) {
        self.rows.clear();
        self.outcomes.clear();
        self.bytes.clear();
        self.bytes.shrink_to(spare_bytes);
    }
}

/// The columns of the output.
#[derive(Clone, Debug)]
pub struct Schema {
    /// The names of the key's parts.
    pub keys: Vec<String>,
    /// The aggregates.
    pub aggregates: Vec<Agg>,
    /// Whether there is a `members` column.
    pub members: bool,
    /// Whether the last column is `phase`.
    pub phase: bool,
    /// How bounds are written.
    pub time_formatter: TimeFormatter,
}

impl Schema {
    /// The name of every column, in order.
    pub fn names(&self) -> Vec<String> {
        let bounds = ["start", "end"].map(String::from);
        let values = self.aggregates.iter().map(Agg::column_name);
        let more = [self.members.then(|| "members".into()), self.phase.then(|| "phase".into())];
        self.keys.iter().cloned().chain(bounds).chain(values).chain(more.into_iter().flatten()).collect()
    }

    /// The columns of the adjustments to rows of this schema.
    pub fn of_adjustments(&self) -> Self {
        Self { aggregates: adjustment_columns(&self.aggregates), members: false, phase: false, ..self.clone() }
    }

    /// Whether a typed column of `agg` holds numbers. Its type is fixed before its values are known,
    /// so `first` and `last` are numbers only if their field must be.
    pub fn is_numeric(&self, agg: &Agg) -> bool {
        self.aggregates.iter().any(|other| other.is_numeric() && other.field() == agg.field())
    }
}

/// Where output goes.
pub enum Target {
    /// A file that appears whole or not at all.
    File(WholeFile),
    /// A stream.
    Stream(Box<dyn Write + Send>),
}

impl Write for Target {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::File(file) => file.write(bytes),
            Self::Stream(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match self {
            Self::File(file) => file.flush(),
            Self::Stream(stream) => stream.flush(),
        }
    }
}

impl Target {
    /// Makes what was written appear.
    pub fn finish(self) -> io::Result<()> {
        match self {
            Self::File(file) => file.commit(),
            Self::Stream(mut stream) => stream.flush(),
        }
    }
}

enum Kind {
    /// CSV or NDJSON. It holds the header until that is written.
    Lines(Target, Vec<u8>),
    Table(Target, Box<table::Table>),
    #[cfg(feature = "parquet")]
    Parquet(Box<parquet::Writer>),
    Rows(Consumer),
}

/// The end of the output that must be written in order. Dropping it unfinished discards a file.
pub struct Writer {
    name: String,
    kind: Kind,
}

impl Writer {
    /// A writer that has written nothing yet. On `live` input it holds no row back.
    pub fn new(name: String, target: Target, encoder: &Encoder, live: bool) -> Result<Self, Error> {
        let kind = match encoder.format {
            OutputFormat::Csv | OutputFormat::Ndjson => Kind::Lines(target, encoder.header()),
            OutputFormat::Table => Kind::Table(target, Box::new(table::Table::new(encoder.schema.clone(), live))),
            #[cfg(feature = "parquet")]
            OutputFormat::Parquet => Kind::Parquet(Box::new(parquet::Writer::new(encoder.schema.clone(), target))),
            #[cfg(not(feature = "parquet"))]
            OutputFormat::Parquet => return Err(Error::new("usage", "this build lacks the parquet feature")),
            OutputFormat::Rows => return Err(Error::new("internal", "rows need a consumer")),
        };
        Ok(Self { name, kind })
    }

    /// A writer that hands rows to `consumer`. Its encoder must have the format [`OutputFormat::Rows`].
    pub fn to_consumer(consumer: Consumer) -> Self {
        Self { name: "the output".into(), kind: Kind::Rows(consumer) }
    }

    /// Writes a batch that has been through [`Encoder::encode`].
    pub fn write(&mut self, OutputBatch { rows, outcomes, bytes, .. }: &OutputBatch) -> Result<(), Error> {
        let result = match &mut self.kind {
            Kind::Lines(target, header) => target
                .write_all(&std::mem::take(header))
                .and_then(|()| target.write_all(bytes))
                .and_then(|()| target.flush()),
            Kind::Table(target, table) => table.write(rows, target),
            #[cfg(feature = "parquet")]
            Kind::Parquet(writer) => writer.write(rows),
            Kind::Rows(consume) => return consume(rows, outcomes),
        };
        result.map_err(|error| Error::writing(&self.name, &error))
    }

    /// Ends the output.
    pub fn finish(self) -> Result<(), Error> {
        let target = match self.kind {
            Kind::Lines(mut target, header) => target.write_all(&header).map(|()| target),
            Kind::Table(mut target, mut table) => table.flush(&mut target).map(|()| target),
            #[cfg(feature = "parquet")]
            Kind::Parquet(writer) => writer.finish(),
            Kind::Rows(_) => return Ok(()),
        };
        target.and_then(Target::finish).map_err(|error| Error::writing(&self.name, &error))
    }
}
