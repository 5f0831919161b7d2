//! Reads the fields that are aggregated, and decides the format of their numbers.

use retide_core::Value;
use retide_core::internal::{NumberFault, read_decimal};

use super::Column;
use super::builder::{Attempt, Builder, Problem};
use crate::read::{Cell, NumberStyle, is_missing, read_number};

impl Builder<'_> {
    #[inline(never)]
    pub fn set_value(&mut self, input: usize, slot: usize, cell: &Cell<'_>, numeric: bool) -> Attempt<()> {
        let value = match *cell {
            Cell::Missing | Cell::Null => Value::Null,
            _ if !numeric => self.any_value(slot, cell)?,
            Cell::Number(text) | Cell::Loose(text) | Cell::Text(text) => self.number(input, slot, cell, text.trim())?,
            _ => return Err(self.invalid("bad-number", slot, cell, "which is not a number")),
        };
        self.out.batch.set_value(input, value);
        Ok(())
    }

    fn number(&mut self, input: usize, slot: usize, cell: &Cell<'_>, text: &str) -> Attempt<Value> {
        use NumberStyle::{Comma, Point};
        let held = self.out.formats.numbers[input];
        let result = match (*cell, held) {
            (Cell::Number(_), _) => read_decimal(text.as_bytes()),
            _ if is_missing(text) || text == "-" => return Ok(Value::Null),
            (_, Some(Point)) => read_decimal(text.as_bytes()).or_else(|_| read_number(text, Point)),
            (_, Some(Comma)) => read_number(text, Comma),
            (_, None) => {
                let (style, result) = match (read_number(text, Point), read_number(text, Comma)) {
                    (point, comma) if point == comma => (None, point),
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
                    _ => "which is not a number; write just its digits, or leave it empty",
                },
            )),
        }
    }

    /// A value for an aggregate that takes text too. Only what is plainly a number becomes one: `007` stays text.
    fn any_value(&self, slot: usize, cell: &Cell<'_>) -> Attempt<Value> {
        let text = match *cell {
            Cell::Loose(text) if is_missing(text.trim()) => return Ok(Value::Null),
            Cell::Integer(integer) => return Ok(integer.into()),
            _ => cell.text().ok_or_else(|| self.invalid("bad-value", slot, cell, ""))?,
        };
        let digits = text.strip_prefix('-').unwrap_or(&text);
        let (whole, fraction) =
            digits.split_once(if self.commas_likely { &['.', ','][..] } else { &['.'] }).unwrap_or((digits, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        let is_plain = is_digits(whole) && is_digits(fraction) && (whole == "0" || !whole.starts_with('0'));
        let number = match is_plain || matches!(cell, Cell::Number(_)) {
            true if text.contains(',') => read_number(&text, NumberStyle::Comma),
            true => read_decimal(text.as_bytes()),
            false => Err(NumberFault::Syntax),
        };
        Ok(number.ok().filter(|(_, rounded)| !rounded).map_or_else(|| (*text).into(), |(number, _)| number.into()))
    }
}
