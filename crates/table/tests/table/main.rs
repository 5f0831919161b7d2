//! Durable tables, as a library.

mod auditing;
mod children;
mod clocks;
mod copies;
mod damage;
mod decimal_marks;
mod erasures;
mod events;
mod explaining;
mod files;
mod following;
mod golden;
mod history;
mod kafka;
mod large;
mod meters;
mod mirrors;
mod moving;
mod neighbours;
mod posts;
mod pressure;
mod rebuilds;
mod records;
mod redis;
mod replays;
mod rollback;
mod rotation;
mod simulation;
mod sources;
mod spilling;
mod whole;

use retide_core::internal::Tuning;
use retide_table::internal::Json;
use retide_table::{Job, Post, Query, Reject, Result, Store, Table};

/// Here a checkpoint comes every commit or two.
async fn open(url: &str) -> Store {
    retide_store::Options::new().tuning(Tuning::TINY).open(url).await.unwrap()
}

/// From flags such as `session=10 key=k`. The time is `t`.
fn job(flags: &str) -> Job {
    let mut job = serde_json::json!({"time": "t"});
    for (flag, value) in flags.split_whitespace().map(|flag| flag.split_once('=').unwrap()) {
        job[flag] = match flag {
            "key" | "agg" | "where" => value.split(',').collect(),
            "members" | "trigger_count" => serde_json::from_str(value).unwrap(),
            _ => value.into(),
        };
    }
    serde_json::from_value(job).unwrap()
}

async fn new_table(flags: &str) -> Table {
    Table::create(&open("memory:").await, "t", &job(flags)).await.unwrap()
}

async fn post(table: &Table, body: &str) -> u64 {
    table.post(Post::new(body)).await.unwrap().version
}

async fn rows(table: &Table, query: Query) -> Result<Vec<String>> {
    Ok(table.rows(query).await?.collect().await?.iter().map(ToString::to_string).collect())
}

async fn rejects(table: &Table) -> Vec<Reject> {
    let (mut pages, mut all) = (table.rejects(0).await.unwrap(), Vec::new());
    while let Some(page) = pages.next_page().await.unwrap() {
        all.extend(page);
    }
    all
}

/// All that can be read of a table.
async fn everything(table: &Table) -> Vec<String> {
    let (json, status) = (Json::new(table), table.status().await.unwrap());
    let (mut changes, mut lines) =
        (table.changes(status.trimmed_through).await.unwrap(), rows(table, Query::new()).await.unwrap());
    while let Some(outcome) = changes.next().await.unwrap() {
        lines.push(json.outcome(&outcome));
    }
    assert_eq!(table.verify().await.unwrap().fault, None);
    lines.extend([json.rejects(&rejects(table).await), format!("{} {:?}", status.committed_at, status.summary)]);
    lines
}

#[track_caller]
fn code<T>(result: Result<T>) -> &'static str {
    result.err().unwrap().code()
}
