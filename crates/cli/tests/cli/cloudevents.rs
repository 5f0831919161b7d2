//! CloudEvents over HTTP, and in `inspect`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::json;

use crate::inputs::suggestion;
use crate::serve::{Client, Server};
use crate::*;

const POST: &str = "POST /v1/tables/t/events";
const TIME: &str = "2026-01-05T10:00:00Z";

fn event(id: &str, data: Value) -> Value {
    let mut event =
        json!({"specversion": "1.0", "type": "call", "source": "eu", "id": id, "subject": "Zoë & co", "time": TIME});
    event.as_object_mut().unwrap().extend(data.as_object().unwrap().clone());
    event
}

fn binary(id: &str, content_type: &str) -> String {
    let attributes = format!("ce-specversion: 1.0\nce-type: call\nce-source: eu\nCE-ID: {id}\nce-time: {TIME}");
    format!("{POST}\n{attributes}\nce-subject: Zo%C3%AB%20&%20co\nContent-Type: {content_type}")
}

fn with_table(desk: &Desk) -> (Server, Client) {
    let server = Server::start(desk, "--store memory:");
    let job = json!({
        "time": "time", "key": ["subject"], "id": "source,id", "tumbling": "1d", "agg": ["count", "sum:tokens"],
        "field": ["tokens=data.input + coalesce(data.output, 0)"], "filter": ["type = 'call'"], "records": "items",
    });
    let client = server.client();
    assert_eq!(client.ok("PUT /v1/tables/t", &job.to_string())["job"], job);
    (server, client)
}

#[test]
fn an_event_is_the_same_in_every_mode() {
    let desk = Desk::new();
    let (_server, client) = with_table(&desk);
    let data = "{\"input\": 9007199254740993,\n \"output\": 0.5}";
    let plain = event("1", json!({"data": serde_json::from_str::<Value>(data).unwrap()}));
    let encoded = event("1", json!({"data_base64": STANDARD.encode(data), "datacontenttype": "application/json"}));
    let old = event("1", json!({"specversion": "0.3", "data": STANDARD.encode(data), "datacontentencoding": "base64"}));
    let structured = format!("{POST}\nContent-Type: Application/CloudEvents+JSON; charset=UTF-8");
    assert_eq!(client.ok(&structured, &format!("{plain:#}"))["summary"]["applied"], 1);
    for (request, body) in [
        (structured.clone(), encoded.to_string()),
        (structured, old.to_string()),
        (format!("{POST}\nContent-Type: application/cloudevents-batch+json"), format!("[{encoded:#}]")),
        (binary("1", "application/json; charset=utf-8"), data.into()),
        (binary("\"1\"", "application/vnd.usage+json"), data.into()),
        (binary("%31", "text/plain"), data.into()),
        (binary("1", "application/json; charset=utf-16le"), data.chars().flat_map(|c| [c, '\0']).collect()),
    ] {
        assert_eq!(client.ok(&request, &body)["summary"]["unchanged"], 1, "{request}");
    }

    let others =
        json!([event("1", json!({"source": "us", "data": {"input": 1}})), 7, event("2", json!({"type": "ping"}))]);
    let batch = format!("{POST}\nContent-Type: application/cloudevents-batch+json");
    let receipt = client.ok(&batch, &others.to_string());
    assert_eq!(["applied", "filtered", "invalid"].map(|count| &receipt["summary"][count]), [1, 1, 1]);
    assert_eq!(receipt["rejects"][0]["line"], 2);
    assert_eq!(client.ok(&batch, "[]")["summary"]["read"], 0);
    assert_eq!(client.ok(&binary("3", "text/csv"), "")["summary"]["applied"], 1);
    let rows = client.ok("GET /v1/tables/t/rows", "")["rows"].clone();
    assert_eq!((&rows[0]["subject"], &rows[0]["count"], &rows[1]), (&json!("Zoë & co"), &json!(3), &Value::Null));
}

#[test]
fn a_request_that_is_no_event_is_refused_whole() {
    let desk = Desk::new();
    let (_server, client) = with_table(&desk);
    let typed = |suffix: &str| format!("{POST}\nContent-Type: application/cloudevents{suffix}");
    let json = binary("1", "application/json");
    for (request, body) in [
        (typed("+json"), "{\"id\":".into()),
        (typed("+json; charset=klingon"), "{}".into()),
        (typed("-batch+json"), event("1", json!({})).to_string()),
        (typed("-batch+json"), json!([event("1", json!({})), event("2", json!({"data_base64": "!"}))]).to_string()),
        (json.clone(), "{\"input\": 1".into()),
        (json.clone(), "{\"input\": 1}, \"id\": \"2\"".into()),
        (binary("%C0%A0", "application/json"), "{}".into()),
        (format!("{json}\nce-id: 2"), "{}".into()),
        (format!("{json}\nce-data: 2"), "{}".into()),
    ] {
        assert_eq!(client.refusal(&request, &body), "400 malformed", "{request} {body}");
    }
    assert_eq!(client.refusal(&typed("+avro"), "x"), "415 unsupported-media-type");
    assert_eq!(client.ok("GET /v1/tables/t/rows", "")["rows"], json!([]));
    assert_eq!(client.refusal("PUT /v1/tables/u", r#"{"time": "t", "tumbling": "1", "filter": ["a >"]}"#), "400 usage");
}

#[test]
fn inspect_suggests_the_subject_and_an_id_within_its_source() {
    let data = |tokens: u32| json!({"created": "2020-01-01T00:00:00Z", "tokens": tokens});
    let events = [
        event("1", json!({"data": data(1)})),
        event("1", json!({"source": "us", "data": data(2)})),
        event("2", json!({"type": "ping", "data": data(4)})),
    ];
    let desk = Desk::new().with("in", events.map(|event| format!("{event}\n")).concat());
    let flags = "--time time --key subject --id source,id --where type=call --tumbling 1s --agg count,sum:data.tokens";
    let suggested = suggestion(&desk, "in");
    assert!(suggested.ends_with(flags), "{suggested}");
}
