//! The live events of a correcting engine, in numbered slots.

use std::ops::Index;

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

    #[inline]
    pub fn insert(&mut self, stored: Stored, values: &[Value], id: &str, fields: &[(Text, Value)]) {
        let detail = || Detail { id: id.into(), fields: fields.into() };
        if let Some(slot) = self.free.pop().map(|slot| slot as usize) {
            self.slots[slot] = stored;
            self.values[slot * self.width..][..self.width].clone_from_slice(values);
            self.details.iter_mut().for_each(|details| details[slot] = detail());
        } else {
            self.slots.push(stored);
            self.values.extend_from_slice(values);
            self.details.iter_mut().for_each(|details| details.push(detail()));
        }
    }

    #[inline]
    pub fn remove(&mut self, slot: u32) -> Stored {
        self.values[slot as usize * self.width..][..self.width].fill_with(Value::default);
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
