//! The thread's side of a Kafka source: it keeps track of the topic, and turns its merged messages into chunks.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::Offset;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use retide_core::internal::MAX_FAN_OUT;

use super::continuity::{Extent, reconcile};
use super::encoding::UnencodedChunk;
use super::lines::{LineWriter, Written};
use super::merge::{Merge, Stop};
use super::parser::Parser;
use super::partition::{Fetcher, Partition};
use super::{KafkaInput, RESTART, no_topic};
use crate::format::v2::kafka::TopicPosition;
use crate::format::v2::positions;
use crate::kafka::{Connection, KafkaTopic, PATIENCE, partition_list};
use crate::source::background::ReadChunk;
use crate::source::{Context, POLL};
use crate::{Error, Reject, Result};

/// A chunk ends once it has this many messages, or this many bytes of lines.
const CHUNK_MESSAGES: usize = 4096;
const CHUNK_BYTES: usize = 240 << 10;
/// How often a follower looks for new partitions, and for the ends while it has a backlog.
const REFRESH: Duration = Duration::from_secs(1);
/// How often it checks that the topic is still the same. A topic can be made anew between two fetches, with no error.
const RECHECK: Duration = Duration::from_secs(60);

/// What a reader and its source know of each other.
#[derive(Default)]
pub(super) struct Progress {
    pub is_abandoned: AtomicBool,
    /// How many chunks it has made that the source cannot receive yet, because they are being encoded.
    pub chunks_on_their_way: AtomicUsize,
    /// The offset that each partition is to reach.
    goals: Mutex<Vec<i64>>,
    /// When the broker last confirmed that there was nothing more to read, unless there has been since.
    caught_up_at: Mutex<Option<Instant>>,
}

impl Progress {
    /// How many offsets lie between these and the ends.
    pub fn lag(&self, offsets: &[i64]) -> Option<u64> {
        let goals = self.goals.lock();
        let lags = goals.iter().zip(offsets).map(|(goal, offset)| (goal - offset).max(0) as u64);
        (!goals.is_empty() && goals.len() == offsets.len()).then(|| lags.sum())
    }

    /// Whether the topic is silent. It is not known to be while its broker does not answer.
    pub fn is_caught_up(&self) -> bool {
        let is_confirmed = self.caught_up_at.lock().is_some_and(|at| at.elapsed() < REFRESH);
        is_confirmed && self.chunks_on_their_way.load(SeqCst) == 0
    }
}

pub(super) struct Reader {
    topic: KafkaTopic,
    url: String,
    follows: bool,
    /// `None` until it has started. It comes before the fetcher, whose consumer has to outlive its queues.
    merge: Option<Merge>,
    fetcher: Fetcher,
    /// A second connection, for requests about offsets and partitions, which would otherwise wait behind fetches.
    control: Connection,
    /// The position after the last chunk.
    position: TopicPosition,
    idle_after: Option<Duration>,
    max_jump: Option<u64>,
    chunk_messages: usize,
    /// Whether Debezium's tombstones are passed over, since they lack the revision that their deletes have.
    skips_debezium_tombstones: bool,
    last_stop: Stop,
    refreshed_at: Instant,
    rechecked_at: Instant,
    bytes_read: u64,
    progress: Arc<Progress>,
}

impl Reader {
    pub fn new(
        context: &Context<'_>,
        input: &KafkaInput,
        control: Connection,
        position: TopicPosition,
        progress: Arc<Progress>,
    ) -> Result<Self> {
        let (topic, table) = (&input.topic, &context.table);
        let fetcher = Fetcher {
            topic: topic.clone(),
            connection: Connection::open(topic)?,
            writer: LineWriter::new(table, input.stores_metadata),
            parser: Parser::new(context, topic.to_string(), &position)?,
            finds_times: false,
        };
        let holds = context.follows && table.job().max_delay.is_some() && !input.partition_idle.is_zero();
        // A chunk is never split between commits, so it must not be in more sliding windows than one may be.
        let fitting_messages = (MAX_FAN_OUT / 2 / table.0.compiled.fan_out.overlap()).max(1) as usize;
        Ok(Self {
            topic: topic.clone(),
            url: topic.to_string(),
            follows: context.follows,
            merge: None,
            fetcher,
            control,
            position,
            idle_after: holds.then_some(input.partition_idle),
            max_jump: table.0.compiled.plan.options.max_jump,
            chunk_messages: CHUNK_MESSAGES.min(fitting_messages).min(context.commit_records.max(1)),
            skips_debezium_tombstones: table.job().revision.as_ref().is_some_and(|field| !field.starts_with("kafka.")),
            last_stop: Stop::Fetching,
            refreshed_at: Instant::now(),
            rechecked_at: Instant::now(),
            bytes_read: 0,
            progress,
        })
    }

    /// The next chunk, however long that takes. `None` at the end, or once nobody wants it.
    pub fn next_chunk(&mut self) -> Result<Option<UnencodedChunk>> {
        let chunk = match self.merge.take() {
            None => Some(self.start()?),
            Some(mut merge) => {
                let chunk = self.wait_for_chunk(&mut merge);
                self.merge = Some(merge);
                chunk?
            }
        };
        self.progress.chunks_on_their_way.fetch_add(usize::from(chunk.is_some()), SeqCst);
        Ok(chunk)
    }

    fn count_partitions(&self, connection: &Connection) -> Result<usize> {
        connection.partitions(&self.topic)?.ok_or_else(|| no_topic(&self.topic, self.follows))
    }

    /// Fits the position to the topic, and starts to fetch. The chunk has no records, and reports any losses.
    fn start(&mut self) -> Result<UnencodedChunk> {
        let connection = &self.fetcher.connection;
        let extent = Extent::of(&self.control, &self.topic, self.count_partitions(connection)?)?;
        let mut position = self.position.clone();
        let lost = reconcile(&self.control, &self.topic, &extent, &mut position)?;

        let mut partitions = Vec::new();
        for (number, (read, end)) in position.partitions.iter().zip(&extent.ends).enumerate() {
            // With a queue for each partition, one that is ahead stops being fetched while the others catch up.
            let queue = connection.consumer.split_partition_queue(self.topic.name(), number as i32);
            let queue = queue.ok_or_else(|| self.restart("it has lost a partition"))?;
            partitions.push(Partition::new(number, queue, *read, *end));
        }
        let starts = position.partitions.iter().map(|read| Offset::Offset(read.next)).enumerate();
        let assigned = partition_list(&self.topic, starts).and_then(|starts| connection.consumer.assign(&starts));
        assigned.map_err(|error| self.fetcher.explain(&error))?;
        self.fetcher.finds_times = partitions.len() > 1;
        self.merge = Some(Merge::new(partitions, self.idle_after, self.max_jump));
        *self.progress.goals.lock() = extent.ends;
        Ok(self.chunk_at(position, lost))
    }

    fn restart(&self, cause: &str) -> Error {
        Error::new(RESTART, format!("cannot read on in {}: {cause}", self.url))
    }

    /// A chunk with no records yet, which moves the position.
    fn chunk_at(&mut self, position: TopicPosition, lost: Vec<Reject>) -> UnencodedChunk {
        let must_commit = position.partitions != self.position.partitions;
        self.position = position;
        self.position.is_debezium = self.fetcher.parser.is_debezium;
        self.position.formats.clone_from(&self.fetcher.parser.formats);
        let chunk = ReadChunk {
            slices: Vec::new(),
            lost,
            position: positions::encode(&(), &self.position),
            must_commit,
            warnings: std::mem::take(&mut self.fetcher.parser.warnings),
            bytes_read: self.bytes_read,
        };
        UnencodedChunk { chunk, slices: Vec::new(), encoder: Arc::clone(&self.fetcher.parser.encoder) }
    }

    fn wait_for_chunk(&mut self, merge: &mut Merge) -> Result<Option<UnencodedChunk>> {
        let mut waits_since = Instant::now();
        while !self.progress.is_abandoned.load(SeqCst) {
            if self.last_stop == Stop::CaughtUp && !self.follows {
                break;
            }
            if self.last_stop != Stop::Fetching {
                waits_since = Instant::now();
            }
            self.watch_topic(merge, waits_since.max(merge.fetched_at).elapsed())?;
            let read = self.read_chunk(merge)?;
            *self.progress.goals.lock() = merge.partitions().map(Partition::goal).collect();
            if read.chunk.must_commit {
                return Ok(Some(read));
            }
        }
        Ok(None)
    }

    /// Notices what has happened to the topic and to its brokers. It has `waited` this long for a backlog to arrive.
    fn watch_topic(&mut self, merge: &mut Merge, waited: Duration) -> Result<()> {
        while let Some(event) = self.fetcher.connection.consumer.poll(Duration::ZERO) {
            match event {
                Err(error) if Connection::can_be_ignored(&error) => {}
                Err(error) => return Err(self.fetcher.explain(&error)),
                Ok(_) => return Err(self.restart("a message came outside its partition's queue")),
            }
        }
        if waited > PATIENCE {
            return Err(self.fetcher.explain(&KafkaError::MessageConsumption(Code::OperationTimedOut)));
        }
        let count = self.position.partitions.len();
        // Without `--follow`, this only finds out whether the broker is still there.
        let is_due = self.refreshed_at.elapsed() >= REFRESH && (self.follows || waited >= REFRESH);
        if is_due {
            if self.count_partitions(&self.control)? != count && self.follows {
                return Err(self.restart("its partitions have changed"));
            }
            self.refreshed_at = Instant::now();
        }
        if !self.follows {
            return Ok(());
        }
        if self.rechecked_at.elapsed() >= RECHECK {
            let extent = Extent::of(&self.control, &self.topic, count)?;
            if !reconcile(&self.control, &self.topic, &extent, &mut self.position.clone())?.is_empty() {
                return Err(self.restart("it has lost messages"));
            }
            self.rechecked_at = Instant::now();
        }
        let needs_more = matches!(self.last_stop, Stop::CaughtUp | Stop::Held);
        if is_due || needs_more {
            let as_of = Instant::now();
            let ends = self.control.offsets(&self.topic, count, Offset::End)?;
            if ends.iter().zip(&self.position.partitions).any(|(end, read)| *end < read.next) {
                return Err(self.restart("it ends before the offsets that were read"));
            }
            let has_grown = merge.extend(&ends, as_of);
            *self.progress.caught_up_at.lock() = (self.last_stop == Stop::CaughtUp && !has_grown).then_some(as_of);
            if needs_more && !has_grown {
                std::thread::sleep(POLL);
            }
        }
        Ok(())
    }

    /// Takes the messages that can be merged now. There may be none.
    fn read_chunk(&mut self, merge: &mut Merge) -> Result<UnencodedChunk> {
        let mut lines = Vec::new();
        let mut addresses = Vec::new();
        let mut malformed = Vec::new();
        let mut ignored_tombstone = None;
        let (mut messages, mut bytes) = (0, 0);
        let may_skip_tombstones = self.skips_debezium_tombstones && self.fetcher.parser.is_debezium == Some(true);
        self.last_stop = merge.run(&mut self.fetcher, |address, entry, text| {
            match entry.written {
                Written::Retraction if may_skip_tombstones => {}
                Written::Record | Written::Retraction => {
                    lines.extend_from_slice(text);
                    addresses.push(address);
                }
                Written::Nothing => {
                    ignored_tombstone.get_or_insert(address);
                }
                Written::Malformed(cause) => {
                    let reject = Reject::lost(address.in_topic(&self.url), "bad-message", cause);
                    malformed.push(Reject { record: String::from_utf8_lossy(text).into(), ..reject });
                }
            }
            messages += 1;
            bytes += text.len();
            let is_full = messages >= self.chunk_messages || bytes >= CHUNK_BYTES;
            if is_full { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        self.bytes_read += bytes as u64;

        let parser = &mut self.fetcher.parser;
        // Debezium sends a tombstone after each delete, which has said all that there is to say.
        if let Some(address) = ignored_tombstone.filter(|_| parser.is_debezium != Some(true)) {
            let warning = "tombstones are passed over, since they retract only in a table with --id kafka.key";
            parser.warn(&address.in_topic(&self.url), warning);
        }
        let slices = if addresses.is_empty() { Vec::new() } else { parser.slices(&lines, addresses)? };
        let partitions = merge.partitions().map(Partition::position).collect();
        Ok(UnencodedChunk { slices, ..self.chunk_at(TopicPosition { partitions, ..self.position.clone() }, malformed) })
    }
}
