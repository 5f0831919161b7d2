//! Each aggregate, by its textbook definition.

use std::collections::BTreeSet;

use num_bigint::BigInt;

use crate::Event;

pub const AGGREGATES: [&str; 14] = [
    "count",
    "count:v",
    "sum:v",
    "min:v",
    "max:v",
    "avg:v",
    "variance:v",
    "stddev:v",
    "first:v",
    "last:v",
    "distinct:v",
    "median:v",
    "p90:v",
    "p0:v",
];

pub(crate) fn one() -> BigInt {
    BigInt::from(10).pow(18)
}

/// The shortest spelling of `scaled` / 10^18.
pub fn spell(scaled: impl Into<BigInt>) -> String {
    let scaled = scaled.into();
    let digits = format!("{:0>19}", scaled.magnitude().to_string());
    let (whole, fraction) = digits.split_at(digits.len() - 18);
    let sign = if scaled < BigInt::ZERO { "-" } else { "" };
    format!("{sign}{whole}.{}", fraction.trim_end_matches('0')).trim_end_matches('.').to_owned()
}

/// Of the integers around `guess`, the one that `miss` says is nearest; the even one in a tie.
fn nearest(guess: BigInt, miss: impl Fn(&BigInt) -> BigInt) -> BigInt {
    let candidates = [&guess - 1, guess.clone(), &guess + 1];
    candidates.into_iter().min_by_key(|candidate| (miss(candidate).magnitude().clone(), candidate.bit(0))).unwrap()
}

pub(crate) fn quotient(dividend: BigInt, divisor: BigInt) -> String {
    spell(nearest(&dividend / &divisor, |candidate| candidate * &divisor - &dividend))
}

/// `events` are in the order of time, then id, then arrival.
pub(crate) fn compute(aggregate: &str, events: &[&Event]) -> String {
    let values: Vec<BigInt> = events.iter().filter_map(|event| event.value).map(BigInt::from).collect();
    let (n, sum) = (values.len(), values.iter().sum::<BigInt>());
    let mut sorted = values.clone();
    sorted.sort();
    let percentile = |percent: usize| {
        let (at, toward) = (percent * (n - 1) / 100, percent * (n - 1) % 100);
        quotient(&sorted[at] * 100 + (&sorted[(at + 1).min(n - 1)] - &sorted[at]) * toward, 100.into())
    };
    // The variance, scaled by 10^36, is deviations / weight.
    let deviations = || values.iter().map(|value| (value * n - &sum).pow(2)).sum::<BigInt>();
    let weight = || BigInt::from(n * n * (n - 1));
    match aggregate {
        "count" => events.len().to_string(),
        "count:v" => n.to_string(),
        "distinct:v" => values.iter().collect::<BTreeSet<_>>().len().to_string(),
        _ if n == 0 => "null".into(),
        "sum:v" => spell(sum),
        "min:v" => spell(sorted[0].clone()),
        "max:v" => spell(sorted[n - 1].clone()),
        "avg:v" => quotient(sum, n.into()),
        "first:v" => spell(values[0].clone()),
        "last:v" => spell(values[n - 1].clone()),
        "median:v" => percentile(50),
        "p90:v" => percentile(90),
        "p0:v" => percentile(0),
        "variance:v" | "stddev:v" if n == 1 => "null".into(),
        "variance:v" => quotient(deviations(), weight() * one()),
        "stddev:v" => {
            let guard = BigInt::from(10).pow(60);
            quotient((deviations() * guard.pow(2) / weight()).sqrt(), guard)
        }
        _ => panic!("the oracle has no {aggregate}"),
    }
}
