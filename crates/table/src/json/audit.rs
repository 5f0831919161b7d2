//! The JSON of events, of retractions and of a preview of `advance`.
//!
//! The doc comments here are the descriptions in the OpenAPI document, so they are written for its readers.
#![allow(missing_docs, reason = "a doc comment would become part of the OpenAPI document")]

use serde::Serialize;
use serde_json::value::RawValue;

use super::encoded::Time;
use super::{Json, encoded, raw};

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Event {
    /// It is null in a table without ids.
    pub id: Option<String>,
    /// The commit that put it.
    pub version: u64,
    pub time: Time,
    /// With `end`, the bounds of its row. They are null for sliding windows.
    pub start: Option<Time>,
    pub end: Option<Time>,
    #[cfg_attr(feature = "openapi", schema(value_type = std::collections::HashMap<String, serde_json::Value>))]
    pub record: Box<RawValue>,
    /// It is true if the table stores only the fields that it uses, so that `record` has no others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partial: Option<bool>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct IdRecord {
    pub version: u64,
    pub input: String,
    pub line: u64,
    /// `put` or `retraction`. It is null if the record could not be read.
    pub op: Option<&'static str>,
    /// `applied`, `unchanged`, `stale`, `filtered`, `refused` or `unreadable`.
    pub outcome: &'static str,
    pub reason: Option<String>,
    /// An object. It is a string if the record could not be read, and null if `retract` made it.
    #[cfg_attr(feature = "openapi", schema(value_type = serde_json::Value))]
    pub record: Option<Box<RawValue>>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Retraction {
    /// The commit. After a dry run, or if no event matched, it is the table's last version.
    pub version: u64,
    pub events: u64,
    /// After a dry run: what the retraction would do to the rows.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<Vec<super::encoded::Delta>>))]
    pub deltas: Option<Box<RawValue>>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct AdvancePreview {
    /// How many rows would become final.
    pub rows: u64,
    /// The earliest start and the latest end of those rows.
    pub start: Option<Time>,
    pub end: Option<Time>,
}

impl Json {
    pub fn event_values(&self, events: Vec<crate::StoredEvent>) -> impl Iterator<Item = Event> + use<> {
        // One formatter serves them all, since it remembers the last day that it wrote.
        let mut formatter = self.encoder.time_formatter().clone();
        let mut time_value = move |time| Time(raw(encoded(|out| formatter.write_json(time, out))));
        events.into_iter().map(move |event| Event {
            id: Some(event.id).filter(|id| !id.is_empty()),
            version: event.version,
            time: time_value(event.time),
            start: event.row.as_ref().map(|row| time_value(row.start)),
            end: event.row.map(|row| time_value(row.end)),
            record: raw(event.record),
            partial: event.is_partial.then_some(true),
        })
    }

    pub fn id_record_value(record: crate::IdRecord) -> IdRecord {
        let crate::IdRecord { version, input, line, op, outcome, reason, record } = record;
        IdRecord { version, input, line, op, outcome, reason, record: record.map(raw) }
    }

    pub fn retracted_value(retracted: &crate::Retracted) -> Retraction {
        Retraction { version: retracted.version, events: retracted.events, deltas: None }
    }

    pub fn retraction_preview_value(&self, preview: &crate::RetractionPreview) -> Retraction {
        let deltas = raw(encoded(|out| self.encoder.encode_deltas(&preview.deltas, out)));
        Retraction { version: preview.version, events: preview.events, deltas: Some(deltas) }
    }

    pub fn advance_preview_value(&self, preview: &crate::AdvancePreview) -> AdvancePreview {
        AdvancePreview {
            rows: preview.rows,
            start: preview.times.as_ref().map(|times| self.time_value(times.start)),
            end: preview.times.as_ref().map(|times| self.time_value(times.end)),
        }
    }
}
