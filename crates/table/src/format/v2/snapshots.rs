//! Snapshots. Each is stored before the commit that names it, as some parts and then a head.

use serde::{Deserialize, Serialize};

use super::runs::RunInfo;

/// The size of each part but the last.
pub(crate) const PART_BYTES: usize = 4 << 20;

/// A snapshot may be stored twice. Both copies share its runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SnapshotCopy {
    Main = b'p' as isize,
    /// It is made before the log that could rebuild the snapshot is trimmed.
    Spare = b'q' as isize,
}

impl SnapshotCopy {
    pub const BOTH: [Self; 2] = [Self::Main, Self::Spare];

    /// The numbers in the key of a head are the inverted version, and the snapshot's random number.
    pub fn head_letter(self) -> u8 {
        self as u8
    }

    /// The numbers in the key of a part are the version, the snapshot's random number, and the part's number.
    pub fn part_letter(self) -> u8 {
        self.head_letter().to_ascii_uppercase()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SnapshotHead {
    /// The snapshot's random number.
    pub random: u64,
    /// The length and the XXH3-128 of all the parts together, which are the engine's state.
    pub length: usize,
    pub digest: u128,
    /// Its runs, oldest first.
    pub runs: Vec<RunInfo>,
}
