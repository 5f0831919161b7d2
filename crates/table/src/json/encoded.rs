//! The parts of a table's JSON that are encoded elsewhere, and are included as they are.
//!
//! The columns of a row and the form of a time depend on the job, so no struct can describe them. They are written by
//! the same [`Encoder`](retide_formats::internal::Encoder) as the output of `retide window`, and their OpenAPI schemas
//! are given by hand.

use serde::Serialize;
use serde_json::value::RawValue;

/// A timestamp as a string, or ticks as an integer.
#[derive(Serialize)]
pub struct Time(pub(super) Box<RawValue>);

/// A row, or only the columns that identify it.
#[derive(Serialize)]
pub struct Row(pub(super) Box<RawValue>);

/// One version of the changelog.
#[derive(Serialize)]
pub struct Outcome(pub(super) Box<RawValue>);

/// The flags of a job that differ from their defaults.
#[derive(Serialize)]
pub struct Job(pub(super) Box<RawValue>);

/// Names the schema of a delta. It has no values, because the encoder writes deltas as whole arrays.
#[cfg(feature = "openapi")]
pub enum Delta {}

#[cfg(feature = "openapi")]
mod schemas {
    use serde_json::{Map, Value, json};
    use utoipa::openapi::{RefOr, Schema};
    use utoipa::{PartialSchema, ToSchema};

    use super::{Delta, Job, Outcome, Row, Time};

    fn parse(schema: Value) -> RefOr<Schema> {
        serde_json::from_value(schema).expect("the schemas in this file are valid")
    }

    fn reference<T: ToSchema>() -> Value {
        json!({"$ref": format!("#/components/schemas/{}", T::name())})
    }

    fn nullable<T: ToSchema>() -> Value {
        json!({"oneOf": [reference::<T>(), {"type": "null"}]})
    }

    /// Adds `T`, and the schemas that it refers to, to the document's components.
    fn register<T: ToSchema>(schemas: &mut Vec<(String, RefOr<Schema>)>) {
        schemas.push((T::name().into(), T::schema()));
        T::schemas(schemas);
    }

    impl ToSchema for Time {}

    impl PartialSchema for Time {
        fn schema() -> RefOr<Schema> {
            parse(json!({
                "type": ["string", "integer"],
                "description": "An RFC 3339 timestamp, or ticks. A watermark may be `end`.",
            }))
        }
    }

    impl ToSchema for Row {}

    impl PartialSchema for Row {
        fn schema() -> RefOr<Schema> {
            parse(json!({
                "type": "object",
                "description": "The key's fields, `start`, `end`, a column for each aggregate, and `phase`.",
                "additionalProperties": true,
            }))
        }
    }

    impl ToSchema for Delta {
        fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
            register::<Row>(schemas);
        }
    }

    impl PartialSchema for Delta {
        fn schema() -> RefOr<Schema> {
            parse(json!({
                "type": "object",
                "properties": {
                    "kind": {"type": "string", "description": "`upsert` or `delete`."},
                    "before": nullable::<Row>(),
                    "after": nullable::<Row>(),
                },
                "required": ["kind"],
            }))
        }
    }

    impl ToSchema for Outcome {
        fn schemas(schemas: &mut Vec<(String, RefOr<Schema>)>) {
            register::<Time>(schemas);
            register::<Delta>(schemas);
        }
    }

    impl PartialSchema for Outcome {
        fn schema() -> RefOr<Schema> {
            parse(json!({
                "type": "object",
                "properties": {
                    "version": {"type": "integer", "format": "int64", "minimum": 0},
                    "watermark": nullable::<Time>(),
                    "deltas": {"type": "array", "items": reference::<Delta>()},
                },
                "required": ["version", "deltas"],
            }))
        }
    }

    impl ToSchema for Job {}

    /// The flags and their types are read from the default job, so a new flag appears here by itself.
    impl PartialSchema for Job {
        fn schema() -> RefOr<Schema> {
            let Ok(Value::Object(defaults)) = serde_json::to_value(crate::Job::default()) else {
                unreachable!("a job serializes as an object")
            };
            let mut properties = Map::new();
            for (flag, default) in defaults {
                let schema = match default {
                    Value::Array(_) => json!({"type": "array", "items": {"type": "string"}}),
                    Value::Bool(_) => json!({"type": "boolean"}),
                    _ if flag == "schedule" => json!({"type": "array", "items": {"type": "object"}}),
                    _ if flag == "trigger_count" => json!({"type": "integer"}),
                    _ => json!({"type": "string"}),
                };
                properties.insert(flag, schema);
            }
            parse(json!({
                "type": "object",
                "description": "The flags of `retide window`, with `_` for `-`.",
                "properties": properties,
                "required": ["time"],
                "additionalProperties": false,
                "examples": [{"time": "ts", "key": ["user"], "session": "30m"}],
            }))
        }
    }
}
