//! The server on a synced SQLite file: `cargo bench --bench server -- RETIDE FOLDER`, with FOLDER from workload.py.

use std::collections::HashMap;
use std::io::BufRead;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use retide_testbed::output;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

const JOB: &str = "--key key --time at --agg count,sum:value,min:value,max:value --session 30s --id id --op op \
    --max-delay 5s --lateness 2m";
const SECONDS: Duration = Duration::from_secs(3);
const BATCH_LINES: usize = 50_000;

/// The least that speaks HTTP, since the clients share the server's cores.
struct Client(BufReader<TcpStream>);

impl Client {
    async fn new(address: &str) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self(BufReader::new(socket))
    }

    async fn send(&mut self, request: &str, headers: &str, body: &[u8]) {
        let head = format!("{request} HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {}\r\n\r\n", body.len());
        self.0.write_all(&[head.as_bytes(), body].concat()).await.unwrap();
    }

    async fn line(&mut self) -> String {
        let mut line = String::new();
        assert!(self.0.read_line(&mut line).await.unwrap() > 0);
        line
    }

    async fn call(&mut self, request: &str, body: &[u8]) -> String {
        self.send(request, "", body).await;
        let (status, mut length) = (self.line().await, 0);
        while let line = self.line().await
            && line != "\r\n"
        {
            length = line.strip_prefix("content-length: ").map_or(length, |length| length.trim().parse().unwrap());
        }
        let mut answer = vec![0; length];
        self.0.read_exact(&mut answer).await.unwrap();
        assert!(status.contains("200"), "{}", String::from_utf8_lossy(&answer));
        String::from_utf8(answer).unwrap()
    }
}

fn version(json: &str) -> Option<u64> {
    json.split_once("{\"version\":")?.1.split(',').next()?.parse().ok()
}

/// When each request was sent, with its version.
async fn load(address: &str, clients: usize, request: &str, lines: &[&[u8]]) -> Vec<(Instant, Option<u64>)> {
    let (began, next) = (Instant::now(), std::cell::Cell::new(0));
    let client = async || {
        let (mut client, mut sent) = (Client::new(address).await, Vec::new());
        while began.elapsed() < SECONDS {
            let (at, body) = (Instant::now(), lines.get(next.replace(next.get() + 1)).copied().unwrap_or_default());
            sent.push((at, version(&client.call(request, body).await)));
        }
        sent
    };
    futures_util::future::join_all((0..clients).map(|_| client())).await.concat()
}

async fn latency(address: &str, table: &str, clients: usize, lines: &[&[u8]]) {
    let (mut subscriber, mut arrivals) = (Client::new(address).await, HashMap::new());
    subscriber.send(&format!("GET /v1/tables/{table}/changes"), "accept: text/event-stream\r\n", b"").await;
    let listen = async {
        loop {
            arrivals.extend(version(&subscriber.line().await).map(|version| (version, Instant::now())));
        }
    };
    let post = async {
        let sent = load(address, clients, &format!("POST /v1/tables/{table}/events"), lines).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        sent
    };
    let sent = tokio::select! { sent = post => sent, () = listen => unreachable!() };
    let mut waits: Vec<_> = sent.iter().map(|(at, version)| arrivals[&version.unwrap()] - *at).collect();
    waits.sort();
    let [p50, p99] = [50, 99].map(|percent| waits[waits.len() * percent / 100]);
    println!("from post to pushed delta, {clients} clients: p50 {p50:.2?}, p99 {p99:.2?}");
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let [_, retide, folder, ..] = &std::env::args().collect::<Vec<_>>()[..] else { panic!("give RETIDE and FOLDER") };
    let (scratch, path) = (tempfile::tempdir_in(folder).unwrap(), format!("{folder}/corrections.ndjson"));
    let command = |args: &str| {
        let mut command = Command::new(retide);
        command.args(args.split_whitespace()).env("RETIDE_STORE", scratch.path().join("store.db"));
        command
    };
    for table in ["file", "batches", "rate1", "rate64", "wait1", "wait64"] {
        output(&mut command(&format!("table create {table} {JOB}")));
    }
    let file = std::fs::read(&path).unwrap();
    let lines: Vec<_> = file.split_inclusive(|byte| *byte == b'\n').collect();
    let began = Instant::now();
    output(&mut command(&format!("table ingest file {path}")));
    let ingest = lines.len() as f64 / began.elapsed().as_secs_f64();

    let mut server = command("serve --listen 127.0.0.1:0").stderr(Stdio::piped()).spawn().unwrap();
    let greeting = std::io::BufReader::new(server.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    let address = greeting.split("http://").nth(1).unwrap().trim_end_matches(['"', '}']);
    let (batches, mut client): (Vec<_>, _) =
        (lines.chunks(BATCH_LINES).map(<[_]>::concat).collect(), Client::new(address).await);
    let began = Instant::now();
    for batch in &batches {
        client.call("POST /v1/tables/batches/events", batch).await;
    }
    let posted = lines.len() as f64 / began.elapsed().as_secs_f64();
    println!("table ingest {ingest:.0}/s, posts of {BATCH_LINES} {posted:.0}/s: {:.2}x", posted / ingest);

    let rate = async |clients, request: &str, lines| {
        load(address, clients, request, lines).await.len() as f64 / SECONDS.as_secs_f64()
    };
    let (one, many) = (
        rate(1, "POST /v1/tables/rate1/events", &lines).await,
        rate(64, "POST /v1/tables/rate64/events", &lines).await,
    );
    let health = rate(64, "GET /healthz", &[]).await;
    println!(
        "single events: 1 client {one:.0}/s, 64 clients {many:.0}/s: {:.1}x, and {:.2} of /healthz's {health:.0}/s",
        many / one,
        many / health
    );
    latency(address, "wait1", 1, &lines).await;
    latency(address, "wait64", 64, &lines).await;
    server.kill().and(server.wait()).unwrap();
}
