//! Reads the records of a job that has expressions. To the rest of the builder, a computed field is one more cell.

use std::ops::ControlFlow;

use bumpalo::Bump;

use super::builder::{Attempt, Builder, Problem};
use crate::read::debezium::names_the_table;
use crate::read::expression::{Cause, Columns, Failure, Reading, Records, Value};
use crate::read::run::NO_INTEGER;
use crate::read::{Cell, ChangedTable, Fault, Hint, Place, RecordSpec, Run, Wanted};
use crate::text::has_nul;

/// A condition of `--filter` that reads only fields which name a database's table.
pub(super) struct TableCondition {
    slot: usize,
    fields: Vec<usize>,
}

impl TableCondition {
    pub fn all_of(spec: &RecordSpec, is_debezium: bool) -> Vec<Self> {
        let RecordSpec { program, wanted, .. } = spec;
        let names_one = |slot: &usize| names_the_table(&wanted.names[*slot], is_debezium);
        if !program.has_filter() || !(0..wanted.names.len()).any(|slot| names_one(&slot)) {
            return Vec::new();
        }
        let all = program.conditions(wanted).map(|slot| Self { slot, fields: program.fields_behind([slot], wanted) });
        all.filter(|condition| condition.fields.iter().all(names_one)).collect()
    }
}

/// What the program gave for one record.
#[derive(Clone, Copy)]
pub(super) struct Computed<'a> {
    columns: Columns<'a>,
    row: usize,
}

impl Computed<'_> {
    pub fn has_failed(&self, slot: usize, wanted: &Wanted) -> bool {
        let column = slot.checked_sub(wanted.names.len());
        column.is_some_and(|column| matches!(self.columns.column(column)[self.row], Value::Failed(_)))
    }
}

/// A run with the program's columns after its own.
struct ComputedRun<'a, R> {
    run: &'a R,
    fields: usize,
    columns: Columns<'a>,
}

impl<R: Run> Run for ComputedRun<'_, R> {
    #[inline(always)]
    fn rows(&self) -> usize {
        self.run.rows()
    }

    #[inline(always)]
    fn place(&self, row: usize) -> Place {
        self.run.place(row)
    }

    #[inline(always)]
    fn cell(&self, slot: usize, row: usize) -> Cell<'_> {
        match slot.checked_sub(self.fields) {
            Some(column) => self.columns.column(column)[row].cell(),
            None => self.run.cell(slot, row),
        }
    }

    fn integers(&self, slot: usize, integers: &mut [i64]) {
        let Some(column) = slot.checked_sub(self.fields) else { return self.run.integers(slot, integers) };
        for (integer, value) in integers.iter_mut().zip(self.columns.column(column)) {
            *integer = value.cell().integer().unwrap_or(NO_INTEGER);
        }
    }

    fn texts<'a>(&'a self, slot: usize, texts: &mut [Option<&'a str>]) {
        let Some(column) = slot.checked_sub(self.fields) else { return self.run.texts(slot, texts) };
        for (text, value) in texts.iter_mut().zip(self.columns.column(column)) {
            *text = match value.cell() {
                Cell::Loose(text) | Cell::Text(text) | Cell::Number(text) if !has_nul(text.as_bytes()) => Some(text),
                Cell::Null => Some(""),
                _ => None,
            };
        }
    }
}

impl<'s> Builder<'s> {
    fn evaluate<'a>(&self, records: &dyn Records<'a>, arena: &'a Bump) -> Columns<'a>
    where
        's: 'a,
    {
        let spec = self.spec;
        let reading = Reading {
            styles: &self.out.formats.numbers[spec.inputs.len()..],
            missing: &spec.missing,
            times: &spec.times,
            may_round: self.out.warnings.iter().any(|(kind, ..)| *kind == "rounded"),
        };
        spec.program.evaluate(records, reading, arena)
    }

    fn with_arena<T>(&mut self, work: impl FnOnce(&mut Self, &Bump) -> T) -> T {
        let mut arena = std::mem::take(&mut self.arena);
        let result = work(self, &arena);
        arena.reset();
        self.arena = arena;
        result
    }

    #[inline(never)]
    pub fn take_computed_run(&mut self, run: &impl Run, fields: usize) -> ControlFlow<()> {
        self.with_arena(|builder, arena| {
            let columns = builder.evaluate(&run, arena);
            let cells = arena.alloc_slice_fill_copy(fields + columns.row(0).count(), Cell::Missing);
            let general_path = |builder: &mut Self, row: usize| {
                cells[..fields].iter_mut().enumerate().for_each(|(slot, cell)| *cell = run.cell(slot, row));
                builder.take_computed(cells, Computed { columns, row }, Hint::None, None, run.place(row), arena)
            };
            builder.take_run(&ComputedRun { run, fields, columns }, fields, columns.verdicts, general_path)
        })
    }

    #[inline(never)]
    pub fn take_computed_record(
        &mut self,
        fields: &[Cell<'_>],
        hint: Hint<'_>,
        change: Option<ChangedTable<'_>>,
        place: Place,
    ) -> ControlFlow<()> {
        self.with_arena(|builder, arena| {
            let columns = builder.evaluate(&fields, arena);
            let cells = arena.alloc_slice_fill_copy(fields.len() + columns.row(0).count(), Cell::Missing);
            cells[..fields.len()].copy_from_slice(fields);
            builder.take_computed(cells, Computed { columns, row: 0 }, hint, change, place, arena)
        })
    }

    /// `cells` has the record's fields, and room for its columns.
    fn take_computed<'a>(
        &mut self,
        cells: &mut [Cell<'a>],
        mut computed: Computed<'a>,
        hint: Hint<'a>,
        change: Option<ChangedTable<'a>>,
        place: Place,
        arena: &'a Bump,
    ) -> ControlFlow<()>
    where
        's: 'a,
    {
        let fields = self.spec.wanted.names.len();
        self.start_record(&cells[..fields], place);
        // Each further round follows a decimal mark that was decided or a warning that was given, so there are few.
        loop {
            for (cell, value) in cells[fields..].iter_mut().zip(computed.columns.row(computed.row)) {
                *cell = value.cell();
            }
            let result = self.build_computed(cells, computed, hint, change, arena);
            if !result.as_ref().is_err_and(|problem| matches!(**problem, Problem::Stale)) {
                return self.finish_record(cells, result);
            }
            computed = Computed { columns: self.evaluate(&&cells[..fields], arena), row: 0 };
        }
    }

    fn build_computed<'a>(
        &mut self,
        cells: &[Cell<'a>],
        computed: Computed<'a>,
        mut hint: Hint<'a>,
        change: Option<ChangedTable<'a>>,
        arena: &'a Bump,
    ) -> Attempt<()>
    where
        's: 'a,
    {
        if self.is_of_another_table(cells) || self.fails_table_condition(cells) {
            self.pass_over();
            return Ok(());
        }
        if let Some(change) = change {
            self.note_table(change.name, self.place);
            if let (Hint::Write(_), Some(before), Some(id)) = (hint, change.before, self.spec.id) {
                hint = Hint::Write(self.old_id(before, id, arena)?);
            }
        }
        self.build(cells, hint, Some(computed))
    }

    /// The id that a database's row had before a change, if the event says enough to compute it.
    fn old_id<'a>(&mut self, before: &[Cell<'a>], slot: usize, arena: &'a Bump) -> Attempt<Cell<'a>>
    where
        's: 'a,
    {
        let old = Computed { columns: self.evaluate(&before, arena), row: 0 };
        let is_known = self.is_computed(slot, old)?;
        Ok(if is_known { old.columns.column(slot - before.len())[0].cell() } else { Cell::Missing })
    }

    fn fails_table_condition(&self, cells: &[Cell<'_>]) -> bool {
        let names_one = |slot: &usize| cells[*slot].text().is_some_and(|name| !name.is_empty());
        self.table_conditions.iter().any(|TableCondition { slot, fields }| {
            matches!(cells[*slot], Cell::Text("false") | Cell::Null)
                && fields.iter().any(names_one)
                && !fields.iter().any(|field| self.own_fields.contains(field))
        })
    }

    /// Refuses the record if it needs a computed field among `slots` that has no value.
    #[inline(always)]
    pub fn require(&mut self, slots: impl IntoIterator<Item = usize>, computed: Option<Computed<'_>>) -> Attempt<()> {
        let Some(Computed { columns, row }) = computed else { return Ok(()) };
        for column in slots.into_iter().filter_map(|slot| slot.checked_sub(self.spec.wanted.names.len())) {
            if let Value::Failed(failure) = columns.column(column)[row] {
                return Err(self.problem_of(failure));
            }
        }
        Ok(())
    }

    /// Whether a slot has a value, where the record can do without one.
    pub fn is_computed(&mut self, slot: usize, computed: Computed<'_>) -> Attempt<bool> {
        match self.require([slot], Some(computed)) {
            Err(problem) if matches!(*problem, Problem::Invalid(_)) => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Whether the record passes `--filter`.
    #[inline(always)]
    pub fn passes(&mut self, computed: Option<Computed<'_>>) -> Attempt<bool> {
        match computed.and_then(|Computed { columns, row }| columns.verdicts.get(row)) {
            None | Some(Value::Boolean(true)) => Ok(true),
            Some(Value::Failed(failure)) => Err(self.problem_of(failure)),
            Some(_) => Ok(false),
        }
    }

    #[cold]
    fn problem_of(&mut self, failure: &Failure<'_>) -> Box<Problem> {
        let slot = failure.source.slot(&self.spec.wanted);
        if let (Cause::Operand(operand), Cell::Loose(text) | Cell::Text(text) | Cell::Number(text)) =
            (failure.cause, failure.cell)
        {
            let read = self.number(self.spec.inputs.len() + operand, slot, &failure.cell, text.trim());
            return read.err().unwrap_or_else(|| Box::new(Problem::Stale));
        }
        Box::new(Problem::Invalid(Fault { reason: failure.reason(), message: failure.message(self.spec.name(slot)) }))
    }
}
