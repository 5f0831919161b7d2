//! `retide serve`: tables and stores over HTTP. The routes are what is stable, and `/openapi.json` describes them.

mod app;
mod events;
mod guard;
mod listen;
mod log;
mod metrics;
mod ports;
mod problem;
mod schedule;
mod site;
mod spec;
mod tables;
mod wire;

use std::time::Duration;

#[doc(hidden)]
pub use listen::{bind, serve};
#[doc(hidden)]
pub use spec::openapi;

/// The flags of `retide serve`.
#[doc(hidden)]
pub struct Settings {
    /// Without one, only this machine's own programs and pages are served.
    pub token: Option<String>,
    pub logs_requests: bool,
    /// How long a client may take to send a request, or to read on.
    pub client_timeout: Duration,
    pub archive_to: Option<String>,
    /// What the schedule leaves in the store. Without it, nothing is archived or trimmed.
    pub keep: Option<retide_table::Keep>,
    pub every: Duration,
}
