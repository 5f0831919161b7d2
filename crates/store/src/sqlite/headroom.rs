//! Stops a store from growing just before its disk is full.
//!
//! In WAL mode even a deletion is first written to the log, and the log can be reused only once the file has taken in
//! what it holds. A store that had filled its disk to the last byte could therefore never be trimmed or dropped.

use std::cell::Cell;

use super::session::File;
use crate::Result;

/// The space that is left for deletions, unless that is more than a quarter of the disk.
const RESERVE: u64 = 64 << 20;
/// With this much free, no commit gets near the reserve.
const AMPLE: u64 = 2 << 30;
/// The most pages that SQLite allows a file.
const NO_LIMIT: u64 = 0xffff_fffe;

pub(super) struct Headroom {
    path: String,
    is_limited: Cell<bool>,
}

/// The sizes of a file system, in bytes.
struct Disk {
    free: u64,
    total: u64,
}

/// `None` if the system does not tell, and the store may then grow until a write fails.
#[cfg(unix)]
fn disk_of(path: &str) -> Option<Disk> {
    let disk = rustix::fs::statvfs(path).ok().filter(|disk| disk.f_blocks > 0)?;
    Some(Disk { free: disk.f_bavail.saturating_mul(disk.f_frsize), total: disk.f_blocks.saturating_mul(disk.f_frsize) })
}

#[cfg(not(unix))]
fn disk_of(_: &str) -> Option<Disk> {
    None
}

impl Headroom {
    pub fn new(path: &str) -> Self {
        Self { path: path.into(), is_limited: Cell::new(false) }
    }

    /// The size that the file may reach, or `None` if there is no need to limit it.
    fn max_bytes(&self) -> Option<u64> {
        let disk = disk_of(&self.path).filter(|disk| disk.free < AMPLE)?;
        let usable = disk.free.saturating_sub(RESERVE.min(disk.total / 4));
        // A new page is written twice: to the log, and then to the file.
        Some(std::fs::metadata(&self.path).ok()?.len() + usable / 2)
    }

    /// Sets how far the transaction that has just begun may grow the file. Past that, it fails as on a full disk.
    pub fn limit(&self, file: &File) -> Result<()> {
        let max_bytes = self.max_bytes();
        let was_limited = self.is_limited.replace(max_bytes.is_some());
        let max_pages = match max_bytes {
            // SQLite raises a limit that is below the current size to that size, but it takes 0 for no change.
            Some(bytes) => (bytes / file.pragma("page_size")? as u64).clamp(1, NO_LIMIT),
            None if was_limited => NO_LIMIT,
            None => return Ok(()),
        };
        file.pragma(&format!("max_page_count = {max_pages}")).map(drop)
    }
}
