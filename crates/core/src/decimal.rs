//! Exact decimal measures.

use std::fmt;
use std::str::FromStr;

use num_bigint::BigInt;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Error;
use crate::sum::divide_half_even;

pub(crate) const ONE: i128 = 10_i128.pow(18);
const LIMIT: u128 = 10_u128.pow(38);

/// An exact decimal with up to 18 fractional digits and a magnitude under 10^20.
///
/// ```
/// use retide_core::Decimal;
///
/// let (a, b): (Decimal, Decimal) = ("0.1".parse()?, "0.2".parse()?);
/// assert_eq!(a.checked_add(b).unwrap().to_string(), "0.3");
/// # Ok::<(), retide_core::Error>(())
/// ```
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
// Without this an i128 aligns to 16, and every `Value` grows from 24 bytes to 32.
#[repr(C, packed(8))]
pub struct Decimal(i128);

/// A string in formats for people, such as JSON. Elsewhere, the [scaled](Decimal::scaled) integer.
impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() { serializer.collect_str(self) } else { serializer.serialize_i128(self.0) }
    }
}

impl<'de> Deserialize<'de> for Decimal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if deserializer.is_human_readable() {
            String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
        } else {
            Self::from_scaled(i128::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("decimal out of range"))
        }
    }
}

/// Why text is not a [`Decimal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NumberFault {
    /// It is not spelled as a number.
    Syntax,
    /// Its magnitude is 10^20 or more.
    TooLarge,
}

impl Decimal {
    /// Zero.
    pub const ZERO: Self = Self(0);
    /// The largest decimal, just under 10^20.
    pub const MAX: Self = Self(LIMIT as i128 - 1);
    /// The smallest decimal, just over -10^20.
    pub const MIN: Self = Self(1 - LIMIT as i128);

    /// The decimal `scaled` / 10^18, if it is in range.
    #[inline]
    pub fn from_scaled(scaled: i128) -> Option<Self> {
        (scaled.unsigned_abs() < LIMIT).then_some(Self(scaled))
    }

    /// This decimal times 10^18.
    #[inline]
    pub fn scaled(self) -> i128 {
        self.0
    }

    /// The sum, if it is in range.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        Self::from_scaled(self.scaled().checked_add(other.0)?)
    }

    /// The difference, if it is in range.
    pub fn checked_sub(self, other: Self) -> Option<Self> {
        Self::from_scaled(self.scaled().checked_sub(other.0)?)
    }

    /// The product, rounded half to even, if it is in range.
    #[inline]
    pub fn checked_mul(self, other: Self) -> Option<Self> {
        match (self.to_i64(), other.to_i64()) {
            (Some(integer), _) => Self::from_scaled(other.scaled().checked_mul(integer.into())?),
            (_, Some(integer)) => Self::from_scaled(self.scaled().checked_mul(integer.into())?),
            (None, None) => self.product_in_parts(other),
        }
    }

    /// Whole parts and fractions are multiplied apart, so that only a product that is out of range overflows.
    fn product_in_parts(self, other: Self) -> Option<Self> {
        const UNIT: u128 = ONE as u128;
        let (left, right) = (self.scaled().unsigned_abs(), other.scaled().unsigned_abs());
        let (left_fraction, right_fraction) = (left % UNIT, right % UNIT);
        let exact = (left / UNIT).checked_mul(right)?.checked_add(left_fraction * (right / UNIT))?;
        let fractions = left_fraction * right_fraction;
        let truncated = exact.checked_add(fractions / UNIT)?;
        Self::rounded(truncated, fractions % UNIT, UNIT, (self < Self::ZERO) != (other < Self::ZERO))
    }

    /// The decimal whose scaled magnitude is `truncated + remainder / divisor`, rounded half to even.
    fn rounded(truncated: u128, remainder: u128, divisor: u128, is_negative: bool) -> Option<Self> {
        let rounds_up = 2 * remainder + truncated % 2 > divisor;
        let magnitude = i128::try_from(truncated.checked_add(rounds_up.into())?).ok()?;
        Self::from_scaled(if is_negative { -magnitude } else { magnitude })
    }

    /// The quotient, rounded half to even, if there is one and it is in range.
    pub fn checked_div(self, other: Self) -> Option<Self> {
        // Dividing by an integer needs no further digits of the dividend.
        let (divisor, mut digits_left) = match other.to_i64() {
            Some(integer) => (u128::from(integer.unsigned_abs()), 0),
            None => (other.scaled().unsigned_abs(), 18),
        };
        let dividend = self.scaled().unsigned_abs();
        let mut quotient = dividend.checked_div(divisor)?;
        let mut remainder = dividend - quotient * divisor;
        // Long division, by as many digits at a time as fit. Three bits and a third make a digit.
        let step = divisor.leading_zeros() as usize * 3 / 10;
        if step == 0 {
            return self.big_quotient(other);
        }
        while digits_left > 0 {
            let digits = step.min(digits_left);
            let power = u128::from(POWERS_OF_TEN[digits]);
            quotient = quotient.checked_mul(power)?.checked_add(remainder * power / divisor)?;
            remainder = remainder * power % divisor;
            digits_left -= digits;
        }
        Self::rounded(quotient, remainder, divisor, (self < Self::ZERO) != (other < Self::ZERO))
    }

    /// [`Self::checked_div`] for a divisor that is too large for long division in 128 bits. It must not be zero.
    fn big_quotient(self, other: Self) -> Option<Self> {
        let dividend = BigInt::from(self.0) * ONE * other.scaled().signum();
        Self::from_big(&divide_half_even(&dividend, &other.scaled().abs().into()))
    }

    /// The nearest float.
    pub fn to_f64(self) -> f64 {
        self.to_i64().map_or_else(|| self.to_string().parse().unwrap_or_default(), |integer| integer as f64)
    }

    /// This decimal as an integer, if it is one and fits.
    #[inline]
    pub fn to_i64(self) -> Option<i64> {
        // Dividing an i128 is slow. An exact quotient is a product with the divisor's modular inverse.
        const INVERSE_OF_5_POW_18: u64 = {
            let (odd, mut inverse, mut round) = (5_u64.pow(18), 1_u64, 0);
            while round < 6 {
                inverse = inverse.wrapping_mul(2_u64.wrapping_sub(odd.wrapping_mul(inverse)));
                round += 1;
            }
            inverse
        };
        let quotient = ((self.scaled() >> 18) as u64).wrapping_mul(INVERSE_OF_5_POW_18) as i64;
        (i128::from(quotient) * ONE == self.scaled()).then_some(quotient)
    }

    // `Ord::min` and `max` on a packed type go through memory, which stalls a fold over many values.
    #[inline(always)]
    pub(crate) fn lesser(self, other: Self) -> Self {
        Self(self.scaled().min(other.scaled()))
    }

    #[inline(always)]
    pub(crate) fn greater(self, other: Self) -> Self {
        Self(self.scaled().max(other.scaled()))
    }

    pub(crate) fn from_big(scaled: &BigInt) -> Option<Self> {
        Self::from_scaled(i128::try_from(scaled).ok()?)
    }
}

/// Appends the shortest exact spelling of `decimal`.
#[inline(always)]
pub fn write_decimal(decimal: Decimal, out: &mut Vec<u8>) {
    match decimal.to_i64() {
        Some(small @ 0..100_000_000) => write_small(small as u64, out),
        Some(integer) => out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes()),
        None => write_any(decimal, out),
    }
}

/// Splits a number into eight digits at once, so that no branch depends on its length.
#[inline(always)]
fn write_small(number: u64, out: &mut Vec<u8>) {
    let fours = (number / 10_000) | (number % 10_000) << 32;
    let hundreds = ((fours * 5243) >> 19) & 0x0000_007f_0000_007f;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = tens | (twos - tens * 10) << 8;
    let zeros = (digits | 1 << 56).trailing_zeros() / 8;
    out.extend_from_slice(&((digits | 0x3030_3030_3030_3030) >> (zeros * 8)).to_le_bytes());
    out.truncate(out.len() - zeros as usize);
}

fn write_any(decimal: Decimal, out: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    let magnitude = decimal.scaled().unsigned_abs();
    let whole = magnitude / ONE as u128;
    if decimal < Decimal::ZERO {
        out.push(b'-');
    }
    out.extend_from_slice(digits.format(whole).as_bytes());
    let fraction = (magnitude - whole * ONE as u128) as u64;
    if fraction != 0 {
        out.push(b'.');
        out.extend_from_slice(&digits.format(ONE as u64 + fraction).trim_end_matches('0').as_bytes()[1..]);
    }
}

/// Reads `[sign] digits [. digits] [e [sign] digits]`, and says whether digits past the 18th were rounded.
#[inline]
pub fn read_decimal(text: &[u8]) -> Result<(Decimal, bool), NumberFault> {
    match read_short(text) {
        Some(decimal) => Ok((decimal, false)),
        None => read_any(text),
    }
}

const POWERS_OF_TEN: [u64; 19] = {
    let (mut powers, mut i) = ([1; 19], 1);
    while i < powers.len() {
        powers[i] = powers[i - 1] * 10;
        i += 1;
    }
    powers
};

/// The usual case: at most 18 characters and no exponent, so nothing can overflow.
#[inline]
fn read_short(text: &[u8]) -> Option<Decimal> {
    let (negative, digits) = text.strip_prefix(b"-").map_or((false, text), |rest| (true, rest));
    if digits.is_empty() || digits.len() > 18 {
        return None;
    }
    let (mut mantissa, mut places) = (0_i64, 0);
    for (i, byte) in digits.iter().enumerate() {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => mantissa = mantissa * 10 + i64::from(digit),
            _ if *byte == b'.' && places == 0 && i + 1 < digits.len() => places = digits.len() - i - 1,
            _ => return None,
        }
    }
    let mantissa = if negative { -mantissa } else { mantissa };
    Some(Decimal(i128::from(mantissa) * i128::from(POWERS_OF_TEN[18 - places] as i64)))
}

fn split_sign(text: &[u8]) -> (bool, &[u8]) {
    match text {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] => (false, rest),
        _ => (false, text),
    }
}

fn read_any(text: &[u8]) -> Result<(Decimal, bool), NumberFault> {
    let all_digits = |part: &[u8]| part.iter().all(u8::is_ascii_digit);
    let (negative, text) = split_sign(text);
    let (mantissa, exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
        None => (text, 0),
        Some(at) => {
            let (below_zero, digits) = split_sign(&text[at + 1..]);
            if digits.is_empty() || !all_digits(digits) {
                return Err(NumberFault::Syntax);
            }
            let size = digits.iter().fold(0_i64, |size, digit| (size * 10 + i64::from(digit - b'0')).min(1 << 40));
            (&text[..at], if below_zero { -size } else { size })
        }
    };
    let point = mantissa.iter().position(|byte| *byte == b'.').unwrap_or(mantissa.len());
    let (whole, fraction) = (&mantissa[..point], mantissa.get(point + 1..).unwrap_or_default());
    if whole.len() + fraction.len() == 0 || !all_digits(whole) || !all_digits(fraction) {
        return Err(NumberFault::Syntax);
    }

    // How many of the digits lie above the point once the value is scaled by 10^18.
    let mut to_keep = whole.len() as i64 + exponent + 18;
    let (mut scaled, mut first_dropped, mut rest_dropped) = (0_u128, 0, false);
    let push = |scaled: u128, digit: u8| (scaled < LIMIT / 10).then(|| scaled * 10 + u128::from(digit));
    for digit in whole.iter().chain(fraction).map(|digit| digit - b'0') {
        match to_keep {
            1.. => scaled = push(scaled, digit).ok_or(NumberFault::TooLarge)?,
            0 => first_dropped = digit,
            _ => rest_dropped |= digit != 0,
        }
        to_keep -= 1;
    }
    while to_keep > 0 && scaled != 0 {
        scaled = push(scaled, 0).ok_or(NumberFault::TooLarge)?;
        to_keep -= 1;
    }
    scaled += u128::from(first_dropped > 5 || (first_dropped == 5 && (rest_dropped || scaled % 2 == 1)));
    let scaled = if negative { -(scaled as i128) } else { scaled as i128 };
    Ok((Decimal::from_scaled(scaled).ok_or(NumberFault::TooLarge)?, first_dropped != 0 || rest_dropped))
}

/// Digits past the 18th are rounded half to even.
impl FromStr for Decimal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        read_decimal(text.as_bytes()).map(|(decimal, _)| decimal).map_err(|fault| {
            let cause = match fault {
                NumberFault::Syntax => "is not a decimal number",
                NumberFault::TooLarge => "is too large: a measure must be under 10^20",
            };
            Error::new("bad-number", format!("{text:?} {cause}"))
        })
    }
}

macro_rules! from_integers {
    ($($integer:ty)*) => {$(
        impl From<$integer> for Decimal {
            #[inline]
            fn from(integer: $integer) -> Self {
                Self(i128::from(integer) * ONE)
            }
        }
    )*};
}
from_integers!(i32 i64 u32 u64);

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = Vec::new();
        write_decimal(*self, &mut text);
        f.pad(&String::from_utf8_lossy(&text))
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(text: &str) -> Result<(String, bool), NumberFault> {
        read_decimal(text.as_bytes()).map(|(decimal, rounded)| (decimal.to_string(), rounded))
    }

    #[test]
    fn reads_exactly_and_writes_the_shortest_spelling() {
        for (text, shortest) in [
            ("0", "0"),
            ("-0.0", "0"),
            ("+1.50", "1.5"),
            (".5", "0.5"),
            ("5.", "5"),
            ("-1e-18", "-0.000000000000000001"),
            ("1E16", "10000000000000000"),
            ("0e99999999999999999999", "0"),
            ("-9223372036854775808", "-9223372036854775808"),
            ("9223372036854775808", "9223372036854775808"),
            ("99999999999999999999.999999999999999999", "99999999999999999999.999999999999999999"),
        ] {
            assert_eq!(rewritten(text), Ok((shortest.into(), false)), "{text}");
        }
    }

    #[test]
    fn small_integers_agree_with_the_standard_library() {
        for integer in (0..20_000).chain((0..=100_000_001).step_by(9973)).chain([99_999_999_i64, 100_000_000]) {
            assert_eq!(Decimal::from(integer).to_string(), integer.to_string());
        }
    }

    #[test]
    fn json_has_the_digits() {
        let json = serde_json::to_string(&Decimal::from(-15).checked_div(10.into())).unwrap();
        assert_eq!((&*json, serde_json::from_str::<Decimal>(&json).unwrap().to_f64()), ("\"-1.5\"", -1.5));
    }

    #[test]
    fn rounds_the_nineteenth_digit_half_to_even() {
        for (text, rounded) in
            [("5e-19", "0"), ("15e-19", "0.000000000000000002"), ("5.01e-19", "0.000000000000000001"), ("9e-400", "0")]
        {
            assert_eq!(rewritten(text), Ok((rounded.into(), true)), "{text}");
        }
    }

    #[test]
    fn refuses_what_is_no_measure() {
        for text in ["", "-", ".", "1.2.3", "1e", "e5", "NaN", "inf", "1 ", "0x10", "--1"] {
            assert_eq!(rewritten(text), Err(NumberFault::Syntax), "{text}");
        }
        for text in ["1e20", "-1e400", "99999999999999999999.9999999999999999995"] {
            assert_eq!(rewritten(text), Err(NumberFault::TooLarge), "{text}");
        }
    }

    #[test]
    fn products_and_quotients_agree_with_big_integers() {
        let digits = [1, 2, 5, 15, 25, 7, 999, 123_456_789_123_456_789, i128::from(i64::MAX), Decimal::MAX.scaled()];
        let scaled =
            digits.iter().flat_map(|digits| (0..38).filter_map(|zeros| digits.checked_mul(10_i128.pow(zeros))));
        let all: Vec<Decimal> =
            scaled.flat_map(|scaled| [scaled, -scaled, scaled - 1]).filter_map(Decimal::from_scaled).collect();
        for (left, right) in all.iter().flat_map(|left| all.iter().step_by(2).map(move |right| (*left, *right))) {
            let product = divide_half_even(&(BigInt::from(left.scaled()) * right.scaled()), &ONE.into());
            assert_eq!(left.checked_mul(right), Decimal::from_big(&product), "{left} * {right}");
            let quotient = if right == Decimal::ZERO { None } else { left.big_quotient(right) };
            assert_eq!(left.checked_div(right), quotient, "{left} / {right}");
        }
    }

    #[test]
    fn arithmetic_rounds_once_and_never_overflows() {
        let (two, three) = (Decimal::from(2), Decimal::from(-3));
        assert_eq!(two.checked_div(three).unwrap().to_string(), "-0.666666666666666667");
        assert_eq!(two.checked_mul(three), Some(Decimal::from(-6)));
        assert_eq!(two.checked_div(Decimal::ZERO), None);
        assert_eq!(Decimal::MAX.checked_add(Decimal::MAX), None);
        assert_eq!(Decimal::MIN.checked_sub(two), None);
    }
}
