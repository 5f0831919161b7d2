//! Aggregates: the built-in ones, and the trait for your own.
//!
//! To add a built-in one, implement [`Aggregate`] and `Subtract` for it in `builtin.rs`, give it a [`Function`] and a name here, and
//! map that to its column in `Summaries::new`. The oracle needs it too, in its `aggregates.rs`.

mod builtin;
mod column;
mod multiset;
mod ranked;
mod stats;
mod summaries;
mod tally;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use column::{Column, States};
pub(crate) use summaries::{Parts, StoredSummary, Summaries};
pub(crate) use tally::Tally;

use crate::{Decimal, Error, Time, Value};

/// An aggregate of your own. It needs no inverse: after a correction, the engine merges cached states anew.
///
/// A row's events are added and merged in any order and grouping, so the result must not depend on
/// either: `merge` is associative and commutative with `empty` as its identity, and `add` is the
/// same as merging the state of that one sample. Where order matters, keep [`Sample::time`] in the state.
///
/// ```
/// use retide_core::{Agg, Aggregate, Config, Event, Sample, Value, Window};
///
/// /// How many readings are below zero.
/// struct Frosts;
///
/// impl Aggregate for Frosts {
///     type State = u64;
///
///     fn empty(&self) -> u64 { 0 }
///     fn add(&self, frosts: &mut u64, sample: Sample<'_>) {
///         *frosts += u64::from(sample.value.as_number().is_some_and(|degrees| degrees < 0.into()));
///     }
///     fn merge(&self, frosts: &mut u64, other: &u64) { *frosts += other }
///     fn finish(&self, frosts: &u64) -> Value { (*frosts).into() }
/// }
///
/// let config = Config::new(Window::tumbling(10)).aggregates([Agg::custom("frosts", "degrees", Frosts)]);
/// let rows = retide_core::rows(config, [Event::at(1).field("degrees", -3), Event::at(2).field("degrees", 4)])?;
/// assert_eq!(rows[0].values(), [1.into()]);
/// # Ok::<(), retide_core::Error>(())
/// ```
pub trait Aggregate: Send + Sync + 'static {
    /// A summary of some events. Snapshots of an append-only engine store it, with postcard.
    type State: Serialize + DeserializeOwned + Send + Sync + 'static;

    /// The state of no events.
    fn empty(&self) -> Self::State;

    /// Adds one event. It is not called for an event whose field is missing.
    fn add(&self, state: &mut Self::State, sample: Sample<'_>);

    /// Adds the events of `other`.
    fn merge(&self, state: &mut Self::State, other: &Self::State);

    /// The value for the row.
    fn finish(&self, state: &Self::State) -> Value;
}

/// One event, as an [`Aggregate`] sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Sample<'a> {
    /// The aggregated field. Never null.
    pub value: &'a Value,
    /// The event's time.
    pub time: Time,
    /// The event's id, or empty.
    pub id: &'a str,
    /// Breaks ties between events without ids: their number in the order of arrival. Else 0.
    pub arrival: u64,
}

/// One value of a row. All but [`Agg::count`] read a field, and skip events where it is missing.
///
/// It parses from, and prints as, `count`, `sum:amount` or `p99.9:latency`.
#[derive(Clone)]
pub struct Agg {
    function: Function,
    field: Option<String>,
}

#[derive(Clone)]
enum Function {
    Count,
    Sum,
    Min,
    Max,
    Avg,
    Variance,
    Stddev,
    First,
    Last,
    Distinct,
    Median,
    Percentile(Decimal),
    Custom { name: String, column: Arc<dyn Fn() -> Box<dyn Column> + Send + Sync> },
}

macro_rules! constructors {
    ($($(#[$doc:meta])* $name:ident $function:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(field: impl Into<String>) -> Self {
            Self { function: Function::$function, field: Some(field.into()) }
        }
    )*};
}

impl Agg {
    /// The number of events.
    pub fn count() -> Self {
        Self { function: Function::Count, field: None }
    }

    constructors! {
        /// The number of events that have the field.
        count_of Count,
        /// The exact sum.
        sum Sum,
        /// The least number.
        min Min,
        /// The greatest number.
        max Max,
        /// The mean, rounded half to even to 18 digits.
        avg Avg,
        /// The sample variance, rounded half to even to 18 digits. Null for fewer than two values.
        variance Variance,
        /// The sample standard deviation, rounded half to even to 18 digits. Null for fewer than two values.
        stddev Stddev,
        /// The earliest value: by time, then id, then arrival.
        first First,
        /// The latest value: by time, then id, then arrival.
        last Last,
        /// The exact number of different values. A change to a row of n events costs O(log n), and a large row
        /// that keeps changing holds a counted copy of its values for that. Merging or splitting sessions costs time
        /// in proportion to the smaller side.
        distinct Distinct,
        /// The 50th [percentile](Self::percentile).
        median Median,
    }

    /// A continuous percentile from 0 to 100, as SQL's `percentile_cont`. It is exact, and costs what
    /// [`Self::distinct`] does. All the percentiles of one field share one counted copy of its values.
    pub fn percentile(percent: impl Into<Decimal>, field: impl Into<String>) -> Self {
        Self { function: Function::Percentile(percent.into()), field: Some(field.into()) }
    }

    /// An aggregate of your own. Snapshots know it by `name`, so change the name when its state changes meaning.
    pub fn custom<A: Aggregate>(name: impl Into<String>, field: impl Into<String>, aggregate: A) -> Self {
        let aggregate = Arc::new(aggregate);
        let column = Arc::new(move || States::custom(Arc::clone(&aggregate)));
        Self { function: Function::Custom { name: name.into(), column }, field: Some(field.into()) }
    }

    /// The field that it reads.
    pub fn field(&self) -> Option<&str> {
        self.field.as_deref()
    }

    /// The name of its column: `count`, `sum_amount`, `p95_latency`.
    pub fn column_name(&self) -> String {
        self.joined_by('_')
    }

    /// Whether its field must hold numbers.
    pub fn is_numeric(&self) -> bool {
        use Function::*;
        matches!(self.function, Sum | Min | Max | Avg | Variance | Stddev | Median | Percentile(_))
    }

    /// Whether its value is always a count.
    pub fn is_count(&self) -> bool {
        matches!(self.function, Function::Count | Function::Distinct)
    }

    /// Whether it gives an integer when its field holds integers.
    #[doc(hidden)]
    pub fn keeps_integers(&self) -> bool {
        use Function::*;
        matches!(self.function, Count | Distinct | Sum | Min | Max | First | Last)
    }

    fn joined_by(&self, separator: char) -> String {
        let function = match &self.function {
            Function::Percentile(percent) => format!("p{percent}"),
            Function::Custom { name, .. } => name.clone(),
            plain => NAMED.iter().find(|(_, named)| same_kind(named, plain)).map_or("", |(name, _)| name).to_owned(),
        };
        self.field.as_ref().map_or_else(|| function.clone(), |field| format!("{function}{separator}{field}"))
    }

    /// How a snapshot names it. A custom aggregate cannot pass for a built-in one of the same name.
    pub(crate) fn stored_name(&self) -> String {
        let prefix = if matches!(self.function, Function::Custom { .. }) { "custom " } else { "" };
        format!("{prefix}{self}")
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        match self.function {
            Function::Percentile(percent) if percent < Decimal::ZERO || percent > 100.into() => {
                Err(Error::config(format!("{self} is not a percentile: use p0 to p100, such as p99.9")))
            }
            _ => Ok(()),
        }
    }
}

const NAMED: [(&str, Function); 11] = [
    ("count", Function::Count),
    ("sum", Function::Sum),
    ("min", Function::Min),
    ("max", Function::Max),
    ("avg", Function::Avg),
    ("variance", Function::Variance),
    ("stddev", Function::Stddev),
    ("first", Function::First),
    ("last", Function::Last),
    ("distinct", Function::Distinct),
    ("median", Function::Median),
];

fn same_kind(a: &Function, b: &Function) -> bool {
    std::mem::discriminant(a) == std::mem::discriminant(b)
}

impl FromStr for Agg {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let (name, field) = text.split_once(':').map_or((text, None), |(name, field)| (name, Some(field)));
        let name = name.trim().to_ascii_lowercase();
        let percentile = || name.strip_prefix('p')?.parse().ok().map(Function::Percentile);
        let named = NAMED.into_iter().find(|(known, _)| *known == name).map(|(_, function)| function);
        let Some(function) = named.or_else(percentile) else {
            let known = NAMED.map(|(name, _)| name).join(", ");
            return Err(Error::config(format!("{name:?} is not an aggregate; use {known} or pNN")));
        };
        if field == Some("") || (field.is_none() && !matches!(function, Function::Count)) {
            return Err(Error::config(format!("{name} needs a field, as in {name}:amount")));
        }
        let agg = Self { function, field: field.map(str::to_owned) };
        agg.check().map(|()| agg)
    }
}

impl fmt::Display for Agg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.joined_by(':'))
    }
}

impl fmt::Debug for Agg {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
