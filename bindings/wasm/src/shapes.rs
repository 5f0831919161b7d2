//! JavaScript's objects, to and from the engine's types.

use std::collections::BTreeMap;
use std::fmt::Display;

use retide_core::{Agg, Config, Decimal, Delta, Event, Key, Phase, Refusal, Row, RowId, Time};
use retide_pipeline::Job;
use retide_pipeline::internal::{Plan, PlanOptions};
use serde::Deserialize;
use serde_json::{Map, Value, json};

/// What becomes a `RetideError`.
pub struct Failure(pub Value);

impl Failure {
    pub fn new(code: &str, message: impl Display) -> Self {
        Self(json!({"code": code, "message": message.to_string()}))
    }
}

impl From<retide_core::Error> for Failure {
    fn from(error: retide_core::Error) -> Self {
        Self::new(error.code(), error)
    }
}

impl From<retide_formats::Error> for Failure {
    fn from(error: retide_formats::Error) -> Self {
        Self::new(error.code(), error)
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let row = refusal.row().map(|row| json!({"key": write_key(&row.key), "start": row.start, "end": row.end}));
        Self(
            json!({"code": refusal.reason().code(), "message": refusal.to_string(), "refusal": {"id": refusal.id(), "row": row}}),
        )
    }
}

/// The flags of `retide window` that an engine has.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Settings {
    tumbling: Option<Value>,
    sliding: Option<Value>,
    slide: Option<Value>,
    session: Option<Value>,
    cut: Option<Value>,
    offset: Option<Value>,
    lateness: Option<Value>,
    remember: Option<Value>,
    timezone: Option<String>,
    anchor: Option<String>,
    agg: Option<Vec<String>>,
    trigger_count: Option<u64>,
    members: Option<bool>,
    append_only: Option<bool>,
}

pub type Columns = Vec<Agg>;

impl Settings {
    pub fn config(self) -> Result<(Config, Columns), Failure> {
        let mut job = Job::new("time");
        job.tumbling = self.tumbling.as_ref().map(text_of);
        job.sliding = self.sliding.as_ref().map(text_of);
        job.slide = self.slide.as_ref().map(text_of);
        job.session = self.session.as_ref().map(text_of);
        job.cut = self.cut.as_ref().map(text_of);
        job.offset = self.offset.as_ref().map(text_of);
        job.lateness = self.lateness.as_ref().map(text_of);
        job.remember = self.remember.as_ref().map(text_of);
        job.timezone = self.timezone;
        job.anchor = self.anchor;
        job.agg = self.agg.unwrap_or_default();
        job.trigger_count = self.trigger_count;
        job.members = self.members == Some(true);
        job.id = (self.append_only != Some(true)).then(|| "id".into());
        // An event's time is no field of it, so a field named `time` is like any other.
        let plan = Plan::with_options(&job, PlanOptions { has_numeric_time_extremes: true, ..PlanOptions::DEFAULT })?;
        Ok((plan.config, plan.schema.aggregates))
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a key is a string, or a list of them")]
enum Parts {
    One(String),
    Several(Vec<String>),
}

impl Parts {
    fn key(self) -> Key {
        match self {
            Self::One(part) => Key::tuple([part]),
            Self::Several(parts) => Key::tuple(parts),
        }
    }
}

fn write_key(key: &Key) -> Value {
    let parts: Vec<_> = key.parts().collect();
    if let [only] = &parts[..] { json!(only) } else { json!(parts) }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Put {
    id: Option<String>,
    key: Option<Parts>,
    time: Time,
    #[serde(default)]
    fields: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    put: Option<Put>,
    remove: Option<String>,
    revision: Option<Value>,
}

/// A string's own text, or the JSON of any other value.
fn text_of(given: &Value) -> String {
    given.as_str().map_or_else(|| given.to_string(), Into::into)
}

fn decimal(given: &Value) -> Result<Decimal, Failure> {
    Ok(text_of(given).parse()?)
}

impl Change {
    pub fn read(self, columns: &Columns) -> Result<retide_core::Change, Failure> {
        let change = match (self.put, self.remove) {
            (None, Some(id)) => retide_core::Change::remove(id),
            (Some(put), None) => {
                let mut event = Event::at(put.time)
                    .id(put.id.unwrap_or_default())
                    .key(put.key.map_or_else(Key::default, Parts::key));
                for (name, given) in put.fields {
                    let is_measure = columns.iter().any(|agg| agg.is_numeric() && agg.field() == Some(&name));
                    let value: retide_core::Value = match given {
                        Value::Null => continue,
                        Value::String(text) if !is_measure => text.into(),
                        number => decimal(&number)?.into(),
                    };
                    event = event.field(name, value);
                }
                retide_core::Change::put(event)
            }
            _ => return Err(Failure::new("invalid", "a change has one of put and remove")),
        };
        Ok(match &self.revision {
            Some(revision) => change.revision(decimal(revision)?),
            None => change,
        })
    }
}

pub fn write_row(row: &Row, columns: &Columns) -> Value {
    let value = |(agg, value): (&Agg, &retide_core::Value)| {
        let count = value.as_number().and_then(Decimal::to_i64).filter(|_| agg.is_count());
        (agg.column_name(), count.map_or_else(|| json!((!value.is_null()).then(|| value.to_string())), Into::into))
    };
    let values: Map<_, _> = columns.iter().zip(row.values()).map(value).collect();
    let (key, phase) = (write_key(&row.key), row.phase.name());
    json!({"key": key, "start": row.start, "end": row.end, "phase": phase, "values": values, "members": row.members()})
}

pub fn write_outcome(outcome: &retide_core::Outcome, columns: &Columns) -> Value {
    let image = |row: &Option<Row>| row.as_ref().map(|row| write_row(row, columns));
    let deltas: Vec<_> = outcome
        .deltas
        .iter()
        .map(|delta| json!({"before": image(&delta.before), "after": image(&delta.after)}))
        .collect();
    json!({"version": outcome.version, "watermark": outcome.watermark, "deltas": deltas, "stale": outcome.stale})
}

/// A row of any changelog. The view compares all that it has.
#[derive(Deserialize)]
struct Image {
    key: Parts,
    start: Time,
    end: Time,
    phase: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Images {
    before: Option<Image>,
    after: Option<Image>,
}

#[derive(Deserialize)]
pub struct Outcome {
    version: u64,
    watermark: Option<Time>,
    deltas: Vec<Images>,
}

impl Outcome {
    pub fn read(self) -> retide_core::Outcome {
        let row = |Image { key, start, end, phase, rest }| {
            let known = [Phase::Closing, Phase::Final].into_iter().find(|known| known.name() == phase);
            Row::new(
                RowId { key: key.key(), start, end },
                known.unwrap_or(Phase::Open),
                [Value::Object(rest).to_string().into()],
            )
        };
        let deltas = self
            .deltas
            .into_iter()
            .map(|images| Delta { before: images.before.map(row), after: images.after.map(row) });
        retide_core::Outcome::new(self.version, self.watermark, deltas.collect())
    }
}

/// A row of a view, as it was given.
pub fn kept_row(row: &Row) -> Value {
    let mut kept: Value = serde_json::from_str(row.values()[0].as_text().unwrap_or_default()).unwrap_or_default();
    for (name, value) in [
        ("key", write_key(&row.key)),
        ("start", row.start.into()),
        ("end", row.end.into()),
        ("phase", row.phase.name().into()),
    ] {
        kept[name] = value;
    }
    kept
}
