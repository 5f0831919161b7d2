//! Durations as flags spell them.

use retide_core::{Decimal, Period};
use retide_formats::internal::{DAY, SECOND, quoted};

use crate::{Error, usage};

const HOUR: i64 = 3600 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Length {
    Ticks(i64),
    Micros(i64),
    Weeks(i64),
    Months(i64),
}

/// The value of one flag.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Duration {
    pub flag: &'static str,
    length: Length,
}

fn unit(name: &str) -> Option<Length> {
    Some(match name {
        "us" | "µs" => Length::Micros(1),
        "ms" => Length::Micros(1000),
        "s" | "sec" | "secs" | "second" | "seconds" => Length::Micros(SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => Length::Micros(60 * SECOND),
        "h" | "hour" | "hours" => Length::Micros(HOUR),
        "d" | "day" | "days" => Length::Micros(DAY),
        "w" | "week" | "weeks" => Length::Weeks(1),
        "mo" | "month" | "months" => Length::Months(1),
        "y" | "year" | "years" => Length::Months(12),
        _ => return None,
    })
}

impl Length {
    fn micros(self) -> Option<i64> {
        match self {
            Self::Ticks(micros) | Self::Micros(micros) => Some(micros),
            Self::Weeks(weeks) => weeks.checked_mul(7 * DAY),
            Self::Months(_) => None,
        }
    }

    fn parse(text: &str) -> Option<Self> {
        if let Ok(ticks) = text.parse() {
            return Some(Self::Ticks(ticks));
        }
        let (sign, mut rest) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
        let mut total = None;
        while !rest.is_empty() {
            let (digits, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_digit() && c != '.')?);
            let (name, after) = after.split_at(after.find(|c: char| c.is_ascii_digit()).unwrap_or(after.len()));
            let times = |unit: i64| digits.parse::<Decimal>().ok()?.checked_mul((sign * unit).into())?.to_i64();
            let part = match unit(name.trim())? {
                Self::Months(months) => Self::Months(times(months)?),
                Self::Weeks(_) if !digits.contains('.') => Self::Weeks(times(1)?),
                elapsed => Self::Micros(times(elapsed.micros()?)?),
            };
            total = Some(match (total, part) {
                (None, part) => part,
                (Some(Self::Months(a)), Self::Months(b)) => Self::Months(a.checked_add(b)?),
                (Some(a), b) => Self::Micros(a.micros()?.checked_add(b.micros()?)?),
            });
            rest = after;
        }
        total
    }
}

impl Duration {
    pub fn parse(flag: &'static str, text: &str) -> Result<Self, Error> {
        let examples = "500ms, 30s, 5m, 1h30m, 1d, 1w, 1mo or 1y, or a bare number of ticks";
        let length = Length::parse(text.trim());
        length
            .map(|length| Self { flag, length })
            .ok_or_else(|| usage(format!("{flag} {} is not a duration; write {examples}", quoted(text))))
    }

    /// Whether it has a unit. `None` for a bare zero, which suits both kinds of time.
    pub fn has_unit(self) -> Option<bool> {
        (self.length != Length::Ticks(0)).then_some(!matches!(self.length, Length::Ticks(_)))
    }

    pub fn signed(self) -> Result<i64, Error> {
        let fault =
            || usage(format!("{} is elapsed time, and months have no fixed length; use days, as in 30d", self.flag));
        self.length.micros().ok_or_else(fault)
    }

    pub fn elapsed(self) -> Result<u64, Error> {
        u64::try_from(self.signed()?).map_err(|_| usage(format!("{} must not be negative", self.flag)))
    }

    pub fn positive(self) -> Result<i64, Error> {
        Some(self.signed()?)
            .filter(|ticks| *ticks > 0)
            .ok_or_else(|| usage(format!("{} must be above zero", self.flag)))
    }

    pub fn period(self) -> Result<Period, Error> {
        let count = |count: i64| count.clamp(0, u32::MAX.into()) as u32;
        match self.length {
            Length::Weeks(weeks) => Ok(Period::Weeks(count(weeks))),
            Length::Months(months) => Ok(Period::Months(count(months))),
            _ => self.positive().map(Period::Ticks),
        }
    }
}

/// The value of a flag that is a span of the wall clock, so it needs a unit.
pub fn wall_duration(flag: &'static str, text: &str) -> Result<std::time::Duration, Error> {
    match Duration::parse(flag, text)? {
        duration if duration.has_unit() == Some(false) => Err(usage(format!("{flag} needs a unit, as in {text}s"))),
        duration => duration.elapsed().map(std::time::Duration::from_micros),
    }
}

/// Microseconds as a duration that parses back to them.
pub(crate) fn format(micros: u64) -> String {
    let (mut left, mut text) = (micros, String::new());
    for (name, unit) in [("d", DAY), ("h", HOUR), ("m", 60 * SECOND), ("s", SECOND), ("ms", 1000), ("us", 1)] {
        if left >= unit as u64 {
            text += &format!("{}{name}", left / unit as u64);
            left %= unit as u64;
        }
    }
    if text.is_empty() { "0s".into() } else { text }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_it_should_and_nothing_else() {
        for (text, length) in [
            ("10", Length::Ticks(10)),
            ("1h30m", Length::Micros(HOUR * 3 / 2)),
            ("1.5h", Length::Micros(HOUR * 3 / 2)),
            ("-6 hours", Length::Micros(-6 * HOUR)),
            ("1w1d", Length::Micros(8 * DAY)),
            ("2w", Length::Weeks(2)),
            ("1y6mo", Length::Months(18)),
            (&format(93_784_005_006), Length::Micros(93_784_005_006)),
        ] {
            assert_eq!(Length::parse(text), Some(length), "{text}");
        }
        for text in ["", "-", "m", "1h30", "1M", "1mo1d", "0.5us", "1.5", "1.5mo", "99999999999999d", "1..2s"] {
            assert_eq!(Length::parse(text), None, "{text}");
        }
    }
}
