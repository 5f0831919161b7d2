//! `retide serve`: tables and stores over HTTP. The routes are what is stable, and `/openapi.json` describes them.

mod access;
mod app;
mod events;
mod guard;
mod listen;
mod log;
mod metrics;
mod ports;
mod problem;
mod schedule;
mod scrape;
mod settings;
mod site;
mod spec;
mod tables;
mod wire;

#[doc(hidden)]
pub use listen::{bind, serve};
#[doc(hidden)]
pub use log::{FIRST_LOG_EVENT, LOG_TARGET};
#[doc(hidden)]
pub use settings::Settings;
#[doc(hidden)]
pub use spec::openapi;
