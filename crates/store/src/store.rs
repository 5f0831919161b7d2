//! The handle that every port comes from.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;

use crate::backend::{Backend, Reply, Timing};
use crate::latest::{Json, Latest};
use crate::log::Topic;
use crate::task::Task;
use crate::{Counters, Error, Kv, Leases, Options, PubSub, Queue, Records, Result};

const RECLAIM_EVERY: Duration = Duration::from_secs(10);

/// An open store. Clones are cheap, and share its connections.
#[derive(Clone)]
pub struct Store(Arc<Inner>);

struct Inner {
    backend: Arc<dyn Backend>,
    name: String,
    options: Options,
    /// Starts at random, so that the ids of different instances do not meet.
    next_id: AtomicU64,
    _reclaimer: Option<Task>,
}

impl Store {
    /// Opens `url` with the default [`Options`].
    pub async fn open(url: &str) -> Result<Self> {
        Options::new().open(url).await
    }

    pub(crate) fn new(backend: impl Backend, name: String, options: Options) -> Result<Self> {
        let random = getrandom::u64().map_err(|error| Error::new("backend", format!("no random numbers: {error}")))?;
        let backend: Arc<dyn Backend> = Arc::new(backend);
        let start = |_| Task::spawn(keep_reclaiming(Arc::clone(&backend), options.timeout));
        // Outside a runtime there is no background task.
        let _reclaimer = tokio::runtime::Handle::try_current().ok().map(start);
        Ok(Self(Arc::new(Inner { backend, name, options, next_id: random.into(), _reclaimer })))
    }

    /// Latest state, with values of type `V` as JSON.
    pub fn latest<V>(&self) -> Latest<V, Json> {
        Latest::new(self.clone())
    }

    /// Values by key, which may expire.
    pub fn kv(&self) -> Kv {
        Kv(self.clone())
    }

    /// Counters, with reservations against a limit.
    pub fn counters(&self) -> Counters {
        Counters(self.clone())
    }

    /// The priority queue of this name.
    pub fn queue(&self, name: &str) -> Queue {
        Queue::new(self.clone(), name)
    }

    /// The registry of leases.
    pub fn leases(&self) -> Leases {
        Leases(self.clone())
    }

    /// Channels that deliver to whoever is listening.
    pub fn pubsub(&self) -> PubSub {
        PubSub(self.clone())
    }

    /// The event log's topic of this name. The first append creates it.
    pub fn topic(&self, name: &str) -> Topic {
        Topic::new(self.clone(), name)
    }

    /// The names of the topics, in order.
    pub async fn topics(&self) -> Result<Vec<String>> {
        let mut names = self.read(self.port("an event log", Backend::log)?.topics()).await?;
        names.sort_unstable();
        Ok(names)
    }

    /// The set of ordered records of this name.
    pub fn records(&self, name: &str) -> Records {
        Records::new(self.clone(), name)
    }

    /// Frees what has expired, and shrinks a SQLite file.
    /// An open store does so every 10 s, so only a short-lived program needs this.
    pub async fn reclaim(&self) -> Result<()> {
        while self.read(self.0.backend.reclaim()).await? {}
        Ok(())
    }

    /// For tables: leaves nothing that was deleted in a SQLite file or its WAL. Writers wait while it rewrites the file.
    #[doc(hidden)]
    pub async fn purge(&self) -> Result<()> {
        self.reclaim().await?;
        self.0.backend.purge().await
    }

    /// The backend, for one of your own to wrap.
    pub fn backend(&self) -> &dyn Backend {
        &*self.0.backend
    }

    #[inline]
    pub(crate) fn options(&self) -> &Options {
        &self.0.options
    }

    /// An id that no other call or instance has, in the range of a positive `i64`.
    #[inline]
    pub(crate) fn new_id(&self) -> u64 {
        self.0.next_id.fetch_add(1, Ordering::Relaxed) & (u64::MAX >> 1)
    }

    #[inline]
    pub(crate) fn port<'a, P: ?Sized>(
        &'a self,
        what: &str,
        port: impl FnOnce(&'a dyn Backend) -> Option<&'a P>,
    ) -> Result<&'a P> {
        port(&*self.0.backend).ok_or_else(|| Error::new("unsupported", format!("this backend lacks {what}")))
    }

    #[inline]
    pub(crate) async fn read<T>(&self, reply: Reply<'_, T>) -> Result<T> {
        match reply.0 {
            Timing::Ready(result) => result,
            Timing::Later(future) => self.in_time(future, false).await,
        }
    }

    #[inline]
    pub(crate) async fn write<T>(&self, reply: Reply<'_, T>) -> Result<T> {
        match reply.0 {
            Timing::Ready(result) => result,
            Timing::Later(future) => self.in_time(future, true).await,
        }
    }

    async fn in_time<T>(&self, future: BoxFuture<'_, Result<T>>, writes: bool) -> Result<T> {
        within(self.0.options.timeout, &self.0.name, future).await.map_err(|error| {
            let is_in_doubt = writes && error.may_have_written();
            error.in_doubt_if(is_in_doubt)
        })
    }
}

/// Gives up on `future` after `timeout`, with no knowledge of how far it got.
pub(crate) async fn within<T>(timeout: Duration, name: &str, future: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(timeout, future).await.unwrap_or_else(|_| {
        Err(Error::new("timeout", format!("{name} did not answer in {timeout:?} (its timeout_ms)")).in_doubt())
    })
}

async fn keep_reclaiming(backend: Arc<dyn Backend>, timeout: Duration) {
    loop {
        tokio::time::sleep(RECLAIM_EVERY).await;
        loop {
            match within(timeout, "the store", backend.reclaim().into_future()).await {
                Ok(true) => {}
                Ok(false) => break,
                // A failure here shows in the caller's own calls too, and the next round makes up for it.
                Err(error) => {
                    tracing::debug!(%error, "cannot free what has expired; trying again later");
                    break;
                }
            }
        }
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Store").field(&self.0.name).finish()
    }
}
