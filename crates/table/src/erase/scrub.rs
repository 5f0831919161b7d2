//! Takes the subject out of one commit.
//!
//! The subject's records may have had effects on other keys: their times move the watermark, and an event that moves to
//! the subject leaves another key's row. So each becomes a **placeholder**, which is a filtered record with no text. It
//! has the record's time if the table's rules need that, and its id if it took another key's event away.
//!
//! An id that the subject has used is **tainted**. Without the subject's records, a record with such an id could be
//! judged differently. So it stays as it is only if it put or retracted an event of another key. Any other becomes a
//! placeholder too, and keeps its text if it is another key's put, which a child or a rebuild may yet count.

use std::collections::{HashMap, HashSet};

use retide_core::internal::{Batch, Draft, ID_OF_NO_EVENT, IdDigest, Op};
use retide_core::{Decimal, Delta, Key};

use super::Erased;
use super::change_events::without_before;
use super::group::OpenGroup;
use super::rejects::{ErasedRejects, RejectedRecords};
use super::subject::{Owner, Subject};
use crate::commit::Commit;
use crate::format::v2::{Packed, RecordGroup, Syntax};
use crate::format::{GroupTexts, envelope};
use crate::spill::Effect;
use crate::writer::Results;
use crate::{Result, Table};

/// The name of an input that has no record left.
const ERASED_INPUT: &str = "erased";

/// What is known of the effects of a commit's records.
#[derive(Clone, Copy)]
pub(super) enum Effects<'a> {
    /// Those of the records that changed an event, in order.
    Replayed(&'a [Effect]),
    /// Each put is taken to have added its event, and to have replaced none. That is all that matters in a table
    /// without ids, and in a commit that is never replayed.
    Unknown,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Kept,
    /// It stays, but a change event loses its before-image, which may have been a row of the subject's.
    KeptWithoutBefore,
    /// Its text stays, without the row that it replaced. Its parsed record becomes a placeholder with this op, so that
    /// the engine does not judge it again.
    KeptAsText {
        op: Op,
    },
    Erased {
        op: Op,
        keeps_id: bool,
    },
}

pub(super) struct Scrubber {
    table: Table,
    pub subject: Subject,
    pub tainted: HashSet<IdDigest>,
    /// The tainted ids whose events the subject put. It is needed only where keys do not show that.
    own_events: HashSet<IdDigest>,
    /// The tainted ids that other keys have used so far, each with whether it has an event of such a key.
    shared: HashMap<IdDigest, bool>,
    pub rejects: ErasedRejects,
    /// Whether it has counted a change event of another key that has a row of the subject's.
    pub has_before_images: bool,
    /// The last version that it has [counted](Self::count).
    pub surveyed_through: u64,
}

/// What is left of an erased record.
fn placeholder_for(record: Draft<'_>, op: Op, keeps_id: bool) -> Draft<'_> {
    let revision = record.revision.map(|revision| match (keeps_id, record.op) {
        (false, _) => Decimal::ZERO,
        // A put gives way to another of the same revision, and a retraction does not.
        (true, Op::Put) => Decimal::from_scaled(revision.scaled() - 1).unwrap_or(revision),
        (true, _) => revision,
    });
    let id = if keeps_id || record.id.is_empty() { record.id } else { ID_OF_NO_EVENT };
    let (time, source) = if op.has_time() { (record.time, record.source) } else { (0, "") };
    Draft { op, time, key: "", id, revision, source }
}

fn rewrite_texts(texts: &mut GroupTexts, fates: &[Fate], unreadable_owners: &[Owner]) {
    let has_before_images = matches!(texts.origin.syntax, Syntax::Debezium);
    for (text, fate) in texts.parsed.iter_mut().zip(fates) {
        match fate {
            Fate::Erased { .. } => text.bytes.clear(),
            Fate::KeptWithoutBefore | Fate::KeptAsText { .. } if has_before_images => {
                if let Some(stripped) = without_before(&text.bytes) {
                    text.bytes = stripped;
                }
            }
            _ => {}
        }
    }
    let staying = || unreadable_owners.iter().map(|owner| *owner == Owner::Other);
    let mut texts_stay = staying();
    texts.unreadable.retain(|_| texts_stay.next().unwrap_or(true));
    let mut places_stay = staying();
    texts.origin.details.unreadable_after.retain(|_| places_stay.next().unwrap_or(true));

    // A file or its folder may be named after the key.
    if texts.unreadable.is_empty() && texts.parsed.iter().all(|text| text.bytes.is_empty()) {
        texts.origin.input = ERASED_INPUT.into();
    }
}

impl Scrubber {
    pub fn new(table: &Table, subject: Subject) -> Self {
        Self {
            table: table.clone(),
            subject,
            tainted: HashSet::new(),
            own_events: HashSet::new(),
            shared: HashMap::new(),
            rejects: ErasedRejects::default(),
            has_before_images: false,
            surveyed_through: 0,
        }
    }

    /// Makes it ready to scrub the commits again from the first.
    pub fn start_again(&mut self) {
        self.own_events.clear();
        self.shared.clear();
    }

    /// Unpacks a commit's groups in the order of their numbers, and taints the ids of the subject's records.
    fn open(&mut self, commit: &Commit) -> Result<Vec<OpenGroup>> {
        let mut groups = Vec::new();
        for group in commit.all_groups() {
            let opened = OpenGroup::new(&self.table, group, &mut self.subject, !commit.rejects.is_empty());
            let opened = opened.ok_or_else(|| self.table.malformed(commit.header.version))?;
            for (index, owner) in opened.owners.iter().enumerate() {
                let is_or_was_own = *owner == Owner::Subject || opened.moved_away.binary_search(&index).is_ok();
                if is_or_was_own && opened.batch.names_an_event(index) {
                    self.tainted.insert(opened.batch.id_digest(index));
                }
            }
            groups.push(opened);
        }
        Ok(groups)
    }

    fn is_tainted(&self, batch: &Batch, index: usize) -> bool {
        batch.has_ids() && self.tainted.contains(&batch.id_digest(index))
    }

    /// Adds a commit's records and rejects to those `found`, if they are the subject's or retract its events.
    pub fn count(&mut self, commit: &Commit, found: &mut Erased) -> Result<()> {
        let mut rejected = RejectedRecords::new(&commit.rejects);
        for group in self.open(commit)? {
            let is_own = |index: usize| match group.batch.draft(index).op {
                Op::Rename => false,
                Op::Remove if self.is_tainted(&group.batch, index) => true,
                _ => group.owners[index] != Owner::Other,
            };
            let are_own = (0..group.batch.len()).map(is_own);
            let unreadable = group.unreadable_owners.iter().filter(|owner| **owner != Owner::Other);
            found.records += (are_own.clone().filter(|is_own| *is_own).count() + unreadable.count()) as u64;
            rejected.note(&group, are_own);
            self.has_before_images |= !group.moved_away.is_empty();
        }
        let rejects = commit.rejects.iter().filter(|reject| rejected.is_erased(reject, &mut self.subject));
        found.rejects += rejects.count() as u64;
        self.surveyed_through = commit.header.version;
        Ok(())
    }

    /// The op of the placeholder for a record.
    fn placeholder(&self, op: Op, was_applied: bool) -> Op {
        let job = self.table.job();
        let moves_watermark = job.max_delay.is_some() || job.max_jump.is_some();
        let dates_tombstones = job.id.is_some() && job.remember.is_some();
        match op {
            Op::Erased { .. } => op,
            Op::Put if was_applied => Op::Erased { timed: moves_watermark || dates_tombstones },
            _ => Op::Filtered { timed: op.has_time() && moves_watermark },
        }
    }

    /// Decides what becomes of a record. `effect` is `Some` if the record changed an event, and then has the key of any
    /// event that it displaced.
    fn fate(&mut self, group: &OpenGroup, index: usize, effect: Option<Option<&Key>>) -> Fate {
        let batch = &group.batch;
        let op = batch.draft(index).op;
        let is_involved = |index: usize| group.owners[index] != Owner::Other || self.is_tainted(batch, index);
        // A rename and the record after it were judged together.
        let partner = match op {
            Op::Rename => Some(index + 1).filter(|next| *next < batch.len()),
            _ => index.checked_sub(1).filter(|previous| batch.is(*previous, Op::Rename)),
        };
        let is_tainted = self.is_tainted(batch, index) || partner.is_some_and(is_involved);
        let owner = group.owners[index];
        if !is_tainted && owner == Owner::Other {
            return Fate::Kept;
        }

        let is_put = op == Op::Put;
        let mut was_own_event = false;
        if effect.is_some() && batch.has_ids() && !self.subject.has_own_rows() {
            was_own_event = self.own_events.remove(&batch.id_digest(index));
            if is_put && owner != Owner::Other {
                self.own_events.insert(batch.id_digest(index));
            }
        }
        let displaces_other = effect.flatten().is_some_and(|key| !was_own_event && !self.subject.owns_key(key));
        let is_other_put =
            owner == Owner::Other && !matches!(op, Op::Remove | Op::Rename) && group.has_text_or_key(index);
        // An id that another key has used is no secret. With it, a placeholder retracts what that key's record may have
        // put in a child. Here it must change nothing but what the record changed.
        let mut can_retract = false;
        if batch.names_an_event(index) {
            let digest = batch.id_digest(index);
            if is_other_put {
                self.shared.entry(digest).or_default();
            }
            if let Some(has_other_event) = self.shared.get_mut(&digest) {
                can_retract = effect.is_some() || (!is_put && !*has_other_event);
                if effect.is_some() {
                    *has_other_event = is_put && is_other_put;
                }
            }
        }

        if owner == Owner::Other && effect.is_some() && op != Op::Rename && (is_put || displaces_other) {
            return if op == Op::Remove { Fate::Kept } else { Fate::KeptWithoutBefore };
        }
        let op = self.placeholder(op, effect.is_some());
        if is_other_put {
            return Fate::KeptAsText { op };
        }
        // A retraction that only seems to be the subject's must go on doing all that it did.
        Fate::Erased { op, keeps_id: displaces_other || can_retract || (!is_tainted && !is_put) }
    }

    /// The group with its records' fates carried out. `None` if it is malformed.
    fn rewrite(&self, stored: &RecordGroup, mut group: OpenGroup, fates: &[Fate]) -> Option<RecordGroup> {
        group.unpack_texts(stored)?;
        let OpenGroup { batch: old, mut texts, unreadable_owners, .. } = group;
        let mut batch = Batch::new(&self.table.0.compiled.plan.layout);
        for (index, fate) in fates.iter().enumerate() {
            let mut record = old.draft(index);
            record.source = self.subject.source_name(record.source);
            match *fate {
                Fate::Erased { op, keeps_id } => record = placeholder_for(record, op, keeps_id),
                Fate::KeptAsText { op } => record = placeholder_for(record, op, false),
                Fate::Kept | Fate::KeptWithoutBefore => {}
            }
            match record.op {
                Op::Rename => batch.push_rename(record),
                Op::Put => {
                    for (input, value) in old.values(index).iter().enumerate() {
                        batch.set_value(input, value.clone());
                    }
                    batch.push(record);
                }
                _ => batch.push(record),
            }
        }
        if let Some(texts) = &mut texts {
            rewrite_texts(texts, fates, &unreadable_owners);
        }
        let min_packed_bytes = self.table.0.compiled.tuning.min_packed_bytes;
        let texts = texts.map(|texts| texts.pack(&batch, min_packed_bytes));
        Some(RecordGroup { texts, ..RecordGroup::of(&batch, 0..batch.len(), min_packed_bytes) })
    }

    /// Takes the subject out of a commit's records, rejects, receipts and schedule. Its deltas and adjustments stay.
    pub fn scrub(&mut self, commit: &mut Commit, effects: Effects<'_>) -> Result<()> {
        let version = commit.header.version;
        let opened = self.open(commit)?;
        let mut rejected = RejectedRecords::new(&commit.rejects);
        let mut replayed = match effects {
            Effects::Replayed(effects) => Some(effects.iter().peekable()),
            Effects::Unknown => None,
        };
        let applied = commit.parts.iter_mut().flat_map(|part| &mut part.groups).map(|group| (group, true));
        let refused = commit.refused_parts.iter_mut().flat_map(|part| &mut part.groups).map(|group| (group, false));
        let mut number = 0;
        for ((stored, is_applied), group) in applied.chain(refused).zip(opened) {
            let mut fates = Vec::with_capacity(group.batch.len());
            for index in 0..group.batch.len() {
                let effect = match &mut replayed {
                    Some(effects) => {
                        effects.next_if(|effect| effect.record == number).map(|effect| effect.displaced.as_ref())
                    }
                    None => (is_applied && group.batch.is(index, Op::Put)).then_some(None),
                };
                fates.push(self.fate(&group, index, effect));
                number += 1;
            }
            rejected.note(&group, fates.iter().map(|fate| matches!(fate, Fate::Erased { .. })));
            let renames_source = |index| {
                let source = group.batch.draft(index).source;
                self.subject.source_name(source) != source
            };
            if fates.iter().any(|fate| *fate != Fate::Kept)
                || group.unreadable_owners.iter().any(|owner| *owner != Owner::Other)
                || (0..group.batch.len()).any(renames_source)
            {
                *stored = self.rewrite(stored, group, &fates).ok_or_else(|| self.table.malformed(version))?;
            }
        }

        for reject in commit.rejects.extract_if(.., |reject| rejected.is_erased(reject, &mut self.subject)) {
            self.rejects.insert(&reject);
        }
        for reject in &mut commit.rejects {
            self.subject.redact(reject);
        }
        for (_, value) in &mut commit.metadata {
            self.rejects.scrub_receipt(value, &self.subject);
        }
        if let Some(lines) = self.table.schedule_changes(commit)? {
            let lines = lines.without_keys(&|key| self.subject.owns_key(key))?;
            let pack = || Packed::new(envelope::encode(&lines), self.table.0.compiled.tuning.min_packed_bytes);
            commit.schedule = (!lines.is_empty()).then(pack);
        }
        commit.header.held_by = commit.header.held_by.as_ref().map(|source| self.subject.source_name(source).into());
        Ok(())
    }

    /// Drops the deltas of the subject's rows.
    pub fn drop_own(&self, deltas: &mut Vec<Delta>) {
        let is_own = |delta: &Delta| delta.before.iter().chain(&delta.after).any(|row| self.subject.owns_key(&row.key));
        deltas.retain(|delta| !is_own(delta));
    }

    /// What a commit did to the rows of other keys, and how many deltas it had in all.
    pub fn results_for_others(&self, commit: &Commit) -> Result<(Results, u64)> {
        let mut deltas = self.table.outcome(commit)?.deltas;
        let count = deltas.len() as u64;
        let booking = commit.adjustments.as_ref().map(|stored| self.table.booking(commit.header.version, stored));
        let mut adjustments = booking.transpose()?.map(|booking| booking.deltas).unwrap_or_default();
        self.drop_own(&mut deltas);
        self.drop_own(&mut adjustments);
        Ok((Results { deltas, adjustments }, count))
    }
}
