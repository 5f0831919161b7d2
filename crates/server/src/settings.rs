//! How the server is configured.

use std::time::Duration;

/// The flags of `retide serve`.
pub struct Settings {
    /// Without this or a `read_token`, only this machine's own programs and pages are served.
    pub token: Option<String>,
    /// A token that can read everything, and change nothing.
    pub read_token: Option<String>,
    /// Whether every request is logged, and not only failures.
    pub logs_requests: bool,
    /// How long a client may take to send a request, or to read on.
    pub client_timeout: Duration,
    /// Where the schedule moves what it does not keep. Without it, that is deleted.
    pub archive_to: Option<String>,
    /// What the schedule leaves in the store. Without it, nothing is archived or trimmed.
    pub keep: Option<retide_table::Keep>,
    /// How often the schedule runs.
    pub every: Duration,
    /// The tables that have sources. Only those can tell silence from a backlog, so `--quiet-after` is left to them.
    pub tables_with_sources: Vec<String>,
}
