//! Parquet input. Only the wanted columns are decoded, unless the caller keeps them all.

use std::fs::File;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use arrow_schema::{DataType, Field, Fields, Schema};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{LogicalType, Type};
use parquet::file::reader::ChunkReader;

use super::columns::{Columns, Slicer, values_too_long};
use super::data::Stream;
use super::sniff::Sniffed;
use super::{MAX_RECORD_BYTES, Wanted};
use crate::Error;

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
) -> Result<(Sniffed, Slicer), Error> {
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

/// Views share a dictionary's text, where other arrays would hold a copy for each row.
fn with_views(fields: &Fields) -> Fields {
    let viewed = |kind: &DataType| match kind {
        DataType::Utf8 => DataType::Utf8View,
        DataType::Binary => DataType::BinaryView,
        DataType::Struct(inner) => DataType::Struct(with_views(inner)),
        other => other.clone(),
    };
    fields.iter().map(|field| Field::clone(field).with_data_type(viewed(field.data_type()))).collect()
}

fn start(
    name: &str,
    file: impl ChunkReader + 'static,
    wanted: &Wanted,
    chunk_bytes: usize,
) -> Result<(Sniffed, Slicer), Error> {
    let (size, unreadable) = (file.len(), |error| Error::reading(name, error));
    // Without the writer's Arrow schema, each Parquet type has just one Arrow type.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = guarded(|| ArrowReaderMetadata::load(&file, options.clone())).map_err(unreadable)?;
    let options = options.with_schema(Schema::new(with_views(plain.schema().fields())).into());
    let metadata = guarded(|| ArrowReaderMetadata::try_new(plain.metadata().clone(), options)).unwrap_or(plain);
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
    let (mut columns, fields) = Columns::find(builder.schema(), wanted).map_err(|error| error.at(name))?;
    let schema = builder.parquet_schema();
    let is_wanted = |&leaf: &usize| {
        columns
            .0
            .iter()
            .any(|path| !path.names.is_empty() && schema.column(leaf).path().parts().starts_with(&path.names))
    };
    for group in builder.metadata().row_groups() {
        let wanted = group.columns().iter().enumerate().filter(|(leaf, _)| is_wanted(leaf));
        for (_, column) in wanted {
            if column.uncompressed_size() / column.num_values().max(1) > MAX_RECORD_BYTES as i64 {
                return Err(values_too_long(name, &column.column_path().string()));
            }
        }
    }
    let decoded = (0..schema.num_columns()).filter(|leaf| wanted.keeps_all_columns || is_wanted(leaf));
    let projection = ProjectionMask::leaves(schema, decoded);
    for path in &mut columns.0 {
        let leaf = schema.columns().iter().find(|leaf| leaf.path().parts() == path.names);
        path.is_uuid = leaf.is_some_and(|leaf| leaf.logical_type_ref() == Some(&LogicalType::Uuid));
        path.is_int96 = leaf.is_some_and(|leaf| leaf.physical_type() == Type::INT96);
    }
    let bytes_per_row = size as f64 / builder.metadata().file_metadata().num_rows().max(1) as f64;
    let rows = Slicer::rows_for(chunk_bytes);
    let mut reader =
        guarded(|| builder.with_projection(projection).with_batch_size(rows).build()).map_err(unreadable)?;
    let batches = std::iter::from_fn(move || guarded(|| reader.next().transpose()).transpose());
    Ok((columns.sniffed(fields), Slicer::new(batches, rows, bytes_per_row, wanted)))
}
