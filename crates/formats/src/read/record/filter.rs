//! The conditions of `--where`.

use retide_core::Decimal;
use retide_core::internal::read_decimal;

use super::measure::exact_number;
use crate::read::{Cell, NumberStyle, read_number};

/// A condition of `--where`.
#[derive(Clone, Debug)]
pub struct Filter {
    /// The field.
    pub slot: usize,
    /// The text to compare it with. A missing field is the empty text.
    value: String,
    /// The number that the text spells, if it spells one.
    number: Option<Decimal>,
    is_plain_number: bool,
    is_integer: bool,
    is_boolean: bool,
    /// Whether they must be equal, or must differ.
    equal: bool,
}

/// What is known of how an input writes its numbers.
#[derive(Clone, Copy, Default)]
pub(super) struct DecimalMarks {
    /// What `--decimal` says.
    pub given: Option<NumberStyle>,
    /// Whether a comma is likely to be decimal, if that says nothing.
    pub commas_likely: bool,
}

/// A data frame writes 200 as 200.0.
fn is_integer_with_point(text: &str) -> bool {
    text.trim_end_matches('0').ends_with('.')
}

/// Whether text is digits with an optional sign and fraction. `007` is not, since it is more likely a code.
pub(super) fn is_plain_number(text: &str, may_have_comma: bool) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let marks = if may_have_comma { &['.', ','][..] } else { &['.'] };
    let (whole, fraction) = digits.split_once(marks).unwrap_or((digits, "0"));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    is_digits(whole) && is_digits(fraction) && (whole == "0" || !whole.starts_with('0'))
}

impl Filter {
    /// The condition that the field `slot` is `equal` to `value`, or is not.
    pub fn new(slot: usize, value: &str, equal: bool) -> Self {
        Self {
            slot,
            value: value.into(),
            number: exact_number(value),
            is_plain_number: is_plain_number(value, false),
            is_integer: value.bytes().all(|byte| byte.is_ascii_digit()),
            is_boolean: ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(value)),
            equal,
        }
    }

    /// Whether a record with this `cell` passes.
    #[inline]
    pub(super) fn holds(&self, cell: &Cell<'_>, marks: DecimalMarks) -> bool {
        let is_equal = cell.text().is_some_and(|text| {
            text == self.value
                || (self.is_boolean && text.eq_ignore_ascii_case(&self.value))
                || self.number.is_some_and(|number| self.number_in(cell, marks) == Some(number))
        });
        is_equal == self.equal
    }

    /// The number to compare a cell as, if it should not be compared just as text.
    fn number_in(&self, cell: &Cell<'_>, marks: DecimalMarks) -> Option<Decimal> {
        let read = match *cell {
            Cell::Integer(integer) | Cell::Counted(integer, _) if self.is_plain_number => return Some(integer.into()),
            Cell::Decimal(number) => return Some(number),
            // Plain integers are equal only if their texts are. This spares most records the parsing.
            Cell::Loose(text) if self.is_integer && text.bytes().all(|byte| byte.is_ascii_digit()) => return None,
            Cell::Number(text) => read_decimal(text.as_bytes()),
            Cell::Loose(text) if self.is_plain_number && is_plain_number(text, true) => match marks.given {
                Some(style) => read_number(text, style).or_else(|_| read_decimal(text.as_bytes())),
                None if marks.commas_likely && !is_integer_with_point(text) => {
                    match (read_number(text, NumberStyle::Point), read_number(text, NumberStyle::Comma)) {
                        // `1,000` may be one or a thousand.
                        (Ok(point), Ok(comma)) if point != comma => return None,
                        (point, comma) => point.or(comma),
                    }
                }
                None => read_decimal(text.as_bytes()),
            },
            // Any other string in a typed format, such as "1.10", is meant as text.
            Cell::Loose(text) | Cell::Text(text) if is_integer_with_point(text) => read_decimal(text.as_bytes()),
            _ => return None,
        };
        read.ok().filter(|(_, rounded)| !rounded).map(|(number, _)| number)
    }
}
