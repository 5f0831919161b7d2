//! Reads a blocking source on a thread of its own, and gathers what it reads into commits.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;
use tokio::time::timeout;

use super::{ByteProgress, Context, Next, POLL, ReadBatch};
use crate::writer::{EncodedSlice, Submission};
use crate::{Error, Notice, Reject, Result};

/// A commit is closed once it has this many bytes of input.
const COMMIT_BYTES: usize = 16 << 20;
/// A live source is committed once it pauses this long.
const PAUSE: Duration = Duration::from_millis(5);
/// A live source that never pauses is committed this often.
const LONGEST_WAIT: Duration = Duration::from_millis(200);
/// How many chunks the thread may read ahead. They make a whole commit, so that it reads on while the last is applied.
const READ_AHEAD: usize = 72;

/// What the thread hands over for each chunk.
pub(super) struct ReadChunk {
    /// They go into one commit. There are none at the end of the input, which may still have warnings.
    pub slices: Vec<EncodedSlice>,
    pub lost: Vec<Reject>,
    /// The source's position after the chunk.
    pub position: Vec<u8>,
    /// Whether that position is to be committed even if no record comes with it.
    pub must_commit: bool,
    pub warnings: Vec<String>,
    pub bytes_read: u64,
}

/// The receiving end of a thread that reads a source.
pub(super) struct ReaderThread {
    chunks: mpsc::Receiver<Result<ReadChunk>>,
    /// What was received but did not go into the last commit.
    held: Option<Result<ReadChunk>>,
    /// The size of a file that is not followed. `None` for a live source.
    total_bytes: Option<u64>,
}

/// Calls `read` on a new thread until it returns `None` or fails, or until the receiver is dropped.
pub(super) fn read_ahead<T: Send + 'static>(
    capacity: usize,
    mut read: impl FnMut() -> Result<Option<T>> + Send + 'static,
) -> Result<mpsc::Receiver<Result<T>>> {
    let (sender, receiver) = mpsc::channel(capacity);
    let pump = move || {
        // The caller's own reader may panic, and that must not look like the end of the input.
        let panicked = |_| Err(Error::new("threads", "the thread that reads the input panicked"));
        while let Some(item) = catch_unwind(AssertUnwindSafe(&mut read)).unwrap_or_else(panicked).transpose() {
            let has_failed = item.is_err();
            let is_abandoned = sender.blocking_send(item).is_err();
            if has_failed || is_abandoned {
                return;
            }
        }
    };
    std::thread::Builder::new()
        .spawn(pump)
        .map_err(|error| Error::new("threads", format!("cannot start a thread: {error}")))?;
    Ok(receiver)
}

impl ReaderThread {
    /// Starts to [read ahead](read_ahead).
    pub fn spawn(
        total_bytes: Option<u64>,
        read: impl FnMut() -> Result<Option<ReadChunk>> + Send + 'static,
    ) -> Result<Self> {
        let chunks = read_ahead(READ_AHEAD, read)?;
        Ok(Self { chunks, held: None, total_bytes })
    }

    /// Gathers the next commit. An error of the thread comes only after the records before it.
    pub async fn next(&mut self, context: &Context<'_>) -> Result<Next> {
        let is_live = self.total_bytes.is_none();
        let mut chunk = match self.held.take() {
            Some(held) => held?,
            None => match timeout(POLL, self.chunks.recv()).await {
                Ok(Some(chunk)) => chunk?,
                Ok(None) => return Ok(Next::End),
                Err(_elapsed) => return Ok(if is_live { Next::Idle } else { Next::Pending }),
            },
        };
        let began = Instant::now();
        let mut submission = Submission::default();
        let mut must_commit = false;
        let mut lost_bytes = 0;
        let (position, bytes_read) = loop {
            must_commit |= chunk.must_commit;
            for warning in &chunk.warnings {
                context.notify(Notice::Warning(warning));
            }
            submission.slices.extend(chunk.slices);
            lost_bytes += chunk.lost.iter().map(|reject| reject.record.len()).sum::<usize>();
            submission.lost.extend(chunk.lost);
            let next = if is_live {
                timeout(PAUSE, self.chunks.recv()).await.unwrap_or(None)
            } else {
                self.chunks.recv().await
            };
            let has_room = submission.has_room_for_windows(&context.table)?
                && submission.len() + submission.lost.len() < context.commit_records
                && submission.text_bytes() + lost_bytes < COMMIT_BYTES;
            let is_overdue = is_live && began.elapsed() >= LONGEST_WAIT;
            let fits = |next: &EncodedSlice| submission.has_room_for(&context.table, &next.slice);
            match next {
                Some(Ok(next)) if has_room && !is_overdue && next.slices.iter().all(fits) => chunk = next,
                next => {
                    self.held = next;
                    break (chunk.position, chunk.bytes_read);
                }
            }
        };
        if submission.len() == 0 && submission.lost.is_empty() && !must_commit {
            return Ok(Next::Pending);
        }
        let has_backlog = submission.len() > 1000 && matches!(&self.held, Some(Ok(held)) if !held.slices.is_empty());
        let progress = Some(ByteProgress { read: bytes_read, total: self.total_bytes });
        Ok(Next::Batch(Box::new(ReadBatch { submission, position, has_backlog, progress })))
    }
}
