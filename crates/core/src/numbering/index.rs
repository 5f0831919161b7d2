//! A hash index from ids to their numbers, which only grows.
//!
//! Nearly every search is for a new id. A bucket is one cache line and is compared at once, so such a search takes
//! one miss and seldom a wrong guess at a branch.

use crate::prefetch::prefetch_at;

const WIDTH: usize = 8;
/// How much of the input must have been read to predict the number of its ids. The rest may bring no new id at all, so
/// this limits what a wrong guess wastes.
const LEAST_SHARE_READ: f64 = 0.25;

/// A bucket is filled from the front. What does not fit goes on to the next bucket.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Bucket {
    /// The top half of each hash, or 0.
    tags: [u32; WIDTH],
    numbers: [u32; WIDTH],
}

impl Bucket {
    #[inline(always)]
    fn set(&mut self, place: usize, tag: u32, number: u32) {
        self.tags[place] = tag;
        self.numbers[place] = number;
    }

    #[inline(always)]
    fn count(&self, tag: u32) -> usize {
        self.tags.iter().map(|held| u32::from(*held == tag)).sum::<u32>() as usize
    }
}

pub(super) struct NumberIndex {
    buckets: Vec<Bucket>,
    used: usize,
}

#[inline(always)]
fn tag_of(hash: u64) -> u32 {
    ((hash >> 32) as u32).max(1)
}

impl NumberIndex {
    /// Indexes that start at different sizes first grow at different times.
    pub fn new(buckets: usize) -> Self {
        Self { buckets: vec![Bucket::default(); buckets], used: 0 }
    }

    #[inline(always)]
    fn home(&self, tag: u32) -> usize {
        ((u64::from(tag) * self.buckets.len() as u64) >> 32) as usize
    }

    #[inline(always)]
    fn after(&self, at: usize) -> usize {
        if at + 1 == self.buckets.len() { 0 } else { at + 1 }
    }

    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        prefetch_at(&self.buckets, self.home(tag_of(hash)));
    }

    /// Makes room for so many more. `share_read` is about how much of the input has been read, or 0 if that is unknown.
    pub fn reserve(&mut self, more: usize, share_read: f64) {
        while (self.used + more) * 4 > self.buckets.len() * WIDTH * 3 {
            // Once enough has been read to tell, it grows straight to a size that all the ids should fill to 5/8.
            let factor = if share_read >= LEAST_SHARE_READ { (1.2 / share_read).max(1.5) } else { 2.0 };
            let grown = vec![Bucket::default(); (factor * self.buckets.len() as f64).ceil() as usize];
            let old = std::mem::replace(&mut self.buckets, grown);
            let mut filled = vec![0_u8; self.buckets.len()];
            for (tag, number) in
                old.iter().flat_map(|bucket| bucket.tags.into_iter().zip(bucket.numbers).take(WIDTH - bucket.count(0)))
            {
                let mut at = self.home(tag);
                while usize::from(filled[at]) == WIDTH {
                    at = self.after(at);
                }
                self.buckets[at].set(usize::from(filled[at]), tag, number);
                filled[at] += 1;
            }
        }
    }

    /// Returns the number for which `is_it` holds. If there is none, it adds `new`, for which room must be reserved.
    #[inline(always)]
    pub fn find_or_add(&mut self, hash: u64, is_it: impl Fn(u32) -> bool, new: Option<u32>) -> Option<u32> {
        let tag = tag_of(hash);
        let mut at = self.home(tag);
        loop {
            let bucket = &mut self.buckets[at];
            if bucket.count(tag) > 0 {
                let mut entries = bucket.tags.into_iter().zip(bucket.numbers);
                if let Some((_, number)) = entries.find(|&(held, number)| held == tag && is_it(number)) {
                    return Some(number);
                }
            }
            let place = WIDTH - bucket.count(0);
            if place < WIDTH {
                if let Some(number) = new {
                    bucket.set(place, tag, number);
                    self.used += 1;
                }
                return None;
            }
            at = self.after(at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_number_when_hashes_collide_and_crowd_the_end() {
        let (hash, mut index) =
            (|number: u32| u64::from(!(number % 7) * u32::from(number > 3)) << 32, NumberIndex::new(1));
        for number in 0..200 {
            index.reserve(1, f64::from(number) / 300.0);
            assert_eq!(index.find_or_add(hash(number), |found| found == number, Some(number)), None);
            assert!((0..=number).all(|old| index.find_or_add(hash(old), |found| found == old, None) == Some(old)));
        }
    }
}
