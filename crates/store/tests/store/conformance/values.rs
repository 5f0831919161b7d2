use retide_store::latest::{Text, Transition};
use retide_store::{Received, Result};

use super::{Bed, SHORT};
use crate::{LONG, code, soon};

pub async fn values_expire_unless_set_again_without_a_ttl(bed: Bed) -> Result<()> {
    let kv = bed.store.kv();
    for (key, ttl) in [("brief", Some(SHORT)), ("cleared", Some(SHORT)), ("cleared", None), ("long", Some(LONG))] {
        kv.set(key, key, ttl).await?;
    }
    bed.pass().await;
    assert_eq!((kv.get("brief").await?, kv.ttl("brief").await?, kv.delete("brief").await?), (None, None, false));
    bed.store.reclaim().await?;
    assert_eq!((bed.other.kv().get("cleared").await?, kv.ttl("cleared").await?), (Some("cleared".into()), None));
    assert!((LONG / 2..LONG).contains(&kv.ttl("long").await?.unwrap()));
    assert_eq!((kv.delete("long").await?, kv.delete("long").await?, kv.get("long").await?), (true, false, None));
    Ok(())
}

/// PostgreSQL's `jsonb` and `text` would refuse or respell some of these, and Redis Cluster reads braces.
pub async fn text_and_bytes_come_back_as_they_were(bed: Bed) -> Result<()> {
    let names =
        ["'); DROP TABLE @kv; --", "]] .. error() --", "{a}", "%7Ba%7D", "}{", "{}", "a}:held", "é😀\u{202e}", "$1"];
    let bytes: Vec<u8> = (0..=255).chain(*br#"{"a":1.0e0,"a":"\u0000"}"#).collect();
    let (store, latest) = (&bed.store, bed.store.latest::<String>().codec(Text));
    for name in names {
        let (key, payload) = (format!("{name}\0\r\n"), [name.as_bytes(), &bytes].concat());
        store.kv().set(&key, &payload, None).await?;
        assert_eq!(store.counters().incrby(&key, 1).await?, 1);
        latest.apply(Transition::upsert(&key, 1).value(&key).reason(&key).operation_id(&key)).await?;
        store.queue(name).enqueue(&payload, 0, None).await?;
        store.leases().register(&key, &payload, LONG).await?;
        assert_eq!(store.topic(name).append(&[&payload[..], b""]).await?, 2);
        store.records(name).put(&[(&bytes, &payload)]).await?;

        assert_eq!(store.kv().get(&key).await?.unwrap(), payload);
        let record = latest.get(&key).await?.unwrap();
        assert_eq!([record.value, record.reason, record.operation_id].map(Option::unwrap), [&*key; 3]);
        assert_eq!(store.queue(name).drain(9).await?[0].payload, payload);
        assert_eq!(store.leases().get(&key).await?.unwrap().value, payload);
        let entries = store.topic(name).read(0, 9).await?;
        assert_eq!([&entries[0].payload[..], &entries[1].payload], [&payload[..], b""]);
        assert_eq!(store.records(name).get(&bytes).await?.unwrap(), payload);
    }
    assert_eq!(store.topics().await?.len(), names.len());
    Ok(())
}

pub async fn namespaces_are_apart(bed: Bed) -> Result<()> {
    let (ours, theirs) =
        (&bed.store, bed.options.clone().namespace(retide_testbed::fresh_name()).open(&bed.url).await?);
    let mut subscription = theirs.pubsub().subscribe("x").await?;
    ours.kv().set("x", "1", None).await?;
    ours.latest::<()>().apply(Transition::upsert("x", 1)).await?;
    ours.leases().register("x", "", LONG).await?;
    ours.topic("x").append(&["1"]).await?;
    ours.pubsub().publish("x", "ours").await?;
    theirs.pubsub().publish("x", "theirs").await?;
    assert_eq!((theirs.kv().get("x").await?, theirs.latest::<()>().get("x").await?), (None, None));
    assert_eq!((theirs.leases().list().await?, theirs.topics().await?), (vec![], vec![]));
    assert_eq!(soon(subscription.receive()).await?, Received::Message(b"theirs"[..].into()));
    Ok(())
}

pub async fn limits_are_refused(bed: Bed) -> Result<()> {
    // Text that does not compress, since PostgreSQL's limit on an index entry is after compression.
    let noise = |len: u64| -> String {
        (0..len).map(|at| char::from(33 + (xxhash_rust::xxh3::xxh3_64(&at.to_le_bytes()) % 94) as u8)).collect()
    };
    let (store, name, key) = (&bed.store, noise(512), noise(1024));
    store.records(&name).put(&[(&key, "")]).await?;
    store.kv().set(&key, vec![7; 16 << 20], None).await?;
    assert_eq!(store.kv().get(&key).await?.unwrap().len(), 16 << 20);
    assert_eq!(code(store.kv().set("k", vec![7; (16 << 20) + 1], None).await), "invalid");
    assert_eq!(code(store.kv().set("k", "", Some(std::time::Duration::ZERO)).await), "invalid");
    for key in [String::new(), noise(1025)] {
        assert_eq!(code(store.kv().get(&key).await), "invalid");
    }
    for name in [String::new(), noise(513), "a\nb".into()] {
        assert_eq!(code(store.topic(&name).append(&["x"]).await), "invalid");
    }
    assert_eq!(code(store.topic("t").append(&vec![""; 100_001]).await), "invalid");
    assert_eq!(store.topic("t").append(&vec![""; 100_000]).await?, 100_000);
    Ok(())
}

pub async fn records_are_in_byte_order(bed: Bed) -> Result<()> {
    let (records, keys): (_, [&[u8]; 8]) =
        (bed.store.records("r"), [b"", b"\0", b"(", b"-", b"B", b"a", b"a\0", b"\xff"]);
    records.put(&keys.iter().rev().flat_map(|key| [(key, &b"old"[..]), (key, key)]).collect::<Vec<_>>()).await?;
    let pairs = |keys: &[&[u8]]| -> Vec<_> { keys.iter().map(|key| (key.to_vec(), key.to_vec())).collect() };
    assert_eq!(records.scan(b"", None, 99).await?, pairs(&keys));
    assert_eq!(records.scan(b"-", Some(b"a\0"), 99).await?, pairs(&keys[3..6]));
    assert_eq!(records.scan(b"\0\0", None, 2).await?, pairs(&keys[2..4]));
    assert_eq!((records.get(b"").await?, records.get(b"A").await?), (Some(vec![]), None));
    records.put(&(0..5000).map(|number| (format!("C{number}"), "")).collect::<Vec<_>>()).await?;
    records.delete(b"(", Some(b"a\0")).await?;
    assert_eq!(records.scan(b"", None, 99).await?, pairs(&[keys[0], keys[1], keys[6], keys[7]]));
    assert_eq!(bed.store.records("other").scan(b"", None, 9).await?, []);
    Ok(())
}

/// One is past the 8,000 bytes that PostgreSQL's NOTIFY can carry.
pub async fn messages_arrive_in_order(bed: Bed) -> Result<()> {
    let (publisher, messages) =
        (bed.other.pubsub(), (0..100).map(|nth| vec![nth; if nth == 50 { 100_000 } else { nth.into() }]));
    publisher.publish("news", "too early").await?;
    let mut subscriptions = [bed.store.pubsub().subscribe("news").await?, publisher.subscribe("news").await?];
    for message in messages.clone() {
        publisher.publish("other news", "").await?;
        assert!(publisher.publish("news", message).await? >= 1);
    }
    for subscription in &mut subscriptions {
        for message in messages.clone() {
            assert_eq!(soon(subscription.receive()).await?, Received::Message(message.into()));
        }
    }
    drop(subscriptions);
    soon(async { while publisher.publish("news", "").await.unwrap() > 0 {} }).await;
    Ok(())
}

pub async fn a_subscriber_that_lags_is_told(bed: Bed) -> Result<()> {
    let pubsub = bed.store.pubsub();
    let (mut slow, mut witness) = (pubsub.subscribe("busy").await?, pubsub.subscribe("done").await?);
    bed.race(1100, |store, _| async move { store.pubsub().publish("busy", "").await.unwrap() }).await;
    pubsub.publish("done", "").await?;
    soon(witness.receive()).await?;
    assert_eq!(soon(slow.receive()).await?, Received::Missed);
    assert_eq!(soon(slow.receive()).await?, Received::Message([].into()));
    Ok(())
}
