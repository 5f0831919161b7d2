//! Copies a snapshot's runs into another table as one run, without the entries of some keys.

use std::collections::HashSet;

use retide_core::Key;
use retide_core::internal::{IdDigest, SpilledId, SpilledState};
use xxhash_rust::xxh3::xxh3_128;

use super::KeyHash;
use super::cursor::MergedCursors;
use super::run_writer::RunWriter;
use super::store::RunStore;
use crate::format::v2::history::{Change, is_watermark};
use crate::format::v2::runs::{Bound, RunId, RunInfo, Section, bound_of, decode_id};
use crate::{Result, random};

impl RunStore {
    /// Copies `runs` into `target`, dated by `version`. It returns the new run, and the ids of the events that it has
    /// left out.
    ///
    /// The history has only the hash of each key, which cannot show whether the key starts with some parts. So it keeps
    /// the changes of the keys that are known to stay: those in `staying`, and those of the ids that stay.
    pub async fn copy_without(
        &self,
        runs: &[RunInfo],
        target: &RunStore,
        version: u64,
        is_erased: &(dyn Fn(&Key) -> bool + Sync),
        mut staying: HashSet<KeyHash>,
    ) -> Result<(RunInfo, HashSet<IdDigest>)> {
        for run in runs {
            // This shows that its count of ids, which sizes the new filter, is in proportion to what is stored.
            super::filter::check(self, run).await?;
        }
        let inputs: Vec<_> = runs.iter().map(|run| run.id).collect();
        let output = RunId { created: version, random: random() };
        let mut writer = RunWriter::new(target, output, runs.iter().map(|run| run.ids).sum());
        writer.mark_history_lost_before(runs.iter().filter_map(|run| run.whole_from).max());
        let mut erased_ids = HashSet::new();
        for sections in [&[Section::Ids][..], &Section::HISTORY] {
            let mut entries = MergedCursors::seek(self, &inputs, sections, Bound::default()).await?;
            while let Some(entry) = entries.newest() {
                if entry.section == Section::Ids {
                    let malformed = || self.inconsistent(entry.run, "an id is malformed");
                    let digest: IdDigest = entry.key().try_into().map_err(|_| malformed())?;
                    match decode_id(digest, entry.value()).ok_or_else(malformed)? {
                        None => {}
                        Some(SpilledId { state: SpilledState::Event(key, _), .. }) if is_erased(&key) => {
                            erased_ids.insert(digest);
                        }
                        Some(SpilledId { state, .. }) => {
                            if let SpilledState::Event(key, _) = state {
                                staying.insert(crate::events::hash_of(&key));
                            }
                            writer.add_id(u128::from_be_bytes(digest), entry.value());
                        }
                    }
                } else {
                    let bound = bound_of(entry.key());
                    if is_watermark(bound) || staying.contains(&[bound[0], bound[1]]) {
                        writer.add_change(entry.section, entry.key());
                    } else if let Some(change) = Change::decode(entry.key()) {
                        erased_ids.insert(xxh3_128(change.head.id.text().as_bytes()).to_le_bytes());
                    }
                }
                if writer.is_full() {
                    writer.flush().await?;
                }
                entries.advance().await?;
            }
        }
        Ok((writer.finish().await?, erased_ids))
    }
}
