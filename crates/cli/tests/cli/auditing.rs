//! `retide table events`, `retract` and safe closing, as commands and as routes. `docs/auditing.md` runs the usual path.

use serde_json::{Value, json};

use crate::serve::{Client, Server};
use crate::{Desk, json_lines};

fn desk() -> Desk {
    let line = |nth: u32| format!("e{nth},c{},m{},2020-01-{:02},{nth}\n", nth % 2, nth % 3, 1 + nth / 4);
    let desk = Desk::new().with("a.csv", format!("id,k,j,t,v\n{}", (0..24).map(line).collect::<String>()));
    desk.run("table create t --time t --key k,j --id id --tumbling 1mo --agg sum:v", "").exits(0);
    desk.run("table ingest t a.csv", "").exits(0);
    desk
}

#[test]
fn events_are_listed_and_retracted_by_the_first_parts_of_a_key() {
    let desk = desk();
    let count = |args: &str| json_lines(&desk.run(&format!("table {args}"), "").exits(0).out).len();
    assert_eq!(
        ["events t", "events t --key c1", "events t --key c1,m0", "events t --key c"].map(count),
        [24, 12, 4, 0]
    );
    assert_eq!(["rows t --key c1", "rows t --key c1 --key m0", "rows t --key c"].map(count), [3, 1, 0]);
    desk.run("table retract t", "").exits(2).says("at least one of");
    desk.run("table events t --history", "").exits(2).says("--id");
    desk.run("table retract t --key nobody", "").exits(0).says("no event matches");
    desk.run("table retract t --key c1 --filter v~>~10 --dry-run", "").exits(0).says("events to retract 7");
    desk.run("table retract t --key c1 --filter v~>~10", "").exits(0).says("version 3: events retracted 7");
    desk.run("table advance t --to 2020-02-01", "").exits(0);
    desk.run("table retract t --key c0", "").exits(2).says("nothing was retracted").says("final row");
    assert_eq!(count("events t"), 17);
}

#[test]
fn advancing_past_the_wall_clock_warns_a_script() {
    let desk = desk();
    desk.run("table advance t --to 9020-02-01 --dry-run", "")
        .exits(0)
        .prints("rows that would become final 6, from 2020-01-01T00:00:00Z to 2020-02-01T00:00:00Z\n")
        .says("in the future");
    assert!(!desk.run("table advance t --to 2020-01-09", "").exits(0).err.contains("warning"));
    desk.run("table advance t --to 9020-02-01", "").exits(0).says("in the future").says("rows made final 6");
    assert!(!desk.run("table advance t --to end --force", "").exits(0).err.contains("warning"));
}

#[cfg(target_os = "linux")]
#[test]
fn advancing_past_the_wall_clock_asks_on_a_terminal() {
    let desk = desk();
    let answer = |answer: &str| {
        desk.shell(&format!("echo {answer} | script -qec \"$RETIDE table advance t --to 9020-02-01\" /dev/null"))
    };
    let final_rows = || json_lines(&desk.run("table status t", "").out)[0]["final_rows"].clone();
    assert!(answer("").exits(2).out.contains("go on? [y/N]"));
    assert_eq!(final_rows(), 0);
    answer("y").exits(0);
    assert_eq!(final_rows(), 6);
}

/// The lists `name` of all pages. `between` runs after the first.
fn paged(client: &Client, request: &str, name: &str, between: impl Fn()) -> Vec<Value> {
    let mut page = client.ok(request, "");
    between();
    let mut items = Vec::new();
    loop {
        items.extend(page[name].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else { return items };
        page = client.ok(&format!("{request}&cursor={next}"), "");
    }
}

#[test]
fn pages_are_of_one_version_and_one_request() {
    let desk = desk();
    let server = Server::start(&desk, "");
    let client = server.client();
    let amend =
        || drop(client.ok("POST /v1/tables/t/events", "id,k,j,t,v\ne23,c1,m2,2020-01-01,0\ne23,c1,m2,2020-01-01,0\n"));
    let events = json_lines(&desk.run("table events t --key c1", "").out);
    assert_eq!(paged(&client, "GET /v1/tables/t/events?key=c1&limit=5", "events", amend), events);
    let history = json_lines(&desk.run("table events t --id e23 --history", "").out);
    assert_eq!(history.len(), 3);
    assert_eq!(paged(&client, "GET /v1/tables/t/events/history?id=e23&limit=1", "records", || ()), history);

    let explain = "GET /v1/tables/t/explain?key=c1&key=m2&start=2020-01-01";
    let whole = client.ok(explain, "");
    assert_eq!(paged(&client, &format!("{explain}&limit=1"), "members", || ()), *whole["members"].as_array().unwrap());
    let retract = || drop(client.ok("POST /v1/tables/t/retractions", r#"{"id": ["e5"]}"#));
    assert_eq!(paged(&client, &format!("{explain}&limit=2"), "steps", retract), *whole["steps"].as_array().unwrap());

    for route in ["rows", "events"] {
        let first = client.ok(&format!("GET /v1/tables/t/{route}?key=c1&limit=1"), "");
        let cursor = first["next"].as_str().unwrap();
        for other in ["key=c0&", ""] {
            let (status, problem) = client.call(&format!("GET /v1/tables/t/{route}?{other}cursor={cursor}"), "");
            assert!(status == 400 && problem["detail"].as_str().unwrap().contains("other parameters"), "{problem}");
        }
    }
}

#[test]
fn routes_that_destroy_have_dry_runs() {
    let desk = desk();
    let server = Server::start(&desk, "");
    let client = server.client();
    let post = |route: &str, body: Value| client.call(&format!("POST /v1/tables/t/{route}"), &body.to_string());
    let (_, preview) = post("retractions", json!({"key": ["c0", "m0"], "dry_run": true}));
    assert_eq!([&preview["version"], &preview["events"], &preview["deltas"][0]["before"]["sum_v"]], [2, 4, 36]);
    assert_eq!(
        post("retractions", json!({"filter": "v < 2", "to": "2020-02-01"})),
        (200, json!({"version": 3, "events": 2}))
    );
    assert_eq!(post("retractions", json!({})).0, 400);

    let (_, dry) = post("watermark", json!({"to": "9020-01-01", "dry_run": true}));
    assert_eq!(dry["preview"], json!({"rows": 6, "start": "2020-01-01T00:00:00Z", "end": "2020-02-01T00:00:00Z"}));
    assert_eq!(post("watermark", json!({"to": "2020-02-01"})), (200, json!({"version": 4})));
    assert!(post("watermark", json!({"to": "9020-01-01"})).1["warning"].as_str().unwrap().contains("in the future"));
    assert_eq!(post("watermark", json!({"to": "end", "force": true})), (200, json!({"version": 6})));
    assert_eq!(post("retractions", json!({"key": ["c0"]})).0, 422);
}
