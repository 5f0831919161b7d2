//! Reads a schedule. Any fault in one ends the reading, since a line that was left out would give wrong periods.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::ControlFlow;

use retide_core::internal::{Schedule, ScheduleLine};
use retide_core::{Key, Period, Zone};
use retide_formats::internal::{
    Cell, Chunk, Data, Fault, Hint, Place, ReadOptions, Reader, Schema, TimeReader, Visitor, Wanted, nearest, quoted,
    scan,
};

use crate::Error;
use crate::duration::Duration;

/// The fields beside those of the key. The wanted fields are these, and then the key's.
const FIELDS: [&str; 3] = ["from", "every", "timezone"];
const FROM: usize = 0;
const EVERY: usize = 1;
const TIMEZONE: usize = 2;

/// A schedule is held in memory, so its length is limited.
const MAX_LINES: usize = 10_000_000;

fn invalid(message: impl Into<String>) -> Error {
    Error::new("bad-schedule", message)
}

/// Whether a date is like 03/04/2026. Each line is read alone, so no other can say which way round that is. With dots,
/// the day comes first wherever it can.
fn may_start_with_month(date: &str) -> bool {
    let mut parts = date.splitn(3, ['/', '-', '.']).map(|part| part.parse::<u8>().ok());
    let (Some(Some(1..=12)), Some(Some(second)), Some(_)) = (parts.next(), parts.next(), parts.next()) else {
        return false;
    };
    let has_dots = date.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with('.');
    if has_dots { second > 12 } else { second <= 12 }
}

struct LineReader<'a> {
    wanted: &'a Wanted,
    /// The job's zone. `None` for ticks.
    job_zone: Option<&'a Zone>,
    zones: HashMap<String, Zone>,
    /// Any zone that is never on UTC. A time is read both in it and in UTC, and has no offset if the two differ.
    other_zone: Zone,
    lines: Vec<ScheduleLine>,
    /// The number of each of those in its input.
    line_numbers: Vec<u64>,
    /// How many lines of the input come before the current chunk.
    lines_before: u64,
    /// For each wanted field, whether any record had it.
    seen: Vec<bool>,
    /// The first fault, with the number of its line.
    failure: Option<(u64, Error)>,
}

impl LineReader<'_> {
    fn text<'c>(&self, cells: &[Cell<'c>], slot: usize) -> Result<Cow<'c, str>, Error> {
        let name = || quoted(&self.wanted.names[slot]);
        cells[slot].identifying_text().ok_or_else(|| invalid(format!("{} is not text, a number or a time", name())))
    }

    fn required_text<'c>(&self, cells: &[Cell<'c>], slot: usize) -> Result<Cow<'c, str>, Error> {
        let text = self.text(cells, slot)?;
        if text.trim().is_empty() {
            return Err(invalid(format!("{} has no value, and every line needs it", quoted(&self.wanted.names[slot]))));
        }
        Ok(text)
    }

    /// The parts of the key, as far as the last that has a value.
    fn key(&self, cells: &[Cell<'_>]) -> Result<Key, Error> {
        let mut slots = FIELDS.len()..cells.len();
        let first = slots.next().map(|slot| self.required_text(cells, slot));
        let mut parts =
            first.into_iter().chain(slots.map(|slot| self.text(cells, slot))).collect::<Result<Vec<_>, _>>()?;
        while parts.pop_if(|part| part.is_empty()).is_some() {}
        if let Some(gap) = (0..parts.len()).find(|nth| cells[FIELDS.len() + nth] == Cell::Missing) {
            let name = quoted(&self.wanted.names[FIELDS.len() + gap]);
            return Err(invalid(format!("{name} is missing; a line names a whole key, or its first few fields")));
        }
        Ok(Key::tuple(parts))
    }

    fn every(&self, cells: &[Cell<'_>]) -> Result<Period, Error> {
        let every = Duration::parse("every", &self.required_text(cells, EVERY)?)?;
        match (every.has_unit(), self.job_zone) {
            (Some(false), Some(_)) => Err(invalid("every needs a unit, as in 1mo, since the job's windows have one")),
            (Some(true), None) => Err(invalid("every must be a number of ticks, as the size of the job's windows is")),
            _ => every.period(),
        }
    }

    /// The line's zone. `None` for ticks.
    fn zone(&mut self, cells: &[Cell<'_>]) -> Result<Option<Zone>, Error> {
        let name = self.text(cells, TIMEZONE)?;
        let name = name.trim();
        if name.is_empty() {
            return Ok(self.job_zone.cloned());
        }
        if self.job_zone.is_none() {
            return Err(invalid("timezone is for timestamps, and the job's times are ticks"));
        }
        if !self.zones.contains_key(name) {
            self.zones.insert(name.into(), Zone::named(name)?);
        }
        Ok(self.zones.get(name).cloned())
    }

    fn line(&mut self, cells: &[Cell<'_>], hint: Hint<'_>) -> Result<ScheduleLine, Error> {
        match hint {
            Hint::None => {}
            Hint::Short(has, width) => {
                return Err(invalid(format!("the row has {has} of the header's {width} fields; was it cut short?")));
            }
            _ => return Err(invalid("a schedule cannot be read from change events; export the table itself")),
        }
        if self.lines.len() == MAX_LINES {
            return Err(invalid("a schedule may have 10,000,000 lines"));
        }
        let (key, every, zone) = (self.key(cells)?, self.every(cells)?, self.zone(cells)?);
        let from = self.required_text(cells, FROM)?;
        if may_start_with_month(from.trim()) {
            let cause = "could have the day or the month first; write the year first, as in 2026-03-04";
            return Err(invalid(format!("from {} {cause}", quoted(&from))));
        }
        let read = |zone: Option<&Zone>| TimeReader::argument("from", from.trim(), zone);
        let Some(zone) = zone else { return Ok(ScheduleLine::at_instant(key, read(None)?, every, Zone::utc())) };
        match (read(Some(&Zone::utc())), read(Some(&self.other_zone))) {
            (Ok(local), Ok(other)) if local != other => Ok(ScheduleLine::at_local_time(key, local, every, zone)),
            _ => Ok(ScheduleLine::at_instant(key, read(Some(&zone))?, every, zone)),
        }
    }

    fn line_number(&self, place: Place) -> u64 {
        self.lines_before + u64::from(place.line) + 1
    }

    fn fail(&mut self, place: Place, error: Error) {
        let line = self.line_number(place);
        self.failure.get_or_insert((line, error));
    }

    /// Refuses a field that seems to be a slip for one that is optional, since that would silently give other periods.
    fn check_other_fields(&self, names: &[String]) -> Result<(), Error> {
        let others: Vec<String> = names.iter().filter(|name| !self.wanted.names.contains(name)).cloned().collect();
        if let Some(other) = others.first().filter(|_| self.wanted.names.len() == FIELDS.len()) {
            let cause =
                "the job has no --key, so every line would apply to all records; give --key, or leave that field out";
            return Err(invalid(format!("it has {}, but {cause}", quoted(other))));
        }
        for &slot in self.wanted.optional.iter().filter(|slot| !self.seen[**slot]) {
            let name = &self.wanted.names[slot];
            let is_zone = |other: &&String| other.eq_ignore_ascii_case("tz") || other.to_lowercase().contains("zone");
            let zone_field = others.iter().find(is_zone).filter(|_| slot == TIMEZONE).map(String::as_str);
            if let Some(other) = zone_field.or_else(|| nearest(name, &others)) {
                let (other, name) = (quoted(other), quoted(name));
                return Err(invalid(format!("it has {other} but not {name}; rename that field, or leave it out")));
            }
        }
        Ok(())
    }

    fn read_chunk(&mut self, chunk: &Chunk) -> Result<(), Error> {
        if chunk.is_legacy {
            // With a wrong guess, its keys would silently match no record's.
            return Err(
                invalid("it is not UTF-8, so its keys could be misread; save it as UTF-8").at(&chunk.input.name)
            );
        }
        self.lines_before = self.lines_before.max(chunk.input.lines_skipped);
        let lines = scan(chunk, self.wanted, self);
        self.lines_before += u64::from(lines);
        match self.failure.take() {
            Some((line, error)) => Err(invalid(error.to_string()).at(format_args!("{}:{line}", chunk.input.name))),
            None => Ok(()),
        }
    }
}

impl Visitor for LineReader<'_> {
    fn record(&mut self, cells: &[Cell<'_>], hint: Hint<'_>, place: Place) -> ControlFlow<()> {
        for (seen, cell) in self.seen.iter_mut().zip(cells) {
            *seen |= *cell != Cell::Missing;
        }
        match self.line(cells, hint) {
            Ok(line) => {
                self.lines.push(line);
                self.line_numbers.push(self.line_number(place));
            }
            Err(error) => self.fail(place, error),
        }
        if self.failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    fn fault(&mut self, place: Place, fault: Fault) {
        self.fail(place, invalid(fault.message));
    }
}

/// Reads the schedule of a job whose rows have this schema.
pub fn read_schedule(data: Data, schema: &Schema) -> Result<Schedule, Error> {
    if let Some(name) = schema.keys.iter().find(|name| FIELDS.contains(&name.as_str())) {
        let remedy = "give the key another name with --field";
        return Err(invalid(format!("a schedule has a field {} of its own; {remedy}", quoted(name))));
    }
    let names: Vec<String> = FIELDS.into_iter().map(String::from).chain(schema.keys.iter().cloned()).collect();
    let optional = [TIMEZONE].into_iter().chain(FIELDS.len() + 1..names.len()).collect();
    let wanted = Wanted { names, time: Some(FROM), optional, ..Wanted::default() };
    let mut lines = LineReader {
        wanted: &wanted,
        job_zone: schema.time_formatter.zone(),
        zones: HashMap::new(),
        other_zone: Zone::named("+01:00")?,
        lines: Vec::new(),
        line_numbers: Vec::new(),
        lines_before: 0,
        seen: vec![false; wanted.names.len()],
        failure: None,
    };

    let name = data.name();
    let mut reader = Reader::new(vec![data], wanted.clone(), ReadOptions::default());
    let mut field_names = Vec::new();
    let mut sampled_lines = 1000;
    while let Some(chunk) = reader.next(Vec::new())? {
        lines.read_chunk(&chunk)?;
        field_names.extend(chunk.field_names(&mut sampled_lines));
    }
    lines.check_other_fields(&field_names).map_err(|error| error.at(&name))?;
    let LineReader { lines, line_numbers, .. } = lines;
    Schedule::new(lines)
        .map_err(|(index, error)| invalid(error.to_string()).at(format_args!("{name}:{}", line_numbers[index])))
}
