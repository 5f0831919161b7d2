//! Moves or deletes old commits. Rows, rejects and positions stay in the store.

use crate::shelf::{DEFINITION, Image};
use crate::writer::{Request, State};
use crate::{Error, Keep, Result, Table};

impl Table {
    /// The last version that `keep` lets go and that recovery can do without. It takes a snapshot if that helps.
    async fn dispensable(&self, keep: Keep, is_for_good: bool) -> Result<u64> {
        let (shelf, info) = (&self.0.shelf, self.info().await?);
        let wanted = match keep {
            Keep::Last(count) => info.last_seq.saturating_sub(count),
            Keep::After(version) => version.min(info.last_seq),
            Keep::Within(age) => {
                let cutoff = retide_pipeline::internal::wall_clock()
                    .saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX));
                self.version_at(cutoff)
                    .await
                    .or_else(|error| if error.code() == "trimmed" { Ok(0) } else { Err(error) })?
            }
            _ => return Err(Error::new("invalid", "tables do not know this kind of retention")),
        };
        if wanted <= info.floor {
            return Ok(info.floor);
        }
        shelf.put(&[shelf.block(DEFINITION, &[], &self.0.compiled.definition)]).await?;
        if shelf.versions(Image::Engine).await?.first().is_none_or(|newest| *newest < wanted) {
            self.commit(&Request { snapshots: true, ..Request::default() }).await?;
        }
        for version in shelf.versions(Image::Engine).await? {
            if let Some(state) = State::at_snapshot(self, version).await? {
                if is_for_good && version - 1 > info.floor {
                    shelf
                        .put_image(Image::Spare, &state.standing, &crate::busy(true, || state.journal.snapshot())?)
                        .await?;
                }
                // The commit of the snapshot itself stays, so that there is always a last one.
                return Ok(wanted.min(version - 1));
            }
        }
        Ok(info.floor)
    }

    /// Moves the commits that `keep` lets go to a directory or an `s3://` URL, and gives the last version there.
    /// They can still be read.
    pub async fn archive(&self, location: &str, keep: Keep) -> Result<u64> {
        let archive = self.0.topic.archive(location, Keep::After(self.dispensable(keep, false).await?)).await;
        Ok(archive.map_err(|error| self.log_error(error))?.map_or(0, |archive| archive.through))
    }

    /// Deletes the commits that `keep` lets go, and gives the last version that has left the store.
    ///
    /// Unless they are archived, their changelog, their rows as of then and all explanations are lost.
    pub async fn trim(&self, keep: Keep) -> Result<u64> {
        self.0.topic.trim(Keep::After(self.dispensable(keep, true).await?)).await.map_err(|error| self.log_error(error))
    }
}
