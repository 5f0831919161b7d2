//! Commits that do not fit an entry, and rows with many members.

use retide_table::{Keep, Post, Query, Result, Store, Table};
use retide_testbed::faulty;

use crate::{code, everything, job, open, post, rows};

fn many_keys() -> String {
    (0..100).fold("k,t\n".into(), |body, _| format!("{body}{},1\n", fastrand::u64(..)))
}

/// The blocks of overflows, and their markers.
async fn overflow_blocks(store: &Store) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut blocks = store.records("table:t").scan(b"", None, 9999).await.unwrap();
    blocks.retain(|(key, _)| key[8].eq_ignore_ascii_case(&b'o'));
    blocks
}

#[tokio::test]
async fn an_overflow_survives_archive_and_backup_and_goes_with_a_trim() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let (store, copy_store, file) = (open("memory:").await, open("memory:").await, directory.path().join("backup"));
    let table = Table::create(&store, "t", &job("tumbling=10 key=k")).await?;
    post(&table, &many_keys()).await;
    table.advance(10).await?;
    post(&table, "k,t\na,11\n").await;
    assert!(store.topic("table:t").info().await?.unwrap().largest_entry < 1000);
    table.archive(directory.path().to_str().unwrap(), Keep::Last(0)).await?;
    table.trim(Keep::Last(0)).await?;
    table.backup(&file).await?;
    let copy = Table::restore(&copy_store, &file, None).await?;
    assert_eq!(everything(&copy).await, everything(&table).await);
    assert!(!overflow_blocks(&copy_store).await.is_empty());
    copy.trim(Keep::Last(0)).await?;
    assert_eq!((overflow_blocks(&copy_store).await.len(), rows(&copy, Query::new()).await?.len()), (0, 101));
    Ok(())
}

#[tokio::test]
async fn the_orphans_of_a_failed_commit_are_collected() -> Result<()> {
    let store = open("memory:").await;
    let table = Table::create(&store, "t", &job("tumbling=10 key=k")).await?;
    Table::open(&store, "t").await?;
    // The store fails ever later, until the overflow is stored and the append after it fails.
    for first_failure in 0.. {
        let mut steps = 0..;
        let failing = Table::open(&faulty(&store, move || steps.next() >= Some(first_failure)), "t").await?;
        assert!(failing.post(Post::new(many_keys())).await.is_err());
        if !overflow_blocks(&store).await.is_empty() {
            break;
        }
    }
    for _ in 0..3 {
        post(&table, "k,t\na,1\n").await;
    }
    assert_eq!(overflow_blocks(&store).await, []);
    Ok(())
}

#[tokio::test]
async fn a_missing_part_is_an_error_that_names_its_version() -> Result<()> {
    let store = open("memory:").await;
    let table = Table::create(&store, "t", &job("tumbling=10 key=k")).await?;
    post(&table, &many_keys()).await;
    let (key, _) = overflow_blocks(&store).await.remove(1);
    store.records("table:t").delete(&key, Some(&[&key[..], &[0]].concat())).await?;
    assert_eq!(code(table.changes(1).await?.next().await), "damaged");
    assert!(table.verify().await?.fault.unwrap().starts_with("version 2 in the log"));
    Ok(())
}

#[tokio::test]
async fn the_members_of_a_row_are_logged_once() -> Result<()> {
    let mut tuning = retide_core::internal::Tuning::DEFAULT;
    tuning.min_packed_bytes = usize::MAX;
    let store = retide_store::Options::new().tuning(tuning).open("memory:").await?;
    let table = Table::create(&store, "t", &job("tumbling=10 id=id op=op members=true")).await?;
    post(&table, &(1000..2000).fold("id,t\n".to_owned(), |body, id| format!("{body}{id},1\n"))).await;
    let before = table.status().await?.log_bytes;
    post(&table, "id,op,t\n1500x,,1\n1200,delete,\n0,,1\n").await;
    assert!(table.status().await?.log_bytes - before < 6000);
    assert_eq!(table.verify().await?.fault, None);
    Ok(())
}
