//! A child, and a rebuilt table, equal a table that had the same job and was given the records itself.

use std::cell::Cell;

use fastrand::Rng;
use retide_table::{
    AdjustmentQuery, Ingest, InputOptions, Job, Keep, Post, Query, Rebuild, Result, Schedule, Selection, Store, Table,
};
use retide_testbed::{self as testbed, faulty, fresh_url};

use crate::history::{History, Step};
use crate::simulation::{persist, seeds};
use crate::{code, job, open, rejects, rows};

pub fn child_of(parent: &str, mut job: Job) -> Job {
    job.from_table = Some(parent.into());
    job
}

/// All that a table has made of its records, but for the numbers of its versions.
pub async fn outcome(table: &Table) -> Vec<String> {
    assert_eq!(table.verify().await.unwrap().fault, None);
    let status = table.status().await.unwrap();
    let mut lines = rows(table, Query::new()).await.unwrap();
    if table.job().adjust.is_some() {
        lines.extend(rows(table, Query::new().restated(true)).await.unwrap());
        let booked = table.adjustments(AdjustmentQuery::new()).await.unwrap().collect().await.unwrap();
        lines.extend(booked.iter().map(|adjustment| format!("{:?} {:?}", adjustment.before, adjustment.after)));
    }
    let refused = rejects(table).await;
    lines.extend(refused.iter().map(|reject| format!("{} {} {}", reject.input, reject.line, reject.reason)));
    lines.push(format!("{} {:?}", status.summary, status.watermark));
    lines
}

enum Action {
    Post(Box<Post>),
    Advance(i64),
}

async fn act(table: &Table, action: &Action) -> Result<()> {
    match action {
        Action::Post(post) => table.post(Post::clone(post)).await.map(drop),
        Action::Advance(to) => match table.advance(*to).await {
            Err(error) if error.code() == "backwards" => Ok(()),
            result => result.map(drop),
        },
    }
}

/// Two jobs, and what to do to a table. Each advance moves the watermark of the first job.
async fn scenario(rng: &mut Rng) -> (Job, Job, Vec<Action>) {
    let history = History::new(rng, 24);
    let mut other = History::new(rng, 0).job;
    if rng.bool() {
        other.filter.clear();
    }
    if other.tumbling.is_some() {
        other.adjust = Some("forever".into());
    }
    let first = Table::create(&open("memory:").await, "t", &history.job).await.unwrap();
    let mut actions = Vec::new();
    for (nth, (step, ..)) in history.steps.iter().enumerate() {
        let action = match step {
            Step::Advance(to) => Action::Advance(*to),
            Step::Post(lines) => {
                // Only a job that reads the value cannot read such a record.
                let lines =
                    if rng.u8(..5) == 0 { lines.replacen("\"v\":", "\"v\":\"x\",\"w\":", 1) } else { lines.clone() };
                let is_list = rng.bool() && !lines.contains("oops");
                let body = if is_list { format!("[{}]", lines.trim().replace('\n', ",")) } else { lines };
                Action::Post(Box::new(Post::new(body).atomic(rng.u8(..4) == 0).idempotency_key(nth.to_string())))
            }
        };
        let before = first.version().await.unwrap();
        act(&first, &action).await.unwrap();
        if first.version().await.unwrap() > before {
            actions.push(action);
        }
    }
    (history.job, other, actions)
}

async fn directly(job: &Job, actions: &[Action]) -> Vec<String> {
    let table = Table::create(&open("memory:").await, "t", job).await.unwrap();
    for action in actions {
        act(&table, action).await.unwrap();
    }
    outcome(&table).await
}

fn unreliable(store: &Store, rng: &mut Rng, percent: u8) -> Store {
    let mut rng = rng.fork();
    faulty(store, move || rng.u8(..100) < percent)
}

/// Takes the actions as a process would that is now and then restarted, and counts them in `done`.
async fn write(store: &Store, actions: &[Action], done: &Cell<usize>, mut rng: Rng) {
    let mut table = persist(async || Table::open(store, "t").await).await;
    for action in actions {
        while let Err(error) = act(&table, action).await {
            assert!(error.is_transient() || error.code() == "rebuilt", "{error}");
            if error.code() == "rebuilt" || rng.bool() {
                table = persist(async || Table::open(store, "t").await).await;
            }
        }
        done.set(done.get() + 1);
    }
}

async fn until(done: &Cell<usize>, count: usize) {
    while done.get() < count {
        tokio::task::yield_now().await;
    }
}

async fn simulate_children(url: &str, seed: u64) {
    let (mut rng, store) = (Rng::with_seed(seed), open(url).await);
    let (parent_job, child_job, actions) = scenario(&mut rng).await;
    let (percent, start, done) = (rng.u8(0..6), rng.usize(..actions.len()), Cell::new(0));
    let [writer, creator] = [(); 2].map(|()| unreliable(&store, &mut rng, percent));
    Table::create(&store, "t", &parent_job).await.unwrap();
    let create = async {
        until(&done, start).await;
        persist(async || Table::create(&creator, "child", &child_of("t", child_job.clone())).await).await;
        let grandchild = child_of("child", parent_job.clone());
        persist(async || Table::create(&creator, "grandchild", &grandchild).await).await;
        for name in ["t", "child"] {
            persist(async || Table::open(&creator, name).await?.trim(Keep::Last(1)).await).await;
        }
    };
    tokio::join!(biased; write(&writer, &actions, &done, rng.fork()), create);

    Table::open(&store, "t").await.unwrap().catch_up().await.unwrap();
    for (name, job) in [("child", &child_job), ("grandchild", &parent_job)] {
        let table = Table::open(&store, name).await.unwrap();
        assert_eq!(outcome(&table).await, directly(job, &actions).await, "{name} of seed {seed} in {url}");
        assert_eq!(table.status().await.unwrap().lag, Some(0));
    }
}

async fn simulate_rebuild(url: &str, seed: u64) {
    let (mut rng, store) = (Rng::with_seed(seed), open(url).await);
    let (old_job, new_job, actions) = scenario(&mut rng).await;
    let (percent, start, done) = (rng.u8(0..6), rng.usize(..actions.len()), Cell::new(0));
    let [writer, rebuilder] = [(); 2].map(|()| unreliable(&store, &mut rng, percent));
    Table::create(&store, "t", &old_job).await.unwrap();
    Table::create(&store, "child", &child_of("t", old_job.clone())).await.unwrap();
    // Which advances move the watermark, and so reach the child, would depend on when the swap is.
    let is_post = |action: &Action| matches!(action, Action::Post(_));
    let actions: Vec<_> = actions
        .into_iter()
        .enumerate()
        .filter(|(nth, action)| *nth < start || is_post(action))
        .map(|(_, action)| action)
        .collect();
    let rebuild = async {
        until(&done, start).await;
        let attempt =
            async || Table::open(&rebuilder, "t").await?.rebuild(Rebuild::new().job(new_job.clone()), "old").await;
        persist(attempt).await;
    };
    tokio::join!(biased; write(&writer, &actions, &done, rng.fork()), rebuild);

    let table = Table::open(&store, "t").await.unwrap();
    table.catch_up().await.unwrap();
    assert_eq!(outcome(&table).await, directly(&new_job, &actions).await, "seed {seed} in {url}");
    let child = Table::open(&store, "child").await.unwrap();
    assert_eq!(outcome(&child).await, directly(&old_job, &actions).await, "the child of seed {seed} in {url}");
    for action in &actions {
        if let Action::Post(post) = action {
            assert!(table.post(Post::clone(post)).await.unwrap().duplicate);
        }
    }
    let old = outcome(&Table::open(&store, "old").await.unwrap()).await;
    let mut is_prefix = false;
    for taken in start..=actions.len() {
        is_prefix = is_prefix || old == directly(&old_job, &actions[..taken]).await;
    }
    assert!(is_prefix, "the old table of seed {seed} in {url}");
    assert_eq!(Table::list(&store).await.unwrap(), ["child", "old", "t"]);
}

#[tokio::test]
async fn a_child_equals_a_table_that_was_given_the_records_through_faults() {
    for seed in seeds(8) {
        simulate_children("memory:", seed).await;
    }
}

#[tokio::test]
async fn a_rebuilt_table_equals_one_that_was_so_from_the_start_through_faults() {
    for seed in seeds(8) {
        simulate_rebuild("memory:", seed).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn both_hold_on_every_backend() {
    let directory = tempfile::tempdir().unwrap();
    let urls = |file: &str| {
        [directory.path().join(file).display().to_string(), fresh_url(testbed::postgres()), fresh_url(testbed::redis())]
    };
    for (seed, url) in (100..).zip(urls("children.db")) {
        simulate_children(&url, seed).await;
    }
    for (seed, url) in (200..).zip(urls("rebuild.db")) {
        simulate_rebuild(&url, seed).await;
    }
}

/// Checks that a child of a table with the flags `first`, and a rebuild of it, make of the posts what a table with the
/// flags `second` does. It returns that table's rows.
async fn check(first: &str, second: &str, posts: &[Post]) -> Result<Vec<String>> {
    let store = open("memory:").await;
    let parent = Table::create(&store, "t", &job(first)).await?;
    let direct = Table::create(&store, "direct", &job(second)).await?;
    for post in posts {
        parent.post(post.clone()).await?;
        direct.post(post.clone()).await?;
    }
    let child = Table::create(&store, "child", &child_of("t", job(second))).await?;
    assert_eq!(outcome(&child).await, outcome(&direct).await);
    let grandchild = Table::create(&store, "grandchild", &child_of("child", job(first))).await?;
    assert_eq!(outcome(&grandchild).await, outcome(&parent).await);
    let rebuilt = parent.rebuild(Rebuild::new().job(job(second)), "old").await?;
    assert_eq!(outcome(&rebuilt).await, outcome(&direct).await);
    rows(&direct, Query::new()).await
}

#[tokio::test]
async fn every_text_format_is_read_as_it_was() -> Result<()> {
    let (first, second) = ("tumbling=10 id=id agg=sum:a", "tumbling=10 id=id op=op key=k agg=count,sum:b");
    let bodies: [&[u8]; 6] = [
        b"a title\nID;T;K;A;B;op\r\n\r\nfirst;1;\"two\nlines\";1,5;1.234;\r\nsecond;2;k;x;2,5;\nbad;\"1;k;1;1;\nshort;1\n",
        b"id , t , k , a , b\nthird , 3 , k , 1 , 2\n",
        b"id,t,k,a,b\nfourth,4,caf\xe9,1,2\n",
        // The parent cannot read the put, and a list has all its records on one line.
        br#"[{"id":"fifth","t":5,"k":"gone","a":"x","b":1},{"id":"fifth","op":"delete","t":5}]"#,
        b"[{\"id\":\"sixth\",\n\"t\":6,\"k\":\"k\",\"b\":1},\n\n{\"id\":\"seventh\",\n\"t\":\"soon\"}]",
        br#"{"op":"c","before":null,"after":{"id":"old id","k":"k","t":1,"b":1},"source":{}}
            {"ts_ms":1}
            {"op":"u","before":{"id":"old id"},"after":{"id":"new id","k":"k","t":2,"b":7},"source":{}}"#,
    ];
    assert_eq!(check(first, second, &bodies.map(Post::new)).await?.len(), 3);
    let log = "10.0.0.1 - - [10/Oct/2020:13:55:36 +0000] \"GET /a HTTP/1.1\" 200 5\nnot a request\n";
    assert_eq!(check("time=time tumbling=1h", "time=time tumbling=1d key=status", &[Post::new(log)]).await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn an_input_keeps_its_own_flags_and_formats() -> Result<()> {
    let mut options = InputOptions::default();
    options.time_format = Some("%m/%d/%Y %H:%M".into());
    options.input_timezone = Some("Asia/Tokyo".into());
    options.decimal = Some(retide_pipeline::DecimalMark::Comma);
    options.missing = vec!["none".into()];
    let own = Post::new("t;a;b\n02/01/2026 03:00;1;1.234\n02/01/2026 04:00;1;none\n").input(options);
    let detected = Post::new("t;a;b\n02/03/2026;1;1.234\n31/03/2026;1;2,5\n");
    let found = check("tumbling=1d agg=sum:a", "tumbling=1mo agg=sum:b", &[own, detected]).await?;
    assert!(found.len() == 2 && found[0].contains("1234") && found[1].contains("1236.5"), "{found:?}");
    Ok(())
}

#[tokio::test]
async fn the_start_of_a_record_that_was_too_long_does_not_count() -> Result<()> {
    let body = format!("t,a,note\n1,1,x\n2,2,{}\n3,4,x\n", "y".repeat(17 << 20));
    assert_eq!(check("tumbling=10", "tumbling=10 agg=sum:a", &[Post::new(body)]).await?.len(), 1);
    Ok(())
}

#[cfg(feature = "parquet")]
fn parquet() -> Vec<u8> {
    use std::sync::Arc;

    use arrow_array::builder::{MapBuilder, StringBuilder};
    use arrow_array::*;

    let mut tags = MapBuilder::new(None, StringBuilder::new(), StringBuilder::new());
    for team in ["red", "blue"] {
        tags.keys().append_value("user.team");
        tags.values().append_value(team);
        tags.append(true).unwrap();
    }
    let columns: [(&str, ArrayRef); 5] = [
        ("T", Arc::new(TimestampMicrosecondArray::from(vec![1_767_225_600_000_001; 2]).with_timezone("UTC"))),
        ("Day", Arc::new(Date32Array::from(vec![20_000, 20_001]))),
        ("Cost", Arc::new(Float64Array::from(vec![Some(0.1), None]))),
        ("tags", Arc::new(tags.finish())),
        ("json", Arc::new(StringArray::from(vec![r#"{"n":1}"#, r#"{"n":2}"#]))),
    ];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    retide_formats::internal::Frame { schema: batch.schema(), batches: vec![batch] }.to_parquet().unwrap()
}

#[cfg(feature = "parquet")]
#[tokio::test]
async fn rows_of_parquet_keep_their_times_maps_and_names() -> Result<()> {
    for time in ["t", "day"] {
        let second = format!(
            "time={time} tumbling=1h timezone=Asia/Tokyo time_unit=s key=tags.user.team agg=sum:cost,sum:json.n"
        );
        assert_eq!(check("tumbling=1d time_unit=s", &second, &[Post::new(parquet())]).await?.len(), 2);
    }
    Ok(())
}

#[cfg(feature = "parquet")]
#[tokio::test]
async fn files_are_not_read_again_after_a_rebuild_with_other_fields() -> Result<()> {
    let (store, directory) = (open("memory:").await, tempfile::tempdir().unwrap());
    let folder = directory.path().join("customer=acme");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("a.parquet"), parquet()).unwrap();
    std::fs::write(folder.join("b.csv"), "t,cost\n2026-01-01,2\n").unwrap();
    let mut table = Table::create(&store, "t", &job("tumbling=1y")).await?;
    assert_eq!(table.ingest(Ingest::new().file(&folder)).await?.applied, 3);
    for (flags, keep_as) in [("tumbling=1y key=customer agg=sum:cost", "first"), ("tumbling=1y key=customer", "second")]
    {
        table = table.rebuild(Rebuild::new().job(job(flags)), keep_as).await?;
        assert_eq!(table.ingest(Ingest::new().file(&folder)).await?.read(), 0);
        let found = rows(&table, Query::new()).await?;
        assert!(found.len() == 1 && found[0].contains("acme"), "{found:?}");
    }
    std::fs::write(folder.join("b.csv"), "t,cost\n2026-01-01,2\n2026-01-02,3\n").unwrap();
    assert_eq!(table.ingest(Ingest::new().file(&folder)).await?.read(), 1);
    Ok(())
}

#[tokio::test]
async fn a_record_that_was_in_the_future_when_it_came_stays_refused() -> Result<()> {
    let store = open("memory:").await;
    let parent = Table::create(&store, "t", &job("tumbling=1d time_unit=us max_future=1us")).await?;
    let soon = parent.status().await?.committed_at + 60_000_000;
    let now = parent.post(Post::new(format!("t\n{soon}\n"))).await?;
    assert_eq!(now.summary.future, 1);
    for (name, limit, future) in [("same", "1us", 1), ("near", "1ms", 1), ("far", "1h", 0)] {
        let flags = format!("tumbling=1d max_future={limit}");
        let status = Table::create(&store, name, &child_of("t", job(&flags))).await?.status().await?;
        // A replay goes by the date of the commit, which it keeps.
        assert_eq!((status.summary.future, status.committed_at), (future, parent.status().await?.committed_at));
    }
    Ok(())
}

#[tokio::test]
async fn retractions_reach_children_and_rebuilds_that_have_the_same_ids() -> Result<()> {
    let flags = |more: &str| job(&format!("tumbling=10 revision=t {more}"));
    let counts = async |table: &Table| -> Result<_> {
        assert_eq!(table.verify().await?.fault, None);
        let status = table.status().await?;
        Ok((status.live_events, status.summary.refused()))
    };
    let store = open("memory:").await;
    let parent = Table::create(&store, "t", &flags("id=id")).await?;
    let child = Table::create(&store, "child", &child_of("t", flags("id=id where=k=a"))).await?;
    let grandchild = Table::create(&store, "grandchild", &child_of("child", flags("id=id"))).await?;
    let other = Table::create(&store, "other", &child_of("t", flags("id=k"))).await?;
    parent.post(Post::new("id,t,k\nfirst,1,a\nsecond,2,b\nthird,3,a\n")).await?;
    assert_eq!(parent.retract(Selection::new().to(3)).await?.events, 2);
    assert_eq!([counts(&child).await?, counts(&grandchild).await?, counts(&other).await?], [(1, 0), (1, 0), (2, 2)]);
    assert_eq!(child.events(Selection::new()).await?.next_page().await?.unwrap()[0].id, "third");

    assert_eq!(code(parent.rebuild(Rebuild::new().job(flags("id=k")), "old").await), "missing-id");
    assert_eq!(counts(&parent.rebuild(Rebuild::new().job(flags("id=id where=k=a")), "old").await?).await?, (1, 0));
    assert_eq!(code(parent.events(Selection::new()).await), "rebuilt");
    Ok(())
}

#[tokio::test]
async fn a_rebuild_replays_the_schedule_and_a_child_has_its_own() -> Result<()> {
    let flags = |more: &str| job(&format!("tumbling=10 key=k id=id {more}"));
    let lines = |text: &str| Schedule::bytes(format!("k,from,every\n{text}\n"));
    let fill = async |job: Job| -> Result<(Store, Table)> {
        let store = open("memory:").await;
        let table = Table::create(&store, "t", &job).await?;
        table.post(Post::new("id,k,t,v\na,x,1,1\nb,x,7,2\nc,x,35,4\n")).await?;
        table.update_schedule(&lines("x,0,5")).await?;
        table.post(Post::new("id,k,t,v\nd,x,12,8\n")).await?;
        Ok((store, table))
    };
    let (store, parent) = fill(flags("")).await?;
    let mut scheduled = child_of("t", flags(""));
    scheduled.schedule = Some(lines("x,0,20"));
    for (name, job, count) in [("plain", child_of("t", flags("")), 3), ("scheduled", scheduled.clone(), 2)] {
        assert_eq!(rows(&Table::create(&store, name, &job).await?, Query::new()).await?.len(), count);
    }
    for (job, error) in
        [(flags("max_delay=0"), "final"), (job("tumbling=10 id=id"), "bad-schedule"), (scheduled, "usage")]
    {
        assert_eq!(code(parent.rebuild(Rebuild::new().job(job), "old").await), error);
    }
    let rebuilt = parent.rebuild(Rebuild::new().job(flags("agg=sum:v")), "old").await?;
    assert_eq!(outcome(&rebuilt).await, outcome(&fill(flags("agg=sum:v")).await?.1).await);
    assert_eq!(rows(&rebuilt, Query::new()).await?.len(), 4);
    Ok(())
}

#[tokio::test]
async fn computed_fields_and_filters_read_the_stored_records() -> Result<()> {
    let store = open("memory:").await;
    let parent = Table::create(&store, "t", &job("tumbling=10 agg=sum:a")).await?;
    parent.post(Post::new("t;a;b\n1;1,5;2\n2;1.234;3\n3;9;0\n")).await?;
    let mut meter = job("tumbling=10 agg=sum:cost");
    meter.computed_fields = vec!["cost=a * b".into()];
    meter.filter_expressions = vec!["b > 0".into()];
    let child = Table::create(&store, "child", &child_of("t", meter.clone())).await?;
    assert!(rows(&child, Query::new()).await?[0].contains("3705"));
    assert_eq!(outcome(&parent.rebuild(Rebuild::new().job(meter), "old").await?).await, outcome(&child).await);
    Ok(())
}
