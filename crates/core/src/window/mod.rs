//! Kinds of window, and where their boundaries fall.

mod calendar;
mod clock;
mod grid;
mod schedule;
mod timetable;
mod zone;

use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

pub(crate) use grid::{Grid, Pane};
pub use schedule::{Schedule, ScheduleLine};
pub use zone::Zone;

use crate::{Error, Time};

const SECOND: i64 = 1_000_000;
const DAY: i64 = 86_400 * SECOND;
/// 0001-01-01T00:00:00Z.
pub const FIRST_CIVIL: Time = -719_162 * DAY;
/// The last microsecond of 9998.
pub const LAST_CIVIL: Time = 2_932_532 * DAY - 1;

/// The size or slide of a window. Calendar units take times to be microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Period {
    /// A fixed number of ticks.
    Ticks(i64),
    /// Civil days, of 23, 24 or 25 hours.
    Days(u32),
    /// Weeks, which start on Monday unless an anchor says otherwise.
    Weeks(u32),
    /// Calendar months.
    Months(u32),
    /// Calendar years.
    Years(u32),
}

impl From<i64> for Period {
    fn from(ticks: i64) -> Self {
        Self::Ticks(ticks)
    }
}

/// How events are grouped in time. Every window is half-open: `[start, end)`.
///
/// ```
/// use retide_core::{Period, Window, Zone};
///
/// let visits = Window::session(30);
/// let every_ten = Window::sliding(60, 10).offset(5);
/// let billing = Window::tumbling(Period::Months(1)).zone(Zone::named("Europe/Paris")?).anchor(2024, 1, 31);
/// # Ok::<(), retide_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window(pub(crate) Spec);

/// A window as it was asked for. Snapshots store it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Spec {
    gap: Option<i64>,
    /// Size and slide: of the windows, or of the cut of sessions.
    periods: Option<(Period, Period)>,
    offset: i64,
    zone: Option<Zone>,
    anchor: Option<(i16, i8, i8)>,
    #[serde(skip)]
    misplaced_cut: bool,
}

impl Window {
    /// Windows of `size` that follow one another.
    pub fn tumbling(size: impl Into<Period>) -> Self {
        let size = size.into();
        Self::sliding(size, size)
    }

    /// Windows of `size`, one starting every `slide`. An event may be in at most 100,000 of them.
    pub fn sliding(size: impl Into<Period>, slide: impl Into<Period>) -> Self {
        Self(Spec { periods: Some((size.into(), slide.into())), ..Spec::default() })
    }

    /// Runs of events that are less than `gap` apart. A session ends `gap` after its last event.
    pub fn session(gap: i64) -> Self {
        Self(Spec { gap: Some(gap), ..Spec::default() })
    }

    /// Ends sessions at the boundaries of tumbling windows of this size. For sessions only.
    #[must_use]
    pub fn cut(mut self, size: impl Into<Period>) -> Self {
        let size = size.into();
        self.0.periods = Some((size, size));
        self.0.misplaced_cut = self.0.gap.is_none();
        self
    }

    /// Moves every boundary later by `ticks`, on the local clock.
    #[must_use]
    pub fn offset(mut self, ticks: i64) -> Self {
        self.0.offset = ticks;
        self
    }

    /// Puts boundaries on the clock of `zone`. A slide under a day must then divide 24 hours.
    #[must_use]
    pub fn zone(mut self, zone: Zone) -> Self {
        self.0.zone = Some(zone).filter(|zone| !zone.is_utc());
        self
    }

    /// Computes every boundary from this date, instead of 1970-01-01 or, for weeks, the Monday after it.
    #[must_use]
    pub fn anchor(mut self, year: i16, month: i8, day: i8) -> Self {
        self.0.anchor = Some((year, month, day));
        self
    }
}

/// A checked [`Window`], ready to place events.
#[derive(Clone, Debug)]
pub(crate) enum Shape {
    Grid(Grid),
    Session(Session),
}

#[derive(Clone, Debug)]
pub(crate) struct Session {
    pub gap: i64,
    pub cut: Option<Grid>,
}

impl Session {
    /// Where a session would end if its last event were at `time`.
    #[inline]
    pub fn reach(&self, time: Time) -> Time {
        (time + self.gap).min(self.cut_bounds(time).1)
    }

    /// The bounds of the cut that `time` is in. No session crosses them.
    #[inline]
    pub fn cut_bounds(&self, time: Time) -> (Time, Time) {
        self.cut.as_ref().map_or((Time::MIN, Time::MAX), |cut| {
            let index = cut.last_started(time);
            (cut.start(index), cut.end(index))
        })
    }
}

impl Shape {
    pub fn new(spec: &Spec) -> Result<Self, Error> {
        if spec.misplaced_cut {
            return Err(Error::config("only sessions can be cut"));
        }
        let grid = spec.periods.map(|(size, slide)| Grid::new(size, slide, spec)).transpose()?;
        match (spec.gap, grid) {
            (None, Some(grid)) => Ok(Self::Grid(grid)),
            (Some(1..), None) if spec.offset != 0 || spec.anchor.is_some() => {
                Err(Error::config("a session has no boundaries for an offset or anchor to move, unless it is cut"))
            }
            (Some(gap @ 1..), cut) => Ok(Self::Session(Session { gap, cut })),
            _ => Err(Error::config("a session's gap must be above zero")),
        }
    }

    /// The grid, if its windows follow one another. Otherwise the error says that `what` needs that.
    pub fn tumbling_grid(&self, what: &str) -> Result<&Grid, Error> {
        match self {
            Self::Grid(grid) if grid.is_tumbling() => Ok(grid),
            _ => Err(Error::config(format!("{what} needs tumbling windows, not sliding ones or sessions"))),
        }
    }

    /// The times whose windows can be computed without overflow.
    pub fn times(&self) -> RangeInclusive<Time> {
        match self {
            Self::Grid(grid) => grid.times(),
            Self::Session(Session { gap, cut }) => {
                let cut = cut.as_ref().map_or(Time::MIN + 1..=Time::MAX, Grid::times);
                *cut.start()..=(*cut.end()).min(Time::MAX - 1 - gap)
            }
        }
    }
}
