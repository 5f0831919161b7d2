//! The overflows of large entries. In a backup, an overflow's blocks come just before its entry.

use super::file::{FrameReader, FrameWriter};
use crate::format::OpenedEntry;
use crate::format::v1::Frame;
use crate::format::v2::OVERFLOW;
use crate::{Result, Table};

/// Whether a block's key, without the topic's id, is that of a part of an overflow.
pub(super) fn is_overflow(key: &[u8]) -> bool {
    key.first() == Some(&OVERFLOW)
}

impl Table {
    pub(super) async fn back_up_overflow(&self, entry: &OpenedEntry, file: &mut FrameWriter) -> Result<()> {
        let Some((overflow, _)) = entry.overflow else { return Ok(()) };
        for number in 0..overflow.parts {
            let ((key, value), _) = self.overflow_part(entry.commit.header.version, overflow.id, number).await?;
            file.write(Frame::Block(key[size_of::<u64>()..].to_vec().into(), value.into()))?;
        }
        Ok(())
    }

    pub(super) async fn restore_overflows(&self, mut file: FrameReader) -> Result<()> {
        let store = &self.0.block_store;
        loop {
            match file.next()? {
                Frame::Block(key, value) if is_overflow(&key) => {
                    store.put(&[([&store.topic_id.to_be_bytes(), &key[..]].concat(), value.into_vec())]).await?;
                }
                Frame::End { .. } => return Ok(()),
                _ => {}
            }
        }
    }
}
