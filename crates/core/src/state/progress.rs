//! How far the state has come: its watermark, and its counts of events.

use crate::Time;
use crate::config::Settings;

/// Its times only move forward, and `forgotten_through <= horizon <= watermark` always holds.
pub(super) struct Progress {
    lateness: u64,
    remember: Option<u64>,
    adjust: u64,
    horizon: Time,
    counters: Counters,
    /// How many events are held. In a state without ids, they are held only as summaries.
    live: u64,
}

/// The part of the progress that a snapshot stores. The rest follows from the config and the events.
#[derive(Clone, Copy)]
pub(super) struct Counters {
    pub version: u64,
    /// It is `Time::MIN` until there is a watermark, and `Time::MAX` once the input has ended.
    pub watermark: Time,
    /// The horizon when events were last forgotten. A sliding window that ended by then may have lost some events.
    pub forgotten_through: Time,
    /// The highest time of any event that was written.
    pub highest: Time,
    /// How many events have been written, in a state without ids. It orders events that have the same time.
    pub arrivals: u64,
    /// How many events have been forgotten.
    pub sealed: u64,
}

fn horizon_of(watermark: Time, lateness: u64) -> Time {
    // The end of the input makes everything final, whatever the lateness.
    if watermark == Time::MAX { Time::MAX } else { watermark.saturating_sub_unsigned(lateness) }
}

impl Progress {
    pub fn new(settings: &Settings, watermark: Time) -> Self {
        let counters = Counters {
            version: 0,
            watermark,
            forgotten_through: Time::MIN,
            highest: Time::MIN,
            arrivals: 0,
            sealed: 0,
        };
        let Settings { lateness, remember, adjust, .. } = *settings;
        let adjust = adjust.unwrap_or(0);
        Self { lateness, remember, adjust, horizon: horizon_of(watermark, lateness), counters, live: 0 }
    }

    /// The progress of a restored state, before its events are counted. `None` if the counters break the invariant.
    pub fn restore(settings: &Settings, counters: Counters) -> Option<Self> {
        let progress = Self { counters, ..Self::new(settings, counters.watermark) };
        (counters.forgotten_through <= progress.horizon).then_some(progress)
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    pub fn version(&self) -> u64 {
        self.counters.version
    }

    pub fn count_command(&mut self) {
        self.counters.version += 1;
    }

    #[inline(always)]
    pub fn watermark(&self) -> Time {
        self.counters.watermark
    }

    /// Rows that end at or before this time are final.
    #[inline(always)]
    pub fn horizon(&self) -> Time {
        self.horizon
    }

    /// The events of the rows that end at or before this time can no longer change. It is the horizon, unless final
    /// rows take adjustments.
    #[inline]
    pub fn retention_horizon(&self) -> Time {
        horizon_of(self.horizon, self.adjust)
    }

    pub fn has_ended(&self) -> bool {
        self.counters.watermark == Time::MAX
    }

    #[inline]
    pub fn advance(&mut self, watermark: Time) {
        debug_assert!(watermark >= self.counters.watermark, "the watermark moved backwards");
        self.counters.watermark = watermark;
        self.horizon = horizon_of(watermark, self.lateness);
    }

    pub fn forgotten_through(&self) -> Time {
        self.counters.forgotten_through
    }

    /// Records that the events of every final row have been forgotten.
    pub fn forget_through_horizon(&mut self) {
        debug_assert!(self.counters.forgotten_through <= self.horizon, "live rows were forgotten");
        self.counters.forgotten_through = self.horizon;
    }

    /// With `remember`, a session that ended by this time may have left no trace.
    #[inline]
    pub fn remembered_from(&self) -> Time {
        self.remember.map_or(Time::MIN, |remember| self.horizon.saturating_sub_unsigned(remember))
    }

    /// The date that a tombstone gets if it is made now.
    #[inline]
    pub fn tombstone_date(&self) -> Time {
        self.counters.watermark.max(self.counters.highest)
    }

    /// The latest date of the tombstones that have expired, if any can have.
    #[inline]
    pub fn expired_through(&self) -> Option<Time> {
        if self.counters.watermark == Time::MIN {
            return None;
        }
        self.counters.watermark.checked_sub_unsigned(self.remember?)
    }

    /// Takes note of the time of an event that is about to be written.
    #[inline(always)]
    pub fn observe(&mut self, time: Time) {
        self.counters.highest = self.counters.highest.max(time);
    }

    #[inline(always)]
    pub fn arrivals(&self) -> u64 {
        self.counters.arrivals
    }

    /// Counts events that were added to summaries.
    #[inline(always)]
    pub fn count_arrivals(&mut self, events: u64) {
        self.counters.arrivals += events;
        self.live += events;
    }

    #[inline(always)]
    pub fn count_added(&mut self, events: u64) {
        self.live += events;
    }

    #[inline]
    pub fn count_removed(&mut self, events: u64) {
        debug_assert!(events <= self.live, "more events were removed than were held");
        self.live -= events;
    }

    #[inline]
    pub fn count_sealed(&mut self, events: u64) {
        self.count_removed(events);
        self.counters.sealed += events;
    }

    #[inline(always)]
    pub fn live_events(&self) -> u64 {
        self.live
    }

    pub fn sealed_events(&self) -> u64 {
        self.counters.sealed
    }
}
