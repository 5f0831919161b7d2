//! Accounts for refused records: counts them, shows the first few, and files them all.

use std::io::{BufWriter, Write};
use std::path::PathBuf;

use retide_core::internal::{Course, Taken};
use retide_core::{Reason, Refusal, RowId, Time};
use retide_formats::internal::{Chunk, Clock, Encoder, Place, Rejected, Target, WholeFile, write_json_string};

use crate::board::{Report, Work};
use crate::{Error, Notice, Summary};

const SHOWN: u64 = 5;

/// Where refused records go.
pub(crate) enum Rejects {
    File(PathBuf),
    Stream(Box<dyn Write + Send>),
}

/// A record's place in its input.
#[derive(Clone, Copy)]
pub(crate) struct Spot<'a> {
    pub chunk: &'a Chunk,
    /// The lines of the input before the chunk.
    pub lines_before: u64,
    pub place: Place,
}

impl Spot<'_> {
    fn line(&self) -> u64 {
        self.lines_before + u64::from(self.place.line) + 1
    }
}

impl std::fmt::Display for Spot<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.chunk.input.name, self.line())
    }
}

/// A record that moved the highest time by more than the delay.
#[derive(Clone, Default)]
struct Leap {
    input: String,
    line: u64,
    from: Time,
    to: Time,
    /// Late records since, which would have been in time without it.
    victims: u64,
}

pub(crate) struct Refusals<'a> {
    pub counts: Summary,
    notify: &'a mut dyn FnMut(Notice<'_>),
    encoder: Encoder,
    file: Option<(String, BufWriter<Target>)>,
    max_delay: u64,
    latest_leap: Leap,
    worst_leap: Leap,
}

impl<'a> Refusals<'a> {
    pub fn new(notify: &'a mut dyn FnMut(Notice<'_>), encoder: Encoder, max_delay: Option<u64>) -> Self {
        let (counts, file, latest_leap, worst_leap) = Default::default();
        Self { counts, notify, encoder, file, max_delay: max_delay.unwrap_or(u64::MAX), latest_leap, worst_leap }
    }

    /// Live input may never end, so its rejects are written in place, as they come.
    pub fn file_to(&mut self, rejects: Rejects, live: bool) -> Result<(), Error> {
        let (name, target) = match rejects {
            Rejects::Stream(stream) => ("the rejects".into(), Target::Stream(stream)),
            Rejects::File(path) => {
                let name = path.display().to_string();
                let file = if live { WholeFile::in_place(&path) } else { WholeFile::create(&path) };
                (name.clone(), Target::File(file.map_err(|error| Error::writing(&name, &error))?))
            }
        };
        self.file = Some((name, BufWriter::new(target)));
        Ok(())
    }

    pub fn notify(&mut self, notice: Notice<'_>) {
        (self.notify)(notice);
    }

    /// Counts what became of a chunk's records, and reports the refused ones in the order of their lines.
    pub fn account(
        &mut self,
        work: &Work,
        course: &Course,
        Report { mut refusals, taken }: Report,
    ) -> Result<(), Error> {
        let Work { chunk, parsed, lines_before, .. } = work;
        let spot = |place| Spot { chunk, lines_before: *lines_before, place };
        for Taken { applied, unchanged, stale, filtered } in taken {
            self.counts.applied += applied;
            self.counts.unchanged += unchanged;
            self.counts.stale += stale;
            self.counts.filtered += filtered;
        }
        refusals.extend(course.ahead.iter().map(|&(index, reason)| (index, reason.into())));
        refusals.sort_unstable_by_key(|(index, _)| *index);
        let (mut unreadable, mut leaps) = (parsed.rejected.iter().peekable(), course.leaps.iter().peekable());
        let refusals = refusals.iter().map(|(index, refusal)| (*index, Some(refusal)));
        for (index, refusal) in refusals.chain((!course.is_cut_short).then_some((usize::MAX, None))) {
            while let Some(Rejected { place, fault, .. }) = unreadable.next_if(|rejected| rejected.after <= index) {
                self.counts.invalid += 1;
                self.report(spot(*place), fault.reason, &fault.message, None)?;
            }
            while let Some(&(at, from, to)) = leaps.next_if(|(at, ..)| *at < index) {
                if to.abs_diff(from) > self.max_delay {
                    self.leapt(spot(parsed.places[at]), from, to);
                }
            }
            if let Some(refusal) = refusal {
                self.refused(spot(parsed.places[index]), parsed.batch.time(index), refusal)?;
            }
        }
        self.file.as_mut().map_or(Ok(()), |(name, file)| file.flush().map_err(|error| unwritable(name, &error)))
    }

    /// A record of this `time`, or a retraction, that the engine refused.
    fn refused(&mut self, spot: Spot<'_>, time: Option<Time>, refusal: &Refusal) -> Result<(), Error> {
        let reason = refusal.reason();
        count(reason, &mut self.counts);
        let would_be_in_time = |time: Time| time >= self.latest_leap.from.saturating_sub_unsigned(self.max_delay);
        if matches!(reason, Reason::Final | Reason::Forgotten) && time.is_some_and(would_be_in_time) {
            self.latest_leap.victims += 1;
        }
        if self.file.is_none() && self.counts.refused() > SHOWN {
            return Ok(());
        }
        let remedy = match reason {
            Reason::Final => "; raise --max-delay or --lateness",
            Reason::Sealed => "; raise --lateness to correct it",
            Reason::Forgotten => "; raise --lateness or --remember",
            Reason::Future => "; see --max-future",
            Reason::UnknownId => "; if deletes can come first, pass --revision",
            _ => "",
        };
        let message = cause(self.encoder.clock(), time, refusal) + remedy;
        self.report(spot, reason.code(), &message, refusal.row())
    }

    fn report(&mut self, spot: Spot<'_>, reason: &str, message: &str, row: Option<&RowId>) -> Result<(), Error> {
        if self.counts.refused() <= SHOWN {
            self.notify(Notice::Refused(&format!("{spot}: {message} ({reason})")));
        }
        let Some((name, file)) = &mut self.file else { return Ok(()) };
        let mut json = format!("{{\"line\":{}", spot.line()).into_bytes();
        let record = spot.chunk.raw(spot.place);
        for (field, text) in
            [("input", &*spot.chunk.input.name), ("reason", reason), ("message", message), ("record", &record)]
        {
            json.extend(format!(",\"{field}\":").bytes());
            write_json_string(text, &mut json);
        }
        if let Some(row) = row {
            json.extend_from_slice(b",\"row\":");
            self.encoder.encode_identity(row, &mut json);
        }
        json.extend_from_slice(b"}\n");
        file.write_all(&json).map_err(|error| unwritable(name, &error))
    }

    fn leapt(&mut self, spot: Spot<'_>, from: Time, to: Time) {
        self.keep_worst_leap();
        let leap = &mut self.latest_leap;
        leap.input.clone_from(&spot.chunk.input.name);
        (leap.line, leap.from, leap.to, leap.victims) = (spot.line(), from, to, 0);
    }

    fn keep_worst_leap(&mut self) {
        if self.latest_leap.victims > self.worst_leap.victims {
            self.worst_leap = self.latest_leap.clone();
        }
    }

    /// Says what is left to say, and makes the file of rejects appear.
    pub fn finish(&mut self) -> Result<(), Error> {
        if let Some(unshown @ 1..) = self.counts.refused().checked_sub(SHOWN) {
            let place = self
                .file
                .as_ref()
                .map_or("--rejects FILE lists them all".into(), |(name, _)| format!("all are in {name}"));
            self.notify(Notice::Warning(&format!("{unshown} more were refused; {place}")));
        }
        self.keep_worst_leap();
        let Leap { input, line, to, victims, .. } = self.worst_leap.clone();
        if victims >= 3 && victims * 2 >= self.counts.late {
            let to = self.encoder.clock().spell(to);
            let remedy = "if its time is wrong, remove it or pass --max-jump";
            self.notify(Notice::Warning(&format!(
                "{input}:{line}: this record's jump to {to} made {victims} others late; {remedy}"
            )));
        }
        let Some((name, file)) = self.file.take() else { return Ok(()) };
        file.into_inner().map_err(Into::into).and_then(Target::finish).map_err(|error| unwritable(&name, &error))
    }
}

/// Adds a refusal to its count.
pub fn count(reason: Reason, counts: &mut Summary) {
    match reason {
        Reason::Final | Reason::Sealed | Reason::Forgotten => counts.late += 1,
        Reason::Jump | Reason::Future => counts.future += 1,
        _ => counts.invalid += 1,
    }
}

/// Why the engine refused a record of this `time`, or a retraction.
pub fn cause(clock: &Clock, time: Option<Time>, refusal: &Refusal) -> String {
    let subject = time.map_or("this retraction".into(), |time| format!("this record at {}", clock.spell(time)));
    match (refusal.reason(), refusal.row()) {
        (_, Some(row)) => {
            let key = if row.key == Default::default() { String::new() } else { format!("{:?} ", row.key) };
            format!("{subject} would touch the final row {key}[{}, {})", clock.spell(row.start), clock.spell(row.end))
        }
        (Reason::Sealed, _) => format!("{subject} names an id whose rows are final"),
        (Reason::Forgotten, _) => format!("{subject} is older than what is remembered"),
        (Reason::Jump, _) => format!("{subject} is more than --max-jump past the highest time so far"),
        (Reason::Future, _) => format!("{subject} is too far past the wall clock"),
        (Reason::UnknownId, _) => format!("{subject} names an id never seen"),
        _ => refusal.to_string(),
    }
}

/// Unlike the output, rejects that nobody reads any more are lost data, so a closed pipe is a failure too.
fn unwritable(name: &str, error: &std::io::Error) -> Error {
    Error::new("write", format!("cannot write {name}: {error}"))
}
