//! Kafka as a source and a sink. `bindings/python/tests/test_kafka.py` has the tests of whole processes.

mod losses;
mod messages;
mod publishing;
mod reading;
mod watermarks;

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use retide_table::{Ingest, KafkaInput, KafkaTopic, Query, Table};
use retide_testbed::Kafka;

const LIMIT: Duration = Duration::from_secs(60);
const NAME: &str = "events";

fn client(address: &str) -> ClientConfig {
    ClientConfig::from_iter([("bootstrap.servers".into(), address.into()), ("linger.ms".into(), "1".into())])
}

fn flush(producer: &BaseProducer) {
    retide_testbed::wait_until("the messages are written", || {
        producer.poll(Duration::from_millis(1));
        producer.in_flight_count() == 0
    });
}

fn record(partition: i32, value: &str) -> BaseRecord<'_, [u8], [u8]> {
    BaseRecord::to(NAME).partition(partition).payload(value.as_bytes())
}

/// Sends a record for each number, which is its time.
fn send_numbers(producer: &BaseProducer, partition: i32, numbers: impl IntoIterator<Item = i64>) {
    for number in numbers {
        assert!(producer.send(record(partition, &format!("{{\"t\":{number}}}"))).is_ok());
    }
    flush(producer);
}

/// A topic on a broker of its own.
pub struct Topic {
    pub broker: Kafka,
    producer: BaseProducer,
}

impl Topic {
    pub fn new(partitions: usize) -> Self {
        let broker = Kafka::start();
        broker.set_partitions(NAME, partitions);
        Self { producer: client(&broker.address()).create().unwrap(), broker }
    }

    fn named(&self, name: &str) -> KafkaTopic {
        KafkaTopic::new(&format!("kafka://{}/{name}", self.broker.address())).unwrap()
    }

    fn input(&self) -> KafkaInput {
        KafkaInput::new(self.named(NAME))
    }

    pub fn source(&self) -> Ingest<'static> {
        Ingest::new().kafka(self.input())
    }

    pub fn write(&self, partition: i32, numbers: impl IntoIterator<Item = i64>) {
        send_numbers(&self.producer, partition, numbers);
    }

    fn send(&self, record: BaseRecord<'_, [u8], [u8]>) {
        assert!(self.producer.send(record).is_ok());
        flush(&self.producer);
    }

    pub fn ends(&self) -> Vec<i64> {
        self.broker.ends(NAME)
    }

    pub fn expire(&self, starts: &[i64]) {
        self.broker.expire(NAME, starts);
    }

    /// Gives the topic this many partitions, after deleting it if it `is_new`.
    fn resize(&mut self, partitions: usize, is_new: bool) {
        if is_new {
            self.broker.delete(NAME);
        }
        self.broker.set_partitions(NAME, partitions);
        self.producer = client(&self.broker.address()).create().unwrap();
    }

    fn transactional(&self, id: &str) -> BaseProducer {
        let producer: BaseProducer = client(&self.broker.address()).set("transactional.id", id).create().unwrap();
        producer.init_transactions(LIMIT).unwrap();
        producer
    }

    /// The committed messages of a topic, each as its version, its key and its value. Each key's are in order.
    fn messages(&self, name: &str) -> Vec<(u64, String, Option<String>)> {
        let mut config = client(&self.broker.address());
        let consumer: BaseConsumer =
            config.set("group.id", "test").set("enable.partition.eof", "true").create().unwrap();
        let mut partitions = TopicPartitionList::new();
        partitions.add_partition_range(name, 0, self.broker.ends(name).len() as i32 - 1);
        partitions.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&partitions).unwrap();
        let (mut unfinished, mut messages) = (partitions.count(), Vec::<OwnedMessage>::new());
        while unfinished > 0 {
            match consumer.poll(Duration::from_millis(100)) {
                Some(Err(KafkaError::PartitionEOF(_))) => unfinished -= 1,
                Some(message) => messages.push(message.unwrap().detach()),
                None => {}
            }
        }
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
        let parts = |message: &OwnedMessage| {
            let version = text(message.headers().unwrap().get(0).value.unwrap()).parse().unwrap();
            (version, text(message.key().unwrap()), message.payload().map(text))
        };
        messages.iter().map(parts).collect()
    }
}

async fn json_rows(table: &Table) -> Vec<String> {
    let json = retide_table::internal::Json::new(table);
    table.rows(Query::new()).await.unwrap().collect().await.unwrap().into_iter().map(|row| json.row(row)).collect()
}
