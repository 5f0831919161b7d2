//! `retide table erase`.

use retide_core::Key;
use retide_table::{Erase, Erased, Table};

use super::Name;
use crate::Ending;
use crate::console::say;
use crate::progress::Display;
use crate::store::{Failure, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub table: Name,
    /// The key, or the first parts of some keys. Give the flag once for each part.
    #[arg(long, value_name = "K", required = true, allow_hyphen_values = true)]
    key: Vec<String>,
    /// Print what each table has of the key. Change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Also erase its records from children that have another key, which changes their rows, final ones too.
    #[arg(long)]
    force: bool,
}

fn describe(erased: &Erased, is_dry_run: bool) -> String {
    let Erased { table, version, records, rows, adjustments, rejects, shares_rows, .. } = erased;
    let counts = format!("records {records}, rows {rows}, adjustments {adjustments}, rejects {rejects}");
    match (version, shares_rows) {
        (Some(version), false) => format!("{table}: erased {counts}; version {version}"),
        (Some(version), true) => format!("{table}: erased {counts}, and computed its rows again; version {version}"),
        (None, _) if !is_dry_run => format!("{table}: nothing to erase"),
        (None, false) => format!("{table}: would erase {counts}"),
        (None, true) => format!("{table}: would erase {counts}, and compute its rows again, which needs --force"),
    }
}

pub async fn execute(table: Table, args: Args) -> Result<Ending, Failure> {
    let mut display = Display::new(true);
    // Other commands split a lone flag at commas. Here that would leave a customer such as "Acme, Inc" unerased.
    let key = Key::tuple(&args.key);
    let erase = Erase::key(key).force(args.force).on_notice(|notice| display.show(notice));
    let result = if args.dry_run { table.preview_erasure(erase).await } else { table.erase(erase).await };
    display.finish();
    let erasure = result?;
    for erased in &erasure.tables {
        print(describe(erased, args.dry_run))?;
    }
    if erasure.tables.iter().all(|erased| erased.records + erased.rows + erased.rejects == 0) {
        let remedy = "unless it has been erased already, check its spelling, and give --key once for each part";
        say(&format!("warning: no record, row or reject has this key; {remedy}"));
    }
    for table in &erasure.unreached_tables {
        say(&format!("warning: the key may still be in {table}"));
    }
    say("an erasure does not reach:");
    for place in &erasure.unreached_places {
        say(&format!("- {place}"));
    }
    Ok(Ending::clean_if(erasure.unreached_tables.is_empty()))
}
