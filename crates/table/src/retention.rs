//! Moves or deletes old commits. Rows, rejects and positions stay in the store.

use crate::format::v2::snapshots::SnapshotCopy;
use crate::spill::{DAMAGED_RUN, as_damage};
use crate::writer::{Request, State};
use crate::{Error, Keep, Result, Table};

impl Table {
    /// The last version that `keep` lets go, given the table's `last` version.
    async fn last_unwanted(&self, keep: Keep, last: u64) -> Result<u64> {
        match keep {
            Keep::Last(count) => Ok(last.saturating_sub(count)),
            Keep::After(version) => Ok(version.min(last)),
            Keep::Within(age) => {
                let cutoff = self.now().await?.saturating_sub(age.as_micros().try_into().unwrap_or(i64::MAX));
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
        if self.newest_snapshot().await?.is_none_or(|newest| newest < wanted) {
            self.commit(&Request { needs_snapshot: true, ..Request::default() }).await?;
        }
        for id in self.snapshot_ids().await? {
            // The snapshot's own commit stays, so that the log always has a last entry.
            let dispensable = wanted.min(id.version - 1);
            if dispensable <= info.floor {
                break;
            }
            let Some((snapshot, _)) = State::load(self, id).await? else { continue };
            // Trimming deletes the log that could rebuild a snapshot. So it first reads the snapshot's runs, and stores
            // a second copy of the rest.
            if is_trimming {
                match self.0.run_store.check_for_trim(&snapshot.runs).await {
                    // The runs may have been merged and deleted meanwhile. The next trim takes a newer snapshot.
                    Err(error) if error.code() == DAMAGED_RUN && self.is_replaced(Some(id)).await? => break,
                    checked => checked.map_err(as_damage)?,
                }
                self.put_snapshot(&snapshot, SnapshotCopy::Spare).await?;
            }
            return Ok(dispensable);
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
