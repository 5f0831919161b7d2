//! Moves old entries to segments, and finds them there.
//!
//! A segment is named by its first seq and never replaced, so whoever writes it first decides where it
//! ends. An archiver that finds one, left by a crash or a rival, checks it and goes on from its end.

use std::sync::Arc;

use parking_lot::Mutex;

use super::segment::{Segment, damaged};
use super::segment_store::SegmentStore;
use super::{ArchiveInfo, Keep, Topic, TopicInfo};
use crate::{Error, Result};

/// A segment is closed once it has this many bytes or entries.
const SEGMENT_BYTES: usize = 8 << 20;
const SEGMENT_ENTRIES: usize = 16_384;

/// The indexes beside the topic. Each leads from a segment's last seq, or last time, to its first seq.
const BY_SEQ: u8 = b's';
const BY_TIME: u8 = b't';

/// Saves a reader that pages through a segment from fetching it again.
#[derive(Default)]
pub(super) struct Cache {
    segment_store: Mutex<Option<Arc<SegmentStore>>>,
    segment: Mutex<Option<Arc<Segment>>>,
}

fn index_key(topic_id: u64, index: u8, position: &[u64]) -> Vec<u8> {
    let position = position.iter().flat_map(|number| number.to_be_bytes());
    topic_id.to_be_bytes().into_iter().chain([index]).chain(position).collect()
}

fn sortable(time: i64) -> u64 {
    time as u64 ^ 1 << 63
}

impl Topic {
    /// Moves what `keep` lets go to the directory or `s3://` URL `location`, and gives the archive's state.
    ///
    /// Each segment is synced, then the watermark advances, and only then is the live store trimmed.
    /// To move an archive, copy its files and archive to the new place.
    pub async fn archive(&self, location: &str, keep: Keep) -> Result<Option<ArchiveInfo>> {
        let segment_store = SegmentStore::open(location, self.store.options())?;
        let Some(mut info) = self.info().await? else { return Ok(None) };
        let topic = self.pinned(info.id);
        let through = self.dispensable(&info, keep).await?;
        loop {
            let step = match &info.archive {
                Some(archive) if archive.location != segment_store.location => {
                    topic.relocate(&info, archive, &segment_store).await
                }
                archive if archive.as_ref().map_or(info.floor, |archive| archive.through) >= through => break,
                _ => topic.archive_segment(&info, &segment_store, through).await,
            };
            // A conflict means that another process has archived or trimmed meanwhile, so go on from the new state.
            if let Err(error) = step
                && error.code() != "conflict"
            {
                return Err(error);
            }
            info = topic.info().await?.unwrap_or_default();
        }
        if info.archive.is_some() {
            topic.trim(Keep::After(through)).await?;
        }
        Ok(info.archive)
    }

    /// For tables: deletes whatever the topic has at `location`. It must then be dropped, if it is archived there.
    #[doc(hidden)]
    pub async fn delete_segments(&self, location: &str) -> Result<()> {
        let Some(info) = self.info().await? else { return Ok(()) };
        SegmentStore::open(location, self.store.options())?.delete_folder(&self.folder_name(info.id)).await
    }

    /// For tables: the folder that has its segments, if it is archived.
    #[doc(hidden)]
    pub async fn archive_folder(&self) -> Result<Option<String>> {
        let Some(TopicInfo { id, archive: Some(archive), .. }) = self.info().await? else { return Ok(None) };
        Ok(Some(format!("{} in {}", self.folder_name(id), archive.location)))
    }

    /// The name is only there for people; the id keeps topics apart.
    fn folder_name(&self, topic_id: u64) -> String {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
        format!("{}-{topic_id:016x}", self.name.chars().take(64).map(plain).collect::<String>())
    }

    fn segment_name(&self, topic_id: u64, first_seq: u64) -> String {
        format!("{}/{first_seq:020}.segment", self.folder_name(topic_id))
    }

    async fn load(&self, segment_store: &SegmentStore, topic_id: u64, first_seq: u64) -> Result<Segment> {
        let name = self.segment_name(topic_id, first_seq);
        let bytes =
            segment_store.get(&name).await?.ok_or_else(|| damaged(&segment_store.place(&name), "is missing"))?;
        Segment::decode(&bytes, &segment_store.place(&name), topic_id, first_seq)
    }

    /// The live entries after `after` and through `through`, as far as they fit a segment.
    async fn gather(&self, topic_id: u64, after: u64, through: u64) -> Result<Segment> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        let wanted = SEGMENT_ENTRIES.min((through - after) as usize);
        while entries.len() < wanted && bytes < SEGMENT_BYTES {
            let (_, page) = self.live_page(after + entries.len() as u64, wanted - entries.len()).await?;
            if page.is_empty() {
                return Err(crate::backend::rules::archive_moved(&self.name));
            }
            for entry in page {
                if bytes < SEGMENT_BYTES {
                    bytes += entry.payload.len();
                    entries.push(entry);
                }
            }
        }
        Ok(Segment { topic_id, entries })
    }

    async fn archive_segment(&self, info: &TopicInfo, segment_store: &SegmentStore, through: u64) -> Result<()> {
        let (location, floor, floor_created_at) = (segment_store.location.clone(), info.floor, info.floor_created_at);
        let archive = info.archive.clone().unwrap_or(ArchiveInfo { location, through: floor, floor, floor_created_at });
        let mut segment = self.gather(info.id, archive.through, through).await?;
        let name = self.segment_name(info.id, segment.first_seq());
        if !segment_store.create(&name, segment.encode()).await? {
            segment = self.load(segment_store, info.id, segment.first_seq()).await?;
            // A store that was restored, or lost its last writes, can have other entries under these seqs.
            let reach = segment.last().seq.min(self.info().await?.unwrap_or_default().last_seq);
            if self.gather(info.id, archive.through, reach).await?.entries != segment.entries {
                let remedy = "move it away if the live store is right";
                return Err(Error::new(
                    "damaged-segment",
                    format!("{} differs from the live entries; {remedy}", segment_store.place(&name)),
                ));
            }
        }
        let (first, last) = (segment.first_seq().to_be_bytes(), segment.last());
        let by_time = index_key(info.id, BY_TIME, &[sortable(last.created_at), last.seq]);
        self.records().put(&[(index_key(info.id, BY_SEQ, &[last.seq]), first), (by_time, first)]).await?;
        self.mark(info, &ArchiveInfo { through: last.seq, ..archive }).await
    }

    async fn mark(&self, info: &TopicInfo, archive: &ArchiveInfo) -> Result<()> {
        let from = info.archive.as_ref().map(|archive| archive.through);
        self.store.write(self.port()?.mark_archived(&self.name, info.id, from, archive)).await
    }

    /// Takes `segment_store` as the archive's place, if every segment has been copied there.
    async fn relocate(&self, info: &TopicInfo, archive: &ArchiveInfo, segment_store: &SegmentStore) -> Result<()> {
        let mut checked = archive.floor;
        while checked < archive.through {
            let segment = self.load(segment_store, info.id, checked + 1).await.map_err(|error| match error.code() {
                "damaged-segment" => Error::invalid(format!(
                    "topic {:?} is archived in {}; archive there, or first copy all of it to {} ({error})",
                    self.name, archive.location, segment_store.location
                )),
                _ => error,
            })?;
            checked = segment.last().seq;
        }
        self.mark(info, &ArchiveInfo { location: segment_store.location.clone(), ..archive.clone() }).await
    }

    /// The first segment that `reaches` far enough.
    ///
    /// The index only says where to start: an archiver that lost a race may have left a record in it.
    async fn find(
        &self,
        info: &TopicInfo,
        index: u8,
        position: u64,
        reaches: impl Fn(&Segment) -> bool,
    ) -> Result<Arc<Segment>> {
        let archive = info.archive.as_ref().ok_or_else(|| Error::trimmed(&self.name, info.floor))?;
        let known =
            self.cache.segment_store.lock().clone().filter(|segment_store| segment_store.location == archive.location);
        let segment_store =
            known.map_or_else(|| SegmentStore::open(&archive.location, self.store.options()).map(Arc::new), Ok)?;
        *self.cache.segment_store.lock() = Some(Arc::clone(&segment_store));

        let (from, to) = (index_key(info.id, index, &[position]), index_key(info.id, index + 1, &[]));
        // A malformed hint is harmless, because the search then starts from the first segment.
        let hint = self.records().scan(&from, Some(&to), 1).await?.pop().and_then(|(_, first)| first.try_into().ok());
        let mut first_seq = hint.map_or(0, u64::from_be_bytes).max(archive.floor + 1);
        loop {
            let is_it = |segment: &Arc<Segment>| (segment.topic_id, segment.first_seq()) == (info.id, first_seq);
            let cached = self.cache.segment.lock().clone().filter(is_it);
            let segment = match cached {
                Some(segment) => segment,
                None => Arc::new(self.load(&segment_store, info.id, first_seq).await?),
            };
            if reaches(&segment) {
                *self.cache.segment.lock() = Some(Arc::clone(&segment));
                return Ok(segment);
            }
            first_seq = segment.last().seq + 1;
        }
    }

    /// The segment that holds the entry after `after`.
    pub(super) async fn segment_after(&self, info: &TopicInfo, after: u64) -> Result<Arc<Segment>> {
        let segment = self.find(info, BY_SEQ, after + 1, |segment| segment.last().seq > after).await?;
        if segment.first_seq() <= after + 1 {
            Ok(segment)
        } else {
            Err(Error::corrupt(format_args!("the archive index of topic {:?}", self.name), "a segment is not in it"))
        }
    }

    pub(super) async fn seek_archived(&self, info: &TopicInfo, time: i64) -> Result<u64> {
        let segment = self.find(info, BY_TIME, sortable(time), |segment| segment.last().created_at >= time).await?;
        Ok(segment.first_seq() - 1 + segment.entries.partition_point(|entry| entry.created_at < time) as u64)
    }
}
