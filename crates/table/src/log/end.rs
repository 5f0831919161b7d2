//! Spares a writer from reading a large entry back, only to learn that it is still the last.

use retide_store::log::TopicInfo;

use crate::Table;
use crate::commit::CommitHeader;

/// An entry up to this size is simply read again, which takes no longer than asking for the topic's state.
const SMALL_ENTRY_BYTES: usize = 8 << 10;

/// How the topic stood when a large entry was its last. Another history would have to reach the same version in the
/// same millisecond, and with the same size to the byte, to look the same.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LogEnd {
    pub version: u64,
    appended_at: i64,
    appended_bytes: u64,
}

impl LogEnd {
    pub fn of(info: &TopicInfo) -> Self {
        Self { version: info.last_seq, appended_at: info.last_created_at, appended_bytes: info.appended_bytes }
    }

    /// The end of the log, if that is the commit with this header, and its entry is large. The caller must have just
    /// written or read that entry.
    pub async fn after(table: &Table, header: &CommitHeader) -> Option<Self> {
        if header.entry_bytes <= SMALL_ENTRY_BYTES {
            return None;
        }
        let info =
            table.info().await.inspect_err(|error| tracing::debug!(%error, "the log's end is not known")).ok()?;
        (info.last_seq == header.version).then(|| Self::of(&info))
    }
}
