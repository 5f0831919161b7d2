//! `retide table create --from-table`, `catch-up` and `rebuild`.

use retide_table::internal::{json, with_changed_flags};
use retide_table::{Job, Store, Table};

use super::{Name, done};
use crate::Ending;
use crate::console::say;
use crate::progress::Display;
use crate::store::{Failure, print};

#[derive(clap::Args)]
#[command(mut_arg("time", |time| time.required(false).default_value("").hide_default_value(true)))]
pub struct Rebuild {
    #[command(flatten)]
    pub table: Name,
    /// The name under which the old table stays.
    #[arg(long, value_name = "OLD", required_unless_present = "dry_run")]
    keep_as: Option<String>,
    /// Leave out the advance that made this version. May be repeated.
    #[arg(long, value_name = "VERSION")]
    skip_advance: Vec<u64>,
    /// Remove these flags from the table, as in --unset where,max-delay.
    #[arg(long, value_name = "FLAG,..", value_delimiter = ',')]
    unset: Vec<String>,
    /// Print the rows that would differ, as NDJSON, and change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Take changes to a final row's events for this long after it becomes final, and book them as adjustments.
    #[arg(long, value_name = "DURATION|forever", help_heading = "Corrections")]
    adjust: Option<String>,
    /// Each flag that is given takes the place of the table's own.
    #[command(flatten)]
    flags: Box<Job>,
}

async fn refusals(table: &Table) -> Result<u64, Failure> {
    Ok(table.status().await?.summary.refused())
}

/// Says what became of all of a table's records. The ending is clean unless it has refused more than `refused_before`.
async fn summarize(table: &Table, refused_before: u64) -> Result<Ending, Failure> {
    let status = table.status().await?;
    if let Some(warning) = status.summary.filter_warning(table.job()) {
        say(&format!("warning: {warning}"));
    }
    let refused = status.summary.refused().saturating_sub(refused_before);
    if refused > 0 {
        say(&format!("warning: records that are newly refused: {refused}; see retide table rejects"));
    }
    say(&format!("{}; version {}", status.summary, status.version));
    Ok(Ending::clean_if(refused == 0))
}

pub async fn create(store: &Store, name: &str, job: &Job) -> Result<Ending, Failure> {
    if job.from_table.is_none() {
        Table::create(store, name, job).await?;
        return Ok(Ending::Clean);
    }
    let refused_before = match Table::open(store, name).await {
        Err(error) if error.code() == "not-found" => 0,
        existing => refusals(&existing?).await?,
    };
    let mut display = Display::new(true);
    let result = Table::create_with_notices(store, name, job, &mut |notice| display.show(notice)).await;
    display.finish();
    summarize(&result?, refused_before).await
}

pub async fn catch_up(table: Table) -> Result<Ending, Failure> {
    let refused_before = refusals(&table).await?;
    let mut display = Display::new(true);
    let result = table.catch_up_with_notices(&mut |notice| display.show(notice)).await;
    display.finish();
    result?;
    summarize(&table.newest(), refused_before).await
}

/// Passes a table on, with a warning if its rows lack some of its parent's records.
pub async fn warn_of_lag(table: Table) -> Result<Table, Failure> {
    if let Some(lag) = table.lag().await?.filter(|lag| *lag > 0) {
        let name = table.name();
        say(&format!("warning: versions of its parent that {name} has not read: {lag}; see retide table catch-up"));
    }
    Ok(table)
}

/// Names the children in which a version of this table has another number, since a credit note or an undo needs that.
pub async fn show_other_versions(table: &Table, version: u64) -> Result<(), Failure> {
    for (name, own) in table.versions_in_descendants(version).await? {
        if own != version {
            say(&format!("in {name}, this is version {own}"));
        }
    }
    Ok(())
}

pub async fn rebuild(table: Table, mut args: Rebuild) -> Result<Ending, Failure> {
    args.flags.adjust = args.adjust.take();
    let job = with_changed_flags(table.job(), &args.flags, &args.unset)?;
    for warning in retide_pipeline::internal::table_warnings(&args.flags) {
        say(&format!("warning: {warning}"));
    }
    let mut display = Display::new(true);
    let rebuild = retide_table::Rebuild::new().job(job).on_notice(|notice| display.show(notice));
    let rebuild = args.skip_advance.into_iter().fold(rebuild, retide_table::Rebuild::skip_advance);
    let Some(keep_as) = args.keep_as.filter(|_| !args.dry_run) else {
        let result = table.preview_rebuild(rebuild).await;
        display.finish();
        let (mut differences, mut count) = (result?, 0_u64);
        while let Some(difference) = differences.next_value().await? {
            print(json::to_string(&difference))?;
            count += 1;
        }
        return done(format!("rows that would differ at version {}: {count}", differences.version()));
    };
    let refused_before = refusals(&table).await?;
    let result = table.rebuild(rebuild, &keep_as).await;
    display.finish();
    let ending = summarize(&result?, refused_before).await?;
    say(&format!("{} is rebuilt, and the old table is {keep_as}", table.name()));
    Ok(ending)
}
