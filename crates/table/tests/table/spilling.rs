//! Events that live in the store: their runs, and what happens when those are damaged.

use fastrand::Rng;
use retide_store::Record;
use retide_table::{Keep, Post, Query, Result, Store, Table};

use crate::history::{History, Step, as_oracle};
use crate::{job, open, post, rows};

const EVENTS: u64 = 24;

fn events(numbers: std::ops::Range<u64>, value: u64) -> String {
    numbers.fold("id,k,t,v\n".into(), |body, nth| format!("{body}e{nth},k{},{nth},{}\n", nth % 2, value + nth))
}

async fn filled() -> Store {
    let store = open("memory:").await;
    let table = Table::create(&store, "t", &job("tumbling=100 id=id key=k agg=count,sum:v,min:v")).await.unwrap();
    for first in (0..EVENTS).step_by(4) {
        post(&table, &events(first..first + 4, 0)).await;
    }
    store
}

async fn blocks(store: &Store, letter: u8) -> Vec<Record> {
    let mut found = store.records("table:t").scan(b"", None, 9999).await.unwrap();
    found.retain(|(key, _)| key[8] == letter);
    found
}

async fn delete(store: &Store, key: &[u8]) {
    store.records("table:t").delete(key, Some(&[key, &[0]].concat())).await.unwrap();
}

/// Corrects every event, from a table that is opened afresh.
async fn correct_all(store: &Store) -> Result<Vec<String>> {
    let table = Table::open(store, "t").await?;
    for first in [0, EVENTS / 2] {
        table.post(Post::new(events(first..first + EVENTS / 2, 1000))).await?;
    }
    rows(&table, Query::new()).await
}

#[tokio::test]
async fn a_missing_block_is_rebuilt_from_the_log() -> Result<()> {
    let store = filled().await;
    let count = blocks(&store, b'u').await.len();
    let expected = correct_all(&store).await?;
    assert!(count > 10 && expected[0].contains("12"), "{count} {expected:?}");
    for nth in 0..count {
        let store = filled().await;
        delete(&store, &blocks(&store, b'u').await[nth].0).await;
        assert_eq!(correct_all(&store).await?, expected, "block {nth}");
    }
    Ok(())
}

#[tokio::test]
async fn without_the_log_a_missing_block_is_an_error_that_names_it() -> Result<()> {
    let expected = correct_all(&filled().await).await?;
    let mut errors = 0;
    for nth in 0.. {
        let store = filled().await;
        Table::open(&store, "t").await?.trim(Keep::Last(0)).await?;
        let Some((key, _)) = blocks(&store, b'u').await.into_iter().nth(nth) else { break };
        delete(&store, &key).await;
        match correct_all(&store).await {
            // The block was of a run that only an older snapshot has, or no correction needed it.
            Ok(found) => assert_eq!(found, expected, "block {nth}"),
            Err(error) => {
                assert!(error.code() == "damaged" && error.to_string().contains("is missing at u."), "{error}");
                errors += 1;
            }
        }
    }
    assert!(errors > 10, "{errors}");
    Ok(())
}

#[tokio::test]
async fn a_damaged_run_stops_a_trim_until_it_is_repaired() -> Result<()> {
    let store = filled().await;
    let table = Table::open(&store, "t").await?;
    let mut damaged = blocks(&store, b'u').await;
    damaged.iter_mut().for_each(|(_, value)| value[9] ^= 1);
    store.records("table:t").put(&damaged).await?;
    let error = table.trim(Keep::Last(3)).await.unwrap_err();
    assert!(error.code() == "damaged" && error.to_string().starts_with("block u."), "{error}");
    assert!(table.verify().await?.fault.unwrap().starts_with("block u."));
    table.repair().await?;
    assert_eq!(table.verify().await?.fault, None);
    assert!(table.trim(Keep::Last(3)).await? > 0);
    assert_eq!(correct_all(&store).await?, correct_all(&filled().await).await?);
    Ok(())
}

#[tokio::test]
async fn old_snapshots_and_runs_are_deleted() -> Result<()> {
    let store = filled().await;
    let table = Table::open(&store, "t").await?;
    let mut most_blocks = [0, 0];
    for round in 0..40 {
        post(&table, &events(0..EVENTS, round)).await;
        let most = &mut most_blocks[round as usize / 20];
        // The history of these events grows, and their ids are in the first section of each run.
        *most = blocks(&store, b'u').await.iter().filter(|(key, _)| key[32] == 0).count().max(*most);
    }
    assert!(most_blocks[1] < most_blocks[0] * 3 / 2, "{most_blocks:?}");
    assert_eq!(blocks(&store, b'p').await.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_writer_goes_on_from_a_snapshot_that_was_repaired_beside_it() -> Result<()> {
    let store = filled().await;
    let writer = Table::open(&store, "t").await?;
    post(&writer, &events(100..160, 0)).await;
    let mut damaged = blocks(&store, b'u').await;
    damaged.iter_mut().for_each(|(_, value)| value[9] ^= 1);
    store.records("table:t").put(&damaged).await?;
    Table::open(&store, "t").await?.repair().await?;
    // These commits name no id, so the writer reads no run.
    for to in 0..6 {
        writer.advance(to).await?;
        assert_eq!(Table::open(&store, "t").await?.verify().await?.fault, None);
    }
    Ok(())
}

#[tokio::test]
async fn merges_drop_the_ids_that_have_expired_and_the_history_that_was_trimmed() -> Result<()> {
    let store = open("memory:").await;
    let table = Table::create(&store, "t", &job("tumbling=10 id=id key=k max_delay=0 remember=20 agg=sum:v")).await?;
    let mut most_blocks = [0, 0];
    for round in 0..200 {
        post(&table, &events(round * 20..round * 20 + 20, 0)).await;
        table.trim(Keep::Last(1)).await?;
        let most = &mut most_blocks[round as usize / 100];
        *most = blocks(&store, b'u').await.len().max(*most);
    }
    assert!(most_blocks[1] < most_blocks[0] * 3 / 2, "{most_blocks:?}");
    Ok(())
}

#[tokio::test]
async fn a_trimmed_table_does_not_grow_with_the_past_of_its_live_events() -> Result<()> {
    for flags in ["tumbling=100 id=id key=k agg=max:v", "tumbling=100 key=k agg=max:v"] {
        let store = open("memory:").await;
        let table = Table::create(&store, "t", &job(flags)).await?;
        let mut most_blocks = [0, 0];
        for round in 0..60 {
            post(&table, &events(0..EVENTS, round)).await;
            table.trim(Keep::Last(0)).await?;
            let most = &mut most_blocks[round as usize / 30];
            *most = blocks(&store, b'u').await.len().max(*most);
        }
        assert!(most_blocks[1] < most_blocks[0] * 3 / 2, "{flags}: {most_blocks:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_checkpoint_that_the_store_loses_under_its_writer_is_stored_again() -> Result<()> {
    let store = open("memory:").await;
    let table = Table::create(&store, "t", &job("tumbling=2 id=id key=k max_delay=0")).await?;
    for round in 0..8 {
        let version = post(&table, &events(round * 40..round * 40 + 40, 0)).await;
        if round == 3 {
            for (letter, at, number) in [(b'l', 9, !version), (b'f', 17, version), (b'k', 25, version)] {
                let mut lost = blocks(&store, letter).await;
                lost.retain(|(key, _)| key[at..at + 8] == number.to_be_bytes());
                assert!(!lost.is_empty());
                for (key, _) in lost {
                    delete(&store, &key).await;
                }
            }
        }
    }
    assert_eq!((rows(&table, Query::new()).await?.len(), table.verify().await?.fault), (320, None));
    Ok(())
}

/// On a runtime with threads, runs are merged and deleted while commits go on.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn merges_in_the_background_change_no_row() -> Result<()> {
    for seed in 0..20 {
        let history = History::new(&mut Rng::with_seed(seed), 80);
        let store = open("memory:").await;
        let writers = [Table::create(&store, "t", &history.job).await?, Table::open(&store, "t").await?];
        for (nth, (step, expected, _)) in history.steps.iter().enumerate() {
            let table = &writers[nth / 25 % 2];
            match step {
                Step::Post(body) => post(table, body).await,
                Step::Advance(to) => table.advance(*to).await?,
            };
            let found = table.rows(Query::new()).await?.collect().await?;
            assert_eq!(found.iter().map(as_oracle).collect::<Vec<_>>(), *expected, "SEED={seed} step {nth}");
        }
        assert_eq!(writers[0].verify().await?.fault, None, "SEED={seed}");
    }
    Ok(())
}
