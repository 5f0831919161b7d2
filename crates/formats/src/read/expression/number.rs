//! Exact arithmetic. Integers stay in 64 bits for as long as they fit.

use retide_core::Decimal;

use crate::read::Cell;

const ONE: i128 = 10_i128.pow(18);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// The number that a computed cell is.
#[inline(always)]
pub(super) fn decimal(cell: &Cell<'_>) -> Option<Decimal> {
    match *cell {
        Cell::Integer(integer) => Some(integer.into()),
        Cell::Decimal(decimal) => Some(decimal),
        _ => None,
    }
}

impl Arithmetic {
    /// The result, if it is an integer that fits.
    #[inline(always)]
    pub fn of_integers(self, left: i64, right: i64) -> Option<i64> {
        match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide => None,
            Self::Remainder => left.checked_rem(right),
        }
    }

    /// `None` if it overflows. A division by zero is null.
    #[inline(always)]
    pub fn of_decimals(self, left: Decimal, right: Decimal) -> Option<Cell<'static>> {
        let result = match self {
            Self::Divide | Self::Remainder if right == Decimal::ZERO => return Some(Cell::Null),
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide => left.checked_div(right),
            Self::Remainder => Decimal::from_scaled(left.scaled() % right.scaled()),
        };
        result.map(Cell::Decimal)
    }
}

pub(super) fn abs(number: Decimal) -> Option<Decimal> {
    Decimal::from_scaled(number.scaled().abs())
}

pub(super) fn floor(number: Decimal) -> Option<Decimal> {
    Decimal::from_scaled(number.scaled().div_euclid(ONE) * ONE)
}

pub(super) fn ceil(number: Decimal) -> Option<Decimal> {
    Decimal::from_scaled(-((-number.scaled()).div_euclid(ONE) * ONE))
}

/// Rounds half away from zero, to `digits` after the point.
pub(super) fn round(number: Decimal, digits: i64) -> Option<Decimal> {
    let Some(unit) = 10_i128.checked_pow((18 - digits.clamp(-100, 18)) as u32) else { return Some(Decimal::ZERO) };
    let magnitude = (number.scaled().abs() + unit / 2) / unit * unit;
    Decimal::from_scaled(magnitude * number.scaled().signum())
}
