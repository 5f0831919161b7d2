//! Reads the entries of a run in order. A missing block is an error, and is never taken for missing entries.

use std::collections::VecDeque;
use std::ops::Range;

use retide_store::Record;
use serde_bytes::Bytes;

use super::store::RunStore;
use crate::Result;
use crate::block_store::KeyRange;
use crate::format::v1::take;
use crate::format::v2::runs::{Bound, LAST_BOUND, RunId, Section, StoredKey, bound_of};

/// The first read asks for one block, since most searches need no more. Each later one asks for more, up to this many.
const MAX_PAGE_BLOCKS: usize = 128;

pub(super) struct Cursor<'a> {
    store: &'a RunStore,
    pub run: RunId,
    pub section: Section,
    from: Bound,
    unread: KeyRange,
    page: VecDeque<Record>,
    page_blocks: usize,
    /// The number and the bound of the last block that was read.
    last_block: Option<(u64, Bound)>,
    /// The entries of that block, and where the next one starts.
    entries: Vec<u8>,
    offset: usize,
    key: Vec<u8>,
    value: Range<usize>,
}

impl<'a> Cursor<'a> {
    /// A cursor that is before the first block that could hold an entry at `from`.
    pub fn new(store: &'a RunStore, run: RunId, section: Section, from: Bound) -> Self {
        Self {
            store,
            run,
            section,
            from,
            unread: store.section_from(run, section, from),
            page: VecDeque::new(),
            page_blocks: 1,
            last_block: None,
            entries: Vec::new(),
            offset: 0,
            key: Vec::new(),
            value: 0..0,
        }
    }

    /// Gives a new cursor the first block that it would read, if that is among these sorted ones.
    pub fn start_among(&mut self, blocks: &[Record]) {
        if let Some(block) = blocks.get(blocks.partition_point(|(key, _)| *key < self.unread.from)) {
            self.unread.from = [&block.0, &[0][..]].concat();
            self.page.push_back(block.clone());
        }
    }

    /// A cursor at the first entry at or after `from`, if there is one.
    pub async fn seek(store: &'a RunStore, run: RunId, section: Section, from: Bound) -> Result<Option<Self>> {
        let mut cursor = Self::new(store, run, section, from);
        while cursor.advance().await? {
            if bound_of(&cursor.key) >= from {
                return Ok(Some(cursor));
            }
        }
        Ok(None)
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn value(&self) -> &[u8] {
        &self.entries[self.value.clone()]
    }

    /// Whether the block that it has read is the one that would hold an entry at this later bound.
    pub fn block_reaches(&self, bound: Bound) -> bool {
        self.last_block.is_some_and(|(_, last)| bound <= last)
    }

    /// Moves to the next entry, and says whether there is one.
    pub async fn advance(&mut self) -> Result<bool> {
        while !self.advance_in_block()? {
            if !self.read_block().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Moves to the next entry of the block that it has read, and says whether there is one.
    #[inline]
    pub fn advance_in_block(&mut self) -> Result<bool> {
        let mut rest = &self.entries[self.offset..];
        if rest.is_empty() {
            return Ok(false);
        }
        let key = take::<StoredKey<'_>>(&mut rest).filter(|key| key.shared <= self.key.len());
        let value = if self.section == Section::Ids { take(&mut rest) } else { Some(Bytes::new(&[])) };
        let (Some(key), Some(value)) = (key, value) else {
            return Err(self.store.inconsistent(self.run, "an entry is malformed"));
        };
        self.key.truncate(key.shared);
        self.key.extend_from_slice(key.rest_of_key);
        self.offset = self.entries.len() - rest.len();
        self.value = self.offset - value.len()..self.offset;
        Ok(true)
    }

    /// Moves on within its block to the first entry at or after `key`, and says whether that has this very key.
    pub fn seek_in_block(&mut self, key: &[u8]) -> Result<bool> {
        while self.key.as_slice() < key && self.advance_in_block()? {}
        Ok(self.key == key)
    }

    /// Reads the next block, with those in which it continues. It returns false after the section's last.
    pub async fn read_block(&mut self) -> Result<bool> {
        if self.block_reaches(LAST_BOUND) {
            return Ok(false);
        }
        self.entries.clear();
        self.key.clear();
        self.offset = 0;
        loop {
            let record = self.next_record().await?;
            let ([.., high, middle, low, number], block) = self.store.open(self.run, &record)?;
            let follows_on = match self.last_block {
                Some((last_number, _)) => number == last_number + 1,
                None => number == 0 || block.previous < self.from,
            };
            if !follows_on {
                return Err(self.store.missing(self.run, &record.0));
            }
            self.last_block = Some((number, [high, middle, low]));
            self.entries.extend_from_slice(block.content);
            if !block.continues {
                return Ok(true);
            }
        }
    }

    async fn next_record(&mut self) -> Result<Record> {
        if self.page.is_empty() {
            self.page = self.store.blocks.next_page(&mut self.unread, self.page_blocks).await?.into();
            self.page_blocks = (self.page_blocks * 4).min(MAX_PAGE_BLOCKS);
        }
        self.page.pop_front().ok_or_else(|| self.store.missing(self.run, &self.unread.from))
    }
}

/// Reads some sections of several runs as one sorted list.
pub(super) struct MergedCursors<'a> {
    /// The cursors that have not ended, oldest run first.
    cursors: Vec<Cursor<'a>>,
    /// The indexes of those that are at the least key.
    least: Vec<usize>,
}

impl<'a> MergedCursors<'a> {
    /// Starts at the first entry at or after `from`. The runs come oldest first.
    pub async fn seek(store: &'a RunStore, runs: &[RunId], sections: &[Section], from: Bound) -> Result<Self> {
        let mut seeks = Vec::new();
        for run in runs {
            seeks.extend(sections.iter().map(|section| Cursor::seek(store, *run, *section, from)));
        }
        let cursors = futures_util::future::try_join_all(seeks).await?.into_iter().flatten().collect();
        let mut merged = Self { cursors, least: Vec::new() };
        merged.find_least();
        Ok(merged)
    }

    fn find_least(&mut self) {
        self.least.clear();
        // Keys start with a hash, so their first 16 bytes settle most comparisons.
        let mut least = (u128::MAX, None);
        for (index, cursor) in self.cursors.iter().enumerate() {
            let start = cursor.key.first_chunk().map_or(0, |start| u128::from_be_bytes(*start));
            let order =
                start.cmp(&least.0).then_with(|| least.1.map_or(std::cmp::Ordering::Less, |key| cursor.key().cmp(key)));
            if order.is_lt() {
                least = (start, Some(cursor.key()));
                self.least.clear();
            }
            if order.is_le() {
                self.least.push(index);
            }
        }
    }

    /// The cursor of the newest run that has the least key. `None` at the end.
    pub fn newest(&self) -> Option<&Cursor<'a>> {
        self.least.last().map(|index| &self.cursors[*index])
    }

    /// Moves past the least key as far as it can without a read, and says whether that was all the way.
    fn advance_in_blocks(&mut self) -> Result<bool> {
        while let Some(&index) = self.least.last() {
            if !self.cursors[index].advance_in_block()? {
                return Ok(false);
            }
            self.least.pop();
        }
        self.find_least();
        Ok(true)
    }

    /// Moves each cursor on to its next wanted entry, or else to the last entry of the block that it has read.
    pub fn skip_in_blocks(&mut self, is_wanted: impl Fn(&[u8]) -> bool) -> Result<()> {
        for cursor in &mut self.cursors {
            while !is_wanted(cursor.key()) && cursor.advance_in_block()? {}
        }
        self.find_least();
        Ok(())
    }

    /// Moves past the least key.
    pub async fn advance(&mut self) -> Result<()> {
        while !self.advance_in_blocks()? {
            if let Some(index) = self.least.pop()
                && !self.cursors[index].advance().await?
            {
                self.cursors.remove(index);
            }
        }
        Ok(())
    }
}
