//! Moves or deletes old commits. Rows, rejects and positions stay in the store.

use crate::format::v1::Definition;
use crate::format::v1::keys::DEFINITION;
use crate::format::v2::snapshots::SnapshotCopy;
use crate::rebuild::READ_ONLY;
use crate::snapshot::Snapshot;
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

    /// Lowers `wanted`, the last version to trim, so that what a child or a rebuild has yet to read stays. Such a
    /// reader checks the last version that it has read before it goes on, so that one stays too.
    async fn keep_unread(&self, mut wanted: u64, last: u64) -> Result<u64> {
        if wanted == 0 {
            return Ok(0);
        }
        let mut readers = self.versions_read_by_children().await?;
        readers.extend(self.version_read_by_rebuild().await?);
        for (reader, read) in readers {
            if read < wanted.min(last) {
                tracing::warn!(table = self.name(), "the versions after {read} stay until they are read by {reader}");
            }
            wanted = wanted.min(read.saturating_sub(1));
        }
        Ok(wanted)
    }

    /// Stores what recovery will need once the versions through `wanted` have left the store: the definition, and a
    /// snapshot.
    async fn prepare_to_lose(&self, wanted: u64) -> Result<()> {
        let store = &self.0.block_store;
        if store.get_if_intact::<Definition>(DEFINITION, &[]).await?.is_none() {
            store.put_definition(&self.0.compiled.definition).await?;
        }
        if self.newest_snapshot().await?.is_none_or(|newest| newest < wanted) {
            match self.commit(&Request { needs_snapshot: true, ..Request::default() }).await {
                // A table that a rebuild has sealed takes no commit, so it can use only the snapshots that it has.
                Err(error) if error.code() == READ_ONLY => {}
                result => {
                    result?;
                }
            }
        }
        Ok(())
    }

    /// The newest intact snapshot, and the last version, at most `wanted`, that recovery from it can do without. `None`
    /// if that version would not be after `floor`.
    async fn covering_snapshot(&self, floor: u64, wanted: u64) -> Result<Option<(Snapshot, u64)>> {
        for id in self.snapshot_ids().await? {
            // The snapshot's own commit stays, so that the log always has a last entry.
            let dispensable = wanted.min(id.version - 1);
            if dispensable <= floor {
                break;
            }
            if let Some((snapshot, _)) = State::load(self, id).await? {
                return Ok(Some((snapshot, dispensable)));
            }
        }
        Ok(None)
    }

    /// Trimming deletes the log that could rebuild a snapshot, so it first reads the snapshot's runs.
    /// The answer is false if they have been merged and deleted meanwhile. The next trim takes a newer snapshot.
    async fn has_intact_runs(&self, snapshot: &Snapshot) -> Result<bool> {
        match self.0.run_store.check_for_trim(&snapshot.runs).await {
            Err(error) if error.code() == DAMAGED_RUN && self.is_replaced(Some(snapshot.id)).await? => Ok(false),
            checked => checked.map(|()| true).map_err(as_damage),
        }
    }

    async fn archive_through(&self, location: &str, version: u64) -> Result<u64> {
        let archive = self.0.topic.archive(location, Keep::After(version)).await;
        Ok(archive.map_err(|error| self.log_error(error))?.map_or(0, |archive| archive.through))
    }

    async fn trim_through(&self, version: u64) -> Result<u64> {
        let floor = self.0.topic.trim(Keep::After(version)).await.map_err(|error| self.log_error(error))?;
        self.collect_overflows().await?;
        Ok(floor)
    }

    /// Waits until what has become needless is deleted, and lets the store give its space back.
    async fn release_space(&self) -> Result<()> {
        self.finish_cleanup().await;
        Ok(self.0.store.reclaim().await?)
    }

    /// Moves the commits that `keep` lets go to a directory or an `s3://` URL, and gives the last version there.
    /// They can still be read.
    pub async fn archive(&self, location: &str, keep: Keep) -> Result<u64> {
        self.check_not_rebuilt().await?;
        let info = self.info().await?;
        let wanted = self.last_unwanted(keep, info.last_seq).await?;
        if wanted <= info.floor {
            return self.archive_through(location, info.floor).await;
        }
        let dispensable = match self.prepare_to_lose(wanted).await {
            // There is no room for a snapshot. Until the next one, recovery reads the archive.
            Err(error) if error.code() == "full" => wanted.min(info.last_seq - 1),
            Err(error) => return Err(error),
            Ok(()) => self.covering_snapshot(info.floor, wanted).await?.map_or(info.floor, |(_, version)| version),
        };
        let through = self.archive_through(location, dispensable).await?;
        self.release_space().await?;
        Ok(through)
    }

    /// Deletes the commits that `keep` lets go, and gives the last version that has left the store.
    ///
    /// Unless they are archived, their changelog, their rows as of then and all explanations are lost.
    /// It keeps what a child or an unfinished rebuild has yet to read.
    pub async fn trim(&self, keep: Keep) -> Result<u64> {
        self.check_not_rebuilt().await?;
        let info = self.info().await?;
        let wanted = self.keep_unread(self.last_unwanted(keep, info.last_seq).await?, info.last_seq).await?;
        if wanted <= info.floor {
            return self.trim_through(info.floor).await;
        }
        let floor = match self.trim_with_room(info.floor, wanted).await {
            Err(error) if error.code() == "full" => self.trim_when_full(info.floor, wanted, error).await?,
            trimmed => trimmed?,
        };
        self.release_space().await?;
        Ok(floor)
    }

    /// Takes a snapshot if that helps, and stores a second copy of it before its log goes.
    async fn trim_with_room(&self, floor: u64, wanted: u64) -> Result<u64> {
        self.prepare_to_lose(wanted).await?;
        match self.covering_snapshot(floor, wanted).await? {
            Some((snapshot, dispensable)) if self.has_intact_runs(&snapshot).await? => {
                self.put_snapshot(&snapshot, SnapshotCopy::Spare).await?;
                self.trim_through(dispensable).await
            }
            _ => self.trim_through(floor).await,
        }
    }

    /// Makes room by trimming as far as a snapshot that is stored already, and then does the rest.
    async fn trim_when_full(&self, floor: u64, wanted: u64, full: Error) -> Result<u64> {
        let has_definition = self.0.block_store.get_if_intact::<Definition>(DEFINITION, &[]).await?.is_some();
        let (snapshot, dispensable) = match self.covering_snapshot(floor, wanted).await? {
            Some(covering) if has_definition && self.has_intact_runs(&covering.0).await? => covering,
            _ => {
                let cause = format!("table {:?} needs a snapshot before it can be trimmed", self.name());
                return Err(Error::new("full", format!("{cause}, which archive does not: {full}")));
            }
        };
        let floor = self.trim_through(dispensable).await?;
        let rest = async {
            self.put_snapshot(&snapshot, SnapshotCopy::Spare).await?;
            self.trim_with_room(floor, wanted).await
        };
        match rest.await {
            Err(error) if error.code() == "full" => {
                tracing::warn!(table = self.name(), %error, "the trim went only as far as the last snapshot");
                Ok(floor)
            }
            trimmed => trimmed,
        }
    }
}
