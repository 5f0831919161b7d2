//! Structured logs: a JSON object a line, on standard error. They never have a header, a query or a body.

use std::io::Write;

use retide_formats::internal::printable;
use serde_json::{Value, json};

use crate::problem::Problem;

pub(crate) fn write(level: &str, event: &str, fields: Value) {
    let time = retide_formats::internal::Clock::utc().spell(retide_pipeline::internal::wall_clock());
    let fields = fields.as_object().into_iter().flatten().map(|(name, value)| {
        format!(r#","{name}":{}"#, value.as_str().map_or_else(|| value.clone(), |text| printable(text).into()))
    });
    let line =
        format!("{{\"time\":\"{time}\",\"level\":\"{level}\",\"event\":\"{event}\"{}}}\n", fields.collect::<String>());
    let _ = std::io::stderr().write_all(line.as_bytes());
}

pub(crate) fn problem(event: &str, problem: &Problem) {
    write("error", event, json!({"code": problem.code, "detail": problem.detail}));
}
