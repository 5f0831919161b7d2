//! What the page draws: the steps of a run, each with what it did to the rows and the events.
//!
//! Every time and value is the text that `retide window` writes for it, so a browser's numbers round nothing.

use retide_core::{Key, Time, Value};
use retide_formats::internal::Schema;
use serde::Serialize;

#[derive(Serialize)]
pub(crate) struct Trace {
    /// The names of the key's parts, of the aggregates, and of the fields that those read.
    pub keys: Vec<String>,
    pub columns: Vec<String>,
    pub fields: Vec<String>,
    /// `None` if times are ticks.
    pub zone: Option<String>,
    pub steps: Vec<Step>,
    /// What became of the file's records.
    pub summary: String,
    pub warnings: Vec<String>,
}

#[derive(Default, Serialize)]
pub(crate) struct Step {
    pub label: String,
    /// Whether the user made it, and not the file.
    pub is_edit: bool,
    /// `applied`, `unchanged`, `stale`, `filtered` or `refused`.
    pub status: &'static str,
    pub message: String,
    pub watermark: Option<String>,
    pub deltas: Vec<Delta>,
    /// The events that it put, and the ids of those that it retracted.
    pub puts: Vec<Event>,
    pub removes: Vec<String>,
    /// The events that it would have put, if it was refused.
    pub refused: Vec<Event>,
}

#[derive(Serialize)]
pub(crate) struct Delta {
    before: Option<Row>,
    after: Option<Row>,
}

#[derive(Serialize)]
struct Row {
    key: Vec<String>,
    start: String,
    end: String,
    values: Vec<Option<String>>,
    phase: &'static str,
}

#[derive(Serialize)]
pub(crate) struct Event {
    pub id: String,
    key: Vec<String>,
    time: String,
    values: Vec<Option<String>>,
}

pub(crate) fn text_of(value: &Value) -> Option<String> {
    if value.is_null() {
        return None;
    }
    Some(value.as_text().map_or_else(|| value.to_string(), Into::into))
}

fn parts_of(key: &Key, schema: &Schema) -> Vec<String> {
    key.parts().take(schema.keys.len()).map(Into::into).collect()
}

impl Delta {
    pub fn new(delta: &retide_core::Delta, schema: &Schema) -> Self {
        let row = |row: &retide_core::Row| Row {
            key: parts_of(&row.key, schema),
            start: schema.time_formatter.format(row.start),
            end: schema.time_formatter.format(row.end),
            values: row.values().iter().take(schema.aggregates.len()).map(text_of).collect(),
            phase: row.phase.name(),
        };
        Self { before: delta.before.as_ref().map(row), after: delta.after.as_ref().map(row) }
    }
}

impl Event {
    pub fn new(id: &str, key: &Key, time: Time, values: &[Value], schema: &Schema) -> Self {
        Self {
            id: id.into(),
            key: parts_of(key, schema),
            time: schema.time_formatter.format(time),
            values: values.iter().map(text_of).collect(),
        }
    }
}
