//! Two writers, a keeper and a subscriber, over a store that fails before and after its writes.
//!
//! Another simulation also rolls the store back. All run on one thread and draw from one seed. `SEED=n cargo test simulation` replays a failure.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fastrand::Rng;
use retide_core::View;
use retide_table::{Keep, Post, Query, Result, Store, Table};
use retide_testbed::faulty;

use crate::history::{History, Step, as_oracle, by_end};
use crate::moving::sql;
use crate::rollback::Savepoint;
use crate::{open, rejects};

pub fn seeds(count: u64) -> Vec<u64> {
    std::env::var("SEED").map_or_else(|_| (0..count).collect(), |seed| vec![seed.parse().unwrap()])
}

pub async fn persist<T>(attempt: impl AsyncFn() -> Result<T>) -> T {
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => assert!(error.is_transient(), "{error}"),
        }
    }
}

/// Takes every step, and gives the version of each post.
async fn write(store: &Store, history: &History, mut rng: Rng) -> BTreeMap<u64, usize> {
    let create = async || Table::create(store, "t", &history.job).await;
    let (mut table, mut versions) = (persist(create).await, BTreeMap::new());
    for (nth, (step, ..)) in history.steps.iter().enumerate() {
        if rng.u8(..8) == 0 {
            table = persist(create).await;
        }
        match step {
            Step::Post(body) => {
                let receipt =
                    persist(async || table.post(Post::new(body).idempotency_key(nth.to_string())).await).await;
                versions.insert(receipt.version, nth);
            }
            Step::Advance(to) => {
                let advance = async || {
                    table
                        .advance(*to)
                        .await
                        .or_else(|error| if error.code() == "backwards" { Ok(0) } else { Err(error) })
                };
                persist(advance).await;
            }
        }
    }
    versions
}

async fn simulate(seed: u64) {
    let (mut rng, store, archive) = (Rng::with_seed(seed), open("memory:").await, tempfile::tempdir().unwrap());
    let (history, failure_rate, archives) = (History::new(&mut rng, 30), rng.u8(0..10), rng.bool());
    let mut unreliable = || {
        let mut rng = rng.fork();
        (rng.fork(), faulty(&store, move || rng.u8(..100) < failure_rate))
    };
    let [(first_rng, first), (second_rng, second), (mut keeper_rng, keeper)] = [(); 3].map(|()| unreliable());
    let (is_over, views) = (Cell::new(false), RefCell::new(vec![View::new()]));

    let writers = async {
        let (ours, theirs) =
            tokio::join!(biased; write(&first, &history, first_rng), write(&second, &history, second_rng));
        assert_eq!(ours, theirs);
        is_over.set(true);
        ours
    };
    let subscribe = async |table: &Table| {
        let seen = views.borrow().len() as u64 - 1;
        let mut changes = table.changes(seen).await.unwrap();
        while let Some(outcome) = changes.next().await.unwrap() {
            let mut view = views.borrow().last().unwrap().clone();
            view.apply(&outcome).unwrap();
            views.borrow_mut().push(view);
        }
    };
    let keep = async {
        let table = persist(async || Table::create(&keeper, "t", &history.job).await).await;
        while !is_over.get() {
            for _ in 0..keeper_rng.u8(..200) {
                tokio::task::yield_now().await;
            }
            subscribe(&table).await;
            let keep = Keep::After(keeper_rng.u64(..views.borrow().len() as u64));
            // An archive is written by another thread, and the others must not run on meanwhile.
            let result = if archives {
                alone(table.archive(archive.path().to_str().unwrap(), keep)).await
            } else {
                table.trim(keep).await
            };
            assert!(result.as_ref().err().is_none_or(|error| error.is_transient()), "{result:?}");
        }
    };
    let (versions, ()) = tokio::join!(biased; writers, keep);

    let table = Table::open(&store, "t").await.unwrap();
    subscribe(&table).await;
    let (views, floor) = (views.take(), table.status().await.unwrap().trimmed_through);
    let folded = |version: usize| by_end(views[version].rows().map(as_oracle).collect());
    for (version, nth) in versions {
        assert_eq!(folded(version as usize), history.steps[nth].1, "version {version}");
    }
    let last = &history.steps.last().unwrap().1;
    assert_eq!(&folded(views.len() - 1), last);
    for version in floor as usize..views.len() {
        match async { table.rows(Query::new().as_of(version as u64)).await?.collect().await }.await {
            Ok(rows) => assert_eq!(rows.iter().map(as_oracle).collect::<Vec<_>>(), folded(version), "as of {version}"),
            Err(error) => assert!(!archives && version + 1 < views.len() && error.code() == "trimmed", "{error}"),
        }
    }
    let reasons: Vec<_> = rejects(&table).await.into_iter().map(|reject| reject.reason).collect();
    assert_eq!(reasons, history.steps.iter().flat_map(|(.., reasons)| reasons.clone()).collect::<Vec<_>>());
    assert_eq!(table.verify().await.unwrap().fault, None);
}

/// Lets other tasks run when `future` yields, but not while it waits for a thread.
async fn alone<T>(future: impl Future<Output = T>) -> T {
    struct Woken(std::sync::mpsc::Sender<()>);
    impl std::task::Wake for Woken {
        fn wake(self: std::sync::Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    let ((sender, wakes), mut future) = (std::sync::mpsc::channel(), std::pin::pin!(future));
    let waker = std::sync::Arc::new(Woken(sender)).into();
    loop {
        let yields = retide_testbed::yields();
        match future.as_mut().poll(&mut std::task::Context::from_waker(&waker)) {
            std::task::Poll::Ready(value) => return value,
            _ if retide_testbed::yields() > yields => tokio::task::yield_now().await,
            _ => wakes.recv().unwrap(),
        }
    }
}

#[tokio::test]
async fn every_seed_ends_with_the_oracles_rows() {
    for seed in seeds(300) {
        println!("SEED={seed}");
        tokio::task::unconstrained(simulate(seed)).await;
    }
}

/// Takes a step, unless the table has had it.
async fn take_step(table: &Table, history: &History, nth: usize) {
    let attempt = async || match &history.steps[nth].0 {
        Step::Post(body) => table.post(Post::new(body).idempotency_key(nth.to_string())).await.map(drop),
        Step::Advance(to) => table
            .advance(*to)
            .await
            .map(drop)
            .or_else(|error| if error.code() == "backwards" { Ok(()) } else { Err(error) }),
    };
    persist(attempt).await;
}

/// Now and then the writers and a mirror go through some steps out of order, and the store then loses those.
async fn simulate_rollbacks(seed: u64) {
    let (mut rng, directory) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let [path, report] = ["store.db", "report.db"].map(|name| directory.path().join(name).display().to_string());
    let (history, store) = (History::new(&mut rng, 20), open(&path).await);
    let table = Table::create(&store, "t", &history.job).await.unwrap();
    let mirror = table.mirror(&report, "x").await.unwrap();
    let mut writers = Vec::new();
    for _ in 0..2 {
        let mut faults = rng.fork();
        let unreliable = faulty(&store, move || faults.u8(..100) < 3);
        writers.push(persist(async || Table::open(&unreliable, "t").await).await);
    }
    for (nth, (_, expected, _)) in history.steps.iter().enumerate() {
        if rng.u8(..4) == 0 {
            let savepoint = Savepoint::take(&path).await;
            for _ in 0..rng.u8(1..4) {
                take_step(&writers[rng.usize(..2)], &history, rng.usize(nth..history.steps.len())).await;
            }
            if rng.u8(..4) == 0 {
                table.trim(Keep::Last(1)).await.unwrap();
            }
            mirror.sync().await.unwrap();
            savepoint.roll_back().await;
        }
        take_step(&writers[rng.usize(..2)], &history, nth).await;
        let rows = table.rows(Query::new()).await.unwrap().collect().await.unwrap();
        assert_eq!(rows.iter().map(as_oracle).collect::<Vec<_>>(), *expected, "step {nth}");
        if rng.bool() {
            mirror.sync().await.unwrap();
            let mirrored = sql(&report, r#"SELECT k || start || phase FROM x ORDER BY "end", k, start"#).await;
            let lines: Vec<_> =
                expected.iter().map(|row| format!("{}{}{}", row.key[0], row.start, row.phase)).collect();
            assert_eq!(mirrored, lines, "step {nth}");
        }
    }
    assert_eq!(table.verify().await.unwrap().fault, None);
}

#[tokio::test]
async fn every_seed_ends_with_the_oracles_rows_through_rollbacks() {
    for seed in seeds(20) {
        println!("SEED={seed}");
        simulate_rollbacks(seed).await;
    }
}

#[tokio::test]
async fn rows_as_of_every_version_are_the_oracles_before_and_after_archiving() -> Result<()> {
    for seed in seeds(40) {
        let (mut rng, archive) = (Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let history = History::new(&mut rng, 30);
        let table = Table::create(&open("memory:").await, "t", &history.job).await?;
        for (step, ..) in &history.steps {
            match step {
                Step::Post(body) => crate::post(&table, body).await,
                Step::Advance(to) => table.advance(*to).await?,
            };
        }
        for keep in [99, 12, 0] {
            table.archive(archive.path().to_str().unwrap(), Keep::Last(keep)).await?;
            for (version, (_, expected, _)) in (2..).zip(&history.steps) {
                let (from, to) = (rng.i64(-20..80), rng.i64(0..120));
                let read = async |query: Query| {
                    table
                        .rows(query.as_of(version))
                        .await?
                        .collect()
                        .await
                        .map(|rows| rows.iter().map(as_oracle).collect::<Vec<_>>())
                };
                assert_eq!(read(Query::new()).await?, *expected, "SEED={seed} version {version}");
                let mut some: Vec<_> =
                    expected.iter().filter(|row| row.end > from && row.start < to).cloned().collect();
                assert_eq!(read(Query::new().from(from).to(to)).await?, some, "SEED={seed} version {version}");
                let (skipped, limit) = (rng.usize(..=some.len()), rng.usize(1..5));
                let query = Query::new().from(from).as_of(version);
                let (_, page) = table.page_of_rows(query, skipped as u64, limit).await?;
                let wanted = expected.iter().filter(|row| row.end > from).skip(skipped).take(limit).cloned();
                assert!(page.iter().map(as_oracle).eq(wanted), "SEED={seed} version {version}");
                some.retain(|row| row.key == ["b"]);
                assert_eq!(read(Query::new().from(from).to(to).key("b")).await?, some, "SEED={seed} version {version}");
            }
        }
    }
    Ok(())
}
