//! What only one server can get wrong. The traps that any client can see are in the conformance suite.

use retide_store::internal::{Stream, StreamId};
use retide_store::latest::Transition;
use retide_store::{Result, Store};
use retide_testbed::{self as testbed, Server, psql, redis_cli};

use crate::{LONG, assert_numbered, code, numbers, open, soon};

async fn on_redis() -> (Store, String, impl Fn(&[&str]) -> String) {
    let namespace = testbed::fresh_name();
    let store = open(&format!("{}?namespace={namespace}", testbed::redis().url)).await;
    (store, namespace, |args: &[&str]| redis_cli(testbed::redis().port, args))
}

#[tokio::test]
async fn a_follower_needs_no_notify() -> Result<()> {
    let url = format!("{}&application_name=deafened", testbed::fresh_url(testbed::postgres()));
    let (topic, other) = (open(&url).await.topic("t"), open(&url.replace("deafened", "writer")).await.topic("t"));
    let mut follower = topic.follow(0);
    let waiting = tokio::spawn(async move { follower.next().await });
    let cut = "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity
        WHERE application_name = 'deafened' AND query LIKE 'LISTEN%'";
    soon(async {
        while psql(&testbed::postgres().url, cut) == "0" {
            tokio::task::yield_now().await
        }
    })
    .await;
    other.append(&["1"]).await?;
    assert_eq!(soon(waiting).await.unwrap()?.seq, 1);
    Ok(())
}

#[tokio::test]
async fn scripts_are_loaded_again() -> Result<()> {
    let server = Server::redis("");
    let counters = open(&server.url).await.counters();
    for total in 1..4 {
        assert_eq!(counters.incrby("n", 1).await?, total);
        redis_cli(server.port, &["SCRIPT", "FLUSH"]);
    }
    Ok(())
}

#[tokio::test]
async fn a_script_that_fails_has_written_nothing() -> Result<()> {
    let (store, namespace, redis) = on_redis().await;
    let kinds = [
        ("topic", ":entries"),
        ("topic", ":stamps"),
        ("records", ":order"),
        ("counter", ":held"),
        ("leases", ":expiry"),
    ];
    for (kind, suffix) in kinds {
        let key = format!("{namespace}:{kind}:{{{namespace}}}{suffix}");
        redis(&["RPUSH", &key, "of another type"]);
        let result = match kind {
            "topic" => store.topic(&namespace).append(&["x"]).await.map(drop),
            "records" => store.records(&namespace).put(&[("k", "v")]).await,
            "counter" => store.counters().reserve(&namespace, 1, 9, None).await.map(drop),
            _ => store.leases().register("k", "v", LONG).await.map(drop),
        };
        assert_eq!((code(result), redis(&["KEYS", &format!("{namespace}:{kind}:*")])), ("corrupt-state", key.clone()));
        redis(&["DEL", &key]);
    }
    Ok(())
}

#[tokio::test]
async fn entries_that_another_client_removed_are_not_skipped() -> Result<()> {
    let (store, namespace, redis) = on_redis().await;
    store.topic("t").append(&numbers(1..=6)).await?;
    redis(&["XTRIM", &format!("{namespace}:topic:{{t}}:entries"), "MINID", "3"]);
    assert!(store.topic("t").read(0, 9).await.unwrap_err().to_string().contains("entry 1 is missing"));
    assert_numbered(&store.topic("t").read(2, 9).await?, 3..=6);
    Ok(())
}

#[tokio::test]
async fn the_end_of_a_range_includes_its_whole_millisecond() -> Result<()> {
    let (_, key, redis) = on_redis().await;
    for id in ["4-9", "5-0", "5-1", "6-0", "6-1", "7-0"] {
        redis(&["XADD", &key, id, "field", id]);
    }
    let stream = Stream::open(&format!("{}?stream={key}", testbed::redis().url))?;
    let page = stream.read(StreamId(4, u64::MAX), StreamId(6, u64::MAX), 99, usize::MAX).await?;
    assert_eq!(page.entries.iter().map(|(id, _)| id.to_string()).collect::<Vec<_>>(), ["5-0", "5-1", "6-0", "6-1"]);
    Ok(())
}

#[tokio::test]
async fn a_corrupt_record_on_redis_is_left_as_it_is() -> Result<()> {
    let (store, namespace, redis) = on_redis().await;
    let (latest, key) = (store.latest::<u8>(), format!("{namespace}:event-watermark:{{aw}}:record"));
    let damage = ["schema 3", "kind other", "kind terminal", "event_time nan", "event_time 0x10", "event_time 1e999"];
    let more = ["received_at -", "value_present 0", "reason why", "operation_present 0", "operation_fingerprint abc"];
    let commands = damage.into_iter().chain(more).map(|damage| format!("HSET {key} {damage}"));
    for command in commands.chain([format!("HDEL {key} schema"), format!("SET {key} text")]) {
        redis(&["DEL", &key]);
        latest.apply(Transition::upsert("k", 1).value(&7).operation_id("op")).await?;
        redis(&command.split(' ').collect::<Vec<_>>());
        let before = redis(&["--no-raw", "DUMP", &key]);
        assert_eq!(
            [code(latest.get("k").await), code(latest.apply(Transition::upsert("k", 9)).await)],
            ["corrupt-state"; 2],
            "{command}"
        );
        assert_eq!(redis(&["--no-raw", "DUMP", &key]), before);
    }
    Ok(())
}

#[tokio::test]
async fn postgres_refuses_a_corrupt_record_and_frees_expired_ones_unread() -> Result<()> {
    let (server, namespace) = (&testbed::postgres().url, testbed::fresh_name());
    let store = open(&format!("{server}?namespace={namespace}")).await;
    store.latest::<()>().apply(Transition::upsert("k", 1)).await?;
    store.kv().set("k", "v", Some(LONG)).await?;
    psql(
        server,
        &format!("UPDATE {namespace}.latest SET event_time = 'soon'; UPDATE {namespace}.kv SET expires_at = 1"),
    );
    assert_eq!(code(store.latest::<()>().apply(Transition::upsert("k", 2)).await), "corrupt-state");
    store.reclaim().await?;
    assert_eq!(psql(server, &format!("SELECT count(*) FROM {namespace}.kv")), "0");
    Ok(())
}

#[tokio::test]
async fn postgres_deletes_many_rows_that_its_statistics_do_not_know_of() -> Result<()> {
    let (server, namespace) = (&testbed::postgres().url, testbed::fresh_name());
    let store = open(&format!("{server}?namespace={namespace}")).await;
    store.kv().set("k", "v", None).await?;
    let script = |sql: &str| psql(server, &sql.replace('@', &format!("{namespace}.")));
    script(
        "ALTER TABLE @records SET (autovacuum_enabled = off);
        ALTER TABLE @kv SET (autovacuum_enabled = off);
        INSERT INTO @records SELECT 'old', int4send(n), '' FROM generate_series(1, 1000) n;
        INSERT INTO @kv SELECT int4send(n), NULL, '' FROM generate_series(1, 1000) n;
        ANALYZE @records, @kv;
        INSERT INTO @records SELECT 'new', int4send(n), '' FROM generate_series(1, 100000) n;
        INSERT INTO @kv SELECT int8send(n), 1, '' FROM generate_series(1, 100000) n",
    );
    store.records("new").delete(&[], Some(&99_991_u32.to_be_bytes())).await?;
    store.reclaim().await?;
    assert_eq!(script("SELECT count(*) FROM @records"), "1010");
    assert_eq!(script("SELECT count(*) FROM @kv"), "1001");
    Ok(())
}
