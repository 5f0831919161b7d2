//! What one pass over a file shows of each field.

use std::collections::HashSet;
use std::ops::ControlFlow;

use retide_core::Time;
use retide_formats::internal::{
    Cell, DAY, Fault, Hint, MissingWords, NumberStyle, Place, TimeFault, TimeFormat, TimeReader, Visitor, is_missing,
    read_number,
};

/// Different values are counted up to this many.
pub(super) const MAX_DISTINCT: usize = 10_000;
const SAMPLES: usize = 3;

#[derive(Default)]
pub(super) struct Field {
    pub name: String,
    pub present: u64,
    pub integers: u64,
    pub numbers: u64,
    pub nested: u64,
    pub distinct: HashSet<String>,
    pub example: String,
    /// Its first few different values.
    pub samples: Vec<String>,
    pub times: Times,
}

#[derive(Default)]
pub(super) struct Times {
    pub format: Option<TimeFormat>,
    pub count: u64,
    /// A value with two readings that was met before the format was known, with its remedy.
    pub ambiguity: Option<String>,
    pub span: Option<(Time, Time)>,
    /// How far each record that is out of order is behind the highest time before it.
    behind: Vec<u64>,
    failures: u64,
}

impl Times {
    pub fn in_format(format: Option<TimeFormat>) -> Self {
        Self { format, ..Self::default() }
    }

    /// The median, 99th percentile and maximum of how far records are out of order.
    pub fn disorder(&self) -> [u64; 3] {
        let (mut behind, in_order) = (self.behind.clone(), self.count - self.behind.len() as u64);
        behind.sort_unstable();
        let ranks = [50, 99, 100].map(|percent| (self.count * percent).div_ceil(100).checked_sub(in_order + 1));
        ranks.map(|rank| rank.map_or(0, |rank| behind[rank as usize]))
    }

    fn note(&mut self, reader: &TimeReader, cell: Cell<'_>, is_named: bool) {
        // A column that starts with this many other things is not a time, and trying is slow.
        if self.failures > 100 + self.count {
            return;
        }
        let mut format = self.format;
        let mut result = reader.read(&cell, &mut format);
        let is_recent = |time: &Time| (20 * 365 * DAY..130 * 365 * DAY).contains(time);
        let is_number = || cell.text().is_some_and(|text| read_number(&text, NumberStyle::Point).is_ok());
        let needs_asking = is_named && matches!(result, Err(TimeFault::Ambiguous(_)));
        // Any number is an epoch of some day, so one that is not recent is a time only if its name says so.
        if self.format.is_none() && !result.as_ref().is_ok_and(is_recent) && is_number() && !needs_asking {
            if !is_named {
                result = Err(TimeFault::Invalid(String::new()));
            } else if result != Ok(0) {
                format = Some(TimeFormat::Ticks);
                result = reader.read(&cell, &mut format);
            }
        }
        match result {
            Ok(time) => {
                let (low, high) = self.span.unwrap_or((time, time));
                if time < high {
                    self.behind.push(high.abs_diff(time));
                }
                self.format = format;
                self.span = Some((low.min(time), high.max(time)));
                self.count += 1;
            }
            Err(TimeFault::Ambiguous(remedy)) => {
                self.ambiguity.get_or_insert_with(|| format!("{:?}, {remedy}", cell.text().unwrap_or_default()));
            }
            Err(TimeFault::Invalid(_)) => self.failures += 1,
        }
    }
}

impl Field {
    /// Whether its name has any of these lowercase words. `source.tsMs` has `source`, `ts` and `ms`.
    pub fn has_word(&self, words: &[&str]) -> bool {
        let mut spaced = String::new();
        for (c, before) in self.name.chars().zip(" ".chars().chain(self.name.chars())) {
            if c.is_uppercase() && before.is_lowercase() {
                spaced.push(' ');
            }
            spaced.extend(c.to_lowercase());
        }
        spaced.split(|c: char| !c.is_alphanumeric()).any(|word| words.contains(&word))
    }

    pub fn is_named_like_time(&self) -> bool {
        self.has_word(&["t", "ts", "at", "time", "timestamp", "date", "datetime", "tick", "when"])
    }

    pub fn is_time(&self) -> bool {
        self.times.ambiguity.is_some() || self.times.count * 2 > self.present
    }

    pub fn is_number(&self) -> bool {
        self.present > 0 && self.numbers == self.present
    }
}

pub(super) struct Survey {
    pub fields: Vec<Field>,
    pub records: u64,
    pub faults: u64,
    /// The first record of the current chunk that cannot be read: its line in the chunk, and the cause.
    pub first_fault: Option<(u32, Fault)>,
    named_like_time: Vec<bool>,
    reader: TimeReader,
    missing: MissingWords,
}

impl Survey {
    pub fn new(fields: Vec<Field>, time: Option<&str>, reader: TimeReader, missing: MissingWords) -> Self {
        let named_like_time =
            fields.iter().map(|field| field.is_named_like_time() || Some(&*field.name) == time).collect();
        Self { fields, records: 0, faults: 0, first_fault: None, named_like_time, reader, missing }
    }
}

impl Visitor for Survey {
    fn record(&mut self, cells: &[Cell<'_>], _: Hint<'_>, _: Place) -> ControlFlow<()> {
        self.records += 1;
        for ((field, &cell), &is_named) in self.fields.iter_mut().zip(cells).zip(&self.named_like_time) {
            let Some(text) = cell.text() else {
                field.nested += 1;
                continue;
            };
            let value = text.trim();
            if value.is_empty() || (matches!(cell, Cell::Loose(_)) && is_missing(value)) || self.missing.contains(&cell)
            {
                continue;
            }
            let is_integer = value.parse::<i64>().is_ok();
            let is_number =
                || [NumberStyle::Point, NumberStyle::Comma].iter().any(|style| read_number(value, *style).is_ok());
            field.integers += u64::from(is_integer);
            field.numbers += u64::from(is_integer || (field.numbers == field.present && is_number()));
            field.present += 1;
            let shortened = &value[..value.floor_char_boundary(200)];
            if field.distinct.len() < MAX_DISTINCT && !field.distinct.contains(shortened) {
                field.distinct.insert(shortened.to_owned());
                if field.samples.len() < SAMPLES {
                    field.samples.push(shortened.to_owned());
                }
            }
            if field.example.is_empty() {
                field.example = value.chars().take(40).collect();
            }
            field.times.note(&self.reader, cell, is_named);
        }
        ControlFlow::Continue(())
    }

    fn fault(&mut self, place: Place, fault: Fault) {
        self.faults += 1;
        self.first_fault.get_or_insert((place.line, fault));
    }
}
