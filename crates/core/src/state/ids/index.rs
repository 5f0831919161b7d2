//! A hash index from ids to their records.
//!
//! A general hash map would miss the cache two or three times per id, read every record again to
//! grow, and briefly need three times its size. This one misses once, in a place that can be loaded
//! ahead of time, and grows one segment at a time.

use crate::prefetch::prefetch_at;

/// There are few segments, so that the allocator maps a large one by itself, and it can then grow without moving.
const SEGMENTS: usize = 8;
/// A segment with fewer slots than this doubles when it grows. A larger one grows by a quarter.
const SMALL: usize = 32_768;

/// Open addressing. A slot is 0, or the top half of the hash above the record's number plus one.
#[derive(Default)]
struct Segment {
    slots: Vec<u64>,
    used: usize,
    /// Its position among the segments. It makes their sizes differ, since all growing at once would stall the run.
    stagger: usize,
}

pub(super) struct IdIndex {
    segments: Box<[Segment; SEGMENTS]>,
    scratch: Vec<u64>,
}

#[inline]
fn packed(hash: u64, record: u32) -> u64 {
    hash >> 32 << 32 | u64::from(record + 1)
}

impl Segment {
    /// Where the search starts, for a hash or a slot.
    #[inline]
    fn home(&self, hash: u64) -> usize {
        (((hash >> 32) * self.slots.len() as u64) >> 32) as usize
    }

    #[inline]
    fn is_full(&self) -> bool {
        (self.used + 1) * 6 > self.slots.len() * 5
    }

    #[inline]
    fn after(&self, at: usize) -> usize {
        if at + 1 == self.slots.len() { 0 } else { at + 1 }
    }

    #[inline]
    fn place(&mut self, slot: u64) {
        let mut at = self.home(slot);
        while self.slots[at] != 0 {
            at = self.after(at);
        }
        self.slots[at] = slot;
    }

    #[cold]
    fn grow(&mut self, scratch: &mut Vec<u64>) {
        let size = match self.slots.len() {
            0 => 8,
            64 => 128 + 32 * self.stagger / SEGMENTS,
            // While it is small, room to spare costs little and keeps searches short.
            len @ ..SMALL => len * 2,
            len => len + len / 4,
        };
        // Closing up the gaps needs no branch, which the processor could not predict.
        let mut kept = 0;
        scratch.resize(self.used + 1, 0);
        for &slot in &self.slots {
            scratch[kept] = slot;
            kept += usize::from(slot != 0);
        }
        // Growing the same block reuses its pages. A block of middling size would leave a hole in the heap
        // at each move, so it goes straight to a large one, whose pages cost nothing until they are used.
        self.slots.clear();
        self.slots.reserve_exact(if size > SMALL { size.max(1 << 20) } else { size });
        self.slots.resize(size, 0);
        for &slot in &scratch[..kept] {
            self.place(slot);
        }
        // It is shrunk and not freed, because after a large block is freed, glibc stops mapping blocks of that size.
        scratch.clear();
        scratch.shrink_to(1);
    }
}

impl IdIndex {
    pub fn new() -> Self {
        Self {
            scratch: Vec::new(),
            segments: Box::new(std::array::from_fn(|stagger| Segment { stagger, ..Segment::default() })),
        }
    }

    /// Prefetches the slots that a search for `hash` starts with.
    #[inline(always)]
    pub fn prefetch(&self, hash: u64) {
        let segment = &self.segments[hash as usize % SEGMENTS];
        let home = segment.home(hash);
        prefetch_at(&segment.slots, home);
        prefetch_at(&segment.slots, home + 7);
    }

    #[inline]
    pub fn find(&self, hash: u64, is_it: impl Fn(u32) -> bool) -> Option<u32> {
        let segment = &self.segments[hash as usize % SEGMENTS];
        let mut at = segment.home(hash);
        loop {
            let slot = *segment.slots.get(at)?;
            let record = (slot as u32).checked_sub(1)?;
            if slot >> 32 == hash >> 32 && is_it(record) {
                return Some(record);
            }
            at = segment.after(at);
        }
    }

    #[inline]
    pub fn insert(&mut self, hash: u64, record: u32) {
        let segment = &mut self.segments[hash as usize % SEGMENTS];
        if segment.is_full() {
            segment.grow(&mut self.scratch);
        }
        segment.used += 1;
        segment.place(packed(hash, record));
    }

    /// Inserts, unless a record with a hash like this one is there. Then it may be the same id, and nothing is done.
    #[inline(always)]
    pub fn insert_if_new(&mut self, hash: u64, record: u32) -> bool {
        let segment = &mut self.segments[hash as usize % SEGMENTS];
        if segment.is_full() {
            segment.grow(&mut self.scratch);
        }
        let mut at = segment.home(hash);
        while segment.slots[at] != 0 {
            if segment.slots[at] >> 32 == hash >> 32 {
                return false;
            }
            at = segment.after(at);
        }
        segment.slots[at] = packed(hash, record);
        segment.used += 1;
        true
    }

    /// Removes a record, which must be in the index.
    pub fn remove(&mut self, hash: u64, record: u32) {
        let segment = &mut self.segments[hash as usize % SEGMENTS];
        let mut hole = segment.home(hash);
        while segment.slots[hole] != packed(hash, record) {
            hole = segment.after(hole);
        }
        // Later slots move back into the hole unless that would put them before their home.
        let mut at = segment.after(hole);
        while segment.slots[at] != 0 {
            let home = segment.home(segment.slots[at]);
            if at.wrapping_sub(home) >= at.wrapping_sub(hole) {
                segment.slots[hole] = segment.slots[at];
                hole = at;
            }
            at = segment.after(at);
        }
        segment.slots[hole] = 0;
        segment.used -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::mix;

    #[test]
    fn finds_exactly_what_is_left_when_hashes_crowd_the_end() {
        // Few distinct hashes, all near the top of one segment, make long runs that wrap around.
        let hash = |record: u32| (mix(u64::from(record % 23), 0, 0) | 7 << 61) << 6 >> 6 << 6 | 3 << 62;
        let mut index = IdIndex::new();
        (0..200).for_each(|record| index.insert(hash(record), record));
        for removed in 0..200 {
            index.remove(hash(removed * 77 % 200), removed * 77 % 200);
            for nth in 0..200 {
                let record = nth * 77 % 200;
                assert_eq!(index.find(hash(record), |found| found == record).is_some(), nth > removed);
            }
        }
    }
}
