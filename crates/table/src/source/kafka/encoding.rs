//! Encodes a reader's chunks on a second thread. Fetching, merging and parsing already keep the first one busy.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::reader::{Progress, Reader};
use crate::Result;
use crate::source::background::{ReadChunk, ReaderThread, read_ahead};
use crate::writer::{GroupEncoder, RecordSlice};

/// How many chunks may wait to be encoded.
const WAITING_CHUNKS: usize = 4;

/// A chunk whose records have been parsed, and are not in it yet.
pub(super) struct UnencodedChunk {
    pub chunk: ReadChunk,
    pub slices: Vec<RecordSlice>,
    pub encoder: Arc<GroupEncoder>,
}

impl UnencodedChunk {
    fn encode(self) -> ReadChunk {
        let slices = self.slices.into_iter().map(|slice| self.encoder.encode(slice)).collect();
        ReadChunk { slices, ..self.chunk }
    }
}

/// Starts both threads. `total_bytes` is as for [`ReaderThread::spawn`].
pub(super) fn spawn(total_bytes: Option<u64>, mut reader: Reader, progress: Arc<Progress>) -> Result<ReaderThread> {
    let mut parsed = read_ahead(WAITING_CHUNKS, move || reader.next_chunk())?;
    let mut has_returned_a_chunk = false;
    ReaderThread::spawn(total_bytes, move || {
        // A chunk has reached the source only when the next one is asked for.
        if std::mem::replace(&mut has_returned_a_chunk, true) {
            progress.chunks_on_their_way.fetch_sub(1, SeqCst);
        }
        Ok(parsed.blocking_recv().transpose()?.map(UnencodedChunk::encode))
    })
}
