//! Gives an engine back the samples that it has spilled, from the history of their key.

use std::collections::BTreeSet;

use retide_core::internal::{SliceId, SpilledEvent, TableEngine};

use super::key_history::Scope;
use super::{BYTES_PER_SAMPLE, Spill};
use crate::Result;
use crate::format::v2::history::{Change, event_bound};
use crate::format::v2::runs::decode_values;

/// The events that some encoded changes to one key leave, by time, then id, then arrival. `None` if one is malformed.
fn surviving_events(encoded: &[Vec<u8>]) -> Option<Vec<SpilledEvent>> {
    let with_id = |key| Change::decode(key).map(|change| (change.head.id.text(), change));
    let mut changes: Vec<_> = encoded.iter().map(|key| with_id(key)).collect::<Option<_>>()?;
    changes.sort_by(|(a_id, a), (b_id, b)| (a.time, a_id, a.order()).cmp(&(b.time, b_id, b.order())));
    // Of an id's changes at one time, the last decides. Events without ids are never removed.
    let of_one_event = changes.chunk_by(|(a_id, a), (b_id, b)| !a_id.is_empty() && (a.time, a_id) == (b.time, b_id));
    let additions = of_one_event.filter_map(<[_]>::last).filter(|(_, change)| change.is_added());
    let event = |(id, change): &(String, Change<'_>)| {
        Some(SpilledEvent { time: change.time, values: decode_values(change.encoded_values)?, id: id.as_str().into() })
    };
    additions.map(event).collect()
}

impl Spill {
    /// Loads the samples over these times. No change has been made to them since they were spilled.
    pub async fn load_samples(&mut self, engine: &mut TableEngine, needed: &BTreeSet<SliceId>) -> Result<()> {
        for times in needed {
            let [from, through] = [times.start, times.end - 1].map(|time| event_bound(times.key.encoded_bytes(), time));
            let changes = self.seek_history(from..=through, Scope::SpilledEvents).await?.collect().await?;
            let events = surviving_events(&changes).ok_or_else(|| self.broken_history())?;
            engine.load_samples(times, &events).map_err(|error| self.mismatch(&error.to_string()))?;
            self.sample_bytes += events.len() as u64 * BYTES_PER_SAMPLE;
        }
        Ok(())
    }
}
