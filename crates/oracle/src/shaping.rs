//! Empty windows and running totals, from the whole list of events.

use std::collections::BTreeSet;

use num_bigint::BigInt;

use crate::{Model, Row, Windows, spell};

/// The flags of these names.
#[derive(Clone, Debug, Default)]
pub struct Shaping {
    pub fill: bool,
    pub running: Option<Windows>,
    pub from: Option<i64>,
    pub to: Option<i64>,
}

fn scaled(value: &str) -> BigInt {
    let (whole, fraction) = value.split_once('.').unwrap_or((value, ""));
    if value == "null" { BigInt::ZERO } else { format!("{whole}{fraction:0<18}").parse().unwrap() }
}

impl Model {
    /// The rows, by end, then key, then start.
    pub fn shaped_rows(&self, shaping: &Shaping) -> Vec<Row> {
        let mut rows = self.rows();
        rows.retain(|row| shaping.to.is_none_or(|to| row.start < to));
        if shaping.fill {
            rows.extend(self.empty_rows(&rows, shaping));
        }
        rows.sort_by_key(|row| (row.end, row.key.clone(), row.start));
        if let Some(running) = &shaping.running {
            rows = rows.iter().map(|row| self.with_running_totals(row, &rows, running)).collect();
        }
        rows.retain(|row| shaping.from.is_none_or(|from| row.end > from));
        rows
    }

    fn empty_rows(&self, rows: &[Row], shaping: &Shaping) -> Vec<Row> {
        let Some(latest) = self.events().map(|event| event.time).max() else { return Vec::new() };
        let mut empty = BTreeSet::new();
        for row in rows {
            let first = rows.iter().find(|first| first.key == row.key).unwrap();
            let from = shaping.from.map_or(first.end, |from| from.min(first.end));
            // Every window that ends after `from` and starts by the last time holds one of these ticks, if it is short.
            let last = shaping.to.map_or(latest, |to| to - 1);
            for tick in from.min(last)..=last {
                let windows = self.windows.containing(&row.key, tick).into_iter().filter(|(_, end)| *end > from);
                empty.extend(windows.map(|(start, end)| (row.key.clone(), start, end)));
            }
        }
        empty.retain(|(key, start, _)| !rows.iter().any(|row| row.key == *key && row.start == *start));
        let empty_row = |(key, start, end)| {
            let mut row = self.row(key, start, end, &[]);
            for (value, _) in row.values.iter_mut().zip(&self.aggregates).filter(|(_, name)| **name == "sum:v") {
                *value = "0".into();
            }
            row
        };
        empty.into_iter().map(empty_row).collect()
    }

    fn with_running_totals(&self, row: &Row, rows: &[Row], running: &Windows) -> Row {
        let period = |row: &Row| running.containing(&row.key, row.start);
        let so_far = rows.iter().filter(|other| other.key == row.key && other.start <= row.start);
        let so_far = so_far.filter(|other| period(other) == period(row));
        let mut row = row.clone();
        for (nth, name) in self.aggregates.iter().enumerate() {
            if matches!(*name, "count" | "count:v" | "sum:v" | "integral:v" | "increase:v") {
                row.values.push(spell(so_far.clone().map(|other| scaled(&other.values[nth])).sum::<BigInt>()));
            }
        }
        row
    }
}
