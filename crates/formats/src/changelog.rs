//! Checks a changelog by folding it, as a consumer would.

use std::io::{BufRead, BufReader, Read};

use retide_core::{Delta, Key, Outcome, Phase, Row, RowId, Time, Value, View, Zone};

use crate::Error;
use crate::json::{self, Flaw, Kind, Node};
use crate::read::{Cell, TimeFormat, TimeReader};
use crate::text::write_json_array;
use crate::write::TimeFormatter;

/// Appends deltas as a JSON array. `fields` appends a row's object, all but its phase and closing brace.
pub(crate) fn write_deltas(deltas: &[Delta], out: &mut Vec<u8>, mut fields: impl FnMut(&Row, &mut Vec<u8>)) {
    write_json_array(deltas, out, |delta, out| {
        out.extend_from_slice(if delta.is_delete() { b"{\"kind\":\"delete\"" } else { b"{\"kind\":\"upsert\"" });
        for (side, row) in [(",\"before\":", &delta.before), (",\"after\":", &delta.after)] {
            let Some(row) = row else { continue };
            out.extend_from_slice(side.as_bytes());
            fields(row, out);
            write_phase(row, out);
        }
        out.push(b'}');
    });
}

pub(crate) fn write_phase(row: &Row, out: &mut Vec<u8>) {
    [",\"phase\":\"", row.phase.name(), "\"}"].iter().for_each(|piece| out.extend_from_slice(piece.as_bytes()));
}

/// What [`verify`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The first fault, with its line. `None` if the changelog is sound.
    pub fault: Option<Error>,
    /// The last version that was applied.
    pub version: u64,
    /// How many rows that left.
    pub rows: usize,
    /// How many of them are final.
    pub final_rows: usize,
}

/// The rows that a changelog starts from, if it starts later than version 1.
#[derive(Clone, Debug)]
pub struct Baseline {
    rows: Vec<Row>,
    version: Option<u64>,
    watermark: Option<Time>,
}

impl Baseline {
    /// Reads rows as the changelog spells them, one a line or in a list, or a report or summary of the
    /// protocol. A row without a phase is final. Errors start with their line.
    pub fn parse(json: impl AsRef<[u8]>) -> Result<Self, Error> {
        let (text, mut rows) = (json::utf8(json.as_ref(), 1)?, Rows::new());
        let mut baseline = Self { rows: Vec::new(), version: None, watermark: None };
        let mut add = |node: &Node<'_>| {
            let node = node.get("summary").unwrap_or(node);
            let list = node.get("rows").filter(|_| node.get("start").is_none());
            if list.is_some() {
                baseline.version = node.get("version").map(|version| version.at_least(0)).transpose()?;
                baseline.watermark = node.get("watermark").map_or(Ok(None), |watermark| rows.watermark(watermark))?;
            }
            let listed = list.unwrap_or(node).list().unwrap_or(std::slice::from_ref(node));
            listed.iter().try_for_each(|row| rows.row(row, Some(Phase::Final)).map(|row| baseline.rows.push(row)))
        };
        let mut lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
        match lines.clone().next() {
            Some((first, _)) if json::decode(first, 1, |_| Ok(())).is_err() => json::decode(text, 1, add)?,
            _ => lines.try_for_each(|(line, number)| json::decode(line, number, &mut add))?,
        }
        Ok(baseline)
    }
}

/// Folds a changelog from `retide window --emit changes` or `triggered`, or from `retide stream`.
///
/// A fault in it is part of the [`Verdict`]. An error means that a line cannot be read, and starts with that line.
///
/// ```
/// let changelog = br#"{"version":2,"watermark":null,"deltas":[]}"#;
/// let verdict = retide_formats::changelog::verify(&changelog[..], None)?;
/// assert_eq!(verdict.fault.unwrap().code(), "version-gap");
/// # Ok::<(), retide_formats::Error>(())
/// ```
pub fn verify(changelog: impl Read, baseline: Option<Baseline>) -> Result<Verdict, Error> {
    let (mut input, mut rows) = (BufReader::with_capacity(1 << 16, changelog), Rows::new());
    let mut view = View::new();
    let fault = fold(&mut input, baseline, &mut rows, &mut view)?;
    let final_rows = view.rows().filter(|row| row.phase == Phase::Final).count();
    Ok(Verdict { fault, version: view.version(), rows: view.rows().len(), final_rows })
}

fn fold(
    input: &mut impl BufRead,
    mut baseline: Option<Baseline>,
    rows: &mut Rows,
    view: &mut View,
) -> Result<Option<Error>, Error> {
    let mut buffer = Vec::new();
    for number in 1.. {
        let outcome = match json::read_line(input, number, &mut buffer)? {
            None => break,
            Some("") => continue,
            Some(line) => json::decode(line, number, |node| rows.outcome(node))?,
        };
        let Some((outcome, kinds_agree)) = outcome else { continue };
        if let Some(Baseline { rows, version, watermark }) = baseline.take() {
            *view = View::from_rows(rows, version.unwrap_or(outcome.version - 1), watermark)?;
        }
        let fault = if kinds_agree {
            view.apply(&outcome).err().map(|error| rows.reword(&error))
        } else {
            Some(Error::new("malformed-delta", "a delete must have only a before, and an upsert an after"))
        };
        if let Some(fault) = fault {
            return Ok(Some(fault.at(number)));
        }
    }
    Ok(None)
}

/// Reads rows without being told their columns.
struct Rows {
    times: TimeReader,
    has_timestamps: bool,
}

impl Rows {
    fn new() -> Self {
        Self { times: TimeReader::new(Zone::utc()), has_timestamps: false }
    }

    /// Reads a line's outcome, and says whether each delta's `kind` agrees with its `before` and `after`.
    /// `None` for a line that changes nothing.
    fn outcome(&mut self, line: &Node<'_>) -> Result<Option<(Outcome, bool)>, Flaw> {
        let status = line.get("status").map(Node::text).transpose()?;
        if line.get("summary").is_some() || matches!(status, Some("duplicate" | "conflict" | "rejected")) {
            return Ok(None);
        } else if line.get("deltas").is_none() {
            return Err(line.flaw("this is no line of a changelog; write one with --emit changes, or retide stream"));
        }
        let mut outcome =
            Outcome::new(line.field("version")?.at_least(1)?, self.watermark(line.field("watermark")?)?, Vec::new());
        let mut kinds_agree = true;
        for delta in line.field("deltas")?.list()? {
            let mut side = |name| delta.get(name).map(|row| self.row(row, None)).transpose();
            let sides = Delta { before: side("before")?, after: side("after")? };
            kinds_agree &= delta.field("kind")?.text()? == if sides.is_delete() { "delete" } else { "upsert" };
            outcome.deltas.push(sides);
        }
        Ok(Some((outcome, kinds_agree)))
    }

    fn watermark(&mut self, node: &Node<'_>) -> Result<Option<Time>, Flaw> {
        match &node.kind {
            Kind::Null => Ok(None),
            Kind::Text(text) if text == "end" => Ok(Some(Time::MAX)),
            _ => self.time(node).map(Some),
        }
    }

    fn time(&mut self, node: &Node<'_>) -> Result<Time, Flaw> {
        let Kind::Text(text) = &node.kind else { return node.integer() };
        self.has_timestamps = true;
        self.times.read(&Cell::Text(text), &mut Some(TimeFormat::Iso)).map_err(|_| node.expected("an RFC 3339 time"))
    }

    fn row(&mut self, node: &Node<'_>, default_phase: Option<Phase>) -> Result<Row, Flaw> {
        let phase = match default_phase.filter(|_| node.get("phase").is_none()) {
            Some(phase) => phase,
            None => {
                let phase = node.field("phase")?;
                let known = [Phase::Open, Phase::Closing, Phase::Final];
                let name = phase.text()?;
                known
                    .into_iter()
                    .find(|known| known.name() == name)
                    .ok_or_else(|| phase.expected("open, closing or final"))?
            }
        };
        // The key's fields come before `start` and `end`. If a tool has reordered them, they are the
        // strings that no aggregate could be called.
        let fields = node.fields()?;
        let in_order = fields.windows(2).position(|pair| pair[0].0 == "start" && pair[1].0 == "end");
        let could_be_key = |name: &str| name != "sum" && !name.starts_with("first_") && !name.starts_with("last_");
        let mut sorted: Vec<_> =
            fields.iter().enumerate().filter(|(_, (name, _))| !matches!(&**name, "start" | "end" | "phase")).collect();
        sorted.sort_by_key(|(_, (name, _))| name);
        let (mut key, mut rest) = (Vec::new(), String::new());
        for (at, (name, value)) in sorted {
            match &value.kind {
                Kind::Text(part) if in_order.map_or_else(|| could_be_key(name), |start| at < start) => key.push(part),
                _ => {
                    rest.extend([name, "\0"]);
                    value.canonical(&mut rest);
                }
            }
        }
        let id = RowId {
            key: Key::tuple(key),
            start: self.time(node.field("start")?)?,
            end: self.time(node.field("end")?)?,
        };
        Ok(Row::new(id, phase, [Value::from(rest)]))
    }

    /// The view's error, with a row's bounds as timestamps if the changelog has them so.
    fn reword(&self, error: &retide_core::Error) -> Error {
        let Some(row) = error.row().filter(|_| self.has_timestamps) else { return error.clone().into() };
        let [start, end] = [row.start, row.end].map(|time| TimeFormatter::timestamps(Zone::utc()).format(time));
        Error::new(
            error.code(),
            error.to_string().replace(&row.to_string(), &format!("{:?} [{start}, {end})", row.key)),
        )
    }
}
