//! The part of a feed that must see every record in order: it moves the watermark, and deals records to shards.

use std::ops::{Range, RangeInclusive};

use super::FeedOptions;
use crate::batch::{Batch, Op};
use crate::{Reason, Time, Tracker};

/// After this many records in a row that are too far ahead, the gap in time is taken to be real.
pub const MAX_AHEAD_IN_A_ROW: u32 = 100;

/// What the gate decided about some records of a batch. With it, each shard can work alone.
#[derive(Default)]
pub struct Course {
    first: usize,
    /// The watermark before each record, and then the one after the last. [`Time::MIN`] stands for none.
    watermarks: Vec<Time>,
    /// For each shard, the records that it gets.
    lanes: Vec<Vec<u32>>,
    /// The records that are too far ahead. They are in no lane.
    pub ahead: Vec<(usize, Reason)>,
    /// The records that raised the highest time, from and to.
    pub leaps: Vec<(usize, Time, Time)>,
    /// Whether it ends early, at the last of too many in a row that were too far ahead.
    pub is_cut_short: bool,
}

impl Course {
    fn start(&mut self, first: usize, shards: usize) {
        (self.first, self.is_cut_short) = (first, false);
        self.watermarks.clear();
        self.ahead.clear();
        self.leaps.clear();
        self.lanes.resize(shards, Vec::new());
        self.lanes.iter_mut().for_each(Vec::clear);
    }

    pub(super) fn lane(&self, shard: usize) -> &[u32] {
        &self.lanes[shard]
    }

    #[inline(always)]
    pub(crate) fn watermark_before(&self, index: usize) -> Time {
        self.watermarks[index - self.first]
    }

    pub(crate) fn last_watermark(&self) -> Time {
        self.watermarks.last().copied().unwrap_or(Time::MIN)
    }
}

/// Judges times, which is all that records of different keys have to do with one another.
pub struct Gate {
    pub(crate) tracker: Option<Tracker>,
    sources: bool,
    max_jump: Option<u64>,
    valid_times: RangeInclusive<Time>,
    /// The highest time of any record that was not too far ahead.
    pub(crate) highest: Option<Time>,
    watermark: Time,
    ahead_in_a_row: u32,
    /// Whether too many records in a row that are too far ahead stop it.
    pub(crate) stops_ahead: bool,
}

impl Gate {
    pub(super) fn new(options: FeedOptions, valid_times: RangeInclusive<Time>, watermark: Option<Time>) -> Self {
        let (FeedOptions { tracker, sources, max_jump, .. }, watermark) = (options, watermark.unwrap_or(Time::MIN));
        Self { tracker, sources, max_jump, valid_times, highest: None, watermark, ahead_in_a_row: 0, stops_ahead: true }
    }

    /// The watermark, once there is one.
    pub fn watermark(&self) -> Option<Time> {
        (self.watermark != Time::MIN).then_some(self.watermark)
    }

    /// Why a time is too far ahead of the wall clock's `latest` or of `highest`, if it is.
    pub(crate) fn is_ahead(&self, time: Time, highest: Option<Time>, latest: Time) -> Option<Reason> {
        let jumps =
            highest.zip(self.max_jump).is_some_and(|(highest, most)| time > highest.saturating_add_unsigned(most));
        (time > latest).then_some(Reason::Future).or(jumps.then_some(Reason::Jump))
    }

    /// Plans `records` for a power of two of `shards`. A record after `latest` is in the future.
    pub fn admit(&mut self, batch: &Batch, records: Range<usize>, latest: Time, shards: usize, course: &mut Course) {
        course.start(records.start, shards);
        // Most times are behind the highest, and change nothing.
        let (mut news_from, mut end) = (Time::MIN, records.end);
        for (index, record) in records.clone().zip(&batch.records[records.clone()]) {
            if record.time >= news_from && matches!(record.op, Op::Put | Op::Filtered { timed: true }) {
                course.watermarks.resize(index + 1 - records.start, self.watermark);
                let is_admitted = self.observe(batch, index, latest, course);
                let highest = self.highest.filter(|_| !self.sources && self.ahead_in_a_row == 0);
                news_from = highest.map_or(Time::MIN, |highest| highest.min(latest).saturating_add(1));
                if self.ahead_in_a_row >= MAX_AHEAD_IN_A_ROW {
                    (course.is_cut_short, end) = (true, index + 1);
                    break;
                } else if !is_admitted {
                    continue;
                }
            }
            let route = batch.digests.get(index).map_or(record.route(), |digest| digest.number() as usize);
            course.lanes[route & (shards - 1)].push(index as u32);
        }
        course.watermarks.resize(end + 1 - records.start, self.watermark);
    }

    /// False if the record is too far ahead.
    #[inline(never)]
    fn observe(&mut self, batch: &Batch, index: usize, latest: Time, course: &mut Course) -> bool {
        let time = batch.records[index].time;
        if !self.valid_times.contains(&time) {
            return true;
        }
        if let Some(reason) = self.is_ahead(time, self.highest, latest) {
            course.ahead.push((index, reason));
            self.ahead_in_a_row += u32::from(self.stops_ahead);
            return false;
        }
        self.ahead_in_a_row = 0;
        if Some(time) > self.highest {
            course.leaps.push((index, self.highest.unwrap_or(Time::MIN), time));
        }
        self.track(batch.source(index), time);
        true
    }

    /// Notes a time that is valid, and not too far ahead.
    pub(crate) fn track(&mut self, source: &str, time: Time) {
        let leads = Some(time) > self.highest;
        self.highest = self.highest.max(Some(time));
        self.watermark = self.watermark.max(match &mut self.tracker {
            Some(tracker) if self.sources => tracker.observe_from(source, time),
            Some(tracker) if leads => tracker.observe(time),
            _ => Time::MIN,
        });
    }

    /// Plans a step of the watermark to `to`, unless it is there already. [`Time::MAX`] ends the input.
    pub fn advance(&mut self, to: Time, shards: usize, course: &mut Course) {
        self.watermark = self.watermark.max(to);
        course.start(0, shards);
        course.watermarks.push(self.watermark);
    }
}
