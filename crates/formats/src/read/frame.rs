//! Arrow batches in memory.

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::SchemaRef;
use parquet::arrow::ArrowWriter;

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
    /// Its batches as a stream.
    pub fn into_batches(self) -> Box<dyn RecordBatchReader + Send> {
        Box::new(RecordBatchIterator::new(self.batches.into_iter().map(Ok), self.schema))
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
