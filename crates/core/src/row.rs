//! What comes out of the engine.

use std::fmt;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::{Decimal, Key, Text, Time, Value};

pub(crate) type Values = SmallVec<[Value; 4]>;

/// How settled a row is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Phase {
    /// The watermark has not reached its end.
    Open,
    /// The watermark has reached its end, or its count has met the trigger. It can still be corrected.
    Closing,
    /// The watermark has reached its end plus the lateness. It never changes again.
    Final,
}

impl Phase {
    /// `open`, `closing` or `final`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Open => "open",
            Self::Closing => "closing",
            Self::Final => "final",
        }
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A row's identity. Identities sort by key, then start, then end.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RowId {
    /// The key.
    pub key: Key,
    /// The first time in the window.
    pub start: Time,
    /// The first time past the window.
    pub end: Time,
}

impl fmt::Display for RowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} [{}, {})", self.key, self.start, self.end)
    }
}

/// The aggregates of one key in one window.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The key.
    pub key: Key,
    /// The first time in the window.
    pub start: Time,
    /// The first time past the window.
    pub end: Time,
    /// How settled it is.
    pub phase: Phase,
    pub(crate) values: Values,
    pub(crate) members: Option<Arc<[Text]>>,
}

impl Row {
    /// A row to fill in place. Its values are numbers, as most are, since overwriting a number is quickest.
    pub(crate) const BLANK: Self = Self {
        key: Key::EMPTY,
        start: 0,
        end: 0,
        phase: Phase::Final,
        values: Values::from_const([const { Value::Number(Decimal::ZERO) }; 4]),
        members: None,
    };

    /// A row that was read from elsewhere, to give to a [`View`](crate::View).
    pub fn new(id: RowId, phase: Phase, values: impl IntoIterator<Item = Value>) -> Self {
        let RowId { key, start, end } = id;
        Self { key, start, end, phase, values: values.into_iter().collect(), members: None }
    }

    /// Sets the member list.
    #[must_use]
    pub fn with_members(mut self, members: impl IntoIterator<Item = Text>) -> Self {
        self.members = Some(members.into_iter().collect::<Arc<[Text]>>()).filter(|members| !members.is_empty());
        self
    }

    /// For retide's own crates: drops the values after the first `count`, which only the shaping of rows reads.
    #[doc(hidden)]
    pub fn truncate_values(&mut self, count: usize) {
        self.values.truncate(count);
    }

    /// The row's identity.
    pub fn id(&self) -> RowId {
        RowId { key: self.key.clone(), start: self.start, end: self.end }
    }

    /// One value per aggregate, in the order of the config.
    #[inline]
    pub fn values(&self) -> &[Value] {
        &self.values
    }

    /// The sorted ids of its events. Empty unless the config asks for [members](crate::Config::members).
    pub fn members(&self) -> &[Text] {
        self.members.as_deref().unwrap_or_default()
    }

    pub(crate) fn identity(&self) -> (&Key, Time, Time) {
        (&self.key, self.start, self.end)
    }
}

/// For people: `"meter-7" [0, 10) open: 2, 35`.
impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let values: Vec<String> = self.values.iter().map(Value::to_string).collect();
        write!(f, "{} {}: {}", self.id(), self.phase, values.join(", "))
    }
}
