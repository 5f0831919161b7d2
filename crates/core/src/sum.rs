//! Wide integer arithmetic, so that no order of adding can overflow.

use num_bigint::{BigInt, Sign};
use serde::{Deserialize, Serialize};

use crate::decimal::ONE;
use crate::{Decimal, Value};

/// A 192-bit two's complement integer: room for 2^63 terms of 128 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sum {
    low: u64,
    middle: u64,
    high: i64,
}

impl Sum {
    pub const ZERO: Self = Self { low: 0, middle: 0, high: 0 };

    #[inline]
    fn bottom(self) -> u128 {
        u128::from(self.middle) << 64 | u128::from(self.low)
    }

    #[inline]
    fn add_parts(&mut self, bottom: u128, high: i64) {
        let (bottom, carry) = self.bottom().overflowing_add(bottom);
        let high = self.high.wrapping_add(high).wrapping_add(carry.into());
        *self = Self { low: bottom as u64, middle: (bottom >> 64) as u64, high };
    }

    #[inline]
    pub fn add(&mut self, term: i128) {
        self.add_parts(term as u128, (term >> 127) as i64);
    }

    #[inline]
    pub fn add_unsigned(&mut self, term: u128) {
        self.add_parts(term, 0);
    }

    /// Adds `term * times`.
    #[inline]
    pub fn add_product(&mut self, term: i128, times: u64) {
        self.add_unsigned(u128::from(term as u64) * u128::from(times));
        let upper = (term >> 64) * i128::from(times);
        self.add_parts((upper as u128) << 64, (upper >> 64) as i64);
    }

    pub fn subtract_unsigned(&mut self, term: u128) {
        self.add_parts(term.wrapping_neg(), -i64::from(term != 0));
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        self.add_parts(other.bottom(), other.high);
    }

    #[inline]
    pub fn to_i128(self) -> Option<i128> {
        let bottom = self.bottom() as i128;
        (self.high == (bottom >> 127) as i64).then_some(bottom)
    }

    pub fn to_big(self) -> BigInt {
        (BigInt::from(self.high) << 128) + self.bottom()
    }

    /// The value of this scaled sum over a positive `divisor`, rounded half to even.
    pub fn divided_by(self, divisor: u64) -> Value {
        let narrow = self.to_i128().and_then(|sum| {
            let divisor = i128::from(divisor);
            let (floor, twice_left) = (sum.div_euclid(divisor), sum.rem_euclid(divisor) * 2);
            Decimal::from_scaled(floor + i128::from(twice_left > divisor || (twice_left == divisor && floor & 1 == 1)))
        });
        narrow.map_or_else(|| scaled_value(&divide_half_even(&self.to_big(), &divisor.into())), Value::Number)
    }
}

/// The value `scaled` / 10^18, however large.
pub(crate) fn scaled_value(scaled: &BigInt) -> Value {
    if let Some(decimal) = Decimal::from_big(scaled) {
        return Value::Number(decimal);
    }
    let digits = scaled.to_string();
    let (whole, fraction) = digits.split_at(digits.len() - ONE.ilog10() as usize);
    Value::Large(format!("{whole}.{fraction}").trim_end_matches('0').trim_end_matches('.').into())
}

/// The inverse of [`scaled_value`]. What is not a number counts as 0.
pub(crate) fn scaled_of(value: &Value) -> BigInt {
    let Value::Large(digits) = value else { return value.as_number().map_or(0, Decimal::scaled).into() };
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    format!("{whole}{fraction:0<18}").parse().unwrap_or_default()
}

/// `divisor` must be positive.
pub(crate) fn divide_half_even(dividend: &BigInt, divisor: &BigInt) -> BigInt {
    let (quotient, twice_left) = (dividend / divisor, dividend % divisor * 2_u8);
    let away = twice_left.magnitude() > divisor.magnitude()
        || (twice_left.magnitude() == divisor.magnitude() && quotient.bit(0));
    match (away, dividend.sign()) {
        (false, _) => quotient,
        (true, Sign::Minus) => quotient - 1,
        (true, _) => quotient + 1,
    }
}
