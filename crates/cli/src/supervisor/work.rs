//! One run of a connector.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::select_all;
use retide_formats::Error;
use retide_store::Store;
use retide_table::internal::{Health, Vitals};
use retide_table::{Notice, Table};
use tokio::task::JoinHandle;

use super::config::{Connector, Work};
use crate::store::Failure;
use crate::table::{ingest, sync};

/// How long a source gets to finish its commit. One that is cut off loses nothing either.
const GRACE: Duration = Duration::from_secs(5);

pub(super) struct Task {
    handle: JoinHandle<Result<Infallible, Failure>>,
    /// A sink has one for its rows and one for its adjustments.
    healths: [Arc<Health>; 2],
    /// It asks a source to stop. A sink has none, and is cut off.
    interrupt: Option<Arc<AtomicBool>>,
    started_at: Instant,
}

/// What a run has to work with.
struct Run {
    store: Store,
    connector: Arc<Connector>,
    healths: [Arc<Health>; 2],
    interrupt: Arc<AtomicBool>,
}

impl Run {
    fn warn(&self, warning: &str) {
        tracing::warn!(table = self.connector.table, connector = self.connector.name, "{warning}");
    }

    async fn open(&self) -> Result<Table, Failure> {
        Ok(Table::open(&self.store, &self.connector.table).await?)
    }

    async fn run(self, table: Option<Table>) -> Result<Infallible, Failure> {
        let table = match table {
            Some(table) => table,
            None => self.open().await?,
        };
        match &self.connector.work {
            Work::Ingest(args) => self.run_source(table, args).await,
            Work::Sync(args) => self.run_sink(table, args).await,
        }
    }

    async fn run_source(&self, table: Table, args: &ingest::Args) -> Result<Infallible, Failure> {
        // A refusal quotes its record, which may be private. `retide table rejects` has them all.
        let notify = |notice: Notice<'_>| {
            if let Notice::Warning(warning) = notice {
                self.warn(warning);
            }
        };
        let ingest = args.ingest()?.report_to(Arc::clone(&self.healths[0])).interrupt_on(Arc::clone(&self.interrupt));
        table.ingest(ingest.on_notice(notify)).boxed().await?;
        Err(Error::new("read", "the source has ended").into())
    }

    async fn run_sink(&self, mut table: Table, args: &sync::Args) -> Result<Infallible, Failure> {
        let warn = |warning: &str| self.warn(warning);
        loop {
            let targets = args.targets(&table).await?;
            let mut followers = Vec::new();
            for (target, health) in targets.iter().zip(&self.healths) {
                followers.push(target.follow(&table, health, &warn).boxed());
            }
            let failure = select_all(followers).await.0;
            if !sync::has_successor(&table, &failure).await? {
                return Err(failure);
            }
            table = self.open().await?;
        }
    }
}

impl Task {
    /// Without a `table`, it opens the connector's.
    pub fn start(store: &Store, table: Option<Table>, connector: &Arc<Connector>) -> Self {
        let (healths, interrupt) = Default::default();
        let run = Run { store: store.clone(), connector: Arc::clone(connector), healths, interrupt };
        Self {
            healths: run.healths.clone(),
            interrupt: matches!(connector.work, Work::Ingest(_)).then(|| Arc::clone(&run.interrupt)),
            handle: tokio::spawn(run.run(table)),
            started_at: Instant::now(),
        }
    }

    pub fn age(&self) -> Duration {
        self.started_at.elapsed()
    }

    /// The worst of the vitals of its rows and of its adjustments.
    pub fn vitals(&self) -> Vitals {
        let parts: Vec<Vitals> = self.healths.iter().map(|health| health.vitals()).collect();
        Vitals {
            lag: parts.iter().filter_map(|part| part.lag).max(),
            version: parts.iter().filter_map(|part| part.version).min(),
            outage: parts.into_iter().find_map(|part| part.outage),
        }
    }

    pub fn has_ended(&self) -> bool {
        self.handle.is_finished()
    }

    /// Why it has ended.
    pub async fn error(self) -> String {
        match self.handle.await {
            Ok(Err(Failure(error))) => error.to_string(),
            Err(panic) => panic.to_string(),
        }
    }

    pub async fn stop(mut self) {
        if let Some(interrupt) = &self.interrupt {
            interrupt.store(true, Ordering::SeqCst);
            if tokio::time::timeout(GRACE, &mut self.handle).await.is_ok() {
                return;
            }
        }
        self.handle.abort();
    }
}
