//! The live events of a state that has ids, in numbered slots.

use std::ops::Index;
use std::sync::Arc;

use crate::key::Head;
use crate::occupancy::Occupancy;
use crate::prefetch::{prefetch, prefetch_at};
use crate::{Text, Time, Value};

#[derive(Clone, Copy)]
pub(crate) struct StoredEvent {
    pub time: Time,
    /// The slot of its key.
    pub key: u32,
    /// The number of its id's record.
    pub id_record: u32,
}

/// What only some jobs need of an event.
#[derive(Default)]
struct Detail {
    id: Text,
    /// The start of the id as a number, which is much quicker to sort by.
    rank: u64,
    fields: Box<[(Text, Value)]>,
}

pub(crate) struct EventSlots {
    slots: Vec<StoredEvent>,
    /// The values that the aggregates read. Each slot has `width` of them.
    values: Vec<Value>,
    width: usize,
    /// There is one for each slot, if the job needs details at all.
    details: Option<Vec<Detail>>,
    /// The free slots that new events take, highest first. Events that arrive together then lie together in memory.
    free: Vec<u32>,
    /// The slots that were freed since `free` was last filled.
    released: Vec<u32>,
}

impl EventSlots {
    pub fn new(width: usize, detailed: bool) -> Self {
        Self {
            slots: Vec::new(),
            values: Vec::new(),
            width,
            details: detailed.then(Vec::new),
            free: Vec::new(),
            released: Vec::new(),
        }
    }

    pub fn has_details(&self) -> bool {
        self.details.is_some()
    }

    pub fn occupancy(&self) -> Occupancy {
        Occupancy { used: self.slots.len() - self.free.len() - self.released.len(), allocated: self.slots.len() }
    }

    /// The slots that have events, in order.
    pub fn used_slots(&self) -> impl Iterator<Item = u32> + use<> {
        let mut is_used = vec![true; self.slots.len()];
        for &slot in self.free.iter().chain(&self.released) {
            is_used[slot as usize] = false;
        }
        (0..).zip(is_used).filter_map(|(slot, is_used)| is_used.then_some(slot))
    }

    /// What is in a slot, or was last, if there is such a slot.
    #[inline(always)]
    pub fn get(&self, slot: u32) -> Option<&StoredEvent> {
        self.slots.get(slot as usize)
    }

    /// The slot that [`Self::insert`] will use.
    #[inline]
    pub fn next_slot(&self) -> u32 {
        self.free.last().copied().unwrap_or(self.slots.len() as u32)
    }

    #[inline(always)]
    pub fn prefetch(&self, slot: u32) {
        prefetch(&self.slots[slot as usize]);
        // The start of the next slot's values stands for the end of these, which may be in another cache line.
        let first = slot as usize * self.width;
        prefetch_at(&self.values, first);
        prefetch_at(&self.values, first + self.width);
    }

    /// Prefetches the slots that the next so many events will take. Most are neighbours, so every other will do.
    #[inline(always)]
    pub fn prefetch_insertions(&self, events: usize) {
        for &slot in self.free.iter().rev().take(events).step_by(2) {
            self.prefetch(slot);
        }
    }

    #[inline(always)]
    pub fn insert(&mut self, stored: StoredEvent, values: &[Value], id: &str, fields: &[(Text, Value)]) {
        debug_assert_eq!(values.len(), self.width);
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
            if let Some(details) = &mut self.details {
                details[slot] = detail();
            }
        } else {
            self.slots.push(stored);
            Value::append_all(values, &mut self.values);
            if let Some(details) = &mut self.details {
                details.push(detail());
            }
        }
        if self.free.is_empty() && self.released.len() > self.slots.len() / 4 {
            self.reuse_released();
        }
    }

    /// Fills `free` from `released`. Those are so many that marking them sorts them quickest.
    #[inline(never)]
    fn reuse_released(&mut self) {
        let mut marks = vec![0_u64; self.slots.len().div_ceil(64)];
        for slot in self.released.drain(..) {
            marks[slot as usize / 64] |= 1 << (slot % 64);
        }
        for (nth, mut word) in marks.into_iter().enumerate() {
            while word != 0 {
                self.free.push(64 * nth as u32 + word.trailing_zeros());
                word &= word - 1;
            }
        }
        self.free.reverse();
    }

    #[inline(always)]
    pub fn remove(&mut self, slot: u32) -> StoredEvent {
        // Text is freed. A number stays, since overwriting one in place is quicker than making a new value.
        for value in &mut self.values[slot as usize * self.width..][..self.width] {
            if !matches!(value, Value::Number(_)) {
                *value = Value::Null;
            }
        }
        if let Some(details) = &mut self.details {
            details[slot as usize] = Detail::default();
        }
        self.released.push(slot);
        self[slot]
    }

    #[inline]
    pub fn values(&self, slot: u32) -> &[Value] {
        &self.values[slot as usize * self.width..][..self.width]
    }

    /// The event's id. It is empty if details are not kept.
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

    /// The event's fields. There are none if details are not kept.
    pub fn fields(&self, slot: u32) -> &[(Text, Value)] {
        self.details.as_ref().map_or(&[], |details| &details[slot as usize].fields)
    }
}

impl Index<u32> for EventSlots {
    type Output = StoredEvent;

    #[inline]
    fn index(&self, slot: u32) -> &StoredEvent {
        &self.slots[slot as usize]
    }
}
