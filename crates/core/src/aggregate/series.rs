//! One key's samples of one field, in order. The aggregates over time are computed from these.
//!
//! Each of those aggregates is a sum over pairs of neighbouring samples. The samples are kept in short chunks, and each
//! chunk caches the sums over its own pairs. So a row costs a step for each chunk, and a change touches one chunk.

use std::ops::Range;
use std::sync::OnceLock;

use smallvec::SmallVec;

use crate::prefetch::prefetch;
use crate::sum::Sum;
use crate::{Decimal, Time};

/// A chunk whose ids take more than this is split, so that their offsets always fit 32 bits.
const MAX_ID_BYTES: usize = 1 << 20;

/// A sample, as the caller sees it. Samples are ordered by time, then id, then arrival.
#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    pub time: Time,
    pub id: &'a str,
    pub value: Decimal,
}

/// A level that a sample set, and the time at which it lapses unless another sample comes first.
#[derive(Clone, Copy)]
pub(crate) struct Level {
    pub value: Decimal,
    pub until: Time,
}

/// What some stretch of time adds to the aggregates.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// The level, scaled as a decimal is, integrated over ticks.
    pub area: Sum,
    /// For how many ticks there was a level.
    pub covered: u64,
    /// The increase of a counter, scaled as a decimal is.
    pub rise: Sum,
}

impl Totals {
    /// Adds a level for as much of `times` as it lasts.
    #[inline]
    pub fn hold(&mut self, level: Level, times: Range<Time>) {
        let until = level.until.min(times.end);
        if times.start < until {
            let ticks = until.abs_diff(times.start);
            self.area.add_product(level.value.scaled(), ticks);
            self.covered += ticks;
        }
    }

    /// Adds the step from one sample to the next, as far as it lies after the time `from`.
    #[inline]
    fn step(&mut self, previous: &Point, next: &Point, from: Time, hold: u64) {
        self.hold(previous.level(hold), previous.time.max(from)..next.time);
        self.rise.add(next.value.scaled());
        // A counter that fell was reset, and has counted up from zero since.
        if next.value >= previous.value {
            self.rise.add(-previous.value.scaled());
        }
    }

    fn between(points: &[Point], hold: u64) -> Self {
        let mut totals = Self::default();
        for [previous, next] in points.array_windows() {
            totals.step(previous, next, Time::MIN, hold);
        }
        totals
    }

    fn merge(&mut self, other: &Self) {
        self.area.merge(other.area);
        self.covered += other.covered;
        self.rise.merge(other.rise);
    }
}

#[derive(Clone)]
struct Point {
    value: Decimal,
    time: Time,
    /// Where its id is among those of its chunk.
    id: Range<u32>,
}

impl Point {
    #[inline]
    fn level(&self, hold: u64) -> Level {
        Level { value: self.value, until: self.time.saturating_add_unsigned(hold) }
    }
}

/// Some neighbouring samples. A chunk in a series is never empty.
#[derive(Default)]
#[repr(C)]
struct Chunk {
    points: Vec<Point>,
    /// It may still have the ids of samples that were removed.
    ids: String,
    totals: OnceLock<Totals>,
}

impl Chunk {
    fn of<'a>(readings: impl Iterator<Item = Reading<'a>>) -> Self {
        let mut chunk = Self::default();
        for reading in readings {
            chunk.insert(chunk.points.len(), reading);
        }
        chunk
    }

    #[inline]
    fn reading(&self, point: &Point) -> Reading<'_> {
        Reading { time: point.time, id: &self.ids[point.id.start as usize..point.id.end as usize], value: point.value }
    }

    fn readings(&self) -> impl Iterator<Item = Reading<'_>> {
        self.points.iter().map(|point| self.reading(point))
    }

    /// Whether a point comes before a new sample with this time and id.
    #[inline]
    fn precedes(&self, point: &Point, time: Time, id: &str) -> bool {
        point.time < time || (point.time == time && self.reading(point).id <= id)
    }

    #[inline]
    fn insert(&mut self, at: usize, Reading { time, id, value }: Reading<'_>) {
        let start = self.ids.len() as u32;
        self.ids.push_str(id);
        self.points.insert(at, Point { value, time, id: start..self.ids.len() as u32 });
        self.totals.take();
    }

    fn remove(&mut self, points: Range<usize>) {
        self.points.drain(points);
        self.totals.take();
        let used_bytes: usize = self.points.iter().map(|point| point.id.len()).sum();
        if self.ids.len() > 2 * used_bytes || self.points.capacity() > 4 * self.points.len() {
            *self = Self::of(self.readings());
        }
    }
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

    /// Every sample, in order.
    pub fn readings(&self) -> impl Iterator<Item = Reading<'_>> {
        self.chunks.iter().flat_map(Chunk::readings)
    }

    #[inline]
    pub fn prefetch(&self) {
        prefetch(&self.chunks);
    }

    /// Prefetches the memory that a new last sample is written to.
    #[inline]
    pub fn prefetch_end(&self) {
        let Some(chunk) = self.chunks.last() else { return };
        if let Some(point) = chunk.points.last() {
            prefetch(point);
        }
        if let Some(byte) = chunk.ids.as_bytes().last() {
            prefetch(byte);
        }
    }

    /// The place after the last sample that passes a test, which holds for some first samples and no others. It is a
    /// chunk's index and an index into that chunk, which is 0 only if no sample passes. There must be a chunk.
    #[inline]
    fn partition_point(&self, passes: impl Fn(&Chunk, &Point) -> bool) -> (usize, usize) {
        // Most samples come in order.
        let last = &self.chunks[self.chunks.len() - 1];
        if passes(last, &last.points[last.points.len() - 1]) {
            return (self.chunks.len() - 1, last.points.len());
        }
        let nth = self.chunks.partition_point(|chunk| passes(chunk, &chunk.points[0])).saturating_sub(1);
        let chunk = &self.chunks[nth];
        (nth, chunk.points.partition_point(|point| passes(chunk, point)))
    }

    /// Adds a sample. A chunk is split once it has more than `max_points`.
    #[inline]
    pub fn insert(&mut self, reading: Reading<'_>, max_points: usize) {
        if self.is_empty() {
            self.chunks.push(Chunk::of(std::iter::once(reading)));
            return;
        }
        let (nth, at) = self.partition_point(|chunk, point| chunk.precedes(point, reading.time, reading.id));
        let is_last_chunk = nth + 1 == self.chunks.len();
        let chunk = &mut self.chunks[nth];
        let is_full = chunk.points.len() >= max_points || chunk.ids.len() > MAX_ID_BYTES;
        if is_full && is_last_chunk && at == chunk.points.len() {
            self.chunks.push(Chunk::of(std::iter::once(reading)));
            return;
        }
        chunk.insert(at, reading);
        if is_full {
            let half = chunk.points.len() / 2;
            let later = Chunk::of(chunk.readings().skip(half));
            *chunk = Chunk::of(chunk.readings().take(half));
            self.chunks.insert(nth + 1, later);
        }
    }

    /// Removes the sample with this time and id, and says whether there was one.
    pub fn remove(&mut self, time: Time, id: &str) -> bool {
        if self.is_empty() {
            return false;
        }
        let (nth, after) = self.partition_point(|chunk, point| chunk.precedes(point, time, id));
        let chunk = &mut self.chunks[nth];
        let found = after.checked_sub(1).map(|at| chunk.reading(&chunk.points[at]));
        if found.is_none_or(|reading| (reading.time, reading.id) != (time, id)) {
            return false;
        }
        chunk.remove(after - 1..after);
        if chunk.points.is_empty() {
            self.chunks.remove(nth);
        }
        true
    }

    /// Frees the samples before `time`, all but the last of them. It returns how many it freed.
    pub fn forget_before(&mut self, time: Time) -> usize {
        if self.is_empty() {
            return 0;
        }
        let (nth, after) = self.partition_point(|_, point| point.time < time);
        let in_last_chunk = after.saturating_sub(1);
        if in_last_chunk > 0 {
            self.chunks[nth].remove(0..in_last_chunk);
        }
        in_last_chunk + self.chunks.drain(..nth).map(|chunk| chunk.points.len()).sum::<usize>()
    }

    /// The time of the first sample after `time`.
    pub fn next_time_after(&self, time: Time) -> Option<Time> {
        if self.is_empty() {
            return None;
        }
        let (nth, at) = self.partition_point(|_, point| point.time <= time);
        let next = self.chunks[nth].points.get(at).or_else(|| self.chunks.get(nth + 1)?.points.first());
        next.map(|point| point.time)
    }

    /// The totals of a window, and the level that its last sample, or else an earlier one, has set.
    /// A level lapses once it is `hold` ticks old, which must be the same in every call.
    pub fn measure(&self, times: Range<Time>, hold: u64) -> (Totals, Option<Level>) {
        let mut totals = Totals::default();
        if self.is_empty() {
            return (totals, None);
        }
        let (nth, mut at) = self.partition_point(|_, point| point.time < times.start);
        let mut previous = self.chunks[nth].points[..at].last();
        for chunk in &self.chunks[nth..] {
            let later = &chunk.points[at..];
            let is_inside = later.last().is_none_or(|last| last.time < times.end);
            let inside =
                if is_inside { later } else { &later[..later.partition_point(|point| point.time < times.end)] };
            if let (Some(previous), Some(first)) = (previous, inside.first()) {
                totals.step(previous, first, times.start, hold);
            }
            if inside.len() == chunk.points.len() {
                totals.merge(chunk.totals.get_or_init(|| Totals::between(inside, hold)));
            } else {
                totals.merge(&Totals::between(inside, hold));
            }
            previous = inside.last().or(previous);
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
