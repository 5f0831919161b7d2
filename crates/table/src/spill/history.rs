//! Gathers the changes to each key's events, until they are written to a run.
//!
//! The history has two uses. A slice is rebuilt from the events that were added and not removed. And a row is explained
//! by replaying its changes, which reads nothing of other keys.

use std::ops::{Range, RangeInclusive};

use retide_core::internal::{AppliedRecord, Batch, Op, TableEngine};
use retide_core::{Time, Value};

use super::hash_sort::sort_by_hash;
use super::key_history::Scope;
use super::run_writer::RunWriter;
use super::settle::{Retention, Settler};
use crate::Result;
use crate::format::v2::history::{
    ChangeHead, ChangeKind, EventId, encode_change, encode_key, event_bound, watermark_bound,
};
use crate::format::v2::runs::Bound;

/// How many changes are fetched into the processor's cache at a time.
const FETCHED_CHANGES: usize = 64;

#[derive(Clone)]
struct BufferedChange {
    bound: Bound,
    /// Where the rest of its key is in the buffer's bytes.
    rest: Range<usize>,
}

#[derive(Default)]
pub(crate) struct HistoryBuffer {
    bytes: Vec<u8>,
    changes: Vec<BufferedChange>,
    /// For each spill, where the changes since the one before are. Those are sorted by their bounds.
    spills: Vec<Range<usize>>,
    /// If the table began in format 1, the history is whole only from this event time on.
    pub(super) whole_from: Option<Time>,
    /// The commit under way, and how many of its records have been processed.
    version: u64,
    records_before: u64,
}

impl HistoryBuffer {
    /// Begins with the events of an engine that comes from a snapshot of format 1, which has no history.
    pub fn inherit(&mut self, engine: &TableEngine) {
        let mut record = 0;
        engine.each_event(|key, event| {
            let head =
                ChangeHead { version: 0, record, kind: ChangeKind::Added, lead: None, id: EventId::of(&event.id) };
            self.push(event_bound(key.encoded_bytes(), event.time), &head, &event.values);
            record += 1;
        });
        self.whole_from = Some(engine.highest_time().saturating_add(1));
    }

    pub(super) fn begin_commit(&mut self, version: u64) {
        self.version = version;
        self.records_before = 0;
    }

    /// Adds the changes that a record made. It is one of some `records` of a batch, which may be a transaction.
    #[inline]
    pub(super) fn add(&mut self, applied: &AppliedRecord, batch: &Batch, records: &Range<usize>, is_transaction: bool) {
        let AppliedRecord { index, watermark, .. } = *applied;
        let (version, first_record) = (self.version, self.records_before);
        let in_transaction = |is_added| is_transaction.then_some(ChangeKind::InTransaction { is_added, first_record });
        // A rename and the record after it act as one.
        let acting = if batch.is(index, Op::Rename) && !is_transaction { index + 1 } else { index };
        let head = |kind, time: Time| ChangeHead {
            version,
            record: first_record + (acting - records.start) as u64,
            kind,
            lead: (watermark != Time::MIN).then(|| time.wrapping_sub(watermark)),
            id: EventId::of(batch.id(index)),
        };
        if let Some((key, event)) = applied.displaced.as_deref() {
            let kind = in_transaction(false).unwrap_or(ChangeKind::Removed {
                new_time: batch.time(acting).filter(|_| batch.is(acting, Op::Put)),
                new_id: (acting != index).then(|| batch.id(acting)),
            });
            self.push(event_bound(key.encoded_bytes(), event.time), &head(kind, event.time), &event.values);
        }
        if let Some(time) = batch.time(index).filter(|_| batch.is(index, Op::Put)) {
            let head = head(in_transaction(true).unwrap_or(ChangeKind::Added), time);
            self.push(event_bound(batch.encoded_key(index), time), &head, batch.values(index));
        }
    }

    /// The number, among those of the commit, of the record that is `nth` of those that are being processed.
    pub(super) fn number_of(&self, nth: usize) -> u64 {
        self.records_before + nth as u64
    }

    /// Moves past some records of the commit, once their changes have been added.
    pub fn count_records(&mut self, records: usize) {
        self.records_before += records as u64;
    }

    /// Records that the commit has raised the watermark to this time.
    pub fn add_watermark(&mut self, watermark: Time) {
        let (version, kind) = (self.version, ChangeKind::Watermark);
        let head = ChangeHead { version, record: 0, kind, lead: None, id: EventId::Text("") };
        self.push(watermark_bound(watermark), &head, &[]);
    }

    #[inline]
    fn push(&mut self, bound: Bound, head: &ChangeHead<'_>, values: &[Value]) {
        let start = self.bytes.len();
        encode_change(head, values, &mut self.bytes);
        self.changes.push(BufferedChange { bound, rest: start..self.bytes.len() });
    }

    /// Empties it, and keeps its memory.
    pub(super) fn clear(&mut self) {
        self.bytes.clear();
        self.changes.clear();
        self.spills.clear();
        self.whole_from = None;
    }

    pub(super) fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.whole_from.is_none()
    }

    /// About how much memory it takes. Merging its spills needs room for half its changes again.
    pub(super) fn memory(&self) -> u64 {
        (self.bytes.len() + size_of_val(self.changes.as_slice()) / 2 * 3) as u64
    }

    fn spilled_changes(&self) -> usize {
        self.spills.last().map_or(0, |spill| spill.end)
    }

    /// Records that the engine has spilled all the events that the changes so far have left.
    pub(super) fn end_spill(&mut self) {
        let start = self.spilled_changes();
        sort_by_hash(&mut self.changes[start..], |change| change.bound[0], |a, b| a.bound.cmp(&b.bound));
        self.spills.push(start..self.changes.len());
    }

    /// The sorted keys of the entries within some bounds.
    pub(super) fn keys_within(&self, bounds: RangeInclusive<Bound>, scope: Scope) -> Vec<Vec<u8>> {
        let spilled = self.spills.iter().flat_map(|spill| {
            let changes = &self.changes[spill.clone()];
            let first = changes.partition_point(|change| change.bound < *bounds.start());
            changes[first..].iter().take_while(|change| change.bound <= *bounds.end())
        });
        let unspilled = if scope == Scope::Everything { &self.changes[self.spilled_changes()..] } else { &[] };
        let within = spilled.chain(unspilled.iter().filter(|change| bounds.contains(&change.bound)));
        let key_of = |change: &BufferedChange| {
            let mut key = Vec::new();
            encode_key(change.bound, &self.bytes[change.rest.clone()], &mut key);
            key
        };
        let mut keys: Vec<_> = within.map(key_of).collect();
        keys.sort();
        keys
    }

    /// Merges its spills into one list, in the order of their keys.
    pub(super) fn sort(&mut self) {
        self.changes.sort_by_key(|change| change.bound[0]);
        let rest = |change: &BufferedChange| &self.bytes[change.rest.clone()];
        for same_start in self.changes.chunk_by_mut(|a, b| a.bound[0] == b.bound[0]) {
            same_start.sort_by(|a, b| a.bound.cmp(&b.bound).then_with(|| rest(a).cmp(rest(b))));
        }
    }

    /// Writes the changes, once they are sorted.
    pub(super) async fn write(&self, retention: Retention, writer: &mut RunWriter<'_>) -> Result<()> {
        let mut settler = Settler::new(retention);
        for changes in self.changes.chunks(FETCHED_CHANGES) {
            self.write_some(changes, &mut settler, writer);
            if writer.is_full() {
                writer.flush().await?;
            }
        }
        settler.finish_event(writer);
        Ok(())
    }

    fn write_some(&self, changes: &[BufferedChange], settler: &mut Settler, writer: &mut RunWriter<'_>) {
        super::fetch(&self.bytes, changes.iter().map(|change| change.rest.clone()));
        let mut key = Vec::new();
        for change in changes {
            key.clear();
            encode_key(change.bound, &self.bytes[change.rest.clone()], &mut key);
            settler.add(&key, false, writer);
        }
    }
}
