//! Reads a file as a stream that waits at the file's end for more.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::{CatchingUpToken, POLL};

/// How much of a file's start, and of what was read last, is read again to notice that the file was overwritten.
const SAMPLE_BYTES: usize = 1024;

/// What stays the same when a file is renamed: its device and inode.
#[cfg(unix)]
pub(super) fn inode(metadata: &Metadata) -> Option<[u64; 2]> {
    use std::os::unix::fs::MetadataExt;
    Some([metadata.dev(), metadata.ino()])
}

/// What stays the same when a file is renamed: here, the time of its creation, if the system keeps that.
#[cfg(not(unix))]
pub(super) fn inode(metadata: &Metadata) -> Option<[u64; 2]> {
    let created = metadata.created().ok()?.duration_since(std::time::UNIX_EPOCH).ok()?;
    Some([created.as_secs(), created.subsec_nanos().into()])
}

/// What a [`FollowedFile`] and those who read it tell each other.
#[derive(Default)]
pub(super) struct Signals {
    waits_at_end: AtomicBool,
    was_rotated: AtomicBool,
    is_abandoned: AtomicBool,
    /// It is dropped when the reader first waits at the file's end.
    catching_up: Mutex<Option<CatchingUpToken>>,
}

impl Signals {
    /// The file must not wait until all that was read before has been checked. If it ends sooner, it is another file.
    pub fn set_waits_at_end(&self, waits: bool) {
        self.waits_at_end.store(waits, SeqCst);
    }

    /// Whether another file has taken its name, so that it will not grow any more.
    pub fn was_rotated(&self) -> bool {
        self.was_rotated.load(SeqCst)
    }

    fn should_wait(&self) -> bool {
        self.waits_at_end.load(SeqCst) && !self.was_rotated() && !self.is_abandoned.load(SeqCst)
    }
}

/// Keeps a [`FollowedFile`] waiting. Dropping it ends the wait, and so the thread that reads.
pub(super) struct Follower(Arc<Signals>);

impl Follower {
    pub fn new(catching_up: CatchingUpToken) -> Self {
        Self(Arc::new(Signals { catching_up: Mutex::new(Some(catching_up)), ..Signals::default() }))
    }

    pub fn signals(&self) -> Arc<Signals> {
        Arc::clone(&self.0)
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.0.is_abandoned.store(true, SeqCst);
        *self.0.catching_up.lock() = None;
    }
}

/// A file that ends only once it is overwritten, or once another file with something in it has its name.
pub(super) struct FollowedFile {
    file: File,
    path: PathBuf,
    signals: Arc<Signals>,
    offset: u64,
    /// The first and the last bytes that were read.
    first: Vec<u8>,
    last: Vec<u8>,
}

impl FollowedFile {
    pub fn open(path: PathBuf, signals: Arc<Signals>) -> io::Result<Self> {
        Ok(Self { file: File::open(&path)?, path, signals, offset: 0, first: Vec::new(), last: Vec::new() })
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.file).seek(SeekFrom::Start(offset))?;
        (&self.file).read(buffer)
    }

    fn still_has(&self, offset: u64, sample: &[u8]) -> io::Result<bool> {
        let mut found = vec![0; sample.len()];
        Ok(self.read_at(offset, &mut found)? == sample.len() && found == sample)
    }

    fn was_overwritten(&self) -> io::Result<bool> {
        Ok(!self.still_has(0, &self.first)? || !self.still_has(self.offset - self.last.len() as u64, &self.last)?)
    }

    fn move_past(&mut self, bytes: &[u8]) {
        self.offset += bytes.len() as u64;
        self.first.extend(bytes.iter().take(SAMPLE_BYTES - self.first.len()));
        self.last.extend_from_slice(&bytes[bytes.len().saturating_sub(SAMPLE_BYTES)..]);
        self.last.drain(..self.last.len().saturating_sub(SAMPLE_BYTES));
    }
}

impl Read for FollowedFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.read_at(self.offset, buffer)?;
            if self.was_overwritten()? {
                return Ok(0);
            }
            self.move_past(&buffer[..length]);
            if length > 0 || !self.signals.should_wait() {
                return Ok(length);
            }
            *self.signals.catching_up.lock() = None;
            std::thread::sleep(POLL);
            // A writer goes on in the old file until it is told of the new one, so an empty new file proves nothing.
            let own = inode(&self.file.metadata()?);
            let was_rotated = self.path.metadata().is_ok_and(|named| named.len() > 0 && inode(&named) != own);
            self.signals.was_rotated.store(was_rotated, SeqCst);
        }
    }
}
