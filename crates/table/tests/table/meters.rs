//! Schedules, filling, running totals and adjustments of a table, against the oracle.

use std::collections::BTreeMap;

use fastrand::Rng;
use retide_core::{Key, View};
use retide_oracle::{self as oracle, Change, Event, Line, METERS, Model, Shaping, Windows};
use retide_table::{AdjustmentQuery, Job, Keep, Post, Query, Result, Schedule, Table};
use retide_testbed::{self as testbed, faulty, fresh_url};
use tempfile::TempDir;

use crate::history::{as_oracle, by_end};
use crate::simulation::{persist, seeds};
use crate::{code, job, new_table, open, post, rows};

/// Longer than any simulation lasts.
const FOREVER: i64 = 1_000_000;
const KEYS: [[&str; 2]; 3] = [["acme", "api"], ["acme", "disk"], ["globex", "api"]];

/// A few records, which the model has had.
fn records(rng: &mut Rng, model: &mut Model, job: &Job, now: i64) -> String {
    let (has_ids, mut body) = (job.id.is_some(), String::from("id,op,k,j,t,v,r\n"));
    for _ in 0..[1, 2, 12][rng.usize(..3)] {
        let id = if has_ids { format!("e{}", now / 2 + rng.i64(0..12)) } else { String::new() };
        let ([k, j], time, value) = (KEYS[rng.usize(..3)], now + rng.i64(-25..5), rng.i128(0..9));
        let event = Event { id: id.clone(), key: vec![k.into(), j.into()], time, value: Some(value * 10_i128.pow(18)) };
        let put = (!has_ids || rng.u8(..6) > 0).then_some(event);
        let (op, revision) =
            (if put.is_some() { "put" } else { "delete" }, job.revision.as_ref().map(|_| rng.i64(0..4)));
        body += &format!("{id},{op},{k},{j},{time},{value},{}\n", revision.unwrap_or(0));
        let _ = model.transact(&[Change { id, put, revision }]);
    }
    body
}

fn lines(rng: &mut Rng, now: i64) -> (Vec<Line>, Schedule) {
    let mut text = String::from("k,j,from,every\n");
    let mut lines = Vec::new();
    for nth in 0..rng.i64(1..3) {
        let key = &KEYS[rng.usize(..3)][..rng.usize(1..3)];
        let line = Line {
            key: key.iter().map(|part| part.to_string()).collect(),
            from: now + 2 * rng.i64(-15..5) + nth,
            every: rng.i64(3..30),
        };
        text += &format!("{},{},{},{}\n", key[0], key.get(1).unwrap_or(&""), line.from, line.every);
        lines.push(line);
    }
    (lines, Schedule::bytes(text))
}

async fn read(table: &Table, query: Query) -> Vec<oracle::Row> {
    table.rows(query).await.unwrap().collect().await.unwrap().iter().map(as_oracle).collect()
}

/// Compares some shaped rows of a version with those of the model at that version.
async fn check_shaping(rng: &mut Rng, table: &Table, version: u64, model: &Model, now: i64) {
    let (from, size) = (rng.bool().then(|| rng.i64(-30..now)), rng.bool().then(|| rng.i64(5..60)));
    // A table with a schedule goes by the highest time that it ever had, and the model by the events that are left.
    let is_scheduled = matches!(&model.windows, Windows::Scheduled { lines, .. } if !lines.is_empty());
    let to = (is_scheduled || rng.bool()).then(|| now + rng.i64(0..30));
    let running = size.map(|size| Windows::Fixed { size, slide: size, offset: 0 });
    let mut expected = model.shaped_rows(&Shaping { fill: true, running, from, to });
    let mut query = Query::new().as_of(version).fill(true).restated(model.adjust > 0);
    query = from.into_iter().fold(query, Query::from);
    query = to.into_iter().fold(query, Query::to);
    query = size.into_iter().fold(query, |query, size| query.running(size.to_string()));
    assert_eq!(read(table, query.clone()).await, expected);

    let skipped = rng.usize(..=expected.len());
    let (_, page) = table.page_of_rows(query.clone(), skipped as u64, 3).await.unwrap();
    assert!(page.iter().map(as_oracle).eq(expected.iter().skip(skipped).take(3).cloned()));
    expected.retain(|row| row.key == KEYS[0]);
    assert_eq!(read(table, query.key(Key::tuple(KEYS[0]))).await, expected);
}

/// The final rows that have something to bill, filled, as they closed and as they are restated.
async fn billed_rows(table: &Table, model: &Model, now: i64) -> Vec<oracle::Row> {
    let query = Query::new().fill(true).to(now);
    let mut rows = table.rows(query.clone()).await.unwrap().collect().await.unwrap();
    rows.extend(table.rows(query.restated(model.adjust > 0)).await.unwrap().collect().await.unwrap());
    rows.retain(|row| {
        model.is_final(row.end) && row.values().iter().any(|value| !value.is_null() && *value != 0.into())
    });
    rows.iter().map(as_oracle).collect()
}

fn keeps_bounds(model: &Model, row: &oracle::Row) -> bool {
    model.windows.containing(&row.key, row.start) == [(row.start, row.end)]
}

/// Applies the adjustments to the rows, each of which must start from where the one before it ended.
async fn adjusted_rows(table: &Table, query: AdjustmentQuery) -> Vec<oracle::Row> {
    let rows = table.rows(Query::new()).await.unwrap().collect().await.unwrap();
    let mut rows: BTreeMap<_, _> = rows.into_iter().map(|row| (row.id(), row)).collect();
    for adjustment in table.adjustments(query).await.unwrap().collect().await.unwrap() {
        assert_ne!(adjustment.before, adjustment.after);
        assert_eq!(rows.remove(&adjustment.id), adjustment.before);
        rows.extend(adjustment.after.map(|row| (adjustment.id, row)));
    }
    by_end(rows.values().map(as_oracle).collect())
}

async fn check_adjustments(table: &Table, model: &Model) {
    let expected = by_end(model.rows());
    assert_eq!(read(table, Query::new().restated(true)).await, expected);
    assert_eq!(adjusted_rows(table, AdjustmentQuery::new()).await, expected);
    assert_eq!(adjusted_rows(table, AdjustmentQuery::new().net(true)).await, expected);
}

async fn simulate(seed: u64, url: &str, adjust: i64) {
    let (mut rng, store) = (Rng::with_seed(seed), open(url).await);
    let (size, has_ids, lateness, hold) =
        (rng.i64(5..25), rng.u8(..4) > 0, rng.i64(0..10), rng.bool().then(|| rng.i64(1..20)));
    let aggregates = [&METERS[..], &["sum:v", ["min:v", "last:v", "median:v", "p90:v"][rng.usize(..4)]]].concat();
    let ids = if has_ids { ["id=id op=op", "id=id op=op revision=r"][rng.usize(..2)] } else { "" };
    let mut job = job(&format!("tumbling={size} key=k,j lateness={lateness} per=4 {ids} agg={}", aggregates.join(",")));
    job.hold = hold.map(|hold| hold.to_string());
    let default = Windows::Fixed { size, slide: size, offset: 0 }.into();
    let mut model = Model::new(Windows::Scheduled { default, lines: Vec::new() }, aggregates);
    (model.lateness, model.per, model.hold, model.adjust) = (lateness, 4, hold, adjust);
    job.adjust = (adjust > 0).then(|| if adjust == FOREVER { "forever".into() } else { adjust.to_string() });

    let table = Table::create(&store, "t", &job).await.unwrap();
    let mut faults = rng.fork();
    let unreliable = faulty(&store, move || faults.u8(..100) < 2);
    let mut models = Vec::new();
    for now in (10..130).step_by(4) {
        // Another handle has an engine of its own, which it recovers from the store.
        let writer =
            if rng.bool() { table.clone() } else { persist(async || Table::open(&unreliable, "t").await).await };
        let to = now - rng.i64(0..20);
        match rng.u8(..8) {
            0 if Some(to) > model.watermark => {
                persist(async || writer.advance(to).await).await;
                model.advance(to, true);
            }
            1 | 2 => {
                let ((lines, schedule), mut next) = (lines(&mut rng, now), model.clone());
                let update = async || match writer.update_schedule(&schedule).await {
                    Err(error) if !error.is_transient() => Ok(Some(error.code())),
                    result => result.map(|_| None),
                };
                let billed = billed_rows(&table, &model, now).await;
                match (persist(update).await, next.reschedule(&lines)) {
                    (None, true) => {
                        // There may be more, since a line can cut a live empty window short.
                        let after = billed_rows(&table, &model, now).await;
                        assert_eq!(billed.iter().find(|row| !after.contains(row)), None);
                        model = next;
                    }
                    (Some("final"), false) => {}
                    // The model guards the rows that have events, and not those into which a level is carried.
                    (Some("final"), true) if billed.iter().any(|row| !keeps_bounds(&next, row)) => {}
                    (Some("events-not-kept"), _) if !has_ids => {}
                    other => panic!("{other:?}"),
                }
            }
            _ => {
                let body = records(&mut rng, &mut model, &job, now);
                persist(async || writer.post(Post::new(&body).idempotency_key(now.to_string())).await).await;
            }
        }
        assert_eq!(read(&table, Query::new()).await, by_end(model.rows_as_closed()), "at {now}");
        if adjust > 0 {
            check_adjustments(&table, &model).await;
        }
        models.push((table.version().await.unwrap(), model.clone(), now));
    }

    let (mut changes, mut view) = (table.changes(0).await.unwrap(), View::new());
    while let Some(outcome) = changes.next().await.unwrap() {
        assert!(outcome.deltas.iter().all(|delta| delta.before != delta.after));
        view.apply(&outcome).unwrap();
    }
    assert_eq!(view.rows().map(as_oracle).collect::<Vec<_>>(), model.rows_as_closed());
    for row in table.rows(Query::new().restated(adjust > 0)).await.unwrap().collect().await.unwrap() {
        assert_eq!(table.explain(row.key.clone(), row.start).await.unwrap().rows, [row]);
    }
    for (version, model, now) in rng.choose_multiple(&models, 3) {
        check_shaping(&mut rng, &table, *version, model, *now).await;
    }
    assert_eq!(table.verify().await.unwrap().fault, None);
    table.trim(Keep::Last(0)).await.unwrap();
    check_shaping(&mut rng, &table, table.version().await.unwrap(), &model, 130).await;
    if adjust > 0 {
        check_adjustments(&table, &model).await;
        let file = tempfile::NamedTempFile::new().unwrap();
        table.backup(&file).await.unwrap();
        let copy = Table::restore(&open("memory:").await, &file, None).await.unwrap();
        check_adjustments(&copy, &model).await;
        assert_eq!(copy.verify().await.unwrap().fault, None);
    }
}

fn url_for(seed: u64, folder: &TempDir) -> String {
    println!("SEED={seed}");
    match seed {
        0 | 1 => fresh_url(testbed::postgres()),
        2 | 3 => fresh_url(testbed::redis()),
        4 | 5 => folder.path().join(format!("{seed}.db")).display().to_string(),
        _ => "memory:".into(),
    }
}

#[tokio::test]
async fn rows_deltas_and_refusals_are_the_oracles_as_the_schedule_changes() {
    let folder = tempfile::tempdir().unwrap();
    for seed in seeds(60) {
        simulate(seed, &url_for(seed, &folder), 0).await;
    }
}

#[tokio::test]
async fn final_rows_never_change_and_adjustments_account_for_the_whole_difference() {
    let folder = tempfile::tempdir().unwrap();
    for seed in seeds(40) {
        simulate(seed, &url_for(seed, &folder), [FOREVER, 6, 20][seed as usize % 3]).await;
    }
}

#[tokio::test]
async fn a_range_of_versions_that_runs_backwards_gives_no_empty_credit_note() -> Result<()> {
    let table = new_table("tumbling=10 adjust=forever").await;
    let close = table.advance(10).await?;
    let late = post(&table, "t\n1\n").await;
    let between = |after: u64, through: u64| AdjustmentQuery::new().after(after).through(through).net(true);
    assert_eq!(table.adjustments(between(close, late)).await?.collect().await?.len(), 1);
    assert!(table.adjustments(between(late, late)).await?.collect().await?.is_empty());
    assert_eq!(code(table.adjustments(between(late, close)).await), "usage");
    Ok(())
}

#[tokio::test]
async fn filling_under_a_schedule_goes_through_the_latest_event_of_any_key() -> Result<()> {
    let table = new_table("tumbling=100 key=k").await;
    table.update_schedule(&Schedule::bytes("k,from,every\na,0,10\n")).await?;
    post(&table, "k,t\na,1\nb,25\n").await;
    let filled =
        ["\"a\" [0, 10) open: 1", "\"a\" [10, 20) open: 0", "\"a\" [20, 30) open: 0", "\"b\" [0, 100) open: 1"];
    assert_eq!(rows(&table, Query::new().fill(true)).await?, filled);
    assert_eq!(rows(&table, Query::new().fill(true).key("a")).await?, filled[..3]);
    Ok(())
}

#[tokio::test]
async fn creating_a_table_again_finishes_its_schedule_and_never_changes_it() -> Result<()> {
    let with_schedule = |text: &str| {
        let mut job = job("tumbling=100 key=k");
        job.schedule = Some(Schedule::bytes(text));
        job
    };
    let first = with_schedule("k,from,every\na,0,10\n");
    for first_failure in 0..12 {
        let (store, mut steps) = (open("memory:").await, 0..);
        let _ = Table::create(&faulty(&store, move || steps.next() >= Some(first_failure)), "t", &first).await;
        let table = Table::create(&store, "t", &first).await?;
        assert_eq!((table.version().await?, table.schedule().await?.len()), (2, 1));
        assert_eq!(code(Table::create(&store, "t", &with_schedule("k,from,every\na,0,20\n")).await), "exists");
        assert_eq!(table.schedule().await?[0].every, "10");
    }
    Ok(())
}
