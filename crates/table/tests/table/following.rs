//! What the tests of sources share: numbered records, a follower in the background, and a store that can be held up.

use std::fs;
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use retide_table::{Ingest, Notice, Query, Result, Store, Summary, Table};
use retide_testbed as testbed;
use tokio::task::JoinHandle;

use crate::{job, open, rejects};

/// Longer than the steps in which a file system keeps times, so that files are not modified at one instant.
pub const TICK: Duration = Duration::from_millis(15);

pub fn append(path: &Path, text: &str) {
    fs::File::options().create(true).append(true).open(path).unwrap().write_all(text.as_bytes()).unwrap();
}

/// Replaces a file with its compressed form, and returns the path of that.
pub fn gzip(path: &Path) -> PathBuf {
    testbed::output(Command::new("gzip").arg("-f").arg(path));
    format!("{}.gz", path.display()).into()
}

/// A line of JSON for each of these numbers.
pub fn numbered(numbers: Range<i64>) -> String {
    numbers.map(|number| format!("{{\"t\":{number}}}\n")).collect()
}

/// Ingests to the end, and also returns the warnings.
pub async fn ingest(table: &Table, ingest: Ingest<'static>) -> Result<(Summary, Vec<String>)> {
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let summary = table.ingest(collecting(ingest, &warnings)).await?;
    Ok((summary, warnings.lock().unwrap().clone()))
}

fn collecting(ingest: Ingest<'static>, warnings: &Arc<Mutex<Vec<String>>>) -> Ingest<'static> {
    let warnings = Arc::clone(warnings);
    ingest.on_notice(move |notice| {
        if let Notice::Warning(warning) = notice {
            warnings.lock().unwrap().push(warning.into());
        }
    })
}

/// The limit only keeps a failing test from hanging.
pub async fn eventually(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !is_so().await {
        assert!(began.elapsed() < Duration::from_secs(60), "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// An ingest that follows.
pub struct Follower {
    task: JoinHandle<Summary>,
    stop: Arc<AtomicBool>,
    pub warnings: Arc<Mutex<Vec<String>>>,
}

impl Follower {
    pub fn start(table: Table, ingest: Ingest<'static>) -> Self {
        let (stop, warnings) = (Arc::new(AtomicBool::new(false)), Arc::default());
        let ingest = collecting(ingest, &warnings).follow(true).interrupt_on(Arc::clone(&stop));
        Self { task: tokio::spawn(async move { table.ingest(ingest).await.unwrap() }), stop, warnings }
    }

    pub async fn stop(self) {
        self.stop.store(true, SeqCst);
        self.task.await.unwrap();
    }

    /// Ends it wherever it is.
    pub async fn kill(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}

/// A table with a row for each numbered record, in a store whose writes can be made to fail.
pub struct Ledger {
    store: Store,
    pub table: Table,
    /// What its failures start with.
    pub label: String,
    is_down: Arc<AtomicBool>,
    failures: Arc<AtomicU64>,
}

impl Ledger {
    pub async fn new() -> Self {
        Self::in_store(open("memory:").await).await
    }

    pub async fn in_store(store: Store) -> Self {
        let table = Table::create(&store, "t", &job("tumbling=1")).await.unwrap();
        Self { store, table, label: String::new(), is_down: Arc::default(), failures: Arc::default() }
    }

    /// A handle as a new process would have it. `fails` is asked before and after each write.
    pub async fn writer(&self, mut fails: impl FnMut() -> bool + Send + 'static) -> Table {
        let (is_down, failures) = (Arc::clone(&self.is_down), Arc::clone(&self.failures));
        let store = testbed::faulty(&self.store, move || {
            let has_failed = fails() || is_down.load(SeqCst);
            failures.fetch_add(has_failed.into(), SeqCst);
            has_failed
        });
        Table::open(&store, "t").await.unwrap()
    }

    pub async fn follow(&self, ingest: Ingest<'static>) -> Follower {
        Follower::start(self.writer(|| false).await, ingest)
    }

    pub fn set_down(&self, is_down: bool) {
        self.failures.store(0, SeqCst);
        self.is_down.store(is_down, SeqCst);
    }

    /// Waits until a writer has met the outage.
    pub async fn holds_up_a_writer(&self) {
        eventually("a write fails", async || self.failures.load(SeqCst) > 0).await;
    }

    /// The numbers that have been counted. It fails if any has been counted twice.
    pub async fn counted(&self) -> Vec<i64> {
        let rows = self.table.rows(Query::new()).await.unwrap().collect().await.unwrap();
        let twice: Vec<_> = rows.iter().filter(|row| row.values() != [1.into()]).map(|row| row.start).collect();
        assert!(twice.is_empty(), "{}counted more than once: {twice:?}", self.label);
        rows.iter().map(|row| row.start).collect()
    }

    pub async fn gets(&self, number: i64) {
        eventually(&format!("{}{number} is counted", self.label), async || self.counted().await.contains(&number))
            .await;
    }

    /// Waits until it has just the numbers below `end`.
    pub async fn reaches(&self, end: i64) {
        let what = format!("all below {end} are counted");
        eventually(&what, async || self.counted().await.into_iter().eq(0..end)).await;
    }

    pub async fn reasons(&self) -> Vec<String> {
        rejects(&self.table).await.into_iter().map(|reject| reject.reason).collect()
    }
}
