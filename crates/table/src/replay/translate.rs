//! Makes a commit of the target out of a commit of the source.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use retide_core::internal::Schedule;
use retide_core::{Reason, Time};
use retide_formats::internal::{Parsed, missing_field};
use retide_pipeline::internal::Plan;

use super::Role;
use crate::commit::{Commit, MetadataKey};
use crate::decimal_marks::{DecimalCommas, marks_key};
use crate::definition::mean_the_same;
use crate::format::v2::lineage::{PARENT_POSITION, ParentPosition};
use crate::format::v2::{RecordGroup, positions};
use crate::writer::{GroupEncoder, Replayed, Submission};
use crate::{Error, InputOptions, Job, Reject, Result, Table};

/// The reasons of the rejects that say what a source has lost, or could make no record of. They stand for no stored
/// record.
const LOSSES: [&str; 5] = ["bad-message", "cut-short", "rotated", "trimmed", "truncated"];
/// The reasons for which the engine refuses a record that could be read.
const VERDICTS: [Reason; 8] = [
    Reason::Final,
    Reason::Sealed,
    Reason::Forgotten,
    Reason::UnknownId,
    Reason::RepeatedId,
    Reason::Capacity,
    Reason::Jump,
    Reason::Future,
];

pub(crate) struct Translator {
    pub(super) source: Table,
    pub(super) target: Table,
    pub(super) role: Role,
    /// The versions whose advances are left out.
    skipped: Vec<u64>,
    /// Whether an input that the source could read, and the target cannot, is an error. Otherwise its records are
    /// refused, since an error would hold up all the later ones.
    pub(super) is_strict: bool,
    pub(super) encoder: GroupEncoder,
    /// By the JSON of an input's flags.
    pub(super) plans: Mutex<HashMap<String, Arc<Plan>>>,
    /// For each field of the target, whether a record has had it. It is empty until there is a put.
    seen_fields: Mutex<Vec<bool>>,
    has_lost_transactions: AtomicBool,
    /// The versions whose lines of the schedule are left out.
    refused_schedules: Mutex<Vec<u64>>,
}

impl Translator {
    pub fn for_child(parent: &Table, child: &Table) -> Arc<Self> {
        Arc::new(Self::new(parent, child, Role::Child))
    }

    pub fn for_successor(old: &Table, new: &Table, skipped: &[u64], is_strict: bool) -> Arc<Self> {
        Arc::new(Self { skipped: skipped.into(), is_strict, ..Self::new(old, new, Role::Successor) })
    }

    fn new(source: &Table, target: &Table, role: Role) -> Self {
        Self {
            source: source.clone(),
            target: target.clone(),
            role,
            skipped: Vec::new(),
            is_strict: false,
            encoder: GroupEncoder::new(target, &InputOptions::default()),
            plans: Mutex::default(),
            seen_fields: Mutex::default(),
            has_lost_transactions: AtomicBool::new(false),
            refused_schedules: Mutex::default(),
        }
    }

    pub(super) fn translate(&self, commit: &Commit) -> Result<Replayed> {
        let (version, committed_at) = (commit.header.version, commit.header.committed_at);
        let mut submissions = Vec::new();
        for (groups, is_atomic) in arrivals(commit).into_iter().filter(|(groups, _)| !groups.is_empty()) {
            let mut submission = self.reparse(&groups.iter().collect::<Vec<_>>(), version, &commit.rejects)?;
            // An event that the target never counted must not keep it from retracting the others.
            submission.is_atomic = is_atomic && !submission.ignores_unknown_ids;
            submissions.push(submission);
        }
        if submissions.is_empty() {
            submissions.push(Submission::default());
        }
        submissions[0].lost = self.rejects_without_records(commit);
        let mut replayed = Replayed {
            committed_at,
            latest: self.latest(commit),
            submissions,
            advance: self.advance(commit)?,
            schedule: None,
        };

        match self.role {
            Role::Child => {
                let position = ParentPosition { uid: self.source.0.compiled.definition.uid, version, committed_at };
                replayed.submissions[0].metadata.push((PARENT_POSITION, positions::encode(&(), &position)));
            }
            // What belongs to the table itself, and not to its stream of records, goes to a successor alone.
            Role::Successor => {
                replayed.submissions[0].metadata = self.carried_metadata(&commit.metadata, version)?;
                replayed.schedule = self.schedule(commit)?;
            }
        }
        Ok(replayed)
    }

    /// The latest time that the clock allowed when the records arrived.
    fn latest(&self, commit: &Commit) -> Time {
        let (old, new) = (&self.source.0.compiled.plan, &self.target.0.compiled.plan);
        let has_same_limit = old.latest_time(0) == new.latest_time(0);
        if has_same_limit { commit.latest } else { new.latest_time(commit.header.committed_at) }
    }

    fn advance(&self, commit: &Commit) -> Result<Option<Time>> {
        let version = commit.header.version;
        let advance = commit.advance.filter(|_| !self.skipped.contains(&version));
        let has_same_unit = self.source.0.compiled.has_timestamps() == self.target.0.compiled.has_timestamps();
        if has_same_unit || advance.is_none_or(|to| to == Time::MAX) {
            return Ok(advance);
        }
        if !self.is_strict {
            tracing::warn!(table = self.target.name(), "the advance of version {version} is in another unit of time");
            return Ok(None);
        }
        let cause = format!("version {version} moved the watermark, and ticks cannot be compared with timestamps");
        Err(Error::new("invalid", format!("{cause}; leave it out with --skip-advance {version}")))
    }

    fn schedule(&self, commit: &Commit) -> Result<Option<Schedule>> {
        let version = commit.header.version;
        let Some(lines) = self.source.schedule_changes(commit)? else { return Ok(None) };
        let (old, new) = (self.source.job(), self.target.job());
        let has_same_unit = self.source.0.compiled.has_timestamps() == self.target.0.compiled.has_timestamps();
        let has_same_key =
            old.key == new.key && (0..old.key.len()).all(|nth| self.is_same_field(|job| job.key.get(nth)));
        if !has_same_unit || !has_same_key || new.tumbling.is_none() || old.timezone != new.timezone {
            let cause = "a table with a schedule must keep its --key, any --field that computes it, its --timezone \
                         and tumbling windows";
            self.refuse_schedule(version, &Error::new("bad-schedule", cause))?;
        }
        Ok(Some(lines).filter(|_| !self.refused_schedules.lock().contains(&version)))
    }

    /// Deals with a version whose lines of the schedule the target cannot take. A strict replay fails, and any other
    /// warns and leaves those lines out.
    pub(super) fn refuse_schedule(&self, version: u64, cause: &Error) -> Result<()> {
        let message = format!("version {version} changed the schedule, which the new flags do not allow: {cause}");
        if self.is_strict {
            return Err(Error::new(cause.code(), message));
        }
        tracing::warn!(table = self.source.name(), "{message}");
        self.refused_schedules.lock().push(version);
        Ok(())
    }

    /// The rejects that no replay of the stored records would make again.
    fn rejects_without_records(&self, commit: &Commit) -> Vec<Reject> {
        let has_texts = self.source.0.compiled.keeps_whole_records();
        let is_verdict = |reject: &Reject| VERDICTS.iter().any(|reason| reason.code() == reject.reason);
        let mut rejects = Vec::new();
        for reject in &commit.rejects {
            // Without texts, the records of a refused transaction are in no part.
            let is_of_lost_transaction =
                !has_texts && (reject.reason == "atomic" || (is_verdict(reject) && commit.parts.is_empty()));
            self.has_lost_transactions.fetch_or(is_of_lost_transaction, Ordering::Relaxed);
            if LOSSES.contains(&&*reject.reason) || is_of_lost_transaction || (!has_texts && !is_verdict(reject)) {
                rejects.push(reject.clone());
            }
        }
        rejects
    }

    /// The source's receipts and positions, and its decimal marks by the target's inputs.
    fn carried_metadata(
        &self,
        metadata: &[(MetadataKey, Vec<u8>)],
        version: u64,
    ) -> Result<Vec<(MetadataKey, Vec<u8>)>> {
        let mut carried = metadata.to_vec();
        let marks_key = marks_key();
        for (_, value) in carried.iter_mut().filter(|(key, _)| *key == marks_key) {
            let decoded = positions::decode::<(), DecimalCommas>(value);
            let ((), marks) = decoded.map_err(|fault| self.source.entry_fault(version, fault))?;
            *value = positions::encode(&(), &self.by_target_input(&marks.unwrap_or_default()));
        }
        Ok(carried)
    }

    /// Takes a value for each field that the source reads as a number, and returns one for each that the target does.
    /// Fields are matched by name.
    pub(super) fn by_target_input<T: Copy>(&self, values: &[Option<T>]) -> Vec<Option<T>> {
        let (old, new) = (&self.source.0.compiled.plan.spec, &self.target.0.compiled.plan.spec);
        let value_of = |name: &str| {
            old.number_slots().zip(values).find_map(|(slot, value)| value.filter(|_| old.name(slot) == name))
        };
        new.number_slots().map(|slot| value_of(new.name(slot))).collect()
    }

    /// Whether the two jobs name the same field, or fields, by a flag. A computed one may differ under one name.
    pub(super) fn is_same_field(&self, flag: impl Fn(&Job) -> Option<&String>) -> bool {
        let (old, new) = (self.source.job(), self.target.job());
        flag(old) == flag(new) && flag(old).is_none_or(|names| mean_the_same(names, old, new))
    }

    pub(super) fn note_fields(&self, parsed: &Parsed) {
        if parsed.has_puts {
            let mut seen = self.seen_fields.lock();
            seen.resize(parsed.seen.len(), false);
            for (seen, is_here) in seen.iter_mut().zip(&parsed.seen) {
                *seen |= is_here;
            }
        }
    }

    /// The warnings about the commits that have been replayed so far.
    pub(super) fn warnings(&self) -> Vec<String> {
        let wanted = &self.target.0.compiled.plan.spec.wanted;
        let mut warnings = Vec::new();
        let seen = self.seen_fields.lock();
        for (slot, is_seen) in seen.iter().enumerate() {
            // A record with no op is a put, so no record need have that field.
            if !is_seen && wanted.op != Some(slot) && wanted.needs(slot, |slot| seen[slot]) {
                warnings.push(missing_field(&wanted.names[slot], &[]));
            }
        }
        if self.has_lost_transactions.load(Ordering::Relaxed) {
            warnings.push("atomic posts that were refused stay refused, since the table did not keep them".into());
        }
        warnings
    }
}

/// The groups of each of a commit's submissions, refused ones too, in order, with whether they are a transaction.
fn arrivals(commit: &Commit) -> Vec<(&[RecordGroup], bool)> {
    let mut refused = commit.refused_parts.iter().peekable();
    let mut arrivals = Vec::new();
    for (nth, part) in commit.parts.iter().enumerate() {
        while let Some(earlier) = refused.next_if(|refused| refused.parts_before <= nth) {
            arrivals.push((&earlier.groups[..], true));
        }
        arrivals.push((&part.groups[..], part.is_atomic));
    }
    arrivals.extend(refused.map(|later| (&later.groups[..], true)));
    arrivals
}

impl Table {
    /// For an ingest that goes on through a rebuild: what it has read for the table `old`, as a submission to this one.
    /// `None` if the two are the same table.
    pub(crate) fn carry_over(&self, old: &Table, read: &Submission) -> Result<Option<Submission>> {
        if Arc::ptr_eq(&self.0, &old.0) {
            return Ok(None);
        }
        // These are all the rejects that a replay needs, and without texts all that it could not make again.
        let mut unreadable = Vec::new();
        for slice in read.slices.iter().map(|encoded| &encoded.slice) {
            let rejections = slice.chunk.rejections(slice.unreadable.clone(), []);
            unreadable.extend(rejections.map(|rejection| slice.reject(&rejection, &old.schema().time_formatter)));
        }
        let translator = Translator::for_successor(old, self, &[], true);
        let groups: Vec<_> = read.slices.iter().map(|encoded| &encoded.group).collect();
        let mut submission = crate::busy(true, || translator.reparse(&groups, 0, &unreadable))?;
        submission.lost.clone_from(&read.lost);
        if !old.0.compiled.keeps_whole_records() {
            submission.lost.append(&mut unreadable);
        }
        submission.metadata = translator.carried_metadata(&read.metadata, 0)?;
        submission.position.clone_from(&read.position);
        Ok(Some(submission))
    }
}
