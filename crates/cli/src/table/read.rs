//! `retide table rows`, `changes` and `rejects`.

use std::path::PathBuf;

use retide_core::Key;
use retide_formats::Error;
use retide_formats::internal::{OutputBatch, wall_time};
use retide_pipeline::internal::open_rows;
use retide_pipeline::{Emit, OutputFormat};
use retide_table::internal::Json;
use retide_table::{Query, Table};

use super::Name;
use crate::store::{Failure, Outage, print};
use crate::{Ending, console};

#[derive(clap::Args)]
pub struct Rows {
    #[command(flatten)]
    pub table: Name,
    /// Only this key, or the keys that start with these parts. Give the flag once for each part.
    #[arg(long, value_name = "K", allow_hyphen_values = true)]
    key: Vec<String>,
    /// Only rows that end after this time.
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// Only rows that start before this time.
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// What was known at this version, or at this time by the wall clock.
    #[arg(long, value_name = "VERSION|TIME")]
    as_of: Option<String>,
    /// Give final rows as their events give them now, with all their adjustments.
    #[arg(long)]
    restated: bool,
    /// Add a row for each empty window of a key: from its first row through the latest event of any key, or between
    /// --from and --to.
    #[arg(long)]
    fill: bool,
    /// Append each key's totals so far, which start again at the boundaries of tumbling windows of this size.
    #[arg(long, value_name = "SIZE")]
    running: Option<String>,
    /// Write to this file, which appears whole or not at all.
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// The default goes by the file's extension, else is a table on a terminal and NDJSON in a pipe.
    #[arg(long, value_name = "FORMAT")]
    output_format: Option<OutputFormat>,
}

#[derive(clap::Args)]
pub struct Changes {
    #[command(flatten)]
    pub table: Name,
    /// Start after this version.
    #[arg(long, value_name = "VERSION", default_value_t = 0, conflicts_with = "since")]
    after: u64,
    /// Start with what was committed at this time, by the wall clock.
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Wait for more.
    #[arg(long, short)]
    follow: bool,
    /// With final, it prints each row once, when it is final.
    #[arg(long, value_name = "WHAT", default_value = "changes")]
    emit: Emit,
}

/// Where the key has several parts, one flag may also give several, with commas between.
pub fn key(table: &Table, parts: &[String]) -> Key {
    match parts {
        [joined] if table.job().key.len() > 1 => Key::tuple(joined.split(',')),
        parts => Key::tuple(parts),
    }
}

pub async fn rows(table: Table, args: Rows) -> Result<Ending, Failure> {
    let time = |flag, text: Option<String>| text.map(|text| table.parse_time(flag, &text)).transpose();
    let mut query = Query::new().restated(args.restated).fill(args.fill);
    if let Some(size) = args.running {
        query = query.running(size);
    }
    if let Some(from) = time("--from", args.from)? {
        query = query.from(from);
    }
    if let Some(to) = time("--to", args.to)? {
        query = query.to(to);
    }
    if !args.key.is_empty() {
        query = query.key(key(&table, &args.key));
    }
    if let Some(as_of) = &args.as_of {
        query = query.as_of(table.version_named("--as-of", as_of).await?);
    }
    let schema = table.schema_of(&query)?;
    let mut rows = table.rows(query).await?;
    let (encoder, mut writer) = open_rows(schema, args.output.filter(|path| path != "-"), args.output_format, false)?;
    while let Some(mut batch) = rows.next_page().await?.map(OutputBatch::of) {
        encoder.encode(&mut batch);
        writer.write(&batch)?;
    }
    writer.finish()?;
    Ok(Ending::Clean)
}

pub async fn changes(table: Table, args: Changes) -> Result<Ending, Failure> {
    let after = match args.since {
        Some(since) => table.version_at(wall_time("--since", &since)? - 1).await?,
        None => args.after,
    };
    let mut changes = table.changes(after).await?;
    let json = Json::new(&table);
    let mut outage = Outage::default();
    loop {
        let next = if args.follow { outage.tolerate(changes.wait().await)? } else { changes.next().await? };
        let outcome = match next {
            Some(outcome) => outcome,
            None if args.follow => continue,
            None => return Ok(Ending::Clean),
        };
        match args.emit {
            Emit::Final => console::write(&[&json.final_rows(&outcome)])?,
            Emit::Triggered => {
                print(json.outcome(&outcome.triggered()))?;
            }
            _ => {
                print(json.outcome(&outcome))?;
            }
        }
    }
}

/// Gives `write` the lines of the rejects after a version.
pub async fn each_reject(
    table: &Table,
    after: u64,
    mut write: impl FnMut(&[u8]) -> Result<(), Error>,
) -> Result<(), Failure> {
    let (mut rejects, json) = (table.rejects(after).await?, Json::new(table));
    while let Some(page) = rejects.next_page().await? {
        write(page.iter().map(|reject| json.reject(reject) + "\n").collect::<String>().as_bytes())?;
    }
    Ok(())
}

pub async fn rejects(table: Table, after: u64) -> Result<Ending, Failure> {
    each_reject(&table, after, |lines| console::write(&[lines])).await.map(|()| Ending::Clean)
}
