//! The values of one row, counted so that `distinct` and percentiles can follow each change in O(log n).
//!
//! These aggregates are *holistic*: their state is as large as their input, so merging cached states is no quicker
//! than folding the events again. A tally is updated instead. It is never stored, since it can be made from its row.

use std::any::Any;

use super::builtin::{Distinct, Percentile};
use super::multiset::Multiset;
use super::ranked::RankedNumbers;
use super::{Aggregate, Function};
use crate::Value;

#[derive(Clone, Default)]
pub(crate) struct Tally {
    distinct: Vec<Source<Multiset<Value>>>,
    /// All the percentiles of one input share their numbers.
    ranked: Vec<Source<RankedNumbers>>,
}

/// Some counted values, and where they come from.
#[derive(Clone)]
struct Source<T> {
    /// The input that has the value of a single event.
    input: usize,
    /// A column whose states have the values of a summary.
    column: usize,
    values: T,
}

/// The state of a column of the aggregate `A`, with its type restored.
fn state_of<A: Aggregate>(state: &dyn Any) -> &A::State {
    state.downcast_ref().expect("a tally reads only the columns that it was made for")
}

impl Tally {
    /// Makes an empty tally compute `column` too, if its function is holistic.
    pub(super) fn cover(&mut self, function: &Function, input: usize, column: usize) {
        let percent = match function {
            Function::Distinct => {
                self.distinct.push(Source { input, column, values: Multiset::new() });
                return;
            }
            Function::Median => 50.into(),
            Function::Percentile(percent) => *percent,
            _ => return,
        };
        let at = self.ranked.iter().position(|source| source.input == input).unwrap_or_else(|| {
            self.ranked.push(Source { input, column, values: RankedNumbers::new() });
            self.ranked.len() - 1
        });
        self.ranked[at].values.add_percentile(column, Percentile { percent });
    }

    /// The same tally, but leaving `distinct` to the summaries.
    pub fn without_distinct(self) -> Self {
        Self { distinct: Vec::new(), ..self }
    }

    pub fn has_columns(&self) -> bool {
        !self.distinct.is_empty() || !self.ranked.is_empty()
    }

    /// Adds an event, given the value of each input.
    pub fn add(&mut self, values: &[Value]) {
        for source in &mut self.distinct {
            if !values[source.input].is_null() {
                source.values.insert(&values[source.input]);
            }
        }
        for source in &mut self.ranked {
            if let Some(number) = values[source.input].as_number() {
                source.values.insert(number);
            }
        }
    }

    /// Undoes [`Self::add`].
    pub fn remove(&mut self, values: &[Value]) {
        for source in &mut self.distinct {
            if !values[source.input].is_null() {
                source.values.remove(&values[source.input]);
            }
        }
        for source in &mut self.ranked {
            if let Some(number) = values[source.input].as_number() {
                source.values.remove(number);
            }
        }
    }

    /// Adds the events of a summary, given its state in each column.
    ///
    /// A summary does not say how often a distinct value occurred, so these events cannot be removed again.
    pub(super) fn add_summary<'a>(&mut self, state_in: impl Fn(usize) -> &'a dyn Any) {
        for source in &mut self.distinct {
            for value in state_of::<Distinct>(state_in(source.column)) {
                source.values.insert(value);
            }
        }
        for source in &mut self.ranked {
            for &number in state_of::<Percentile>(state_in(source.column)) {
                source.values.insert(number);
            }
        }
    }

    /// The value of `column`, if the tally computes it.
    pub(super) fn value_of(&mut self, column: usize) -> Option<Value> {
        if let Some(source) = self.distinct.iter().find(|source| source.column == column) {
            return Some(source.values.distinct().into());
        }
        self.ranked.iter_mut().find_map(|source| source.values.value_of(column))
    }
}
