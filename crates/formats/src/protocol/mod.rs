//! The JSON command protocol, version 1, which is also TideWeave's.
//!
//! An error means malformed input or failed I/O, and starts with its `line:column`. A command that
//! is rejected or in conflict is no error: it is a step of the answer.
//!
//! ```
//! let request = r#"{"schema_version": 1, "config": {"window": {"kind": "session", "gap": 10}}, "commands": [
//!     {"id": "t1", "kind": "transaction", "changes": [{"op": "put", "event": {"id": "e1", "key": "k", "at": 0, "value": 3}}]}
//! ]}"#;
//! let report = retide_formats::protocol::run(request)?;
//! assert!(report.is_clean() && report.json().contains(r#""sum":"3""#));
//!
//! let resumed = retide_formats::protocol::resume(report.checkpoint())?;
//! assert_eq!(resumed.checkpoint(), report.checkpoint());
//! # Ok::<(), retide_formats::Error>(())
//! ```

mod command;
mod ledger;
mod settings;

use std::io::{BufReader, BufWriter, Read, Write};
use std::ops::Range;

use command::Command;
use ledger::{Ledger, Status};
use settings::Settings;

use crate::Error;
use crate::json::{self, Flaw, Node};
use crate::text::write_json_array;

const CHECKPOINT_FORMAT: &str = "tideweave-checkpoint";

/// The answer to [`run`] or [`resume`].
#[derive(Clone, Debug)]
pub struct Report {
    json: String,
    checkpoint: Range<usize>,
    is_clean: bool,
}

impl Report {
    /// The whole report, as JSON on one line.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// Its checkpoint, as JSON that [`resume`] takes.
    pub fn checkpoint(&self) -> &str {
        &self.json[self.checkpoint.clone()]
    }

    /// Whether every step was accepted or a duplicate.
    pub fn is_clean(&self) -> bool {
        self.is_clean
    }
}

/// Validates a whole request, then runs its commands.
pub fn run(request: impl AsRef<[u8]>) -> Result<Report, Error> {
    report(json::decode(json::utf8(request.as_ref(), 1)?, 1, |request| decode_run(request, usize::MAX))?, usize::MAX)
}

/// Replays a checkpoint, then runs the commands that come with it, if any.
pub fn resume(request: impl AsRef<[u8]>) -> Result<Report, Error> {
    report(json::decode(json::utf8(request.as_ref(), 1)?, 1, |request| decode_resume(request, usize::MAX))?, usize::MAX)
}

/// [`resume`] if the request has a checkpoint, and otherwise [`run`]. It fails once its steps, including those that
/// replay the checkpoint, take more than `max_bytes`.
#[doc(hidden)]
pub fn replay_within(request: &[u8], max_bytes: usize) -> Result<Report, Error> {
    let either = |request: &Node<'_>| {
        if has_checkpoint(request) { decode_resume(request, max_bytes) } else { decode_run(request, max_bytes) }
    };
    report(json::decode(json::utf8(request, 1)?, 1, either)?, max_bytes)
}

fn has_checkpoint(request: &Node<'_>) -> bool {
    request.get("checkpoint").or(request.get("format")).is_some()
}

fn decode_run(request: &Node<'_>, max_bytes: usize) -> Result<(Ledger, Vec<Command>), Flaw> {
    if has_checkpoint(request) {
        return Err(request.flaw("this has a checkpoint; give it to resume"));
    }
    check_version(request.only(&["schema_version", "config", "commands"])?.field("schema_version")?)?;
    let ledger = Ledger::new(request.field("config")?, max_bytes)?;
    let commands = commands(request.field("commands")?, ledger.settings())?;
    Ok((ledger, commands))
}

fn decode_resume(request: &Node<'_>, max_bytes: usize) -> Result<(Ledger, Vec<Command>), Flaw> {
    if request.get("format").is_some() {
        return Ok((restore(request, max_bytes)?, Vec::new()));
    }
    check_version(request.only(&["schema_version", "checkpoint", "commands"])?.field("schema_version")?)?;
    let ledger = restore(request.field("checkpoint")?, max_bytes)?;
    let commands = commands(request.field("commands")?, ledger.settings())?;
    Ok((ledger, commands))
}

fn check_version(version: &Node<'_>) -> Result<(), Flaw> {
    if version.integer()? == 1 { Ok(()) } else { Err(version.expected("1, the only version that this retide reads")) }
}

fn commands(list: &Node<'_>, settings: &Settings) -> Result<Vec<Command>, Flaw> {
    list.list()?.iter().map(|command| Command::decode(command, settings)).collect()
}

fn restore(checkpoint: &Node<'_>, max_bytes: usize) -> Result<Ledger, Flaw> {
    let format = checkpoint
        .only(&["format", "schema_version", "config", "commands", "version", "watermark", "frozen"])?
        .field("format")?;
    if format.text()? != CHECKPOINT_FORMAT {
        return Err(format.expected(&format!("{CHECKPOINT_FORMAT:?}")));
    }
    check_version(checkpoint.field("schema_version")?)?;
    let mut ledger = Ledger::new(checkpoint.field("config")?, max_bytes)?;
    for node in checkpoint.field("commands")?.list()? {
        let step = ledger.execute(&Command::decode(node, ledger.settings())?);
        if ledger.allowance.is_none() {
            return Ok(ledger);
        } else if step.status != Status::Accepted {
            return Err(node.flaw(format!("the checkpoint does not replay: {}", step.message)));
        }
    }
    // TideWeave writes `frozen` too.
    let frozen = checkpoint.get("frozen").map(|_| ("frozen", ledger.frozen() as i64));
    for (name, replayed) in
        [("version", ledger.version() as i64), ("watermark", ledger.watermark())].into_iter().chain(frozen)
    {
        if checkpoint.field(name)?.integer()? != replayed {
            return Err(checkpoint.field(name)?.expected(&format!("{replayed}, which its commands replay to")));
        }
    }
    Ok(ledger)
}

fn report((mut ledger, commands): (Ledger, Vec<Command>), max_bytes: usize) -> Result<Report, Error> {
    let mut json = b"{\"schema_version\":1,\"config\":".to_vec();
    json.extend_from_slice(ledger.settings().json.as_bytes());
    json.extend_from_slice(b",\"steps\":");
    write_json_array(commands, &mut json, |command, json| {
        if json.len() <= max_bytes && ledger.allowance.is_some() {
            ledger.answer(&command, json);
        }
    });
    if json.len() > max_bytes || ledger.allowance.is_none() {
        return Err(Error::new(
            "too-large",
            format!("the report would pass {} MiB; retide run has no such limit", max_bytes >> 20),
        ));
    }
    let checkpoint = ledger.write_state(&mut json);
    Ok(Report { json: into_text(json), checkpoint, is_clean: ledger.is_clean })
}

fn into_text(json: Vec<u8>) -> String {
    String::from_utf8(json).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned())
}

/// The protocol a line at a time: a config, then one command a line.
///
/// ```
/// let mut stream = retide_formats::protocol::Stream::new();
/// assert_eq!(stream.answer(r#"{"config": {"window": {"kind": "tumbling", "size": 10}}}"#)?, None);
/// let step = stream.answer(r#"{"id": "w1", "kind": "watermark", "to": 60}"#)?.unwrap();
/// assert!(step.contains(r#""status":"accepted""#));
/// # Ok::<(), retide_formats::Error>(())
/// ```
#[derive(Default)]
pub struct Stream {
    ledger: Option<Ledger>,
    lines: u64,
}

impl Stream {
    /// A stream that expects its config.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes the next line, and gives its step. The config and blank lines have none. A malformed line changes nothing.
    pub fn answer(&mut self, line: &str) -> Result<Option<String>, Error> {
        self.lines += 1;
        if line.trim_start_matches('\u{feff}').trim_ascii().is_empty() {
            return Ok(None);
        }
        let Some(ledger) = &mut self.ledger else {
            self.ledger = Some(json::decode(line, self.lines, |first| {
                first.only(&["schema_version", "config"])?.get("schema_version").map_or(Ok(()), check_version)?;
                Ledger::new(first.field("config")?, usize::MAX)
            })?);
            return Ok(None);
        };
        let mut step = Vec::with_capacity(512);
        ledger
            .answer(&json::decode(line, self.lines, |command| Command::decode(command, ledger.settings()))?, &mut step);
        Ok(Some(into_text(step)))
    }

    /// Answers every line of `input` before waiting for the next, and then writes the summary.
    /// It stops at a malformed line, and what was answered until then is still in [`Self::checkpoint`].
    pub fn serve(&mut self, input: impl Read, output: impl Write) -> Result<(), Error> {
        let mut input = BufReader::with_capacity(1 << 16, input);
        let mut output = BufWriter::with_capacity(1 << 16, output);
        let unwritable = |error| Error::writing("the answer", &error);
        let mut buffer = Vec::new();
        while let Some(line) = json::read_line(&mut input, self.lines + 1, &mut buffer)? {
            if let Some(step) = self.answer(line)? {
                writeln!(output, "{step}").map_err(unwritable)?;
            }
            if !input.buffer().contains(&b'\n') {
                output.flush().map_err(unwritable)?;
            }
        }
        let no_config =
            || Error::new("malformed", r#"the input ends before its first line, {"config": ...}"#).at(self.lines + 1);
        writeln!(output, "{}", self.summary().ok_or_else(no_config)?).and_then(|()| output.flush()).map_err(unwritable)
    }

    /// The line `{"summary": ...}`, once there is a config.
    pub fn summary(&self) -> Option<String> {
        let mut json = b"{\"summary\":{\"schema_version\":1".to_vec();
        self.ledger.as_ref()?.write_state(&mut json);
        json.push(b'}');
        Some(into_text(json))
    }

    /// The checkpoint of the commands accepted so far, once there is a config.
    pub fn checkpoint(&self) -> Option<String> {
        let mut json = Vec::new();
        self.ledger.as_ref()?.write_checkpoint(&mut json);
        Some(into_text(json))
    }

    /// Whether every step so far was accepted or a duplicate.
    pub fn is_clean(&self) -> bool {
        self.ledger.as_ref().is_none_or(|ledger| ledger.is_clean)
    }
}
