//! `retide serve`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Child;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use retide_testbed::wait_until;
use serde_json::{Value, json};

use crate::{Desk, signal, words};

pub struct Server {
    pub child: Child,
    pub url: String,
    log: Receiver<String>,
}

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub patience: Duration,
}

impl Server {
    pub fn start(desk: &Desk, args: &str) -> Self {
        let (mut child, (sender, log)) = (desk.start(&words(&format!("serve --listen 127.0.0.1:0 {args}"))), channel());
        let lines = BufReader::new(child.stderr.take().unwrap()).lines();
        std::thread::spawn(move || lines.map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let first = log.recv().unwrap();
        let url = serde_json::from_str::<Value>(&first).expect(&first)["url"].as_str().unwrap().into();
        Self { child, url, log }
    }

    pub fn client(&self) -> Client {
        Client { url: self.url.clone(), patience: Duration::from_secs(60) }
    }

    fn connect(&self, head: &str) -> TcpStream {
        let mut socket = TcpStream::connect(&self.url["http://".len()..]).unwrap();
        socket.write_all(head.replace('\n', "\r\n").as_bytes()).unwrap();
        socket
    }

    fn metric(&self, name: &str) -> Option<f64> {
        let (_, text) = self.client().call("GET /metrics", "");
        text.as_str()?.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.child.kill().and(self.child.wait());
    }
}

impl Client {
    /// A request is its method and path, and then a header a line.
    fn send(&self, request: &str, body: &str) -> Result<ureq::http::Response<ureq::Body>, ureq::Error> {
        let mut lines = request.lines();
        let (method, path) = lines.next().unwrap().split_once(' ').unwrap();
        let request = ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = lines
            .map(|line| line.split_once(": ").unwrap())
            .fold(request, |request, (name, value)| request.header(name, value));
        let config =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(self.patience));
        config.build().new_agent().run(request.body(body).unwrap())
    }

    pub fn try_call(&self, request: &str, body: &str) -> Result<(u16, Value), ureq::Error> {
        let mut response = self.send(request, body)?;
        let (status, text) = (response.status().as_u16(), response.body_mut().read_to_string()?);
        assert!(status < 400 || response.headers()["content-type"] == "application/problem+json", "{text}");
        Ok((status, serde_json::from_str(&text).unwrap_or(text.into())))
    }

    pub fn call(&self, request: &str, body: &str) -> (u16, Value) {
        self.try_call(request, body).unwrap()
    }

    #[track_caller]
    pub fn ok(&self, request: &str, body: &str) -> Value {
        let (status, answer) = self.call(request, body);
        assert!(status < 300, "{request}: {answer}");
        answer
    }

    pub fn refusal(&self, request: &str, body: &str) -> String {
        let (status, problem) = self.call(request, body);
        format!("{status} {}", problem["code"].as_str().unwrap_or("none"))
    }

    /// The data of each event, until the stream ends or fails.
    pub fn events(&self, request: &str) -> impl Iterator<Item = Value> + use<> {
        let response = self
            .send(&format!("{request}\nAccept: text/event-stream"), "")
            .ok()
            .filter(|response| response.status() == 200);
        let lines = response
            .into_iter()
            .flat_map(|response| BufReader::new(response.into_body().into_reader()).lines().map_while(Result::ok));
        lines.filter_map(|line| serde_json::from_str(line.strip_prefix("data: ")?).ok())
    }
}

fn status_line(socket: TcpStream) -> String {
    BufReader::new(socket).lines().next().unwrap().unwrap()
}

const JOB: &str = r#"{"time": "t", "key": ["k"], "id": "id", "op": "op", "session": "10"}"#;

#[test]
fn a_table_is_defined_written_and_read() {
    let desk = Desk::new();
    let server = Server::start(&desk, "");
    let client = server.client();
    assert_eq!(
        [client.ok("PUT /v1/tables/t", JOB), client.ok("PUT /v1/tables/t", JOB)]
            .map(|status| status["version"].clone()),
        [1, 1]
    );
    let mut pushed = client.events("GET /v1/tables/t/changes\nLast-Event-ID: 1");
    let bodies = [
        "id,k,t\na,x,0\n",
        "{\"id\":\"b\",\"k\":\"x\",\"t\":16}\n{\"t\":\n",
        "[{\"id\":\"c\",\"k\":\"x\",\"t\":8}]",
        "{\n\"id\": \"c\",\n\"op\": \"d\"\n}",
    ];
    for (version, body) in (2..).zip(bodies) {
        let post = format!("POST /v1/tables/t/events\nIdempotency-Key: {version}");
        let [first, again] = [client.ok(&post, body), client.ok(&post, body)];
        assert_eq!(
            (&first["summary"]["applied"], &again["duplicate"], &again["version"]),
            (&json!(1), &json!(true), &json!(version))
        );
        assert_eq!(client.refusal(&post, "id,k,t\n"), "409 idempotency-conflict");
        assert_eq!(
            pushed.next().unwrap(),
            client.ok(&format!("GET /v1/tables/t/changes?after={}", version - 1), "")["changes"][0]
        );
    }
    assert_eq!(client.ok("POST /v1/tables/t/watermark", r#"{"to": 12}"#), json!({"version": 6}));
    assert_eq!(
        client.ok("GET /v1/tables/t/rows?as_of=4", "")["rows"],
        json!([{"k": "x", "start": 0, "end": 26, "count": 3, "phase": "open"}])
    );
    assert_eq!(client.ok("GET /v1/tables/t/explain?key=x&at=3", "")["steps"][3]["effect"], "split");
    let (status, problem) = client.call("POST /v1/tables/t/events?atomic=true", "id,k,t\nd,x,50\ne,x,1\n");
    assert_eq!((status, &problem["receipt"]["rejects"][0]["reason"]), (422, &json!("final")));
    assert_eq!(server.metric(r#"retide_refusals_total{table="t",reason="final"}"#), Some(1.0));
    assert_eq!(server.metric("retide_commit_seconds_count"), Some(5.0));

    for (request, body, expected) in [
        ("PUT /v1/tables/t", r#"{"time": "t", "tumbling": "5"}"#, "409 exists"),
        ("PUT /v1/tables/u", r#"{"time": "t"}"#, "400 usage"),
        ("PUT /v1/tables/u", r#"{"tiem": "t"}"#, "400 malformed"),
        ("POST /v1/tables/t/watermark", r#"{"to": 3}"#, "409 backwards"),
        ("POST /v1/tables/t/events", "a,b\n1,2\n", "400 missing-field"),
        ("GET /v1/tables/t/rows?kye=x", "", "400 invalid"),
        ("GET /v1/tables/%ff", "", "400 invalid"),
        ("GET /v1/tables/u/rows", "", "404 not-found"),
        ("GET /v2", "", "404 not-found"),
        ("PATCH /v1/tables/t", "", "405 method-not-allowed"),
        ("DELETE /v1/topics/table:t", "", "400 invalid"),
    ] {
        assert_eq!(client.refusal(request, body), expected, "{request}");
    }
    desk.run("table drop t", "").exits(0);
    assert_eq!(pushed.find(|event| event["code"].is_string()).unwrap()["code"], "dropped");
    desk.run("table create t --time t --tumbling 1d --max-delay 1h", "").exits(0);
    assert_eq!(client.ok("POST /v1/tables/t/events", "t\n2020-01-01\n")["version"], 2);
    assert_eq!(client.refusal("POST /v1/tables/t/events", "t\n03/04/2020\n"), "400 ambiguous");
    client.ok("POST /v1/tables/t/events?time_format=%25d/%25m/%25Y", "t\n03/04/2020\n");
    assert!(server.metric(r#"retide_watermark_lag_seconds{table="t"}"#).unwrap() > 1e8);
}

#[test]
fn pages_are_whole_and_of_one_version() {
    let desk = Desk::new();
    let server = Server::start(&desk, "");
    let client = server.client();
    client.ok("PUT /v1/tables/t", JOB);
    for round in 0..3 {
        client.ok(
            "POST /v1/tables/t/events",
            &(0..9).fold("id,k,t\n".into(), |body: String, nth| {
                body + &format!("{round}{nth},k{nth},{}\nx,x,x\n", 20 * round + nth / 4)
            }),
        );
    }
    for what in ["rows", "rejects"] {
        let (whole, mut paged, mut cursor) =
            (client.ok(&format!("GET /v1/tables/t/{what}"), "")[what].clone(), Vec::new(), Some(String::new()));
        while let Some(rest) = cursor {
            let page = client.ok(&format!("GET /v1/tables/t/{what}?limit=2{rest}"), "");
            paged.extend(page[what].as_array().unwrap().clone());
            cursor = page["next"].as_str().map(|next| format!("&cursor={next}"));
            client.ok("POST /v1/tables/t/events", &format!("id,k,t\nnew,new,{}\n", paged.len()));
        }
        assert_eq!((paged.len(), json!(paged)), (27, whole));
    }
}

#[test]
fn cursors_and_event_ids_of_another_history_are_refused() {
    let desk = Desk::new();
    let server = Server::start(&desk, "");
    let client = server.client();
    let fill = || {
        client.ok("PUT /v1/tables/t", JOB);
        client.ok("POST /v1/tables/t/events", "id,k,t\na,x,0\nb,y,0\n");
    };
    let first_event_id = |query: &str| {
        let stream = client.send(&format!("GET /v1/tables/t/changes{query}\nAccept: text/event-stream"), "").unwrap();
        let mut lines = BufReader::new(stream.into_body().into_reader()).lines().map_while(Result::ok);
        lines.find_map(|line| Some(line.strip_prefix("id: ")?.to_owned())).unwrap()
    };
    fill();
    let cursor = client.ok("GET /v1/tables/t/rows?limit=1", "")["next"].as_str().unwrap().to_owned();
    assert_eq!(first_event_id(""), "1");
    let resume = format!("GET /v1/tables/t/changes\nLast-Event-ID: {}", first_event_id("?digests=true"));
    assert_eq!(client.ok(&resume, "")["changes"][0]["version"], 2);

    client.send("DELETE /v1/tables/t", "").unwrap();
    fill();
    for request in [resume, format!("GET /v1/tables/t/rows?cursor={cursor}")] {
        let (status, problem) = client.call(&request, "");
        assert_eq!((status, problem["code"].as_str()), (409, Some("rolled-back")));
    }
    let (old_cursor, _) = cursor.split_once('.').unwrap();
    assert_eq!(client.ok(&format!("GET /v1/tables/t/rows?cursor={old_cursor}"), "")["rows"][0]["k"], "y");
}

#[test]
fn an_idempotency_key_may_be_quoted() {
    let desk = Desk::new();
    let server = Server::start(&desk, "");
    let client = server.client();
    client.ok("PUT /v1/tables/t", JOB);
    let is_duplicate = |key: &str| {
        client.ok(&format!("POST /v1/tables/t/events\nIdempotency-Key: {key}"), "id,k,t\na,x,0\n")["duplicate"] == true
    };
    let keys = ["k", r#""k""#, r#""a\"b""#, r#"a"b"#, r#""k"#];
    assert_eq!(keys.map(is_duplicate), [false, true, false, true, false]);
}

#[test]
fn a_browser_can_reconnect_during_an_outage_but_not_to_a_namesake() {
    let (desk, mut redis) = (Desk::new(), retide_testbed::Server::synced_redis());
    let server = Server::start(&desk, &format!("--store {}", redis.url));
    let client = server.client();
    client.ok("PUT /v1/tables/t", JOB);
    let stream = |path: &str| client.send(&format!("GET /v1/{path}\nAccept: text/event-stream"), "").unwrap();
    redis.kill();
    for path in ["tables/t/changes\nLast-Event-ID: 1", "topics/l/entries", "channels/c"] {
        let mut response = stream(path);
        assert!(response.status() == 200 && response.headers()["content-type"] == "text/event-stream", "{path}");
        assert!(response.body_mut().read_to_string().unwrap().ends_with("\nretry: 1000\n\n"));
    }
    assert_eq!(client.refusal("GET /v1/tables/t/changes", ""), "503 unavailable");
    redis.start();

    let mut response = stream("tables/t/changes");
    client.ok("DELETE /v1/tables/t", "");
    let events = response.body_mut().read_to_string().unwrap();
    let last_id = events.lines().rev().find_map(|line| line.strip_prefix("id: ")).unwrap();
    client.ok("PUT /v1/tables/t", JOB);
    let resume = format!("GET /v1/tables/t/changes\nAccept: text/event-stream\nLast-Event-ID: {last_id}");
    assert_eq!(client.refusal(&resume, ""), "409 rolled-back");
}

#[test]
fn a_page_of_entries_is_not_empty_because_its_first_entries_are_too_early() {
    let desk = Desk::new();
    let server = Server::start(&desk, "");
    let client = server.client();
    for _ in 0..2 {
        client.ok("POST /v1/topics/l/entries", r#"{"entries": ["a"]}"#);
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let second = client.ok("GET /v1/topics/l/entries?after=1", "");
    let since = second["entries"][0]["created_at"].as_str().unwrap();
    assert_eq!(client.ok(&format!("GET /v1/topics/l/entries?after=0&since={since}&limit=1"), ""), second);
}

#[test]
fn a_dry_run_that_is_asked_for_in_the_url_changes_nothing() {
    let desk = Desk::new();
    let server = Server::start(&desk, "");
    let client = server.client();
    client.ok("PUT /v1/tables/t", JOB);
    client.ok("POST /v1/tables/t/events", "id,k,t\na,x,0\n");
    for (request, body) in [
        ("POST /v1/tables/t/watermark?dry_run=true", r#"{"to": 1000}"#),
        ("POST /v1/tables/t/erasures?a=b&dry-run", r#"{"key": ["x"]}"#),
        ("DELETE /v1/tables/t?dryRun=All", ""),
    ] {
        assert_eq!(client.refusal(request, body), "400 invalid", "{request}");
    }
    assert_eq!(client.ok("GET /v1/tables/t", "")["version"], 2);
}

#[test]
fn the_ports_answer() {
    let desk = Desk::new();
    let server = Server::start(&desk, "");
    let client = server.client();
    let (mut entries, mut messages) =
        (client.events("GET /v1/topics/a%2Fb/entries"), client.events("GET /v1/channels/c"));
    let big = 9_007_199_254_740_993_i64;
    let mark = json!({"kind": "upsert", "event_time": big});
    for (request, body, expected) in [
        (
            "POST /v1/topics/a%2Fb/entries",
            json!({"entries": ["x", {"base64": "/w=="}], "after": 0}),
            json!({"last_seq": 2}),
        ),
        ("PUT /v1/topics/a%2Fb/cursors/c", json!({"seq": 1}), json!("")),
        ("GET /v1/topics/a%2Fb/cursors/c", json!({}), json!({"seq": 1})),
        ("GET /v1/topics", json!({}), json!({"topics": ["a/b"]})),
        ("POST /v1/channels/c", json!({"message": "hello"}), json!({"subscribers": 1})),
        ("PUT /v1/kv/k", json!({"value": "v"}), json!("")),
        ("GET /v1/kv/k", json!({}), json!({"value": "v", "ttl_ms": null})),
        ("POST /v1/counters/n", json!({"delta": big}), json!({"total": big})),
        ("POST /v1/counters/n/reserve", json!({"amount": 1, "limit": big}), json!({"reservation": null})),
        ("POST /v1/queues/q", json!({"payload": "p", "ts": 4}), json!("")),
        ("POST /v1/queues/q/drain", json!({"max": 5}), json!({"items": [{"payload": "p", "priority": 0, "ts": 4}]})),
        (
            "POST /v1/latest/k",
            json!({"kind": "upsert", "event_time": big, "value": null}),
            json!({"status": "applied", "accepted": true, "changed": true, "previous": null, "current": mark}),
        ),
    ] {
        assert_eq!(client.ok(request, &body.to_string()), expected, "{request}");
    }
    assert_eq!(
        [entries.next(), entries.next()].map(|entry| entry.unwrap()["payload"].clone()),
        [json!("x"), json!({"base64": "/w=="})]
    );
    assert_eq!(
        (messages.next(), client.ok("GET /v1/latest/k", "").get("value")),
        (Some(json!({"message": "hello"})), Some(&Value::Null))
    );
    client.ok("POST /v1/topics/a%2Fb/trim", r#"{"keep": 1}"#);
    assert_eq!(client.refusal("GET /v1/topics/a%2Fb/entries", ""), "410 trimmed");

    let held = client.ok("POST /v1/counters/m/reserve", r#"{"amount": 8, "limit": 9}"#);
    let settle = || {
        client
            .ok("POST /v1/counters/m/reconcile", &json!({"reservation": held["reservation"], "actual": 3}).to_string())
    };
    assert_eq!([settle(), settle()], [json!({"total": 3, "settled": true}), json!({"total": 3, "settled": false})]);
    let token = client.ok("POST /v1/leases/l", r#"{"ttl_ms": 600000}"#)["token"].clone();
    assert_eq!(
        [client.refusal("POST /v1/leases/l", r#"{"ttl_ms": 1}"#), client.refusal("DELETE /v1/leases/l?token=1", "")],
        ["409 conflict", "404 not-found"]
    );
    client.ok(&format!("DELETE /v1/leases/l?token={token}"), "");
    assert_eq!(client.refusal("POST /v1/leases/l/renew", r#"{"ttl_ms": 1}"#), "404 not-found");
}

#[test]
fn strangers_are_refused_and_no_secret_is_logged() {
    let desk = Desk::new().with("token", "s3cret-token\n");
    desk.run("serve --listen 0.0.0.0:0", "").exits(2).says("needs a token");
    desk.run("serve --token short", "").exits(2).says("at least 8");
    let open = Server::start(&desk, "");
    for (header, expected) in [
        ("Host: evil.example", 403),
        ("Host: 127.0.0.1.evil.example:1", 403),
        ("Origin: http://evil.example", 403),
        ("Origin: null", 403),
        ("Origin: http://127.0.0.1:1", 403),
        (&format!("Origin: {}", open.url), 200),
        ("Host: localhost:80", 200),
        ("Host: [::1]", 200),
    ] {
        assert_eq!(open.client().call(&format!("GET /v1/tables\n{header}"), "").0, expected, "{header}");
    }
    let mut locked = Server::start(&desk, "--token-file token --log-requests");
    for (request, expected) in [
        ("GET /v1/tables", 401),
        ("GET /metrics\nAuthorization: Bearer s3cret-toke", 401),
        ("GET /v1/tables?token=s3cret-token\nAuthorization: Basic s3cret-token", 401),
        ("GET /v1/tables\nAuthorization: Bearer s3cret-token\nHost: retide.example", 200),
        ("GET /v1/kv/s3cret\nAuthorization: Bearer s3cret-token", 404),
        ("GET /healthz", 200),
        ("GET /", 200),
    ] {
        assert_eq!(locked.client().call(request, "").0, expected, "{request}");
    }
    locked.child.kill().unwrap();
    let log: Vec<_> = locked.log.iter().collect();
    assert!(
        log.len() == 7
            && log.iter().all(|line| !line.contains("s3cret") && serde_json::from_str::<Value>(line).is_ok()),
        "{log:#?}"
    );
}

#[test]
fn large_and_slow_requests_are_refused() {
    let desk = Desk::new();
    let server = Server::start(&desk, "--client-timeout 1s");
    let head = "POST /v1/tables/t/events HTTP/1.1\nHost: localhost\n";
    assert!(status_line(server.connect(&format!("{head}Content-Length: 99999999999\n\n"))).contains("413"));
    assert!(status_line(server.connect(&format!("{head}Content-Length: 9\n\nabc"))).contains("408"));
    assert_eq!(server.connect(head).read(&mut [0; 9]).unwrap_or(0), 0, "a head that never ends is hung up on");

    let server = Server::start(&desk, "");
    let mut endless = server.connect(&format!("{head}Transfer-Encoding: chunked\n\n"));
    let (answer, chunk) = (endless.try_clone().unwrap(), format!("10000\r\n{}\r\n", "x".repeat(1 << 16)));
    let answer = std::thread::spawn(move || status_line(answer));
    assert!((0..2000).any(|_| endless.write_all(chunk.as_bytes()).is_err()) && answer.join().unwrap().contains("413"));

    let mut bomb = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    bomb.write_all(format!("t\n{}", "1\n".repeat(2_000_000)).as_bytes()).unwrap();
    let bomb = bomb.finish().unwrap();
    server.client().ok("PUT /v1/tables/t", r#"{"time": "t", "tumbling": "5"}"#);
    let mut socket = server.connect(&format!("{head}Content-Length: {}\n\n", bomb.len()));
    socket.write_all(&bomb).unwrap();
    assert!(status_line(socket).contains("413"));
}

#[test]
fn subscribers_are_bounded_and_one_that_never_reads_is_hung_up_on() {
    let desk = Desk::new();
    let server = Server::start(&desk, "--client-timeout 1s");
    let subscribe = |topic: &str| {
        server.connect(&format!(
            "GET /v1/topics/{topic}/entries HTTP/1.1\nHost: localhost\nAccept: text/event-stream\n\n"
        ))
    };
    let (_deaf, idle): (_, Vec<_>) = (subscribe("busy"), (1..256).map(|_| subscribe("quiet")).collect());
    wait_until("all are subscribed", || server.metric("retide_subscribers") == Some(256.0));
    assert!(status_line(subscribe("quiet")).contains("429"));
    drop(idle);
    desk.run("log append busy", format!("{}\n", "x".repeat(1 << 20)).repeat(40)).exits(0);
    wait_until("all are gone", || server.metric("retide_subscribers") == Some(0.0));
}

#[test]
fn it_archives_on_a_schedule_and_stops_gracefully() {
    let desk = Desk::new();
    let mut server = Server::start(&desk, "--archive-to old --keep 1 --every 50ms");
    let client = server.client();
    client.ok("PUT /v1/tables/t", JOB);
    client.ok("POST /v1/tables/t/events", "id,k,t\na,x,0\n");
    client.ok("POST /v1/topics/l/entries", r#"{"entries": ["a", "b"]}"#);
    wait_until("both are archived", || {
        ["tables/t", "topics/l"].iter().all(|path| client.ok(&format!("GET /v1/{path}"), "")["archive"].is_object())
    });

    let (pushed, body) = (client.events("GET /v1/tables/t/changes"), "id,k,t\nb,x,1\n");
    let mut under_way = server.connect(&format!(
        "POST /v1/tables/t/events HTTP/1.1\nHost: localhost\nExpect: 100-continue\nContent-Length: {}\n\n",
        body.len()
    ));
    under_way.read_exact(&mut [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    signal(&server.child, "TERM");
    assert!(pushed.count() >= 2);
    under_way.write_all(body.as_bytes()).unwrap();
    assert!(status_line(under_way).contains("200") && server.child.wait().unwrap().success());
    desk.run("table rows t --output-format csv", "").prints("k,start,end,count,phase\nx,0,11,2,open\n");
}
