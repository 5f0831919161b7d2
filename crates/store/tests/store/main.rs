//! The stores, on real servers.

mod archive;
mod certificates;
mod coalesced;
mod conformance;
mod connections;
mod eviction;
mod golden;
mod npm;
mod outages;
mod processes;
mod traps;

use std::time::Duration;

use retide_store::log::Entry;
use retide_store::{Result, Store};

/// Longer than any test takes.
const LONG: Duration = Duration::from_secs(3600);

async fn open(url: &str) -> Store {
    Store::open(url).await.unwrap()
}

#[track_caller]
fn code<T: std::fmt::Debug>(result: Result<T>) -> &'static str {
    result.unwrap_err().code()
}

fn numbers(range: std::ops::RangeInclusive<u64>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

/// For topics whose entries are their own seqs, as text.
#[track_caller]
fn assert_numbered(entries: &[Entry], range: std::ops::RangeInclusive<u64>) {
    let found: Vec<_> =
        entries.iter().map(|entry| (entry.seq, String::from_utf8_lossy(&entry.payload).into())).collect();
    assert_eq!(found, range.clone().zip(numbers(range)).collect::<Vec<_>>());
}

/// The limit only keeps a failing test from hanging.
async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(90), future).await.expect("it never happened")
}
