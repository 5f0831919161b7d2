//! What comes out of an operator.

use crate::edit::Effect;
use crate::spilled::SpilledEvent;
use crate::{Key, Outcome, Refusal, Row, Time};

/// What became of the records that were not refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Accepted {
    /// They changed an event.
    pub applied: u64,
    /// They were identical puts or repeated retractions.
    pub unchanged: u64,
    /// They lost to a higher revision.
    pub stale: u64,
    /// They failed the filter.
    pub filtered: u64,
}

impl Accepted {
    #[inline]
    pub(super) fn count(&mut self, effect: Effect) {
        match effect {
            Effect::Applied => self.applied += 1,
            Effect::Unchanged => self.unchanged += 1,
            Effect::Stale => self.stale += 1,
        }
    }
}

/// What an operator has emitted, and what became of its records. It accumulates until the caller takes it.
#[derive(Default)]
pub struct Output {
    /// Final rows, in the order `(end, key, start)`.
    pub rows: Vec<Row>,
    /// Versions of the changelog.
    pub outcomes: Vec<Outcome>,
    /// The records that were refused, each with its index in the batch.
    pub refusals: Vec<(usize, Refusal)>,
    /// What became of the others.
    pub accepted: Accepted,
    /// The records that changed an event, in order. They are listed only if this is `Some`.
    pub applied: Option<Vec<AppliedRecord>>,
}

/// A record that changed an event. If it is a put, it added the event that it describes.
pub struct AppliedRecord {
    /// Its index in the batch.
    pub index: usize,
    /// The watermark before it. [`Time::MIN`] stands for none.
    pub watermark: Time,
    /// Whether its event went straight to a slice. The engine will not spill its id, so the caller must store that.
    pub is_spilled: bool,
    /// The event that it replaced or retracted, with that event's key.
    pub displaced: Option<Box<(Key, SpilledEvent)>>,
}

/// Why a whole transaction was refused.
#[derive(Clone, Debug)]
pub struct RefusedTransaction {
    /// The index of the record that is to blame, if one is.
    pub culprit: Option<usize>,
    /// The cause.
    pub refusal: Refusal,
}
