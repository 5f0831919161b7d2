//! Files that grow, move and are replaced.

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use retide_core::Delta;
use retide_table::{Ingest, Query, Result, Table};

use crate::following::{append, gzip, ingest};
use crate::{code, job, new_table, open, rejects, rows};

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
            let has_sum = |delta: &Delta| delta.after.as_ref().unwrap().values() == [sum.into()];
            while !changes.wait().await.unwrap().deltas.iter().any(has_sum) {}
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
    assert_eq!(summary.map(|summary| (summary.applied, summary.refused(), summary.interrupted))?, (10, 2, true));
    assert!(rejects(&table).await.iter().all(|reject| reject.reason == "truncated"));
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

#[tokio::test]
async fn an_export_that_is_saved_again_warns_of_the_records_that_it_repeats() {
    let directory = tempfile::tempdir().unwrap();
    let (newest_first, rolling) = (["t\n2\n1\n", "t\n3\n2\n1\n"], ["t\n1\n2\n", "t\n2\n3\n"]);
    for (flags, second_name, [first, second], warned_line) in [
        ("", "a.csv", newest_first, Some(3)),
        ("", "a (1).csv", newest_first, Some(3)),
        ("", "a.csv", rolling, Some(2)),
        ("", "copy.csv", [rolling[0], rolling[0]], Some(2)),
        ("", "a.csv", ["t\n1\n2\n", "t\n3\n4\n"], None),
        ("id=t", "a.csv", newest_first, None),
    ] {
        let table = new_table(&format!("tumbling=100 {flags}")).await;
        let mut warnings = Vec::new();
        for (name, content) in [("a.csv", first), (second_name, second)] {
            fs::write(directory.path().join(name), content).unwrap();
            warnings.extend(ingest(&table, Ingest::new().file(directory.path().join(name))).await.unwrap().1);
        }
        warnings.retain(|warning| warning.contains("counted twice"));
        assert_eq!(warnings.len(), usize::from(warned_line.is_some()), "{second:?} {warnings:?}");
        if let Some(line) = warned_line {
            assert!(
                warnings[0].contains(&format!("{second_name}:{line}: this record was read before")),
                "{warnings:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_compressed_file_goes_on_where_its_original_was() {
    let (table, directory) = (new_table("tumbling=100").await, tempfile::tempdir().unwrap());
    let path = directory.path().join("a.csv");
    append(&path, "t\n1\n2\n3\n");
    assert_eq!(read(&table, &path).await, (3, 0));
    let packed = gzip(&path);
    assert_eq!(read(&table, &packed).await, (0, 0));
    append(&path, "t\n1\n2\n3\n4\n5\n");
    gzip(&path);
    assert_eq!([read(&table, &packed).await, read(&table, &packed).await], [(2, 0), (0, 0)]);
    append(&path, "t\n1\n2\n3\n4\n5\n6\n");
    assert_eq!([read(&table, &path).await, read(&table, &packed).await], [(1, 0), (0, 0)]);

    // A file that only starts alike is new, and leaves the original's position alone.
    let other = directory.path().join("a.csv.1");
    append(&other, "t\n1\n7\n");
    assert_eq!([read(&table, &gzip(&other)).await, read(&table, &path).await], [(2, 0), (0, 0)]);
}

#[tokio::test]
async fn a_first_record_from_1970_is_named_with_a_way_on() -> Result<()> {
    let (table, directory) = (new_table("tumbling=1h max_jump=1d").await, tempfile::tempdir().unwrap());
    let good: String = (0..150).map(|nth| format!("2026-03-04T{:02}:{:02}:00Z\n", nth / 60, nth % 60)).collect();
    let [path, again, stray] = ["a.csv", "again.csv", "stray.csv"].map(|name| directory.path().join(name));
    append(&path, &format!("t\n1970-01-01T00:00:00Z\n{good}"));
    let (summary, warnings) = ingest(&table, Ingest::new().file(&path)).await?;
    assert_eq!((summary.applied, summary.future, warnings.len()), (1, 150, 1));
    for part in ["a.csv:3 on", "a.csv:2, at 1970-01-01T00:00:00Z", "advance t --to 2026-03-03T00:00:00Z`"] {
        assert!(warnings[0].contains(part), "{warnings:?}");
    }
    table.advance(table.parse_time("--to", "2026-03-03T00:00:00Z")?).await?;
    append(&again, &format!("t\n{good}"));
    assert_eq!(read(&table, &again).await, (150, 0));

    append(&stray, "t\n2026-03-04T05:00:00Z\n2099-01-01T00:00:00Z\n");
    let (summary, warnings) = ingest(&table, Ingest::new().file(&stray)).await?;
    assert_eq!((summary.future, warnings), (1, Vec::new()), "one stray record is no reason to advance");
    Ok(())
}

#[tokio::test]
async fn chunks_that_each_fit_in_a_commit_are_not_joined_into_one_that_does_not() -> Result<()> {
    // The records count as being in their windows, but are late, which spares the test 6,000,000 rows.
    let (table, file) = (new_table("sliding=1000 slide=1 key=k").await, tempfile::NamedTempFile::new().unwrap());
    table.advance(10_000).await?;
    let lines = |keys: std::ops::Range<usize>, width: usize| -> String {
        keys.map(|key| format!("1,{key:0width$}\n", width = width - 3)).collect()
    };
    append(file.path(), &format!("t,k\n{}{}", lines(0..2048, 128), lines(2048..6100, 64)));
    assert_eq!(table.ingest(Ingest::new().file(&file)).await?.late, 6100);
    Ok(())
}
