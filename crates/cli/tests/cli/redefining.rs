//! `create --from-table` and `rebuild`, as commands and routes, through kills and with posts arriving meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use retide_testbed::{self as testbed, fresh_url, wait_until};
use serde_json::json;

use crate::serve::Server;
use crate::{Desk, words};

const FIRST: &str = "--time t --key k --tumbling 1000 --where k!=k0";
const SECOND: &str = "--time t --key k --tumbling 300 --agg count,sum:v";

fn record(nth: u64) -> String {
    format!("{{\"t\":{},\"k\":\"k{}\",\"v\":{nth}}}\n", nth / 10, nth % 7)
}

/// Runs a command again and again, and kills it a little later each time, until it ends by itself.
pub fn run_through_kills(desk: &Desk, args: &str) {
    for round in 1.. {
        let mut child = desk.start(&words(args));
        std::thread::sleep(Duration::from_millis(15 * round * round));
        child.kill().unwrap();
        let ended = child.wait_with_output().unwrap();
        if ended.status.code().is_some() {
            return assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
        }
    }
}

#[cfg(unix)]
#[test]
fn a_child_and_a_rebuild_are_right_through_kills_while_a_server_takes_posts() {
    const INGESTED: u64 = 20_000;
    for url in ["store.db".into(), fresh_url(testbed::postgres()), fresh_url(testbed::redis())] {
        let desk = Desk::new().with("in.ndjson", (0..INGESTED).map(record).collect::<String>());
        let table = format!("table --store {url}");
        desk.run(&format!("{table} create t {FIRST}"), "").exits(0);
        desk.run(&format!("{table} ingest t in.ndjson --commit-records 1"), "").exits(0);
        let (server, is_done) = (Server::start(&desk, &format!("--store {url}")), AtomicBool::new(false));
        let client = server.client();
        let posted = std::thread::scope(|scope| {
            let poster = scope.spawn(|| {
                let mut posted = 0;
                while !is_done.load(Ordering::SeqCst) {
                    client.ok("POST /v1/tables/t/events", &record(INGESTED + posted));
                    posted += 1;
                }
                posted
            });
            let commands = scope.spawn(|| {
                run_through_kills(&desk, &format!("{table} create child --from-table t {SECOND}"));
                run_through_kills(&desk, &format!("{table} rebuild t {SECOND} --unset where --keep-as old"));
            });
            let commands = commands.join();
            is_done.store(true, Ordering::SeqCst);
            commands.and(poster.join()).unwrap()
        });
        let total = INGESTED + posted + 1;
        client.ok("POST /v1/tables/t/events", &record(total - 1));
        wait_until("the child has the last post", || client.ok("GET /v1/tables/child", "")["lag"] == 0);
        desk.run(&format!("{table} ingest t in.ndjson"), "").exits(0);

        desk.run(&format!("table --store direct.db create t {SECOND}"), "").exits(0);
        desk.run("table --store direct.db ingest t", (0..total).map(record).collect::<String>()).exits(0);
        let expected = desk.run("table --store direct.db rows t", "").out;
        for name in ["t", "child"] {
            assert_eq!(desk.run(&format!("{table} rows {name}"), "").out, expected, "{name} in {url}");
        }
        for name in ["t", "child", "old"] {
            desk.run(&format!("{table} verify {name}"), "").exits(0);
        }
    }
}

#[test]
fn the_routes_create_a_child_and_rebuild_a_table_that_another_server_has_open() {
    let desk = Desk::new();
    let servers = [(); 2].map(|()| Server::start(&desk, ""));
    let [first, second] = [&servers[0], &servers[1]].map(Server::client);
    first.ok("PUT /v1/tables/t", r#"{"time": "t", "tumbling": "10", "where": ["v!=7"]}"#);
    second.ok("POST /v1/tables/t/events", "t,v\n1,5\n2,7\n11,1\n");
    let child = first.ok("PUT /v1/tables/child", r#"{"time": "t", "tumbling": "10", "from_table": "t"}"#);
    assert_eq!((&child["summary"]["applied"], &child["lag"]), (&json!(3), &json!(0)));
    let close = second.ok("POST /v1/tables/t/watermark", r#"{"to": 100}"#)["version"].clone();
    let cursor = second.ok("GET /v1/tables/t/rows?limit=1", "")["next"].as_str().unwrap().to_owned();
    let mut follower = second.events("GET /v1/tables/t/changes");

    let mut request = json!({"flags": {"agg": ["sum:v"]}, "unset": ["where"], "skip_advance": [close]});
    assert_eq!(first.call("POST /v1/tables/t/rebuild", &request.to_string()).0, 400);
    request["keep_as"] = "old".into();
    let mut dry_run = request.clone();
    dry_run["dry_run"] = true.into();
    dry_run["limit"] = 1.into();
    let before = json!({"start": 0, "end": 10, "count": 1, "phase": "final"});
    let after = json!({"start": 0, "end": 10, "sum_v": 12, "phase": "open"});
    let expected = json!({"differing": 2, "differences": [{"before": before, "after": after}], "warnings": []});
    assert_eq!(first.ok("POST /v1/tables/t/rebuild", &dry_run.to_string()), expected);
    for _ in 0..2 {
        let answer = first.ok("POST /v1/tables/t/rebuild", &request.to_string());
        assert_eq!(answer["table"]["final_rows"], 0);
        assert!(answer["warnings"][0].as_str().unwrap().contains("child"), "{answer}");
    }

    assert_eq!(follower.find(|event| event["code"].is_string()).unwrap()["code"], "rebuilt");
    let (status, problem) = second.call(&format!("GET /v1/tables/t/rows?cursor={cursor}"), "");
    assert_eq!((status, &problem["code"]), (409, &json!("rebuilt")));
    assert_eq!(second.ok("GET /v1/tables/t/rows", "")["rows"][0], after);
    assert_eq!(second.call("POST /v1/tables/old/events", "t,v\n200,1\n").1["code"], "read-only");
}

#[test]
fn a_sync_that_follows_refills_its_mirror_after_a_rebuild() {
    let desk = Desk::new();
    desk.run("table create t --time t --tumbling 10", "").exits(0);
    desk.run("table ingest t", "t,v\n1,5\n").exits(0);
    let url = &testbed::postgres().url;
    let mut sync = desk.start(&words(&format!("table sync t --to {url} --into redefined --follow")));
    let has = |column: &str| {
        let columns = "SELECT column_name FROM information_schema.columns WHERE table_name = 'redefined'";
        testbed::psql(url, columns).contains(column)
    };
    wait_until("the mirror exists", || has("count"));
    desk.run("table rebuild t --agg sum:v --keep-as old", "").exits(0);
    wait_until("it is refilled", || has("sum_v") && testbed::psql(url, "SELECT sum_v FROM redefined").contains('5'));
    sync.kill().unwrap();
    sync.wait().unwrap();
}

#[test]
fn records_that_only_a_child_refuses_are_reported() {
    let desk = Desk::new();
    desk.run("table create t --time t --tumbling 10", "").exits(0);
    desk.run("table ingest t", "t,v\n1,x\n").exits(0);
    let create = "table create child --from-table t --time t --tumbling 10 --agg sum:v";
    desk.run(create, "").exits(1).says("newly refused: 1");
    desk.run(create, "").exits(0);
    desk.run("table ingest t", "t\n2\n3\n").exits(0).says("the child child refused: 2");
    desk.run("table catch-up child", "").exits(0).says("invalid 3");
    desk.run("table rebuild t --agg sum:v --keep-as old", "").exits(2).says("cannot read the records from stdin:2 on");
}

#[test]
fn a_retraction_names_the_children_that_may_count_other_events() {
    let desk = Desk::new();
    desk.run("table create t --time t --id id --tumbling 10 --where ok=yes", "").exits(0);
    desk.run("table create failures --from-table t --time t --id id --tumbling 10 --where ok=no", "").exits(0);
    desk.run("table ingest t", "id,t,ok\na,1,yes\nb,1,no\n").exits(0);
    desk.run("table retract t --to 5", "").exits(0).says("its child \"failures\" has another filter");
}

#[test]
fn the_versions_of_a_child_are_named_where_they_differ_from_its_parents() {
    let desk = Desk::new().with("plans.csv", "k,from,every\nb,0,7\n");
    let job = "--time t --key k --id id --tumbling 10 --adjust forever";
    desk.run(&format!("table create t {job}"), "").exits(0);
    desk.run(&format!("table create child --from-table t {job} --schedule plans.csv"), "").exits(0);
    desk.run(&format!("table create grandchild --from-table child {job}"), "").exits(0);
    desk.run("table ingest t", "id,t,k\nx,1,a\n").exits(0);
    desk.run("table advance t --to 10", "").exits(0).says("version 3:").says("in child, this is version 4");
    desk.run("table advance t --to 20", "").exits(0).says("in grandchild, this is version 5");
    desk.run("table retract t --id x", "").exits(0).says("version 5:").says("in child, this is version 6");
    assert!(desk.run("table adjustments child --after 5 --through 6 --net", "").out.contains("\"change_count\":-1"));

    let undone = desk.run("table rebuild t --skip-advance 4 --keep-as old", "");
    undone.exits(0).says("child has taken that advance too; rebuild it with --skip-advance 5");
    let mistaken = desk.run("table rebuild child --skip-advance 4 --keep-as old-child", "");
    mistaken.exits(0).says("version 3 of its parent, which keeps that advance");
}

#[test]
fn a_write_to_a_parent_warns_of_what_its_children_make_of_it() {
    let desk = Desk::new();
    desk.run("table create t --time t --id id --tumbling 10 --adjust forever", "").exits(0);
    desk.run("table create child --from-table t --time t --id id --tumbling 10 --agg sum:misspelt", "").exits(0);
    desk.run("table ingest t", "{\"id\":\"x\",\"t\":1,\"v\":2}\n").exits(0).says("misspelt");
    desk.run("table advance t --to 10", "").exits(0);
    desk.run("table retract t --id x", "").exits(0).says("the child child refused: 1");
}

#[test]
fn the_dry_run_of_a_rebuild_notices_what_leaves_the_final_rows_alone() {
    let desk = Desk::new();
    desk.run("table create t --time t --id id --tumbling 10 --agg sum:v --adjust forever", "").exits(0);
    desk.run("table ingest t", "id,t,v\nx,1,10\n").exits(0);
    desk.run("table advance t --to 10", "").exits(0);
    desk.run("table ingest t", "id,t,v\nx,1,4\n").exits(0);
    assert!(!desk.run("table rebuild t --filter v>3 --dry-run", "").exits(0).err.contains("warning"));
    desk.run("table rebuild t --filter v>5 --dry-run", "").exits(0).says("with their adjustments applied: 1");
    desk.run("table rebuild t --unset adjust --dry-run", "").exits(0).says("would be newly refused: 1");
}

#[test]
fn an_advance_says_what_becomes_of_the_children() {
    let desk = Desk::new();
    desk.run("table create t --time t --tumbling 10 --max-delay 0", "").exits(0);
    desk.run("table create child --from-table t --time t --tumbling 5", "").exits(0);
    desk.run("table ingest t", "t\n1\n6\n10\n").exits(0);
    desk.run("table advance t --to 20 --dry-run", "").exits(0).says("in child, rows that would become final 3");
    desk.run("table advance t --to 10 --dry-run", "").exits(0).says("the child child does not move");
    desk.run("table advance t --to 10", "").exits(0).says("the child child does not move");
    assert!(!desk.run("table advance t --to 20", "").exits(0).err.contains("warning"));
}
