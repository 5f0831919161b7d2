//! Event-time windows that you can correct.
//!
//! After any sequence of puts, replacements and removals, the rows equal a from-scratch computation
//! over the events that survive. Folding the changelog gives the same rows. A final row never
//! changes. A refused change changes nothing, and comes back as data.
//!
//! Start at [`Engine`], or at [`rows`] for a list of events. This crate does no I/O, reads no clock
//! and starts no thread.

mod adjustment;
mod aggregate;
mod batch;
mod config;
mod counting_sort;
mod decimal;
mod digest;
mod edit;
mod engine;
mod error;
mod event;
mod event_slots;
mod fan_out;
mod key;
pub mod latest;
mod numbering;
mod occupancy;
mod operator;
mod outcome;
mod prefetch;
mod routing;
mod row;
mod shaping;
mod spilled;
mod state;
mod sum;
#[cfg(test)]
mod tests;
mod tracker;
mod tuning;
mod value;
mod view;
mod window;

pub use aggregate::{Agg, Aggregate, Sample};
pub use config::Config;
pub use decimal::Decimal;
pub use engine::{Engine, rows};
pub use error::{Error, Reason, Refusal};
pub use event::{Change, Event};
pub use key::Key;
pub use outcome::{Delta, EventDelta, Outcome};
pub use row::{Phase, Row, RowId};
pub use tracker::Tracker;
pub use value::{Text, Value};
pub use view::View;
pub use window::{Period, Window, Zone};

/// A tick of event time. With calendar units or a zone, it is microseconds since the Unix epoch.
pub type Time = i64;

/// For retide's own crates, which pin this exact version. It is no part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::adjustment::{adjustment_columns, adjustment_row};
    pub use crate::batch::{Batch, Draft, ID_OF_NO_EVENT, Layout, Op};
    pub use crate::counting_sort::counting_sort;
    pub use crate::decimal::{NumberFault, read_decimal, write_decimal};
    pub use crate::fan_out::{FanOut, MAX_FAN_OUT};
    pub use crate::key::encode_part;
    pub use crate::numbering::IdNumbering;
    pub use crate::operator::{
        Accepted, AppliedRecord, DeltaMode, Emit, Neighbourhood, Operator, OperatorOptions, Output, RefusedTransaction,
        Shard, TableEngine, WatermarkAssigner,
    };
    pub use crate::outcome::net;
    pub use crate::routing::{Leap, Routing};
    pub use crate::shaping::{RowShaper, Shaping};
    pub use crate::spilled::{
        IdDigest, Obsolete, SliceId, SpillSink, SpilledEvent, SpilledId, SpilledState, SpilledTombstone,
    };
    pub use crate::tuning::Tuning;
    pub use crate::value::ValueRef;
    pub use crate::window::{FIRST_CIVIL, LAST_CIVIL, Schedule, ScheduleLine};
}
