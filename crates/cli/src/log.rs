//! `retide log`.

use std::io::{BufRead, BufReader, Read};

use base64::Engine;
use retide_formats::Error;
use retide_formats::internal::{TimeFormatter, wall_time};
use retide_store::log::{Entry, Topic};
use retide_table::internal::{json, users_topic, users_topics};
use serde::Serialize;

use crate::store::{Failure, Outage, Place, Retention, print_json};
use crate::{Ending, console};

const MAX_LINE_BYTES: usize = 16 << 20;
const BATCH_BYTES: usize = 1 << 20;
const BATCH_ENTRIES: usize = 10_000;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Append each line of standard input as an entry.
    Append {
        /// The topic. The first append creates it.
        topic: String,
    },
    /// Print entries: seq, created_at, and payload, or payload_base64 if it is not UTF-8.
    Read(Reading),
    /// Move old entries to a directory or S3. They can still be read.
    Archive {
        /// The topic.
        topic: String,
        /// A directory, or s3://BUCKET/PREFIX.
        #[arg(long, value_name = "URL")]
        to: String,
        #[command(flatten)]
        retention: Retention,
    },
    /// Delete old entries. A topic that has an archive loses only what is archived.
    Trim {
        /// The topic.
        topic: String,
        #[command(flatten)]
        retention: Retention,
    },
    /// List the topics, with their last seq, floor and archive.
    Topics,
    /// Delete a topic. Its archived segments stay where they are.
    Drop {
        /// The topic.
        topic: String,
    },
}

#[derive(clap::Args)]
pub struct Reading {
    /// The topic.
    topic: String,
    /// Start after this seq. The default is the oldest entry that is left.
    #[arg(long, value_name = "SEQ", conflicts_with = "since")]
    after: Option<u64>,
    /// Start at this time, which is included.
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Stop at this time, which is included.
    #[arg(long, value_name = "TIME")]
    until: Option<String>,
    /// Print at most this many.
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// Wait for more.
    #[arg(long, short)]
    follow: bool,
}

/// A line of `read`. It has one of the two payloads.
#[derive(Serialize)]
struct EntryJson<'a> {
    seq: u64,
    created_at: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    payload_base64: Option<String>,
}

#[derive(Serialize)]
struct TopicJson<'a> {
    topic: &'a str,
    last_seq: u64,
    floor: u64,
    archive: Option<json::Archive>,
}

#[derive(Serialize)]
struct AppendedJson {
    appended: usize,
    last_seq: u64,
}

#[derive(Serialize)]
struct DroppedJson {
    dropped: bool,
}

/// Commits whenever the input pauses, so that a live pipe is not held back.
async fn append(topic: &Topic, appended: &mut usize) -> Result<u64, Failure> {
    let mut input = BufReader::with_capacity(BATCH_BYTES, std::io::stdin());
    let mut batch = Vec::new();
    let mut bytes = 0;
    loop {
        let mut line = Vec::new();
        let read = input.by_ref().take(MAX_LINE_BYTES as u64 + 2).read_until(b'\n', &mut line);
        let at_end = read.map_err(|error| Error::reading("stdin", error))? == 0;
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        let is_too_long = line.len() > MAX_LINE_BYTES;
        if !at_end && !is_too_long {
            bytes += line.len();
            batch.push(line);
        }
        if !input.buffer().contains(&b'\n') || is_too_long || bytes >= BATCH_BYTES || batch.len() >= BATCH_ENTRIES {
            let last_seq = topic.append(&batch).await?;
            *appended += batch.len();
            batch.clear();
            bytes = 0;
            if is_too_long {
                return Err(Error::new("malformed", "the line is longer than 16 MiB; split it").into());
            }
            if at_end {
                return Ok(last_seq);
            }
        }
    }
}

fn write_entry(entry: &Entry, time_formatter: &mut TimeFormatter, out: &mut Vec<u8>) {
    let (payload, payload_base64) = match str::from_utf8(&entry.payload) {
        Ok(text) => (Some(text), None),
        Err(_) => (None, Some(base64::engine::general_purpose::STANDARD.encode(&entry.payload))),
    };
    // `write` remembers the last times that it formatted, and entries that were appended together share theirs.
    let mut time = Vec::with_capacity(32);
    time_formatter.write(entry.created_at.saturating_mul(1000), &mut time);
    let created_at = &String::from_utf8_lossy(&time);
    json::write(&EntryJson { seq: entry.seq, created_at, payload, payload_base64 }, out);
    out.push(b'\n');
}

async fn read(reading: Reading, place: &Place) -> Result<Ending, Failure> {
    let bound = |flag, text: Option<String>| text.map(|text| wall_time(flag, &text)).transpose();
    let since = bound("--since", reading.since)?.map(|micros| (micros + 999).div_euclid(1000));
    let until = bound("--until", reading.until)?.map_or(i64::MAX, |micros| micros.div_euclid(1000));
    let topic = place.open_to_read(reading.follow).await?.topic(&reading.topic);
    let info = topic.info().await?;
    if info.is_none() && !reading.follow {
        console::say(&format!("warning: there is no topic {:?}", reading.topic));
    }
    let (earliest, last_seq) = info.map_or((0, 0), |info| (info.earliest_cursor(), info.last_seq));
    let after = match (reading.after, since) {
        (_, Some(since)) => topic.seek(since).await?,
        (None, _) if earliest > 0 => {
            console::say(&format!("warning: entries through {earliest} were trimmed"));
            earliest
        }
        (after, _) => after.unwrap_or(0),
    };
    // The search by time may have passed entries that were appended since the end was read.
    let last_seq = if since.is_some() { last_seq.max(after) } else { last_seq };
    let mut follower = topic.follow(after);
    let mut left = reading.limit.unwrap_or(usize::MAX);
    let mut time_formatter = TimeFormatter::utc();
    let mut out = Vec::new();
    let mut outage = Outage::default();
    while left > 0 && (reading.follow || follower.cursor() != last_seq) {
        let next = follower.next().await;
        let Some(entry) = (if reading.follow { outage.tolerate(next)? } else { Some(next?) }) else { continue };
        if entry.created_at > until {
            break;
        }
        if Some(entry.created_at) >= since {
            write_entry(&entry, &mut time_formatter, &mut out);
            left -= 1;
        }
        if follower.buffered() == 0 {
            console::write(&[&std::mem::take(&mut out)])?;
        }
    }
    console::write(&[&out])?;
    Ok(Ending::Clean)
}

async fn describe(topic: &Topic) -> Result<Ending, Failure> {
    let Some(info) = topic.info().await? else {
        return Err(Error::new("not-found", format!("there is no topic {:?}", topic.name())).into());
    };
    let archive = info.archive.map(|archive| json::Archive { location: archive.location, through: archive.through });
    print_json(&TopicJson { topic: topic.name(), last_seq: info.last_seq, floor: info.floor, archive })
}

pub async fn execute(command: Command, place: &Place) -> Result<Ending, Failure> {
    match command {
        Command::Append { topic } => {
            let mut appended = 0;
            match append(&users_topic(&place.open_to_write().await?, &topic)?, &mut appended).await {
                Ok(last_seq) => print_json(&AppendedJson { appended, last_seq }),
                Err(Failure(error)) => {
                    Err(error.at(format_args!("stdin:{}, with the lines before it appended", appended + 1)).into())
                }
            }
        }
        Command::Read(reading) => read(reading, place).await,
        Command::Archive { topic, to, retention } => {
            let store = place.open_to_read(false).await?;
            let topic = users_topic(&store, &topic)?;
            topic.archive(&to, retention.required()?).await?;
            store.reclaim().await?;
            describe(&topic).await
        }
        Command::Trim { topic, retention } => {
            let store = place.open_to_read(false).await?;
            let topic = users_topic(&store, &topic)?;
            topic.trim(retention.required()?).await?;
            store.reclaim().await?;
            describe(&topic).await
        }
        Command::Topics => {
            let store = place.open_to_read(false).await?;
            for name in users_topics(&store).await? {
                // A topic is not found if it was dropped after it was listed.
                if let Err(failure) = describe(&store.topic(&name)).await
                    && failure.0.code() != "not-found"
                {
                    return Err(failure);
                }
            }
            Ok(Ending::Clean)
        }
        Command::Drop { topic } => {
            let topic = users_topic(&place.open_to_read(false).await?, &topic)?;
            print_json(&DroppedJson { dropped: topic.drop().await? })
        }
    }
}
