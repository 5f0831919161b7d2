//! `retide._native`. It takes and gives plain values; the Python modules around it have the types that users see.

mod aggregate;
mod call;
mod engine;
mod error;
mod frame;
mod job;
mod spark;
mod store;
mod table;
mod table_events;
mod table_frame;
mod values;
mod window;

use std::ffi::OsString;

use pyo3::prelude::*;

/// Runs the `retide` command, and gives its exit status.
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| retide_cli::run(arguments))
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        call::Call,
        command,
        engine::{Engine, View},
        frame::Frame,
        job::{Clock, schedule_of_job},
        spark::{Operator, computed_texts, event_times, job_fields, survivors},
        store::{Follower, Store, Subscription},
        table::{Changes, Table, create_table, drop_table, list_tables, open_table, table_warnings},
        table_events::{Events, Selection},
        window::window,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Warnings go to standard error, as the command's do, and not to Python's `logging`. That would need the GIL, and
    /// warnings come from threads that a caller may be waiting for while it holds the GIL, or that outlive Python.
    #[pymodule_init]
    fn init(_module: &Bound<'_, PyModule>) -> PyResult<()> {
        retide_cli::log_to_stderr();
        Ok(())
    }
}
