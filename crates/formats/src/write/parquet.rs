//! Parquet output.

use std::io;

use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use retide_core::Row;

use super::{ColumnTypes, Schema, Target};

/// Rows are written in batches of a fixed size, so that the file does not depend on how they arrived.
const BATCH_ROWS: usize = 8192;

pub(super) struct Writer {
    types: ColumnTypes,
    /// The target, until the first rows have shown the types of all columns. From then on the writer has it.
    target: Option<Target>,
    writer: Option<ArrowWriter<Target>>,
    waiting: Vec<Row>,
}

/// Keeps the kind of an I/O error, so that a closed pipe is still known as one.
fn to_io(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(inner) => inner.downcast().map_or_else(io::Error::other, |io| *io),
        other => io::Error::other(other),
    }
}

impl Writer {
    pub fn new(schema: Schema, target: Target) -> Self {
        Self { types: ColumnTypes::new(schema), target: Some(target), writer: None, waiting: Vec::new() }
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
        let batch = self.types.batch(self.waiting.iter()).map_err(io::Error::other)?;
        if let Some(target) = self.target.take() {
            let properties = WriterProperties::builder().set_compression(Compression::SNAPPY);
            let properties = properties.set_max_row_group_row_count(Some(16 * BATCH_ROWS)).build();
            self.writer = Some(ArrowWriter::try_new(target, batch.schema(), Some(properties)).map_err(to_io)?);
        }
        self.waiting.clear();
        self.writer.as_mut().ok_or_else(not_started)?.write(&batch).map_err(to_io)
    }

    pub fn finish(mut self) -> io::Result<Target> {
        self.write_waiting()?;
        self.writer.ok_or_else(not_started)?.into_inner().map_err(to_io)
    }
}

fn not_started() -> io::Error {
    io::Error::other("the file could not be started")
}
