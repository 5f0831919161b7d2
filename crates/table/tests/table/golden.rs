//! What each format stored still opens. Once a format is released, its files in `golden/` are never written again.

use retide_table::{AdjustmentQuery, Erase, Ingest, Keep, Post, Query, Result, Schedule, Store, StoreFields, Table};

use retide_testbed::{self as testbed, faulty, fresh_url};

use crate::{everything, job, open, post, rows};

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden");
const FLAGS: &str = "session=30m cut=1d timezone=Europe/Paris id=id op=op revision=r key=k,j source=s max_delay=1h \
    remember=9d where=j!=no members=true agg=count,sum:v,last:k";

fn body(day: u8) -> String {
    let line =
        |id, op, time, j, v| format!("{id}{day},{op},1,a key that is long,{j},s,2026-03-{day:02}T{time}:00Z,{v}\n");
    let lines = [
        line("a", "", "10:00", "x", "0.5"),
        line("b", "", "10:20", "x", "99999999999999999999.9"),
        line("c", "", "10:30", "no", ""),
    ];
    format!(
        "id,op,r,k,j,s,t,v\n{}{}{}",
        lines.concat(),
        line("d", "delete", "10:00", "", ""),
        line("e", "", "01:00", "x", "1")
    )
}

/// The job of `usage-v*.backup`, whose log was trimmed. So its 40 events, one retracted, are only in its snapshot.
const USAGE_FLAGS: &str = "tumbling=100 id=id op=op key=k agg=count,sum:v,min:v";
const CORRECTED_USAGE: [&str; 2] = ["20 5380 10", "19 4393 11"];

fn usage(numbers: std::ops::Range<u64>, added: u64) -> String {
    numbers.fold("id,k,t,v\n".into(), |body, nth| format!("{body}e{nth},k{},{nth},{}\n", nth % 2, added + nth))
}

/// Adds 1,000 to each of the first ten events that is left, repeats the others, and returns the values of the rows.
async fn correct_usage(store: &Store) -> Result<Vec<String>> {
    let table = Table::open(store, "usage").await?;
    for body in [usage(0..7, 1000), usage(8..10, 1000), usage(10..40, 0)] {
        table.post(Post::new(body)).await?;
    }
    let rows = table.rows(Query::new()).await?.collect().await?;
    Ok(rows.iter().map(|row| row.values().iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")).collect())
}

#[tokio::test]
async fn stored_events_of_each_format_can_be_corrected_on_each_backend() -> Result<()> {
    for format in [1, 2] {
        let directory = tempfile::tempdir().unwrap();
        let sqlite = directory.path().join("tables.db").display().to_string();
        for url in [sqlite, fresh_url(testbed::postgres()), fresh_url(testbed::redis())] {
            let store = open(&url).await;
            let table = Table::restore(&store, format!("{GOLDEN}/usage-v{format}.backup"), None).await?;
            assert_eq!(correct_usage(&store).await?, CORRECTED_USAGE, "{url}");
            assert_eq!(table.verify().await?.fault, None, "{url}");
        }
    }
    Ok(())
}

/// Gives a store the very entries and blocks that a table has in another.
async fn transplant(name: &str, from: &Store, to: &Store) -> Result<()> {
    let name = format!("table:{name}");
    let floor = from.topic(&name).info().await?.unwrap().floor;
    let mut entries = vec![Vec::new(); floor as usize];
    entries.extend(from.topic(&name).read(floor, 999).await?.into_iter().map(|entry| entry.payload));
    to.topic(&name).append(&entries).await?;
    to.topic(&name).trim(Keep::After(floor)).await?;
    let topic_id = to.topic(&name).info().await?.unwrap().id;
    let mut blocks = from.records(&name).scan(b"", None, 9999).await?;
    for (key, _) in &mut blocks {
        key[..8].copy_from_slice(&topic_id.to_be_bytes());
    }
    Ok(to.records(&name).put(&blocks).await?)
}

#[tokio::test]
async fn tables_of_format_1_are_archived_and_upgraded_in_place_on_each_backend() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let path = |name: &str| directory.path().join(name).display().to_string();
    std::fs::copy(format!("{GOLDEN}/tables-v1.db"), path("released.db")).unwrap();
    let released = open(&path("released.db")).await;
    for url in [path("new.db"), fresh_url(testbed::postgres()), fresh_url(testbed::redis())] {
        for name in ["whole", "trimmed"] {
            let store = open(&url).await;
            transplant(name, &released, &store).await?;
            let table = Table::open(&store, name).await?;
            let (key, at) =
                (retide_core::Key::tuple(["a key that is long", "x"]), table.parse_time("", "2026-03-02T11:10")?);
            let explanation = table.explain(key.clone(), at).await.ok();
            assert_eq!(explanation.as_ref().map(|found| found.members.len()), (name == "whole").then_some(2));
            table.archive(&path("archive"), Keep::After(4)).await?;
            let expected = std::fs::read_to_string(format!("{GOLDEN}/{name}-v1.txt")).unwrap();
            assert_eq!(everything(&table).await.join("\n"), expected, "{url}");

            // Each try crashes at a later write than the one before.
            for first_failure in 0.. {
                let mut steps = 0..;
                let failing = faulty(&store, move || steps.next() >= Some(first_failure));
                let upgrade =
                    async { Table::open(&failing, name).await?.post(Post::new(body(10)).idempotency_key([10])).await };
                match upgrade.await {
                    Ok(receipt) => {
                        assert_eq!((receipt.summary.applied, first_failure > 4), (2, true));
                        break;
                    }
                    Err(error) => assert!(error.is_transient(), "{error}"),
                }
            }
            assert_eq!(table.verify().await?.fault, None, "{url}");
            assert_eq!(table.explain(key, at).await.ok(), explanation, "{url}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_upgrade_from_format_1_survives_a_crash_at_any_write() -> Result<()> {
    for first_failure in 0.. {
        let store = open("memory:").await;
        let table = Table::restore(&store, format!("{GOLDEN}/usage-v1.backup"), None).await?;
        let mut steps = 0..;
        let interrupted = correct_usage(&faulty(&store, move || steps.next() >= Some(first_failure))).await;
        assert_eq!(correct_usage(&store).await?, CORRECTED_USAGE, "step {first_failure}");
        assert_eq!(table.verify().await?.fault, None, "step {first_failure}");
        if interrupted.is_ok() {
            assert!(first_failure > 10);
            break;
        }
    }
    Ok(())
}

/// `WRITE_GOLDEN=1 cargo test --workspace --test table written_today` replaces the files of the newest format.
#[tokio::test]
async fn the_files_hold_what_is_written_today() -> Result<()> {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().display().to_string();
    let store = open(&format!("{folder}/tables-v2.db")).await;
    for name in ["whole", "trimmed"] {
        let table = Table::create(&store, name, &job(FLAGS)).await?;
        for day in 1..8 {
            table.post(Post::new(body(day)).idempotency_key([day])).await?;
        }
        table.post(Post::new("id,r,k,j,s,t,v\nz,1,k,j,s,2026-03-09T00:00:00Z,1\n").atomic(true)).await?;
        table.advance(table.parse_time("", "2026-03-09")?).await?;
        table.trim(Keep::Last(if name == "whole" { 99 } else { 2 })).await?;
        table.backup(format!("{folder}/{name}-v2.backup")).await?;
        std::fs::write(format!("{folder}/{name}-v2.txt"), everything(&table).await.join("\n")).unwrap();
        check(&table).await?;
    }
    let spilled = Table::create(&store, "usage", &job(USAGE_FLAGS)).await?;
    for first in (0..40).step_by(5) {
        post(&spilled, &usage(first..first + 5, 0)).await;
    }
    post(&spilled, "id,op,k,t,v\ne7,delete,,,\n").await;
    spilled.trim(Keep::Last(0)).await?;
    spilled.backup(format!("{folder}/usage-v2.backup")).await?;
    assert_eq!(correct_usage(&store).await?, CORRECTED_USAGE);
    let meters = Table::create(&store, "meters", &job(METER_FLAGS)).await?;
    post(&meters, &usage(0..6, 1)).await;
    meters.update_schedule(&Schedule::bytes("k,from,every\nk1,3,20\n")).await?;
    meters.advance(10).await?;
    meters.backup(format!("{folder}/meters-v2.backup")).await?;
    check_meters(&meters).await?;
    let adjusted = Table::create(&open("memory:").await, "adjusted", &job(ADJUST_FLAGS)).await?;
    post(&adjusted, &usage(0..4, 1)).await;
    adjusted.advance(10).await?;
    post(&adjusted, &usage(0..1, 100)).await;
    adjusted.trim(Keep::Last(0)).await?;
    post(&adjusted, &usage(1..2, 100)).await;
    adjusted.backup(format!("{folder}/adjustments-v2.backup")).await?;
    check_adjustments(&adjusted).await?;
    let erased = Table::create(&open("memory:").await, "erased", &job(ERASED_FLAGS)).await?;
    let id = |nth: u8| format!("00000000-0000-4000-8000-00000000000{nth}");
    post(
        &erased,
        &format!("id,k,t\n{},k0,1\n{},k0,2\n{},k1,30\n{},k1,31\n{},k0,3\n", id(0), id(1), id(1), id(2), id(3)),
    )
    .await;
    erased.erase(Erase::key("k1")).await?;
    erased.newest().backup(format!("{folder}/erased-v2.backup")).await?;
    check_erased(&erased.newest()).await?;
    if std::env::var_os("WRITE_GOLDEN").is_some() {
        drop((spilled, meters, store));
        // The database is one file only once its last connection has closed.
        while scratch.path().join("tables-v2.db-wal").exists() {
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        for file in [
            "tables-v2.db",
            "usage-v2.backup",
            "meters-v2.backup",
            "adjustments-v2.backup",
            "erased-v2.backup",
            "whole-v2.backup",
            "whole-v2.txt",
            "trimmed-v2.backup",
            "trimmed-v2.txt",
        ] {
            std::fs::copy(scratch.path().join(file), format!("{GOLDEN}/{file}")).unwrap();
        }
    }
    Ok(())
}

/// The job of `meters-v2.backup`, whose log has a change of the schedule, and whose rows have hidden values.
const METER_FLAGS: &str = "tumbling=10 id=id key=k agg=integral:v hold=20";

async fn check_meters(table: &Table) -> Result<()> {
    let expected = [
        "\"k1\" [0, 3) final: 4",
        "\"k0\" [0, 10) final: 38",
        "\"k0\" [10, 20) open: 50",
        "\"k1\" [3, 23) open: 116",
        "\"k0\" [20, 30) open: 20",
        "\"k1\" [23, 43) open: 12",
    ];
    assert_eq!(rows(table, Query::new().fill(true).to(30)).await?, expected);
    assert_eq!(table.verify().await?.fault, None);
    Ok(())
}

#[tokio::test]
async fn a_schedule_and_levels_of_format_2_open() -> Result<()> {
    check_meters(&Table::restore(&open("memory:").await, format!("{GOLDEN}/meters-v2.backup"), None).await?).await
}

/// The job of `adjustments-v2.backup`, which has an adjustment in a block, and one in an entry.
const ADJUST_FLAGS: &str = "tumbling=10 id=id key=k agg=sum:v,increase:v adjust=forever";

async fn check_adjustments(table: &Table) -> Result<()> {
    let adjustments = table.adjustments(AdjustmentQuery::new()).await?.collect().await?;
    assert_eq!(adjustments.iter().map(|adjustment| adjustment.version).collect::<Vec<_>>(), [4, 6]);
    assert_eq!(rows(table, Query::new()).await?, ["\"k0\" [0, 10) final: 4, 2", "\"k1\" [0, 10) final: 6, 2"]);
    post(table, &usage(2..3, 200)).await;
    let restated = ["\"k0\" [0, 10) final: 302, 102", "\"k1\" [0, 10) final: 105, 4"];
    assert_eq!(rows(table, Query::new().restated(true)).await?, restated);
    assert_eq!(table.verify().await?.fault, None);
    Ok(())
}

#[tokio::test]
async fn adjustments_of_format_2_open() -> Result<()> {
    let path = format!("{GOLDEN}/adjustments-v2.backup");
    check_adjustments(&Table::restore(&open("memory:").await, path, None).await?).await
}

/// The job of `erased-v2.backup`, whose log has placeholders with an id and without, among UUIDs.
const ERASED_FLAGS: &str = "tumbling=10 id=id key=k max_delay=5 remember=100";

async fn check_erased(table: &Table) -> Result<()> {
    assert_eq!(rows(table, Query::new()).await?, ["\"k0\" [0, 10) final: 1"]);
    assert_eq!((table.status().await?.last_erasure, table.verify().await?.fault), (Some(3), None));
    Ok(())
}

#[tokio::test]
async fn an_erasure_of_format_2_opens() -> Result<()> {
    check_erased(&Table::restore(&open("memory:").await, format!("{GOLDEN}/erased-v2.backup"), None).await?).await
}

#[tokio::test]
async fn a_key_is_erased_from_tables_of_format_1() -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("tables.db");
    std::fs::copy(format!("{GOLDEN}/tables-v1.db"), &path).unwrap();
    let store = open(path.to_str().unwrap()).await;
    for name in ["whole", "trimmed"] {
        let table = Table::open(&store, name).await?;
        let others = rows(&table, Query::new().key("k")).await?;
        table.erase(Erase::key("a key that is long")).await?;
        assert_eq!((rows(&table.newest(), Query::new()).await?, table.newest().verify().await?.fault), (others, None));
        assert!(table.post(Post::new(body(1)).idempotency_key([1])).await?.duplicate);
    }
    assert!(!crate::erasures::has(&crate::erasures::files_under(directory.path()), "a key that is long"));

    let store = open("memory:").await;
    Table::restore(&store, format!("{GOLDEN}/usage-v1.backup"), None).await?.erase(Erase::key("k1")).await?;
    assert_eq!(correct_usage(&store).await?[0], CORRECTED_USAGE[0]);
    assert_eq!(Table::open(&store, "usage").await?.verify().await?.fault, None);
    Ok(())
}

async fn check(table: &Table) -> Result<()> {
    assert!(table.post(Post::new(body(1)).idempotency_key([1])).await?.duplicate);
    assert_eq!(rows(table, Query::new().key(retide_core::Key::tuple(["a key that is long", "x"]))).await?.len(), 7);
    Ok(())
}

#[tokio::test]
async fn tables_and_backups_of_format_1_open() -> Result<()> {
    tables_and_backups_open(1).await
}

#[tokio::test]
async fn tables_and_backups_of_format_2_open() -> Result<()> {
    tables_and_backups_open(2).await
}

async fn tables_and_backups_open(format: u8) -> Result<()> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("tables.db");
    std::fs::copy(format!("{GOLDEN}/tables-v{format}.db"), &path).unwrap();
    let store = open(path.to_str().unwrap()).await;
    for name in ["whole", "trimmed"] {
        let expected = std::fs::read_to_string(format!("{GOLDEN}/{name}-v{format}.txt")).unwrap();
        let restored =
            Table::restore(&open("memory:").await, format!("{GOLDEN}/{name}-v{format}.backup"), None).await?;
        assert_eq!(everything(&restored).await.join("\n"), expected);
        let table = Table::open(&store, name).await?;
        assert_eq!(everything(&table).await.join("\n"), expected);
        for table in [table, restored] {
            check(&table).await?;
            assert_eq!(table.job().store_fields, (format == 1).then_some(StoreFields::Used));
            if format == 2 && name == "whole" {
                let group = table.stored_groups(2).await?.remove(0);
                let lines: Vec<_> = group.records.iter().map(|record| String::from_utf8_lossy(&record.text)).collect();
                assert_eq!(format!("{}\n{}\n", group.header.join(","), lines.join("\n")), body(1));
            }
            assert_eq!(table.ingest(Ingest::new().stream("more", std::io::Cursor::new(body(10)))).await?.applied, 2);
            assert_eq!(table.verify().await?.fault, None);
        }
    }
    Ok(())
}
