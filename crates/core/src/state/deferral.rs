//! Defers the timelines of a state that has ids, for as long as nothing asks for them.
//!
//! Until the first row is final, a run that emits only final rows needs to know no more than which event each id has.
//! Its events then stay in their slots and in no timeline, so a put or a correction walks down no tree. If the input
//! ends first, as it always does without a watermark, no timeline of events is ever built: the survivors are added to
//! the summaries of their panes or sessions, as in a job without ids.

use super::ids::Ids;
use super::timeline::{Entry, Holds};
use super::{Mode, State};
use crate::Time;
use crate::event_slots::{EventSlots, StoredEvent};

/// How many events ahead a key's state is prefetched, the end of its timeline, and its last summary.
const KEYS_AHEAD: u32 = 24;
const ENDS_AHEAD: u32 = 16;
const SUMMARIES_AHEAD: u32 = 8;

/// A state has one of these for as long as its events are in no timeline.
#[derive(Clone, Copy)]
pub(super) struct Deferral {
    /// No event has had an earlier time. It is `None` before the first.
    earliest: Option<Time>,
}

impl Deferral {
    #[inline(always)]
    pub fn observe(&mut self, time: Time) {
        self.earliest = Some(self.earliest.map_or(time, |earliest| earliest.min(time)));
    }
}

impl State {
    /// Takes the events out of their timelines, if the state can do without those. No row may be final yet.
    pub fn defer_timelines(&mut self) {
        // A row's members are read from its events, which a summary does not keep.
        if self.mode.holds == Holds::Summaries || self.mode.tracks_deltas || self.config.settings.members {
            return;
        }
        // Memory must stay bounded once ids expire, and only its timeline shows that a key has no events left.
        if self.config.settings.remember.is_some() {
            return;
        }
        if self.windows.are_sessions() && self.watermark().is_some() {
            return;
        }
        debug_assert!(self.deferral.is_none() && self.progress.sealed_events() == 0);
        let mut deferral = Deferral { earliest: None };
        for key in self.keys.slots().collect::<Vec<_>>() {
            let timeline = std::mem::take(&mut self.keys[key].timeline);
            if let Some(first) = timeline.first() {
                deferral.observe(first.time);
            }
        }
        self.deferral = Some(deferral);
    }

    /// Ends the deferral if moving the watermark to this time may make a row final.
    pub(super) fn end_deferral_if_due(&mut self, watermark: Time) {
        let Some(Deferral { earliest }) = self.deferral else { return };
        if watermark == Time::MAX {
            self.summarize_survivors();
            return;
        }
        let horizon = watermark.saturating_sub_unsigned(self.config.settings.lateness);
        // A late record can be judged without a timeline only on a grid, and only one grid gives the first end at once.
        let is_due = self.windows.are_sessions()
            || !self.schedule().is_empty()
            || earliest
                .and_then(|earliest| self.windows.first_window(earliest))
                .is_some_and(|window| window.end <= horizon);
        if is_due {
            self.build_timelines();
        }
    }

    /// Ends the deferral, if there is one, by putting each event into its key's timeline.
    pub(super) fn build_timelines(&mut self) {
        if self.deferral.take().is_none() {
            return;
        }
        let place = |slot| (self.events[slot].key, Entry { time: self.events[slot].time, slot });
        let mut places: Vec<(u32, Entry)> = self.events.used_slots().map(place).collect();
        places.sort_unstable();
        for of_one_key in places.chunk_by(|a, b| a.0 == b.0) {
            let (key, first) = of_one_key[0];
            for &(_, entry) in of_one_key {
                self.keys[key].timeline.insert(entry, &self.mode.tree);
            }
            self.arm_timers_for_event(key, first.time);
        }
    }

    /// Ends the deferral at the end of the input. Nothing can be corrected any more, so the state drops its ids and its
    /// events, and goes on as one that never had any. Samples are not deferred, so those are complete already.
    fn summarize_survivors(&mut self) {
        self.deferral = None;
        self.config.settings.append_only = true;
        self.mode = Mode::new(&self.config, self.windows.shape(), &self.summaries, false);
        self.ids = Ids::new(&self.config);
        let no_events = EventSlots::new(self.inputs().len(), false);
        let events = std::mem::replace(&mut self.events, no_events);
        for slot in events.used_slots() {
            if let Some(ahead) = events.get(slot + KEYS_AHEAD) {
                self.keys[ahead.key].prefetch();
                self.keys[events[slot + ENDS_AHEAD].key].prefetch_end();
                if let Some(last) = self.keys[events[slot + SUMMARIES_AHEAD].key].timeline.last() {
                    self.summaries.prefetch(last.slot);
                }
            }
            let StoredEvent { time, key, .. } = events[slot];
            if self.mode.uses_backlog && time < self.keys[key].timeline.distant_before() {
                self.add_to_backlog(key, time, events.values(slot));
                self.drain_backlog_if_full();
            } else {
                let summary = self.summary_for(key, time);
                self.summaries.add(summary, time, events.values(slot), events.id(slot), 0);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, Window};

    #[test]
    fn a_state_whose_ids_expire_is_not_deferred_and_so_frees_its_idle_keys() {
        let is_deferred = |config: Config| {
            let mut state = State::new(config.members(false), false).unwrap();
            state.defer_timelines();
            state.deferral.is_some()
        };
        assert!(is_deferred(Config::new(Window::tumbling(10))));
        assert!(!is_deferred(Config::new(Window::tumbling(10)).remember(5)));
    }
}
