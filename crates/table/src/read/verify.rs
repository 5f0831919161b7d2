//! Recomputes a table from its log, and compares.

use std::collections::BTreeSet;

use retide_core::internal::TableEngine;
use retide_core::{Outcome, Phase, Row, View};
use xxhash_rust::xxh3::xxh3_128;

use crate::checkpoint::RowBlockReader;
use crate::commit::{CommitHeader, final_rows};
use crate::format::v1::encode_row;
use crate::format::v1::keys::{self, BY_KEY, Image};
use crate::format::v2::runs::RunId;
use crate::format::v2::snapshots::SnapshotCopy;
use crate::live_rows::LiveRows;
use crate::snapshot::{MAX_STARTS, SnapshotId};
use crate::spill::{DAMAGED_RUN, as_damage};
use crate::writer::{Rewrite, State};
use crate::{Query, Result, Table};

const REPAIR: &str = "retide table verify --repair rebuilds it from the log";

/// What [`Table::verify`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Verdict {
    /// The first thing that is wrong.
    pub fault: Option<String>,
    /// The last version that was checked.
    pub version: u64,
    /// How many rows the table then had.
    pub rows: u64,
    /// How many of them were final.
    pub final_rows: u64,
}

/// The count and the digest of a set of rows. It does not depend on their order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct RowChecksum {
    count: u64,
    digest: u128,
}

impl RowChecksum {
    fn add(&mut self, row: &Row) {
        let mut bytes = Vec::new();
        encode_row(row, &mut bytes);
        self.count += 1;
        self.digest = self.digest.wrapping_add(xxh3_128(&bytes));
    }
}

/// What an engine must share with another at the same version, whether or not either has spilled.
fn fingerprint(engine: &mut TableEngine) -> impl PartialEq + use<> {
    let mut rows = RowChecksum::default();
    engine.each_live_row(|row| rows.add(&row));
    (rows, engine.live_events(), engine.watermark())
}

impl Table {
    /// Runs the log's records through a new engine, and compares that with the changelog, the adjustments, the
    /// snapshots and the rows. After a trim it starts from the oldest snapshot.
    pub async fn verify(&self) -> Result<Verdict> {
        let mut starts = 0;
        let (state, fault) = loop {
            if starts == MAX_STARTS {
                return Err(self.too_busy());
            }
            starts += 1;
            let mut state = State::earliest(self).await?;
            match self.first_fault(&mut state).await {
                // A writer has deleted the snapshot that this started from.
                Err(error) if error.code() == DAMAGED_RUN && self.is_replaced(state.base()).await? => {}
                Err(error)
                    if matches!(
                        error.code(),
                        "damaged" | DAMAGED_RUN | "damaged-segment" | "corrupt-state" | "rolled-back"
                    ) =>
                {
                    break (state, Some(error.to_string()));
                }
                fault => break (state, fault?),
            }
        };
        let (version, final_rows) = (state.header.version, state.header.final_rows);
        Ok(Verdict { fault, version, rows: final_rows + state.header.live_rows, final_rows })
    }

    async fn first_fault(&self, state: &mut State) -> Result<Option<String>> {
        let store = &self.0.block_store;
        let snapshots = self.snapshot_ids().await?;
        let mut checked_runs = BTreeSet::new();
        let checkpoints = store.versions(Image::Rows).await?;
        let last_checkpoint = checkpoints.first().copied().unwrap_or(0);
        let last = self.version().await?;
        // The rows that were final before the starting state cannot be recomputed, only counted.
        let final_at_start = state.header.final_rows;
        let mut final_at_checkpoint = final_at_start;
        let mut expected = RowChecksum::default();

        if let Some(id) = state.base()
            && let Some(fault) = self.snapshot_fault(id, state, &mut checked_runs).await?
        {
            return Ok(Some(fault));
        }
        let mut live = Vec::new();
        state.engine.each_live_row(|row| live.push(row));
        let mut view = View::from_rows(live, state.header.version, state.header.watermark)?;
        let mut final_in_view = 0;
        let mut bookings = self.bookings(state.header.version, last).await?;
        let mut commits = self.commits_after(&state.header, last);
        while let Some(commit) = commits.next().await? {
            let version = commit.header.version;
            let stored = self.outcome(&commit)?;
            let record_work = commit.header.record_work(&state.header, stored.deltas.len() as u64);
            let mode = state.delta_mode(self, record_work);
            state.keep_to_budget_in_scratch().await?;
            let deltas = state.replay(self, &commit, mode).await?;
            if Outcome::new(version, state.engine.watermark(), deltas) != stored {
                return Ok(Some(format!("version {version} has other deltas than its records give")));
            }
            let adjustments = state.engine.take_adjustments();
            let booking = commit.adjustments.as_ref().map(|stored| self.booking(version, stored)).transpose()?;
            if adjustments != booking.as_ref().map_or(&[][..], |booking| &booking.deltas) {
                return Ok(Some(format!("version {version} has other adjustments than its records give")));
            }
            if booking.is_some() && bookings.next().await? != booking {
                return Ok(Some(format!(
                    "the stored adjustments of version {version} are not those of the log; {REPAIR}"
                )));
            }
            if let Err(error) = view.apply(&stored) {
                return Ok(Some(format!("version {version}: {error}")));
            }
            for row in final_rows(&stored.deltas) {
                expected.add(row);
                final_in_view += 1;
            }
            // The engine has shown that final rows stay as they are, so the view need not hold them all.
            if final_in_view > 100_000.max(commit.header.live_rows) {
                let live = view.rows().filter(|row| row.phase != Phase::Final).cloned();
                view = View::from_rows(live, version, stored.watermark)?;
                final_in_view = 0;
            }
            let named = commit.snapshot;
            state.header = commit.header;
            if version == last_checkpoint {
                final_at_checkpoint = state.header.final_rows;
            }
            for id in snapshots.iter().filter(|id| id.version == version && (id.random.is_none() || id.random == named))
            {
                if let Some(fault) = self.snapshot_fault(*id, state, &mut checked_runs).await? {
                    return Ok(Some(fault));
                }
            }
            // A checkpoint that is no longer listed has been replaced by a newer one meanwhile.
            if checkpoints.contains(&version)
                && !self.is_checkpoint_intact(&state.header).await?
                && store.versions(Image::Rows).await?.contains(&version)
            {
                return Ok(Some(format!("the snapshot of version {version} is damaged; {REPAIR}")));
            }
        }
        state.engine.each_live_row(|row| expected.add(&row));
        let found = self.checksum_rows(last, final_at_start).await?;
        let is_indexed = self.count_rows_by_key(last_checkpoint).await? == final_at_checkpoint;
        Ok((found != expected || !is_indexed).then(|| format!("the stored rows are not those of the log; {REPAIR}")))
    }

    /// Whether the live rows of the checkpoint with this header can all be read.
    async fn is_checkpoint_intact(&self, header: &CommitHeader) -> Result<bool> {
        let stored = LiveRows::open(&self.0.block_store, header.version, Query::new()).await?;
        let Some((stored_header, mut rows)) = stored else { return Ok(false) };
        Ok(!stored_header.bookmark().contradicts(header.digest) && rows.fetch_all().await?)
    }

    /// What is wrong with a snapshot at the state's version. It reads all of each run that is not yet `checked`.
    async fn snapshot_fault(
        &self,
        id: SnapshotId,
        state: &mut State,
        checked: &mut BTreeSet<RunId>,
    ) -> Result<Option<String>> {
        let mut fault = Some(format!("the snapshot of version {} is damaged; {REPAIR}", id.version));
        // The state that verification starts from may come from the spare copy, and then the table is sound.
        let copies = if state.base() == Some(id) { &SnapshotCopy::BOTH[..] } else { &[SnapshotCopy::Main] };
        for copy in copies {
            let Some(snapshot) = self.snapshot(id, *copy).await? else { continue };
            let Ok(mut stored) = State::at_snapshot(self, &snapshot) else { continue };
            let is_of_this_log = !snapshot.header.bookmark().contradicts(state.header.digest);
            if !is_of_this_log || fingerprint(&mut stored.engine) != fingerprint(&mut state.engine) {
                continue;
            }
            fault = None;
            for run in snapshot.runs.iter().filter(|run| checked.insert(run.id)) {
                match self.0.run_store.check(run).await {
                    Err(error) if error.code() == DAMAGED_RUN => fault = fault.or(Some(error.to_string())),
                    result => result?,
                }
            }
            break;
        }
        Ok(if fault.is_some() && self.is_replaced(Some(id)).await? { None } else { fault })
    }

    /// The checksum of the rows that a read gives as of `version`, without the first `skipped`.
    async fn checksum_rows(&self, version: u64, mut skipped: u64) -> Result<RowChecksum> {
        let mut rows = self.stored_rows(Query::new().as_of(version)).await?;
        let mut checksum = RowChecksum::default();
        while let Some(page) = rows.next_page().await? {
            for row in &page {
                if skipped > 0 {
                    skipped -= 1;
                } else {
                    checksum.add(row);
                }
            }
        }
        Ok(checksum)
    }

    /// How many rows the blocks by key have, through a checkpoint.
    async fn count_rows_by_key(&self, checkpoint: u64) -> Result<u64> {
        let store = &self.0.block_store;
        let mut range = store.all(BY_KEY);
        let mut reader = RowBlockReader::default();
        let mut count = 0;
        loop {
            let page = store.next_page(&mut range, 256).await?;
            if page.is_empty() {
                return Ok(count);
            }
            for block in page.iter().filter(|(key, _)| keys::number(key, 2) <= checkpoint) {
                count += reader.read(store, block)?.len() as u64;
            }
        }
    }

    /// Writes the blocks of rows, the rejects and the snapshots again, from the log.
    pub async fn repair(&self) -> Result<()> {
        self.clear_evicted_blocks().await?;
        self.rewrite_blocks(Rewrite::Stored).await
    }

    pub(crate) async fn rewrite_blocks(&self, rewrite: Rewrite) -> Result<()> {
        State::rewrite_blocks(self, rewrite).await.map_err(as_damage)?;
        self.0.block_store.put_definition(&self.0.compiled.definition).await
    }
}
