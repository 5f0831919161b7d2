//! The event log: per topic, entries numbered 1, 2, 3, with no gaps.
//!
//! A cursor is the seq of the last entry that a reader has had, and 0 before the first.

mod archive;
mod follow;
mod read;
#[cfg(feature = "s3")]
mod s3;
mod segment;
mod segment_store;

use std::sync::Arc;
use std::time::Duration;

pub use follow::Follower;
#[cfg(fuzzing)]
pub use segment::recode as recode_segment;

use crate::backend::{Backend, LogBackend, rules};
use crate::{Error, Records, Result, Store, limits};

/// An entry of a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// Its number.
    pub seq: u64,
    /// When it was appended. It is never before that of an earlier entry.
    pub created_at: i64,
    /// What was appended.
    pub payload: Vec<u8>,
}

impl Entry {
    /// For backends.
    pub fn new(seq: u64, created_at: i64, payload: Vec<u8>) -> Self {
        Self { seq, created_at, payload }
    }
}

/// The state of a topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Tells the topic from one of the same name that was dropped.
    pub id: u64,
    /// The seq of the last entry.
    pub last_seq: u64,
    /// When the last entry was appended.
    pub last_created_at: i64,
    /// Entries through this seq have left the live store.
    pub floor: u64,
    /// When the entry at the floor was appended, if the floor is above 0.
    pub floor_created_at: i64,
    /// The size of all entries ever appended.
    pub appended_bytes: u64,
    /// The size of the largest of them.
    pub largest_entry: u64,
    /// `None` before anything is archived.
    pub archive: Option<ArchiveInfo>,
}

impl TopicInfo {
    /// The lowest cursor that can be read after, in the live store or the archive.
    pub fn earliest_cursor(&self) -> u64 {
        self.archive.as_ref().map_or(self.floor, |archive| archive.floor)
    }
}

/// Where a topic's old entries are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ArchiveInfo {
    /// An absolute directory, or an `s3://` URL.
    pub location: String,
    /// The archive watermark: entries through this seq are safely there.
    pub through: u64,
    /// Entries through this seq were trimmed before the archive began.
    pub floor: u64,
    /// When the entry at that floor was appended, if the floor is above 0.
    pub floor_created_at: i64,
}

/// An append, as a backend gets it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Append<'a> {
    /// At least one.
    pub entries: &'a [&'a [u8]],
    /// The seq that the topic must end at.
    pub expected_last_seq: Option<u64>,
    /// The id that the topic must have.
    pub expected_id: Option<u64>,
    /// The id to give the topic if this creates it.
    pub new_id: u64,
}

/// What stays in the live store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// The last so many entries.
    Last(u64),
    /// The entries no older than this, by the store's clock.
    Within(Duration),
    /// The entries after this seq.
    After(u64),
}

/// One topic of the log.
#[derive(Clone)]
pub struct Topic {
    store: Store,
    name: String,
    pin: Option<u64>,
    cache: Arc<archive::Cache>,
}

/// The byte after the topic's id in the key of a saved cursor. The archive's indexes have other bytes there.
const CURSOR: u8 = b'c';

impl Topic {
    pub(crate) fn new(store: Store, name: &str) -> Self {
        Self { store, name: name.into(), pin: None, cache: Arc::default() }
    }

    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// A handle whose calls fail with `dropped` unless the topic has this [`TopicInfo::id`].
    #[doc(hidden)]
    #[must_use]
    pub fn pinned(&self, id: u64) -> Self {
        Self { pin: Some(id), ..self.clone() }
    }

    fn port(&self) -> Result<&dyn LogBackend> {
        limits::name(&self.name).and_then(|()| self.store.port("an event log", Backend::log))
    }

    fn records(&self) -> Records {
        Records::beside_topic(self.store.clone(), &self.name)
    }

    fn check_pin(&self, info: Option<&TopicInfo>) -> Result<()> {
        self.pin.map_or(Ok(()), |id| rules::same_topic(&self.name, info, id).map(drop))
    }

    /// The topic's state, or `None` if nothing was ever appended.
    pub async fn info(&self) -> Result<Option<TopicInfo>> {
        let (info, _) = self.store.read(self.port()?.read(&self.name, 0, 0)).await?;
        self.check_pin(info.as_ref()).map(|()| info)
    }

    /// For tables: the store's clock, in milliseconds since 1970.
    #[doc(hidden)]
    pub async fn now(&self) -> Result<i64> {
        self.store.read(self.port()?.now()).await
    }

    /// Appends all the entries or none, and gives the seq of the last.
    pub async fn append(&self, entries: &[impl AsRef<[u8]>]) -> Result<u64> {
        self.append_if(None, entries.iter().map(AsRef::as_ref).collect()).await
    }

    /// Appends only if the topic ends at `last_seq`, so of two racing writers one gets `conflict`.
    pub async fn append_after(&self, last_seq: u64, entries: &[impl AsRef<[u8]>]) -> Result<u64> {
        self.append_if(Some(last_seq), entries.iter().map(AsRef::as_ref).collect()).await
    }

    async fn append_if(&self, expected_last_seq: Option<u64>, entries: Vec<&[u8]>) -> Result<u64> {
        limits::batch(entries.len(), entries.iter().map(|entry| entry.len()).sum())?;
        let append =
            Append { entries: &entries, expected_last_seq, expected_id: self.pin, new_id: self.store.new_id() };
        let info = if entries.is_empty() {
            rules::append(&self.name, self.info().await?.as_ref(), &append, 0)?
        } else {
            self.store.write(self.port()?.append(&self.name, &append)).await?
        };
        Ok(info.last_seq)
    }

    /// The seq through which `keep` lets entries go.
    async fn dispensable(&self, info: &TopicInfo, keep: Keep) -> Result<u64> {
        Ok(match keep {
            Keep::Last(count) => info.last_seq.saturating_sub(count),
            Keep::After(seq) => seq.min(info.last_seq),
            Keep::Within(age) => {
                let now = self.store.read(self.port()?.now()).await?;
                let cutoff = now.saturating_sub(age.as_millis().try_into().unwrap_or(i64::MAX));
                let (_, first_kept) = self.store.read(self.port()?.seek(&self.name, cutoff)).await?;
                first_kept.map_or(info.last_seq, |seq| info.last_seq.min(seq - 1))
            }
        })
    }

    /// Deletes old entries from the live store, and gives the new floor.
    /// A topic that has an archive loses only what is archived.
    pub async fn trim(&self, keep: Keep) -> Result<u64> {
        let Some(info) = self.info().await? else { return Ok(0) };
        let through = rules::trim(&self.name, Some(&info), info.id, self.dispensable(&info, keep).await?)?;
        let mut floor = info.floor;
        while floor < through {
            // In steps, so that no request holds the topic for long.
            let step = through.min(floor + 4 * rules::page_len(&info, floor, 5000) as u64);
            floor = self.store.write(self.port()?.trim(&self.name, info.id, step)).await?;
            if floor < step {
                break;
            }
        }
        Ok(floor)
    }

    /// Deletes the topic and its cursors, and says whether it existed. Archived segments stay where they are.
    pub async fn drop(&self) -> Result<bool> {
        let info = self.info().await?;
        let existed = self.store.write(self.port()?.drop_topic(&self.name)).await?;
        // Only this topic's records, in case the name is in use again already.
        let range = info.map(|info| (info.id.to_be_bytes(), (info.id + 1).to_be_bytes()));
        if let Some((from, to)) = range {
            self.records().delete(&from, Some(&to)).await?;
        }
        self.store.reclaim().await.map(|()| existed)
    }

    fn cursor_key(info: &TopicInfo, name: &str) -> Vec<u8> {
        [&info.id.to_be_bytes()[..], &[CURSOR], name.as_bytes()].concat()
    }

    /// Saves a cursor under a name. It does not hold back [`Topic::trim`].
    pub async fn save_cursor(&self, name: &str, seq: u64) -> Result<()> {
        limits::name(name)?;
        let info = self.info().await?;
        self.check_cursor(info.as_ref(), seq)?;
        let Some(info) = info else { return Ok(()) };
        self.records().put(&[(Self::cursor_key(&info, name), seq.to_be_bytes())]).await
    }

    /// The cursor saved under a name, or 0.
    pub async fn cursor(&self, name: &str) -> Result<u64> {
        limits::name(name)?;
        let Some(info) = self.info().await? else { return Ok(0) };
        let Some(saved) = self.records().get(&Self::cursor_key(&info, name)).await? else { return Ok(0) };
        let fault = |_| Error::corrupt(format_args!("cursor {name:?} of topic {:?}", self.name), "it is not a seq");
        saved.try_into().map(u64::from_be_bytes).map_err(fault)
    }

    fn check_cursor(&self, info: Option<&TopicInfo>, cursor: u64) -> Result<()> {
        self.check_pin(info)?;
        let last_seq = info.map_or(0, |info| info.last_seq);
        if cursor <= last_seq {
            return Ok(());
        }
        let cause = format!("topic {:?} ends at seq {last_seq}, before the cursor {cursor}", self.name);
        Err(Error::new("beyond-end", format!("{cause}; it may have been dropped, or its store may have lost writes")))
    }
}

impl std::fmt::Debug for Topic {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Topic").field(&self.store).field(&self.name).finish()
    }
}
