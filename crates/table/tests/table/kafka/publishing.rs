//! Kafka as a sink.

use std::collections::BTreeMap;

use rdkafka::producer::{BaseRecord, Producer};
use retide_table::{Erase, Rebuild, Table};

use super::{NAME, Topic, flush, json_rows, record};
use crate::{code, job, new_table, open, post, rejects};

/// Checks that what compaction would leave of the topic is the table's rows.
async fn check_compacted(topic: &Topic, name: &str, table: &Table) {
    let last: BTreeMap<_, _> = topic.messages(name).into_iter().map(|(_, key, value)| (key, value)).collect();
    let mut rows = json_rows(table).await;
    rows.sort();
    assert_eq!(last.into_values().flatten().collect::<Vec<_>>(), rows);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_change_is_a_message_and_a_delete_is_a_tombstone() {
    let (table, topic) = (new_table("session=10 key=k").await, Topic::new(1));
    for body in ["t,k\n0,a\n", "t,k\n0,a\n", "t,k\n5,a\n"] {
        post(&table, body).await;
    }
    for _ in 0..2 {
        assert_eq!(table.publisher(&topic.named("rows")).unwrap().sync().await.unwrap(), 4);
    }
    let key = |end| format!(r#"{{"k":"a","start":0,"end":{end}}}"#);
    let value = |end, count| Some(format!(r#"{{"k":"a","start":0,"end":{end},"count":{count},"phase":"open"}}"#));
    let expected =
        [(2, key(10), value(10, 1)), (3, key(10), value(10, 2)), (4, key(10), None), (4, key(15), value(15, 3))];
    let mut messages = topic.messages("rows");
    messages.sort();
    assert_eq!(messages, expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn each_adjustment_is_a_message_of_its_own() {
    let (table, topic) = (new_table("tumbling=10 adjust=forever").await, Topic::new(1));
    post(&table, "t\n1\n").await;
    table.advance(10).await.unwrap();
    post(&table, "t\n2\n").await;
    post(&table, "t\n3\n").await;
    table.adjustment_publisher(&topic.named(NAME)).unwrap().sync().await.unwrap();
    let message = |version: u64, before: u64| {
        let key = format!(r#"{{"start":0,"end":10,"version":{version}"#);
        let value = format!(r#"{key},"before_count":{before},"after_count":{},"change_count":1}}"#, before + 1);
        (version, key + "}", Some(value))
    };
    assert_eq!(topic.messages(NAME), [message(4, 1), message(5, 2)]);
    assert_eq!(code(table.publisher(&topic.named(NAME)).unwrap().sync().await), "diverged");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sync_aborts_what_a_dead_one_left_open_and_fences_a_live_one() {
    let (table, topic) = (new_table("tumbling=10").await, Topic::new(1));
    let [first, second] = [(); 2].map(|()| table.publisher(&topic.named(NAME)).unwrap());
    post(&table, "t\n1\n").await;
    first.sync().await.unwrap();
    let dead = topic.transactional(&format!("retide-sync-{NAME}"));
    dead.begin_transaction().unwrap();
    for name in [NAME, &format!("{NAME}.retide-sync")] {
        assert!(dead.send(BaseRecord::to(name).key("k").payload("half done")).is_ok());
    }
    flush(&dead);

    post(&table, "t\n11\n").await;
    second.sync().await.unwrap();
    assert_eq!(code(first.sync().await), "fenced");
    assert_eq!(topic.messages(NAME).len(), 2);
    check_compacted(&topic, NAME, &table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_that_is_anothers_is_left_alone() {
    let (table, topic) = (new_table("tumbling=10").await, Topic::new(1));
    topic.write(0, [1]);
    assert_eq!(code(table.publisher(&topic.named(NAME)).unwrap().sync().await), "diverged");
    assert_eq!(topic.ends(), [1]);

    let owner = table.publisher(&topic.named("rows")).unwrap();
    owner.sync().await.unwrap();
    assert_eq!(code(new_table("tumbling=10").await.publisher(&topic.named("rows")).unwrap().sync().await), "diverged");
    post(&table, "t\n1\n").await;
    assert_eq!(owner.sync().await.unwrap(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_published_again_after_retention_has_taken_the_position() {
    let (table, topic) = (new_table("tumbling=10").await, Topic::new(1));
    post(&table, "t\n1\n").await;
    table.publisher(&topic.named(NAME)).unwrap().sync().await.unwrap();
    let ends = topic.ends();
    topic.expire(&ends);
    let positions = format!("{NAME}.retide-sync");
    topic.broker.expire(&positions, &topic.broker.ends(&positions));
    assert_eq!(code(table.publisher(&topic.named(NAME)).unwrap().sync().await), "diverged");
    assert_eq!(topic.ends(), ends);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refill_sends_only_what_differs() {
    let (store, topic) = (open("memory:").await, Topic::new(2));
    let table = Table::create(&store, "t", &job("tumbling=10 id=id op=op")).await.unwrap();
    let publisher = table.publisher(&topic.named(NAME)).unwrap();
    post(&table, "t,id\n1,a\n11,b\n21,c\n").await;
    publisher.sync().await.unwrap();
    post(&table, "t,id,op\n12,d,\n0,c,delete\n").await;
    post(&table, "t,id\n31,e\n").await;
    post(&table, "t,id\n32,e\n").await;
    table.trim(retide_table::Keep::Last(1)).await.unwrap();
    assert!(table.status().await.unwrap().trimmed_through > 2, "the topic is at version 2, and must need a refill");
    publisher.sync().await.unwrap();
    assert_eq!(topic.messages(NAME).len(), 3 + 3);
    check_compacted(&topic, NAME, &table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_topic_follows_a_rebuild_and_outlasts_changes_to_itself() {
    let (store, mut topic) = (open("memory:").await, Topic::new(2));
    let table = Table::create(&store, "t", &job("tumbling=10")).await.unwrap();
    let publisher = table.publisher(&topic.named(NAME)).unwrap();
    let body = "t\n1\n11\n21\n31\n41\n51\n";
    post(&table, body).await;
    publisher.sync().await.unwrap();

    topic.resize(2, true);
    publisher.sync().await.unwrap();
    check_compacted(&topic, NAME, &table).await;

    // A key must stay in its partition, or compaction would keep its old message.
    topic.resize(7, false);
    post(&table, body).await;
    table.publisher(&topic.named(NAME)).unwrap().sync().await.unwrap();
    assert_eq!(topic.ends()[2..], [0; 5]);

    table.rebuild(Rebuild::new().job(job("tumbling=20")), "old").await.unwrap();
    let table = Table::open(&store, "t").await.unwrap();
    table.publisher(&topic.named(NAME)).unwrap().sync().await.unwrap();
    check_compacted(&topic, NAME, &table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erasure_sends_tombstones_and_keeps_the_sources_position() {
    let (store, topic) = (open("memory:").await, Topic::new(1));
    let table = Table::create(&store, "t", &job("tumbling=10 key=k max_delay=0")).await.unwrap();
    for value in [r#"{"t":1,"k":"wonka"}"#, r#"{"t":11,"k":"acme"}"#, r#"{"t":2,"k":"wonka"}"#, "wonka"] {
        topic.send(record(0, value));
    }
    table.ingest(topic.source()).await.unwrap();
    table.publisher(&topic.named("rows")).unwrap().sync().await.unwrap();
    table.erase(Erase::key("wonka")).await.unwrap();

    let table = Table::open(&store, "t").await.unwrap();
    assert_eq!(table.ingest(topic.source()).await.unwrap().read(), 0);
    assert_eq!(rejects(&table).await, []);
    table.publisher(&topic.named("rows")).unwrap().sync().await.unwrap();
    assert_eq!(topic.messages("rows").len(), 3);
    check_compacted(&topic, "rows", &table).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_row_that_is_too_large_stops_the_sync_and_publishes_nothing() {
    let (table, topic) = (new_table("tumbling=10 key=k").await, Topic::new(1));
    post(&table, &format!("t,k\n1,a\n1,{}\n", "b".repeat(600_000))).await;
    assert_eq!(code(table.publisher(&topic.named(NAME)).unwrap().sync().await), "bad-row");
    assert_eq!(topic.messages(NAME), []);
}
