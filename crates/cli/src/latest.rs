//! `retide latest`.

use retide_formats::internal::{json_string, wall_time};
use retide_pipeline::internal::wall_duration;
use retide_store::internal::parse_exact_json;
use retide_store::latest::{EventTime, Kind, Mark, Transition};
use serde_json::Value;

use crate::Ending;
use crate::store::{Failure, Place, print};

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

fn mark(Mark { kind, event_time }: Mark) -> String {
    format!(r#""kind":"{}","event_time":{event_time}"#, if kind == Kind::Upsert { "upsert" } else { "terminal" })
}

/// JSON with the characters that a terminal would act on escaped.
fn json(value: &Value) -> String {
    let escaped = |c: char| if c.is_ascii_graphic() { c.into() } else { json_string(&c.to_string()).replace('"', "") };
    value.to_string().chars().map(escaped).collect::<Vec<String>>().concat()
}

async fn get(key: &str, place: &Place) -> Result<Ending, Failure> {
    let Some(record) = place.open_to_read(false).await?.latest::<Value>().get(key).await? else { return print("null") };
    let mark = mark(Mark { kind: record.kind, event_time: record.event_time });
    let optional = [
        record.value.map(|value| format!(r#","value":{}"#, json(&value))),
        record.reason.map(|reason| format!(r#","reason":{}"#, json_string(&reason))),
        record.operation_id.map(|id| format!(r#","operation_id":{}"#, json_string(&id))),
    ];
    let optional: String = optional.into_iter().flatten().collect();
    print(format!(r#"{{{mark}{optional},"received_at":{}}}"#, record.received_at))
}

pub async fn execute(command: Command, place: &Place) -> Result<Ending, Failure> {
    let (change, value, ends) = match command {
        Command::Get { key } => return get(&key, place).await,
        Command::Put { change, value } => (change, value.as_deref().map(parse_exact_json).transpose()?, false),
        Command::End(change) => (change, None, true),
    };
    let ttl = change.ttl.map(|ttl| wall_duration("--ttl", &ttl)).transpose()?;
    let start = if ends { Transition::terminal } else { Transition::upsert };
    let transition = value.iter().fold(start(&change.key, event_time(&change.at)?), Transition::value);
    let transition = change.reason.as_deref().into_iter().fold(transition, Transition::reason);
    let transition = change.operation_id.as_deref().into_iter().fold(transition, Transition::operation_id);

    let latest = place.open_to_write().await?.latest::<Value>();
    let latest = ttl.into_iter().fold(latest, |latest, ttl| latest.upsert_ttl(ttl).terminal_ttl(ttl));
    let outcome = latest.apply(transition).await?;
    let (status, accepted, changed) = (outcome.status.name(), outcome.accepted(), outcome.changed());
    let previous = outcome.previous.map_or("null".into(), |previous| format!("{{{}}}", mark(previous)));
    let marks = format!(r#""previous":{previous},"current":{{{}}}"#, mark(outcome.current));
    print(format!(r#"{{"status":"{status}","accepted":{accepted},"changed":{changed},{marks}}}"#))
}
