//! Gathers what an engine spills, and writes it as one run.

use std::ops::Range;

use retide_core::internal::{IdDigest, SpillSink, SpilledTombstone};
use retide_core::{Decimal, Key, Time, Value};

use super::run_writer::RunWriter;
use super::store::RunStore;
use crate::format::v1::keys::sortable;
use crate::format::v2::runs::{
    ABSENT, Bound, RunId, RunInfo, encode_content, encode_event_key, encode_live_id, encode_tombstone, event_bound,
};
use crate::{Result, random};

/// How many ids' values are fetched into the processor's cache at a time.
const FETCHED_IDS: usize = 64;

struct BufferedId {
    digest: u128,
    /// Where its value is in the buffer's bytes. It is empty for an absent id.
    value: Range<usize>,
}

struct BufferedEvent {
    sortable_time: u64,
    content: Range<usize>,
}

/// Consecutive events of one key, all with one weight.
struct Group {
    hash: [u64; 2],
    weight: i64,
    events: Range<usize>,
}

#[derive(Default)]
pub(super) struct SpillBuffer {
    bytes: Vec<u8>,
    ids: Vec<BufferedId>,
    events: Vec<BufferedEvent>,
    groups: Vec<Group>,
    /// The key of the last group, if the engine made that group.
    key: Option<Key>,
}

impl SpillSink for SpillBuffer {
    fn event(
        &mut self,
        digest: IdDigest,
        revision: Option<Decimal>,
        key: &Key,
        time: Time,
        values: &[Value],
        id: &str,
    ) {
        let start = self.bytes.len();
        encode_live_id(revision, key, time, &mut self.bytes);
        let content_start = self.bytes.len();
        encode_content(id, values, &mut self.bytes);
        self.ids.push(BufferedId { digest: u128::from_be_bytes(digest), value: start..self.bytes.len() });
        if self.key.as_ref() != Some(key) {
            self.begin_group(event_bound(key, time), 1);
            self.key = Some(key.clone());
        }
        self.push_event(sortable(time), content_start);
    }

    fn tombstone(&mut self, digest: IdDigest, revision: Option<Decimal>, tombstone: SpilledTombstone) {
        let start = self.bytes.len();
        encode_tombstone(revision, tombstone, &mut self.bytes);
        self.ids.push(BufferedId { digest: u128::from_be_bytes(digest), value: start..self.bytes.len() });
    }
}

impl SpillBuffer {
    fn begin_group(&mut self, [high, low, _]: Bound, weight: i64) {
        self.groups.push(Group { hash: [high, low], weight, events: self.events.len()..self.events.len() });
        self.key = None;
    }

    /// Adds an event to the last group. Its content is the buffer's bytes from `content_start` on.
    fn push_event(&mut self, sortable_time: u64, content_start: usize) {
        self.events.push(BufferedEvent { sortable_time, content: content_start..self.bytes.len() });
        if let Some(group) = self.groups.last_mut() {
            group.events.end = self.events.len();
        }
    }

    /// Records that an id stands for nothing, unless the engine has spilled it.
    pub fn add_absent(&mut self, digest: u128) {
        self.ids.push(BufferedId { digest, value: 0..0 });
    }

    /// Records that `count` equal events have been taken back from older runs.
    pub fn take_back(&mut self, bound: Bound, content: &[u8], count: i64) {
        self.begin_group(bound, -count);
        let start = self.bytes.len();
        self.bytes.extend_from_slice(content);
        self.push_event(bound[2], start);
    }

    pub fn len(&self) -> usize {
        self.ids.len() + self.events.len()
    }

    pub fn sort(&mut self) {
        // Of two entries for one id, the absent one comes second.
        self.ids.sort_unstable_by(|a, b| a.digest.cmp(&b.digest).then(b.value.end.cmp(&a.value.end)));
        self.ids.dedup_by_key(|id| id.digest);
        self.groups.sort_unstable_by_key(|group| group.hash);
    }

    /// Writes the run, once it is sorted.
    pub async fn write(self, store: &RunStore, created: u64) -> Result<RunInfo> {
        let mut writer = RunWriter::new(store, RunId { created, random: random() }, self.ids.len() as u64);
        for ids in self.ids.chunks(FETCHED_IDS) {
            // Sorting has scattered the values. A short loop that touches each lets the processor fetch them together.
            let ends = ids.iter().map(|id| [id.value.start, id.value.end].map(|at| self.bytes.get(at).copied()));
            std::hint::black_box(ends.flatten().flatten().fold(0, u8::wrapping_add));
            for BufferedId { digest, value } in ids {
                writer.add_id(*digest, if value.is_empty() { ABSENT } else { &self.bytes[value.clone()] });
            }
            if writer.is_full() {
                writer.flush().await?;
            }
        }
        let mut events = Vec::new();
        let mut key = Vec::new();
        for groups in self.groups.chunk_by(|a, b| a.hash == b.hash) {
            events.clear();
            for group in groups {
                for event in &self.events[group.events.clone()] {
                    events.push((event.sortable_time, &self.bytes[event.content.clone()], group.weight));
                }
            }
            // They are nearly in order already, which the stable sort makes use of.
            events.sort();
            let [high, low] = groups[0].hash;
            for equal in events.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
                let (sortable_time, content, _) = equal[0];
                key.clear();
                encode_event_key([high, low, sortable_time], content, &mut key);
                writer.add_event(&key, equal.iter().map(|(.., weight)| weight).sum());
                if writer.is_full() {
                    writer.flush().await?;
                }
            }
        }
        writer.finish().await
    }
}
