//! Evaluates a program for a run of records, a column at a time.
//!
//! All values are in one slice, a column after another. A node leaves its result in the first free column, and its
//! arguments are evaluated into that one and those after it. The slice and all computed text are in an arena that the
//! caller reuses, so that nothing is allocated for a record.

use bumpalo::Bump;
use retide_core::Decimal;

use super::compare::order;
use super::number::{self, Arithmetic, decimal};
use super::value::NULL;
use super::{Cause, Failure, Node, Operation, Program, Reading, Records, Source, Value, text};
use crate::read::Cell;

/// The most text that a program may make for one record.
const MAX_TEXT_BYTES: usize = 1 << 20;

/// The values of a program's columns for some records.
#[derive(Clone, Copy)]
pub(in crate::read) struct Columns<'a> {
    values: &'a [Value<'a>],
    rows: usize,
    /// For each record, whether it passes all filters. It is empty if there are none.
    pub verdicts: &'a [Value<'a>],
}

impl<'a> Columns<'a> {
    #[inline(always)]
    pub fn column(&self, number: usize) -> &'a [Value<'a>] {
        &self.values[number * self.rows..][..self.rows]
    }

    /// The value of each column for one record.
    #[inline(always)]
    pub fn row(&self, row: usize) -> impl Iterator<Item = &'a Value<'a>> {
        self.values[row..].iter().step_by(self.rows)
    }
}

impl Program {
    pub(in crate::read) fn evaluate<'a>(
        &'a self,
        records: &dyn Records<'a>,
        reading: Reading<'_>,
        arena: &'a Bump,
    ) -> Columns<'a> {
        let rows = records.count();
        let values = arena.alloc_slice_fill_copy(self.width * rows, NULL);
        let text_made = arena.alloc_slice_fill_copy(rows, 0);
        let mut evaluator = Evaluator { program: self, records, reading, arena, rows, column: 0, text_made };
        for (number, column) in self.columns.iter().enumerate() {
            let (earlier, free) = values.split_at_mut(number * rows);
            evaluator.column = number;
            evaluator.evaluate(&column.node, earlier, free);
        }
        let mut columns = Columns { values: &values[..self.columns.len() * rows], rows, verdicts: &[] };
        columns.verdicts = match &self.conditions[..] {
            [] => &[],
            [only] => columns.column(*only),
            [first, others @ ..] => {
                let verdicts = arena.alloc_slice_copy(columns.column(*first));
                others.iter().for_each(|other| connect(false, verdicts, columns.column(*other)));
                verdicts
            }
        };
        columns
    }
}

/// `or` if the value that `decides` is true, and otherwise `and`. That value outranks a failure on either side.
#[inline(always)]
fn connect<'a>(decides: bool, results: &mut [Value<'a>], others: &[Value<'a>]) {
    for (result, other) in results.iter_mut().zip(others) {
        match (&*result, other) {
            (Value::Boolean(left), Value::Boolean(right)) => {
                *result = Value::Boolean(if decides { left | right } else { left & right });
            }
            (Value::Boolean(truth), _) | (_, Value::Boolean(truth)) if *truth == decides => {
                *result = Value::Boolean(decides);
            }
            _ => *result = Value::failure_or_null(&[*result, *other]),
        }
    }
}

pub(super) struct Evaluator<'a, 'r> {
    pub program: &'a Program,
    pub records: &'r dyn Records<'a>,
    pub reading: Reading<'r>,
    pub arena: &'a Bump,
    pub rows: usize,
    /// The column that is being evaluated.
    pub column: usize,
    /// How many bytes of text have been made for each record.
    text_made: &'a mut [usize],
}

impl<'a> Evaluator<'a, '_> {
    #[cold]
    pub fn fail(&self, source: Source, cell: Cell<'a>, cause: Cause) -> Value<'a> {
        Value::Failed(self.arena.alloc(Failure { source, cell, cause }))
    }

    fn fail_here(&self, cause: Cause) -> Value<'a> {
        self.fail(Source::Column(self.column), Cell::Null, cause)
    }

    /// Evaluates a node into the first column of `free`. It recurses as deep as the expression is, which is limited.
    fn evaluate(&mut self, node: &'a Node, earlier: &[Value<'a>], free: &mut [Value<'a>]) {
        let rows = self.rows;
        for (before, argument) in node.arguments.iter().enumerate() {
            self.evaluate(argument, earlier, &mut free[before * rows..]);
        }
        let (first, others) = free[..node.arguments.len().max(1) * rows].split_at_mut(rows);
        self.apply(&node.operation, earlier, first, others);
    }

    /// Replaces the first argument of an operation, which is in `values`, with its result.
    #[inline(never)]
    fn apply(
        &mut self,
        operation: &'a Operation,
        earlier: &[Value<'a>],
        values: &mut [Value<'a>],
        others: &[Value<'a>],
    ) {
        let rows = self.rows;
        match operation {
            Operation::Constant(constant) => values.fill(*constant),
            Operation::Literal(text) => values.fill(Value::text(text)),
            Operation::Load(source) => self.load(*source, earlier, values),
            Operation::LoadNumber(operand) => self.load_numbers(*operand, earlier, values),
            Operation::LoadText(source) => self.load_texts(*source, earlier, values),
            Operation::LoadBoolean(source) => self.load_booleans(*source, earlier, values),
            Operation::NullIfMissing => {
                values.iter_mut().filter(|value| self.is_no_value(&value.cell())).for_each(|value| *value = NULL);
            }

            // Each gets a loop of its own, with no choice of operation in it.
            Operation::Arithmetic(Arithmetic::Add) => self.arithmetic(Arithmetic::Add, values, others),
            Operation::Arithmetic(Arithmetic::Subtract) => self.arithmetic(Arithmetic::Subtract, values, others),
            Operation::Arithmetic(Arithmetic::Multiply) => self.arithmetic(Arithmetic::Multiply, values, others),
            Operation::Arithmetic(division) => self.arithmetic(*division, values, others),
            Operation::Abs => self.map_numbers(values, number::abs),
            Operation::Ceil => self.map_numbers(values, number::ceil),
            Operation::Floor => self.map_numbers(values, number::floor),
            Operation::Round => {
                for (value, digits) in values.iter_mut().zip(others) {
                    *value = match (decimal(&value.cell()), self.whole(digits)) {
                        (Some(number), Ok(digits)) => self.number_or_overflow(number::round(number, digits)),
                        (_, digits) => Value::failure_or_null(&[*value, digits.err().unwrap_or(NULL)]),
                    };
                }
            }

            Operation::Compare(test) => {
                for (left, right) in values.iter_mut().zip(others) {
                    *left = match order(left, right) {
                        Some(ordering) => Value::Boolean(test.passes(ordering)),
                        None => Value::failure_or_null(&[*left, *right]),
                    };
                }
            }
            Operation::CompareAny(test, sides) => {
                for (left, right) in values.iter_mut().zip(others) {
                    *left = match self.order_any(*test, [*left, *right], *sides) {
                        Ok(ordering) => Value::Boolean(test.passes(ordering)),
                        Err(unordered) => unordered,
                    };
                }
            }
            Operation::OneOf(texts) if texts.len() <= 8 => {
                map_texts(values, |text| Value::Boolean(texts.iter().any(|known| **known == *text)));
            }
            Operation::OneOf(texts) => {
                map_texts(values, |text| Value::Boolean(texts.binary_search_by(|known| (**known).cmp(text)).is_ok()));
            }
            Operation::Extreme(test, sides) => {
                for (row, value) in values.iter_mut().enumerate() {
                    let arguments = std::iter::once(*value).chain(others.chunks(rows).map(|other| other[row]));
                    *value = self.extreme(*test, arguments, sides);
                }
            }
            Operation::IsNull => {
                for value in values.iter_mut().filter(|value| !matches!(value, Value::Failed(_))) {
                    *value = Value::Boolean(value.is_null());
                }
            }
            Operation::Not => {
                for value in values {
                    if let Value::Boolean(truth) = value {
                        *truth = !*truth;
                    }
                }
            }
            Operation::And => others.chunks(rows).for_each(|other| connect(false, values, other)),
            Operation::Or => others.chunks(rows).for_each(|other| connect(true, values, other)),
            Operation::Case => choose_cases(values, others),
            Operation::Coalesce => {
                for other in others.chunks(rows) {
                    values
                        .iter_mut()
                        .zip(other)
                        .filter(|(value, _)| value.is_null())
                        .for_each(|(value, other)| *value = *other);
                }
            }

            Operation::Concatenate => self.concatenate(values, others),
            Operation::Lower => self.change_case(values, text::lower),
            Operation::Upper => self.change_case(values, text::upper),
            Operation::Trim { start, end } => {
                for (row, value) in values.iter_mut().enumerate() {
                    *value = match (*value, others.get(row)) {
                        (Value::Cell(Cell::Text(text)), None) => Value::text(text::trim(text, None, *start, *end)),
                        (Value::Cell(Cell::Text(text)), Some(Value::Cell(Cell::Text(characters)))) => {
                            Value::text(text::trim(text, Some(characters), *start, *end))
                        }
                        (text, characters) => Value::failure_or_null(&[text, characters.copied().unwrap_or(NULL)]),
                    };
                }
            }
            Operation::Substring => {
                for (row, value) in values.iter_mut().enumerate() {
                    let length = others.get(rows + row).map(|length| self.whole(length)).transpose();
                    *value = match (*value, self.whole(&others[row]), length) {
                        (Value::Cell(Cell::Text(text)), Ok(start), Ok(length)) => {
                            Value::text(text::substring(text, start, length))
                        }
                        (text, start, length) => {
                            Value::failure_or_null(&[text, start.err().unwrap_or(NULL), length.err().unwrap_or(NULL)])
                        }
                    };
                }
            }
            Operation::SplitPart => {
                for (row, value) in values.iter_mut().enumerate() {
                    *value = match (*value, others[row], self.whole(&others[rows + row])) {
                        (Value::Cell(Cell::Text(text)), Value::Cell(Cell::Text(separator)), Ok(position)) => {
                            Value::text(text::split_part(text, separator, position))
                        }
                        (text, separator, position) => {
                            Value::failure_or_null(&[text, separator, position.err().unwrap_or(NULL)])
                        }
                    };
                }
            }
            #[cfg(feature = "expressions")]
            Operation::Matches(pattern) => map_texts(values, |text| Value::Boolean(pattern.is_match(text))),
            #[cfg(feature = "expressions")]
            Operation::Extract(pattern, group) => {
                let mut groups = pattern.capture_locations();
                map_texts(values, |text| {
                    let found = pattern.captures_read(&mut groups, text).and_then(|_| groups.get(*group));
                    Value::text(found.map_or("", |(start, end)| &text[start..end]))
                });
            }
            Operation::Tuple { whole, parts } => self.tuples(*whole, parts, earlier, values),
        }
    }

    #[inline(always)]
    fn arithmetic(&self, operation: Arithmetic, values: &mut [Value<'a>], others: &[Value<'a>]) {
        for (left, right) in values.iter_mut().zip(others) {
            if let (Value::Cell(Cell::Integer(integer)), Value::Cell(Cell::Integer(other))) = (&mut *left, right)
                && let Some(result) = operation.of_integers(*integer, *other)
            {
                *integer = result;
                continue;
            }
            // A quantity times a price needs no rounding, and so no division.
            if let (Value::Cell(Cell::Integer(integer)), Value::Cell(Cell::Decimal(number)))
            | (Value::Cell(Cell::Decimal(number)), Value::Cell(Cell::Integer(integer))) = (*left, *right)
                && matches!(operation, Arithmetic::Multiply)
                && let Some(product) = number.scaled().checked_mul(integer.into()).and_then(Decimal::from_scaled)
            {
                *left = Value::Cell(Cell::Decimal(product));
                continue;
            }
            // Overwriting a number in place spares the stall of copying a value that was just written in pieces.
            if let (Value::Cell(Cell::Decimal(number)), Value::Cell(Cell::Decimal(other))) = (&mut *left, right)
                && matches!(operation, Arithmetic::Add | Arithmetic::Subtract)
                && let Some(Cell::Decimal(result)) = operation.of_decimals(*number, *other)
            {
                *number = result;
                continue;
            }
            *left = match (decimal(&left.cell()), decimal(&right.cell())) {
                (Some(left), Some(right)) => {
                    operation.of_decimals(left, right).map_or_else(|| self.fail_here(Cause::Overflow), Value::Cell)
                }
                _ => Value::failure_or_null(&[*left, *right]),
            };
        }
    }

    fn number_or_overflow(&self, number: Option<Decimal>) -> Value<'a> {
        number.map_or_else(|| self.fail_here(Cause::Overflow), |number| Value::Cell(Cell::Decimal(number)))
    }

    fn map_numbers(&self, values: &mut [Value<'a>], function: fn(Decimal) -> Option<Decimal>) {
        for value in values {
            if let Some(number) = decimal(&value.cell()) {
                *value = self.number_or_overflow(function(number));
            }
        }
    }

    /// A number that must be whole, or else the null or the failure that it is.
    fn whole(&self, value: &Value<'a>) -> Result<i64, Value<'a>> {
        let number = decimal(&value.cell()).ok_or(*value)?;
        number.to_i64().ok_or_else(|| self.fail_here(Cause::NotWhole))
    }

    /// Room for some more text of a record, if that is within the limit.
    fn new_text(&mut self, row: usize, bytes: usize) -> Result<bumpalo::collections::String<'a>, Value<'a>> {
        if self.text_made[row] + bytes > MAX_TEXT_BYTES {
            return Err(self.fail_here(Cause::TooMuchText));
        }
        self.text_made[row] += bytes;
        Ok(bumpalo::collections::String::with_capacity_in(bytes, self.arena))
    }

    fn concatenate(&mut self, values: &mut [Value<'a>], others: &[Value<'a>]) {
        for (row, (value, other)) in values.iter_mut().zip(others).enumerate() {
            let (Value::Cell(Cell::Text(left)), Value::Cell(Cell::Text(right))) = (*value, *other) else {
                *value = Value::failure_or_null(&[*value, *other]);
                continue;
            };
            *value = match self.new_text(row, left.len() + right.len()) {
                Ok(mut text) => {
                    text.push_str(left);
                    text.push_str(right);
                    Value::text(text.into_bump_str())
                }
                Err(failure) => failure,
            };
        }
    }

    fn change_case(&mut self, values: &mut [Value<'a>], change: impl Fn(char) -> char) {
        for (row, value) in values.iter_mut().enumerate() {
            let Value::Cell(Cell::Text(original)) = *value else { continue };
            *value = match self.new_text(row, original.len()) {
                Ok(mut text) => {
                    text.extend(original.chars().map(&change));
                    Value::text(text.into_bump_str())
                }
                Err(failure) => failure,
            };
        }
    }
}

#[inline(always)]
fn map_texts<'a>(values: &mut [Value<'a>], mut function: impl FnMut(&'a str) -> Value<'a>) {
    for value in values {
        if let Value::Cell(Cell::Text(text)) = *value {
            *value = function(text);
        }
    }
}

/// `values` has the first condition. `others` has its result, each further condition with its result, and the default.
fn choose_cases<'a>(values: &mut [Value<'a>], others: &[Value<'a>]) {
    let rows = values.len();
    for (row, value) in values.iter_mut().enumerate() {
        // With one condition, the choice needs no branch, which the processor could seldom predict.
        if let (Value::Boolean(truth), true) = (&*value, others.len() == 2 * rows) {
            *value = others[row + usize::from(!truth) * rows];
            continue;
        }
        let mut result_at = row;
        let mut condition = &*value;
        *value = *loop {
            match condition {
                Value::Boolean(true) => break &others[result_at],
                Value::Failed(_) => break condition,
                _ => condition = &others[result_at + rows],
            }
            result_at += 2 * rows;
            // What was taken for the next condition is the default.
            if result_at >= others.len() {
                break condition;
            }
        };
    }
}
