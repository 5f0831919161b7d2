//! Comparisons, including those of fields whose kind only the record shows.

use std::cmp::Ordering;

use retide_core::Decimal;
use retide_core::internal::read_decimal;

use super::evaluate::Evaluator;
use super::number::decimal;
use super::{Cause, Source, Value};
use crate::read::{Cell, NumberStyle, is_missing, read_number};

/// The orderings for which a comparison is true, as a bit for each of less, equal and greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Test(u8);

impl Test {
    pub const LESS: Self = Self(0b001);
    pub const EQUAL: Self = Self(0b010);
    pub const GREATER: Self = Self(0b100);
    pub const AT_MOST: Self = Self(0b011);
    pub const AT_LEAST: Self = Self(0b110);
    pub const UNEQUAL: Self = Self(0b101);

    #[inline(always)]
    pub fn passes(self, ordering: Ordering) -> bool {
        self.0 >> (ordering as i8 + 1) & 1 == 1
    }

    pub fn is_equality(self) -> bool {
        self == Self::EQUAL || self == Self::UNEQUAL
    }
}

/// One side of a comparison in which a field takes part.
#[derive(Clone, Copy, Debug)]
pub(super) enum Side {
    /// A value of any kind, which is the operand of this number.
    Operand(usize),
    Text,
}

/// The order of two values of one kind. `None` if either is null or a failure.
#[inline(always)]
pub(super) fn order(left: &Value<'_>, right: &Value<'_>) -> Option<Ordering> {
    match (left, right) {
        (Value::Cell(Cell::Integer(left)), Value::Cell(Cell::Integer(right))) => Some(left.cmp(right)),
        (Value::Cell(Cell::Text(left)), Value::Cell(Cell::Text(right))) => Some(left.cmp(right)),
        (Value::Cell(left), Value::Cell(right)) => Some(decimal(left)?.cmp(&decimal(right)?)),
        (Value::Boolean(left), Value::Boolean(right)) => Some(left.cmp(right)),
        _ => None,
    }
}

/// Whether text is a number in either style. `007` is not, since it is more likely a code.
fn spells_number(text: &str) -> bool {
    let digits = text.trim_start_matches(['-', '+', '(', '\u{2212}']);
    let may_be_one = match digits.as_bytes() {
        [b'0', b'0'..=b'9', ..] => false,
        [b'0'..=b'9' | b'.' | b',', ..] => !text.contains(':'),
        _ => false,
    };
    may_be_one
        && (read_decimal(text.as_bytes()).is_ok()
            || [NumberStyle::Point, NumberStyle::Comma].iter().any(|style| read_number(text, *style).is_ok()))
}

fn is_typed_number(cell: &Cell<'_>) -> bool {
    matches!(cell, Cell::Number(_) | Cell::Integer(_) | Cell::Decimal(_) | Cell::Counted(..))
}

fn is_typed_time(cell: &Cell<'_>) -> bool {
    match *cell {
        Cell::Instant(_) | Cell::Local(_) => true,
        Cell::Counted(count, unit) => unit.to_micros(count).is_some(),
        _ => false,
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Spelling {
    Number,
    NoValue,
    Other,
}

impl Side {
    fn spelling(self, cell: &Cell<'_>, evaluator: &Evaluator<'_, '_>) -> Spelling {
        let (Cell::Loose(text) | Cell::Text(text)) = *cell else { return Spelling::Number };
        match self {
            Self::Text if read_decimal(text.as_bytes()).is_ok() && spells_number(text) => Spelling::Number,
            Self::Text => Spelling::Other,
            Self::Operand(_) if spells_number(text.trim()) => Spelling::Number,
            Self::Operand(_) if is_missing(text.trim()) || evaluator.reading.missing.contains(cell) => {
                Spelling::NoValue
            }
            Self::Operand(_) => Spelling::Other,
        }
    }
}

impl<'a> Evaluator<'a, '_> {
    /// The order of two values, or else the null or the failure that their comparison is.
    pub fn order_any(&self, test: Test, values: [Value<'a>; 2], sides: [Side; 2]) -> Result<Ordering, Value<'a>> {
        let cells = match values {
            [Value::Cell(left), Value::Cell(right)] if !values.iter().any(Value::is_null) => [left, right],
            _ => return Err(Value::failure_or_null(&values)),
        };
        let fail = |at: usize, cause| self.fail(self.source_of(sides[at]), cells[at], cause);
        if let Some(at) = cells.iter().position(|cell| *cell == Cell::Nested) {
            return Err(fail(at, Cause::NotText));
        }
        if let Some(at) = cells.iter().position(is_typed_time) {
            let [left, right] = cells.map(|cell| self.reading.times.read(&cell, &mut None).ok());
            return left.zip(right).map(|(left, right)| left.cmp(&right)).ok_or_else(|| fail(at, Cause::NotComparable));
        }

        let typed_number = cells.iter().position(is_typed_number);
        let are_fields = matches!(sides, [Side::Operand(_), Side::Operand(_)]);
        // The strings "1.10" and "1.1" are more likely two versions than one amount.
        let is_text_meant =
            test.is_equality() && typed_number.is_none() && !matches!(cells, [Cell::Loose(_), Cell::Loose(_)]);
        let spell_numbers = || {
            let spellings = [0, 1].map(|at| sides[at].spelling(&cells[at], self));
            spellings.contains(&Spelling::Number) && !spellings.contains(&Spelling::Other)
        };
        if (are_fields && typed_number.is_some()) || (!is_text_meant && spell_numbers()) {
            let numbers = [0, 1].map(|at| self.number_on(sides[at], cells[at]));
            return order(&numbers[0], &numbers[1]).ok_or_else(|| Value::failure_or_null(&numbers));
        }
        match typed_number {
            Some(at) if !test.is_equality() => Err(fail(at, Cause::NotComparable)),
            _ => Ok(cells[0].text().cmp(&cells[1].text())),
        }
    }

    fn source_of(&self, side: Side) -> Source {
        match side {
            Side::Operand(operand) => self.program.operands[operand],
            Side::Text => Source::Column(self.column),
        }
    }

    fn number_on(&self, side: Side, cell: Cell<'a>) -> Value<'a> {
        match side {
            Side::Operand(operand) => self.read_operand(operand, cell),
            Side::Text => {
                let number = cell.text().and_then(|text| text.parse::<Decimal>().ok());
                Value::Cell(number.map_or(Cell::Null, Cell::Decimal))
            }
        }
    }

    /// `least` or `greatest` of one record's values, which skips nulls.
    pub fn extreme(&self, test: Test, values: impl Iterator<Item = Value<'a>>, sides: &[Side]) -> Value<'a> {
        let mut best: Option<(usize, Value<'a>)> = None;
        for (at, value) in values.enumerate().filter(|(_, value)| !value.is_null()) {
            if matches!(value, Value::Failed(_)) {
                return value;
            }
            let ordering = match best {
                None => None,
                Some((_, held)) if sides.is_empty() => order(&value, &held),
                Some((held_at, held)) => match self.order_any(test, [value, held], [sides[at], sides[held_at]]) {
                    Ok(ordering) => Some(ordering),
                    Err(failure @ Value::Failed(_)) => return failure,
                    // One of them is a word for no value, and the other is a number.
                    Err(_) if self.number_on(sides[at], value.cell()).is_null() => continue,
                    Err(_) => None,
                },
            };
            if ordering.is_none_or(|ordering| test.passes(ordering)) {
                best = Some((at, value));
            }
        }
        best.map_or(super::value::NULL, |(_, value)| value)
    }
}
