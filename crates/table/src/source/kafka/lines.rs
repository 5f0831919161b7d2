//! Writes a message as one line of JSON: its value, with members for its key, timestamp and the like in front.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rdkafka::Message;
use rdkafka::message::{BorrowedMessage, Headers};
use retide_formats::internal::{DELETED_FIELD, TimeFormatter, json_string, write_json_string};

use crate::Table;
use crate::cloudevents::{self, ContentType, Members};
use crate::definition::{TOMBSTONE_OP, has_message_key_as_id};

/// The start of the year 9999, in milliseconds. A later timestamp is written as a number.
const LATEST_TIMESTAMP: i64 = 253_370_764_800_000;
const HEADER_PREFIX: &str = "kafka.headers.";
/// Confluent's Schema Registry puts a zero and a schema's number before the value.
const REGISTRY_PREFIX_BYTES: usize = 5;

type Header<'a> = (&'a str, Option<&'a [u8]>);

/// What a message was written as.
pub(super) enum Written {
    Record,
    /// A record that retracts the message's key.
    Retraction,
    /// Nothing, since it is a tombstone, and the table's id is not the key.
    Nothing,
    /// Nothing, for this reason.
    Malformed(String),
}

pub(super) struct LineWriter {
    /// The table's fields that start with `kafka.`.
    named: Vec<String>,
    writes_all: bool,
    /// Which of the key, timestamp, partition, offset and topic to write, each as the start of its member.
    members: Vec<(Part, String)>,
    /// The field of `--op`, if tombstones retract.
    op: Option<String>,
    times: Option<TimeFormatter>,
}

#[derive(Clone, Copy)]
enum Part {
    Key,
    Timestamp,
    Partition,
    Offset,
    Topic,
}

/// A header's last value, which is the one that counts in Kafka's own clients.
fn header<'a>(headers: &[Header<'a>], wanted: &str) -> Option<&'a [u8]> {
    headers.iter().rfind(|(name, _)| *name == wanted)?.1
}

fn headers_of<'a>(message: &'a BorrowedMessage<'_>) -> Result<Vec<Header<'a>>, String> {
    let Some(headers) = message.headers() else { return Ok(Vec::new()) };
    // The client panics on a name that is not UTF-8, and has no way to ask first.
    let list = AssertUnwindSafe(|| headers.iter().map(|header| (header.key, header.value)).collect());
    catch_unwind(list).map_err(|_| "the name of a header is not UTF-8".into())
}

/// The line of a CloudEvent, if the message is one that is not plain JSON already.
fn cloud_event(headers: &[Header<'_>], value: &[u8]) -> Result<Option<String>, String> {
    let content_type = header(headers, "content-type").map(String::from_utf8_lossy);
    let parsed_type = || ContentType::parse(content_type.as_deref().unwrap_or_default());
    if content_type.is_some() && parsed_type().media_type == "application/cloudevents+json" {
        return cloudevents::structured(&cloudevents::text(value, &parsed_type())?).map(Some);
    }
    if header(headers, "ce_specversion").is_none() {
        return Ok(None);
    }
    let mut members = Members::new();
    for (name, value) in headers {
        let Some((attribute, value)) = name.strip_prefix("ce_").zip(*value) else { continue };
        let value = str::from_utf8(value).map_err(|_| format!("the header {name} is not UTF-8"))?;
        members.insert(attribute.into(), json_string(value));
    }
    if let Some(content_type) = &content_type {
        members.insert("datacontenttype".into(), json_string(content_type));
    }
    cloudevents::with_data(members, value, &parsed_type()).map(Some)
}

/// What is between the braces of a JSON object. The parser judges whether that is valid.
fn inside_of_object(value: &[u8]) -> Result<&[u8], String> {
    let has_schema_number = value.first() == Some(&0) && value.len() > REGISTRY_PREFIX_BYTES;
    let json = if has_schema_number { &value[REGISTRY_PREFIX_BYTES..] } else { value };
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json).trim_ascii();
    match json {
        [b'{', inside @ .., b'}'] if memchr::memchr(0, inside).is_none() => Ok(inside.trim_ascii()),
        _ if has_schema_number => Err("the value is not JSON; convert Avro or Protobuf to JSON first".into()),
        _ => Err("the value is not a JSON object".into()),
    }
}

impl LineWriter {
    pub fn new(table: &Table, writes_all: bool) -> Self {
        let compiled = &table.0.compiled;
        let named = compiled.plan.spec.wanted.names.iter().filter(|name| name.starts_with("kafka.")).cloned().collect();
        let job = table.job();
        let op = has_message_key_as_id(job).then(|| job.op.as_deref().unwrap_or(TOMBSTONE_OP).to_owned());
        let times = compiled.has_timestamps().then(TimeFormatter::utc);
        let mut writer = Self { named, writes_all, members: Vec::new(), op, times };
        for (part, name) in [
            (Part::Key, "kafka.key"),
            (Part::Timestamp, "kafka.timestamp"),
            (Part::Partition, "kafka.partition"),
            (Part::Offset, "kafka.offset"),
            (Part::Topic, "kafka.topic"),
        ] {
            if writes_all || writer.is_named(name) {
                writer.members.push((part, format!("\"{name}\":")));
            }
        }
        writer
    }

    /// Whether the table names this field, or one inside it.
    fn is_named(&self, field: &str) -> bool {
        let is_within = |rest: &str| rest.is_empty() || rest.starts_with('.');
        self.named.iter().any(|name| name.strip_prefix(field).is_some_and(is_within))
    }

    /// Appends a message's line, if it has one.
    pub fn write(&mut self, message: &BorrowedMessage<'_>, out: &mut Vec<u8>) -> Written {
        let start = out.len();
        self.try_write(message, out).unwrap_or_else(|cause| {
            out.truncate(start);
            Written::Malformed(cause)
        })
    }

    fn try_write(&mut self, message: &BorrowedMessage<'_>, out: &mut Vec<u8>) -> Result<Written, String> {
        let headers = headers_of(message)?;
        // A CloudEvent with no data has no value either, and is no tombstone.
        let event = cloud_event(&headers, message.payload().unwrap_or_default())?;
        let Some(value) = event.as_ref().map(String::as_bytes).or(message.payload()) else {
            return self.write_tombstone(message, &headers, out);
        };
        let inside = inside_of_object(value)?;
        out.push(b'{');
        self.write_metadata(message, &headers, out)?;
        if inside.is_empty() {
            out.pop_if(|last| *last == b',');
        }
        let start = out.len();
        out.extend_from_slice(inside);
        // In valid JSON, a line break can only be white space.
        for at in memchr::memchr2_iter(b'\n', b'\r', inside) {
            out[start + at] = b' ';
        }
        out.extend_from_slice(b"}\n");
        Ok(Written::Record)
    }

    /// The line is a retraction both as a plain record and as a change event, so it need not know which the topic has.
    fn write_tombstone(
        &mut self,
        message: &BorrowedMessage<'_>,
        headers: &[Header<'_>],
        out: &mut Vec<u8>,
    ) -> Result<Written, String> {
        let Some(op) = self.op.clone() else { return Ok(Written::Nothing) };
        let is_op = |name: &str| op.strip_prefix(HEADER_PREFIX) == Some(name);
        let other_headers: Vec<Header<'_>> = headers.iter().copied().filter(|(name, _)| !is_op(name)).collect();
        out.push(b'{');
        self.write_metadata(message, &other_headers, out)?;
        if op != DELETED_FIELD {
            write_json_string(&op, out);
            out.extend_from_slice(b":\"delete\",");
        }
        write_json_string(DELETED_FIELD, out);
        out.extend_from_slice(b":\"true\"}\n");
        Ok(Written::Retraction)
    }

    /// Writes the `kafka.` members, each with a comma after it.
    fn write_metadata(
        &mut self,
        message: &BorrowedMessage<'_>,
        headers: &[Header<'_>],
        out: &mut Vec<u8>,
    ) -> Result<(), String> {
        // Writing to a vector cannot fail.
        let write_number = |number: i64, out: &mut Vec<u8>| _ = write!(out, "{number}");
        for (part, start) in &self.members {
            out.extend_from_slice(start.as_bytes());
            match part {
                Part::Key => self.write_text("kafka.key", message.key(), out)?,
                Part::Timestamp => match (message.timestamp().to_millis(), &mut self.times) {
                    (Some(at @ 0..LATEST_TIMESTAMP), Some(times)) => times.write_json(at * 1000, out),
                    (Some(at), _) => write_number(at, out),
                    (None, _) => out.extend_from_slice(b"null"),
                },
                Part::Partition => write_number(message.partition().into(), out),
                Part::Offset => write_number(message.offset(), out),
                Part::Topic => write_json_string(message.topic(), out),
            }
            out.push(b',');
        }
        if !self.writes_all && self.named.is_empty() {
            return Ok(());
        }
        for (index, (name, value)) in headers.iter().enumerate() {
            let field = format!("{HEADER_PREFIX}{name}");
            let is_last = || headers[index + 1..].iter().all(|(later, _)| later != name);
            if (self.writes_all || self.is_named(&field)) && is_last() {
                write_json_string(&field, out);
                out.push(b':');
                self.write_text(&field, *value, out)?;
                out.push(b',');
            }
        }
        Ok(())
    }

    /// Two binary keys must never become one id, so bytes that are not UTF-8 are refused, or else left out.
    fn write_text(&self, field: &str, bytes: Option<&[u8]>, out: &mut Vec<u8>) -> Result<(), String> {
        match bytes.map(str::from_utf8) {
            Some(Ok(text)) => write_json_string(text, out),
            Some(Err(_)) if self.is_named(field) => return Err(format!("{field} is not UTF-8")),
            _ => out.extend_from_slice(b"null"),
        }
        Ok(())
    }
}
