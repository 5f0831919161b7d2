//! Reads the fields of records as the numbers, texts, conditions and ids that expressions need.

use retide_core::internal::read_decimal;

use super::evaluate::Evaluator;
use super::value::{NULL, read_boolean};
use super::{Cause, Source, Value};
use crate::read::run::{NO_INTEGER, RUN};
use crate::read::{Cell, MissingWords, NumberStyle, Run, TimeReader, is_missing, read_number};
use crate::text::write_json_string;

/// The records to evaluate a program for.
pub(in crate::read) trait Records<'a> {
    fn count(&self) -> usize;
    /// Whether a record has a field, with or without a value.
    fn has(&self, slot: usize, row: usize) -> bool;
    fn load(&self, slot: usize, values: &mut [Value<'a>]);
    /// [`Self::load`], which may give integers in place of their digits.
    fn load_integers(&self, slot: usize, values: &mut [Value<'a>]) {
        self.load(slot, values);
    }
}

/// One record.
impl<'a> Records<'a> for &[Cell<'a>] {
    fn count(&self) -> usize {
        1
    }

    fn has(&self, slot: usize, _row: usize) -> bool {
        self[slot] != Cell::Missing
    }

    fn load(&self, slot: usize, values: &mut [Value<'a>]) {
        values.fill(Value::of_field(self[slot]));
    }
}

impl<'a, R: Run> Records<'a> for &'a R {
    fn count(&self) -> usize {
        self.rows()
    }

    fn has(&self, slot: usize, row: usize) -> bool {
        R::cell(self, slot, row) != Cell::Missing
    }

    fn load(&self, slot: usize, values: &mut [Value<'a>]) {
        for (row, value) in values.iter_mut().enumerate() {
            *value = Value::of_field(R::cell(self, slot, row));
        }
    }

    fn load_integers(&self, slot: usize, values: &mut [Value<'a>]) {
        let mut integers = [0; RUN];
        self.integers(slot, &mut integers[..values.len()]);
        for (row, (value, integer)) in values.iter_mut().zip(integers).enumerate() {
            *value = match integer {
                NO_INTEGER => Value::of_field(R::cell(self, slot, row)),
                _ => Value::Cell(Cell::Integer(integer)),
            };
        }
    }
}

/// How the input writes its values.
#[derive(Clone, Copy)]
pub(in crate::read) struct Reading<'r> {
    /// For each operand, its style if that is decided.
    pub styles: &'r [Option<NumberStyle>],
    pub missing: &'r MissingWords,
    pub times: &'r TimeReader,
    /// Whether the user has been told that digits past the 18th are rounded.
    pub may_round: bool,
}

impl<'a> Evaluator<'a, '_> {
    pub fn load(&self, source: Source, earlier: &[Value<'a>], values: &mut [Value<'a>]) {
        match source {
            Source::Field(slot) => self.records.load(slot, values),
            Source::Column(number) => values.copy_from_slice(&earlier[number * self.rows..][..self.rows]),
        }
    }

    pub fn load_numbers(&self, operand: usize, earlier: &[Value<'a>], values: &mut [Value<'a>]) {
        let source = self.program.operands[operand];
        let may_be_missing = self.reading.missing.has_numbers();
        match source {
            Source::Field(slot) if !may_be_missing => self.records.load_integers(slot, values),
            _ => self.load(source, earlier, values),
        }
        for value in values {
            match *value {
                Value::Cell(Cell::Integer(_)) if !may_be_missing => {}
                Value::Cell(cell) => *value = self.read_operand(operand, cell),
                Value::Boolean(_) | Value::Failed(_) => {}
            }
        }
    }

    /// Reads a cell as the record builder reads a measure, but only if that decides nothing and needs no warning.
    pub fn read_operand(&self, operand: usize, cell: Cell<'a>) -> Value<'a> {
        let Reading { styles, missing, may_round, .. } = self.reading;
        let read = match cell {
            Cell::Null => return NULL,
            _ if missing.contains(&cell) => return NULL,
            _ if let Some(integer) = cell.integer() => return Value::Cell(Cell::Integer(integer)),
            Cell::Decimal(_) => return Value::Cell(cell),
            Cell::Number(digits) => read_decimal(digits.trim().as_bytes()).ok(),
            Cell::Loose(text) | Cell::Text(text) => match (text.trim(), styles[operand]) {
                (text, _) if is_missing(text) || text == "-" => return NULL,
                (text, Some(style)) => style.read(text).ok(),
                (text, None) => {
                    let [point, comma] = [NumberStyle::Point, NumberStyle::Comma].map(|style| read_number(text, style));
                    point.ok().filter(|_| point == comma)
                }
            },
            _ => None,
        };
        match read {
            Some((number, _)) if missing.contains_number(number) => NULL,
            Some((number, is_rounded)) if may_round || !is_rounded => Value::Cell(Cell::Decimal(number)),
            _ => self.fail(self.program.operands[operand], cell, Cause::Operand(operand)),
        }
    }

    pub fn load_texts(&self, source: Source, earlier: &[Value<'a>], values: &mut [Value<'a>]) {
        self.load(source, earlier, values);
        for value in values
            .iter_mut()
            .filter(|value| !matches!(value, Value::Cell(Cell::Text(_) | Cell::Null) | Value::Failed(_)))
        {
            *value = match value.cell() {
                Cell::Loose(text) | Cell::Text(text) | Cell::Number(text) => Value::text(text),
                Cell::Integer(integer) => Value::text(self.arena.alloc_str(itoa::Buffer::new().format(integer))),
                cell => match cell.text() {
                    Some(text) => Value::text(self.arena.alloc_str(&text)),
                    None => self.fail(source, cell, Cause::NotText),
                },
            };
        }
    }

    pub fn load_booleans(&self, source: Source, earlier: &[Value<'a>], values: &mut [Value<'a>]) {
        self.load(source, earlier, values);
        for value in values {
            let Value::Cell(cell) = *value else { continue };
            *value = match cell {
                _ if self.is_no_value(&cell) => NULL,
                _ if let Some(truth) = read_boolean(&cell) => Value::Boolean(truth),
                Cell::Text(text) if is_missing(text.trim()) => NULL,
                _ => self.fail(source, cell, Cause::NotBoolean),
            };
        }
    }

    /// Whether `count` would leave it out.
    pub fn is_no_value(&self, cell: &Cell<'_>) -> bool {
        matches!(cell, Cell::Null)
            || matches!(cell, Cell::Loose(text) if is_missing(text.trim()))
            || self.reading.missing.contains(cell)
    }

    /// An id of several parts is a JSON list of their texts. Tables store these, so the spelling must never change.
    ///
    /// The field that is named like the `whole` id wins where a record has it.
    pub fn tuples(&self, whole: usize, parts: &[Source], earlier: &[Value<'a>], values: &mut [Value<'a>]) {
        self.records.load(whole, values);
        let loaded = self.arena.alloc_slice_fill_copy(parts.len() * self.rows, NULL);
        for (part, column) in parts.iter().zip(loaded.chunks_mut(self.rows)) {
            self.load(*part, earlier, column);
        }
        let json = &mut Vec::with_capacity(128);
        for (row, value) in values.iter_mut().enumerate().filter(|(row, _)| !self.records.has(whole, *row)) {
            json.clear();
            let mut written = parts.iter().zip(loaded.chunks(self.rows));
            *value = match written.try_for_each(|(part, column)| self.write_part(*part, column[row], json)) {
                Ok(()) => {
                    json.push(b']');
                    Value::text(self.arena.alloc_str(&String::from_utf8_lossy(json)))
                }
                Err(failure) => failure,
            };
        }
    }

    fn write_part(&self, source: Source, part: Value<'a>, json: &mut Vec<u8>) -> Result<(), Value<'a>> {
        json.push(if json.is_empty() { b'[' } else { b',' });
        match part.cell() {
            _ if matches!(part, Value::Failed(_)) => return Err(part),
            Cell::Integer(integer) => write_json_string(itoa::Buffer::new().format(integer), json),
            cell => match cell.identifying_text() {
                Some(text) if !text.is_empty() => write_json_string(&text, json),
                _ => return Err(self.fail(source, cell, Cause::EmptyIdPart)),
            },
        }
        Ok(())
    }
}
