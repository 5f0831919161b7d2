//! What goes into latest state, and what comes out.

use super::{EventTime, Kind};

/// A change to one key.
#[derive(Debug)]
#[must_use]
pub struct Transition<'a, V> {
    pub(super) key: &'a str,
    pub(super) kind: Kind,
    pub(super) event_time: EventTime,
    pub(super) value: Option<&'a V>,
    pub(super) reason: Option<&'a str>,
    pub(super) operation_id: Option<&'a str>,
    pub(super) received_at: Option<EventTime>,
}

impl<V> Copy for Transition<'_, V> {}

impl<V> Clone for Transition<'_, V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, V> Transition<'a, V> {
    /// The key is live as of `event_time`.
    pub fn upsert(key: &'a str, event_time: impl Into<EventTime>) -> Self {
        Self {
            key,
            kind: Kind::Upsert,
            event_time: event_time.into(),
            value: None,
            reason: None,
            operation_id: None,
            received_at: None,
        }
    }

    /// The key has ended as of `event_time`.
    pub fn terminal(key: &'a str, event_time: impl Into<EventTime>) -> Self {
        Self { kind: Kind::Terminal, ..Self::upsert(key, event_time) }
    }

    /// An upsert's value. A terminal with one is refused.
    pub fn value(self, value: &'a V) -> Self {
        Self { value: Some(value), ..self }
    }

    /// Why. An empty reason differs from none.
    pub fn reason(self, reason: &'a str) -> Self {
        Self { reason: Some(reason), ..self }
    }

    /// Makes a retry of the key's last change `replayed`, and other content under the same id an error.
    pub fn operation_id(self, id: &'a str) -> Self {
        Self { operation_id: Some(id), ..self }
    }

    /// When it arrived, which decides nothing. The default is now, in milliseconds.
    pub fn received_at(self, time: impl Into<EventTime>) -> Self {
        Self { received_at: Some(time.into()), ..self }
    }
}

/// What became of a transition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Status {
    /// It is newer, or ends a value of its own time, and was stored.
    Applied,
    /// It is a value of the same time as the stored one, and replaced it.
    Refreshed,
    /// It is the stored operation again.
    Replayed,
    /// It is older than the stored value.
    Stale,
    /// It is no newer than the stored ending.
    BlockedByTerminal,
}

impl Status {
    /// The stable name, such as `blocked-by-terminal`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Applied => "applied",
            Self::Refreshed => "refreshed",
            Self::Replayed => "replayed",
            Self::Stale => "stale",
            Self::BlockedByTerminal => "blocked-by-terminal",
        }
    }
}

/// A record's kind and time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// Whether it is a value or an ending.
    pub kind: Kind,
    /// As of when.
    pub event_time: EventTime,
}

/// The result of a transition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// What became of it.
    pub status: Status,
    /// The record before.
    pub previous: Option<Mark>,
    /// The record after.
    pub current: Mark,
}

impl Outcome {
    /// For backends: the outcome of an `incoming` transition that got `status`.
    #[inline]
    pub fn new(status: Status, previous: Option<Mark>, incoming: Mark) -> Self {
        let outcome = Self { status, previous, current: incoming };
        Self { current: previous.filter(|_| !outcome.changed()).unwrap_or(incoming), ..outcome }
    }

    /// Whether the record now says what the transition said.
    #[inline]
    pub fn accepted(&self) -> bool {
        self.changed() || self.status == Status::Replayed
    }

    /// Whether this call wrote the record.
    #[inline]
    pub fn changed(&self) -> bool {
        matches!(self.status, Status::Applied | Status::Refreshed)
    }
}

/// What a key holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<V> {
    /// Whether it is a value or an ending.
    pub kind: Kind,
    /// As of when.
    pub event_time: EventTime,
    /// When it arrived.
    pub received_at: EventTime,
    /// The operation that wrote it.
    pub operation_id: Option<String>,
    /// An upsert's value.
    pub value: Option<V>,
    /// Why.
    pub reason: Option<String>,
}
