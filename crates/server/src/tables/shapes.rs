//! The shapes of the JSON that `retide-table` spells, for the OpenAPI document. The tests hold the two equal.
#![allow(dead_code, reason = "only their schemas are used")]

use std::collections::HashMap;

use serde_json::{Value, json};
use utoipa::ToSchema;
use utoipa::openapi::{RefOr, Schema};

macro_rules! described {
    ($($name:ident = $schema:expr;)+) => {$(
        pub(crate) struct $name;

        impl ToSchema for $name {}

        impl utoipa::PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                serde_json::from_value($schema).unwrap_or_default()
            }
        }
    )+};
}

fn job() -> Value {
    let mut flags = serde_json::to_value(retide_table::Job::default()).unwrap_or_default();
    for (flag, default) in flags.as_object_mut().into_iter().flatten() {
        *default = match default {
            Value::Array(_) => json!({"type": "array", "items": {"type": "string"}}),
            Value::Bool(_) => json!({"type": "boolean"}),
            _ => json!({"type": if flag == "trigger_count" { "integer" } else { "string" }}),
        };
    }
    json!({
        "type": "object", "description": "The flags of `retide window`, with `_` for `-`.", "properties": flags,
        "required": ["time"], "additionalProperties": false, "examples": [{"time": "ts", "key": ["user"], "session": "30m"}],
    })
}

described! {
    Job = job();
    Time = json!({"type": ["string", "integer"], "description": "An RFC 3339 timestamp, or ticks. A watermark may be `end`."});
    Row = json!({
        "type": "object", "description": "The key's fields, `start`, `end`, a column for each aggregate, and `phase`.",
        "additionalProperties": true,
    });
}

/// What became of records. The others add up to `read`.
#[derive(ToSchema)]
pub(crate) struct Counts {
    read: u64,
    applied: u64,
    unchanged: u64,
    stale: u64,
    filtered: u64,
    late: u64,
    future: u64,
    invalid: u64,
}

#[derive(ToSchema)]
pub(crate) struct Status {
    name: String,
    version: u64,
    committed_at: String,
    watermark: Option<Time>,
    /// The slowest source.
    held_by: Option<String>,
    summary: Counts,
    live_events: u64,
    live_rows: u64,
    final_rows: u64,
    log_bytes: u64,
    snapshot: Option<u64>,
    archive: Option<crate::ports::topics::Archive>,
    trimmed_through: u64,
    columns: Vec<String>,
    job: Job,
}

#[derive(ToSchema)]
pub(crate) struct Tables {
    tables: Vec<Status>,
}

#[derive(ToSchema)]
pub(crate) struct Reject {
    version: u64,
    input: String,
    line: u64,
    reason: String,
    message: String,
    record: String,
    /// The final row that it would have touched.
    row: Option<Row>,
}

#[derive(ToSchema)]
pub(crate) struct Receipt {
    version: u64,
    duplicate: bool,
    summary: Counts,
    /// The first 100.
    rejects: Vec<Reject>,
    warnings: Vec<String>,
}

#[derive(ToSchema)]
pub(crate) struct Delta {
    /// `upsert` or `delete`.
    kind: String,
    before: Option<Row>,
    after: Option<Row>,
}

#[derive(ToSchema)]
pub(crate) struct Outcome {
    version: u64,
    watermark: Option<Time>,
    deltas: Vec<Delta>,
}

#[derive(ToSchema)]
pub(crate) struct RowPage {
    version: u64,
    rows: Vec<Row>,
    /// The `cursor` of the next page.
    next: Option<String>,
}

#[derive(ToSchema)]
pub(crate) struct RejectPage {
    rejects: Vec<Reject>,
    /// The `cursor` of the next page.
    next: Option<String>,
}

#[derive(ToSchema)]
pub(crate) struct ChangePage {
    changes: Vec<Outcome>,
}

#[derive(ToSchema)]
pub(crate) struct Member {
    version: u64,
    id: Option<String>,
    time: Time,
    fields: HashMap<String, Value>,
}

#[derive(ToSchema)]
pub(crate) struct Step {
    version: u64,
    /// `made`, `changed`, `merged`, `split`, `removed` or `closed`.
    effect: String,
    /// `put`, `retraction`, `transaction` or `watermark`.
    cause: String,
    id: Option<String>,
    time: Option<Time>,
    deltas: Vec<Delta>,
}

#[derive(ToSchema)]
pub(crate) struct Explanation {
    rows: Vec<Row>,
    members: Vec<Member>,
    steps: Vec<Step>,
    abridged: bool,
}
