//! The event log on Redis: per topic a hash of its state, a stream with ids `<seq>-0`, and an index by time.

use futures_util::{StreamExt, TryStreamExt, stream};
use redis::cmd;

use super::Redis;
use super::reply::Fields;
use super::script::{Call, script};
use crate::Result;
use crate::backend::{Inbox, LogBackend, Reply, rules};
use crate::log::{Append, ArchiveInfo, Entry, TopicInfo};

fn info(reply: &mut Fields<'_>) -> Result<Option<TopicInfo>> {
    let mut fields = reply.list()?;
    if fields.is_empty() {
        return Ok(None);
    }
    Ok(Some(TopicInfo {
        id: fields.unsigned()?,
        last_seq: fields.unsigned()?,
        last_created_at: fields.integer()?,
        floor: fields.unsigned()?,
        floor_created_at: fields.integer()?,
        appended_bytes: fields.unsigned()?,
        largest_entry: fields.unsigned()?,
        archive: match fields.optional_text()? {
            None => None,
            Some(location) => Some(ArchiveInfo {
                location,
                through: fields.unsigned()?,
                floor: fields.unsigned()?,
                floor_created_at: fields.integer()?,
            }),
        },
    }))
}

fn entry(entries: &mut Fields<'_>) -> Result<Entry> {
    let mut entry = entries.list()?;
    let seq = entry.text()?.strip_suffix("-0").and_then(|seq| seq.parse().ok()).ok_or_else(|| entry.malformed())?;
    let mut fields = entry.list()?;
    let (_, created_at, _, payload) = (fields.bytes()?, fields.integer()?, fields.bytes()?, fields.bytes()?);
    Ok(Entry::new(seq, created_at, payload))
}

impl Redis {
    /// Every step answers with the topic as it then is, and then with its own result.
    async fn on_topic<T>(
        &self,
        topic: &str,
        step: &str,
        args: impl FnOnce(Call<'_>) -> Call<'_>,
        read: fn(&mut Fields<'_>) -> Result<T>,
    ) -> Result<(Option<TopicInfo>, T)> {
        let key = self.key("topic", topic);
        let call = script!("common", "topic").on(&key, &[":entries", ":stamps"]).arg(step);
        let mut reply = args(call).run(self).await?.list()?;
        Ok((info(&mut reply)?, read(&mut reply)?))
    }

    async fn try_append(&self, topic: &str, append: &Append<'_>, may_create: bool) -> Result<Option<TopicInfo>> {
        let wake_channel = self.subscriber.channel("bell", topic);
        let new_id = may_create.then_some(append.new_id);
        let appended = self.on_topic(
            topic,
            "append",
            |call| {
                let call = call.arg(wake_channel).optional(append.expected_id).optional(append.expected_last_seq);
                append.entries.iter().fold(call.optional(new_id), |call, entry| call.arg(entry))
            },
            |reply| reply.flag(),
        );
        match appended.await? {
            (info, true) => Ok(info),
            // The rule says why the script refused, unless the topic is yet to be created.
            (info, false) => rules::append(topic, info.as_ref(), append, 0).map(|_| None),
        }
    }

    /// Adds a topic to the set of names with `SADD`, or removes it with `SREM`. The set is in another cluster slot than
    /// the topic, so the two cannot change atomically. It may list a dropped topic, but never lacks a live one.
    async fn change_names(&self, change: &str, topic: &str) -> Result<()> {
        let key = format!("{}:topics", self.namespace);
        self.send(&key, cmd(change).arg(&key).arg(topic)).await.map(drop)
    }

    async fn exists(&self, topic: &str) -> Result<bool> {
        let key = self.key("topic", topic);
        self.send(&key, cmd("EXISTS").arg(&key)).await?.flag()
    }
}

impl LogBackend for Redis {
    fn append<'a>(&'a self, topic: &'a str, append: &'a Append<'a>) -> Reply<'a, TopicInfo> {
        Reply::later(async move {
            if let Some(info) = self.try_append(topic, append, false).await? {
                return Ok(info);
            }
            self.change_names("SADD", topic).await.map_err(|error| error.in_doubt_if(false))?;
            let info = self.try_append(topic, append, true).await?.ok_or_else(|| rules::dropped(topic))?;
            // A concurrent drop may have removed the name, so it is added again. The append stands even if this fails.
            if let Err(error) = self.change_names("SADD", topic).await {
                tracing::debug!(topic, %error, "cannot confirm that a new topic is in the list of topics");
            }
            Ok(info)
        })
    }

    fn read<'a>(&'a self, topic: &'a str, after: u64, limit: usize) -> Reply<'a, (Option<TopicInfo>, Vec<Entry>)> {
        let entries = |reply: &mut Fields<'_>| reply.list()?.each(entry);
        Reply::later(self.on_topic(
            topic,
            "read",
            move |call| call.arg(after).arg(limit).arg(rules::PAGE_BYTES),
            entries,
        ))
    }

    fn seek<'a>(&'a self, topic: &'a str, time: i64) -> Reply<'a, (Option<TopicInfo>, Option<u64>)> {
        let first = |reply: &mut Fields<'_>| Ok(reply.optional_integer()?.map(i64::unsigned_abs));
        Reply::later(self.on_topic(topic, "seek", move |call| call.arg(time), first))
    }

    fn trim<'a>(&'a self, topic: &'a str, id: u64, through: u64) -> Reply<'a, u64> {
        Reply::later(async move {
            let (info, ()) = self.on_topic(topic, "trim", |call| call.arg(id).arg(through), |_| Ok(())).await?;
            Ok(rules::same_topic(topic, info.as_ref(), id)?.floor)
        })
    }

    fn mark_archived<'a>(
        &'a self,
        topic: &'a str,
        id: u64,
        from: Option<u64>,
        archive: &'a ArchiveInfo,
    ) -> Reply<'a, ()> {
        Reply::later(async move {
            let ArchiveInfo { location, through, floor, floor_created_at } = archive;
            let marked = self.on_topic(
                topic,
                "archive",
                |call| call.arg(id).optional(from).arg(location).arg(through).arg(floor).arg(floor_created_at),
                |reply| reply.flag(),
            );
            let (info, is_marked) = marked.await?;
            rules::same_topic(topic, info.as_ref(), id)?;
            if is_marked { Ok(()) } else { Err(rules::archive_moved(topic)) }
        })
    }

    fn drop_topic<'a>(&'a self, topic: &'a str) -> Reply<'a, bool> {
        Reply::later(async move {
            let key = self.key("topic", topic);
            let mut unlink = cmd("UNLINK");
            unlink.arg(&key).arg(format!("{key}:entries")).arg(format!("{key}:stamps"));
            let existed = self.send(&key, &unlink).await?.flag()?;
            self.change_names("SREM", topic).await?;
            if self.exists(topic).await? {
                self.change_names("SADD", topic).await?;
            }
            Ok(existed)
        })
    }

    fn topics(&self) -> Reply<'_, Vec<String>> {
        Reply::later(async move {
            let key = format!("{}:topics", self.namespace);
            let names = self.send(&key, cmd("SMEMBERS").arg(&key)).await?.list()?.each(Fields::text)?;
            let checked = stream::iter(names).map(|name| async { Ok(self.exists(&name).await?.then_some(name)) });
            let names: Result<Vec<_>> = checked.buffer_unordered(256).try_collect().await;
            Ok(names?.into_iter().flatten().collect())
        })
    }

    fn now(&self) -> Reply<'_, i64> {
        Reply::later(async move {
            let mut time = self.send(&self.namespace, &cmd("TIME")).await?.list()?;
            Ok(time.integer()? * 1000 + time.integer()? / 1000)
        })
    }

    fn watch<'a>(&'a self, topic: &'a str) -> Reply<'a, Box<dyn Inbox>> {
        Reply::later(self.subscriber.subscribe(self.subscriber.channel("bell", topic), 1))
    }
}
