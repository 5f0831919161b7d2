//! The one state machine behind [`Engine`](crate::Engine) and the [operator](crate::operator).
//!
//! # Terms
//!
//! - The **horizon** is the watermark minus the lateness. A row that ends at or before it is final. A change is
//!   **on time** if its event times are at or after the horizon, and it then cannot touch a final row.
//! - A **pane** is the stretch of time between two neighbouring window boundaries. All events of a pane are in the
//!   same windows.
//! - A **summary** is the state of every aggregate over some events.
//! - A key's **timeline** holds its events in time order. A job without ids cannot be corrected, so its timelines
//!   hold one summary for each pane or session instead.
//! - A **tally** is a counted copy of a large row's values, from which `distinct` and percentiles are read. It is
//!   updated by each change, since the summaries of those aggregates are too large to cache.
//! - A key's **samples** are the values of a field that `integral`, `twa` or `increase` reads, in time order.
//! - A **schedule** gives some keys tumbling windows of their own, and `reschedule` changes it.
//! - A table **spills** its events: it stores them, and keeps one summary for each **slice** of them. See `spill`.
//! - To **forget** an event is to free it once all its rows are final. Its id is then **sealed**.
//! - An **adjustment** is a change to the events of a final row, which a table may take. See `adjustments`.
//! - A **tombstone** records that an id was sealed or retracted. With `remember`, tombstones **expire**.
//!
//! # Layout
//!
//! The state is made of parts. Each owns its fields and asserts its own invariants: `progress`, `windows`, `keys`
//! with their `timeline`s, `key_cache`, `pane_cache`, `large_rows`, `ids`, `samples`, `slices` and `timers`, as well as
//! the event slots and the summaries.
//!
//! The other modules are the operations that span several parts. A change is first checked without touching anything
//! (`validate`), and then made (`write`), so nothing is ever rolled back. Rows are not stored: `rows` folds them from
//! a timeline when they are needed. `advance` moves the watermark, and `forget` frees what has become final.
//! `fast_path`, `final_rows` and `final_panes` write and emit in bulk, for callers that need no deltas. For those,
//! `deferral` and `backlog` also put work off until a row can be final. `tallies` reads rows through their tallies, and
//! `after_images` lets a commit fold each row once, however many of its records touch it. `history` answers what a
//! table asks in order to index the changes to each key.

mod adjustments;
mod advance;
mod after_images;
mod backlog;
mod deferral;
mod fast_path;
mod final_panes;
mod final_rows;
mod forget;
mod history;
mod ids;
mod key_cache;
mod keys;
mod large_rows;
mod pane_cache;
mod prefetch;
mod progress;
mod rebuild;
mod reschedule;
mod rows;
mod samples;
mod slices;
mod snapshot;
mod spill;
mod spilled_samples;
mod tallies;
mod timeline;
mod timers;
mod validate;
mod windows;
mod write;

use std::ops::RangeInclusive;

use adjustments::Adjustments;
use after_images::PendingRows;
use backlog::Backlog;
use deferral::Deferral;
pub(crate) use fast_path::KeyLookups;
use final_rows::Emitter;
use ids::{IdState, Ids};
use key_cache::KeyCache;
use keys::Keys;
use large_rows::LargeRows;
use pane_cache::PaneCache;
use progress::Progress;
use samples::Samples;
use slices::Slices;
use timeline::{Holds, TreeOptions};
use timers::Timers;
use windows::Windows;

use crate::aggregate::{Parts, Summaries, Tally};
use crate::batch::Input;
use crate::digest::Digest;
use crate::event_slots::EventSlots;
use crate::window::Shape;
use crate::{Config, Error, Event, Reason, Row, Text, Time, Value};

pub(crate) struct State {
    config: Config,
    mode: Mode,
    windows: Windows,
    progress: Progress,
    keys: Keys,
    key_cache: KeyCache,
    pane_cache: PaneCache,
    ids: Ids,
    events: EventSlots,
    summaries: Summaries,
    samples: Samples,
    large_rows: LargeRows,
    /// It is `None` unless after-images are deferred.
    pending_rows: Option<PendingRows>,
    deferral: Option<Deferral>,
    backlog: Backlog,
    adjustments: Adjustments,
    slices: Slices,
    timers: Timers,
    emitter: Emitter,
    scratch: Scratch,
}

/// How the state works for its config. It changes only if the input ends while timelines are deferred.
struct Mode {
    holds: Holds,
    tree: TreeOptions,
    /// Whether the caller takes deltas.
    tracks_deltas: bool,
    /// Whether a row's step from open to closing needs a timer. It does only if that step has a delta of its own.
    tracks_closing: bool,
    /// Whether rows are folded often enough for summaries in the nodes of timelines to pay.
    caches_summaries: bool,
    /// Whether large rows get tallies. They do if they are read again and again, and some aggregate needs one.
    keeps_tallies: bool,
    /// Whether a put into an existing pane or session can go through the pane cache. It can if it only adds to
    /// counts and sums, and moves a session's end by the gap.
    caches_panes: bool,
    /// Whether such a put can wait in the backlog while there is no watermark. It can if only final rows are read.
    uses_backlog: bool,
    /// Whether its timelines hold summaries, of which only the final rows are read, and each only once.
    emits_summaries: bool,
}

/// Buffers that are kept only to save allocating them. No operation depends on what another left in them.
#[derive(Default)]
struct Scratch {
    parts: Parts,
    rows: Vec<Row>,
    /// The slots of the keys whose timers are due, each paired with a number to sort it by.
    due_keys: Vec<(u128, u32)>,
    /// The slots of the entries that are being forgotten.
    drained: Vec<u32>,
}

/// Whether each row is exactly one entry of a timeline, which is then its summary.
fn has_one_summary_per_row(config: &Config, shape: &Shape) -> bool {
    config.settings.append_only
        && match shape {
            Shape::Grid(grid) => grid.is_tumbling(),
            Shape::Session(_) => true,
        }
}

/// The tally that each large row starts from.
fn empty_tally(config: &Config, shape: &Shape, summaries: &Summaries) -> Tally {
    if has_one_summary_per_row(config, shape) {
        // The row's summary is a set of its values already, and counting them takes no time.
        summaries.empty_tally().without_distinct()
    } else {
        summaries.empty_tally()
    }
}

impl Mode {
    fn new(config: &Config, shape: &Shape, summaries: &Summaries, tracks_deltas: bool) -> Self {
        let settings = &config.settings;
        let tracks_closing = tracks_deltas && settings.lateness > 0;
        let folds_rows_repeatedly = match shape {
            Shape::Grid(grid) => tracks_deltas || grid.overlap() > Some(1),
            Shape::Session(_) => tracks_deltas && !settings.append_only,
        };
        let has_simple_ends = match shape {
            Shape::Grid(_) => true,
            Shape::Session(session) => session.cut.is_none() && !tracks_closing,
        };
        let gap = match shape {
            Shape::Session(session) if !settings.append_only => session.gap,
            _ => 0,
        };
        let looks_back = config.aggregates.iter().any(|agg| agg.look_back().is_some());
        let keeps_tallies = tracks_deltas && empty_tally(config, shape, summaries).has_columns();
        // Caches leave out the holistic aggregates, so they are of use only beside a tally that has all of those.
        let can_use_caches = !summaries.is_holistic() || (keeps_tallies && !has_one_summary_per_row(config, shape));
        let caches_panes = settings.lean && summaries.has_only_stats() && has_simple_ends && !looks_back;
        Self {
            holds: if settings.append_only { Holds::Summaries } else { Holds::Events },
            tree: TreeOptions::new(gap, &config.tuning),
            tracks_deltas,
            tracks_closing,
            caches_summaries: folds_rows_repeatedly && can_use_caches && !settings.members,
            keeps_tallies,
            caches_panes,
            uses_backlog: caches_panes && !tracks_deltas,
            emits_summaries: settings.append_only && !tracks_deltas && settings.adjust.is_none(),
        }
    }
}

impl State {
    pub fn new(config: Config, tracks_deltas: bool) -> Result<Self, Error> {
        config.check()?;
        let settings = &config.settings;
        let shape = Shape::new(&settings.window)?;
        config.check_shape(&shape)?;
        let mut keys = Keys::new(config.hash_seed);
        if let Shape::Grid(grid) = &shape {
            keys.set_schedule(config.schedule.clone(), grid);
        }
        let summaries = Summaries::new(&config.aggregates, settings.per());
        let samples = Samples::new(&config, summaries.inputs());
        // Samples have their ids, and a correction names its own. Only spilling needs the id of an event beside that,
        // and a state whose ids are numbered never spills.
        let may_spill_samples = samples.are_kept() && !config.numbered_ids;
        let keeps_details = !settings.lean || settings.members || summaries.reads_ids() || may_spill_samples;
        Ok(Self {
            mode: Mode::new(&config, &shape, &summaries, tracks_deltas),
            large_rows: LargeRows::new(empty_tally(&config, &shape, &summaries), &config.tuning),
            pending_rows: None,
            deferral: None,
            backlog: Backlog::default(),
            windows: Windows::new(shape),
            progress: Progress::new(settings, config.initial_watermark.unwrap_or(Time::MIN)),
            keys,
            samples,
            key_cache: KeyCache::new(config.tuning.pane_cache_slots),
            pane_cache: PaneCache::new(config.tuning.pane_cache_slots),
            ids: Ids::new(&config),
            events: EventSlots::new(summaries.inputs().len(), keeps_details),
            adjustments: Adjustments::default(),
            slices: Slices::default(),
            timers: Timers::new(),
            emitter: Emitter::default(),
            scratch: Scratch::default(),
            summaries,
            config,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn inputs(&self) -> &[Input] {
        self.summaries.inputs()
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
        self.events.has_details() || self.samples.are_kept()
    }

    /// How many commands an [`Engine`](crate::Engine) has accepted.
    pub fn version(&self) -> u64 {
        self.progress.version()
    }

    pub fn count_command(&mut self) {
        self.progress.count_command();
    }

    #[inline]
    pub fn watermark(&self) -> Option<Time> {
        Some(self.progress.watermark()).filter(|watermark| *watermark != Time::MIN)
    }

    pub fn live_events(&self) -> u64 {
        self.progress.live_events()
    }

    pub fn sealed_events(&self) -> u64 {
        self.progress.sealed_events()
    }

    /// Whether it matters at which watermark an id was sealed or retracted.
    fn tombstones_expire(&self) -> bool {
        self.mode.holds == Holds::Events && self.config.settings.remember.is_some()
    }

    pub fn valid_times(&self) -> RangeInclusive<Time> {
        self.windows.valid_times()
    }

    /// About how many windows each event is in.
    pub fn overlap(&self) -> u64 {
        self.windows.overlap()
    }

    fn event_in(&self, slot: u32) -> Event {
        let stored = self.events[slot];
        Event {
            id: self.events.id(slot).into(),
            key: self.keys[stored.key].key.clone(),
            time: stored.time,
            fields: self.events.fields(slot).into(),
        }
    }

    fn live_slot(&self, digest: Digest) -> Option<u32> {
        match self.ids.find(digest)?.state {
            IdState::Live(slot) => Some(slot),
            IdState::Sealed | IdState::Removed => None,
        }
    }

    pub fn event(&self, digest: Digest) -> Option<Event> {
        self.live_slot(digest).map(|slot| self.event_in(slot))
    }

    /// Every live event, by id.
    pub fn events(&self) -> Vec<Event> {
        if self.mode.holds == Holds::Summaries {
            return Vec::new();
        }
        let entries = self.keys.slots().flat_map(|key| self.keys[key].timeline.entries());
        let mut events: Vec<Event> = entries.map(|entry| self.event_in(entry.slot)).collect();
        events.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        events
    }

    /// About how many items a snapshot would hold: the keys, their ids or summaries, their samples and the schedule.
    pub fn size(&self) -> usize {
        let entries = self.ids.occupancy().used.max(self.summaries.occupancy().used);
        self.keys.occupancy().used + entries + self.samples.count() + self.schedule().lines().len()
    }
}
