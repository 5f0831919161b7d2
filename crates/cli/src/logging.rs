//! Writes the `tracing` events of retide's own crates to standard error.
//!
//! `RETIDE_LOG` sets the level, which is `warn` by default. The events of dependencies are never shown, since nothing
//! keeps secrets out of them. retide has no spans, so a subscriber this small does all that is needed.

use std::collections::BTreeMap;
use std::fmt;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use retide_formats::internal::{TimeFormatter, printable};
use retide_server::{FIRST_LOG_EVENT, LOG_TARGET};
use serde::Serialize;
use serde_json::Value;
use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber, span};

/// How events are written.
enum Format {
    /// `retide: warning: ...`
    Text,
    /// The JSON lines of a server that is starting. They are held back, because its first line must have its URL.
    HeldJson(Vec<String>),
    /// The JSON lines of a server.
    Json,
}

/// This is not part of the subscriber, because Python installs that on import and may run `retide serve` afterwards.
static FORMAT: Mutex<Format> = Mutex::new(Format::Text);

fn lock_format() -> MutexGuard<'static, Format> {
    FORMAT.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The level that `RETIDE_LOG` asks for, or `None` if its value is not a level.
fn requested_level() -> Option<LevelFilter> {
    let name = std::env::var_os("RETIDE_LOG").unwrap_or_default();
    match name.to_ascii_lowercase().to_str()? {
        "off" => Some(LevelFilter::OFF),
        "error" => Some(LevelFilter::ERROR),
        "warn" | "" => Some(LevelFilter::WARN),
        "info" => Some(LevelFilter::INFO),
        "debug" => Some(LevelFilter::DEBUG),
        _ => None,
    }
}

/// Sends retide's events to standard error from now on.
pub fn log_to_stderr() {
    let level = requested_level().unwrap_or(LevelFilter::WARN);
    // This fails only if a subscriber is installed already, as when Python runs the command. That one then stays.
    let _ = tracing::subscriber::set_global_default(Stderr { level });
}

pub fn warn_of_unknown_level() {
    if requested_level().is_none() {
        tracing::warn!("RETIDE_LOG must be off, error, warn, info or debug; using warn");
    }
}

/// Writes events as the server's JSON lines from now on. Call [`flush`] at the end, in case the server never starts.
pub fn use_json() {
    *lock_format() = Format::HeldJson(Vec::new());
}

/// Writes any lines that are being held back.
pub fn flush() {
    release_held_lines(&mut lock_format());
}

fn release_held_lines(format: &mut Format) {
    if let Format::HeldJson(lines) = format {
        for line in lines {
            write_line(line);
        }
        *format = Format::Json;
    }
}

fn write_line(line: &str) {
    // If standard error is closed, there is nobody to tell.
    let _ = std::io::stderr().write_all(format!("{line}\n").as_bytes());
}

struct Stderr {
    level: LevelFilter,
}

impl Subscriber for Stderr {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let target = metadata.target();
        let is_wanted = target.starts_with("retide") && *metadata.level() <= self.level;
        metadata.is_event() && (is_wanted || target == LOG_TARGET)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        // The server's own log goes down to `info`, whatever the level is.
        Some(self.level.max(LevelFilter::INFO))
    }

    fn event(&self, event: &Event<'_>) {
        let level = *event.metadata().level();
        let fields = Fields::of(event);
        let is_first_line = fields.0.get("event").is_some_and(|kind| kind == FIRST_LOG_EVENT);
        let mut format = lock_format();
        match &mut *format {
            Format::Text => write_line(&text_line(level, fields)),
            Format::HeldJson(lines) if !is_first_line => lines.push(json_line(level, fields)),
            Format::HeldJson(_) | Format::Json => {
                write_line(&json_line(level, fields));
                release_held_lines(&mut format);
            }
        }
    }

    // No span is enabled, so the rest are never called.

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

/// An event's fields, sorted by name. Text has been made printable, and a field without a value is null.
struct Fields(BTreeMap<&'static str, Value>);

impl Fields {
    fn of(event: &Event<'_>) -> Self {
        let mut fields = Self(event.metadata().fields().iter().map(|field| (field.name(), Value::Null)).collect());
        event.record(&mut fields);
        fields
    }
}

impl Visit for Fields {
    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.insert(field.name(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name(), value.into());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name(), value.into());
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.0.insert(field.name(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.0.insert(field.name(), printable(value).into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

/// `retide: LEVEL: MESSAGE: ERROR (NAME=VALUE, ...)`
fn text_line(level: Level, Fields(mut fields): Fields) -> String {
    let unquoted = |value: Value| match value {
        Value::String(text) => text,
        other => other.to_string(),
    };
    let level = if level == Level::WARN { "warning".into() } else { level.as_str().to_ascii_lowercase() };
    let mut line = format!("retide: {level}");
    for name in ["message", "error"] {
        if let Some(value) = fields.remove(name) {
            line += &format!(": {}", unquoted(value));
        }
    }
    let others: Vec<_> = fields.into_iter().map(|(name, value)| format!("{name}={}", unquoted(value))).collect();
    if !others.is_empty() {
        line += &format!(" ({})", others.join(", "));
    }
    line
}

#[derive(Serialize)]
struct JsonLine {
    time: String,
    level: String,
    /// The kind of entry. It is `diagnostic` for all but the server's own events, which name theirs.
    event: Value,
    #[serde(flatten)]
    fields: BTreeMap<&'static str, Value>,
}

fn json_line(level: Level, Fields(mut fields): Fields) -> String {
    let line = JsonLine {
        time: TimeFormatter::utc().format(retide_pipeline::internal::wall_clock()),
        level: level.as_str().to_ascii_lowercase(),
        event: fields.remove("event").unwrap_or_else(|| "diagnostic".into()),
        fields,
    };
    retide_table::internal::json::to_string(&line)
}
