//! The read-only token.

use serde_json::{Value, json};

use crate::Desk;
use crate::serve::{Client, Server};

const WRITER: &str = "Authorization: Bearer write-token";
const READER: &str = "Authorization: Bearer read-token";

/// The method and the path of each operation, with every parameter of the path set to `x`.
fn operations(client: &Client) -> Vec<(String, String)> {
    let spec = client.ok("GET /openapi.json", "");
    let mut operations = Vec::new();
    for (path, methods) in spec["paths"].as_object().unwrap() {
        let parts: Vec<&str> = path.split('/').map(|part| if part.starts_with('{') { "x" } else { part }).collect();
        for method in methods.as_object().unwrap().keys() {
            operations.push((method.to_uppercase(), parts.join("/")));
        }
    }
    operations
}

/// What the reader is told by every GET that has an end. Metrics count the requests themselves.
fn everything(client: &Client) -> Vec<(String, u16, Value)> {
    let reads = operations(client).into_iter().filter(|(method, _)| method == "GET").map(|(_, path)| path);
    let reads = reads.filter(|path| !matches!(path.as_str(), "/metrics" | "/v1/channels/x"));
    let read = |path: String| {
        let (status, answer) = client.call(&format!("GET {path}\n{READER}"), "");
        assert!(!matches!(status, 401 | 403), "{path}: {answer}");
        (path, status, answer)
    };
    reads.map(read).collect()
}

#[test]
fn the_read_only_token_can_change_nothing_on_any_route() {
    let desk = Desk::new().with("token", "read-token\n");
    let server = Server::start(&desk, "--token write-token --read-token-file token");
    let client = server.client();
    let writes = [
        ("PUT /v1/tables/x", r#"{"time": "t", "id": "id", "tumbling": "10"}"#),
        ("POST /v1/tables/x/events", r#"[{"id": "a", "t": 1}]"#),
        ("PUT /v1/kv/x", r#"{"value": "v"}"#),
        ("POST /v1/leases/x", r#"{"ttl_ms": 600000}"#),
    ];
    for (request, body) in writes {
        client.ok(&format!("{request}\n{WRITER}"), body);
    }
    let before = everything(&client);

    let mut refused = 0;
    for (method, path) in operations(&client).into_iter().filter(|(method, _)| method != "GET") {
        let request = format!("{method} {path}\n{READER}");
        if path == "/v1/replay" {
            let replay =
                r#"{"schema_version": 1, "config": {"window": {"kind": "session", "gap": 1}}, "commands": []}"#;
            client.ok(&request, replay);
            continue;
        }
        for body in ["", "{}", r#"{"to": 100}"#, r#"[{"id": "b", "t": 2}]"#] {
            assert_eq!(client.refusal(&request, body), "403 forbidden", "{request}");
        }
        refused += 1;
    }
    assert!(refused >= 24, "only {refused} routes were tried");
    assert_eq!(client.refusal(&format!("POST /v1/tables/x/not-yet-a-route\n{READER}"), ""), "403 forbidden");
    // This also shows that the first round of reading changed nothing.
    assert_eq!(everything(&client), before);
    assert_eq!(client.ok(&format!("GET /v1/tables/x\n{READER}"), "")["version"], 2);
}

#[test]
fn a_client_can_ask_what_its_token_allows() {
    let desk = Desk::new();
    desk.run("serve --token same-token --read-token same-token", "").exits(2).says("is the same as the token");
    desk.run("serve --read-token short", "").exits(2).says("at least 8");
    let both = Server::start(&desk, "--token write-token --read-token read-token");
    assert_eq!(both.client().ok(&format!("GET /v1/access\n{WRITER}"), ""), json!({"can_write": true}));
    assert_eq!(both.client().ok(&format!("GET /v1/access\n{READER}"), ""), json!({"can_write": false}));
    assert_eq!(Server::start(&desk, "").client().ok("GET /v1/access", ""), json!({"can_write": true}));

    // A read-only token alone must not leave the server open to those who send none.
    let read_only = Server::start(&desk, "--read-token read-token");
    assert_eq!(read_only.client().refusal("DELETE /v1/tables/x", ""), "401 unauthorized");
    assert_eq!(read_only.client().refusal(&format!("GET /v1/tables\n{WRITER}"), ""), "401 unauthorized");
    assert_eq!(read_only.client().refusal(&format!("DELETE /v1/tables/x\n{READER}"), ""), "403 forbidden");
}
