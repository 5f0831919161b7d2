//! Generates watermarks from the times seen.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Text, Time};

/// A tracker's watermark, and the highest time of each source. It is stored, so it must not change.
pub(crate) type TrackerState = (Option<Time>, Vec<(Text, Time)>);

/// Proposes `highest time seen - max_delay` as the watermark, which never moves backwards.
///
/// With named sources it takes the slowest source that is not idle.
///
/// ```
/// use retide_core::Tracker;
///
/// let mut tracker = Tracker::new(5).idle_after(100);
/// tracker.observe_from("slow", 20);
/// assert_eq!(tracker.observe_from("fast", 90), 15);
/// assert_eq!(tracker.held_by(), Some("slow"));
/// assert_eq!(tracker.observe_from("fast", 120), 115);
/// ```
#[derive(Clone, Debug)]
pub struct Tracker {
    max_delay: u64,
    idle_after: Option<u64>,
    watermark: Option<Time>,
    /// The highest time of each source that is not idle. An idle one is dropped: it could only
    /// count again with a time above the one it had.
    sources: BTreeMap<Text, Time>,
    slowest_first: BTreeSet<(Time, Text)>,
}

impl Tracker {
    /// A tracker that waits `max_delay` ticks for events that are out of order.
    pub fn new(max_delay: u64) -> Self {
        Self { max_delay, idle_after: None, watermark: None, sources: BTreeMap::new(), slowest_first: BTreeSet::new() }
    }

    /// Stops waiting for a source that is `ticks` or more behind the leader.
    #[must_use]
    pub fn idle_after(mut self, ticks: u64) -> Self {
        self.idle_after = Some(ticks);
        self
    }

    /// Notes a time, where there is one source, and gives the watermark.
    #[inline]
    pub fn observe(&mut self, time: Time) -> Time {
        let watermark = time.saturating_sub_unsigned(self.max_delay).max(self.watermark.unwrap_or(Time::MIN));
        self.watermark = Some(watermark);
        watermark
    }

    /// Notes a time from a named source, and gives the watermark.
    pub fn observe_from(&mut self, source: &str, time: Time) -> Time {
        let held = self.sources.get(source).copied();
        if held.is_none_or(|held| held < time) {
            if let Some(held) = held {
                self.slowest_first.remove(&(held, source.into()));
            }
            self.sources.insert(source.into(), time);
            self.slowest_first.insert((time, source.into()));
            self.drop_idle();
        }
        self.observe(self.slowest_first.first().map_or(time, |(slowest, _)| *slowest))
    }

    fn drop_idle(&mut self) {
        let (Some(idle_after), Some(&(leader, _))) = (self.idle_after, self.slowest_first.last()) else { return };
        while self.slowest_first.first().is_some_and(|(time, _)| leader.abs_diff(*time) >= idle_after.max(1)) {
            if let Some((_, source)) = self.slowest_first.pop_first() {
                self.sources.remove(&source);
            }
        }
    }

    pub(crate) fn save(&self) -> TrackerState {
        (self.watermark, self.sources.clone().into_iter().collect())
    }

    pub(crate) fn restore(&mut self, (watermark, sources): TrackerState) {
        self.slowest_first = sources.iter().map(|(source, time)| (*time, source.clone())).collect();
        self.watermark = watermark;
        self.sources = sources.into_iter().collect();
    }

    /// The watermark, once a time has been seen.
    pub fn watermark(&self) -> Option<Time> {
        self.watermark
    }

    /// The named source that holds the watermark back: the slowest that is not idle.
    pub fn held_by(&self) -> Option<&str> {
        self.slowest_first.first().map(|(_, source)| &**source)
    }
}
