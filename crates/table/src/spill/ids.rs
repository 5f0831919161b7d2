//! Holds the ids that an engine has spilled, until they are written as the ids section of a run.

use std::ops::Range;

use retide_core::internal::{Batch, IdDigest, SpillSink, SpilledTombstone};
use retide_core::{Decimal, Key, Time, Value};

use super::hash_sort::sort_by_hash;
use super::run_writer::RunWriter;
use crate::Result;
use crate::format::v2::runs::{ABSENT, encode_live_id, encode_tombstone};

/// How many ids' values are fetched into the processor's cache at a time.
const FETCHED_IDS: usize = 64;

#[derive(Clone)]
struct BufferedId {
    digest: u128,
    /// Where its value is in the buffer's bytes. It is empty for an absent id.
    value: Range<usize>,
}

#[derive(Default)]
pub(super) struct IdBuffer {
    bytes: Vec<u8>,
    ids: Vec<BufferedId>,
    /// For each spill, where its ids are. Those of one spill are sorted.
    spills: Vec<Range<usize>>,
}

/// A word for each of some digests, with one bit set for each. It tells quickly that most other digests are not those.
struct Sieve(Vec<u64>);

impl Sieve {
    fn of(digests: &[u128]) -> Self {
        let mut sieve = Self(vec![0; digests.len().max(1)]);
        for &digest in digests {
            let (word, bit) = sieve.place(digest);
            sieve.0[word] |= bit;
        }
        sieve
    }

    /// Sorted digests have their words in order, so a walk over them reads the sieve from start to end.
    #[inline]
    fn place(&self, digest: u128) -> (usize, u64) {
        ((((digest >> 64) * self.0.len() as u128) >> 64) as usize, 1 << (digest % 64))
    }

    #[inline]
    fn may_have(&self, digest: u128) -> bool {
        let (word, bit) = self.place(digest);
        self.0[word] & bit != 0
    }
}

/// Leaves only the last of the neighbours that have one digest, among the ids from `start` on.
fn keep_last_of_each(ids: &mut Vec<BufferedId>, start: usize) {
    let mut kept = start;
    for index in start..ids.len() {
        if ids.get(index + 1).is_none_or(|next| next.digest != ids[index].digest) {
            ids.swap(kept, index);
            kept += 1;
        }
    }
    ids.truncate(kept);
}

impl SpillSink for IdBuffer {
    fn event(
        &mut self,
        digest: IdDigest,
        revision: Option<Decimal>,
        key: &Key,
        time: Time,
        values: &[Value],
        id: &str,
    ) {
        self.push(digest, |out| encode_live_id(revision, key.encoded_bytes(), time, values, id, out));
    }

    fn tombstone(&mut self, digest: IdDigest, revision: Option<Decimal>, tombstone: SpilledTombstone) {
        self.push(digest, |out| encode_tombstone(revision, tombstone, out));
    }
}

impl IdBuffer {
    #[inline]
    fn push(&mut self, digest: IdDigest, encode: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        encode(&mut self.bytes);
        self.ids.push(BufferedId { digest: u128::from_be_bytes(digest), value: start..self.bytes.len() });
    }

    /// Adds the id of a put whose event went straight to its slice. Such a put has no revision.
    pub fn add_put(&mut self, batch: &Batch, index: usize, keeps_id_text: bool) {
        let (key, time) = (batch.encoded_key(index), batch.time(index).unwrap_or_default());
        let id = if keeps_id_text { batch.id(index) } else { "" };
        self.push(batch.id_digest(index), |out| encode_live_id(None, key, time, batch.values(index), id, out));
    }

    /// Ends a spill. The ids that were `loaded` since the one before stand for nothing, unless the engine spilled them.
    pub fn end_spill(&mut self, loaded: impl Iterator<Item = u128>) {
        self.ids.extend(loaded.map(|digest| BufferedId { digest, value: 0..0 }));
        let start = self.spills.last().map_or(0, |spill| spill.end);
        let order = |id: &BufferedId| (id.digest, id.value.end);
        sort_by_hash(&mut self.ids[start..], |id| (id.digest >> 64) as u64, |a, b| order(a).cmp(&order(b)));
        keep_last_of_each(&mut self.ids, start);
        self.spills.push(start..self.ids.len());
    }

    /// Empties it, and keeps its memory.
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.ids.clear();
        self.spills.clear();
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// About how much memory it takes. Merging its spills needs room for half its ids again.
    pub fn memory(&self) -> u64 {
        (self.bytes.len() + size_of_val(self.ids.as_slice()) / 2 * 3) as u64
    }

    /// Takes the digests that it has out of a sorted list, and returns each with its newest value.
    pub fn find(&self, digests: &mut Vec<u128>) -> Vec<(u128, &[u8])> {
        let mut newest: Vec<Option<&BufferedId>> = vec![None; digests.len()];
        let mut sieve = None;
        for spill in &self.spills {
            let ids = &self.ids[spill.clone()];
            // Walking the spill is quicker than searching it, unless the list is much the shorter.
            if digests.len() < ids.len() / 32 {
                for (digest, newest) in digests.iter().zip(&mut newest) {
                    if let Ok(index) = ids.binary_search_by_key(digest, |id| id.digest) {
                        *newest = Some(&ids[index]);
                    }
                }
                continue;
            }
            let sieve = sieve.get_or_insert_with(|| Sieve::of(digests));
            for id in ids.iter().filter(|id| sieve.may_have(id.digest)) {
                if let Ok(index) = digests.binary_search(&id.digest) {
                    newest[index] = Some(id);
                }
            }
        }
        let mut are_found = newest.iter().map(Option::is_some);
        digests.retain(|_| are_found.next() == Some(false));
        newest.into_iter().flatten().map(|id| (id.digest, self.value_of(id))).collect()
    }

    fn value_of(&self, id: &BufferedId) -> &[u8] {
        if id.value.is_empty() { ABSENT } else { &self.bytes[id.value.clone()] }
    }

    /// Merges its spills into one sorted list.
    pub fn sort(&mut self) {
        // The sort is stable, so the newest entry of an id comes last.
        self.ids.sort_by_key(|id| id.digest);
        keep_last_of_each(&mut self.ids, 0);
    }

    /// Writes the section, once it is sorted.
    pub async fn write(&self, writer: &mut RunWriter<'_>) -> Result<()> {
        for ids in self.ids.chunks(FETCHED_IDS) {
            self.write_some(ids, writer);
            if writer.is_full() {
                writer.flush().await?;
            }
        }
        Ok(())
    }

    fn write_some(&self, ids: &[BufferedId], writer: &mut RunWriter<'_>) {
        super::fetch(&self.bytes, ids.iter().map(|id| id.value.clone()));
        for id in ids {
            writer.add_id(id.digest, self.value_of(id));
        }
    }
}
