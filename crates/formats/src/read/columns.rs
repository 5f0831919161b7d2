//! Arrow batches as input: finds the wanted columns, and cuts batches into chunks.

use std::io;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field, Fields, Schema};

use super::column::{Column, Path};
use super::header::{Location, find_columns, locate};
use super::run::{RUN, Run, visit_row};
use super::sniff::Sniffed;
use super::{Batches, Body, Cell, Chunk, ColumnKind, Dialect, Format, Input, Place, Visitor, Wanted};
use crate::Error;
use crate::text::{quoted, write_json_string};

/// A chunk has fewer rows if their text is longer than this.
const MAX_TEXT_BYTES: usize = 4 << 20;

/// Where the fields that a job reads are in the batches of one input.
#[derive(Debug)]
pub(super) struct Columns {
    /// One for each wanted field.
    pub paths: Vec<Path>,
    /// The fields that identify a row, if those are not the wanted ones.
    pub identifying: Option<Box<Columns>>,
}

/// Every field that is not a struct, with the names that lead to it.
fn leaves<'a>(fields: &'a Fields, above: &[String], found: &mut Vec<(Vec<String>, &'a Field)>) {
    for field in fields {
        let path = [above, &[field.name().clone()]].concat();
        match field.data_type() {
            DataType::Struct(inner) => leaves(inner, &path, found),
            _ => found.push((path, field)),
        }
    }
}

/// The kind of each column, in the order of their names.
pub(super) fn kinds(schema: &Schema) -> Vec<ColumnKind> {
    fn kind(values: &DataType) -> ColumnKind {
        match values {
            DataType::Date32 | DataType::Date64 | DataType::Timestamp(..) => ColumnKind::Time,
            DataType::Map(..) => ColumnKind::Map,
            DataType::Dictionary(_, values) => kind(values),
            _ => ColumnKind::Plain,
        }
    }
    let mut all = Vec::new();
    leaves(schema.fields(), &[], &mut all);
    all.iter().map(|(_, field)| kind(field.data_type())).collect()
}

/// The array that a path leads to, and the nulls of the structs that it is in. Those are needed because a field of a
/// null struct may hold anything.
fn array_at<'a>(batch: &'a RecordBatch, path: &Path) -> Option<(&'a ArrayRef, Option<NullBuffer>)> {
    let (mut array, mut nulls) = (batch.column_by_name(path.names.first()?)?, None);
    for name in &path.names[1..] {
        nulls = NullBuffer::union(nulls.as_ref(), array.nulls());
        array = array.as_struct_opt()?.column_by_name(name)?;
    }
    Some((array, nulls))
}

/// How much text one column of a batch has.
pub(super) fn text_bytes(batch: &RecordBatch, path: &Path) -> usize {
    array_at(batch, path).map_or(0, |(array, _)| text_bytes_of(array))
}

fn text_bytes_of(array: &ArrayRef) -> usize {
    // A view starts with its length.
    let viewed = |views: &[u128]| views.iter().map(|view| *view as u32 as usize).sum();
    match array.data_type() {
        DataType::Utf8View => viewed(array.as_string_view().views()),
        DataType::BinaryView => viewed(array.as_binary_view().views()),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => {
            array.to_data().get_slice_memory_size().unwrap_or(0)
        }
        DataType::Struct(_) => array.as_struct().columns().iter().map(text_bytes_of).sum(),
        _ => 0,
    }
}

/// The error for a column of `input` whose average value is longer than a record may be.
pub(super) fn values_too_long(input: &str, column: &str) -> Error {
    let cause = format!("the values of {} are longer than 16 MiB; shorten them, or name another field", quoted(column));
    Error::reading(input, cause)
}

/// The type of the values in the column that a job reads for the field `name`.
pub fn column_type(schema: &Schema, name: &str) -> Option<DataType> {
    let (columns, fields) = Columns::find(schema, &Wanted { names: vec![name.into()], ..Wanted::default() }).ok()?;
    if matches!(locate(name, &fields), Location::Inside(..)) {
        return None;
    }
    match columns.paths.into_iter().next()?.kind {
        DataType::Dictionary(_, values) => Some(*values),
        kind => Some(kind),
    }
}

impl Columns {
    /// Finds the wanted fields in a schema. It also returns the names of all the schema's columns.
    pub fn find(schema: &Schema, wanted: &Wanted) -> Result<(Self, Vec<String>), Error> {
        let mut all = Vec::new();
        leaves(schema.fields(), &[], &mut all);
        let fields: Vec<String> = all.iter().map(|(names, _)| names.join(".")).collect();
        let path = |(at, name): (Option<usize>, &String)| {
            let Some((names, field)) = at.map(|at| &all[at]) else { return Path::new(Vec::new(), None) };
            let map_key = match (field.data_type(), locate(name, &fields)) {
                (DataType::Map(..), Location::Inside(_, key)) => Some(key.to_owned()),
                _ => None,
            };
            Path { map_key, ..Path::new(names.clone(), Some(field)) }
        };
        let paths = find_columns(wanted, &fields)?.into_iter().zip(&wanted.names).map(path).collect();
        let identifying = match wanted.identifying_among(&fields) {
            Some(identifying) => Some(Box::new(Self::find(schema, &identifying)?.0)),
            None => None,
        };
        Ok((Self { paths, identifying }, fields))
    }

    pub fn sniffed(self, fields: Vec<String>) -> Sniffed {
        Sniffed::new(Format::Parquet, Dialect::Columns(self), fields)
    }

    fn of(&self, batch: &RecordBatch) -> Vec<Column> {
        let column = |path| array_at(batch, path).map(|(array, nulls)| Column::of(array, path, nulls.as_ref()));
        self.paths.iter().map(|path| column(path).unwrap_or(Column::MISSING)).collect()
    }

    /// How much text the wanted columns of these rows have.
    fn text_bytes(&self, batch: &RecordBatch) -> usize {
        self.paths.iter().map(|path| text_bytes(batch, path)).sum()
    }

    #[inline(never)]
    pub fn scan(&self, batch: &RecordBatch, line: &mut u32, visitor: &mut impl Visitor) -> ControlFlow<()> {
        let columns = self.of(batch);
        // The rows of a run all have the same fields, which the rows of a map need not.
        if self.paths.iter().any(|path| path.map_key.is_some()) {
            let rows = Rows { columns: &columns, rows: 0..batch.num_rows() };
            let mut cells = vec![Cell::Missing; columns.len()];
            *line = batch.num_rows() as u32;
            return (0..batch.num_rows()).try_for_each(|row| visit_row(&rows, row, &mut cells, visitor));
        }
        (0..batch.num_rows()).step_by(RUN).try_for_each(|first| {
            let rows = first..batch.num_rows().min(first + RUN);
            *line = rows.end as u32;
            visitor.run(&Rows { columns: &columns, rows }, columns.len())
        })
    }

    /// The wanted fields of a row, as JSON.
    pub fn describe(&self, batch: &RecordBatch, row: usize) -> String {
        self.to_json(batch, row, |_, cell| cell)
    }

    /// [`Self::describe`] as it is in the digests that tables have stored. Those were taken of INT96 times in
    /// nanoseconds, which wrap around outside the years 1677 to 2262.
    pub fn identify(&self, batch: &RecordBatch, row: usize) -> String {
        self.identifying.as_deref().unwrap_or(self).to_json(batch, row, |path, cell| match cell {
            Cell::Instant(micros) if path.is_int96 => Cell::Instant(micros.wrapping_mul(1000).div_euclid(1000)),
            _ => cell,
        })
    }

    fn to_json(&self, batch: &RecordBatch, row: usize, shown: for<'a> fn(&Path, Cell<'a>) -> Cell<'a>) -> String {
        let mut json = Vec::new();
        for (path, column) in
            self.paths.iter().zip(self.of(&batch.slice(row, 1))).filter(|(path, _)| !path.names.is_empty())
        {
            json.push(if json.is_empty() { b'{' } else { b',' });
            write_json_string(&[&path.names[..], path.map_key.as_slice()].concat().join("."), &mut json);
            json.push(b':');
            let cell = shown(path, column.cell(0));
            match cell.text().filter(|_| !matches!(cell, Cell::Null | Cell::Missing)) {
                Some(text) => write_json_string(&text, &mut json),
                None => json.extend_from_slice(b"null"),
            }
        }
        String::from_utf8_lossy(&json).into_owned() + "}"
    }
}

struct Rows<'a> {
    columns: &'a [Column],
    rows: Range<usize>,
}

impl Run for Rows<'_> {
    fn rows(&self) -> usize {
        self.rows.len()
    }

    #[inline(always)]
    fn place(&self, row: usize) -> Place {
        Place::new((self.rows.start + row) as u32, 0..0)
    }

    #[inline(always)]
    fn cell(&self, slot: usize, row: usize) -> Cell<'_> {
        self.columns[slot].cell(self.rows.start + row)
    }

    fn integers(&self, slot: usize, integers: &mut [i64]) {
        self.columns[slot].integers(self.rows.clone(), integers);
    }

    fn texts<'a>(&'a self, slot: usize, texts: &mut [Option<&'a str>]) {
        self.columns[slot].texts(self.rows.clone(), texts);
    }
}

/// Cuts batches of any size into chunks.
pub(super) struct Slicer {
    batches: Box<dyn Iterator<Item = io::Result<RecordBatch>> + Send>,
    /// The batch being cut, and how many of its rows are gone.
    current: Option<(RecordBatch, usize)>,
    rows: usize,
    bytes_per_row: f64,
    keeps_all_columns: bool,
}

pub(super) fn open(batches: Batches, wanted: &Wanted, chunk_bytes: usize) -> Result<(Sniffed, Slicer), Error> {
    let (columns, fields) = Columns::find(&batches.schema(), wanted)?;
    let batches = batches.map(|batch| batch.map_err(io::Error::other));
    Ok((columns.sniffed(fields), Slicer::new(batches, Slicer::rows_for(chunk_bytes), 0.0, wanted)))
}

impl Slicer {
    /// As many rows as that much text would have.
    pub fn rows_for(chunk_bytes: usize) -> usize {
        chunk_bytes.div_ceil(32)
    }

    pub fn new(
        batches: impl Iterator<Item = io::Result<RecordBatch>> + Send + 'static,
        rows: usize,
        bytes_per_row: f64,
        wanted: &Wanted,
    ) -> Self {
        Self {
            batches: Box::new(batches),
            current: None,
            rows,
            bytes_per_row,
            keeps_all_columns: wanted.keeps_all_columns,
        }
    }

    /// How much text a chunk of these rows would copy.
    fn text_bytes(&self, columns: &Columns, batch: &RecordBatch) -> usize {
        if self.keeps_all_columns { batch.columns().iter().map(text_bytes_of).sum() } else { columns.text_bytes(batch) }
    }

    pub fn next(&mut self, input: &Arc<Input>, bytes_read: &AtomicU64) -> io::Result<Option<Chunk>> {
        let (batch, gone) = match self.current.take() {
            Some(current) => current,
            None if let Some(batch) = self.batches.next() => (batch?, 0),
            None => return Ok(None),
        };
        let mut rows = self.rows.min(batch.num_rows() - gone);
        while let Dialect::Columns(columns) = &input.dialect
            && rows > 1
            && self.text_bytes(columns, &batch.slice(gone, rows)) > MAX_TEXT_BYTES
        {
            rows /= 2;
        }
        let body = Body::Columns(batch.slice(gone, rows));
        self.current = (gone + rows < batch.num_rows()).then_some((batch, gone + rows));
        bytes_read.fetch_add((rows as f64 * self.bytes_per_row) as u64, Ordering::Relaxed);
        Ok(Some(Chunk::of(input, body)))
    }
}
