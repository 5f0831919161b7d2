//! Reads one record: its operation, id, revision, time and key.

use std::borrow::Cow;
use std::ops::ControlFlow;

use bumpalo::Bump;
use retide_core::internal::{Draft, Op, encode_part, read_decimal};
use retide_core::{Decimal, Time};

use super::changes::truncate_refusal;
use super::computed::{Computed, TableCondition};
use super::fast_path::Scratch;
use super::filter::DecimalMarks;
use super::{Ambiguity, Column, ColumnFormats, Filter, NOTICE, Operation, Parsed, RecordSpec, Rejected};
use crate::read::debezium::names_the_table;
use crate::read::run::visit_row;
use crate::read::time::{TimeDoubt, is_like_date_and_hour};
use crate::read::{
    Cell, ChangedTable, Chunk, Fault, Format, Hint, NumberStyle, Place, Run, TimeFault, TimeFormat, Visitor,
};
use crate::text::{has_nul, quoted};

pub(super) enum Problem {
    Invalid(Fault),
    /// A value has two readings. It holds the message, and the style of numbers that is far more usual, if one is.
    Ambiguous(Column, String, Option<NumberStyle>),
    /// The record's expressions failed on a value that can be read now, so they must be evaluated again.
    Stale,
}

/// Boxed, so that the result of reading a good value stays small.
pub(super) type Attempt<T> = Result<T, Box<Problem>>;

pub(super) struct Builder<'a> {
    pub spec: &'a RecordSpec,
    pub out: &'a mut Parsed,
    key: String,
    pub all_seen: bool,
    /// Absent if the job needs more of a put than [`Self::take_run`] reads.
    pub scratch: Option<Box<Scratch>>,
    /// Where semicolons separate fields, commas are likely to be decimal.
    pub commas_likely: bool,
    /// Where anything but commas separates fields, they may be.
    pub commas_possible: bool,
    /// The ambiguity to settle, if the chunk is being read only to look ahead.
    pub settling: Option<&'a Ambiguity>,
    /// The filters that choose a database's table.
    pub table_filters: Vec<&'a Filter>,
    pub table_conditions: Vec<TableCondition>,
    /// Holds what expressions give for the current records.
    pub arena: Bump,
    /// The fields that the current change event has in its row, so that a filter on them chooses no table.
    pub own_fields: Vec<usize>,
    pub is_debezium: bool,
    pub place: Place,
}

impl Visitor for Builder<'_> {
    #[inline(always)]
    fn record(&mut self, cells: &[Cell<'_>], hint: Hint<'_>, place: Place) -> ControlFlow<()> {
        if !self.spec.program.is_empty() {
            return self.take_computed_record(cells, hint, None, place);
        }
        self.start_record(cells, place);
        let result = self.build(cells, hint, None);
        self.finish_record(cells, result)
    }

    fn change(&mut self, cells: &[Cell<'_>], hint: Hint<'_>, table: ChangedTable<'_>, place: Place) -> ControlFlow<()> {
        table.own_fields.clone_into(&mut self.own_fields);
        if !self.spec.program.is_empty() {
            return self.take_computed_record(cells, hint, Some(table), place);
        }
        if !self.is_of_another_table(cells) {
            self.note_table(table.name, place);
        }
        self.record(cells, hint, place)
    }

    fn run(&mut self, run: &impl Run, fields: usize) -> ControlFlow<()> {
        if !self.spec.program.is_empty() {
            return self.take_computed_run(run, fields);
        }
        let mut cells = Vec::new();
        self.take_run(run, fields, &[], |builder, row| {
            cells.resize(fields, Cell::Missing);
            visit_row(run, row, &mut cells, builder)
        })
    }

    fn fault(&mut self, place: Place, fault: Fault) {
        self.out.rejected.push(Rejected { after: self.out.batch.len(), place, fault });
    }

    fn notice(&mut self, place: Place) {
        self.fault(place, Fault { reason: NOTICE, message: String::new() });
    }

    fn doubt(&mut self, kind: &'static str, place: Place, message: &str) {
        self.place = place;
        self.warn(kind, || message.to_owned());
    }
}

impl<'a> Builder<'a> {
    pub fn new(spec: &'a RecordSpec, out: &'a mut Parsed, chunk: &Chunk, settling: Option<&'a Ambiguity>) -> Self {
        let commas_likely = chunk.input.separator() == Some(b';');
        let is_debezium = chunk.input.format == Format::Debezium;
        let chooses_table = |filter: &&Filter| names_the_table(spec.name(filter.slot), is_debezium);
        let table_conditions = TableCondition::all_of(spec, is_debezium);
        let commas_possible = chunk.input.separator().is_some_and(|separator| separator != b',');
        let is_plain = spec.filters.is_empty()
            && table_conditions.is_empty()
            && !spec.missing.has_numbers()
            && spec.revision.or(spec.source).is_none()
            && spec.inputs.iter().all(|(slot, numeric)| *numeric || spec.program.is_number(*slot, &spec.wanted));
        Self {
            spec,
            out,
            commas_possible,
            key: String::new(),
            all_seen: false,
            scratch: (is_plain && settling.is_none()).then(|| Box::new(Scratch::new(spec.inputs.len()))),
            commas_likely,
            settling,
            table_filters: spec.filters.iter().filter(chooses_table).collect(),
            table_conditions,
            arena: Bump::new(),
            own_fields: Vec::new(),
            is_debezium,
            place: Place::default(),
        }
    }

    #[inline(always)]
    pub fn start_record(&mut self, fields: &[Cell<'_>], place: Place) {
        if !self.all_seen {
            self.note_seen(fields.iter().map(|cell| !matches!(cell, Cell::Missing)));
        }
        self.place = place;
    }

    #[inline(always)]
    pub fn finish_record(&mut self, cells: &[Cell<'_>], result: Attempt<()>) -> ControlFlow<()> {
        if let Some(ambiguity) = self.settling {
            // A stray value in some other format says nothing of which reading is right.
            let is_other = |format: &mut TimeFormat| {
                if ambiguity.may_be_epoch {
                    *format != TimeFormat::Epoch(1_000_000_000)
                } else {
                    !matches!(format, TimeFormat::DayFirst | TimeFormat::MonthFirst)
                }
            };
            match ambiguity.column {
                Column::Time => _ = self.out.formats.time.take_if(is_other),
                Column::Revision => _ = self.out.formats.revision.take_if(is_other),
                Column::Input(_) => {}
            }
        }
        let Err(problem) = result else { return ControlFlow::Continue(()) };
        let place = self.place;
        match *problem {
            Problem::Invalid(fault) => self.fault(place, fault),
            Problem::Stale => unreachable!("a stale record is read again before it is finished"),
            Problem::Ambiguous(..) if self.settling.is_some() => {}
            Problem::Ambiguous(column, message, style) => {
                let likely = style.map(|style| ColumnFormats {
                    numbers: vec![Some(style); self.out.formats.numbers.len()],
                    ..ColumnFormats::default()
                });
                let time = cells[self.spec.time].text().unwrap_or_default();
                let may_be_epoch = matches!(column, Column::Time) && is_like_date_and_hour(time.trim());
                self.out.ambiguity = Some(Ambiguity { column, may_be_epoch, place, message, likely });
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }

    #[inline(never)]
    pub fn note_seen(&mut self, present: impl Iterator<Item = bool>) {
        self.out.seen.iter_mut().zip(present).for_each(|(seen, is_present)| *seen |= is_present);
        let seen = &self.out.seen;
        self.all_seen = (0..seen.len()).all(|slot| seen[slot] || !self.spec.wanted.needs(slot, |slot| seen[slot]));
    }

    #[inline(always)]
    fn set_input(&mut self, input: usize, slot: usize, cell: &Cell<'_>, numeric: bool) -> Attempt<()> {
        let Some(integer) = cell.integer().filter(|_| numeric && !self.spec.missing.has_numbers()) else {
            return self.set_value(input, slot, cell, numeric);
        };
        self.out.batch.set_number(input, integer.into());
        Ok(())
    }

    #[cold]
    pub fn warn(&mut self, kind: &'static str, message: impl FnOnce() -> String) {
        if self.out.warnings.iter().all(|(other, ..)| *other != kind) {
            self.out.warnings.push((kind, self.place, message()));
        }
    }

    #[cold]
    pub fn complaint(&self, slot: usize, cell: &Cell<'_>, cause: &str) -> String {
        cell.complaint(self.spec.name(slot), cause)
    }

    #[cold]
    pub fn invalid(&self, reason: &'static str, slot: usize, cell: &Cell<'_>, cause: &str) -> Box<Problem> {
        Box::new(Problem::Invalid(Fault { reason, message: self.complaint(slot, cell, cause) }))
    }

    /// The text of an id, a part of the key or a source.
    #[inline(always)]
    fn text<'c>(&self, cells: &[Cell<'c>], slot: Option<usize>, reason: &'static str) -> Attempt<Cow<'c, str>> {
        let Some(slot) = slot else { return Ok("".into()) };
        match cells[slot].identifying_text() {
            Some(text) => Ok(text),
            None => Err(self.invalid(reason, slot, &cells[slot], "")),
        }
    }

    #[inline(always)]
    pub fn build(&mut self, cells: &[Cell<'_>], hint: Hint<'_>, computed: Option<Computed<'_>>) -> Attempt<()> {
        let spec = self.spec;
        if self.is_of_another_table(cells) {
            self.pass_over();
            return Ok(());
        }
        let removes = match (hint, spec.op) {
            (Hint::Delete, _) => true,
            (Hint::Truncate, _) => return Err(truncate_refusal()),
            (Hint::Write(_), _) => self.check_available(cells).map(|()| false)?,
            (_, None) => false,
            (_, Some(slot)) => match self.require([slot], computed).and_then(|()| self.operation(slot, cells))? {
                Operation::BeforeImage => {
                    self.pass_over();
                    return Ok(());
                }
                operation => operation == Operation::Remove,
            },
        };
        self.out.has_puts |= !removes;
        if let (Hint::Short(has, width), false) = (hint, removes) {
            let message = format!("the row has {has} of the header's {width} fields; was it cut short?");
            return Err(Box::new(Problem::Invalid(Fault::malformed(message))));
        }
        self.require([spec.id, spec.revision, spec.source.filter(|_| !removes)].into_iter().flatten(), computed)?;
        let id = self.text(cells, spec.id, "missing-id")?;
        if let Some(slot) = spec.id.filter(|_| id.is_empty()) {
            return Err(self.missing_id(slot, &cells[slot], hint));
        }
        let revision = if let Some(slot) = spec.revision { Some(self.revision(slot, &cells[slot])?) } else { None };
        let source = self.text(cells, spec.source.filter(|_| !removes), "bad-source")?;
        let mut draft = Draft { op: Op::Remove, time: 0, key: "", id: &id, revision, source: &source };
        let single_key;
        if removes {
            // A retraction needs no time, key or values.
        } else if self.is_kept(cells, computed)? {
            let inputs = spec.inputs.iter().map(|(slot, _)| *slot);
            self.require([spec.time].into_iter().chain(inputs).chain(spec.keys.iter().copied()), computed)?;
            (draft.op, draft.time) = (Op::Put, self.time(cells, true)?);
            for (input, &(slot, numeric)) in spec.inputs.iter().enumerate() {
                self.set_input(input, slot, &cells[slot], numeric)?;
            }
            if let Some((input, formatter)) = &spec.time_input {
                self.set_time_value(*input, &cells[spec.time], draft.time, formatter);
            }
            single_key = self.single_key(cells)?;
            draft.key = single_key.unwrap_or(&self.key);
        } else {
            if let Some(computed) = computed {
                // It may decide a decimal mark. A time that still fails is no time, as one that cannot be read is.
                self.is_computed(spec.time, computed)?;
            }
            let time = match self.time(cells, false) {
                Err(problem) if matches!(*problem, Problem::Ambiguous(..)) => return Err(problem),
                time => time.ok(),
            };
            (draft.op, draft.time) = (Op::Filtered { timed: time.is_some() }, time.unwrap_or(0));
        }
        if let Hint::Write(old) = hint
            && let Some(old) = old.identifying_text().filter(|old| !old.is_empty() && *old != id)
        {
            self.out.batch.push_rename(Draft { id: &old, ..draft });
            self.out.places.push(self.place);
        }
        self.out.batch.push(draft);
        self.out.places.push(self.place);
        Ok(())
    }

    /// Whether a put passes `--where` and `--filter`. One that either of them drops need not be readable to the other.
    #[inline(always)]
    fn is_kept(&mut self, cells: &[Cell<'_>], computed: Option<Computed<'_>>) -> Attempt<bool> {
        let spec = self.spec;
        let marks = DecimalMarks { given: spec.number_style, commas_likely: self.commas_likely };
        let is_unknown =
            |filter: &Filter| computed.is_some_and(|computed| computed.has_failed(filter.slot, &spec.wanted));
        if !spec.filters.iter().all(|filter| filter.holds(&cells[filter.slot], marks) || is_unknown(filter)) {
            return Ok(false);
        }
        if !self.passes(computed)? {
            return Ok(false);
        }
        self.require(spec.filters.iter().map(|filter| filter.slot), computed).map(|()| true)
    }

    #[cold]
    fn missing_id(&self, slot: usize, cell: &Cell<'_>, hint: Hint<'_>) -> Box<Problem> {
        let remedy = match hint {
            Hint::Delete => ", so this delete names no row; the table's replica identity must include that column",
            _ => ", and --id needs it in every record",
        };
        Box::new(Problem::Invalid(Fault { reason: "missing-id", message: self.complaint(slot, cell, "") + remedy }))
    }

    /// The key's encoding if it is a field as it stands. Otherwise that is left in `self.key`.
    #[inline(always)]
    fn single_key<'c>(&mut self, cells: &[Cell<'c>]) -> Attempt<Option<&'c str>> {
        if let [slot] = self.spec.keys[..]
            && let Cell::Loose(text) | Cell::Text(text) | Cell::Number(text) = cells[slot]
            && !has_nul(text.as_bytes())
        {
            return Ok(Some(text));
        }
        self.key.clear();
        for (nth, &slot) in self.spec.keys.iter().enumerate() {
            match cells[slot] {
                Cell::Integer(integer) => encode_part(nth, itoa::Buffer::new().format(integer), &mut self.key),
                _ => encode_part(nth, &self.text(cells, Some(slot), "bad-key")?, &mut self.key),
            }
        }
        Ok(None)
    }

    #[inline(always)]
    fn operation(&self, slot: usize, cells: &[Cell<'_>]) -> Attempt<Operation> {
        let cell = &cells[slot];
        let word = cell.text().ok_or_else(|| self.invalid("bad-op", slot, cell, ""))?;
        match &*word {
            "insert" | "update" | "put" | "" => return Ok(Operation::Put),
            "delete" => return Ok(Operation::Remove),
            _ => {}
        }
        let cause = "which is not put, insert, update, upsert, delete, remove or retract";
        let operation = Operation::parse(&word, self.spec.name(slot));
        let operation = operation.ok_or_else(|| self.invalid("bad-op", slot, cell, cause))?;
        // Flattened change events have ops such as `u` and `false`, and keep Debezium's placeholder.
        if operation == Operation::Put {
            self.check_available(cells)?;
        }
        Ok(operation)
    }

    #[cold]
    fn time_problem(
        &self,
        column: Column,
        reason: &'static str,
        slot: usize,
        cell: &Cell<'_>,
        fault: TimeFault,
    ) -> Box<Problem> {
        match fault {
            TimeFault::Invalid(cause) => self.invalid(reason, slot, cell, &cause),
            TimeFault::Ambiguous(cause) => {
                Box::new(Problem::Ambiguous(column, self.complaint(slot, cell, &cause), None))
            }
        }
    }

    #[inline(always)]
    fn time(&mut self, cells: &[Cell<'_>], is_put: bool) -> Attempt<Time> {
        let slot = self.spec.time;
        let time = match self.spec.times.read_fast(&cells[slot], self.out.formats.time) {
            Some(time) => time,
            None => self.any_time(slot, &cells[slot], is_put)?,
        };
        if time.unsigned_abs() < 365 * crate::civil::DAY as u64 && self.out.formats.time != Some(TimeFormat::Ticks) {
            self.doubt_epoch(slot, &cells[slot]);
        }
        Ok(time)
    }

    #[inline(never)]
    fn any_time(&mut self, slot: usize, cell: &Cell<'_>, is_put: bool) -> Attempt<Time> {
        let read = self.spec.times.read_any(cell, &mut self.out.formats.time);
        let (time, doubt) = read.map_err(|fault| self.time_problem(Column::Time, "bad-time", slot, cell, fault))?;
        match doubt.filter(|_| is_put) {
            Some(TimeDoubt::Repeated) => self.out.repeated_times.get_or_insert((0, self.place)).0 += 1,
            Some(TimeDoubt::TakenAsUtc) => {
                let spec = self.spec;
                self.warn("zoneless", || {
                    let name = quoted(spec.name(slot));
                    let remedy =
                        format!("pass --input-timezone {} if it is local, or UTC if not", spec.times.zone.name());
                    format!("{name} has no zone, and is read as UTC; {remedy}")
                });
            }
            None => {}
        }
        Ok(time)
    }

    #[cold]
    fn doubt_epoch(&mut self, slot: usize, cell: &Cell<'_>) {
        let is_told = self.out.warnings.iter().any(|(kind, ..)| *kind == "1970");
        if let Some(format @ TimeFormat::Epoch(_)) = self.out.formats.time.filter(|_| !is_told) {
            let remedy =
                "if that is wrong, check its unit and --time-unit, or use durations without units for plain ticks";
            let message =
                self.complaint(slot, cell, &format!("which in {} is around 1970; {remedy}", format.describe()));
            self.warn("1970", || message);
        }
    }

    fn revision(&mut self, slot: usize, cell: &Cell<'_>) -> Attempt<Decimal> {
        let held = &mut self.out.formats.revision;
        let number = match *cell {
            Cell::Integer(integer) | Cell::Counted(integer, _) => Some(integer.into()),
            _ => cell.text().and_then(|text| read_decimal(text.trim().as_bytes()).ok()).map(|(number, _)| number),
        };
        let fault = match (number, *held) {
            (Some(number), None | Some(TimeFormat::Ticks)) => {
                *held = Some(TimeFormat::Ticks);
                return Ok(number);
            }
            (None, Some(TimeFormat::Ticks)) => {
                TimeFault::Invalid("but the column's first revision was a number".into())
            }
            _ => {
                let mut result = self.spec.times.read(cell, held);
                // --time-format settles the revision's dates as well as the time's.
                if result.is_err() && held.is_none() && !self.spec.times.pattern.is_empty() {
                    result = self.spec.times.read(cell, &mut Some(TimeFormat::Pattern));
                    *held = result.is_ok().then_some(TimeFormat::Pattern);
                }
                match result {
                    Ok(time) => return Ok(time.into()),
                    Err(fault) => fault,
                }
            }
        };
        Err(self.time_problem(Column::Revision, "bad-revision", slot, cell, fault))
    }
}
