//! Log files that are rotated, in each of the usual styles.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use retide_table::Ingest;
use tokio::time::sleep;

use crate::following::{Ledger, TICK, append, gzip, ingest, numbered};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Style {
    Rename,
    RenameAndCompress,
    CopyAndTruncate,
    CopyCompressAndTruncate,
    /// No copy is kept, so what was not read by then is lost.
    Truncate,
}

const LOSSLESS: [Style; 4] =
    [Style::Rename, Style::RenameAndCompress, Style::CopyAndTruncate, Style::CopyCompressAndTruncate];

/// `app.log`, which is rotated to `app.log.1` as logrotate does it.
struct Log {
    directory: tempfile::TempDir,
    /// What each of its files starts with.
    preamble: &'static str,
    rotations: usize,
    written: i64,
}

impl Log {
    fn new(preamble: &'static str) -> Self {
        let log = Self { directory: tempfile::tempdir().unwrap(), preamble, rotations: 0, written: 0 };
        append(&log.path(""), preamble);
        log
    }

    fn path(&self, suffix: &str) -> PathBuf {
        self.directory.path().join(format!("app.log{suffix}"))
    }

    fn source(&self) -> Ingest<'static> {
        Ingest::new().file(self.path(""))
    }

    fn write_to(&mut self, suffix: &str, count: i64) -> Range<i64> {
        let numbers = self.written..self.written + count;
        self.written = numbers.end;
        append(&self.path(suffix), &numbered(numbers.clone()));
        numbers
    }

    fn write(&mut self, count: i64) -> Range<i64> {
        self.write_to("", count)
    }

    async fn rotate(&mut self, style: Style) {
        if style != Style::Truncate {
            for nth in (1..=self.rotations).rev() {
                let ending = if self.path(&format!(".{nth}")).exists() { "" } else { ".gz" };
                fs::rename(self.path(&format!(".{nth}{ending}")), self.path(&format!(".{}{ending}", nth + 1))).unwrap();
            }
            self.rotations += 1;
        }
        match style {
            Style::Rename | Style::RenameAndCompress => fs::rename(self.path(""), self.path(".1")).unwrap(),
            Style::CopyAndTruncate | Style::CopyCompressAndTruncate => {
                fs::copy(self.path(""), self.path(".1")).unwrap();
            }
            Style::Truncate => {}
        }
        fs::write(self.path(""), self.preamble).unwrap();
        if matches!(style, Style::RenameAndCompress | Style::CopyCompressAndTruncate) {
            gzip(&self.path(".1"));
        }
        sleep(TICK).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn files_that_are_rotated_while_the_store_is_down_are_all_read() {
    for style in LOSSLESS {
        let (ledger, mut log) = (Ledger::new().await, Log::new(""));
        log.write(100);
        let follower = ledger.follow(log.source()).await;
        ledger.reaches(100).await;
        ledger.set_down(true);
        log.write(100);
        ledger.holds_up_a_writer().await;
        for _ in 0..3 {
            log.write(50);
            log.rotate(style).await;
            log.write(100);
        }
        ledger.set_down(false);
        ledger.reaches(650).await;
        follower.stop().await;
        assert_eq!(ledger.reasons().await, [""; 0], "{style:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_writer_may_go_on_in_the_old_file() {
    let (ledger, mut log) = (Ledger::new().await, Log::new(""));
    log.write(100);
    let follower = ledger.follow(log.source()).await;
    ledger.reaches(100).await;
    log.rotate(Style::Rename).await;
    log.write(100);
    ledger.reaches(200).await;
    log.write_to(".1", 100);
    ledger.reaches(300).await;

    // A last line with no line break is taken once the old file seems complete. Even that is not its end.
    append(&log.path(".1"), "{\"t\":300}");
    ledger.reaches(301).await;
    append(&log.path(".1"), "\n{\"t\":301}\n");
    ledger.reaches(302).await;

    follower.kill().await;
    append(&log.path(".1"), "{\"t\":302}\n");
    let follower = ledger.follow(log.source()).await;
    ledger.reaches(303).await;
    follower.stop().await;
    assert_eq!(ledger.reasons().await, [""; 0]);
}

#[tokio::test]
async fn what_was_rotated_between_two_runs_is_read_and_named() {
    for (style, preamble) in LOSSLESS.into_iter().flat_map(|style| [(style, ""), (style, "{\"started\":true}\n")]) {
        let (ledger, mut log) = (Ledger::new().await, Log::new(preamble));
        append(&log.path(".9"), "{\"t\":-1}\n");
        sleep(TICK).await;
        log.write(100);
        ledger.table.ingest(log.source()).await.unwrap();
        for _ in 0..2 {
            log.write(30);
            log.rotate(style).await;
        }
        log.write(40);
        let (_, warnings) = ingest(&ledger.table, log.source()).await.unwrap();
        assert!(ledger.counted().await.into_iter().eq(0..200), "{style:?} {preamble}");
        for name in ["app.log.2", "app.log.1"] {
            assert!(warnings.iter().any(|warning| warning.contains(name)), "{warnings:?}");
        }

        // Naming the rotated files as well adds nothing.
        let ending = if log.path(".1").exists() { "" } else { ".gz" };
        let all = log.source().file(log.path(&format!(".1{ending}"))).file(log.path(&format!(".2{ending}")));
        assert_eq!(ledger.table.ingest(all).await.unwrap().read(), 0, "{style:?} {preamble}");
    }
}

#[tokio::test]
async fn a_rotated_file_that_is_gone_or_unreadable_is_named() {
    let (ledger, mut log) = (Ledger::new().await, Log::new(""));
    log.write(10);
    ledger.table.ingest(log.source()).await.unwrap();
    log.rotate(Style::Truncate).await;
    fs::write(log.path(".1.xz"), b"\xfd7zXZ\0").unwrap();
    log.write(10);
    let (summary, warnings) = ingest(&ledger.table, log.source()).await.unwrap();
    assert_eq!((summary.applied, ledger.reasons().await), (10, vec!["rotated".into()]));
    assert!(warnings[0].contains("app.log is no longer in its directory"), "{warnings:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_copy_that_lacks_the_last_lines_is_not_read_again() {
    let (ledger, mut log) = (Ledger::new().await, Log::new(""));
    log.write(100);
    let follower = ledger.follow(log.source()).await;
    ledger.reaches(100).await;
    fs::write(log.path(".1"), numbered(0..100) + "{\"t\"").unwrap();
    log.write(3);
    ledger.reaches(103).await;
    log.rotate(Style::Truncate).await;
    log.write(10);
    ledger.reaches(113).await;
    follower.stop().await;
    assert_eq!(ledger.reasons().await, [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_followed_file_that_is_written_again_in_place_goes_on_where_it_was() {
    let (ledger, mut log) = (Ledger::new().await, Log::new(""));
    log.write(100);
    let follower = ledger.follow(log.source()).await;
    ledger.reaches(100).await;
    fs::write(log.path(""), "").unwrap();
    for part in [0..0, 0..50, 50..120] {
        append(&log.path(""), &numbered(part));
        sleep(Duration::from_millis(150)).await;
    }
    ledger.reaches(120).await;
    assert_eq!(*follower.warnings.lock().unwrap(), [""; 0]);
    follower.stop().await;
    assert_eq!(ledger.reasons().await, [""; 0]);
}

/// Writes and rotates at random, while the follower is held up, killed and started again.
async fn rotate_at_random(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let may_lose = seed.is_multiple_of(3);
    let preamble = if seed % 4 == 1 { "{\"started\":true}\n" } else { "" };
    let (mut ledger, mut log) = (Ledger::new().await, Log::new(preamble));
    ledger.label = format!("seed {seed}: ");
    let mut in_file = log.write(5);
    let mut follower = ledger.follow(log.source()).await;
    ledger.reaches(5).await;
    let mut discarded = Vec::new();
    let mut warnings = vec![Arc::clone(&follower.warnings)];
    for _ in 0..12 {
        let mishap = random.choice(["down", "down", "up", "kill", "", ""]).unwrap();
        match mishap {
            "down" => ledger.set_down(true),
            "up" => ledger.set_down(false),
            "kill" => {
                follower.kill().await;
                follower = ledger.follow(log.source()).await;
                warnings.push(Arc::clone(&follower.warnings));
            }
            _ => {}
        }
        in_file.end = log.write(random.i64(3..40)).end;
        sleep(Duration::from_millis(random.choice([0, 0, 30, 120]).unwrap())).await;
        in_file.end = log.write(random.i64(0..10)).end;
        let style = if may_lose && random.bool() { Style::Truncate } else { random.choice(LOSSLESS).unwrap() };
        if style == Style::Truncate {
            // A file that comes and goes between two looks leaves no trace, so the follower is given time for one.
            ledger.set_down(false);
            ledger.gets(in_file.start).await;
            ledger.set_down(random.bool());
            in_file.end = log.write(20).end;
            discarded.push(in_file.clone());
        }
        ledger.label += &format!("{mishap} {in_file:?} {style:?}; ");
        log.rotate(style).await;
        in_file = log.written..log.written;
    }
    ledger.set_down(false);
    let end = log.write(5).end;
    ledger.gets(end - 1).await;
    follower.stop().await;

    let label = &ledger.label;
    let is_kept = |number: &i64| !discarded.iter().any(|numbers| numbers.contains(number));
    let skipped = |counted: &[i64]| -> Vec<_> { (0..end).filter(|n| is_kept(n) && !counted.contains(n)).collect() };
    let mut counted = ledger.counted().await;
    if !skipped(&counted).is_empty() {
        // Once a file is gone, nothing proves that those after it had the path, so they are left to the user.
        let is_named = warnings.iter().any(|some| some.lock().unwrap().iter().any(|one| one.contains("by name")));
        assert!(may_lose && is_named, "{label}{:?} were skipped", skipped(&counted));
        ledger.table.ingest(Ingest::new().file(log.directory.path())).await.unwrap();
        counted = ledger.counted().await;
    }
    assert_eq!(skipped(&counted), [0; 0], "{label}");
    let gaps = discarded.iter().filter(|numbers| !counted.contains(&(numbers.end - 1))).count();
    let reports = ledger.reasons().await.iter().filter(|reason| *reason == "truncated").count();
    assert!(reports >= gaps, "{label}{gaps} gaps have {reports} reports");
    assert!(may_lose || reports == 0, "{label}a loss is reported");
}

/// `ROTATIONS=100` runs more seeds.
#[tokio::test(flavor = "multi_thread")]
async fn each_line_is_counted_once_or_reported_as_lost() {
    let seeds: Vec<u64> = (0..std::env::var("ROTATIONS").map_or(12, |count| count.parse().unwrap())).collect();
    for some in seeds.chunks(12) {
        futures_util::future::join_all(some.iter().copied().map(rotate_at_random)).await;
    }
}
