//! One pass over a file, on a thread of its own.
//!
//! To go on in a file, the records that the table has had are parsed again, and checked against its position.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use retide_pipeline::internal::{Plan, RecordReader};
use xxhash_rust::xxh3::xxh3_64;

use super::pointers::Precedents;
use super::position::{self, Comparison, Position};
use super::tail::Signals;
use super::{FileInput, Role, overwritten};
use crate::format::v2::positions::KeptFormats;
use crate::source::background::ReadChunk;
use crate::writer::{GroupEncoder, RecordSlice};
use crate::{Error, Reject, Result};

pub(super) struct Pass {
    pub input: Arc<FileInput>,
    pub plan: Arc<Plan>,
    pub encoder: GroupEncoder,
    /// `None` unless the pass waits at the file's end.
    pub signals: Option<Arc<Signals>>,
    /// The path that the file's records were first written under.
    pub home: String,
    pub has_ids: bool,
    /// Whether its position must be committed even if it has nothing new.
    pub must_commit: bool,
    pub precedents: Precedents,
    /// How far the table has had the file.
    pub stored: Position,
    pub progress: Progress,
}

/// How far a pass has come.
#[derive(Default)]
pub(super) struct Progress {
    /// `None` before the first read, and when the pass starts again.
    reader: Option<RecordReader>,
    position: Position,
    has_ended: bool,
}

impl Pass {
    /// The formats that it starts with.
    pub fn formats(&self) -> &KeptFormats {
        if self.stored.records() > 0 { &self.stored.details.formats } else { &self.precedents.formats }
    }

    /// The next chunk that has anything new.
    pub fn next(&mut self) -> Result<Option<ReadChunk>> {
        let mut lost = Vec::new();
        let mut warnings = Vec::new();
        if self.stored.records() == 0 && self.precedents.had_other_flags {
            warnings.push(self.read_anew());
        }
        while !self.progress.has_ended {
            let has_caught_up = self.progress.position.records() >= self.stored.records();
            self.input.state.is_compared.fetch_or(has_caught_up, SeqCst);
            if let Some(signals) = &self.signals {
                signals.has_caught_up.store(has_caught_up, SeqCst);
            }
            let mut reader = match self.progress.reader.take() {
                Some(reader) => reader,
                None => self.input.reader(&self.plan, self.formats(), self.signals.clone()),
            };
            let mut slice = self.input.next_slice(&mut reader)?;
            let comparison = match &mut slice {
                Some(slice) => {
                    self.check_first_record(slice)?;
                    self.progress.position.skip_to(&self.stored, slice)
                }
                None if has_caught_up => Comparison::Same,
                None => Comparison::Shorter,
            };
            if matches!(comparison, Comparison::Differs | Comparison::Shorter) {
                self.start_again_or_end(&comparison, &mut lost, &mut warnings);
                continue;
            }
            if let Some(slice) = &mut slice {
                if let Comparison::LastLineGrew(place) = comparison {
                    let cause = "this line was taken while it was still being written; send its correction";
                    lost.push(slice.reject_at(place, "cut-short", cause));
                }
                warnings.extend(self.hold_back_unterminated(slice));
                warnings.extend(self.find_repeat(slice));
                self.progress.position.move_past(slice);
            }

            // The warnings about records that the table has had were given then.
            let is_all_old = slice.as_ref().is_some_and(|slice| slice.len() == 0);
            let reader_warnings = reader.take_warnings();
            if !is_all_old && self.progress.position.count != self.stored.count {
                warnings.extend(reader_warnings);
            }
            let bytes_read = reader.bytes_read();
            self.progress.reader = Some(reader);
            self.progress.has_ended = slice.is_none();
            let is_verified = self.progress.position.records() >= self.stored.records().max(1);
            let must_commit = is_verified && std::mem::take(&mut self.must_commit);
            if !is_all_old || must_commit || !lost.is_empty() || !warnings.is_empty() {
                return Ok(Some(ReadChunk {
                    slices: Vec::from_iter(slice.filter(|_| !is_all_old).map(|slice| self.encoder.encode(slice))),
                    lost,
                    position: self.encode_position(),
                    must_commit,
                    warnings,
                    bytes_read,
                }));
            }
        }
        Ok(None)
    }

    fn encode_position(&mut self) -> Vec<u8> {
        let details = &mut self.progress.position.details;
        details.home.clone_from(&self.home);
        details.is_copy = self.home != self.input.home.to_string_lossy() || matches!(self.input.role, Role::Rotated);
        self.progress.position.encode()
    }

    /// The warning for a file that has been read before, and is now read from its start.
    fn read_anew(&mut self) -> String {
        self.precedents.records.clear();
        let cause = if std::mem::take(&mut self.precedents.had_other_flags) {
            "was last read with other input flags, so it is read anew"
        } else {
            "is not as it was when it was last read, so all of it is new"
        };
        let effect =
            if self.has_ids { "" } else { "; the table has no --id, so any records that were read before count again" };
        format!("{} {cause}{effect}", self.input.path.display())
    }

    /// Fails if the file's path has come to lead to another file, whose position would be stored under wrong keys.
    fn check_first_record(&self, slice: &RecordSlice) -> Result<()> {
        let expected = &self.input.first;
        if self.input.open.is_none()
            && self.progress.position.records() == 0
            && !expected.is_unterminated
            && position::first_record(&slice.chunk).is_some_and(|found| found.text != expected.text)
        {
            let path = self.input.path.display();
            return Err(Error::new("read", format!("{path} was replaced just as it was opened; ingest it again")));
        }
        Ok(())
    }

    /// Decides what becomes of a file that is not as the table has had it.
    fn start_again_or_end(&mut self, comparison: &Comparison, lost: &mut Vec<Reject>, warnings: &mut Vec<String>) {
        let input = &self.input;
        // A file that no longer has its path, and is only shorter, is an earlier state of the one that was read.
        let is_superseded = input.open.as_ref().is_some_and(|open| open.is_superseded());
        let may_be_new = match input.role {
            Role::Named { .. } => *comparison == Comparison::Differs || !is_superseded,
            // It has just been found to reach its position, so it has been changed since.
            Role::Rotated => false,
        };
        if !may_be_new || self.input.is_overwritten() {
            self.progress.has_ended = true;
            return;
        }
        if let Role::Named { may_hide_loss: true } = input.role {
            lost.push(overwritten(&input.named_path));
        }
        warnings.push(self.read_anew());
        self.stored = Position::default();
        self.progress = Progress::default();
    }

    /// Warns, once, if a file that is new has a record that an earlier file began or ended with.
    fn find_repeat(&mut self, slice: &RecordSlice) -> Option<String> {
        if self.stored.records() > 0 || self.precedents.records.is_empty() {
            return None;
        }
        let warning = slice.chunk.parsed.places[slice.records.clone()].iter().find_map(|place| {
            let digest = xxh3_64(&slice.chunk.raw.raw_bytes(*place));
            let (_, earlier) = self.precedents.records.iter().find(|(known, _)| *known == digest)?;
            Some(format!(
                "{}: this record was read before, from {earlier}; the table has no --id, so the records that the two \
                 files share are counted twice",
                slice.chunk.location(*place)
            ))
        })?;
        self.precedents.records.clear();
        Some(warning)
    }

    /// Leaves a last line with no line break out of `slice`, if it may be unfinished. It may return a warning.
    fn hold_back_unterminated(&self, slice: &mut RecordSlice) -> Option<String> {
        let is_complete = self.signals.as_ref().is_none_or(|signals| signals.is_complete.load(SeqCst));
        let is_complete = is_complete && !self.input.is_overwritten();
        let place = position::hold_back_unterminated(slice, is_complete)?;
        let cause = "the last line has no line break and cannot be read, so it is left for the next ingest";
        is_complete.then(|| slice.reject_at(place, "unfinished", cause).to_string())
    }
}
