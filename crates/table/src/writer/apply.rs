//! Turns what was submitted into a commit.

use std::ops::Range;

use retide_core::internal::{Batch, FanOut, MAX_FAN_OUT, Op, encode_deltas, encode_row};
use retide_core::{Delta, Phase, Refusal, Row, Time};
use retide_formats::internal::{Chunk, Parsed, Place, Rejected};
use retide_pipeline::internal::{cause, count};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use super::{Advance, Request, State};
use crate::commit::{Commit, Counts, NoteKey, Part, Reject, Standing};
use crate::{Error, Receipt, Result, Summary, Table, envelope};

/// What a commit costs beyond its records and deltas, in records.
pub(crate) const COMMIT_WORK: u64 = 50;
/// How many of its rejects a receipt lists.
const LISTED: usize = 100;
/// How much of its record a reject keeps, and of its message or its row's key, so that it fits a block.
const MAX_RECORD_BYTES: usize = 15 << 20;
const MAX_DETAIL_BYTES: usize = 16 << 10;

fn cut(mut text: String, bytes: usize) -> String {
    text.truncate(text.floor_char_boundary(bytes));
    text
}

/// Records of a piece, each with its refusal, or `None` if it went down with its transaction.
type Refused = Vec<(usize, Option<Refusal>)>;

/// Some records of a parsed chunk, in a row.
pub(crate) struct Piece {
    pub chunk: Chunk,
    pub parsed: Parsed,
    /// The lines of the input before the chunk.
    pub lines_before: u64,
    /// Of those that could be read, and of those that could not.
    pub records: Range<usize>,
    pub rejected: Range<usize>,
    /// The records, encoded.
    pub run: Vec<u8>,
    /// A name for each line, where the input is no file.
    pub line_names: Vec<String>,
}

/// Records that are answered together.
#[derive(Default)]
pub(crate) struct Submission {
    pub pieces: Vec<Piece>,
    /// Refusals of what is not among the pieces. They come first.
    pub lost: Vec<Reject>,
    pub is_atomic: bool,
    /// The digests of the idempotency key and of the content.
    pub identity: Option<(NoteKey, [u8; 16])>,
    pub position: Option<Position>,
    /// How many of the pieces have had their windows counted, and that count.
    pub counted: Option<(usize, FanOut)>,
}

/// How far a source has been read.
pub(crate) struct Position {
    pub keys: Vec<NoteKey>,
    /// The version of the note that this one follows. If there is a newer one, another has read on.
    pub follows: Option<u64>,
    pub note: Vec<u8>,
}

/// The note under an idempotency key.
#[derive(Serialize, Deserialize)]
struct Answered {
    content: [u8; 16],
    counts: Counts,
    rejects: Vec<Reject>,
}

pub(super) struct Admitted {
    /// `None` for a submission that is to be applied.
    pub receipts: Vec<Option<Result<Receipt>>>,
    pub advance: Option<Time>,
}

impl Submission {
    pub fn len(&self) -> usize {
        self.pieces.iter().map(Piece::len).sum()
    }

    /// Whether its sliding windows leave room for more in the same commit. Too many for any commit are an error.
    pub fn has_room_for_windows(&mut self, table: &Table) -> Result<bool> {
        let (none_yet, room) = (&table.0.compiled.fan_out, MAX_FAN_OUT / 2);
        if none_yet.overlap() == 1 || self.len() as u64 * none_yet.overlap() <= room {
            return Ok(true);
        }
        let (counted, fan_out) = self.counted.get_or_insert_with(|| (0, none_yet.clone()));
        for piece in &self.pieces[std::mem::replace(counted, self.pieces.len())..] {
            let batch = &piece.parsed.batch;
            for (index, (key, _)) in piece.records.clone().filter_map(|index| Some((index, batch.content(index)?))) {
                fan_out.add(&key, batch.draft(index).time);
                if fan_out.weight() > MAX_FAN_OUT {
                    let Reject { input, line, .. } = piece.reject(piece.parsed.places[index], "", String::new());
                    let place = if line > 0 { format!("{input}:{line}") } else { input };
                    let message = format!(
                        "{place}: by here one commit would be in more than 5,000,000 windows, or 50,000,000 lists of \
                         members; send fewer records at a time, or use a longer slide"
                    );
                    return Err(Error::new("too-large", message));
                }
            }
        }
        Ok(fan_out.weight() <= room)
    }
}

impl Piece {
    pub fn len(&self) -> usize {
        self.records.len() + self.rejected.len()
    }

    pub fn reject(&self, place: Place, reason: &str, message: String) -> Reject {
        let (input, line) = match self.line_names.get(place.line as usize) {
            Some(name) => (name.clone(), 0),
            None => (self.chunk.input.name.clone(), self.lines_before + u64::from(place.line) + 1),
        };
        Reject {
            input,
            line,
            reason: reason.into(),
            message: cut(message, MAX_DETAIL_BYTES),
            record: cut(self.chunk.raw(place), MAX_RECORD_BYTES),
            ..Reject::default()
        }
    }

    /// The refusals in the order of their lines.
    fn rejects(&self, table: &Table, refused: Refused, counts: &mut Summary) -> Vec<Reject> {
        let unreadable = |Rejected { after, place, fault }: &Rejected| {
            (*after, self.reject(*place, fault.reason, fault.message.clone()))
        };
        let mut rejects: Vec<_> = self.parsed.rejected[self.rejected.clone()].iter().map(unreadable).collect();
        counts.invalid += rejects.len() as u64;
        for (index, refusal) in refused {
            let place = self.parsed.places[index];
            let Some(refusal) = refusal else {
                counts.invalid += 1;
                rejects.push((
                    index,
                    self.reject(place, "atomic", "another record of its transaction was refused".into()),
                ));
                continue;
            };
            count(refusal.reason(), counts);
            let message = cause(&table.schema().clock, self.parsed.batch.time(index), &refusal);
            let mut reject = self.reject(place, refusal.reason().code(), message);
            refusal
                .row()
                .into_iter()
                .for_each(|id| encode_row(&Row::new(id.clone(), Phase::Final, []), &mut reject.row));
            let is_small = reject.row.len() <= MAX_DETAIL_BYTES;
            reject.row.retain(|_| is_small);
            rejects.push((index, reject));
        }
        rejects.sort_by_key(|(index, _)| *index);
        rejects.into_iter().map(|(_, reject)| reject).collect()
    }
}

fn repeated(version: u64, note: &[u8], content: &[u8; 16]) -> Result<Receipt> {
    match postcard::from_bytes::<Answered>(note).ok().filter(|answered| answered.content == *content) {
        Some(Answered { counts, rejects, .. }) => Ok(Receipt {
            version,
            duplicate: true,
            summary: counts.summary(),
            rejects,
            warnings: Vec::new(),
            reasons: Default::default(),
        }),
        None => Err(Error::new(
            "idempotency-conflict",
            format!("this idempotency key came with other content in version {version}; give each post its own"),
        )),
    }
}

impl State {
    /// Answers what needs no commit. It changes nothing.
    pub(super) async fn admit(&self, table: &Table, request: &Request<'_>, now: Time) -> Result<Admitted> {
        let known = async |submission: &Submission| -> Result<_> {
            if let Some(Position { keys, follows, .. }) = &submission.position
                && self.note(table, keys).await?.map(|(version, _)| version) != *follows
            {
                return Err(Error::new("overtaken", "another has read on in the source"));
            }
            let Some((key, content)) = &submission.identity else { return Ok(None) };
            Ok(self.note(table, &[*key]).await?.map(|(version, note)| repeated(version, &note, content)))
        };
        let mut lookups = Vec::new();
        for submission in request.submissions {
            lookups.push(known(submission));
        }
        let receipts = futures_util::future::try_join_all(lookups).await?;
        let Standing { watermark, heard, committed_at, live_rows, .. } = self.standing;
        let advance = match (request.advance, watermark) {
            (Some(Advance::To(to)), Some(held)) if to < held => {
                let held = if held == Time::MAX { "the end".into() } else { table.schema().clock.spell(held) };
                return Err(Error::new(
                    "backwards",
                    format!("the watermark is at {held} already, and never moves back"),
                ));
            }
            (Some(Advance::To(to)), _) => Some(to),
            (Some(Advance::IfQuiet), _) => {
                let pause = table.0.compiled.plan.quiet_after.map_or(Time::MAX, |pause| pause.as_micros() as Time);
                let is_due = live_rows > 0 && now.saturating_sub(committed_at) >= pause;
                heard.filter(|_| is_due).map(|(at, watermark)| watermark.saturating_add(now.saturating_sub(at)))
            }
            (None, _) => None,
        };
        Ok(Admitted { receipts, advance: advance.filter(|to| *to > watermark.unwrap_or(Time::MIN)) })
    }

    /// Gives each piece's refusals, or `None` if the transaction was applied.
    fn transact(&mut self, table: &Table, pieces: &[Piece], latest: Time) -> Option<Vec<Refused>> {
        let mut batch = Batch::new(&table.0.compiled.layout);
        pieces.iter().for_each(|piece| _ = batch.decode(&piece.run));
        let is_readable = pieces.iter().all(|piece| piece.rejected.is_empty());
        let (culprit, refusal) =
            if is_readable { Some(self.journal.transact(&batch, latest).err()?) } else { None }.unzip();
        let mut nth = 0..;
        let mut judge = |index| (index, refusal.clone().filter(|_| [nth.next(), None].contains(&culprit.flatten())));
        let counted = |piece: &Piece| {
            piece
                .records
                .clone()
                .map(&mut judge)
                .filter(|(index, _)| !piece.parsed.batch.is(*index, Op::Rename))
                .collect()
        };
        Some(pieces.iter().map(counted).collect())
    }

    fn apply_one(&mut self, table: &Table, submission: &Submission, commit: &mut Commit) -> Receipt {
        let (version, pieces, mut summary) = (commit.standing.version, &submission.pieces, Summary::default());
        let (refused, is_applied) = match submission.is_atomic {
            true => self.transact(table, pieces, commit.latest).map_or((Vec::new(), true), |refused| (refused, false)),
            false => {
                let mut process =
                    |piece: &Piece| self.journal.process(&piece.parsed.batch, piece.records.clone(), commit.latest);
                (
                    pieces
                        .iter()
                        .map(|piece| process(piece).into_iter().map(|(at, why)| (at, Some(why))).collect())
                        .collect(),
                    true,
                )
            }
        };
        if is_applied {
            let runs = pieces.iter().map(|piece| piece.run.clone().into()).collect();
            commit.parts.push(Part { is_atomic: submission.is_atomic, runs });
        }
        let taken = self.journal.take_counts();
        (summary.applied, summary.unchanged, summary.stale) = (taken.applied, taken.unchanged, taken.stale);
        (summary.filtered, summary.invalid) = (taken.filtered, submission.lost.len() as u64);
        let first = commit.rejects.len();
        commit.rejects.extend(submission.lost.iter().cloned());
        commit.rejects.extend(
            pieces.iter().zip(refused).flat_map(|(piece, refused)| piece.rejects(table, refused, &mut summary)),
        );
        commit.rejects[first..].iter_mut().for_each(|reject| reject.version = version);
        let is_closed = self.standing.watermark == Some(Time::MAX);
        for reject in commit.rejects[first..].iter_mut().filter(|reject| is_closed && reject.reason == "final") {
            reject.message = "the table was closed for good, when its watermark was moved to the end".into();
        }
        commit.standing.counts.add(&summary);

        let (culprits, others): (Vec<_>, Vec<_>) =
            commit.rejects[first..].iter().partition(|reject| reject.reason != "atomic");
        let brief = |reject: &Reject| Reject { record: reject.record.chars().take(200).collect(), ..reject.clone() };
        let rejects: Vec<_> = culprits.into_iter().chain(others).take(LISTED).map(brief).collect();
        if let Some((key, content)) = submission.identity {
            let mut answered = Answered { content, counts: Counts::default(), rejects: rejects.clone() };
            answered.counts.add(&summary);
            commit.notes.push((key, envelope::encode(&answered).into()));
        }
        for Position { keys, note, .. } in submission.position.iter() {
            commit.notes.extend(keys.iter().map(|key| (*key, ByteBuf::from(note.clone()))));
        }
        let mut reasons = std::collections::BTreeMap::new();
        commit.rejects[first..].iter().for_each(|reject| *reasons.entry(reject.reason.clone()).or_default() += 1);
        Receipt { version, duplicate: false, summary, rejects, warnings: Vec::new(), reasons }
    }

    /// Runs the engine ahead of the log, and fills in the receipts that are missing.
    pub(super) fn apply(
        &mut self,
        table: &Table,
        request: &Request<'_>,
        advance: Option<Time>,
        now: Time,
        receipts: &mut [Option<Result<Receipt>>],
    ) -> (Commit, Vec<Delta>) {
        let standing = Standing { version: self.standing.version + 1, committed_at: now, ..self.standing.clone() };
        let latest = table.0.compiled.plan.max_future.map_or(Time::MAX, |most| now.saturating_add_unsigned(most));
        let mut commit = Commit { standing, latest, advance, ..Commit::default() };
        let records = request.submissions.iter().map(Submission::len).sum::<usize>() as u64;
        self.journal.begin(table.0.compiled.detail(records, self.standing.live_rows));
        for (submission, receipt) in request.submissions.iter().zip(receipts).filter(|(_, receipt)| receipt.is_none()) {
            // A retry may share a commit with its original.
            let twin = submission
                .identity
                .and_then(|(key, content)| Some((commit.notes.iter().find(|note| note.0 == key)?, content)));
            *receipt = Some(match twin {
                Some(((_, note), content)) => repeated(commit.standing.version, note, &content),
                None => Ok(self.apply_one(table, submission, &mut commit)),
            });
        }
        advance.into_iter().for_each(|to| self.journal.advance(to));
        let (deltas, standing) = (self.journal.end(), &mut commit.standing);
        standing.count_rows(&deltas);
        (standing.watermark, standing.held_by) = (self.journal.watermark(), self.journal.held_by().map(Into::into));
        standing.heard =
            standing.watermark.filter(|_| records > 0).map(|watermark| (now, watermark)).or(standing.heard);
        standing.live_events = self.journal.live_events();
        standing.work += records + deltas.len() as u64 + COMMIT_WORK;
        (commit.is_checkpoint, commit.deltas) =
            (self.wants_checkpoint(&commit.standing, request), encode_deltas(&deltas).into());
        (commit, deltas)
    }
}
