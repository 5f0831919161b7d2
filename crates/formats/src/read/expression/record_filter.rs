//! A filter for records that come one at a time, outside any job.

use bumpalo::Bump;
use retide_core::Zone;

use super::{Program, Reading, Value};
use crate::Error;
use crate::read::json_full::{Found, Paths};
use crate::read::{Cell, MissingWords, NumberStyle, TimeReader, Wanted};

/// The expression of a `--filter`, to test records in JSON against. Numbers in text have a decimal point.
#[derive(Debug)]
pub struct RecordFilter {
    program: Program,
    wanted: Wanted,
    paths: Paths,
    styles: Vec<Option<NumberStyle>>,
    times: TimeReader,
    /// For each wanted field, whether any record had it.
    seen: Vec<bool>,
    arena: Bump,
}

impl RecordFilter {
    /// Compiles `expression`, which may use computed `fields`. Those are given as they are to `--field`.
    pub fn new(expression: &str, fields: &[String]) -> Result<Self, Error> {
        let mut wanted = Wanted::default();
        let program = Program::new(fields, &[expression.into()], &mut wanted)?;
        Ok(Self {
            paths: Paths::new(wanted.names.clone()).with_nan_in((0..wanted.names.len()).collect()),
            styles: vec![Some(NumberStyle::Point); program.operands.len()],
            times: TimeReader::new(Zone::utc()),
            seen: vec![false; wanted.names.len()],
            arena: Bump::new(),
            program,
            wanted,
        })
    }

    /// Whether the expression is true of a JSON object. It fails if a job would refuse the record.
    pub fn matches(&mut self, json: &str) -> Result<bool, Error> {
        let found = self.paths.read(json).map_err(|fault| Error::new(fault.reason, fault.message))?;
        let cells: Vec<Cell<'_>> = found.iter().map(Found::cell).collect();
        for (seen, cell) in self.seen.iter_mut().zip(&cells) {
            *seen |= *cell != Cell::Missing;
        }
        self.arena.reset();
        let missing = MissingWords::default();
        let reading = Reading { styles: &self.styles, missing: &missing, times: &self.times, may_round: true };
        match self.program.evaluate(&&cells[..], reading, &self.arena).verdicts[0] {
            Value::Failed(failure) => {
                let name = self.program.name(failure.source.slot(&self.wanted), &self.wanted);
                Err(Error::new(failure.reason(), failure.message(name)))
            }
            verdict => Ok(matches!(verdict, Value::Boolean(true))),
        }
    }

    /// The fields that the expression depends on, and that no record so far has had. They may be misspelt.
    pub fn unseen_fields(&self) -> impl Iterator<Item = &str> {
        let read = self.program.fields_behind(self.program.conditions(&self.wanted), &self.wanted);
        read.into_iter().filter(|slot| !self.seen[*slot]).map(|slot| &*self.wanted.names[slot])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tests_records_and_names_the_fields_that_none_had() {
        let fields = ["total=data.n * 2".into(), "unused=other".into()];
        let mut filter = RecordFilter::new("total > 3 or kind = 'x'", &fields).unwrap();
        assert_eq!(filter.matches(r#"{"data": {"n": "1.75"}}"#), Ok(true));
        assert_eq!(filter.matches(r#"{"data": {"n": 1}}"#), Ok(false));
        assert_eq!(filter.matches(r#"{"data": {"n": "many"}}"#).unwrap_err().code(), "bad-number");
        assert_eq!(filter.unseen_fields().collect::<Vec<_>>(), ["kind"]);
    }
}
