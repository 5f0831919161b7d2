//! Every record that named one id, and what became of it.
//!
//! The runs know only of the records that changed an event. So this searches the whole log for the id, and then replays
//! the log as far as the id is named, to have the engine judge each of its records again.

use futures_util::FutureExt;
use retide_core::internal::{Accepted, Op};
use retide_core::{Key, Refusal};

use super::groups::{GroupReader, as_json};
use crate::commit::Commit;
use crate::format::v2::{RecordGroup, Syntax};
use crate::log::Commits;
use crate::spill::{DamagedRuns, as_damage};
use crate::writer::State;
use crate::{Error, Result, Table};

/// A record that named an id.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IdRecord {
    /// The commit that has it.
    pub version: u64,
    /// The file, stream or post that it came in, or `retract`.
    pub input: String,
    /// Its line there.
    pub line: u64,
    /// `put` or `retraction`. `None` if it could not be read.
    pub op: Option<&'static str>,
    /// `applied`, `unchanged`, `stale`, `filtered`, `refused` or `unreadable`.
    pub outcome: &'static str,
    /// Why it was refused or could not be read, as in [`Reject::reason`](crate::Reject::reason).
    pub reason: Option<String>,
    /// The record as a JSON object, or as a JSON string if it could not be read. `None` if [`Table::retract`] made it,
    /// or it was erased.
    pub record: Option<String>,
}

/// The records that named an id, in the order of their arrival, a commit at a time.
pub struct IdHistory {
    table: Table,
    id: String,
    /// What the text of a record with that id has: the value of each of its fields.
    words: Vec<String>,
    /// The last version that has been returned, and the last that names the id.
    given_through: u64,
    last: u64,
    /// `None` until it is needed, and after an error.
    replay: Option<Box<(State, Commits)>>,
}

impl Table {
    /// Every record after the version `after` that named an id, and what became of it. It reads the whole log.
    ///
    /// A record that could not be read has no id, and is included if its text has the id as a whole word.
    /// It fails with `not-kept` if the table stores only the fields that it uses, and with `trimmed` after a trim.
    pub async fn id_history(&self, id: impl Into<Key>, after: u64) -> Result<IdHistory> {
        let id = self.engine_id(&id.into())?;
        self.check_whole_records("the history of an id")?;
        self.check_untrimmed().await?;
        let words = serde_json::from_str(&id).ok().filter(|_| self.has_tuple_ids()).unwrap_or_else(|| vec![id.clone()]);
        let mut history = IdHistory { table: self.clone(), id, words, given_through: 0, last: 0, replay: None };
        let mut commits = self.commits(after, self.version().await?);
        while let Some(commit) = commits.next().await? {
            if history.records_of(&commit)?.is_empty() {
                continue;
            }
            if history.last == 0 {
                history.given_through = commit.header.version - 1;
            }
            history.last = commit.header.version;
        }
        Ok(history)
    }

    /// Fails unless the table keeps its records whole, which `purpose` needs.
    pub(super) fn check_whole_records(&self, purpose: &str) -> Result<()> {
        if self.0.compiled.keeps_whole_records() {
            return Ok(());
        }
        let cause = format!("table {:?} stores only the fields that it uses", self.name());
        Err(Error::new("not-kept", format!("{cause}, and {purpose} needs a table with --store-fields all")))
    }
}

/// Whether `word` is in the text, and is not just a part of a longer word there.
pub(crate) fn has_word(text: &str, word: &str) -> bool {
    let is_inside = |next: char| next.is_alphanumeric() || matches!(next, '_' | '-');
    text.match_indices(word)
        .any(|(at, _)| !text[..at].ends_with(is_inside) && !text[at + word.len()..].starts_with(is_inside))
}

fn judge(record: &mut IdRecord, verdict: Result<Accepted, Refusal>) {
    record.outcome = match verdict {
        Ok(Accepted { applied: 1.., .. }) => "applied",
        Ok(Accepted { stale: 1.., .. }) => "stale",
        Ok(Accepted { filtered: 1.., .. }) => "filtered",
        Ok(_) => "unchanged",
        Err(refusal) => {
            record.reason = Some(refusal.reason().code().into());
            "refused"
        }
    };
}

/// The reason of the reject for a record. Posts that share a commit may have one name, so the text decides among them.
fn reason_for(commit: &Commit, input: &str, line: u64, text: &[u8]) -> Option<String> {
    let likeness =
        |reject: &crate::Reject| (reject.record.as_bytes() == text, reject.input == input && reject.line == line);
    let alike = commit.rejects.iter().filter(|reject| likeness(reject) != (false, false));
    alike.max_by_key(|reject| likeness(reject)).map(|reject| reject.reason.clone())
}

/// The outcome of a record that the engine has yet to judge.
const UNJUDGED: &str = "";

impl IdHistory {
    /// The records of the next commit that has any, or `None` at the end.
    pub async fn next_page(&mut self) -> Result<Option<Vec<IdRecord>>> {
        let mut damaged_runs = DamagedRuns::default();
        while self.given_through < self.last {
            // This future is large and deeply nested, and would otherwise be part of every caller's type.
            match self.replay_next().boxed().await {
                Ok(records) if records.is_empty() => {}
                // The run is damaged, or a writer has merged and deleted it. The next replay does without it.
                Err(error) if damaged_runs.allow_another_try(&error) => {}
                result => return result.map(Some).map_err(as_damage),
            }
        }
        Ok(None)
    }

    /// All that are left.
    pub async fn collect(mut self) -> Result<Vec<IdRecord>> {
        let mut records = Vec::new();
        while let Some(page) = self.next_page().await? {
            records.extend(page);
        }
        Ok(records)
    }

    async fn start_replay(&self) -> Result<Box<(State, Commits)>> {
        let state = State::at_snapshot_through(&self.table, self.given_through).await?;
        let commits = self.table.commits_after(&state.header, self.last);
        Ok(Box::new((state, commits)))
    }

    /// Replays one commit, and returns its records unless they have been returned before.
    async fn replay_next(&mut self) -> Result<Vec<IdRecord>> {
        let mut replay = match self.replay.take() {
            Some(replay) => replay,
            None => self.start_replay().await?,
        };
        let (state, commits) = &mut *replay;
        let commit = commits.next().await?.ok_or_else(|| self.table.rolled_back(self.last))?;
        state.keep_to_budget_in_scratch().await?;
        let verdicts = state.replay_and_judge(&self.table, &commit, &self.id).await?;
        let mut records = Vec::new();
        if commit.header.version > self.given_through {
            records = self.records_of(&commit)?;
            for (record, verdict) in records.iter_mut().filter(|record| record.outcome == UNJUDGED).zip(verdicts) {
                judge(record, verdict);
            }
            self.given_through = commit.header.version;
        }
        state.header = commit.header;
        self.replay = Some(replay);
        Ok(records)
    }

    /// A commit's records that name the id, in the order of their arrival.
    fn records_of(&self, commit: &Commit) -> Result<Vec<IdRecord>> {
        let mut records = Vec::new();
        for parts_before in 0..=commit.parts.len() {
            let refused = commit.refused_parts.iter().filter(|part| part.parts_before == parts_before);
            let refused = refused.flat_map(|part| &part.groups).map(|group| (group, true));
            let applied = commit.parts.get(parts_before).into_iter().flat_map(|part| &part.groups);
            for (group, is_refused) in refused.chain(applied.map(|group| (group, false))) {
                let found = self.records_in(commit, group, is_refused);
                records.extend(found.ok_or_else(|| self.table.malformed(commit.header.version))?);
            }
        }
        Ok(records)
    }

    /// `is_refused` says that the group is of a transaction that was refused. `None` if the group is malformed.
    fn records_in(&self, commit: &Commit, group: &RecordGroup, is_refused: bool) -> Option<Vec<IdRecord>> {
        let version = commit.header.version;
        let mut reader = GroupReader::new(&self.table, group);
        let mut identities = Vec::new();
        let mut ops = Vec::new();
        for index in reader.indexes_naming(&self.id)? {
            let op = reader.batch()?.draft(index).op;
            // A rename retracts the id, and the record after it has the text.
            identities.push(reader.identity(index + usize::from(op == Op::Rename), None)?);
            ops.push(if matches!(op, Op::Remove | Op::Rename) { "retraction" } else { "put" });
        }
        let mut records = Vec::new();
        if !identities.is_empty() {
            let (origin, texts) = reader.texts(&identities)?;
            for (op, (line, text)) in ops.into_iter().zip(texts) {
                // All that an erased record still does is to retract the event that it replaced.
                let op = if text.is_empty() { "retraction" } else { op };
                let is_written = !matches!(origin.syntax, Syntax::Retractions) && !text.is_empty();
                records.push(IdRecord {
                    version,
                    input: origin.input.clone(),
                    line,
                    op: Some(op),
                    outcome: if is_refused { "refused" } else { UNJUDGED },
                    reason: is_refused
                        .then(|| reason_for(commit, &origin.input, line, &text).unwrap_or("atomic".into())),
                    record: if is_written { Some(as_json(&text, &origin)?) } else { None },
                });
            }
        }
        if !commit.rejects.is_empty() {
            let (origin, texts) = reader.unreadable_texts()?;
            for (line, bytes) in texts {
                let text = String::from_utf8_lossy(&bytes);
                if self.words.iter().all(|word| has_word(&text, word)) {
                    records.push(IdRecord {
                        version,
                        input: origin.input.clone(),
                        line,
                        op: None,
                        outcome: "unreadable",
                        reason: reason_for(commit, &origin.input, line, &bytes),
                        record: Some(crate::json::to_string(&text)),
                    });
                }
            }
            records.sort_by_key(|record| record.line);
        }
        Some(records)
    }
}
