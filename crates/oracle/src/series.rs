//! The aggregates over time, tick by tick.

use std::ops::Range;

use num_bigint::BigInt;

use crate::aggregates::{one, quotient};
use crate::{Event, Model, spell};

/// They need tumbling windows of a few ticks.
pub const METERS: [&str; 4] = ["integral:v", "twa:v", "increase:v", "duration"];

/// `events` are all those of one key, in the order of time, then id, then arrival.
pub(crate) fn compute(aggregate: &str, model: &Model, events: &[&Event], window: Range<i64>) -> String {
    let samples: Vec<(i64, BigInt)> =
        events.iter().filter_map(|event| Some((event.time, event.value?.into()))).collect();
    let level_at = |tick: i64| {
        let (time, value) = samples.iter().rfind(|(time, _)| *time <= tick)?;
        model.hold.is_none_or(|hold| tick - time < hold).then_some(value)
    };
    let levels = || window.clone().filter_map(level_at);
    match aggregate {
        "integral:v" => quotient(levels().sum(), model.per.into()),
        "twa:v" if levels().count() == 0 => "null".into(),
        "twa:v" => quotient(levels().sum(), levels().count().into()),
        "increase:v" => {
            let pairs = samples.array_windows().filter(|[_, (time, _)]| window.contains(time));
            spell(pairs.map(|[(_, old), (_, new)]| if new < old { new.clone() } else { new - old }).sum::<BigInt>())
        }
        "duration" => {
            let times = || events.iter().map(|event| event.time).filter(|time| window.contains(time));
            let span = times().max().zip(times().min());
            span.map_or("null".into(), |(last, first)| quotient(one() * (last - first), model.per.into()))
        }
        _ => panic!("the oracle has no {aggregate}"),
    }
}
