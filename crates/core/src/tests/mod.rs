//! Tests of the public API against the oracle. They live in the crate so that they get the small
//! tree nodes of `cfg(test)`, and so reach deep trees with few events.

mod calendars;
mod commits;
mod costs;
mod meters;
mod properties;
mod scenario;
mod spill;
