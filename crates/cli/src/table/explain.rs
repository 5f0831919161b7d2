//! `retide table explain`.

use retide_core::Row;
use retide_formats::internal::align;
use retide_table::internal::Json;
use retide_table::{Explain, Explanation, Step, Table};

use super::Name;
use crate::Ending;
use crate::console::say;
use crate::store::{Failure, print};

const ABRIDGED: &str = "only the first 10,000 members and the last 10,000 changes are listed; --all lists the rest";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub table: Name,
    /// The row's key. Give the flag once for each of its parts.
    #[arg(long, value_name = "K", allow_hyphen_values = true)]
    key: Vec<String>,
    /// A time inside the row.
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, required_unless_present = "start")]
    at: Option<String>,
    /// The start of the row, which names one row even among sliding windows.
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, conflicts_with = "at")]
    start: Option<String>,
    /// List every member and change, and not only 10,000 of each.
    #[arg(long)]
    all: bool,
    /// Print JSON.
    #[arg(long)]
    json: bool,
}

fn story(table: &Table, Explanation { rows, members, steps, is_abridged, .. }: &Explanation) -> String {
    let (times, aggregates) = (&table.schema().time_formatter, &table.schema().aggregates);
    let format = |row: &Row| {
        let values = aggregates.iter().zip(row.values()).map(|(agg, value)| format!("{}={value}", agg.column_name()));
        format!("[{}, {}) {}", times.format(row.start), times.format(row.end), values.collect::<Vec<_>>().join(" "))
    };
    let section = |title: &str, lines: Vec<Vec<String>>| {
        let text = align(&lines, &mut Vec::new(), |_| false);
        format!(
            "{title}{}\n{}",
            if lines.is_empty() { " none" } else { "" },
            text.lines().map(|line| format!("  {line}\n")).collect::<String>()
        )
    };
    let member = |member: &retide_table::Member| {
        let fields = member.fields.iter().map(|(name, value)| format!("{name}={value}"));
        let id = Some(member.id.clone()).filter(|id| !id.is_empty());
        [format!("v{}", member.version), times.format(member.time)].into_iter().chain(id).chain(fields).collect()
    };
    let step = |step: &Step| {
        let cause =
            [Some(step.cause.to_owned()), step.id.clone(), step.time.map(|time| format!("at {}", times.format(time)))];
        let head = format!("{} by {}", step.effect, cause.into_iter().flatten().collect::<Vec<_>>().join(" "));
        let befores = step.deltas.iter().filter(|_| step.effect != "closed").filter_map(|delta| delta.before.as_ref());
        let afters = step.deltas.iter().filter_map(|delta| delta.after.as_ref());
        let images =
            befores.map(|row| format!("- {}", format(row))).chain(afters.map(|row| format!("+ {}", format(row))));
        [vec![format!("v{}", step.version), head]]
            .into_iter()
            .chain(images.map(|image| vec![String::new(), image]))
            .collect::<Vec<_>>()
    };
    let sections = [
        section("rows:", rows.iter().map(|row| vec![format(row), row.phase.to_string()]).collect()),
        section("members:", members.iter().map(member).collect()),
        section("changes:", steps.iter().flat_map(step).collect()),
    ];
    sections.concat() + if *is_abridged { ABRIDGED } else { "" }
}

pub async fn execute(table: Table, args: Args) -> Result<Ending, Failure> {
    if args.key.is_empty() && !table.job().key.is_empty() {
        return Err(retide_formats::Error::new(
            "usage",
            format!("give the row's {} with --key", table.job().key.join(" and ")),
        )
        .into());
    }
    let key = super::read::key(&table, &args.key);
    let subject = match &args.start {
        Some(start) => Explain::starting(key, table.parse_time("--start", start)?),
        None => Explain::at(key, table.parse_time("--at", &args.at.unwrap_or_default())?),
    };
    let explanation = table.explain_rows(if args.all { subject.in_full() } else { subject }).await?;
    if args.json && explanation.is_abridged {
        say(&format!("warning: {ABRIDGED}"));
    }
    print(if args.json {
        Json::new(&table).explanation(&explanation)
    } else {
        story(&table, &explanation).trim_end().into()
    })
}
