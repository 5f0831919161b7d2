//! What a topic has lost is reported once, and nothing is counted twice for it.

use super::{NAME, Topic};
use crate::following::Ledger;
use crate::{code, rejects};

/// Ingests twice, and returns each reject's partition and message.
async fn losses(ledger: &Ledger, topic: &Topic) -> Vec<String> {
    for _ in 0..2 {
        ledger.table.ingest(topic.source()).await.unwrap();
    }
    let prefix = format!("{} ", topic.named(NAME));
    rejects(&ledger.table).await.iter().map(|reject| reject.to_string().replace(&prefix, "")).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_that_retention_took_are_named() {
    let (ledger, topic) = (Ledger::new().await, Topic::new(2));
    // What was gone before the first read is no loss.
    topic.write(0, [100, 0]);
    topic.expire(&[1, 0]);
    assert_eq!(losses(&ledger, &topic).await, [""; 0]);
    topic.write(1, [101, 102, 103, 1]);
    topic.expire(&[2, 3]);
    assert_eq!(
        losses(&ledger, &topic).await,
        ["partition 1: offsets 0 to 2 were deleted before they were read (trimmed)"]
    );
    assert_eq!(ledger.counted().await, [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_was_made_anew_is_read_from_its_start_whatever_its_length() {
    for end in [7, 10, 20] {
        let (ledger, mut topic) = (Ledger::new().await, Topic::new(1));
        topic.write(0, 0..5);
        ledger.table.ingest(topic.source()).await.unwrap();
        topic.resize(1, true);
        topic.write(0, 5..end);
        let loss =
            "partition 0: the topic was made anew, so any messages that it had from offset 5 on are lost (trimmed)";
        assert_eq!(losses(&ledger, &topic).await, [loss]);
        assert!(ledger.counted().await.into_iter().eq(0..end));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_notices_a_topic_that_was_made_anew() {
    let (ledger, mut topic) = (Ledger::new().await, Topic::new(2));
    topic.write(0, 0..5);
    let follower = ledger.follow(topic.source()).await;
    ledger.reaches(5).await;
    topic.resize(2, true);
    topic.write(0, 5..7);
    ledger.reaches(7).await;
    follower.stop().await;
    assert_eq!(ledger.reasons().await, ["trimmed"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_partition_that_was_rolled_back_is_not_read_again() {
    let (ledger, topic) = (Ledger::new().await, Topic::new(1));
    topic.write(0, 0..3);
    topic.write(0, 3..5);
    ledger.table.ingest(topic.source()).await.unwrap();
    topic.broker.roll_back(NAME, 0, 3);
    let found = losses(&ledger, &topic).await;
    assert!(found.len() == 1 && found[0].contains("before offset 3 are taken to have been read"), "{found:?}");
    topic.write(0, 5..8);
    assert_eq!(losses(&ledger, &topic).await, found);
    assert!(ledger.counted().await.into_iter().eq(0..8));
}

#[tokio::test(flavor = "multi_thread")]
async fn partitions_are_forgotten_only_if_the_topic_is_another() {
    let (ledger, mut topic) = (Ledger::new().await, Topic::new(2));
    topic.write(0, 0..2);
    topic.write(1, 2..4);
    ledger.table.ingest(topic.source()).await.unwrap();
    // This is how the topic looks to a broker that has not heard of its second partition.
    topic.resize(1, false);
    assert_eq!(code(ledger.table.ingest(topic.source()).await), "unavailable");
    assert_eq!(ledger.reasons().await, [""; 0]);

    topic.resize(1, true);
    topic.write(0, 4..7);
    assert_eq!(losses(&ledger, &topic).await.len(), 2);
    assert!(ledger.counted().await.into_iter().eq(0..7));
}
