//! Format 1 of the snapshot of a table's engine that spills its events. These types are frozen.

use serde::{Deserialize, Serialize};

use super::v1::Image;
use crate::Time;

#[derive(Serialize, Deserialize)]
pub(super) struct SpilledImage {
    /// In a job with ids, a key's `summaries` are its slices, each paired with the time of its first entry.
    pub image: Image,
    /// Sorted by date, and then by key and time.
    pub sealed_slices: Vec<SealedSlice>,
}

/// A slice whose ids have tombstones that have yet to expire.
#[derive(Serialize, Deserialize)]
pub(super) struct SealedSlice {
    pub date: Time,
    pub key: Vec<String>,
    pub start: Time,
    pub end: Time,
}
