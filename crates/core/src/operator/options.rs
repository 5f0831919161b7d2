//! How an operator moves its watermark, and what it emits.

use crate::Tracker;

/// What an operator emits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Emit {
    /// Each row once, when it is final.
    #[default]
    Final,
    /// The changelog of the rows that are not open.
    Triggered,
    /// Every delta.
    Changes,
}

/// What an operator needs to know beyond its [`Config`](crate::Config).
#[derive(Clone, Debug, Default)]
pub struct OperatorOptions {
    /// Derives the watermark from the records' times. Without one, records do not move the watermark.
    pub tracker: Option<Tracker>,
    /// Whether records name their source.
    pub sources: bool,
    /// Whether records have revisions.
    pub revisions: bool,
    /// How far past the highest time so far a record may be.
    pub max_jump: Option<u64>,
    /// After this many records in a row that are too far ahead, the gap in time is taken to be real, and routing stops.
    pub max_ahead_in_a_row: Option<u32>,
    /// What it emits.
    pub emit: Emit,
}
