//! Reads one record: its operation, id, revision, time and key.

use std::borrow::Cow;
use std::ops::ControlFlow;

use retide_core::internal::{Draft, Op, encode_part, read_decimal};
use retide_core::{Decimal, Time};

use super::fast_path::Scratch;
use super::{Ambiguity, Column, ColumnFormats, Filter, Parsed, RecordSpec, Rejected};
use crate::read::{Cell, Chunk, Fault, Hint, NumberStyle, Place, Run, TimeFault, TimeFormat, Visitor};
use crate::text::{has_nul, quoted};

pub(super) enum Problem {
    Invalid(Fault),
    /// With the style that is far more usual, if one is.
    Ambiguous(Column, String, Option<NumberStyle>),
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
    /// Where tabs or bars do, they may be.
    pub commas_possible: bool,
    pub settling: Option<Column>,
    place: Place,
}

impl Visitor for Builder<'_> {
    #[inline(always)]
    fn record(&mut self, cells: &[Cell<'_>], hint: Hint<'_>, place: Place) -> ControlFlow<()> {
        if !self.all_seen {
            self.note_seen(cells.iter().map(|cell| !matches!(cell, Cell::Missing)));
        }
        self.place = place;
        let result = self.build(cells, hint);
        if let Some(column) = self.settling {
            // A stray value in some other format says nothing of the order of day and month.
            let is_other = |format: &mut TimeFormat| !matches!(format, TimeFormat::DayFirst | TimeFormat::MonthFirst);
            match column {
                Column::Time => _ = self.out.formats.time.take_if(is_other),
                Column::Revision => _ = self.out.formats.revision.take_if(is_other),
                Column::Input(_) => {}
            }
        }
        let Err(problem) = result else { return ControlFlow::Continue(()) };
        match *problem {
            Problem::Invalid(fault) => self.fault(place, fault),
            Problem::Ambiguous(..) if self.settling.is_some() => {}
            Problem::Ambiguous(column, message, style) => {
                let likely = style.map(|style| ColumnFormats {
                    numbers: vec![Some(style); self.spec.inputs.len()],
                    ..ColumnFormats::default()
                });
                self.out.ambiguity = Some(Ambiguity { column, place, message, likely });
                return ControlFlow::Break(());
            }
        }
        ControlFlow::Continue(())
    }

    fn run(&mut self, run: &impl Run, fields: usize) -> ControlFlow<()> {
        self.take_run(run, fields)
    }

    fn fault(&mut self, place: Place, fault: Fault) {
        self.out.rejected.push(Rejected { after: self.out.batch.len(), place, fault });
    }

    fn doubt(&mut self, kind: &'static str, place: Place, message: &str) {
        self.place = place;
        self.warn(kind, || message.to_owned());
    }
}

impl<'a> Builder<'a> {
    pub fn new(spec: &'a RecordSpec, out: &'a mut Parsed, chunk: &Chunk, settling: Option<&Ambiguity>) -> Self {
        let (commas_likely, settling) =
            (chunk.input.separator() == Some(b';'), settling.map(|ambiguity| ambiguity.column));
        let commas_possible = chunk.input.separator().is_some_and(|separator| separator != b',');
        let is_plain = spec.filters.is_empty()
            && spec.revision.or(spec.source).is_none()
            && spec.inputs.iter().all(|(_, numeric)| *numeric);
        Self {
            spec,
            out,
            commas_possible,
            key: String::new(),
            all_seen: false,
            scratch: (is_plain && settling.is_none()).then(|| Box::new(Scratch::new(spec.inputs.len()))),
            commas_likely,
            settling,
            place: Place::default(),
        }
    }

    #[inline(never)]
    pub fn note_seen(&mut self, present: impl Iterator<Item = bool>) {
        self.out.seen.iter_mut().zip(present).for_each(|(seen, is_present)| *seen |= is_present);
        self.all_seen = self.out.seen.iter().all(|seen| *seen);
    }

    #[inline(always)]
    fn set_input(&mut self, input: usize, slot: usize, cell: &Cell<'_>, numeric: bool) -> Attempt<()> {
        let Some(integer) = cell.integer().filter(|_| numeric) else {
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

    /// `"ts" is "soon", ` and then the cause.
    #[cold]
    pub fn complaint(&self, slot: usize, cell: &Cell<'_>, cause: &str) -> String {
        let name = quoted(&self.spec.wanted.names[slot]);
        match cell.text() {
            None => format!("{name} is not text, a number or a time; for a field inside an object, write a.b"),
            Some(_) if *cell == Cell::Missing => format!("{name} is missing"),
            Some(text) if text.trim().is_empty() => format!("{name} is empty"),
            Some(text) => format!("{name} is {}, {cause}", quoted(&text)),
        }
    }

    #[cold]
    pub fn invalid(&self, reason: &'static str, slot: usize, cell: &Cell<'_>, cause: &str) -> Box<Problem> {
        Box::new(Problem::Invalid(Fault { reason, message: self.complaint(slot, cell, cause) }))
    }

    #[inline(always)]
    fn text<'c>(&self, cells: &[Cell<'c>], slot: Option<usize>, reason: &'static str) -> Attempt<Cow<'c, str>> {
        let Some(slot) = slot else { return Ok("".into()) };
        match cells[slot].text() {
            Some(text) => Ok(text),
            None => Err(self.invalid(reason, slot, &cells[slot], "")),
        }
    }

    #[inline(always)]
    fn build(&mut self, cells: &[Cell<'_>], hint: Hint<'_>) -> Attempt<()> {
        let spec = self.spec;
        let removes = match (hint, spec.wanted.op) {
            (Hint::Delete, _) => true,
            (Hint::Write(_), _) | (_, None) => false,
            (_, Some(slot)) => self.removes(slot, &cells[slot])?,
        };
        self.out.has_puts |= !removes;
        if let (Hint::Short(has, width), false) = (hint, removes) {
            let message = format!("the row has {has} of the header's {width} fields; was it cut short?");
            return Err(Box::new(Problem::Invalid(Fault::malformed(message))));
        }
        let id = self.text(cells, spec.wanted.id, "missing-id")?;
        if let Some(slot) = spec.wanted.id.filter(|_| id.is_empty()) {
            return Err(self.missing_id(slot, &cells[slot], hint));
        }
        let revision = if let Some(slot) = spec.revision { Some(self.revision(slot, &cells[slot])?) } else { None };
        let source = self.text(cells, spec.source.filter(|_| !removes), "bad-source")?;
        let mut draft = Draft { op: Op::Remove, time: 0, key: "", id: &id, revision, source: &source };
        let single_key;
        if removes {
        } else if spec.filters.iter().all(|filter| filter.holds(&cells[filter.slot])) {
            (draft.op, draft.time) = (Op::Put, self.time(cells)?);
            for (input, &(slot, numeric)) in spec.inputs.iter().enumerate() {
                self.set_input(input, slot, &cells[slot], numeric)?;
            }
            single_key = self.single_key(cells)?;
            draft.key = single_key.unwrap_or(&self.key);
        } else {
            let time = match self.time(cells) {
                Err(problem) if matches!(*problem, Problem::Ambiguous(..)) => return Err(problem),
                time => time.ok(),
            };
            (draft.op, draft.time) = (Op::Filtered { timed: time.is_some() }, time.unwrap_or(0));
        }
        if let Hint::Write(old) = hint
            && let Some(old) = old.text().filter(|old| !old.is_empty() && *old != id)
        {
            self.out.batch.push_rename(Draft { id: &old, ..draft });
            self.out.places.push(self.place);
        }
        self.out.batch.push(draft);
        self.out.places.push(self.place);
        Ok(())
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
    fn removes(&self, slot: usize, cell: &Cell<'_>) -> Attempt<bool> {
        let word = cell.text().ok_or_else(|| self.invalid("bad-op", slot, cell, ""))?;
        if matches!(&*word, "insert" | "update" | "put" | "") {
            return Ok(false);
        }
        let is_among = |words: &[&str]| words.iter().any(|known| known.eq_ignore_ascii_case(word.trim()));
        match is_among(&["delete", "remove", "retract", "d"]) {
            false if !is_among(&["put", "insert", "update", "upsert", "c", "u", "r", ""]) => Err(self.invalid(
                "bad-op",
                slot,
                cell,
                "which is not put, insert, update, upsert, delete, remove or retract",
            )),
            removes => Ok(removes),
        }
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
    fn time(&mut self, cells: &[Cell<'_>]) -> Attempt<Time> {
        let slot = self.spec.wanted.time.unwrap_or(0);
        let time = self.spec.times.read(&cells[slot], &mut self.out.formats.time);
        let time = time.map_err(|fault| self.time_problem(Column::Time, "bad-time", slot, &cells[slot], fault))?;
        if time.unsigned_abs() < 365 * crate::civil::DAY as u64 && self.out.formats.time != Some(TimeFormat::Ticks) {
            self.doubt_epoch(slot, &cells[slot]);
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
            Cell::Integer(integer) => Some(integer.into()),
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

impl Filter {
    #[inline]
    fn holds(&self, cell: &Cell<'_>) -> bool {
        let same_number = |text: &str| {
            read_decimal(text.as_bytes()).is_ok_and(|number| Ok(number) == read_decimal(self.value.as_bytes()))
        };
        // A spreadsheet or a data frame writes 200 as 200.0, but 007 is not 7.
        let is_number = |text: &str| matches!(cell, Cell::Number(_)) || text.trim_end_matches('0').ends_with('.');
        let is_equal = cell.text().is_some_and(|text| text == self.value || (is_number(&text) && same_number(&text)));
        is_equal == self.equal
    }
}
