//! Some neighbouring samples of a series, with the totals between them.

use std::ops::Range;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::{Point, Totals};
use crate::prefetch::{prefetch, prefetch_after};
use crate::{Decimal, Time};

/// A chunk whose ids take more than this is split, so that their offsets always fit 32 bits.
const MAX_ID_BYTES: usize = 1 << 20;

/// The length of a typical id.
const UUID_BYTES: usize = 36;

/// A sample, as the caller sees it. Samples are ordered by time, then id, then arrival.
#[derive(Clone, Copy)]
pub(crate) struct Reading<'a> {
    pub time: Time,
    pub id: &'a str,
    pub value: Decimal,
}

/// What is kept of some samples that a table has spilled. Snapshots store it, so any change to it is a new format.
///
/// They are all in one window, and they are all the samples of their times.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Outline {
    pub first: Point,
    pub last: Point,
    pub samples: u64,
    /// From the first sample to the last.
    pub totals: Totals,
}

impl Outline {
    pub fn of(point: Point) -> Self {
        Self { first: point, last: point, samples: 1, totals: Totals::default() }
    }

    /// Adds the samples that come next.
    pub fn extend(&mut self, next: &Self, hold: u64) {
        self.totals.step(self.last, next.first, Time::MIN, hold);
        self.totals.merge(&next.totals);
        self.last = next.last;
        self.samples = self.samples.saturating_add(next.samples);
    }

    pub fn times(&self) -> Range<Time> {
        self.first.time..self.last.time + 1
    }
}

pub(super) struct Entry {
    value: Decimal,
    pub time: Time,
    /// Where its id is among those of its chunk.
    id: Range<u32>,
}

impl Entry {
    #[inline]
    pub fn point(&self) -> Point {
        Point { time: self.time, value: self.value }
    }
}

pub(super) fn totals_between(entries: &[Entry], hold: u64) -> Totals {
    let mut totals = Totals::default();
    for [previous, next] in entries.array_windows() {
        totals.step(previous.point(), next.point(), Time::MIN, hold);
    }
    totals
}

/// A chunk in a series is never empty. One that was spilled has just its first and its last sample, without their ids.
#[derive(Default)]
#[repr(C)]
pub(super) struct Chunk {
    entries: Vec<Entry>,
    /// It may still have the ids of samples that were removed.
    ids: String,
    /// How many samples it stands for if it was spilled, and otherwise 0.
    spilled_samples: u64,
    totals: OnceLock<Totals>,
}

impl Chunk {
    pub fn of<'a>(readings: impl IntoIterator<Item = Reading<'a>>) -> Self {
        let mut chunk = Self::default();
        for reading in readings {
            chunk.insert(chunk.entries.len(), reading);
        }
        chunk
    }

    pub fn spilled(outline: Outline) -> Self {
        let entries = [outline.first, outline.last].map(|Point { time, value }| Entry { value, time, id: 0..0 });
        Self {
            entries: entries.into(),
            ids: String::new(),
            spilled_samples: outline.samples,
            totals: outline.totals.into(),
        }
    }

    #[inline]
    pub fn is_spilled(&self) -> bool {
        self.spilled_samples > 0
    }

    /// What is kept of it, if it was spilled.
    pub fn outline(&self) -> Option<Outline> {
        let totals = *self.totals.get().filter(|_| self.is_spilled())?;
        Some(Outline { first: self.first().point(), last: self.last().point(), samples: self.spilled_samples, totals })
    }

    #[inline]
    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    #[inline]
    pub fn first(&self) -> &Entry {
        &self.entries[0]
    }

    #[inline]
    pub fn last(&self) -> &Entry {
        &self.entries[self.entries.len() - 1]
    }

    /// From its first sample to its last. `hold` must be the same in every call.
    pub fn totals(&self, hold: u64) -> &Totals {
        self.totals.get_or_init(|| totals_between(&self.entries, hold))
    }

    #[inline]
    pub fn reading(&self, entry: &Entry) -> Reading<'_> {
        Reading { time: entry.time, id: &self.ids[entry.id.start as usize..entry.id.end as usize], value: entry.value }
    }

    pub fn readings(&self) -> impl Iterator<Item = Reading<'_>> {
        self.entries.iter().map(|entry| self.reading(entry))
    }

    /// Whether an entry comes before a new sample with this time and id.
    #[inline]
    pub fn precedes(&self, entry: &Entry, time: Time, id: &str) -> bool {
        entry.time < time || (entry.time == time && self.reading(entry).id <= id)
    }

    #[inline]
    pub fn is_full(&self, max_samples: usize) -> bool {
        self.entries.len() >= max_samples || self.ids.len() > MAX_ID_BYTES
    }

    /// Prefetches the memory that a new last sample is written to.
    #[inline]
    pub fn prefetch_end(&self) {
        prefetch(self.last());
        prefetch_after(&self.entries, 1);
        prefetch_after(self.ids.as_bytes(), 1);
        prefetch_after(self.ids.as_bytes(), UUID_BYTES);
    }

    #[inline]
    pub fn insert(&mut self, at: usize, Reading { time, id, value }: Reading<'_>) {
        assert!(!self.is_spilled(), "a sample was added among spilled ones, which were not loaded first");
        let start = self.ids.len() as u32;
        self.ids.push_str(id);
        self.entries.insert(at, Entry { value, time, id: start..self.ids.len() as u32 });
        self.totals.take();
    }

    /// Removes some entries. What is left of a chunk that was spilled counts as ordinary samples.
    pub fn remove(&mut self, entries: Range<usize>) {
        self.entries.drain(entries);
        self.totals.take();
        self.spilled_samples = 0;
        let used_bytes: usize = self.entries.iter().map(|entry| entry.id.len()).sum();
        if self.ids.len() > 2 * used_bytes || self.entries.capacity() > 4 * self.entries.len() {
            *self = Self::of(self.readings());
        }
    }
}
