//! Writes a table whose commits come with their records parsed and judged: the copy that an [erasure](crate::erase)
//! makes. Nobody else knows of that table yet.

use retide_core::Delta;

use super::{Applied, COMMIT_WORK, Request, State, Writer};
use crate::commit::{Commit, CommitHeader, DeltaWriter};
use crate::format::v2::snapshots::SnapshotCopy;
use crate::log::WaitingEntries;
use crate::snapshot::Snapshot;
use crate::{Error, Result, Table, busy, format, random};

pub(crate) struct Copier {
    pub table: Table,
    writer: Writer,
    state: State,
    waiting: WaitingEntries,
}

/// What the engine has made of a commit.
#[derive(PartialEq, Eq)]
pub(crate) struct Results {
    pub deltas: Vec<Delta>,
    pub adjustments: Vec<Delta>,
}

impl Copier {
    fn new(table: Table, state: State) -> Self {
        Self { table, writer: Writer::default(), state, waiting: WaitingEntries::default() }
    }

    /// For a table that has only its first commit.
    pub async fn from_start(table: Table) -> Result<Self> {
        let state = State::recover(&table).await?;
        Ok(Self::new(table, state))
    }

    /// For a table whose log starts too late to be replayed. Its next commit is that of `snapshot`, whose runs it has.
    /// It must also have the blocks of the checkpoints through that version, but for their live rows.
    pub async fn from_snapshot(table: Table, mut commit: Commit, snapshot: Snapshot) -> Result<Self> {
        let mut state = State::at_snapshot(&table, &snapshot)?;
        let header = &mut commit.header;
        header.live_rows = 0;
        state.engine.each_live_row(|_| header.live_rows += 1);
        header.live_events = state.engine.live_events();
        let (version, id) = (header.version, random());
        commit.snapshot = Some(id);
        commit.is_checkpoint = true;
        let entry = format::seal_entry(&mut commit, None, table.0.compiled.tuning.max_entry_bytes);
        state.put_snapshot(&table, &commit.header, id, version).await?;
        table.append(entry).await?;
        state.header = commit.header;
        state.put_live_rows(&table).await?;

        let stored = match state.base() {
            Some(id) => table.snapshot(id, SnapshotCopy::Main).await?,
            None => None,
        };
        let lost = || Error::new("unavailable", format!("the store has lost a snapshot of table {:?}", table.name()));
        table.put_snapshot(&stored.ok_or_else(lost)?, SnapshotCopy::Spare).await?;
        Ok(Self::new(table, state))
    }

    /// The header of its last commit, which may still be waiting to be appended.
    pub fn header(&self) -> &CommitHeader {
        &self.state.header
    }

    /// Runs the next commit through the engine, and appends it with what that gives. `record_work` is the part of its
    /// work that its records make.
    pub async fn add(&mut self, mut commit: Commit, record_work: u64, needs_snapshot: bool) -> Result<Results> {
        let Self { table, writer, state, waiting } = self;
        state.keep_to_budget(table).await?;
        let mode = state.delta_mode(table, record_work);
        let deltas = state.replay(table, &commit, mode).await?;
        let results = Results { deltas, adjustments: state.engine.take_adjustments() };

        let CommitHeader { live_rows, final_rows, longest_final_row, work, digest, .. } = state.header;
        let work = work + record_work + COMMIT_WORK;
        commit.header = CommitHeader { live_rows, final_rows, longest_final_row, work, ..commit.header };
        commit.previous = digest;
        let applied = busy(record_work > 1000, || {
            let mut deltas = DeltaWriter::default();
            for Delta { before, after } in &results.deltas {
                deltas.add(before.as_ref(), after.as_ref(), &mut commit.header);
            }
            let request = Request { has_backlog: true, needs_snapshot, ..Request::default() };
            let final_rows = state.complete(table, &request, &mut commit, deltas, &results.adjustments);
            let entry = format::seal_entry(&mut commit, None, table.0.compiled.tuning.max_entry_bytes);
            Applied { commit, final_rows, entry }
        });
        writer.append_in_series(table, state, applied, waiting, true).await?;
        Ok(results)
    }

    /// Appends the commits that are waiting, and waits for the work in the background that deletes.
    pub async fn flush(&mut self) -> Result<()> {
        self.waiting.append_to(&self.table).await?;
        self.state.finish_cleanup(&self.table).await;
        Ok(())
    }
}
