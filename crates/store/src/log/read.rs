//! Reads by seq and by time, across the live store and the archive.

use super::{Entry, Topic, TopicInfo};
use crate::backend::rules;
use crate::{Error, Result, limits};

impl Topic {
    /// The topic, and the entries after `after` that one request to the live store brings, checked for gaps.
    pub(super) async fn live_page(&self, after: u64, limit: usize) -> Result<(Option<TopicInfo>, Vec<Entry>)> {
        let limit = limits::count(limit);
        let (info, entries) = self.store.read(self.port()?.read(&self.name, after.min(i64::MAX as u64), limit)).await?;
        self.check_cursor(info.as_ref(), after)?;
        let due = info.as_ref().map_or(0, |info| rules::page_len(info, after, limit));
        let whole = entries.iter().zip(after + 1..).take_while(|(entry, seq)| entry.seq == *seq).count();
        if whole < due.max(entries.len()) {
            let fault = format!("entry {} is missing", after + 1 + whole as u64);
            return Err(Error::corrupt(format_args!("topic {:?}", self.name), fault));
        }
        Ok((info, entries))
    }

    pub(super) async fn page(&self, after: u64, limit: usize) -> Result<(Option<TopicInfo>, Vec<Entry>)> {
        match self.live_page(after, limit).await? {
            (Some(info), _) if after < info.earliest_cursor() => {
                Err(Error::trimmed(&self.name, info.earliest_cursor()))
            }
            (Some(info), _) if after < info.floor => {
                let entries = self.segment_after(&info, after).await?.entries_after(after, limit);
                Ok((Some(info), entries))
            }
            page => Ok(page),
        }
    }

    /// Like [`Topic::read`], but it stops at about 16 MiB. It is empty only at the end of the topic.
    pub async fn read_some(&self, after: u64, limit: usize) -> Result<Vec<Entry>> {
        Ok(self.page(after, limit).await?.1)
    }

    /// [`Topic::read_some`], and the seq of the topic's last entry as of the same request.
    #[doc(hidden)]
    pub async fn read_some_with_end(&self, after: u64, limit: usize) -> Result<(Vec<Entry>, u64)> {
        let (info, entries) = self.page(after, limit).await?;
        Ok((entries, info.map_or(0, |info| info.last_seq)))
    }

    /// The first `limit` entries after the cursor `after`. It is an error if some of them were trimmed.
    pub async fn read(&self, after: u64, limit: usize) -> Result<Vec<Entry>> {
        self.read_until(after, i64::MAX, limit).await
    }

    async fn read_until(&self, after: u64, until: i64, limit: usize) -> Result<Vec<Entry>> {
        let (Some(info), mut entries) = self.page(after, limit).await? else { return Ok(Vec::new()) };
        let is_wanted = |entry: &Entry| entry.created_at <= until;
        while let Some(last) = entries.last().filter(|last| last.seq < info.last_seq && is_wanted(last))
            && entries.len() < limit
        {
            entries.extend(self.pinned(info.id).read_some(last.seq, limit - entries.len()).await?);
        }
        entries.truncate(entries.partition_point(is_wanted));
        Ok(entries)
    }

    /// The cursor just before the first entry created at `time` or later.
    pub async fn seek(&self, time: i64) -> Result<u64> {
        let (info, first_live) = self.store.read(self.port()?.seek(&self.name, time)).await?;
        self.check_pin(info.as_ref())?;
        let Some(info) = info else { return Ok(0) };
        match &info.archive {
            _ if info.floor == 0 || time > info.floor_created_at => Ok(first_live.map_or(info.last_seq, |seq| seq - 1)),
            Some(archive) if archive.floor == 0 || time > archive.floor_created_at => {
                self.seek_archived(&info, time).await
            }
            _ => Err(Error::trimmed(&self.name, info.earliest_cursor())),
        }
    }

    /// The first `limit` entries created at `time` or later. Go on with [`Topic::read`].
    pub async fn since(&self, time: i64, limit: usize) -> Result<Vec<Entry>> {
        self.between(time, i64::MAX, limit).await
    }

    /// The first `limit` entries created from `from` to `until`, both included.
    pub async fn between(&self, from: i64, until: i64, limit: usize) -> Result<Vec<Entry>> {
        let mut after = self.seek(from).await?;
        loop {
            let entries = self.read_until(after, until, limit).await?;
            // Seeking a time to come gives the end of the topic, and earlier entries may have arrived since.
            match entries.iter().rfind(|entry| entry.created_at < from) {
                Some(early) => after = early.seq,
                None => return Ok(entries),
            }
        }
    }
}
