//! The part of a run that goes in order. It routes each parsed chunk to the shards, and reports what became of it.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use retide_core::internal::{Routing, WatermarkAssigner};
use retide_core::{Reason, Time};
use retide_formats::internal::Data;

use crate::fields::Fields;
use crate::plan::{MAX_AHEAD_IN_A_ROW, Plan};
use crate::reader::{LookAhead, ParsedChunk, Sequencer, Warnings};
use crate::report::Reporter;
use crate::scheduler::{Next, Scheduler, Step, StepReport, Work};
use crate::wall_clock::wall_clock;
use crate::{Error, Notice};

/// How often a run that is waiting looks for an interrupt, and at the wall clock.
const POLL: Duration = Duration::from_millis(50);

/// What the driver needs to know of the run's inputs.
pub(crate) struct Inputs {
    /// For each input, its path if it can be read again.
    pub files: Vec<Option<PathBuf>>,
    pub bytes_read: Arc<AtomicU64>,
    /// Their size, or `None` if some input is live.
    pub total_bytes: Option<u64>,
}

impl Inputs {
    /// The files to look ahead in for input number `index`: its own, and then the others. A live input has none.
    fn files_to_look_ahead_in(&self, index: usize) -> Vec<Data> {
        let Some(own) = &self.files[index] else { return Vec::new() };
        let others = self.files.iter().flatten().filter(|other| *other != own);
        std::iter::once(own).chain(others).cloned().map(Data::Path).collect()
    }
}

pub(crate) struct Driver<'a, 'r> {
    plan: &'a Plan,
    scheduler: &'a Scheduler,
    inputs: Inputs,
    reporter: &'a mut Reporter<'r>,
    interrupt: &'a AtomicBool,
    sequencer: Sequencer,
    warnings: Warnings,
    fields: Fields,
    assigner: WatermarkAssigner,
    shards: usize,
    /// The buffer in which the next step is routed.
    routing: Routing,
    steps_under_way: usize,
}

impl<'a, 'r> Driver<'a, 'r> {
    pub fn new(
        plan: &'a Plan,
        scheduler: &'a Scheduler,
        assigner: WatermarkAssigner,
        inputs: Inputs,
        reporter: &'a mut Reporter<'r>,
        interrupt: &'a AtomicBool,
    ) -> Self {
        Self {
            plan,
            scheduler,
            warnings: Warnings::new(inputs.total_bytes.is_none()),
            inputs,
            reporter,
            interrupt,
            sequencer: Sequencer::new(plan.formats.clone()),
            fields: Fields::default(),
            assigner,
            shards: scheduler.shard_count(),
            routing: Routing::default(),
            steps_under_way: 0,
        }
    }

    fn is_interrupted(&mut self) -> bool {
        self.reporter.summary.interrupted = self.interrupt.load(Ordering::SeqCst);
        self.reporter.summary.interrupted
    }

    /// Runs to the end of the input, or to an interrupt.
    pub fn run(&mut self) -> Result<(), Error> {
        let mut last_chunk_at = Instant::now();
        let mut watermark_then = None;
        loop {
            let next = self.scheduler.next(true, POLL)?;
            if self.is_interrupted() {
                return match next {
                    Next::Finished(step, report) => self.finish_step(*step, report),
                    _ => Ok(()),
                };
            }
            match next {
                Next::Read(Ok(Some(work))) => {
                    self.start_chunk(work)?;
                    last_chunk_at = Instant::now();
                    watermark_then = self.assigner.watermark();
                }
                Next::Read(end) => {
                    // An error in an earlier chunk comes before one in reading.
                    self.wait_for_steps()?;
                    end?;
                    return self.end_input();
                }
                Next::Finished(step, report) => self.finish_step(*step, report)?,
                Next::Helped => {}
                Next::Silence => self.advance_if_quiet(last_chunk_at.elapsed(), watermark_then),
            }
        }
    }

    /// Implements `--quiet-after`. `watermark` is where the watermark was when the `silence` began.
    fn advance_if_quiet(&mut self, silence: Duration, watermark: Option<Time>) {
        let is_live = self.inputs.total_bytes.is_none();
        let is_quiet = is_live && self.plan.quiet_after.is_some_and(|limit| silence >= limit);
        // While the output is blocked, input that has arrived is not taken, and that is not silence.
        if let Some(watermark) = watermark
            && is_quiet
            && self.steps_under_way == 0
        {
            self.advance(watermark + silence.as_micros() as Time);
        }
    }

    fn end_input(&mut self) -> Result<(), Error> {
        if !self.is_interrupted() {
            for warning in self.fields.check(&self.plan.spec.wanted)? {
                self.reporter.notify(Notice::Warning(&warning));
            }
            self.advance(Time::MAX);
        }
        self.wait_for_steps()?;
        if let Some(warning) = self.warnings.at_end() {
            self.reporter.notify(Notice::Warning(&warning));
        }
        Ok(())
    }

    /// Waits for the steps that are under way, unless the run is interrupted.
    fn wait_for_steps(&mut self) -> Result<(), Error> {
        while self.steps_under_way > 0 && !self.is_interrupted() {
            if let Next::Finished(step, report) = self.scheduler.next(false, POLL)? {
                self.finish_step(*step, report)?;
            }
        }
        Ok(())
    }

    fn advance(&mut self, to: Time) {
        self.assigner.advance(to, self.shards, &mut self.routing);
        self.submit(None);
    }

    fn submit(&mut self, work: Option<Box<Work>>) {
        self.routing = self.scheduler.submit(Step { work, routing: std::mem::take(&mut self.routing) });
        self.steps_under_way += 1;
    }

    fn start_chunk(&mut self, mut work: Box<Work>) -> Result<(), Error> {
        let parser = self.scheduler.parser();
        let input = work.chunk.raw.input.index;
        let inputs = || self.inputs.files_to_look_ahead_in(input);
        let look_ahead = LookAhead { inputs: &inputs, interrupt: Some(self.interrupt) };
        self.sequencer.accept(
            self.plan,
            &mut work.chunk,
            Some(&work.parsed_with),
            &look_ahead,
            |raw, formats, parsed| {
                parser.parse(raw, formats, parsed);
            },
        );
        self.fields.observe(&work.chunk.raw, &work.chunk.parsed);

        let batch = &mut work.chunk.parsed.batch;
        if let Some(numbering) = &parser.numbering {
            numbering.finish(batch)?;
            if let Some(total_bytes) = self.inputs.total_bytes {
                numbering.set_progress(self.inputs.bytes_read.load(Ordering::Relaxed), total_bytes);
            }
        }
        if self.shards > 1 && batch.may_cross_shards() {
            self.wait_for_steps()?;
            if self.is_interrupted() {
                return Ok(());
            }
            self.scheduler.merge_shards()?;
            self.shards = 1;
        }
        let latest = self.plan.latest_time(wall_clock());
        self.assigner.route(batch, 0..batch.len(), latest, self.shards, &mut self.routing);
        // Reporting such a chunk ends the run with an error, and no later chunk may count.
        let ends_run = self.routing.is_cut_short || work.chunk.parsed.ambiguity.is_some();
        self.submit(Some(work));
        if ends_run { self.wait_for_steps() } else { Ok(()) }
    }

    fn finish_step(&mut self, step: Step, report: StepReport) -> Result<(), Error> {
        self.steps_under_way -= 1;
        if let Some(work) = &step.work {
            self.report_chunk(&work.chunk, &step.routing, report)?;
        }
        self.scheduler.recycle(step);
        Ok(())
    }

    fn report_chunk(&mut self, chunk: &ParsedChunk, routing: &Routing, report: StepReport) -> Result<(), Error> {
        let last_refused = routing.too_far_ahead.last().filter(|_| routing.is_cut_short);
        let cut = last_refused.map(|&(index, reason)| (chunk.parsed.places[index], reason));
        let last_line = cut.map_or(u32::MAX, |(place, _)| place.line);
        for warning in self.warnings.of_chunk(chunk, last_line) {
            self.reporter.notify(Notice::Warning(&warning));
        }
        self.reporter.report_chunk(chunk, routing, report)?;
        self.reporter.notify(Notice::Progress {
            records: self.reporter.summary.read(),
            bytes: self.inputs.bytes_read.load(Ordering::Relaxed),
            total_bytes: self.inputs.total_bytes,
        });
        if let Some((place, reason)) = cut {
            return Err(real_gap(reason).at(chunk.location(place)));
        }
        match chunk.ambiguity_error() {
            Some(error) if !self.is_interrupted() => Err(error),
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
