//! Snapshots, from which a writer recovers without replaying the whole log.
//!
//! A snapshot is the engine's state just after a spill, with the list of its runs. A writer stores it under a random
//! number, and then appends the commit that names that number. A snapshot that the log does not name counts for
//! nothing, since its writer lost the race for that version or the store was rolled back.
//!
//! A writer that meets another's snapshot in the log goes on from that snapshot. So each snapshot builds on the runs of
//! the one before, and a run that neither of the last two names can be deleted.

use std::collections::BTreeSet;

use retide_store::Record;
use serde_bytes::{ByteBuf, Bytes};
use xxhash_rust::xxh3::xxh3_128;

use crate::block_store::BlockStore;
use crate::commit::CommitHeader;
use crate::format::v1::keys::{self, Image};
use crate::format::v2::runs::{RunId, RunInfo};
use crate::format::v2::snapshots::{PART_BYTES, SnapshotCopy, SnapshotHead};
use crate::spill::RunStore;
use crate::{Error, Result, Table};

/// How many times a backup, a verification or an erasure starts, if writers keep deleting the snapshot that it reads.
pub(crate) const MAX_STARTS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SnapshotId {
    pub version: u64,
    /// `None` for a snapshot of format 1, which holds its events itself, and which the log does not name.
    pub random: Option<u64>,
}

pub(crate) struct Snapshot {
    pub id: SnapshotId,
    pub header: CommitHeader,
    pub engine: Vec<u8>,
    pub runs: Vec<RunInfo>,
}

impl Snapshot {
    /// The parts of one copy in format 2, and then its head.
    pub fn blocks(&self, random: u64, copy: SnapshotCopy, store: &BlockStore) -> impl Iterator<Item = Record> {
        let version = self.id.version;
        let parts = (0..).zip(self.engine.chunks(PART_BYTES));
        let parts = parts.map(move |(number, part)| {
            store.block_v2(copy.part_letter(), &[version, random, number], &Bytes::new(part))
        });
        let head =
            SnapshotHead { random, length: self.engine.len(), digest: xxh3_128(&self.engine), runs: self.runs.clone() };
        parts.chain([store.block_v2(copy.head_letter(), &[!version, random], &head)])
    }
}

fn format_1_image(copy: SnapshotCopy) -> Image {
    match copy {
        SnapshotCopy::Main => Image::Engine,
        SnapshotCopy::Spare => Image::Spare,
    }
}

impl Table {
    /// The snapshots that have a head and a stored checkpoint, newest first. The log may not name them all.
    pub(crate) async fn snapshot_ids(&self) -> Result<Vec<SnapshotId>> {
        let store = &self.0.block_store;
        let mut ids = Vec::new();
        let mut heads = store.all(SnapshotCopy::Main.head_letter());
        loop {
            let page = store.next_page(&mut heads, 100).await?;
            for (key, _) in &page {
                ids.push(SnapshotId { version: !keys::number(key, 0), random: Some(keys::number(key, 1)) });
            }
            if page.len() < 100 {
                break;
            }
        }
        // The final rows, rejects and receipts up to a snapshot are in the blocks of its checkpoint, so those must be
        // stored. Only a table that is being restored has a snapshot and no checkpoint that the log could give.
        let last_checkpoint = store.last_checkpoint().await?;
        if ids.iter().any(|id| id.version > last_checkpoint)
            && (last_checkpoint > 0 || self.info().await?.earliest_cursor() == 0)
        {
            ids.retain(|id| id.version <= last_checkpoint);
        }
        ids.extend(
            store.versions(Image::Engine).await?.into_iter().map(|version| SnapshotId { version, random: None }),
        );
        ids.sort_unstable_by(|a, b| b.cmp(a));
        Ok(ids)
    }

    /// The error for a read that has started [`MAX_STARTS`] times.
    pub(crate) fn too_busy(&self) -> Error {
        let cause =
            format!("table {:?} is written so fast that each snapshot was replaced while it was read", self.name());
        Error::new("unavailable", format!("{cause}; try again when it is quieter"))
    }

    /// Whether a writer has deleted this snapshot, and so perhaps its runs, since it was read.
    pub(crate) async fn is_replaced(&self, id: Option<SnapshotId>) -> Result<bool> {
        let Some(id) = id else { return Ok(false) };
        Ok(!self.snapshot_ids().await?.contains(&id))
    }

    /// The runs that the head of a snapshot lists now. `None` if it has no intact head of format 2.
    pub(crate) async fn listed_runs(&self, id: SnapshotId) -> Result<Option<Vec<RunInfo>>> {
        let Some(random) = id.random else { return Ok(None) };
        let letter = SnapshotCopy::Main.head_letter();
        let head = self.0.block_store.get_if_intact::<SnapshotHead>(letter, &[!id.version, random]).await?;
        Ok(head.map(|head| head.runs))
    }

    /// The header of the commit that names a snapshot of format 2. `None` if the log has no such commit.
    async fn naming_header(&self, version: u64, random: u64) -> Result<Option<CommitHeader>> {
        match self.commits(version.saturating_sub(1), version).next_entry().await {
            Ok(entry) => Ok(entry
                .map(|(_, opened)| opened.commit)
                .filter(|commit| commit.snapshot == Some(random))
                .map(|commit| commit.header)),
            Err(error) if error.code() == "trimmed" => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// The version of the newest snapshot, whether or not it is intact.
    pub(crate) async fn newest_snapshot(&self) -> Result<Option<u64>> {
        for SnapshotId { version, random } in self.snapshot_ids().await? {
            let Some(random) = random else { return Ok(Some(version)) };
            if self.naming_header(version, random).await?.is_some() {
                return Ok(Some(version));
            }
        }
        Ok(None)
    }

    /// The version and the runs of the newest snapshot, without its engine. `None` if it has no runs that can be used.
    pub(crate) async fn newest_runs(&self) -> Result<Option<(u64, Vec<RunInfo>)>> {
        for id in self.snapshot_ids().await? {
            let Some(random) = id.random else { break };
            if self.naming_header(id.version, random).await?.is_some() {
                let are_usable = |runs: &Vec<RunInfo>| {
                    runs.iter().all(RunInfo::is_plausible) && self.0.run_store.known_fault(runs).is_none()
                };
                return Ok(self.listed_runs(id).await?.filter(are_usable).map(|runs| (id.version, runs)));
            }
        }
        Ok(None)
    }

    /// Reads one copy of a snapshot, but not its runs. `None` if it is damaged or gone, or the log does not name it.
    pub(crate) async fn snapshot(&self, id: SnapshotId, copy: SnapshotCopy) -> Result<Option<Snapshot>> {
        let store = &self.0.block_store;
        let SnapshotId { version, random: Some(random) } = id else {
            let image = store.image(format_1_image(copy), id.version).await?;
            return Ok(image.map(|image| Snapshot { id, header: image.header, engine: image.bytes, runs: Vec::new() }));
        };
        let head = store.get_if_intact::<SnapshotHead>(copy.head_letter(), &[!version, random]).await?;
        let Some(head) = head.filter(|head| head.random == random && head.runs.iter().all(RunInfo::is_plausible))
        else {
            return Ok(None);
        };
        let Some(header) = self.naming_header(version, random).await? else { return Ok(None) };
        let mut engine = Vec::new();
        for number in 0..head.length.div_ceil(PART_BYTES) as u64 {
            match store.get_if_intact::<ByteBuf>(copy.part_letter(), &[version, random, number]).await? {
                Some(part) => engine.extend_from_slice(&part),
                None => return Ok(None),
            }
        }
        Ok((xxh3_128(&engine) == head.digest).then_some(Snapshot { id, header, engine, runs: head.runs }))
    }

    /// Stores one copy of a snapshot whose runs are stored.
    pub(crate) async fn put_snapshot(&self, snapshot: &Snapshot, copy: SnapshotCopy) -> Result<()> {
        let store = &self.0.block_store;
        let Some(random) = snapshot.id.random else {
            return store.put_image(format_1_image(copy), &snapshot.header, &snapshot.engine).await;
        };
        for block in snapshot.blocks(random, copy, store) {
            store.put(&[block]).await?;
        }
        Ok(())
    }

    /// Deletes the head of a snapshot of format 1, so that nothing reads it.
    pub(crate) async fn forget_format_1_snapshot(&self, version: u64) -> Result<()> {
        let (store, letter) = (&self.0.block_store, Image::Engine.head_letter());
        Ok(store.records.delete(&store.key(letter, &[!version]), Some(&store.key_after(letter, &[!version]))).await?)
    }
}

/// Deletes the snapshots before the version `oldest_kept`, and then the runs from before it that are not among `kept`.
pub(crate) async fn delete_old(runs: RunStore, oldest_kept: u64, kept: BTreeSet<RunId>) -> Result<()> {
    let store = &runs.blocks;
    for copy in SnapshotCopy::BOTH {
        let image = format_1_image(copy);
        for (head, part) in [(copy.head_letter(), copy.part_letter()), (image.head_letter(), image.part_letter())] {
            let heads = (store.key_after(head, &[!oldest_kept]), store.key_after(head, &[]));
            for (from, until) in [heads, (store.key(part, &[]), store.key(part, &[oldest_kept]))] {
                // A read is cheaper than a synced write that deletes nothing.
                if !store.records.scan(&from, Some(&until), 1).await?.is_empty() {
                    store.records.delete(&from, Some(&until)).await?;
                }
            }
        }
    }
    runs.delete_old(oldest_kept, &kept).await
}
