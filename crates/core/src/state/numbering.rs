//! Gives ids consecutive numbers, away from the engine's thread.
//!
//! Where marks never lapse, the index of ids outgrows every cache, and looking in it is half of the
//! engine's work. But an id's number then never changes and never shows, so any thread can look it
//! up, in any order. The engine keeps what it knows of each id in a plain array.

use super::id_index::IdIndex;
use super::{Digest, FAR};
use crate::batch::Batch;

/// The numbers of all ids so far.
pub struct Numbering {
    index: IdIndex,
    digests: Vec<Digest>,
    seed: u64,
}

impl Numbering {
    pub(crate) fn new(seed: u64) -> Self {
        Self { index: IdIndex::new(true), digests: Vec::new(), seed }
    }

    /// Replaces each id of a newly filled batch with its number.
    pub fn assign(&mut self, batch: &mut Batch) {
        for group in batch.digests.chunks_mut(4 * FAR) {
            // In a burst, so that the processor also looks up their pages side by side.
            group.iter().for_each(|digest| self.index.expect(digest.hash(self.seed)));
            group.iter_mut().for_each(|digest| *digest = Digest::numbered(self.number(*digest)));
        }
    }

    #[inline(always)]
    fn number(&mut self, digest: Digest) -> u32 {
        let (hash, next) = (digest.hash(self.seed), self.digests.len() as u32);
        // Once numbers run out, all new ids get the last, which the engine refuses as over capacity.
        let is_full = u64::from(next) >= super::MAX_SLOTS;
        if is_full || !self.index.insert_if_new(hash, next) {
            match self.index.find(hash, |number| self.digests[number as usize] == digest) {
                Some(number) => return number,
                None if is_full => return next,
                None => self.index.insert(hash, next),
            }
        }
        self.digests.push(digest);
        next
    }
}
