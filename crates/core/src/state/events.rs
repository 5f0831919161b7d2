//! The live events of a correcting engine, in numbered slots.

use std::ops::Index;
use std::sync::Arc;

use super::prefetch::prefetch;
use crate::key::Head;
use crate::{Text, Time, Value};

#[derive(Clone, Copy)]
pub(crate) struct Stored {
    pub time: Time,
    pub key: u32,
    /// Its record in [`Ids`](super::ids::Ids).
    pub record: u32,
}

/// What only some jobs need of an event.
#[derive(Default)]
struct Detail {
    id: Text,
    /// The start of the id as a number, which is much quicker to sort by.
    rank: u64,
    fields: Box<[(Text, Value)]>,
}

pub(crate) struct Events {
    slots: Vec<Stored>,
    /// `width` for each slot: one per input.
    values: Vec<Value>,
    width: usize,
    details: Option<Vec<Detail>>,
    free: Vec<u32>,
}

impl Events {
    pub fn new(width: usize, detailed: bool) -> Self {
        Self { slots: Vec::new(), values: Vec::new(), width, details: detailed.then(Vec::new), free: Vec::new() }
    }

    pub fn is_detailed(&self) -> bool {
        self.details.is_some()
    }

    /// Slots in use, and slots allocated.
    pub fn occupancy(&self) -> (usize, usize) {
        (self.slots.len() - self.free.len(), self.slots.len())
    }

    /// The slot that [`Self::insert`] will use.
    #[inline]
    pub fn next_slot(&self) -> u32 {
        self.free.last().copied().unwrap_or(self.slots.len() as u32)
    }

    #[inline(always)]
    pub fn expect(&self, slot: u32) {
        prefetch(&self.slots[slot as usize]);
        // The start of the next slot's values stands for the end of these, which may be in another cache line.
        let first = slot as usize * self.width;
        self.values.get(first).into_iter().chain(self.values.get(first + self.width)).for_each(prefetch);
    }

    /// Prefetches the slots that the next so many events will take.
    #[inline(always)]
    pub fn expect_insertions(&self, events: usize) {
        self.free.iter().rev().take(events).for_each(|&slot| self.expect(slot));
    }

    #[inline(always)]
    pub fn insert(&mut self, stored: Stored, values: &[Value], id: &str, fields: &[(Text, Value)]) {
        let detail =
            || Detail { id: id.into(), rank: (Head::of(id.as_bytes()).rank() >> 64) as u64, fields: fields.into() };
        if let Some(slot) = self.free.pop().map(|slot| slot as usize) {
            self.slots[slot] = stored;
            for (held, value) in self.values[slot * self.width..].iter_mut().zip(values) {
                match value {
                    Value::Number(number) => held.set_number(*number),
                    other => *held = other.clone(),
                }
            }
            self.details.iter_mut().for_each(|details| details[slot] = detail());
        } else {
            self.slots.push(stored);
            self.values.extend_from_slice(values);
            self.details.iter_mut().for_each(|details| details.push(detail()));
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: u32) -> Stored {
        for value in &mut self.values[slot as usize * self.width..][..self.width] {
            if !matches!(value, Value::Number(_)) {
                *value = Value::Null;
            }
        }
        self.details.iter_mut().for_each(|details| details[slot as usize] = Detail::default());
        self.free.push(slot);
        self[slot]
    }

    #[inline]
    pub fn values(&self, slot: u32) -> &[Value] {
        &self.values[slot as usize * self.width..][..self.width]
    }

    /// Empty if details are not kept.
    pub fn id(&self, slot: u32) -> &str {
        self.details.as_ref().map_or("", |details| &details[slot as usize].id)
    }

    pub fn sorted_ids(&self, slots: &[u32]) -> Arc<[Text]> {
        let details = self.details.as_deref().unwrap_or_default();
        let mut ranked: Vec<(u64, u32)> = slots.iter().map(|&slot| (details[slot as usize].rank, slot)).collect();
        // Ids often rise with time, and this sort makes use of such runs.
        ranked.sort_by_key(|(rank, _)| *rank);
        for alike in ranked.chunk_by_mut(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1) {
            alike.sort_by_key(|(_, slot)| &details[*slot as usize].id);
        }
        ranked.iter().map(|(_, slot)| details[*slot as usize].id.clone()).collect()
    }

    /// Empty if details are not kept.
    pub fn fields(&self, slot: u32) -> &[(Text, Value)] {
        self.details.as_ref().map_or(&[], |details| &details[slot as usize].fields)
    }
}

impl Index<u32> for Events {
    type Output = Stored;

    #[inline]
    fn index(&self, slot: u32) -> &Stored {
        &self.slots[slot as usize]
    }
}
