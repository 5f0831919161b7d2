//! `retide table advance`.

use std::io::{IsTerminal, stderr, stdin};

use retide_core::Time;
use retide_formats::Error;
use retide_table::internal::Json;
use retide_table::{AdvancePreview, Table};

use super::Name;
use super::redefine::show_other_versions;
use crate::Ending;
use crate::console::say;
use crate::store::{Failure, print};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub table: Name,
    /// The new watermark, or "end" to make every row final for good.
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: String,
    /// Print how many rows would become final, and their range. Change nothing.
    #[arg(long)]
    dry_run: bool,
    /// Move past the wall clock without a question or a warning.
    #[arg(long)]
    force: bool,
}

fn describe(table: &Table, preview: &AdvancePreview) -> String {
    let format = |time| table.schema().time_formatter.format(time);
    let range = preview.times.as_ref().map(|times| format!(", from {} to {}", format(times.start), format(times.end)));
    format!("rows that would become final {}{}", preview.rows, range.unwrap_or_default())
}

async fn confirm(table: &Table, to: Time) -> Result<(), Failure> {
    say(&format!("{}; go on? [y/N]", describe(table, &table.preview_advance(to).await?)));
    let mut answer = String::new();
    stdin().read_line(&mut answer).map_err(|error| Error::reading("stdin", error))?;
    if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        return Ok(());
    }
    Err(Error::new("usage", "the watermark was not moved; --force moves it without asking").into())
}

/// The descendants of a table whose watermarks are before `time`.
async fn children_behind(table: &Table, time: Time) -> Result<Vec<Table>, Failure> {
    let mut behind = Vec::new();
    for child in table.descendants().await? {
        if child.status().await?.watermark < Some(time) {
            behind.push(child);
        }
    }
    Ok(behind)
}

/// An advance is logged only if it moves the watermark, so no child hears of one that does not.
fn warn_of_open_child(child: &Table) {
    let cause = format!("the watermark was there already, so the child {} does not move", child.name());
    say(&format!("warning: {cause}; advance that table itself"));
}

pub async fn execute(table: Table, args: Args) -> Result<Ending, Failure> {
    let time = if args.to == "end" { Time::MAX } else { table.parse_time("--to", &args.to)? };
    if !args.force {
        if !args.dry_run {
            table.check_advance(time).await?;
        }
        if let Some(warning) = table.advance_warning(time).await? {
            say(&format!("warning: {warning}"));
            // A script that was started from a terminal, and keeps what the command says, must not wait for an answer.
            if !args.dry_run && stdin().is_terminal() && stderr().is_terminal() {
                confirm(&table, time).await?;
            }
        }
    }
    let before = table.status().await?;
    let moves = before.watermark < Some(time);
    if args.dry_run {
        let ending = print(describe(&table, &table.preview_advance(time).await?))?;
        for child in children_behind(&table, time).await? {
            if moves {
                say(&format!("in {}, {}", child.name(), describe(&child, &child.preview_advance(time).await?)));
            } else {
                warn_of_open_child(&child);
            }
        }
        return Ok(ending);
    }
    let version = table.force_advance(time).await?;
    let after = table.status().await?;
    let to = Json::new(&table).time(time).replace('"', "");
    let closed = after.final_rows - before.final_rows;
    say(&format!(
        "version {version}: the watermark is at {to}; rows made final {closed}, still live {}",
        after.live_rows
    ));
    show_other_versions(&table, version).await?;
    if !moves {
        for child in children_behind(&table, time).await? {
            warn_of_open_child(&child);
        }
    }
    Ok(Ending::Clean)
}
