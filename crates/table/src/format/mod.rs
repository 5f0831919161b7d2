//! How a table is stored. `docs/storage.md` describes the same in prose.
//!
//! The types in [`v1`] are frozen, and the rest of the crate works with live types that are free to change. This module
//! converts between the two. A new format gets a module beside `v1`, and its own conversions here.

pub(crate) mod envelope;
pub(crate) mod v1;

use envelope::{Fault, Kind};
use serde_bytes::{ByteBuf, Bytes};

use crate::commit::{Activity, Commit, CommitHeader, Part};
use crate::{Reject, Summary};

/// A commit as an entry of the log. Only a table's first entry has a `definition`.
pub(crate) fn encode_commit(commit: &Commit, definition: Option<v1::Definition>) -> Vec<u8> {
    let parts = commit.parts.iter().map(|part| v1::Part {
        is_atomic: part.is_atomic,
        runs: part.runs.iter().map(|run| Bytes::new(run)).collect(),
    });
    let entry = v1::Entry {
        header: (&commit.header).into(),
        definition,
        latest: commit.latest,
        parts: parts.collect(),
        advance: commit.advance,
        metadata: commit.metadata.iter().map(|(key, value)| (*key, Bytes::new(value))).collect(),
        rejects: commit.rejects.iter().map(Into::into).collect(),
        deltas: Bytes::new(&commit.deltas),
        is_checkpoint: commit.is_checkpoint,
    };
    envelope::seal(Kind::Commit, &entry)
}

/// The commit in the entry that the log holds as `version`, and the definition if the entry has one.
pub(crate) fn decode_commit(version: u64, bytes: &[u8]) -> Result<(Commit, Option<v1::Definition>), Fault> {
    let entry: v1::Entry<'_> = envelope::open(Kind::Commit, bytes)?;
    if entry.header.version != version {
        return Err(Fault::Damaged);
    }
    let parts = entry
        .parts
        .iter()
        .map(|part| Part { is_atomic: part.is_atomic, runs: part.runs.iter().map(|run| run.to_vec()).collect() });
    let commit = Commit {
        header: entry.header.into(),
        latest: entry.latest,
        parts: parts.collect(),
        advance: entry.advance,
        metadata: entry.metadata.iter().map(|(key, value)| (*key, value.to_vec())).collect(),
        rejects: entry.rejects.into_iter().map(Into::into).collect(),
        deltas: entry.deltas.to_vec(),
        is_checkpoint: entry.is_checkpoint,
    };
    Ok((commit, entry.definition))
}

impl From<&CommitHeader> for v1::Header {
    fn from(header: &CommitHeader) -> Self {
        Self {
            version: header.version,
            committed_at: header.committed_at,
            watermark: header.watermark,
            held_by: header.held_by.clone(),
            last_activity: header.last_activity.map(|activity| (activity.at, activity.watermark)),
            counts: header.summary.into(),
            live_events: header.live_events,
            live_rows: header.live_rows,
            final_rows: header.final_rows,
            longest_final_row: header.longest_final_row,
            work: header.work,
        }
    }
}

impl From<v1::Header> for CommitHeader {
    fn from(stored: v1::Header) -> Self {
        Self {
            version: stored.version,
            committed_at: stored.committed_at,
            watermark: stored.watermark,
            held_by: stored.held_by,
            last_activity: stored.last_activity.map(|(at, watermark)| Activity { at, watermark }),
            summary: stored.counts.summary(),
            live_events: stored.live_events,
            live_rows: stored.live_rows,
            final_rows: stored.final_rows,
            longest_final_row: stored.longest_final_row,
            work: stored.work,
        }
    }
}

impl From<Summary> for v1::Counts {
    fn from(summary: Summary) -> Self {
        let Summary { applied, unchanged, stale, filtered, late, future, invalid, .. } = summary;
        Self { applied, unchanged, stale, filtered, late, future, invalid }
    }
}

impl v1::Counts {
    pub fn summary(self) -> Summary {
        let mut summary = Summary::default();
        summary.applied = self.applied;
        summary.unchanged = self.unchanged;
        summary.stale = self.stale;
        summary.filtered = self.filtered;
        summary.late = self.late;
        summary.future = self.future;
        summary.invalid = self.invalid;
        summary
    }
}

impl From<&Reject> for v1::Reject {
    fn from(reject: &Reject) -> Self {
        let Reject { version, input, line, reason, message, record, row } = reject.clone();
        Self { version, input, line, reason, message, record, row: ByteBuf::from(row) }
    }
}

impl From<v1::Reject> for Reject {
    fn from(stored: v1::Reject) -> Self {
        let v1::Reject { version, input, line, reason, message, record, row } = stored;
        Self { version, input, line, reason, message, record, row: row.into_vec() }
    }
}
