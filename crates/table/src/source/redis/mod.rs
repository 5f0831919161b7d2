//! A Redis stream that others write, as a source.
//!
//! Its position is the list of the ranges of entries that the table has had. So no entry is taken twice, however the
//! ranges that `--since` and `--until` ask for overlap.

mod lines;
mod losses;

use lines::lines;
use losses::Break;
use retide_formats::internal::{Data, Format};
use retide_pipeline::InputFormat;
use retide_pipeline::internal::RecordReader;
use retide_store::internal::{Stream, StreamEntry, StreamId, StreamInfo, without_secrets};
use xxhash_rust::xxh3::xxh3_128;

use super::{CatchingUpToken, Context, Identity, Next, POLL, ReadBatch, Source};
use crate::commit::Metadata;
use crate::format::v1::StreamRange;
use crate::format::v2::positions::{self, KeptFormats, StreamDetails};
use crate::writer::{GroupEncoder, RecordSlice, Submission};
use crate::{InputOptions, Notice, Reject, Result, busy};

/// A page, which is one commit, ends once it has this many entries or bytes.
const PAGE_ENTRIES: usize = 10_000;
const PAGE_BYTES: usize = 16 << 20;
/// How many of a page's first entries are looked at to detect Debezium.
const SAMPLE_ENTRIES: usize = 16;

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
    details: StreamDetails,
    /// It is less than [`PAGE_ENTRIES`] once a page has been in too many sliding windows.
    page_entries: usize,
    catching_up: Option<CatchingUpToken>,
}

fn pair(StreamId(milliseconds, sequence): StreamId) -> (u64, u64) {
    (milliseconds, sequence)
}

fn id((milliseconds, sequence): (u64, u64)) -> StreamId {
    StreamId(milliseconds, sequence)
}

/// Whether entries are Debezium's change events, by the same signs as in a file.
fn are_change_events(context: &Context<'_>, entries: &[StreamEntry]) -> Result<bool> {
    let sample = lines(&entries[..entries.len().min(SAMPLE_ENTRIES)], true);
    let plan = context.table.0.compiled.plan_for_entries(&context.options)?;
    Ok(match RecordReader::new(plan, Data::Bytes("entries.ndjson".into(), sample.into())).next_chunk() {
        Ok(chunk) => chunk.is_some_and(|chunk| chunk.raw.input.format == Format::Debezium),
        // Only change events can be refused as a whole, as they are without `--id`. Reading the page reports why.
        Err(_) => true,
    })
}

impl RedisSource {
    pub fn new(context: &Context<'_>, url: &str, since: Option<u64>, until: u64) -> Result<Self> {
        let stream = Stream::open(url)?;
        let server = without_secrets(url);
        let name = format!("{}/?stream={}", server.trim_end_matches("/0").trim_end_matches('/'), stream.key());
        Ok(Self {
            stream,
            name,
            since,
            until,
            ranges: Vec::new(),
            current: 0,
            details: StreamDetails::default(),
            page_entries: PAGE_ENTRIES,
            catching_up: Some(context.catching_up.token()),
        })
    }

    /// Finds or adds the range that reading extends.
    fn choose_range(&mut self) {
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
    }

    fn parse(&mut self, context: &Context<'_>, entries: &[StreamEntry]) -> Result<Submission> {
        let is_debezium = match context.options.input_format.or(context.table.job().input_format) {
            Some(format) => format == InputFormat::Debezium,
            None => self.details.is_debezium || are_change_events(context, entries)?,
        };
        let format = if is_debezium { InputFormat::Debezium } else { InputFormat::Ndjson };
        let options = InputOptions { input_format: Some(format), ..context.options.clone() };
        let plan = context.table.0.compiled.plan_for_entries(&options)?;
        let formats = self.details.formats.under(&plan.formats);
        let data = Data::Bytes(self.name.clone(), lines(entries, is_debezium).into());
        let mut reader = RecordReader::new(plan, data).with_formats(formats);
        let encoder = GroupEncoder::new(&context.table, &options);
        let mut submission = Submission::default();
        while let Some(chunk) = reader.next_chunk()? {
            let own_entries = entries.iter().skip(chunk.lines_before as usize).take(chunk.parsed.lines as usize);
            let ids: Vec<_> = own_entries.map(|(id, _)| *id).collect();
            let name = self.name.clone();
            let name_line = move |line: usize| Some(format!("{name} {}", ids.get(line)?));
            let slice = RecordSlice { name_line: Some(Box::new(name_line)), ..RecordSlice::new(chunk) };
            submission.slices.push(encoder.encode(slice));
        }
        submission.has_room_for_windows(&context.table)?;
        self.details.is_debezium = is_debezium;
        self.details.formats = KeptFormats::of(reader.formats());
        Ok(submission)
    }

    /// A commit that moves the position, and reports the `loss` if there is one.
    fn batch(&self, mut submission: Submission, loss: Option<String>, has_backlog: bool) -> Next {
        submission.lost.extend(loss.map(|message| Reject::lost(self.name.clone(), "trimmed", message)));
        let position = positions::encode(&self.ranges, &self.details);
        Next::Batch(Box::new(ReadBatch { submission, position, has_backlog, progress: None }))
    }

    /// Reports, once, that a stream that has been read is gone. Its ranges are kept, since it may yet be restored.
    fn report_missing(&mut self) -> Option<Next> {
        let newest = self.ranges.iter().rfind(|range| range.after != range.through)?;
        if std::mem::replace(&mut self.details.is_missing, true) {
            return None;
        }
        let loss = format!("the stream was deleted, so any entries that it had after {} are lost", id(newest.through));
        Some(self.batch(Submission::default(), Some(loss), false))
    }

    /// Reports a stream that is not the one that was read, and fits the ranges to it.
    fn report_break(&mut self, info: &StreamInfo) -> Option<Next> {
        let found = self.details.find_break(&self.ranges, info)?;
        let end = id(self.ranges.iter().rfind(|range| range.after != range.through)?.through);
        let loss = match found {
            Break::Recreated => {
                self.ranges.clear();
                self.details.origin = None;
                let loss = format!("the stream was made anew, so any entries that it had after {end} are lost");
                Some(loss).filter(|_| !self.details.is_missing)
            }
            Break::RolledBack => {
                let last = pair(info.last);
                self.ranges.retain(|range| range.after < last);
                for range in &mut self.ranges {
                    range.through = range.through.min(last);
                    range.ordinal = None;
                }
                Some(format!(
                    "the stream was rolled back or made anew, so any entries that it had after {end} are lost; those \
                     that it has through {} are taken to have been read",
                    end.min(info.last)
                ))
            }
        };
        self.choose_range();
        self.details.observe(info);
        Some(self.batch(Submission::default(), loss, false))
    }

    async fn at_end(&mut self, context: &Context<'_>, last: Option<StreamId>) -> Next {
        let is_first_time = self.catching_up.take().is_some();
        if is_first_time && last.is_none() {
            context.notify(Notice::Warning(&format!("there is no stream {}", self.name)));
        }
        if !context.follows || last.is_some_and(|last| last.0 > self.until) {
            return Next::End;
        }
        tokio::time::sleep(POLL).await;
        Next::Idle
    }
}

impl Source for RedisSource {
    async fn identify(&mut self, _: &Context<'_>) -> Result<Identity> {
        let key = xxh3_128(format!("redis\0{}", self.name).as_bytes()).to_le_bytes();
        Ok(Identity { keys: vec![key], ..Identity::default() })
    }

    fn seek(&mut self, context: &Context<'_>, position: Option<&Metadata>) -> Result<KeptFormats> {
        let (ranges, details) = context.table.decode_metadata(position)?;
        self.ranges = ranges;
        self.details = details.unwrap_or_default();
        self.choose_range();
        Ok(self.details.formats.clone())
    }

    async fn next(&mut self, context: &Context<'_>) -> Result<Next> {
        // The stream is looked at first, and only entries that it had by then are read. Its counts then hold for the
        // page, although the two are not read at one instant.
        let Some(info) = self.stream.info().await? else {
            return Ok(match self.report_missing() {
                Some(report) => report,
                None => self.at_end(context, None).await,
            });
        };
        if let Some(report) = self.report_break(&info) {
            return Ok(report);
        }
        self.details.observe(&info);

        let range = self.ranges[self.current];
        let counts = info.added_and_removed.zip(range.ordinal);
        context.health.set_lag(counts.map(|((added, _), read)| added.saturating_sub(read)));
        let next_range = self.ranges.get(self.current + 1).copied();
        if let Some(next) = next_range.filter(|next| next.after <= range.through) {
            self.ranges.remove(self.current + 1);
            self.ranges[self.current] = StreamRange { after: range.after, ..next };
            return Ok(Next::Pending);
        }
        let wanted = info.last.min(StreamId(self.until, u64::MAX));
        let goal = next_range.map_or(wanted, |next| wanted.min(id(next.after)));
        if goal <= id(range.through) {
            return Ok(self.at_end(context, Some(info.last)).await);
        }

        let page = self.stream.read(id(range.through), goal, self.page_entries, PAGE_BYTES).await?;
        let submission = match busy(true, || self.parse(context, &page.entries)) {
            Err(error) if error.code() == "too-large" && page.entries.len() > 1 => {
                self.page_entries = page.entries.len() / 2;
                return Ok(Next::Pending);
            }
            submission => submission?,
        };
        let through = page.entries.last().filter(|_| page.is_full).map_or(goal, |(last, _)| *last);
        let loss = losses::extend(&mut self.ranges[self.current], through, &page.entries, &info);
        if page.entries.is_empty() && loss.is_none() {
            return Ok(Next::Pending);
        }
        Ok(self.batch(submission, loss, page.is_full))
    }
}
