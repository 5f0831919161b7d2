//! One partition's messages, from when they are fetched until they are merged with the others'.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::consumer::base_consumer::PartitionQueue;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset};
use retide_core::Time;

use super::RESTART;
use super::continuity::landmark_of;
use super::lines::{LineWriter, Written};
use super::parser::{Address, Parser};
use crate::format::v2::kafka::{Landmark, PartitionPosition};
use crate::kafka::{Connection, KafkaTopic, Observer, PATIENCE};
use crate::{Error, Result};

/// One fetch takes no more messages from the client once it has this many, or this many bytes of lines.
const FETCH_MESSAGES: usize = 2048;
const FETCH_BYTES: usize = 128 << 10;
/// How long a fetch waits for its first message.
const FETCH_WAIT: Duration = Duration::from_millis(20);
/// After this long at an end that is short of the one that the broker gave, the broker is asked again.
const DOUBT_AFTER: Duration = Duration::from_millis(300);
/// How much of a malformed value its reject keeps.
const MAX_REJECT_BYTES: usize = 1 << 20;

/// What all the partitions fetch with.
pub(super) struct Fetcher {
    pub topic: KafkaTopic,
    /// The consumer that the partitions are assigned to.
    pub connection: Connection,
    pub writer: LineWriter,
    pub parser: Parser,
    /// Whether the records' times are needed, as they are if there is more than one partition.
    pub finds_times: bool,
}

impl Fetcher {
    pub fn explain(&self, error: &KafkaError) -> Error {
        match error.rdkafka_error_code() {
            // Starting again finds out what has become of the topic.
            Some(
                Code::AutoOffsetReset
                | Code::LogTruncation
                | Code::OffsetOutOfRange
                | Code::UnknownPartition
                | Code::UnknownTopic
                | Code::UnknownTopicId
                | Code::UnknownTopicOrPartition,
            ) => Error::new(RESTART, format!("cannot read on in {}: {error}", self.topic)),
            _ => self.connection.explain(error),
        }
    }
}

/// A message that has been fetched.
pub(super) struct Entry {
    pub landmark: Landmark,
    /// The time by which it would move the watermark, or else [`Time::MIN`].
    pub time: Time,
    pub written: Written,
    /// The length of its line, or else of the value that is malformed.
    text_bytes: usize,
}

/// What the client has last said of a partition's end. It says so without the offset, so the news may be old.
#[derive(Clone, Copy)]
enum EndOfFetch {
    /// It has not reached the end.
    Unknown,
    /// It has been reached at some time.
    Reached(Instant),
    /// The client started to fetch after the broker gave `end`, so the next end that it reaches is no earlier.
    Awaited,
    /// There is no further message before `end`.
    Confirmed,
}

pub(super) struct Partition {
    number: usize,
    queue: PartitionQueue<Observer>,
    /// It is past the messages that have been taken.
    position: PartitionPosition,
    /// Where the broker last said that the partition ends. Later messages are left until it has been asked again.
    end: i64,
    /// The offset after the last that was fetched.
    fetched: i64,
    end_of_fetch: EndOfFetch,
    entries: VecDeque<Entry>,
    /// The entries' texts, from `text_start` on.
    text: Vec<u8>,
    text_start: usize,
}

impl Partition {
    /// One that is about to be assigned, at its position.
    pub fn new(number: usize, queue: PartitionQueue<Observer>, position: PartitionPosition, end: i64) -> Self {
        Self {
            number,
            queue,
            position,
            end,
            fetched: position.next,
            end_of_fetch: EndOfFetch::Awaited,
            entries: VecDeque::new(),
            text: Vec::new(),
            text_start: 0,
        }
    }

    /// Takes the end that the broker gives now, and returns whether it has moved.
    pub fn extend(&mut self, end: i64) -> bool {
        if end <= self.end {
            return false;
        }
        self.end = end;
        self.end_of_fetch = match self.end_of_fetch {
            EndOfFetch::Unknown | EndOfFetch::Awaited => EndOfFetch::Unknown,
            EndOfFetch::Reached(_) | EndOfFetch::Confirmed => EndOfFetch::Reached(Instant::now()),
        };
        true
    }

    /// Whether the broker may have messages before the end that have not been fetched.
    pub fn has_unfetched(&self) -> bool {
        self.fetched < self.end && !matches!(self.end_of_fetch, EndOfFetch::Confirmed)
    }

    /// The messages that have been fetched and not taken.
    pub fn entries(&self) -> &VecDeque<Entry> {
        &self.entries
    }

    /// The next message, if one before the end has been fetched.
    pub fn head(&self) -> Option<&Entry> {
        self.entries.front().filter(|entry| entry.landmark.offset < self.end)
    }

    /// Takes the head, with its text.
    pub fn take(&mut self) -> Option<(Entry, &[u8])> {
        let entry = self.entries.pop_front()?;
        self.position.next = entry.landmark.offset + 1;
        self.position.first.get_or_insert(entry.landmark);
        self.position.last = Some(entry.landmark);
        let start = self.text_start;
        self.text_start += entry.text_bytes;
        Some((entry, &self.text[start..self.text_start]))
    }

    /// The position after the messages that have been taken. It is past the markers of transactions too, since their
    /// deletion would otherwise look like a loss.
    pub fn position(&self) -> PartitionPosition {
        let next = self.entries.front().map_or(self.fetched, |entry| entry.landmark.offset);
        PartitionPosition { next: next.min(self.end).max(self.position.next), ..self.position }
    }

    /// The offset that reading is to reach.
    pub fn goal(&self) -> i64 {
        if self.has_unfetched() || self.head().is_some() { self.end } else { self.position().next }
    }

    /// Adds to the entries what the client has, after waiting a moment for that. It returns whether it got further.
    pub fn fetch(&mut self, fetcher: &mut Fetcher) -> Result<bool> {
        self.text.drain(..std::mem::take(&mut self.text_start));
        let (entries_before, bytes_before, fetched_before) = (self.entries.len(), self.text.len(), self.fetched);
        let mut wait = FETCH_WAIT;
        let mut is_queue_empty = false;
        while self.entries.len() - entries_before < FETCH_MESSAGES && self.text.len() - bytes_before < FETCH_BYTES {
            match self.queue.poll(std::mem::take(&mut wait)) {
                Some(Ok(message)) => {
                    self.fetched = message.offset() + 1;
                    if matches!(self.end_of_fetch, EndOfFetch::Reached(_)) {
                        self.end_of_fetch = EndOfFetch::Unknown;
                    }
                    self.entries.push_back(entry_of(&message, fetcher, &mut self.text)?);
                }
                Some(Err(KafkaError::PartitionEOF(_))) => {
                    self.end_of_fetch = match self.end_of_fetch {
                        EndOfFetch::Awaited | EndOfFetch::Confirmed => EndOfFetch::Confirmed,
                        EndOfFetch::Unknown | EndOfFetch::Reached(_) => EndOfFetch::Reached(Instant::now()),
                    };
                }
                Some(Err(error)) => return Err(fetcher.explain(&error)),
                None => {
                    is_queue_empty = true;
                    break;
                }
            }
        }
        if is_queue_empty && self.fetched < self.end {
            self.pass_gap(fetcher).map_err(|error| fetcher.explain(&error))?;
        }
        if fetcher.finds_times {
            self.find_times(entries_before, bytes_before, &mut fetcher.parser)?;
        }
        Ok(self.fetched > fetched_before || !self.has_unfetched())
    }

    /// The last offsets before the end may have no message: they are markers of transactions, aborted, or compacted.
    fn pass_gap(&mut self, fetcher: &Fetcher) -> KafkaResult<()> {
        let (consumer, topic) = (&fetcher.connection.consumer, fetcher.topic.name());
        // The client's position counts the markers that it has passed over.
        let positions = consumer.position()?;
        let position = positions.find_partition(topic, self.number as i32).map(|found| found.offset());
        if let Some(Offset::Offset(offset)) = position {
            self.fetched = self.fetched.max(offset);
        }
        if matches!(self.end_of_fetch, EndOfFetch::Reached(at) if at.elapsed() > DOUBT_AFTER) && self.has_unfetched() {
            consumer.seek(topic, self.number as i32, Offset::Offset(self.fetched), PATIENCE)?;
            self.end_of_fetch = EndOfFetch::Awaited;
        }
        Ok(())
    }

    /// Sets the times of the entries from `first` on, whose texts start at `start`.
    fn find_times(&mut self, first: usize, mut start: usize, parser: &mut Parser) -> Result<()> {
        let is_record = |entry: &Entry| matches!(entry.written, Written::Record);
        let mut lines = Vec::with_capacity(self.text.len() - start);
        let mut addresses = Vec::new();
        for entry in self.entries.range(first..) {
            if is_record(entry) {
                lines.extend_from_slice(&self.text[start..start + entry.text_bytes]);
                addresses.push(Address { partition: self.number, offset: entry.landmark.offset });
            }
            start += entry.text_bytes;
        }
        if !addresses.is_empty() {
            let records = self.entries.range_mut(first..).filter(|entry| is_record(entry));
            for (entry, time) in records.zip(parser.times(&lines, &addresses)?) {
                entry.time = time;
            }
        }
        Ok(())
    }
}

/// Makes a message's entry, and appends its text.
fn entry_of(message: &BorrowedMessage<'_>, fetcher: &mut Fetcher, text: &mut Vec<u8>) -> Result<Entry> {
    let start = text.len();
    let written = fetcher.writer.write(message, text);
    match written {
        Written::Record if fetcher.parser.is_debezium.is_none() => fetcher.parser.detect(&text[start..])?,
        Written::Malformed(_) => {
            let value = message.payload().unwrap_or_default();
            text.extend_from_slice(&value[..value.len().min(MAX_REJECT_BYTES)]);
        }
        _ => {}
    }
    Ok(Entry { landmark: landmark_of(message), time: Time::MIN, written, text_bytes: text.len() - start })
}
