//! CloudEvents over HTTP. Whichever mode an event comes in, it becomes one line of JSON, as in the structured mode.

use std::borrow::Cow;
use std::collections::BTreeMap;

use axum::http::{HeaderMap, HeaderValue, header};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use retide_formats::internal::{encoding_named, json_string, quoted};
use serde_json::value::RawValue;

use super::headers::{ContentType, unquoted};
use crate::problem::{Problem, Result};

/// An event's attributes and data, each as JSON. Numbers keep all their digits.
type Members = BTreeMap<String, String>;

fn malformed(detail: impl Into<String>) -> Problem {
    Problem::new("malformed", detail)
}

/// The events of a request as NDJSON, or `None` if it is not one of CloudEvents.
pub(super) fn to_lines(headers: &HeaderMap, body: &[u8]) -> Result<Option<String>> {
    let content_type = ContentType::of(headers);
    match &*content_type.media_type {
        "application/cloudevents+json" => structured(&text(body, &content_type)?).map(Some),
        "application/cloudevents-batch+json" => batch(&text(body, &content_type)?).map(Some),
        other if other.starts_with("application/cloudevents") => {
            let detail = format!("CloudEvents are taken in JSON or in binary mode, not as {}", quoted(other));
            Err(Problem::new("unsupported-media-type", detail))
        }
        _ if headers.contains_key("ce-specversion") => binary(headers, body).map(Some),
        _ => Ok(None),
    }
}

fn text<'a>(bytes: &'a [u8], content_type: &ContentType) -> Result<Cow<'a, str>> {
    let label = content_type.charset.as_deref().unwrap_or("utf-8");
    let (text, encoding, has_errors) =
        encoding_named(label).map_err(|error| malformed(error.to_string()))?.decode(bytes);
    if has_errors {
        return Err(malformed(format!("the text is not {}; give its charset in the content type", encoding.name())));
    }
    Ok(text)
}

fn structured(json: &str) -> Result<String> {
    let event = serde_json::from_str(json).map_err(|error| malformed(format!("the event is not JSON: {error}")))?;
    line(event)
}

fn batch(json: &str) -> Result<String> {
    let events: Vec<&RawValue> =
        serde_json::from_str(json).map_err(|error| malformed(format!("the batch is not a JSON array: {error}")))?;
    let placed = |(index, event)| {
        line(event).map_err(|problem| malformed(format!("event {} of the batch: {}", index + 1, problem.detail)))
    };
    events.into_iter().enumerate().map(placed).collect()
}

/// An event in JSON stays as it was written, unless its data is in base64. The table judges all else about it.
fn line(event: &RawValue) -> Result<String> {
    let members = Some(event.get()).filter(|json| json.contains("base64"));
    let members = members.and_then(|json| serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok());
    let mut members: Members = members.into_iter().flatten().map(|(name, json)| (name, json.get().into())).collect();
    let string = |name: &str| serde_json::from_str::<String>(members.get(name)?).ok();
    // Version 0.3 marks base64 with an attribute.
    let has_base64_in_data = string("datacontentencoding").as_deref() == Some("base64");
    let Some(base64) = string(if has_base64_in_data { "data" } else { "data_base64" }) else {
        return Ok(on_one_line(event.get()));
    };
    let bytes = STANDARD.decode(base64).map_err(|error| malformed(format!("its data is not base64: {error}")))?;
    let content_type = ContentType::parse(&string("datacontenttype").unwrap_or_default());
    members.remove("data_base64");
    members.remove("datacontentencoding");
    members.remove("data");
    with_data(members, &bytes, &content_type)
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
    with_data(members, body, &ContentType::of(headers))
}

/// The HTTP binding has a header unquoted first, and then percent-decoded once.
fn attribute_value(value: &HeaderValue) -> Option<String> {
    let bytes = unquoted(value.as_bytes()).unwrap_or_else(|| value.as_bytes().into());
    percent_encoding::percent_decode(&bytes).decode_utf8().ok().map(Cow::into_owned)
}

/// The line of an event. Its data is JSON if it can be, or else text, or else base64.
fn with_data(mut members: Members, data: &[u8], content_type: &ContentType) -> Result<String> {
    let media_type = &content_type.media_type;
    let is_json = media_type.is_empty() || media_type.ends_with("/json") || media_type.ends_with("+json");
    match text(data, content_type) {
        _ if data.is_empty() => {}
        Ok(text) if is_json => _ = members.insert("data".into(), json_data(&text)?),
        Ok(text) => _ = members.insert("data".into(), json_string(&text)),
        Err(problem) if (is_json && !media_type.is_empty()) || content_type.charset.is_some() => return Err(problem),
        Err(_) => _ = members.insert("data_base64".into(), json_string(&STANDARD.encode(data))),
    }
    let members: Vec<String> = members.iter().map(|(name, json)| format!("{}:{json}", json_string(name))).collect();
    Ok(on_one_line(&format!("{{{}}}", members.join(","))))
}

/// SDKs send a string without its quotes. But an object that was cut short must not count as an event with no fields.
fn json_data(text: &str) -> Result<String> {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(json) => Ok(json.get().into()),
        Err(error) if text.trim_start().starts_with(['{', '[']) => {
            Err(malformed(format!("its data is not JSON: {error}")))
        }
        Err(_) => Ok(json_string(text)),
    }
}

/// In valid JSON, a line break can only be white space.
fn on_one_line(json: &str) -> String {
    json.replace(['\r', '\n'], " ") + "\n"
}
