//! Copies the part of a trimmed table that cannot be replayed, which is all through its earliest snapshot.
//!
//! The commits before that snapshot are only ever read. What was trimmed has left final rows, adjustments, rejects and
//! receipts in blocks, and events in the snapshot and its runs. The subject is taken out of each of those as it stands.

use std::collections::HashSet;

use retide_core::Key;
use retide_store::Record;
use retide_store::log::Topic;
use serde_bytes::{ByteBuf, Bytes};

use super::scrub::{Effects, Scrubber};
use crate::backup::append_placeholders;
use crate::block_store::BlockStore;
use crate::checkpoint::{RowBlockReader, adjustment_blocks, row_blocks};
use crate::commit::Commit;
use crate::events::hash_of;
use crate::format::v1::keys::{self, BY_END, BY_KEY, METADATA, REJECTS};
use crate::format::v1::{self, encode_row};
use crate::format::v2::adjustments::StoredAdjustments;
use crate::format::v2::{Packed, encode_deltas};
use crate::format::{self, envelope};
use crate::log::{Digest, WaitingEntries};
use crate::replay::Notify;
use crate::snapshot::Snapshot;
use crate::spill::KeyHash;
use crate::writer::{Copier, State};
use crate::{Keep, Notice, Reject, Result, Table, busy, random};

const PAGE_BLOCKS: usize = 64;

struct TrimmedCopy<'a> {
    old: &'a Table,
    new: &'a Table,
    scrubber: &'a mut Scrubber,
    /// The last version that was trimmed, and that of the snapshot.
    floor: u64,
    version: u64,
    /// The other keys that have a row or an adjustment.
    staying: HashSet<KeyHash>,
    erased_final_rows: u64,
}

/// The numbers in the key of a block.
fn numbers_of(block: &Record, count: usize) -> Vec<u64> {
    (0..count).map(|nth| keys::number(&block.0, nth)).collect()
}

impl TrimmedCopy<'_> {
    /// Appends the commits before the snapshot's own, and returns that one.
    async fn copy_commits(&mut self, notify: Notify<'_>) -> Result<Commit> {
        let tuning = &self.old.0.compiled.tuning;
        // A bookmark of the last trimmed version must not pass for one of the copy, which has other rows.
        let mut previous = Some(Digest::of(&random().to_le_bytes()));
        let mut waiting = WaitingEntries::default();
        let mut commits = self.old.commits(self.floor, self.version);
        let mut bytes = 0;
        loop {
            let mut commit = commits.next().await?.ok_or_else(|| self.old.rolled_back(self.version))?;
            bytes += commit.header.entry_bytes as u64;
            notify(Notice::progress(commit.header.summary.read(), bytes, None));
            let (results, _) = busy(commit.header.entry_bytes > 1 << 16, || {
                self.scrubber.scrub(&mut commit, Effects::Unknown)?;
                self.scrubber.results_for_others(&commit)
            })?;
            commit.deltas = Packed::new(encode_deltas(&results.deltas), tuning.min_packed_bytes);
            commit.adjustments = commit.adjustments.and_then(|stored| {
                StoredAdjustments::new(&results.adjustments, stored.watermark_before, tuning.min_packed_bytes)
            });
            commit.previous = previous;
            if commit.header.version == self.version {
                return waiting.append_to(self.new).await.map(|()| commit);
            }
            commit.snapshot = None;
            commit.is_checkpoint = false;
            let entry = format::seal_entry(&mut commit, None, tuning.max_entry_bytes);
            previous = commit.header.digest;
            if waiting.can_take(&entry) {
                waiting.push(entry);
            } else {
                waiting.append_to(self.new).await?;
                self.new.append(entry).await?;
            }
        }
    }

    /// Stores what `scrub` makes of each of the old table's blocks of one kind.
    async fn copy_blocks(
        &mut self,
        letter: u8,
        mut scrub: impl FnMut(&mut Self, &Record) -> Result<Vec<Record>> + Send,
    ) -> Result<()> {
        let store = &self.old.0.block_store;
        let mut range = store.all(letter);
        loop {
            let page = store.next_page(&mut range, PAGE_BLOCKS).await?;
            if page.is_empty() {
                return Ok(());
            }
            let mut blocks = Vec::new();
            for block in &page {
                blocks.append(&mut scrub(self, block)?);
            }
            self.new.0.block_store.put(&blocks).await?;
        }
    }

    /// Copies the blocks of final rows of one kind, without the subject's rows. The last three numbers of a block's key
    /// are its last end, its version and its own number.
    async fn copy_final_rows(&mut self, letter: u8, numbers_in_key: usize) -> Result<()> {
        let mut reader = RowBlockReader::default();
        let mut first_numbers = None;
        let scrub = move |copy: &mut Self, block: &Record| {
            let numbers = numbers_of(block, numbers_in_key);
            if numbers[numbers_in_key - 2] > copy.version {
                return Ok(Vec::new());
            }
            // A huge row goes on through several blocks.
            first_numbers.get_or_insert(numbers);
            let rows = reader.read(&copy.old.0.block_store, block)?;
            let Some(numbers) = first_numbers.take_if(|_| reader.is_between_rows()) else { return Ok(Vec::new()) };
            let mut bytes = Vec::new();
            for row in rows {
                if !copy.scrubber.subject.owns_key(&row.key) {
                    copy.staying.insert(hash_of(&row.key));
                    encode_row(&row, &mut bytes);
                } else if letter == BY_END {
                    copy.erased_final_rows += 1;
                }
            }
            let (place, first) = numbers.split_at(numbers_in_key - 1);
            Ok(row_blocks(&copy.new.0.block_store, letter, place, first[0], &bytes))
        };
        self.copy_blocks(letter, scrub).await
    }

    async fn copy_adjustments(&mut self) -> Result<()> {
        let store = &self.new.0.block_store;
        let min_packed_bytes = self.old.0.compiled.tuning.min_packed_bytes;
        let mut bookings = self.old.bookings(0, self.version).await?;
        let mut blocks = Vec::new();
        while let Some(mut booking) = bookings.next().await? {
            self.scrubber.drop_own(&mut booking.deltas);
            let rows = booking.deltas.iter().flat_map(|delta| delta.before.iter().chain(&delta.after));
            self.staying.extend(rows.map(|row| hash_of(&row.key)));
            if let Some(stored) = StoredAdjustments::new(&booking.deltas, booking.watermark_before, min_packed_bytes) {
                blocks.extend(adjustment_blocks(store, booking.version, &envelope::encode(&stored)));
            }
            if blocks.len() >= PAGE_BLOCKS {
                store.put(&std::mem::take(&mut blocks)).await?;
            }
        }
        store.put(&blocks).await
    }

    /// Takes the subject out of a block of rejects. The commits must be copied first, since that decides which of their
    /// rejects are erased.
    fn scrub_rejects(&mut self, block: &Record) -> Result<Vec<Record>> {
        let numbers = numbers_of(block, 2);
        if numbers[0] > self.version {
            return Ok(Vec::new());
        }
        let Scrubber { subject, rejects: erased, .. } = &mut *self.scrubber;
        let mut kept: Vec<v1::Reject> = Vec::new();
        for mut reject in self.old.0.block_store.open::<Vec<v1::Reject>>(block)?.into_iter().map(Reject::from) {
            if reject.version <= self.floor && subject.owns_lone_reject(&reject) {
                erased.insert(&reject);
            } else if reject.version <= self.floor || !erased.contains(&reject) {
                subject.redact(&mut reject);
                kept.push((&reject).into());
            }
        }
        Ok(vec![self.new.0.block_store.block(REJECTS, &numbers, &kept)])
    }

    /// Takes the erased rejects out of a block that holds a receipt. The rejects must be copied first.
    fn scrub_metadata(&mut self, block: &Record) -> Result<Vec<Record>> {
        let numbers = numbers_of(block, 3);
        if !numbers[2] > self.version {
            return Ok(Vec::new());
        }
        let mut value = self.old.0.block_store.open::<ByteBuf>(block)?.into_vec();
        self.scrubber.rejects.scrub_receipt(&mut value, &self.scrubber.subject);
        Ok(vec![self.new.0.block_store.block(METADATA, &numbers, &Bytes::new(&value))])
    }

    async fn copy_snapshot(&mut self, mut snapshot: Snapshot, base: &State) -> Result<Snapshot> {
        let Scrubber { subject, tainted, .. } = &mut *self.scrubber;
        let is_erased = |key: &Key| subject.owns_key(key);
        let rename = |source: &str| subject.source_name(source).to_owned();
        snapshot.engine = busy(true, || base.engine.snapshot_without(&is_erased, &rename))?;
        if !snapshot.runs.is_empty() {
            let mut staying = std::mem::take(&mut self.staying);
            busy(true, || base.engine.each_key(|key| staying.extend((!is_erased(key)).then(|| hash_of(key)))));
            let (from, to) = (&self.old.0.run_store, &self.new.0.run_store);
            let (run, erased_ids) = from.copy_without(&snapshot.runs, to, self.version, &is_erased, staying).await?;
            snapshot.runs = vec![run];
            tainted.extend(erased_ids);
        }
        Ok(snapshot)
    }
}

impl Table {
    /// Copies the table into `topic`, through the version of `base`, which has just been restored from a snapshot.
    pub(super) async fn copy_through_snapshot(
        &self,
        base: &State,
        topic: &Topic,
        scrubber: &mut Scrubber,
        notify: Notify<'_>,
    ) -> Result<Copier> {
        let store = &self.0.store;
        let floor = self.info().await?.earliest_cursor();
        let version = base.header.version;
        let loaded = match base.base() {
            Some(id) if version > floor => State::load(self, id).await?,
            _ => None,
        };
        let (snapshot, _) = loaded.ok_or_else(|| self.trimmed(floor))?;

        append_placeholders(topic, 0, floor).await?;
        let topic_id = topic.info().await?.unwrap_or_default().id;
        let blocks = BlockStore { records: store.records(topic.name()), topic_id, table: self.name_of_successor() };
        blocks.put_definition(&self.0.compiled.definition).await?;
        let new = Self::new(store, topic, blocks, self.0.compiled.definition.clone())?;

        let staying = HashSet::new();
        let mut copy = TrimmedCopy { old: self, new: &new, scrubber, floor, version, staying, erased_final_rows: 0 };
        copy.copy_final_rows(BY_END, 3).await?;
        copy.copy_final_rows(BY_KEY, 4).await?;
        copy.copy_adjustments().await?;
        // This comes early, since writers soon delete the runs, and since it taints the ids of the events in them.
        let snapshot = copy.copy_snapshot(snapshot, base).await?;
        let mut commit = copy.copy_commits(notify).await?;
        copy.copy_blocks(REJECTS, TrimmedCopy::scrub_rejects).await?;
        copy.copy_blocks(METADATA, TrimmedCopy::scrub_metadata).await?;
        commit.header.final_rows = commit.header.final_rows.saturating_sub(copy.erased_final_rows);
        let copier = Copier::from_snapshot(new, commit, snapshot).await?;
        topic.trim(Keep::After(floor)).await?;
        Ok(copier)
    }
}
