//! A user's file as the page sends it: one line of JSON with the request, and then the file's bytes.

use std::collections::BTreeMap;
use std::sync::Arc;

use retide_formats::Error;
use retide_formats::internal::unpacks_past;
use retide_pipeline::Job;
use retide_pipeline::internal::inspect_bytes;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

const MAX_UNPACKED_BYTES: u64 = 64 << 20;

/// The flags of `retide window` that the playground has. The others name files, shape the output, or need a clock that
/// runs. These take one value.
const PLAIN_FLAGS: &[&str] = &[
    "time",
    "id",
    "op",
    "tumbling",
    "sliding",
    "slide",
    "session",
    "timezone",
    "max-delay",
    "lateness",
    "time-format",
    "time-unit",
    "decimal",
    "separator",
    "input-timezone",
    "encoding",
    "records",
    "sheet",
];
/// These take several values, with commas between them.
const LIST_FLAGS: &[&str] = &["key", "agg", "missing"];

/// The value of each flag, as it is written on the command line.
#[derive(Deserialize)]
pub(crate) struct Flags(BTreeMap<String, String>);

impl Flags {
    pub fn job(&self) -> Result<Job, Error> {
        let mut fields = Map::new();
        for (flag, text) in &self.0 {
            let value: Value = match flag.as_str() {
                "where" => [text.as_str()].into(),
                flag if LIST_FLAGS.contains(&flag) => text.split(',').collect(),
                flag if PLAIN_FLAGS.contains(&flag) => text.as_str().into(),
                _ => return Err(Error::new("usage", format!("the playground has no --{flag}; use retide window"))),
            };
            fields.insert(flag.replace('-', "_"), value);
        }
        serde_json::from_value(fields.into()).map_err(|error| Error::new("usage", format!("a flag: {error}")))
    }
}

/// Takes an upload apart.
pub(crate) fn split<R: DeserializeOwned>(upload: &[u8]) -> Result<(R, Arc<[u8]>), Error> {
    let mut parts = upload.splitn(2, |byte| *byte == b'\n');
    let request = serde_json::from_slice(parts.next().unwrap_or_default())
        .map_err(|error| Error::new("malformed", format!("the request before the file: {error}")))?;
    let file: Arc<[u8]> = parts.next().unwrap_or_default().into();
    if unpacks_past(Arc::clone(&file), MAX_UNPACKED_BYTES) {
        return Err(Error::new("too-large", "the file unpacks to more than 64 MiB; use retide window"));
    }
    Ok((request, file))
}

/// What `retide inspect` finds in an upload, as JSON.
pub fn inspect(upload: &[u8]) -> Result<String, Error> {
    #[derive(Deserialize)]
    struct Request {
        name: String,
        flags: Flags,
    }
    let (Request { name, flags }, file) = split(upload)?;
    let findings = inspect_bytes(&name, &file, &flags.job()?)?;
    let findings = findings.ok_or_else(|| Error::new("malformed", format!("{name} is empty")))?;
    Ok(serde_json::json!(findings).to_string())
}
