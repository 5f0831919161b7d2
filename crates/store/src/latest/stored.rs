//! A record of latest state, as backends hold it.

use sha2::{Digest, Sha256};

use super::canonical::write_string;
use super::{EventTime, Kind, Mark};
use crate::{Error, Result};

/// A record with its value encoded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub(crate) kind: Kind,
    pub(crate) event_time: EventTime,
    pub(crate) received_at: EventTime,
    pub(crate) operation: Option<Box<Operation>>,
    pub(crate) value: Option<String>,
    pub(crate) reason: Option<Box<str>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Operation {
    pub id: String,
    /// SHA-256 of the content, in lowercase hexadecimal.
    pub fingerprint: [u8; 64],
}

pub(crate) fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::Upsert => "upsert",
        Kind::Terminal => "terminal",
    }
}

pub(crate) fn parse_mark(kind: &[u8], event_time: &[u8]) -> Result<Mark, &'static str> {
    let kind = [Kind::Upsert, Kind::Terminal].into_iter().find(|known| kind_name(*known).as_bytes() == kind);
    Ok(Mark { kind: kind.ok_or("its kind is unknown")?, event_time: parse_time(event_time)? })
}

fn parse_time(text: &[u8]) -> Result<EventTime, &'static str> {
    str::from_utf8(text).ok().and_then(EventTime::from_stored).ok_or("a time is not a finite number")
}

impl Stored {
    /// The names of the fields that [`Stored::to_fields`] gives.
    pub const FIELDS: [&str; 7] =
        ["kind", "event_time", "received_at", "operation_id", "operation_fingerprint", "value", "reason"];

    /// The kind and the time.
    #[inline]
    pub fn mark(&self) -> Mark {
        Mark { kind: self.kind, event_time: self.event_time }
    }

    /// The record as text, for a backend to store. The first three fields are always there.
    pub fn to_fields(&self) -> [Option<Vec<u8>>; 7] {
        let operation = self.operation.as_deref();
        [
            Some(kind_name(self.kind).into()),
            Some(self.event_time.to_string().into()),
            Some(self.received_at.to_string().into()),
            operation.map(|operation| operation.id.clone().into()),
            operation.map(|operation| operation.fingerprint.into()),
            self.value.clone().map(Into::into),
            self.reason.as_deref().map(Into::into),
        ]
    }

    /// The record of `key` from what [`Stored::to_fields`] gave, or `corrupt-state`.
    pub fn from_fields(key: &str, fields: [Option<Vec<u8>>; 7]) -> Result<Self> {
        Self::parse(fields).map_err(|fault| corrupt_record(key, fault))
    }

    fn parse(fields: [Option<Vec<u8>>; 7]) -> Result<Self, &'static str> {
        let [kind, event_time, received_at, id, fingerprint, value, reason] = fields;
        let text = |bytes: Option<Vec<u8>>| bytes.map(String::from_utf8).transpose().map_err(|_| "a text is not UTF-8");
        let Mark { kind, event_time } = parse_mark(&kind.unwrap_or_default(), &event_time.unwrap_or_default())?;
        let is_hex = |digits: &[u8; 64]| digits.iter().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'));
        let operation = match (text(id)?, fingerprint.map(|digits| digits.try_into().ok().filter(is_hex))) {
            (None, None) => None,
            (Some(id), Some(Some(fingerprint))) if !id.is_empty() => Some(Box::new(Operation { id, fingerprint })),
            _ => return Err("its operation id or fingerprint is malformed"),
        };
        if kind == Kind::Terminal && value.is_some() {
            return Err("it is a terminal with a value");
        }
        let received_at = parse_time(&received_at.unwrap_or_default())?;
        Ok(Self {
            kind,
            event_time,
            received_at,
            operation,
            value: text(value)?,
            reason: text(reason)?.map(Into::into),
        })
    }

    /// Names the operation, with the fingerprint that `event-watermark-store` gives the same content.
    pub(super) fn identify(&mut self, id: &str) {
        let mut json = Vec::with_capacity(128 + self.value.as_ref().map_or(0, String::len));
        let (tag, kind, time) =
            ("event-watermark-store:operation-fingerprint:1", kind_name(self.kind), self.event_time);
        // Writing to memory cannot fail.
        let _ = std::io::Write::write_fmt(&mut json, format_args!(r#"["{tag}","{kind}","{time}""#));
        for text in [self.value.as_deref(), self.reason.as_deref()] {
            json.extend_from_slice(if text.is_some() { b",true," } else { b",false," });
            write_string(text.unwrap_or_default(), &mut json);
        }
        json.push(b']');
        let digest = Sha256::digest(&json);
        let fingerprint =
            std::array::from_fn(|at| b"0123456789abcdef"[usize::from(digest[at / 2] >> (4 - at % 2 * 4) & 15)]);
        self.operation = Some(Box::new(Operation { id: id.into(), fingerprint }));
    }
}

pub(crate) fn corrupt_record(key: &str, fault: &str) -> Error {
    Error::corrupt(format_args!("the latest state of {key:?}"), fault)
}
