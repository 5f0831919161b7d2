//! A commit: one version of a table, and one entry of its log.

use retide_core::{Delta, Outcome, Phase, Row, Time};

use crate::format::v2::adjustments::StoredAdjustments;
use crate::format::v2::lineage::SEAL;
use crate::format::v2::{Packed, RecordGroup, decode_deltas, encode_delta};
use crate::log::{Bookmark, Digest};
use crate::{Reject, Summary};

/// Names a piece of metadata. It is the digest of an idempotency key, or of a source's identity.
pub(crate) type MetadataKey = [u8; 16];

/// A piece of metadata, which is a post's receipt or a source's position, with the version that wrote it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Metadata {
    pub version: u64,
    pub value: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Commit {
    pub header: CommitHeader,
    /// The digest of the entry before. `None` for the first entry, and for one of format 1.
    pub previous: Option<Digest>,
    /// Records after this time were refused as being in the future. It is stored so that a replay refuses the same.
    pub latest: Time,
    pub parts: Vec<Part>,
    /// The transactions that were refused, if the table keeps records whole. They are never replayed.
    pub refused_parts: Vec<RefusedPart>,
    /// The lines that it added to the schedule, encoded. A commit that has some has no records.
    pub schedule: Option<Packed>,
    /// Where the watermark was moved to, after the parts.
    pub advance: Option<Time>,
    /// The receipts of its posts, and the positions of its sources.
    pub metadata: Vec<(MetadataKey, Vec<u8>)>,
    pub rejects: Vec<Reject>,
    /// Its net deltas, encoded.
    pub deltas: Packed,
    /// What it did to the events of final rows, if anything.
    pub adjustments: Option<StoredAdjustments>,
    /// Whether a checkpoint is taken at this version. The writer decides, so that every other writer that reaches the
    /// version stores the very same blocks.
    pub is_checkpoint: bool,
    /// The id of the snapshot of the engine that was stored for this version, before the entry was appended.
    pub snapshot: Option<u64>,
}

/// Records that arrived together.
pub(crate) struct Part {
    /// Whether they are one transaction.
    pub is_atomic: bool,
    /// The records, as encoded groups.
    pub groups: Vec<RecordGroup>,
}

/// The records of a transaction that was refused.
pub(crate) struct RefusedPart {
    /// How many of the commit's parts arrived before it.
    pub parts_before: usize,
    pub groups: Vec<RecordGroup>,
}

/// The table's totals as of a commit.
#[derive(Clone, Default)]
pub(crate) struct CommitHeader {
    pub version: u64,
    /// The store's clock, in microseconds. It decreases only after a commit that was dated in the future.
    pub committed_at: Time,
    pub watermark: Option<Time>,
    /// The source that holds the watermark back.
    pub held_by: Option<String>,
    /// The last commit that had records and left a watermark. `--quiet-after` measures silence from it.
    pub last_activity: Option<Activity>,
    /// What became of all the records so far.
    pub summary: Summary,
    pub live_events: u64,
    pub live_rows: u64,
    pub final_rows: u64,
    /// The length of the longest final row, which bounds a search by time.
    pub longest_final_row: u64,
    /// What replaying all commits would cost, in records and deltas.
    pub work: u64,
    /// The digest of the commit's entry. `None` until it is sealed, and in an image that was stored without one.
    pub digest: Option<Digest>,
    /// The size of that entry. It is 0 unless the entry itself was written or read.
    pub entry_bytes: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Activity {
    /// The wall clock then.
    pub at: Time,
    pub watermark: Time,
}

impl CommitHeader {
    pub fn bookmark(&self) -> Bookmark {
        Bookmark { version: self.version, digest: self.digest }
    }

    /// Updates the counts of rows for one of a commit's deltas.
    fn count_delta(&mut self, before: Option<&Row>, after: Option<&Row>) {
        if before.is_some() {
            self.live_rows = self.live_rows.saturating_sub(1);
        }
        match after {
            Some(row) if row.phase == Phase::Final => {
                self.final_rows += 1;
                self.longest_final_row = self.longest_final_row.max(row.end.abs_diff(row.start));
            }
            Some(_) => self.live_rows += 1,
            None => {}
        }
        self.work += 1;
    }
}

/// Encodes a commit's net deltas as the engine finds them, since a list of them would be many times as large.
#[derive(Default)]
pub(crate) struct DeltaWriter {
    deletes: Vec<u8>,
    upserts: Vec<u8>,
    final_rows: Vec<Row>,
}

impl DeltaWriter {
    /// Adds a delta, and counts it in the commit's header.
    pub fn add(&mut self, before: Option<&Row>, after: Option<&Row>, header: &mut CommitHeader) {
        header.count_delta(before, after);
        encode_delta(before, after, if after.is_some() { &mut self.upserts } else { &mut self.deletes });
        if let Some(row) = after.filter(|row| row.phase == Phase::Final) {
            self.final_rows.push(row.clone());
        }
    }

    /// The encoded deltas, with the deletes first, and the rows that they made final, sorted by key and start.
    pub fn finish(mut self) -> (Vec<u8>, Vec<Row>) {
        self.upserts.splice(..0, self.deletes);
        (self.upserts, self.final_rows)
    }
}

impl Commit {
    /// Its version of the changelog. `None` if its deltas are malformed.
    pub fn outcome(&self) -> Option<Outcome> {
        Some(Outcome::new(self.header.version, self.header.watermark, decode_deltas(&self.deltas.unpack()?)?))
    }

    /// The last value that it stores under a key.
    pub fn metadata_under(&self, key: &MetadataKey) -> Option<&[u8]> {
        self.metadata.iter().rfind(|(own, _)| own == key).map(|(_, value)| &value[..])
    }

    /// Whether it ends the log of a table that was rebuilt.
    pub fn is_seal(&self) -> bool {
        self.metadata_under(&SEAL).is_some()
    }

    /// Its groups in the order of their numbers, which puts those of refused transactions last.
    pub fn all_groups(&self) -> impl Iterator<Item = &RecordGroup> {
        let refused = self.refused_parts.iter().flat_map(|part| &part.groups);
        self.parts.iter().flat_map(|part| &part.groups).chain(refused)
    }
}

/// The order in which rows become final, which is also that of `retide window`.
pub(crate) fn by_end(a: &Row, b: &Row) -> std::cmp::Ordering {
    (a.end, &a.key, a.start).cmp(&(b.end, &b.key, b.start))
}

/// The rows that a commit's net deltas made final, sorted [`by_end`].
pub(crate) fn final_rows(deltas: &[Delta]) -> Vec<&Row> {
    let after_images = deltas.iter().filter_map(|delta| delta.after.as_ref());
    sorted_by_end(after_images.filter(|row| row.phase == Phase::Final))
}

/// Sorts rows [`by_end`]. They must come sorted by key and start.
pub(crate) fn sorted_by_end<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<&'a Row> {
    let mut rows: Vec<&Row> = rows.into_iter().collect();
    // They are sorted by key and start already, and this sort is stable.
    rows.sort_by_key(|row| row.end);
    rows
}
