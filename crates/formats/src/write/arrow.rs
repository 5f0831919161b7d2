//! Rows and changelogs as Arrow batches.

use std::sync::{Arc, OnceLock};

use arrow_array::builder::{ListBuilder, StringBuilder};
use arrow_array::{
    ArrayRef, Decimal128Array, Float64Array, Int64Array, RecordBatch, StringArray, StructArray,
    TimestampMicrosecondArray,
};
use arrow_schema::{ArrowError, DataType};
use retide_core::{Agg, Decimal, Delta, Outcome, Row, Time, Value};

use super::Schema;
use crate::Error;
use crate::read::{column_type, wall_time};

#[derive(Clone, Copy)]
enum Kind {
    Integer,
    Float,
    /// `DECIMAL(38, 18)`, which holds every measure exactly.
    Decimal,
    Text,
    Timestamp,
    /// The `min` or `max` of a time field that may hold epoch numbers or timestamps. The first rows decide.
    DecimalOrTimestamp,
}

/// The Arrow type of each column of the output.
pub struct ColumnTypes {
    schema: Schema,
    /// One for each aggregate.
    kinds: Vec<Kind>,
    /// The zone that timestamps name, if they name one.
    zone: Option<Arc<str>>,
    /// What [`Kind::DecimalOrTimestamp`] has turned out to be.
    kind_of_times: OnceLock<Kind>,
}

fn unwritable(error: ArrowError) -> Error {
    Error::new("write", error.to_string())
}

fn assemble(columns: impl IntoIterator<Item = (String, ArrayRef)>) -> Result<RecordBatch, Error> {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))
        .map_err(unwritable)
}

impl ColumnTypes {
    /// Bounds are timestamps, counts are integers, and measures are decimals.
    pub fn new(schema: Schema) -> Self {
        let kind = |agg: &Agg| match agg {
            _ if agg.is_count() => Kind::Integer,
            _ if schema.is_numeric(agg) => Kind::Decimal,
            _ if agg.is_time_extreme() => Kind::DecimalOrTimestamp,
            _ => Kind::Text,
        };
        // The instants are the same in any zone, and some readers fail on one that is only an offset.
        let zone = schema
            .time_formatter
            .zone()
            .map(|zone| if zone.name().starts_with(['+', '-']) { "UTC" } else { zone.name() });
        let kinds = schema.aggregates.iter().map(kind).collect();
        Self { kinds, zone: zone.map(Into::into), kind_of_times: OnceLock::new(), schema }
    }

    /// Gives each aggregate the kind of type that its column has in `input`. If the column `time` there has no zone,
    /// and the job is in UTC, then bounds have no zone either.
    pub fn like(schema: Schema, time: &str, input: &arrow_schema::Schema) -> Self {
        let mut types = Self::new(schema);
        for (kind, agg) in types.kinds.iter_mut().zip(&types.schema.aggregates).filter(|(_, agg)| !agg.is_count()) {
            match agg.field().and_then(|field| column_type(input, field)) {
                Some(given) if given.is_integer() && agg.keeps_integers() => *kind = Kind::Integer,
                Some(given) if given.is_integer() || given.is_floating() => *kind = Kind::Float,
                Some(given) if given.is_numeric() => *kind = Kind::Decimal,
                Some(given) if given.is_temporal() && agg.is_time_extreme() => *kind = Kind::Timestamp,
                _ => {}
            }
        }
        let is_local = matches!(
            column_type(input, time),
            Some(DataType::Timestamp(_, None) | DataType::Date32 | DataType::Date64)
        );
        types.zone.take_if(|_| is_local && types.schema.time_formatter.zone().is_some_and(|zone| zone.is_utc()));
        types
    }

    fn times(&self, times: Int64Array) -> ArrayRef {
        match self.schema.time_formatter.zone() {
            Some(_) => {
                Arc::new(TimestampMicrosecondArray::with_timezone_opt(times.reinterpret_cast(), self.zone.clone()))
            }
            None => Arc::new(times),
        }
    }

    /// Decides [`Kind::DecimalOrTimestamp`] by the first rows that there are.
    fn kind_of_times<'a>(&self, values: impl Iterator<Item = &'a Value>) -> Kind {
        let mut values = values.peekable();
        if values.peek().is_none() {
            return self.kind_of_times.get().copied().unwrap_or(Kind::Decimal);
        }
        let has_numbers = values.any(|value| value.as_number().is_some());
        *self.kind_of_times.get_or_init(|| if has_numbers { Kind::Decimal } else { Kind::Timestamp })
    }

    fn values<'a>(&self, nth: usize, rows: impl Iterator<Item = &'a Row> + Clone) -> Result<ArrayRef, Error> {
        let values = rows.map(|row| &row.values()[nth]);
        let unfit = |value: &Value, remedy: &str| {
            Error::new(
                "overflow",
                format!("{} is {value}, which does not fit {remedy}", self.schema.aggregates[nth].column_name()),
            )
        };
        let kind = match self.kinds[nth] {
            Kind::DecimalOrTimestamp => self.kind_of_times(values.clone()),
            kind => kind,
        };
        Ok(match kind {
            Kind::Timestamp => {
                let time = |value: &Value| match value {
                    Value::Null => Ok(None),
                    Value::Text(text) => wall_time("a time", text).map(Some),
                    _ => Err(unfit(value, "a column of timestamps; write CSV or NDJSON")),
                };
                self.times(values.map(time).collect::<Result<Int64Array, _>>()?)
            }
            Kind::Text => {
                Arc::new(values.map(|value| (!value.is_null()).then(|| value.to_string())).collect::<StringArray>())
            }
            Kind::Float => {
                let float =
                    |value: &Value| value.as_number().map(Decimal::to_f64).or_else(|| value.to_string().parse().ok());
                Arc::new(values.map(float).collect::<Float64Array>())
            }
            Kind::Integer => {
                let integer = |value: &Value| match value.as_number().and_then(Decimal::to_i64) {
                    None if !value.is_null() => {
                        Err(unfit(value, "a 64-bit integer; cast its column to a decimal or a float"))
                    }
                    integer => Ok(integer),
                };
                Arc::new(values.map(integer).collect::<Result<Int64Array, _>>()?)
            }
            Kind::Decimal | Kind::DecimalOrTimestamp => {
                let scaled = |value: &Value| match value {
                    Value::Null | Value::Number(_) => Ok(value.as_number().map(Decimal::scaled)),
                    _ => Err(unfit(value, "DECIMAL(38, 18); write CSV or NDJSON")),
                };
                let array = values.map(scaled).collect::<Result<Decimal128Array, _>>()?;
                Arc::new(array.with_precision_and_scale(38, 18).map_err(unwritable)?)
            }
        })
    }

    /// Converts rows to an Arrow batch.
    pub fn batch<'a>(&self, rows: impl Iterator<Item = &'a Row> + Clone) -> Result<RecordBatch, Error> {
        let part =
            |nth| Arc::new(rows.clone().map(|row| row.key.parts().nth(nth)).collect::<StringArray>()) as ArrayRef;
        let mut columns: Vec<ArrayRef> = (0..self.schema.keys.len()).map(part).collect();
        columns.push(self.times(Int64Array::from_iter_values(rows.clone().map(|row| row.start))));
        columns.push(self.times(Int64Array::from_iter_values(rows.clone().map(|row| row.end))));
        for nth in 0..self.kinds.len() {
            columns.push(self.values(nth, rows.clone())?);
        }
        if self.schema.members {
            let mut lists = ListBuilder::new(StringBuilder::new());
            for row in rows.clone() {
                lists.append_value(row.members().iter().map(|id| Some(&**id)));
            }
            columns.push(Arc::new(lists.finish()));
        }
        if self.schema.phase {
            columns.push(Arc::new(rows.map(|row| Some(row.phase.name())).collect::<StringArray>()));
        }
        assemble(self.schema.names().into_iter().zip(columns))
    }

    /// A row for each delta: its version, watermark and kind, and the rows before and after, as `batch` makes them.
    /// The watermark is null before there is one, and at the end of the input.
    pub fn changes(
        &self,
        outcomes: &[Outcome],
        batch: impl Fn(&[&Row]) -> Result<RecordBatch, Error>,
    ) -> Result<RecordBatch, Error> {
        let deltas = || outcomes.iter().flat_map(|outcome| outcome.deltas.iter().map(move |delta| (outcome, delta)));
        let side = |pick: fn(&Delta) -> [&Option<Row>; 2]| -> Result<ArrayRef, Error> {
            // Where this side is null, the other fills its place.
            let rows: Vec<&Row> = deltas().filter_map(|(_, delta)| pick(delta).into_iter().flatten().next()).collect();
            let (schema, columns, _) = batch(&rows)?.into_parts();
            let present = deltas().map(|(_, delta)| pick(delta)[0].is_some()).collect();
            Ok(Arc::new(StructArray::try_new(schema.fields().clone(), columns, Some(present)).map_err(unwritable)?))
        };
        let kind = |delta: &Delta| Some(if delta.is_delete() { "delete" } else { "upsert" });
        let columns: [(&str, ArrayRef); 5] = [
            ("version", Arc::new(deltas().map(|(outcome, _)| Some(outcome.version as i64)).collect::<Int64Array>())),
            (
                "watermark",
                self.times(deltas().map(|(outcome, _)| outcome.watermark.filter(|at| *at != Time::MAX)).collect()),
            ),
            ("kind", Arc::new(deltas().map(|(_, delta)| kind(delta)).collect::<StringArray>())),
            ("before", side(|delta| [&delta.before, &delta.after])?),
            ("after", side(|delta| [&delta.after, &delta.before])?),
        ];
        assemble(columns.map(|(name, column)| (name.into(), column)))
    }
}
