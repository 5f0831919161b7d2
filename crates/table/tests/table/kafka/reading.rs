//! Which messages are read.

use rdkafka::mocking::MockCluster;
use rdkafka::producer::{BaseProducer, Producer};
use retide_table::{Ingest, KafkaInput, KafkaTopic};

use super::{LIMIT, NAME, Topic, client, record, send_numbers};
use crate::code;
use crate::following::{Ledger, eventually};

#[tokio::test(flavor = "multi_thread")]
async fn only_committed_records_count_and_an_open_transaction_is_left_for_later() {
    let (ledger, topic) = (Ledger::new().await, Topic::new(2));
    let [first, second] = ["first", "second"].map(|id| topic.transactional(id));
    for (numbers, commits) in [(0..5, true), (100..105, false), (5..10, true)] {
        first.begin_transaction().unwrap();
        send_numbers(&first, 0, numbers);
        send_numbers(&first, 1, (!commits).then_some(200));
        if commits { first.commit_transaction(LIMIT) } else { first.abort_transaction(LIMIT) }.unwrap();
    }
    // The last offset that can be read is then an aborted record, whose marker is behind the open transaction.
    first.begin_transaction().unwrap();
    send_numbers(&first, 0, [300]);
    second.begin_transaction().unwrap();
    send_numbers(&second, 0, 10..15);
    first.abort_transaction(LIMIT).unwrap();
    ledger.table.ingest(topic.source()).await.unwrap();
    assert!(ledger.counted().await.into_iter().eq(0..10));

    second.commit_transaction(LIMIT).unwrap();
    ledger.table.ingest(topic.source()).await.unwrap();
    assert!(ledger.counted().await.into_iter().eq(0..15));
    // The markers were passed, so their deletion is no loss, and a run with nothing to read makes no version.
    topic.expire(&topic.ends());
    assert_eq!(ledger.table.ingest(topic.source()).await.unwrap().written, 0);
    assert_eq!(ledger.reasons().await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_gets_past_an_end_that_is_an_aborted_record() {
    let (ledger, topic) = (Ledger::new().await, Topic::new(2));
    let [first, second] = ["first", "second"].map(|id| topic.transactional(id));
    topic.write(1, [0]);
    let follower = ledger.follow(topic.source()).await;
    ledger.reaches(1).await;
    for (producer, number) in [(&first, 100), (&second, 2)] {
        producer.begin_transaction().unwrap();
        send_numbers(producer, 0, [number]);
    }
    first.abort_transaction(LIMIT).unwrap();
    topic.write(1, [1]);
    ledger.reaches(2).await;
    second.commit_transaction(LIMIT).unwrap();
    ledger.reaches(3).await;
    follower.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn since_says_where_the_first_read_starts() {
    let (ledger, topic) = (Ledger::new().await, Topic::new(2));
    for (partition, number) in [(0, 1), (0, 2), (0, 3), (1, 0)] {
        topic.send(record(partition, &format!("{{\"t\":{number}}}")).timestamp(1000 + number));
    }
    let since = |milliseconds| Ingest::new().kafka(topic.input().since(milliseconds));
    let tomorrow = retide_pipeline::internal::wall_clock() as u64 / 1000 + 86_400_000;
    for future in [tomorrow, u64::MAX] {
        assert_eq!(code(ledger.table.ingest(since(future)).await), "usage");
    }
    ledger.table.ingest(since(1002)).await.unwrap();
    topic.write(1, [4]);
    ledger.table.ingest(since(1002)).await.unwrap();
    assert_eq!(code(ledger.table.ingest(since(1000)).await), "usage");
    ledger.table.ingest(topic.source()).await.unwrap();
    assert_eq!(ledger.counted().await, [2, 3, 4]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_finds_new_partitions_and_waits_for_its_broker() {
    let (ledger, mut topic) = (Ledger::new().await, Topic::new(1));
    topic.write(0, 0..5);
    let follower = ledger.follow(topic.source()).await;
    ledger.reaches(5).await;
    topic.resize(3, false);
    topic.write(2, 5..10);
    ledger.reaches(10).await;

    topic.broker.set_down(true);
    let has_warned = async || follower.warnings.lock().unwrap().iter().any(|warning| warning.contains("cannot reach"));
    eventually("it says why it waits", has_warned).await;
    assert_eq!(code(ledger.table.ingest(topic.source()).await), "unavailable");
    topic.broker.set_down(false);
    topic.write(1, 10..15);
    ledger.reaches(15).await;
    follower.stop().await;
    assert_eq!(ledger.reasons().await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_missing_topic_and_a_bad_url_are_errors() {
    let (ledger, topic) = (Ledger::new().await, Topic::new(1));
    let missing = Ingest::new().kafka(KafkaInput::new(topic.named("missing")));
    assert_eq!(code(ledger.table.ingest(missing).await), "not-found");
    for url in [
        "kafka://h:1",
        "kafka://h/t",
        "kafka://h:1/",
        "kafka://h:1/a/b",
        "kafka://u:hunter2@h:1/t",
        "kafka://h:1/t?p=hunter2",
    ] {
        let error = KafkaTopic::new(url).unwrap_err();
        assert!(error.code() == "invalid" && !error.to_string().contains("hunter2"), "{error}");
    }
}

/// librdkafka's own mock is a second implementation of the protocol, with its newer versions and several brokers.
#[tokio::test(flavor = "multi_thread")]
async fn every_compression_is_read_once_through_any_broker_of_a_cluster() {
    let (ledger, cluster) = (Ledger::new().await, MockCluster::new(3).unwrap());
    cluster.create_topic(NAME, 5, 1).unwrap();
    let brokers = cluster.bootstrap_servers();
    for (partition, codec) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let producer: BaseProducer = client(&brokers).set("compression.codec", codec).create().unwrap();
        send_numbers(&producer, partition, (i64::from(partition)..500).step_by(5));
    }
    for broker in brokers.split(',') {
        let topic = KafkaTopic::new(&format!("kafka://{broker}/{NAME}")).unwrap();
        ledger.table.ingest(Ingest::new().kafka(KafkaInput::new(topic))).await.unwrap();
    }
    assert!(ledger.counted().await.into_iter().eq(0..500));
    assert_eq!(ledger.reasons().await, [""; 0]);
}
