//! Reads the source's stored groups under the target's job.
//!
//! A group is read with the flags that its input had, and with the formats that the source found for the same fields.
//! The format of any other field is decided from the groups that arrived together. So the result depends on one commit
//! alone, and not on where a replay was cut off.

use std::sync::Arc;

use retide_core::Decimal;
use retide_core::internal::{Batch, Draft, Op};
use retide_formats::internal::{
    Chunk, ColumnFormats, Fault, Format, Input, Parsed, Rejected, StoredPlaces, StoredTexts, TimeFormat,
};
use retide_pipeline::internal::{ParsedChunk, Plan};

use super::stored::{Piece, PieceKind, Unpacked};
use super::translate::Translator;
use crate::format::v2::{Origin, RecordGroup, Syntax};
use crate::writer::{EncodedSlice, RecordSlice, Submission};
use crate::{Error, InputOptions, Reject, Result};

/// Some records of a group, ready to be parsed.
struct Pending {
    /// The number of their group.
    group: usize,
    raw: Chunk,
    places: StoredPlaces,
    reading: Reading,
}

enum Reading {
    Parse(Arc<Plan>),
    /// They are the ids of a retraction.
    Retract(Box<Batch>),
    /// Only the start of the record was kept.
    CutShort,
    /// The target's job cannot read their input at all.
    Refuse(Fault),
}

fn fault_of(error: &Error) -> Fault {
    Fault { reason: error.code(), message: error.to_string() }
}

fn fill_gaps(formats: &mut ColumnFormats, others: &ColumnFormats) {
    formats.time = formats.time.or(others.time);
    formats.revision = formats.revision.or(others.revision);
    for (style, other) in formats.numbers.iter_mut().zip(&others.numbers) {
        *style = style.or(*other);
    }
}

/// Whether a group's stored texts are also those of `slice`. They lack each record's id and key, and name its formats.
fn has_same_texts(source: &Unpacked, slice: &RecordSlice) -> bool {
    let Parsed { batch, rejected, formats, .. } = &slice.chunk.parsed;
    let found = source.origin.formats();
    let has_no_marks = found.numbers.iter().chain(&formats.numbers).all(Option::is_none);
    let has_same_formats = (found.time, found.revision) == (formats.time, formats.revision)
        && (has_no_marks || found.numbers == formats.numbers);
    let is_same_record = |index: usize| {
        let (old, new) = (source.batch.draft(index), batch.draft(index));
        (old.id, old.key, old.op == Op::Rename) == (new.id, new.key, new.op == Op::Rename)
    };
    has_same_formats
        && rejected.is_empty()
        && source.origin.details.unreadable_after.is_empty()
        && source.batch.len() == batch.len()
        && (0..batch.len()).all(is_same_record)
}

impl Translator {
    /// The submission for groups that arrived together in the source's `version`, which had these `rejects`.
    pub(super) fn reparse(&self, groups: &[&RecordGroup], version: u64, rejects: &[Reject]) -> Result<Submission> {
        let mut submission = Submission::default();
        if !self.source.0.compiled.keeps_whole_records() {
            for group in groups {
                submission
                    .slices
                    .push(self.reuse_parsed(group, version).ok_or_else(|| self.source.malformed(version))?);
            }
            return Ok(submission);
        }

        let too_long = Fault::too_long().reason;
        let cut_short: Vec<&Reject> = rejects.iter().filter(|reject| reject.reason == too_long).collect();
        let is_cut_short = |text: &[u8]| cut_short.iter().any(|reject| reject.record == String::from_utf8_lossy(text));
        let mut sources = Vec::new();
        let mut pending = Vec::new();
        for group in groups {
            let unpacked = Unpacked::new(group, &self.source.0.compiled.plan.layout, is_cut_short);
            let mut unpacked = unpacked.ok_or_else(|| self.source.malformed(version))?;
            for piece in std::mem::take(&mut unpacked.pieces) {
                // Nothing is left of an erased record that could give another id.
                if !matches!(piece.kind, PieceKind::Erased(_)) || self.is_same_field(|job| job.id.as_ref()) {
                    pending.push(self.prepare(sources.len(), &unpacked, piece));
                }
            }
            submission.ignores_unknown_ids |= matches!(unpacked.origin.syntax, Syntax::Retractions);
            sources.push(unpacked);
        }

        let mut decided = self.target.0.compiled.plan.formats.clone();
        pending.reverse();
        while let Some(Pending { group, raw, places, reading }) = pending.pop() {
            let source = &sources[group];
            let mut parsed = Parsed::new(&self.target.0.compiled.plan.layout);
            let refusal = match reading {
                Reading::Parse(plan) => {
                    let mut formats = self.known_formats(&plan, &source.origin);
                    fill_gaps(&mut formats, &decided);
                    let later = pending.iter().rev().filter(|later| matches!(later.reading, Reading::Parse(_)));
                    parse_stored(&plan, &raw, later.map(|later| &later.raw), formats, &source.origin, &mut parsed);
                    places.restore_lines(&mut parsed);
                    decided.clone_from(&parsed.formats);
                    self.note_fields(&parsed);
                    parsed.ambiguity.take().map(|ambiguity| Fault { reason: "ambiguous", message: ambiguity.message })
                }
                Reading::Retract(batch) => {
                    parsed.batch = *batch;
                    parsed.places.clone_from(&places.places);
                    None
                }
                Reading::CutShort => Some(Fault::too_long()),
                Reading::Refuse(fault) => Some(fault),
            };
            if let Some(fault) = refusal {
                if self.is_strict && fault.reason != too_long && !source.batch.is_empty() {
                    let place = format!("{}:{}", raw.input.name, places.lines_before + 1);
                    let cause = format!("the new flags cannot read the records from {place} on");
                    return Err(Error::new(fault.reason, format!("{cause}: {}", fault.message)));
                }
                parsed = Parsed::new(&self.target.0.compiled.plan.layout);
                let reject = |place| Rejected { after: 0, place, fault: fault.clone() };
                parsed.rejected = places.places.iter().copied().map(reject).collect();
            }
            let slice = RecordSlice::new(ParsedChunk { raw, parsed, lines_before: places.lines_before });
            submission.slices.push(self.encode(slice, source, groups[group]));
        }
        Ok(submission)
    }

    /// Encodes a slice for the target. Compressing the texts again would be much of the work, so the source's packed
    /// texts are reused if they are the same.
    fn encode(&self, slice: RecordSlice, source: &Unpacked, stored: &RecordGroup) -> EncodedSlice {
        if !self.target.0.compiled.keeps_whole_records() || !has_same_texts(source, &slice) {
            return self.encoder.encode_from(slice, Some(source.origin.clone()));
        }
        let mut encoded = self.encoder.encode_from(slice, None);
        encoded.group.texts.clone_from(&stored.texts);
        encoded
    }

    fn prepare(&self, group: usize, source: &Unpacked, piece: Piece) -> Pending {
        let name = &source.origin.input;
        let opened = match piece.kind {
            PieceKind::Whole => self.open(source),
            PieceKind::CutShort => Ok((Input::unparsed(name), Reading::CutShort)),
            PieceKind::Erased(index) => Ok((
                Input::unparsed(name),
                Reading::Retract(Box::new(self.erased_retraction(source.batch.draft(index)))),
            )),
        };
        let (input, reading) =
            opened.unwrap_or_else(|error| (Input::unparsed(name), Reading::Refuse(fault_of(&error))));
        let (raw, places) = piece.texts.into_chunk(input);
        Pending { group, raw, places, reading }
    }

    fn open(&self, source: &Unpacked) -> Result<(Input, Reading)> {
        let origin = &source.origin;
        let Some(mut shape) = origin.shape() else {
            return Ok((Input::unparsed(&origin.input), Reading::Retract(Box::new(self.retractions(source)?))));
        };
        let plan = self.plan_for(&origin.options)?;
        // Change events that were taken for plain JSON can be read as what they are.
        if plan.read.format == Some(Format::Debezium) && matches!(shape.format, Format::Ndjson | Format::Json) {
            shape.format = Format::Debezium;
        }
        Ok((Input::stored(&origin.input, &shape, &plan.spec.wanted)?, Reading::Parse(plan)))
    }

    fn retractions(&self, source: &Unpacked) -> Result<Batch> {
        // The source itself may have been given the ids of another field.
        if !self.is_same_field(|job| job.id.as_ref()) || !source.origin.details.unreadable_after.is_empty() {
            let cause = "this retraction names its event by another field than this table's --id";
            return Err(Error::new("missing-id", format!("{cause}; use the same --id as the table that made it")));
        }
        let mut batch = Batch::new(&self.target.0.compiled.plan.layout);
        for index in 0..source.batch.len() {
            let id = source.batch.id(index);
            batch.push(Draft { op: Op::Remove, time: 0, key: "", id, revision: None, source: "" });
        }
        Ok(batch)
    }

    /// What is left of an erased record that replaced another key's event.
    fn erased_retraction(&self, erased: Draft<'_>) -> Batch {
        let has_revisions = self.target.job().revision.is_some();
        let has_same_revisions = self.is_same_field(|job| job.revision.as_ref());
        // If its revision cannot be compared, it applies whichever the event has, and holds back no later record.
        let revision = has_revisions.then(|| erased.revision.filter(|_| has_same_revisions).unwrap_or(Decimal::MIN));
        let may_be_stale = has_same_revisions && !matches!(erased.op, Op::Erased { .. });
        let op = if may_be_stale { Op::Filtered { timed: false } } else { Op::Erased { timed: false } };
        let mut batch = Batch::new(&self.target.0.compiled.plan.layout);
        batch.push(Draft { op, time: 0, key: "", id: erased.id, revision, source: "" });
        batch
    }

    fn plan_for(&self, options: &str) -> Result<Arc<Plan>> {
        if let Some(plan) = self.plans.lock().get(options) {
            return Ok(Arc::clone(plan));
        }
        let parsed = InputOptions::from_json(options);
        let parsed = parsed.ok_or_else(|| Error::new("newer-format", "its input flags need a later retide"))?;
        let plan = self.target.0.compiled.plan_for(&parsed)?;
        self.plans.lock().insert(options.into(), Arc::clone(&plan));
        Ok(plan)
    }

    /// The formats that the flags give, and else those that the source found in the same fields. What a flag of the
    /// source's job dictated was not found, and the target may have been given other flags for that very reason.
    fn known_formats(&self, plan: &Plan, origin: &Origin) -> ColumnFormats {
        let old = self.source.job();
        let found = origin.formats();
        let has_found_time =
            self.is_same_field(|job| Some(&job.time)) && old.time_unit.is_none() && old.time_format.is_none();
        let mut formats = plan.formats.clone();
        let inherited = ColumnFormats {
            time: found.time.filter(|format| has_found_time && *format != TimeFormat::Ticks),
            revision: found
                .revision
                .filter(|format| self.is_same_field(|job| job.revision.as_ref()) && *format != TimeFormat::Pattern),
            numbers: self.by_target_input(if old.decimal.is_none() { &found.numbers } else { &[] }),
        };
        fill_gaps(&mut formats, &inherited);
        formats
    }

    /// Passes a group on as it was parsed. It is for a source that has kept no texts, and a target that reads records
    /// just as it does. If the target refuses a record, the reject has the record's id in place of its text.
    fn reuse_parsed(&self, group: &RecordGroup, version: u64) -> Option<EncodedSlice> {
        let mut parsed = Parsed::new(&self.target.0.compiled.plan.layout);
        group.decode_into(&mut parsed.batch)?;
        let mut ids = StoredTexts::default();
        for index in 0..parsed.batch.len() {
            ids.push_with(|out| {
                out.extend_from_slice(parsed.batch.id(index).as_bytes());
                Some(index as u64 + 1)
            })?;
        }
        let (raw, places) = ids.into_chunk(Input::unparsed(&format!("version {version}")));
        parsed.places = places.places;
        let slice = RecordSlice::new(ParsedChunk { raw, parsed, lines_before: 0 });
        Some(EncodedSlice { slice, group: group.clone() })
    }
}

/// Parses a chunk. A value with two readings is settled by the values after it, then by the input's other numbers, and
/// then by what is usual. `later` has the chunks that follow.
pub(crate) fn parse_stored<'a>(
    plan: &Plan,
    raw: &'a Chunk,
    later: impl Iterator<Item = &'a Chunk> + Clone,
    mut formats: ColumnFormats,
    origin: &Origin,
    out: &mut Parsed,
) {
    out.fill(raw, &plan.spec, &formats, None);
    while let Some(ambiguity) = out.ambiguity.clone() {
        let so_far = out.formats.clone();
        let mut is_settled = [raw].into_iter().chain(later.clone()).any(|chunk| {
            out.fill(chunk, &plan.spec, &so_far, Some(&ambiguity));
            so_far.clone().settle(&ambiguity, &out.formats) && formats.settle(&ambiguity, &out.formats)
        });
        let mark = origin.formats().numbers.into_iter().flatten().next();
        let like_others = ColumnFormats { numbers: vec![mark; formats.numbers.len()], ..ColumnFormats::default() };
        for guess in [Some(&like_others), ambiguity.likely.as_ref()].into_iter().flatten() {
            is_settled = is_settled || formats.settle(&ambiguity, guess);
        }
        out.fill(raw, &plan.spec, &formats, None);
        if !is_settled {
            break;
        }
    }
}
