//! Reads the fields that are aggregated, and decides the format of their numbers.

use retide_core::internal::{NumberFault, read_decimal};
use retide_core::{Decimal, Time, Value};

use super::Column;
use super::builder::{Attempt, Builder, Problem};
use super::filter::is_plain_number;
use crate::read::{Cell, NumberStyle, is_missing, read_number};
use crate::write::TimeFormatter;

/// The words that `--missing` adds for no value.
#[derive(Clone, Debug, Default)]
pub struct MissingWords {
    words: Vec<String>,
    /// Those that are numbers, such as a logger's -999, which may also be written -999.0.
    numbers: Vec<Decimal>,
}

/// The number that text spells, unless it would have to be rounded.
pub(super) fn exact_number(text: &str) -> Option<Decimal> {
    read_decimal(text.as_bytes()).ok().filter(|(_, rounded)| !rounded).map(|(number, _)| number)
}

impl MissingWords {
    /// They match in any case.
    pub fn new(words: &[String]) -> Self {
        let words: Vec<String> = words.iter().map(|word| word.trim().into()).collect();
        Self { numbers: words.iter().filter_map(|word| exact_number(word)).collect(), words }
    }

    #[inline(always)]
    pub(in crate::read) fn has_numbers(&self) -> bool {
        !self.numbers.is_empty()
    }

    pub(in crate::read) fn contains_number(&self, number: Decimal) -> bool {
        self.numbers.contains(&number)
    }

    /// Whether a cell is one of them.
    #[inline]
    pub fn contains(&self, cell: &Cell<'_>) -> bool {
        !self.words.is_empty()
            && cell.text().is_some_and(|text| {
                self.words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()))
                    || (self.has_numbers()
                        && exact_number(text.trim()).is_some_and(|number| self.numbers.contains(&number)))
            })
    }
}

impl Builder<'_> {
    #[inline(never)]
    pub fn set_value(&mut self, input: usize, slot: usize, cell: &Cell<'_>, numeric: bool) -> Attempt<()> {
        let value = match *cell {
            Cell::Missing | Cell::Null => Value::Null,
            // A result that happens to equal a logger's -999 is a value.
            _ if self.spec.missing.contains(cell) && !self.spec.program.is_number(slot, &self.spec.wanted) => {
                Value::Null
            }
            Cell::Integer(integer) | Cell::Counted(integer, _) => integer.into(),
            Cell::Decimal(number) => number.into(),
            _ if !numeric => self.any_value(slot, cell)?,
            Cell::Number(text) | Cell::Loose(text) | Cell::Text(text) => self.number(input, slot, cell, text.trim())?,
            _ => return Err(self.invalid("bad-number", slot, cell, "which is not a number")),
        };
        self.out.batch.set_value(input, value);
        Ok(())
    }

    /// Reads a number in the style of `formats.numbers[input]`, and decides that if it is open.
    pub fn number(&mut self, input: usize, slot: usize, cell: &Cell<'_>, text: &str) -> Attempt<Value> {
        use NumberStyle::{Comma, Point};
        let held = self.out.formats.numbers[input];
        let result = match (*cell, held) {
            (Cell::Number(_), _) => read_decimal(text.as_bytes()),
            _ if is_missing(text) || text == "-" => return Ok(Value::Null),
            (_, Some(style)) => style.read(text),
            (_, None) => {
                let (style, result) = match (read_number(text, Point), read_number(text, Comma)) {
                    (point, comma) if point == comma => (None, point),
                    _ if let Some(style) = self.style_behind(slot) => (Some(style), style.read(text)),
                    (Ok((point, _)), Ok((comma, _)))
                        if self.commas_possible || text.contains(',') || self.settling.is_some() =>
                    {
                        let cause = format!("which is {point} or {comma}; pass --decimal point or --decimal comma");
                        return Err(Box::new(Problem::Ambiguous(
                            Column::Input(input),
                            self.complaint(slot, cell, &cause),
                            (!self.commas_likely && !text.contains(',')).then_some(Point),
                        )));
                    }
                    (Err(_), Ok(comma)) => (Some(Comma), Ok(comma)),
                    (point, _) => (point.is_ok().then_some(Point), point),
                };
                self.out.formats.numbers[input] = style;
                result
            }
        };
        match result {
            Ok((number, _)) if self.spec.missing.contains_number(number) => Ok(Value::Null),
            Ok((number, rounded)) => {
                if rounded {
                    let message = self.complaint(slot, cell, "and digits past the 18th are rounded");
                    self.warn("rounded", || message);
                }
                Ok(number.into())
            }
            Err(NumberFault::TooLarge) => {
                Err(self.invalid("bad-number", slot, cell, "and a measure must be under 10^20"))
            }
            Err(NumberFault::Syntax) => Err(self.invalid(
                "bad-number",
                slot,
                cell,
                match held {
                    Some(Point) if read_number(text, Comma).is_ok() => {
                        "but this column has decimal points; see --decimal"
                    }
                    Some(Comma) if read_number(text, Point).is_ok() => {
                        "but this column has decimal commas; see --decimal"
                    }
                    _ if self.is_debezium && is_like_base64(text) => {
                        "which may be a decimal in base64, but the event has no schema; \
                         set the connector's decimal.handling.mode to string, or value.converter.schemas.enable to true"
                    }
                    _ => "which is not a number; write just its digits, or name it in --missing if it means no value",
                },
            )),
        }
    }

    /// The style that is decided for the fields which a slot is computed from, if they agree on one.
    fn style_behind(&self, slot: usize) -> Option<NumberStyle> {
        slot.checked_sub(self.spec.wanted.names.len())?;
        let fields = self.spec.program.fields_behind([slot], &self.spec.wanted);
        let all = self.spec.number_slots().zip(&self.out.formats.numbers);
        let mut styles = all.filter(|(slot, _)| fields.contains(slot)).filter_map(|(_, style)| *style);
        styles.next().filter(|first| styles.all(|style| style == *first))
    }

    /// Sets the value whose `min` and `max` are those of the time field. An epoch number stays that number. Any other
    /// time is written as a row's bounds are.
    #[inline(never)]
    pub fn set_time_value(&mut self, input: usize, cell: &Cell<'_>, time: Time, formatter: &TimeFormatter) {
        let number = match *cell {
            Cell::Counted(..) => None,
            _ => cell.text().and_then(|text| read_decimal(text.trim().as_bytes()).ok()),
        };
        let value = number.map_or_else(|| formatter.format(time).into(), |(number, _)| number.into());
        self.out.batch.set_value(input, value);
    }

    /// A value for an aggregate that takes text too. Only what is plainly a number becomes one: `007` stays text.
    fn any_value(&self, slot: usize, cell: &Cell<'_>) -> Attempt<Value> {
        let text = match *cell {
            Cell::Loose(text) if is_missing(text.trim()) => return Ok(Value::Null),
            _ => cell.text().ok_or_else(|| self.invalid("bad-value", slot, cell, ""))?,
        };
        let number = match is_plain_number(&text, self.commas_likely) || matches!(cell, Cell::Number(_)) {
            true if text.contains(',') => read_number(&text, NumberStyle::Comma),
            true => read_decimal(text.as_bytes()),
            false => Err(NumberFault::Syntax),
        };
        Ok(number.ok().filter(|(_, rounded)| !rounded).map_or_else(|| (*text).into(), |(number, _)| number.into()))
    }
}

fn is_like_base64(text: &str) -> bool {
    text.len().is_multiple_of(4) && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+/=".contains(&byte))
}
