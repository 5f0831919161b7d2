//! Numbered windows with fixed boundaries: tumbling, sliding, calendar and scheduled.

use std::ops::{Range, RangeInclusive};

use jiff::civil::Date;

use super::calendar::{Calendar, Step, days_since_epoch};
use super::clock::Clock;
use super::timetable::Timetable;
use super::{DAY, FIRST_CIVIL, LAST_CIVIL, Period, Spec, Zone};
use crate::{Error, Time};

/// The most windows that one event may be in.
const MAX_OVERLAP: i64 = 100_000;

/// Window `n` is `[start(n), end(n))`. Neither bound ever decreases as `n` grows.
#[derive(Clone, Debug)]
pub(crate) enum Grid {
    Fixed { size: i64, slide: i64, offset: i64 },
    Calendar(Calendar),
    Clock(Clock),
    Scheduled(Timetable),
}

/// A pane: a stretch of time whose events are all in the same windows.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pane {
    pub from: Time,
    pub until: Time,
    /// The end of the first of those windows.
    pub first_end: Time,
}

impl Pane {
    pub fn times(&self) -> Range<Time> {
        self.from..self.until
    }

    #[inline]
    pub fn contains(&self, time: Time) -> bool {
        (self.from <= time) & (time < self.until)
    }
}

enum Unit {
    Ticks(i64),
    Months(i64),
}

impl Unit {
    fn of(period: Period) -> Result<Self, Error> {
        let days = |days: i64| days.checked_mul(DAY).map(Self::Ticks);
        match period {
            Period::Ticks(ticks) => Some(Self::Ticks(ticks)),
            Period::Days(count) => days(count.into()),
            Period::Weeks(count) => days(i64::from(count) * 7),
            Period::Months(count) => Some(Self::Months(count.into())),
            Period::Years(count) => Some(Self::Months(i64::from(count) * 12)),
        }
        .filter(|unit| matches!(unit, Self::Ticks(1..=0x0fff_ffff_ffff_ffff) | Self::Months(1..=12_000)))
        .ok_or_else(|| Error::config("a size or slide must be above zero, and at most 2^60 - 1 ticks or 1,000 years"))
    }

    fn step(&self) -> Option<Step> {
        match *self {
            Self::Ticks(ticks) => (ticks % DAY == 0 && ticks / DAY <= 366_000).then_some(Step::Days(ticks / DAY)),
            Self::Months(months) => Some(Step::Months(months)),
        }
    }
}

impl Grid {
    pub fn new(size: Period, slide: Period, spec: &Spec) -> Result<Self, Error> {
        let default_day = if matches!(slide, Period::Weeks(_)) { 5 } else { 1 };
        let (year, month, day) = spec.anchor.unwrap_or((1970, 1, default_day));
        let anchor = Date::new(year, month, day)
            .ok()
            .filter(|_| year >= 1)
            .ok_or_else(|| Error::config(format!("the anchor {year:04}-{month:02}-{day:02} is not a date")))?;
        let (size, slide) = (Unit::of(size)?, Unit::of(slide)?);
        let grid = match (&size, &slide, &spec.zone) {
            (&Unit::Ticks(size), &Unit::Ticks(slide), None) => {
                let offset = (days_since_epoch(anchor) * DAY + spec.offset.rem_euclid(slide)).rem_euclid(slide);
                Self::Fixed { size, slide, offset }
            }
            (&Unit::Ticks(size), &Unit::Ticks(slide), Some(zone)) if DAY % slide == 0 && slide < DAY => {
                Self::Clock(Clock::new(size, slide, spec.offset, zone))
            }
            _ => {
                let (Some(size), Some(slide)) = (size.step(), slide.step()) else {
                    return Err(Error::config(
                        "in a time zone, a size or slide must divide 24 hours or be whole days; \
                         beside months, it must be whole days",
                    ));
                };
                let zone = spec.zone.clone().unwrap_or_else(Zone::utc);
                Self::Calendar(Calendar::new(size, slide, anchor, spec.offset, zone)?)
            }
        };
        match grid.overlap() {
            None => Err(Error::config("the slide must not exceed the size, or events between windows would be lost")),
            Some(..=MAX_OVERLAP) => Ok(grid),
            Some(overlap) => Err(Error::config(format!(
                "each event would be in {overlap} windows, and the limit is {MAX_OVERLAP}; use a longer slide"
            ))),
        }
    }

    /// About how many windows an event is in, or `None` if it could be in none.
    pub fn overlap(&self) -> Option<i64> {
        match self {
            Self::Fixed { size, slide, .. } | Self::Clock(Clock { size, slide, .. }) => {
                (slide <= size).then(|| (size - 1) / slide + 1)
            }
            Self::Calendar(calendar) => calendar.overlap(),
            Self::Scheduled(_) => Some(1),
        }
    }

    /// Whether each window starts where the one before ends, so that it is one pane.
    pub fn is_tumbling(&self) -> bool {
        self.overlap() == Some(1)
    }

    pub fn times(&self) -> RangeInclusive<Time> {
        match self {
            // The windows on either side of an event's own are computed too.
            Self::Fixed { size, slide, .. } => Time::MIN + size + 2 * slide..=Time::MAX - size - 2 * slide,
            Self::Clock(clock) => FIRST_CIVIL..=LAST_CIVIL - clock.size,
            Self::Calendar(calendar) => FIRST_CIVIL..=LAST_CIVIL - calendar.longest(),
            Self::Scheduled(timetable) => timetable.times(),
        }
    }

    #[inline(always)]
    pub fn start(&self, index: i64) -> Time {
        match self {
            Self::Fixed { slide, offset, .. } => index * slide + offset,
            Self::Calendar(calendar) => calendar.start(index),
            Self::Clock(clock) => clock.start(index),
            Self::Scheduled(timetable) => timetable.start(index),
        }
    }

    #[inline(always)]
    pub fn end(&self, index: i64) -> Time {
        match self {
            Self::Fixed { size, .. } => self.start(index) + size,
            Self::Calendar(calendar) => calendar.end(index),
            Self::Clock(clock) => clock.end(index),
            Self::Scheduled(timetable) => timetable.start(index + 1),
        }
    }

    /// The last window that starts at or before `time`.
    #[inline]
    pub fn last_started(&self, time: Time) -> i64 {
        match self {
            Self::Fixed { slide, offset, .. } => (time - offset).div_euclid(*slide),
            Self::Calendar(calendar) => calendar.last_started(time),
            Self::Clock(clock) => clock.last_started(time),
            Self::Scheduled(timetable) => timetable.last_started(time),
        }
    }

    /// The first window that ends after `time`.
    #[inline]
    pub fn first_unended(&self, time: Time) -> i64 {
        match self {
            Self::Fixed { size, slide, offset } => return (time - size - offset).div_euclid(*slide) + 1,
            Self::Scheduled(timetable) => return timetable.last_started(time),
            Self::Calendar(_) | Self::Clock(_) => {}
        }
        let (mut unended, mut stride) = (self.last_started(time), 1);
        while self.end(unended - stride) > time {
            (unended, stride) = (unended - stride, stride * 2);
        }
        while stride > 1 {
            stride /= 2;
            if self.end(unended - stride) > time {
                unended -= stride;
            }
        }
        unended
    }

    /// The windows that contain `time`.
    pub fn covering(&self, time: Time) -> RangeInclusive<i64> {
        self.first_unended(time)..=self.last_started(time)
    }

    pub fn pane(&self, time: Time) -> Pane {
        if let Self::Scheduled(timetable) = self {
            let index = timetable.last_started(time);
            let until = timetable.start(index + 1);
            return Pane { from: timetable.start(index), until, first_end: until };
        }
        let (first, last) = self.covering(time).into_inner();
        let first_end = self.end(first);
        Pane { from: self.start(last).max(self.end(first - 1)), until: self.start(last + 1).min(first_end), first_end }
    }
}
