//! How a message becomes a record.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::BaseRecord;
use retide_table::{Ingest, Table};

use super::{NAME, Topic, json_rows, record};
use crate::following::ingest;
use crate::{job, new_table, open, rejects};

fn headers(pairs: &[(&str, &str)]) -> OwnedHeaders {
    pairs.iter().fold(OwnedHeaders::new(), |headers, (key, value)| headers.insert(Header { key, value: Some(*value) }))
}

fn tombstone(key: &str) -> BaseRecord<'_, [u8], [u8]> {
    BaseRecord::to(NAME).partition(0).key(key.as_bytes())
}

fn row(key: &str, sum: i64) -> String {
    format!(r#"{{"k":"{key}","start":0,"end":10,"sum_n":{sum},"phase":"open"}}"#)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_message_is_a_reject_that_names_its_partition_and_offset() {
    let (table, topic) = (new_table("tumbling=10 key=k agg=sum:n").await, Topic::new(2));
    let good = ["{\n\"t\": 1,\r\n\"k\": \"a\", \"n\": 1 }\n", "\0\0\0\0\x07{\"t\":2,\"k\":\"a\",\"n\":2}"];
    let bad = ["", "null", "[1]", "{", "{\"t\":1}{\"t\":2}", "{\"t\":\"x\"}", "{}", "\0\0\0\0\x07avro"];
    topic.send(record(1, bad[4]));
    for value in good.into_iter().chain(bad) {
        topic.send(record(0, value));
    }
    assert_eq!(table.ingest(topic.source()).await.unwrap().invalid, 9);
    assert_eq!(json_rows(&table).await, [row("a", 3)]);
    let mut found: Vec<_> = rejects(&table).await.into_iter().map(|reject| (reject.input, reject.record)).collect();
    found.sort();
    let places = (2..).zip(bad).map(|(offset, value)| (0, offset, value)).chain([(1, 0, bad[4])]);
    let url = topic.named(NAME);
    let name = |(partition, offset, value): (i32, i32, &str)| {
        (format!("{url} partition {partition} offset {offset}"), value.into())
    };
    assert_eq!(found, places.map(name).collect::<Vec<_>>());

    let rebuilt = table.rebuild(retide_table::Rebuild::new(), "old").await.unwrap();
    let mut kept: Vec<_> = rejects(&rebuilt).await.into_iter().map(|reject| reject.record).collect();
    kept.sort();
    let mut records: Vec<_> = found.into_iter().map(|(_, record)| record).collect();
    records.sort();
    assert_eq!(kept, records);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_key_timestamp_partition_offset_and_headers_are_fields() {
    let flags =
        "time=kafka.timestamp tumbling=1s key=kafka.key.user,kafka.partition,kafka.headers.plan agg=max:kafka.offset";
    let (table, topic) = (new_table(flags).await, Topic::new(2));
    let message = || record(1, "{}").timestamp(1500).headers(headers(&[("plan", "old"), ("plan", "\"pro\"")]));
    topic.send(message().key(&b"\xff"[..]));
    topic.send(message().key(&br#"{"user":"ana"}"#[..]));
    table.ingest(topic.source()).await.unwrap();
    let rows = json_rows(&table).await;
    let start = r#"{"kafka.key.user":"ana","kafka.partition":"1","kafka.headers.plan":"\"pro\"","start":"1970-01-01T00:00:01Z""#;
    assert!(rows.len() == 1 && rows[0].starts_with(start) && rows[0].contains("offset\":1,"), "{rows:?}");
    assert_eq!(rejects(&table).await[0].message, "kafka.key is not UTF-8");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_can_name_metadata_that_was_stored_for_it() {
    let (store, topic) = (open("memory:").await, Topic::new(1));
    let parent = Table::create(&store, "t", &job("tumbling=10")).await.unwrap();
    topic.send(record(0, r#"{"t":1,"n":5}"#).headers(headers(&[("h", "a")])).key(&b"\xff"[..]));
    parent.ingest(Ingest::new().kafka(topic.input().store_metadata(true))).await.unwrap();
    let child = job("tumbling=10 key=kafka.headers.h agg=sum:n from_table=t");
    let child = Table::create(&store, "child", &child).await.unwrap();
    assert_eq!(json_rows(&child).await, [row("a", 5).replace("\"k\"", "\"kafka.headers.h\"")]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tombstone_retracts_where_the_id_is_the_key() {
    let topic = Topic::new(2);
    // This one is left of a message that was compacted away.
    topic.send(tombstone("gone"));
    topic.send(record(0, r#"{"t":1,"k":"a","n":1,"id":"x"}"#).key(&b"x"[..]));
    topic.send(record(0, r#"{"t":2,"k":"a","n":2,"id":"y"}"#).key(&b"y"[..]));
    topic.send(tombstone("x"));
    for op in ["", "op=op", "op=__deleted", "op=kafka.headers.op"] {
        let (store, flags) = (open("memory:").await, format!("tumbling=10 key=k agg=sum:n id=kafka.key {op}"));
        let table = Table::create(&store, "t", &job(&flags)).await.unwrap();
        let (summary, warnings) = ingest(&table, topic.source()).await.unwrap();
        assert_eq!((summary.applied, summary.refused(), warnings), (3, 0, vec![]), "{op}");
        assert_eq!(json_rows(&table).await, [row("a", 2)], "{op}");
        // A replay reads the stored line of a tombstone as a retraction too.
        let child = Table::create(&store, "child", &job(&format!("{flags} from_table=t"))).await.unwrap();
        assert_eq!(json_rows(&child).await, [row("a", 2)], "{op}");
        assert_eq!(table.verify().await.unwrap().fault, None);
    }

    let table = new_table("tumbling=10 key=k agg=sum:n id=id").await;
    let (_, warnings) = ingest(&table, topic.source()).await.unwrap();
    assert!(
        warnings.len() == 1 && warnings[0].contains("partition 0 offset 0: tombstones are passed over"),
        "{warnings:?}"
    );
    assert_eq!(json_rows(&table).await, [row("a", 3)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn debezium_is_detected_once_and_its_tombstones_are_no_fault() {
    let topic = Topic::new(2);
    let change = |op: &str, id: i64, lsn: i64| {
        let image = format!(r#"{{"id":{id},"t":1,"k":"a","n":{id}}}"#);
        let (before, after) = if op == "d" { (&*image, "null") } else { ("null", &*image) };
        let value = format!(r#"{{"before":{before},"after":{after},"source":{{"pos":{lsn}}},"op":"{op}","ts_ms":1}}"#);
        topic.send(record(0, &value).key(format!("{{\"id\":{id}}}").as_bytes()));
    };
    let mut tables = Vec::new();
    for flags in ["id=id", "id=kafka.key.id", "id=kafka.key revision=source.pos"] {
        tables.push(new_table(&format!("tumbling=10 key=k agg=sum:n {flags}")).await);
    }
    let check = async |sum: i64| {
        for table in &tables {
            let (summary, warnings) = ingest(table, topic.source()).await.unwrap();
            assert_eq!((summary.refused(), warnings, json_rows(table).await), (0, vec![], vec![row("a", sum)]));
        }
    };
    change("c", 1, 1);
    change("c", 2, 2);
    change("d", 1, 3);
    check(2).await;
    topic.send(tombstone("{\"id\":1}"));
    change("c", 4, 4);
    check(6).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn cloud_events_are_read_in_both_modes() {
    let (table, topic) = (new_table("tumbling=10 key=subject id=source,id agg=sum:data.n").await, Topic::new(1));
    let structured = [("content-type", "application/cloudevents+json; charset=UTF-8")];
    let event = |rest: &str| format!(r#"{{"specversion":"1.0","source":"s","subject":"a","t":1,{rest}}}"#);
    topic.send(record(0, &event(r#""id":"1","data":{"n":1}"#)).headers(headers(&structured)));
    topic.send(record(0, &event(r#""id":"2","data_base64":"eyJuIjoyfQ==""#)).headers(headers(&structured)));
    let binary = |id| {
        headers(&[("ce_specversion", "1.0"), ("ce_source", "s"), ("ce_subject", "a"), ("ce_t", "1"), ("ce_id", id)])
    };
    topic.send(record(0, r#"{"n":4}"#).headers(binary("3")));
    topic.send(record(0, r#"{"n":1}"#).headers(binary("1")));
    topic.send(record(0, r#"{"n":8"#).headers(binary("4")));
    let summary = table.ingest(topic.source()).await.unwrap();
    assert_eq!((summary.applied, summary.unchanged, summary.invalid), (3, 1, 1));
    assert!(json_rows(&table).await[0].contains("n\":7,"));
}
