//! Files that keep their reader waiting.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;

use super::run::POLL;

/// How much of a file's start, and of what was read last, is looked at again to notice that it was overwritten.
const SAMPLE_BYTES: usize = 1024;

/// What stays the same when a file is renamed, where the system has that.
pub(super) fn node(metadata: &Metadata) -> Option<[u64; 2]> {
    #[cfg(unix)]
    return Some([std::os::unix::fs::MetadataExt::dev(metadata), std::os::unix::fs::MetadataExt::ino(metadata)]);
    #[cfg(not(unix))]
    return metadata
        .created()
        .ok()?
        .duration_since(std::time::UNIX_EPOCH)
        .ok()
        .map(|age| [age.as_secs(), age.subsec_nanos().into()]);
}

#[derive(Default)]
pub(super) struct Flags {
    /// Until what was read before has been checked, the end of the file is an end.
    pub waits: AtomicBool,
    pub was_replaced: AtomicBool,
    /// It is let go once the reader first waits.
    pub behind: Mutex<Option<Arc<()>>>,
    is_over: AtomicBool,
}

pub(super) struct EndsWaiting(pub Arc<Flags>);

impl Drop for EndsWaiting {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
        self.0.behind.lock().take();
    }
}

/// A file that ends only once it is overwritten, or another with something in it has its name.
pub(super) struct Growing {
    file: File,
    path: PathBuf,
    flags: Arc<Flags>,
    read: u64,
    first: Vec<u8>,
    last: Vec<u8>,
}

impl Growing {
    pub fn open(path: PathBuf, flags: Arc<Flags>) -> io::Result<Self> {
        Ok(Self { file: File::open(&path)?, path, flags, read: 0, first: Vec::new(), last: Vec::new() })
    }

    fn read_at(&self, at: u64, buffer: &mut [u8]) -> io::Result<usize> {
        (&self.file).seek(SeekFrom::Start(at))?;
        (&self.file).read(buffer)
    }

    fn still_has(&self, at: u64, sample: &[u8]) -> io::Result<bool> {
        let mut found = vec![0; sample.len()];
        Ok(self.read_at(at, &mut found)? == sample.len() && found == sample)
    }
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let len = self.read_at(self.read, buffer)?;
            if !self.still_has(0, &self.first)? || !self.still_has(self.read - self.last.len() as u64, &self.last)? {
                return Ok(0);
            }
            self.read += len as u64;
            self.first.extend(buffer[..len].iter().take(SAMPLE_BYTES - self.first.len()));
            self.last.extend_from_slice(&buffer[len.saturating_sub(SAMPLE_BYTES)..len]);
            self.last.drain(..self.last.len().saturating_sub(SAMPLE_BYTES));
            let Flags { waits, was_replaced, behind, is_over } = &*self.flags;
            if len > 0 || !waits.load(SeqCst) || was_replaced.load(SeqCst) || is_over.load(SeqCst) {
                return Ok(len);
            }
            behind.lock().take();
            std::thread::sleep(POLL);
            // A writer goes on in the old file until it is told of the new one.
            let own = node(&self.file.metadata()?);
            was_replaced.store(self.path.metadata().is_ok_and(|named| named.len() > 0 && node(&named) != own), SeqCst);
        }
    }
}

/// Opening one waits for its writer, so that is left to the thread that reads.
pub(super) struct NamedPipe(pub PathBuf, pub Option<File>);

impl Read for NamedPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let file = self.1.take().map_or_else(|| File::open(&self.0), Ok)?;
        self.1.insert(file).read(buffer)
    }
}
