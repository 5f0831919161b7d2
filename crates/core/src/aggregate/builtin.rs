//! The built-in aggregates that go through the same trait as a user's.

use std::collections::{BTreeMap, BTreeSet};

use num_bigint::BigInt;
use serde::{Deserialize, Serialize};

use super::column::Subtract;
use super::{Aggregate, Sample};
use crate::decimal::ONE;
use crate::sum::{Sum, divide_half_even, scaled_value};
use crate::{Decimal, Text, Time, Value};

/// Sample variance, or its root.
pub(super) struct Spread {
    pub root: bool,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Moments {
    count: u64,
    sum: Sum,
    /// With each value as `high * 2^64 + low`, the sums of `high²`, `high * low` and `low²`.
    squares: [Sum; 3],
}

/// What a number adds to each of [`Moments::squares`].
fn square_terms(number: Decimal) -> [u128; 3] {
    let magnitude = number.scaled().unsigned_abs();
    let (high, low) = (magnitude >> 64, u128::from(magnitude as u64));
    [high * high, high * low, low * low]
}

impl Subtract for Spread {
    fn subtract(state: &mut Moments, samples: &[Sample<'_>]) -> bool {
        for number in samples.iter().filter_map(|sample| sample.value.as_number()) {
            state.count = state.count.saturating_sub(1);
            state.sum.add(-number.scaled());
            for (sum, term) in state.squares.iter_mut().zip(square_terms(number)) {
                sum.subtract_unsigned(term);
            }
        }
        true
    }
}

impl Aggregate for Spread {
    type State = Moments;

    fn empty(&self) -> Moments {
        Moments::default()
    }

    fn add(&self, state: &mut Moments, sample: Sample<'_>) {
        let Some(number) = sample.value.as_number() else { return };
        state.count += 1;
        state.sum.add(number.scaled());
        for (sum, term) in state.squares.iter_mut().zip(square_terms(number)) {
            sum.add_unsigned(term);
        }
    }

    fn merge(&self, state: &mut Moments, other: &Moments) {
        state.count = state.count.saturating_add(other.count);
        state.sum.merge(other.sum);
        for (sum, term) in state.squares.iter_mut().zip(other.squares) {
            sum.merge(term);
        }
    }

    fn finish(&self, state: &Moments) -> Value {
        if state.count < 2 {
            return Value::Null;
        }
        let [high, mixed, low] = state.squares.map(Sum::to_big);
        let squares: BigInt = (high << 128) + (mixed << 65) + low;
        // The variance, scaled by 10^36, is spread / pairs.
        let spread = (squares * state.count - state.sum.to_big().pow(2)).max(BigInt::ZERO);
        let pairs = BigInt::from(state.count) * (state.count - 1);
        if !self.root {
            return scaled_value(&divide_half_even(&spread, &(pairs * ONE)));
        }
        let floor = (&spread / &pairs).sqrt();
        let (exact, halfway) = (spread * 4_u8, (&floor * 2_u8 + 1_u8).pow(2) * pairs);
        let up = exact > halfway || (exact == halfway && floor.bit(0));
        scaled_value(&(floor + u8::from(up)))
    }
}

/// The first or the last value.
pub(super) struct Edge {
    pub last: bool,
}

/// The time, id and arrival of the event that is first or last so far, and its value.
type Placed = Option<(Time, Text, u64, Value)>;

impl Edge {
    fn offer(&self, state: &mut Placed, sample: Sample<'_>) {
        let place = (sample.time, sample.id, sample.arrival);
        if state.as_ref().is_none_or(|(time, id, arrival, _)| (place > (*time, id, *arrival)) == self.last) {
            *state = Some((sample.time, sample.id.into(), sample.arrival, sample.value.clone()));
        }
    }
}

impl Subtract for Edge {
    fn subtract(state: &mut Placed, samples: &[Sample<'_>]) -> bool {
        let Some((time, id, ..)) = state else { return true };
        samples.iter().all(|sample| (*time, &**id) != (sample.time, sample.id))
    }
}

impl Aggregate for Edge {
    type State = Placed;

    fn empty(&self) -> Placed {
        None
    }

    fn add(&self, state: &mut Placed, sample: Sample<'_>) {
        self.offer(state, sample);
    }

    fn merge(&self, state: &mut Placed, other: &Placed) {
        if let Some((time, id, arrival, value)) = other {
            self.offer(state, Sample { value, time: *time, id, arrival: *arrival });
        }
    }

    fn finish(&self, state: &Placed) -> Value {
        state.as_ref().map_or(Value::Null, |(.., value)| value.clone())
    }
}

pub(super) struct Distinct;

impl Subtract for Distinct {
    /// The set does not say whether another event has the same value.
    fn subtract(_: &mut Self::State, _: &[Sample<'_>]) -> bool {
        false
    }
}

impl Aggregate for Distinct {
    type State = BTreeSet<Value>;

    fn empty(&self) -> Self::State {
        BTreeSet::new()
    }

    fn add(&self, state: &mut Self::State, sample: Sample<'_>) {
        if !state.contains(sample.value) {
            state.insert(sample.value.clone());
        }
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        state.extend(other.iter().cloned());
    }

    fn finish(&self, state: &Self::State) -> Value {
        (state.len() as u64).into()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Percentile {
    pub percent: Decimal,
}

/// A hundred percent, scaled as a decimal is.
const WHOLE: i128 = 100 * ONE;

/// Where a percentile falls among some sorted numbers.
pub(super) struct Position {
    /// The index of the last number that is not past it.
    pub rank: u64,
    /// How far it is from that number toward the next, out of [`WHOLE`].
    toward_next: i128,
}

impl Percentile {
    /// Its position among so many numbers, unless there are none.
    pub fn position(&self, numbers: u64) -> Option<Position> {
        let scaled = self.percent.scaled() * i128::from(numbers.checked_sub(1)?);
        Some(Position { rank: (scaled / WHOLE) as u64, toward_next: scaled % WHOLE })
    }
}

impl Position {
    /// The percentile, given the number at its rank and the next one.
    pub fn interpolate(&self, at_rank: Decimal, next: Decimal) -> Value {
        if self.toward_next == 0 {
            return at_rank.into();
        }
        let blend = BigInt::from(at_rank.scaled()) * (WHOLE - self.toward_next)
            + BigInt::from(next.scaled()) * self.toward_next;
        scaled_value(&divide_half_even(&blend, &WHOLE.into()))
    }
}

impl Subtract for Percentile {
    fn subtract(state: &mut Self::State, samples: &[Sample<'_>]) -> bool {
        let mut unwanted: BTreeMap<Decimal, u64> = BTreeMap::new();
        for number in samples.iter().filter_map(|sample| sample.value.as_number()) {
            *unwanted.entry(number).or_default() += 1;
        }
        state.retain(|number| match unwanted.get_mut(number) {
            Some(count) if *count > 0 => {
                *count -= 1;
                false
            }
            _ => true,
        });
        true
    }
}

impl Aggregate for Percentile {
    type State = Vec<Decimal>;

    fn empty(&self) -> Self::State {
        Vec::new()
    }

    fn add(&self, state: &mut Self::State, sample: Sample<'_>) {
        state.extend(sample.value.as_number());
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        state.extend_from_slice(other);
    }

    fn finish(&self, state: &Self::State) -> Value {
        let Some(position) = self.position(state.len() as u64) else { return Value::Null };
        let mut numbers = state.clone();
        let (_, &mut at_rank, later) = numbers.select_nth_unstable(position.rank as usize);
        position.interpolate(at_rank, later.iter().min().copied().unwrap_or(at_rank))
    }
}
