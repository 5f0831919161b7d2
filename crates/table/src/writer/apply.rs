//! Runs submissions through the engine, and turns the result into a commit.

use std::collections::BTreeMap;

use retide_core::internal::{Batch, DeltaMode, Op};
use retide_core::{Delta, Reason, Row, Time};
use retide_pipeline::internal::Cause;

use super::admit::{Admitted, answer_retry};
use super::request::Request;
use super::retractions::Retractions;
use super::state::State;
use super::submission::{EncodedSlice, RecordSlice, Submission};
use crate::commit::{Activity, Commit, CommitHeader, DeltaWriter, Part, RefusedPart};
use crate::format::v2::Packed;
use crate::format::v2::adjustments::StoredAdjustments;
use crate::format::{envelope, v1};
use crate::{Receipt, Reject, Result, Summary, Table, random};

/// What a commit costs beyond its records and deltas, in records.
pub(crate) const COMMIT_WORK: u64 = 50;
/// How many of its rejects a receipt lists, and how many characters of each one's record.
const LISTED_REJECTS: usize = 100;
pub(crate) const LISTED_CHARACTERS: usize = 200;

impl CommitHeader {
    /// The part of its commit's work that records made, given the header `before` it and its number of deltas.
    pub fn record_work(&self, before: &Self, deltas: u64) -> u64 {
        self.work.saturating_sub(before.work + deltas + COMMIT_WORK)
    }
}

/// What became of one submission's records.
struct Verdicts<'a> {
    table: &'a Table,
    summary: Summary,
    rejects: Vec<Reject>,
}

impl Verdicts<'_> {
    /// Adds a slice's unreadable records, and those that the engine `refused`.
    fn reject<'c>(&mut self, slice: &'c RecordSlice, refused: impl IntoIterator<Item = (usize, Cause<'c>)>) {
        for rejection in slice.chunk.rejections(slice.unreadable.clone(), refused) {
            rejection.count_in(&mut self.summary);
            self.rejects.push(slice.reject(&rejection, &self.table.schema().time_formatter));
        }
    }

    fn receipt(&self, version: u64) -> Receipt {
        // The records that got a transaction refused are listed before the others of that transaction.
        let (culprits, aborted): (Vec<_>, Vec<_>) = self.rejects.iter().partition(|reject| reject.reason != "atomic");
        let shortened = |reject: &Reject| Reject {
            record: reject.record.chars().take(LISTED_CHARACTERS).collect(),
            ..reject.clone()
        };
        let rejects = culprits.into_iter().chain(aborted).take(LISTED_REJECTS).map(shortened).collect();
        let mut reasons = BTreeMap::new();
        for reject in &self.rejects {
            *reasons.entry(reject.reason.clone()).or_default() += 1;
        }
        Receipt { version, duplicate: false, summary: self.summary, rejects, warnings: Vec::new(), reasons }
    }
}

impl State {
    /// Runs the engine ahead of the log, and fills in the receipts that `admitted` lacks. It returns the commit, and
    /// the rows that it made final, sorted by key and start. It fails only if retractions are refused.
    pub(super) fn apply(
        &mut self,
        table: &Table,
        request: &Request<'_>,
        admitted: &mut Admitted,
        now: Time,
    ) -> Result<(Commit, Vec<Row>)> {
        let version = self.header.version + 1;
        let mut commit = Commit {
            header: CommitHeader { version, committed_at: now, digest: None, ..self.header.clone() },
            previous: self.header.digest,
            latest: request.latest.unwrap_or_else(|| table.0.compiled.plan.latest_time(now)),
            advance: admitted.advance,
            ..Commit::default()
        };
        let records = (request.records() + admitted.retractions.as_ref().map_or(0, Retractions::len)) as u64;
        let mut mode = self.delta_mode(table, records);
        if let Some(changes) = &admitted.schedule {
            // The engine has had the changes, and has kept its rows from before them to compare with.
            mode = DeltaMode::ByComparison;
            commit.schedule = Some(Packed::new(envelope::encode(changes), table.0.compiled.tuning.min_packed_bytes));
            // A replay of the change copies the whole schedule, at several lines for the cost of a record.
            commit.header.work += (changes.lines().len() + self.engine.schedule().lines().len() / 8) as u64;
        }
        self.begin(version, mode);
        for (submission, receipt) in request.submissions.iter().zip(&mut admitted.receipts) {
            if receipt.is_some() {
                continue;
            }
            // A retry may share a commit with its original.
            *receipt = Some(
                if let Some(idempotency) = &submission.idempotency
                    && let Some((_, stored)) = commit.metadata.iter().find(|(key, _)| *key == idempotency.key)
                {
                    answer_retry(idempotency, version, stored)
                } else {
                    Ok(self.apply_submission(table, submission, &mut commit))
                },
            );
        }
        if let Some(retractions) = &admitted.retractions {
            self.apply_retractions(table, retractions, &mut commit)?;
        }
        self.finish_records(admitted.advance);
        let header = &mut commit.header;
        let mut deltas = DeltaWriter::default();
        self.engine.end_with(&mut |before, after| deltas.add(before, after, header));
        header.work += records + COMMIT_WORK;
        header.last_activity = header.last_activity.map(|last| Activity { at: last.at.min(now), ..last });
        if let Some(watermark) = self.engine.watermark().filter(|_| records > 0) {
            header.last_activity = Some(Activity { at: now, watermark });
        }
        let adjustments = self.engine.take_adjustments();
        let final_rows = self.complete(table, request, &mut commit, deltas, &adjustments);
        Ok((commit, final_rows))
    }

    /// Gives a commit what the engine has made of it, and returns the rows that it made final, sorted by key and start.
    pub(super) fn complete(
        &self,
        table: &Table,
        request: &Request<'_>,
        commit: &mut Commit,
        deltas: DeltaWriter,
        adjustments: &[Delta],
    ) -> Vec<Row> {
        let header = &mut commit.header;
        header.watermark = self.engine.watermark();
        header.held_by = self.engine.held_by().map(Into::into);
        header.live_events = self.engine.live_events();
        commit.snapshot = self.wants_snapshot(table, &commit.header, request).then(random);
        commit.is_checkpoint = commit.snapshot.is_some() || self.wants_checkpoint(table, &commit.header, request);
        let (deltas, final_rows) = deltas.finish();
        let min_packed_bytes = table.0.compiled.tuning.min_packed_bytes;
        commit.deltas = Packed::new(deltas, min_packed_bytes);
        commit.adjustments = StoredAdjustments::new(adjustments, self.header.watermark, min_packed_bytes);
        final_rows
    }

    fn apply_submission(&mut self, table: &Table, submission: &Submission, commit: &mut Commit) -> Receipt {
        let mut verdicts = Verdicts { table, summary: Summary::default(), rejects: submission.lost.clone() };
        verdicts.summary.invalid = submission.lost.len() as u64;
        let is_applied = if submission.is_atomic {
            self.apply_transaction(&submission.slices, commit.latest, &mut verdicts)
        } else {
            for EncodedSlice { slice, .. } in &submission.slices {
                let mut refusals = self.process(&slice.chunk.parsed.batch, slice.records.clone(), commit.latest);
                if submission.ignores_unknown_ids {
                    let unknown = refusals.extract_if(.., |(_, refusal)| refusal.reason() == Reason::UnknownId);
                    verdicts.summary.unchanged += unknown.count() as u64;
                }
                verdicts.reject(slice, refusals.iter().map(|(index, refusal)| (*index, Cause::Refused(refusal))));
            }
            true
        };
        verdicts.summary.add_accepted(self.engine.take_counts());
        let is_closed = self.header.watermark == Some(Time::MAX);
        for reject in &mut verdicts.rejects {
            reject.version = commit.header.version;
            if is_closed && reject.reason == "final" {
                reject.message = "the table was closed for good, when its watermark was moved to the end".into();
            }
        }
        let receipt = verdicts.receipt(commit.header.version);

        let groups = submission.slices.iter().map(|encoded| encoded.group.clone()).collect();
        if is_applied {
            commit.parts.push(Part { is_atomic: submission.is_atomic, groups });
        } else if table.0.compiled.keeps_whole_records() {
            commit.refused_parts.push(RefusedPart { parts_before: commit.parts.len(), groups });
        }
        commit.header.summary.add_counts(&verdicts.summary);
        commit.rejects.append(&mut verdicts.rejects);
        if let Some(idempotency) = submission.idempotency {
            let stored = v1::Receipt {
                content: idempotency.content,
                counts: receipt.summary.into(),
                rejects: receipt.rejects.iter().map(Into::into).collect(),
            };
            commit.metadata.push((idempotency.key, envelope::encode(&stored)));
        }
        commit.metadata.extend_from_slice(&submission.metadata);
        if let Some(position) = &submission.position {
            commit.metadata.extend(position.keys.iter().map(|key| (*key, position.value.clone())));
        }
        receipt
    }

    /// Applies all the records, or rejects them all. It returns whether they were applied.
    fn apply_transaction(&mut self, slices: &[EncodedSlice], latest: Time, verdicts: &mut Verdicts<'_>) -> bool {
        let mut refused = None;
        let is_readable = |slice: &RecordSlice| slice.chunk.rejections(slice.unreadable.clone(), []).next().is_none();
        if slices.iter().all(|encoded| is_readable(&encoded.slice)) {
            // The engine takes a transaction as one batch, and decoding the groups joins them.
            let mut batch = Batch::new(&verdicts.table.0.compiled.plan.layout);
            for encoded in slices {
                let decoded = encoded.group.decode_into(&mut batch);
                debug_assert!(decoded.is_some(), "records that were just encoded do not decode");
            }
            match self.transact(&batch, latest) {
                Ok(()) => return true,
                Err(refusal) => refused = Some(refusal),
            }
        }

        let mut records_before = 0;
        for EncodedSlice { slice, .. } in slices {
            let cause_of = |index: usize| {
                let index_in_transaction = records_before + index - slice.records.start;
                match &refused {
                    // A refusal that names no record is that of every record.
                    Some(refused) if refused.culprit.is_none_or(|culprit| culprit == index_in_transaction) => {
                        Cause::Refused(&refused.refusal)
                    }
                    _ => Cause::Aborted,
                }
            };
            // A rename has no line of its own.
            let lines = slice.records.clone().filter(|index| !slice.chunk.parsed.batch.is(*index, Op::Rename));
            verdicts.reject(slice, lines.map(|index| (index, cause_of(index))));
            records_before += slice.records.len();
        }
        false
    }
}
