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

/// A post of all the batches.
pub fn post(stream: Batches) -> Result<Post> {
    let frame = collect(stream)?;
    Ok(Post::frame(cast(&frame, as_read)?, cast(&frame, as_written)?))
}

/// All the batches, for an ingest.
pub fn batches(stream: Batches) -> Result<Batches> {
    Ok(cast(&collect(stream)?, as_read)?.into_batches())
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
    let field = as_written(field);
    let kind = type_as_read(field.data_type());
    if kind == *field.data_type() { field } else { field.with_data_type(kind).with_nullable(true) }
}

fn type_as_read(kind: &DataType) -> DataType {
    match kind {
        DataType::Duration(_) => DataType::Int64,
        DataType::Time32(TimeUnit::Second) => DataType::Int32,
        DataType::RunEndEncoded(_, values) => type_as_read(values.data_type()),
        DataType::Dictionary(keys, values) => DataType::Dictionary(keys.clone(), type_as_read(values).into()),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(as_read).collect()),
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
