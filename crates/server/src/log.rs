//! The server's own log: its start, its stop, requests and failures. It never has a header, a query or a body.
//!
//! Each entry is a `tracing` event whose field `event` names its kind. The command writes them as JSON lines.

use std::time::Duration;

use tracing::Level;

use crate::problem::Problem;

/// The target of these events. They are part of the server's interface, and are written whatever the log level is.
pub const LOG_TARGET: &str = module_path!();
/// The event that has the server's URL. Scripts read it from the first line of the log.
pub const FIRST_LOG_EVENT: &str = "listening";

pub(crate) fn listening(url: &str) {
    tracing::info!(event = FIRST_LOG_EVENT, url);
}

pub(crate) fn stopped(all_answered: bool) {
    tracing::info!(event = "stopped", all_answered);
}

pub(crate) fn request(method: &str, route: &str, status: u16, took: Duration, problem: Option<&Problem>) {
    let ms = took.as_micros() as f64 / 1000.0;
    let code = problem.map(|problem| problem.code);
    // The detail of a client's mistake quotes what the client sent, which may be private.
    let detail = problem.filter(|_| status >= 500).map(|problem| problem.detail.as_str());
    // The level of an event must be a constant.
    macro_rules! log_at {
        ($level:expr) => {
            tracing::event!($level, event = "request", method, route, status, ms, code, detail)
        };
    }
    match status {
        500.. => log_at!(Level::ERROR),
        400.. => log_at!(Level::WARN),
        _ => log_at!(Level::INFO),
    }
}

pub(crate) fn problem(event: &str, problem: &Problem) {
    tracing::error!(event, code = problem.code, detail = problem.detail);
}
