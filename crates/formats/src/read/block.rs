//! Reads a plain file by position, so that several threads can fetch its blocks at once.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A block starts this early, so that it also holds the record that the block before it ended in.
const OVERLAP: u64 = 4096;

/// A file, and how far it has been read.
pub(super) struct Positioned {
    pub file: Arc<File>,
    pub position: u64,
    pub bytes_read: Arc<AtomicU64>,
}

/// A block that is likely to be needed.
pub struct Claim {
    file: Arc<File>,
    from: u64,
    len: usize,
}

/// A buffer to read into, which may hold what is needed already.
#[derive(Default)]
pub struct Block {
    pub(super) buffer: Vec<u8>,
    holds: Option<Claim>,
}

impl From<Vec<u8>> for Block {
    fn from(buffer: Vec<u8>) -> Self {
        Self { buffer, holds: None }
    }
}

#[cfg(unix)]
fn read_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<usize> {
    std::os::unix::fs::FileExt::read_at(file, buffer, position)
}

#[cfg(windows)]
fn read_at(file: &File, buffer: &mut [u8], position: u64) -> io::Result<usize> {
    std::os::windows::fs::FileExt::seek_read(file, buffer, position)
}

#[cfg(not(any(unix, windows)))]
fn read_at(_: &File, _: &mut [u8], _: u64) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Claim {
    /// Reads the block. If that fails, the block holds nothing, and the reader gets the error when it reads there.
    pub fn fetch(self, mut buffer: Vec<u8>) -> Block {
        buffer.resize(buffer.len().max(self.len), 0);
        let read = read_at(&self.file, &mut buffer[..self.len], self.from);
        Block { buffer, holds: read.ok().map(|len| Self { len, ..self }) }
    }
}

impl Positioned {
    /// Claims the block that comes after `ahead` others of this size. `None` if the `carried` bytes of an unfinished
    /// record are more than a block overlaps the one before it.
    pub fn claim(&self, ahead: u64, size: usize, carried: usize) -> Option<Claim> {
        let start = self.position + ahead * size as u64;
        let from = start.saturating_sub(OVERLAP);
        (carried as u64 <= OVERLAP).then(|| Claim {
            file: Arc::clone(&self.file),
            from,
            len: (start - from) as usize + size,
        })
    }

    /// Where `block` has the last `carried` bytes that were read, followed by new ones. `None` if it does not.
    pub fn continuation(&self, block: &Block, carried: usize) -> Option<Range<usize>> {
        let held = block.holds.as_ref().filter(|held| Arc::ptr_eq(&held.file, &self.file))?;
        let new_from = usize::try_from(self.position.checked_sub(held.from)?).ok().filter(|at| *at < held.len)?;
        Some(new_from.checked_sub(carried)?..held.len)
    }

    pub fn advance(&mut self, bytes: usize) {
        self.position += bytes as u64;
        self.bytes_read.fetch_add(bytes as u64, Ordering::Relaxed);
    }
}

impl Read for Positioned {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        read_at(&self.file, buffer, self.position).inspect(|read| self.advance(*read))
    }
}
