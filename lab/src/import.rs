//! A user's file as commands of the protocol, read as `retide window` reads it.

use std::io::Cursor;

use retide_core::internal::Op;
use retide_core::{Decimal, Time};
use retide_formats::Error;
use retide_formats::internal::{Clock, DAY, ReadOptions, Reader, SECOND, Source, Wanted};
use retide_pipeline::Job;
use retide_pipeline::internal::{InOrder, Plan};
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
    /// The key, the time and the value. `None` for a retraction.
    put: Option<(String, Time, Decimal)>,
}

fn source(file: &[u8]) -> Vec<Source> {
    vec![Source::Stream("the file".into(), Box::new(Cursor::new(file.to_vec())))]
}

/// The first records, and what is wrong with those that were left out.
fn read(file: &[u8], columns: &Columns, size: &str) -> Result<(Vec<Record>, Vec<String>), Error> {
    let mut job = Job::new(columns.time.clone().unwrap_or_default());
    (job.tumbling, job.key, job.members) =
        (Some(size.into()), columns.key.iter().cloned().collect(), columns.id.is_some());
    (job.id, job.op, job.time_format) = (columns.id.clone(), columns.op.clone(), columns.time_format.clone());
    job.agg = columns.value.iter().map(|value| format!("sum:{value}")).collect();
    let plan = Plan::new(&job)?;
    let mut reader = Reader::new(source(file), plan.spec.wanted.clone(), plan.read.clone());
    let (mut position, mut records, mut faults) = (InOrder::new(&plan), Vec::new(), Vec::new());
    while records.len() + faults.len() <= MAX_RECORDS
        && let Some(chunk) = reader.next(Vec::new())?
    {
        let (parsed, lines_before) = position.parse(&plan, &plan.layout, &chunk, || source(file));
        let line = |before: u32| lines_before + u64::from(before) + 1;
        if let Some(ambiguity) = &parsed.ambiguity {
            return Err(Error::new("ambiguous", format!("line {}: {}", line(ambiguity.place.line), ambiguity.message)));
        }
        faults
            .extend(parsed.rejected.iter().map(|bad| format!("line {}: {}", line(bad.place.line), bad.fault.message)));
        for (index, place) in parsed.places.iter().enumerate() {
            let (draft, line) = (parsed.batch.draft(index), line(place.line));
            let put = parsed.batch.content(index).filter(|_| draft.op == Op::Put).map(|(key, values)| {
                let value = values.first().map_or(1.into(), |value| value.as_number().unwrap_or_default());
                (Some(key.to_string()).filter(|key| !key.is_empty()).unwrap_or("all".into()), draft.time, value)
            });
            records.push(Record {
                line,
                id: if draft.id.is_empty() { format!("e{}", records.len() + 1) } else { draft.id.into() },
                put,
            });
        }
    }
    Ok((records, faults))
}

/// `{"fields"}`, or `{"commands", "notes"}`. The protocol has only integers, so times and values are scaled.
pub fn import(file: &[u8], columns: &Columns) -> Result<String, Error> {
    if columns.time.is_none() {
        let options = ReadOptions { format: None, separator: None, chunk_bytes: 1 << 16 };
        let chunk = Reader::new(source(file), Wanted::default(), options).next(Vec::new())?;
        return Ok(json!({"fields": chunk.map(|chunk| chunk.field_names(&mut 100)).unwrap_or_default()}).to_string());
    }
    let times = |records: &[Record]| -> Vec<Time> {
        records.iter().filter_map(|record| Some(record.put.as_ref()?.1)).collect()
    };
    let is_small = |(records, _): &(Vec<Record>, _)| times(records).iter().max().is_some_and(|last| *last < 10_000_000);
    let ticks = read(file, columns, "1").ok().filter(is_small);
    let (has_ticks, (mut records, faults)) = (ticks.is_some(), ticks.map_or_else(|| read(file, columns, "1s"), Ok)?);

    let mut notes: Vec<_> =
        faults.first().map(|first| format!("{} left out; the first is {first}.", faults.len())).into_iter().collect();
    notes.extend((records.len() > MAX_RECORDS).then(|| format!("Only the first {MAX_RECORDS} records are shown.")));
    records.truncate(MAX_RECORDS);
    let times = times(&records);
    let first = *times
        .iter()
        .min()
        .ok_or_else(|| Error::new("malformed", faults.first().map_or("the file has no events", |fault| fault)))?;
    let units = [(60 * SECOND, "minute"), (SECOND, "second"), (1000, "millisecond"), (1, "microsecond")];
    let (unit, name) =
        units.into_iter().find(|(unit, _)| times.iter().all(|time| time % unit == 0)).unwrap_or(units[3]);
    let (origin, unit) = if has_ticks { (first.min(0), 1) } else { (first - first.rem_euclid(DAY), unit) };
    notes.extend((!has_ticks).then(|| format!("A tick is a {name} since {}.", Clock::utc().spell(origin))));
    notes.extend((has_ticks && origin < 0).then(|| format!("Ticks are counted from {origin}.")));

    let values = || records.iter().filter_map(|record| Some(record.put.as_ref()?.2.scaled()));
    let digits = (0..6).find(|digits| values().all(|value| value % 10_i128.pow(18 - digits) == 0)).unwrap_or(6);
    notes
        .extend((digits > 0).then(|| format!("Values are multiplied by {}, and cut to integers.", 10_u32.pow(digits))));
    let command = |(nth, Record { line, id, put }): (usize, &Record)| {
        let change = put.as_ref().map_or(Some(json!({"op": "remove", "event_id": id})), |(key, time, value)| {
            let (at, value) = (time.abs_diff(origin) / unit as u64, value.scaled() / 10_i128.pow(18 - digits));
            let event = json!({"id": id, "key": key, "at": at, "value": value as i64});
            (at < MAX_INTEGER && value.unsigned_abs() < MAX_INTEGER.into())
                .then(|| json!({"op": "put", "event": event}))
        });
        let change = change.ok_or_else(|| {
            Error::new("too-large", format!("line {line}: its time or value is too large for the lab"))
        })?;
        Ok(json!({"id": format!("record {}", nth + 1), "kind": "transaction", "changes": [change]}))
    };
    Ok(json!({"commands": records.iter().enumerate().map(command).collect::<Result<Vec<_>, Error>>()?, "notes": notes})
        .to_string())
}
