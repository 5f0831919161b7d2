//! Reads the lines that messages were written as.

use std::collections::BTreeSet;
use std::sync::Arc;

use retide_core::Time;
use retide_formats::internal::{Data, Format};
use retide_pipeline::InputFormat;
use retide_pipeline::internal::{ParsedChunk, Plan, RecordReader, wall_clock};

use crate::format::v2::kafka::TopicPosition;
use crate::format::v2::positions::KeptFormats;
use crate::source::Context;
use crate::writer::{GroupEncoder, RecordSlice};
use crate::{Error, InputOptions, Result, Table};

/// No more kinds of warning than this are given.
const MAX_WARNINGS: usize = 20;

/// Where a line came from.
#[derive(Clone, Copy)]
pub(super) struct Address {
    pub partition: usize,
    pub offset: i64,
}

impl Address {
    pub fn in_topic(self, url: &str) -> String {
        format!("{url} partition {} offset {}", self.partition, self.offset)
    }
}

pub(super) struct Parser {
    table: Table,
    url: Arc<str>,
    /// The ingest's options, with the format that is being read.
    options: InputOptions,
    plan: Arc<Plan>,
    pub encoder: Arc<GroupEncoder>,
    /// `None` until a flag or a message has decided it.
    pub is_debezium: Option<bool>,
    pub formats: KeptFormats,
    /// The warnings that have been given, without their places.
    warned: BTreeSet<String>,
    /// Those that have yet to be passed on.
    pub warnings: Vec<String>,
}

fn with_format(options: &InputOptions, is_debezium: Option<bool>) -> InputOptions {
    let format = if is_debezium == Some(true) { InputFormat::Debezium } else { InputFormat::Ndjson };
    InputOptions { input_format: Some(format), ..options.clone() }
}

impl Parser {
    pub fn new(context: &Context<'_>, url: String, position: &TopicPosition) -> Result<Self> {
        let table = context.table.clone();
        let is_json = |format| matches!(format, InputFormat::Ndjson | InputFormat::Json | InputFormat::Debezium);
        if context.options.input_format.is_some_and(|format| !is_json(format)) {
            return Err(Error::new("usage", "Kafka's messages are read as JSON; leave --input-format out"));
        }
        let given = context.options.input_format.or(table.job().input_format);
        let is_debezium = given.map(|format| format == InputFormat::Debezium).or(position.is_debezium);
        let options = with_format(&context.options, is_debezium);
        Ok(Self {
            plan: table.0.compiled.plan_for_entries(&options)?,
            encoder: Arc::new(GroupEncoder::new(&table, &options)),
            table,
            url: url.into(),
            options,
            is_debezium,
            formats: position.formats.clone(),
            warned: BTreeSet::new(),
            warnings: Vec::new(),
        })
    }

    /// Decides by the topic's first value whether it has change events, by the same signs as in a file.
    pub fn detect(&mut self, line: &[u8]) -> Result<()> {
        let compiled = &self.table.0.compiled;
        let plan = compiled.plan_for_entries(&InputOptions { input_format: None, ..self.options.clone() })?;
        self.is_debezium = match RecordReader::new(plan, Data::Bytes("message.ndjson".into(), line.into())).next_chunk()
        {
            // A message that is not even JSON shows nothing.
            _ if serde_json::from_slice::<serde::de::IgnoredAny>(line).is_err() => return Ok(()),
            Ok(chunk) => Some(chunk.is_some_and(|chunk| chunk.raw.input.format == Format::Debezium)),
            // Only change events can be refused as a whole, as they are without `--id`. Reading them reports why.
            Err(_) => Some(true),
        };
        self.options = with_format(&self.options, self.is_debezium);
        self.plan = compiled.plan_for_entries(&self.options)?;
        self.encoder = Arc::new(GroupEncoder::new(&self.table, &self.options));
        Ok(())
    }

    pub fn warn(&mut self, place: &str, warning: &str) {
        if self.warned.len() < MAX_WARNINGS && self.warned.insert(warning.into()) {
            self.warnings.push(format!("{place}: {warning}"));
        }
    }

    /// Splits a reader's message into its place, by partition and offset, and the rest.
    fn locate<'a>(&self, message: &'a str, addresses: &[Address]) -> (String, &'a str) {
        let Some(rest) = message.strip_prefix(&*self.url).and_then(|rest| rest.strip_prefix(':')) else {
            return (self.url.to_string(), message);
        };
        let located = rest.split_once(": ").and_then(|(line, rest)| {
            let address = addresses.get(line.parse::<usize>().ok()?.checked_sub(1)?)?;
            Some((address.in_topic(&self.url), rest))
        });
        located.unwrap_or_else(|| (self.url.to_string(), rest.trim_start()))
    }

    /// Parses some lines, which have these addresses. It also returns the reader's warnings.
    fn parse(&mut self, lines: &[u8], addresses: &[Address]) -> Result<(Vec<ParsedChunk>, Vec<String>)> {
        let data = Data::Bytes(self.url.to_string(), lines.into());
        let formats = self.formats.under(&self.plan.formats);
        let mut reader = RecordReader::new(Arc::clone(&self.plan), data).with_formats(formats);
        let located = |error: retide_pipeline::Error| {
            let message = error.to_string();
            let (place, cause) = self.locate(&message, addresses);
            Error::new(error.code(), format!("{place}: {cause}"))
        };
        let mut chunks = Vec::new();
        while let Some(chunk) = reader.next_chunk().map_err(located)? {
            chunks.push(chunk);
        }
        self.formats = KeptFormats::of(reader.formats());
        Ok((chunks, reader.take_warnings()))
    }

    /// The time by which each line would move the watermark. It is [`Time::MIN`] for one that would not.
    pub fn times(&mut self, lines: &[u8], addresses: &[Address]) -> Result<Vec<Time>> {
        let latest = self.plan.latest_time(wall_clock());
        let mut times = vec![Time::MIN; addresses.len()];
        for chunk in self.parse(lines, addresses)?.0 {
            for (index, place) in chunk.parsed.places.iter().enumerate() {
                if let Some(time) = chunk.parsed.batch.time(index).filter(|time| *time <= latest) {
                    times[chunk.line(*place) as usize - 1] = time;
                }
            }
        }
        Ok(times)
    }

    /// The records of some lines, ready to be encoded.
    pub fn slices(&mut self, lines: &[u8], addresses: Vec<Address>) -> Result<Vec<RecordSlice>> {
        let (chunks, warnings) = self.parse(lines, &addresses)?;
        for warning in &warnings {
            let (place, warning) = self.locate(warning, &addresses);
            self.warn(&place, warning);
        }
        let addresses = Arc::new(addresses);
        let mut slices = Vec::new();
        for chunk in chunks {
            let url = Arc::clone(&self.url);
            let addresses = Arc::clone(&addresses);
            let lines_before = chunk.lines_before;
            let name_line = move |line: usize| Some(addresses.get(lines_before as usize + line)?.in_topic(&url));
            slices.push(RecordSlice { name_line: Some(Box::new(name_line)), ..RecordSlice::new(chunk) });
        }
        Ok(slices)
    }
}
