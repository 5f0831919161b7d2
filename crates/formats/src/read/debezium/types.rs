//! The named types in an event's schema. Without them a decimal looks like any text, and a date like any number.

use std::sync::{Arc, PoisonError, RwLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use num_bigint::{BigInt, Sign};

use crate::json::{self, Node};
use crate::read::Unit;

/// Every event repeats its table's schema, so this many are kept decoded.
const MAX_KEPT_SCHEMAS: usize = 64;
const MAX_KEPT_SCHEMA_BYTES: usize = 1 << 20;
/// The most digits that a decimal may have, as text in base64 and after its point. PostgreSQL can declare 1,000.
const MAX_DIGITS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ColumnType {
    /// There is no schema, or it lacks the column.
    Unknown,
    /// It is what its JSON says.
    Plain,
    /// An integer in base64, with this many of its digits after the point.
    Decimal { scale: i64 },
    /// A count since 1970, with no zone.
    Time(Unit),
}

impl ColumnType {
    fn of(field: &Node<'_>) -> Self {
        let scale = || field.get("parameters")?.get("scale")?.text().ok()?.parse().ok();
        match field.get("name").and_then(|name| name.text().ok()).unwrap_or_default() {
            "org.apache.kafka.connect.data.Decimal" => Self::Decimal { scale: scale().unwrap_or(0) },
            "io.debezium.time.Date" | "org.apache.kafka.connect.data.Date" => Self::Time(Unit::Days),
            "io.debezium.time.Timestamp" | "org.apache.kafka.connect.data.Timestamp" => Self::Time(Unit::Millis),
            "io.debezium.time.MicroTimestamp" => Self::Time(Unit::Micros),
            "io.debezium.time.NanoTimestamp" => Self::Time(Unit::Nanos),
            _ => Self::Plain,
        }
    }
}

#[derive(Debug)]
struct Decoded {
    json: String,
    types: Arc<[ColumnType]>,
}

/// Finds the types of some columns in schemas.
#[derive(Debug)]
pub(super) struct Schemas {
    columns: Vec<String>,
    unknown: Arc<[ColumnType]>,
    kept: RwLock<Vec<Decoded>>,
}

/// The field of this name in the schema of a struct.
fn member<'n, 'a>(schema: &'n Node<'a>, name: &str) -> Option<&'n Node<'a>> {
    let is_named = |field: &&Node<'_>| field.get("field").and_then(|field| field.text().ok()) == Some(name);
    schema.get("fields")?.list().ok()?.iter().find(is_named)
}

impl Schemas {
    pub fn new(columns: Vec<String>) -> Self {
        Self { unknown: vec![ColumnType::Unknown; columns.len()].into(), columns, kept: RwLock::default() }
    }

    /// The type of each column, by the JSON of an event's schema.
    pub fn types_in(&self, schema: Option<&str>) -> Arc<[ColumnType]> {
        let Some(schema) = schema else { return Arc::clone(&self.unknown) };
        let is_same = |kept: &&Decoded| kept.json == schema;
        if let Some(kept) = self.kept.read().unwrap_or_else(PoisonError::into_inner).iter().find(is_same) {
            return Arc::clone(&kept.types);
        }
        let decoded = json::decode(schema, 1, |envelope| {
            let row = member(envelope, "after").or_else(|| member(envelope, "before")).unwrap_or(envelope);
            let type_of = |column: &String| member(row, column).map_or(ColumnType::Unknown, ColumnType::of);
            Ok(self.columns.iter().map(type_of).collect())
        });
        let types = decoded.unwrap_or_else(|_| Arc::clone(&self.unknown));
        if schema.len() <= MAX_KEPT_SCHEMA_BYTES {
            let mut kept = self.kept.write().unwrap_or_else(PoisonError::into_inner);
            kept.truncate(MAX_KEPT_SCHEMAS - 1);
            kept.insert(0, Decoded { json: schema.into(), types: Arc::clone(&types) });
        }
        types
    }
}

/// The digits of a decimal, from its unscaled value as a big-endian two's complement in base64.
pub(super) fn decimal(base64: &str, scale: i64) -> Option<String> {
    let places = usize::try_from(scale.unsigned_abs()).ok().filter(|places| *places <= MAX_DIGITS)?;
    if base64.is_empty() || base64.len() > MAX_DIGITS || super::is_unavailable(base64) {
        return None;
    }
    let unscaled = BigInt::from_signed_bytes_be(&BASE64_STANDARD.decode(base64).ok()?);
    if scale <= 0 {
        return Some((unscaled * BigInt::from(10).pow(places as u32)).to_string());
    }
    let sign = if unscaled.sign() == Sign::Minus { "-" } else { "" };
    let digits = format!("{:0>width$}", unscaled.magnitude().to_string(), width = places + 1);
    let (whole, fraction) = digits.split_at(digits.len() - places);
    Some(format!("{sign}{whole}.{fraction}"))
}

/// The digits of a `NUMERIC` with no declared scale, which comes as `{"scale": 2, "value": "B88="}`.
pub(super) fn variable_scale_decimal(object: &str) -> Option<String> {
    if object.len() > 2 * MAX_DIGITS {
        return None;
    }
    let digits = json::decode(object, 1, |object| {
        object.only(&["scale", "value"])?;
        Ok(decimal(object.field("value")?.text()?, object.field("scale")?.integer()?))
    });
    digits.ok().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decimals_of_any_sign_and_scale() {
        for (unscaled, scale, digits) in [
            (1999, 2, "19.99"),
            (-525, 2, "-5.25"),
            (-1, 3, "-0.001"),
            (128, 0, "128"),
            (0, 2, "0.00"),
            (7, -2, "700"),
            (i128::MIN, 38, "-1.70141183460469231731687303715884105728"),
        ] {
            let base64 = BASE64_STANDARD.encode(BigInt::from(unscaled).to_signed_bytes_be());
            assert_eq!(decimal(&base64, scale).as_deref(), Some(digits));
        }
        assert_eq!([decimal("", 0), decimal("1.5", 0), decimal("AQ==", i64::MIN)], [None, None, None]);
    }
}
