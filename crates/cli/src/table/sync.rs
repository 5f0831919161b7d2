//! `retide table sync`.

use std::time::Duration;

use retide_table::{Mirror, Table};

use super::Name;
use crate::Ending;
use crate::console::say;
use crate::store::{Failure, Outage, Place};

const RETRY: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub table: Name,
    /// A SQLite file, or postgres://.
    #[arg(long, value_name = "URL")]
    to: String,
    /// The SQL table, which is created if it is missing.
    #[arg(long, value_name = "TABLE", required_unless_present = "adjustments_into")]
    into: Option<String>,
    /// A SQL table for the adjustments, which gets a row for each.
    #[arg(long, value_name = "TABLE")]
    adjustments_into: Option<String>,
    /// Keep it equal as the rows change.
    #[arg(long, short)]
    follow: bool,
    /// Leave out rows that the SQL table cannot hold, and list them in retide_sync_skipped.
    #[arg(long)]
    skip_bad_rows: bool,
}

fn warn_of_skipped(into: &str, count: u64) {
    say(&format!("warning: {into} lacks rows that it cannot hold: {count}; retide_sync_skipped lists them"));
}

async fn follow(table: &Table, mirror: &Mirror, into: &str) -> Result<Ending, Failure> {
    let mut outage = Outage::default();
    let mut reported = 0;
    loop {
        let step = async {
            let version = mirror.sync().await?;
            let skipped = mirror.skipped_rows().await?;
            if skipped > reported {
                warn_of_skipped(into, skipped);
            }
            reported = skipped;
            match async { table.changes(version).await?.wait().await }.await {
                // The store was rolled back, so the next sync refills the mirror.
                Err(error) if matches!(error.code(), "rolled-back" | "beyond-end" | "not-found") => Ok(()),
                waited => waited.map(drop),
            }
        };
        if outage.bear(step.await)?.is_none() {
            tokio::time::sleep(RETRY).await;
        }
    }
}

pub async fn execute(place: &Place, args: Args) -> Result<Ending, Failure> {
    loop {
        let table = args.table.open(place).await?;
        match sync(&table, &args).await {
            // The new table refills the mirror.
            Err(Failure(error)) if matches!(error.code(), "rebuilt" | "dropped") && table.find_successor().await? => {}
            result => return result,
        }
    }
}

async fn sync(table: &Table, args: &Args) -> Result<Ending, Failure> {
    let mut mirrors = Vec::new();
    if let Some(into) = &args.into {
        mirrors.push((into, table.mirror(&args.to, into).await?.skip_bad_rows(args.skip_bad_rows)));
    }
    if let Some(into) = &args.adjustments_into {
        mirrors.push((into, table.mirror_adjustments(&args.to, into).await?.skip_bad_rows(args.skip_bad_rows)));
    }
    match &mirrors[..] {
        [(into, mirror)] if args.follow => return follow(table, mirror, into).await,
        [(into, rows), (adjustments_into, adjustments)] if args.follow => {
            // Each goes on until it fails.
            return tokio::select! {
                ending = follow(table, rows, into) => ending,
                ending = follow(table, adjustments, adjustments_into) => ending,
            };
        }
        _ => {}
    }
    let mut ending = Ending::Clean;
    for (into, mirror) in &mirrors {
        say(&format!("{into} is at version {}", mirror.sync().await?));
        let skipped = mirror.skipped_rows().await?;
        if skipped > 0 {
            warn_of_skipped(into, skipped);
            ending = Ending::Refusals;
        }
    }
    Ok(ending)
}
