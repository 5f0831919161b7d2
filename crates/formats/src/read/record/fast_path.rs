//! The fast path, which reads the plain puts of a run a column at a time.
//!
//! Whatever is in doubt is left to the builder's general path.

use std::ops::{ControlFlow, Range};

use retide_core::internal::{LAST_CIVIL, encode_part, read_decimal};
use retide_core::{Decimal, Time};

use super::builder::Builder;
use crate::civil::DAY;
use crate::read::date_text::Minute;
use crate::read::expression::Value;
use crate::read::run::{NO_INTEGER, RUN, Run};
use crate::read::{Cell, NumberStyle, TimeFormat};

/// In the column of times, a record that needs the general path.
const SLOW_PATH: Time = NO_INTEGER;
/// Setting up the columns does not pay for fewer records.
const FEWEST_ROWS: usize = 4;

/// The columns of a run that outlive it, to save setting them up.
pub(super) struct Scratch {
    times: [Time; RUN],
    /// The times as they were before any record was marked for its key or its numbers.
    unmarked_times: [Time; RUN],
    integers: [i64; RUN],
    /// For each input.
    numbers: Vec<[Option<Decimal>; RUN]>,
    /// The encodings of keys that are not a field as it stands.
    keys: String,
}

impl Scratch {
    pub fn new(inputs: usize) -> Self {
        Self {
            times: [0; RUN],
            unmarked_times: [0; RUN],
            integers: [0; RUN],
            numbers: vec![[None; RUN]; inputs],
            keys: String::new(),
        }
    }
}

impl Builder<'_> {
    /// `verdicts` says whether each record passes `--filter`, and is empty if the job has none.
    pub fn take_run(
        &mut self,
        run: &impl Run,
        fields: usize,
        verdicts: &[Value<'_>],
        mut general_path: impl FnMut(&mut Self, usize) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let rows = run.rows();
        let Some(mut scratch) = self.scratch.take_if(|_| rows >= FEWEST_ROWS) else {
            return (0..rows).try_for_each(|row| general_path(self, row));
        };
        let Scratch { times, unmarked_times, integers, numbers, keys: encoded } = &mut *scratch;
        let (times, integers) = (&mut times[..rows], &mut integers[..rows]);
        self.read_times(run, times);
        let (mut keys, mut ids) = ([None; RUN], [None; RUN]);
        if let Some(slot) = self.spec.op {
            run.texts(slot, &mut keys[..rows]);
            mark(times, &keys, |op| matches!(op, Some("insert" | "update" | "put" | "")));
        }
        if let Some(slot) = self.spec.id {
            run.texts(slot, &mut ids[..rows]);
            mark(times, &ids, |id| id.is_some_and(|id| !id.is_empty()));
        }
        if !verdicts.is_empty() {
            unmarked_times[..rows].copy_from_slice(times);
        }
        for (input, numbers) in numbers.iter_mut().enumerate() {
            self.read_numbers(run, input, integers, numbers, times);
        }
        self.read_keys(run, encoded, &mut keys[..rows]);
        mark(times, &keys, Option::is_some);
        // A record that the filter drops needs no key and no numbers.
        for (row, verdict) in verdicts.iter().enumerate() {
            let is_kept = matches!(verdict, Value::Boolean(true));
            let if_dropped = if matches!(verdict, Value::Failed(_)) { SLOW_PATH } else { unmarked_times[row] };
            times[row] = if is_kept { times[row] } else { if_dropped };
            keys[row] = keys[row].filter(|_| is_kept);
        }

        let mut from = 0;
        while from < rows {
            let until = times[from..].iter().position(|time| *time == SLOW_PATH).map_or(rows, |offset| from + offset);
            if until > from {
                let numbers = numbers.iter().map(|column| &column[from..until]);
                self.out.batch.push_puts(&times[from..until], &keys[from..until], &ids[from..until], numbers);
                if let Some(verdicts) = verdicts.get(from..until) {
                    self.out.batch.filter_last(verdicts.iter().map(|verdict| matches!(verdict, Value::Boolean(true))));
                }
                self.note_puts(run, from..until, fields);
            }
            if until < rows {
                general_path(self, until)?;
            }
            from = until + 1;
        }
        self.scratch = Some(scratch);
        ControlFlow::Continue(())
    }

    #[inline(always)]
    fn note_puts(&mut self, run: &impl Run, rows: Range<usize>, fields: usize) {
        self.out.places.extend(rows.clone().map(|row| run.place(row)));
        self.out.has_puts = true;
        if !self.all_seen {
            self.note_seen((0..fields).map(|slot| run.cell(slot, rows.start) != Cell::Missing));
        }
    }

    /// Reads the times of a run. It leaves a time to the general path if its format is not decided yet, or if it is so
    /// near 1970 that it needs a warning.
    #[inline(never)]
    fn read_times(&self, run: &impl Run, times: &mut [Time]) {
        let (slot, format) = (self.spec.time, self.out.formats.time);
        let micros = match format {
            Some(TimeFormat::Ticks) => return run.integers(slot, times),
            Some(TimeFormat::Epoch(nanos @ 1000..)) => nanos / 1000,
            _ => {
                let mut texts = [None; RUN];
                if format == Some(TimeFormat::Iso) {
                    run.texts(slot, &mut texts[..times.len()]);
                }
                let mut recent = Minute::EPOCH;
                for (row, (time, text)) in times.iter_mut().zip(&texts).enumerate() {
                    let read = match text {
                        Some(text) => self.spec.times.read_iso(text, &mut recent),
                        None => self.spec.times.read_fast(&run.cell(slot, row), format),
                    };
                    *time = read.filter(|time| *time >= 365 * DAY).unwrap_or(SLOW_PATH);
                }
                return;
            }
        };
        run.integers(slot, times);
        let usual = 365 * DAY / micros..=LAST_CIVIL / micros;
        for time in times {
            *time = if usual.contains(time) { *time * micros } else { SLOW_PATH };
        }
    }

    #[inline(never)]
    fn read_numbers(
        &self,
        run: &impl Run,
        input: usize,
        integers: &mut [i64],
        numbers: &mut [Option<Decimal>],
        times: &mut [Time],
    ) {
        let (slot, has_points) =
            (self.spec.inputs[input].0, self.out.formats.numbers[input] == Some(NumberStyle::Point));
        run.integers(slot, integers);
        numbers.iter_mut().zip(&*integers).for_each(|(number, integer)| *number = Some((*integer).into()));
        if !integers.contains(&NO_INTEGER) {
            return;
        }
        for (row, _) in integers.iter().enumerate().filter(|(_, integer)| **integer == NO_INTEGER) {
            let exact = |text: &str| {
                read_decimal(text.as_bytes()).ok().filter(|(_, rounded)| !rounded).map(|(number, _)| Some(number))
            };
            let number = match run.cell(slot, row) {
                Cell::Missing | Cell::Null | Cell::Loose("") => Some(None),
                Cell::Decimal(number) => Some(Some(number)),
                Cell::Number(text) => exact(text),
                Cell::Loose(text) | Cell::Text(text) if has_points => exact(text),
                cell => cell.integer().map(|integer| Some(integer.into())),
            };
            match number {
                Some(number) => numbers[row] = number,
                None => times[row] = SLOW_PATH,
            }
        }
    }

    #[inline(never)]
    fn read_keys<'a>(&self, run: &'a impl Run, encoded: &'a mut String, keys: &mut [Option<&'a str>]) {
        if let [slot] = self.spec.keys[..] {
            run.texts(slot, keys);
            if keys[0].is_some() {
                return;
            }
        }
        let mut ends = [None; RUN];
        encoded.clear();
        for (row, end) in ends[..keys.len()].iter_mut().enumerate() {
            let start = encoded.len();
            let encode = |(nth, &slot): (usize, &usize)| match run.cell(slot, row) {
                Cell::Integer(integer) => {
                    Some(itoa::Buffer::new().format(integer)).map(|text| encode_part(nth, text, encoded))
                }
                cell => cell.text().map(|text| encode_part(nth, &text, encoded)),
            };
            *end = self.spec.keys.iter().enumerate().try_for_each(encode).map(|()| (start, encoded.len()));
        }
        keys.iter_mut().zip(ends).for_each(|(key, bounds)| *key = bounds.map(|(start, end)| &encoded[start..end]));
    }
}

#[inline(always)]
fn mark<T>(times: &mut [Time], column: &[T], is_fast: impl Fn(&T) -> bool) {
    for (time, _) in times.iter_mut().zip(column).filter(|(_, cell)| !is_fast(cell)) {
        *time = SLOW_PATH;
    }
}
