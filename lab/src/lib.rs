//! The web page, and what its playground asks of the engine, whether that is on a server or in wasm.
//! None of this crate is public API.

mod trace;
mod upload;
mod window;

use retide_formats::{Error, changelog};
pub use upload::inspect;
pub use window::window;

const MAX_REQUEST_BYTES: usize = 4 << 20;
const MAX_REPORT_BYTES: usize = 64 << 20;

macro_rules! files {
    ($($media_type:literal: $($name:literal),+;)+) => {&[
        ("/", "text/html; charset=utf-8", include_str!("../page/index.html")),
        $($((concat!("/", $name), $media_type, include_str!(concat!("../page/", $name))),)+)+
    ]};
}

/// Each file's path, media type and content.
pub const FILES: &[(&str, &str, &str)] = files! {
    "text/css; charset=utf-8": "common/style.css", "console/style.css", "playground/style.css";
    "image/svg+xml": "icon.svg";
    "application/json": "scenarios.json";
    "text/javascript; charset=utf-8":
        "backend.js", "common/api.js", "common/axis.js", "common/exact.js", "common/resource.js", "common/route.js",
        "common/sign-in.js", "common/widgets.js", "console/adjustments.js", "console/chart.js", "console/close.js",
        "console/event.js", "console/export.js", "console/health.js", "console/lists.js", "console/model.js",
        "console/refusals.js", "console/row.js", "console/rows.js", "console/table.js", "console/tables.js",
        "console/time-travel.js", "main.js", "playground/editor.js", "playground/file-card.js", "playground/file.js",
        "playground/handle.js", "playground/panels.js", "playground/playground.js", "playground/scenario.js",
        "playground/settings.js", "playground/storage.js", "playground/timeline.js", "playground/workbench.js",
        "vendor/hooks.js", "vendor/preact.js";
};

/// Runs a request of the command protocol, or resumes a checkpoint, within limits on its size and its report's.
pub fn replay(request: &[u8]) -> Result<String, Error> {
    if request.len() > MAX_REQUEST_BYTES {
        return Err(Error::new("too-large", "a request here is at most 4 MiB; retide run takes more"));
    }
    retide_formats::protocol::replay_within(request, MAX_REPORT_BYTES).map(|report| report.json().into())
}

/// Folds steps, one a line, through a `View`.
pub fn check(steps: &[u8]) -> Result<String, Error> {
    let verdict = changelog::verify(steps, None)?;
    let fault = verdict.fault.map(|fault| fault.to_string());
    Ok(serde_json::json!({"fault": fault, "version": verdict.version, "rows": verdict.rows}).to_string())
}
