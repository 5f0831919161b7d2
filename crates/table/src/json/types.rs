//! The objects in a table's JSON. Fields are written in the order in which they are declared.
//!
//! The doc comments here are the descriptions in the OpenAPI document, so they are written for its readers.
#![allow(missing_docs, reason = "a doc comment would become part of the OpenAPI document")]

use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::encoded::{Job, Row, Time};

/// What became of records. The others add up to `read`.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Counts {
    pub read: u64,
    pub applied: u64,
    pub unchanged: u64,
    pub stale: u64,
    pub filtered: u64,
    pub late: u64,
    pub future: u64,
    pub invalid: u64,
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Archive {
    pub location: String,
    pub through: u64,
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Status {
    pub name: String,
    pub version: u64,
    pub committed_at: String,
    pub watermark: Option<Time>,
    /// The slowest source.
    pub held_by: Option<String>,
    pub summary: Counts,
    pub live_events: u64,
    pub live_rows: u64,
    pub final_rows: u64,
    pub log_bytes: u64,
    pub snapshot: Option<u64>,
    pub archive: Option<Archive>,
    pub trimmed_through: u64,
    /// How many of its parent's versions a child has yet to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<u64>,
    /// The last version that an unfinished rebuild or erasure has replayed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebuilding: Option<u64>,
    /// The version that records the last erasure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_erasure: Option<u64>,
    /// The sources and sinks that servers run for it. It is left out if there are none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "openapi", schema(required = false))]
    pub connectors: Vec<Connector>,
    pub columns: Vec<String>,
    pub job: Job,
}

/// A source or sink that `retide serve --config` runs.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Connector {
    pub name: String,
    /// `source` or `sink`.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub kind: crate::ConnectorKind,
    pub url: String,
    /// `running`, `waiting`, `failed` or `stopped`.
    #[cfg_attr(feature = "openapi", schema(value_type = String))]
    pub state: crate::ConnectorState,
    /// The server that runs it.
    pub owner: Option<String>,
    /// How far behind it is, if that is known.
    pub lag: Option<u64>,
    /// `messages` or `versions`.
    pub lag_unit: &'static str,
    /// It stays after the connector has recovered.
    pub last_error: Option<ConnectorError>,
    pub updated_at: String,
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct ConnectorError {
    pub message: String,
    pub at: String,
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Reject {
    pub version: u64,
    pub input: String,
    pub line: u64,
    pub reason: String,
    pub message: String,
    pub record: String,
    /// The final row that it would have touched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<Row>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Receipt {
    pub version: u64,
    pub duplicate: bool,
    pub summary: Counts,
    /// The first 100.
    pub rejects: Vec<Reject>,
    pub warnings: Vec<String>,
}

/// A row as it is, and as a rebuild would make it. Each side has the columns of its own flags.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Difference {
    pub before: Option<Row>,
    pub after: Option<Row>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Member {
    pub version: u64,
    pub id: Option<String>,
    pub time: Time,
    // A list keeps the job's order of fields, and raw values keep every digit of a number.
    #[serde(serialize_with = "as_object")]
    #[cfg_attr(feature = "openapi", schema(value_type = std::collections::HashMap<String, serde_json::Value>))]
    pub fields: Vec<(String, Box<RawValue>)>,
}

fn as_object<S: Serializer>(fields: &[(String, Box<RawValue>)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(fields.iter().map(|(name, value)| (name, value)))
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Step {
    pub version: u64,
    /// `made`, `changed`, `merged`, `split`, `removed`, `closed` or `adjusted`.
    pub effect: &'static str,
    /// `put`, `retraction`, `transaction` or `watermark`.
    pub cause: &'static str,
    pub id: Option<String>,
    pub time: Option<Time>,
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<super::encoded::Delta>))]
    pub deltas: Box<RawValue>,
}

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Explanation {
    pub rows: Vec<Row>,
    pub members: Vec<Member>,
    pub steps: Vec<Step>,
    /// Whether members or steps were left out. Give a `limit` to page through them all.
    pub abridged: bool,
    /// In a page: how many members there are in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub member_count: Option<u64>,
    /// In a page: how many steps there are in all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_count: Option<u64>,
    /// The `cursor` of the next page, if a `limit` was given and there is more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
}
