//! The runs of one engine, and the merge that may be under way among them.

use std::ops::Range;

use retide_core::Time;
use retide_core::internal::{Obsolete, SpilledId, Tuning};
use retide_store::Record;

use super::cursor::Cursor;
use super::filter::Filter;
use super::merge::{Merge, choose};
use super::settle::Retention;
use super::store::RunStore;
use crate::background::Background;
use crate::format::v2::runs::{Bound, RunId, RunInfo, Section, bound_of, decode_id};
use crate::{Result, random};

/// How many reads are under way at once, and how many ids' blocks each asks for.
const LANES: usize = 4;
const IDS_PER_READ: usize = 96;
/// If a run is asked for more than one in this many of its ids, most blocks are wanted for several.
const DENSE: u64 = 100;
/// A writer waits for merges once it has this many times the runs that one merge takes.
const MAX_MERGES_BEHIND: usize = 5;

struct Run {
    info: RunInfo,
    filter: Filter,
    /// Whether a snapshot may name it. If not, nobody else knows of it.
    is_shared: bool,
}

struct Merging {
    /// The indexes of the runs that are being merged, and the run that will replace them.
    inputs: Range<usize>,
    output: RunId,
    work: Background<RunInfo>,
    /// How many spills there have been since it began.
    spills: usize,
}

pub(super) struct Runs {
    pub store: RunStore,
    /// Oldest first.
    runs: Vec<Run>,
    merging: Option<Merging>,
}

impl Runs {
    pub fn new(store: RunStore, runs: &[RunInfo]) -> Self {
        let runs = runs.iter().map(|info| Run { info: *info, filter: Filter::default(), is_shared: true }).collect();
        Self { store, runs, merging: None }
    }

    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub fn infos(&self) -> Vec<RunInfo> {
        self.runs.iter().map(|run| run.info).collect()
    }

    /// The runs whose history may have a change from the time `first` through `last`.
    pub fn overlapping(&self, first: Time, last: Time) -> Vec<RunId> {
        let infos = self.runs.iter().map(|run| run.info);
        infos.filter(|run| run.first_time <= last && run.last_time >= first).map(|run| run.id).collect()
    }

    /// Records that a snapshot will name all the runs.
    pub fn share(&mut self) {
        for run in &mut self.runs {
            run.is_shared = true;
        }
    }

    pub fn push(&mut self, info: RunInfo) {
        self.runs.push(Run { info, filter: Filter::default(), is_shared: false });
    }

    /// The run that a merge is writing. No snapshot names it yet, and it must not be deleted.
    pub fn unfinished(&self) -> Option<RunId> {
        self.merging.as_ref().map(|merging| merging.output)
    }

    /// After a spill, takes the result of a merge that has ended, and starts the next. It waits only if merges are far
    /// behind.
    pub async fn keep_merging(&mut self, obsolete: Obsolete, retention: Retention) -> Result<()> {
        let Tuning { runs_per_merge, min_merge_spills, .. } = self.store.tuning;
        if let Some(merging) = &mut self.merging {
            merging.spills += 1;
        }
        loop {
            let is_far_behind = self.runs.len() >= MAX_MERGES_BEHIND * runs_per_merge;
            let has_ended = |merging: &Merging| merging.spills >= min_merge_spills && merging.work.has_ended();
            if let Some(merging) = self.merging.take_if(|merging| is_far_behind || has_ended(merging)) {
                match merging.work.result().await {
                    Ok(merged) => self.replace(merging.inputs, merged).await?,
                    Err(error) if error.is_transient() && !is_far_behind => {
                        tracing::warn!(table = self.store.blocks.table, %error, "a merge failed, and will be tried again");
                        return Ok(());
                    }
                    Err(error) => return Err(error),
                }
                continue;
            }
            if self.merging.is_some() {
                return Ok(());
            }
            let infos = self.infos();
            let Some(inputs) = choose(&infos, runs_per_merge) else { return Ok(()) };
            let output = RunId { created: retention.log.last, random: random() };
            let merge = Merge {
                store: self.store.clone(),
                inputs: infos[inputs.clone()].to_vec(),
                obsolete,
                retention: Retention { is_oldest: inputs.start == 0, ..retention },
                output,
            };
            self.merging = Some(Merging { inputs, output, work: Background::start(merge.run()).await, spills: 0 });
        }
    }

    async fn replace(&mut self, inputs: Range<usize>, merged: RunInfo) -> Result<()> {
        let merged = Run { info: merged, filter: Filter::default(), is_shared: false };
        let replaced: Vec<Run> = self.runs.splice(inputs, [merged]).collect();
        for run in replaced.into_iter().filter(|run| !run.is_shared) {
            self.store.delete(run.info.id).await?;
        }
        Ok(())
    }

    /// What the runs last said of those sorted digests that they have, and for which `is_wanted` holds.
    pub async fn find(
        &mut self,
        mut digests: Vec<u128>,
        is_wanted: impl Fn(u128) -> bool,
    ) -> Result<Vec<(u128, Option<SpilledId>)>> {
        let mut all_found = Vec::new();
        for run in self.runs.iter_mut().rev() {
            let mut candidates = run.filter.candidates(&self.store, &run.info, &digests).await?;
            candidates.retain(|digest| is_wanted(*digest));
            if candidates.is_empty() {
                continue;
            }
            let lanes = candidates.chunks(candidates.len().div_ceil(LANES).max(IDS_PER_READ));
            let is_dense = candidates.len() as u64 > run.info.ids / DENSE && candidates.len() > IDS_PER_READ;
            let reads: Vec<_> = lanes.map(|lane| find_in(&self.store, run.info.id, lane, is_dense)).collect();
            let found: Vec<_> = futures_util::future::try_join_all(reads).await?.into_iter().flatten().collect();
            let mut settled = found.iter().map(|(digest, _)| digest).peekable();
            digests.retain(|digest| settled.next_if_eq(&digest).is_none());
            all_found.extend(found);
        }
        Ok(all_found)
    }
}

/// What one run says of those sorted digests that it has.
async fn find_in(
    store: &RunStore,
    run: RunId,
    digests: &[u128],
    is_dense: bool,
) -> Result<Vec<(u128, Option<SpilledId>)>> {
    let mut found = Vec::new();
    let mut last_cursor: Option<Cursor<'_>> = None;
    for digests in digests.chunks(IDS_PER_READ) {
        let blocks = if is_dense || digests.len() == 1 { Vec::new() } else { blocks_of(store, run, digests).await? };
        for digest in digests {
            let key = digest.to_be_bytes();
            let bound = bound_of(&key);
            let cursor = match last_cursor.take().filter(|cursor| cursor.block_reaches(bound)) {
                Some(cursor) => last_cursor.insert(cursor),
                None => {
                    let cursor = last_cursor.insert(Cursor::new(store, run, Section::Ids, bound));
                    cursor.start_among(&blocks);
                    cursor.read_block().await?;
                    cursor
                }
            };
            if cursor.seek_in_block(&key)? {
                let id = decode_id(key, cursor.value()).ok_or_else(|| store.inconsistent(run, "an id is malformed"))?;
                found.push((*digest, id));
            }
        }
    }
    Ok(found)
}

/// The block of a run that would hold each of some digests, in one read.
async fn blocks_of(store: &RunStore, run: RunId, digests: &[u128]) -> Result<Vec<Record>> {
    let range_from = |bound| store.section_from(run, Section::Ids, bound);
    let starts: Vec<_> = digests.iter().map(|digest| range_from(bound_of(&digest.to_be_bytes())).from).collect();
    Ok(store.blocks.records.first_of_each(&starts, &range_from(Bound::default()).until).await?)
}
