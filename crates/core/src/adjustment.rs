//! Adjustments as rows, so that every writer of rows can write them.

use crate::sum::{scaled_of, scaled_value};
use crate::{Agg, Phase, Row, RowId, Value};

/// The values of an adjustment's row: its version, and for each aggregate the value before, the value after, and the
/// change if such values add up.
pub fn adjustment_columns(aggregates: &[Agg]) -> Vec<Agg> {
    let mut columns = vec![Agg::version()];
    for agg in aggregates {
        columns.extend([agg.derived("before"), agg.derived("after")]);
        columns.extend(agg.is_additive().then(|| agg.derived("change")));
    }
    columns
}

/// The row with the [columns of an adjustment](adjustment_columns). `before` and `after` have a value for each
/// aggregate.
pub fn adjustment_row(aggregates: &[Agg], id: RowId, version: u64, before: Option<&Row>, after: Option<&Row>) -> Row {
    let mut values = vec![Value::from(version)];
    for (nth, agg) in aggregates.iter().enumerate() {
        let [before, after] =
            [before, after].map(|row| row.and_then(|row| row.values().get(nth)).cloned().unwrap_or_default());
        let change = agg.is_additive().then(|| scaled_value(&(scaled_of(&after) - scaled_of(&before))));
        values.extend([before, after].into_iter().chain(change));
    }
    Row::new(id, Phase::Final, values)
}
