//! Arrow batches in memory.

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;

use super::columns::{Columns, Slicer, text_bytes, values_too_long};
use super::sniff::Sniffed;
use super::{MAX_RECORD_BYTES, Wanted};
use crate::Error;

/// Arrow batches in memory, which can be read any number of times. Clones share their buffers.
#[derive(Clone, Debug)]
pub struct Frame {
    /// The schema of every batch.
    pub schema: SchemaRef,
    /// The batches, in order.
    pub batches: Vec<RecordBatch>,
}

impl Frame {
    /// Starts to read it, after the same checks as a Parquet file gets.
    pub(super) fn open(self, name: &str, wanted: &Wanted, chunk_bytes: usize) -> Result<(Sniffed, Slicer), Error> {
        let (columns, fields) = Columns::find(&self.schema, wanted).map_err(|error| error.at(name))?;
        let rows: usize = self.batches.iter().map(RecordBatch::num_rows).sum();
        for path in &columns.paths {
            let bytes: usize = self.batches.iter().map(|batch| text_bytes(batch, path)).sum();
            if bytes / rows.max(1) > MAX_RECORD_BYTES {
                return Err(values_too_long(name, &path.names.join(".")));
            }
        }
        let batches = self.batches.into_iter().map(Ok);
        Ok((columns.sniffed(fields), Slicer::new(batches, Slicer::rows_for(chunk_bytes), 0.0, wanted)))
    }

    /// The size of its buffers.
    pub fn memory_bytes(&self) -> usize {
        self.batches.iter().map(RecordBatch::get_array_memory_size).sum()
    }

    /// The frame as an uncompressed Parquet file.
    pub fn to_parquet(&self) -> Result<Vec<u8>, Error> {
        let unfit = |error| Error::reading("the data", error);
        let mut writer = ArrowWriter::try_new(Vec::new(), self.schema.clone(), None).map_err(unfit)?;
        for batch in &self.batches {
            writer.write(batch).map_err(unfit)?;
        }
        writer.into_inner().map_err(unfit)
    }
}
