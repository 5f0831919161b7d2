//! A Redis stream that others write, as a source.
//!
//! Its position is the list of the ranges of entries that the table has had. So no entry is taken twice, however the
//! ranges that `--since` and `--until` ask for overlap.

use retide_formats::internal::{ColumnFormats, Data, MAX_RECORD_BYTES, write_json_string};
use retide_pipeline::InputFormat;
use retide_pipeline::internal::RecordReader;
use retide_store::internal::{Stream, StreamEntry, StreamId, StreamPage, without_secrets};
use xxhash_rust::xxh3::xxh3_128;

use super::{CatchingUpToken, Context, Identity, Next, POLL, ReadBatch, Source};
use crate::commit::Metadata;
use crate::format::envelope;
use crate::format::v1::StreamRange;
use crate::writer::{RecordSlice, RunEncoder, Submission};
use crate::{InputOptions, Notice, Reject, Result, busy};

/// How many entries are read at a time. Each page is one commit.
const PAGE: usize = 10_000;

pub(crate) struct RedisSource {
    stream: Stream,
    /// Its URL without secrets, which names it in the table and in messages.
    name: String,
    /// The first and the last millisecond to read.
    since: Option<u64>,
    until: u64,
    ranges: Vec<StreamRange>,
    /// The index of the range that reading extends.
    current: usize,
    /// The column formats that earlier pages decided.
    formats: Option<ColumnFormats>,
    catching_up: Option<CatchingUpToken>,
}

fn pair(StreamId(milliseconds, sequence): StreamId) -> (u64, u64) {
    (milliseconds, sequence)
}

fn end_of(range: &StreamRange) -> StreamId {
    StreamId(range.through.0, range.through.1)
}

fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    match str::from_utf8(bytes) {
        Ok(text) => write_json_string(text, out),
        Err(_) => {
            // Bytes that are not UTF-8 stay so, which gets the entry refused. Controls become spaces, to keep one line.
            out.push(b'"');
            out.extend(bytes.iter().map(|byte| (*byte).max(b' ')));
            out.push(b'"');
        }
    }
}

/// Appends an entry as a line of JSON: its fields as an object, or its only field's value if that is a JSON object.
fn write_line((_, fields): &StreamEntry, out: &mut Vec<u8>) {
    match &fields[..] {
        [(_, only)] if only.trim_ascii_start().starts_with(b"{") => {
            out.extend(only.iter().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte }));
        }
        _ => {
            for (nth, (name, value)) in fields.iter().enumerate() {
                out.push(if nth == 0 { b'{' } else { b',' });
                write_string(name, out);
                out.push(b':');
                write_string(value, out);
            }
            out.push(b'}');
        }
    }
    out.push(b'\n');
}

/// Says what was trimmed between the end of `range` and the first entry that is left, if anything was.
fn trimmed_after(range: &StreamRange, page: &StreamPage) -> Option<String> {
    let end = end_of(range);
    let is_end_gone = page.first.map_or(page.last > end, |first| first > end);
    let count = match (page.added_and_removed, range.ordinal) {
        (Some((_, removed)), ordinal) if removed <= ordinal.unwrap_or(0) => return None,
        (Some((_, removed)), Some(ordinal)) => format!("{} entries after {end} were", removed - ordinal),
        // Redis 6 does not count entries, so on a first read there is no sign of a loss.
        (None, _) if range.after == range.through => return None,
        _ => format!("entries after {end} may have been"),
    };
    is_end_gone.then(|| format!("{count} trimmed from the stream before they were read"))
}

/// The entries of a page that come before the `next` range, up to a limit on their size.
fn new_entries<'a>(page: &'a StreamPage, next: Option<&StreamRange>) -> &'a [StreamEntry] {
    let mut bytes = 0;
    for (index, (id, fields)) in page.entries.iter().enumerate() {
        if bytes >= MAX_RECORD_BYTES || next.is_some_and(|next| pair(*id) > next.after) {
            return &page.entries[..index];
        }
        bytes += fields.iter().map(|(name, value)| name.len() + value.len()).sum::<usize>();
    }
    &page.entries
}

/// Extends a range over `entries`, or over the whole stream if there are none because all were trimmed.
fn extend(range: &mut StreamRange, entries: &[StreamEntry], page: &StreamPage) {
    let last = entries.last().map_or(page.last, |(id, _)| *id);
    let starts_at_first_entry = page.first.is_none_or(|first| pair(first) > range.through);
    range.through = pair(last);
    range.ordinal = match page.added_and_removed {
        Some((added, _)) if last == page.last => Some(added),
        Some((_, removed)) if starts_at_first_entry => Some(removed + entries.len() as u64),
        _ => range.ordinal.map(|ordinal| ordinal + entries.len() as u64),
    };
}

impl RedisSource {
    pub fn new(context: &Context<'_>, url: &str, since: Option<u64>, until: u64) -> Result<Self> {
        let stream = Stream::open(url)?;
        let server = without_secrets(url);
        let name = format!("{}/?stream={}", server.trim_end_matches("/0").trim_end_matches('/'), stream.key());
        let catching_up = Some(context.catching_up.token());
        Ok(Self { stream, name, since, until, ranges: Vec::new(), current: 0, formats: None, catching_up })
    }

    fn parse(&mut self, context: &Context<'_>, entries: &[StreamEntry]) -> Result<Submission> {
        let mut lines = Vec::new();
        for entry in entries {
            write_line(entry, &mut lines);
        }
        let format = match context.options.input_format.or(context.table.job().input_format) {
            Some(InputFormat::Debezium) => InputFormat::Debezium,
            _ => InputFormat::Ndjson,
        };
        let options = InputOptions { input_format: Some(format), ..context.options.clone() };
        let plan = context.table.0.compiled.plan_for(&options)?;
        let mut reader = RecordReader::new(plan, Data::Bytes(self.name.clone(), lines.into()));
        if let Some(formats) = self.formats.take() {
            reader = reader.with_formats(formats);
        }
        let encoder = RunEncoder::new(&context.table, &options);
        let mut submission = Submission::default();
        while let Some(chunk) = reader.next_chunk()? {
            let own_entries = entries.iter().skip(chunk.lines_before as usize).take(chunk.parsed.lines as usize);
            let line_names = own_entries.map(|(id, _)| format!("{} {id}", self.name)).collect();
            submission.slices.push(encoder.encode(RecordSlice { line_names, ..RecordSlice::new(chunk) }));
        }
        submission.has_room_for_windows(&context.table)?;
        self.formats = Some(reader.formats().clone());
        Ok(submission)
    }

    async fn at_end(&mut self, context: &Context<'_>, page: &StreamPage) -> Next {
        let is_first_time = self.catching_up.take().is_some();
        if is_first_time && page.last == StreamId::default() {
            context.notify(Notice::Warning(&format!("there is no stream {}", self.name)));
        }
        if !context.follows || page.last.0 > self.until {
            return Next::End;
        }
        tokio::time::sleep(POLL).await;
        Next::Idle
    }
}

impl Source for RedisSource {
    fn identify(&mut self, _: &Context<'_>) -> Result<Option<Identity>> {
        let key = xxh3_128(format!("redis\0{}", self.name).as_bytes()).to_le_bytes();
        Ok(Some(Identity { keys: vec![key], fallback: None, is_new: false }))
    }

    fn seek(&mut self, context: &Context<'_>, position: Option<&Metadata>) -> Result<()> {
        self.ranges = context.decode_position(position)?;
        // Reading starts after this id.
        let start = match self.since {
            Some(0) => (0, 0),
            Some(since) => (since - 1, u64::MAX),
            None => self.ranges.last().map_or((0, 0), |last| last.through),
        };
        self.current = self.ranges.partition_point(|range| range.through < start);
        if self.ranges.get(self.current).is_none_or(|range| range.after > start) {
            let ordinal = (start == (0, 0)).then_some(0);
            self.ranges.insert(self.current, StreamRange { after: start, through: start, ordinal });
        }
        Ok(())
    }

    async fn next(&mut self, context: &Context<'_>) -> Result<Next> {
        let range = self.ranges[self.current];
        if range.through >= (self.until, u64::MAX) {
            return Ok(Next::End);
        }
        let page = self.stream.read(end_of(&range), self.until, PAGE).await?;
        let next_range = self.ranges.get(self.current + 1);
        let entries = new_entries(&page, next_range);
        let trimmed = trimmed_after(&range, &page);
        if entries.is_empty() {
            if next_range.is_some() && !page.entries.is_empty() {
                // The table has had the next entry already, so the two ranges become one.
                let next = self.ranges.remove(self.current + 1);
                self.ranges[self.current] = StreamRange { after: range.after, ..next };
                return Ok(Next::Pending);
            }
            let is_all_trimmed = trimmed.is_some() && page.first.is_none();
            if !is_all_trimmed {
                return Ok(self.at_end(context, &page).await);
            }
        }
        extend(&mut self.ranges[self.current], entries, &page);
        let mut submission = busy(true, || self.parse(context, entries))?;
        if let Some(message) = trimmed {
            let reject = Reject { input: self.name.clone(), reason: "trimmed".into(), message, ..Reject::default() };
            submission.lost.push(reject);
        }
        let position = envelope::encode(&self.ranges);
        Ok(Next::Batch(Box::new(ReadBatch {
            submission,
            position,
            has_backlog: entries.len() == PAGE,
            progress: None,
        })))
    }
}
