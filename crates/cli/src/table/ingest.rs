//! `retide table ingest`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use retide_formats::Error;
use retide_formats::internal::{WholeFile, wall_time};
use retide_pipeline::internal::wall_duration;
use retide_pipeline::{DecimalMark, InputFormat, TimeUnit};
use retide_table::{Ingest, InputOptions, KafkaInput, Table};

use super::{Name, kafka};
use crate::console::say;
use crate::progress::Display;
use crate::store::Failure;
use crate::{Ending, interrupt};

#[derive(Clone, clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub table: Name,
    /// Files, - for standard input, redis://HOST/?stream=KEY or kafka://HOST:PORT/TOPIC. The default is standard input.
    #[arg(value_name = "SOURCE", default_value = "-", hide_default_value = true)]
    sources: Vec<PathBuf>,
    /// Wait at the end of each source for more.
    #[arg(long, short)]
    follow: bool,
    /// Read a Redis stream or a Kafka topic from this time, which is included. A bare number is milliseconds.
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Read a Redis stream through this time.
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Also write the records that were refused meanwhile to this file, as NDJSON.
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,
    /// Commit after about this many records.
    #[arg(long, value_name = "N", default_value_t = 100_000)]
    commit_records: usize,
    /// As for retide window, and instead of the table's own.
    #[arg(long, value_name = "FORMAT", help_heading = "Input")]
    input_format: Option<InputFormat>,
    /// The unit of epoch numbers.
    #[arg(long, value_name = "UNIT", help_heading = "Input")]
    time_unit: Option<TimeUnit>,
    /// A strptime pattern, or excel.
    #[arg(long, value_name = "PATTERN", help_heading = "Input")]
    time_format: Option<String>,
    /// The mark before the fraction of a number in text.
    #[arg(long, value_name = "MARK", help_heading = "Input")]
    decimal: Option<DecimalMark>,
    /// The separator of CSV.
    #[arg(long, value_name = "CHAR", help_heading = "Input")]
    separator: Option<String>,
    /// The zone of times that name none.
    #[arg(long, allow_hyphen_values = true, value_name = "ZONE", help_heading = "Input")]
    input_timezone: Option<String>,
    /// The encoding of text.
    #[arg(long, value_name = "LABEL", help_heading = "Input")]
    encoding: Option<String>,
    /// More words that mean no value.
    #[arg(long, allow_hyphen_values = true, value_delimiter = ',', value_name = "WORD,..", help_heading = "Input")]
    missing: Vec<String>,
    /// The dotted path of the list that holds the records in a JSON document.
    #[arg(long, value_name = "PATH", help_heading = "Input")]
    records: Option<String>,
    /// The sheet of a workbook.
    #[arg(long, value_name = "NAME", help_heading = "Input")]
    sheet: Option<String>,
    #[command(flatten)]
    kafka: kafka::Client,
    /// Report the table's offsets to this consumer group, for lag monitors.
    #[arg(long, value_name = "GROUP", help_heading = "Kafka")]
    kafka_group: Option<String>,
    /// Store each message's key, timestamp, partition, offset and headers, even if the table does not name them.
    #[arg(long, help_heading = "Kafka")]
    kafka_metadata: bool,
    /// With --follow, how long a partition with nothing to read holds the watermark. The default is 2s.
    #[arg(long, value_name = "D", help_heading = "Kafka")]
    partition_idle: Option<String>,
}

/// Reads a flag that is a number of milliseconds or a timestamp. `rounding` is added to a timestamp's microseconds
/// before they are truncated, so 999 rounds up and 0 rounds down.
fn milliseconds(flag: &str, text: Option<&str>, rounding: i64) -> Result<Option<u64>, Error> {
    let read = |text: &str| {
        text.parse().or_else(|_| wall_time(flag, text).map(|micros| (micros + rounding).max(0) as u64 / 1000))
    };
    text.map(read).transpose()
}

async fn write_rejects(table: &Table, after: u64, mut file: WholeFile, name: &str) -> Result<(), Failure> {
    let unwritable = |error| Error::writing(name, &error);
    super::read::each_reject(table, after, |line| file.write_all(line).map_err(unwritable)).await?;
    Ok(file.commit().map_err(unwritable)?)
}

impl Args {
    fn options(&self) -> InputOptions {
        let args = self.clone();
        let mut options = InputOptions::default();
        options.input_format = args.input_format;
        options.time_unit = args.time_unit;
        options.time_format = args.time_format;
        options.decimal = args.decimal;
        options.separator = args.separator;
        options.input_timezone = args.input_timezone;
        options.encoding = args.encoding;
        options.missing = args.missing;
        options.records = args.records;
        options.sheet = args.sheet;
        options
    }

    fn kafka_input(&self, url: &str, since: Option<u64>) -> Result<KafkaInput, Failure> {
        let mut input = KafkaInput::new(self.kafka.topic(url)?).store_metadata(self.kafka_metadata);
        if let Some(since) = since {
            input = input.since(since);
        }
        if let Some(group) = &self.kafka_group {
            input = input.group(group);
        }
        if let Some(idle) = &self.partition_idle {
            input = input.partition_idle(wall_duration("--partition-idle", idle)?);
        }
        Ok(input)
    }

    /// Checks the flags, and gives the ingest that they ask for.
    pub fn ingest<'a>(&self) -> Result<Ingest<'a>, Failure> {
        let usage = |message: &str| Err(Error::new("usage", message).into());
        let since = milliseconds("--since", self.since.as_deref(), 999)?;
        let until = milliseconds("--until", self.until.as_deref(), 0)?;
        let has_kafka_flag = self.kafka.kafka_config.is_some()
            || self.kafka_group.is_some()
            || self.kafka_metadata
            || self.partition_idle.is_some();
        if has_kafka_flag && !self.sources.iter().filter_map(|source| source.to_str()).any(kafka::is_url) {
            return usage("the flags for Kafka need a source kafka://HOST:PORT/TOPIC");
        }
        let mut ingest = Ingest::new().input(self.options()).follow(self.follow).commit_records(self.commit_records);
        for source in &self.sources {
            ingest = match source.to_str() {
                Some(url) if url.starts_with("redis://") || url.starts_with("rediss://") => {
                    ingest.redis(url, since, until)
                }
                Some(url) if kafka::is_url(url) && until.is_none() => ingest.kafka(self.kafka_input(url, since)?),
                _ if since.or(until).is_some() => {
                    return usage("--since and --until are for Redis streams, and --since also for Kafka");
                }
                Some("-") => {
                    if std::io::stdin().is_terminal() {
                        say("reading standard input; name a file, or end the input with Ctrl-D");
                    }
                    ingest.stream("stdin", std::io::stdin())
                }
                _ => ingest.file(source),
            };
        }
        Ok(ingest)
    }
}

pub async fn execute(table: Table, args: Args) -> Result<Ending, Failure> {
    let mut display = Display::new(true);
    let ingest = args.ingest()?;
    let create = |path: PathBuf| {
        let name = path.display().to_string();
        if args.sources.iter().any(|source| {
            source.canonicalize().is_ok_and(|source| path.canonicalize().is_ok_and(|path| path == source))
        }) {
            return Err(Error::new("usage", format!("--rejects {name} is also a source; name another file")));
        }
        WholeFile::create(&path).map_err(|error| Error::writing(&name, &error)).map(|file| (file, name))
    };
    let rejects = args.rejects.map(create).transpose()?;
    let before = table.version().await?;
    let result = table.ingest(ingest.interrupt_on(interrupt::flag()).on_notice(|notice| display.show(notice))).await;
    display.finish();
    let summary = result?;
    // It may have been rebuilt meanwhile.
    let table = table.newest();
    if let Some((file, name)) = rejects {
        write_rejects(&table, before, file, &name).await?;
    }
    if let Some(warning) = summary.filter_warning(table.job()) {
        say(&format!("warning: {warning}"));
    }
    if summary.refused() > 5 {
        say(&format!("warning: {} more were refused; retide table rejects lists them all", summary.refused() - 5));
    }
    say(&format!("{summary}; version {}", table.version().await?));
    Ok(if summary.interrupted { Ending::Interrupted } else { Ending::clean_if(summary.refused() == 0) })
}
