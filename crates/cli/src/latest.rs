//! `retide latest`.

use retide_formats::internal::{json_string, wall_time};
use retide_pipeline::internal::wall_duration;
use retide_store::internal::parse_exact_json;
use retide_store::latest::{EventTime, Kind, Mark, Transition};
use retide_table::internal::json;
use serde::Serialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::Ending;
use crate::store::{Failure, Place, print, print_json};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store a value, unless the key has a newer one or has ended since.
    Put {
        #[command(flatten)]
        change: Change,
        /// The value.
        #[arg(long, value_name = "JSON", allow_hyphen_values = true)]
        value: Option<String>,
    },
    /// End a key, which blocks the changes that are no newer.
    End(Change),
    /// Show a key's record, or null.
    Get {
        /// The key.
        key: String,
    },
}

#[derive(clap::Args)]
pub struct Change {
    /// The key.
    key: String,
    /// When it happened: a number in any unit, or a timestamp, which becomes milliseconds.
    #[arg(long, value_name = "T", allow_hyphen_values = true)]
    at: String,
    /// Why.
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: Option<String>,
    /// Makes a retry "replayed", and other content under this id an error.
    #[arg(long, value_name = "ID")]
    operation_id: Option<String>,
    /// How long the record lasts, or 0 for good. The default is 5m for a value and 7d for an ending.
    #[arg(long, value_name = "D")]
    ttl: Option<String>,
}

fn event_time(text: &str) -> Result<EventTime, Failure> {
    if text.parse::<f64>().is_ok() {
        return Ok(text.parse()?);
    }
    let micros = wall_time("--at", text)?;
    Ok(if micros % 1000 == 0 { (micros / 1000).into() } else { (micros as f64 / 1000.0).try_into()? })
}

#[derive(Serialize)]
struct MarkJson {
    kind: &'static str,
    event_time: Box<RawValue>,
}

impl From<Mark> for MarkJson {
    fn from(mark: Mark) -> Self {
        Self { kind: if mark.kind == Kind::Upsert { "upsert" } else { "terminal" }, event_time: exact(mark.event_time) }
    }
}

/// What `get` prints.
#[derive(Serialize)]
struct RecordJson {
    kind: &'static str,
    event_time: Box<RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Box<RawValue>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    operation_id: Option<String>,
    received_at: Box<RawValue>,
}

/// What `put` and `end` print.
#[derive(Serialize)]
struct DecisionJson {
    status: &'static str,
    accepted: bool,
    changed: bool,
    previous: Option<MarkJson>,
    current: MarkJson,
}

/// A time as a JSON number, with exactly the digits that it is stored with.
fn exact(time: EventTime) -> Box<RawValue> {
    json::raw(time.to_string())
}

/// A value as `serde_json` writes it, with any other character that a terminal would act on escaped too.
fn printable_json(value: &Value) -> Box<RawValue> {
    let mut text = String::new();
    for character in value.to_string().chars() {
        if character.is_ascii_graphic() {
            text.push(character);
        } else {
            text.push_str(json_string(&character.to_string()).trim_matches('"'));
        }
    }
    json::raw(text)
}

async fn get(key: &str, place: &Place) -> Result<Ending, Failure> {
    let Some(record) = place.open_to_read(false).await?.latest::<Value>().get(key).await? else { return print("null") };
    let mark = MarkJson::from(Mark { kind: record.kind, event_time: record.event_time });
    print_json(&RecordJson {
        kind: mark.kind,
        event_time: mark.event_time,
        value: record.value.as_ref().map(printable_json),
        reason: record.reason,
        operation_id: record.operation_id,
        received_at: exact(record.received_at),
    })
}

pub async fn execute(command: Command, place: &Place) -> Result<Ending, Failure> {
    let (change, value, ends) = match command {
        Command::Get { key } => return get(&key, place).await,
        Command::Put { change, value } => (change, value.as_deref().map(parse_exact_json).transpose()?, false),
        Command::End(change) => (change, None, true),
    };
    let ttl = change.ttl.map(|ttl| wall_duration("--ttl", &ttl)).transpose()?;
    let time = event_time(&change.at)?;
    let mut transition =
        if ends { Transition::terminal(&change.key, time) } else { Transition::upsert(&change.key, time) };
    if let Some(value) = &value {
        transition = transition.value(value);
    }
    if let Some(reason) = &change.reason {
        transition = transition.reason(reason);
    }
    if let Some(operation_id) = &change.operation_id {
        transition = transition.operation_id(operation_id);
    }

    let mut latest = place.open_to_write().await?.latest::<Value>();
    if let Some(ttl) = ttl {
        latest = latest.upsert_ttl(ttl).terminal_ttl(ttl);
    }
    let outcome = latest.apply(transition).await?;
    print_json(&DecisionJson {
        status: outcome.status.name(),
        accepted: outcome.accepted(),
        changed: outcome.changed(),
        previous: outcome.previous.map(MarkJson::from),
        current: outcome.current.into(),
    })
}
