//! The part of a run that goes in order: it plans each parsed chunk for the shards, and reports what became of it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use retide_core::internal::{Course, Gate, MAX_AHEAD_IN_A_ROW};
use retide_core::{Reason, Time};
use retide_formats::internal::{Parsed, Source, Spellings};

use crate::board::{Board, Next, Report, Step, Work};
use crate::fields::Fields;
use crate::look_ahead::LookAhead;
use crate::plan::Plan;
use crate::refusals::{Refusals, Spot};
use crate::wall_clock::wall_clock;
use crate::{Error, Notice};

/// How often a silent run looks for an interrupt and at the wall clock.
const PATIENCE: Duration = Duration::from_millis(50);

pub(crate) struct Driver<'a> {
    pub plan: &'a Plan,
    pub board: &'a Board,
    pub gate: Gate,
    pub shards: usize,
    pub refusals: Refusals<'a>,
    /// For each input, its path if it can be read again.
    pub files: Vec<Option<PathBuf>>,
    pub bytes_read: Arc<AtomicU64>,
    pub total_bytes: Option<u64>,
    pub interrupt: &'a AtomicBool,
    pub at: Position,
}

/// Where the driver is in its inputs.
#[derive(Default)]
pub(crate) struct Position {
    input: Option<usize>,
    lines: u64,
    spellings: Spellings,
    fields: Fields,
    warned: BTreeSet<&'static str>,
    /// To plan the next step in.
    course: Course,
    steps_under_way: usize,
}

impl Driver<'_> {
    fn is_interrupted(&mut self) -> bool {
        self.refusals.counts.interrupted = self.interrupt.load(Ordering::SeqCst);
        self.refusals.counts.interrupted
    }

    /// Runs to the end of the input, or to an interrupt.
    pub fn run(&mut self) -> Result<(), Error> {
        let mut last_heard = (Instant::now(), None);
        loop {
            let next = self.board.next(true, PATIENCE)?;
            if self.is_interrupted() {
                return match next {
                    Next::Finished(step, report) => self.report(*step, report),
                    _ => Ok(()),
                };
            }
            match next {
                Next::Read(Ok(Some(work))) => {
                    self.admit(work)?;
                    last_heard = (Instant::now(), self.gate.watermark());
                }
                Next::Read(ended) => return self.catch_up().and(ended).and_then(|_| self.end()),
                Next::Finished(step, report) => self.report(*step, report)?,
                Next::Helped => {}
                Next::Silence => {
                    let (silence, is_live) = (last_heard.0.elapsed(), self.total_bytes.is_none());
                    let is_quiet = is_live && self.plan.quiet_after.is_some_and(|limit| silence >= limit);
                    // While the output is blocked, input that has come is not taken, which is no silence.
                    if let Some(watermark) = last_heard.1.filter(|_| is_quiet && self.at.steps_under_way == 0) {
                        self.advance(watermark + silence.as_micros() as Time);
                    }
                }
            }
        }
    }

    fn end(&mut self) -> Result<(), Error> {
        if !self.is_interrupted() {
            for warning in self.at.fields.check(&self.plan.spec.wanted)? {
                self.refusals.notify(Notice::Warning(&warning));
            }
            self.advance(Time::MAX);
        }
        self.catch_up()
    }

    /// Waits for the steps that are under way, unless the run is interrupted.
    fn catch_up(&mut self) -> Result<(), Error> {
        while self.at.steps_under_way > 0 && !self.is_interrupted() {
            if let Next::Finished(step, report) = self.board.next(false, PATIENCE)? {
                self.report(*step, report)?;
            }
        }
        Ok(())
    }

    fn advance(&mut self, to: Time) {
        self.gate.advance(to, self.shards, &mut self.at.course);
        self.submit(None);
    }

    fn submit(&mut self, work: Option<Box<Work>>) {
        self.at.course = self.board.submit(Step { work, course: std::mem::take(&mut self.at.course) });
        self.at.steps_under_way += 1;
    }

    /// Makes `work` what parsing the whole input on one thread would have given.
    fn parse_in_order(&mut self, work: &mut Work) {
        let (input, at, parser) = (&work.chunk.input, &mut self.at, &self.board.parser);
        if at.input.replace(input.index) != Some(input.index) {
            (at.lines, at.spellings) = (input.lines_skipped, self.plan.spellings.clone());
        }
        if work.assumed != at.spellings {
            parser.parse(&work.chunk, &at.spellings, &mut work.parsed);
        }
        let own = &self.files[input.index];
        let files = own.iter().chain(self.files.iter().filter(|other| own.is_some() && *other != own).flatten());
        let look_ahead = LookAhead { plan: self.plan, layout: &parser.layout, interrupt: self.interrupt };
        let parse = |spellings: &Spellings, parsed: &mut Parsed| parser.parse(&work.chunk, spellings, parsed);
        look_ahead.settle(
            || files.clone().cloned().map(Source::Path).collect(),
            &mut at.spellings,
            &mut work.parsed,
            parse,
        );
        work.lines_before = at.lines;
        at.lines += u64::from(work.parsed.lines);
    }

    fn admit(&mut self, mut work: Box<Work>) -> Result<(), Error> {
        self.parse_in_order(&mut work);
        self.at.fields.note(&work.chunk, &work.parsed);
        let batch = &mut work.parsed.batch;
        self.board.parser.numbering.iter().try_for_each(|numbering| numbering.finish(batch))?;
        if self.shards > 1 && batch.may_cross_shards() {
            self.catch_up()?;
            if self.is_interrupted() {
                return Ok(());
            }
            self.board.unite()?;
            self.shards = 1;
        }
        let latest = self.plan.max_future.map_or(Time::MAX, |most| wall_clock().saturating_add_unsigned(most));
        self.gate.admit(batch, 0..batch.len(), latest, self.shards, &mut self.at.course);
        // Its report will end the run, and nothing after it may count.
        let is_last = self.at.course.is_cut_short || work.parsed.ambiguity.is_some();
        self.submit(Some(work));
        if is_last { self.catch_up() } else { Ok(()) }
    }

    fn report(&mut self, step: Step, report: Report) -> Result<(), Error> {
        self.at.steps_under_way -= 1;
        if let Some(work) = &step.work {
            self.report_chunk(work, &step.course, report)?;
        }
        self.board.retire(step);
        Ok(())
    }

    fn report_chunk(&mut self, work: &Work, course: &Course, report: Report) -> Result<(), Error> {
        let Work { chunk, parsed, lines_before, .. } = work;
        let cut = course.ahead.last().filter(|_| course.is_cut_short);
        let last_line = cut.map_or(u32::MAX, |(index, _)| parsed.places[*index].line);
        for warning in parsed.warnings_of(chunk, *lines_before, last_line, &mut self.at.warned) {
            self.refusals.notify(Notice::Warning(&warning));
        }
        self.refusals.account(work, course, report)?;
        let (records, bytes) = (self.refusals.counts.read(), self.bytes_read.load(Ordering::Relaxed));
        self.refusals.notify(Notice::Progress { records, bytes, total_bytes: self.total_bytes });
        let spot = |place| Spot { chunk, lines_before: *lines_before, place };
        match (cut, &parsed.ambiguity) {
            (Some(&(index, reason)), _) => Err(real_gap(reason).at(spot(parsed.places[index]))),
            (_, Some(ambiguity)) if !self.is_interrupted() => {
                Err(Error::new("ambiguous", &ambiguity.message).at(spot(ambiguity.place)))
            }
            _ => Ok(()),
        }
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
