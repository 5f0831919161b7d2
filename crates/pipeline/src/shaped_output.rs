//! The output of a run whose rows are filled, or get running totals.
//!
//! Shaping needs all rows in order, so it comes after the scheduler's write stage, and encodes the rows itself.

use std::sync::{Arc, Mutex, PoisonError};

use retide_core::Row;
use retide_core::internal::RowShaper;
use retide_formats::internal::{Encoder, OutputBatch, Writer};

use crate::Error;

/// One row may be followed by any number of empty ones, which are written this many at a time.
const BATCH_ROWS: usize = 4096;

struct Stage {
    shaper: RowShaper,
    encoder: Encoder,
    writer: Writer,
    written: u64,
}

impl Stage {
    fn write_ready_rows(&mut self) -> Result<(), Error> {
        loop {
            let rows = self.shaper.take(BATCH_ROWS)?;
            if rows.is_empty() {
                return Ok(());
            }
            self.written += rows.len() as u64;
            let mut batch = OutputBatch::of(rows);
            self.encoder.encode(&mut batch);
            self.writer.write(&batch)?;
        }
    }
}

/// Dropping it unfinished discards a file.
pub(crate) struct ShapedOutput(Arc<Mutex<Option<Stage>>>);

impl ShapedOutput {
    pub fn new(shaper: RowShaper, encoder: Encoder, writer: Writer) -> Self {
        Self(Arc::new(Mutex::new(Some(Stage { shaper, encoder, writer, written: 0 }))))
    }

    /// The writer that takes the engine's rows.
    pub fn intake(&self) -> Writer {
        let stage = Arc::clone(&self.0);
        Writer::to_consumer(Box::new(move |rows: &[Row], _| {
            let mut stage = stage.lock().unwrap_or_else(PoisonError::into_inner);
            let Some(stage) = &mut *stage else { return Ok(()) };
            for row in rows {
                stage.shaper.push(row.clone());
            }
            stage.write_ready_rows()
        }))
    }

    /// Hands over the writer, with the number of rows that it has had. If the input `has_ended`, it first writes the
    /// rows that waited for that.
    pub fn finish(self, has_ended: bool) -> Result<(Writer, u64), Error> {
        let stage = self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        let mut stage = stage.expect("only this call takes the stage");
        if has_ended {
            stage.shaper.end();
            stage.write_ready_rows()?;
        }
        Ok((stage.writer, stage.written))
    }
}
