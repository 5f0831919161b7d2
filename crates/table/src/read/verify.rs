//! Recomputes a table from its log, and compares.

use retide_core::internal::encode_row;
use retide_core::{Delta, Outcome, Phase, Row, View};
use xxhash_rust::xxh3::xxh3_128;

use crate::checkpoint::BlockReader;
use crate::shelf::{BY_KEY, DEFINITION, Image, number};
use crate::writer::{COMMIT_WORK, State};
use crate::{Query, Result, Table, busy};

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

/// Of a set of rows, in any order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct Tally {
    count: u64,
    digest: u128,
}

impl Tally {
    fn add(&mut self, row: &Row) {
        let mut bytes = Vec::new();
        encode_row(row, &mut bytes);
        (self.count, self.digest) = (self.count + 1, self.digest.wrapping_add(xxh3_128(&bytes)));
    }
}

impl Table {
    /// Runs the log's records through a new engine, and compares that with the changelog, the snapshots and the rows.
    /// After a trim it starts from the oldest snapshot.
    pub async fn verify(&self) -> Result<Verdict> {
        let mut state = State::earliest(self).await?;
        let fault = match self.first_fault(&mut state).await {
            Err(error) if matches!(error.code(), "damaged" | "damaged-segment" | "corrupt-state") => {
                Some(error.to_string())
            }
            fault => fault?,
        };
        let (version, final_rows) = (state.standing.version, state.standing.final_rows);
        Ok(Verdict { fault, version, rows: final_rows + state.standing.live_rows, final_rows })
    }

    async fn first_fault(&self, state: &mut State) -> Result<Option<String>> {
        let (shelf, repair) = (&self.0.shelf, "retide table verify --repair rebuilds it from the log");
        let (snapshots, filed) = (shelf.versions(Image::Engine).await?, shelf.versions(Image::Rows).await?);
        let (last, mut live, mut expected) = (self.version().await?, Vec::new(), Tally::default());
        // What was final before the start can only be counted.
        let before = state.standing.final_rows;
        state.journal.each_live_row(|row| live.push(row));
        let mut view = View::from_rows(live, state.standing.version, state.standing.watermark)?;
        let (mut commits, mut filed_rows, mut retired) = (self.commits(state.standing.version, last), before, 0);
        while let Some(commit) = commits.next().await? {
            let (version, stored) = (commit.standing.version, self.outcome(&commit)?);
            let other_work = state.standing.work + stored.deltas.len() as u64 + COMMIT_WORK;
            let detail =
                self.0.compiled.detail(commit.standing.work.saturating_sub(other_work), state.standing.live_rows);
            let deltas = busy(true, || state.replay(self, &commit, detail))?;
            if Outcome::new(version, state.journal.watermark(), deltas) != stored {
                return Ok(Some(format!("version {version} has other deltas than its records give")));
            }
            if let Err(error) = view.apply(&stored) {
                return Ok(Some(format!("version {version}: {error}")));
            }
            for row in stored
                .deltas
                .iter()
                .filter_map(|Delta { after, .. }| after.as_ref().filter(|row| row.phase == Phase::Final))
            {
                expected.add(row);
                retired += 1;
            }
            // The engine vouches that final rows stay, so the view need not hold them all.
            if retired > 100_000.max(commit.standing.live_rows) {
                let live = view.rows().filter(|row| row.phase != Phase::Final).cloned();
                (view, retired) = (View::from_rows(live, version, stored.watermark)?, 0);
            }
            state.standing = commit.standing;
            filed_rows = if filed.first() == Some(&version) { state.standing.final_rows } else { filed_rows };
            for (image, versions) in [(Image::Engine, &snapshots), (Image::Rows, &filed)] {
                let found = if versions.contains(&version) { shelf.image(image, version).await? } else { continue };
                let differs =
                    |(_, bytes): (_, Vec<u8>)| matches!(image, Image::Engine) && state.journal.snapshot() != Ok(bytes);
                // One that is gone has been replaced meanwhile.
                if found.is_none_or(differs) && shelf.versions(image).await?.contains(&version) {
                    return Ok(Some(format!("the snapshot of version {version} is damaged; {repair}")));
                }
            }
        }
        state.journal.each_live_row(|row| expected.add(&row));
        let (mut rows, mut skipped, mut found) =
            (self.rows(Query::new().as_of(last)).await?, 0..before, Tally::default());
        while let Some(page) = rows.next_page().await? {
            page.iter().filter(|_| skipped.next().is_none()).for_each(|row| found.add(row));
        }
        let is_indexed = self.rows_by_key(filed.first().copied().unwrap_or(0)).await? == filed_rows;
        Ok((found != expected || !is_indexed).then(|| format!("the stored rows are not those of the log; {repair}")))
    }

    /// How many rows the index by key has, through a checkpoint.
    async fn rows_by_key(&self, version: u64) -> Result<u64> {
        let (shelf, mut reader) = (&self.0.shelf, BlockReader::default());
        let (mut from, to, mut count) = (shelf.key(BY_KEY, &[]), shelf.key_after(BY_KEY, &[]), 0);
        while let page @ [_, ..] = &shelf.page(&mut from, &to, 256).await?[..] {
            for block in page.iter().filter(|(key, _)| number(key, 2) <= version) {
                count += reader.read(shelf, block)?.len() as u64;
            }
        }
        Ok(count)
    }

    /// Writes the blocks of rows, the rejects and the snapshots again, from the log.
    pub async fn repair(&self) -> Result<()> {
        let (shelf, mut state) = (&self.0.shelf, State::earliest(self).await?);
        state.rewrites = Some(shelf.versions(Image::Engine).await?);
        if state.standing.version > 0 {
            state.put_live_rows(self).await?;
        }
        state.replay_tail(self).await?;
        shelf.put(&[shelf.block(DEFINITION, &[], &self.0.compiled.definition)]).await
    }
}
