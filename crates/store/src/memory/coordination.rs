//! Counters, queues and leases in memory.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use foldhash::fast::RandomState;

use super::expiring::{Expiring, Slot};
use super::{Memory, answer};
use crate::backend::{CounterBackend, LeaseBackend, QueueBackend, Reply, rules};
use crate::{Clock, Item, Lease, Reservation, Result};

/// A reservation's id and amount.
type Hold = (u64, i64);

#[derive(Default)]
pub(super) struct Counter {
    total: i64,
    holds: hashbrown::HashMap<Hold, Option<i64>, RandomState>,
    by_expiry: BTreeSet<(i64, Hold)>,
}

impl Counter {
    #[cold]
    fn refund_expired(&mut self, clock: &Clock) {
        let now = clock.now();
        while let Some(&(_, hold)) =
            self.by_expiry.first().filter(|(expires_at, _)| !rules::is_live(Some(*expires_at), now))
        {
            self.by_expiry.pop_first();
            self.holds.remove(&hold);
            self.total = rules::refund(self.total, hold.1);
        }
    }

    fn is_blank(&self) -> bool {
        self.total == 0 && self.holds.is_empty()
    }
}

/// Priority, time, arrival and payload. The greatest comes first.
type Ranked = (i64, Reverse<i64>, Reverse<u64>, Vec<u8>);

#[derive(Default)]
pub(super) struct Items {
    heap: BinaryHeap<Ranked>,
    arrivals: u64,
}

#[derive(Default)]
pub(super) struct Registry {
    /// Each with its token and value.
    leases: Expiring<(u64, Vec<u8>)>,
    last_token: u64,
}

impl Registry {
    #[inline]
    fn held(&mut self, id: &str, token: Option<u64>, now: i64) -> Option<&mut Slot<(u64, Vec<u8>)>> {
        self.leases.slot(id).filter(|slot| rules::is_live(slot.expires_at, now) && rules::holds(slot.value.0, token))
    }
}

impl Memory {
    #[inline]
    fn with_counter<'a, T>(&self, key: &str, work: impl FnOnce(&mut Counter) -> Result<T>) -> Reply<'a, T> {
        let mut counters = self.counters.lock();
        if let Some(counter) = counters.get_mut(key) {
            if !counter.by_expiry.is_empty() {
                counter.refund_expired(&self.clock);
            }
            return Reply::ready(work(counter));
        }
        let mut counter = Counter::default();
        let result = work(&mut counter);
        if !counter.is_blank() {
            counters.insert(key.into(), counter);
        }
        Reply::ready(result)
    }

    pub(super) fn reclaim_coordination(&self) {
        self.counters.lock().retain(|_, counter| {
            counter.refund_expired(&self.clock);
            !counter.is_blank()
        });
        self.queues.lock().retain(|_, items| !items.heap.is_empty());
        self.leases.lock().leases.sweep(&self.clock);
    }
}

impl CounterBackend for Memory {
    fn total<'a>(&'a self, key: &'a str) -> Reply<'a, i64> {
        self.with_counter(key, |counter| Ok(counter.total))
    }

    fn add<'a>(&'a self, key: &'a str, delta: i64) -> Reply<'a, i64> {
        self.with_counter(key, |counter| rules::add(key, counter.total, delta).inspect(|total| counter.total = *total))
    }

    fn reserve<'a>(&'a self, reservation: &'a Reservation, limit: i64, ttl: Option<i64>) -> Reply<'a, bool> {
        let (hold, expires_at) = ((reservation.id(), reservation.amount()), self.expiry(ttl));
        self.with_counter(reservation.key(), |counter| {
            let Some(total) = rules::reserve(counter.total, hold.1, limit) else { return Ok(false) };
            counter.total = total;
            counter.holds.insert(hold, expires_at);
            if let Some(expires_at) = expires_at {
                counter.by_expiry.insert((expires_at, hold));
            }
            Ok(true)
        })
    }

    fn settle<'a>(&'a self, reservation: &'a Reservation, actual: i64) -> Reply<'a, (i64, bool)> {
        let hold = (reservation.id(), reservation.amount());
        self.with_counter(reservation.key(), |counter| {
            let hashbrown::hash_map::Entry::Occupied(held) = counter.holds.entry(hold) else {
                return Ok((counter.total, false));
            };
            counter.total = rules::add(reservation.key(), counter.total, actual - hold.1)?;
            if let Some(expires_at) = held.remove() {
                counter.by_expiry.remove(&(expires_at, hold));
            }
            Ok((counter.total, true))
        })
    }
}

impl QueueBackend for Memory {
    fn enqueue<'a>(&'a self, queue: &'a str, payload: &'a [u8], priority: i64, ts: Option<i64>) -> Reply<'a, ()> {
        let (ts, mut queues) = (ts.unwrap_or_else(|| self.clock.now()), self.queues.lock());
        let items = queues.entry(queue.into()).or_default();
        items.arrivals += 1;
        items.heap.push((priority, Reverse(ts), Reverse(items.arrivals), payload.into()));
        answer(())
    }

    fn drain<'a>(&'a self, queue: &'a str, max: usize) -> Reply<'a, Vec<Item>> {
        let mut queues = self.queues.lock();
        let Some(Items { heap, .. }) = queues.get_mut(queue) else { return answer(Vec::new()) };
        let mut items = Vec::with_capacity(max.min(heap.len()));
        items.extend(
            std::iter::from_fn(|| heap.pop())
                .take(max)
                .map(|(priority, ts, _, payload)| Item::new(payload, priority, ts.0)),
        );
        answer(items)
    }

    fn peek<'a>(&'a self, queue: &'a str) -> Reply<'a, Option<Item>> {
        let first = self.queues.lock().get(queue).and_then(|items| items.heap.peek().cloned());
        answer(first.map(|(priority, ts, _, payload)| Item::new(payload, priority, ts.0)))
    }

    fn depth<'a>(&'a self, queue: &'a str) -> Reply<'a, u64> {
        answer(self.queues.lock().get(queue).map_or(0, |items| items.heap.len() as u64))
    }
}

fn lease(id: &str, slot: &Slot<(u64, Vec<u8>)>) -> Lease {
    Lease::new(id.into(), slot.value.1.clone(), slot.value.0, slot.expires_at.unwrap_or(i64::MAX))
}

// The clock is read under the lock, so that no renewal acts on a time older than what a reader has seen.
impl LeaseBackend for Memory {
    fn grant<'a>(&'a self, id: &'a str, value: &'a [u8], ttl: i64, exclusive: bool) -> Reply<'a, Option<(u64, i64)>> {
        let (mut registry, now) = (self.leases.lock(), self.clock.now());
        if exclusive && registry.held(id, None, now).is_some() {
            return answer(None);
        }
        let (token, expires_at) = (rules::next_token(registry.last_token, now), now.saturating_add(ttl));
        registry.last_token = token;
        match registry.leases.slot(id).filter(|slot| slot.value.1 == value) {
            Some(slot) => {
                slot.value.0 = token;
                slot.expires_at = Some(expires_at);
            }
            None => registry.leases.insert(id, (token, value.into()), Some(expires_at), &self.clock),
        }
        answer(Some((token, expires_at)))
    }

    fn renew<'a>(&'a self, id: &'a str, token: Option<u64>, ttl: i64) -> Reply<'a, Option<i64>> {
        let (mut registry, now) = (self.leases.lock(), self.clock.now());
        answer(registry.held(id, token, now).map(|slot| *slot.expires_at.insert(now.saturating_add(ttl))))
    }

    fn evict<'a>(&'a self, id: &'a str, token: Option<u64>) -> Reply<'a, bool> {
        let (mut registry, now) = (self.leases.lock(), self.clock.now());
        answer(registry.held(id, token, now).is_some() && registry.leases.remove(id).is_some())
    }

    fn lease<'a>(&'a self, id: &'a str) -> Reply<'a, Option<Lease>> {
        answer(self.leases.lock().leases.live(id, &self.clock).map(|slot| lease(id, slot)))
    }

    fn list(&self) -> Reply<'_, Vec<Lease>> {
        let (registry, now) = (self.leases.lock(), self.clock.now());
        let live = registry.leases.iter().filter(|(_, slot)| rules::is_live(slot.expires_at, now));
        answer(live.map(|(id, slot)| lease(id, slot)).collect())
    }
}
