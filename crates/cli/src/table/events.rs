//! `retide table events` and `retract`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use indicatif::ProgressBar;
use retide_core::Key;
use retide_table::internal::{Json, json};
use retide_table::{Selection, Table};

use super::redefine::show_other_versions;
use super::{Name, done};
use crate::store::{Failure, print_json};
use crate::{Ending, console};

/// How often the count of records is drawn again. A command that is quicker draws nothing.
const PROGRESS_PAUSE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
struct Selectors {
    /// Only this key, or the keys that start with these parts. Give the flag once for each part.
    #[arg(long, value_name = "K", allow_hyphen_values = true)]
    key: Vec<String>,
    /// Only events at this time or later.
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    from: Option<String>,
    /// Only events before this time.
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    to: Option<String>,
    /// Only events whose records make this SQL expression true.
    #[arg(long, value_name = "EXPR", allow_hyphen_values = true)]
    filter: Option<String>,
    /// Only the event with this id. For an id of several fields, give the flag once for each.
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    id: Vec<String>,
}

#[derive(clap::Args)]
pub struct Events {
    #[command(flatten)]
    pub table: Name,
    #[command(flatten)]
    selectors: Selectors,
    /// List every record that named the id, refused ones too, and what became of each.
    #[arg(long, requires = "id", conflicts_with_all = ["key", "from", "to", "filter"])]
    history: bool,
}

#[derive(clap::Args)]
pub struct Retract {
    #[command(flatten)]
    pub table: Name,
    #[command(flatten)]
    selectors: Selectors,
    /// Print how many events match, and how the rows would change. Change nothing.
    #[arg(long)]
    dry_run: bool,
}

impl Selectors {
    /// Where the id has several fields, one flag may also give them all: with commas between, or as a JSON list.
    fn id(&self, table: &Table) -> Key {
        let has_several_fields = table.job().id.as_ref().is_some_and(|fields| fields.contains(','));
        match &self.id[..] {
            [joined] if has_several_fields && !joined.starts_with('[') => Key::tuple(joined.split(',')),
            parts => Key::tuple(parts),
        }
    }

    fn selection(&self, table: &Table) -> Result<Selection, Failure> {
        let mut selection = Selection::new();
        if !self.key.is_empty() {
            selection = selection.key(super::read::key(table, &self.key));
        }
        if let Some(from) = &self.from {
            selection = selection.from(table.parse_time("--from", from)?);
        }
        if let Some(to) = &self.to {
            selection = selection.to(table.parse_time("--to", to)?);
        }
        if let Some(filter) = &self.filter {
            selection = selection.filter(filter);
        }
        if !self.id.is_empty() {
            selection = selection.id(self.id(table));
        }
        Ok(selection)
    }
}

fn print_lines(values: impl Iterator<Item = impl serde::Serialize>) -> Result<(), Failure> {
    Ok(console::write(&[&json::lines(values)])?)
}

pub async fn events(table: Table, args: Events) -> Result<Ending, Failure> {
    if args.history {
        let mut history = table.id_history(args.selectors.id(&table), 0).await?;
        while let Some(page) = history.next_page().await? {
            print_lines(page.into_iter().map(Json::id_record_value))?;
        }
        return Ok(Ending::Clean);
    }
    let json = Json::new(&table);
    let mut events = table.events(args.selectors.selection(&table)?).await?;
    while let Some(page) = events.next_page().await? {
        print_lines(json.event_values(page))?;
    }
    events.warning().map_or(Ok(Ending::Clean), |warning| done(format!("warning: {warning}")))
}

/// Waits for some work, and meanwhile shows on a terminal how many records it has examined.
async fn with_progress<T>(examined: &AtomicU64, work: impl Future<Output = T>) -> T {
    let spinner = ProgressBar::new_spinner();
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(PROGRESS_PAUSE, &mut work).await {
            Ok(result) => {
                spinner.finish_and_clear();
                return result;
            }
            Err(_elapsed) => {
                spinner.set_message(format!("{} records examined", examined.load(Ordering::Relaxed)));
                spinner.tick();
            }
        }
    }
}

pub async fn retract(table: Table, args: Retract) -> Result<Ending, Failure> {
    let examined = Arc::default();
    let selection = args.selectors.selection(&table)?.counting_in(Arc::clone(&examined));
    if args.dry_run {
        let preview = with_progress(&examined, table.preview_retraction(selection)).await?;
        print_json(&Json::new(&table).retraction_preview_value(&preview))?;
        let mut line =
            format!("dry run: events to retract {}, changes to rows {}", preview.events, preview.deltas.len());
        if table.job().adjust.is_some() {
            line += &format!(", adjustments {}", preview.adjustments.len());
        }
        return done(line);
    }
    let retracted = with_progress(&examined, table.retract(selection)).await?;
    if retracted.events == 0 {
        return done("warning: no event matches, so nothing was retracted".into());
    }
    console::say(&format!("version {}: events retracted {}", retracted.version, retracted.events));
    show_other_versions(&table, retracted.version).await?;
    Ok(Ending::Clean)
}
