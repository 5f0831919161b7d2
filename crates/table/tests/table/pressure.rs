//! Stores that run short of room.

use retide_core::internal::Tuning;
use retide_table::{Keep, Post, Query, Result, Table};
use retide_testbed::{Server, redis_cli};

use crate::damage::filled;
use crate::{code, everything, job, open, post, rows};

#[tokio::test]
async fn a_table_that_redis_evicted_part_of_is_refused_and_then_repaired() -> Result<()> {
    let redis = Server::redis("");
    // A commit that overflows its entry is among the blocks, and nothing can rebuild it.
    let tuning = Tuning { max_entry_bytes: Tuning::DEFAULT.max_entry_bytes, ..Tuning::TINY };
    let store = retide_store::Options::new().tuning(tuning).open(&redis.url).await?;
    let table = filled(&store, "t").await;
    let expected = everything(&table).await;
    let (values, order) = ("retide:records:{table:t}", "retide:records:{table:t}:order");
    redis_cli(redis.port, &["DEL", order]);
    assert_eq!(everything(&table).await, expected);
    for evict in [&["DEL", values][..], &["DEL", values, order]] {
        redis_cli(redis.port, evict);
        assert_eq!(code(rows(&table, Query::new()).await), "evicted");
        // Its receipt is gone, so a retry would count twice.
        assert_eq!(code(table.post(Post::new("id,k,t,v\n").idempotency_key("0")).await), "evicted");
        Table::open(&store, "t").await?.repair().await?;
        assert_eq!(everything(&table).await, expected);
    }

    assert!(Table::open(&store, "t").await?.trim(Keep::Last(1)).await? > 0);
    redis_cli(redis.port, &["DEL", values]);
    assert_eq!([code(table.repair().await), code(Table::open(&store, "t").await)], ["evicted"; 2]);
    assert_eq!(code(rows(&table, Query::new()).await), "evicted");
    Table::drop(&store, "t").await?;
    assert_eq!(rows(&filled(&store, "t").await, Query::new()).await?[0], expected[0]);
    Ok(())
}

#[tokio::test]
async fn redis_at_maxmemory_can_be_read_backed_up_and_emptied() -> Result<()> {
    let (redis, directory) = (Server::redis(""), tempfile::tempdir().unwrap());
    let [backup, archive] = ["backup", "archive"].map(|name| directory.path().join(name).display().to_string());
    let store = open(&redis.url).await;
    let expected = rows(&filled(&store, "trimmed").await, Query::new()).await?;
    filled(&store, "archived").await;
    Table::create(&store, "new", &job("tumbling=10")).await?;
    redis_cli(redis.port, &["CONFIG", "SET", "maxmemory", "1"]);

    let store = open(&redis.url).await;
    let (trimmed, archived) = (Table::open(&store, "trimmed").await?, Table::open(&store, "archived").await?);
    let error = trimmed.post(Post::new("id,k,t,v\nz,x,300,1\n")).await.unwrap_err();
    assert!(error.code() == "full" && error.is_transient(), "{error}");
    assert_eq!(trimmed.backup(&backup).await?, trimmed.version().await?);
    assert!(trimmed.trim(Keep::Last(0)).await? > 1);
    assert_eq!(archived.archive(&archive, Keep::Last(1)).await?, archived.version().await? - 1);
    for table in [&trimmed, &archived] {
        assert_eq!((&rows(table, Query::new()).await?, table.verify().await?.fault), (&expected, None));
    }
    assert_eq!(code(Table::open(&store, "new").await?.trim(Keep::Last(0)).await), "full");
    assert!(Table::drop(&store, "new").await?);

    redis_cli(redis.port, &["CONFIG", "SET", "maxmemory", "0"]);
    for table in [&trimmed, &archived] {
        post(table, "id,k,t,v\nz,x,300,1\n").await;
        assert_eq!(table.verify().await?.fault, None);
    }
    Ok(())
}
