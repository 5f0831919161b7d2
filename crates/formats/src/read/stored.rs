//! Reads records again that were stored as [`WholeRecords`](super::WholeRecords) gave them.
//!
//! Nothing is detected a second time. The [`Shape`] of the first reading says how the records are written, so any job
//! finds the same cells in them that it would have found in the original input.

use std::ops::{ControlFlow, Range};
use std::sync::Arc;

use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::csv::Csv;
use super::debezium::Debezium;
use super::header::{Location, find_columns, locate};
use super::indirect::{Indirect, Partition};
use super::json_full::Paths;
use super::sniff::Sniffed;
use super::{Body, Cell, Chunk, Dialect, Format, Hint, Input, Parsed, Place, Visitor, Wanted};
use crate::Error;

/// What the JSON of a row does not show about one of its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnKind {
    /// Nothing.
    Plain,
    /// Its strings were dates or timestamps.
    Time,
    /// Its objects were maps.
    Map,
}

/// How the records of an input are written.
#[derive(Clone, Debug)]
pub struct Shape {
    /// Its format.
    pub format: Format,
    /// The separator, if it is CSV.
    pub separator: u8,
    /// Whether its CSV has spaces around the separators.
    pub is_padded: bool,
    /// Whether its name is a path through folders whose names are fields.
    pub has_partitions: bool,
    /// The columns of CSV, of a sheet or of Parquet.
    pub columns: Vec<(String, ColumnKind)>,
}

impl Chunk {
    /// How its records are written.
    pub fn shape(&self) -> Shape {
        let input = &*self.input;
        let kinds = match &self.body {
            #[cfg(feature = "parquet")]
            Body::Columns(batch) => super::columns::kinds(batch.schema_ref()),
            _ if matches!(input.format, Format::Csv | Format::Xlsx) => vec![ColumnKind::Plain; input.fields.len()],
            _ => Vec::new(),
        };
        Shape {
            format: input.format,
            separator: input.separator().unwrap_or(b','),
            is_padded: matches!(&input.dialect, Dialect::Csv(csv) if csv.padded),
            has_partitions: !input.partitions.is_empty(),
            columns: input.fields.iter().cloned().zip(kinds).collect(),
        }
    }
}

/// Reads rows of Parquet or Arrow from their JSON.
#[derive(Debug)]
pub(super) struct JsonColumns {
    paths: Paths,
    /// For each wanted field that the input has, its position among `paths` and the kind of its column.
    slots: Vec<Option<(usize, ColumnKind)>>,
}

/// The cell that a time was written from.
fn time_cell(text: &str) -> Option<Cell<'static>> {
    let clock = text.strip_suffix('Z');
    let civil: DateTime = clock.unwrap_or(text).parse().ok()?;
    let micros = Offset::UTC.to_timestamp(civil).ok()?.as_microsecond();
    Some(if clock.is_some() { Cell::Instant(micros) } else { Cell::Local(micros) })
}

impl JsonColumns {
    fn new(wanted: &Wanted, shape: &Shape, fields: &[String]) -> Result<Self, Error> {
        let mut read = Wanted::default();
        let mut slots = Vec::new();
        for (column, name) in find_columns(wanted, fields)?.into_iter().zip(&wanted.names) {
            slots.push(column.map(|column| match (&shape.columns[column], locate(name, fields)) {
                ((field, ColumnKind::Map), Location::Inside(_, key)) => {
                    (read.slot(&format!("{field}.{key}")), ColumnKind::Map)
                }
                ((field, kind), _) => (read.slot(field), *kind),
            }));
        }
        Ok(Self { paths: Paths::new(read.names), slots })
    }

    pub fn is_in_map(&self, slot: usize) -> bool {
        matches!(self.slots[slot], Some((_, ColumnKind::Map)))
    }

    pub fn visit(&self, line: &str, place: Place, visitor: &mut impl Visitor) -> ControlFlow<()> {
        let found = match self.paths.read(line) {
            Ok(found) => found,
            Err(fault) => {
                visitor.fault(place, fault);
                return ControlFlow::Continue(());
            }
        };
        let cell = |slot: &Option<(usize, ColumnKind)>| match slot.map(|(at, kind)| (found[at].cell(), kind)) {
            None => Cell::Missing,
            Some((Cell::Text(text), ColumnKind::Time)) => time_cell(text).unwrap_or(Cell::Text(text)),
            // The struct that the column is in is null.
            Some((Cell::Missing, ColumnKind::Plain | ColumnKind::Time)) => Cell::Null,
            Some((cell, _)) => cell,
        };
        visitor.record(&self.slots.iter().map(cell).collect::<Vec<_>>(), Hint::None, place)
    }
}

fn dialect(wanted: &Wanted, shape: &Shape, fields: &[String]) -> Result<Dialect, Error> {
    Ok(match shape.format {
        Format::Csv => Dialect::Csv(Csv::new(wanted, fields, shape.separator, shape.is_padded)?),
        Format::Ndjson | Format::Json => {
            Dialect::Json(Paths::new(wanted.names.clone()).with_nan_in(wanted.numbers.clone()))
        }
        Format::Debezium if wanted.id.is_none() => return Err(super::debezium::needs_id()),
        Format::Debezium => Dialect::Debezium(Box::new(Debezium::new(wanted, false))),
        Format::AccessLog => Dialect::AccessLog(find_columns(wanted, fields)?),
        Format::Parquet => Dialect::JsonColumns(JsonColumns::new(wanted, shape, fields)?),
        #[cfg(feature = "xlsx")]
        Format::Xlsx => Dialect::Sheet(super::workbook::Sheet::new(wanted, fields)?),
        #[cfg(not(feature = "xlsx"))]
        Format::Xlsx => return Err(Error::new("unsupported", "this build lacks the xlsx feature")),
    })
}

impl Input {
    /// An input of stored records. It fails as the original would have, such as for a column that it lacks.
    pub fn stored(name: &str, shape: &Shape, wanted: &Wanted) -> Result<Self, Error> {
        let partitions = if shape.has_partitions { Partition::all_above(name.as_ref()) } else { Vec::new() };
        let wanted = Wanted { in_folder_names: Partition::slots(&partitions, wanted), ..wanted.clone() };
        let fields: Vec<String> = match shape.format {
            Format::AccessLog => super::access_log::FIELDS.map(String::from).to_vec(),
            _ => shape.columns.iter().map(|(name, _)| name.clone()).collect(),
        };
        let sniffed = Sniffed::new(shape.format, dialect(&wanted, shape, &fields)?, fields);
        let indirect = Indirect::new(&wanted, &sniffed, &partitions);
        let Sniffed { format, dialect, fields, .. } = sniffed;
        Ok(Self { format, fields, dialect, partitions, indirect, ..Self::unparsed(name) })
    }

    /// An input of stored records that are not to be parsed.
    pub fn unparsed(name: &str) -> Self {
        Self {
            name: name.into(),
            index: 0,
            format: Format::Ndjson,
            fields: Vec::new(),
            lines_skipped: 0,
            warnings: Vec::new(),
            likely_records: None,
            dialect: Dialect::Json(Paths::new(Vec::new())),
            partitions: Vec::new(),
            indirect: None,
        }
    }
}

/// The texts of some stored records, in the order of their input.
#[derive(Default)]
pub struct StoredTexts {
    text: Vec<u8>,
    lines_before: u64,
    places: Vec<Place>,
}

/// Where each record of a chunk of [`StoredTexts`] is, with the line that it had in its input.
pub struct StoredPlaces {
    /// How many lines of the input come before the first record.
    pub lines_before: u64,
    /// One for each record.
    pub places: Vec<Place>,
}

impl StoredTexts {
    /// With room for this much text.
    pub fn with_capacity(bytes: usize) -> Self {
        Self { text: Vec::with_capacity(bytes), ..Self::default() }
    }

    /// Adds a record. `write` appends its text, and returns its line, or `None` if it fails.
    pub fn push_with(&mut self, write: impl FnOnce(&mut Vec<u8>) -> Option<u64>) -> Option<()> {
        let start = self.text.len();
        let lines_before = write(&mut self.text)?.saturating_sub(1);
        if self.places.is_empty() {
            self.lines_before = lines_before;
        }
        let line = u32::try_from(lines_before.saturating_sub(self.lines_before)).ok()?;
        self.places.push(Place::new(line, start..self.text.len()));
        self.text.push(b'\n');
        u32::try_from(self.text.len()).ok().map(drop)
    }

    /// The line and the text of each record.
    pub fn records(&self) -> impl Iterator<Item = (u64, &[u8])> {
        self.places.iter().map(|place| (self.lines_before + u64::from(place.line) + 1, &self.text[place.bytes()]))
    }

    /// Makes them a chunk of `input`.
    pub fn into_chunk(self, input: Input) -> (Chunk, StoredPlaces) {
        let Self { text, lines_before, places } = self;
        // Such a record may span lines.
        let body = if matches!(input.format, Format::Json | Format::Debezium) {
            Body::Elements(places.iter().map(Place::bytes).collect())
        } else {
            Body::Lines
        };
        let chunk = Chunk {
            input: Arc::new(input),
            encoding_doubt: None,
            is_legacy: false,
            text: 0..text.len(),
            buffer: text,
            body,
        };
        (chunk, StoredPlaces { lines_before, places })
    }
}

impl Place {
    fn bytes(&self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

impl StoredPlaces {
    /// Gives the parsed records the lines that they had in their input, where blank lines may have been between them.
    pub fn restore_lines(&self, parsed: &mut Parsed) {
        self.restore(parsed.places.iter_mut());
        self.restore(parsed.rejected.iter_mut().map(|rejected| &mut rejected.place));
        self.restore(parsed.ambiguity.iter_mut().map(|ambiguity| &mut ambiguity.place));
    }

    fn restore<'a>(&self, in_order: impl Iterator<Item = &'a mut Place>) {
        let mut stored = self.places.iter().peekable();
        let mut line = 0;
        for place in in_order {
            while let Some(passed) = stored.next_if(|stored| stored.start <= place.start) {
                line = passed.line;
            }
            place.line = line;
        }
    }
}
