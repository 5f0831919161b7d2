//! Bytes to records.
//!
//! A [`Reader`] cuts input into [`Chunk`]s of whole records, in order. Any thread can then [`scan`] a
//! chunk into the [`Cell`]s of the wanted fields, which a [`Visitor`] such as `record`'s turns into a batch.

mod access_log;
mod as_json;
mod block;
mod chunker;
#[cfg(feature = "parquet")]
mod column;
#[cfg(feature = "parquet")]
mod columns;
mod csv;
mod data;
mod date_text;
mod debezium;
#[cfg(feature = "parquet")]
mod durations;
mod expression;
mod folder;
#[cfg(feature = "parquet")]
mod frame;
#[cfg(any(feature = "parquet", feature = "xlsx"))]
mod guard;
mod header;
mod indirect;
mod json_fast;
mod json_frame;
mod json_full;
mod json_list;
#[cfg(feature = "parquet")]
mod json_rows;
mod json_shape;
mod json_token;
mod legacy;
mod number;
#[cfg(feature = "parquet")]
mod parquet;
mod reader;
mod record;
mod run;
mod sniff;
mod stored;
mod time;
mod whole;
#[cfg(feature = "xlsx")]
mod workbook;

use std::borrow::Cow;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;

pub use as_json::{TextLayout, record_as_json};
pub use block::{Block, Claim};
#[cfg(feature = "parquet")]
pub use columns::column_type;
#[cfg(feature = "parquet")]
pub use data::Batches;
pub use data::{Data, unpacks_past};
pub use debezium::DELETED_FIELD;
pub use expression::Program;
#[cfg(feature = "expressions")]
pub use expression::RecordFilter;
pub use folder::files_in;
#[cfg(feature = "parquet")]
pub use frame::Frame;
#[cfg(any(feature = "parquet", feature = "xlsx"))]
pub use guard::is_decoding;
pub use number::{NumberStyle, is_missing, read_number};
pub use reader::{ReadOptions, Reader, encoding_named};
pub use record::{Ambiguity, ColumnFormats, Filter, MissingWords, Operation, Parsed, RecordSpec, Rejected};
use retide_core::Decimal;
pub use run::Run;
pub use stored::{ColumnKind, Shape, StoredPlaces, StoredTexts};
pub use time::{TimeFault, TimeFormat, TimeReader, Unit, wall_time};
pub use whole::WholeRecords;

use crate::text::quoted;

/// The longest line, or record of several lines, that is read.
pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// The deepest that JSON in a record may nest.
pub const MAX_NESTING: usize = 128;

/// A kind of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Text with any of the usual separators.
    Csv,
    /// One JSON object a line.
    Ndjson,
    /// An array of objects, or objects that span lines.
    Json,
    /// Debezium's change events.
    Debezium,
    /// Apache's and nginx's common and combined logs.
    AccessLog,
    /// Parquet, or Arrow batches.
    Parquet,
    /// A sheet of an Excel workbook.
    Xlsx,
}

/// The value of one field of one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cell<'a> {
    /// The record has no such field.
    Missing,
    /// It has the field, with no value.
    Null,
    /// Text from a format without types, where `NA` may mean no value.
    Loose(&'a str),
    /// A string, or a boolean as text.
    Text(&'a str),
    /// A number in JSON's format.
    Number(&'a str),
    /// An integer from a typed column.
    Integer(i64),
    /// A number that was computed.
    Decimal(Decimal),
    /// Microseconds since the epoch.
    Instant(i64),
    /// Microseconds since the epoch, on the local clock.
    Local(i64),
    /// A date or a time with no zone, which Debezium writes as a count since the epoch.
    Counted(i64, Unit),
    /// An object or a list.
    Nested,
}

impl<'a> Cell<'a> {
    /// The cell as text, which is empty for no value. `None` for an object or a list.
    #[inline(always)]
    pub fn text(&self) -> Option<Cow<'a, str>> {
        match *self {
            Self::Loose(text) | Self::Text(text) | Self::Number(text) => Some(text.into()),
            Self::Missing | Self::Null => Some("".into()),
            _ => self.typed_text().map(Cow::Owned),
        }
    }

    /// Its value, if it is an integer or the plain digits of one.
    #[inline(always)]
    fn integer(&self) -> Option<i64> {
        match *self {
            Self::Number(text) | Self::Loose(text) | Self::Text(text) => number::read_integer(text.as_bytes()),
            Self::Integer(integer) | Self::Counted(integer, _) => Some(integer),
            Self::Decimal(number) => number.to_i64(),
            _ => None,
        }
    }

    /// The value of a JSON number that is a 64-bit integer. Unlike [`Self::integer`], it takes 19 digits.
    fn integer_of_number(&self) -> Option<i64> {
        if let Self::Number(text) = self { text.parse().ok() } else { None }
    }

    /// [`Self::text`] for an id, a key or a source. A count stays as it was written, as existing tables hold it.
    #[inline(always)]
    pub fn identifying_text(&self) -> Option<Cow<'a, str>> {
        if let Self::Counted(count, _) = *self { Self::Integer(count).text() } else { self.text() }
    }

    /// The message for a bad value of the field `name`, such as `"ts" is "soon", ` followed by the cause.
    #[cold]
    fn complaint(&self, name: &str, cause: &str) -> String {
        let name = quoted(name);
        match self.text() {
            None => format!("{name} is not text, a number or a time; for a field inside an object, write a.b"),
            Some(_) if *self == Cell::Missing => format!("{name} is missing"),
            Some(text) if text.trim().is_empty() => format!("{name} is empty"),
            Some(text) => format!("{name} is {}, {cause}", quoted(&text)),
        }
    }

    fn typed_text(&self) -> Option<String> {
        let timestamp = |micros| crate::write::TimeFormatter::utc().format(micros);
        match *self {
            Self::Integer(integer) => Some(integer.to_string()),
            Self::Decimal(number) => Some(number.to_string()),
            Self::Instant(micros) => Some(timestamp(micros)),
            Self::Local(micros) => Some(timestamp(micros).trim_end_matches('Z').trim_end_matches("T00:00:00").into()),
            Self::Counted(count, unit) => unit.to_micros(count).map_or(Self::Integer(count), Self::Local).typed_text(),
            _ => None,
        }
    }
}

/// The fields to read. A record's cells come in this order.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// Their names, which may be dotted paths.
    pub names: Vec<String>,
    /// Which is the time, or the first that it is computed from. A line that names it is the header.
    pub time: Option<usize>,
    /// Which is the id, or one that it is computed from.
    pub id: Option<usize>,
    /// Which the id is computed from, if it is computed.
    pub id_fields: Vec<usize>,
    /// Where an id of several fields is, as with `--id A,B`.
    pub tuple: Option<TupleFields>,
    /// Which is the operation. A file may lack it.
    pub op: Option<usize>,
    /// Which are read as numbers.
    pub numbers: Vec<usize>,
    /// Which an input may simply lack.
    pub optional: Vec<usize>,
    /// Which an input may lack, because the name of its folder has them.
    pub in_folder_names: Vec<usize>,
    /// Whether a field that no column has is just missing from each record, and no error.
    pub may_lack_columns: bool,
    /// Whether Parquet's other columns are decoded too, for [`Chunk::whole_records`].
    pub keeps_all_columns: bool,
    /// The fields by which a table knows the rows of Parquet and of sheets, if those are not `names`.
    pub identifying: Option<Vec<String>>,
}

/// The slots of `--id A,B`.
#[derive(Clone, Debug)]
pub struct TupleFields {
    /// The field `A,B`, which is the id if there is one.
    whole: usize,
    /// Those of `A` and `B` that are wanted for nothing else.
    only_parts: Range<usize>,
}

impl Wanted {
    /// What to read for [`Self::identifying`]. `None` if these columns have none of those fields.
    #[cfg(any(feature = "parquet", feature = "xlsx"))]
    fn identifying_among(&self, columns: &[String]) -> Option<Self> {
        let wanted = Self { names: self.identifying.clone()?, may_lack_columns: true, ..Self::default() };
        header::find_columns(&wanted, columns).is_ok_and(|found| found.iter().any(Option::is_some)).then_some(wanted)
    }

    /// Whether an input needs the field in `slot`, given which fields it `has`. An id needs only one of its forms.
    pub fn needs(&self, slot: usize, has: impl Fn(usize) -> bool) -> bool {
        self.tuple
            .as_ref()
            .is_none_or(|tuple| slot != tuple.whole && !(tuple.only_parts.contains(&slot) && has(tuple.whole)))
    }

    /// The position of the field `name`, which is added if it is new.
    pub fn slot(&mut self, name: &str) -> usize {
        self.names.iter().position(|known| known == name).unwrap_or_else(|| {
            self.names.push(name.to_owned());
            self.names.len() - 1
        })
    }
}

/// Where a record is in its chunk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Lines, or Parquet rows, before it.
    pub line: u32,
    start: u32,
    end: u32,
}

impl Place {
    #[inline]
    fn new(line: u32, bytes: Range<usize>) -> Self {
        Self { line, start: bytes.start as u32, end: bytes.end as u32 }
    }
}

/// Why a record cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    /// A stable code.
    pub reason: &'static str,
    /// The cause and the remedy.
    pub message: String,
}

impl Fault {
    fn malformed(message: impl Into<String>) -> Self {
        Self { reason: "malformed", message: message.into() }
    }

    fn no_list() -> Self {
        Self::malformed("this is not a JSON document with a list where --records says")
    }

    /// The fault of a record that is over [`MAX_RECORD_BYTES`].
    pub fn too_long() -> Self {
        Self { reason: "too-long", message: "the record is longer than 16 MiB; is a line break missing?".into() }
    }
}

/// What a format says about a record, beyond its fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint<'a> {
    /// Nothing.
    None,
    /// It is a change event that deletes.
    Delete,
    /// It is a change event that writes, with the id that the row had before.
    Write(Cell<'a>),
    /// It is a change event that empties a table.
    Truncate,
    /// It is a row of CSV that is cut short, with its number of fields and the header's. Only a retraction may be.
    Short(u32, u32),
}

/// What a change event says of its table.
#[derive(Clone, Copy, Debug)]
pub struct ChangedTable<'a> {
    /// Its full name, which is empty if the event gives none.
    pub name: &'a str,
    /// The wanted fields that are named like a part of the envelope's `source`, but are in a column of this table.
    pub own_fields: &'a [usize],
    /// The wanted fields as they were before the change, if the id is computed and the event has any of its fields.
    pub before: Option<&'a [Cell<'a>]>,
}

/// Takes the records of a chunk, in order.
pub trait Visitor {
    /// A record. A break ends the scan.
    fn record(&mut self, cells: &[Cell<'_>], hint: Hint<'_>, place: Place) -> ControlFlow<()>;
    /// A change event of a database's table.
    fn change(
        &mut self,
        cells: &[Cell<'_>],
        hint: Hint<'_>,
        _table: ChangedTable<'_>,
        place: Place,
    ) -> ControlFlow<()> {
        self.record(cells, hint, place)
    }
    /// Some records, each of so many `fields`.
    fn run(&mut self, run: &impl Run, fields: usize) -> ControlFlow<()>
    where
        Self: Sized,
    {
        let mut cells = vec![Cell::Missing; fields];
        (0..run.rows()).try_for_each(|row| run::visit_row(run, row, &mut cells, self))
    }
    /// Something that is not a record.
    fn fault(&mut self, place: Place, fault: Fault);
    /// A message that is about no row, such as Debezium's heartbeat.
    fn notice(&mut self, _place: Place) {}
    /// A record that was read, but perhaps not as its author meant.
    fn doubt(&mut self, _kind: &'static str, _place: Place, _message: &str) {}
}

/// One file or stream, and what its start told of it.
#[derive(Debug)]
pub struct Input {
    /// For messages.
    pub name: String,
    /// Its position among the inputs.
    pub index: usize,
    /// Its format.
    pub format: Format,
    /// Its columns, or the fields of its first record.
    pub fields: Vec<String>,
    /// The lines up to and including its header.
    pub lines_skipped: u64,
    /// What its start gave cause to tell the user, each with its place.
    pub warnings: Vec<String>,
    /// The path of a list in its first JSON document, if that list seems to hold the records.
    pub likely_records: Option<String>,
    dialect: Dialect,
    /// The folders whose names are fields of its records.
    partitions: Vec<indirect::Partition>,
    indirect: Option<indirect::Indirect>,
}

impl Input {
    /// The name and the value of each `wanted` field that it has only from a folder's name.
    pub fn folder_fields<'a>(&'a self, wanted: &'a Wanted) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.partitions.iter().filter_map(|partition| {
            let is_in = |names: &[String]| names.iter().any(|name| partition.is_named(name));
            let names = wanted.identifying.as_ref().unwrap_or(&wanted.names);
            (is_in(names) && !is_in(&self.fields)).then_some((&*partition.name, &*partition.value))
        })
    }

    /// The name of its sheet, if it is one of several in a workbook.
    pub fn sheet(&self) -> Option<&str> {
        match &self.dialect {
            #[cfg(feature = "xlsx")]
            Dialect::Sheet(sheet) => sheet.has_siblings.then_some(&sheet.name),
            _ => None,
        }
    }

    /// The separator, if it is CSV.
    pub fn separator(&self) -> Option<u8> {
        if let Dialect::Csv(csv) = &self.dialect { Some(csv.separator) } else { None }
    }
}

#[derive(Debug)]
enum Dialect {
    Csv(csv::Csv),
    Json(json_full::Paths),
    Debezium(Box<debezium::Debezium>),
    /// For each wanted field, its position among the log's.
    AccessLog(Vec<Option<usize>>),
    #[cfg(feature = "parquet")]
    Columns(columns::Columns),
    #[cfg(feature = "xlsx")]
    Sheet(workbook::Sheet),
    JsonColumns(stored::JsonColumns),
}

/// A run of whole records from one input.
#[derive(Debug)]
pub struct Chunk {
    /// Where it is from.
    pub input: Arc<Input>,
    /// A line in the chunk at which the input's encoding was first in doubt, with the warning.
    encoding_doubt: Option<(u32, &'static str)>,
    /// Whether it was not UTF-8, and was read as Windows-1252.
    pub is_legacy: bool,
    /// Only the bytes in `text` count. The rest is kept so that the buffer can be filled again without clearing.
    buffer: Vec<u8>,
    text: Range<usize>,
    body: Body,
}

#[derive(Debug)]
enum Body {
    Lines,
    /// JSON values, at these places. An empty one is the end of a document that lacks the list of `--records`.
    Elements(Vec<Range<usize>>),
    /// The start of something that was skipped, and how many line breaks it had.
    Refused(Fault, u32),
    #[cfg(feature = "parquet")]
    Columns(arrow_array::RecordBatch),
}

impl Chunk {
    /// A chunk of `input` that has no text.
    fn of(input: &Arc<Input>, body: Body) -> Self {
        Self { input: Arc::clone(input), encoding_doubt: None, is_legacy: false, buffer: Vec::new(), text: 0..0, body }
    }

    #[inline]
    fn bytes(&self) -> &[u8] {
        &self.buffer[self.text.clone()]
    }

    /// Its buffer, to read into again.
    pub fn into_buffer(self) -> Vec<u8> {
        self.buffer
    }

    /// The size of its text. A chunk of Parquet has none.
    pub fn text_bytes(&self) -> usize {
        self.text.len()
    }

    /// A record as it was written.
    pub fn raw(&self, place: Place) -> String {
        #[cfg(feature = "parquet")]
        if let (Body::Columns(batch), Dialect::Columns(columns)) = (&self.body, &self.input.dialect) {
            return columns.describe(batch, place.line as usize);
        }
        String::from_utf8_lossy(self.text_at(place)).into()
    }

    /// The bytes by which a table knows a record of a file. Tables store digests of them, so they must never change.
    #[inline]
    pub fn raw_bytes(&self, place: Place) -> Cow<'_, [u8]> {
        match (&self.body, &self.input.dialect) {
            #[cfg(feature = "parquet")]
            (Body::Columns(batch), Dialect::Columns(columns)) => {
                columns.identify(batch, place.line as usize).into_bytes().into()
            }
            #[cfg(feature = "xlsx")]
            (_, Dialect::Sheet(sheet)) => sheet.identify(self.text_at(place)).into(),
            _ => self.text_at(place).into(),
        }
    }

    /// A record of a chunk of text, without its line break. Of one that is too long, it is only the start.
    #[inline]
    fn text_at(&self, place: Place) -> &[u8] {
        let bytes = &self.bytes()[place.start as usize..place.end as usize];
        let bytes = if bytes.len() > MAX_RECORD_BYTES { &bytes[..chunker::KEPT_OF_OVERSIZE] } else { bytes };
        let bytes = bytes.strip_suffix(b"\n").unwrap_or(bytes);
        bytes.strip_suffix(b"\r").unwrap_or(bytes)
    }

    /// Whether the input ended in this record with no line break, so that more of it may yet be written.
    pub fn ends_in(&self, place: Place) -> bool {
        let is_open = matches!(self.body, Body::Lines) && !self.bytes().ends_with(b"\n");
        is_open && place.end as usize >= self.text.len()
    }
}

/// Gives each record of `chunk` to `visitor`, and returns how many lines it went through.
pub fn scan(chunk: &Chunk, wanted: &Wanted, visitor: &mut impl Visitor) -> u32 {
    match &chunk.input.indirect {
        Some(indirect) => scan_cells(chunk, wanted, &mut indirect::Resolver { indirect, visitor }),
        None => scan_cells(chunk, wanted, visitor),
    }
}

fn scan_cells(chunk: &Chunk, wanted: &Wanted, visitor: &mut impl Visitor) -> u32 {
    let bytes = chunk.bytes();
    let mut line = 0;
    let _ = match (&chunk.body, &chunk.input.dialect) {
        (Body::Refused(fault, lines), _) => {
            let kept = if fault.reason == "too-long" { chunker::KEPT_OF_OVERSIZE } else { bytes.len() };
            visitor.fault(Place::new(0, 0..bytes.len().min(kept)), fault.clone());
            return *lines;
        }
        #[cfg(feature = "parquet")]
        (Body::Columns(batch), Dialect::Columns(columns)) => columns.scan(batch, &mut line, visitor),
        (_, Dialect::Csv(csv)) => csv.scan(bytes, wanted.names.len(), &mut line, visitor),
        (Body::Lines, Dialect::Json(paths)) => json_fast::scan(bytes, paths, &mut line, visitor),
        (Body::Elements(elements), dialect) => {
            let mut counted = 0;
            let flow = elements.iter().try_for_each(|element| {
                line += count_lines(&bytes[std::mem::replace(&mut counted, element.start)..element.start]);
                let place = Place::new(line, element.clone());
                if element.is_empty() {
                    visitor.fault(place, Fault::no_list());
                }
                visit(dialect, bytes, place, visitor)
            });
            line += count_lines(&bytes[counted..]);
            flow
        }
        (_, dialect) => visit_lines(dialect, bytes, &mut line, visitor),
    };
    line
}

/// [`scan`] without the fast scanners, for the fuzzer to hold them against.
/// CSV may gain a last line, which is a fault.
#[cfg(fuzzing)]
pub fn scan_generally(chunk: &Chunk, wanted: &Wanted, visitor: &mut impl Visitor) -> u32 {
    let (bytes, mut line) = (chunk.bytes(), 0);
    match (&chunk.body, &chunk.input.dialect) {
        _ if chunk.input.indirect.is_some() => return scan(chunk, wanted, visitor),
        // The fast path declines all of a text that is not UTF-8.
        (Body::Lines, Dialect::Csv(csv)) if bytes.ends_with(b"\n") => {
            _ = csv.scan(&[bytes, b"\xff"].concat(), wanted.names.len(), &mut line, visitor);
        }
        (_, Dialect::Csv(_)) => return scan(chunk, wanted, visitor),
        (Body::Lines, dialect) => _ = visit_lines(dialect, bytes, &mut line, visitor),
        _ => return scan(chunk, wanted, visitor),
    }
    line
}

fn visit_lines(dialect: &Dialect, bytes: &[u8], line: &mut u32, visitor: &mut impl Visitor) -> ControlFlow<()> {
    let mut start = 0;
    bytes.split_inclusive(|byte| *byte == b'\n').try_for_each(|text| {
        start += text.len();
        *line += 1;
        visit(dialect, bytes, Place::new(*line - 1, start - text.len()..start), visitor)
    })
}

fn count_lines(bytes: &[u8]) -> u32 {
    memchr::memchr_iter(b'\n', bytes).count() as u32
}

/// The text of the record at `place`, or `None` if it is blank or has been reported as a fault.
fn checked_text<'a>(bytes: &'a [u8], place: Place, visitor: &mut impl Visitor) -> Option<&'a str> {
    let record = &bytes[place.start as usize..place.end as usize];
    let fault = match simdutf8::compat::from_utf8(record) {
        _ if record.strip_suffix(b"\n").unwrap_or(record).len() > MAX_RECORD_BYTES => Fault::too_long(),
        // Files that were joined with `cat` have a byte order mark inside, and old ones end in Ctrl-Z.
        Ok(text) => {
            return Some(text.trim_start_matches('\u{feff}')).filter(|text| !matches!(text.trim_ascii(), "" | "\x1a"));
        }
        Err(error) => Fault::malformed(format!(
            "byte {} is not UTF-8; save the file as UTF-8, or pass --encoding",
            error.valid_up_to() + 1
        )),
    };
    visitor.fault(place, fault);
    None
}

fn visit(dialect: &Dialect, bytes: &[u8], place: Place, visitor: &mut impl Visitor) -> ControlFlow<()> {
    match (dialect, checked_text(bytes, place, visitor)) {
        (Dialect::Json(paths), Some(text)) => paths.visit(text, place, visitor),
        (Dialect::Debezium(debezium), Some(text)) => debezium.visit(text, place, visitor),
        (Dialect::JsonColumns(columns), Some(text)) => columns.visit(text, place, visitor),
        (Dialect::AccessLog(columns), Some(text)) => access_log::visit(columns, text, place, visitor),
        #[cfg(feature = "xlsx")]
        (Dialect::Sheet(sheet), Some(text)) => sheet.visit(text, place, visitor),
        _ => ControlFlow::Continue(()),
    }
}
