//! Turns the cells of a chunk into a batch for the engine.

mod builder;
mod changes;
mod computed;
mod fast_path;
mod filter;
mod measure;
mod operation;

use std::collections::BTreeSet;

use builder::Builder;
pub use filter::Filter;
pub use measure::MissingWords;
pub use operation::Operation;
use retide_core::internal::{Batch, Layout};

use super::{Chunk, Fault, NumberStyle, Place, Program, TimeFormat, TimeReader, Wanted, scan};
use crate::write::TimeFormatter;

/// What each field of a record is for. Fields are named by their slots: those of `wanted`, and then those of `program`.
#[derive(Clone, Debug)]
pub struct RecordSpec {
    /// The fields to read.
    pub wanted: Wanted,
    /// The fields to compute, and the conditions of `--filter`.
    pub program: Program,
    /// The time.
    pub time: usize,
    /// The id.
    pub id: Option<usize>,
    /// The operation.
    pub op: Option<usize>,
    /// The parts of the key.
    pub keys: Vec<usize>,
    /// For each of the engine's inputs, its field and whether it must be a number.
    pub inputs: Vec<(usize, bool)>,
    /// The revision.
    pub revision: Option<usize>,
    /// The source.
    pub source: Option<usize>,
    /// The conditions of `--where`.
    pub filters: Vec<Filter>,
    /// The style of numbers, if `--decimal` gives it.
    pub number_style: Option<NumberStyle>,
    /// More words for no value, in the fields that are aggregated.
    pub missing: MissingWords,
    /// The input whose `min` or `max` is that of the time field, with the way to write its times.
    pub time_input: Option<(usize, TimeFormatter)>,
    /// How to read times.
    pub times: TimeReader,
}

impl RecordSpec {
    /// The name of the field in a slot.
    pub fn name(&self, slot: usize) -> &str {
        self.program.name(slot, &self.wanted)
    }

    /// The slots that [`ColumnFormats::numbers`] has the styles of.
    pub fn number_slots(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().map(|(slot, _)| *slot).chain(self.program.operands(&self.wanted))
    }
}

/// What has been decided about the formats of one input's columns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ColumnFormats {
    /// The format of the time.
    pub time: Option<TimeFormat>,
    /// The format of the revision. Ticks stand for any number.
    pub revision: Option<TimeFormat>,
    /// The style of each input, and then of each field that an expression reads as a number.
    pub numbers: Vec<Option<NumberStyle>>,
}

impl ColumnFormats {
    /// Takes from `other` what settles `ambiguity`, and says whether there was anything.
    pub fn settle(&mut self, ambiguity: &Ambiguity, other: &Self) -> bool {
        let before = self.clone();
        match ambiguity.column {
            Column::Time => self.time = other.time,
            Column::Revision => self.revision = other.revision,
            Column::Input(input) => self.numbers[input] = other.numbers[input],
        }
        *self != before
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Column {
    Time,
    Revision,
    Input(usize),
}

/// A value with two readings, in a column whose format is still open.
#[derive(Clone, Debug)]
pub struct Ambiguity {
    column: Column,
    /// Whether it is a date and an hour or epoch seconds, so that a value which can only be the latter settles it.
    may_be_epoch: bool,
    /// Its record.
    pub place: Place,
    /// Its readings, and the flag that settles it.
    pub message: String,
    /// What to go by if nothing settles it, where one reading is far more usual.
    pub likely: Option<ColumnFormats>,
}

/// A record that cannot be read, or a notice such as Debezium's heartbeat.
///
/// A notice is no refusal, and is never reported. It is listed because a table's position in a file counts it.
#[derive(Clone, Debug)]
pub struct Rejected {
    /// How many records of the batch come before it.
    pub after: usize,
    /// Where it is.
    pub place: Place,
    /// Why.
    pub fault: Fault,
}

/// The reason of a [`Rejected`] that is a notice.
const NOTICE: &str = "notice";

impl Rejected {
    /// Whether it is a refusal, and not just a notice.
    pub fn is_refusal(&self) -> bool {
        self.fault.reason != NOTICE
    }
}

/// A chunk, parsed. It can be filled again, to save allocating.
pub struct Parsed {
    /// The records that could be read.
    pub batch: Batch,
    /// Where each of them is.
    pub places: Vec<Place>,
    /// The records that could not, and the notices.
    pub rejected: Vec<Rejected>,
    /// Things to tell the user once: a name for the kind of thing, its first place, and a message.
    pub warnings: Vec<(&'static str, Place, String)>,
    /// How many of its puts have a local time that a clock change repeats, and where the first is.
    pub repeated_times: Option<(u64, Place)>,
    /// The first two database tables that its change events are of, and where each first occurs.
    pub tables: Vec<(String, Place)>,
    /// The value at which parsing stopped.
    pub ambiguity: Option<Ambiguity>,
    /// What was decided by the end.
    pub formats: ColumnFormats,
    /// For each wanted field, whether any record had it.
    pub seen: Vec<bool>,
    /// Whether any record was a put, readable or not.
    pub has_puts: bool,
    /// The lines that it went through.
    pub lines: u32,
}

impl Parsed {
    /// An empty result, whose batch has this layout.
    pub fn new(layout: &Layout) -> Self {
        Self {
            batch: Batch::new(layout),
            places: Vec::new(),
            rejected: Vec::new(),
            warnings: Vec::new(),
            repeated_times: None,
            tables: Vec::new(),
            ambiguity: None,
            formats: ColumnFormats::default(),
            seen: Vec::new(),
            has_puts: false,
            lines: 0,
        }
    }

    /// Its warnings through `last_line`, in order. It leaves out the kinds that are in `warned`, and adds the others.
    pub fn warnings_of(
        &self,
        chunk: &Chunk,
        lines_before: u64,
        last_line: u32,
        warned: &mut BTreeSet<&'static str>,
    ) -> Vec<String> {
        let new = self.warnings.iter().filter(|(kind, ..)| warned.insert(kind));
        let placed =
            |(line, message)| format!("{}:{}: {message}", chunk.input.name, lines_before + u64::from(line) + 1);
        let mut all: Vec<_> =
            chunk.encoding_doubt.into_iter().chain(new.map(|(_, place, message)| (place.line, &**message))).collect();
        all.sort_by_key(|(line, _)| *line);
        all.into_iter().filter(|(line, _)| *line <= last_line).map(placed).collect()
    }

    /// Parses `chunk`, starting from `formats`. It stops at an ambiguous value, unless it is `settling` one.
    pub fn fill(&mut self, chunk: &Chunk, spec: &RecordSpec, formats: &ColumnFormats, settling: Option<&Ambiguity>) {
        self.batch.clear();
        self.places.clear();
        self.rejected.clear();
        self.warnings.clear();
        self.repeated_times = None;
        self.tables.clear();
        self.formats.clone_from(formats);
        self.ambiguity = None;
        self.has_puts = false;
        self.seen = vec![false; spec.wanted.names.len()];
        self.lines = scan(chunk, &spec.wanted, &mut Builder::new(spec, self, chunk, settling));
    }
}
