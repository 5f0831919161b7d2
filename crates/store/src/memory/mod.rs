//! The backend in this process's memory.

mod coordination;
mod expiring;
mod log;

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;

use compact_str::CompactString;
use parking_lot::Mutex;

use crate::backend::{
    Backend, Inbox, KvBackend, LatestBackend, PubSubBackend, RecordsBackend, Reply, every_port, rules,
};
use crate::hub::{BACKLOG, Hub, UNNUMBERED};
use crate::latest::{Outcome, Stored};
use crate::{Clock, Options, Record};
use expiring::Expiring;

type Map<V> = hashbrown::HashMap<CompactString, V, foldhash::fast::RandomState>;

#[derive(Default)]
pub(crate) struct Memory {
    clock: Clock,
    ring: usize,
    latest: Mutex<Expiring<Stored>>,
    values: Mutex<Expiring<Vec<u8>>>,
    counters: Mutex<Map<coordination::Counter>>,
    queues: Mutex<Map<coordination::Items>>,
    leases: Mutex<coordination::Registry>,
    channels: Arc<Hub>,
    topics: Mutex<Map<log::Ring>>,
    followers: Arc<Hub>,
    records: Mutex<Map<BTreeMap<Vec<u8>, Vec<u8>>>>,
}

#[inline]
fn answer<'a, T>(value: T) -> Reply<'a, T> {
    Reply::ready(Ok(value))
}

impl Memory {
    pub fn new(options: &Options) -> Self {
        Self { clock: options.clock.clone(), ring: options.ring, ..Self::default() }
    }

    #[inline]
    fn expiry(&self, ttl: Option<i64>) -> Option<i64> {
        ttl.map(|ttl| self.clock.now().saturating_add(ttl))
    }
}

impl Backend for Memory {
    every_port!();

    fn reclaim(&self) -> Reply<'_, bool> {
        self.latest.lock().sweep(&self.clock);
        self.values.lock().sweep(&self.clock);
        self.reclaim_coordination();
        answer(false)
    }
}

impl LatestBackend for Memory {
    fn transition<'a>(&'a self, key: &'a str, incoming: Stored, ttl: Option<i64>) -> Reply<'a, Outcome> {
        let (now, mut latest) = (self.clock.now(), self.latest.lock());
        let slot = latest.slot(key);
        let stored = slot.as_ref().filter(|slot| rules::is_live(slot.expires_at, now)).map(|slot| &slot.value);
        let outcome = rules::transition(key, stored, &incoming);
        if outcome.as_ref().is_ok_and(Outcome::changed) {
            let expires_at = ttl.map(|ttl| now.saturating_add(ttl));
            match slot {
                Some(slot) => {
                    slot.value = incoming;
                    slot.expires_at = expires_at;
                }
                None => latest.insert(key, incoming, expires_at, &self.clock),
            }
        }
        Reply::ready(outcome)
    }

    fn record<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Stored>> {
        answer(self.latest.lock().live(key, &self.clock).map(|slot| slot.value.clone()))
    }
}

impl KvBackend for Memory {
    fn get<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Vec<u8>>> {
        answer(self.values.lock().live(key, &self.clock).map(|slot| slot.value.clone()))
    }

    fn set<'a>(&'a self, key: &'a str, value: &'a [u8], ttl: Option<i64>) -> Reply<'a, ()> {
        let (expires_at, mut values) = (self.expiry(ttl), self.values.lock());
        // The old value's buffer is used again, unless it is much larger than the new value needs.
        match values.slot(key).filter(|slot| slot.value.capacity() <= 2 * value.len() + 16) {
            Some(slot) => {
                value.clone_into(&mut slot.value);
                slot.expires_at = expires_at;
            }
            None => values.insert(key, value.into(), expires_at, &self.clock),
        }
        answer(())
    }

    fn delete<'a>(&'a self, key: &'a str) -> Reply<'a, bool> {
        answer(self.values.lock().remove(key).is_some_and(|slot| slot.is_live(&self.clock)))
    }

    fn ttl<'a>(&'a self, key: &'a str) -> Reply<'a, Option<i64>> {
        let expires_at = self.values.lock().slot(key).and_then(|slot| slot.expires_at);
        answer(expires_at.map(|expires_at| expires_at.saturating_sub(self.clock.now())).filter(|left| *left > 0))
    }
}

impl PubSubBackend for Memory {
    fn publish<'a>(&'a self, channel: &'a str, message: &'a [u8]) -> Reply<'a, u64> {
        answer(self.channels.send(channel, UNNUMBERED, message))
    }

    fn subscribe<'a>(&'a self, channel: &'a str) -> Reply<'a, Box<dyn Inbox>> {
        answer(Box::new(self.channels.listen(channel, BACKLOG)))
    }
}

fn range<'a>(from: &'a [u8], to: Option<&'a [u8]>) -> (Bound<&'a [u8]>, Bound<&'a [u8]>) {
    (Bound::Included(from), to.map_or(Bound::Unbounded, Bound::Excluded))
}

impl RecordsBackend for Memory {
    fn put<'a>(&'a self, name: &'a str, records: &'a [(&'a [u8], &'a [u8])]) -> Reply<'a, ()> {
        let records = records.iter().map(|&(key, value)| (key.into(), value.into()));
        self.records.lock().entry(name.into()).or_default().extend(records);
        answer(())
    }

    fn scan<'a>(&'a self, name: &'a str, from: &'a [u8], to: Option<&'a [u8]>, limit: usize) -> Reply<'a, Vec<Record>> {
        let sets = self.records.lock();
        let records = sets.get(name).into_iter().flat_map(|set| set.range::<[u8], _>(range(from, to)));
        answer(records.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn delete_some<'a>(&'a self, name: &'a str, from: &'a [u8], to: Option<&'a [u8]>) -> Reply<'a, bool> {
        let mut sets = self.records.lock();
        if let Some(set) = sets.get_mut(name) {
            let (from, to) = range(from, to);
            set.extract_if((from.map(Vec::from), to.map(Vec::from)), |_, _| true).for_each(drop);
            if set.is_empty() {
                sets.remove(name);
            }
        }
        answer(false)
    }
}
