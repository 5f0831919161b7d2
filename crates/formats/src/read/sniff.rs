//! Works out an input's format from its first lines, and finds the header of a CSV.
//!
//! It reads no further than the line that decides, so that a live pipe starts at once.

use std::io;

use super::chunker::{Chunker, Framing, replace_cr};
use super::csv::{self, Csv, Frame};
use super::debezium::{self, Debezium};
use super::json_frame::Framer;
use super::json_full::{Paths, field_names};
use super::legacy::Encoding;
use super::{Body, Dialect, Format, MAX_RECORD_BYTES, Wanted, access_log, count_lines};
use crate::Error;
use crate::text::{loosely, missing_field, quoted};

/// How many lines, blank ones aside, may come before a header.
const MAX_TITLE_LINES: usize = 30;
const SEPARATORS: [u8; 4] = [b',', b'\t', b';', b'|'];

pub(super) struct Sniffed {
    pub format: Format,
    pub dialect: Dialect,
    pub fields: Vec<String>,
    pub lines_skipped: u64,
}

pub(super) struct Sniffer<'a> {
    pub chunker: &'a mut Chunker,
    pub name: &'a str,
    pub wanted: &'a Wanted,
    pub separator: Option<u8>,
}

/// A line read as a header.
struct Header {
    separator: u8,
    names: Vec<String>,
    padded: bool,
    end: usize,
}

/// The column of each wanted field: the one of that exact name, else the only one that differs just in case and spacing.
pub(super) fn find_columns(wanted: &Wanted, names: &[String]) -> Result<Vec<Option<usize>>, Error> {
    let find = |(slot, name): (usize, &String)| {
        let matching =
            |same: &dyn Fn(&str) -> bool| (0..names.len()).filter(|&at| same(&names[at])).collect::<Vec<_>>();
        let (exact, loose) = (matching(&|other| other == name), loosely(name));
        match if exact.is_empty() { matching(&|other| loosely(other) == loose) } else { exact }[..] {
            [only] => Ok(Some(only)),
            // A survey of all columns has no time field, and takes what it finds.
            [first, ..] if wanted.time.is_none() => Ok(Some(first)),
            [] if wanted.op == Some(slot) => Ok(None),
            [] => Err(Error::new("missing-field", missing_field(name, names))),
            [first, second, ..] => Err(Error::new(
                "ambiguous",
                format!("columns {} and {} are both named {}; rename one", first + 1, second + 1, quoted(name)),
            )),
        }
    };
    wanted.names.iter().enumerate().map(find).collect()
}

impl Sniffer<'_> {
    /// `None` for an input with nothing in it.
    pub fn sniff(&mut self, given: Option<Format>) -> Result<Option<Sniffed>, Error> {
        let name = self.name;
        let unreadable = |error| Error::reading(name, error);
        let extension = name.trim_end_matches(".gz").trim_end_matches(".zst").rsplit('.').next().unwrap_or_default();
        let (mut start, mut candidates) = (0, Vec::new());
        while candidates.len() < MAX_TITLE_LINES && start <= MAX_RECORD_BYTES {
            let Some(end) = self.line_end(start, given).map_err(unreadable)? else { break };
            let line = String::from_utf8_lossy(&self.chunker.carry[start..end]).trim().to_owned();
            // A stream of change events may begin with a tombstone.
            if !line.is_empty() && line != "null" {
                match given.or_else(|| guess(&line, extension)) {
                    Some(Format::AccessLog) => return self.access_log().map(Some),
                    Some(Format::Csv) | None => candidates.push(self.header(start, end).map_err(unreadable)?),
                    Some(format) => return self.json(format, given.is_some(), &line).map(Some),
                }
                if let Some(header) = candidates.pop_if(|header| self.names_all(&header.names)) {
                    return self.csv(header).map(Some);
                }
            }
            start = end;
        }
        if let Some(at) = candidates.iter().rposition(|header| self.names_the_time(&header.names)) {
            return self.csv(candidates.swap_remove(at)).map(Some);
        }
        // A title has fewer fields than the header, and rows have no more.
        let named = |header: &Header| header.names.iter().filter(|name| !name.is_empty()).count();
        let most = candidates.iter().map(named).max().unwrap_or(0);
        match candidates.into_iter().find(|header| named(header) + 1 >= most && named(header) * 2 > most) {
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

    fn names_the_time(&self, names: &[String]) -> bool {
        let time = self.wanted.time.map(|slot| loosely(&self.wanted.names[slot]));
        names.iter().any(|name| Some(loosely(name)) == time)
    }

    /// A line above the header may name the time too, as in `Date,2026-01-05`.
    fn names_all(&self, names: &[String]) -> bool {
        self.names_the_time(names)
            && !find_columns(self.wanted, names).is_err_and(|error| error.code() == "missing-field")
    }

    /// The line at `start` as a header, with the separator that finds the most wanted fields, and then the most fields.
    fn header(&mut self, start: usize, line_end: usize) -> io::Result<Header> {
        let wanted: Vec<String> = self.wanted.names.iter().map(|name| loosely(name)).collect();
        let mut best: Option<((usize, usize), Header)> = None;
        for separator in self.separator.map_or(SEPARATORS.to_vec(), |given| vec![given]) {
            let end = loop {
                match csv::frame(&self.chunker.carry[start..], separator, self.chunker.ended) {
                    Frame::Whole(len) => break start + len,
                    Frame::Partial if self.chunker.carry.len() - start < 1 << 16 => self.chunker.fill()?,
                    _ => break line_end,
                }
            };
            let bytes = &self.chunker.carry[start..end.min(start + (1 << 20))];
            let decoded = Encoding::Ascii.decode(bytes).map(|(decoded, _)| decoded);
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

    fn csv(&mut self, header: Header) -> Result<Sniffed, Error> {
        let Header { separator, names, padded, end } = header;
        let columns = find_columns(self.wanted, &names).map_err(|error| error.at(self.name))?;
        let lines_skipped = count_lines(&self.chunker.carry[..end]).into();
        self.chunker.encoding = Encoding::Ascii;
        self.chunker.encoding.decode(&self.chunker.carry[..end]);
        self.chunker.carry.drain(..end);
        self.chunker.framing = Framing::Csv(separator);
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let dialect = Dialect::Csv(Csv { separator, named, header: names.clone(), columns, padded });
        Ok(Sniffed { format: Format::Csv, dialect, fields: names, lines_skipped })
    }

    fn access_log(&mut self) -> Result<Sniffed, Error> {
        let fields = access_log::FIELDS.map(String::from).to_vec();
        let columns = find_columns(self.wanted, &fields).map_err(|error| error.at(self.name))?;
        self.chunker.encoding = Encoding::Ascii;
        Ok(Sniffed { format: Format::AccessLog, dialect: Dialect::AccessLog(columns), fields, lines_skipped: 0 })
    }

    fn json(&mut self, format: Format, is_given: bool, line: &str) -> Result<Sniffed, Error> {
        let mut fields = Vec::new();
        if format == Format::Json || (format == Format::Debezium && guess(line, "") == Some(Format::Json)) {
            self.chunker.framing = Framing::Elements(Framer::default());
            let mut framer = Framer::default();
            let mut cut = 0;
            while fields.is_empty() && self.chunker.carry.len() <= MAX_RECORD_BYTES {
                let rest = &self.chunker.carry[cut..];
                let (len, Body::Elements(elements)) = framer.cut(rest, false) else { break };
                elements.iter().take(1).for_each(|first| field_names(&rest[first.clone()], &mut fields));
                if self.chunker.ended || !elements.is_empty() {
                    break;
                }
                cut += len;
                self.chunker.fill().map_err(|error| Error::reading(self.name, error))?;
            }
        } else {
            field_names(line.as_bytes(), &mut fields);
        }
        let is_tombstone = fields == ["schema", "payload"];
        if format != Format::Debezium && (is_given || !(debezium::is_envelope(&fields) || is_tombstone)) {
            return Ok(Sniffed {
                format,
                dialect: Dialect::Json(Paths::new(self.wanted.names.clone())),
                fields,
                lines_skipped: 0,
            });
        }
        if self.wanted.time.is_some() && self.wanted.id.is_none() {
            let message = "Debezium's changes need --id with the table's primary key, to apply updates and deletes";
            return Err(Error::new("usage", message).at(self.name));
        }
        debezium::refuse_binary_decimals(line, self.wanted).map_err(|error| error.at(self.name))?;
        let (dialect, fields) = (Dialect::Debezium(Debezium::new(self.wanted)), debezium::column_names(&fields));
        Ok(Sniffed { format: Format::Debezium, dialect, fields, lines_skipped: 0 })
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
