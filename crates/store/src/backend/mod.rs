//! What a backend implements. It is no part of the public API.
//!
//! Every method is one atomic step. Arguments have been checked against the limits, times and TTLs are in
//! milliseconds, and the caller applies the timeout. [`rules`] has the decisions, to run under a lock.

pub mod rules;

use futures_util::future::{BoxFuture, Either, Ready, ready, try_join_all};

use crate::latest::{Outcome, Stored};
use crate::log::{Append, ArchiveInfo, Entry, TopicInfo};
use crate::{Item, Lease, Received, Record, Reservation, Result};

/// An answer that is there already, or a future of one. The first costs no allocation and no timer.
#[must_use]
pub struct Reply<'a, T>(pub(crate) Timing<'a, T>);

pub(crate) enum Timing<'a, T> {
    Ready(Result<T>),
    Later(BoxFuture<'a, Result<T>>),
}

impl<'a, T> Reply<'a, T> {
    /// An answer that needed no waiting.
    #[inline]
    pub fn ready(result: Result<T>) -> Self {
        Self(Timing::Ready(result))
    }

    /// An answer to wait for. The future is dropped if it takes too long.
    pub fn later(future: impl Future<Output = Result<T>> + Send + 'a) -> Self {
        Self(Timing::Later(Box::pin(future)))
    }
}

impl<'a, T> IntoFuture for Reply<'a, T> {
    type Output = Result<T>;
    #[doc(hidden)]
    type IntoFuture = Either<Ready<Result<T>>, BoxFuture<'a, Result<T>>>;

    #[inline]
    fn into_future(self) -> Self::IntoFuture {
        match self.0 {
            Timing::Ready(result) => Either::Left(ready(result)),
            Timing::Later(future) => Either::Right(future),
        }
    }
}

/// A backend gives the ports that it has. Calls to the others fail with `unsupported`.
pub trait Backend: Send + Sync + 'static {
    /// Latest state.
    fn latest(&self) -> Option<&dyn LatestBackend> {
        None
    }
    /// Values by key.
    fn kv(&self) -> Option<&dyn KvBackend> {
        None
    }
    /// Counters.
    fn counters(&self) -> Option<&dyn CounterBackend> {
        None
    }
    /// Priority queues.
    fn queues(&self) -> Option<&dyn QueueBackend> {
        None
    }
    /// Leases.
    fn leases(&self) -> Option<&dyn LeaseBackend> {
        None
    }
    /// Channels.
    fn pubsub(&self) -> Option<&dyn PubSubBackend> {
        None
    }
    /// The event log. Its cursors and archives also need [`Backend::records`].
    fn log(&self) -> Option<&dyn LogBackend> {
        None
    }
    /// Ordered records.
    fn records(&self) -> Option<&dyn RecordsBackend> {
        None
    }
    /// Frees some of what has expired, and says whether there is more.
    fn reclaim(&self) -> Reply<'_, bool> {
        Reply::ready(Ok(false))
    }
    /// Rids its own files of whatever was deleted. It has no timeout, since it may have to rewrite them.
    fn purge(&self) -> Reply<'_, ()> {
        Reply::ready(Ok(()))
    }
}

/// The accessors of a backend that has every port.
macro_rules! every_port {
    () => {
        every_port!(
            latest LatestBackend, kv KvBackend, counters CounterBackend, queues QueueBackend, leases LeaseBackend,
            pubsub PubSubBackend, log LogBackend, records RecordsBackend
        );
    };
    ($($name:ident $port:ident),+) => {$(
        fn $name(&self) -> Option<&dyn $crate::backend::$port> {
            Some(self)
        }
    )+};
}
pub(crate) use every_port;

/// See [`Latest`](crate::latest::Latest).
pub trait LatestBackend: Sync {
    /// Judges `incoming` by [`rules::transition`]. If that is a change, stores it with a new TTL.
    fn transition<'a>(&'a self, key: &'a str, incoming: Stored, ttl: Option<i64>) -> Reply<'a, Outcome>;
    /// The record, unless it has expired.
    fn record<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Stored>>;
}

/// See [`Kv`](crate::Kv).
pub trait KvBackend: Sync {
    /// The live value.
    fn get<'a>(&'a self, key: &'a str) -> Reply<'a, Option<Vec<u8>>>;
    /// Replaces the value and its TTL.
    fn set<'a>(&'a self, key: &'a str, value: &'a [u8], ttl: Option<i64>) -> Reply<'a, ()>;
    /// Says whether there was a live value.
    fn delete<'a>(&'a self, key: &'a str) -> Reply<'a, bool>;
    /// What is left of a live value's TTL.
    fn ttl<'a>(&'a self, key: &'a str) -> Reply<'a, Option<i64>>;
}

/// See [`Counters`](crate::Counters). Each method first refunds the reservations that have expired.
pub trait CounterBackend: Sync {
    /// The total.
    fn total<'a>(&'a self, key: &'a str) -> Reply<'a, i64>;
    /// Adds by [`rules::add`], and gives the total.
    fn add<'a>(&'a self, key: &'a str, delta: i64) -> Reply<'a, i64>;
    /// Holds the reservation if [`rules::reserve`] allows it.
    fn reserve<'a>(&'a self, reservation: &'a Reservation, limit: i64, ttl: Option<i64>) -> Reply<'a, bool>;
    /// If one of this id and amount is held, replaces it with `actual`. Gives the total, and whether it was.
    fn settle<'a>(&'a self, reservation: &'a Reservation, actual: i64) -> Reply<'a, (i64, bool)>;
}

/// See [`Queue`](crate::Queue).
pub trait QueueBackend: Sync {
    /// Adds an item.
    fn enqueue<'a>(&'a self, queue: &'a str, payload: &'a [u8], priority: i64, ts: Option<i64>) -> Reply<'a, ()>;
    /// Takes the first `max` items, which is above 0.
    fn drain<'a>(&'a self, queue: &'a str, max: usize) -> Reply<'a, Vec<Item>>;
    /// The first item.
    fn peek<'a>(&'a self, queue: &'a str) -> Reply<'a, Option<Item>>;
    /// The number of items.
    fn depth<'a>(&'a self, queue: &'a str) -> Reply<'a, u64>;
}

/// See [`Leases`](crate::Leases).
pub trait LeaseBackend: Sync {
    /// Gives a token from [`rules::next_token`] and the expiry, unless it is `exclusive` and the lease is live.
    fn grant<'a>(&'a self, id: &'a str, value: &'a [u8], ttl: i64, exclusive: bool) -> Reply<'a, Option<(u64, i64)>>;
    /// Gives the new expiry, if the lease is live and has `token`.
    fn renew<'a>(&'a self, id: &'a str, token: Option<u64>, ttl: i64) -> Reply<'a, Option<i64>>;
    /// Ends the lease, if it is live and has `token`.
    fn evict<'a>(&'a self, id: &'a str, token: Option<u64>) -> Reply<'a, bool>;
    /// The lease, if it is live.
    fn lease<'a>(&'a self, id: &'a str) -> Reply<'a, Option<Lease>>;
    /// The live leases, in any order.
    fn list(&self) -> Reply<'_, Vec<Lease>>;
}

/// The receiving end of a subscription, which ends when it is dropped.
pub trait Inbox: Send {
    /// Waits for what is next. Dropping the reply must lose nothing.
    fn receive(&mut self) -> Reply<'_, Received>;
}

/// See [`PubSub`](crate::PubSub).
pub trait PubSubBackend: Sync {
    /// Sends, and gives the number of subscribers known.
    fn publish<'a>(&'a self, channel: &'a str, message: &'a [u8]) -> Reply<'a, u64>;
    /// Returns once the subscription is in effect.
    fn subscribe<'a>(&'a self, channel: &'a str) -> Reply<'a, Box<dyn Inbox>>;
}

/// See [`Topic`](crate::log::Topic). A [`TopicInfo`] is `None` for a topic that does not exist.
pub trait LogBackend: Sync {
    /// Stores the entries if [`rules::append`] allows it, and gives the topic as it then is.
    fn append<'a>(&'a self, topic: &'a str, append: &'a Append<'a>) -> Reply<'a, TopicInfo>;
    /// The topic, and as of the same instant the first [`rules::page_len`] entries after `after`.
    fn read<'a>(&'a self, topic: &'a str, after: u64, limit: usize) -> Reply<'a, (Option<TopicInfo>, Vec<Entry>)>;
    /// The topic, and the seq of the first entry still held that was created at `time` or later.
    fn seek<'a>(&'a self, topic: &'a str, time: i64) -> Reply<'a, (Option<TopicInfo>, Option<u64>)>;
    /// Deletes the entries through the seq that [`rules::trim`] gives, and gives the floor.
    fn trim<'a>(&'a self, topic: &'a str, id: u64, through: u64) -> Reply<'a, u64>;
    /// Records the archive by [`rules::archive`].
    fn mark_archived<'a>(
        &'a self,
        topic: &'a str,
        id: u64,
        from: Option<u64>,
        archive: &'a ArchiveInfo,
    ) -> Reply<'a, ()>;
    /// Deletes the topic, and says whether it existed.
    fn drop_topic<'a>(&'a self, topic: &'a str) -> Reply<'a, bool>;
    /// The names of the topics, in any order.
    fn topics(&self) -> Reply<'_, Vec<String>>;
    /// The time by the clock that stamps entries.
    fn now(&self) -> Reply<'_, i64>;
    /// An inbox that gets something when the topic may have grown. It is a hint: followers also poll.
    fn watch<'a>(&'a self, topic: &'a str) -> Reply<'a, Box<dyn Inbox>>;
}

/// See [`Records`](crate::Records). Ranges are never empty, and a limit is above 0.
pub trait RecordsBackend: Sync {
    /// Writes the records, in order.
    fn put<'a>(&'a self, name: &'a str, records: &'a [(&'a [u8], &'a [u8])]) -> Reply<'a, ()>;
    /// The first `limit` records of the range.
    fn scan<'a>(&'a self, name: &'a str, from: &'a [u8], to: Option<&'a [u8]>, limit: usize) -> Reply<'a, Vec<Record>>;
    /// For each of `starts`, the first record of the range from it to `to`, if there is one. They may come in any order.
    /// It need not be one atomic step.
    fn first_of_each<'a>(&'a self, name: &'a str, starts: &'a [Vec<u8>], to: &'a [u8]) -> Reply<'a, Vec<Record>> {
        let scans: Vec<_> = starts.iter().map(|from| self.scan(name, from, Some(to), 1).into_future()).collect();
        Reply::later(async { Ok(try_join_all(scans).await?.into_iter().flatten().collect()) })
    }
    /// Deletes the first records of the range, and says whether there may be more.
    fn delete_some<'a>(&'a self, name: &'a str, from: &'a [u8], to: Option<&'a [u8]>) -> Reply<'a, bool>;
}
