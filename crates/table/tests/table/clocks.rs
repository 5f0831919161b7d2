//! Tables go by the store's clock, and get over a commit that was dated in the future.

use std::time::Duration;

use retide_store::{Clock, Options};
use retide_table::{Post, Result, Table};

use crate::{job, post};

const DAY: Duration = Duration::from_secs(86_400);
/// 2020-01-01, in milliseconds. The clock of the host that runs the tests is years ahead of it.
const START: i64 = 1_577_836_800_000;

async fn table_with_clock() -> Result<(Table, Clock)> {
    let clock = Clock::manual(START);
    let store = Options::new().clock(clock.clone()).open("memory:").await?;
    Ok((Table::create(&store, "t", &job("tumbling=1m max_delay=1s quiet_after=10s")).await?, clock))
}

async fn refuses_next_month(table: &Table) -> Result<bool> {
    Ok(table.post(Post::new("t\n2020-02-01T00:00:00Z\n")).await?.summary.future == 1)
}

#[tokio::test]
async fn a_host_whose_clock_is_fast_goes_by_the_stores() -> Result<()> {
    let (table, _) = table_with_clock().await?;
    assert!(refuses_next_month(&table).await?);
    assert_eq!(table.status().await?.committed_at, START * 1000);
    Ok(())
}

#[tokio::test]
async fn a_commit_from_next_year_has_no_lasting_effect() -> Result<()> {
    let (table, clock) = table_with_clock().await?;
    clock.advance(DAY * 365);
    let misdated = post(&table, "t\n2020-01-01T00:00:00Z\n").await;
    clock.set(START + 1000);
    assert_eq!(table.version_at(clock.now() * 1000).await?, misdated);

    table.advance_if_quiet().await?;
    assert_eq!(table.status().await?.final_rows, 0);
    clock.advance(Duration::from_secs(120));
    table.advance_if_quiet().await?;
    assert_eq!(table.status().await?.final_rows, 1);

    assert!(refuses_next_month(&table).await?);
    assert_eq!(table.version_at(clock.now() * 1000).await?, table.version().await?);
    Ok(())
}

#[tokio::test]
async fn a_clock_that_starts_in_1970_does_not_close_rows() -> Result<()> {
    let (table, clock) = table_with_clock().await?;
    post(&table, "t\n2020-01-01T00:00:00Z\n").await;
    clock.set(0);
    post(&table, "t\n2020-01-01T00:00:01Z\n").await;
    clock.set(START + 11_000);
    table.advance_if_quiet().await?;
    let status = table.status().await?;
    assert_eq!((status.summary.applied, status.final_rows), (2, 0));
    Ok(())
}
