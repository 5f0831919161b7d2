//! The file of `retide serve --config`.
//!
//! Each entry is turned into the flags of `retide table ingest` or `sync`, so it has all their options and checks.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use clap::Parser;
use clap::error::{ContextKind, ErrorKind};
use retide_formats::Error;
use retide_store::internal::without_secrets;
use retide_table::ConnectorKind;
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::console;
use crate::store::Failure;
use crate::table::{ingest, kafka, sync};

const MAX_NAME_BYTES: usize = 500;

type Entry = Spanned<BTreeMap<String, Value>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    source: Vec<Entry>,
    #[serde(default)]
    sink: Vec<Entry>,
}

/// The command that a connector runs.
#[derive(Clone, Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub enum Work {
    #[command(disable_help_flag = true)]
    Ingest(Box<ingest::Args>),
    #[command(disable_help_flag = true)]
    Sync(Box<sync::Args>),
}

/// A source or a sink.
#[derive(Clone)]
pub struct Connector {
    pub table: String,
    pub name: String,
    pub kind: ConnectorKind,
    /// Its URL without the user, password and parameters, which is safe to show.
    pub url: String,
    pub work: Work,
}

/// The flags that a key and its value stand for.
fn flags(key: &str, value: &Value) -> Result<Vec<String>, String> {
    let flag = format!("--{}", key.replace('_', "-"));
    Ok(match value {
        Value::Boolean(true) => vec![flag],
        Value::Boolean(false) => Vec::new(),
        Value::String(text) => vec![format!("{flag}={text}")],
        Value::Integer(number) => vec![format!("{flag}={number}")],
        Value::Datetime(time) => vec![format!("{flag}={time}")],
        Value::Array(values) => values.iter().map(|value| flags(key, value)).collect::<Result<Vec<_>, _>>()?.concat(),
        Value::Float(_) | Value::Table(_) => return Err(format!("{key} must be text, a whole number, or true")),
    })
}

/// Says what is wrong in the file's terms. It quotes no value, since that may be a URL with a password.
fn cause_of(error: &clap::Error) -> String {
    let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let key = flag.trim_start_matches('-').split([' ', '=']).next().unwrap_or_default().replace('-', "_");
    match error.kind() {
        ErrorKind::UnknownArgument => format!("there is no key {key}; the keys are the flags of ingest and of sync"),
        ErrorKind::MissingRequiredArgument => format!("this entry needs the key {key}"),
        _ => format!("{key} cannot have this value; see retide table ingest --help, or sync --help"),
    }
}

fn connector(kind: ConnectorKind, mut entry: BTreeMap<String, Value>) -> Result<Connector, String> {
    let mut take = |key: &str| match entry.remove(key) {
        Some(Value::String(text)) => Ok(Some(text)),
        Some(_) => Err(format!("{key} must be text in quotes")),
        None => Ok(None),
    };
    let is_source = kind == ConnectorKind::Source;
    let url_key = if is_source { "from" } else { "to" };
    let name = take("name")?;
    let table = take("table")?.ok_or("this entry needs the key table")?;
    let url = take(url_key)?.ok_or_else(|| format!("this entry needs the key {url_key}"))?;
    if entry.contains_key("follow") || entry.contains_key("rejects") || entry.contains_key("until") || url == "-" {
        return Err("a connector always follows, so it has no follow, until, rejects or standard input".into());
    }

    let mut arguments = vec![if is_source { "ingest" } else { "sync" }.to_owned(), "--follow".into()];
    for (key, value) in &entry {
        arguments.extend(flags(key, value)?);
    }
    if is_source {
        arguments.extend(["--".into(), table.clone(), url.clone()]);
    } else {
        arguments.extend([format!("--to={url}"), "--".into(), table.clone()]);
    }
    let work = Work::try_parse_from(arguments).map_err(|error| cause_of(&error))?;
    // The default name is the URL without its parameters. That is the same for two streams of one Redis, or two SQL
    // tables of one database, so the name of the stream or the table is added to it.
    let (checked, part) = match &work {
        Work::Ingest(args) => {
            let query = url.split_once('?').map_or("", |(_, query)| query);
            let stream = query.split('&').find_map(|parameter| parameter.strip_prefix("stream="));
            (args.ingest().map(drop), stream.map(String::from))
        }
        Work::Sync(args) => (args.check().map(drop), args.into.clone().or(args.adjustments_into.clone())),
    };
    checked.map_err(|Failure(error)| error.to_string())?;
    let part = part.filter(|_| !kafka::is_url(&url));
    let url = without_secrets(&url);
    let name = name.unwrap_or_else(|| part.map_or_else(|| url.clone(), |part| format!("{url} {part}")));
    if name.is_empty() || name.len() > MAX_NAME_BYTES || name.contains(char::is_control) {
        return Err(format!("give it a name of 1 to {MAX_NAME_BYTES} bytes, with no control characters"));
    }
    Ok(Connector { table, name, kind, url, work })
}

/// Why a sink cannot publish to its Kafka topic beside the `earlier` connectors, which include all sources.
fn clash_over_topic(sink: &Connector, earlier: &[Connector]) -> Option<&'static str> {
    if sink.kind != ConnectorKind::Sink || !kafka::is_url(&sink.url) {
        return None;
    }
    earlier.iter().filter(|other| other.url == sink.url).find_map(|other| {
        if other.kind == ConnectorKind::Sink {
            Some("another sink has this topic, and each would fence the other off; use another topic")
        } else {
            (other.table == sink.table).then_some("the table would read its own rows back; use another topic")
        }
    })
}

/// Reads the connectors of a file, and checks all that can be checked without connecting.
pub fn read(path: &Path) -> Result<Vec<Connector>, Error> {
    let (path, bytes) = console::read_document(path)?;
    let text = String::from_utf8(bytes).map_err(|_| Error::reading(&path, "it is not UTF-8"))?;
    let invalid = |at: usize, cause: &str| {
        let line = text.bytes().take(at).filter(|byte| *byte == b'\n').count() + 1;
        Error::new("usage", format!("{path}:{line}: {cause}"))
    };
    // The error as a whole would quote the line, which may have a password.
    let file: File = toml::from_str(&text).map_err(|error| {
        let remedy = "the file is TOML, with a [[source]] or [[sink]] before each entry";
        // A value of the wrong type is quoted too.
        let cause = error.message().split(':').next().unwrap_or_default();
        invalid(error.span().unwrap_or_default().start, &format!("{cause}; {remedy}"))
    })?;

    let sources = file.source.into_iter().map(|entry| (ConnectorKind::Source, entry));
    let sinks = file.sink.into_iter().map(|entry| (ConnectorKind::Sink, entry));
    let mut names = BTreeSet::new();
    let mut connectors = Vec::new();
    for (kind, entry) in sources.chain(sinks) {
        let at = entry.span().start;
        let connector = connector(kind, entry.into_inner()).map_err(|cause| invalid(at, &cause))?;
        if let Some(cause) = clash_over_topic(&connector, &connectors) {
            return Err(invalid(at, cause));
        }
        if !names.insert((connector.table.clone(), connector.name.clone())) {
            return Err(invalid(at, &format!("the table has another {:?}; give one a name", connector.name)));
        }
        connectors.push(connector);
    }
    Ok(connectors)
}
