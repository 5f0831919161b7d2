//! Schedules as users write them: a line for each key and start, with its windows from then on.

mod read;

use std::path::PathBuf;
use std::sync::Arc;

use retide_core::internal as engine;
use retide_core::{Period, Zone};
use retide_formats::internal::{Data, Schema, TimeFormatter, json_string};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use read::read_schedule;

use crate::duration;

/// A schedule to be read, in any input format. It gives keys billing periods of their own.
///
/// Its records have the key's fields or the first few of them, `from`, `every`, and perhaps `timezone`.
///
/// In JSON it is a list of such records, or the text of a file that has them. It is never a path there, so that a
/// request cannot name a server's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schedule(Source);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Source {
    File(PathBuf),
    Bytes(Arc<[u8]>),
}

impl Schedule {
    /// The schedule in a file.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Source::File(path.into()))
    }

    /// A schedule from the content of a file.
    pub fn bytes(content: impl AsRef<[u8]>) -> Self {
        Self(Source::Bytes(content.as_ref().into()))
    }

    #[doc(hidden)]
    pub fn data(&self) -> Data {
        match &self.0 {
            Source::File(path) => Data::Path(path.clone()),
            Source::Bytes(bytes) => Data::Bytes("schedule".into(), Arc::clone(bytes)),
        }
    }
}

impl Serialize for Schedule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Source::Bytes(bytes) if let Ok(text) = str::from_utf8(bytes) => serializer.serialize_str(text),
            _ => Err(serde::ser::Error::custom("only a schedule that was given as text can be serialized")),
        }
    }
}

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => Ok(Self::bytes(text)),
            serde_json::Value::Array(records) => {
                Ok(Self::bytes(records.iter().map(|record| format!("{record}\n")).collect::<String>()))
            }
            _ => Err(serde::de::Error::custom("a schedule is a list of records, or the text of a file that has them")),
        }
    }
}

/// One line of a schedule, written so that it reads back as the same line.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ScheduleLine {
    /// The key, or its first parts. It is empty if the job has no key.
    pub key: Vec<String>,
    /// When its first window starts: a time on the clock of its zone, or a number of ticks.
    pub from: String,
    /// The size of its windows.
    pub every: String,
    /// The zone of its boundaries. `None` for ticks.
    pub timezone: Option<String>,
}

impl ScheduleLine {
    #[doc(hidden)]
    pub fn of(line: &engine::ScheduleLine, schema: &Schema) -> Self {
        let key = line.key.parts().take(schema.keys.len()).map(String::from).collect();
        let has_timestamps = schema.time_formatter.zone().is_some();
        let every = match line.every {
            Period::Ticks(ticks) if !has_timestamps => ticks.to_string(),
            Period::Ticks(micros) => duration::format(micros.unsigned_abs()),
            Period::Weeks(weeks) => format!("{weeks}w"),
            Period::Months(months) => format!("{months}mo"),
            other => unreachable!("no duration is read as {other:?}"),
        };
        if !has_timestamps {
            return Self { key, from: line.from.to_string(), every, timezone: None };
        }
        Self { key, from: start_of(line), every, timezone: Some(line.zone.name().into()) }
    }

    /// The line as a JSON object, in which the key's parts have these names.
    #[doc(hidden)]
    pub fn to_json(&self, key_names: &[String]) -> String {
        let keys = key_names.iter().map(String::as_str).zip(&self.key);
        let rest = [("from", &self.from), ("every", &self.every)];
        let fields = keys.chain(rest).chain(self.timezone.as_ref().map(|zone| ("timezone", zone)));
        let fields: Vec<_> =
            fields.map(|(name, text)| format!("{}:{}", json_string(name), json_string(text))).collect();
        format!("{{{}}}", fields.join(","))
    }
}

/// The local time of a line's start. It has an offset only if it is the second time that the clock shows that.
fn start_of(line: &engine::ScheduleLine) -> String {
    let from_local = engine::ScheduleLine::at_local_time(line.key.clone(), line.anchor, line.every, line.zone.clone());
    if from_local.from != line.from {
        return TimeFormatter::timestamps(line.zone.clone()).format(line.from);
    }
    TimeFormatter::timestamps(Zone::utc()).format(line.anchor).trim_end_matches('Z').into()
}
