//! Makes a commit of the target out of a commit of the source.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use retide_core::{Reason, Time};
use retide_formats::internal::{Parsed, missing_field};
use retide_pipeline::internal::Plan;

use super::Role;
use crate::commit::{Commit, MetadataKey};
use crate::decimal_marks::{DecimalCommas, marks_key};
use crate::format::v2::lineage::{PARENT_POSITION, ParentPosition};
use crate::format::v2::{RecordGroup, positions};
use crate::writer::{GroupEncoder, Replayed, Submission};
use crate::{Error, InputOptions, Reject, Result, Table};

/// The reasons of the rejects that say what a source has lost. They stand for no stored record.
const LOSSES: [&str; 4] = ["cut-short", "rotated", "trimmed", "truncated"];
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
        let mut replayed =
            Replayed { committed_at, latest: self.latest(commit), submissions, advance: self.advance(commit)? };

        match self.role {
            Role::Child => {
                let position = ParentPosition { uid: self.source.0.compiled.definition.uid, version, committed_at };
                replayed.submissions[0].metadata.push((PARENT_POSITION, positions::encode(&(), &position)));
            }
            // What belongs to the table itself, and not to its stream of records, goes to a successor alone.
            Role::Successor => {
                replayed.submissions[0].metadata = self.carried_metadata(&commit.metadata, version)?;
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

    /// Takes a value for each of the source's inputs, and gives each of the target's that of the same field.
    pub(super) fn by_target_input<T: Copy>(&self, values: &[Option<T>]) -> Vec<Option<T>> {
        let (old, new) = (&self.source.0.compiled.plan.layout.inputs, &self.target.0.compiled.plan.layout.inputs);
        let value_of =
            |field: &str| old.iter().zip(values).find_map(|(old, value)| value.filter(|_| old.field == field));
        new.iter().map(|input| value_of(&input.field)).collect()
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

    /// What the commits so far give cause to tell the user.
    pub(super) fn warnings(&self) -> Vec<String> {
        let wanted = &self.target.0.compiled.plan.spec.wanted;
        let mut warnings = Vec::new();
        for (slot, is_seen) in self.seen_fields.lock().iter().enumerate() {
            // A record with no op is a put, so no record need have that field.
            if !is_seen && wanted.op != Some(slot) {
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

#[cfg(test)]
mod tests {
    use retide_core::internal::{Draft, Op};
    use retide_formats::internal::{Input, Parsed, StoredTexts};
    use retide_pipeline::internal::ParsedChunk;

    use crate::format::v2::{Origin, Syntax};
    use crate::writer::{GroupEncoder, RecordSlice, Request, Submission};
    use crate::{InputOptions, Job, Post, Rebuild, Result, Store, Table};

    /// Logs a retraction of some events.
    async fn retract(table: &Table, ids: &[&str]) -> Result<()> {
        let mut parsed = Parsed::new(&table.0.compiled.plan.layout);
        let mut texts = StoredTexts::default();
        for (line, id) in (1..).zip(ids) {
            parsed.batch.push(Draft { op: Op::Remove, time: 0, key: "", id, revision: None, source: "" });
            texts.push_with(|out| {
                out.extend(id.as_bytes());
                Some(line)
            });
        }
        let (raw, places) = texts.into_chunk(Input::unparsed("retract"));
        parsed.places = places.places;
        let origin = Origin { syntax: Syntax::Retractions, ..Origin::new("retract", raw.shape(), "") };
        let slice = RecordSlice::new(ParsedChunk { raw, parsed, lines_before: 0 });
        let mut submission = Submission::default();
        submission.is_atomic = true;
        submission.slices.push(GroupEncoder::new(table, &InputOptions::default()).encode_from(slice, Some(origin)));
        table.commit(&Request { submissions: &[submission], ..Request::default() }).await.map(drop)
    }

    #[tokio::test]
    async fn retractions_reach_children_and_rebuilds_that_have_the_same_ids() -> Result<()> {
        let job = |id: &str, filter: &[&str], parent: Option<&str>| -> Job {
            let flags = serde_json::json!({
                "time": "t", "tumbling": "10", "id": id, "revision": "t", "where": filter, "from_table": parent,
            });
            serde_json::from_value(flags).unwrap()
        };
        let counts = async |table: Table| -> Result<_> {
            assert_eq!(table.verify().await?.fault, None);
            let status = table.status().await?;
            Ok((status.live_events, status.summary.refused()))
        };
        let store = Store::open("memory:").await?;
        let parent = Table::create(&store, "t", &job("id", &[], None)).await?;
        parent.post(Post::new("id,t,k\nfirst,1,a\nsecond,2,b\nthird,3,a\n")).await?;
        retract(&parent, &["first", "second"]).await?;

        let child = Table::create(&store, "child", &job("id", &["k=a"], Some("t"))).await?;
        assert_eq!(counts(child).await?, (1, 0));
        let grandchild = Table::create(&store, "grandchild", &job("id", &[], Some("child"))).await?;
        assert_eq!(counts(grandchild).await?, (1, 0));
        assert_eq!(counts(Table::create(&store, "other", &job("k", &[], Some("t"))).await?).await?, (2, 2));
        let refused = parent.rebuild(Rebuild::new().job(job("k", &[], None)), "old").await;
        assert_eq!(refused.err().map(|error| error.code()), Some("missing-id"));
        assert_eq!(counts(parent.rebuild(Rebuild::new().job(job("id", &["k=a"], None)), "old").await?).await?, (1, 0));
        Ok(())
    }
}
