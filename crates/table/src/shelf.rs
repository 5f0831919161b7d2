//! The records beside a table's log. Each key is the topic's id, a letter, and numbers in big-endian.

use retide_core::{Key, Time};
use retide_store::{Record, Records};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_bytes::{ByteBuf, Bytes};
use xxhash_rust::xxh3::xxh3_64;

use crate::Result;
use crate::commit::{NoteKey, Standing};
use crate::envelope::{self, Fault, Kind};

pub(crate) const DEFINITION: u8 = b'd';
/// Final rows, by the end of the last in the block, and again by the hash of their keys.
pub(crate) const BY_END: u8 = b'f';
pub(crate) const BY_KEY: u8 = b'k';
pub(crate) const NOTES: u8 = b'n';
pub(crate) const REJECTS: u8 = b'r';

const BUCKETS: u64 = 1024;
const PART_BYTES: usize = 4 << 20;
const PUT_BYTES: usize = 16 << 20;
const PUT_RECORDS: usize = 10_000;

/// Something large that is stored in parts, of which the newest two are kept.
#[derive(Clone, Copy)]
pub(crate) enum Image {
    /// The live rows. It is written last in a checkpoint, so it vouches for the blocks.
    Rows = b'l' as isize,
    Engine = b's' as isize,
    /// A copy of the engine's, once the log before it is trimmed.
    Spare = b't' as isize,
}

#[derive(Clone)]
pub(crate) struct Shelf {
    pub records: Records,
    pub topic_id: u64,
    pub table: String,
}

pub(crate) fn sortable(time: Time) -> u64 {
    time as u64 ^ 1 << 63
}

pub(crate) fn bucket(key: &Key) -> u64 {
    xxh3_64(retide_core::internal::encoded_bytes(key)) % BUCKETS
}

pub(crate) fn halves(note: &NoteKey) -> [u64; 2] {
    let bits = u128::from_be_bytes(*note);
    [(bits >> 64) as u64, bits as u64]
}

/// The `nth` number of a key.
pub(crate) fn number(key: &[u8], nth: usize) -> u64 {
    key.get(9 + 8 * nth..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

impl Shelf {
    pub fn key(&self, letter: u8, numbers: &[u64]) -> Vec<u8> {
        let numbers = numbers.iter().flat_map(|number| number.to_be_bytes());
        self.topic_id.to_be_bytes().into_iter().chain([letter]).chain(numbers).collect()
    }

    /// Past every key that starts with these.
    pub fn key_after(&self, letter: u8, numbers: &[u64]) -> Vec<u8> {
        [self.key(letter, numbers), vec![0xff; 41]].concat()
    }

    pub fn block(&self, letter: u8, numbers: &[u64], value: &impl Serialize) -> Record {
        (self.key(letter, numbers), envelope::seal(Kind::Block, value))
    }

    pub fn open<T: DeserializeOwned>(&self, (key, value): &Record) -> Result<T> {
        envelope::open(Kind::Block, value).map_err(|fault| self.fault(fault, key))
    }

    pub fn fault(&self, fault: Fault, key: &[u8]) -> crate::Error {
        let numbers: String =
            (0..key.len().saturating_sub(9) / 8).map(|nth| format!(".{:x}", number(key, nth))).collect();
        let what = format!(
            "block {}{numbers} of table {:?}",
            key.get(8).map_or('?', |letter| char::from(*letter)),
            self.table
        );
        fault.of(what, "retide table verify --repair rebuilds it from the log")
    }

    /// It is not atomic.
    pub async fn put(&self, mut records: &[Record]) -> Result<()> {
        while !records.is_empty() {
            let mut bytes = 0;
            let count = records.iter().take(PUT_RECORDS).take_while(|(_, value)| {
                bytes += value.len();
                bytes - value.len() < PUT_BYTES
            });
            let (some, rest) = records.split_at(count.count());
            self.records.put(some).await?;
            records = rest;
        }
        Ok(())
    }

    /// The next page from the key `from`, which moves past it.
    pub async fn page(&self, from: &mut Vec<u8>, to: &[u8], limit: usize) -> Result<Vec<Record>> {
        let page = self.records.scan(from, Some(to), limit).await?;
        page.last().into_iter().for_each(|(last, _)| *from = [last, &[0][..]].concat());
        Ok(page)
    }

    /// The versions that have this image, newest first.
    pub async fn versions(&self, image: Image) -> Result<Vec<u64>> {
        let heads =
            self.records.scan(&self.key(image as u8, &[]), Some(&self.key_after(image as u8, &[])), 100).await?;
        Ok(heads.iter().map(|(key, _)| !number(key, 0)).collect())
    }

    /// Its parts go under the capital letter, and then its head, so an image with a head is whole.
    pub async fn put_image(&self, image: Image, standing: &Standing, bytes: &[u8]) -> Result<()> {
        let (version, parts) = (standing.version, (image as u8).to_ascii_uppercase());
        let blocks = |(first, some): (u64, &[u8])| -> Vec<_> {
            (first..)
                .zip(some.chunks(PART_BYTES))
                .map(|(nth, part)| self.block(parts, &[version, nth], &Bytes::new(part)))
                .collect()
        };
        for some in (0..).step_by(PUT_BYTES / PART_BYTES).zip(bytes.chunks(PUT_BYTES)) {
            self.put(&blocks(some)).await?;
        }
        self.put(&[self.block(image as u8, &[!version], &(standing, bytes.len()))]).await?;
        if let [_, kept, _, ..] = self.versions(image).await?[..] {
            self.records
                .delete(&self.key_after(image as u8, &[!kept]), Some(&self.key_after(image as u8, &[])))
                .await?;
            self.records.delete(&self.key(parts, &[]), Some(&self.key(parts, &[kept]))).await?;
        }
        Ok(())
    }

    /// `None` if it is damaged, or has been replaced meanwhile.
    pub async fn image(&self, image: Image, version: u64) -> Result<Option<(Standing, Vec<u8>)>> {
        let Some((standing, len)) = self.intact::<(Standing, usize)>(image as u8, &[!version]).await? else {
            return Ok(None);
        };
        let mut bytes = Vec::new();
        for nth in 0..len.div_ceil(PART_BYTES) as u64 {
            let part = self.intact::<ByteBuf>((image as u8).to_ascii_uppercase(), &[version, nth]).await?;
            let Some(part) = part else { return Ok(None) };
            bytes.extend_from_slice(&part);
        }
        Ok((bytes.len() == len && standing.version == version).then_some((standing, bytes)))
    }

    pub async fn intact<T: DeserializeOwned>(&self, letter: u8, numbers: &[u64]) -> Result<Option<T>> {
        let key = self.key(letter, numbers);
        match self.records.get(&key).await?.map(|value| self.open(&(key, value))).transpose() {
            Err(error) if error.code() == "damaged" => Ok(None),
            result => result,
        }
    }

    /// The newest note under `key` that is no newer than `version`, with its own version.
    pub async fn note(&self, key: &NoteKey, version: u64) -> Result<Option<(u64, ByteBuf)>> {
        let [high, low] = halves(key);
        let found =
            self.page(&mut self.key(NOTES, &[high, low, !version]), &self.key_after(NOTES, &[high, low]), 1).await?;
        found.first().map(|record| Ok((!number(&record.0, 2), self.open(record)?))).transpose()
    }

    pub async fn clear(&self) -> Result<()> {
        Ok(self.records.delete(&self.topic_id.to_be_bytes(), Some(&self.key(0xff, &[]))).await?)
    }
}
