//! The stores beside their peers, in one run: `cargo bench --bench stores`. See `docs/performance.md`.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::{Duration, Instant};

use retide_store::latest::Transition;
use retide_store::{Result, Store};
use retide_testbed::{self as testbed, Server, output};
use serde::{Deserialize, Serialize};

const KEYS: usize = 10_000;
const ROUNDS: usize = 3;
const SECONDS: Duration = Duration::from_secs(1);
const TTL: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
struct Reading {
    level: usize,
    online: bool,
}

/// Steps a second, with `callers` on one thread, as the peers have.
async fn rate(callers: usize, step: impl AsyncFn(usize, &str) -> Result<()>) -> f64 {
    let (keys, began): (Vec<_>, _) = ((0..KEYS).map(|key| format!("device-{key}")).collect(), Instant::now());
    let caller = async |first: usize| {
        let mut done = 0;
        while done % 64 != 0 || began.elapsed() < SECONDS {
            let nth = first + done * callers;
            step(nth, &keys[nth % KEYS]).await.unwrap();
            done += 1;
        }
        done
    };
    let done: usize = futures_util::future::join_all((0..callers).map(caller)).await.iter().sum();
    done as f64 / began.elapsed().as_secs_f64()
}

async fn own_rates(url: &str, callers: usize) -> Result<Vec<(&'static str, f64)>> {
    let store = Store::open(url).await?;
    let (latest, kv, counters, queue, leases) =
        (store.latest(), store.kv(), store.counters(), store.queue("jobs"), store.leases());
    let transition = async |nth: usize, key: &str| {
        latest.apply(Transition::upsert(key, nth as i64).value(&Reading { level: nth, online: true })).await.map(drop)
    };
    let identified = async |nth: usize, key: &str| {
        let (value, id) = (Reading { level: nth, online: true }, format!("op-{nth}"));
        latest.apply(Transition::upsert(key, (1 << 40) + nth as i64).value(&value).operation_id(&id)).await.map(drop)
    };
    let set_get = async |_, key: &str| kv.set(key, "some value", Some(TTL)).await.and(kv.get(key).await.map(drop));
    let reserve = async |_, key: &str| {
        counters.reconcile(&counters.reserve(key, 10, 1 << 50, None).await?.unwrap(), 7).await.map(drop)
    };
    let queued =
        async |nth, key: &str| queue.enqueue(key, nth as i64 % 5, None).await.and(queue.drain(1).await.map(drop));
    let leased =
        async |_, key: &str| leases.register(key, "host", TTL).await.and(leases.renew(key, None, TTL).await.map(drop));
    Ok(vec![
        ("latest: transition", rate(callers, transition).await),
        ("latest: with an operation id", rate(callers, identified).await),
        ("latest: get", rate(callers, async |_, key| latest.get(key).await.map(drop)).await),
        ("kv: set, get", rate(callers, set_get).await),
        ("counter: reserve, reconcile", rate(callers, reserve).await),
        ("queue: enqueue, drain", rate(callers, queued).await),
        ("leases: register, renew", rate(callers, leased).await),
    ])
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

async fn race(name: &str, callers: usize, start: impl Fn() -> Option<Server>) -> Result<()> {
    let mut rates = BTreeMap::<String, [Vec<f64>; 2]>::new();
    let url = |server: &Option<Server>| server.as_ref().map_or("memory:".into(), |server| server.url.clone());
    for _ in 0..ROUNDS {
        for (step, rate) in own_rates(&url(&start()), callers).await? {
            rates.entry(step.into()).or_default()[0].push(rate);
        }
        for (program, script) in [("node", "stores_peer.mjs"), ("python", "stores_peer.py")] {
            let (server, script) = (start(), format!("{}/{script}", env!("CARGO_MANIFEST_DIR")));
            for line in output(Command::new(program).args([script, url(&server), callers.to_string()])).lines() {
                let (step, rate) = line.split_once('\t').unwrap();
                rates.entry(step.into()).or_default()[1].push(rate.parse().unwrap());
            }
        }
    }
    for (step, [own, peer]) in rates.into_iter().map(|(step, rates)| (step, rates.map(median))) {
        println!("{name:7}{step:30} retide {own:9.0}/s, peer {peer:8.0}/s: {:.1}x", own / peer);
    }
    Ok(())
}

/// Reads of 10 entries from scattered places, in topics of two lengths.
async fn seeking(name: &str, url: &str) -> Result<()> {
    let store = Store::open(url).await?;
    let mut costs = Vec::new();
    for length in [100_000, 1_000_000] {
        let (topic, mut times) = (store.topic(&length.to_string()), Vec::new());
        for _ in 0..length / 500 {
            topic.append(&[[7; 100]; 500]).await?;
            times.extend(topic.info().await?.map(|info| info.last_created_at));
        }
        let by_cursor = rate(1, async |nth, _| topic.read(nth as u64 * 7919 % length, 10).await.map(drop)).await;
        let by_time = rate(1, async |nth, _| topic.since(times[nth * 7919 % times.len()], 10).await.map(drop)).await;
        costs.push([1e6 / by_cursor, 1e6 / by_time]);
    }
    for (nth, way) in ["cursor", "time"].into_iter().enumerate() {
        let (short, long) = (costs[0][nth], costs[1][nth]);
        println!("{name:9}read by {way:7}{short:7.1} us at 100,000, {long:7.1} us at 1,000,000: {:.2}x", long / short);
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    race("memory", 1, || None).await?;
    race("redis", 64, || Some(Server::redis(""))).await?;
    let directory = tempfile::tempdir().unwrap();
    seeking("memory", "memory:").await?;
    seeking("sqlite", directory.path().join("store.db").to_str().unwrap()).await?;
    seeking("postgres", &testbed::postgres().url).await?;
    seeking("redis", &testbed::redis().url).await
}
