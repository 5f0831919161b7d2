//! Reads a column of times, whose format is decided once, by its first usable value.

use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::Offset;
use retide_core::internal::{FIRST_CIVIL, LAST_CIVIL, read_decimal};
use retide_core::{Time, Zone};

use super::Cell;
use super::date_text::{self, Minute, Reading, Stamp};
use crate::civil::{DAY, SECOND};

/// How a column's times are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeFormat {
    /// Integers that are not timestamps.
    Ticks,
    /// Numbers since the epoch, of this many nanoseconds each.
    Epoch(i64),
    /// ISO 8601, and other text with the year first.
    Iso,
    /// Text with the month's name.
    Named,
    /// `31/12/2026`
    DayFirst,
    /// `12/31/2026`
    MonthFirst,
    /// A spreadsheet's serial numbers: days since 1899-12-30, on the local clock.
    Serial,
    /// The reader's own pattern.
    Pattern,
}

impl TimeFormat {
    /// Its name in messages.
    pub fn describe(self) -> &'static str {
        match self {
            Self::Ticks => "integers",
            Self::Epoch(1) => "epoch nanoseconds",
            Self::Epoch(1000) => "epoch microseconds",
            Self::Epoch(1_000_000) => "epoch milliseconds",
            Self::Epoch(_) => "epoch seconds",
            Self::Iso => "ISO 8601",
            Self::Named => "dates with a named month",
            Self::DayFirst => "dates with the day first",
            Self::MonthFirst => "dates with the month first",
            Self::Serial => "spreadsheet serial numbers",
            Self::Pattern => "as --time-format says",
        }
    }
}

/// Why a value gives no time. Each holds the end of a sentence that starts with the value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TimeFault {
    /// It is not a time, in this column.
    Invalid(String),
    /// It is one of two times.
    Ambiguous(String),
}

/// What a count since the epoch is a count of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Unit {
    Days,
    Millis,
    Micros,
    Nanos,
    /// The event has no schema to say.
    Unknown,
}

impl Unit {
    pub(super) fn to_micros(self, count: i64) -> Option<i64> {
        match self {
            Self::Days => Some(count.saturating_mul(DAY)),
            Self::Millis => Some(count.saturating_mul(1000)),
            Self::Micros => Some(count),
            Self::Nanos => Some(count.div_euclid(1000)),
            Self::Unknown => None,
        }
    }
}

/// Why a time that was read may not be the one that its writer meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimeDoubt {
    /// The local clock showed it twice, and the first was taken.
    Repeated,
    /// It is a count on a clock of unknown zone, and that was taken to be UTC although the job is in another.
    TakenAsUtc,
}

/// What is known of a job's times before any is read.
#[derive(Clone, Debug)]
pub struct TimeReader {
    /// The zone of times that name none.
    pub zone: Zone,
    /// Whether `--input-timezone` gave that zone. Only then does it apply to Debezium's counts too.
    pub is_zone_given: bool,
    /// A `strptime` pattern, for [`TimeFormat::Pattern`].
    pub pattern: String,
}

/// A time as it was written, and the format that it shows, if it shows one.
type Written = (Stamp, Option<TimeFormat>);

/// The days from 1970 to the year 10000.
const MAX_DAYS: u64 = 2_932_897;

fn invalid(cause: impl Into<String>) -> TimeFault {
    TimeFault::Invalid(cause.into())
}

#[inline(always)]
fn is_civil(time: &Time) -> bool {
    (FIRST_CIVIL..=LAST_CIVIL).contains(time)
}

/// Reads the wall-clock time that a flag or parameter `name` gives, in microseconds. With no zone it is in UTC.
pub fn wall_time(name: &str, text: &str) -> Result<Time, crate::Error> {
    TimeReader::argument(name, text, Some(&Zone::utc()))
}

impl TimeReader {
    /// A reader with no pattern, for a job in `zone`.
    pub fn new(zone: Zone) -> Self {
        Self { zone, is_zone_given: false, pattern: String::new() }
    }

    /// Reads the one time that a flag or parameter `name` gives. With no zone of its own it is in `zone`.
    pub fn argument(name: &str, text: &str, zone: Option<&Zone>) -> Result<Time, crate::Error> {
        let reader = Self::new(zone.cloned().unwrap_or_else(Zone::utc));
        let mut format = zone.is_none().then_some(TimeFormat::Ticks);
        let time = reader.read(&Cell::Text(text), &mut format).ok();
        // "2027" is meant as a year, and not as seconds since 1970.
        let is_misread = |time: &Time| matches!(format, Some(TimeFormat::Epoch(_))) && (1..365 * DAY).contains(time);
        time.filter(|time| !is_misread(time)).ok_or_else(|| {
            let form =
                if zone.is_some() { "a time; write it as in 2026-03-04T15:30:00Z" } else { "a whole number of ticks" };
            crate::Error::new("usage", format!("{name} {} is not {form}", crate::text::quoted(text)))
        })
    }

    /// Reads a value, and decides `format` if it is open and the value is usable.
    #[inline(always)]
    pub fn read(&self, cell: &Cell<'_>, format: &mut Option<TimeFormat>) -> Result<Time, TimeFault> {
        if let Some(time) = self.read_fast(cell, *format) { Ok(time) } else { Ok(self.read_any(cell, format)?.0) }
    }

    /// A value that is plainly in the column's format.
    #[inline(always)]
    pub(super) fn read_fast(&self, cell: &Cell<'_>, format: Option<TimeFormat>) -> Option<Time> {
        match (format, cell) {
            (_, &Cell::Local(local)) if format != Some(TimeFormat::Ticks) && self.zone.is_utc() => {
                Some(local).filter(is_civil)
            }
            (_, &Cell::Instant(time)) if format != Some(TimeFormat::Ticks) => Some(time).filter(is_civil),
            (_, Cell::Counted(..)) if format != Some(TimeFormat::Ticks) => None,
            (Some(TimeFormat::Epoch(nanos @ 1000..)), _) => {
                cell.integer().and_then(|count| count.checked_mul(nanos / 1000)).filter(is_civil)
            }
            (Some(TimeFormat::Ticks), _) => cell.integer(),
            (Some(TimeFormat::Iso), Cell::Loose(text) | Cell::Text(text)) => {
                let mut recent = Minute::EPOCH;
                self.read_iso(text, &mut recent)
            }
            _ => None,
        }
    }

    /// [`Self::read_fast`] for text in a column of ISO 8601. `recent` is the start of the text before.
    #[inline(always)]
    pub(super) fn read_iso(&self, text: &str, recent: &mut Minute) -> Option<Time> {
        let (time, is_repeated) = self.instant(date_text::read_fast(text.as_bytes(), recent)?);
        Some(time).filter(|time| is_civil(time) && !is_repeated)
    }

    /// The instant, and whether it is only the first of two at which the local clock showed that.
    #[inline]
    fn instant(&self, stamp: Stamp) -> (Time, bool) {
        match stamp.offset {
            Some(offset) => (stamp.local - offset, false),
            None if self.zone.is_utc() => (stamp.local, false),
            None => self.zone.first_instant_of(stamp.local),
        }
    }

    /// [`Self::read`] for any value, with what is in doubt about it.
    pub(super) fn read_any(
        &self,
        cell: &Cell<'_>,
        format: &mut Option<TimeFormat>,
    ) -> Result<(Time, Option<TimeDoubt>), TimeFault> {
        let (stamp, found) = match (*cell, *format) {
            (Cell::Instant(_) | Cell::Local(_), Some(TimeFormat::Ticks)) => return Err(not_a_tick()),
            (Cell::Counted(ticks, _), Some(TimeFormat::Ticks)) => return Ok((ticks, None)),
            (Cell::Instant(time), _) => (Stamp::utc(time), None),
            (Cell::Local(local), _) => (Stamp { local, offset: None }, None),
            (Cell::Counted(count, unit), held) => self.read_count(count, unit, held)?,
            _ => {
                let text = cell.text().ok_or_else(|| invalid("which is not a time"))?;
                let text = text.trim();
                if *format == Some(TimeFormat::Ticks) {
                    let ticks = read_decimal(text.as_bytes()).ok().filter(|(_, rounded)| !rounded);
                    return Ok((ticks.and_then(|(ticks, _)| ticks.to_i64()).ok_or_else(not_a_tick)?, None));
                }
                if format.is_none() && matches!(cell, Cell::Loose(_)) && is_like_serial(text) {
                    let remedy = "pass --time-format excel or --time-unit s";
                    return Err(TimeFault::Ambiguous(format!(
                        "which is a spreadsheet's date, or seconds into 1970; {remedy}"
                    )));
                }
                match self.read_text(text, *format) {
                    Err(fault @ TimeFault::Invalid(_)) => self.read_abbreviated(text, *format).unwrap_or(Err(fault))?,
                    read => read?,
                }
            }
        };
        let (time, is_repeated) = self.instant(stamp);
        let is_count = matches!(cell, Cell::Counted(..)) && found != Some(TimeFormat::Pattern);
        let is_taken_as_utc = is_count && stamp.offset.is_some() && !self.zone.is_utc();
        let doubt = is_repeated.then_some(TimeDoubt::Repeated).or(is_taken_as_utc.then_some(TimeDoubt::TakenAsUtc));
        match (*format, found) {
            (Some(held), Some(found)) if held != found => {
                Err(invalid(format!("but the column's first time made it {}", held.describe())))
            }
            (_, found) if !is_civil(&time) => {
                let read_as = found.map_or(String::new(), |found| format!(" in {}", found.describe()));
                Err(invalid(format!("which{read_as} is outside the years 1 to 9998")))
            }
            (held, found) => {
                *format = held.or(found);
                Ok((time, doubt))
            }
        }
    }

    /// Debezium counts from 1970 on the clock of the database's column, which has no zone.
    fn read_count(&self, count: i64, unit: Unit, held: Option<TimeFormat>) -> Result<Written, TimeFault> {
        let (local, found) = match unit.to_micros(count) {
            Some(local) => (local, None),
            None if held.is_none() && (1..=MAX_DAYS).contains(&count.unsigned_abs()) => {
                let remedy = "set the connector's value.converter.schemas.enable to true, or pass --time-unit";
                return Err(invalid(format!("which may be a DATE in days, but the event has no schema; {remedy}")));
            }
            None => match self.read_text(&count.to_string(), held)? {
                (stamp, found @ (None | Some(TimeFormat::Epoch(_)))) => (stamp.local, found),
                // It is not such a count after all, and its format says whether it has an offset.
                written => return Ok(written),
            },
        };
        let is_local = self.is_zone_given || unit == Unit::Days;
        Ok((if is_local { Stamp { local, offset: None } } else { Stamp::utc(local) }, found))
    }

    /// Reads a time that has a word such as `CEST` after its time of day. `None` if it has no such word.
    fn read_abbreviated(&self, text: &str, held: Option<TimeFormat>) -> Option<Result<Written, TimeFault>> {
        let is_abbreviation =
            |word: &&str| (3..=5).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_uppercase());
        let abbreviation = text.split_once(':')?.1.split(' ').find(is_abbreviation)?;
        let (stamp, found) = match self.read_text(&text.replacen(&format!(" {abbreviation}"), "", 1), held) {
            Ok((stamp, found)) if stamp.offset.is_none() => (stamp, found),
            Err(fault @ TimeFault::Ambiguous(_)) => return Some(Err(fault)),
            _ => return None,
        };
        let Some(time) = self.zone.instant_abbreviated(stamp.local, abbreviation) else {
            let cause = format!("but {} does not use {abbreviation} at that time", self.zone.name());
            return Some(Err(invalid(format!("{cause}; pass the --input-timezone that does, or write an offset"))));
        };
        Some(Ok((Stamp::utc(time), found)))
    }

    fn read_text(&self, text: &str, held: Option<TimeFormat>) -> Result<Written, TimeFault> {
        use TimeFormat::*;
        let number = read_decimal(text.as_bytes()).ok().map(|(number, _)| number.scaled());
        let clamped = |time: i128| time.clamp(Time::MIN.into(), Time::MAX.into()) as Time;
        let epoch = |scaled: i128, nanos: i64| {
            (Stamp::utc(clamped(scaled.div_euclid(10_i128.pow(21) / i128::from(nanos)))), Some(Epoch(nanos)))
        };
        match (held, number) {
            (Some(Pattern), _) => return self.read_pattern(text).map(|stamp| (stamp, held)),
            (Some(Epoch(nanos)), Some(scaled)) => return Ok(epoch(scaled, nanos)),
            (Some(Serial), _) if let Ok((days, _)) = read_decimal(text.replace(',', ".").as_bytes()) => {
                let scaled = days.scaled();
                // A serial number is a float, so it is only good to the millisecond.
                let millis = (scaled / 1_000_000_000 * 864 + 5000).div_euclid(10_000);
                let local = clamped(millis * 1000 - i128::from(25_569 * DAY));
                return Ok((Stamp { local, offset: None }, held));
            }
            (None, Some(_)) if is_like_date_and_hour(text) => {
                let remedy = "pass --time-format '%Y%m%d%H' or --time-unit s";
                return Err(TimeFault::Ambiguous(format!("which is a date and an hour, or epoch seconds; {remedy}")));
            }
            _ => {}
        }
        // As an epoch, 20240131 would be in August 1970, which nobody means.
        let is_compact_date =
            matches!(text.len(), 8 | 12 | 14 | 17) && matches!(text.get(..2), Some("19" | "20")) && !text.contains('.');
        let (stamp, found) = match (date_text::read(text).filter(|_| number.is_none() || is_compact_date), number) {
            (Some(Reading::Iso(stamp)), _) => (stamp, Some(Iso)),
            (Some(Reading::Named(stamp)), _) => (stamp, Some(Named)),
            (Some(Reading::YearLast { .. }), _) if held.is_none() && has_dashed_pairs(text) => {
                let remedy = "pass --time-format '%y-%m-%d', '%d-%m-%y' or '%m-%d-%y'";
                return Err(TimeFault::Ambiguous(format!("whose year may be first or last; {remedy}")));
            }
            (Some(Reading::YearLast { day_first, month_first, dotted }), _) => match (day_first, month_first) {
                (Some(one), Some(other)) if one == other => (one, None),
                (Some(_), Some(stamp)) if held == Some(MonthFirst) => (stamp, held),
                (Some(_), Some(_)) if held.is_none() && !dotted => return Err(ambiguous(text)),
                (Some(stamp), _) => (stamp, Some(DayFirst)),
                (None, stamp) => (stamp.ok_or_else(|| invalid("which is not a date"))?, Some(MonthFirst)),
            },
            // Zero is the same in every unit, and Debezium gives it to the rows of a snapshot.
            (None, Some(0)) if held.is_none() => return Ok((Stamp::utc(0), None)),
            (None, Some(scaled)) => {
                let digits = (scaled.unsigned_abs() / 10_u128.pow(18)).checked_ilog10().unwrap_or(0) + 1;
                return Ok(epoch(scaled, 10_i64.pow(18 - digits.clamp(9, 18) / 3 * 3)));
            }
            (None, None) => {
                return Err(invalid(
                    "which is not a time; write it as in 2026-03-04T15:30:00+01:00, or pass --time-format",
                ));
            }
        };
        Ok((stamp, found))
    }

    fn read_pattern(&self, text: &str) -> Result<Stamp, TimeFault> {
        let misfit =
            |error: jiff::Error| invalid(format!("which does not fit --time-format {:?}: {error}", self.pattern));
        let (parts, len) = BrokenDownTime::parse_prefix(&self.pattern, text).map_err(misfit)?;
        if let Some(timestamp) = parts.timestamp().filter(|_| len == text.len()) {
            return Ok(Stamp::utc(timestamp.as_microsecond()));
        }
        let civil = Offset::UTC.to_timestamp(parts.to_datetime().map_err(misfit)?).map_err(misfit)?;
        if parts.year().is_some_and(|year| year < 100 && !text.contains(&format!("{year:04}"))) {
            return Err(invalid("whose year has two digits; write %y for that in --time-format"));
        }
        let mut stamp = Stamp {
            local: civil.as_nanosecond().div_euclid(1000) as i64,
            offset: parts.offset().map(|offset| i64::from(offset.seconds()) * SECOND),
        };
        // A pattern for just the date leaves the time of day to be read in the usual ways.
        if len < text.len() {
            let rest = text
                .get(len..)
                .filter(|rest| parts.hour().is_none() && !rest.starts_with(|c: char| c.is_ascii_digit()));
            let Some(Reading::Iso(time_of_day)) = rest.and_then(|rest| date_text::read(&format!("1970-01-01{rest}")))
            else {
                return Err(invalid(format!("which goes on past --time-format {:?}", self.pattern)));
            };
            stamp = Stamp { local: stamp.local + time_of_day.local, offset: time_of_day.offset };
        }
        match parts.iana_time_zone().filter(|_| stamp.offset.is_none()) {
            Some(name) => Zone::named(name)
                .map(|zone| Stamp::utc(zone.instant_of(stamp.local)))
                .map_err(|error| invalid(format!("and {error}"))),
            None => Ok(stamp),
        }
    }
}

/// Whether a spreadsheet would show this number as a date from 1990 to 2059.
fn is_like_serial(text: &str) -> bool {
    let whole = text.split(['.', ',']).next().unwrap_or(text);
    whole.parse().is_ok_and(|days| (32_874..58_440).contains(&days))
}

/// As in `2026010510`, which as epoch seconds would be in 2034.
pub(super) fn is_like_date_and_hour(text: &str) -> bool {
    text.len() == 10
        && text.bytes().all(|byte| byte.is_ascii_digit())
        && matches!(&text[..2], "19" | "20")
        && date_text::read(text).is_some()
}

/// As in `26-03-04`.
fn has_dashed_pairs(text: &str) -> bool {
    matches!(text.as_bytes(), [_, _, b'-', _, _, b'-', _, _, rest @ ..] if !rest.first().is_some_and(u8::is_ascii_digit))
}

fn not_a_tick() -> TimeFault {
    invalid("but durations without a unit need integer times; for timestamps, give them units, as in 10s")
}

fn ambiguous(text: &str) -> TimeFault {
    let mut numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
    let mut next = || numbers.next().unwrap_or_default();
    let first = next();
    let second = next();
    let year = if next().len() == 2 { "%y" } else { "%Y" };
    let date = |month: &str, day: &str| {
        let month = jiff::civil::Date::new(2000, month.parse().unwrap_or(1), 1).unwrap_or_default();
        format!("{} {}", month.strftime("%B"), day.trim_start_matches('0'))
    };
    let mark = text.chars().find(|c| matches!(c, '/' | '-')).unwrap_or(' ');
    let (one, other) = (date(first, second), date(second, first));
    TimeFault::Ambiguous(format!(
        "which is {one} or {other}; pass --time-format '%m{mark}%d{mark}{year}' or '%d{mark}%m{mark}{year}'"
    ))
}
