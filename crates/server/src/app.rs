//! What all requests share.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use retide_table::{Store, Table};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::metrics::Metrics;
use crate::problem::{Problem, Result};
use crate::settings::Settings;

const MAX_REQUESTS: usize = 1024;
const MAX_BODIES_BYTES: usize = 128 << 20;
const MAX_SUBSCRIBERS: usize = 256;
const MAX_REPLAYS: usize = 8;

pub(crate) type Shared = axum::extract::State<Arc<App>>;

pub(crate) struct App {
    pub store: Store,
    pub settings: Settings,
    pub metrics: Metrics,
    pub requests: Quota,
    pub body_bytes: Quota,
    pub subscribers: Quota,
    /// Replays, explanations and searches for events, which keep a core busy.
    pub replays: Quota,
    pub is_stopping: watch::Sender<bool>,
    /// The open tables, by name. A handle keeps its engine in memory once the table has been written to.
    tables: Mutex<HashMap<String, Table>>,
}

/// A limit on how much of a resource is in use at once, with the resource's name for messages. A request that would
/// exceed it is refused, and does not wait.
pub(crate) struct Quota(Arc<Semaphore>, &'static str);

impl Quota {
    pub fn take(&self, amount: usize) -> Result<OwnedSemaphorePermit> {
        let permit = Arc::clone(&self.0).try_acquire_many_owned(amount as u32);
        permit.map_err(|_| Problem::new("overloaded", format!("the server has too many {}; try again shortly", self.1)))
    }
}

impl App {
    pub fn new(store: Store, settings: Settings) -> Self {
        let quota = |most, what| Quota(Arc::new(Semaphore::new(most)), what);
        Self {
            store,
            settings,
            metrics: Metrics::new(),
            requests: quota(MAX_REQUESTS, "requests under way"),
            body_bytes: quota(MAX_BODIES_BYTES, "bytes of requests under way"),
            subscribers: quota(MAX_SUBSCRIBERS, "subscribers"),
            replays: quota(MAX_REPLAYS, "replays under way"),
            is_stopping: watch::Sender::new(false),
            tables: Mutex::default(),
        }
    }

    async fn table(&self, name: &str) -> Result<Table> {
        if let Some(known) = self.tables.lock().get(name) {
            return Ok(known.newest());
        }
        let table = Table::open(&self.store, name).await?;
        Ok(self.tables.lock().entry(name.into()).or_insert(table).clone())
    }

    pub fn known_tables(&self) -> Vec<Table> {
        self.tables.lock().values().map(Table::newest).collect()
    }

    pub fn forget(&self, name: &str) {
        self.tables.lock().remove(name);
    }

    /// Runs `work` on a table. If the cached handle is stale, because the table was rebuilt or was dropped and created
    /// again, it opens the table anew and runs `work` once more.
    pub async fn on_table<T, F>(&self, name: &str, work: impl Fn(Table) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let table = self.table(name).await?;
        match work(table.clone()).await {
            Err(problem) if problem.code == "dropped" => {}
            // A 400 may come from checking the request against the old definition. A `rebuilt` may be about the
            // request's cursor and not the handle. So both are retried only if the handle is stale.
            Err(problem)
                if (problem.status == 400 || problem.code == "rebuilt") && table.is_stale().await == Ok(true) => {}
            result => return result,
        }
        self.forget(name);
        work(self.table(name).await?).await
    }

    /// Runs `work` on every table. A table for which it fails is logged and skipped, unless the store is unavailable.
    pub async fn on_tables<T, F>(&self, work: impl Fn(Table) -> F) -> Result<Vec<T>>
    where
        F: Future<Output = Result<T>>,
    {
        let names = Table::list(&self.store).await?;
        let mut results = Vec::new();
        self.tables.lock().retain(|name, _| names.binary_search(name).is_ok());
        for name in names {
            match self.on_table(&name, &work).await {
                Ok(result) => results.push(result),
                Err(problem) if problem.status == 503 => return Err(problem),
                Err(problem) => crate::log::problem("table-skipped", &problem),
            }
        }
        Ok(results)
    }
}
