//! Named files that look like others, whose records are skipped only with proof that they have been read.

use std::fs;
use std::path::{Path, PathBuf};

use retide_table::{Ingest, InputOptions, Query, Table};

use crate::following::{gzip, ingest, numbered};
use crate::{new_table, rows};

fn save(directory: &tempfile::TempDir, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
    let path = directory.path().join(name.trim_end_matches(".gz"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    if name.ends_with(".gz") {
        let packed = gzip(&save(directory, "unpacked", content));
        fs::rename(packed, directory.path().join(name)).unwrap();
    } else {
        fs::write(path, content).unwrap();
    }
    directory.path().join(name)
}

/// How many records were applied, and the warnings.
async fn read(table: &Table, path: &Path, options: InputOptions) -> (u64, Vec<String>) {
    let (summary, warnings) = ingest(table, Ingest::new().file(path).input(options)).await.unwrap();
    (summary.applied, warnings)
}

async fn applied(table: &Table, path: &Path) -> u64 {
    read(table, path, InputOptions::default()).await.0
}

#[tokio::test]
async fn a_file_that_is_shorter_or_elsewhere_is_no_copy() {
    for (first, original, second, content, records) in [
        ("a.json", numbered(0..100), "a.json.gz", numbered(0..64) + &numbered(200..230), 94),
        ("a.json", numbered(0..100), "a.json.1", numbered(0..1) + "{\"t\":500}", 2),
        ("h1/a.log", numbered(0..5), "h2/a.log.1.gz", numbered(0..7), 7),
    ] {
        let (table, directory) = (new_table("tumbling=1000").await, tempfile::tempdir().unwrap());
        let (original, other) = (save(&directory, first, original), save(&directory, second, content));
        applied(&table, &original).await;
        let (count, warnings) = read(&table, &other, InputOptions::default()).await;
        assert_eq!(count, records, "{second}");
        assert!(warnings.iter().any(|warning| warning.contains(second)), "{warnings:?}");
        assert_eq!([applied(&table, &original).await, applied(&table, &other).await], [0, 0], "{second}");
    }
}

#[tokio::test]
async fn each_partition_has_a_position_of_its_own() {
    let (table, directory) = (new_table("tumbling=10 key=customer agg=sum:v").await, tempfile::tempdir().unwrap());
    let original = save(&directory, "customer=a/p.csv", "t,v\n1,5\n");
    let packed = save(&directory, "customer=c/p.csv.gz", "t,v\n1,5\n2,7\n");
    let [linked, moved, archived] = ["customer=b", "customer=d", "state=done/customer=d"].map(|name| {
        fs::create_dir_all(directory.path().join(name)).unwrap();
        directory.path().join(name).join("p.csv")
    });
    fs::hard_link(&original, &linked).unwrap();
    for (path, records) in [(&original, 1), (&packed, 2), (&linked, 1)] {
        assert_eq!(read(&table, path, InputOptions::default()).await, (records, Vec::new()));
    }
    fs::rename(&original, &moved).unwrap();
    assert_eq!(applied(&table, &moved).await, 1);
    fs::rename(&moved, &archived).unwrap();
    assert_eq!(applied(&table, &archived).await, 0, "the table has no field of that folder's name");
    let expected = [("a", 5), ("b", 5), ("c", 12), ("d", 5)].map(|(key, sum)| format!("{key:?} [0, 10) open: {sum}"));
    assert_eq!(rows(&table, Query::new()).await.unwrap(), expected);
}

#[tokio::test]
async fn an_original_and_its_copy_each_keep_their_position() {
    for (copied, grown) in [(5, 3), (3, 6)] {
        let (table, directory) = (new_table("tumbling=1000").await, tempfile::tempdir().unwrap());
        let original = save(&directory, "a.json", numbered(0..3));
        let copy = save(&directory, "a.json.gz", numbered(0..copied));
        let mut total = applied(&table, &original).await + applied(&table, &copy).await;
        save(&directory, "a.json", numbered(0..grown));
        for _ in 0..3 {
            total += applied(&table, &original).await + applied(&table, &copy).await;
        }
        assert_eq!(total as i64, copied.max(grown));
    }
}

#[tokio::test]
async fn a_correction_is_undone_by_saving_the_old_file_again() {
    for (preamble, endings) in [("", ["\n"; 3]), ("", [""; 3]), ("", ["\n", "", "\n"]), ("-,s,kWh\n", ["\n"; 3])] {
        let (table, directory) = (new_table("tumbling=10 id=id agg=sum:v").await, tempfile::tempdir().unwrap());
        for (value, ending) in [5, 6, 5].into_iter().zip(endings) {
            let path = save(&directory, "a.csv", format!("id,t,v\n{preamble}1,1,{value}{ending}"));
            let (_, warnings) = read(&table, &path, InputOptions::default()).await;
            assert!(!warnings.concat().contains("--id"), "{warnings:?}");
            assert_eq!(rows(&table, Query::new()).await.unwrap(), [format!("\"\" [0, 10) open: {value}")]);
            assert_eq!(table.ingest(Ingest::new().file(&path)).await.unwrap().written, 0);
        }
    }
}

#[tokio::test]
async fn a_file_that_reads_differently_with_other_flags_is_said_to_be_read_anew() {
    let encoded = |encoding: &str| {
        let mut options = InputOptions::default();
        options.encoding = Some(encoding.into());
        options
    };
    let listed = |records: &str| {
        let mut options = InputOptions::default();
        options.records = Some(records.into());
        options
    };
    let cases: [(&[u8], _); 3] = [
        (b"t,k\n1,\xe9\n2,a\n", [encoded("windows-1252"), encoded("windows-1251")]),
        (b"t,k\n1,a\n2,\xe9\n", [encoded("windows-1252"), encoded("windows-1251")]),
        (br#"{"a": [{"t":1}], "b": [{"t":1}, {"t":2}]}"#, [listed("a"), listed("b")]),
    ];
    for (content, [first, second]) in cases {
        for flags in ["", "id=t"] {
            let (table, directory) = (new_table(&format!("tumbling=10 {flags}")).await, tempfile::tempdir().unwrap());
            let path = save(&directory, "a", content);
            read(&table, &path, first.clone()).await;
            let (summary, warnings) = ingest(&table, Ingest::new().file(&path).input(second.clone())).await.unwrap();
            assert_eq!((summary.read(), warnings.len()), (2, 1), "{warnings:?}");
            assert!(warnings[0].contains("other input flags, so it is read anew"), "{warnings:?}");
            assert_eq!(warnings[0].contains("count again"), flags.is_empty(), "{warnings:?}");
            assert_eq!(read(&table, &path, second.clone()).await, (0, Vec::new()));
        }
    }
}
