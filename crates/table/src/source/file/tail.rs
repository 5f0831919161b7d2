//! Reads an open file as a stream, which may wait at the file's end for more.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use super::OpenFile;
use crate::source::POLL;

/// How much of what was read last is read again to notice that the file was overwritten.
const SAMPLE_BYTES: usize = 1024;
/// A file that was rotated counts as complete once it has not grown for this long.
const ROTATED_PAUSE: Duration = Duration::from_secs(2);
/// A file that is shorter than what the table has had of it is taken to be in the middle of being written again, until
/// it has not grown for this long.
const REWRITE_PAUSE: Duration = Duration::from_secs(10);

/// What a [`Tail`] that waits and those who read it tell each other.
#[derive(Default)]
pub(super) struct Signals {
    /// Whether all that the table has had of the file has been read again.
    pub has_caught_up: AtomicBool,
    /// Whether the stream has ended because a rotated file stopped growing.
    pub is_complete: AtomicBool,
    /// The offset at which the stream last found nothing more.
    pub last_end: AtomicU64,
    is_abandoned: AtomicBool,
}

/// Keeps a [`Tail`] waiting. Dropping it ends the wait, and so the thread that reads.
#[derive(Default)]
pub(super) struct Follower(pub Arc<Signals>);

impl Drop for Follower {
    fn drop(&mut self) {
        self.0.is_abandoned.store(true, SeqCst);
    }
}

/// One content of a file, from its start. It ends as soon as the file is overwritten.
pub(super) struct Tail {
    file: Arc<OpenFile>,
    /// `None` if it ends at the file's end.
    signals: Option<Arc<Signals>>,
    offset: u64,
    /// The last bytes that were read.
    sample: Vec<u8>,
}

impl Tail {
    pub fn new(file: Arc<OpenFile>, signals: Option<Arc<Signals>>) -> Self {
        Self { file, signals, offset: 0, sample: Vec::new() }
    }

    fn is_intact(&self) -> io::Result<bool> {
        let mut found = vec![0; self.sample.len()];
        let length = self.file.read_at(self.offset - self.sample.len() as u64, &mut found)?;
        if found[..length] != self.sample {
            self.file.set_overwritten();
        }
        self.file.is_intact()
    }

    /// Reads what is there now. `None` if the file has been overwritten.
    fn read_some(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        // The first check notes how this content starts, and the second shows that the bytes were part of it.
        self.file.is_intact()?;
        let length = self.file.read_at(self.offset, buffer)?;
        if !self.is_intact()? {
            return Ok(None);
        }
        self.offset += length as u64;
        self.sample.extend_from_slice(&buffer[length.saturating_sub(SAMPLE_BYTES)..length]);
        self.sample.drain(..self.sample.len().saturating_sub(SAMPLE_BYTES));
        Ok(Some(length))
    }
}

impl Read for Tail {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let began = Instant::now();
        let mut rotated_at = None;
        while let Some(length) = self.read_some(buffer)? {
            let Some(signals) = self.signals.as_ref().filter(|_| length == 0) else { return Ok(length) };
            signals.last_end.store(self.offset, SeqCst);
            if self.file.is_superseded() && rotated_at.get_or_insert_with(Instant::now).elapsed() >= ROTATED_PAUSE {
                signals.is_complete.store(true, SeqCst);
                break;
            }
            let has_stayed_short = !signals.has_caught_up.load(SeqCst) && began.elapsed() >= REWRITE_PAUSE;
            if has_stayed_short || signals.is_abandoned.load(SeqCst) {
                break;
            }
            std::thread::sleep(POLL);
        }
        Ok(0)
    }
}
