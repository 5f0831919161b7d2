//! Makes a state anew from its image, to give memory back or to join shards.

use super::State;
use super::snapshot::{Image, unstorable};
use crate::config::Shard;
use crate::{Config, Error};

impl State {
    /// Rebuilds the state in as little memory as it needs. If a custom state will not be stored, it stays as it is.
    pub fn compact(&mut self) {
        let rebuilt = self.image().map(|image| Self::from_image(self.config.clone(), self.tracks_deltas, image));
        if let Ok(Ok(state)) = rebuilt {
            *self = state;
        }
    }

    /// One state with the keys of all these shards, which have one watermark.
    pub fn unite(shards: impl Iterator<Item = Self>) -> Result<Self, Error> {
        let mut united: Option<(Config, Image)> = None;
        for shard in shards {
            let image = shard.image().map_err(unstorable)?;
            match &mut united {
                None => united = Some((Config { shard: Shard::default(), ..shard.config }, image)),
                Some((_, all)) => all.absorb(image),
            }
        }
        let (config, image) = united.ok_or_else(|| Error::config("there is no shard"))?;
        Self::from_image(config, false, image)
    }
}
