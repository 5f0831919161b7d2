//! The live rows that are large enough to have a [`Tally`], and the rule for when one pays.
//!
//! Making a tally costs more than folding its row, and it takes about as much memory as the row's values. So a row
//! gets one only after it has been folded a few times, and loses it once it changes much more often than it is read.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use crate::aggregate::Tally;
use crate::tuning::Tuning;
use crate::{Time, Value};

/// A key's slot, and the start and end of some of its times.
type Place = (u32, Time, Time);

/// What is known of a key's entries within some times. Those were the bounds of a row when it was last read, but a
/// session may have grown, shrunk, merged or split since.
pub(super) struct LargeRow {
    pub times: Range<Time>,
    /// How many events those entries hold.
    pub events: u64,
    /// The values of exactly those events, once a tally pays.
    pub tally: Option<Tally>,
    /// How often the row has been folded without a tally.
    folds: u32,
    changes_since_read: u64,
}

impl LargeRow {
    /// A row that is read for the first time.
    pub fn new(times: Range<Time>, events: u64) -> Self {
        Self { times, events, tally: None, folds: 0, changes_since_read: 0 }
    }

    /// Whether folding the row at its next read would cost less than following all the changes until then.
    fn changes_too_often(&self) -> bool {
        // Following one change costs about as much as folding eight events. The constant lets any row follow a few.
        self.changes_since_read > self.events / 8 + 4
    }
}

/// Among the rows of one key, one that starts later ends no earlier. Those of sessions do not overlap at all.
///
/// Every row has events. A key that has a row here is therefore not idle, and its slot is not given to another key.
pub(super) struct LargeRows {
    rows: BTreeMap<Place, LargeRow>,
    empty_tally: Tally,
    min_events: u64,
    folds_before_tally: u32,
}

fn place(key: u32, times: &Range<Time>) -> Place {
    (key, times.start, times.end)
}

/// The places of the key's rows that start before `time`.
fn starting_before(key: u32, time: Time) -> RangeInclusive<Place> {
    // No row ends at `Time::MIN`, so none is at either bound.
    (key, Time::MIN, Time::MIN)..=(key, time, Time::MIN)
}

impl LargeRows {
    pub fn new(empty_tally: Tally, tuning: &Tuning) -> Self {
        debug_assert!(tuning.large_row_events > 0);
        Self {
            rows: BTreeMap::new(),
            empty_tally,
            min_events: tuning.large_row_events,
            folds_before_tally: tuning.folds_before_tally,
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// Keeps a row, unless it is too small.
    pub fn keep(&mut self, key: u32, row: LargeRow) {
        if row.events >= self.min_events {
            let replaced = self.rows.insert(place(key, &row.times), row);
            debug_assert!(replaced.is_none(), "a large row was kept twice");
        }
    }

    /// Takes out the row that has exactly these times.
    pub fn take(&mut self, key: u32, times: &Range<Time>) -> Option<LargeRow> {
        self.rows.remove(&place(key, times))
    }

    /// Takes out one of the rows that overlap `times`.
    pub fn take_overlapping(&mut self, key: u32, times: &Range<Time>) -> Option<LargeRow> {
        let (&last, row) = self.rows.range(starting_before(key, times.end)).next_back()?;
        if row.times.end > times.start { self.rows.remove(&last) } else { None }
    }

    /// Records that a row has been read. If it is now due a tally, it returns an empty one for the caller to fill.
    pub fn count_read<'a>(&self, row: &'a mut LargeRow) -> Option<&'a mut Tally> {
        row.changes_since_read = 0;
        if row.tally.is_some() || row.events < self.min_events {
            return None;
        }
        row.folds += 1;
        (row.folds > self.folds_before_tally).then(|| row.tally.insert(self.empty_tally.clone()))
    }

    /// Adds an event to the rows that hold its entry, which is at `time`.
    #[inline(never)]
    pub fn add_event(&mut self, key: u32, time: Time, values: &[Value]) {
        self.change_rows_at(key, time, |row| {
            row.events += 1;
            if let Some(tally) = &mut row.tally {
                tally.add(values);
            }
        });
    }

    /// Undoes [`Self::add_event`].
    #[inline(never)]
    pub fn remove_event(&mut self, key: u32, time: Time, values: &[Value]) {
        self.change_rows_at(key, time, |row| {
            row.events -= 1;
            if let Some(tally) = &mut row.tally {
                tally.remove(values);
            }
        });
    }

    /// Changes each row that holds `time`, and frees those that are no longer worth keeping.
    fn change_rows_at(&mut self, key: u32, time: Time, change: impl Fn(&mut LargeRow)) {
        let mut to_free = Vec::new();
        for (&place, row) in self.rows.range_mut(starting_before(key, time + 1)).rev() {
            if row.times.end <= time {
                break;
            }
            change(row);
            row.changes_since_read += 1;
            if row.events < self.min_events || row.changes_too_often() {
                to_free.push(place);
            }
        }
        for place in to_free {
            self.rows.remove(&place);
        }
    }

    /// Frees the key's rows that start before `time`.
    #[inline(never)]
    pub fn free_before(&mut self, key: u32, time: Time) {
        while let Some((&first, _)) = self.rows.range(starting_before(key, time)).next() {
            self.rows.remove(&first);
        }
    }
}
