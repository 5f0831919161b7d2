//! Servers that are killed, paused or resharded under load.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use retide_store::{Received, Result, Store};
use retide_testbed::{Server, redis_cli, wait_until};
use tokio::task::block_in_place;

use crate::{open, soon};

#[derive(Default)]
struct OutputBatch {
    done: AtomicUsize,
    failed: AtomicUsize,
    stops: AtomicBool,
}

impl OutputBatch {
    fn wait_for(count: &AtomicUsize, more: usize) {
        let goal = count.load(SeqCst) + more;
        block_in_place(|| wait_until("the writers go on", || count.load(SeqCst) >= goal));
    }

    /// Gives each payload, with its seq or whether it may have been written.
    async fn write(self: Arc<Self>, store: Store, writer: usize) -> Vec<(String, Result<u64, bool>)> {
        let mut tries = Vec::new();
        while !self.stops.load(SeqCst) {
            let payload = format!("{writer} {}", tries.len());
            let result = soon(store.topic("t").append(&[&payload])).await;
            if let Err(error) = &result {
                assert!(error.is_transient(), "{error}");
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            if result.is_ok() { &self.done } else { &self.failed }.fetch_add(1, SeqCst);
            tries.push((payload, result.map_err(|error| error.may_have_written())));
        }
        tries
    }
}

/// Runs writers and a follower through `trouble`.
async fn nothing_is_lost_or_repeated(url: &str, trouble: impl FnOnce(&OutputBatch)) {
    let (store, load) = (open(url).await, Arc::new(OutputBatch::default()));
    let writers: Vec<_> = (0..4).map(|writer| tokio::spawn(Arc::clone(&load).write(store.clone(), writer))).collect();
    let mut follower = store.topic("t").follow(0);
    let follower = tokio::spawn(async move {
        let mut seen = Vec::new();
        loop {
            match follower.next().await {
                Ok(entry) if entry.payload == b"end" => return seen,
                Ok(entry) => seen.push((entry.seq, String::from_utf8(entry.payload).unwrap())),
                Err(error) => assert!(error.is_transient(), "{error}"),
            }
        }
    });
    OutputBatch::wait_for(&load.done, 50);
    trouble(&load);
    OutputBatch::wait_for(&load.done, 50);
    load.stops.store(true, SeqCst);
    let tries = futures_util::future::try_join_all(writers).await.unwrap().concat();
    let last = store.topic("t").append(&["end"]).await.unwrap();

    let seen = soon(follower).await.unwrap();
    assert!(seen.iter().map(|(seq, _)| *seq).eq(1..last));
    let seqs: std::collections::HashMap<_, _> = seen.iter().map(|(seq, payload)| (payload, *seq)).collect();
    assert_eq!(seqs.len(), seen.len(), "an append happened twice");
    for (payload, result) in tries.iter().filter(|(_, result)| *result != Err(true)) {
        assert_eq!(seqs.get(payload).copied(), result.ok(), "{payload}");
    }
}

async fn survives_kills(mut server: Server) -> Result<()> {
    let url = format!("{}?timeout_ms=3000", server.url);
    let pubsub = open(&url).await.pubsub();
    let mut subscription = pubsub.subscribe("c").await?;
    let kill_twice = |load: &OutputBatch| {
        for _ in 0..2 {
            server.kill();
            OutputBatch::wait_for(&load.failed, 8);
            block_in_place(|| server.start());
            OutputBatch::wait_for(&load.done, 50);
        }
    };
    nothing_is_lost_or_repeated(&url, kill_twice).await;
    assert_eq!(soon(subscription.receive()).await?, Received::Missed);
    let hears_again = async {
        while tokio::time::timeout(Duration::from_millis(100), subscription.receive()).await
            != Ok(Ok(Received::Message([].into())))
        {
            let _ = pubsub.publish("c", "").await;
        }
    };
    soon(hears_again).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn redis_is_killed_and_restarted() -> Result<()> {
    survives_kills(Server::synced_redis()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn postgres_is_killed_and_restarted() -> Result<()> {
    survives_kills(Server::postgres("")).await
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_to_a_server_that_hangs_time_out() {
    let server = Server::redis("");
    let pause = |load: &OutputBatch| {
        server.signal("STOP");
        OutputBatch::wait_for(&load.failed, 8);
        server.signal("CONT");
    };
    nothing_is_lost_or_repeated(&format!("{}?timeout_ms=1000", server.url), pause).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_slot_moves_under_load() {
    let nodes = Server::redis_cluster();
    let slot = redis_cli(nodes[0].port, &["CLUSTER", "KEYSLOT", "t"]);
    let (from, to) = (&nodes[2], &nodes[1]);
    let [from_id, to_id] = [from, to].map(|node| redis_cli(node.port, &["CLUSTER", "MYID"]));
    let migrate = |load: &OutputBatch| {
        assert_eq!(redis_cli(to.port, &["CLUSTER", "SETSLOT", &slot, "IMPORTING", &from_id]), "OK");
        assert_eq!(redis_cli(from.port, &["CLUSTER", "SETSLOT", &slot, "MIGRATING", &to_id]), "OK");
        for key in redis_cli(from.port, &["CLUSTER", "GETKEYSINSLOT", &slot, "9"]).lines() {
            assert_eq!(redis_cli(from.port, &["MIGRATE", "127.0.0.1", &to.port.to_string(), key, "0", "60000"]), "OK");
        }
        // These are all redirected with ASK.
        OutputBatch::wait_for(&load.done, 50);
        for node in [to, from, &nodes[0]] {
            redis_cli(node.port, &["CLUSTER", "SETSLOT", &slot, "NODE", &to_id]);
        }
    };
    nothing_is_lost_or_repeated(&nodes[0].url, migrate).await;
}
