//! The engine's thread: takes parsed chunks in order, and feeds them.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime};

use retide_core::internal::{Feed, MAX_AHEAD_IN_A_ROW, Sink, Stop};
use retide_core::{Outcome, Reason, Refusal, Row, Time};
use retide_formats::internal::{Format, Load, Parsed, Source, Spellings, missing_field, nearest};

use crate::board::{Board, Next, Work};
use crate::look_ahead::LookAhead;
use crate::plan::Plan;
use crate::refusals::{Refusals, Spot};
use crate::{Error, Notice};

/// How many rows or deltas make a load. It bounds memory when the end of the input makes everything final at once.
const LOAD_ROWS: usize = 2048;
const SAMPLED_LINES: usize = 2000;
/// How often a silent run looks for an interrupt and at the wall clock.
const PATIENCE: Duration = Duration::from_millis(50);

/// What the records so far have shown of the fields that were asked for.
#[derive(Default)]
struct Fields {
    seen: Vec<bool>,
    /// The names in the first few records, to suggest.
    known: Vec<String>,
    sampled: usize,
    has_puts: bool,
    has_header: bool,
}

pub(crate) struct Driver<'a> {
    pub plan: &'a Plan,
    pub board: &'a Board,
    pub feed: Feed,
    pub refusals: Refusals<'a>,
    /// For each input, its path if it can be read again.
    pub files: Vec<Option<PathBuf>>,
    pub bytes_read: Arc<AtomicU64>,
    pub total_bytes: Option<u64>,
    pub interrupt: &'a AtomicBool,
}

/// Where the driver is in its inputs.
#[derive(Default)]
struct Position {
    input: Option<usize>,
    lines: u64,
    spellings: Spellings,
    fields: Fields,
    warned: BTreeSet<&'static str>,
    load: Load,
}

/// Microseconds since 1970.
pub fn wall_clock() -> Time {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_micros() as Time)
}

impl Driver<'_> {
    fn is_interrupted(&mut self) -> bool {
        self.refusals.counts.interrupted = self.interrupt.load(Ordering::SeqCst);
        self.refusals.counts.interrupted
    }

    /// Runs to the end of the input, or to an interrupt.
    pub fn run(&mut self) -> Result<(), Error> {
        let mut at = Position::default();
        at.fields.seen = vec![false; self.plan.spec.wanted.names.len()];
        let mut last_heard = (Instant::now(), None);
        loop {
            let next = self.board.next(PATIENCE)?;
            if self.is_interrupted() {
                return Ok(());
            }
            match next {
                Next::Work(mut work) => {
                    self.parse_in_order(&mut work, &mut at);
                    self.consume(&work, &mut at)?;
                    self.board.recycle(*work);
                    last_heard = (Instant::now(), self.feed.watermark());
                }
                Next::Silence => {
                    let (silence, is_live) = (last_heard.0.elapsed(), self.total_bytes.is_none());
                    let is_quiet = is_live && self.plan.quiet_after.is_some_and(|limit| silence >= limit);
                    if let Some(watermark) = last_heard.1.filter(|_| is_quiet) {
                        self.advance(watermark + silence.as_micros() as Time, &mut at)?;
                    }
                }
                Next::End => {
                    self.check_fields(&at.fields)?;
                    return self.advance(Time::MAX, &mut at);
                }
            }
        }
    }

    fn advance(&mut self, to: Time, at: &mut Position) -> Result<(), Error> {
        let mut outlet = Outlet::new(self.board, &mut self.refusals, self.interrupt, at, None);
        let _ = self.feed.advance(to, &mut outlet);
        outlet.finish()
    }

    /// Makes `work` what parsing the whole input on one thread would have given.
    fn parse_in_order(&self, work: &mut Work, at: &mut Position) {
        let input = &work.chunk.input;
        if at.input.replace(input.index) != Some(input.index) {
            (at.lines, at.spellings) = (input.lines_skipped, self.plan.spellings.clone());
        }
        if work.assumed != at.spellings {
            self.board.parse(&work.chunk, &at.spellings, &mut work.parsed);
        }
        let own = &self.files[input.index];
        let files = own.iter().chain(self.files.iter().filter(|other| own.is_some() && *other != own).flatten());
        let look_ahead = LookAhead { plan: self.plan, layout: &self.feed.layout(), interrupt: self.interrupt };
        let parse = |spellings: &Spellings, parsed: &mut Parsed| self.board.parse(&work.chunk, spellings, parsed);
        look_ahead.settle(
            || files.clone().cloned().map(Source::Path).collect(),
            &mut at.spellings,
            &mut work.parsed,
            parse,
        );
    }

    fn consume(&mut self, work: &Work, at: &mut Position) -> Result<(), Error> {
        let (Work { chunk, parsed, .. }, lines_before) = (work, at.lines);
        let spot = |place| Spot { chunk, lines_before, place };
        at.fields.note(work);
        if let Some(line) = chunk.legacy_from {
            let line = lines_before + u64::from(line) + 1;
            self.refusals.notify(Notice::Warning(&format!(
                "{}:{line}: this is not UTF-8, so it is read as Windows-1252",
                chunk.input.name
            )));
        }
        for (_, place, message) in parsed.warnings.iter().filter(|(kind, ..)| at.warned.insert(kind)) {
            self.refusals.notify(Notice::Warning(&format!("{}: {message}", spot(*place))));
        }

        let latest = self.plan.max_future.map_or(Time::MAX, |most| wall_clock().saturating_add_unsigned(most));
        let mut outlet = Outlet::new(self.board, &mut self.refusals, self.interrupt, at, Some(work));
        let result = self.feed.process(&parsed.batch, latest, &mut outlet);
        if result.is_ok() {
            let _ = outlet.report_rejected(usize::MAX);
        }
        outlet.finish()?;
        at.lines += u64::from(parsed.lines);

        let (counts, taken) = (&mut self.refusals.counts, self.feed.taken);
        (counts.applied, counts.unchanged, counts.stale, counts.filtered) =
            (taken.applied, taken.unchanged, taken.stale, taken.filtered);
        let (records, bytes) = (counts.read(), self.bytes_read.load(Ordering::Relaxed));
        self.refusals.notify(Notice::Progress { records, bytes, total_bytes: self.total_bytes });
        match (result, &parsed.ambiguity) {
            (Err(Stop::Ahead(index, reason)), _) => Err(real_gap(reason).at(spot(parsed.places[index]))),
            (_, Some(ambiguity)) if !self.is_interrupted() => {
                Err(Error::new("ambiguous", &ambiguity.message).at(spot(ambiguity.place)))
            }
            _ => Ok(()),
        }
    }

    /// Where each record has its own fields, a misspelled name shows only once all are read.
    fn check_fields(&mut self, fields: &Fields) -> Result<(), Error> {
        let wanted = &self.plan.spec.wanted;
        for (slot, name) in wanted.names.iter().enumerate().filter(|(slot, _)| fields.has_puts && !fields.seen[*slot]) {
            // An absent op is a put, so a batch of JSON with no retraction in it may never name the field.
            if wanted.op != Some(slot) || fields.has_header || nearest(name, &fields.known).is_some() {
                return Err(Error::new("missing-field", missing_field(name, &fields.known)));
            }
            self.refusals.notify(Notice::Warning(&format!("{}, so all are puts", missing_field(name, &[]))));
        }
        Ok(())
    }
}

fn real_gap(reason: Reason) -> Error {
    let (ahead_of, remedy) = match reason {
        Reason::Jump => ("the highest time so far", "a larger --max-jump, or without it"),
        _ => ("the wall clock", "a larger --max-future, or --max-future off"),
    };
    let cause = format!("{MAX_AHEAD_IN_A_ROW} records in a row are too far past {ahead_of}, so the gap is real");
    Error::new(reason.code(), format!("{cause}; run again with {remedy}"))
}

impl Fields {
    fn note(&mut self, Work { chunk, parsed, .. }: &Work) {
        self.has_puts |= parsed.has_puts;
        self.has_header |= matches!(chunk.input.format, Format::Csv | Format::Parquet | Format::AccessLog);
        self.seen.iter_mut().zip(&parsed.seen).for_each(|(seen, here)| *seen |= here);
        if self.sampled < SAMPLED_LINES && self.known.len() < 1000 && self.seen.contains(&false) {
            let mut budget = SAMPLED_LINES - self.sampled;
            for name in chunk.field_names(&mut budget) {
                self.known.extend((!self.known.contains(&name)).then_some(name));
            }
            self.sampled = SAMPLED_LINES - budget;
        }
    }
}

/// Takes what the feed hands out for one chunk, or for one step of the watermark.
struct Outlet<'a, 'r> {
    board: &'a Board,
    refusals: &'a mut Refusals<'r>,
    interrupt: &'a AtomicBool,
    load: &'a mut Load,
    /// The rows and deltas in the load.
    weight: usize,
    work: Option<&'a Work>,
    lines_before: u64,
    /// How many of the chunk's unreadable records have been reported.
    reported: usize,
    failure: Option<Error>,
}

impl<'a, 'r> Outlet<'a, 'r> {
    fn new(
        board: &'a Board,
        refusals: &'a mut Refusals<'r>,
        interrupt: &'a AtomicBool,
        at: &'a mut Position,
        work: Option<&'a Work>,
    ) -> Self {
        Self {
            board,
            refusals,
            interrupt,
            lines_before: at.lines,
            load: &mut at.load,
            weight: 0,
            work,
            reported: 0,
            failure: None,
        }
    }

    fn check(&mut self, result: Result<(), Error>) -> ControlFlow<()> {
        self.failure = self.failure.take().or(result.err());
        if self.failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    #[inline]
    fn added(&mut self, weight: usize) -> ControlFlow<()> {
        self.refusals.counts.written += 1;
        self.weight += weight;
        if self.weight < LOAD_ROWS { ControlFlow::Continue(()) } else { self.submit() }
    }

    fn submit(&mut self) -> ControlFlow<()> {
        if std::mem::take(&mut self.weight) > 0 {
            let result = self.board.submit(self.load);
            self.check(result)?;
        }
        self.refusals.counts.interrupted = self.interrupt.load(Ordering::SeqCst);
        if self.refusals.counts.interrupted { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Reports the unreadable records before record `index`, so that all refusals come in the order of their lines.
    fn report_rejected(&mut self, index: usize) -> ControlFlow<()> {
        let Some(Work { chunk, parsed, .. }) = self.work else { return ControlFlow::Continue(()) };
        while let Some(rejected) = parsed.rejected.get(self.reported).filter(|rejected| rejected.after <= index) {
            self.reported += 1;
            let spot = Spot { chunk, lines_before: self.lines_before, place: rejected.place };
            let result = self.refusals.invalid(spot, rejected.fault.reason, &rejected.fault.message);
            self.check(result)?;
        }
        ControlFlow::Continue(())
    }

    #[inline]
    fn spot(&self, index: usize) -> Option<Spot<'a>> {
        self.work.map(|work| Spot {
            chunk: &work.chunk,
            lines_before: self.lines_before,
            place: work.parsed.places[index],
        })
    }

    fn finish(mut self) -> Result<(), Error> {
        if self.failure.is_none() && self.weight > 0 {
            let _ = self.submit();
        }
        self.failure.map_or_else(|| self.refusals.flush(), Err)
    }
}

impl Sink for Outlet<'_, '_> {
    #[inline]
    fn row(&mut self, row: Row) -> ControlFlow<()> {
        self.load.rows.push(row);
        self.added(1)
    }

    fn outcome(&mut self, outcome: Outcome) -> ControlFlow<()> {
        let weight = outcome.deltas.len() + 1;
        self.load.outcomes.push(outcome);
        self.added(weight)
    }

    fn refused(&mut self, index: usize, refusal: Refusal) -> ControlFlow<()> {
        self.report_rejected(index)?;
        let time = self.work.and_then(|work| work.parsed.batch.time(index));
        let result = self.spot(index).map_or(Ok(()), |spot| self.refusals.refused(spot, time, &refusal));
        self.check(result)
    }

    #[inline]
    fn leapt(&mut self, index: usize, from: Time, to: Time) {
        self.spot(index).into_iter().for_each(|spot| self.refusals.leapt(spot, from, to));
    }
}
