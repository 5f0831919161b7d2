//! Folds a slice again from the history of its key.

use std::collections::BTreeMap;

use retide_core::internal::{SliceId, SpilledEvent, TableEngine};

use super::Spill;
use super::key_history::Scope;
use crate::format::v2::history::{Change, ChangeOrder, event_bound, time_of};
use crate::format::v2::runs::{Bound, bound_of, decode_values, encode_values};
use crate::{Error, Result};

/// How many events a slice that is being rebuilt is given at a time.
const REBUILT_EVENTS: usize = 4096;

/// What tells apart the events of one key at one time, as far as the aggregates can tell.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Content {
    encoded_values: Vec<u8>,
    /// It is empty unless an aggregate reads ids.
    id: String,
}

impl Content {
    pub fn of(event: &SpilledEvent) -> Self {
        let mut encoded_values = Vec::new();
        encode_values(&event.values, &mut encoded_values);
        Self { encoded_values, id: event.id.to_string() }
    }
}

/// For each bound and content, how many such events were loaded into the engine. The history still has them.
pub(super) type TakenBack = BTreeMap<(Bound, Content), u64>;

/// One change to the events of one key at one time.
struct ChangeAtTime {
    content: Content,
    order: ChangeOrder,
}

/// How many events are left after some changes to equal events, which come in order.
///
/// An addition may have been settled alone, when no event at its time was live. Its removal then finds nothing.
fn count_left(changes: &[ChangeAtTime]) -> u64 {
    changes.iter().fold(0, |count, change| if change.order.is_added { count + 1 } else { count.saturating_sub(1) })
}

impl Spill {
    /// Folds a slice again from the events that were spilled, less those that were taken back.
    pub(super) async fn rebuild_slice(&self, engine: &mut TableEngine, slice: &SliceId) -> Result<()> {
        let (count, keeps_id_text) = (engine.clear_slice(slice), engine.keeps_id_text());
        let add = |events: &[_]| engine.add_to_slice(slice, events).map_err(|error| self.mismatch(&error.to_string()));
        self.read_slice(slice, count, keeps_id_text, add).await
    }

    /// Gives `take` the `expected` events of a slice, some at a time and in time order.
    pub async fn read_slice(
        &self,
        slice: &SliceId,
        mut expected: u64,
        keeps_id_text: bool,
        mut take: impl FnMut(&[SpilledEvent]) -> Result<()>,
    ) -> Result<()> {
        if expected == 0 {
            return Ok(());
        }
        let [from, through] = [slice.start, slice.end - 1].map(|time| event_bound(slice.key.encoded_bytes(), time));
        let mut stored = self.seek_history(from..=through, Scope::SpilledEvents).await?;
        let mut changes = Vec::new();
        let mut events = Vec::new();
        while let Some(bound) = stored.key().map(bound_of) {
            while let Some(key) = stored.key().filter(|key| bound_of(key) == bound) {
                let change = Change::decode(key).ok_or_else(|| self.miscount())?;
                let id = if keeps_id_text { change.head.id.text() } else { String::new() };
                let content = Content { encoded_values: change.encoded_values.to_vec(), id };
                changes.push(ChangeAtTime { content, order: change.order() });
                stored.advance().await?;
            }
            let events_before = events.len();
            self.push_survivors(bound, &mut changes, &mut events).ok_or_else(|| self.miscount())?;
            expected = expected.checked_sub((events.len() - events_before) as u64).ok_or_else(|| self.miscount())?;
            if events.len() >= REBUILT_EVENTS {
                take(&events)?;
                events.clear();
            }
        }
        if expected > 0 {
            return Err(self.miscount());
        }
        take(&events)
    }

    /// Takes all the changes at one bound, and appends the events that they leave spilled. `None` if the changes
    /// contradict what was taken back.
    fn push_survivors(
        &self,
        bound: Bound,
        changes: &mut Vec<ChangeAtTime>,
        events: &mut Vec<SpilledEvent>,
    ) -> Option<()> {
        changes.sort_unstable_by(|a, b| (&a.content, a.order).cmp(&(&b.content, b.order)));
        for equal in changes.chunk_by(|a, b| a.content == b.content) {
            let stored = (bound, equal[0].content.clone());
            let count = count_left(equal).checked_sub(self.taken_back.get(&stored).copied().unwrap_or(0))?;
            let (_, Content { encoded_values, id }) = stored;
            let event = SpilledEvent { time: time_of(bound), values: decode_values(&encoded_values)?, id: id.into() };
            events.extend(std::iter::repeat_n(event, count as usize));
        }
        changes.clear();
        Some(())
    }

    fn miscount(&self) -> Error {
        self.mismatch("a row has other events than are stored")
    }
}
