//! Numbers that can be added and removed, and whose percentiles are found without sorting them again.
//!
//! The *rank* of a number is its position in sorted order, from 0. Each percentile has a *cursor*, which stays at the
//! number where the percentile was last found. One change moves the wanted rank, and the cursor's own, by at most one
//! each. So finding the percentile again takes one search of the multiset, and a step or two for each change since.

use super::builtin::Percentile;
use super::multiset::Multiset;
use crate::{Decimal, Value};

#[derive(Clone)]
pub(super) struct RankedNumbers {
    numbers: Multiset<Decimal>,
    cursors: Vec<Cursor>,
}

#[derive(Clone)]
struct Cursor {
    /// The column whose value it finds.
    column: usize,
    percentile: Percentile,
    /// The number that it is at, which may have been removed since.
    at: Decimal,
    /// How many numbers are less than `at`.
    less: u64,
}

impl Cursor {
    /// Moves to the number of this rank.
    fn seek(&mut self, numbers: &Multiset<Decimal>, rank: u64) {
        debug_assert!(rank < numbers.len());
        if rank < self.less {
            for (&number, count) in numbers.range(..self.at).rev() {
                self.at = number;
                self.less -= count;
                if self.less <= rank {
                    break;
                }
            }
        } else {
            for (&number, count) in numbers.range(self.at..) {
                self.at = number;
                if rank < self.less + count {
                    break;
                }
                self.less += count;
            }
        }
    }

    fn value(&mut self, numbers: &Multiset<Decimal>) -> Value {
        let Some(position) = self.percentile.position(numbers.len()) else { return Value::Null };
        self.seek(numbers, position.rank);
        let mut next = self.clone();
        if position.rank + 1 < numbers.len() {
            next.seek(numbers, position.rank + 1);
        }
        position.interpolate(self.at, next.at)
    }
}

impl RankedNumbers {
    pub fn new() -> Self {
        Self { numbers: Multiset::new(), cursors: Vec::new() }
    }

    /// Makes it find one more percentile, as the value of `column`.
    pub fn add_percentile(&mut self, column: usize, percentile: Percentile) {
        self.cursors.push(Cursor { column, percentile, at: Decimal::MIN, less: 0 });
    }

    pub fn insert(&mut self, number: Decimal) {
        self.numbers.insert(&number);
        for cursor in &mut self.cursors {
            cursor.less += u64::from(number < cursor.at);
        }
    }

    pub fn remove(&mut self, number: Decimal) {
        self.numbers.remove(&number);
        for cursor in &mut self.cursors {
            cursor.less -= u64::from(number < cursor.at);
        }
    }

    /// The value of `column`, if that is one of its percentiles.
    pub fn value_of(&mut self, column: usize) -> Option<Value> {
        let cursor = self.cursors.iter_mut().find(|cursor| cursor.column == column)?;
        Some(cursor.value(&self.numbers))
    }
}
