//! What an engine computes.

use crate::tuning::Tuning;
use crate::window::{Schedule, Shape, Spec};
use crate::{Agg, Error, Time, Window};

/// What an engine computes. It is checked when an [`Engine`](crate::Engine) is made from it.
///
/// ```
/// use retide_core::{Agg, Config, Window};
///
/// let config = Config::new(Window::session(30)).lateness(60).aggregates([Agg::count(), Agg::sum("cents")]);
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) settings: Settings,
    pub(crate) aggregates: Vec<Agg>,
    /// The schedule that a new state starts with. A snapshot has its own.
    pub(crate) schedule: Schedule,
    pub(crate) initial_watermark: Option<Time>,
    pub(crate) max_events: Option<u64>,
    pub(crate) report_events: bool,
    pub(crate) hash_seed: u64,
    /// Whether ids come as the numbers that an [`IdNumbering`](crate::numbering::IdNumbering) gave them.
    pub(crate) numbered_ids: bool,
    pub(crate) shard: ShardId,
    pub(crate) tuning: Tuning,
}

/// Which share of the keys an engine has: number `index` of `2^bits`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ShardId {
    pub bits: u32,
    pub index: u32,
}

/// The part of a config that gives state its meaning. A snapshot stores it, and opens only with the same.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Settings {
    pub window: Spec,
    pub lateness: u64,
    pub remember: Option<u64>,
    pub trigger_count: Option<u64>,
    pub members: bool,
    pub append_only: bool,
    pub required: Vec<String>,
    /// Keeps only what rows need of an event, so that events cannot be read back.
    pub lean: bool,
    pub per: Option<u64>,
    pub hold: Option<u64>,
    /// For how long a final row's events can still change. [`u64::MAX`] is for ever.
    pub adjust: Option<u64>,
}

impl Settings {
    /// The unit of time of `integral` and `duration`, in ticks.
    pub fn per(&self) -> u64 {
        self.per.unwrap_or(1)
    }
}

impl Config {
    /// Counts the events in each `window`, with no lateness, remembering every id for ever.
    pub fn new(window: Window) -> Self {
        Self {
            settings: Settings { window: window.0, ..Settings::default() },
            aggregates: vec![Agg::count()],
            schedule: Schedule::default(),
            initial_watermark: None,
            max_events: None,
            report_events: false,
            hash_seed: 0,
            numbered_ids: false,
            shard: ShardId::default(),
            tuning: Tuning::DEFAULT,
        }
    }

    /// Sets the values of each row.
    #[must_use]
    pub fn aggregates(mut self, aggregates: impl IntoIterator<Item = Agg>) -> Self {
        self.aggregates = aggregates.into_iter().collect();
        self
    }

    /// Keeps a row correctable until the watermark is `ticks` past its end.
    #[must_use]
    pub fn lateness(mut self, ticks: u64) -> Self {
        self.settings.lateness = ticks;
        self
    }

    /// Lets the tombstone of a sealed or removed id expire after `ticks`, so that memory stays bounded.
    ///
    /// An expired id is treated as new. With sessions, a put older than `watermark - lateness - ticks`
    /// is refused unless it falls inside a live session.
    #[must_use]
    pub fn remember(mut self, ticks: u64) -> Self {
        self.settings.remember = Some(ticks);
        self
    }

    /// Makes a row [closing](crate::Phase::Closing) while it has at least `events`. Finality is not affected.
    #[must_use]
    pub fn trigger_count(mut self, events: u64) -> Self {
        self.settings.trigger_count = Some(events);
        self
    }

    /// Measures time in units of `ticks`, for [`Agg::integral`] and [`Agg::duration`]. The default is one tick.
    #[must_use]
    pub fn per(mut self, ticks: u64) -> Self {
        self.settings.per = Some(ticks).filter(|ticks| *ticks != 1);
        self
    }

    /// Lets a level lapse once its sample is `ticks` old, for [`Agg::integral`] and [`Agg::twa`].
    #[must_use]
    pub fn hold(mut self, ticks: u64) -> Self {
        self.settings.hold = Some(ticks);
        self
    }

    /// For retide's own crates: gives some keys tumbling windows of their own.
    #[doc(hidden)]
    #[must_use]
    pub fn schedule(mut self, schedule: Schedule) -> Self {
        self.schedule = schedule;
        self
    }

    /// For tables: keeps the events of a final row for so many ticks, and books changes to them as adjustments.
    #[doc(hidden)]
    #[must_use]
    pub fn adjust(mut self, ticks: u64) -> Self {
        self.settings.adjust = Some(ticks);
        self
    }

    /// Lists the ids of its events in each row, at a cost of O(row) per row.
    #[must_use]
    pub fn members(mut self, listed: bool) -> Self {
        self.settings.members = listed;
        self
    }

    /// Keeps summaries instead of events. Events then need no id, and cannot be replaced or removed.
    #[must_use]
    pub fn append_only(mut self, append_only: bool) -> Self {
        self.settings.append_only = append_only;
        self
    }

    /// Refuses an event that lacks this field. Otherwise aggregates skip it, as in SQL.
    #[must_use]
    pub fn require(mut self, field: impl Into<String>) -> Self {
        self.settings.required.push(field.into());
        self.settings.required.sort();
        self.settings.required.dedup();
        self
    }

    /// Starts with this watermark, instead of none.
    #[must_use]
    pub fn initial_watermark(mut self, watermark: Time) -> Self {
        self.initial_watermark = Some(watermark);
        self
    }

    /// Refuses a transaction that would leave more than `events` that are not yet forgotten.
    #[must_use]
    pub fn max_events(mut self, events: u64) -> Self {
        self.max_events = Some(events);
        self
    }

    /// Fills [`Outcome::events`](crate::Outcome::events) with each changed event, before and after.
    #[must_use]
    pub fn report_events(mut self, report: bool) -> Self {
        self.report_events = report;
        self
    }

    /// Seeds the hash tables. Give a random number if keys or ids are untrusted. No result depends on it.
    #[must_use]
    pub fn hash_seed(mut self, seed: u64) -> Self {
        self.hash_seed = seed;
        self
    }

    /// For tests: sets the sizes of buffers, caches and trees.
    #[doc(hidden)]
    #[must_use]
    pub fn tuning(mut self, tuning: Tuning) -> Self {
        self.tuning = tuning;
        self
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        if self.settings.trigger_count == Some(0) {
            return Err(Error::config("a trigger count must be at least 1"));
        }
        if self.settings.members && self.settings.append_only {
            return Err(Error::config("member lists need events with ids, which an append-only engine does not keep"));
        }
        if self.settings.per == Some(0) || self.settings.hold == Some(0) {
            return Err(Error::config("a unit of time, and the time that a level is held for, must be above zero"));
        }
        self.aggregates.iter().try_for_each(Agg::check)
    }

    /// Checks what needs a particular kind of window.
    pub(crate) fn check_shape(&self, shape: &Shape) -> Result<(), Error> {
        if let Some(agg) = self.aggregates.iter().find(|agg| agg.look_back().is_some()) {
            shape.tumbling_grid(&agg.to_string())?;
        }
        if self.settings.adjust.is_some() {
            shape.tumbling_grid("booking adjustments")?;
        }
        if !self.schedule.is_empty() {
            shape.tumbling_grid("a schedule")?;
        }
        Ok(())
    }
}
