//! Merges runs, so that an id is looked up in few of them.

use std::ops::Range;

use retide_core::internal::Obsolete;

use super::cursor::{Cursor, MergedCursors};
use super::filter;
use super::run_writer::RunWriter;
use super::settle::{Retention, Settler};
use super::store::RunStore;
use crate::Result;
use crate::format::v2::runs::{ABSENT, Bound, RunId, RunInfo, Section, without_obsolete};

/// Which runs to merge next, of runs that come oldest first.
///
/// A run's level is the logarithm of its size. Neighbours are merged once `runs_per_merge` of them have one level,
/// along with any smaller runs among them. So each entry is written about once for each level.
pub(super) fn choose(runs: &[RunInfo], runs_per_merge: usize) -> Option<Range<usize>> {
    let levels: Vec<u32> = runs.iter().map(|run| run.ids.max(run.changes).max(1).ilog(runs_per_merge as u64)).collect();
    for level in 0..=*levels.iter().max()? {
        let mut start = 0;
        for neighbours in levels.split(|other| *other > level) {
            if neighbours.iter().filter(|other| **other == level).count() >= runs_per_merge {
                return Some(start..start + neighbours.len());
            }
            start += neighbours.len() + 1;
        }
    }
    None
}

/// A merge of neighbouring runs into one that says what they say together.
pub(super) struct Merge {
    pub store: RunStore,
    pub inputs: Vec<RunInfo>,
    pub obsolete: Obsolete,
    pub retention: Retention,
    pub output: RunId,
}

impl Merge {
    pub async fn run(self) -> Result<RunInfo> {
        let store = &self.store;
        for input in &self.inputs {
            // This shows that its count of ids, which sizes the new filter, is in proportion to what is stored.
            filter::check(store, input).await?;
        }
        let inputs: Vec<_> = self.inputs.iter().map(|run| run.id).collect();
        let mut writer = RunWriter::new(store, self.output, self.inputs.iter().map(|run| run.ids).sum());
        for input in &self.inputs {
            writer.mark_history_lost_before(input.whole_from);
        }
        let mut settler = Settler::new(self.retention);
        for sections in [&[Section::Ids][..], &Section::HISTORY] {
            let mut entries = MergedCursors::seek(store, &inputs, sections, Bound::default()).await?;
            let mut previous_key = Vec::new();
            while let Some(newest) = entries.newest() {
                let key = newest.key();
                if key <= previous_key.as_slice() {
                    return Err(store.inconsistent(newest.run, "its entries are out of order"));
                }
                key.clone_into(&mut previous_key);
                match newest.section {
                    Section::Ids => self.copy_id(newest, &mut writer)?,
                    section => settler.add(key, section == Section::SettledChanges, &mut writer),
                }
                if writer.is_full() {
                    writer.flush().await?;
                }
                entries.advance().await?;
            }
        }
        settler.finish_event(&mut writer);
        writer.finish().await
    }

    fn copy_id(&self, entry: &Cursor<'_>, writer: &mut RunWriter<'_>) -> Result<()> {
        let digest = entry.key().try_into().map_err(|_| self.store.inconsistent(entry.run, "an id is malformed"))?;
        let value = without_obsolete(entry.value(), &self.obsolete);
        // An absent id needs an entry only to hide that of an older run.
        if !(self.retention.is_oldest && value == ABSENT) {
            writer.add_id(u128::from_be_bytes(digest), value);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::v2::runs::FilterShape;

    fn chosen(sizes: &[u64]) -> Option<Range<usize>> {
        let run = |ids: &u64| RunInfo {
            id: RunId { created: 0, random: 0 },
            ids: *ids,
            changes: 0,
            whole_from: None,
            first_time: 0,
            last_time: 0,
            filter: FilterShape { lines: 1, lines_per_block: 1 },
        };
        choose(&sizes.iter().map(run).collect::<Vec<_>>(), 3)
    }

    #[test]
    fn runs_of_one_level_are_merged_with_the_smaller_ones_among_them() {
        assert_eq!(chosen(&[]), None);
        assert_eq!(chosen(&[1000, 10, 10]), None);
        assert_eq!(chosen(&[1000, 10, 1, 10, 10]), Some(1..5));
        assert_eq!(chosen(&[10, 10, 1000, 10]), None);
        assert_eq!(chosen(&[1000, 1000, 1000, 1, 1, 1]), Some(3..6));
    }
}
