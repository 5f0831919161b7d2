//! Count, sum, min, max and avg: common enough to share one state that needs no dynamic call.

use serde::{Deserialize, Serialize};

use crate::sum::{Sum, scaled_value};
use crate::{Decimal, Value};

/// The count, sum, minimum and maximum of one field. It fills exactly one cache line.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[repr(align(64))]
pub(crate) struct Stats {
    /// The events that have the field. If it is summed, they all hold numbers.
    pub count: u64,
    sum: Sum,
    min: Decimal,
    max: Decimal,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Stat {
    Count,
    Sum,
    Min,
    Max,
    Avg,
}

impl Stats {
    pub const EMPTY: Self = Self { count: 0, sum: Sum::ZERO, min: Decimal::MAX, max: Decimal::MIN };

    #[inline]
    pub fn add(&mut self, value: &Value) {
        if let Value::Number(number) = *value {
            self.count += 1;
            self.sum.add(number.scaled());
            self.widen(number, number);
        } else {
            self.count += u64::from(!value.is_null());
        }
    }

    /// Undoes [`Self::add`] for the count and the sum. The least and the greatest value stay as they are.
    pub fn subtract(&mut self, value: &Value) {
        self.count = self.count.saturating_sub(u64::from(!value.is_null()));
        if let Value::Number(number) = *value {
            self.sum.add(-number.scaled());
        }
    }

    /// Whether `stat` may be due to this value alone, and so cannot be known without it.
    pub(super) fn may_depend_on(&self, stat: Stat, value: &Value) -> bool {
        match stat {
            Stat::Min => value.as_number() == Some(self.min),
            Stat::Max => value.as_number() == Some(self.max),
            Stat::Count | Stat::Sum | Stat::Avg => false,
        }
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        self.count += other.count;
        self.sum.merge(other.sum);
        self.widen(other.min, other.max);
    }

    #[inline(always)]
    fn widen(&mut self, min: Decimal, max: Decimal) {
        (self.min, self.max) = (self.min.lesser(min), self.max.greater(max));
    }

    /// The value, if it is a number that needs no wide arithmetic.
    #[inline(always)]
    pub(super) fn plain(&self, stat: Stat) -> Option<Decimal> {
        match stat {
            Stat::Count => Some(self.count.into()),
            _ if self.count == 0 => None,
            Stat::Sum => Decimal::from_scaled(self.sum.to_i128()?),
            Stat::Min => Some(self.min),
            Stat::Max => Some(self.max),
            Stat::Avg => None,
        }
    }

    pub(super) fn finish(&self, stat: Stat) -> Value {
        match stat {
            Stat::Sum if self.count > 0 => scaled_value(&self.sum.to_big()),
            Stat::Avg if self.count > 0 => self.sum.divided_by(self.count),
            _ => self.plain(stat).into(),
        }
    }
}
