//! Files that grow, move and are replaced.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use retide_table::{Ingest, Query, Result, Table};

use crate::{code, job, new_table, open, rejects, rows};

fn append(path: &Path, text: &str) {
    fs::File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

async fn read(table: &Table, path: &Path) -> (u64, u64) {
    table.ingest(Ingest::new().file(path)).await.map(|summary| (summary.applied, summary.refused())).unwrap()
}

#[tokio::test]
async fn a_grown_file_continues_and_another_in_its_place_is_new() {
    let (table, directory) = (new_table("tumbling=100").await, tempfile::tempdir().unwrap());
    let [path, moved, copy] = ["a.csv", "b.csv", "c.csv"].map(|name| directory.path().join(name));
    for (more, expected) in [("t,v\n", (0, 0)), ("1,a\nx,b\n", (1, 1)), ("", (0, 0)), ("2,c\ny,d\n3,e\n", (2, 1))] {
        append(&path, more);
        assert_eq!(read(&table, &path).await, expected);
    }
    assert_eq!(rejects(&table).await.iter().map(|reject| reject.line).collect::<Vec<_>>(), [3, 5]);
    fs::rename(&path, &moved).unwrap();
    append(&moved, "4,f\n");
    assert_eq!(read(&table, &moved).await, (1, 0));
    fs::copy(&moved, &copy).unwrap();
    assert_eq!(read(&table, &copy).await, (4, 2));
    for (content, records) in [("t,v\n1,a\n7,b\n", 2), ("t,v\n1,a\n8,b\n9,c\n", 3), ("t,v\n5,z\n", 1)] {
        fs::write(&path, content).unwrap();
        assert_eq!([read(&table, &path).await, read(&table, &path).await], [(records, 0), (0, 0)]);
    }
}

#[tokio::test]
async fn a_last_line_with_no_break_is_taken_if_it_parses() {
    let (table, directory) = (new_table("tumbling=100").await, tempfile::tempdir().unwrap());
    let [json, csv, array] = ["a.ndjson", "a.csv", "a.json"].map(|name| directory.path().join(name));
    for (more, expected) in [("{\"t\":1}\n{\"t\"", (1, 0)), (":2}", (1, 0)), ("\n{\"t\":3}\n", (1, 0))] {
        append(&json, more);
        assert_eq!(read(&table, &json).await, expected);
    }
    for (more, expected) in [("t\n1\n2", (2, 0)), ("5\n3\n", (1, 1)), ("4\n", (1, 0))] {
        append(&csv, more);
        assert_eq!(read(&table, &csv).await, expected);
    }
    assert_eq!(
        rejects(&table).await.iter().map(|reject| (&*reject.reason, &*reject.record)).collect::<Vec<_>>(),
        [("cut-short", "25")]
    );
    for content in [r#"[{"t":1}]"#, r#"[{"t":1}, {"t":2}]"#] {
        fs::write(&array, content).unwrap();
        assert_eq!(read(&table, &array).await, (1, 0));
    }
}

#[tokio::test]
async fn an_ambiguous_date_stops_at_its_line_and_a_flag_goes_on_from_there() -> Result<()> {
    let (table, file) = (new_table("tumbling=1y").await, tempfile::NamedTempFile::new().unwrap());
    append(file.path(), "t\n03/03/2026\n03/04/2026\n");
    assert_eq!(code(table.ingest(Ingest::new().file(&file)).await), "ambiguous");
    let mut options = retide_table::InputOptions::default();
    options.time_format = Some("%d/%m/%Y".into());
    assert_eq!(table.ingest(Ingest::new().file(&file).input(options)).await?.applied, 1);
    assert_eq!(table.status().await?.summary.applied, 2);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn rivals_that_read_one_file_count_it_once() -> Result<()> {
    let (store, file) = (open("memory:").await, tempfile::NamedTempFile::new().unwrap());
    append(file.path(), &format!("t,padding\n{}", format!("1,{:100}\n", "x").repeat(30_000)));
    let ingest = async || {
        Table::create(&store, "t", &job("tumbling=10")).await?.ingest(Ingest::new().file(&file).commit_records(1)).await
    };
    let (ours, theirs) = tokio::join!(ingest(), ingest());
    assert_eq!(ours?.applied + theirs?.applied, 30_000);
    assert_eq!(rows(&Table::open(&store, "t").await?, Query::new()).await?, [r#""" [0, 10) open: 30000"#]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_waits_for_the_line_break_and_survives_rotation() -> Result<()> {
    let (table, directory, stop) =
        (new_table("tumbling=1000 agg=sum:t").await, tempfile::tempdir().unwrap(), Arc::new(AtomicBool::new(false)));
    let path = directory.path().join("a.csv");
    append(&path, "");
    let write = async {
        let mut changes = table.changes(1).await.unwrap();
        let mut reaches = async |sum: i64| {
            while changes.wait().await.unwrap().deltas[0].after.as_ref().unwrap().values() != [sum.into()] {}
        };
        append(&path, "t\n1\n2");
        reaches(1).await;
        append(&path, "0\n3");
        reaches(21).await;
        fs::rename(&path, directory.path().join("old")).unwrap();
        append(&path, "");
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        append(&directory.path().join("old"), "\n100");
        append(&path, "t\n40\n10\n");
        reaches(174).await;
        for (content, sum) in [("t\n5\n", 179), ("t\n6\n7\n8\n", 200)] {
            fs::write(&path, content).unwrap();
            reaches(sum).await;
        }
        stop.store(true, Ordering::SeqCst);
    };
    let both = async {
        tokio::join!(table.ingest(Ingest::new().file(&path).follow(true).interrupt_on(Arc::clone(&stop))), write)
    };
    let (summary, ()) = tokio::time::timeout(std::time::Duration::from_secs(90), both).await.unwrap();
    assert_eq!(summary.map(|summary| (summary.applied, summary.refused(), summary.interrupted))?, (10, 0, true));
    Ok(())
}

#[tokio::test]
async fn a_first_line_that_grows_is_told_from_another_file() {
    let (table, file) = (new_table("tumbling=100").await, tempfile::NamedTempFile::new().unwrap());
    for (content, expected) in [("t\n1", (1, 0)), ("t\n2", (1, 0)), ("t\n25\n3\n", (1, 1)), ("{\"t\":\"x\"}", (0, 1))] {
        fs::write(&file, content).unwrap();
        assert_eq!([read(&table, file.path()).await, read(&table, file.path()).await], [expected, (0, 0)], "{content}");
    }
}

#[tokio::test]
async fn a_followed_pipe_loses_and_repeats_nothing_through_an_outage() -> Result<()> {
    for failing in [0..1, 1..2, 0..3] {
        let (store, mut steps) = (open("memory:").await, 0..);
        Table::create(&store, "t", &job("tumbling=10")).await?;
        let table =
            Table::open(&retide_testbed::faulty(&store, move || failing.contains(&steps.next().unwrap())), "t").await?;
        table.ingest(Ingest::new().stream("pipe", &b"t\n1\n2\n"[..]).follow(true)).await?;
        assert_eq!(rows(&table, Query::new()).await?, [r#""" [0, 10) open: 2"#]);
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_is_no_silence() -> Result<()> {
    let (table, file) =
        (new_table("tumbling=1ms max_delay=0s quiet_after=1ms").await, tempfile::NamedTempFile::new().unwrap());
    append(file.path(), &format!("t\n{}", "2026-01-01 00:00:00\n".repeat(600_000)));
    read(&table, file.path()).await;
    append(file.path(), "2026-01-01 00:00:00\n");
    let stop = Arc::new(AtomicBool::new(false));
    let ingest = Ingest::new().file(&file).follow(true).interrupt_on(Arc::clone(&stop));
    assert_eq!(table.ingest(ingest.on_notice(|_| stop.store(true, Ordering::SeqCst))).await?.applied, 1);
    Ok(())
}
