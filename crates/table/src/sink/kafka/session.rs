//! A session lasts for as long as one process is the only writer of a topic. Meanwhile the process knows the topic's
//! position without asking the brokers.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::{Message as _, Offset};
use xxhash_rust::xxh3::xxh3_128;

use super::messages::{Message, partition_of};
use super::producer::TransactionalProducer;
use crate::format::v2::kafka::SyncPosition;
use crate::kafka::{Connection, KafkaTopic, Observer, PATIENCE};
use crate::log::Bookmark;
use crate::{Error, Result};

const POSITION_KEY: &[u8] = b"position";
/// Kafka's way to ask for the cluster's default number of partitions or replicas.
const CLUSTER_DEFAULT: i32 = -1;
const RETRY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub(super) struct Destination {
    pub topic: KafkaTopic,
    /// The topic whose first partition holds the position.
    pub positions: KafkaTopic,
    /// The position of a topic that this table has not written to.
    pub start: SyncPosition,
}

pub(super) struct Session {
    destination: Destination,
    producer: TransactionalProducer,
    committed: Connection,
    /// It sees the true ends of partitions. The other's are behind for a moment after each transaction.
    uncommitted: Connection,
    position: SyncPosition,
}

pub(super) fn digest(value: &[u8]) -> u128 {
    xxh3_128(value)
}

fn conflict() -> Error {
    Error::new("conflict", "the topic has changed since its version was read")
}

/// Asks until there is an answer, for something that a cluster does a moment after it has agreed to.
fn wait_for<T>(what: &str, mut ask: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    while began.elapsed() < PATIENCE {
        if let Some(answer) = ask()? {
            return Ok(answer);
        }
        std::thread::sleep(RETRY);
    }
    Err(Error::new("timeout", format!("gave up waiting until {what}")))
}

/// The number of a topic's partitions. A topic that is missing is created, with compaction.
fn count_or_create(connection: &Connection, topic: &KafkaTopic, partitions: i32) -> Result<usize> {
    if let Some(count) = connection.partitions(topic)? {
        return Ok(count);
    }
    let explain = |error: KafkaError| {
        let error = connection.explain(&error);
        Error::new(error.code(), format!("cannot create {topic}: {error}; create it with cleanup.policy=compact"))
    };
    let admin: AdminClient<_> = topic.config(&[], &[]).create_with_context(Observer::new(topic)).map_err(explain)?;
    let replicas = TopicReplication::Fixed(CLUSTER_DEFAULT);
    let new_topic = NewTopic::new(topic.name(), partitions, replicas).set("cleanup.policy", "compact");
    let options = AdminOptions::new().request_timeout(Some(PATIENCE));
    let outcomes = tokio::runtime::Handle::current().block_on(admin.create_topics([&new_topic], &options));
    match outcomes.map(|mut outcomes| outcomes.pop()) {
        Ok(Some(Err((_, Code::TopicAlreadyExists)) | Ok(_)) | None) => {}
        Ok(Some(Err((_, code)))) | Err(KafkaError::AdminOp(code)) => return Err(explain(KafkaError::Global(code))),
        Err(error) => return Err(explain(error)),
    }
    wait_for(&format!("{topic} is created"), || connection.partitions(topic))
}

impl Destination {
    fn diverged(&self, cause: &str) -> Error {
        let remedy = format!("sync to another topic, or delete both it and {}", self.positions.name());
        Error::new("diverged", format!("{} {cause}; {remedy}", self.topic))
    }

    /// The last position that was committed. It fails if that is another table's.
    fn read_position(&self, connection: &Connection) -> Result<Option<SyncPosition>> {
        let start = connection.offsets(&self.positions, 1, Offset::Beginning)?[0];
        let end = connection.offsets(&self.positions, 1, Offset::End)?[0];
        // Compaction leaves the newest segment alone, which may be long, so the search starts near the end.
        let (mut from, mut step) = (end, 16_i64);
        let mut last = None;
        while last.is_none() && from > start {
            from = from.saturating_sub(step).max(start);
            step = step.saturating_mul(16);
            connection.scan(&self.positions, &[(0, Offset::Offset(from))], |message| {
                last = Some(message.payload().unwrap_or_default().to_vec());
                ControlFlow::Continue(())
            })?;
        }
        if last.is_none() && start > 0 {
            // Retention may have emptied the topic too. It would then look new, and get every version a second time.
            let cause = format!("has lost its position, since {} did not keep it", self.positions.name());
            return Err(self.diverged(&cause));
        }
        let Some(last) = last else { return Ok(None) };
        let json: serde_json::Value = serde_json::from_slice(&last).unwrap_or_default();
        if json["format"].as_u64().is_some_and(|format| format > SyncPosition::FORMAT.into()) {
            return Err(Error::new("newer-format", format!("{} was written by a later retide", self.topic)));
        }
        let position = serde_json::from_value::<SyncPosition>(json).ok().filter(|position| !position.ends.is_empty());
        let position = position.ok_or_else(|| self.diverged("has a position that cannot be read"))?;
        if (position.table_id, position.adjustments) != (self.start.table_id, self.start.adjustments) {
            let content = if position.adjustments { "adjustments" } else { "rows" };
            return Err(self.diverged(&format!("already has the {content} of a table {:?}", position.table)));
        }
        Ok(Some(position))
    }

    /// Fails if a topic that has no position has messages, since they are somebody else's.
    fn check_is_empty(&self, connection: &Connection, count: usize) -> Result<()> {
        let mut is_empty = true;
        connection.scan(&self.topic, &from_beginning(count), |_| {
            is_empty = false;
            ControlFlow::Break(())
        })?;
        if is_empty {
            return Ok(());
        }
        // They may be the table's own input, so deleting the topic is no remedy to offer.
        let cause = format!("{} has messages that this table is not known to have published", self.topic);
        Err(Error::new("diverged", format!("{cause}; sync to a topic that is new or empty")))
    }
}

fn from_beginning(count: usize) -> Vec<(usize, Offset)> {
    (0..count).map(|partition| (partition, Offset::Beginning)).collect()
}

impl Session {
    pub fn open(destination: Destination) -> Result<Self> {
        let Destination { topic, positions, start } = &destination;
        let committed = Connection::open(topic)?;
        let uncommitted = Connection::open_with(topic, &[("isolation.level", "read_uncommitted")])?;
        let count = count_or_create(&committed, topic, CLUSTER_DEFAULT)?;
        if committed.partitions(positions)?.is_none() {
            // Somebody else's topic must not be left with one for positions beside it.
            destination.check_is_empty(&committed, count)?;
        }
        count_or_create(&committed, positions, 1)?;
        // A sync to the wrong topic must fail before it fences off the one that belongs there.
        destination.read_position(&committed)?;
        let producer = TransactionalProducer::take_over(topic)?;
        let position = SyncPosition { ends: vec![0; count], ..start.clone() };
        let mut session = Self { destination, producer, committed, uncommitted, position };
        session.recover(count)?;
        Ok(session)
    }

    fn recover(&mut self, count: usize) -> Result<()> {
        self.wait_until_settled(&self.destination.positions, 1)?;
        let Some(stored) = self.destination.read_position(&self.committed)? else {
            return self.destination.check_is_empty(&self.committed, count);
        };
        let is_intact = stored.ends.len() <= count && self.reaches(&stored.ends)?;
        // After a rebuild or a restore, the same version number may stand for other rows.
        self.position.version = stored.version.filter(|_| is_intact && stored.log_id == self.position.log_id);
        if is_intact {
            self.position.ends = stored.ends;
        } else {
            tracing::warn!("{} has lost messages or was made anew, so it is refilled", self.destination.topic);
            self.position.ends.truncate(stored.ends.len());
        }
        Ok(())
    }

    /// Waits until a topic has no open transaction, so that all that was committed can be read.
    fn wait_until_settled(&self, topic: &KafkaTopic, count: usize) -> Result<()> {
        let ends = self.uncommitted.offsets(topic, count, Offset::End)?;
        wait_for(&format!("{topic} has no open transaction"), || {
            let settled = self.committed.offsets(topic, count, Offset::End)?;
            Ok(settled.iter().zip(&ends).all(|(settled, end)| settled >= end).then_some(()))
        })
    }

    /// Whether the topic's partitions are at least as long as they were.
    fn reaches(&self, ends: &[i64]) -> Result<bool> {
        let found = self.uncommitted.offsets(&self.destination.topic, ends.len(), Offset::End)?;
        Ok(found.iter().zip(ends).all(|(found, end)| found >= end))
    }

    fn version(&self) -> Option<Bookmark> {
        Bookmark::parse(self.position.version.as_ref()?)
    }

    /// The version that the topic holds. It fails with `conflict` if the topic is no longer the one that was written.
    pub fn checked_version(&self) -> Result<Option<Bookmark>> {
        let ends = &self.position.ends;
        let count = self.uncommitted.partitions(&self.destination.topic)?;
        let is_intact = count.is_some_and(|count| count >= ends.len()) && self.reaches(ends)?;
        if is_intact { Ok(self.version()) } else { Err(conflict()) }
    }

    /// The digest of the last value of each key, unless that is a tombstone.
    pub fn contents(&self) -> Result<HashMap<Vec<u8>, u128>> {
        let (topic, count) = (&self.destination.topic, self.position.ends.len());
        self.wait_until_settled(topic, count)?;
        let mut contents = HashMap::new();
        self.committed.scan(topic, &from_beginning(count), |message| {
            match (message.key(), message.payload()) {
                (Some(key), Some(value)) => {
                    contents.insert(key.to_vec(), digest(value));
                }
                (Some(key), None) => {
                    contents.remove(key);
                }
                (None, _) => {}
            }
            ControlFlow::Continue(())
        })?;
        Ok(contents)
    }

    /// Writes messages and moves the version, in one transaction. It fails with `conflict` if that is not `from`.
    pub fn commit(&mut self, from: Option<Bookmark>, to: Option<Bookmark>, messages: &[Message]) -> Result<()> {
        if from != self.version() {
            return Err(conflict());
        }
        let Destination { topic, positions, .. } = &self.destination;
        let mut position = SyncPosition { version: to.map(|to| to.to_string()), ..self.position.clone() };
        self.producer.transact(|producer| {
            for message in messages {
                producer.send(topic, partition_of(&message.key, position.ends.len()), message)?;
            }
            for (partition, end) in producer.flush()? {
                position.ends[partition] = end.max(position.ends[partition]);
            }
            let value = crate::json::to_string(&position).into_bytes();
            let version = to.map_or(0, |to| to.version);
            producer.send(positions, 0, &Message { key: POSITION_KEY.into(), value: Some(value), version })
        })?;
        self.position = position;
        Ok(())
    }
}
