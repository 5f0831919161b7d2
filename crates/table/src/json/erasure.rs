//! The JSON of an erasure.
//!
//! The doc comments here are the descriptions in the OpenAPI document, so they are written for its readers.
#![allow(missing_docs, reason = "a doc comment would become part of the OpenAPI document")]

use serde::Serialize;

use super::Json;

#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Erasure {
    /// The table, and then those of its children and theirs that can be erased from.
    pub tables: Vec<Erased>,
    /// The tables of the store that may still have the key, each with the cause and the remedy.
    pub unreached_tables: Vec<String>,
    /// The other places that may still have it.
    pub unreached_places: Vec<String>,
}

/// What one table had of the key when its erasure began.
#[derive(Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Erased {
    pub table: String,
    /// The version that records the erasure. It is null after a dry run, and if there was nothing to erase.
    pub version: Option<u64>,
    pub records: u64,
    pub rows: u64,
    pub adjustments: u64,
    pub rejects: u64,
    /// Whether the table has another key, so that the rows which counted those records stay, and change.
    pub shares_rows: bool,
}

impl Json {
    pub fn erasure_value(erasure: crate::Erasure) -> Erasure {
        let crate::Erasure { tables, unreached_tables, unreached_places } = erasure;
        let erased_value = |crate::Erased { table, version, records, rows, adjustments, rejects, shares_rows }| {
            Erased { table, version, records, rows, adjustments, rejects, shares_rows }
        };
        Erasure { tables: tables.into_iter().map(erased_value).collect(), unreached_tables, unreached_places }
    }
}
