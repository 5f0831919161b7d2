//! The event log in memory.

use std::collections::VecDeque;

use super::{Memory, answer};
use crate::Result;
use crate::backend::{Inbox, LogBackend, Reply, rules};
use crate::hub::UNNUMBERED;
use crate::log::{Append, ArchiveInfo, Entry, TopicInfo};

#[derive(Default)]
pub(super) struct Ring {
    info: TopicInfo,
    /// From the entry after the floor.
    entries: VecDeque<Entry>,
}

impl Ring {
    fn trim(&mut self, topic: &str, id: u64, through: u64) -> Result<u64> {
        let floor = rules::trim(topic, Some(&self.info), id, through)?;
        if let Some(last) = self.entries.drain(..(floor - self.info.floor) as usize).next_back() {
            self.info.floor = floor;
            self.info.floor_created_at = last.created_at;
        }
        Ok(floor)
    }
}

impl Memory {
    fn with_ring<'a, T>(&self, topic: &str, work: impl FnOnce(&mut Ring) -> Result<T>) -> Reply<'a, T> {
        Reply::ready(self.topics.lock().get_mut(topic).ok_or_else(|| rules::dropped(topic)).and_then(work))
    }
}

impl LogBackend for Memory {
    fn append<'a>(&'a self, topic: &'a str, append: &'a Append<'a>) -> Reply<'a, TopicInfo> {
        let mut topics = self.topics.lock();
        let appended = rules::append(topic, topics.get(topic).map(|ring| &ring.info), append, self.clock.now());
        Reply::ready(appended.and_then(|info| {
            let ring = topics.entry(topic.into()).or_default();
            let entries = (ring.info.last_seq + 1..).zip(append.entries);
            ring.entries.extend(entries.map(|(seq, payload)| Entry::new(seq, info.last_created_at, payload.to_vec())));
            ring.info = info;
            ring.trim(topic, ring.info.id, ring.info.last_seq.saturating_sub(self.ring as u64))?;
            self.followers.send(topic, UNNUMBERED, &[]);
            Ok(ring.info.clone())
        }))
    }

    fn read<'a>(&'a self, topic: &'a str, after: u64, limit: usize) -> Reply<'a, (Option<TopicInfo>, Vec<Entry>)> {
        let topics = self.topics.lock();
        let Some(Ring { info, entries }) = topics.get(topic) else { return answer((None, Vec::new())) };
        let from = (after.clamp(info.floor, info.last_seq) - info.floor) as usize;
        answer((Some(info.clone()), entries.range(from..from + rules::page_len(info, after, limit)).cloned().collect()))
    }

    fn seek<'a>(&'a self, topic: &'a str, time: i64) -> Reply<'a, (Option<TopicInfo>, Option<u64>)> {
        let topics = self.topics.lock();
        let Some(Ring { info, entries }) = topics.get(topic) else { return answer((None, None)) };
        let first = entries.get(entries.partition_point(|entry| entry.created_at < time));
        answer((Some(info.clone()), first.map(|entry| entry.seq)))
    }

    fn trim<'a>(&'a self, topic: &'a str, id: u64, through: u64) -> Reply<'a, u64> {
        self.with_ring(topic, |ring| ring.trim(topic, id, through))
    }

    fn mark_archived<'a>(
        &'a self,
        topic: &'a str,
        id: u64,
        from: Option<u64>,
        archive: &'a ArchiveInfo,
    ) -> Reply<'a, ()> {
        self.with_ring(topic, |ring| {
            rules::archive(topic, Some(&ring.info), id, from, archive).map(|info| ring.info = info)
        })
    }

    fn drop_topic<'a>(&'a self, topic: &'a str) -> Reply<'a, bool> {
        answer(self.topics.lock().remove(topic).is_some())
    }

    fn topics(&self) -> Reply<'_, Vec<String>> {
        answer(self.topics.lock().keys().map(ToString::to_string).collect())
    }

    fn now(&self) -> Reply<'_, i64> {
        answer(self.clock.now())
    }

    fn watch<'a>(&'a self, topic: &'a str) -> Reply<'a, Box<dyn Inbox>> {
        answer(Box::new(self.followers.listen(topic, 1)))
    }
}
