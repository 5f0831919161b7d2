//! Rewrites Debezium's change events, whose before-image may be of another key than their row is.

use std::collections::BTreeMap;

use retide_formats::internal::DELETED_FIELD;
use serde_json::value::{RawValue, to_raw_value};

type Members = BTreeMap<String, Box<RawValue>>;

/// Edits an event, whether or not it is wrapped as a `payload`. `None` if it is no JSON object.
fn edited(text: &[u8], edit: &impl Fn(&mut Members) -> Option<()>) -> Option<Vec<u8>> {
    let mut members: Members = serde_json::from_slice(text).ok()?;
    let is_wrapper = !members.contains_key("op") && !members.contains_key(DELETED_FIELD);
    match members.get_mut("payload").filter(|_| is_wrapper) {
        Some(payload) => *payload = serde_json::from_slice(&edited(payload.get().as_bytes(), edit)?).ok()?,
        None => edit(&mut members)?,
    }
    serde_json::to_vec(&members).ok()
}

/// The event without the row that it replaced. `None` if it has no such row.
pub(super) fn without_before(text: &[u8]) -> Option<Vec<u8>> {
    edited(text, &|members| {
        *members.get_mut("before")? = RawValue::NULL.to_owned();
        Some(())
    })
}

/// An event that inserts the row which this one replaced or deleted. `None` if it has no such row.
pub(super) fn inserting_before(text: &[u8]) -> Option<Vec<u8>> {
    edited(text, &|members| {
        // A flattened delete has its row's fields beside this one.
        if let Some(deleted) = members.get_mut(DELETED_FIELD) {
            *deleted = RawValue::FALSE.to_owned();
            return Some(());
        }
        let before = members.remove("before")?;
        members.insert("after".into(), before);
        members.insert("op".into(), to_raw_value("c").ok()?);
        Some(())
    })
}
