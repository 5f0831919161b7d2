//! Rows and deltas, as log entries and blocks hold them.

use retide_core::{Delta, Key, Phase, Row, RowId, Text, Time};
use serde::{Deserialize, Serialize};

use super::values::{StoredValue, append, take};

/// A phase is stored as its position here.
const PHASES: [Phase; 3] = [Phase::Open, Phase::Closing, Phase::Final];

/// A delta starts with a byte of these flags, which say which rows follow.
const HAS_BEFORE: u8 = 1;
const HAS_AFTER: u8 = 2;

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

fn decode_row(bytes: &mut &[u8]) -> Option<Row> {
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

/// Encodes a list of deltas.
pub fn encode_deltas(deltas: &[Delta]) -> Vec<u8> {
    let mut out = Vec::new();
    for Delta { before, after } in deltas {
        out.push(if before.is_some() { HAS_BEFORE } else { 0 } | if after.is_some() { HAS_AFTER } else { 0 });
        for row in before.iter().chain(after) {
            encode_row(row, &mut out);
        }
    }
    out
}

/// The deltas that [`encode_deltas`] wrote. `None` if they are malformed.
pub fn decode_deltas(mut bytes: &[u8]) -> Option<Vec<Delta>> {
    let mut deltas = Vec::new();
    while let Some(&flags) = bytes.split_off_first() {
        let before = if flags & HAS_BEFORE != 0 { Some(decode_row(&mut bytes)?) } else { None };
        let after = if flags & HAS_AFTER != 0 { Some(decode_row(&mut bytes)?) } else { None };
        deltas.push(Delta { before, after });
    }
    Some(deltas)
}
