//! A consumer that asks a cluster about its topics, and reads short stretches of them.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use super::{KafkaTopic, Observer};
use crate::{Error, Result};

/// How long a broker that can be reached may take to send or to accept messages.
pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
/// The time limits of a request's tries, in milliseconds. They start short, to notice a refused connection early.
const TRIES: [u64; 5] = [500, 1000, 2000, 4000, 8000];

const DEFAULTS: [(&str, &str); 5] = [
    // This much is fetched ahead for each partition.
    ("queued.max.messages.kbytes", "4096"),
    ("queued.min.messages", "20000"),
    // Otherwise a partition whose queue was full is not fetched again for a second.
    ("fetch.queue.backoff.ms", "5"),
    // While a fetch waits at the end of one partition, no other partition of its broker is fetched.
    ("fetch.wait.max.ms", "50"),
    // It limits how long a report to a consumer group waits for the group's coordinator.
    ("session.timeout.ms", "10000"),
];

pub(crate) struct Connection {
    pub consumer: Arc<BaseConsumer<Observer>>,
}

/// A list of a topic's partitions, each with an offset or a timestamp.
pub(crate) fn partition_list(
    topic: &KafkaTopic,
    offsets: impl IntoIterator<Item = (usize, Offset)>,
) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets {
        list.add_partition(topic.name(), partition as i32).set_offset(offset)?;
    }
    Ok(list)
}

impl Connection {
    /// One that sees only committed messages. It has no part in any consumer group.
    pub fn open(topic: &KafkaTopic) -> Result<Self> {
        Self::open_with(topic, &[])
    }

    /// [`Self::open`], with other values for some of the required properties.
    pub fn open_with(topic: &KafkaTopic, changes: &[(&str, &str)]) -> Result<Self> {
        let required = [
            // librdkafka wants a group even of a consumer that never joins it.
            ("group.id", "retide"),
            ("isolation.level", "read_committed"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            // The default jumps to the end, past whatever is still there.
            ("auto.offset.reset", "error"),
        ];
        let config = topic.config(&DEFAULTS, &[&required[..], changes].concat());
        let consumer = config.create_with_context(Observer::new(topic));
        Ok(Self { consumer: Arc::new(consumer.map_err(|error| Observer::new(topic).explain(&error))?) })
    }

    pub fn explain(&self, error: &KafkaError) -> Error {
        self.consumer.context().explain(error)
    }

    /// Makes a request, and tries it again for as long as an answer may still come. Nothing may be assigned meanwhile.
    fn ask<T>(&self, request: impl Fn(Duration) -> KafkaResult<T>) -> Result<T> {
        let observer = self.consumer.context();
        let mut tries = 0;
        loop {
            let result = request(Duration::from_millis(TRIES[tries]));
            tries += 1;
            // Polling gives the observer its events. After a failure it is also the pause before the next try.
            let pause = Duration::from_millis(if result.is_ok() { 0 } else { 100 });
            let began = Instant::now();
            while self.consumer.poll(pause.saturating_sub(began.elapsed())).is_some() {}
            let error = match result {
                Ok(answer) => {
                    observer.forget_trouble();
                    return Ok(answer);
                }
                Err(error) => self.explain(&error),
            };
            // A host may have several addresses, of which the first try has only met one.
            let is_hopeless = tries > 1 && observer.are_all_brokers_down();
            if !error.is_transient() || is_hopeless || tries == TRIES.len() {
                return Err(error);
            }
        }
    }

    /// How many partitions a topic has. `None` if there is no such topic.
    pub fn partitions(&self, topic: &KafkaTopic) -> Result<Option<usize>> {
        self.ask(|timeout| {
            let metadata = self.consumer.fetch_metadata(Some(topic.name()), timeout)?;
            let Some(found) = metadata.topics().first() else { return Ok(None) };
            match found.error().map(Code::from) {
                None => Ok(Some(found.partitions().len()).filter(|count| *count > 0)),
                Some(Code::UnknownTopicOrPartition | Code::UnknownTopic) => Ok(None),
                Some(code) => Err(KafkaError::MetadataFetch(code)),
            }
        })
    }

    /// For each of the first `count` partitions, the offset of its start, of its end, or of its first message from a
    /// timestamp on. It is -1 if no message is that late.
    ///
    /// For a consumer of committed messages, a partition ends where its first open transaction starts.
    pub fn offsets(&self, topic: &KafkaTopic, count: usize, at: Offset) -> Result<Vec<i64>> {
        self.ask(|timeout| {
            let asked = partition_list(topic, (0..count).map(|partition| (partition, at)))?;
            let answered = self.consumer.offsets_for_times(asked, timeout)?;
            let mut offsets = vec![-1; count];
            for element in answered.elements() {
                element.error()?;
                match element.offset() {
                    Offset::Offset(offset) => offsets[element.partition() as usize] = offset,
                    _ if matches!(at, Offset::Offset(_)) => {}
                    _ => return Err(KafkaError::OffsetFetch(Code::OffsetNotAvailable)),
                }
            }
            Ok(offsets)
        })
    }

    /// Reads some partitions, each from an offset, until it ends or `visit` has had enough of it.
    pub fn scan(
        &self,
        topic: &KafkaTopic,
        starts: &[(usize, Offset)],
        visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
    ) -> Result<()> {
        if starts.is_empty() {
            return Ok(());
        }
        let scanned = self.assign_and_visit(topic, starts, visit);
        scanned.and(self.consumer.unassign()).map_err(|error| self.explain(&error))
    }

    fn assign_and_visit(
        &self,
        topic: &KafkaTopic,
        starts: &[(usize, Offset)],
        mut visit: impl FnMut(&BorrowedMessage<'_>) -> ControlFlow<()>,
    ) -> KafkaResult<()> {
        self.consumer.assign(&partition_list(topic, starts.iter().copied())?)?;
        let mut unfinished: BTreeSet<i32> = starts.iter().map(|(partition, _)| *partition as i32).collect();
        let mut progressed_at = Instant::now();
        while !unfinished.is_empty() {
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) if unfinished.contains(&message.partition()) => {
                    progressed_at = Instant::now();
                    if visit(&message).is_break() {
                        unfinished.remove(&message.partition());
                        // Otherwise its backlog would be fetched for as long as another partition is waited for.
                        let finished = (message.partition() as usize, Offset::Invalid);
                        self.consumer.incremental_unassign(&partition_list(topic, [finished])?)?;
                    }
                }
                Some(Err(KafkaError::PartitionEOF(partition))) => {
                    unfinished.remove(&partition);
                }
                Some(Err(error)) if !Self::can_be_ignored(&error) => return Err(error),
                _ if progressed_at.elapsed() > PATIENCE => {
                    return Err(KafkaError::MessageConsumption(Code::OperationTimedOut));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Whether a consumer goes on by itself after an error: it connects again, and it has no need of its group.
    pub fn can_be_ignored(error: &KafkaError) -> bool {
        use Code::{AllBrokersDown, BrokerTransportFailure, GroupAuthorizationFailed, OperationTimedOut, Resolve};
        matches!(
            error.rdkafka_error_code(),
            Some(AllBrokersDown | BrokerTransportFailure | GroupAuthorizationFailed | OperationTimedOut | Resolve)
        )
    }
}
