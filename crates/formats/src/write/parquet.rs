//! Parquet output. Bounds are timestamps, counts are integers, and measures are `DECIMAL(38, 18)`.

use std::io;
use std::sync::Arc;

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{ArrayRef, Decimal128Array, Int64Array, RecordBatch, StringArray, TimestampMicrosecondArray};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use retide_core::{Agg, Decimal, Row, Time, Value};

use super::{Schema, Target};

/// Rows are written in batches of a fixed size, so that the file does not depend on how they arrived.
const BATCH_ROWS: usize = 8192;

pub(super) struct Writer {
    schema: Schema,
    writer: ArrowWriter<Target>,
    waiting: Vec<Row>,
}

/// Keeps the kind of an I/O error, so that a closed pipe is still known as one.
fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => inner.downcast().map_or_else(io::Error::other, |io| *io),
        other => io::Error::other(other),
    }
}

fn values(schema: &Schema, nth: usize, agg: &Agg, rows: &[Row]) -> io::Result<ArrayRef> {
    let values = rows.iter().map(|row| &row.values()[nth]);
    if agg.is_count() {
        return Ok(Arc::new(values.map(|value| value.as_number().and_then(Decimal::to_i64)).collect::<Int64Array>()));
    }
    if !schema.is_numeric(agg) {
        return Ok(Arc::new(
            values.map(|value| (!value.is_null()).then(|| value.to_string())).collect::<StringArray>(),
        ));
    }
    let scaled = |value: &Value| match value {
        Value::Null | Value::Number(_) => Ok(value.as_number().map(Decimal::scaled)),
        _ => Err(io::Error::other(format!(
            "{} is {value}, which does not fit DECIMAL(38, 18); write CSV or NDJSON",
            agg.column_name()
        ))),
    };
    let array = values.map(scaled).collect::<io::Result<Decimal128Array>>()?;
    Ok(Arc::new(array.with_precision_and_scale(38, 18).map_err(io::Error::other)?))
}

fn batch(schema: &Schema, rows: &[Row]) -> io::Result<RecordBatch> {
    let part = |nth| Arc::new(rows.iter().map(|row| row.key.parts().nth(nth)).collect::<StringArray>()) as ArrayRef;
    let mut columns: Vec<ArrayRef> = (0..schema.keys.len()).map(part).collect();
    for bound in [|row: &Row| row.start, |row: &Row| row.end] as [fn(&Row) -> Time; 2] {
        let times = rows.iter().map(bound);
        columns.push(match schema.clock.zone() {
            Some(zone) => {
                // The instants are the same in any zone, and some readers fail on one that is only an offset.
                let name = if zone.name().starts_with(['+', '-']) { "UTC" } else { zone.name() };
                Arc::new(TimestampMicrosecondArray::from_iter_values(times).with_timezone(name))
            }
            None => Arc::new(Int64Array::from_iter_values(times)),
        });
    }
    for (nth, agg) in schema.aggregates.iter().enumerate() {
        columns.push(values(schema, nth, agg, rows)?);
    }
    if schema.members {
        let mut lists = ListBuilder::new(StringBuilder::new());
        rows.iter().for_each(|row| lists.append_value(row.members().iter().map(|id| Some(&**id))));
        columns.push(Arc::new(lists.finish()));
    }
    if schema.phase {
        columns.push(Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.phase.name()))));
    }
    let named = schema.names().into_iter().zip(columns).map(|(name, column)| (name, column, true));
    RecordBatch::try_from_iter_with_nullable(named).map_err(io::Error::other)
}

impl Writer {
    pub fn new(schema: Schema, target: Target) -> io::Result<Self> {
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
        let properties = properties.set_max_row_group_row_count(Some(16 * BATCH_ROWS)).build();
        let writer = ArrowWriter::try_new(target, batch(&schema, &[])?.schema(), Some(properties)).map_err(to_io)?;
        Ok(Self { schema, writer, waiting: Vec::new() })
    }

    pub fn write(&mut self, rows: &[Row]) -> io::Result<()> {
        for row in rows {
            self.waiting.push(row.clone());
            if self.waiting.len() == BATCH_ROWS {
                self.write_waiting()?;
            }
        }
        Ok(())
    }

    fn write_waiting(&mut self) -> io::Result<()> {
        self.writer.write(&batch(&self.schema, &self.waiting)?).map_err(to_io)?;
        self.waiting.clear();
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Target> {
        self.write_waiting()?;
        self.writer.into_inner().map_err(to_io)
    }
}
