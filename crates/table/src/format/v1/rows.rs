//! Rows, as log entries and blocks hold them. Format 2's deltas include those of format 1, so their codec is there.

use retide_core::{Key, Phase, Row, RowId, Text, Time};
use serde::{Deserialize, Serialize};

use super::values::{StoredValue, append, take};

/// A phase is stored as its position here.
const PHASES: [Phase; 3] = [Phase::Open, Phase::Closing, Phase::Final];

/// It is followed by the row's values, and then by the list of its members.
#[derive(Serialize, Deserialize)]
struct RowHead<'a> {
    /// The encoding of the row's key.
    key: &'a str,
    start: Time,
    length: Time,
    phase: u8,
    value_count: usize,
}

/// Appends a row.
pub fn encode_row(row: &Row, out: &mut Vec<u8>) {
    let head = RowHead {
        key: row.key.encoded(),
        start: row.start,
        length: row.end.wrapping_sub(row.start),
        phase: PHASES.iter().position(|phase| *phase == row.phase).unwrap_or_default() as u8,
        value_count: row.values().len(),
    };
    append(&head, out);
    for value in row.values() {
        append(&StoredValue::of(value), out);
    }
    append(&row.members(), out);
}

/// Takes a row from the start of `bytes`. `None` if it is malformed.
pub(crate) fn decode_row(bytes: &mut &[u8]) -> Option<Row> {
    let RowHead { key, start, length, phase, value_count } = take(bytes)?;
    let id = RowId { key: Key::decode(key)?, start, end: start.wrapping_add(length) };
    let values = (0..value_count).map_while(|_| take(bytes).map(StoredValue::value));
    let row = Row::new(id, *PHASES.get(usize::from(phase))?, values);
    if row.values().len() < value_count {
        return None;
    }
    let members: Vec<Text> = take(bytes)?;
    Some(if members.is_empty() { row } else { row.with_members(members) })
}

/// The rows that [`encode_row`] wrote. `None` if they are malformed.
pub fn decode_rows(mut bytes: &[u8]) -> Option<Vec<Row>> {
    let mut rows = Vec::new();
    while !bytes.is_empty() {
        rows.push(decode_row(&mut bytes)?);
    }
    Some(rows)
}
