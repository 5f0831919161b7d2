//! Runs of records that are read a column at a time, which takes far less work than a record at a time.

use std::ops::{ControlFlow, Range};

use wide::u8x16;

use super::number::read_digits;
use super::{Cell, Hint, Place, Visitor};

/// The most records in a run. All its columns fit the processor's first-level cache.
pub(super) const RUN: usize = 128;
/// How many lines are scanned together after one that did not fit.
const SMALLEST_GROUP: usize = 4;
/// In a column of integers, a cell that is not plainly one.
pub(super) const NO_INTEGER: i64 = i64::MIN;

/// Some records with no hints. Fields are named by their slots.
pub trait Run {
    /// How many records it has.
    fn rows(&self) -> usize;
    /// Where a record is.
    fn place(&self, row: usize) -> Place;
    /// One field of one record.
    fn cell(&self, slot: usize, row: usize) -> Cell<'_>;
    /// A column as integers. Any may be left as `i64::MIN`, for [`Run::cell`] to give.
    fn integers(&self, slot: usize, integers: &mut [i64]);
    /// A column as text with no NUL. Any may be left as `None`, for [`Run::cell`] to give.
    fn texts<'a>(&'a self, slot: usize, texts: &mut [Option<&'a str>]);
}

/// Gives `visitor` one record of a run that has `cells` fields.
#[inline(never)]
pub(super) fn visit_row<'a>(
    run: &'a impl Run,
    row: usize,
    cells: &mut [Cell<'a>],
    visitor: &mut impl Visitor,
) -> ControlFlow<()> {
    cells.iter_mut().enumerate().for_each(|(slot, cell)| *cell = run.cell(slot, row));
    visitor.record(cells, Hint::None, run.place(row))
}

/// Which [`Cell`] a span stands for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(u32)]
pub(super) enum Kind {
    #[default]
    Missing,
    Null,
    Loose,
    Text,
    Number,
}

/// A field by its place in the text. It needs no unescaping, and holds no NUL. With no value, it is empty.
#[derive(Clone, Copy, Default)]
pub(super) struct Span {
    start: u32,
    end: u32,
    kind: Kind,
}

impl Span {
    #[inline(always)]
    pub fn new(kind: Kind, bytes: Range<usize>) -> Self {
        Self { start: bytes.start as u32, end: bytes.end as u32, kind }
    }

    #[inline(always)]
    fn bytes(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// A run of whole lines of a chunk.
pub(super) struct Lines<'t> {
    pub text: &'t str,
    /// For each wanted field, and one more for the rest.
    pub columns: Vec<[Span; RUN]>,
    /// Where each line starts, and then where the last ends. [`Self::find_starts`] may write one place more.
    starts: [u32; RUN + 2],
    first_line: u32,
    rows: usize,
}

impl<'t> Lines<'t> {
    pub fn new(text: &'t str, wanted: usize) -> Self {
        Self { text, columns: vec![[Span::default(); RUN]; wanted + 1], starts: [0; RUN + 2], first_line: 0, rows: 0 }
    }

    /// Gives `visitor` the lines from `start` on, for as long as `fill` takes them, and gives the start of the next.
    /// `fill` makes one run of the lines, and returns how many it took. It never takes the last line.
    #[inline(always)]
    pub fn take(
        &mut self,
        mut start: usize,
        line: &mut u32,
        visitor: &mut impl Visitor,
        fill: impl Fn(&mut Self) -> usize,
    ) -> ControlFlow<(), usize> {
        loop {
            (self.first_line, self.starts[0]) = (*line, start as u32);
            self.rows = fill(self);
            (start, *line) = (self.starts[self.rows] as usize, *line + self.rows as u32);
            if self.rows > 0 {
                visitor.run(self, self.columns.len() - 1)?;
            }
            if self.rows < RUN {
                return ControlFlow::Continue(start);
            }
        }
    }

    /// Fills a run one line at a time, for as long as `fit` takes the lines. `fit` gets a line's start, fills its row
    /// of the columns, and returns its end. This is a function of its own so that its loop has all the registers.
    #[inline(never)]
    pub fn fill_by_line(&mut self, fit: impl Fn(&[u8], usize, &mut [[Span; RUN]], usize) -> Option<usize>) -> usize {
        let (bytes, columns) = (self.text.as_bytes(), &mut self.columns[..]);
        let mut at = self.starts[0] as usize;
        for row in 0..RUN {
            let Some(end) = fit(bytes, at, columns, row).filter(|end| *end < bytes.len()) else { return row };
            (self.starts[row + 1], at) = (end as u32, end);
        }
        RUN
    }

    /// Fills a run with many lines at a time, in a format where every line break ends a record. `fit` gets the starts
    /// of some lines and the row of the first. It fills the rows of the leading lines that it takes, and counts those.
    #[inline(always)]
    pub fn fill_by_group(&mut self, fit: impl Fn(&[u8], &[u32], &mut [[Span; RUN]], usize) -> usize) -> usize {
        // The work on the lines after a misfit is wasted. So unless the last run was full, the groups start small.
        let mut wanted = if self.rows == RUN { RUN } else { SMALLEST_GROUP };
        let mut rows = 0;
        while rows < RUN {
            let found = self.find_starts(rows, wanted);
            rows += fit(self.text.as_bytes(), &self.starts[rows..found], &mut self.columns, rows);
            if rows < wanted {
                break;
            }
            wanted = (2 * wanted).min(RUN);
        }
        rows
    }

    /// Finds the ends of the lines after the first `found`, up to `wanted` lines in all, and returns how many are then
    /// known. It does not look into the last 63 bytes or fewer of the text.
    #[inline(never)]
    fn find_starts(&mut self, mut found: usize, wanted: usize) -> usize {
        let bytes = self.text.as_bytes();
        let mut at = self.starts[found];
        while found < wanted.min(RUN)
            && let Some(ahead) = window::<64>(bytes, at as usize)
        {
            let mut breaks = 0;
            for (nth, block) in ahead.as_chunks().0.iter().enumerate() {
                breaks |= u64::from(u8x16::from_array(*block).simd_eq(u8x16::splat(b'\n')).to_bitmask()) << (16 * nth);
            }
            loop {
                // A branch on the number of breaks could not be predicted, so two places are written in any case.
                for _ in 0..2 {
                    self.starts[found + 1] = at + breaks.trailing_zeros() + 1;
                    found += usize::from(breaks != 0);
                    breaks &= breaks.wrapping_sub(1);
                }
                if breaks == 0 || found >= RUN {
                    break;
                }
            }
            at += 64;
        }
        found.min(wanted)
    }
}

impl Run for Lines<'_> {
    #[inline(always)]
    fn rows(&self) -> usize {
        self.rows
    }

    #[inline(always)]
    fn place(&self, row: usize) -> Place {
        Place::new(self.first_line + row as u32, self.starts[row % RUN] as usize..self.starts[row % RUN + 1] as usize)
    }

    #[inline(always)]
    fn cell(&self, slot: usize, row: usize) -> Cell<'_> {
        let span = self.columns[slot][row];
        let text = || self.text.get(span.bytes()).unwrap_or_default();
        match span.kind {
            Kind::Missing => Cell::Missing,
            Kind::Null => Cell::Null,
            Kind::Loose => Cell::Loose(text()),
            Kind::Text => Cell::Text(text()),
            Kind::Number => Cell::Number(text()),
        }
    }

    #[inline(never)]
    fn integers(&self, slot: usize, integers: &mut [i64]) {
        let bytes = self.text.as_bytes();
        for (integer, span) in integers.iter_mut().zip(&self.columns[slot]) {
            *integer = read_digits(bytes, span.bytes()).unwrap_or(NO_INTEGER);
        }
    }

    #[inline(never)]
    fn texts<'a>(&'a self, slot: usize, texts: &mut [Option<&'a str>]) {
        texts.iter_mut().zip(&self.columns[slot]).for_each(|(text, span)| *text = self.text.get(span.bytes()));
    }
}

/// The `N` bytes from `at` on. A chunk is under 4 GiB, and saying so saves a check for overflow.
#[inline(always)]
pub(super) fn window<const N: usize>(bytes: &[u8], at: usize) -> Option<&[u8; N]> {
    let at = at as u32 as usize;
    bytes.get(at..at + N)?.try_into().ok()
}

#[inline(always)]
pub(super) fn block(bytes: &[u8], at: usize) -> Option<u8x16> {
    window(bytes, at).copied().map(u8x16::from_array)
}

/// The first place from `at` on whose bit `stops` sets.
#[inline(always)]
pub(super) fn first_stop(bytes: &[u8], mut at: usize, stops: impl Fn(u8x16) -> u32) -> Option<usize> {
    loop {
        match stops(block(bytes, at)?) {
            0 => at += 16,
            stops => return Some(at + stops.trailing_zeros() as usize),
        }
    }
}
