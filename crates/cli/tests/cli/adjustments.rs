//! Adjustments, as commands and as routes. `docs/adjustments.md` runs the usual path.

use serde_json::{Value, json};

use crate::serve::Server;
use crate::{Desk, json_lines};

/// A table whose January is closed at version 3, and then gets a refund and a late event.
fn desk() -> Desk {
    let desk = Desk::new()
        .with("a.csv", "id,k,t,v\n1,a,2020-01-05,100\n2,a,2020-01-06,20.5\n3,b,2020-01-07,7\n")
        .with("late.csv", "id,k,t,v\n1,a,2020-01-05,0\n4,c,2020-01-09,1\n");
    desk.run("table create t --time t --key k --id id --tumbling 1mo --agg sum:v --adjust 30d", "").exits(0);
    for command in ["ingest t a.csv", "advance t --to 2020-02-01", "ingest t late.csv"] {
        desk.run(&format!("table {command}"), "").exits(0);
    }
    desk
}

fn column(desk: &Desk, command: &str, name: &str) -> Value {
    json_lines(&desk.run(&format!("table {command}"), "").exits(0).out).iter().map(|line| line[name].clone()).collect()
}

#[test]
fn late_records_are_booked_until_the_time_is_up() {
    let desk = desk();
    assert_eq!(column(&desk, "rows t", "sum_v"), json!([120.5, 7]));
    assert_eq!(column(&desk, "rows t --restated", "sum_v"), json!([20.5, 7, 1]));
    assert_eq!(column(&desk, "adjustments t", "change_sum_v"), json!([-100, 1]));
    desk.run("table retract t --key c", "").exits(0);
    assert_eq!(column(&desk, "adjustments t --key c", "after_sum_v"), json!([1, null]));
    assert_eq!(column(&desk, "adjustments t --net", "k"), json!(["a"]));
    assert_eq!(column(&desk, "adjustments t --net --after 4", "change_sum_v"), json!([-1]));
    assert_eq!(column(&desk, "events t", "id"), json!(["1", "2", "3"]));
    desk.run("table adjustments t --through 9", "").exits(2).says("9");

    desk.run("table advance t --to 9020-01-01", "").exits(2).says("--force");
    desk.run("table advance t --to 2020-03-02", "").exits(0);
    desk.run("table retract t --key b", "").exits(2).says("nothing was retracted");
    desk.run("table verify t", "").exits(0);
}

#[test]
fn a_rebuild_books_what_the_table_refused() {
    let desk = desk();
    desk.run("table rebuild t --unset adjust --keep-as first", "").says("newly refused: 2");
    desk.run("table adjustments t", "").exits(2).says("--adjust");
    desk.run("table rebuild t --adjust forever --keep-as second", "").exits(0);
    assert_eq!(column(&desk, "adjustments t", "change_sum_v"), json!([-100, 1]));
}

#[test]
fn routes_give_what_the_command_does() {
    let desk = desk();
    let server = Server::start(&desk, "");
    let client = server.client();
    let lines = |command: &str| Value::from(json_lines(&desk.run(command, "").exits(0).out));
    assert_eq!(
        client.ok("GET /v1/tables/t/adjustments?net=true", "")["adjustments"],
        lines("table adjustments t --net")
    );
    assert_eq!(client.ok("GET /v1/tables/t/rows?restated=true", "")["rows"], lines("table rows t --restated"));
    let preview = client.ok("POST /v1/tables/t/retractions", r#"{"key": ["b"], "dry_run": true}"#);
    assert_eq!(preview["adjustments"][0]["change_sum_v"], -7);
    assert_eq!(client.call("POST /v1/tables/t/watermark", r#"{"to": "9020-01-01"}"#).0, 409);
}

#[test]
fn a_credit_note_covers_every_closed_window_into_which_a_level_was_carried() {
    let desk = Desk::new();
    desk.run("table create t --time t --tumbling 10 --agg integral:v --adjust forever", "").exits(0);
    desk.run("table ingest t", "t,v\n0,10\n").exits(0);
    desk.run("table advance t --to 25", "").exits(0);
    desk.run("table ingest t", "t,v\n5,4\n").exits(0);
    assert_eq!(column(&desk, "adjustments t --net --fill", "change_integral_v"), json!([-30, -60]));
}
