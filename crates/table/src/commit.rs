//! One entry of a table's log. Fields are stored by position, so a change to them is a new format.

use retide_core::internal::{decode_deltas, decode_rows};
use retide_core::{Delta, Outcome, Phase, RowId, Time};
use serde::{Deserialize, Deserializer, Serialize};
use serde_bytes::ByteBuf;

use crate::Summary;
use crate::definition::Definition;

/// The digest of an idempotency key, or of a source's identity.
pub(crate) type NoteKey = [u8; 16];

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Commit {
    pub standing: Standing,
    /// Only in the first.
    pub definition: Option<Definition>,
    /// Records after this time were refused as being in the future.
    pub latest: Time,
    pub parts: Vec<Part>,
    /// After the parts.
    pub advance: Option<Time>,
    /// Receipts and positions.
    pub notes: Vec<(NoteKey, ByteBuf)>,
    pub rejects: Vec<Reject>,
    pub deltas: ByteBuf,
    /// The writer decides, so that every other that passes here stores the very same blocks.
    pub is_checkpoint: bool,
}

/// Records that arrived together.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Part {
    pub is_atomic: bool,
    pub runs: Vec<ByteBuf>,
}

/// The table as of a commit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Standing {
    #[serde(deserialize_with = "count")]
    pub version: u64,
    /// In microseconds, by the writer's clock. It never decreases.
    pub committed_at: Time,
    pub watermark: Option<Time>,
    pub held_by: Option<String>,
    /// When records last came, and the watermark that they left.
    pub heard: Option<(Time, Time)>,
    pub counts: Counts,
    #[serde(deserialize_with = "count")]
    pub live_events: u64,
    #[serde(deserialize_with = "count")]
    pub live_rows: u64,
    #[serde(deserialize_with = "count")]
    pub final_rows: u64,
    /// The length of the longest final row, which bounds a search by time.
    pub longest: u64,
    /// What replaying all commits would cost, in records and deltas.
    #[serde(deserialize_with = "count")]
    pub work: u64,
}

/// Those of a [`Summary`], in its order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Counts(#[serde(deserialize_with = "counts")] [u64; 7]);

/// Far beyond any real count, and low enough that sums of a few cannot overflow.
const MAX_COUNT: u64 = 1 << 60;

fn counts<'de, D: Deserializer<'de>, T: Deserialize<'de> + AsRef<[u64]>>(stored: D) -> Result<T, D::Error> {
    let is_sane = |counts: &T| counts.as_ref().iter().all(|count| *count < MAX_COUNT);
    Some(T::deserialize(stored)?).filter(is_sane).ok_or_else(|| serde::de::Error::custom("a count is wild"))
}

fn count<'de, D: Deserializer<'de>>(stored: D) -> Result<u64, D::Error> {
    counts(stored).map(|[count]: [u64; 1]| count)
}

impl Counts {
    pub fn add(&mut self, more: &Summary) {
        let more = [more.applied, more.unchanged, more.stale, more.filtered, more.late, more.future, more.invalid];
        self.0.iter_mut().zip(more).for_each(|(count, more)| *count += more);
    }

    pub fn summary(self) -> Summary {
        let mut it = Summary::default();
        [it.applied, it.unchanged, it.stale, it.filtered, it.late, it.future, it.invalid] = self.0;
        it
    }
}

/// A record that was refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Reject {
    /// The commit that refused it.
    pub version: u64,
    /// The file, stream or post that it came in.
    pub input: String,
    /// Its line there, or 0.
    pub line: u64,
    /// A stable code, such as `final` or `bad-time`.
    pub reason: String,
    /// The cause.
    pub message: String,
    /// As it was written.
    pub record: String,
    /// A row with no values.
    pub(crate) row: ByteBuf,
}

impl Reject {
    /// The final row that it would have touched.
    pub fn row(&self) -> Option<RowId> {
        Some(decode_rows(&self.row)?.first()?.id())
    }
}

impl std::fmt::Display for Reject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let line = if self.line > 0 { format!(":{}", self.line) } else { String::new() };
        write!(f, "{}{line}: {} ({})", self.input, self.message, self.reason)
    }
}

impl Standing {
    pub fn count_rows(&mut self, deltas: &[Delta]) {
        for Delta { before, after } in deltas {
            self.live_rows = self.live_rows.saturating_sub(before.is_some().into());
            match after {
                Some(row) if row.phase == Phase::Final => {
                    (self.final_rows, self.longest) =
                        (self.final_rows + 1, self.longest.max(row.end.abs_diff(row.start)));
                }
                _ => self.live_rows += u64::from(after.is_some()),
            }
        }
    }
}

impl Commit {
    /// `None` if its deltas are malformed.
    pub fn outcome(&self) -> Option<Outcome> {
        Some(Outcome::new(self.standing.version, self.standing.watermark, decode_deltas(&self.deltas)?))
    }
}
