//! The aggregates of the times of a row's events.

use super::column::Subtract;
use super::{Aggregate, Sample};
use crate::decimal::ONE;
use crate::sum::Sum;
use crate::{Time, Value};

/// It looks at every event of a row, whatever its fields.
pub(super) enum TimeSpan {
    /// The time from the first event to the last, in units of so many ticks.
    Duration { per: u64 },
    /// The time of the last event.
    Last,
}

impl Subtract for TimeSpan {
    fn subtract(state: &mut Self::State, samples: &[Sample<'_>]) -> bool {
        state.is_none_or(|(first, last)| samples.iter().all(|sample| first < sample.time && sample.time < last))
    }
}

impl Aggregate for TimeSpan {
    /// The first time and the last.
    type State = Option<(Time, Time)>;

    fn empty(&self) -> Self::State {
        None
    }

    fn add(&self, state: &mut Self::State, sample: Sample<'_>) {
        self.merge(state, &Some((sample.time, sample.time)));
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        if let Some((other_first, other_last)) = *other {
            let (first, last) = state.unwrap_or((other_first, other_last));
            *state = Some((first.min(other_first), last.max(other_last)));
        }
    }

    fn finish(&self, state: &Self::State) -> Value {
        let Some((first, last)) = *state else { return Value::Null };
        match *self {
            Self::Last => last.into(),
            Self::Duration { per } => {
                let mut ticks = Sum::ZERO;
                ticks.add_product(ONE, last.abs_diff(first));
                ticks.divided_by(per)
            }
        }
    }
}

/// The least or the greatest value of the field that gives events their time. Text does not sort as the instants that
/// it names do, so the values are compared by their events' times first.
pub(super) struct TimeExtreme {
    pub is_latest: bool,
}

impl Subtract for TimeExtreme {
    fn subtract(state: &mut Self::State, samples: &[Sample<'_>]) -> bool {
        state.as_ref().is_none_or(|(time, _)| samples.iter().all(|sample| sample.time != *time))
    }
}

impl Aggregate for TimeExtreme {
    type State = Option<(Time, Value)>;

    fn empty(&self) -> Self::State {
        None
    }

    fn add(&self, state: &mut Self::State, sample: Sample<'_>) {
        let is_later = |(time, value): &(Time, Value)| (sample.time, sample.value) > (*time, value);
        if state.as_ref().is_none_or(|held| is_later(held) == self.is_latest) {
            *state = Some((sample.time, sample.value.clone()));
        }
    }

    fn merge(&self, state: &mut Self::State, other: &Self::State) {
        if let Some((time, value)) = other {
            self.add(state, Sample { value, time: *time, id: "", arrival: 0 });
        }
    }

    fn finish(&self, state: &Self::State) -> Value {
        state.as_ref().map_or(Value::Null, |(_, value)| value.clone())
    }
}
