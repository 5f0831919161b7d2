//! Decides whether changes may be made, without making them.

use super::State;
use super::ids::{IdState, KnownId};
use super::timeline::{Entry, Holds, SLICE, SLICE_END, Timeline};
use crate::digest::Digest;
use crate::edit::{Edit, Effect, MAX_SLOTS, Put};
use crate::key::KeyRef;
use crate::latest::{self, Kind};
use crate::window::{Grid, Session, Shape};
use crate::{Key, Reason, Refusal, RowId, Time};

/// What an edit would do to its id.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub effect: Effect,
    pub known: Option<KnownId>,
}

impl Plan {
    /// The slot of the event that the edit replaces or removes.
    #[inline]
    pub fn displaced(&self) -> Option<u32> {
        match self.known {
            Some(KnownId { state: IdState::Live(slot), .. }) if self.effect == Effect::Applied => Some(slot),
            _ => None,
        }
    }
}

/// A place in a key's timeline that a transaction adds an event to, or takes one from.
pub(super) struct Touch<'a> {
    pub key: Key,
    pub time: Time,
    /// The slot of the event that is removed. `None` if an event is added.
    pub removed: Option<u32>,
    pub id: &'a str,
}

impl State {
    #[inline]
    pub(super) fn plan(&self, edit: &Edit<'_>) -> Result<Plan, Refusal> {
        if edit.put.is_some_and(|put| !self.windows.is_valid_time(put.time)) {
            return Err(Reason::BadTime.into());
        }
        let known = if self.mode.holds == Holds::Events { self.ids.find(edit.digest) } else { None };
        let effect = match (known.map(|known| known.state), &edit.put) {
            (None, Some(_)) => Effect::Applied,
            (None, None) if self.mode.holds == Holds::Summaries => return Err(Reason::AppendOnly.into()),
            // With revisions, a removal may arrive before its put, and must be kept to block that.
            (None, None) if edit.revision.is_some() => Effect::Unchanged,
            (None, None) => return Err(Reason::UnknownId.into()),
            (Some(IdState::Sealed), _) => return Err(Reason::Sealed.into()),
            _ if known.is_some_and(|known| self.is_stale(edit, known)) => Effect::Stale,
            (Some(IdState::Live(slot)), Some(put)) if self.is_identical(slot, put) => Effect::Unchanged,
            (Some(IdState::Removed), None) => Effect::Unchanged,
            _ => Effect::Applied,
        };
        Ok(Plan { effect, known })
    }

    /// Whether an edit loses to the revision that its id has.
    fn is_stale(&self, edit: &Edit<'_>, known: KnownId) -> bool {
        let kind = |live: bool| if live { Kind::Upsert } else { Kind::Terminal };
        let Some(revision) = edit.revision.filter(|_| !edit.is_never_stale) else { return false };
        let stored = self.ids.revision(known.record).map(|held| (kind(known.state != IdState::Removed), held));
        let incoming = (kind(edit.put.is_some()), revision);
        // The very same removal again is a repeat, not a loss.
        stored != Some(incoming) && !latest::decide(stored, incoming).is_changed()
    }

    pub(super) fn is_identical(&self, slot: u32, put: &Put<'_>) -> bool {
        let stored = self.events[slot];
        stored.time == put.time
            && put.key.is(&self.keys[stored.key].key)
            && self.events.values(slot) == put.values
            && self.events.fields(slot) == put.fields
    }

    #[inline(always)]
    pub(super) fn has_room(&self, added: u64, removed: u64) -> bool {
        let over_limit = added > removed
            && self.config.max_events.is_some_and(|most| self.progress.live_events() + added - removed > most);
        let slots = self.ids.occupancy().used.max(self.summaries.occupancy().used) as u64;
        // The highest bits of an entry tell an event from a slice.
        let has_room_for_events = self.mode.holds == Holds::Summaries
            || (self.events.occupancy().allocated as u64 + added < SLICE.into()
                && self.summaries.occupancy().used as u64 + added < (SLICE_END / 2).into());
        !over_limit && slots + added <= MAX_SLOTS && has_room_for_events
    }

    /// Whether an edit is on time, so that it cannot touch a final row.
    #[inline]
    pub(super) fn is_on_time(&self, edit: &Edit<'_>, plan: &Plan) -> bool {
        edit.put.is_none_or(|put| put.time >= self.progress.horizon())
            && plan.displaced().is_none_or(|slot| self.events[slot].time >= self.progress.horizon())
    }

    /// Appends what an applied edit touches.
    pub(super) fn push_touches<'a>(&self, edit: &Edit<'a>, plan: &Plan, touches: &mut Vec<Touch<'a>>) {
        if let Some(slot) = plan.displaced() {
            let old = self.events[slot];
            touches.push(Touch {
                key: self.keys[old.key].key.clone(),
                time: old.time,
                removed: Some(slot),
                id: edit.id,
            });
        }
        if let Some(put) = edit.put.filter(|_| plan.effect == Effect::Applied) {
            touches.push(Touch { key: put.key.to_key(), time: put.time, removed: None, id: edit.id });
        }
    }

    /// Refuses touches that would alter, delete or create a final row. It sorts them.
    pub(super) fn validate(&self, touches: &mut [Touch<'_>]) -> Result<(), Refusal> {
        touches.sort_by(|a, b| (&a.key, a.time).cmp(&(&b.key, b.time)));
        let behind = || touches.iter().filter(|touch| touch.time < self.progress.horizon());
        let session = match self.windows.shape() {
            Shape::Session(session) => session,
            Shape::Grid(default) => return behind().try_for_each(|touch| self.validate_window(default, touch)),
        };
        if let Some(touch) = behind().find(|touch| self.is_forgotten(session, touch)) {
            return Err(Refusal::from(Reason::Forgotten).of(touch.id));
        }
        let by_key = touches.chunk_by(|a, b| a.key == b.key);
        by_key
            .filter(|touches| touches[0].time < self.progress.horizon())
            .try_for_each(|touches| self.validate_sessions(session, touches))
    }

    /// Refuses a touch whose first window is final, and takes no adjustments. `default` has the windows of the keys
    /// without a schedule.
    fn validate_window(&self, default: &Grid, touch: &Touch<'_>) -> Result<(), Refusal> {
        let grid = self.grid_by_name(&touch.key, default);
        let first = grid.first_unended(touch.time);
        if grid.end(first) > self.progress.retention_horizon() {
            return Ok(());
        }
        Err(final_row_refusal(touch, grid.start(first), grid.end(first)))
    }

    /// Whether a put is so old that it could overlap a session that is no longer remembered.
    fn is_forgotten(&self, session: &Session, touch: &Touch<'_>) -> bool {
        let in_live_session = |key: u32| {
            let entry = self.entry_reaching(session, &self.keys[key].timeline, touch.time);
            entry.is_some() && touch.time >= self.keys[key].final_until
        };
        touch.removed.is_none()
            && touch.time < self.progress.remembered_from()
            && !self.keys.lookup(&touch.key).is_some_and(in_live_session)
    }

    /// Refuses touches that would alter, delete or create a final session. They are those of one key, in time order.
    fn validate_sessions(&self, session: &Session, touches: &[Touch<'_>]) -> Result<(), Refusal> {
        let earliest = &touches[0];
        let empty = Timeline::default();
        let key = self.keys.lookup(&earliest.key);
        let state = key.map(|key| &self.keys[key]);
        let (timeline, final_until) = state.map_or((&empty, Time::MIN), |state| (&state.timeline, state.final_until));
        if let Some(state) = state.filter(|_| earliest.time < final_until) {
            return Err(match earliest.removed.and(key).and_then(|key| self.span_ending_after(key, earliest.time)) {
                Some(span) => final_row_refusal(earliest, span.start, span.end),
                None if session.reach(earliest.time) > state.final_start => {
                    final_row_refusal(earliest, state.final_start, final_until)
                }
                // Earlier final sessions may be forgotten, so name the row that it would create.
                None => final_row_refusal(earliest, earliest.time, session.reach(earliest.time)),
            });
        }

        // A new session would be final from the start if its last event is new, or has lost the neighbour that followed
        // it.
        let added: Vec<Time> = touches.iter().filter(|touch| touch.removed.is_none()).map(|touch| touch.time).collect();
        let mut gone: Vec<Entry> =
            touches.iter().filter_map(|touch| Some(Entry { time: touch.time, slot: touch.removed? })).collect();
        gone.sort_unstable();
        let stays = |entry: &Entry| gone.binary_search(entry).is_err();
        let survivor_in = |from: Time, until: Time| {
            let entries = std::iter::successors(timeline.ceiling(from), |entry| timeline.next(*entry));
            entries.take_while(|entry| entry.time < until).find(stays)
        };
        let is_followed = |time: Time| {
            let reach = session.reach(time);
            added.get(added.partition_point(|&other| other <= time)).is_some_and(|&next| next < reach)
                || timeline.floor(time).is_some_and(|entry| self.last_of(entry) > time)
                || survivor_in(time + 1, reach).is_some()
        };
        let last_of_final_session = |touch: &Touch<'_>| {
            let time = match touch.removed {
                None => touch.time,
                Some(slot) => timeline.previous(Entry { time: touch.time, slot }).filter(stays)?.time,
            };
            (time >= final_until && session.reach(time) <= self.progress.horizon() && !is_followed(time))
                .then_some(time)
        };
        let Some(last) = touches.iter().filter_map(last_of_final_session).min() else { return Ok(()) };
        let touch = touches.iter().find(|touch| touch.time >= last).unwrap_or(earliest);
        // Any session before it would be born final too, so it starts at the key's first live event.
        let first_kept = survivor_in(final_until, last).map_or(last, |entry| entry.time);
        Err(final_row_refusal(
            touch,
            added.first().map_or(first_kept, |&first| first.min(first_kept)),
            session.reach(last),
        ))
    }

    /// Whether a new event could be put at `time` under `key`.
    pub fn admits(&self, key: KeyRef<'_>, time: Time) -> bool {
        self.windows.is_valid_time(time)
            && self.validate(&mut [Touch { key: key.to_key(), time, removed: None, id: "" }]).is_ok()
    }

    /// Whether a retraction of this id would be accepted as one: the id is known, or a revision may order it.
    pub fn can_remove(&self, edit: &Edit<'_>) -> bool {
        edit.revision.is_some() || self.ids.find(edit.digest).is_some()
    }

    /// Whether the id has a live event that is in no final row.
    pub fn is_correctable(&self, digest: Digest) -> bool {
        let Some(slot) = self.live_slot(digest) else { return false };
        let stored = self.events[slot];
        match self.windows.shape() {
            Shape::Grid(default) => {
                self.keys[stored.key].grid(default).pane(stored.time).first_end > self.progress.horizon()
            }
            Shape::Session(_) => stored.time >= self.keys[stored.key].final_until,
        }
    }
}

fn final_row_refusal(touch: &Touch<'_>, start: Time, end: Time) -> Refusal {
    Refusal::final_row(RowId { key: touch.key.clone(), start, end }).of(touch.id)
}
