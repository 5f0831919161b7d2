//! The Redis record that retide shares with the npm package `event-watermark-store`.

use std::process::Command;

use retide_store::latest::{Latest, Transition};
use retide_testbed::{Server, output, redis_cli};
use serde_json::{Value, json};

use crate::open;

/// Applies a transition that is spelled as the package spells them, and gives its status or error.
async fn apply(latest: &Latest<Value>, input: &Value) -> &'static str {
    let time = |name: &str| retide_store::latest::EventTime::try_from(input[name].as_f64().unwrap()).unwrap();
    let start = if input["kind"] == "upsert" { Transition::upsert } else { Transition::terminal };
    let transition = start(input["key"].as_str().unwrap(), time("eventTime")).received_at(time("receivedAt"));
    let transition = input.get("value").into_iter().fold(transition, Transition::value);
    let transition = input["reason"].as_str().into_iter().fold(transition, Transition::reason);
    let transition = input["operationId"].as_str().into_iter().fold(transition, Transition::operation_id);
    latest.apply(transition).await.map_or_else(|error| error.code(), |outcome| outcome.status.name())
}

/// For each transition, what the package reads before it, and then its status.
fn package(server: &Server, inputs: &[Value]) -> Vec<Value> {
    let peer = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/store/npm_peer.mjs");
    serde_json::from_str(&output(Command::new("node").args([peer, &server.url, &json!(inputs).to_string()]))).unwrap()
}

fn vectors() -> Vec<Value> {
    serde_json::from_str(include_str!("../cases/latest-redis.json")).unwrap()
}

#[tokio::test]
async fn retide_writes_the_hashes_that_the_package_wrote() {
    let server = Server::redis("");
    let latest = open(&server.url).await.latest();
    for vector in vectors() {
        assert_eq!(apply(&latest, &vector["input"]).await, "applied");
        let hash = redis_cli(server.port, &["--json", "HGETALL", vector["redisKey"].as_str().unwrap()]);
        assert_eq!(serde_json::from_str::<Value>(&hash).unwrap(), vector["hash"]);
    }
}

#[tokio::test]
async fn each_reads_replays_and_blocks_the_others_records() {
    let server = Server::redis("");
    let latest = open(&server.url).await.latest::<Value>();
    let awkward =
        json!({"b": [1e21, 1e-7, 0.1, -5], "10": "\u{0}\u{2028}\"", "2": {}, "😀": null, "\u{ff5e}": true, "01": 1});
    let own = json!({"key": "é}", "kind": "upsert", "eventTime": 1.5, "receivedAt": 2, "operationId": "op", "value": awkward});
    let inputs: Vec<_> = vectors().into_iter().map(|vector| vector["input"].clone()).chain([own]).collect();
    let changed = |change: Value, owner: &str| -> Vec<Value> {
        let one = |input: &Value| {
            let mut input = input.as_object().unwrap().clone();
            input["key"] = format!("{owner} {}", input["key"]).into();
            input.extend(change.as_object().unwrap().clone());
            if input["kind"] == "terminal" {
                input.remove("value");
            }
            input.into()
        };
        inputs.iter().map(one).collect()
    };
    let same = json!({"operationId": "op"});
    let steps = [
        (same.clone(), true, "applied"),
        (same, false, "replayed"),
        (json!({"operationId": "op", "reason": "another"}), false, "operation-conflict"),
        (json!({"operationId": "end", "kind": "terminal", "eventTime": 1e300}), true, "applied"),
        (json!({"operationId": "late", "kind": "upsert", "eventTime": 1e300}), false, "blocked-by-terminal"),
    ];
    for owner in ["retide", "npm"] {
        for (change, is_owners, status) in &steps {
            let inputs = changed(change.clone(), owner);
            let answers = (*is_owners == (owner == "npm")).then(|| package(&server, &inputs));
            for (nth, input) in inputs.iter().enumerate() {
                let (found, value) = match &answers {
                    Some(answers) => (answers[nth]["status"].as_str().unwrap(), answers[nth].get("value").cloned()),
                    None => {
                        let record = latest.get(input["key"].as_str().unwrap()).await.unwrap();
                        (apply(&latest, input).await, record.and_then(|record| record.value))
                    }
                };
                assert_eq!(found, *status, "{input}");
                if *status == "replayed" {
                    assert_eq!(value.as_ref(), input.get("value"), "{input}");
                }
            }
        }
    }
}
