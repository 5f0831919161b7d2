//! The live rows of a checkpoint: how they are cut into blocks, and read again with later deltas applied.
//!
//! A directory says which ends and keys each block has. So a page, or the rows of one key, need only a few blocks.

use std::collections::{BTreeMap, VecDeque};

use retide_core::{Delta, Key, Phase, Row, Time};
use retide_store::Record;
use serde_bytes::Bytes;

use crate::block_store::BlockStore;
use crate::commit::{CommitHeader, by_end};
use crate::format::envelope;
use crate::format::v1::keys::{IMAGE_PART_BYTES, Image};
use crate::format::v1::{decode_rows, encode_row};
use crate::format::v2::live_rows::{FIRST_ROW_PART, LiveBlock};
use crate::read::key_starts_with;
use crate::{Error, Query, Result};

/// The code of the error for a block that is damaged, or has been deleted. The read starts again from elsewhere.
pub(crate) const LOST_CHECKPOINT: &str = "lost-checkpoint";
/// The most rows in a page that is made of overlays alone, once no block is left.
const PAGE: usize = 10_000;

/// A row's end, key and start.
type Place = (Time, Key, Time);

fn place_of(row: &Row) -> Place {
    (row.end, row.key.clone(), row.start)
}

/// Live rows, ready to be stored.
pub(crate) struct LiveImage {
    pub blocks: Vec<Record>,
    pub directory: Vec<u8>,
}

impl LiveImage {
    pub fn new(mut rows: Vec<Row>, version: u64, store: &BlockStore, block_bytes: usize) -> Self {
        // Two writers that store the same checkpoint must write the same bytes, since their parts may mix.
        rows.sort_unstable_by(by_end);
        let mut blocks = Vec::new();
        let mut directory = Vec::new();
        let mut rest = rows.as_slice();
        while let Some(first) = rest.first() {
            let mut bytes = Vec::new();
            let mut count = 0;
            while count < rest.len() && bytes.len() < block_bytes {
                encode_row(&rest[count], &mut bytes);
                count += 1;
            }
            for part in bytes.chunks(IMAGE_PART_BYTES) {
                let numbers = [version, FIRST_ROW_PART + blocks.len() as u64];
                blocks.push(store.block_v2(Image::Rows.part_letter(), &numbers, &Bytes::new(part)));
            }
            let (within, later) = rest.split_at(count);
            let keys = || within.iter().map(|row| row.key.encoded());
            directory.push(LiveBlock {
                rows: count as u64,
                length: bytes.len(),
                first: (first.end, first.key.encoded().into(), first.start),
                last_end: within[count - 1].end,
                least_key: keys().min().unwrap_or_default().into(),
                greatest_key: keys().max().unwrap_or_default().into(),
            });
            rest = later;
        }
        Self { blocks, directory: envelope::encode(&directory) }
    }
}

/// A block that a read has yet to return.
struct UnreadBlock {
    first: Place,
    rows: u64,
    first_part: u64,
    length: usize,
    /// `None` until it is fetched.
    bytes: Option<Vec<u8>>,
}

/// What the commits after a checkpoint have made of one row.
struct Overlay {
    is_in_block: bool,
    row: Option<Row>,
}

/// The live rows that a query asks for, in order.
pub(crate) struct LiveRows {
    store: BlockStore,
    version: u64,
    query: Query,
    blocks: VecDeque<UnreadBlock>,
    overlays: BTreeMap<Place, Overlay>,
}

impl LiveRows {
    /// The wanted ones among `rows`, which are all in memory.
    pub fn new(store: &BlockStore, rows: Vec<Row>, query: Query) -> Self {
        let wanted = rows.into_iter().filter(|row| query.wants(row));
        let overlays = wanted.map(|row| (place_of(&row), Overlay { is_in_block: false, row: Some(row) })).collect();
        Self { store: store.clone(), version: 0, query, blocks: VecDeque::new(), overlays }
    }

    /// Opens the live rows of the checkpoint at a version, and returns its header too. `None` if its directory is
    /// damaged or gone.
    pub async fn open(store: &BlockStore, version: u64, query: Query) -> Result<Option<(CommitHeader, Self)>> {
        let Some(image) = store.image(Image::Rows, version).await? else { return Ok(None) };
        let rows = if image.is_format_1 {
            decode_rows(&image.bytes).map(|rows| Self::new(store, rows, query))
        } else {
            Self { version, ..Self::new(store, Vec::new(), query) }.with_directory(&image.bytes)
        };
        Ok(rows.map(|rows| (image.header, rows)))
    }

    /// Adds the blocks that may have wanted rows. `None` if the directory is malformed.
    fn with_directory(mut self, directory: &[u8]) -> Option<Self> {
        let mut first_part = FIRST_ROW_PART;
        for block in postcard::from_bytes::<Vec<LiveBlock>>(directory).ok()? {
            let LiveBlock { rows, length, first: (end, key, start), last_end, least_key, greatest_key } = block;
            let keys = least_key.as_str()..=greatest_key.as_str();
            let may_have_key =
                self.query.key.as_ref().is_none_or(|start| {
                    keys.contains(&start.encoded()) || key_starts_with(least_key.as_bytes(), start)
                });
            if may_have_key && self.query.from.is_none_or(|from| last_end > from) {
                let first = (end, Key::decode(&key)?, start);
                self.blocks.push_back(UnreadBlock { first, rows, first_part, length, bytes: None });
            }
            first_part = first_part.checked_add(length.div_ceil(IMAGE_PART_BYTES) as u64)?;
        }
        Some(self)
    }

    async fn fetch(&self, block: &UnreadBlock) -> Result<Option<Vec<u8>>> {
        self.store.image_parts(Image::Rows, self.version, block.first_part, block.length).await
    }

    /// Fetches all its blocks now, and says whether they are all intact.
    pub async fn fetch_all(&mut self) -> Result<bool> {
        for index in 0..self.blocks.len() {
            let Some(bytes) = self.fetch(&self.blocks[index]).await? else { return Ok(false) };
            self.blocks[index].bytes = Some(bytes);
        }
        Ok(true)
    }

    /// Applies the deltas of the next commit. It must have them all before it returns any row.
    pub fn apply(&mut self, deltas: Vec<Delta>) {
        for Delta { before, after } in deltas {
            if let Some(row) = before.filter(|row| self.query.wants(row)) {
                let place = place_of(&row);
                if self.overlays.remove(&place).is_none_or(|overlay| overlay.is_in_block) {
                    self.overlays.insert(place, Overlay { is_in_block: true, row: None });
                }
            }
            if let Some(row) = after.filter(|row| row.phase != Phase::Final && self.query.wants(row)) {
                let overlay = self.overlays.entry(place_of(&row)).or_insert(Overlay { is_in_block: false, row: None });
                overlay.row = Some(row);
            }
        }
    }

    /// Takes the first block, and the overlays that come before the second.
    fn pop_block(&mut self) -> Option<(UnreadBlock, BTreeMap<Place, Overlay>)> {
        let block = self.blocks.pop_front()?;
        let later = self.blocks.front().map(|next| self.overlays.split_off(&next.first)).unwrap_or_default();
        Some((block, std::mem::replace(&mut self.overlays, later)))
    }

    /// Passes over whole blocks without reading them. It returns how many rows that was, which is at most `most`.
    pub fn skip_blocks(&mut self, most: u64) -> u64 {
        let mut skipped = 0;
        while let (Some(block), Some(next)) = (self.blocks.front(), self.blocks.get(1)) {
            let Query { key, from, to, .. } = &self.query;
            let are_all_wanted = key.is_none() && to.is_none() && from.is_none_or(|from| block.first.0 > from);
            let rows = self.overlays.range(..&next.first).fold(block.rows, |rows, (_, overlay)| {
                (rows + u64::from(overlay.row.is_some())).saturating_sub(overlay.is_in_block.into())
            });
            if !are_all_wanted || skipped + rows > most {
                break;
            }
            skipped += rows;
            self.pop_block();
        }
        skipped
    }

    /// Some rows, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<Row>>> {
        while let Some((mut block, overlays)) = self.pop_block() {
            let bytes = match block.bytes.take() {
                Some(bytes) => Some(bytes),
                None => self.fetch(&block).await?,
            };
            let mut rows = bytes.as_deref().and_then(decode_rows).ok_or_else(|| self.lost())?;
            rows.retain(|row| self.query.wants(row) && (overlays.is_empty() || !overlays.contains_key(&place_of(row))));
            rows.extend(overlays.into_values().filter_map(|overlay| overlay.row));
            // These are two sorted lists, which the stable sort merges.
            rows.sort_by(by_end);
            if !rows.is_empty() {
                return Ok(Some(rows));
            }
        }
        let overlays = std::iter::from_fn(|| self.overlays.pop_first());
        let rows: Vec<_> = overlays.filter_map(|(_, overlay)| overlay.row).take(PAGE).collect();
        Ok((!rows.is_empty()).then_some(rows))
    }

    fn lost(&self) -> Error {
        let what = format!("the checkpoint of version {} of table {:?}", self.version, self.store.table);
        Error::new(LOST_CHECKPOINT, format!("{what} is damaged; retide table verify --repair rebuilds it from the log"))
    }
}
