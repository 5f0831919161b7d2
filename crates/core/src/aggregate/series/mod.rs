//! One key's samples of one field, in order. The aggregates over time are computed from these.
//!
//! Each of those aggregates is a sum over pairs of neighbouring samples. The samples are kept in short chunks, and each
//! chunk caches the sums over its own pairs. So a row costs a step for each chunk, and a change touches one chunk.
//!
//! A table **spills** chunks, and keeps only their outlines. It must load one again before a change within its times.

mod chunk;
mod totals;

use std::ops::Range;

use chunk::{Chunk, Entry, totals_between};
pub(crate) use chunk::{Outline, Reading};
use smallvec::SmallVec;
pub(crate) use totals::{Level, Point, Totals};

use crate::Time;
use crate::prefetch::prefetch_whole;

/// A sample that is held, or some that were spilled.
pub(crate) enum Piece<'a> {
    Held(Reading<'a>),
    Spilled(Outline),
}

#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Series {
    chunks: SmallVec<[Chunk; 1]>,
}

impl Series {
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    /// How many samples it holds. A spilled chunk holds two.
    pub fn held_samples(&self) -> usize {
        self.chunks.iter().map(|chunk| chunk.entries().len()).sum()
    }

    pub fn last_time(&self) -> Option<Time> {
        self.chunks.last().map(|chunk| chunk.last().time)
    }

    /// All that it has, in order.
    pub fn pieces(&self) -> impl Iterator<Item = Piece<'_>> {
        self.chunks.iter().flat_map(|chunk| {
            let held = chunk.readings().filter(|_| !chunk.is_spilled());
            chunk.outline().map(Piece::Spilled).into_iter().chain(held.map(Piece::Held))
        })
    }

    #[inline]
    pub fn prefetch(&self) {
        prefetch_whole(self);
    }

    /// Prefetches the memory that a new last sample is written to.
    #[inline]
    pub fn prefetch_end(&self) {
        if let Some(chunk) = self.chunks.last() {
            chunk.prefetch_end();
        }
    }

    /// The place after the last sample that passes a test, which holds for some first samples and no others. It is a
    /// chunk's index and an index into that chunk, which is 0 only if no sample passes. `None` if there is no chunk.
    #[inline]
    fn partition_point(&self, passes: impl Fn(&Chunk, &Entry) -> bool) -> Option<(usize, usize)> {
        // Most samples come in order.
        let last = self.chunks.last()?;
        if passes(last, last.last()) {
            return Some((self.chunks.len() - 1, last.entries().len()));
        }
        let nth = self.chunks.partition_point(|chunk| passes(chunk, chunk.first())).saturating_sub(1);
        let chunk = &self.chunks[nth];
        Some((nth, chunk.entries().partition_point(|entry| passes(chunk, entry))))
    }

    /// Adds a sample. A chunk is split once it has more than `max_samples`.
    #[inline]
    pub fn insert(&mut self, reading: Reading<'_>, max_samples: usize) {
        let Some((nth, at)) = self.partition_point(|chunk, entry| chunk.precedes(entry, reading.time, reading.id))
        else {
            return self.chunks.push(Chunk::of([reading]));
        };
        let is_last_chunk = nth + 1 == self.chunks.len();
        let chunk = &mut self.chunks[nth];
        let is_at_end = at == chunk.entries().len();
        let is_full = chunk.is_full(max_samples);
        if chunk.is_spilled() && (at == 0 || is_at_end) {
            return self.insert_beside_spilled(nth + usize::from(is_at_end), reading, max_samples);
        }
        if is_full && is_last_chunk && is_at_end {
            return self.chunks.push(Chunk::of([reading]));
        }
        chunk.insert(at, reading);
        if is_full {
            self.split(nth);
        }
    }

    /// Adds a sample just before the chunk with the index `next`, where the one before that cannot take it.
    fn insert_beside_spilled(&mut self, next: usize, reading: Reading<'_>, max_samples: usize) {
        match self.chunks.get_mut(next).filter(|chunk| !chunk.is_spilled() && !chunk.is_full(max_samples)) {
            Some(chunk) => chunk.insert(0, reading),
            None => self.chunks.insert(next, Chunk::of([reading])),
        }
    }

    fn split(&mut self, nth: usize) {
        let chunk = &self.chunks[nth];
        let half = chunk.entries().len() / 2;
        let (earlier, later) = (Chunk::of(chunk.readings().take(half)), Chunk::of(chunk.readings().skip(half)));
        self.chunks[nth] = earlier;
        self.chunks.insert(nth + 1, later);
    }

    /// Removes the sample with this time and id, and says whether there was one.
    pub fn remove(&mut self, time: Time, id: &str) -> bool {
        assert!(self.spilled_at(time).is_none(), "a spilled sample was removed, and was not loaded first");
        let Some((nth, after @ 1..)) = self.partition_point(|chunk, entry| chunk.precedes(entry, time, id)) else {
            return false;
        };
        let chunk = &mut self.chunks[nth];
        let found = chunk.reading(&chunk.entries()[after - 1]);
        if (found.time, found.id) != (time, id) {
            return false;
        }
        chunk.remove(after - 1..after);
        if chunk.entries().is_empty() {
            self.chunks.remove(nth);
        }
        true
    }

    /// Frees the samples before the start of a window, all but the last of them. It returns how many it freed.
    pub fn forget_before(&mut self, start: Time) -> usize {
        let Some((nth, after)) = self.partition_point(|_, entry| entry.time < start) else { return 0 };
        let in_last_chunk = after.saturating_sub(1);
        if in_last_chunk > 0 {
            self.chunks[nth].remove(0..in_last_chunk);
        }
        in_last_chunk + self.chunks.drain(..nth).map(|chunk| chunk.entries().len()).sum::<usize>()
    }

    /// The time of the first sample after `time`, or else a later one of the same window.
    pub fn next_time_after(&self, time: Time) -> Option<Time> {
        let (nth, at) = self.partition_point(|_, entry| entry.time <= time)?;
        let next = self.chunks[nth].entries().get(at).or_else(|| self.chunks.get(nth + 1).map(Chunk::first));
        next.map(|entry| entry.time)
    }

    /// The totals of a window, and the level that its last sample, or else an earlier one, has set.
    /// A level lapses once it is `hold` ticks old, which must be the same in every call.
    pub fn measure(&self, times: Range<Time>, hold: u64) -> (Totals, Option<Level>) {
        let mut totals = Totals::default();
        let Some((nth, mut at)) = self.partition_point(|_, entry| entry.time < times.start) else {
            return (totals, None);
        };
        let mut previous = self.chunks[nth].entries()[..at].last().map(Entry::point);
        for chunk in &self.chunks[nth..] {
            let later = &chunk.entries()[at..];
            let is_inside = chunk.last().time < times.end;
            let inside =
                if is_inside { later } else { &later[..later.partition_point(|entry| entry.time < times.end)] };
            if let (Some(previous), Some(first)) = (previous, inside.first()) {
                totals.step(previous, first.point(), times.start, hold);
            }
            if inside.len() == chunk.entries().len() {
                totals.merge(chunk.totals(hold));
            } else {
                totals.merge(&totals_between(inside, hold));
            }
            previous = inside.last().map(Entry::point).or(previous);
            if !is_inside {
                break;
            }
            at = 0;
        }
        if let Some(last) = previous {
            totals.hold(last.level(hold), last.time.max(times.start)..times.end);
        }
        (totals, previous.map(|last| last.level(hold)))
    }
}

/// Spilling.
impl Series {
    /// Keeps only outlines of the samples from the time `from` on. Each has about `max_samples`, or fewer.
    /// `window_end` gives the end of the window that holds a time.
    pub fn spill(&mut self, from: Time, hold: u64, max_samples: usize, mut window_end: impl FnMut(Time) -> Time) {
        if self.chunks.iter().all(|chunk| chunk.is_spilled() || chunk.last().time < from) {
            return;
        }
        let mut kept = Self::default();
        let mut outlines: Vec<Outline> = Vec::new();
        let mut end = Time::MIN;
        for piece in self.pieces() {
            let next = match piece {
                Piece::Held(reading) if reading.time < from => {
                    kept.insert(reading, max_samples);
                    continue;
                }
                Piece::Held(Reading { time, value, .. }) => Outline::of(Point { time, value }),
                Piece::Spilled(outline) => outline,
            };
            let fits = |last: &Outline| last.samples.saturating_add(next.samples) <= max_samples as u64;
            match outlines.last_mut() {
                Some(last) if last.last.time == next.first.time || (next.first.time < end && fits(last)) => {
                    last.extend(&next, hold);
                }
                _ => {
                    end = window_end(next.first.time);
                    outlines.push(next);
                }
            }
        }
        kept.chunks.reserve_exact(outlines.len());
        kept.chunks.extend(outlines.into_iter().map(Chunk::spilled));
        *self = kept;
    }

    /// Appends spilled samples, which must come after all others.
    pub fn push_spilled(&mut self, outline: Outline) {
        self.chunks.push(Chunk::spilled(outline));
    }

    /// The spilled samples whose times include `time`.
    pub fn spilled_at(&self, time: Time) -> Option<Outline> {
        let (nth, _) = self.partition_point(|_, entry| entry.time <= time)?;
        self.chunks[nth].outline().filter(|outline| outline.times().contains(&time))
    }

    /// Replaces an outline with its samples. `readings` are all of those in order, so the first says which outline.
    pub fn load(&mut self, readings: &[Reading<'_>], max_samples: usize) {
        let nth = self.chunks.partition_point(|chunk| chunk.first().time < readings[0].time);
        let mut loaded = Self::default();
        for reading in readings {
            loaded.insert(*reading, max_samples);
        }
        self.chunks.remove(nth);
        self.chunks.insert_many(nth, loaded.chunks);
    }
}
