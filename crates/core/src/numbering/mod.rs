//! Gives ids small numbers, and each a home in one shard, on the threads that parse.
//!
//! Where tombstones never expire, the index of ids outgrows every cache, and looking in it is half of the
//! engine's work. But an id's number then never changes and never shows, so any thread can look it
//! up, in any order. The engine keeps what it knows of each id in a plain array.
//!
//! From its lowest bits up, a number is the shard, the part of the index, and a count within the two.

mod index;

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use index::NumberIndex;

use crate::Error;
use crate::batch::{Batch, Op};
use crate::digest::Digest;
use crate::edit::MAX_SLOTS;

/// The index is split into this many parts. Each has its own lock, so that threads seldom wait.
const PARTS: usize = 8;
/// How many searches ahead the index is prefetched.
const AHEAD: usize = 24;
/// The number for a retraction of an id that was never put. No put ever gets it.
const UNKNOWN: u32 = 0;

struct Part {
    index: NumberIndex,
    /// For each shard, its ids by their count.
    digests: Vec<Vec<Digest>>,
}

/// The numbers of all ids so far.
pub struct IdNumbering {
    parts: [Mutex<Part>; PARTS],
    seed: u64,
    shard_bits: u32,
    /// With revisions, a retraction that comes before its put leaves a tombstone, which needs a number.
    numbers_retractions: bool,
    /// The bits of an `f64`: about how much of the input has been read, or 0 if that is unknown.
    share_read: AtomicU64,
}

impl Part {
    #[inline(always)]
    fn find_or_add(&mut self, digest: Digest, hash: u64, shard_bits: u32, new: Option<u32>) -> Option<u32> {
        let shard = |number: u32| number as usize & (self.digests.len() - 1);
        let is_it = |number| self.digests[shard(number)][(number >> shard_bits) as usize / PARTS] == digest;
        self.index.find_or_add(hash, is_it, new)
    }
}

impl IdNumbering {
    pub(crate) fn new(seed: u64, shard_bits: u32, numbers_retractions: bool) -> Self {
        let part = |nth| {
            // The counts start at 1, to leave room for `UNKNOWN`.
            let digests = vec![vec![Digest::default()]; 1 << shard_bits];
            Mutex::new(Part { index: NumberIndex::new(PARTS + nth), digests })
        };
        Self { parts: std::array::from_fn(part), seed, shard_bits, numbers_retractions, share_read: AtomicU64::new(0) }
    }

    /// Says how much of the input has been read. The index then needs fewer steps to grow to its last size.
    pub fn set_progress(&self, bytes_read: u64, total_bytes: u64) {
        let share = bytes_read as f64 / total_bytes.max(1) as f64;
        self.share_read.store(share.to_bits(), Ordering::Relaxed);
    }

    /// Replaces each id of a newly filled batch with its number. An id's home is with the key of a put to it, so a
    /// retraction of one that is not yet known is left for [`Self::finish`].
    pub fn assign(&self, batch: &mut Batch) {
        let mut searches: [Vec<(u64, u32)>; PARTS] = std::array::from_fn(|_| Vec::with_capacity(batch.len() / 6));
        for (digest, index) in batch.digests.iter().zip(0..) {
            let hash = digest.hash(self.seed);
            searches[hash as usize % PARTS].push((hash, index));
        }
        let mut left: Vec<usize> = (0..PARTS).collect();
        while !left.is_empty() {
            // A part that no other thread holds goes first.
            let free = left.iter().enumerate().find_map(|(at, &nth)| Some((at, self.parts[nth].try_lock().ok()?)));
            let (at, mut part) = free.unwrap_or_else(|| (0, self.lock(left[0])));
            let nth = left.swap_remove(at);
            self.assign_in(&mut part, nth, &searches[nth], batch);
        }
    }

    fn lock(&self, nth: usize) -> MutexGuard<'_, Part> {
        self.parts[nth].lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn assign_in(&self, part: &mut Part, nth: usize, searches: &[(u64, u32)], batch: &mut Batch) {
        let last_shard = part.digests.len() - 1;
        part.index.reserve(searches.len(), f64::from_bits(self.share_read.load(Ordering::Relaxed)));
        for &(hash, _) in searches.iter().take(AHEAD) {
            part.index.prefetch(hash);
        }
        for (at, &(hash, index)) in searches.iter().enumerate() {
            if let Some(&(ahead, _)) = searches.get(at + AHEAD) {
                part.index.prefetch(ahead);
            }
            let digest = batch.digests[index as usize];
            let record = &batch.records[index as usize];
            let shard = record.route() & last_shard;
            let is_put = record.op == Op::Put;
            let next = ((part.digests[shard].len() * PARTS + nth) as u64) << self.shard_bits | shard as u64;
            let may_add = (is_put | self.numbers_retractions) & (next < MAX_SLOTS);
            let number = match part.find_or_add(digest, hash, self.shard_bits, may_add.then_some(next as u32)) {
                Some(number) => number,
                None if may_add => {
                    part.digests[shard].push(digest);
                    next as u32
                }
                None => {
                    batch.unnumbered.push(index);
                    continue;
                }
            };
            batch.crosses_shards |= is_put & (number as usize & last_shard != shard);
            batch.digests[index as usize] = Digest::numbered(number);
        }
    }

    /// Numbers the rest of a batch, once all batches before it have been assigned.
    pub fn finish(&self, batch: &mut Batch) -> Result<(), Error> {
        for index in batch.unnumbered.drain(..).map(|index| index as usize) {
            if batch.records[index].op == Op::Put || self.numbers_retractions {
                let remedy =
                    if self.shard_bits == 0 { "pass --remember" } else { "pass --remember, or fewer --threads" };
                return Err(Error::new("capacity", format!("there are too many ids to remember them all; {remedy}")));
            }
            let digest = batch.digests[index];
            let hash = digest.hash(self.seed);
            let mut part = self.lock(hash as usize % PARTS);
            batch.digests[index] =
                Digest::numbered(part.find_or_add(digest, hash, self.shard_bits, None).unwrap_or(UNKNOWN));
        }
        Ok(())
    }
}
