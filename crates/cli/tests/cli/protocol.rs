//! `retide run`, `resume` and `stream`.

use retide_formats::protocol;
use serde_json::json;

use crate::*;

fn cases() -> Vec<Value> {
    let cases = json_lines(include_str!("../cases/protocol.ndjson"));
    assert_eq!(cases.len(), 24);
    cases
}

#[track_caller]
fn assert_answer(steps: &[Value], state: &Value, expect: &Value, from: usize) {
    let without_message = |step: &Value| {
        let mut step = step.clone();
        assert!(step.as_object_mut().unwrap().remove("message").unwrap().is_string());
        step
    };
    assert_eq!(steps.iter().map(without_message).collect::<Vec<_>>(), expect["steps"].as_array().unwrap()[from..]);
    for field in ["rows", "version", "watermark", "frozen"] {
        assert_eq!(state[field], expect[field], "{field}");
    }
    assert_eq!(
        state["events"].as_array().unwrap().iter().map(|event| event["id"].clone()).collect::<Value>(),
        expect["active"]
    );
}

#[test]
fn every_case_whole_and_streamed() {
    for case in cases() {
        let (request, expect, desk) = (&case["request"], &case["expect"], Desk::new());
        let is_refused = |step: &Value| step["status"] == "rejected" || step["status"] == "conflict";
        let code = expect["steps"].as_array().unwrap().iter().any(is_refused).into();
        let report =
            json_lines(&desk.run("run - --checkpoint whole", format!("{request:#}")).exits(code).out).remove(0);
        assert_answer(report["steps"].as_array().unwrap(), &report, expect, 0);
        assert_eq!(json_lines(&desk.read("whole")), [report["checkpoint"].clone()]);
        assert_eq!(json_lines(&desk.run("resume whole", "").exits(0).out)[0]["rows"], report["rows"]);

        let commands: String =
            request["commands"].as_array().unwrap().iter().map(|command| format!("\n{command}\r\n")).collect();
        let streamed = desk
            .run("stream --checkpoint streamed", format!("{}{commands}", json!({"config": request["config"]})))
            .exits(code)
            .out;
        let mut steps = json_lines(&streamed);
        let summary = steps.pop().unwrap();
        assert_answer(&steps, &summary["summary"], expect, 0);
        assert_eq!(desk.read("streamed"), desk.read("whole"));
        desk.run("verify", streamed).exits(0);
    }
}

#[test]
fn every_case_resumed_at_every_step() {
    for case in cases() {
        let (config, commands) = (&case["request"]["config"], case["request"]["commands"].as_array().unwrap());
        let whole = protocol::run(case["request"].to_string()).unwrap();
        for cut in 0..=commands.len() {
            let first =
                protocol::run(json!({"schema_version": 1, "config": config, "commands": commands[..cut]}).to_string())
                    .unwrap();
            let request = format!(
                r#"{{"schema_version":1,"checkpoint":{},"commands":{}}}"#,
                first.checkpoint(),
                json!(commands[cut..])
            );
            let resumed = protocol::resume(request).unwrap();
            let report: Value = serde_json::from_str(resumed.json()).unwrap();
            assert_answer(report["steps"].as_array().unwrap(), &report, &case["expect"], cut);
            assert_eq!(resumed.checkpoint(), whole.checkpoint());
        }
    }
}

const CONFIG: &str = r#"{"window":{"kind":"tumbling","size":10}}"#;
const PUT: &str = r#"{"op":"put","event":{"id":"e","key":"k","at":60,"value":3}}"#;

fn transaction(id: &str, changes: &str) -> String {
    format!(r#"{{"id":"{id}","kind":"transaction","changes":[{changes}]}}"#)
}

fn request(config: &str, commands: &[String]) -> String {
    format!("{{\"schema_version\":1,\"config\":{config},\"commands\":[\n{}]}}", commands.join(",\n"))
}

#[test]
fn each_malformed_form_exits_2_with_its_place() {
    let deep = format!("{}{}", "[".repeat(24), "]".repeat(24));
    for (changes, complaint) in [
        (PUT.replace(r#""at":60"#, r#""at":60,"at":60"#), r#""at" occurs twice"#),
        (PUT.replace(r#""at":60"#, r#""at":60,"\u0061t":60"#), r#""at" occurs twice"#),
        (PUT.replace(r#""at":60"#, r#""at":60,"colour":1"#), "changes[0].event.colour: unknown field"),
        (PUT.replace(r#""op":"put""#, r#""op":"put","event_id":"e""#), "changes[0].event_id: unknown field"),
        (PUT.replace("60", "\"60\""), "event.at: expected a 64-bit integer"),
        (PUT.replace("3", "null"), "event.value: expected a 64-bit integer"),
        (PUT.replace("3}", "3,\"fields\":null}"), "event.fields: expected an object"),
        (PUT.replace("3}", "3,\"fields\":{\"w\":1.5}}"), "event.fields.w: expected a 64-bit integer"),
        (PUT.replace("60", "60.00000000000000001"), "found 60.00000000000000001"),
        (PUT.replace("60", "1e2"), "found 1e2"),
        (PUT.replace("60", "9223372036854775808"), "event.at: expected a 64-bit integer"),
        (PUT.replace("60", &deep), "nests deeper than 24"),
        (PUT.replace("\"e\"", "\"\""), "event.id: it must not be empty"),
        (PUT.replace("\"k\"", "\"\""), "event.key: it must not be empty"),
        (PUT.replace("\"k\"", r#""\ud800""#), "invalid JSON"),
        (PUT.replace(",\"value\":3", ""), r#"the field "value" is missing"#),
        (String::new(), "changes: a transaction needs at least one change"),
        (format!(r#"{PUT},{{"op":"remove","event_id":"e"}}"#), r#"changes[1]: "e" occurs twice"#),
    ] {
        let (good, bad, desk) = (transaction("good", PUT), transaction("bad", &changes), Desk::new());
        desk.run("run - --checkpoint saved", request(CONFIG, &[good.clone(), bad.clone()]))
            .exits(2)
            .prints("")
            .says("stdin:3:")
            .says(complaint);
        assert_eq!(desk.files(), [""; 0]);
        let ran = desk.run("stream --checkpoint saved", format!("{{\"config\":{CONFIG}}}\n{good}\n{bad}\n{good}\n"));
        assert_eq!(ran.exits(2).says("stdin:3:").says(complaint).out.lines().count(), 1);
        assert_eq!(json_lines(&desk.read("saved"))[0]["version"], 1);
    }
    for (config, complaint) in [
        (r#"{"window":{"kind":"session","gap":5,"size":5}}"#, "config.window.size: unknown field"),
        (r#"{"window":{"kind":"tumbling","size":5,"offset":5}}"#, "offset: expected 0 to 4"),
        (r#"{"window":{"kind":"sliding","size":5,"slide":6}}"#, "slide must not exceed"),
        (r#"{"window":{"kind":"session","gap":5},"lateness":-1}"#, "lateness: expected at least 0"),
        (
            r#"{"window":{"kind":"session","gap":5},"trigger":{"kind":"count","threshold":0}}"#,
            "threshold: expected at least 1",
        ),
    ] {
        retide("run -", request(config, &[])).exits(2).says("stdin:1:").says(complaint);
    }
    retide("stream", "").exits(2).says("ends before its first line");
}

#[test]
fn fields_are_kept_in_order_and_caps_hold_only_when_given() {
    let put = |id: &str, fields: &str| {
        transaction(id, &format!(r#"{{"op":"put","event":{{"id":"{id}","key":"k","at":1,"fields":{fields}}}}}"#))
    };
    let config = r#"{"window":{"kind":"session","gap":5},"value_field":"w","max_events":2,"max_operations":3}"#;
    let forget = |id: &str| format!(r#"{{"id":"{id}","kind":"forget","to":0}}"#);
    let commands = [
        put("a", r#"{"z":"x","w":9223372036854775807,"value":1}"#),
        put("a", r#"[["z","x"],["w","9223372036854775807"],["value","1"]]"#),
        put("b", r#"{"w":"high"}"#),
        put("b", r#"{"w":9223372036854775807}"#),
        put("c", r#"{"w":1}"#),
        forget("f"),
        forget("g"),
    ];
    let report = json_lines(&retide("run -", request(config, &commands)).exits(1).out).remove(0);
    let statuses: Vec<_> =
        report["steps"].as_array().unwrap().iter().map(|step| step["status"].as_str().unwrap()).collect();
    assert_eq!(statuses, words("accepted duplicate rejected accepted rejected accepted rejected"));
    assert_eq!(report["events"][0]["fields"], json!([["z", "x"], ["w", "9223372036854775807"], ["value", "1"]]));
    assert_eq!(report["rows"][0]["sum"], "18446744073709551614");
    assert_eq!(report["config"]["trigger"], json!({"kind": "watermark"}));
}

#[test]
fn checkpoints_and_retries_are_taken_as_tideweave_writes_them() {
    let put = |mut event: Value| {
        event.as_object_mut().unwrap().extend([
            ("id".into(), json!("e")),
            ("key".into(), json!("k")),
            ("at".into(), json!(1)),
        ]);
        json!({"id": "t", "kind": "transaction", "changes": [{"op": "put", "event": event}]})
    };
    let journal = [
        put(json!({"value": 0, "fields": [["on", "true"], ["w", "5"]]})),
        json!({"id": "f", "kind": "forget", "to": 10}),
    ];
    let resume = |frozen: u32, commands: &[Value]| {
        let config = json!({"window": {"kind": "tumbling", "size": 10}, "value_field": "w"});
        let checkpoint = json!({
            "format": "tideweave-checkpoint", "schema_version": 1, "config": config, "commands": journal,
            "version": 2, "watermark": 10, "frozen": frozen,
        });
        retide("resume -", json!({"schema_version": 1, "checkpoint": checkpoint, "commands": commands}).to_string())
    };
    let retries = [
        put(json!({"fields": {"on": true, "w": 5}})),
        put(json!({"value": 0, "fields": [["w", "5"], ["on", "true"]]})),
        put(json!({"value": 1, "fields": {"on": true, "w": 5}})),
        put(json!({"fields": {"on": false, "w": 5}})),
        json!({"id": "f", "kind": "forget", "to": 11}),
    ];
    let report = json_lines(&resume(1, &retries).exits(1).out).remove(0);
    let statuses: Vec<_> =
        report["steps"].as_array().unwrap().iter().map(|step| step["status"].as_str().unwrap()).collect();
    assert_eq!(statuses, words("duplicate duplicate conflict conflict conflict"));
    assert_eq!(report["rows"][0]["sum"], "5");
    resume(2, &[]).exits(2).says("frozen: expected 1, which its commands replay to");
}

/// Written by format 1, and never to be edited.
const CHECKPOINT_V1: &str = include_str!("../cases/checkpoint-v1.json");

#[test]
fn a_stored_checkpoint_opens_whole_and_a_tampered_one_does_not() {
    let desk = Desk::new();
    let report = json_lines(&desk.run("resume - --checkpoint again", CHECKPOINT_V1).exits(0).out).remove(0);
    assert_eq!(
        json!([report["frozen"], report["rows"][0]["sum"], report["events"][0]["fields"]]),
        json!([1, "3", [["site", "é"]]])
    );
    assert_eq!(desk.read("again"), CHECKPOINT_V1);
    for (old, new, complaint) in [
        ("\"version\":3", "\"version\":4", "version: expected 3"),
        ("\"watermark\":20", "\"watermark\":21", "watermark: expected 20"),
        ("\"at\":30", "\"at\":5", "commands[2]: the checkpoint does not replay"),
        ("\"schema_version\":1", "\"schema_version\":2", "the only version"),
    ] {
        retide("resume -", CHECKPOINT_V1.replace(old, new)).exits(2).says(complaint);
    }
}

#[test]
#[cfg(unix)]
fn a_checkpoint_is_never_left_half_written() {
    let commands: Vec<String> = (0..100).map(|nth| transaction(&format!("t{nth}"), PUT)).collect();
    let desk = Desk::new().with("request", request(CONFIG, &commands)).with("saved", "old");
    desk.shell("ulimit -f 4; $RETIDE run request --checkpoint saved").exits(2).prints("").says("cannot write saved");
    assert_eq!((desk.files(), desk.read("saved")), (words("request saved"), "old".into()));
}
