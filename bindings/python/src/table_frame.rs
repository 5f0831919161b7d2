//! A user's frame on its way into a table.
//!
//! A table reads a frame's batches directly, but it counts a frame exactly as it would count the frame's Parquet file.
//! So the few Arrow types that Parquet lacks are cast to those that they would have in such a file.

use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_schema::{DataType, Field, FieldRef, Schema, TimeUnit};
use retide_formats::internal::{Batches, Frame};
use retide_table::Post;

use crate::error::Result;

const SMALL_BATCH_ROWS: usize = 256;

/// A post of all the batches.
pub fn post(stream: Batches) -> Result<Post> {
    let frame = collect(stream)?;
    Ok(Post::frame(records(&frame)?, cast(&frame, as_written)?))
}

/// All the batches, for an ingest.
pub fn frame(stream: Batches) -> Result<Frame> {
    records(&collect(stream)?)
}

/// The frame as a table reads it. Runs of small batches are joined, since a table pays something for each batch.
fn records(frame: &Frame) -> Result<Frame> {
    let Frame { schema, batches } = cast(frame, as_read)?;
    let mut joined = Vec::new();
    for run in batches.chunk_by(|a, b| a.num_rows().max(b.num_rows()) < SMALL_BATCH_ROWS) {
        for some in run.chunks(SMALL_BATCH_ROWS) {
            joined.push(arrow_select::concat::concat_batches(&schema, some)?);
        }
    }
    Ok(Frame { schema, batches: joined })
}

/// Reads the whole stream first. If it fails halfway, nothing has been committed, so the caller can try again.
fn collect(stream: Batches) -> Result<Frame> {
    Ok(Frame { schema: stream.schema(), batches: stream.collect::<Result<_, _>>()? })
}

/// A column as it is written to Parquet, which has no timestamps in seconds, and only one kind of date.
fn as_written(field: &FieldRef) -> Field {
    let kind = match field.data_type() {
        DataType::Timestamp(TimeUnit::Second, zone) => DataType::Timestamp(TimeUnit::Millisecond, zone.clone()),
        DataType::Date64 => DataType::Date32,
        _ => return Field::clone(field),
    };
    Field::new(field.name(), kind, true)
}

/// A column as it would be read back from Parquet.
fn as_read(field: &FieldRef) -> Field {
    field_as_read(&as_written(field))
}

/// The field loses its metadata, and so any extension type. A UUID is then plain bytes, which is how it appears in the
/// ids that tables have stored.
fn field_as_read(field: &Field) -> Field {
    Field::new(field.name(), type_as_read(field.data_type()), true)
}

fn type_as_read(kind: &DataType) -> DataType {
    match kind {
        // These two are left only within a struct or a dictionary, where `as_written` does not reach.
        DataType::Timestamp(TimeUnit::Second, _) | DataType::Date64 => DataType::Int64,
        DataType::Time32(TimeUnit::Second) => DataType::Int32,
        DataType::RunEndEncoded(_, values) => type_as_read(values.data_type()),
        DataType::Dictionary(keys, values) => DataType::Dictionary(keys.clone(), type_as_read(values).into()),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| field_as_read(field)).collect()),
        other => other.clone(),
    }
}

/// The frame with each column cast as `target` says. A column that keeps its type is not copied.
fn cast(frame: &Frame, target: fn(&FieldRef) -> Field) -> Result<Frame> {
    let schema = Arc::new(Schema::new(frame.schema.fields().iter().map(target).collect::<Vec<_>>()));
    let mut batches = Vec::new();
    for batch in &frame.batches {
        let mut columns = Vec::new();
        for (column, field) in batch.columns().iter().zip(schema.fields()) {
            columns.push(arrow_cast::cast(column, field.data_type())?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        batches.push(RecordBatch::try_new_with_options(Arc::clone(&schema), columns, &options)?);
    }
    Ok(Frame { schema, batches })
}
