//! Tells Debezium's messages by the names of their fields.

use super::{DELETED_FIELD, column};
use crate::read::Wanted;

/// The dotted paths in a message, without its schema and the wrapper that comes with that.
fn payload(fields: &[String]) -> impl Iterator<Item = &str> {
    fields
        .iter()
        .filter(|field| !field.starts_with("schema."))
        .map(|field| field.strip_prefix("payload.").unwrap_or(field))
}

/// Whether a message has the field or the object `name`.
fn has(fields: &[String], name: &str) -> bool {
    let is_within = |field: &str| field.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'));
    payload(fields).any(is_within)
}

/// A heartbeat has nothing but its time, so it could also be a plain record.
pub(in crate::read) fn is_heartbeat(fields: &[String]) -> bool {
    has(fields, "ts_ms") && payload(fields).all(|field| matches!(field, "ts_ms" | "ts_us" | "ts_ns"))
}

/// Whether this is the start or end of a transaction, a logical message, or a change of schema.
pub(in crate::read) fn is_announcement(fields: &[String]) -> bool {
    let is_marker = ["status", "id", "event_count", "data_collections"].iter().all(|name| has(fields, name));
    let is_message = has(fields, "op") && has(fields, "message.prefix");
    is_marker || (has(fields, "source.connector") && (is_message || has(fields, "ddl")))
}

/// Whether a job could read a message as a plain record, as one does that counts the transactions themselves.
pub(in crate::read) fn has_all_wanted(fields: &[String], wanted: &Wanted) -> bool {
    let has = |slot: usize| fields.contains(&wanted.names[slot]);
    let is_there = |slot| has(slot) || wanted.op == Some(slot) || !wanted.needs(slot, has);
    wanted.time.is_some() && (0..wanted.names.len()).all(is_there)
}

pub(in crate::read) fn is_flattened_with_schema(fields: &[String]) -> bool {
    fields.iter().any(|field| field == "schema.type")
        && fields.iter().any(|field| field.strip_prefix("payload.") == Some(DELETED_FIELD))
}

/// Whether an input whose first record has these fields is a stream of change events.
pub(in crate::read) fn is_change_stream(fields: &[String], wanted: &Wanted) -> bool {
    let has = |name: &str| has(fields, name);
    let has_row = has("before") || has("after");
    let is_change = has("op") && has_row && (has("source") || has("ts_ms") || has("before") == has("after"));
    let is_truncate = has("op") && has("source.connector") && has("source.table") && !has_row && {
        payload(fields).all(|field| ["op", "ts_", "source.", "transaction"].iter().any(|own| field.starts_with(own)))
    };
    let is_tombstone = fields == ["schema", "payload"];
    // A flattened record is plain JSON, unless it has a schema to decode it by.
    let is_flattened = is_flattened_with_schema(fields) && (wanted.id.is_some() || wanted.time.is_none());
    let is_skipped = is_announcement(fields) && !has_all_wanted(fields, wanted);
    is_change || is_truncate || is_tombstone || is_flattened || is_skipped
}

/// The names by which the fields of a change event are asked for.
pub(in crate::read) fn column_names(fields: &[String]) -> Vec<String> {
    let mut names = Wanted::default();
    for field in payload(fields).map(column) {
        if !matches!(field, "before" | "after" | "schema" | "payload") {
            names.slot(field);
        }
    }
    names.names
}
