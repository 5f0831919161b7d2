//! Two servers take posts for one table, while one is killed and the other is paused past its lease.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use retide_testbed::{self as testbed, fresh_url, wait_until};

use crate::serve::{Client, Server};
use crate::{Desk, signal};

#[tokio::main(flavor = "current_thread")]
async fn is_leased(url: &str) -> bool {
    !retide_store::Store::open(url).await.unwrap().leases().list().await.unwrap().is_empty()
}

/// Sets the flag when the test ends in any way, so that its threads do.
struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

fn every_acknowledged_event_counts_once(url: &str) {
    let (desk, args) = (Desk::new(), format!("--store {url}&timeout_ms=3000"));
    let (mut first, second) = (Server::start(&desk, &args), Server::start(&desk, &args));
    // With no ids, an event that was taken twice would count twice.
    first.client().ok("PUT /v1/tables/t", r#"{"time": "t", "key": ["k"], "tumbling": "1"}"#);
    let (urls, acknowledged, is_over) =
        (Mutex::new([first.url.clone(), second.url.clone()]), AtomicU64::new(0), AtomicBool::new(false));
    let client =
        |turn: usize| Client { url: urls.lock().unwrap()[turn % 2].clone(), patience: Duration::from_millis(700) };
    let go_on = || {
        let goal = acknowledged.load(SeqCst) + 60;
        wait_until("posts are acknowledged", || acknowledged.load(SeqCst) >= goal);
    };
    let post = |writer: usize| {
        let mut turn = writer;
        for nth in (0..).take_while(|_| !is_over.load(SeqCst)) {
            let (request, body) = (
                format!("POST /v1/tables/t/events\nIdempotency-Key: {writer} {nth}"),
                format!("k,t\n{writer},{nth}\n"),
            );
            wait_until("a post is taken", || {
                let answer = client(turn).try_call(&request, &body).ok();
                assert!(answer.as_ref().is_none_or(|(status, _)| matches!(status, 200 | 503)), "{answer:?}");
                let is_taken = answer.is_some_and(|(status, _)| status == 200);
                turn += usize::from(!is_taken || nth % 20 == 0);
                is_taken
            });
            acknowledged.fetch_add(1, SeqCst);
        }
    };
    let subscribe = || {
        let mut seen = Vec::new();
        for turn in (0..).take_while(|_| !is_over.load(SeqCst)) {
            let events = client(turn).events(&format!("GET /v1/tables/t/changes\nLast-Event-ID: {}", seen.len()));
            seen.extend(events.map(|event| format!("{event}\n")));
            std::thread::sleep(Duration::from_millis(20));
        }
        seen
    };
    let mut seen = std::thread::scope(|scope| {
        let (_ending, subscriber) = (Ending(&is_over), scope.spawn(subscribe));
        (0..6).for_each(|writer| drop(scope.spawn(move || post(writer))));
        go_on();
        first.child.kill().unwrap();
        go_on();
        wait_until("the other is paused with the lease", || {
            signal(&second.child, "STOP");
            let is_held = is_leased(url);
            if !is_held {
                signal(&second.child, "CONT");
            }
            is_held
        });
        first = Server::start(&desk, &args);
        urls.lock().unwrap()[0] = first.url.clone();
        go_on();
        std::thread::sleep(Duration::from_secs(2));
        signal(&second.child, "CONT");
        go_on();
        is_over.store(true, SeqCst);
        subscriber.join().unwrap()
    });

    let (status, count) = (second.client().ok("GET /v1/tables/t", ""), acknowledged.load(SeqCst));
    assert_eq!([&status["summary"]["read"], &status["live_rows"]], [count; 2]);
    let rest = first.client().events(&format!("GET /v1/tables/t/changes\nLast-Event-ID: {}", seen.len()));
    seen.extend(rest.take(status["version"].as_u64().unwrap() as usize - seen.len()).map(|event| format!("{event}\n")));
    assert!(seen.iter().zip(1..).all(|(line, version)| line.contains(&format!("\"version\":{version},"))));
    desk.run("verify", seen.concat())
        .exits(0)
        .prints(&format!("ok: version {}, rows {count}, final 0\n", status["version"]));
}

#[test]
fn on_postgres() {
    every_acknowledged_event_counts_once(&fresh_url(testbed::postgres()));
}

#[test]
fn on_redis() {
    every_acknowledged_event_counts_once(&fresh_url(testbed::redis()));
}
