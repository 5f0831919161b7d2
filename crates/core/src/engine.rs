//! The engine as a library: commands in, outcomes out.

use std::fmt;

use crate::digest::Digest;
use crate::edit::{Edit, Effect, Put};
use crate::fan_out::{FanOut, MAX_FAN_OUT};
use crate::state::State;
use crate::{Change, Config, Error, Event, EventDelta, Key, Outcome, Reason, Refusal, Row, Text, Time, Value, outcome};

/// Keeps the rows of a [`Config`] exactly right under puts, replacements and removals.
///
/// Each accepted command raises the version by one, and gives its deltas. A refused one changes nothing.
///
/// ```
/// use retide_core::{Config, Engine, Event, Reason, Window};
///
/// let mut engine = Engine::new(Config::new(Window::session(10)))?;
/// engine.put(Event::at(0).id("a"))?;
/// engine.put(Event::at(16).id("b"))?;
/// engine.put(Event::at(8).id("late"))?;
/// assert_eq!(engine.rows().len(), 1); // merged
/// engine.remove("late")?;
/// assert_eq!(engine.rows().len(), 2); // split again
///
/// engine.advance(10)?; // [0, 10) is final
/// assert_eq!(engine.remove("a").unwrap_err().reason(), Reason::Final);
/// # Ok::<(), retide_core::Error>(())
/// ```
pub struct Engine {
    state: State,
}

impl Engine {
    /// An empty engine at version 0.
    pub fn new(config: Config) -> Result<Self, Error> {
        State::new(config, true).map(|state| Self { state })
    }

    /// Inserts an event, or replaces the one with its id. An identical put changes nothing.
    pub fn put(&mut self, event: Event) -> Result<Outcome, Refusal> {
        self.apply(&[Change::put(event)])
    }

    /// Retracts an event. Removing it again changes nothing, and its id may be put again.
    pub fn remove(&mut self, id: impl Into<Text>) -> Result<Outcome, Refusal> {
        self.apply(&[Change::remove(id)])
    }

    /// Applies a transaction, whole or not at all. Only the states before and after all of it count,
    /// and each id may occur once. Its puts may be in 5,000,000 sliding windows between them.
    pub fn apply(&mut self, changes: &[Change]) -> Result<Outcome, Refusal> {
        let mut values = Vec::new();
        let edits = edits(&self.state, changes, &mut values)?;
        if self.fan_out_exceeds(changes, MAX_FAN_OUT) {
            return Err(Reason::FanOut.into());
        }
        let reported = if self.state.config().report_events { &edits[..] } else { &[] };
        let before: Vec<Option<Event>> = reported.iter().map(|edit| self.state.event(edit.digest)).collect();
        let mut outcome = Outcome::new(self.version() + 1, self.watermark(), Vec::new());
        let effects = self.state.transact(&edits, Some(&mut outcome.deltas))?;
        self.state.count_command();
        outcome::net(&mut outcome.deltas);
        let stale = changes.iter().zip(&effects).filter(|(_, effect)| **effect == Effect::Stale);
        outcome.stale.extend(stale.map(|(change, _)| change.id().into()));
        for ((change, effect), before) in changes.iter().zip(effects).zip(before) {
            if effect == Effect::Applied {
                outcome.events.push(EventDelta { before, after: change.event().cloned() });
            }
        }
        Ok(outcome)
    }

    /// Whether the puts are in more than `most` sliding windows. It builds no row.
    #[doc(hidden)]
    pub fn fan_out_exceeds(&self, changes: &[Change], most: u64) -> bool {
        if changes.len() as u64 * self.state.overlap() <= most {
            return false;
        }
        let mut fan_out = FanOut::new(self.state.config());
        changes.iter().filter_map(Change::event).any(|event| {
            fan_out.add(&event.key, event.time);
            fan_out.weight() > most
        })
    }

    /// Raises the watermark. [`Time::MAX`] ends the input: every row becomes final, whatever the lateness.
    pub fn advance(&mut self, watermark: Time) -> Result<Outcome, Refusal> {
        self.step(watermark, false)
    }

    /// Raises the watermark, then seals and frees every event whose windows are all final.
    ///
    /// Final rows leave [`Self::rows`], with no delta. A sealed id is refused from then on.
    pub fn forget(&mut self, watermark: Time) -> Result<Outcome, Refusal> {
        let outcome = self.step(watermark, true)?;
        if self.state.wasted_slots().is_some() {
            self.state.compact();
        }
        Ok(outcome)
    }

    fn step(&mut self, watermark: Time, forget: bool) -> Result<Outcome, Refusal> {
        if self.watermark().is_some_and(|held| watermark < held) {
            return Err(Reason::Backwards.into());
        }
        let mut deltas = Vec::new();
        self.state.advance_with_deltas(watermark, forget, &mut deltas);
        self.state.count_command();
        outcome::net(&mut deltas);
        Ok(Outcome::new(self.version(), self.watermark(), deltas))
    }

    /// Every row, by identity, except those that were final at the last [`Self::forget`].
    pub fn rows(&self) -> Vec<Row> {
        self.state.rows()
    }

    /// The event with this id, unless it is removed or sealed.
    pub fn event(&self, id: &str) -> Option<Event> {
        self.state.event(Digest::of(id))
    }

    /// Every event that is not removed or sealed, by id. An append-only engine keeps none.
    pub fn events(&self) -> Vec<Event> {
        self.state.events()
    }

    /// How many events are neither removed nor sealed.
    pub fn live_events(&self) -> u64 {
        self.state.live_events()
    }

    /// How many events have been sealed.
    pub fn sealed_events(&self) -> u64 {
        self.state.sealed_events()
    }

    /// The watermark, once there is one.
    pub fn watermark(&self) -> Option<Time> {
        self.state.watermark()
    }

    /// How many commands have been accepted.
    pub fn version(&self) -> u64 {
        self.state.version()
    }

    /// Whether a new event at `time` under `key` would touch no final row.
    pub fn is_within_lateness(&self, key: impl Into<Key>, time: Time) -> bool {
        self.state.admits(key.into().hashed(self.state.config().hash_seed), time)
    }

    /// Whether the event with this id is in no final row. A particular correction can still be
    /// refused, if it would create one.
    pub fn is_correctable(&self, id: &str) -> bool {
        self.state.is_correctable(Digest::of(id))
    }

    /// The engine's state: versioned, checksummed, and sized by what is live. Equal states give equal bytes.
    ///
    /// It fails only if the state of a custom aggregate will not serialize.
    pub fn snapshot(&self) -> Result<Vec<u8>, Error> {
        self.state.snapshot()
    }

    /// The engine that a snapshot was taken of. `config` must be the one that it had, but for the
    /// hash seed, the limit on events, the initial watermark and whether events are reported.
    ///
    /// The error's [code](Error::code) is `snapshot-corrupt`, `snapshot-newer` or `snapshot-config`.
    pub fn restore(config: Config, snapshot: &[u8]) -> Result<Self, Error> {
        State::restore(config, true, snapshot).map(|state| Self { state })
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut engine = f.debug_struct("Engine");
        engine.field("version", &self.version()).field("watermark", &self.watermark());
        engine.field("live_events", &self.live_events()).finish_non_exhaustive()
    }
}

/// Checks what can be checked of changes without looking at any event. `values` is their backing store.
fn edits<'a>(state: &State, changes: &'a [Change], values: &'a mut Vec<Value>) -> Result<Vec<Edit<'a>>, Refusal> {
    let settings = &state.config().settings;
    for change in changes {
        let refuse = |reason| Refusal::from(reason).of(change.id());
        if settings.append_only && change.revision.is_some() {
            return Err(refuse(Reason::AppendOnly));
        } else if change.id().is_empty() && !settings.append_only {
            return Err(refuse(Reason::MissingId));
        }
        let Some(event) = change.event() else { continue };
        if settings.required.iter().any(|field| event.get(field).is_none_or(Value::is_null)) {
            return Err(refuse(Reason::MissingMeasure));
        }
        state.read_inputs(&event.fields, values).map_err(refuse)?;
    }
    if changes.len() > 1 && !settings.append_only {
        let mut ids: Vec<&str> = changes.iter().map(Change::id).collect();
        ids.sort_unstable();
        if let Some(pair) = ids.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(Refusal::from(Reason::RepeatedId).of(pair[0]));
        }
    }
    let mut unclaimed = &values[..];
    let edit = |change: &'a Change| {
        let put = change.event().map(|event| {
            let values = unclaimed.split_off(..state.inputs().len()).unwrap_or_default();
            Put { key: event.key.hashed(state.config().hash_seed), time: event.time, values, fields: &event.fields }
        });
        Edit { digest: Digest::of(change.id()), id: change.id(), revision: change.revision, is_never_stale: false, put }
    };
    Ok(changes.iter().map(edit).collect())
}

/// The final rows of a list of events in any order, sorted by `(end, key, start)`.
///
/// Either every event has an id, and a later one replaces an earlier one of the same id, or none has.
///
/// ```
/// use retide_core::{Config, Event, Window};
///
/// let rows = retide_core::rows(Config::new(Window::session(10)), [0, 30, 5].map(Event::at))?;
/// assert_eq!(rows.iter().map(|row| (row.start, row.end)).collect::<Vec<_>>(), [(0, 15), (30, 40)]);
/// # Ok::<(), retide_core::Error>(())
/// ```
pub fn rows(mut config: Config, events: impl IntoIterator<Item = Event>) -> Result<Vec<Row>, Error> {
    let events: Vec<Event> = events.into_iter().collect();
    config.settings.append_only |= !config.settings.members && events.iter().all(|event| event.id.is_empty());
    let mut state = State::new(config, false)?;
    for event in events {
        let (changes, mut values) = ([Change::put(event)], Vec::new());
        let edit = edits(&state, &changes, &mut values)?[0];
        state.apply(&edit).map_err(|refusal| refusal.of(edit.id))?;
    }
    let mut rows = Vec::new();
    state.emit_final_rows(Time::MAX, &mut rows, usize::MAX);
    Ok(rows)
}
