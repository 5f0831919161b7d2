//! Windows of whole days or months, with boundaries in civil time.

use jiff::civil::Date;

use super::{DAY, Zone};
use crate::{Error, Time};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Step {
    Days(i64),
    Months(i64),
}

impl Step {
    /// A lower and an upper bound on its length in days. For several months they may be wider than need be.
    fn days(self) -> (i64, i64) {
        match self {
            Self::Days(days) => (days, days),
            Self::Months(months) => (months / 12 * 365 + months % 12 * 28, months / 12 * 366 + months % 12 * 31),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Calendar {
    size: Step,
    slide: Step,
    anchor: Date,
    anchor_day: i64,
    offset: i64,
    zone: Zone,
}

const EPOCH: Date = Date::constant(1970, 1, 1);

pub(super) fn days_since_epoch(date: Date) -> i64 {
    date.duration_since(EPOCH).as_secs() / 86_400
}

/// The same day of the month, `months` later, or that month's last day. In days since the epoch.
fn months_after(date: Date, months: i64) -> i64 {
    let month = i64::from(date.year()) * 12 + i64::from(date.month() - 1) + months;
    // The calendar repeats every 400 years, which lets this go past the years that `Date` holds.
    let (era, month) = (month.div_euclid(4800), month.rem_euclid(4800));
    let first = Date::new((month / 12) as i16, (month % 12 + 1) as i8, 1).unwrap_or(EPOCH);
    era * 146_097 + days_since_epoch(first) + i64::from(date.day().min(first.days_in_month()) - 1)
}

impl Calendar {
    pub fn new(size: Step, slide: Step, anchor: Date, offset: i64, zone: Zone) -> Result<Self, Error> {
        if offset.unsigned_abs() > 366 * DAY as u64 {
            return Err(Error::config("the offset of a calendar window must be within a year; use an anchor"));
        }
        Ok(Self { size, slide, anchor, anchor_day: days_since_epoch(anchor), offset, zone })
    }

    pub fn overlap(&self) -> Option<i64> {
        match (self.size, self.slide) {
            (Step::Months(size), Step::Months(slide)) => (slide <= size).then(|| (size - 1) / slide + 1),
            (size, slide) => (slide.days().1 <= size.days().0).then(|| (size.days().1 - 1) / slide.days().0 + 1),
        }
    }

    pub fn longest(&self) -> i64 {
        self.size.days().1 * DAY
    }

    fn start_day(&self, index: i64) -> i64 {
        match self.slide {
            Step::Days(days) => self.anchor_day + index * days,
            Step::Months(months) => months_after(self.anchor, index * months),
        }
    }

    fn instant(&self, day: i64) -> Time {
        self.zone.first_reaching(day * DAY + self.offset)
    }

    pub fn start(&self, index: i64) -> Time {
        self.instant(self.start_day(index))
    }

    pub fn end(&self, index: i64) -> Time {
        self.instant(match (self.size, self.slide) {
            (Step::Days(days), _) => self.start_day(index) + days,
            (Step::Months(size), Step::Months(slide)) => months_after(self.anchor, index * slide + size),
            (Step::Months(size), Step::Days(_)) => {
                let day = self.start_day(index);
                let in_era = jiff::SignedDuration::from_hours(day.rem_euclid(146_097) * 24);
                day.div_euclid(146_097) * 146_097 + months_after(EPOCH.saturating_add(in_era), size)
            }
        })
    }

    pub fn last_started(&self, time: Time) -> i64 {
        let days = (time + self.zone.offset_at(time) - self.offset).div_euclid(DAY) - self.anchor_day;
        let mut index = match self.slide {
            Step::Days(slide) => days.div_euclid(slide),
            Step::Months(slide) => (days * 4800).div_euclid(146_097 * slide),
        };
        while self.start(index) > time {
            index -= 1;
        }
        while self.start(index + 1) <= time {
            index += 1;
        }
        index
    }
}
