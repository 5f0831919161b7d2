//! Parquet input. Only the wanted columns are decoded, unless the caller keeps them all.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{LogicalType, Type};
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::ChunkReader;

use super::columns::{Columns, Slicer, column_type, values_too_long};
use super::data::Stream;
use super::guard::guarded;
use super::sniff::Sniffed;
use super::{MAX_RECORD_BYTES, Wanted};
use crate::Error;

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

/// The field with each of its leaves in the type that `retype` gives. It visits them in the order of the file's
/// columns.
fn retyped(field: &FieldRef, retype: &mut dyn FnMut(&DataType) -> DataType) -> FieldRef {
    let kind = match field.data_type() {
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| retyped(field, retype)).collect()),
        DataType::List(item) => DataType::List(retyped(item, retype)),
        DataType::Map(entry, is_sorted) => DataType::Map(retyped(entry, retype), *is_sorted),
        leaf => retype(leaf),
    };
    Arc::new(Field::clone(field).with_data_type(kind))
}

/// Some old writers leave the file's count of rows at 0, and the decoder then reads none. Its row groups say the truth.
fn with_true_row_count(footer: ParquetMetaData) -> ParquetMetaData {
    let rows = footer.row_groups().iter().fold(0_i64, |rows, group| rows.saturating_add(group.num_rows()));
    let file = footer.file_metadata();
    if file.num_rows() == rows {
        return footer;
    }
    let file = FileMetaData::new(
        file.version(),
        rows,
        file.created_by().map(Into::into),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    ParquetMetaData::new(file, footer.row_groups().to_vec())
}

/// Reads the footer, and chooses the Arrow type to decode each column as.
fn load_metadata(file: &impl ChunkReader) -> Result<ArrowReaderMetadata, ParquetError> {
    let footer = Arc::new(with_true_row_count(ParquetMetaDataReader::new().parse_and_finish(file)?));
    // Without the writer's Arrow schema, each Parquet type has just one Arrow type.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let plain = ArrowReaderMetadata::try_new(Arc::clone(&footer), options.clone())?;
    let are_int96 = || plain.parquet_schema().columns().iter().map(|leaf| leaf.physical_type() == Type::INT96);
    let decoded_with = |has_views: bool| {
        let mut are_int96 = are_int96();
        let mut retype = |kind: &DataType| match (are_int96.next(), kind) {
            // As nanoseconds, which is the default, a time outside the years 1677 to 2262 would wrap around.
            (Some(true), _) => DataType::Timestamp(TimeUnit::Microsecond, None),
            // Views share a dictionary's text, where other arrays would hold a copy for each row.
            (_, DataType::Utf8) if has_views => DataType::Utf8View,
            (_, DataType::Binary) if has_views => DataType::BinaryView,
            _ => kind.clone(),
        };
        let fields: Vec<FieldRef> = plain.schema().fields().iter().map(|field| retyped(field, &mut retype)).collect();
        ArrowReaderMetadata::try_new(Arc::clone(&footer), options.clone().with_schema(Schema::new(fields).into()))
    };
    match decoded_with(true) {
        Ok(metadata) => Ok(metadata),
        Err(_) if are_int96().any(|is_int96| is_int96) => decoded_with(false),
        Err(_) => Ok(plain),
    }
}

/// Parquet stores a duration as a plain integer. Only the Arrow schema that its writer may have added has the unit.
fn mark_durations(columns: &mut Columns, footer: &Arc<ParquetMetaData>, wanted: &Wanted) {
    let Ok(written) = guarded(|| ArrowReaderMetadata::try_new(Arc::clone(footer), ArrowReaderOptions::new())) else {
        return;
    };
    for &slot in &wanted.numbers {
        if let Some(kind @ DataType::Duration(_)) = column_type(written.schema(), &wanted.names[slot]) {
            columns.paths[slot].kind = kind;
        }
    }
}

fn start(
    name: &str,
    file: impl ChunkReader + 'static,
    wanted: &Wanted,
    chunk_bytes: usize,
) -> Result<(Sniffed, Slicer), Error> {
    let (size, unreadable) = (file.len(), |error| Error::reading(name, error));
    let metadata = guarded(|| load_metadata(&file)).map_err(unreadable)?;
    let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(file, metadata);
    let (mut columns, fields) = Columns::find(builder.schema(), wanted).map_err(|error| error.at(name))?;
    mark_durations(&mut columns, builder.metadata(), wanted);
    let schema = builder.parquet_schema();
    let is_wanted = |&leaf: &usize| {
        columns
            .paths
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
    let identifying = columns.identifying.iter_mut().flat_map(|identifying| &mut identifying.paths);
    for path in columns.paths.iter_mut().chain(identifying) {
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
