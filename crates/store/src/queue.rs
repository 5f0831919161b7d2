//! Priority queues.

use crate::backend::{Backend, QueueBackend};
use crate::{Result, Store, limits};

/// A queue in order of priority, highest first; then of time, earliest first; then of arrival.
#[derive(Clone, Debug)]
pub struct Queue {
    store: Store,
    name: Result<String>,
}

/// What a [`Queue`] holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Item {
    /// What was enqueued.
    pub payload: Vec<u8>,
    /// Higher comes first.
    pub priority: i64,
    /// Within a priority, earlier comes first.
    pub ts: i64,
}

impl Item {
    /// For backends.
    #[inline]
    pub fn new(payload: Vec<u8>, priority: i64, ts: i64) -> Self {
        Self { payload, priority, ts }
    }
}

impl Queue {
    pub(crate) fn new(store: Store, name: &str) -> Self {
        Self { store, name: limits::name(name).map(|()| name.into()) }
    }

    #[inline]
    fn port(&self) -> Result<(&dyn QueueBackend, &str)> {
        Ok((self.store.port("queues", Backend::queues)?, self.name.as_ref().map_err(Clone::clone)?))
    }

    /// Adds an item. `ts` defaults to the store's clock. Equal items stay two.
    #[inline]
    pub async fn enqueue(&self, payload: impl AsRef<[u8]>, priority: i64, ts: Option<i64>) -> Result<()> {
        limits::value(payload.as_ref())?;
        let (port, name) = self.port()?;
        self.store.write(port.enqueue(name, payload.as_ref(), priority, ts)).await
    }

    /// Removes the first `max` items and gives them. No other caller gets them, even if this reply is lost.
    #[inline]
    pub async fn drain(&self, max: usize) -> Result<Vec<Item>> {
        let (port, name) = self.port()?;
        if max == 0 { Ok(Vec::new()) } else { self.store.write(port.drain(name, limits::count(max))).await }
    }

    /// The first item, which stays.
    pub async fn peek(&self) -> Result<Option<Item>> {
        let (port, name) = self.port()?;
        self.store.read(port.peek(name)).await
    }

    /// How many items there are.
    pub async fn depth(&self) -> Result<u64> {
        let (port, name) = self.port()?;
        self.store.read(port.depth(name)).await
    }
}
