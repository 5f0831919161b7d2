//! The blocks beside a table's log: final rows, rejects, metadata and snapshots, as ordered records in the store.

use retide_store::{Record, Records};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::{ByteBuf, Bytes};

use crate::commit::{CommitHeader, Metadata, MetadataKey};
use crate::format::envelope::{self, Fault, Kind, Versioned};
use crate::format::v1::keys::{self, DEFINITION, IMAGE_PART_BYTES, Image, METADATA};
use crate::format::v1::{self, Definition};
use crate::format::v2::ImageHead;
use crate::log::Digest;
use crate::{Error, Result};

/// One write to the store has about this many bytes at most, and at most this many records.
const PUT_BYTES: usize = 16 << 20;
const PUT_RECORDS: usize = 10_000;

#[derive(Clone)]
pub(crate) struct BlockStore {
    pub records: Records,
    pub topic_id: u64,
    /// The table's name, for messages.
    pub table: String,
}

/// The keys that a scan has yet to read.
pub(crate) struct KeyRange {
    pub from: Vec<u8>,
    pub until: Vec<u8>,
}

/// An image that was read whole.
pub(crate) struct LoadedImage {
    pub header: CommitHeader,
    pub bytes: Vec<u8>,
    pub is_format_1: bool,
}

impl BlockStore {
    pub fn key(&self, letter: u8, numbers: &[u64]) -> Vec<u8> {
        keys::key(self.topic_id, letter, numbers)
    }

    /// A key that comes after every key that starts with this letter and these numbers.
    pub fn key_after(&self, letter: u8, numbers: &[u64]) -> Vec<u8> {
        [self.key(letter, numbers), vec![0xff; 41]].concat()
    }

    /// The keys of all blocks of one kind.
    pub fn all(&self, letter: u8) -> KeyRange {
        KeyRange { from: self.key(letter, &[]), until: self.key_after(letter, &[]) }
    }

    /// A block, ready to be put.
    pub fn block(&self, letter: u8, numbers: &[u64], value: &impl Serialize) -> Record {
        (self.key(letter, numbers), envelope::seal(Kind::Block, value))
    }

    /// A block of format 2, which an older release refuses to read.
    pub fn block_v2(&self, letter: u8, numbers: &[u64], value: &impl Serialize) -> Record {
        (self.key(letter, numbers), envelope::seal_v2(Kind::Block, value))
    }

    pub fn open<T: DeserializeOwned>(&self, (key, value): &Record) -> Result<T> {
        envelope::open(Kind::Block, value).map_err(|fault| self.error(fault, key))
    }

    /// The error for a block that cannot be opened.
    pub fn error(&self, fault: Fault, key: &[u8]) -> Error {
        let what = format!("block {} of table {:?}", keys::describe(key), self.table);
        fault.of(what, "retide table verify --repair rebuilds it from the log")
    }

    /// Stores blocks, in as many writes as that takes. So it is not atomic.
    pub async fn put(&self, blocks: &[Record]) -> Result<()> {
        let mut start = 0;
        let mut bytes = 0;
        for (index, (_, value)) in blocks.iter().enumerate() {
            bytes += value.len();
            let end = index + 1;
            if bytes >= PUT_BYTES || end - start == PUT_RECORDS || end == blocks.len() {
                self.records.put(&blocks[start..end]).await?;
                start = end;
                bytes = 0;
            }
        }
        Ok(())
    }

    pub async fn put_definition(&self, definition: &Definition) -> Result<()> {
        self.put(&[self.block(DEFINITION, &[], definition)]).await
    }

    /// Reads the first blocks of `range`, and moves its start past them. At the end there are none.
    pub async fn next_page(&self, range: &mut KeyRange, limit: usize) -> Result<Vec<Record>> {
        let page = self.records.scan(&range.from, Some(&range.until), limit).await?;
        if let Some((last, _)) = page.last() {
            range.from = [last, &[0][..]].concat();
        }
        Ok(page)
    }

    /// The versions that have a stored image of this kind, newest first.
    pub async fn versions(&self, image: Image) -> Result<Vec<u64>> {
        let heads = self.next_page(&mut self.all(image.head_letter()), 100).await?;
        Ok(heads.iter().map(|(key, _)| !keys::number(key, 0)).collect())
    }

    /// The version of the newest checkpoint whose blocks are all stored, or 0 if there is none.
    pub async fn last_checkpoint(&self) -> Result<u64> {
        Ok(self.versions(Image::Rows).await?.first().copied().unwrap_or(0))
    }

    /// Stores an image, and deletes all but the newest two. Its head is written last, so one with a head is whole.
    pub async fn put_image(&self, image: Image, header: &CommitHeader, bytes: &[u8]) -> Result<()> {
        let (head, part) = (image.head_letter(), image.part_letter());
        let mut number = 0;
        for some in bytes.chunks(PUT_BYTES) {
            let mut blocks = Vec::new();
            for content in some.chunks(IMAGE_PART_BYTES) {
                blocks.push(self.block(part, &[header.version, number], &Bytes::new(content)));
                number += 1;
            }
            self.put(&blocks).await?;
        }
        let value =
            ImageHead { header: header.into(), length: bytes.len(), digest: header.digest.map(|digest| digest.0) };
        self.put(&[self.block_v2(head, &[!header.version], &value)]).await?;
        if let [_, oldest_kept, _, ..] = self.versions(image).await?[..] {
            self.records.delete(&self.key_after(head, &[!oldest_kept]), Some(&self.key_after(head, &[]))).await?;
            self.records.delete(&self.key(part, &[]), Some(&self.key(part, &[oldest_kept]))).await?;
        }
        Ok(())
    }

    /// Reads an image. `None` if it is damaged, or has been replaced meanwhile.
    pub async fn image(&self, image: Image, version: u64) -> Result<Option<LoadedImage>> {
        let (head, is_format_1) = match self.image_head(image, version).await? {
            Some(Versioned::V1(v1::ImageHead { header, length })) => (ImageHead { header, length, digest: None }, true),
            Some(Versioned::V2(head)) => (head, false),
            None => return Ok(None),
        };
        let Some(bytes) = self.image_parts(image, version, 0, head.length).await? else { return Ok(None) };
        let is_of_version = head.header.version == version;
        let header = CommitHeader { digest: head.digest.map(Digest), ..head.header.into() };
        Ok(is_of_version.then_some(LoadedImage { header, bytes, is_format_1 }))
    }

    /// Reads `length` bytes from the parts of an image, from the part `first` on. `None` if they are damaged or gone.
    pub async fn image_parts(&self, image: Image, version: u64, first: u64, length: usize) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        for number in (first..).take(length.div_ceil(IMAGE_PART_BYTES)) {
            let Some(part) = self.get_if_intact::<ByteBuf>(image.part_letter(), &[version, number]).await? else {
                return Ok(None);
            };
            bytes.extend_from_slice(&part);
        }
        Ok((bytes.len() == length).then_some(bytes))
    }

    /// Reads the head of an image, in either format. `None` if it is missing or damaged.
    async fn image_head(&self, image: Image, version: u64) -> Result<Option<Versioned<v1::ImageHead, ImageHead>>> {
        let key = self.key(image.head_letter(), &[!version]);
        let Some(value) = self.records.get(&key).await? else { return Ok(None) };
        match envelope::open_versioned(Kind::Block, &value) {
            Ok(head) => Ok(Some(head)),
            Err(Fault::Damaged) => {
                tracing::warn!(error = %self.error(Fault::Damaged, &key), "a damaged block was passed over");
                Ok(None)
            }
            Err(newer) => Err(self.error(newer, &key)),
        }
    }

    /// Reads a block that the caller can do without. `None` if it is missing or damaged.
    pub async fn get_if_intact<T: DeserializeOwned>(&self, letter: u8, numbers: &[u64]) -> Result<Option<T>> {
        let key = self.key(letter, numbers);
        let Some(value) = self.records.get(&key).await? else { return Ok(None) };
        match self.open(&(key, value)) {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.code() == "damaged" => {
                tracing::warn!(%error, "a damaged block was passed over");
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// The newest metadata under `key` that is no newer than `version`.
    pub async fn metadata(&self, key: &MetadataKey, version: u64) -> Result<Option<Metadata>> {
        let numbers = keys::metadata_numbers(key, version);
        let mut range = KeyRange { from: self.key(METADATA, &numbers), until: self.key_after(METADATA, &numbers[..2]) };
        let Some(block) = self.next_page(&mut range, 1).await?.pop() else { return Ok(None) };
        Ok(Some(Metadata { version: !keys::number(&block.0, 2), value: self.open::<ByteBuf>(&block)?.into_vec() }))
    }

    /// Deletes all the blocks.
    pub async fn clear(&self) -> Result<()> {
        Ok(self.records.delete(&self.topic_id.to_be_bytes(), Some(&self.key(0xff, &[]))).await?)
    }
}
