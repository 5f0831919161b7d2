//! A user's file as commands of the protocol, read as `retide window` reads it.

use std::io::Cursor;
use std::sync::Arc;

use retide_core::{Decimal, Time};
use retide_formats::Error;
use retide_formats::internal::{DAY, Data, ReadOptions, Reader, SECOND, TimeFormatter, Wanted};
use retide_pipeline::Job;
use retide_pipeline::internal::{Plan, RecordReader};
use serde_json::json;

/// A timeline has no room for more.
const MAX_RECORDS: usize = 500;
/// A browser's numbers are exact up to here.
const MAX_INTEGER: u64 = 1 << 53;

/// Which field is which. Without `time`, an import only lists the fields.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Columns {
    time: Option<String>,
    key: Option<String>,
    id: Option<String>,
    op: Option<String>,
    value: Option<String>,
    time_format: Option<String>,
}

struct Record {
    line: u64,
    id: String,
    /// `None` for a retraction.
    put: Option<Put>,
}

struct Put {
    key: String,
    time: Time,
    value: Decimal,
}

/// The first records of a file.
struct Sample {
    records: Vec<Record>,
    /// What is wrong with each record that was left out.
    faults: Vec<String>,
}

/// How times and values become the protocol's integers.
struct Scale {
    origin: Time,
    /// The length of a tick.
    unit: Time,
    /// How many fractional digits of a value are kept.
    digits: u32,
}

fn data(file: &[u8]) -> Data {
    Data::Stream("the file".into(), Box::new(Cursor::new(file.to_vec())))
}

/// A job that reads the columns. The `size` of its windows only says whether times are ticks or timestamps.
fn job(columns: &Columns, size: &str) -> Job {
    let mut job = Job::new(columns.time.clone().unwrap_or_default());
    job.tumbling = Some(size.into());
    job.key = columns.key.iter().cloned().collect();
    job.id = columns.id.clone();
    job.op = columns.op.clone();
    job.time_format = columns.time_format.clone();
    job.agg = columns.value.iter().map(|value| format!("sum:{value}")).collect();
    // Listing members makes the reader keep ids as text.
    job.members = columns.id.is_some();
    job
}

impl Sample {
    fn read(file: &[u8], job: &Job) -> Result<Self, Error> {
        let plan = Arc::new(Plan::new(job)?);
        let mut reader = RecordReader::new(Arc::clone(&plan), data(file))
            .looking_ahead_in(Some(Data::Bytes("the file".into(), file.into())));
        let mut records = Vec::new();
        let mut faults = Vec::new();
        while records.len() + faults.len() <= MAX_RECORDS
            && let Some(chunk) = reader.next_chunk()?
        {
            let parsed = &chunk.parsed;
            if let Some(ambiguity) = &parsed.ambiguity {
                let line = chunk.line(ambiguity.place);
                return Err(Error::new("ambiguous", format!("line {line}: {}", ambiguity.message)));
            }
            for rejection in chunk.rejections(0..parsed.rejected.len(), []) {
                faults.push(format!("line {}: {}", rejection.line(), rejection.message(&plan.schema.time_formatter)));
            }
            for (index, place) in parsed.places.iter().enumerate() {
                let draft = parsed.batch.draft(index);
                let put = parsed.batch.content(index).map(|(key, values)| Put {
                    key: Some(key.to_string()).filter(|key| !key.is_empty()).unwrap_or("all".into()),
                    time: draft.time,
                    value: values.first().map_or(1.into(), |value| value.as_number().unwrap_or_default()),
                });
                let id = if draft.id.is_empty() { format!("e{}", records.len() + 1) } else { draft.id.into() };
                records.push(Record { line: chunk.line(*place), id, put });
            }
        }
        Ok(Self { records, faults })
    }

    fn puts(&self) -> impl Iterator<Item = &Put> {
        self.records.iter().filter_map(|record| record.put.as_ref())
    }

    /// The coarsest scale that loses no time. It adds what the user should know of that to `notes`.
    fn scale(&self, has_ticks: bool, notes: &mut Vec<String>) -> Result<Scale, Error> {
        let Some(first) = self.puts().map(|put| put.time).min() else {
            return Err(Error::new("malformed", self.faults.first().map_or("the file has no events", |fault| fault)));
        };
        let mut scale = Scale { origin: first.min(0), unit: 1, digits: 0 };
        if !has_ticks {
            let units = [(60 * SECOND, "minute"), (SECOND, "second"), (1000, "millisecond")];
            let fitting = units.into_iter().find(|(unit, _)| self.puts().all(|put| put.time % unit == 0));
            let (unit, name) = fitting.unwrap_or((1, "microsecond"));
            scale.unit = unit;
            scale.origin = first - first.rem_euclid(DAY);
            notes.push(format!("A tick is a {name} since {}.", TimeFormatter::utc().format(scale.origin)));
        } else if scale.origin < 0 {
            notes.push(format!("Ticks are counted from {}.", scale.origin));
        }
        let is_exact = |digits: &u32| self.puts().all(|put| put.value.scaled() % 10_i128.pow(18 - digits) == 0);
        scale.digits = (0..6).find(is_exact).unwrap_or(6);
        if scale.digits > 0 {
            notes.push(format!("Values are multiplied by {}, and cut to integers.", 10_u32.pow(scale.digits)));
        }
        Ok(scale)
    }
}

impl Record {
    /// The record as a change of the protocol.
    fn change(&self, scale: &Scale) -> Result<serde_json::Value, Error> {
        let Some(put) = &self.put else { return Ok(json!({"op": "remove", "event_id": self.id})) };
        let at = put.time.abs_diff(scale.origin) / scale.unit as u64;
        let value = put.value.scaled() / 10_i128.pow(18 - scale.digits);
        if at >= MAX_INTEGER || value.unsigned_abs() >= MAX_INTEGER.into() {
            let message = format!("line {}: its time or value is too large for the lab", self.line);
            return Err(Error::new("too-large", message));
        }
        Ok(json!({"op": "put", "event": {"id": self.id, "key": put.key, "at": at, "value": value as i64}}))
    }
}

/// Returns `{"fields"}`, or `{"commands", "notes"}`. The protocol has only integers, so times and values are scaled.
pub fn import(file: &[u8], columns: &Columns) -> Result<String, Error> {
    if columns.time.is_none() {
        let options = ReadOptions { chunk_bytes: 1 << 16, ..ReadOptions::default() };
        let chunk = Reader::new(vec![data(file)], Wanted::default(), options).next(Vec::new())?;
        return Ok(json!({"fields": chunk.map(|chunk| chunk.field_names(&mut 100)).unwrap_or_default()}).to_string());
    }
    // Small integers are taken as ticks. Anything else is read again as timestamps, and that reports any error.
    let is_small = |sample: &Sample| sample.puts().map(|put| put.time).max().is_some_and(|last| last < 10_000_000);
    let (mut sample, has_ticks) = match Sample::read(file, &job(columns, "1")) {
        Ok(sample) if is_small(&sample) => (sample, true),
        _ => (Sample::read(file, &job(columns, "1s"))?, false),
    };

    let mut notes = Vec::new();
    if let Some(first) = sample.faults.first() {
        notes.push(format!("{} left out; the first is {first}.", sample.faults.len()));
    }
    if sample.records.len() > MAX_RECORDS {
        notes.push(format!("Only the first {MAX_RECORDS} records are shown."));
        sample.records.truncate(MAX_RECORDS);
    }
    let scale = sample.scale(has_ticks, &mut notes)?;
    let mut commands = Vec::new();
    for (number, record) in (1..).zip(&sample.records) {
        let change = record.change(&scale)?;
        commands.push(json!({"id": format!("record {number}"), "kind": "transaction", "changes": [change]}));
    }
    Ok(json!({"commands": commands, "notes": notes}).to_string())
}
