//! Deltas, as log entries hold them. They are those of format 1, except that an after-image may leave out what it
//! shares with its before-image. So this module reads the deltas of both formats.

use retide_core::{Delta, Row, Text};
use serde::{Deserialize, Serialize};

use super::runs::encode_values;
use crate::format::v1::{StoredValue, append, decode_row, encode_row, take};

/// A delta starts with a byte of these flags, which say what follows.
const HAS_BEFORE: u8 = 1;
const HAS_AFTER: u8 = 2;
/// The after-image is stored with no members, and a list of [`Edit`]s follows it.
const HAS_EDITS: u8 = 4;
/// The after-image is stored as its values alone. All else is as in the before-image, and neither has members.
const HAS_ONLY_VALUES: u8 = 8;

/// Keeps the next so many members of the before-image, drops the next so many, and then adds some.
#[derive(Default, Serialize, Deserialize)]
struct Edit {
    kept: usize,
    dropped: usize,
    added: Vec<Text>,
}

/// The edits that turn one list into another. They are right for any lists, and few if the lists are sorted.
fn edits_between(mut before: &[Text], mut after: &[Text]) -> Vec<Edit> {
    let mut edits = Vec::new();
    while !after.is_empty() {
        let kept = before.iter().zip(after).take_while(|(old, new)| old == new).count();
        before = &before[kept..];
        after = &after[kept..];
        let mut edit = Edit { kept, ..Edit::default() };
        while let Some(new) = after.first()
            && before.first() != Some(new)
        {
            if before.first().is_some_and(|old| old < new) {
                edit.dropped += 1;
                before = &before[1..];
            } else {
                edit.added.push(new.clone());
                after = &after[1..];
            }
        }
        edits.push(edit);
    }
    edits
}

fn apply_edits(mut before: &[Text], edits: Vec<Edit>) -> Option<Vec<Text>> {
    let mut after = Vec::new();
    for Edit { kept, dropped, added } in edits {
        after.extend_from_slice(before.split_off(..kept)?);
        before = before.get(dropped..)?;
        after.extend(added);
    }
    Some(after)
}

/// Appends a delta. If it has both images, they have the same identity.
pub(crate) fn encode_delta(before: Option<&Row>, after: Option<&Row>, out: &mut Vec<u8>) {
    let has_members = |row: &Row| !row.members().is_empty();
    let is_alike =
        |before: &Row, after: &Row| before.phase == after.phase && before.values().len() == after.values().len();
    match (before, after) {
        (Some(before), Some(after)) if has_members(before) && has_members(after) => {
            out.push(HAS_BEFORE | HAS_AFTER | HAS_EDITS);
            encode_row(before, out);
            encode_row(&Row::new(after.id(), after.phase, after.values().iter().cloned()), out);
            append(&edits_between(before.members(), after.members()), out);
        }
        (Some(before), Some(after)) if !has_members(before) && !has_members(after) && is_alike(before, after) => {
            out.push(HAS_BEFORE | HAS_ONLY_VALUES);
            encode_row(before, out);
            encode_values(after.values(), out);
        }
        _ => {
            out.push(if before.is_some() { HAS_BEFORE } else { 0 } | if after.is_some() { HAS_AFTER } else { 0 });
            for row in before.into_iter().chain(after) {
                encode_row(row, out);
            }
        }
    }
}

/// Encodes a list of deltas.
pub fn encode_deltas(deltas: &[Delta]) -> Vec<u8> {
    let mut out = Vec::new();
    for Delta { before, after } in deltas {
        encode_delta(before.as_ref(), after.as_ref(), &mut out);
    }
    out
}

/// Takes the values of an after-image that is otherwise as its before-image.
fn decode_like(before: &Row, bytes: &mut &[u8]) -> Option<Row> {
    let values = before.values().iter().map_while(|_| take(bytes).map(StoredValue::value));
    let after = Row::new(before.id(), before.phase, values);
    (after.values().len() == before.values().len()).then_some(after)
}

/// The deltas that [`encode_deltas`] wrote. `None` if they are malformed.
pub fn decode_deltas(mut bytes: &[u8]) -> Option<Vec<Delta>> {
    let mut deltas = Vec::new();
    while let Some(&flags) = bytes.split_off_first() {
        let before = if flags & HAS_BEFORE != 0 { Some(decode_row(&mut bytes)?) } else { None };
        let mut after = if flags & HAS_AFTER != 0 { Some(decode_row(&mut bytes)?) } else { None };
        if flags & HAS_ONLY_VALUES != 0 {
            after = Some(decode_like(before.as_ref()?, &mut bytes)?);
        }
        if flags & HAS_EDITS != 0 {
            let members = apply_edits(before.as_ref()?.members(), take(&mut bytes)?)?;
            after = Some(after?.with_members(members));
        }
        deltas.push(Delta { before, after });
    }
    Some(deltas)
}
