//! Debezium's change events, as its default settings write them.

use serde_json::json;

use crate::inputs::suggestion;
use crate::serve::Server;
use crate::*;

const SUM: &str = "window --time t --id id --tumbling 10 --agg count,sum:v --output-format csv";
const UNAVAILABLE: &str = "__debezium_unavailable_value";

fn total(count: u32, sum: &str) -> String {
    format!("start,end,count,sum_v\n0,10,{count},{sum}\n")
}

fn change(table: &str, op: &str, before: Value, after: Value) -> Value {
    let source = json!({"connector": "postgresql", "db": "shop", "schema": "public", "table": table, "lsn": 7});
    json!({"before": before, "after": after, "op": op, "source": source, "ts_ms": 1})
}

fn insert(row: Value) -> Value {
    change("orders", "c", json!(null), row)
}

fn with_schema(column: Value, payload: Value) -> Value {
    let image = |name| json!({"type": "struct", "field": name, "fields": [column]});
    json!({"schema": {"type": "struct", "fields": [image("before"), image("after")]}, "payload": payload})
}

fn decimal(column: &str, scale: u32) -> Value {
    json!({"field": column, "name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": scale.to_string()}})
}

fn lines(events: &[Value]) -> String {
    events.iter().map(|event| format!("{event}\n")).collect()
}

#[test]
fn another_tables_events_never_touch_an_id() {
    let events = lines(&[
        insert(json!({"id": 1, "t": 1, "v": 10})),
        insert(json!({"id": 2, "t": 1, "v": 20})),
        change("customers", "c", json!(null), json!({"id": 1, "t": 5000})),
        change("customers", "u", json!({"id": 2}), json!({"id": 3})),
        change("customers", "d", json!({"id": 2}), json!(null)),
        change("customers", "t", json!(null), json!(null)),
        change("notes", "c", json!(null), json!({"key": "no id"})),
        insert(json!({"id": 3, "t": 1, "v": 40})),
    ]);
    for flags in ["", "--revision ts_ms", "--max-delay 0 --remember 0"] {
        let ran =
            retide(&format!("{SUM} --where source.table=orders {flags}"), &events).exits(0).prints(&total(3, "70"));
        assert!(!ran.says("filtered 5").err.contains("warning"));
    }
    retide(SUM, &events).says("stdin:3: this change is to the table \"shop.public.customers\"");

    let desk = Desk::new().with("in", &events);
    assert!(suggestion(&desk, "in").contains("--where source.table=orders"));
    desk.run("table create t --time t --id id --tumbling 10 --agg sum:v --where source.table=orders", "").exits(0);
    desk.run("table ingest t in", "").exits(0).says("filtered 5");
    desk.run("table verify t", "").exits(0);
    assert_eq!(json_lines(&desk.run("table rows t", "").out)[0]["sum_v"], 70);
}

#[test]
fn decimals_are_decoded_by_the_schema_of_each_event() {
    let typed = |id: u32, scale, value| with_schema(decimal("v", scale), insert(json!({"id": id, "t": 1, "v": value})));
    let events = [
        typed(1, 2, json!("B88=")),
        typed(2, 3, json!("B88=")),
        // This is base64 too, for -2,929,355.
        typed(3, 0, json!("0001")),
        typed(4, 2, json!(0.5)),
        insert(json!({"id": 5, "t": 1, "v": {"scale": 1, "value": "/w=="}})),
    ];
    retide(SUM, lines(&events)).exits(0).prints(&total(5, "-2929332.611"));
    retide(SUM, lines(&[insert(json!({"id": 1, "t": 1, "v": "B88="}))])).exits(1).says("decimal.handling.mode");
}

#[test]
fn times_are_decoded_by_their_named_types() {
    let flags = "window --time t --id id --tumbling 1d --timezone Europe/Paris --output-format csv";
    let typed = |name: &str, count: i64| {
        with_schema(json!({"field": "t", "name": name}), insert(json!({"id": 1, "t": count}))).to_string()
    };
    let day_of = |ran: Ran| ran.exits(0).out.lines().nth(1).unwrap()[..10].to_owned();
    assert_eq!(day_of(retide(flags, typed("io.debezium.time.Date", 20_484))), "2026-01-31");
    assert_eq!(day_of(retide(flags, typed("org.apache.kafka.connect.data.Date", -1))), "1969-12-31");

    // 2026-01-31 23:30 on the database's clock.
    let seconds = 1_769_902_200;
    for event in [
        typed("io.debezium.time.Timestamp", seconds * 1000),
        typed("io.debezium.time.MicroTimestamp", seconds * 1_000_000),
        typed("io.debezium.time.NanoTimestamp", seconds * 1_000_000_000),
        insert(json!({"id": 1, "t": seconds * 1_000_000})).to_string(),
    ] {
        assert_eq!(day_of(retide(flags, &event).says("pass --input-timezone Europe/Paris")), "2026-02-01");
        let local = retide(&format!("{flags} --input-timezone Europe/Paris"), &event);
        assert!(!local.err.contains("warning"), "{local:?}");
        assert_eq!(day_of(local), "2026-01-31");
    }
    // The envelope's own times are instants.
    let mut event = insert(json!({"id": 1}));
    event["ts_ms"] = json!(seconds * 1000);
    let by_envelope = flags.replace("--time t", "--time ts_ms --input-timezone Europe/Paris");
    assert_eq!(day_of(retide(&by_envelope, event.to_string())), "2026-02-01");

    retide(flags, insert(json!({"id": 1, "t": 20_484})).to_string()).exits(1).says("value.converter.schemas.enable");
    let as_ticks = "window --time t --id t --revision t --tumbling 10 --agg max:t --members --output-format ndjson";
    retide(as_ticks, typed("io.debezium.time.Timestamp", 7))
        .exits(0)
        .prints("{\"start\":0,\"end\":10,\"max_t\":7,\"members\":[\"7\"]}\n");
}

#[test]
fn an_unavailable_value_comes_from_the_before_image_or_is_refused() {
    let row = |tags: &str, v: u32| json!({"id": 1, "t": 1, "tags": tags, "v": v});
    let tags = r#"{"team":"red"}"#;
    let events = |before| lines(&[insert(row(tags, 1)), change("orders", "u", before, row(UNAVAILABLE, 2))]);
    for reading in ["--where tags!=", "--where tags.team=red"] {
        let flags = format!("{SUM} {reading}");
        retide(&flags, events(row(tags, 1))).exits(0).prints(&total(1, "2"));
        for before in [json!(null), json!({"id": 1, "tags": null}), row(UNAVAILABLE, 1)] {
            retide(&flags, events(before)).exits(1).prints(&total(1, "1")).says("REPLICA IDENTITY to FULL");
        }
    }
    retide(SUM, events(json!(null))).exits(0).prints(&total(1, "2"));
}

#[test]
fn flattened_records_delete_and_inspect_suggests_that() {
    let row =
        |id: u32, v: Value, deleted: &str| json!({"id": id, "t": 1, "v": v, "__deleted": deleted, "__table": "orders"});
    let rows = [row(1, json!(5), "false"), row(2, json!(7), "false"), row(1, json!(5), "true")];
    let desk = Desk::new().with("in", lines(&rows));
    assert!(suggestion(&desk, "in").contains("--id id --op __deleted"));
    desk.run(&format!("{SUM} in"), "").says("pass --id, and --op __deleted");

    let flags = format!("{SUM} --op __deleted --where __table=orders");
    let other = json!({"id": 2, "__deleted": "true", "__table": "customers"});
    retide(&flags, lines(&rows) + &lines(&[other])).exits(0).prints(&total(1, "7"));
    retide(&flags, lines(&[row(1, json!(UNAVAILABLE), "false")])).exits(1).says("(unavailable-value)");

    let wrapped = |row| json!({"schema": {"type": "struct", "fields": [decimal("v", 2)]}, "payload": row});
    let rows = [row(1, json!("AQ=="), "false"), row(2, json!("B88="), "false"), row(1, json!(null), "true")];
    retide(&flags, lines(&rows.map(wrapped))).exits(0).prints(&total(1, "19.99"));
}

#[test]
fn markers_heartbeats_and_messages_are_skipped_wherever_they_are() {
    let notices = [
        json!({"status": "BEGIN", "id": "571:53195829", "event_count": null, "data_collections": null, "ts_ms": 1}),
        json!({"status": "END", "id": "571", "event_count": 1, "data_collections": [{"event_count": 1}]}),
        json!({"ts_ms": 1}),
        json!({"op": "m", "ts_ms": 1, "source": {"connector": "postgresql"}, "message": {"prefix": "p", "content": ""}}),
        json!({"source": {"connector": "mysql"}, "databaseName": "shop", "ddl": "DROP TABLE x", "tableChanges": []}),
    ];
    for first in &notices {
        let events = [&[first.clone(), insert(json!({"id": 1, "t": 1, "v": 3}))][..], &notices].concat();
        let wrapped: Vec<Value> = events.iter().map(|event| with_schema(json!({}), event.clone())).collect();
        for input in [lines(&events), lines(&wrapped), format!("{:#}", json!(events))] {
            retide(SUM, &input).exits(0).prints(&total(1, "3")).says("read 1 =");
            assert!(retide("inspect -", &input).out.contains("Debezium change events, 1 records"), "{input}");
        }
    }
    retide("window --time ts_ms --tumbling 10", "{\"ts_ms\":1}\n{\"ts_ms\":2}\n").exits(0).says("applied 2");
    retide(SUM, lines(&[insert(json!({"id": 1, "t": 1, "v": 3})), json!({"id": 2})])).exits(1).says("(bad-op)");
}

#[test]
fn a_truncate_is_refused_and_says_what_it_left() {
    let truncate = json!({"op": "t", "ts_ms": 1, "source": {"connector": "postgresql", "table": "orders"}});
    let row = insert(json!({"id": 1, "t": 1, "v": 3}));
    for events in [[row.clone(), truncate.clone()], [truncate, row]] {
        retide(SUM, lines(&events)).exits(1).prints(&total(1, "3")).says("all of its earlier events still count");
    }
}

#[test]
fn ordering_by_lsn_is_advised_against() {
    // The update's transaction began before the snapshot, and committed after it.
    let mut events = [
        change("orders", "r", json!(null), json!({"id": 1, "t": 1, "v": 1})),
        insert(json!({"id": 1, "t": 1, "v": 2})),
    ];
    events[1]["op"] = json!("u");
    events[1]["source"]["lsn"] = json!(6);
    retide(SUM, lines(&events)).exits(0).prints(&total(1, "2"));
    retide(&format!("{SUM} --revision source.lsn"), lines(&events)).says("stale 1").says("open during a snapshot");
}

fn marker(status: &str, id: &str, event_count: Value) -> Value {
    json!({"status": status, "id": id, "event_count": event_count, "data_collections": null, "ts_ms": 1})
}

#[test]
fn notices_count_in_a_files_position_but_are_no_refusals() {
    let row = |id: u32| insert(json!({"id": id, "t": 1, "v": id}));
    let heartbeat = |time: u32| json!({"ts_ms": time});
    let begin = |id| marker("BEGIN", id, json!(null));
    let mut desk = Desk::new();
    desk.run("table create t --time t --id id --tumbling 10 --agg sum:v", "").exits(0);
    for (events, summary, is_changed) in [
        (vec![begin("a"), row(1), heartbeat(1), row(2)], "read 2 =", false),
        // Tombstones do not count.
        (vec![begin("a"), row(1), json!(null), heartbeat(1), row(2), heartbeat(2)], "read 0 =", false),
        (vec![begin("a"), row(1), heartbeat(1), row(2), heartbeat(2), row(4)], "read 1 =", false),
        (vec![begin("a"), row(1), heartbeat(9), row(2), heartbeat(2), row(4)], "read 3 =", true),
        // A file is known by its first record, and so this is another.
        (vec![begin("b"), row(1), heartbeat(9), row(2), heartbeat(2), row(4)], "read 3 =", false),
    ] {
        desk = desk.with("in", lines(&events));
        let ran = desk.run("table ingest t in", "").exits(0).says(summary).says("invalid 0");
        assert_eq!(ran.err.contains("is not as it was"), is_changed, "{ran:?}");
    }

    let server = Server::start(&desk, "");
    let receipt = server.client().ok("POST /v1/tables/t/events?atomic=true", &lines(&[begin("c"), row(8)]));
    assert_eq!(json!([receipt["summary"]["applied"], receipt["rejects"]]), json!([1, []]));
    desk.run("table verify t", "").exits(0);
    assert_eq!(json_lines(&desk.run("table rows t", "").out)[0]["sum_v"], 15);
}

#[test]
fn markers_are_records_to_a_job_that_reads_their_fields() {
    let markers = [marker("BEGIN", "a", json!(null)), marker("END", "a", json!(3)), marker("END", "b", json!(4))];
    let flags = "window --time ts_ms --tumbling 10 --agg sum:event_count --output-format csv";
    let rows = "start,end,sum_event_count\n0,10,7\n";
    for input in [lines(&markers), lines(&markers).repeat(20), format!("{:#}", json!(markers))] {
        retide(&format!("{flags} --id id"), input).exits(0).prints(rows).says("pass --input-format debezium");
    }
    retide(flags, lines(&markers)).exits(0).prints(rows);

    // A change after them shows that they are only markers.
    let events = [&markers[..], &[insert(json!({"id": 1}))]].concat();
    for input in [lines(&events), format!("{:#}", json!(events))] {
        retide("window --time ts_ms --id id --tumbling 10", input).exits(0).says("read 1 =");
    }
}

#[test]
fn a_date_stays_its_number_as_a_key_or_a_source() {
    let typed = |day: i64| {
        with_schema(
            json!({"field": "day", "name": "io.debezium.time.Date"}),
            insert(json!({"id": 1, "t": 1, "day": day})),
        )
    };
    let event = lines(&[typed(20_458)]);
    let flags = "--time t --id id --tumbling 10";
    retide(&format!("window {flags} --key day --output-format csv"), &event)
        .exits(0)
        .prints("day,start,end,count\n20458,0,10,1\n");

    let desk = Desk::new().with("in", event);
    desk.run(&format!("table create t {flags} --source day --max-delay 5"), "").exits(0);
    desk.run("table ingest t in", "").exits(0);
    let status = desk.run("table status t", "").exits(0).out;
    assert!(status.contains("20458"), "{status}");
}

#[test]
fn a_pattern_for_epoch_seconds_is_an_instant() {
    // 2026-01-05 00:30 in Tokyo.
    let event = insert(json!({"id": 1, "t": 1_767_540_600})).to_string();
    let flags = "window --time t --id id --tumbling 1h --time-format %s --timezone Asia/Tokyo --output-format csv";
    for more in ["", "--input-timezone Asia/Tokyo"] {
        let ran = retide(&format!("{flags} {more}"), &event).exits(0);
        assert!(ran.out.contains("\n2026-01-05T00:00:00+09:00,") && !ran.err.contains("warning"), "{ran:?}");
    }
}

#[test]
fn a_filter_on_a_rows_own_source_column_chooses_no_table() {
    let row = |id: u32, source: Value| json!({"id": id, "t": 1, "v": id, "source": source});
    for part in ["name", "table"] {
        let web = || json!({part: "web"});
        let mut events: Vec<Value> = [1, 2, 4].map(|id| insert(row(id, web()))).into();
        events.push(change("orders", "u", json!(null), row(1, json!({part: "shop"}))));
        let before = if part == "name" { row(2, json!(null)) } else { row(2, web()) };
        events.push(change("orders", "d", before, json!(null)));
        for event in &mut events {
            event["source"]["name"] = json!("server");
        }
        retide(&format!("{SUM} --where source.{part}=web"), lines(&events)).exits(0).prints(&total(1, "4"));
    }
    let events = [insert(row(1, json!("web"))), change("customers", "c", json!(null), row(1, json!("ads")))];
    retide(&format!("{SUM} --where source.table=orders"), lines(&events)).exits(0).prints(&total(1, "1"));
}

#[test]
fn a_flattened_record_may_have_columns_named_like_its_wrapper() {
    let row = |id: u32, payload: Value| {
        let schema = json!({"type": "a"});
        json!({"id": id, "t": 1, "v": id, "payload": payload, "schema": schema, "__deleted": "false"})
    };
    let rows = [row(1, json!(null)), row(2, json!("text")), row(4, json!({"id": 9, "v": 9}))];
    retide(&format!("{SUM} --op __deleted"), lines(&rows)).exits(0).prints(&total(3, "7"));

    let wrapped = lines(&rows.map(|row| json!({"schema": {"type": "struct", "fields": []}, "payload": row})));
    let flags = "window --time payload.t --id payload.id --op payload.__deleted --tumbling 10 --output-format csv";
    retide(&format!("{flags} --where payload.schema.type=a --agg sum:payload.v,sum:payload.payload.v"), wrapped)
        .exits(0)
        .prints("start,end,sum_payload.v,sum_payload.payload.v\n0,10,7,9\n");
}

#[test]
fn tombstones_count_in_the_position_of_flattened_records_as_in_plain_json() {
    let row = json!({"schema": {"type": "struct"}, "payload": {"id": 1, "t": 1, "__deleted": "false"}});
    let desk = Desk::new().with("in", lines(&[row.clone(), json!(null), row]));
    desk.run("table create t --time payload.t --id payload.id --tumbling 10", "").exits(0);
    desk.run("table ingest t in --input-format ndjson", "").says("read 3 =");
    desk.run("table ingest t in", "").exits(0).says("read 0 =");
}

#[test]
fn a_filter_chooses_a_table_as_where_does() {
    let events = lines(&[
        insert(json!({"id": 1, "t": 1, "v": 10})),
        insert(json!({"id": 2, "t": 1, "v": 20})),
        insert(json!({"id": 3, "t": 1, "v": 40})),
        change("customers", "c", json!(null), json!({"id": 1, "t": 5000})),
        change("customers", "d", json!({"id": 2}), json!(null)),
        change("orders", "u", json!(null), json!({"id": 3, "t": 1, "v": -1})),
    ]);
    let ran = retide(&format!("{SUM} --filter v>0~and~source.table~in~('orders','refunds')"), &events).exits(0);
    assert!(!ran.prints(&total(2, "30")).err.contains("warning"));
}

#[test]
fn a_computed_id_follows_a_change_of_the_primary_key() {
    let row = |shop: &str, number: u32, cents: u32| json!({"shop": shop, "no": number, "t": 1, "cents": cents});
    let events = lines(&[
        insert(row("eu", 1, 100)),
        insert(row("us", 1, 200)),
        insert(row("us", 2, 400)),
        change("orders", "u", row("eu", 1, 100), row("eu", 2, 850)),
        change("orders", "u", json!(null), row("us", 2, 1600)),
        change("orders", "d", json!({"shop": "us", "no": 1, "t": null, "cents": ""}), json!(null)),
    ]);
    let flags = "window --time t --tumbling 10 --field v=cents/100 --agg count,sum:v --output-format csv";
    for id in ["--id shop,no", "--id both --field both=shop||'/'||no"] {
        retide(&format!("{flags} {id}"), &events).exits(0).prints(&total(2, "24.5"));
    }
}

#[test]
fn an_expression_reads_a_decimal_by_its_schema() {
    let event = with_schema(decimal("price", 2), insert(json!({"id": 1, "t": 1, "price": "BNI="})));
    retide(&format!("{SUM} --field v=price*2"), lines(&[event])).exits(0).prints(&total(1, "24.68"));
}
