//! Builds a state anew from its image, to give memory back or to merge shards.

use super::State;
use super::snapshot::Image;
use crate::config::ShardId;
use crate::{Config, Error};

impl State {
    /// How many slots are allocated but unused, if those are most of them and are worth a compaction.
    pub fn wasted_slots(&self) -> Option<usize> {
        let pools = [self.keys.occupancy(), self.events.occupancy(), self.ids.occupancy(), self.summaries.occupancy()];
        let used: usize = pools.iter().map(|pool| pool.used).sum();
        let allocated: usize = pools.iter().map(|pool| pool.allocated).sum();
        (allocated > 2 * used + self.config.tuning.min_wasted_slots).then_some(allocated - used)
    }

    /// Rebuilds the state in as little memory as it needs.
    ///
    /// That fails if a custom aggregate's state does not serialize. The state is then still right, only larger.
    pub fn compact(&mut self) {
        if self.deferral.is_some() {
            // An image would need the timelines, and nothing has been forgotten yet that would be worth building them.
            return;
        }
        self.drain_backlog();
        if let Err(error) = self.image().and_then(|image| self.replace_by(image)) {
            tracing::warn!(%error, "the engine could not be compacted, so it keeps its unused memory");
        }
    }

    /// Rebuilds the state without its tombstones.
    pub(super) fn drop_tombstones(&mut self) -> Result<(), Error> {
        let mut image = self.image()?;
        image.base.tombstones.clear();
        self.replace_by(image)
    }

    fn replace_by(&mut self, image: Image) -> Result<(), Error> {
        let mut state = Self::from_image(self.config.clone(), self.mode.tracks_deltas, image)?;
        state.pending_rows = self.pending_rows_for(&state);
        self.move_adjustments_to(&mut state);
        state.slices = std::mem::take(&mut self.slices);
        *self = state;
        Ok(())
    }

    /// One state with the keys of all these shards, which must be at the same watermark.
    pub fn merge(shards: impl Iterator<Item = Self>) -> Result<Self, Error> {
        let mut config = None;
        let mut images = Vec::new();
        let mut were_all_deferred = true;
        for mut shard in shards {
            were_all_deferred &= shard.deferral.is_some();
            shard.build_timelines();
            images.push(shard.image()?);
            config = Some(Config { shard: ShardId::default(), ..shard.config });
        }
        let (Some(config), Some(image)) = (config, Image::merge(images)) else {
            return Err(Error::config("there is no shard"));
        };
        let mut merged = Self::from_image(config, false, image)?;
        if were_all_deferred {
            merged.defer_timelines();
        }
        Ok(merged)
    }
}
