//! The aggregates that look back across the start of their window, to the key's last sample before it.

use super::series::{Level, Totals};
use crate::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LookBack {
    Integral,
    TimeWeightedAverage,
    Increase,
    /// The level that the row hands on to later windows. Only the filling of empty windows reads it.
    Level,
    /// The time at which that level lapses.
    LevelUntil,
}

impl LookBack {
    /// Its value for a window that has these totals, and that ends with this level. `per` is the unit of time.
    pub fn finish(self, totals: &Totals, level: Option<Level>, per: u64) -> Value {
        match self {
            Self::Integral => totals.area.divided_by(per),
            Self::TimeWeightedAverage if totals.covered == 0 => Value::Null,
            Self::TimeWeightedAverage => totals.area.divided_by(totals.covered),
            Self::Increase => totals.rise.divided_by(1),
            Self::Level => level.map(|level| level.value).into(),
            Self::LevelUntil => level.map(|level| level.until).into(),
        }
    }

    /// Whether its value in an empty window depends on the level that is carried into that window.
    pub fn needs_level(self) -> bool {
        matches!(self, Self::Integral | Self::TimeWeightedAverage)
    }
}
