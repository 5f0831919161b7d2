//! What a table asks in order to index the changes to each key, and to explain a row from that index.

use super::State;
use super::timeline::Holds;
use crate::digest::Digest;
use crate::edit::{Edit, Effect};
use crate::operator::{AppliedRecord, Neighbourhood};
use crate::spilled::SpilledEvent;
use crate::window::Shape;
use crate::{Key, Time};

impl State {
    fn copy_of_event(&self, slot: u32) -> SpilledEvent {
        let (values, id) = (self.events.values(slot).to_vec(), self.events.id(slot).into());
        SpilledEvent { time: self.events[slot].time, values, id }
    }

    /// What the edit of a record will do, unless it is refused. `None` if it will change no event.
    pub fn predict(&self, edit: &Edit<'_>, index: usize, watermark: Time) -> Option<AppliedRecord> {
        let plan = self.plan(edit).ok().filter(|plan| plan.effect == Effect::Applied)?;
        let with_key = |slot| Box::new((self.keys[self.events[slot].key].key.clone(), self.copy_of_event(slot)));
        Some(AppliedRecord { index, watermark, is_spilled: false, displaced: plan.displaced().map(with_key) })
    }

    /// What an edit would do to its id. `None` if the id alone gets it refused.
    pub fn effect_of(&self, edit: &Edit<'_>) -> Option<Effect> {
        self.plan(edit).ok().map(|plan| plan.effect)
    }

    /// The key and the time of an id's event, if it holds one.
    pub fn live_event(&self, digest: Digest) -> Option<(&Key, Time)> {
        let event = self.events[self.live_slot(digest)?];
        Some((&self.keys[event.key].key, event.time))
    }

    /// Calls `each` with every event that it holds, in no particular order.
    pub fn each_event(&self, mut each: impl FnMut(&Key, SpilledEvent)) {
        if self.mode.holds == Holds::Events {
            self.ids.each_live_slot(|slot| each(&self.keys[self.events[slot].key].key, self.copy_of_event(slot)));
        }
    }

    pub fn key_count(&self) -> usize {
        self.keys.occupancy().used
    }

    pub fn each_key(&self, mut each: impl FnMut(&Key)) {
        for key in self.keys.slots() {
            each(&self.keys[key].key);
        }
    }

    pub fn highest_time(&self) -> Time {
        self.progress.counters().highest
    }

    pub fn neighbourhood(&self, key: &Key, time: Time) -> Neighbourhood {
        match self.windows.shape() {
            Shape::Session(session) => Neighbourhood::Chain(session.gap),
            Shape::Grid(default) => {
                let grid = self.grid_by_name(key, default);
                // A window may reach a little beyond the times that an event can have.
                let valid = self.windows.valid_times();
                let (first, last) = grid.covering(time.clamp(*valid.start(), *valid.end())).into_inner();
                // Any earlier sample may have been the key's last for a while.
                let start = if self.samples.are_kept() { Time::MIN } else { grid.start(first) };
                Neighbourhood::Times(start..grid.end(last))
            }
        }
    }
}
