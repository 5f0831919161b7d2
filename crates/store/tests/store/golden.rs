//! What format 1 stored still opens. The files in `golden/` are never written again.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use retide_store::latest::{Kind, Status, Transition};
use retide_store::log::Keep;
use retide_store::{Options, Reservation, Result, Store};
use retide_testbed::{self as testbed, Server, output, program, psql, redis_cli};

use crate::{assert_numbered, code, numbers, open};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden");
const CENTURIES: Duration = Duration::from_secs(900 * 365 * 86_400);

async fn fill(store: &Store) -> Result<()> {
    let latest = store.latest::<u8>().upsert_ttl(CENTURIES).terminal_ttl(Duration::ZERO);
    latest.apply(Transition::upsert("live", 5).value(&7).operation_id("op")).await?;
    latest.apply(Transition::terminal("ended", i64::MAX).reason("why")).await?;
    store.kv().set("key", "value", Some(CENTURIES)).await?;
    let held = store.counters().reserve("counter", 30, 100, Some(CENTURIES)).await?.unwrap();
    store.kv().set("held", held.id().to_string(), None).await?;
    store.queue("queue").enqueue("second", -1, Some(1)).await?;
    store.queue("queue").enqueue("first", 1, Some(-2)).await?;
    store.leases().register("lease", "holder", CENTURIES).await?;
    store.records("records").put(&[("key", "value")]).await?;
    let topic = store.topic("topic");
    topic.append(&numbers(1..=6)).await?;
    topic.trim(Keep::After(1)).await?;
    topic.save_cursor("cursor", 3).await
}

async fn check(store: &Store) -> Result<()> {
    let latest = store.latest::<u8>();
    assert_eq!(
        latest.apply(Transition::upsert("live", 5).value(&7).operation_id("op")).await?.status,
        Status::Replayed
    );
    let ended = latest.get("ended").await?.unwrap();
    assert_eq!((ended.kind, ended.event_time, ended.reason), (Kind::Terminal, i64::MAX.into(), Some("why".into())));
    assert!(store.kv().get("key").await? == Some("value".into()) && store.kv().ttl("key").await?.is_some());
    let id = String::from_utf8(store.kv().get("held").await?.unwrap()).unwrap().parse().unwrap();
    assert_eq!(store.counters().reconcile(&Reservation::new("counter", id, 30), 12).await?.total, 12);
    let items = store.queue("queue").drain(9).await?.into_iter().map(|item| (item.payload, item.priority, item.ts));
    assert!(items.eq([("first".into(), 1, -2), ("second".into(), -1, 1)]));
    let lease = store.leases().get("lease").await?.unwrap();
    assert!(lease.value == b"holder" && store.leases().register("next", "", CENTURIES).await?.token > lease.token);
    assert_eq!(store.records("records").get(b"key").await?.unwrap(), b"value");

    let topic = store.topic("topic");
    assert_eq!((store.topics().await?, topic.cursor("cursor").await?), (vec!["topic".into()], 3));
    assert_eq!(topic.read(0, 9).await.unwrap_err().floor(), Some(1));
    assert_eq!(topic.append_after(6, &["7"]).await?, 7);
    assert_numbered(&topic.read(1, 9).await?, 2..=7);
    Ok(())
}

fn copy(name: &str, to: &Path) {
    output(Command::new("cp").arg("-R").arg(Path::new(GOLDEN).join(name)).arg(to));
}

#[tokio::test]
async fn sqlite_and_its_archive_open() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    ["sqlite-v1.db", "archive-v1"].into_iter().for_each(|name| copy(name, directory.path()));
    let url = directory.path().join("sqlite-v1.db").display().to_string();
    let store = open(&url).await;
    store.topic("topic").archive(directory.path().join("archive-v1").to_str().unwrap(), Keep::After(4)).await?;
    check(&store).await?;

    let database = retide_store::internal::Database::open(&url).await?;
    database.transact("", |tx| async move { tx.script(r#"UPDATE "retide.format" SET version = 2"#).await }).await?;
    assert_eq!(code(Store::open(&url).await), "newer-format");
    Ok(())
}

#[tokio::test]
async fn postgres_opens() -> Result<()> {
    let server = &testbed::postgres().url;
    output(Command::new(program("psql")).args([
        "-Xq",
        "-v",
        "ON_ERROR_STOP=1",
        "-d",
        server,
        "-f",
        &format!("{GOLDEN}/postgres-v1.sql"),
    ]));
    let url = format!("{server}?namespace=golden");
    check(&open(&url).await).await?;
    psql(server, "UPDATE golden.format SET version = 2");
    assert_eq!(code(Store::open(&url).await), "newer-format");
    Ok(())
}

#[tokio::test]
async fn redis_opens() -> Result<()> {
    let server = Server::redis("");
    let commands = std::fs::read_to_string(format!("{GOLDEN}/redis-v1.ndjson")).unwrap();
    let mut connection = redis::Client::open(&*server.url).unwrap().get_connection().unwrap();
    for words in commands.lines().map(|line| serde_json::from_str::<Vec<String>>(line).unwrap()) {
        // Each character is one byte.
        let words: Vec<Vec<u8>> = words.iter().map(|word| word.chars().map(|c| c as u8).collect()).collect();
        redis::Cmd::new().arg(words).exec(&mut connection).unwrap();
    }
    check(&open(&server.url).await).await?;
    redis_cli(server.port, &["SET", "retide:format", "2"]);
    assert_eq!(code(Store::open(&server.url).await), "newer-format");
    Ok(())
}

/// It also fills `$GOLDEN_STORE`, from which the files of a new format are made.
#[tokio::test]
async fn the_files_hold_what_is_written_today() -> Result<()> {
    if let Ok(url) = std::env::var("GOLDEN_STORE") {
        fill(&open(&url).await).await?;
    }
    let store = Options::new().open("memory:").await?;
    fill(&store).await?;
    check(&store).await
}
