//! `erase`, as a command and a route, through kills and with posts arriving meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};

use retide_testbed::{self as testbed, fresh_url, wait_until};
use serde_json::json;

use crate::redefining::run_through_kills;
use crate::serve::Server;
use crate::{Desk, words};

const JOB: &str = "--time t --key k --id id --tumbling 300 --max-delay 100 --agg count,sum:v";

fn record(nth: u64, key: &str) -> String {
    format!("{{\"id\":{nth},\"t\":{},\"k\":\"{key}\",\"v\":{nth}}}\n", nth / 10)
}

#[cfg(unix)]
#[test]
fn a_key_is_erased_through_kills_while_a_server_takes_posts() {
    const INGESTED: u64 = 10_000;
    let key_of = |nth: u64| if nth < INGESTED && nth.is_multiple_of(3) { "wonka" } else { "acme" };
    let records = |count: u64| (0..count).map(|nth| record(nth, key_of(nth))).collect::<String>();
    for url in ["store.db".into(), fresh_url(testbed::postgres()), fresh_url(testbed::redis())] {
        let desk = Desk::new().with("in.ndjson", records(INGESTED));
        let table = format!("table --store {url}");
        desk.run(&format!("{table} create t {JOB}"), "").exits(0);
        desk.run(&format!("{table} create child --from-table t {JOB}"), "").exits(0);
        desk.run(&format!("{table} ingest t in.ndjson --commit-records 1"), "").exits(0);
        let (server, is_done) = (Server::start(&desk, &format!("--store {url}")), AtomicBool::new(false));
        let client = server.client();
        let total = std::thread::scope(|scope| {
            let poster = scope.spawn(|| {
                let mut total = INGESTED;
                while !is_done.load(Ordering::SeqCst) {
                    client.ok("POST /v1/tables/t/events", &record(total, "acme"));
                    total += 1;
                    std::thread::sleep(std::time::Duration::from_millis(5));
                }
                total
            });
            let erased = scope.spawn(|| run_through_kills(&desk, &format!("{table} erase t --key wonka"))).join();
            is_done.store(true, Ordering::SeqCst);
            erased.and(poster.join()).unwrap()
        });
        client.ok("POST /v1/tables/t/events", &record(total, "acme"));
        wait_until("the child has the last post", || client.ok("GET /v1/tables/child", "")["lag"] == 0);
        // The file's position has carried over, so the key does not come back.
        desk.run(&format!("{table} ingest t in.ndjson"), "").exits(0).says("read 0");

        desk.run(&format!("table --store direct.db create t {JOB}"), "").exits(0);
        desk.run("table --store direct.db ingest t", records(total + 1)).exits(0);
        let expected = desk.run("table --store direct.db rows t --key acme", "").out;
        for name in ["t", "child"] {
            assert_eq!(desk.run(&format!("{table} rows {name}"), "").out, expected, "{name} in {url}");
            desk.run(&format!("{table} verify {name}"), "").exits(0);
        }
    }
}

#[test]
fn the_route_erases_from_a_table_that_another_server_and_a_sync_have_open() {
    let desk = Desk::new();
    let servers = [(); 2].map(|()| Server::start(&desk, ""));
    let [first, second] = [&servers[0], &servers[1]].map(Server::client);
    first.ok("PUT /v1/tables/t", r#"{"time": "t", "tumbling": "10", "key": ["k"]}"#);
    second.ok("POST /v1/tables/t/events", "t,k\n1,wonka\n2,acme\n");
    let url = &testbed::postgres().url;
    desk.run(&format!("table sync t --to {url} --into erased"), "").exits(0);
    let mut sync = desk.start(&words(&format!("table sync t --to {url} --into erased --follow")));

    assert_eq!(first.call("POST /v1/tables/t/erasures", r#"{"key": []}"#).0, 400);
    let mut expected = json!({"table": "t", "version": null, "records": 1, "rows": 1, "adjustments": 0, "rejects": 0, "shares_rows": false});
    assert_eq!(
        first.ok("POST /v1/tables/t/erasures", r#"{"key": ["wonka"], "dry_run": true}"#)["tables"],
        json!([expected])
    );
    expected["version"] = 3.into();
    assert_eq!(first.ok("POST /v1/tables/t/erasures", r#"{"key": ["wonka"]}"#)["tables"], json!([expected]));
    assert_eq!(second.ok("GET /v1/tables/t", "")["last_erasure"], 3);
    assert_eq!(second.ok("GET /v1/tables/t/rows", "")["rows"].as_array().unwrap().len(), 1);
    wait_until("the mirror has dropped the row", || testbed::psql(url, "SELECT k FROM erased").trim() == "acme");
    sync.kill().unwrap();
    sync.wait().unwrap();
}

#[test]
fn a_table_that_is_left_with_the_key_gives_exit_1() {
    let desk = Desk::new();
    desk.run("table create t --time t --key k --tumbling 10", "").exits(0);
    desk.run("table ingest t", "t,k\n1,wonka\n").exits(0);
    desk.run("table archive t --to archive", "").exits(0);
    desk.run("table rebuild t --keep-as old", "").exits(0);
    desk.run("table erase t --key wonka", "")
        .exits(1)
        .says("may still be in the table \"old\"")
        .says("delete the folder table_t-");
    desk.run("table drop old", "").exits(0);
    desk.run("table erase t --key wonka", "").exits(0).says("backups");
    assert!(!String::from_utf8_lossy(&std::fs::read(desk.0.path().join("retide.db")).unwrap()).contains("wonka"));
}

#[test]
fn a_comma_is_part_of_the_key() {
    let desk = Desk::new();
    desk.run("table create t --time t --key k,j --tumbling 10", "").exits(0);
    desk.run("table ingest t", "t,k,j\n1,\"a,b\",c\n1,a,b\n").exits(0);
    desk.run("table erase t --key a,b", "").exits(0);
    assert_eq!(desk.run("table rows t --output-format csv", "").out, "k,j,start,end,count,phase\na,b,0,10,1,open\n");
}
