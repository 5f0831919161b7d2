//! Sinks: copies of a table's rows in other systems, kept up to date from the changelog.
//!
//! A sink stores the table version that its rows belong to, and changes the rows and that version in one atomic step.
//! That is all that exactly-once delivery needs. After a crash, [`sync`] asks the sink for its version and sends the
//! changelog from there. It keeps the version's digest too. If that part of the changelog has been trimmed, or the
//! store was rolled back past that version, the sink is *refilled* from the current rows.
//!
//! Several processes may sync into the same sink. Each write names the version that it expects to find, and fails with
//! the code `conflict` if another process has written since. [`sync`] then starts again from the sink's new version.
//!
//! To add a sink, write a module beside `sql` and `kafka` that implements [`Sink`], and give [`Table`] a method that
//! opens it. Reading the changelog, batching and retrying are done here, for every sink.

#[cfg(feature = "kafka")]
mod kafka;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
mod sql;

#[cfg(feature = "kafka")]
pub use kafka::Publisher;
use retide_core::Delta;
#[cfg(any(feature = "sqlite", feature = "postgres"))]
pub use sql::Mirror;

use crate::log::Bookmark;
use crate::{Adjustment, Changes, Result, Table};

/// A batch takes whole versions until it has this many deltas.
const BATCH_DELTAS: usize = 10_000;

/// What of a table a sink holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Content {
    Rows,
    /// Each adjustment is a row that is inserted once, and whose first value is its version.
    Adjustments,
}

/// The deltas of one version. There is at most one for each row.
pub(crate) struct Step {
    #[cfg_attr(not(feature = "kafka"), expect(dead_code, reason = "only messages say which version they are from"))]
    pub version: u64,
    pub deltas: Vec<Delta>,
}

/// A copy of a table's rows that knows which version it holds.
pub(crate) trait Sink: Sync {
    fn content(&self) -> Content;

    /// The version whose rows the sink holds. A sink that does not exist yet is created empty, at version 0.
    ///
    /// It is `None` if the contents belong to no version of this table, as after a refill that was cut off.
    fn version(&self) -> impl Future<Output = Result<Option<Bookmark>>> + Send;

    /// Applies `steps` in order and moves the sink from version `from` to version `to`, all or nothing.
    ///
    /// There may be no steps at all. It fails with the code `conflict` if the sink is no longer at `from`.
    fn apply(&self, from: Bookmark, to: Bookmark, steps: Vec<Step>) -> impl Future<Output = Result<()>> + Send;

    /// Replaces the contents with the current rows of `table`, and moves the sink to the version of those rows.
    ///
    /// It need not be atomic, provided that [`Sink::version`] gives `None` for as long as it is incomplete.
    /// `from` is what [`Sink::version`] last gave. It fails with the code `conflict` if that is no longer true.
    fn refill(&self, from: Option<Bookmark>, table: &Table) -> impl Future<Output = Result<()>> + Send;
}

/// Brings `sink` up to date with `table`, and gives the version that it has reached.
pub(crate) async fn sync(table: &Table, sink: &impl Sink) -> Result<u64> {
    loop {
        match catch_up(table, sink).await {
            Err(error) if error.code() == "conflict" => {
                tracing::debug!(table = table.name(), %error, "starting the sync again from the sink's new version");
            }
            result => return result,
        }
    }
}

async fn catch_up(table: &Table, sink: &impl Sink) -> Result<u64> {
    loop {
        // The sink may hold the new table by now, and must not be emptied for the old one.
        table.check_not_rebuilt().await?;
        let held = sink.version().await?;
        let last_version = table.version().await?;
        if let Some(held) = held {
            match table.changes_after(held).await {
                Ok(changes) if sink.content() == Content::Adjustments => {
                    return send_adjustments(table, changes, sink, held).await;
                }
                Ok(changes) => return send_changes(changes, sink, held, last_version).await,
                Err(error) if matches!(error.code(), "trimmed" | "rolled-back" | "not-found") => {}
                Err(error) => return Err(error),
            }
        }
        tracing::info!(table = table.name(), "refilling a sink, which the changelog cannot bring up to date");
        sink.refill(held, table).await?;
    }
}

/// The inserts that put some adjustments into a sink.
fn inserts(table: &Table, adjustments: &[Adjustment]) -> Vec<Delta> {
    adjustments.iter().map(|adjustment| Delta { before: None, after: Some(table.adjustment_row(adjustment)) }).collect()
}

/// Sends the adjustments after `held` in batches of whole versions. Gives the version reached.
async fn send_adjustments(table: &Table, mut changes: Changes, sink: &impl Sink, mut held: Bookmark) -> Result<u64> {
    let mut batch = Batch::default();
    while !changes.is_caught_up() {
        let deltas = inserts(table, &changes.wait_for_adjustments().await?);
        batch.push(changes.bookmark().version, deltas);
        if batch.deltas >= BATCH_DELTAS || changes.is_caught_up() {
            sink.apply(held, changes.bookmark(), batch.take()).await?;
            held = changes.bookmark();
        }
    }
    Ok(held.version)
}

/// Sends the changes after `held` in batches, at least as far as `last_version`. Gives the version reached.
async fn send_changes(mut changes: Changes, sink: &impl Sink, mut held: Bookmark, last_version: u64) -> Result<u64> {
    // A sink that an older release wrote has no digest, and gets one even if there is nothing to send.
    if held.digest.is_none() && changes.bookmark().digest.is_some() {
        sink.apply(held, changes.bookmark(), Vec::new()).await?;
        held = changes.bookmark();
    }
    let mut batch = Batch::default();
    let mut batched = held;
    while let Some(outcome) = changes.next().await? {
        // A large version goes alone, so that its deltas need not be merged with any others.
        if outcome.deltas.len() >= BATCH_DELTAS && batched != held {
            sink.apply(held, batched, batch.take()).await?;
            held = batched;
        }
        batched = changes.bookmark();
        batch.push(outcome.version, outcome.deltas);
        if batch.deltas >= BATCH_DELTAS || outcome.version >= last_version {
            sink.apply(held, batched, batch.take()).await?;
            held = batched;
        }
    }
    Ok(held.version)
}

/// The versions that have been read and not yet applied, without those that changed nothing.
#[derive(Default)]
struct Batch {
    steps: Vec<Step>,
    deltas: usize,
}

impl Batch {
    fn push(&mut self, version: u64, deltas: Vec<Delta>) {
        if !deltas.is_empty() {
            self.deltas += deltas.len();
            self.steps.push(Step { version, deltas });
        }
    }

    fn take(&mut self) -> Vec<Step> {
        std::mem::take(self).steps
    }
}
