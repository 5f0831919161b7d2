//! A table in one file, which any backend can take back.

mod file;
mod overflow;

use std::path::Path;

use file::{FrameReader, FrameWriter};
use retide_store::Record;
use retide_store::log::Topic;

use crate::block_store::{BlockStore, KeyRange};
use crate::catalog::Catalog;
use crate::format::envelope::{self, Fault};
use crate::format::v1::Frame;
use crate::format::v1::keys::{BY_END, BY_KEY, DEFINITION, Image, METADATA, REJECTS, RESTORING};
use crate::format::v2::adjustments::ADJUSTMENTS;
use crate::format::v2::snapshots::SnapshotCopy;
use crate::snapshot::{MAX_STARTS, Snapshot};
use crate::spill::{DAMAGED_RUN, as_damage};
use crate::table::end_restoring;
use crate::writer::{Rewrite, State};
use crate::{Error, Keep, Result, Store, Table, busy};

/// A restore appends entries once it has this many bytes of them, or this many.
const APPEND_BYTES: usize = 8 << 20;
const APPEND_ENTRIES: usize = 5000;
/// How many empty entries it appends at a time, and how many blocks it puts.
const APPEND_PLACEHOLDERS: u64 = 50_000;
const PUT_BLOCKS: usize = 256;

impl Table {
    /// Writes the table, its archived history included, to a file that appears whole or not at all.
    /// Others may go on writing. It gives the last version in the file.
    pub async fn backup(&self, path: impl AsRef<Path>) -> Result<u64> {
        for _ in 0..MAX_STARTS {
            let floor = self.info().await?.earliest_cursor();
            // Everything else can be rebuilt from a whole log.
            let snapshot = if floor > 0 { Some(self.earliest_snapshot(floor).await?) } else { None };
            match self.back_up_from(floor, snapshot.as_ref(), path.as_ref()).await {
                // A writer has deleted that snapshot's runs, so the backup starts again from a later one.
                Err(error) if error.code() == DAMAGED_RUN && self.is_replaced(snapshot.map(|old| old.id)).await? => {}
                result => return result.map_err(as_damage),
            }
        }
        Err(self.too_busy())
    }

    /// The oldest intact snapshot from which the log that is left goes on.
    async fn earliest_snapshot(&self, floor: u64) -> Result<Snapshot> {
        for id in self.snapshot_ids().await?.into_iter().rev().filter(|id| id.version > floor) {
            if let Some((snapshot, _)) = State::load(self, id).await? {
                return Ok(snapshot);
            }
        }
        Err(Fault::Damaged.of("each snapshot that a backup could use", &self.trimmed(floor).to_string()))
    }

    async fn back_up_from(&self, floor: u64, snapshot: Option<&Snapshot>, path: &Path) -> Result<u64> {
        let mut file = FrameWriter::create(path)?;
        file.write(Frame::Head { name: self.name().into(), definition: self.0.compiled.definition.clone(), floor })?;
        if let Some(snapshot) = snapshot {
            for letter in [ADJUSTMENTS, BY_END, BY_KEY, METADATA, REJECTS] {
                self.back_up_range(self.0.block_store.all(letter), &mut file).await?;
            }
            self.back_up_snapshot(snapshot, &mut file).await?;
        }
        let mut last = self.version().await?;
        let mut commits = self.commits(floor, last);
        while let Some((entry, opened)) = commits.next_entry().await? {
            // A seal speaks of this store's names. Without it, the restored table can be written to again.
            if opened.commit.is_seal() {
                last -= 1;
                break;
            }
            self.back_up_overflow(&opened, &mut file).await?;
            file.write(Frame::Entry(entry.payload.into()))?;
        }
        file.write(Frame::End { last })?;
        file.finish()?;
        Ok(last)
    }

    async fn back_up_snapshot(&self, snapshot: &Snapshot, file: &mut FrameWriter) -> Result<()> {
        let Some(random) = snapshot.id.random else {
            return file.write(Frame::Snapshot((&snapshot.header).into(), snapshot.engine.clone().into()));
        };
        // The newest runs are the smallest, and the first to be merged and deleted.
        for run in snapshot.runs.iter().rev() {
            self.back_up_range(self.0.run_store.keys_of(run.id), file).await?;
            // A run that is whole now was whole while it was copied.
            self.0.run_store.check(run).await?;
        }
        for copy in SnapshotCopy::BOTH {
            for block in snapshot.blocks(random, copy, &self.0.block_store) {
                self.back_up_block(block, file)?;
            }
        }
        Ok(())
    }

    fn back_up_block(&self, block: Record, file: &mut FrameWriter) -> Result<()> {
        let store = &self.0.block_store;
        // Opening it keeps a damaged block out of the backup.
        store.open::<()>(&block)?;
        let (key, value) = block;
        file.write(Frame::Block(key[size_of_val(&store.topic_id)..].to_vec().into(), value.into()))
    }

    async fn back_up_range(&self, mut range: KeyRange, file: &mut FrameWriter) -> Result<()> {
        let store = &self.0.block_store;
        loop {
            let page = store.next_page(&mut range, 64).await?;
            if page.is_empty() {
                return Ok(());
            }
            for block in page {
                self.back_up_block(block, file)?;
            }
        }
    }

    /// Makes a table from a backup, under its old name or another. The whole file is checked first.
    /// After a crash or an error, the same call goes on.
    pub async fn restore(store: &Store, path: impl AsRef<Path>, name: Option<&str>) -> Result<Self> {
        let path = path.as_ref();
        let last = busy(true, || FrameReader::open(path)?.check())?;
        let mut file = FrameReader::open(path)?;
        let Frame::Head { name: old_name, definition, floor } = file.next()? else {
            return Err(file.error(Fault::Damaged));
        };
        let name = name.unwrap_or(&old_name);
        let topic = Catalog::load(store).await?.topic_for_new_table(name)?;
        let records = store.records(topic.name());
        // The marker tells an unfinished restore of this very backup from any other table of the name.
        let marker = envelope::encode(&(definition.uid, floor, last));
        let restored_through = match topic.info().await? {
            None => {
                records.put(&[(RESTORING, &marker)]).await?;
                0
            }
            Some(info) if records.get(RESTORING).await?.as_ref() == Some(&marker) => info.last_seq,
            Some(_) => {
                let message = format!("table {name:?} exists; drop it, or restore under another name");
                return Err(Error::new("exists", message));
            }
        };
        restore_log(&topic, file, floor, restored_through).await?;

        let topic_id = topic.info().await?.unwrap_or_default().id;
        let table = Self::new(store, &topic, BlockStore { records, topic_id, table: name.into() }, definition)?;
        table.restore_blocks(FrameReader::open(path)?).await?;
        table.restore_overflows(FrameReader::open(path)?).await?;
        table.rewrite_blocks(Rewrite::All).await?;
        if let Some(parent) = &table.job().from_table {
            crate::children::list(store, parent, name).await?;
        }
        end_restoring(&table.0.block_store.records).await?;
        Ok(table)
    }

    /// Stores the blocks and the snapshot that stand in for trimmed history, if the backup has them.
    async fn restore_blocks(&self, mut file: FrameReader) -> Result<()> {
        let store = &self.0.block_store;
        let mut blocks = Vec::new();
        loop {
            match file.next()? {
                Frame::Head { .. } => {}
                Frame::Block(key, value) if key.first() != Some(&DEFINITION) => {
                    blocks.push(([&store.topic_id.to_be_bytes(), &key[..]].concat(), value.into_vec()));
                    if blocks.len() >= PUT_BLOCKS {
                        store.put(&blocks).await?;
                        blocks.clear();
                    }
                }
                Frame::Snapshot(header, bytes) => {
                    let header = header.into();
                    store.put(&blocks).await?;
                    store.put_image(Image::Spare, &header, &bytes).await?;
                    return store.put_image(Image::Engine, &header, &bytes).await;
                }
                _ => return store.put(&blocks).await,
            }
        }
    }
}

/// Appends empty entries for the trimmed versions through `floor`, since a topic always starts at 1. The caller must
/// trim them afterwards. It takes the topic's last version as `last`, and returns the new one.
pub(crate) async fn append_placeholders(topic: &Topic, mut last: u64, floor: u64) -> Result<u64> {
    while last < floor {
        let placeholders = vec![b""; (floor - last).min(APPEND_PLACEHOLDERS) as usize];
        last = topic.append_after(last, &placeholders).await?;
    }
    Ok(last)
}

/// Appends the backup's entries that come after the version `last`, which the topic has already.
async fn restore_log(topic: &Topic, mut file: FrameReader, floor: u64, mut last: u64) -> Result<()> {
    last = append_placeholders(topic, last, floor).await?;
    let mut version = floor;
    let mut entries = Vec::new();
    let mut bytes = 0;
    let mut has_ended = false;
    while !has_ended {
        match file.next()? {
            Frame::Entry(entry) => {
                version += 1;
                if version > last {
                    bytes += entry.len();
                    entries.push(entry.into_vec());
                }
            }
            Frame::End { .. } => has_ended = true,
            Frame::Head { .. } | Frame::Block(..) | Frame::Snapshot(..) => {}
        }
        if has_ended || bytes >= APPEND_BYTES || entries.len() >= APPEND_ENTRIES {
            last = topic.append_after(last, &entries).await?;
            entries.clear();
            bytes = 0;
        }
    }
    topic.trim(Keep::After(floor)).await?;
    Ok(())
}
