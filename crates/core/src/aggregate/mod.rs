//! Aggregates: the built-in ones, and the trait for your own.
//!
//! To add a built-in one, implement [`Aggregate`] and `Subtract` for it in `builtin.rs`, give it a [`Function`] and a
//! name here, and map that to its column in `Summaries::new`. The oracle needs it too, in its `aggregates.rs`.

mod builtin;
mod column;
mod look_back;
mod multiset;
mod ranked;
mod series;
mod stats;
mod summaries;
mod tally;
mod times;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use column::{Column, States};
pub(crate) use look_back::LookBack;
pub(crate) use series::{Level, Outline, Piece, Reading, Series, Totals};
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

/// One value of a row. All but [`Agg::count`] and [`Agg::duration`] read a field, and skip events where it is missing.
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
    Duration,
    LookBack(LookBack),
    /// The least and the greatest value of the field that gives events their time.
    Earliest,
    Latest,
    /// The time of a row's last event.
    LastTime,
    /// A column that is derived from an aggregate, such as its running total, with the prefix of its name. It only
    /// names a column of the output: no engine computes it.
    Derived(&'static str, Box<Self>),
    /// The version that booked an adjustment. No engine computes this either.
    Version,
    Custom {
        name: String,
        column: Arc<dyn Fn() -> Box<dyn Column> + Send + Sync>,
    },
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

    /// The time from a row's first event to its last, in units of [`Config::per`](crate::Config::per).
    pub fn duration() -> Self {
        Self { function: Function::Duration, field: None }
    }

    /// The level of a gauge, integrated over the whole window, in units of [`Config::per`](crate::Config::per).
    ///
    /// A key's **samples** are its events that have the field, in the order of [`Self::first`]. The **level** at an
    /// instant is the last sample at or before it, even one in an earlier window. So a change to one row can also
    /// change later ones. It needs tumbling windows, as [`Self::twa`] and [`Self::increase`] do.
    ///
    /// ```
    /// use retide_core::{Agg, Config, Event, Window};
    ///
    /// let config = Config::new(Window::tumbling(10)).aggregates([Agg::integral("gb")]);
    /// let rows = retide_core::rows(config, [Event::at(8).field("gb", 5), Event::at(14).field("gb", 1)])?;
    /// assert_eq!(rows[1].values(), [(4 * 5 + 6).into()]);
    /// # Ok::<(), retide_core::Error>(())
    /// ```
    pub fn integral(field: impl Into<String>) -> Self {
        Self::looking_back(LookBack::Integral, field)
    }

    /// The time-weighted average: the [integral](Self::integral) over the time during which there was a level.
    pub fn twa(field: impl Into<String>) -> Self {
        Self::looking_back(LookBack::TimeWeightedAverage, field)
    }

    /// The increase of a counter. Each sample adds its rise over the one before, or its own value if it fell, which is
    /// a reset. A key's first sample adds nothing.
    pub fn increase(field: impl Into<String>) -> Self {
        Self::looking_back(LookBack::Increase, field)
    }

    pub(crate) fn looking_back(function: LookBack, field: impl Into<String>) -> Self {
        Self { function: Function::LookBack(function), field: Some(field.into()) }
    }

    pub(crate) fn last_time() -> Self {
        Self { function: Function::LastTime, field: None }
    }

    pub(crate) fn derived(&self, prefix: &'static str) -> Self {
        Self { function: Function::Derived(prefix, Box::new(self.function.clone())), field: self.field.clone() }
    }

    pub(crate) fn version() -> Self {
        Self { function: Function::Version, field: None }
    }

    /// For retide's own crates: the same aggregate, where `time_field` gives events their time. The `min` and the `max`
    /// of that field then go by those times, and so take timestamps as well as numbers.
    #[doc(hidden)]
    #[must_use]
    pub fn with_time_field(mut self, time_field: &str) -> Self {
        match self.function {
            Function::Min if self.field() == Some(time_field) => self.function = Function::Earliest,
            Function::Max if self.field() == Some(time_field) => self.function = Function::Latest,
            _ => {}
        }
        self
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
        let function = self.function.underlying();
        matches!(function, Sum | Min | Max | Avg | Variance | Stddev | Median | Percentile(_) | Duration | LookBack(_))
    }

    /// Whether its value is always a count.
    pub fn is_count(&self) -> bool {
        matches!(self.function.underlying(), Function::Count | Function::Distinct | Function::Version)
    }

    /// Whether it gives an integer when its field holds integers.
    #[doc(hidden)]
    pub fn keeps_integers(&self) -> bool {
        use Function::*;
        let function = self.function.underlying();
        matches!(function, Count | Distinct | Sum | Min | Max | First | Last | Earliest | Latest)
            || matches!(function, LookBack(look_back::LookBack::Increase))
    }

    /// Whether it is the `min` or the `max` of the [time field](Self::with_time_field).
    #[doc(hidden)]
    pub fn is_time_extreme(&self) -> bool {
        matches!(self.function.underlying(), Function::Earliest | Function::Latest)
    }

    /// Whether its value is in units of [`Config::per`](crate::Config::per).
    #[doc(hidden)]
    pub fn has_time_unit(&self) -> bool {
        matches!(self.function, Function::Duration | Function::LookBack(LookBack::Integral))
    }

    /// Whether its value depends on a level, which [`Config::hold`](crate::Config::hold) lets lapse.
    #[doc(hidden)]
    pub fn needs_level(&self) -> bool {
        self.look_back().is_some_and(LookBack::needs_level)
    }

    pub(crate) fn look_back(&self) -> Option<LookBack> {
        if let Function::LookBack(function) = self.function { Some(function) } else { None }
    }

    /// Whether the values of windows that follow one another add up to that of the whole.
    pub(crate) fn is_additive(&self) -> bool {
        matches!(self.function, Function::Count | Function::Sum)
            || matches!(self.look_back(), Some(LookBack::Integral | LookBack::Increase))
    }

    pub(crate) fn is_last_time(&self) -> bool {
        matches!(self.function, Function::LastTime)
    }

    /// Whether only the shaping of rows reads it.
    pub(crate) fn is_hidden(&self) -> bool {
        self.is_last_time() || matches!(self.look_back(), Some(LookBack::Level | LookBack::LevelUntil))
    }

    fn joined_by(&self, separator: char) -> String {
        let function = self.function.name();
        self.field.as_ref().map_or_else(|| function.clone(), |field| format!("{function}{separator}{field}"))
    }

    /// How a snapshot names it. A custom aggregate cannot pass for a built-in one of the same name.
    pub(crate) fn stored_name(&self) -> String {
        let prefix = match self.function {
            Function::Custom { .. } => "custom ",
            Function::Earliest | Function::Latest => "time ",
            _ => "",
        };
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

const NAMED: [(&str, Function); 15] = [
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
    ("integral", Function::LookBack(LookBack::Integral)),
    ("twa", Function::LookBack(LookBack::TimeWeightedAverage)),
    ("increase", Function::LookBack(LookBack::Increase)),
    ("duration", Function::Duration),
];

impl Function {
    fn name(&self) -> String {
        let is_same = |named: &Self| match (named, self) {
            (Self::LookBack(named), Self::LookBack(own)) => named == own,
            _ => std::mem::discriminant(named) == std::mem::discriminant(self),
        };
        match self {
            Self::Percentile(percent) => format!("p{percent}"),
            Self::Custom { name, .. } => name.clone(),
            Self::Derived(prefix, function) => format!("{prefix}_{}", function.name()),
            Self::Version => "version".into(),
            Self::Earliest => Self::Min.name(),
            Self::Latest => Self::Max.name(),
            Self::LastTime => "last_time".into(),
            Self::LookBack(LookBack::Level) => "level".into(),
            Self::LookBack(LookBack::LevelUntil) => "level_until".into(),
            _ => NAMED.iter().find(|(_, named)| is_same(named)).map_or("", |(name, _)| name).to_owned(),
        }
    }

    fn underlying(&self) -> &Self {
        if let Self::Derived(_, function) = self { function } else { self }
    }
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
        if field.is_some() && matches!(function, Function::Duration) {
            return Err(Error::config(
                "duration takes no field, since it goes by the events' times; write just duration",
            ));
        }
        if field == Some("") || (field.is_none() && !matches!(function, Function::Count | Function::Duration)) {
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
