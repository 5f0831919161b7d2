//! Files beside a named one, which are read only with proof that they had its path.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;

use retide_table::Ingest;

use crate::following::{Ledger, TICK, append, eventually, gzip, ingest, numbered};

struct Scene {
    ledger: Ledger,
    directory: tempfile::TempDir,
}

impl Scene {
    async fn new() -> Self {
        Self { ledger: Ledger::new().await, directory: tempfile::tempdir().unwrap() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    fn append(&self, name: &str, text: &str) {
        std::thread::sleep(TICK);
        append(&self.path(name), text);
    }

    fn write(&self, name: &str, numbers: Range<i64>) {
        self.append(name, &numbered(numbers));
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn source(&self, name: &str) -> Ingest<'static> {
        Ingest::new().file(self.path(name))
    }

    /// Returns the warnings.
    async fn ingest(&self, name: &str) -> Vec<String> {
        ingest(&self.ledger.table, self.source(name)).await.unwrap().1
    }

    async fn has(&self, numbers: impl IntoIterator<Item = i64>) {
        assert_eq!(self.ledger.counted().await, Vec::from_iter(numbers));
    }
}

fn names_as_unread(warnings: &[String], name: &str) -> bool {
    warnings.iter().any(|warning| warning.contains(&format!("/{name} may once have been")))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_leaves_a_newer_neighbour_alone() {
    for (name, neighbour) in [("meter", "meter_2"), ("2026-03", "2026-03-01")] {
        let scene = Scene::new().await;
        for start in [0, 10] {
            scene.write(name, start..start + 10);
            scene.write(neighbour, 100 + start..110 + start);
            let follower = scene.ledger.follow(scene.source(name)).await;
            scene.ledger.gets(start + 9).await;
            assert_eq!(*follower.warnings.lock().unwrap(), [""; 0]);
            follower.stop().await;
        }
        scene.has(0..20).await;
    }
}

#[tokio::test]
async fn a_neighbour_with_no_proof_is_named_and_not_read() {
    for (archived, neighbour) in [
        (None, "usage.json.1"),
        (Some("usage-1.json"), "usage-2025.json"),
        (Some("usage-2024.json"), "usage-2025.json"),
        (Some("usage-2.json"), "usage.json.1"),
        (Some("usage.json.1"), "usage.json.2"),
    ] {
        let scene = Scene::new().await;
        scene.write("usage.json", 0..10);
        scene.ingest("usage.json").await;
        match archived {
            Some(name) => scene.rename("usage.json", name),
            None => fs::remove_file(scene.path("usage.json")).unwrap(),
        }
        scene.write(neighbour, 100..110);
        scene.write("usage.json", 10..20);
        let warnings = scene.ingest("usage.json").await;
        assert!(names_as_unread(&warnings, neighbour), "{warnings:?}");
        scene.has(0..20).await;
    }
}

#[tokio::test]
async fn an_older_file_with_a_new_time_is_not_read() {
    for (preamble, was_read) in [("", true), ("", false), ("{\"units\":1}\n", true), ("{\"units\":1}\n", false)] {
        let scene = Scene::new().await;
        let content = |numbers| format!("{preamble}{}", numbered(numbers));
        scene.append("a.log.1", &content(0..100));
        scene.append("a.log", &content(100..110));
        if was_read {
            scene.ingest("a.log.1").await;
        }
        scene.ingest("a.log").await;
        scene.append("a.log.2", &content(0..100));
        gzip(&scene.path("a.log.2"));
        scene.write("a.log", 110..115);
        scene.rename("a.log", "a.log.1");
        scene.append("a.log", &content(115..120));
        let warnings = scene.ingest("a.log").await;
        assert_eq!(names_as_unread(&warnings, "a.log.2.gz"), !was_read, "{warnings:?}");
        scene.has(if was_read { 0..120 } else { 100..120 }).await;
    }
}

#[tokio::test]
async fn a_file_that_was_empty_is_found_after_its_rotation_or_named() {
    for is_compressed in [false, true] {
        let scene = Scene::new().await;
        scene.append("a.log", "");
        scene.ingest("a.log").await;
        assert_eq!(scene.ledger.table.ingest(scene.source("a.log")).await.unwrap().written, 0);
        scene.write("a.log", 0..10);
        scene.rename("a.log", "a.log.1");
        scene.write("a.log", 10..20);
        if is_compressed {
            gzip(&scene.path("a.log.1"));
        }
        let warnings = scene.ingest("a.log").await;
        assert_eq!(names_as_unread(&warnings, "a.log.1.gz"), is_compressed, "{warnings:?}");
        scene.has(if is_compressed { 10..20 } else { 0..20 }).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_follower_reads_or_names_a_file_that_it_never_opened() {
    for (first, second, is_proved) in [
        ("app-2026-03-01.log", "app-2026-03-02.log", true),
        ("app.2.log", "app.1.log", true),
        ("app.1.log", "app.2.log", false),
    ] {
        let scene = Scene::new().await;
        scene.write("app.log", 0..10);
        let follower = scene.ledger.follow(scene.source("app.log")).await;
        scene.ledger.reaches(10).await;
        scene.rename("app.log", first);
        scene.write(second, 10..20);
        scene.write("app.log", 20..30);
        scene.ledger.gets(29).await;
        let is_named = async || follower.warnings.lock().unwrap().iter().any(|warning| warning.contains(second));
        eventually("the file is named", is_named).await;
        follower.stop().await;
        scene.has((0..30).filter(|number| is_proved || !(10..20).contains(number))).await;
    }
}

#[cfg(unix)]
#[tokio::test]
async fn the_files_that_a_link_led_to_between_two_runs_are_named() {
    for (names, expected) in [
        (["2026-03-01.log", "2026-03-02.log", "2026-03-03.log"], "2026-03-02.log may once have been"),
        (["01/a.log", "02/a.log", "03/a.log"], "any file in between has not been read"),
    ] {
        let scene = Scene::new().await;
        let start = |nth: usize, numbers| {
            fs::create_dir_all(scene.path(names[nth]).parent().unwrap()).unwrap();
            scene.write(names[nth], numbers);
            std::os::unix::fs::symlink(names[nth], scene.path("next")).unwrap();
            scene.rename("next", "current");
        };
        start(0, 0..5);
        scene.ingest("current").await;
        scene.write("current", 5..10);
        start(1, 10..20);
        start(2, 20..30);
        let warnings = scene.ingest("current").await;
        assert!(warnings.iter().any(|warning| warning.contains(expected)), "{warnings:?}");
        scene.has((0..10).chain(20..30)).await;
        scene.ingest(names[1]).await;
        scene.has(0..30).await;
    }
}
