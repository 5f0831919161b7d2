//! Works out an input's format from its first lines, and finds the header of a CSV.
//!
//! It reads no further than the line that decides, so that a live pipe starts at once.

use std::io;

use super::chunker::{Chunker, Framing, replace_cr};
use super::csv::{self, Csv, Frame};
use super::debezium::{self, DELETED_FIELD, Debezium};
use super::header::{
    MAX_TITLE_LINES, count_inside, find_columns, likely_header, matching_header, names_all, names_the_time,
};
use super::json_frame::Framer;
use super::json_full::{Paths, field_names};
use super::json_list::likely_list;
use super::legacy::{Encoding, LEGACY_WARNING};
use super::{Body, Dialect, Format, MAX_RECORD_BYTES, ReadOptions, Wanted, access_log, count_lines};
use crate::Error;
use crate::text::{loosely, quoted};

const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];
/// After this many of Debezium's markers that have all of a job's fields, and no change, they are plain records.
const MAX_LEADING_MARKERS: usize = 30;

pub(super) struct Sniffed {
    pub format: Format,
    pub dialect: Dialect,
    pub fields: Vec<String>,
    pub lines_skipped: u64,
    pub warnings: Vec<String>,
    pub likely_records: Option<String>,
}

impl Sniffed {
    pub fn new(format: Format, dialect: Dialect, fields: Vec<String>) -> Self {
        Self { format, dialect, fields, lines_skipped: 0, warnings: Vec::new(), likely_records: None }
    }
}

pub(super) struct Sniffer<'a> {
    pub chunker: &'a mut Chunker,
    pub name: &'a str,
    pub wanted: &'a Wanted,
    pub options: &'a ReadOptions,
}

/// A line read as a header.
struct Header {
    separator: u8,
    names: Vec<String>,
    padded: bool,
    end: usize,
}

/// The first records of an input, for as long as they could be either Debezium's notices or plain records.
#[derive(Default)]
struct Undecided {
    last: Option<String>,
    /// How many of them are no heartbeats.
    markers: usize,
}

impl Undecided {
    /// Whether a later record than this must decide the format. To a job with no id, a notice is a plain record, which
    /// must not wait for another.
    fn takes(&mut self, record: &str, wanted: &Wanted) -> bool {
        if !record.contains("ts_ms") {
            return false;
        }
        let id = wanted.id.map(|slot| &wanted.names[slot]);
        let mut fields = Vec::new();
        field_names(record.as_bytes(), &mut fields);
        let is_heartbeat =
            debezium::is_heartbeat(&fields) && id.map_or(wanted.time.is_none(), |id| !fields.contains(id));
        let is_marker = id.is_some() && debezium::is_announcement(&fields) && debezium::has_all_wanted(&fields, wanted);
        self.markers += usize::from(is_marker);
        self.last = Some(record.into());
        is_heartbeat || (is_marker && self.markers < MAX_LEADING_MARKERS)
    }
}

impl Sniffer<'_> {
    /// `None` for an input with nothing in it.
    pub fn sniff(&mut self, given: Option<Format>) -> Result<Option<Sniffed>, Error> {
        let name = self.name;
        let unreadable = |error| Error::reading(name, error);
        let extension = name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit('.').next().unwrap_or_default();
        let (mut start, mut candidates) = (0, Vec::<Header>::new());
        let mut undecided = Undecided::default();
        let mut has_header = false;
        while candidates.len() < MAX_TITLE_LINES && start <= MAX_RECORD_BYTES {
            let Some(end) = self.line_end(start, given).map_err(unreadable)? else { break };
            let line = String::from_utf8_lossy(&self.chunker.carry[start..end]).trim().to_owned();
            // A stream of change events may begin with a tombstone.
            if !line.is_empty() && line != "null" {
                match if has_header { Some(Format::Csv) } else { given.or_else(|| guess(&line, extension)) } {
                    Some(Format::AccessLog) => return self.access_log().map(Some),
                    Some(Format::Csv) | None => candidates.push(self.header(start, end).map_err(unreadable)?),
                    Some(Format::Ndjson) if given.is_none() && undecided.takes(&line, self.wanted) => {}
                    Some(format) => return self.json(format, given.is_some(), &line).map(Some),
                }
                // A line that has just the start of a dotted name may be a title, until a row with JSON follows it.
                let header = candidates.last().filter(|header| names_all(self.wanted, &header.names));
                let is_exact = header.is_some_and(|header| count_inside(self.wanted, &header.names) == 0);
                if is_exact || (has_header && line.contains("{\"")) {
                    break;
                }
                has_header |= header.is_some();
            }
            start = end;
        }
        if let Some(at) = matching_header(self.wanted, candidates.iter().map(|header| &header.names[..])) {
            return self.csv(candidates.swap_remove(at)).map(Some);
        }
        if let Some(line) = undecided.last {
            let are_heartbeats = self.wanted.id.is_some() && undecided.markers == 0;
            let format = if are_heartbeats { Format::Debezium } else { Format::Ndjson };
            return self.json(format, true, &line).map(Some);
        }
        if let Some(at) = candidates.iter().rposition(|header| names_the_time(self.wanted, &header.names)) {
            return self.csv(candidates.swap_remove(at)).map(Some);
        }
        match likely_header(candidates.iter().map(|header| &header.names[..])).map(|at| candidates.swap_remove(at)) {
            Some(header) if header.names.iter().any(|name| name.contains('\0')) => {
                Err(Error::reading(name, "it is not text, or Parquet, or either of them in gzip or zstd"))
            }
            Some(header) if header.end >= MAX_RECORD_BYTES => {
                Err(Error::reading(name, "it has no header in its first 16 MiB; is a line break missing?"))
            }
            Some(header) => self.csv(header).map(Some),
            None if self.chunker.ended => Ok(None),
            None => self.json(Format::Ndjson, true, "").map(Some),
        }
    }

    /// The end of the line at `start`. JSON on one line can be any length, so its first bytes must do.
    fn line_end(&mut self, start: usize, given: Option<Format>) -> io::Result<Option<usize>> {
        loop {
            let rest = &mut self.chunker.carry[start..];
            let indent = rest.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
            let is_json = given != Some(Format::Csv) && matches!(rest.get(indent), Some(b'[' | b'{'));
            if is_json && rest[indent] == b'[' && rest[indent + 1..].trim_ascii_start().starts_with(b"{") {
                return Ok(memchr::memchr(b'{', rest).map(|at| start + at + 1));
            }
            if ends_in_lone_cr(rest) {
                self.chunker.lone_cr = true;
                replace_cr(rest);
            }
            let limit = if is_json { 1 << 20 } else { MAX_RECORD_BYTES };
            match memchr::memchr(b'\n', &rest[..rest.len().min(limit)]) {
                Some(at) => return Ok(Some(start + at + 1)),
                None if rest.len() >= limit => return Ok(Some(start + limit)),
                None if self.chunker.ended => return Ok((!rest.is_empty()).then_some(start + rest.len())),
                None => self.chunker.fill()?,
            }
        }
    }

    /// The line at `start` as a header, with the separator that finds the most wanted fields, and then the most fields.
    fn header(&mut self, start: usize, line_end: usize) -> io::Result<Header> {
        let wanted: Vec<String> = self.wanted.names.iter().map(|name| loosely(name)).collect();
        let mut best: Option<((usize, usize), Header)> = None;
        for separator in self.options.separator.map_or(SEPARATORS.to_vec(), |given| vec![given]) {
            let end = loop {
                match csv::frame(&self.chunker.carry[start..], separator, self.chunker.ended) {
                    Frame::Whole(len) => break start + len,
                    Frame::Partial if self.chunker.carry.len() - start < 1 << 16 => self.chunker.fill()?,
                    _ => break line_end,
                }
            };
            let bytes = &self.chunker.carry[start..end.min(start + (1 << 20))];
            let decoded = self.first_encoding().decode(bytes).map(|(decoded, _)| decoded);
            let text = String::from_utf8_lossy(decoded.as_deref().unwrap_or(bytes));
            let names: Vec<String> = csv::split(text.trim_start_matches('\u{feff}'), separator, true)
                .map(|name| name.trim().into())
                .collect();
            let padded = csv::split(&text, separator, false).ne(csv::split(&text, separator, true));
            let loose: Vec<String> = names.iter().map(|name| loosely(name)).collect();
            let score = (wanted.iter().filter(|name| loose.contains(name)).count(), names.len());
            if best.as_ref().is_none_or(|(held, _)| score > *held) {
                best = Some((score, Header { separator, names, padded, end }));
            }
        }
        best.map(|(_, header)| header).ok_or_else(|| io::Error::other("no separator to try"))
    }

    /// What is known of the encoding of CSV or a log before any of it is read.
    fn first_encoding(&self) -> Encoding {
        if self.options.encoding.is_some() { self.chunker.encoding } else { Encoding::Ascii }
    }

    fn csv(&mut self, header: Header) -> Result<Sniffed, Error> {
        let Header { separator, names, padded, end } = header;
        let is_legacy = self.options.encoding.is_none() && str::from_utf8(&self.chunker.carry[..end]).is_err();
        let csv = Csv::new(self.wanted, &names, separator, padded).map_err(|error| {
            if is_legacy {
                Error::new(error.code(), format!("{error} ({LEGACY_WARNING})")).at(self.name)
            } else {
                error.at(self.name)
            }
        })?;
        let lines_skipped = count_lines(&self.chunker.carry[..end]).into();
        self.chunker.encoding = self.first_encoding();
        let legacy = self.chunker.encoding.decode(&self.chunker.carry[..end]);
        let warnings = legacy.iter().map(|(_, line)| format!("{}:{}: {LEGACY_WARNING}", self.name, line + 1)).collect();
        self.chunker.carry.drain(..end);
        self.chunker.framing = Framing::Csv(separator);
        let dialect = Dialect::Csv(csv);
        Ok(Sniffed { lines_skipped, warnings, ..Sniffed::new(Format::Csv, dialect, names) })
    }

    fn access_log(&mut self) -> Result<Sniffed, Error> {
        let fields = access_log::FIELDS.map(String::from).to_vec();
        let columns = find_columns(self.wanted, &fields).map_err(|error| error.at(self.name))?;
        self.chunker.encoding = self.first_encoding();
        Ok(Sniffed::new(Format::AccessLog, Dialect::AccessLog(columns), fields))
    }

    fn json(&mut self, mut format: Format, is_given: bool, line: &str) -> Result<Sniffed, Error> {
        let records = self.options.records.as_deref();
        if records.is_some() && format == Format::Ndjson {
            format = Format::Json;
        }
        let mut fields = Vec::new();
        let spans_lines = records.is_some() || guess(line, "") == Some(Format::Json);
        if format == Format::Json || (format == Format::Debezium && spans_lines) {
            self.chunker.framing = Framing::Elements(Framer::new(records));
            fields = self.fields_of_first_element()?;
        } else {
            field_names(line.as_bytes(), &mut fields);
        }
        if format != Format::Debezium && (is_given || !debezium::is_change_stream(&fields, self.wanted)) {
            return Ok(self.plain_json(format, fields));
        }
        if self.wanted.time.is_some() && self.wanted.id.is_none() {
            return Err(debezium::needs_id().at(self.name));
        }
        if debezium::is_notice(line.as_bytes()) {
            fields.clear();
        }
        // Tables have positions in flattened records that were read as plain JSON, where every line counts.
        let counts_tombstones = format != Format::Debezium && debezium::is_flattened_with_schema(&fields);
        let dialect = Dialect::Debezium(Box::new(Debezium::new(self.wanted, counts_tombstones)));
        Ok(Sniffed::new(Format::Debezium, dialect, debezium::column_names(&fields)))
    }

    /// The fields of the first record in a list, or in JSON that spans lines.
    fn fields_of_first_element(&mut self) -> Result<Vec<String>, Error> {
        let mut framer = Framer::new(self.options.records.as_deref());
        let mut fields = Vec::new();
        let mut undecided = Undecided::default();
        let mut cut = 0;
        while self.chunker.carry.len() <= MAX_RECORD_BYTES {
            let rest = &self.chunker.carry[cut..];
            let (len, Body::Elements(elements)) = framer.cut(rest, false) else { break };
            for element in elements {
                if element.is_empty() {
                    return Err(self.no_list(cut + element.start));
                }
                let record = &rest[element];
                fields.clear();
                field_names(record, &mut fields);
                if !undecided.takes(&String::from_utf8_lossy(record), self.wanted) {
                    return Ok(fields);
                }
            }
            if self.chunker.ended {
                break;
            }
            cut += len;
            self.chunker.fill().map_err(|error| Error::reading(self.name, error))?;
        }
        Ok(fields)
    }

    /// The error for a first document that ends at the byte `at` with no list, or for text there that is not JSON.
    fn no_list(&self, at: usize) -> Error {
        if self.chunker.carry[at] != b'}' {
            let line = count_lines(&self.chunker.carry[..at]) + 1;
            return Error::new("malformed", "this line is not JSON; remove it").at(format!("{}:{line}", self.name));
        }
        let path = quoted(self.options.records.as_deref().unwrap_or_default());
        let remedy = match likely_list(&self.chunker.carry, None) {
            Some(likely) => format!("did you mean {}?", quoted(&likely)),
            None => "give the dotted path of the list that holds the records, or leave the flag out".into(),
        };
        Error::new("missing-field", format!("--records {path} leads to no list; {remedy}")).at(self.name)
    }

    fn plain_json(&self, format: Format, fields: Vec<String>) -> Sniffed {
        let time = self.wanted.time.map(|slot| &self.wanted.names[slot]);
        let may_be_nan =
            if time.is_some() { self.wanted.numbers.clone() } else { (0..self.wanted.names.len()).collect() };
        let dialect = Dialect::Json(Paths::new(self.wanted.names.clone()).with_nan_in(may_be_nan));
        let mut sniffed = Sniffed::new(format, dialect, fields);
        if self.options.records.is_none() && time.is_none_or(|time| !sniffed.fields.contains(time)) {
            sniffed.likely_records = likely_list(&self.chunker.carry, time.map(String::as_str));
        }
        if let Some(path) = &sniffed.likely_records {
            let cause = format!("its records seem to be in the list {}; pass that as --records", quoted(path));
            sniffed.warnings.push(format!("{}: {cause}", self.name));
        }
        if self.options.format.is_none() && self.wanted.id.is_some() && debezium::is_announcement(&sniffed.fields) {
            let cause = "these messages of Debezium have all the fields that are named, so they count as records; \
                pass --input-format debezium to skip them";
            sniffed.warnings.push(format!("{}: {cause}", self.name));
        }
        let is_flag = |field: &String| field.trim_start_matches("payload.") == DELETED_FIELD;
        if let Some(flag) = sniffed.fields.iter().find(|field| is_flag(field))
            && time.is_some()
            && self.wanted.op.is_none()
            && !self.wanted.names.contains(flag)
        {
            let cause =
                format!("records whose {} is true will count like any other; pass --id, and --op {flag}", quoted(flag));
            sniffed.warnings.push(format!("{}: {cause}", self.name));
        }
        sniffed
    }
}

/// Whether the first line of `text` ends in CRs that are outside quotes and have no LF after them.
fn ends_in_lone_cr(text: &[u8]) -> bool {
    let Some(end) = memchr::memchr2(b'\r', b'\n', text) else { return false };
    let is_quoted = || memchr::memchr_iter(b'"', &text[..end]).count() % 2 == 1;
    text[end..].iter().find(|byte| **byte != b'\r').is_some_and(|next| *next != b'\n') && !is_quoted()
}

/// The format that a line is a sure sign of.
fn guess(line: &str, extension: &str) -> Option<Format> {
    let second = line.get(1..).unwrap_or_default().trim_start().bytes().next();
    match (line.bytes().next(), second) {
        (Some(b'{'), _) if matches!(extension, "csv" | "tsv") && second != Some(b'"') => None,
        _ if matches!(extension, "ndjson" | "jsonl") && line.starts_with('{') && second.is_some() => {
            Some(Format::Ndjson)
        }
        (Some(b'['), None | Some(b'{' | b']')) | (Some(b'{'), None) => Some(Format::Json),
        (Some(b'{'), _) if extension == "json" && line.ends_with([',', '{', '[']) => Some(Format::Json),
        (Some(b'{'), _) => Some(Format::Ndjson),
        _ if matches!(extension, "ndjson" | "jsonl") && !line.contains([',', '\t', ';']) => Some(Format::Ndjson),
        _ => access_log::parse(line)
            .filter(|fields| !fields[0].contains([',', '\t', ';', '|']))
            .map(|_| Format::AccessLog),
    }
}
