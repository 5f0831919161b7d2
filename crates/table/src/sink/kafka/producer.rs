//! A producer that writes in transactions, and knows the offsets that its messages got.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{DeliveryResult, Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer, ProducerContext, PurgeConfig};
use rdkafka::{ClientContext, Message as _};

use super::messages::Message;
use crate::kafka::{KafkaTopic, Observer, PATIENCE};
use crate::{Error, Result};

const VERSION_HEADER: &str = "retide.version";
/// How long a transaction goes on with no delivery, once no broker can be reached.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(3);
const ABORT_PATIENCE: Duration = Duration::from_secs(2);

struct Deliveries {
    observer: Observer,
    outcome: Mutex<Outcome>,
}

/// What has become of the messages since the last flush.
#[derive(Default)]
struct Outcome {
    /// The offset after the last message, by partition.
    ends: BTreeMap<usize, i64>,
    failure: Option<KafkaError>,
}

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.observer.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.observer.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let mut outcome = self.outcome.lock();
        match result {
            Ok(message) => {
                let end = outcome.ends.entry(message.partition() as usize).or_default();
                *end = (*end).max(message.offset() + 1);
            }
            Err((error, _)) => {
                outcome.failure.get_or_insert_with(|| error.clone());
            }
        }
    }
}

pub(super) struct TransactionalProducer(BaseProducer<Deliveries>);

impl TransactionalProducer {
    /// Fences off every earlier producer for the topic, and has the broker settle the transaction that it left open.
    pub fn take_over(topic: &KafkaTopic) -> Result<Self> {
        let id = format!("retide-sync-{}", topic.name());
        let config = topic.config(&[], &[("transactional.id", &id)]);
        let context = Deliveries { observer: Observer::new(topic), outcome: Mutex::default() };
        let producer = Self(config.create_with_context(context).map_err(|error| Observer::new(topic).explain(&error))?);
        producer.0.init_transactions(PATIENCE).map_err(|error| producer.explain(&error))?;
        Ok(producer)
    }

    fn explain(&self, error: &KafkaError) -> Error {
        self.0.poll(Duration::from_millis(10));
        // After a fatal error, such as being fenced off, each call says only that there was one.
        let fatal = self.0.client().fatal_error().map(|(code, _)| KafkaError::Global(code));
        self.0.context().observer.explain(fatal.as_ref().unwrap_or(error))
    }

    /// Commits all that `write` sends, or none of it. After an error, it is not known which.
    pub fn transact<T>(&self, write: impl FnOnce(&Self) -> KafkaResult<T>) -> Result<T> {
        self.0.context().observer.forget_trouble();
        let attempt = || {
            self.0.begin_transaction()?;
            let written = write(self)?;
            self.flush()?;
            self.0.commit_transaction(PATIENCE)?;
            Ok(written)
        };
        attempt().map_err(|error: KafkaError| {
            let error = self.explain(&error);
            // Consumers cannot read past an open transaction until it times out, or the next producer takes over.
            self.0.purge(PurgeConfig::default().queue());
            if let Err(cause) = self.0.flush(ABORT_PATIENCE).and_then(|()| self.0.abort_transaction(ABORT_PATIENCE)) {
                tracing::debug!(cause = %self.explain(&cause), "a transaction could not be aborted");
            }
            error
        })
    }

    pub fn send(&self, topic: &KafkaTopic, partition: usize, message: &Message) -> KafkaResult<()> {
        let version = message.version.to_string();
        let headers = OwnedHeaders::new_with_capacity(1).insert(Header { key: VERSION_HEADER, value: Some(&version) });
        let mut record = BaseRecord::to(topic.name()).partition(partition as i32).key(&message.key).headers(headers);
        record.payload = message.value.as_ref();
        loop {
            match self.0.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(Code::QueueFull), returned)) if self.0.in_flight_count() > 0 => {
                    record = returned;
                    self.wait_for_deliveries()?;
                }
                // A message that failed earlier is why the transaction takes no more.
                Err((error, _)) => return self.wait_for_deliveries().and(Err(error)),
            }
        }
    }

    /// Waits until all messages have been written. It returns the offsets after those since the last flush.
    pub fn flush(&self) -> KafkaResult<BTreeMap<usize, i64>> {
        self.wait_for_deliveries()?;
        Ok(std::mem::take(&mut self.0.context().outcome.lock().ends))
    }

    /// The client's own flush has one time limit for any number of messages, and takes at least 100 ms.
    fn wait_for_deliveries(&self) -> KafkaResult<()> {
        let Deliveries { observer, outcome } = &**self.0.context();
        let mut fewest_left = i32::MAX;
        let mut progressed_at = Instant::now();
        loop {
            let left = self.0.in_flight_count();
            if let Some(failure) = outcome.lock().failure.take() {
                return Err(failure);
            }
            if left == 0 {
                return Ok(());
            }
            if left < fewest_left {
                fewest_left = left;
                progressed_at = Instant::now();
            }
            if progressed_at.elapsed() > if observer.are_all_brokers_down() { OUTAGE_PATIENCE } else { PATIENCE } {
                return Err(KafkaError::Flush(Code::OperationTimedOut));
            }
            self.0.poll(Duration::from_millis(1));
        }
    }
}
