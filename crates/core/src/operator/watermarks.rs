//! The part of an operator that must see every record in order. It moves the watermark, and routes records to shards.

use std::ops::{Range, RangeInclusive};

use super::options::OperatorOptions;
use crate::batch::Batch;
use crate::routing::{Leap, Routing};
use crate::tracker::TrackerState;
use crate::{Reason, Time, Tracker};

/// Checks the times of records, and derives the watermark from them.
///
/// Times are all that records of different keys have to do with one another, so after this step they are independent.
pub struct WatermarkAssigner {
    tracker: Option<Tracker>,
    has_sources: bool,
    max_jump: Option<u64>,
    max_ahead_in_a_row: Option<u32>,
    valid_times: RangeInclusive<Time>,
    /// The highest time of any record that was not too far ahead.
    highest: Option<Time>,
    /// It is [`Time::MIN`] until there is one, and it never moves backwards.
    watermark: Time,
    ahead_in_a_row: u32,
}

/// What a snapshot keeps of an assigner: the highest time, and the tracker's state if there is a tracker.
/// It is stored, so it must not change.
pub(super) type AssignerState = (Option<Time>, Option<TrackerState>);

impl WatermarkAssigner {
    pub(super) fn new(options: OperatorOptions, valid_times: RangeInclusive<Time>, watermark: Option<Time>) -> Self {
        Self {
            tracker: options.tracker,
            has_sources: options.sources,
            max_jump: options.max_jump,
            max_ahead_in_a_row: options.max_ahead_in_a_row,
            valid_times,
            highest: None,
            watermark: watermark.unwrap_or(Time::MIN),
            ahead_in_a_row: 0,
        }
    }

    pub(super) fn save(&self) -> AssignerState {
        (self.highest, self.tracker.as_ref().map(Tracker::save))
    }

    pub(super) fn restore(&mut self, (highest, saved_tracker): AssignerState) {
        self.highest = highest;
        if let (Some(tracker), Some(saved)) = (&mut self.tracker, saved_tracker) {
            tracker.restore(saved);
        }
    }

    /// The watermark, once there is one.
    pub fn watermark(&self) -> Option<Time> {
        (self.watermark != Time::MIN).then_some(self.watermark)
    }

    /// The source that holds the watermark back.
    pub(super) fn held_by(&self) -> Option<&str> {
        self.tracker.as_ref()?.held_by()
    }

    /// Why `time` is too far ahead, if it is: of the `highest` time so far, or of the `latest` that the clock allows.
    fn too_far_ahead(&self, time: Time, highest: Option<Time>, latest: Time) -> Option<Reason> {
        if time > latest {
            return Some(Reason::Future);
        }
        let furthest = highest?.saturating_add_unsigned(self.max_jump?);
        (time > furthest).then_some(Reason::Jump)
    }

    /// Fills `routing` for some `records` of a batch, and a number of `shards` that is a power of two.
    /// A record after the time `latest` is refused as being in the future.
    pub fn route(&mut self, batch: &Batch, records: Range<usize>, latest: Time, shards: usize, routing: &mut Routing) {
        routing.reset(records.start, shards);
        // Most times are behind the highest so far, and change nothing. Only those from here on need a closer look.
        let mut notable_from = Time::MIN;
        let mut end = records.end;
        for (index, record) in records.clone().zip(&batch.records[records]) {
            if record.time >= notable_from && record.op.has_time() {
                routing.set_watermarks_through(index, self.watermark);
                let is_admitted = self.admit(batch, index, latest, routing);
                notable_from = match self.highest {
                    Some(highest) if !self.has_sources && is_admitted && self.ahead_in_a_row == 0 => {
                        highest.min(latest).saturating_add(1)
                    }
                    _ => Time::MIN,
                };
                if Some(self.ahead_in_a_row) == self.max_ahead_in_a_row {
                    routing.is_cut_short = true;
                    end = index + 1;
                    break;
                }
                if !is_admitted {
                    continue;
                }
            }
            // A numbered id names the shard that holds it.
            let route = batch.digests.get(index).map_or(record.route(), |digest| digest.number() as usize);
            routing.send(index, route & (shards - 1));
        }
        routing.set_watermarks_through(end, self.watermark);
    }

    /// Observes a record's time, unless it is too far ahead. It returns false if it is.
    #[inline(never)]
    fn admit(&mut self, batch: &Batch, index: usize, latest: Time, routing: &mut Routing) -> bool {
        let time = batch.records[index].time;
        if !self.valid_times.contains(&time) {
            // The shard refuses it.
            return true;
        }
        if let Some(reason) = self.too_far_ahead(time, self.highest, latest) {
            routing.too_far_ahead.push((index, reason));
            self.ahead_in_a_row = self.ahead_in_a_row.saturating_add(1);
            return false;
        }
        self.ahead_in_a_row = 0;
        if Some(time) > self.highest {
            routing.leaps.push(Leap { index, from: self.highest.unwrap_or(Time::MIN), to: time });
        }
        self.observe(batch.source(index), time);
        true
    }

    /// Moves the watermark for a time that is valid, and not too far ahead.
    fn observe(&mut self, source: &str, time: Time) {
        let is_highest = Some(time) > self.highest;
        self.highest = self.highest.max(Some(time));
        let proposed = match &mut self.tracker {
            Some(tracker) if self.has_sources => tracker.observe_from(source, time),
            Some(tracker) if is_highest => tracker.observe(time),
            _ => Time::MIN,
        };
        self.watermark = self.watermark.max(proposed);
    }

    /// The first record of a transaction that is too far ahead, with the reason. It changes nothing.
    pub(super) fn check_transaction(&self, batch: &Batch, latest: Time) -> Option<(usize, Reason)> {
        let mut highest = self.highest;
        for index in 0..batch.len() {
            let Some(time) = batch.time(index) else { continue };
            if let Some(reason) = self.too_far_ahead(time, highest, latest) {
                return Some((index, reason));
            }
            if self.valid_times.contains(&time) {
                highest = highest.max(Some(time));
            }
        }
        None
    }

    /// Observes the times of a transaction that was applied, and fills `routing` with the watermark's step.
    pub(super) fn observe_transaction(&mut self, batch: &Batch, shards: usize, routing: &mut Routing) {
        for index in 0..batch.len() {
            if let Some(time) = batch.time(index).filter(|time| self.valid_times.contains(time)) {
                self.observe(batch.source(index), time);
            }
        }
        self.advance(self.watermark, shards, routing);
    }

    /// Measures later jumps from `time`, if that is higher than any record so far.
    pub(super) fn raise_highest(&mut self, time: Time) {
        self.highest = self.highest.max(Some(time));
    }

    /// Fills `routing` with a step of the watermark to `to`, unless it is further. [`Time::MAX`] ends the input.
    pub fn advance(&mut self, to: Time, shards: usize, routing: &mut Routing) {
        self.watermark = self.watermark.max(to);
        routing.reset(0, shards);
        routing.set_watermarks_through(0, self.watermark);
    }
}
