//! A file that is held open, so that it can be read to its end whatever becomes of its name.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

/// How much of a file's start is read again to notice that the file was overwritten.
const HEAD_BYTES: usize = 4096;

/// What stays the same when a file is renamed: its device and inode.
#[cfg(unix)]
fn inode(metadata: &Metadata) -> Option<[u64; 2]> {
    use std::os::unix::fs::MetadataExt;
    Some([metadata.dev(), metadata.ino()])
}

/// What stays the same when a file is renamed: here, the time of its creation, if the system keeps that.
#[cfg(not(unix))]
fn inode(metadata: &Metadata) -> Option<[u64; 2]> {
    let created = metadata.created().ok()?.duration_since(UNIX_EPOCH).ok()?;
    Some([created.as_secs(), created.subsec_nanos().into()])
}

/// What the file system's metadata says of a file at one moment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Look {
    pub inode: Option<[u64; 2]>,
    /// In nanoseconds since 1970. `None` if the system does not keep it.
    pub created: Option<u64>,
    pub length: u64,
    pub modified: u64,
}

impl Look {
    pub fn of(metadata: &Metadata) -> Self {
        let nanoseconds =
            |time: io::Result<SystemTime>| Some(time.ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos() as u64);
        Self {
            inode: inode(metadata),
            created: nanoseconds(metadata.created()),
            length: metadata.len(),
            modified: nanoseconds(metadata.modified()).unwrap_or(0),
        }
    }

    /// Whether both are of one file. A new file is often given the inode of one that has just been deleted.
    pub fn is_same_file(self, other: Self) -> bool {
        self.inode.is_some() && self.inode == other.inode && self.created == other.created
    }
}

/// One content of an open file. It only grows: a file that is truncated or overwritten has another content.
pub(crate) struct OpenFile {
    file: Arc<Mutex<File>>,
    /// The path that it was opened by, without symbolic links.
    pub real_path: PathBuf,
    pub inode: Option<[u64; 2]>,
    seen: Mutex<Seen>,
    is_overwritten: AtomicBool,
    is_superseded: AtomicBool,
}

/// What has been seen of a content.
#[derive(Default)]
struct Seen {
    head: Vec<u8>,
    length: u64,
}

impl OpenFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let inode = inode(&file.metadata()?);
        Self::new(Arc::new(Mutex::new(file)), super::real_path(path), inode)
    }

    /// The content that has overwritten this one.
    pub fn next_content(&self) -> io::Result<Self> {
        Self::new(Arc::clone(&self.file), self.real_path.clone(), self.inode)
    }

    fn new(file: Arc<Mutex<File>>, real_path: PathBuf, inode: Option<[u64; 2]>) -> io::Result<Self> {
        let opened = Self {
            file,
            real_path,
            inode,
            seen: Mutex::default(),
            is_overwritten: AtomicBool::new(false),
            is_superseded: AtomicBool::new(false),
        };
        opened.is_intact()?;
        Ok(opened)
    }

    pub fn look(&self) -> io::Result<Look> {
        Ok(Look::of(&self.file.lock().metadata()?))
    }

    pub fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        let mut file = self.file.lock();
        file.seek(SeekFrom::Start(offset))?;
        file.read(buffer)
    }

    /// Checks that the file has not shrunk, and still starts as it did.
    pub fn is_intact(&self) -> io::Result<bool> {
        let mut seen = self.seen.lock();
        let length = self.look()?.length;
        let mut head = vec![0; HEAD_BYTES];
        let head_length = self.read_at(0, &mut head)?;
        head.truncate(head_length);
        if length < seen.length || !head.starts_with(&seen.head) {
            self.set_overwritten();
        }
        if self.is_overwritten() {
            return Ok(false);
        }
        *seen = Seen { head, length };
        Ok(true)
    }

    /// The first bytes of this content. They are kept after it is overwritten.
    pub fn head(&self) -> Vec<u8> {
        self.seen.lock().head.clone()
    }

    pub fn has_more_than_head(&self) -> bool {
        self.seen.lock().length > HEAD_BYTES as u64
    }

    pub fn set_overwritten(&self) {
        self.is_overwritten.store(true, SeqCst);
    }

    pub fn is_overwritten(&self) -> bool {
        self.is_overwritten.load(SeqCst)
    }

    pub fn set_superseded(&self) {
        self.is_superseded.store(true, SeqCst);
    }

    /// Whether its path leads to another file or another content now.
    pub fn is_superseded(&self) -> bool {
        self.is_superseded.load(SeqCst)
    }
}
