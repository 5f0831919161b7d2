//! Writes a run from entries in order, a few megabytes at a time.

use retide_core::Time;
use retide_store::Record;
use serde_bytes::Bytes;

use super::filter::FilterWriter;
use super::store::RunStore;
use crate::Result;
use crate::background::Background;
use crate::format::v1::append;
use crate::format::v2::history::time_of;
use crate::format::v2::runs::{Bound, LAST_BOUND, RunId, RunInfo, Section, StoredKey, block_numbers, bound_of};

/// How many blocks are stored in one write. A commit may have to wait for such a write, so it is kept short.
const BLOCKS_PER_WRITE: usize = 512;

struct SectionWriter {
    run: RunId,
    section: Section,
    /// The open block's number and entries, and the key of the last of them.
    number: u64,
    entries: Vec<u8>,
    key: Vec<u8>,
    /// The bound of the block before.
    previous: Bound,
}

impl SectionWriter {
    fn new(run: RunId, section: Section) -> Self {
        Self { run, section, number: 0, entries: Vec::new(), key: Vec::new(), previous: Bound::default() }
    }

    fn add(&mut self, key: &[u8], store: &RunStore, out: &mut Vec<Record>) {
        debug_assert!(self.key.as_slice() < key, "the entries of a run are out of order");
        let last = (self.entries.len() >= store.tuning.run_block_bytes).then(|| bound_of(&self.key));
        if let Some(last) = last.filter(|last| *last != LAST_BOUND) {
            self.close_block(last, store, out);
        }
        let shared = self.key.iter().zip(key).take_while(|(before, now)| before == now).count();
        let rest_of_key = Bytes::new(&key[shared..]);
        append(&StoredKey { shared, rest_of_key }, &mut self.entries);
        self.key.truncate(shared);
        self.key.extend_from_slice(rest_of_key);
    }

    fn close_block(&mut self, last: Bound, store: &RunStore, out: &mut Vec<Record>) {
        let mut rest = self.entries.as_slice();
        loop {
            let (part, later) = rest.split_at(rest.len().min(store.tuning.max_run_block_bytes));
            let numbers = block_numbers(self.run, self.section, last, self.number);
            out.push(store.seal(numbers, self.previous, !later.is_empty(), part));
            self.number += 1;
            self.previous = last;
            rest = later;
            if rest.is_empty() {
                break;
            }
        }
        self.entries.clear();
        self.key.clear();
    }
}

pub(super) struct RunWriter<'a> {
    store: &'a RunStore,
    info: RunInfo,
    ids: SectionWriter,
    changes: SectionWriter,
    settled_changes: SectionWriter,
    filter: FilterWriter,
    /// The blocks that are closed and not yet stored.
    closed: Vec<Record>,
    /// The write of the blocks before those.
    writing: Option<Background<()>>,
}

impl<'a> RunWriter<'a> {
    /// Begins a run of at most `max_ids` ids.
    pub fn new(store: &'a RunStore, id: RunId, max_ids: u64) -> Self {
        let filter = FilterWriter::new(store, id, max_ids);
        Self {
            store,
            info: RunInfo {
                id,
                ids: 0,
                changes: 0,
                first_time: Time::MAX,
                last_time: Time::MIN,
                whole_from: None,
                filter: filter.shape,
            },
            ids: SectionWriter::new(id, Section::Ids),
            changes: SectionWriter::new(id, Section::Changes),
            settled_changes: SectionWriter::new(id, Section::SettledChanges),
            filter,
            closed: Vec::new(),
            writing: None,
        }
    }

    pub fn add_id(&mut self, digest: u128, value: &[u8]) {
        self.ids.add(&digest.to_be_bytes(), self.store, &mut self.closed);
        append(&Bytes::new(value), &mut self.ids.entries);
        self.filter.add(digest, self.store, &mut self.closed);
        self.info.ids += 1;
    }

    pub fn add_change(&mut self, section: Section, key: &[u8]) {
        let section = if section == Section::Changes { &mut self.changes } else { &mut self.settled_changes };
        section.add(key, self.store, &mut self.closed);
        let time = time_of(bound_of(key));
        self.info.first_time = self.info.first_time.min(time);
        self.info.last_time = self.info.last_time.max(time);
        self.info.changes += 1;
    }

    /// Records that the history may lack changes to events before this time.
    pub fn mark_history_lost_before(&mut self, time: Option<Time>) {
        self.info.whole_from = self.info.whole_from.max(time);
    }

    /// Whether it is time to call [`Self::flush`].
    pub fn is_full(&self) -> bool {
        self.closed.len() >= BLOCKS_PER_WRITE
    }

    /// Starts to store the closed blocks, once those before them are stored.
    pub async fn flush(&mut self) -> Result<()> {
        self.finish_writing().await?;
        let (store, blocks) = (self.store.blocks.clone(), std::mem::take(&mut self.closed));
        self.writing = Some(Background::start(async move { store.put(&blocks).await }).await);
        Ok(())
    }

    async fn finish_writing(&mut self) -> Result<()> {
        match self.writing.take() {
            Some(writing) => writing.result().await,
            None => Ok(()),
        }
    }

    pub async fn finish(mut self) -> Result<RunInfo> {
        for section in [&mut self.ids, &mut self.changes, &mut self.settled_changes] {
            section.close_block(LAST_BOUND, self.store, &mut self.closed);
        }
        self.filter.finish(self.store, &mut self.closed);
        self.finish_writing().await?;
        self.store.blocks.put(&self.closed).await?;
        Ok(self.info)
    }
}
