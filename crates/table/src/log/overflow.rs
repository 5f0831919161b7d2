//! Appends entries, and keeps the bodies that are too large for them in blocks beside the log.
//!
//! An overflow is stored before its entry, so a writer that crashes or loses the race leaves an orphan. Each write of
//! parts therefore also stores a marker. Once the version is in the log, anyone can settle the marker: the parts are
//! deleted unless the entry names them, and then the marker is.

use retide_store::Record;
use serde_bytes::{ByteBuf, Bytes};

use crate::commit::Commit;
use crate::format::envelope::{self, Fault, Kind};
use crate::format::v1::keys;
use crate::format::v2::{OVERFLOW, UNSETTLED_OVERFLOW};
use crate::format::{self, OpenedEntry, OverflowingBody, SealedEntry};
use crate::{Error, Result, Table};

/// How many parts are stored in one write.
const PARTS_PER_WRITE: usize = 4;

impl Table {
    /// Appends an entry after the version before it. It fails with `conflict` if another writer was first.
    pub(crate) async fn append(&self, entry: SealedEntry) -> Result<()> {
        if let Some(body) = &entry.overflow {
            self.put_overflow(entry.version, body).await?;
        }
        let appended = self.0.topic.append_after(entry.version - 1, &[entry.bytes]).await;
        appended.map(drop).map_err(|error| self.log_error(error))
    }

    async fn put_overflow(&self, version: u64, body: &OverflowingBody) -> Result<()> {
        let store = &self.0.block_store;
        let mut number = 0;
        for some in body.bytes.chunks(body.part_bytes * PARTS_PER_WRITE) {
            let mut blocks = vec![store.block_v2(UNSETTLED_OVERFLOW, &[version, body.id], &())];
            for part in some.chunks(body.part_bytes) {
                blocks.push(store.block_v2(OVERFLOW, &[version, body.id, number], &Bytes::new(part)));
                number += 1;
            }
            store.records.put(&blocks).await?;
        }
        Ok(())
    }

    /// The commit of an entry, with its overflow if it has one.
    pub(crate) async fn whole_commit(&self, opened: OpenedEntry) -> Result<Commit> {
        let OpenedEntry { mut commit, overflow, .. } = opened;
        let Some((overflow, digest)) = overflow else { return Ok(commit) };
        let version = commit.header.version;
        let mut body = Vec::new();
        for number in 0..overflow.parts {
            let (_, part) = self.overflow_part(version, overflow.id, number).await?;
            body.extend_from_slice(&part);
        }
        format::fill_body(&mut commit, &body, digest).map_err(|_| self.malformed(version))?;
        Ok(commit)
    }

    /// One part of an overflow, as its block and as its content.
    pub(crate) async fn overflow_part(&self, version: u64, id: u64, number: u64) -> Result<(Record, ByteBuf)> {
        let store = &self.0.block_store;
        let key = store.key(OVERFLOW, &[version, id, number]);
        let Some(value) = store.records.get(&key).await? else { return Err(self.missing_overflow(version).await) };
        let content = envelope::open(Kind::Block, &value).map_err(|fault| self.entry_fault(version, fault))?;
        Ok(((key, value), content))
    }

    /// The error for a part that is not there. It may have been trimmed or dropped since its entry was read.
    async fn missing_overflow(&self, version: u64) -> Error {
        match self.info().await {
            Ok(info) if version <= info.earliest_cursor() => self.trimmed(info.earliest_cursor()),
            Ok(_) => self.entry_fault(version, Fault::Damaged),
            Err(error) => error,
        }
    }

    /// Deletes the orphans among the overflows of versions through `last`, which must be in the log.
    pub(crate) async fn settle_overflows(&self, last: u64) -> Result<()> {
        let store = &self.0.block_store;
        let mut markers = store.all(UNSETTLED_OVERFLOW);
        markers.until = store.key_after(UNSETTLED_OVERFLOW, &[last]);
        loop {
            let page = store.next_page(&mut markers, 100).await?;
            if page.is_empty() {
                return Ok(());
            }
            for (key, _) in page {
                let (version, id) = (keys::number(&key, 0), keys::number(&key, 1));
                let is_named = match self.entry_at(version).await {
                    Ok(entry) => entry.overflow.is_some_and(|(overflow, _)| overflow.id == id),
                    Err(error) if error.code() == "trimmed" => false,
                    Err(error) => return Err(error),
                };
                if !is_named {
                    let until = store.key_after(OVERFLOW, &[version, id]);
                    store.records.delete(&store.key(OVERFLOW, &[version, id]), Some(&until)).await?;
                }
                store.records.delete(&key, Some(&store.key_after(UNSETTLED_OVERFLOW, &[version, id]))).await?;
            }
        }
    }

    /// Deletes orphans, and the overflows of trimmed entries. Those of archived entries stay, as they are still read.
    pub(crate) async fn collect_overflows(&self) -> Result<()> {
        let store = &self.0.block_store;
        let info = self.info().await?;
        let until = store.key_after(OVERFLOW, &[info.earliest_cursor()]);
        store.records.delete(&store.key(OVERFLOW, &[]), Some(&until)).await?;
        self.settle_overflows(info.last_seq).await
    }
}
