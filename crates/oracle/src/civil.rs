//! Lists windows in a time zone by watching its clock, a quarter of an hour at a time.

use std::ops::Range;

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};

pub const QUARTER: i64 = 900_000_000;
pub const DAY: i64 = 96 * QUARTER;

pub fn instant(text: &str) -> i64 {
    text.parse::<Timestamp>().unwrap().as_microsecond()
}

fn clock(zone: &TimeZone, time: i64) -> DateTime {
    zone.to_datetime(Timestamp::from_microsecond(time).unwrap())
}

fn wall_micros(civil: DateTime) -> i64 {
    TimeZone::UTC.to_timestamp(civil).unwrap().as_microsecond()
}

/// Windows that start whenever the clock shows a multiple of `slide` or jumps past one, and span `slides` of them.
pub fn by_clock(zone: &str, slide: i64, slides: usize, around: Range<i64>) -> Vec<(i64, i64)> {
    let zone = TimeZone::get(zone).unwrap();
    let is_boundary = |&time: &i64| {
        let (before, now) = (wall_micros(clock(&zone, time - 1)), wall_micros(clock(&zone, time)));
        now % slide == 0 || now.div_euclid(slide) > before.div_euclid(slide)
    };
    let boundaries: Vec<i64> =
        (around.start - 4 * DAY..around.end + 4 * DAY).step_by(QUARTER as usize).filter(is_boundary).collect();
    boundaries.iter().zip(&boundaries[slides..]).map(|(start, end)| (*start, *end)).collect()
}

/// Windows of `size` every `slide`, both in days or in months, counted from `anchor`.
pub fn by_calendar(
    zone: &str,
    anchor: &str,
    in_months: bool,
    size: i64,
    slide: i64,
    around: Range<i64>,
) -> Vec<(i64, i64)> {
    let (zone, anchor) = (TimeZone::get(zone).unwrap(), anchor.parse::<Date>().unwrap());
    let date = |units: i64| anchor + if in_months { Span::new().months(units) } else { Span::new().days(units) };
    let midnight = |units: i64| wall_micros(date(units).into());
    let first_instant = |units: i64| {
        let mut times = (midnight(units) - 2 * DAY..).step_by(QUARTER as usize);
        times.find(|&time| clock(&zone, time).date() >= date(units)).unwrap()
    };
    let unit = if in_months { 2_629_746_000_000 } else { DAY };
    let number = |time: i64| (time - midnight(0)) / unit / slide;
    let numbers = number(around.start) - size - 3..number(around.end) + 3;
    numbers.map(|n| (first_instant(n * slide), first_instant(n * slide + size))).collect()
}
