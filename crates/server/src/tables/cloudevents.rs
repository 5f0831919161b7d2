//! CloudEvents over HTTP. Whichever mode an event comes in, it becomes one line of JSON, as in the structured mode.

use std::borrow::Cow;

use axum::http::{HeaderMap, HeaderValue, header};
use retide_formats::internal::{json_string, quoted};
use retide_table::internal::cloudevents::{Members, line, structured, text, with_data};
use serde_json::value::RawValue;

use super::headers::{content_type_of, unquoted};
use crate::problem::{Problem, Result};

fn malformed(detail: impl Into<String>) -> Problem {
    Problem::new("malformed", detail)
}

/// The events of a request as NDJSON, or `None` if it is not one of CloudEvents.
pub(super) fn to_lines(headers: &HeaderMap, body: &[u8]) -> Result<Option<String>> {
    let content_type = content_type_of(headers);
    match &*content_type.media_type {
        "application/cloudevents+json" => {
            text(body, &content_type).and_then(|json| structured(&json)).map(Some).map_err(malformed)
        }
        "application/cloudevents-batch+json" => batch(&text(body, &content_type).map_err(malformed)?).map(Some),
        other if other.starts_with("application/cloudevents") => {
            let detail = format!("CloudEvents are taken in JSON or in binary mode, not as {}", quoted(other));
            Err(Problem::new("unsupported-media-type", detail))
        }
        _ if headers.contains_key("ce-specversion") => binary(headers, body).map(Some),
        _ => Ok(None),
    }
}

fn batch(json: &str) -> Result<String> {
    let events: Vec<&RawValue> =
        serde_json::from_str(json).map_err(|error| malformed(format!("the batch is not a JSON array: {error}")))?;
    let placed =
        |(index, event)| line(event).map_err(|cause| malformed(format!("event {} of the batch: {cause}", index + 1)));
    events.into_iter().enumerate().map(placed).collect()
}

fn binary(headers: &HeaderMap, body: &[u8]) -> Result<String> {
    let mut members = Members::new();
    for (name, value) in headers {
        let Some(attribute) = name.as_str().strip_prefix("ce-") else { continue };
        let value = attribute_value(value)
            .ok_or_else(|| malformed(format!("the header {name} is not UTF-8; percent-encode its UTF-8 bytes")))?;
        if matches!(attribute, "data" | "data_base64") {
            return Err(malformed(format!("{name} is not an attribute; send the data as the body")));
        }
        if members.insert(attribute.into(), json_string(&value)).is_some() {
            return Err(malformed(format!("the header {name} occurs twice")));
        }
    }
    if let Some(content_type) = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()) {
        members.insert("datacontenttype".into(), json_string(content_type));
    }
    with_data(members, body, &content_type_of(headers)).map_err(malformed)
}

/// The HTTP binding has a header unquoted first, and then percent-decoded once.
fn attribute_value(value: &HeaderValue) -> Option<String> {
    let bytes = unquoted(value.as_bytes()).unwrap_or_else(|| value.as_bytes().into());
    percent_encoding::percent_decode(&bytes).decode_utf8().ok().map(Cow::into_owned)
}
