//! The one state machine behind [`Engine`](crate::Engine) and the batch feed.
//!
//! A change is first judged without touching anything (`judge`), then written (`write`). Rows are
//! not stored: `rows` folds them from a key's timeline when they are needed. `sweep` moves the
//! watermark, and forgets. `bulk` and `harvest` do the same for many records and rows at once.

mod bulk;
mod events;
mod harvest;
mod id_index;
mod ids;
mod judge;
mod keys;
mod number_index;
mod numbering;
mod prefetch;
mod rebuild;
mod recents;
mod rows;
mod snapshot;
mod sweep;
mod timeline;
mod timers;
mod write;

use std::ops::RangeInclusive;

pub(crate) use events::Events;
pub(crate) use ids::Digest;
use ids::{Ids, Standing};
use keys::Keys;
pub use numbering::Numbering;
pub(crate) use prefetch::prefetch;
use recents::Recents;
use timeline::Holds;
use timers::Timers;

use crate::aggregate::{Input, Parts, Summaries};
use crate::key::KeyRef;
use crate::window::{Cell, Shape};
use crate::{Config, Decimal, Error, Event, Reason, Row, Text, Time, Value};

/// Slots are numbered with 32 bits, less a few reserved values.
const MAX_SLOTS: u64 = 4_000_000_000;

/// An event to write, borrowed from wherever it came from.
#[derive(Clone, Copy)]
pub(crate) struct Put<'a> {
    pub key: KeyRef<'a>,
    pub time: Time,
    /// One per input.
    pub values: &'a [Value],
    pub fields: &'a [(Text, Value)],
}

/// A change to one id.
#[derive(Clone, Copy)]
pub(crate) struct Edit<'a> {
    pub digest: Digest,
    /// May be empty if the state does not keep ids as text.
    pub id: &'a str,
    pub revision: Option<Decimal>,
    /// `None` removes.
    pub put: Option<Put<'a>>,
}

/// What an accepted change did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Applied,
    Unchanged,
    Stale,
}

/// The two lines that move through time. A row's phase changes when one reaches its end.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Frontier {
    /// The horizon: the watermark minus the lateness.
    Final = 0,
    /// The watermark.
    Closing = 1,
}

pub(crate) struct State {
    pub config: Config,
    pub version: u64,
    /// `Time::MIN` until there is one, and `Time::MAX` once the input has ended.
    watermark: Time,
    /// Rows that end at or before this are final.
    horizon: Time,
    /// The horizon at the last forgetting. A sliding window that ended by then may have lost some of its events.
    forgotten_through: Time,
    /// Whether a harvest has paused with rows still due.
    is_harvesting: bool,
    /// The highest time of any event that was written.
    highest: Time,
    /// Events written so far, in an append-only state.
    arrivals: u64,
    /// Events held, and events forgotten.
    pub live: u64,
    pub sealed: u64,

    shape: Shape,
    valid_times: RangeInclusive<Time>,
    /// No row ends after this. Asking a grid about a later time could overflow.
    last_end: Time,
    holds: Holds,
    /// The session gap if timelines are walked to find sessions, else 0.
    walk_gap: i64,
    /// Whether the caller takes deltas. Without, rows that start closing need no timers.
    tracks_deltas: bool,
    /// Whether rows are folded often enough for cached summaries to pay.
    caches: bool,
    /// Whether a put into an existing pane or session only adds to its stats, and moves its end by the gap.
    keeps_recents: bool,

    keys: Keys,
    recents: Recents,
    events: Events,
    ids: Ids,
    summaries: Summaries,
    timers: [Timers; 2],
    /// Keys with final entries that are not yet forgotten.
    unswept: Vec<u32>,
    /// The keys that it left, and the records since.
    last_reaping: (usize, usize),
    recent_cells: [Cell; 2],
    parts: Parts,
    folded: Vec<Row>,
    due_keys: Vec<(u128, u32)>,
    ripe: Vec<harvest::Ripe>,
    drained: Vec<u32>,
}

impl State {
    pub fn new(config: Config, tracks_deltas: bool) -> Result<Self, Error> {
        config.check()?;
        let settings = &config.settings;
        let shape = Shape::new(&settings.window)?;
        let summaries = Summaries::new(&config.aggregates);
        let refolds = match &shape {
            Shape::Grid(grid) => tracks_deltas || grid.overlap() > Some(1),
            Shape::Session(_) => tracks_deltas && !settings.append_only,
        };
        let mut state = Self {
            version: 0,
            watermark: Time::MIN,
            horizon: Time::MIN,
            forgotten_through: Time::MIN,
            highest: Time::MIN,
            arrivals: 0,
            live: 0,
            sealed: 0,
            valid_times: shape.times(),
            last_end: match &shape {
                Shape::Grid(grid) => grid.end(grid.last_started(*grid.times().end())),
                Shape::Session(_) => Time::MAX,
            },
            holds: if settings.append_only { Holds::Summaries } else { Holds::Events },
            walk_gap: match &shape {
                Shape::Session(session) if !settings.append_only => session.gap,
                _ => 0,
            },
            tracks_deltas,
            caches: refolds && !summaries.holistic && !settings.members,
            keeps_recents: settings.lean
                && summaries.has_only_stats()
                && match &shape {
                    Shape::Grid(_) => true,
                    Shape::Session(session) => session.cut.is_none() && !(tracks_deltas && settings.lateness > 0),
                },
            recents: Recents::new(),
            keys: Keys::new(config.hash_seed),
            events: Events::new(summaries.inputs.len(), !settings.lean || settings.members || summaries.reads_ids),
            ids: Ids::new(&config),
            timers: [Timers::new(), Timers::new()],
            unswept: Vec::new(),
            last_reaping: (0, 0),
            recent_cells: Default::default(),
            parts: Parts::default(),
            folded: Vec::new(),
            due_keys: Vec::new(),
            ripe: Vec::new(),
            drained: Vec::new(),
            is_harvesting: false,
            shape,
            summaries,
            config,
        };
        state.set_watermark(state.config.initial_watermark.unwrap_or(Time::MIN));
        Ok(state)
    }

    pub fn inputs(&self) -> &[Input] {
        &self.summaries.inputs
    }

    /// Appends the value of each input, from an event's fields.
    pub fn read_inputs(&self, fields: &[(Text, Value)], values: &mut Vec<Value>) -> Result<(), Reason> {
        for input in self.inputs() {
            let value = fields.iter().find(|(name, _)| **name == input.field).map_or(&Value::Null, |(_, value)| value);
            if input.numeric && !matches!(value, Value::Null | Value::Number(_)) {
                return Err(Reason::BadNumber);
            }
            values.push(value.clone());
        }
        Ok(())
    }

    pub fn keeps_id_text(&self) -> bool {
        self.events.is_detailed()
    }

    #[inline]
    pub fn watermark(&self) -> Option<Time> {
        (self.watermark != Time::MIN).then_some(self.watermark)
    }

    #[inline]
    fn set_watermark(&mut self, watermark: Time) {
        self.watermark = watermark;
        let lateness = if watermark == Time::MAX { 0 } else { self.config.settings.lateness };
        self.horizon = watermark.saturating_sub_unsigned(lateness);
    }

    /// With `remember`, sessions that ended by this time may have left no trace.
    #[inline]
    fn remembered_from(&self) -> Time {
        self.config.settings.remember.map_or(Time::MIN, |remember| self.horizon.saturating_sub_unsigned(remember))
    }

    /// Whether it matters at which watermark an id was sealed or removed.
    pub fn dates_marks(&self) -> bool {
        self.holds == Holds::Events && self.config.settings.remember.is_some()
    }

    pub fn valid_times(&self) -> RangeInclusive<Time> {
        self.valid_times.clone()
    }

    #[inline]
    pub fn is_valid_time(&self, time: Time) -> bool {
        (*self.valid_times.start() <= time) & (time <= *self.valid_times.end())
    }

    fn event_in(&self, slot: u32) -> Event {
        let stored = self.events[slot];
        let (id, fields) = (self.events.id(slot).into(), self.events.fields(slot).into());
        Event { id, key: self.keys[stored.key].key.clone(), time: stored.time, fields }
    }

    fn live_slot(&self, digest: Digest) -> Option<u32> {
        if let (_, Standing::Live(slot)) = self.ids.find(digest)? { Some(slot) } else { None }
    }

    pub fn event(&self, digest: Digest) -> Option<Event> {
        self.live_slot(digest).map(|slot| self.event_in(slot))
    }

    pub fn events(&self) -> Vec<Event> {
        let keys = self.keys.slots().filter(|_| self.holds == Holds::Events);
        let entries = keys.flat_map(|key| self.keys[key].timeline.entries());
        let mut events: Vec<Event> = entries.map(|entry| self.event_in(entry.slot)).collect();
        events.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        events
    }

    /// The keys, and their ids or summaries.
    pub fn weight(&self) -> usize {
        self.keys.occupancy().0 + self.ids.occupancy().0.max(self.summaries.occupancy().0)
    }

    /// How many slots are allocated but unused, if that is most of them and worth a rebuild.
    pub fn waste(&self) -> Option<usize> {
        let pools = [self.keys.occupancy(), self.events.occupancy(), self.ids.occupancy(), self.summaries.occupancy()];
        let (used, allocated) = pools.iter().fold((0, 0), |total, pool| (total.0 + pool.0, total.1 + pool.1));
        (allocated > 2 * used + if cfg!(test) { 0 } else { 4096 }).then_some(allocated - used)
    }
}
