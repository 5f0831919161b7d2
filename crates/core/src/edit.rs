//! A change as the state machine takes it, borrowed from a [`Change`](crate::Change) or from a batch of records.

use crate::digest::Digest;
use crate::key::KeyRef;
use crate::{Decimal, Text, Time, Value};

/// Events, ids and summaries are in slots that are numbered with 32 bits, less a few reserved values.
pub(crate) const MAX_SLOTS: u64 = 4_000_000_000;

/// An event to write.
#[derive(Clone, Copy)]
pub(crate) struct Put<'a> {
    pub key: KeyRef<'a>,
    pub time: Time,
    /// One value for each field that the aggregates read.
    pub values: &'a [Value],
    /// All of the event's fields, if events can be read back.
    pub fields: &'a [(Text, Value)],
}

/// A change to one id.
#[derive(Clone, Copy)]
pub(crate) struct Edit<'a> {
    pub digest: Digest,
    /// The id as text. It may be empty if the state does not keep that.
    pub id: &'a str,
    pub revision: Option<Decimal>,
    /// Whether it applies whichever revision the id has, and leaves its own.
    pub is_never_stale: bool,
    /// The new event. `None` for a retraction.
    pub put: Option<Put<'a>>,
}

/// What an accepted change did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    Applied,
    Unchanged,
    Stale,
}
