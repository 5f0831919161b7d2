//! Decides which section of a run each change goes to, if any.
//!
//! A change is **settled** once no slice can be rebuilt from it: it has been undone, or its event is in final rows
//! only. Settled changes are kept apart. So rebuilding a slice reads only its live events, however often they were
//! amended.

use std::ops::Range;

use retide_core::Time;

use super::LogSpan;
use super::run_writer::RunWriter;
use crate::format::v2::history::{Change, event_prefix, is_watermark, time_of};
use crate::format::v2::runs::{Section, bound_of};

/// What a new run may do without.
#[derive(Clone, Copy)]
pub(super) struct Retention {
    /// Whether the table ever rebuilds slices or loads samples. It does not if it spills neither events nor samples.
    pub rebuilds_slices: bool,
    /// No event before this time is live.
    pub sealed_before: Time,
    /// Whether no run comes before the new one.
    pub is_oldest: bool,
    pub log: LogSpan,
}

struct HeldChange {
    key: Range<usize>,
    is_settled: bool,
}

/// Takes changes in the order of their keys, and writes each to its section.
pub(super) struct Settler {
    retention: Retention,
    /// The changes to the one event that it is at. Their keys all start with the same `prefix_length` bytes.
    held: Vec<HeldChange>,
    keys: Vec<u8>,
    prefix_length: usize,
}

impl Settler {
    pub fn new(retention: Retention) -> Self {
        Self { retention, held: Vec::new(), keys: Vec::new(), prefix_length: 0 }
    }

    pub fn add(&mut self, key: &[u8], is_settled: bool, writer: &mut RunWriter<'_>) {
        if !self.held.is_empty() && !key.starts_with(&self.keys[..self.prefix_length]) {
            self.finish_event(writer);
        }
        if self.held.is_empty() {
            let Some(prefix) = event_prefix(key) else {
                // With no id, nothing shows which other change undoes it.
                return self.write(key, is_settled, writer);
            };
            self.prefix_length = prefix.len();
        }
        self.held.push(HeldChange { key: self.keys.len()..self.keys.len() + key.len(), is_settled });
        self.keys.extend_from_slice(key);
    }

    /// Writes the changes that it holds. It must be called after the last change.
    pub fn finish_event(&mut self, writer: &mut RunWriter<'_>) {
        if self.held.len() > 1 {
            self.settle_undone();
        }
        for change in &self.held {
            self.write(&self.keys[change.key.clone()], change.is_settled, writer);
        }
        self.held.clear();
        self.keys.clear();
        self.prefix_length = 0;
    }

    /// Settles each addition that a removal follows, and that removal.
    fn settle_undone(&mut self) {
        let unsettled = self.held.iter().enumerate().filter(|(_, held)| !held.is_settled);
        let decoded = unsettled.filter_map(|(nth, held)| Some((Change::decode(&self.keys[held.key.clone()])?, nth)));
        let mut changes: Vec<_> = decoded.collect();
        changes.sort_by_key(|(change, _)| change.order());
        for [(earlier, earlier_nth), (later, later_nth)] in changes.array_windows() {
            if earlier.is_added() && !later.is_added() {
                self.held[*earlier_nth].is_settled = true;
                self.held[*later_nth].is_settled = true;
            }
        }
    }

    fn write(&self, key: &[u8], is_settled: bool, writer: &mut RunWriter<'_>) {
        let Retention { rebuilds_slices, sealed_before, is_oldest, log } = self.retention;
        let bound = bound_of(key);
        let sealed = if time_of(bound) < sealed_before { Change::decode(key) } else { None };
        // An event would come back if its removal were settled while an older run still had its addition.
        let is_needless = sealed.as_ref().is_some_and(|change| change.is_added() || is_oldest);
        if rebuilds_slices && !is_settled && !is_needless && !is_watermark(bound) {
            writer.add_change(Section::Changes, key);
        } else if log.is_trimmed || sealed.is_some_and(|change| change.head.version <= log.floor) {
            writer.mark_history_lost_before(Some(time_of(bound).saturating_add(1)));
        } else {
            writer.add_change(Section::SettledChanges, key);
        }
    }
}
