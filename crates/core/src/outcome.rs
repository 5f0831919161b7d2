//! The changelog: what one accepted command changed.

use std::fmt;

use crate::{Event, Key, Phase, Row, Text, Time};

/// A change to one row: an insert has only `after`, a delete only `before`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delta {
    /// The row as it was, if it existed.
    pub before: Option<Row>,
    /// The row as it is, if it still exists.
    pub after: Option<Row>,
}

impl Delta {
    /// Whether the row is gone. Any other delta is an upsert.
    pub fn is_delete(&self) -> bool {
        self.after.is_none()
    }

    fn identity(&self) -> Option<(&Key, Time, Time)> {
        self.after.as_ref().or(self.before.as_ref()).map(Row::identity)
    }
}

/// For people: `- row`, `+ row` or `~ row`.
impl fmt::Display for Delta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.before, &self.after) {
            (Some(before), None) => write!(f, "- {before}"),
            (None, Some(after)) => write!(f, "+ {after}"),
            (Some(_), Some(after)) => write!(f, "~ {after}"),
            (None, None) => Ok(()),
        }
    }
}

/// Turns successive deltas into the canonical form of their net effect: one per changed row,
/// deletes first, each group sorted by identity.
pub fn net(deltas: &mut Vec<Delta>) {
    // Deltas are large, so their positions are sorted, and each is moved once.
    let mut order: Vec<usize> = (0..deltas.len()).collect();
    order.sort_by_key(|&at| deltas[at].identity());
    let same_row = |a: &usize, b: &usize| deltas[*a].identity() == deltas[*b].identity();
    let mut ends: Vec<(usize, usize)> = order.chunk_by(same_row).map(|run| (run[0], run[run.len() - 1])).collect();
    ends.retain(|&(first, last)| deltas[first].before != deltas[last].after);
    ends.sort_by_key(|&(_, last)| !deltas[last].is_delete());
    let joined = |&(first, last): &(usize, usize)| Delta {
        before: deltas[first].before.take(),
        after: deltas[last].after.take(),
    };
    *deltas = ends.iter().map(joined).collect();
}

/// A change to one event.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EventDelta {
    /// The event as it was, if it existed.
    pub before: Option<Event>,
    /// The event as it is, if it still exists.
    pub after: Option<Event>,
}

/// What one accepted command changed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// One more than the version of the command before.
    pub version: u64,
    /// The watermark after the command, if there is one yet.
    pub watermark: Option<Time>,
    /// First the deletes, then the upserts, each group sorted by identity.
    pub deltas: Vec<Delta>,
    /// The changed events, in the order of the transaction, if the config
    /// [asks for them](crate::Config::report_events).
    pub events: Vec<EventDelta>,
    /// The ids whose changes lost to a higher revision.
    pub stale: Vec<Text>,
}

impl Outcome {
    /// An outcome that was read from elsewhere, to give to a [`View`](crate::View).
    pub fn new(version: u64, watermark: Option<Time>, deltas: Vec<Delta>) -> Self {
        Self { version, watermark, deltas, events: Vec::new(), stale: Vec::new() }
    }

    /// The changelog of just the rows that are not open: a row enters it as an insert, and leaves as a delete.
    #[must_use]
    pub fn triggered(mut self) -> Self {
        self.deltas.retain_mut(|delta| {
            delta.before.take_if(|row| row.phase == Phase::Open);
            delta.after.take_if(|row| row.phase == Phase::Open);
            delta.identity().is_some()
        });
        net(&mut self.deltas);
        self
    }
}
