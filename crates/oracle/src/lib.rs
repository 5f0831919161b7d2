//! A slow model of retide's semantics, for tests. It shares no code with the engine: it keeps every
//! event for ever, and recomputes every row from scratch to answer any question.

#![allow(missing_docs, reason = "the names follow docs/semantics.md")]

mod aggregates;
pub mod civil;
mod model;
mod series;
mod shaping;
mod stream;
mod windows;

pub use aggregates::{AGGREGATES, spell};
pub use model::{Change, Delta, Event, Model, Row, deltas};
pub use series::METERS;
pub use shaping::Shaping;
pub use stream::{Record, Stream};
pub use windows::{Line, Windows};
