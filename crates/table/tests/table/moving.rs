//! Backups, and SQL tables that are kept in sync.

use retide_store::internal::Database;
use retide_table::{Keep, Post, Query, Result, Table};
use retide_testbed::{self as testbed, faulty, fresh_url};

use crate::damage::filled;
use crate::{code, everything, new_table, open, post};

#[tokio::test]
async fn a_backup_from_each_backend_restores_whole_into_another() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let [sqlite, file, archive] =
        ["store.db", "backup", "archive"].map(|name| directory.path().join(name).display().to_string());
    let urls =
        [sqlite, fresh_url(testbed::postgres()), fresh_url(testbed::redis()), fresh_url(&testbed::redis_cluster()[0])];
    for (nth, url) in urls.iter().enumerate() {
        let (table, target) = (filled(&open(url).await, "t").await, open(&urls[(nth + 1) % urls.len()]).await);
        if nth % 2 == 0 {
            table.archive(&archive, Keep::Last(5)).await?
        } else {
            table.trim(Keep::Last(5)).await?
        };
        table.backup(&file).await?;
        let copy = Table::restore(&target, &file, Some("copy")).await?;
        assert_eq!(everything(&copy).await, everything(&table).await);
        assert_eq!(crate::rows(&copy, Query::new().key("x")).await?, crate::rows(&table, Query::new().key("x")).await?);
        assert_eq!(code(copy.post(Post::new("id,k,t,v\n").idempotency_key("0")).await), "idempotency-conflict");
        assert_eq!(post(&copy, "id,k,t,v\nz,x,300,1\n").await, table.version().await? + 1);
        assert_eq!(code(Table::restore(&target, &file, Some("copy")).await), "exists");
    }
    Ok(())
}

#[tokio::test]
async fn a_restore_that_is_cut_off_at_any_write_goes_on() -> Result<()> {
    let (table, file) = (filled(&open("memory:").await, "t").await, tempfile::NamedTempFile::new().unwrap());
    table.trim(Keep::Last(3)).await?;
    table.backup(&file).await?;
    let expected = everything(&Table::restore(&open("memory:").await, &file, None).await?).await;
    for crash_at in 0.. {
        let (store, mut steps) = (open("memory:").await, 0..);
        if Table::restore(&faulty(&store, move || steps.next() >= Some(crash_at)), &file, None).await.is_ok() {
            break;
        }
        let table = match Table::open(&store, "t").await {
            Ok(whole) => whole,
            Err(error) if matches!(error.code(), "restoring" | "not-found") => {
                Table::restore(&store, &file, None).await?
            }
            Err(error) => return Err(error),
        };
        assert_eq!(everything(&table).await, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_damaged_backup_restores_nothing() -> Result<()> {
    let (table, file, store) =
        (new_table("tumbling=10").await, tempfile::NamedTempFile::new().unwrap(), open("memory:").await);
    post(&table, "t\n1\n").await;
    table.backup(&file).await?;
    let whole = std::fs::read(&file).unwrap();
    for at in 0..whole.len() {
        for damaged in [whole[..at].to_vec(), [&whole[..at], &[whole[at] ^ 0x80], &whole[at + 1..]].concat()] {
            std::fs::write(&file, damaged).unwrap();
            assert_eq!(code(Table::restore(&store, &file, None).await), if at < 8 { "invalid" } else { "damaged" });
        }
    }
    assert_eq!(Table::list(&store).await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_backup_that_lies_about_its_floor_restores_nothing() -> Result<()> {
    let (file, store) = (tempfile::NamedTempFile::new().unwrap(), open("memory:").await);
    new_table("tumbling=10").await.backup(&file).await?;
    let mut backup = std::fs::read(&file).unwrap();
    let checksum = u64::from_le_bytes(backup[8..16].try_into().unwrap()) as usize;
    // The head ends with the floor.
    backup[checksum - 1] = 100;
    let resealed = xxhash_rust::xxh3::xxh3_128(&backup[16..checksum]).to_le_bytes();
    backup[checksum..checksum + 16].copy_from_slice(&resealed);
    std::fs::write(&file, backup).unwrap();
    assert_eq!(code(Table::restore(&store, &file, None).await), "damaged");
    assert_eq!(Table::list(&store).await?, [""; 0]);
    Ok(())
}

pub async fn sql(url: &str, statement: &'static str) -> Vec<String> {
    let work = move |tx: retide_store::internal::Transaction| async move {
        tx.query(statement, &[]).await?.iter_mut().map(|row| row.text()).collect()
    };
    Database::open(url).await.unwrap().transact("", work).await.unwrap()
}

#[tokio::test]
async fn a_sql_table_is_kept_exactly_equal() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    for url in [directory.path().join("report.db").display().to_string(), testbed::postgres().url.clone()] {
        let table = filled(&open("memory:").await, "t").await;
        let mirror = table.mirror(&url, "a \"b\"; --").await?;
        let is_equal = async || {
            assert_eq!(mirror.sync().await.unwrap(), table.version().await.unwrap());
            let select = r#"SELECT k || ' [' || start || ', ' || "end" || ') ' || phase || ': ' || count || ', ' || sum_v
                FROM "a ""b""; --" ORDER BY "end", k"#;
            let rows = table.rows(Query::new()).await.unwrap().collect().await.unwrap();
            let line = |row: &retide_core::Row| {
                let (key, values) = (row.key.parts().next().unwrap(), row.values());
                format!("{key} [{}, {}) {}: {}, {}", row.start, row.end, row.phase, values[0], values[1])
            };
            assert_eq!(sql(&url, select).await, rows.iter().map(line).collect::<Vec<_>>());
        };
        is_equal().await;
        post(
            &table,
            "id,op,k,t,v\nb190,,y,191,-98765432109876543210.000000000000000001\nq,,'); --,190,3\na190,delete,,,\n",
        )
        .await;
        tokio::join!(is_equal(), is_equal());
        for t in 200..209 {
            post(&table, &format!("id,k,t,v\nn{t},x,{t},1\n")).await;
        }
        table.trim(Keep::Last(0)).await?;
        is_equal().await;

        sql(&url, r#"UPDATE "a ""b""; --" SET count = 77 WHERE phase = 'open'"#).await;
        table.advance(999).await?;
        assert_eq!(code(mirror.sync().await), "diverged");
        assert_eq!(code(new_table("tumbling=5").await.mirror(&url, "a \"b\"; --").await?.sync().await), "diverged");
        sql(&url, r#"DROP TABLE "a ""b""; --""#).await;
        is_equal().await;
    }
    Ok(())
}

#[tokio::test]
async fn sync_starts_over_after_a_restore_and_rivals_do_not_undo_each_other() -> Result<()> {
    let (store, directory) = (open("memory:").await, tempfile::tempdir().unwrap());
    let [url, file] = ["report.db", "backup"].map(|name| directory.path().join(name).display().to_string());
    let table = Table::create(&store, "t", &crate::job("tumbling=10 key=k")).await?;
    table.backup(&file).await?;
    post(&table, "k,t\nlost,1\n").await;
    table.mirror(&url, "x").await?.sync().await?;
    Table::drop(&store, "t").await?;
    let table = Table::restore(&store, &file, None).await?;
    post(&table, "k,t\nkept,1\n").await;
    let (ours, theirs) = (table.mirror(&url, "x").await?, table.mirror(&url, "x").await?);
    assert_eq!(tokio::join!(ours.sync(), theirs.sync()), (Ok(2), Ok(2)));
    assert_eq!(sql(&url, "SELECT k FROM x").await, ["kept"]);
    Ok(())
}
