//! Dates and times as text, in the usual formats.

use crate::civil::{DAY, SECOND, day_number};

/// A time as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    /// Microseconds since 1970-01-01T00:00, on the writer's clock.
    pub local: i64,
    /// How far that clock is ahead of UTC, if the text says.
    pub offset: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reading {
    /// The year comes first.
    Iso(Stamp),
    /// The month has its name.
    Named(Stamp),
    /// The year comes last. Either order of the other two may be a date.
    YearLast { day_first: Option<Stamp>, month_first: Option<Stamp>, dotted: bool },
}

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Copy)]
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline]
    fn eat(&mut self, any_of: &[u8]) -> Option<u8> {
        let byte = *self.0.first().filter(|byte| any_of.contains(byte))?;
        self.0 = &self.0[1..];
        Some(byte)
    }

    fn eat_word(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()));
        self.0 = &self.0[if found { word.len() } else { 0 }..];
        found
    }

    fn skip(&mut self, any_of: &[u8]) {
        while self.eat(any_of).is_some() || self.eat_word("\u{202f}") || self.eat_word("\u{a0}") {}
    }

    #[inline]
    fn digits_ahead(&self) -> usize {
        self.0.iter().take_while(|byte| byte.is_ascii_digit()).count()
    }

    #[inline]
    fn number(&mut self, least: usize, most: usize) -> Option<u32> {
        let (digits, rest) = self.0.split_at(self.digits_ahead().min(most));
        self.0 = rest;
        (digits.len() >= least).then(|| digits.iter().fold(0, |number, digit| number * 10 + u32::from(digit - b'0')))
    }

    /// The position, from 1, of the name that the next word is or abbreviates.
    fn name(&mut self, names: &[&str]) -> Option<u32> {
        let (word, rest) = self.0.split_at(self.0.iter().take_while(|byte| byte.is_ascii_alphabetic()).count());
        let abbreviates =
            |name: &&str| name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let position = names.iter().position(abbreviates).filter(|_| word.len() >= 3)?;
        self.0 = rest;
        Some(position as u32 + 1)
    }

    /// Four digits, or two for 1969 to 2068, as in POSIX.
    fn year(&mut self) -> Option<u32> {
        match self.digits_ahead() {
            4 => self.number(4, 4),
            2 => self.number(2, 2).map(|year| year + if year < 69 { 2000 } else { 1900 }),
            _ => None,
        }
    }

    /// A fraction in microseconds, floored.
    #[inline]
    fn fraction(&mut self) -> i64 {
        let [b'.' | b',', b'0'..=b'9', ..] = self.0 else { return 0 };
        self.0 = &self.0[1..];
        let mut micros = 0;
        for worth in [100_000, 10_000, 1000, 100, 10, 1] {
            let [digit @ b'0'..=b'9', rest @ ..] = self.0 else { return micros };
            micros += i64::from(digit - b'0') * worth;
            self.0 = rest;
        }
        self.0 = &self.0[self.digits_ahead()..];
        micros
    }

    /// The time of day, which is midnight if there is none.
    fn clock_time(&mut self) -> Option<i64> {
        self.skip(b" ,:Tt_");
        if self.eat_word("at ") || self.digits_ahead() > 0 {
            let compact = self.digits_ahead() > 2;
            let mut hour = self.number(1, 2)?;
            let mut part = || {
                if (compact && self.digits_ahead() > 0) || self.eat(b":").is_some() {
                    self.number(2, 2).map(Some)
                } else {
                    Some(None)
                }
            };
            let (minute, second) = (part()?, part()?);
            let fraction = match second {
                Some(_) if compact && self.digits_ahead() == 3 => i64::from(self.number(3, 3)?) * 1000,
                Some(_) => self.fraction(),
                None => 0,
            };
            self.skip(b" ");
            if let Some(half) = ["am", "pm", "a.m.", "p.m."].iter().position(|word| self.eat_word(word)) {
                hour = (1..=12).contains(&hour).then_some(hour % 12 + 12 * (half as u32 % 2))?;
            }
            return time_of_day(hour, minute.unwrap_or(0), second.unwrap_or(0), fraction);
        }
        Some(0)
    }

    /// The offset from UTC. It is `Some(None)` if the text has none, and `None` if it is malformed.
    fn offset(&mut self) -> Option<Option<i64>> {
        self.skip(b" ");
        let is_utc = ["utc", "gmt", "z"].iter().any(|word| self.eat_word(word));
        let Some(sign) = self.eat(b"+-") else { return Some(is_utc.then_some(0)) };
        let hours = self.number(1, 2)?;
        let minutes = if self.eat(b":").is_some() || self.digits_ahead() > 0 { self.number(2, 2)? } else { 0 };
        let seconds = if self.eat(b":").is_some() { self.number(2, 2)? } else { 0 };
        let offset = time_of_day(hours, minutes, seconds, 0)?;
        // What follows an offset only names it again: `[Europe/Paris]`, `(CET)`, or Go's ` CET`.
        let is_name = |rest: &[u8]| {
            matches!(rest, [b'[', .., b']'] | [b'(', .., b')'])
                || (rest.len() != 2 && rest.iter().all(u8::is_ascii_uppercase))
        };
        self.0 = if is_name(self.0.trim_ascii_start()) { &[] } else { self.0 };
        Some(Some(if sign == b'-' { -offset } else { offset }))
    }

    /// The rest of the text, as a time on day 0.
    fn rest(mut self) -> Option<Stamp> {
        let stamp = Stamp { local: self.clock_time()?, offset: self.offset()? };
        self.0.is_empty().then_some(stamp)
    }
}

/// A leap second is read as the second before it.
#[inline]
fn time_of_day(hour: u32, minute: u32, second: u32, fraction: i64) -> Option<i64> {
    let micros = i64::from(hour * 3600 + minute * 60 + second.min(59)) * SECOND + fraction;
    (minute < 60 && second <= 60 && micros <= DAY).then_some(micros)
}

impl Stamp {
    pub fn utc(time: i64) -> Self {
        Self { local: time, offset: Some(0) }
    }

    #[inline]
    fn on(self, day: Option<i64>) -> Option<Self> {
        Some(Self { local: self.local + day? * DAY, ..self })
    }
}

/// The start of a timestamp, as in `2024-12-10T17:36`. The next one in a column often starts the same.
#[derive(Clone, Copy)]
pub(super) struct Minute {
    text: [u8; 16],
    day: i64,
    hour: u32,
    minute: u32,
}

impl Minute {
    pub const EPOCH: Self = Self { text: *b"1970-01-01T00:00", day: 0, hour: 0, minute: 0 };

    #[inline(always)]
    fn read(text: [u8; 16]) -> Option<Self> {
        let [y1, y2, y3, y4, b'-', mo1, mo2, b'-', d1, d2, b'T' | b' ', h1, h2, b':', m1, m2] = text else {
            return None;
        };
        let day =
            day_number(two_digits(y1, y2)? * 100 + two_digits(y3, y4)?, two_digits(mo1, mo2)?, two_digits(d1, d2)?)?;
        Some(Self { text, day, hour: two_digits(h1, h2)?, minute: two_digits(m1, m2)? })
    }
}

#[inline(always)]
fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    (tens.is_ascii_digit() & ones.is_ascii_digit()).then(|| u32::from(tens - b'0') * 10 + u32::from(ones - b'0'))
}

/// `2024-12-10T17:36:46`, an optional fraction, and `Z` or nothing: most timestamps, read quickly. `recent` is the
/// start of the last one that was read.
#[inline(always)]
pub(super) fn read_fast(text: &[u8], recent: &mut Minute) -> Option<Stamp> {
    let (start, &[b':', s1, s2, ref rest @ ..]) = text.split_first_chunk()? else { return None };
    if *start != recent.text {
        *recent = Minute::read(*start)?;
    }
    let mut cursor = Cursor(rest);
    let local = time_of_day(recent.hour, recent.minute, two_digits(s1, s2)?, cursor.fraction())?;
    let offset = match cursor.0 {
        [b'Z'] => Some(0),
        [] => None,
        _ => cursor.offset().filter(|_| cursor.0.is_empty())?,
    };
    Stamp { local, offset }.on(Some(recent.day))
}

pub(super) fn read(text: &str) -> Option<Reading> {
    let mut cursor = Cursor(text.as_bytes());
    if cursor.name(&WEEKDAYS).is_some() {
        cursor.skip(b" ,.");
    }
    match cursor.digits_ahead() {
        0 => month_named_first(cursor).map(Reading::Named),
        1 | 2 => day_or_month_first(cursor),
        _ => year_first(cursor).map(Reading::Iso),
    }
}

fn year_first(mut cursor: Cursor<'_>) -> Option<Stamp> {
    let year = cursor.number(4, 4)?;
    let mark = cursor.eat(b"-/.");
    let day = if cursor.eat(b"W").is_some() {
        let week = cursor.number(2, 2)?;
        cursor.eat(b"-");
        let weekday = cursor.number(1, 1)?;
        let weekday = jiff::civil::Weekday::from_monday_one_offset(weekday as i8).ok()?;
        let date = jiff::civil::ISOWeekDate::new(year as i16, week as i8, weekday).ok()?.date();
        day_number(date.year() as u32, date.month() as u32, date.day() as u32)
    } else if cursor.digits_ahead() == 3 && matches!(mark, None | Some(b'-')) {
        let day = day_number(year, 1, 1)? + i64::from(cursor.number(3, 3)?) - 1;
        (day_number(year, 1, 1)?..=day_number(year, 12, 31)?).contains(&day).then_some(day)
    } else {
        let least = if mark.is_some() { 1 } else { 2 };
        let month = cursor.name(&MONTHS).or_else(|| cursor.number(least, 2))?;
        if cursor.0.is_empty() && mark == Some(b'-') {
            day_number(year, month, 1)
        } else {
            if cursor.eat(b"-/.") != mark {
                return None;
            }
            day_number(year, month, cursor.number(least, 2)?).filter(|_| mark.is_none() || cursor.digits_ahead() == 0)
        }
    };
    cursor.rest()?.on(day)
}

fn skip_ordinal(cursor: &mut Cursor<'_>) {
    let _ = ["st", "nd", "rd", "th"].iter().any(|suffix| cursor.eat_word(suffix));
    cursor.skip(b" ,.-/");
}

/// `Dec 10, 2024 5:36 PM`, or C's `Dec 10 17:36:46 UTC 2024`.
fn month_named_first(mut cursor: Cursor<'_>) -> Option<Stamp> {
    let month = cursor.name(&MONTHS)?;
    cursor.skip(b" .-/");
    let day = cursor.number(1, 2).filter(|_| cursor.digits_ahead() == 0)?;
    skip_ordinal(&mut cursor);
    if cursor.0.get(cursor.digits_ahead()) == Some(&b':') && cursor.digits_ahead() <= 2 {
        let (time, year) = cursor.0.split_at(cursor.0.iter().rposition(|byte| *byte == b' ')?);
        let year = Some(Cursor(&year[1..])).filter(|year| year.0.len() == 4)?.number(4, 4)?;
        return Cursor(time).rest()?.on(day_number(year, month, day));
    }
    let year = cursor.year()?;
    cursor.rest()?.on(day_number(year, month, day))
}

fn day_or_month_first(mut cursor: Cursor<'_>) -> Option<Reading> {
    let first = cursor.number(1, 2)?;
    let mark = cursor.0.first().copied();
    skip_ordinal(&mut cursor);
    let named = cursor.name(&MONTHS);
    let second = named.or_else(|| cursor.number(1, 2).filter(|_| cursor.0.first().copied() == mark))?;
    cursor.skip(b" ,.-/");
    let year = cursor.year()?;
    let time = cursor.rest()?;
    let day_first = time.on(day_number(year, second, first));
    let month_first = time.on(day_number(year, first, second));
    match named {
        Some(_) => day_first.map(Reading::Named),
        None => {
            day_first.or(month_first).map(|_| Reading::YearLast { day_first, month_first, dotted: mark == Some(b'.') })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_usual_spellings_name_the_same_instant() {
        let mut recent = Minute::EPOCH;
        let expected = "2024-12-10T17:36:00Z".parse::<jiff::Timestamp>().unwrap().as_microsecond();
        for text in [
            "2024-12-10T17:36:00Z",
            "2024-12-10t17:36z",
            "2024-12-10 17:36:00.0000009",
            "2024-12-10 17:36:00,000 UTC",
            "2024-12-10T18:36:00+01",
            "2024-12-10T12:06:00-0530",
            "2024-12-10T18:36:00+01:00[Europe/Paris]",
            "2024-12-10 18:36:00 +0100 CET",
            "20241210T173600Z",
            "20241210173600",
            "202412101736",
            "20241210173600000",
            "2024-W50-2T17:36",
            "2024-345T17:36",
            "2024/12/10 5:36 PM",
            "2024-12-10 05:36:00 PM",
            "10/Dec/2024:09:36:00 -0800",
            "Tue, 10 Dec 2024 17:36:00 GMT",
            "Dec 10, 2024, 5:36\u{202f}PM",
            "December 10th 2024 at 5:36pm",
            "10-Dec-24 17:36",
            "Tue Dec 10 17:36:00 UTC 2024",
            "Tue Dec 10 2024 18:36:00 GMT+0100 (Central European Time)",
            "10.12.2024 17:36",
            "10/12/24 17:36",
        ] {
            let Some(Reading::Iso(stamp) | Reading::Named(stamp) | Reading::YearLast { day_first: Some(stamp), .. }) =
                read(text)
            else {
                panic!("{text} was not read");
            };
            assert_eq!(stamp.local - stamp.offset.unwrap_or(0), expected, "{text}");
            assert!(read_fast(text.as_bytes(), &mut recent).is_none_or(|fast_path| fast_path == stamp), "{text}");
        }
    }

    #[test]
    fn what_is_no_time_is_not_read() {
        let mut recent = Minute::EPOCH;
        for text in [
            "",
            "2024",
            "2023-02-29",
            "2024-13-01",
            "2024-12-10T25:00:00",
            "2024-12-10T17:61:00",
            "2024-12-10 17:36:00 EST",
            "2024-12-10 13:00 PM",
            "2024-12-10T17:36:00+1:0",
            "2024-12-100",
            "17:36:00",
            "Dec 10 17:36:00",
            "13/13/2024",
            "1/2/345",
            "2024-12-10T17:36:00Zoo",
            "2024-12-10T17:",
            "2024-12-10T17:36:4",
        ] {
            assert_eq!((read(text), read_fast(text.as_bytes(), &mut recent)), (None, None), "{text}");
        }
    }
}
