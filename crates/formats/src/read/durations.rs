//! Arrow's durations as measures. Each is read as a count of its column's unit, which the results do not show.

use std::collections::BTreeMap;

use arrow_schema::{DataType, TimeUnit};

use super::Wanted;
use super::columns::Columns;
use crate::Error;
use crate::text::quoted;

/// The unit that each measure has had in the inputs so far, with the name of the first input that had it.
#[derive(Default)]
pub(super) struct DurationUnits(BTreeMap<usize, (TimeUnit, String)>);

fn describe(unit: TimeUnit) -> &'static str {
    match unit {
        TimeUnit::Second => "seconds",
        TimeUnit::Millisecond => "milliseconds",
        TimeUnit::Microsecond => "microseconds",
        TimeUnit::Nanosecond => "nanoseconds",
    }
}

impl DurationUnits {
    /// Fails if a measure of `input` has another unit than before. It returns a warning for each unit that is new.
    pub fn check(&mut self, input: &str, columns: &Columns, wanted: &Wanted) -> Result<Vec<String>, Error> {
        let mut warnings = Vec::new();
        for &slot in &wanted.numbers {
            let DataType::Duration(unit) = columns.paths[slot].kind else { continue };
            let fact = format!("{} is a duration in {}", quoted(&wanted.names[slot]), describe(unit));
            match self.0.get(&slot) {
                Some((earlier, _)) if *earlier == unit => {}
                Some((earlier, other)) => {
                    let cause =
                        format!("{fact}, but in {other} it is in {}; cast both to one unit", describe(*earlier));
                    return Err(Error::reading(input, cause));
                }
                None => {
                    warnings.push(format!("{input}: {fact}, so its results are in that unit"));
                    self.0.insert(slot, (unit, input.into()));
                }
            }
        }
        Ok(warnings)
    }
}
