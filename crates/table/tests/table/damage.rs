//! Damaged snapshots, blocks and log entries.

use retide_table::{Keep, Post, Query, Result, Store, Table};

use crate::{code, everything, job, open, post, rows};

pub async fn filled(store: &Store, name: &str) -> Table {
    let table = Table::create(store, name, &job("session=5 id=id op=op key=k max_delay=10 agg=count,sum:v,first:k"))
        .await
        .unwrap();
    for t in (0..200).step_by(10) {
        let body = format!(
            "id,op,k,t,v\na{t},,x,{t},0.1\nb{t},,y,{t},12345678901234567.891\nb{},delete,,,\nlate,,x,{},1\n",
            t - 10,
            t - 50
        );
        table.post(Post::new(body).idempotency_key(t.to_string())).await.unwrap();
    }
    table
}

/// Flips a bit in the records that have this letter.
async fn damage(store: &Store, letter: u8, count: usize) {
    let records = store.records("table:t");
    let mut found = records.scan(b"", None, 9999).await.unwrap();
    found.retain(|(key, _)| key[8] == letter);
    // The newest run may be a merge's, which no snapshot names yet.
    if letter != b'u' {
        found.reverse();
    }
    found.truncate(count);
    assert!(!found.is_empty());
    found.iter_mut().for_each(|(_, value)| value[9] ^= 1);
    records.put(&found).await.unwrap();
}

#[tokio::test]
async fn a_damaged_snapshot_falls_back_to_an_older_one_or_the_log() -> Result<()> {
    let intact = filled(&open("memory:").await, "t").await;
    post(&intact, "id,k,t,v\nz,x,192,1\n").await;
    for (letter, count) in [(b'P', 1), (b'P', 2), (b'p', 2), (b'u', 1), (b'u', 9999), (b'L', 2), (b'd', 1)] {
        let store = open("memory:").await;
        filled(&store, "t").await;
        damage(&store, letter, count).await;
        let table = Table::open(&store, "t").await?;
        assert_eq!(table.verify().await?.fault.is_some(), letter != b'd', "{} {count}", letter as char);
        assert_eq!(rows(&table, Query::new()).await?, rows(&intact, Query::new().as_of(21)).await?);
        post(&table, "id,k,t,v\nz,x,192,1\n").await;
        assert_eq!(rows(&table, Query::new()).await?, rows(&intact, Query::new()).await?);
    }
    Ok(())
}

#[tokio::test]
async fn a_damaged_block_is_an_error_until_it_is_repaired() -> Result<()> {
    for (letter, query) in [(b'f', Query::new()), (b'k', Query::new().key("x"))] {
        let store = open("memory:").await;
        let table = filled(&store, "t").await;
        let before = everything(&table).await;
        damage(&store, letter, 99).await;
        assert_eq!(code(rows(&table, query).await), "damaged");
        assert!(table.verify().await?.fault.unwrap().contains("--repair"));
        table.repair().await?;
        assert_eq!(everything(&table).await, before);
    }
    Ok(())
}

#[tokio::test]
async fn a_damaged_entry_is_named_and_never_skipped() -> Result<()> {
    let store = open("memory:").await;
    let (table, topic) = (filled(&store, "t").await, store.topic("table:t"));
    let mut entry = topic.read(20, 1).await?.remove(0).payload;
    entry[30] ^= 1;
    topic.append(&[entry]).await?;
    let mut changes = table.changes(21).await?;
    let errors = [
        table.post(Post::new("id,k,t,v\n")).await.err(),
        rows(&table, Query::new()).await.err(),
        changes.next().await.err(),
        changes.next().await.err(),
    ];
    for message in errors.map(|error| error.unwrap().to_string()).into_iter().chain(table.verify().await?.fault) {
        assert!(message.starts_with("version 22 in the log of table \"t\" is damaged"), "{message}");
    }
    Ok(())
}

#[tokio::test]
async fn a_newer_format_is_refused_by_name() -> Result<()> {
    let store = open("memory:").await;
    let (table, mut entry) = (filled(&store, "t").await, b"RTC\x03whatever".to_vec());
    entry.extend(xxhash_rust::xxh3::xxh3_128(&entry).to_le_bytes());
    store.topic("table:t").append(&[entry]).await?;
    assert_eq!([code(table.status().await), code(table.advance(999).await)], ["newer-format"; 2]);
    Ok(())
}

#[tokio::test]
async fn a_trim_keeps_the_rows_and_what_recovery_needs() -> Result<()> {
    let store = open("memory:").await;
    let before = rows(&filled(&store, "t").await, Query::new()).await?;
    assert!(Table::open(&store, "t").await?.trim(Keep::Last(0)).await? >= 20);
    let table = Table::open(&store, "t").await?;
    assert_eq!((rows(&table, Query::new()).await?, table.verify().await?.fault), (before, None));
    assert_eq!([code(rows(&table, Query::new().as_of(3)).await), code(table.explain("x", 0).await)], ["trimmed"; 2]);
    assert_eq!(table.post(Post::new("id,k,t,v\na0,x,300,1\n")).await?.rejects[0].reason, "sealed");
    Ok(())
}

#[tokio::test]
async fn after_a_trim_a_damaged_snapshot_has_a_spare() -> Result<()> {
    let store = open("memory:").await;
    filled(&store, "t").await.trim(Keep::Last(0)).await?;
    damage(&store, b'P', 9).await;
    assert_eq!(
        Table::open(&store, "t").await?.post(Post::new("id,k,t,v\na0,x,300,1\n")).await?.rejects[0].reason,
        "sealed"
    );
    for letter in [b'P', b'Q'] {
        store
            .records("table:t")
            .put(
                &store
                    .records("table:t")
                    .scan(b"", None, 9999)
                    .await?
                    .into_iter()
                    .filter(|(key, _)| key[8] == letter)
                    .map(|(key, _)| (key, ""))
                    .collect::<Vec<_>>(),
            )
            .await?;
    }
    assert_eq!(code(Table::open(&store, "t").await?.advance(999).await), "damaged");
    Ok(())
}

#[tokio::test]
async fn a_table_that_is_dropped_during_a_read_is_an_error() -> Result<()> {
    let store = open("memory:").await;
    let table = filled(&store, "t").await;
    table.trim(Keep::Last(0)).await?;
    let (rows, mut rejects) = (table.rows(Query::new()).await?, table.rejects(0).await?);
    Table::drop(&store, "t").await?;
    assert_eq!([code(rows.collect().await), code(rejects.next_page().await)], ["dropped"; 2]);
    Ok(())
}
