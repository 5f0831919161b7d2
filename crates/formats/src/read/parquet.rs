//! Parquet input. Only the wanted columns are decoded.

use std::fs::File;
use std::io::{self, Read};
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arrow_array::cast::AsArray;
use arrow_array::types::*;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow_schema::{DataType, Fields, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::basic::{LogicalType, Type};
use parquet::file::reader::ChunkReader;

use super::sniff::{Sniffed, find_columns};
use super::source::Stream;
use super::{Body, Cell, Chunk, Dialect, Format, Hint, Input, Place, Visitor, Wanted};
use crate::Error;
use crate::civil::DAY;
use crate::text::write_json_string;

/// One for each wanted field.
#[derive(Debug)]
pub(super) struct Columns(Vec<Path>);

#[derive(Debug)]
struct Path {
    /// The names that lead to a column through structs. Empty if the file lacks it.
    names: Vec<String>,
    /// Two things that its Arrow type does not show.
    is_uuid: bool,
    is_int96: bool,
}

pub(super) struct Batches {
    reader: ParquetRecordBatchReader,
    bytes_per_row: f64,
}

thread_local!(static DECODING: std::cell::Cell<bool> = const { std::cell::Cell::new(false) });

/// Whether a panic on this thread would be caught, and reported as a corrupt file.
pub fn is_decoding_parquet() -> bool {
    DECODING.get()
}

/// The decoder panics on some corrupt files.
fn guarded<T, E: ToString>(decode: impl FnOnce() -> Result<T, E>) -> io::Result<T> {
    DECODING.set(true);
    let result = catch_unwind(AssertUnwindSafe(decode));
    DECODING.set(false);
    let result = result.map_err(|_| io::Error::other("the Parquet file is corrupt"))?;
    result.map_err(|error| io::Error::other(error.to_string()))
}

pub(super) fn open(
    name: &str,
    file: Option<PathBuf>,
    mut stream: Stream,
    wanted: &Wanted,
    chunk_bytes: usize,
) -> Result<(Sniffed, Batches), Error> {
    let is_plain = |mut file: &File| {
        let mut magic = [0; 4];
        file.read_exact(&mut magic).is_ok() && magic == *b"PAR1"
    };
    if let Some(file) = file.and_then(|path| File::open(path).ok()).filter(|file| is_plain(file)) {
        return start(name, file, wanted, chunk_bytes);
    }
    // Parquet's index is at its end, so a pipe is read whole first.
    let mut spool = tempfile::tempfile().map_err(|error| Error::reading(name, error))?;
    io::copy(&mut stream, &mut spool).map_err(|error| Error::reading(name, error))?;
    start(name, spool, wanted, chunk_bytes)
}

fn leaves(fields: &Fields, above: &[String], paths: &mut Vec<Vec<String>>) {
    for field in fields {
        let path = [above, &[field.name().clone()]].concat();
        match field.data_type() {
            DataType::Struct(inner) => leaves(inner, &path, paths),
            _ => paths.push(path),
        }
    }
}

fn start(
    name: &str,
    file: impl ChunkReader + 'static,
    wanted: &Wanted,
    chunk_bytes: usize,
) -> Result<(Sniffed, Batches), Error> {
    let (size, unreadable) = (file.len(), |error| Error::reading(name, error));
    // Without the writer's Arrow schema, each Parquet type has just one Arrow type.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let builder =
        guarded(|| ParquetRecordBatchReaderBuilder::try_new_with_options(file, options)).map_err(unreadable)?;
    let mut paths = Vec::new();
    leaves(builder.schema().fields(), &[], &mut paths);
    let fields: Vec<String> = paths.iter().map(|path| path.join(".")).collect();
    let found = find_columns(wanted, &fields).map_err(|error| error.at(name))?;
    let columns: Vec<Vec<String>> = found.iter().map(|at| at.map_or(Vec::new(), |at| paths[at].clone())).collect();

    let schema = builder.parquet_schema();
    let is_wanted = |&leaf: &usize| {
        columns.iter().any(|path| !path.is_empty() && schema.column(leaf).path().parts().starts_with(path))
    };
    let projection = ProjectionMask::leaves(schema, (0..schema.num_columns()).filter(is_wanted));
    let path = |names: Vec<String>| {
        let leaf = schema.columns().iter().find(|leaf| leaf.path().parts() == names);
        let is_uuid = leaf.is_some_and(|leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid));
        Path { is_uuid, is_int96: leaf.is_some_and(|leaf| leaf.physical_type() == Type::INT96), names }
    };
    let columns = columns.into_iter().map(path).collect();
    let bytes_per_row = size as f64 / builder.metadata().file_metadata().num_rows().max(1) as f64;
    let reader = guarded(|| builder.with_projection(projection).with_batch_size(chunk_bytes.div_ceil(32)).build())
        .map_err(unreadable)?;
    let sniffed =
        Sniffed { format: Format::Parquet, dialect: Dialect::Parquet(Columns(columns)), fields, lines_skipped: 0 };
    Ok((sniffed, Batches { reader, bytes_per_row }))
}

impl Batches {
    pub fn next(&mut self, input: &Arc<Input>, bytes_read: &AtomicU64) -> io::Result<Option<Chunk>> {
        Ok(guarded(|| self.reader.next().transpose())?.map(|batch| {
            bytes_read.fetch_add((batch.num_rows() as f64 * self.bytes_per_row) as u64, Ordering::Relaxed);
            Chunk {
                input: Arc::clone(input),
                legacy_from: None,
                buffer: Vec::new(),
                len: 0,
                body: Body::Columns(batch),
            }
        }))
    }
}

/// A column, in one of the few types that cells have.
enum Column {
    Text(StringArray),
    Number(StringArray),
    Integer(Int64Array),
    Instant(Int64Array),
    Local(Int64Array),
    Constant(Cell<'static>),
}

fn widened<T: ArrowPrimitiveType<Native: Into<i64>>>(array: &ArrayRef, scale: impl Fn(i64) -> i64) -> Int64Array {
    array.as_primitive::<T>().unary(|value| scale(value.into()))
}

fn spelled<T: ArrowPrimitiveType>(array: &ArrayRef, spell: impl Fn(T::Native) -> String) -> Column {
    Column::Number(array.as_primitive::<T>().iter().map(|value| value.map(&spell)).collect())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn uuid(bytes: &[u8]) -> String {
    [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex(&bytes[group])).join("-")
}

fn binary<'a>(values: impl Iterator<Item = Option<&'a [u8]>>) -> Column {
    Column::Text(
        values
            .map(|bytes| bytes.map(|bytes| str::from_utf8(bytes).map_or_else(|_| hex(bytes), str::to_owned)))
            .collect(),
    )
}

impl Column {
    fn of(array: &ArrayRef, path: &Path) -> Self {
        let same = std::convert::identity;
        match array.data_type() {
            DataType::Utf8 => Self::Text(array.as_string().clone()),
            DataType::Binary => binary(array.as_binary::<i32>().iter()),
            DataType::FixedSizeBinary(16) if path.is_uuid => {
                Self::Text(array.as_fixed_size_binary().iter().map(|id| id.map(uuid)).collect())
            }
            DataType::FixedSizeBinary(_) => binary(array.as_fixed_size_binary().iter()),
            DataType::Boolean => {
                Self::Text(array.as_boolean().iter().map(|value| value.map(|value| value.to_string())).collect())
            }
            DataType::Int64 => Self::Integer(array.as_primitive().clone()),
            DataType::Int32 => Self::Integer(widened::<Int32Type>(array, same)),
            DataType::Int16 => Self::Integer(widened::<Int16Type>(array, same)),
            DataType::Int8 => Self::Integer(widened::<Int8Type>(array, same)),
            DataType::UInt32 => Self::Integer(widened::<UInt32Type>(array, same)),
            DataType::UInt16 => Self::Integer(widened::<UInt16Type>(array, same)),
            DataType::UInt8 => Self::Integer(widened::<UInt8Type>(array, same)),
            DataType::UInt64 => spelled::<UInt64Type>(array, |value| value.to_string()),
            // The shortest digits that read back as the same float: what was written as 0.1 is 0.1.
            DataType::Float64 => spelled::<Float64Type>(array, |value| value.to_string()),
            DataType::Float32 => spelled::<Float32Type>(array, |value| value.to_string()),
            DataType::Float16 => spelled::<Float16Type>(array, |value| value.to_string()),
            &DataType::Decimal128(_, scale) => {
                spelled::<Decimal128Type>(array, |value| Decimal128Type::format_decimal(value, 39, scale))
            }
            &DataType::Decimal256(_, scale) => {
                spelled::<Decimal256Type>(array, |value| Decimal256Type::format_decimal(value, 77, scale))
            }
            DataType::Date32 => Self::Local(widened::<Date32Type>(array, |days| days.saturating_mul(DAY))),
            DataType::Timestamp(unit, zone) => {
                let micros = match unit {
                    TimeUnit::Second => widened::<TimestampSecondType>(array, |time| time.saturating_mul(1_000_000)),
                    TimeUnit::Millisecond => {
                        widened::<TimestampMillisecondType>(array, |time| time.saturating_mul(1000))
                    }
                    TimeUnit::Microsecond => widened::<TimestampMicrosecondType>(array, same),
                    TimeUnit::Nanosecond => widened::<TimestampNanosecondType>(array, |time| time.div_euclid(1000)),
                };
                // Spark and Hive write instants as INT96.
                if zone.is_some() || path.is_int96 { Self::Instant(micros) } else { Self::Local(micros) }
            }
            DataType::Null => Self::Constant(Cell::Null),
            _ => Self::Constant(Cell::Nested),
        }
    }

    #[inline(always)]
    fn cell(&self, row: usize) -> Cell<'_> {
        match self {
            Self::Text(array) if array.is_valid(row) => Cell::Text(array.value(row)),
            Self::Number(array) if array.is_valid(row) => Cell::Number(array.value(row)),
            Self::Integer(array) if array.is_valid(row) => Cell::Integer(array.value(row)),
            Self::Instant(array) if array.is_valid(row) => Cell::Instant(array.value(row)),
            Self::Local(array) if array.is_valid(row) => Cell::Local(array.value(row)),
            Self::Constant(cell) => *cell,
            _ => Cell::Null,
        }
    }
}

impl Columns {
    fn of(&self, batch: &RecordBatch) -> Vec<Column> {
        let array = |path: &[String]| {
            let top = batch.column_by_name(path.first()?)?;
            path[1..].iter().try_fold(top, |array, name| array.as_struct_opt()?.column_by_name(name))
        };
        self.0
            .iter()
            .map(|path| array(&path.names).map_or(Column::Constant(Cell::Missing), |array| Column::of(array, path)))
            .collect()
    }

    #[inline(never)]
    pub fn scan(&self, batch: &RecordBatch, line: &mut u32, visitor: &mut impl Visitor) -> ControlFlow<()> {
        let columns = self.of(batch);
        let mut cells = vec![Cell::Missing; columns.len()];
        (0..batch.num_rows()).try_for_each(|row| {
            cells.iter_mut().zip(&columns).for_each(|(cell, column)| *cell = column.cell(row));
            *line += 1;
            visitor.record(&cells, Hint::None, Place::new(row as u32, 0..0))
        })
    }

    /// The wanted fields of a row, as JSON.
    pub fn describe(&self, batch: &RecordBatch, row: usize) -> String {
        let mut json = Vec::new();
        for (path, column) in
            self.0.iter().zip(self.of(&batch.slice(row, 1))).filter(|(path, _)| !path.names.is_empty())
        {
            json.push(if json.is_empty() { b'{' } else { b',' });
            write_json_string(&path.names.join("."), &mut json);
            json.push(b':');
            match column.cell(0).text().filter(|_| column.cell(0) != Cell::Null) {
                Some(text) => write_json_string(&text, &mut json),
                None => json.extend_from_slice(b"null"),
            }
        }
        String::from_utf8_lossy(&json).into_owned() + "}"
    }
}
