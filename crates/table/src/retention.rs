//! Moves or deletes old commits. Rows, rejects and positions stay in the store.

use retide_pipeline::internal::wall_clock;

use crate::format::v1::keys::Image;
use crate::writer::{Request, State};
use crate::{Error, Keep, Result, Table, busy};

impl Table {
    /// The last version that `keep` lets go, given the table's `last` version.
    async fn last_unwanted(&self, keep: Keep, last: u64) -> Result<u64> {
        match keep {
            Keep::Last(count) => Ok(last.saturating_sub(count)),
            Keep::After(version) => Ok(version.min(last)),
            Keep::Within(age) => {
                let cutoff = wall_clock().saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX));
                match self.version_at(cutoff).await {
                    // Everything that old is gone already.
                    Err(error) if error.code() == "trimmed" => Ok(0),
                    version => version,
                }
            }
            _ => Err(Error::new("invalid", "tables do not know this kind of retention")),
        }
    }

    /// The last version that `keep` lets go and that recovery can do without. It takes a snapshot if that helps.
    async fn last_dispensable(&self, keep: Keep, is_trimming: bool) -> Result<u64> {
        let store = &self.0.block_store;
        let info = self.info().await?;
        let wanted = self.last_unwanted(keep, info.last_seq).await?;
        if wanted <= info.floor {
            return Ok(info.floor);
        }
        store.put_definition(&self.0.compiled.definition).await?;
        if store.versions(Image::Engine).await?.first().is_none_or(|newest| *newest < wanted) {
            self.commit(&Request { needs_snapshot: true, ..Request::default() }).await?;
        }
        for version in store.versions(Image::Engine).await? {
            let Some(state) = State::at_snapshot(self, version).await? else { continue };
            // Trimming deletes the log that could rebuild a snapshot, so it first stores a second copy of that snapshot.
            if is_trimming && version - 1 > info.floor {
                store.put_image(Image::Spare, &state.header, &busy(true, || state.engine.snapshot())?).await?;
            }
            // The snapshot's own commit stays, so that the log always has a last entry.
            return Ok(wanted.min(version - 1));
        }
        Ok(info.floor)
    }

    /// Moves the commits that `keep` lets go to a directory or an `s3://` URL, and gives the last version there.
    /// They can still be read.
    pub async fn archive(&self, location: &str, keep: Keep) -> Result<u64> {
        let archive = self.0.topic.archive(location, Keep::After(self.last_dispensable(keep, false).await?)).await;
        Ok(archive.map_err(|error| self.log_error(error))?.map_or(0, |archive| archive.through))
    }

    /// Deletes the commits that `keep` lets go, and gives the last version that has left the store.
    ///
    /// Unless they are archived, their changelog, their rows as of then and all explanations are lost.
    pub async fn trim(&self, keep: Keep) -> Result<u64> {
        let trimmed = self.0.topic.trim(Keep::After(self.last_dispensable(keep, true).await?)).await;
        let floor = trimmed.map_err(|error| self.log_error(error))?;
        self.collect_overflows().await?;
        Ok(floor)
    }
}
