//! Writes a CloudEvent as one line of JSON, as in the structured mode, whether it came over HTTP or from Kafka.

use std::borrow::Cow;
use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use retide_formats::internal::{encoding_named, json_string};
use retide_pipeline::InputFormat;
use serde_json::value::RawValue;

/// The error says why an event is malformed.
type Result<T> = std::result::Result<T, String>;

/// An event's attributes and data, each as JSON. Numbers keep all their digits.
pub type Members = BTreeMap<String, String>;

/// What a `Content-Type` says.
pub struct ContentType {
    /// In lower case. It is empty if none is given.
    pub media_type: String,
    /// The label of its encoding.
    pub charset: Option<String>,
}

impl ContentType {
    /// Reads the value of a header.
    pub fn parse(text: &str) -> Self {
        let (media_type, parameters) = text.split_once(';').unwrap_or((text, ""));
        let mut parameters = parameters.split(';').filter_map(|part| part.split_once('='));
        let charset = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("charset"));
        Self {
            media_type: media_type.trim().to_ascii_lowercase(),
            charset: charset.map(|(_, label)| label.trim().trim_matches('"').into()),
        }
    }

    /// The encoding that `charset` names, unless records are better read without it.
    ///
    /// JSON has no such parameter. Many clients add one of the usual labels whatever they send, and those encodings are
    /// told apart from the body anyway.
    pub fn encoding(&self) -> Option<String> {
        let encoding = encoding_named(self.charset.as_ref()?).ok()?.name();
        // The labels of ASCII and Latin-1 name Windows-1252 too.
        let is_detected = matches!(encoding, "UTF-8" | "UTF-16LE" | "UTF-16BE" | "windows-1252");
        (!self.media_type.contains("json") && !is_detected).then(|| encoding.into())
    }

    /// The kind of JSON is told from the body, since clients call all of them `application/json`.
    pub fn format(&self) -> Option<InputFormat> {
        match &*self.media_type {
            "text/csv" => Some(InputFormat::Csv),
            "text/tab-separated-values" => Some(InputFormat::Tsv),
            _ => None,
        }
    }
}

/// Decodes text by its content type.
pub fn text<'a>(bytes: &'a [u8], content_type: &ContentType) -> Result<Cow<'a, str>> {
    let label = content_type.charset.as_deref().unwrap_or("utf-8");
    let (text, encoding, has_errors) = encoding_named(label).map_err(|error| error.to_string())?.decode(bytes);
    if has_errors {
        return Err(format!("the text is not {}; give its charset in the content type", encoding.name()));
    }
    Ok(text)
}

/// The line of an event in the structured mode.
pub fn structured(json: &str) -> Result<String> {
    let event = serde_json::from_str(json).map_err(|error| format!("the event is not JSON: {error}"))?;
    line(event)
}

/// An event in JSON stays as it was written, unless its data is in base64. The table judges all else about it.
pub fn line(event: &RawValue) -> Result<String> {
    let members = Some(event.get()).filter(|json| json.contains("base64"));
    let members = members.and_then(|json| serde_json::from_str::<BTreeMap<String, &RawValue>>(json).ok());
    let mut members: Members = members.into_iter().flatten().map(|(name, json)| (name, json.get().into())).collect();
    let string = |name: &str| serde_json::from_str::<String>(members.get(name)?).ok();
    // Version 0.3 marks base64 with an attribute.
    let has_base64_in_data = string("datacontentencoding").as_deref() == Some("base64");
    let Some(base64) = string(if has_base64_in_data { "data" } else { "data_base64" }) else {
        return Ok(on_one_line(event.get()));
    };
    let bytes = STANDARD.decode(base64).map_err(|error| format!("its data is not base64: {error}"))?;
    let content_type = ContentType::parse(&string("datacontenttype").unwrap_or_default());
    members.remove("data_base64");
    members.remove("datacontentencoding");
    members.remove("data");
    with_data(members, &bytes, &content_type)
}

/// The line of an event. Its data is JSON if it can be, or else text, or else base64.
pub fn with_data(mut members: Members, data: &[u8], content_type: &ContentType) -> Result<String> {
    let media_type = &content_type.media_type;
    let is_json = media_type.is_empty() || media_type.ends_with("/json") || media_type.ends_with("+json");
    if !data.is_empty() {
        let is_declared_text = (is_json && !media_type.is_empty()) || content_type.charset.is_some();
        let (name, json) = match text(data, content_type) {
            Ok(text) if is_json => ("data", json_data(&text)?),
            Ok(text) => ("data", json_string(&text)),
            Err(problem) if is_declared_text => return Err(problem),
            Err(_) => ("data_base64", json_string(&STANDARD.encode(data))),
        };
        members.insert(name.into(), json);
    }
    let members: Vec<String> = members.iter().map(|(name, json)| format!("{}:{json}", json_string(name))).collect();
    Ok(on_one_line(&format!("{{{}}}", members.join(","))))
}

/// SDKs send a string without its quotes. But an object that was cut short must not count as an event with no fields.
fn json_data(text: &str) -> Result<String> {
    match serde_json::from_str::<&RawValue>(text) {
        Ok(json) => Ok(json.get().into()),
        Err(error) if text.trim_start().starts_with(['{', '[']) => Err(format!("its data is not JSON: {error}")),
        Err(_) => Ok(json_string(text)),
    }
}

/// In valid JSON, a line break can only be white space.
fn on_one_line(json: &str) -> String {
    json.replace(['\r', '\n'], " ") + "\n"
}
