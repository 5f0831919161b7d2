//! Stores that are put back to an older state, so that the same versions come to stand for other commits.

use retide_store::internal::{Database, Transaction};
use retide_table::{Query, Result, Table};
use retide_testbed::{Server, redis_cli};

use crate::moving::sql;
use crate::{code, job, open, post, rows};

const TOTAL: &str = "tumbling=10 agg=sum:v";

/// Copies the tables of a SQLite store aside, or puts the copies back under the feet of those who have it open.
pub struct Savepoint(Database);

impl Savepoint {
    async fn for_each_table(&self, statements: &'static str) {
        let work = move |tx: Transaction| async move {
            let select = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE 'saved %'";
            for mut row in tx.query(select, &[]).await? {
                tx.script(&statements.replace("NAME", &row.text()?)).await?;
            }
            Ok(())
        };
        self.0.transact("", work).await.unwrap();
    }

    pub async fn take(path: &str) -> Self {
        let savepoint = Self(Database::open(path).await.unwrap());
        savepoint.for_each_table(r#"CREATE TABLE "saved NAME" AS SELECT * FROM "NAME""#).await;
        savepoint
    }

    pub async fn roll_back(self) {
        let put_back = r#"DELETE FROM "NAME"; INSERT INTO "NAME" SELECT * FROM "saved NAME"; DROP TABLE "saved NAME""#;
        self.for_each_table(put_back).await;
    }
}

#[tokio::test]
async fn a_writer_notices_that_redis_restarted_from_an_older_save() -> Result<()> {
    let mut redis = Server::redis("");
    let url = redis.url.clone();
    let connect = async || retide_table::Store::open(&url).await.unwrap();
    let server = Table::create(&connect().await, "t", &job(TOTAL)).await?;
    post(&server, "t,v\n1,1\n").await;
    redis_cli(redis.port, &["SAVE"]);
    post(&server, "t,v\n1,20\n").await;
    redis.kill();
    redis.start();
    post(&Table::open(&connect().await, "t").await?, "t,v\n1,300\n").await;
    // The first call may still find the old connection.
    let _ = server.version().await;
    post(&server, "t,v\n1,4000\n").await;
    let total = server.rows(Query::new()).await?.collect().await?[0].values()[0].to_string();
    assert_eq!((total.as_str(), server.verify().await?.fault), ("4301", None));
    Ok(())
}

#[tokio::test]
async fn a_writer_notices_a_rollback_past_a_large_entry() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("store.db").display().to_string();
    let store = retide_table::Store::open(&path).await?;
    let table = Table::create(&store, "t", &job(TOTAL)).await?;
    let large = |v: u8| (0..2000).fold("t,v,x\n".to_owned(), |body, _| format!("{body}1,{v},{}\n", fastrand::u64(..)));
    let savepoint = Savepoint::take(&path).await;
    post(&table, &large(1)).await;
    savepoint.roll_back().await;
    post(&Table::open(&store, "t").await?, &large(2)).await;
    post(&table, "t,v\n1,1\n").await;
    assert!(rows(&table, Query::new()).await?[0].ends_with(": 4001"));
    Ok(())
}

#[tokio::test]
async fn sync_refills_the_mirror_and_readers_are_told() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let [path, report] = ["store.db", "report.db"].map(|name| directory.path().join(name).display().to_string());
    let table = Table::create(&open(&path).await, "t", &job("tumbling=10 key=k")).await?;
    let mirror = table.mirror(&report, "x").await?;
    // The new history ends before the mirror's version, at it, and after it.
    for kept in 0..3 {
        let savepoint = Savepoint::take(&path).await;
        let lost = table.bookmark(post(&table, "k,t\nlost,1\n").await).await?;
        let mut changes = table.changes_after(lost).await?;
        mirror.sync().await?;
        savepoint.roll_back().await;
        for _ in 0..kept {
            post(&table, "k,t\nkept,1\n").await;
        }
        assert_eq!(mirror.sync().await?, table.version().await?);
        assert_eq!(sql(&report, "SELECT k FROM x").await, ["kept"][..kept.min(1)]);
        assert_eq!([code(table.check_bookmark(lost).await), code(table.changes_after(lost).await)], ["rolled-back"; 2]);
        if kept == 2 {
            assert_eq!(code(changes.wait().await), "rolled-back");
        }
    }

    // An older release kept no digests.
    sql(&report, "DROP TABLE retide_sync_digest").await;
    mirror.sync().await?;
    let bookmark = table.bookmark(table.version().await?).await?;
    assert_eq!(sql(&report, "SELECT bookmark FROM retide_sync_digest").await, [bookmark.to_string()]);
    Ok(())
}

#[tokio::test]
async fn verify_finds_an_entry_from_another_history() -> Result<()> {
    let (ours, theirs) = (open("memory:").await, open("memory:").await);
    let table = Table::create(&ours, "t", &job(TOTAL)).await?;
    post(&Table::create(&theirs, "t", &job(TOTAL)).await?, "t,v\n1,1\n").await;
    ours.topic("table:t").append(&[theirs.topic("table:t").read(1, 1).await?.remove(0).payload]).await?;
    assert!(table.verify().await?.fault.unwrap().contains("does not go on from version 1"));
    assert_eq!(code(table.advance(99).await), "rolled-back");
    Ok(())
}
