//! Reports what became of a run's records: it counts them, shows the first few refusals, and writes all to a file.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use retide_core::internal::{Leap, Routing};
use retide_core::{Reason, Time};
use retide_formats::internal::{Encoder, Target, WholeFile, write_json_string};

use crate::plan::Plan;
use crate::reader::{Cause, ParsedChunk, Rejection};
use crate::scheduler::StepReport;
use crate::{Error, Job, Notice, Summary};

/// How many refusals are shown to the user.
const SHOWN: u64 = 5;

/// Where refused records go.
pub(crate) enum Rejects {
    File(PathBuf),
    Stream(Box<dyn Write + Send>),
}

/// A record that raised the highest time by more than the delay. If its time is wrong, it makes good records late.
#[derive(Clone, Default)]
struct Jump {
    input: String,
    line: u64,
    from: Time,
    to: Time,
    /// How many records since were late, and would have been on time without it.
    made_late: u64,
}

impl Jump {
    /// The first record jumps from nowhere, so `--max-jump` cannot refuse it.
    fn is_first_record(&self) -> bool {
        self.from == Time::MIN
    }
}

pub(crate) struct Reporter<'a> {
    pub summary: Summary,
    notify: &'a mut dyn FnMut(Notice<'_>),
    encoder: Encoder,
    /// Where all rejects go, with its name for messages.
    file: Option<(String, BufWriter<Target>)>,
    max_delay: u64,
    has_max_jump: bool,
    latest_jump: Jump,
    worst_jump: Jump,
}

impl<'a> Reporter<'a> {
    pub fn new(notify: &'a mut dyn FnMut(Notice<'_>), encoder: Encoder, plan: &Plan) -> Self {
        Self {
            summary: Summary::default(),
            notify,
            encoder,
            file: None,
            max_delay: plan.max_delay.unwrap_or(u64::MAX),
            has_max_jump: plan.options.max_jump.is_some(),
            latest_jump: Jump::default(),
            worst_jump: Jump::default(),
        }
    }

    /// Live input may never end, so its rejects are written in place, as they come.
    pub fn write_rejects_to(&mut self, rejects: Rejects, is_live: bool) -> Result<(), Error> {
        let (name, target) = match rejects {
            Rejects::Stream(stream) => ("the rejects".into(), Target::Stream(stream)),
            Rejects::File(path) => {
                let name = path.display().to_string();
                let file = if is_live { WholeFile::in_place(&path) } else { WholeFile::create(&path) };
                let file = file.map_err(|error| Error::writing(&name, &error))?;
                (name, Target::File(file))
            }
        };
        self.file = Some((name, BufWriter::new(target)));
        Ok(())
    }

    pub fn notify(&mut self, notice: Notice<'_>) {
        (self.notify)(notice);
    }

    /// Counts what became of a chunk's records, and reports the refused ones in the order of their lines.
    pub fn report_chunk(&mut self, chunk: &ParsedChunk, routing: &Routing, report: StepReport) -> Result<(), Error> {
        let StepReport { mut refusals, accepted } = report;
        for accepted in accepted {
            self.summary.add_accepted(accepted);
        }
        refusals.extend(routing.too_far_ahead.iter().map(|&(index, reason)| (index, reason.into())));
        refusals.sort_unstable_by_key(|(index, _)| *index);
        // If routing was cut short, the run ends at the last refusal, and the lines after that were never read.
        let last_index = match refusals.last() {
            Some((index, _)) if routing.is_cut_short => *index,
            _ => usize::MAX,
        };
        let unreadable = chunk.parsed.rejected.partition_point(|record| record.after <= last_index);

        let mut leaps = routing.leaps.iter().peekable();
        let refused = refusals.iter().map(|(index, refusal)| (*index, Cause::Refused(refusal)));
        for rejection in chunk.rejections(0..unreadable, refused) {
            while let Some(leap) = leaps.next_if(|leap| Some(leap.index) < rejection.index) {
                self.observe_leap(chunk, leap);
            }
            self.report_rejection(&rejection)?;
        }
        for leap in leaps {
            self.observe_leap(chunk, leap);
        }
        match &mut self.file {
            Some((name, file)) => file.flush().map_err(|error| unwritable(name, &error)),
            None => Ok(()),
        }
    }

    fn report_rejection(&mut self, rejection: &Rejection<'_>) -> Result<(), Error> {
        rejection.count_in(&mut self.summary);
        let watermark_before_jump = self.latest_jump.from.saturating_sub_unsigned(self.max_delay);
        let has_jumped = self.latest_jump.line > 0;
        if has_jumped
            && matches!(rejection.engine_reason(), Some(Reason::Final | Reason::Forgotten))
            && rejection.time().is_some_and(|time| time >= watermark_before_jump)
        {
            self.latest_jump.made_late += 1;
        }
        let is_shown = self.summary.refused() <= SHOWN;
        if !is_shown && self.file.is_none() {
            return Ok(());
        }
        let message = rejection.message(self.encoder.time_formatter()) + remedy(rejection.engine_reason());
        if is_shown {
            let location = rejection.chunk.location(rejection.place);
            self.notify(Notice::Refused(&format!("{location}: {message} ({})", rejection.reason())));
        }
        match &mut self.file {
            Some((name, file)) => file
                .write_all(&reject_line(rejection, &message, &self.encoder))
                .map_err(|error| unwritable(name, &error)),
            None => Ok(()),
        }
    }

    fn observe_leap(&mut self, chunk: &ParsedChunk, leap: &Leap) {
        if self.latest_jump.is_first_record() {
            // Another record has followed it, so its time was right, and the late ones really were late.
            self.latest_jump = Jump::default();
        }
        if leap.to.abs_diff(leap.from) <= self.max_delay {
            return;
        }
        self.keep_worst_jump();
        // This can happen at every record, so the name's buffer is reused.
        let mut input = std::mem::take(&mut self.latest_jump.input);
        chunk.input_name().clone_into(&mut input);
        let line = chunk.line(chunk.parsed.places[leap.index]);
        self.latest_jump = Jump { input, line, from: leap.from, to: leap.to, made_late: 0 };
    }

    fn keep_worst_jump(&mut self) {
        if self.latest_jump.made_late > self.worst_jump.made_late {
            self.worst_jump = self.latest_jump.clone();
        }
    }

    /// Names the record that made most of the late ones late, if there is one.
    fn jump_warning(&self) -> Option<String> {
        let Jump { input, line, to, made_late, .. } = &self.worst_jump;
        if *made_late < 3 || made_late * 2 < self.summary.late {
            return None;
        }
        let remedy = match (self.worst_jump.is_first_record(), self.has_max_jump) {
            // Whoever guards against jumps is more likely reading a backfill than a wrong first time.
            (true, true) => return None,
            (true, false) => "remove it",
            (false, true) => "remove it or lower --max-jump",
            (false, false) => "remove it or pass --max-jump",
        };
        let to = self.encoder.time_formatter().format(*to);
        Some(format!(
            "{input}:{line}: this record's jump to {to} made {made_late} others late; if its time is wrong, {remedy}"
        ))
    }

    /// Gives the last warnings, and makes the file of rejects appear.
    pub fn finish(&mut self, job: &Job) -> Result<(), Error> {
        let unshown = self.summary.refused().saturating_sub(SHOWN);
        if unshown > 0 {
            let advice = match &self.file {
                Some((name, _)) => format!("all are in {name}"),
                None => "--rejects FILE lists them all".into(),
            };
            self.notify(Notice::Warning(&format!("{unshown} more were refused; {advice}")));
        }
        self.keep_worst_jump();
        for warning in self.jump_warning().into_iter().chain(self.summary.filter_warning(job)) {
            self.notify(Notice::Warning(&warning));
        }
        let Some((name, file)) = self.file.take() else { return Ok(()) };
        file.into_inner().map_err(Into::into).and_then(Target::finish).map_err(|error| unwritable(&name, &error))
    }
}

/// The flag of `retide window` that would have let a record count.
fn remedy(reason: Option<Reason>) -> &'static str {
    match reason {
        Some(Reason::Final) => "; raise --max-delay or --lateness",
        Some(Reason::Sealed) => "; raise --lateness to correct it",
        Some(Reason::Forgotten) => "; raise --lateness or --remember",
        Some(Reason::Future) => "; see --max-future",
        Some(Reason::UnknownId) => "; if deletes can come first, pass --revision",
        _ => "",
    }
}

/// A line of the file of rejects.
fn reject_line(rejection: &Rejection<'_>, message: &str, encoder: &Encoder) -> Vec<u8> {
    let mut json = format!("{{\"line\":{}", rejection.line()).into_bytes();
    let record = rejection.record();
    let input = rejection.chunk.input_name();
    for (field, text) in [("input", input), ("reason", rejection.reason()), ("message", message), ("record", &record)] {
        json.extend(format!(",\"{field}\":").bytes());
        write_json_string(text, &mut json);
    }
    if let Some(row) = rejection.row() {
        json.extend_from_slice(b",\"row\":");
        encoder.encode_identity(row, &mut json);
    }
    json.extend_from_slice(b"}\n");
    json
}

/// A closed pipe is a failure here, unlike for the output, because rejects that nobody reads are lost data.
fn unwritable(name: &str, error: &std::io::Error) -> Error {
    Error::new("write", format!("cannot write {name}: {error}"))
}
