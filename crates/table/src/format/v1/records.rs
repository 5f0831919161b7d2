//! Groups of records, as a log entry holds them. Format 1 calls a group a run, which is not a run of spilled ids.

use std::ops::Range;

use retide_core::internal::{Batch, Draft, Op};
use retide_core::{Key, Time, Value};
use serde::{Deserialize, Serialize};

use super::values::{StoredValue, append, take};

/// An op is stored as its position here. Only entries of format 2 have the last two.
const OPS: [Op; 7] = [
    Op::Put,
    Op::Remove,
    Op::Filtered { timed: false },
    Op::Filtered { timed: true },
    Op::Rename,
    Op::Erased { timed: false },
    Op::Erased { timed: true },
];

/// A put is followed by one value for each field that the aggregates read.
#[derive(Serialize, Deserialize)]
struct StoredRecord<'a> {
    op: u8,
    /// Its time minus that of the last record that had one. It is 0 if it has no time.
    time_step: i64,
    /// The encoding of its key.
    key: &'a str,
    id: &'a str,
    revision: StoredValue<'a>,
    source: &'a str,
}

/// Appends some records of a batch.
pub fn encode_records(batch: &Batch, records: Range<usize>, out: &mut Vec<u8>) {
    encode_records_with(batch, records, true, out);
}

/// [`encode_records`], which leaves the ids empty unless it `keeps_ids`.
pub(crate) fn encode_records_with(batch: &Batch, records: Range<usize>, keeps_ids: bool, out: &mut Vec<u8>) {
    let mut previous: Time = 0;
    for index in records {
        let Draft { op, key, id, revision, source, .. } = batch.draft(index);
        let time = batch.time(index).unwrap_or(previous);
        let revision = Value::from(revision);
        let record = StoredRecord {
            op: OPS.iter().position(|known| *known == op).unwrap_or_default() as u8,
            time_step: time.wrapping_sub(previous),
            key,
            id: if keeps_ids { id } else { "" },
            revision: StoredValue::of(&revision),
            source,
        };
        append(&record, out);
        if op == Op::Put {
            for value in batch.values(index) {
                append(&StoredValue::of(value), out);
            }
        }
        previous = time;
    }
}

/// Adds the records that [`encode_records`] wrote to a batch. `None` if they are malformed.
pub fn decode_records(bytes: &[u8], batch: &mut Batch) -> Option<()> {
    decode_records_with(bytes, std::iter::empty(), batch)
}

/// [`decode_records`], which takes the records' ids from `ids` for as long as that has any.
pub(crate) fn decode_records_with<'a>(
    mut bytes: &'a [u8],
    mut ids: impl Iterator<Item = &'a str>,
    batch: &mut Batch,
) -> Option<()> {
    let mut time: Time = 0;
    // The id of the record before this one, if that was a rename.
    let mut renamed_id = None;
    while !bytes.is_empty() {
        let StoredRecord { op, time_step, key, id, revision, source } = take(&mut bytes)?;
        let id = ids.next().unwrap_or(id);
        let op = *OPS.get(usize::from(op))?;
        time = time.wrapping_add(time_step);
        // A rename and the record after it are one transaction, and the engine trusts that their ids differ.
        let has_valid_id =
            if batch.has_ids() { !id.is_empty() && renamed_id != Some(id) } else { renamed_id.is_none() };
        if !has_valid_id || !Key::is_encoding(key) {
            return None;
        }
        if op == Op::Put {
            for input in 0..batch.width() {
                batch.set_value(input, take::<StoredValue<'_>>(&mut bytes)?.value());
            }
        }
        let draft = Draft { op, time, key, id, revision: revision.value().as_number(), source };
        if op == Op::Rename {
            batch.push_rename(draft);
        } else {
            batch.push(draft);
        }
        renamed_id = (op == Op::Rename).then_some(id);
    }
    Some(())
}
