//! The times of latest state.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// A time or revision, in any unit: an integer, exact over all of `i64`, or a finite double.
///
/// It is spelled as ECMAScript spells numbers, and is the number that its spelling says.
#[derive(Clone, Copy, PartialEq)]
pub struct EventTime(Number);

#[derive(Clone, Copy, PartialEq)]
enum Number {
    Integer(i64),
    /// It has a fraction, or is beyond an `i64`.
    Double(f64),
}

impl EventTime {
    /// The integer, if it is one.
    pub fn as_i64(self) -> Option<i64> {
        if let Number::Integer(integer) = self.0 { Some(integer) } else { None }
    }

    /// The nearest double.
    pub fn to_f64(self) -> f64 {
        match self.0 {
            Number::Integer(integer) => integer as f64,
            Number::Double(double) => double,
        }
    }

    /// Reads a decimal number that another program may have written, to the nearest double.
    pub(crate) fn from_stored(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix('-').unwrap_or(text);
        let double = || text.parse::<f64>().ok().and_then(|double| double.try_into().ok());
        unsigned
            .starts_with(|c: char| c.is_ascii_digit())
            .then(|| text.parse::<i64>().ok().map(Self::from).or_else(double))?
    }
}

/// The digits of a decimal number, from its first to its last that is not zero.
pub(super) fn significant_digits(number: &str) -> String {
    let digits: String = number.chars().take_while(|c| !matches!(c, 'e' | 'E')).filter(char::is_ascii_digit).collect();
    digits.trim_matches('0').into()
}

impl From<i64> for EventTime {
    #[inline]
    fn from(integer: i64) -> Self {
        Self(Number::Integer(integer))
    }
}

impl TryFrom<f64> for EventTime {
    type Error = Error;

    fn try_from(double: f64) -> Result<Self> {
        if !double.is_finite() {
            return Err(Error::invalid(format!("a time must be finite, not {double}")));
        }
        Ok(Self(ryu_js::Buffer::new().format_finite(double).parse().map_or(Number::Double(double), Number::Integer)))
    }
}

/// Refuses what it would have to round, since two different times could then tie.
impl FromStr for EventTime {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match Self::from_stored(text) {
            Some(time) if significant_digits(&time.to_string()) == significant_digits(text) => Ok(time),
            Some(_) => {
                Err(Error::invalid(format!("{text} has too many digits; use a 64-bit integer, in a finer unit")))
            }
            None => Err(Error::invalid(format!("{text:?} is not a finite number, such as 1772614800000 or 12.5"))),
        }
    }
}

impl Eq for EventTime {}

impl Ord for EventTime {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        // A double ties with a rounded integer only just beyond an i64, where its sign decides.
        let beyond = |time: &Self| if let Number::Double(double) = time.0 { double.signum() as i8 } else { 0 };
        match (self.0, other.0) {
            (Number::Integer(a), Number::Integer(b)) => a.cmp(&b),
            _ => self.to_f64().total_cmp(&other.to_f64()).then(beyond(self).cmp(&beyond(other))),
        }
    }
}

impl PartialOrd for EventTime {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for EventTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Number::Integer(integer) => f.write_str(itoa::Buffer::new().format(integer)),
            Number::Double(double) => f.write_str(ryu_js::Buffer::new().format_finite(double)),
        }
    }
}

impl fmt::Debug for EventTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
