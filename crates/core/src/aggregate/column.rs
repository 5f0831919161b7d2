//! The states of one [`Aggregate`], with its type erased.

use std::any::Any;
use std::sync::Arc;

use super::{Aggregate, Parts, Sample};
use crate::Value;
use crate::event_slots::EventSlots;

/// An aggregate whose events a table can spill. Every built-in one is.
pub(super) trait Subtract: Aggregate {
    /// Takes samples out of a state that has them, and returns true. If that cannot be done, it returns false and
    /// leaves the state as it is. Adding the same samples a second time must then make no difference to the result.
    fn subtract(state: &mut Self::State, samples: &[Sample<'_>]) -> bool;
}

/// The value that an event gives the column that reads `input`, if it gives any. A column that has no input takes
/// every event.
#[inline]
pub(super) fn sampled(values: &[Value], input: Option<usize>) -> Option<&Value> {
    match input {
        Some(input) => Some(&values[input]).filter(|value| !value.is_null()),
        None => Some(&Value::Null),
    }
}

/// Holds one state for each summary slot.
pub(super) trait Column: Send + Sync {
    /// Makes `slot`, which may be the next new one, empty.
    fn clear(&mut self, slot: usize);
    fn add(&mut self, slot: usize, sample: Sample<'_>);
    /// See [`Subtract::subtract`].
    fn subtract(&mut self, slot: usize, samples: &[Sample<'_>]) -> bool;
    /// Merges `from` into `into`, and empties it.
    fn absorb(&mut self, into: usize, from: usize);
    fn rebuild(&mut self, slot: usize, parts: &Parts, events: &EventSlots, input: Option<usize>);
    fn finish(&self, parts: &Parts, events: &EventSlots, input: Option<usize>) -> Value;
    fn state(&self, slot: usize) -> &dyn Any;
    fn save(&self, slot: usize) -> postcard::Result<Vec<u8>>;
    fn load(&mut self, slot: usize, bytes: &[u8]) -> postcard::Result<()>;
}

pub(super) struct States<A: Aggregate> {
    aggregate: Arc<A>,
    states: Vec<A::State>,
    subtract: fn(&mut A::State, &[Sample<'_>]) -> bool,
}

impl<A: Aggregate> States<A> {
    pub fn built_in(aggregate: A) -> Box<dyn Column>
    where
        A: Subtract,
    {
        Box::new(Self { aggregate: Arc::new(aggregate), states: Vec::new(), subtract: A::subtract })
    }

    /// The column of a user's aggregate. A table cannot have one, so it is never asked to subtract.
    pub fn custom(aggregate: Arc<A>) -> Box<dyn Column> {
        Box::new(Self { aggregate, states: Vec::new(), subtract: |_, _| false })
    }

    fn fold(&self, parts: &Parts, events: &EventSlots, input: Option<usize>) -> A::State {
        let mut state = self.aggregate.empty();
        for &slot in &parts.summaries {
            self.aggregate.merge(&mut state, &self.states[slot as usize]);
        }
        for &slot in &parts.events {
            if let Some(value) = sampled(events.values(slot), input) {
                self.aggregate
                    .add(&mut state, Sample { value, time: events[slot].time, id: events.id(slot), arrival: 0 });
            }
        }
        state
    }
}

impl<A: Aggregate> Column for States<A> {
    fn clear(&mut self, slot: usize) {
        match self.states.get_mut(slot) {
            Some(state) => *state = self.aggregate.empty(),
            None => self.states.push(self.aggregate.empty()),
        }
    }

    fn add(&mut self, slot: usize, sample: Sample<'_>) {
        self.aggregate.add(&mut self.states[slot], sample);
    }

    fn subtract(&mut self, slot: usize, samples: &[Sample<'_>]) -> bool {
        (self.subtract)(&mut self.states[slot], samples)
    }

    fn absorb(&mut self, into: usize, from: usize) {
        let from = std::mem::replace(&mut self.states[from], self.aggregate.empty());
        self.aggregate.merge(&mut self.states[into], &from);
    }

    fn rebuild(&mut self, slot: usize, parts: &Parts, events: &EventSlots, input: Option<usize>) {
        self.states[slot] = self.fold(parts, events, input);
    }

    fn finish(&self, parts: &Parts, events: &EventSlots, input: Option<usize>) -> Value {
        match (&*parts.summaries, &*parts.events) {
            (&[only], []) => self.aggregate.finish(&self.states[only as usize]),
            _ => self.aggregate.finish(&self.fold(parts, events, input)),
        }
    }

    fn state(&self, slot: usize) -> &dyn Any {
        &self.states[slot]
    }

    fn save(&self, slot: usize) -> postcard::Result<Vec<u8>> {
        postcard::to_stdvec(&self.states[slot])
    }

    fn load(&mut self, slot: usize, bytes: &[u8]) -> postcard::Result<()> {
        postcard::from_bytes(bytes).map(|state| self.states[slot] = state)
    }
}
