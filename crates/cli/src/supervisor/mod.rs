//! Runs the sources and sinks of `retide serve --config`, and starts them again when they fail.
//!
//! Servers that share a store agree on one *owner* for each connector, by a lease. The lease only saves work. If an
//! owner is paused past it, a source's position and a sink's version still keep everything to exactly once.

pub mod config;
mod work;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use config::Connector;
use retide_store::{Lease, Store};
use retide_table::internal::{ConnectorReport, ConnectorReports};
use retide_table::{ConnectorState, Table};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;
use work::Task;

use crate::store::Failure;

/// A server that dies is replaced after this long.
const LEASE: Duration = Duration::from_secs(10);
/// How often an owner renews its lease and reports, and how often the others try for the lease.
const TICK: Duration = Duration::from_secs(1);
/// A report that has not changed is stored this often, to show that its owner is alive.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// The pause before a connector that failed is started again. It doubles while it goes on failing.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// The connectors of one server.
pub struct Supervisor {
    tasks: JoinSet<()>,
    stop: watch::Sender<bool>,
}

impl Supervisor {
    /// `owner` names this server in the tables' status.
    pub async fn start(store: &Store, connectors: Vec<Connector>, owner: &str) -> Result<Self, Failure> {
        let (stop, is_stopping) = watch::channel(false);
        let mut supervised = Vec::new();
        let mut tables = BTreeMap::new();
        for connector in &connectors {
            // A mistyped name should fail at once.
            let table = Table::open(store, &connector.table).await?;
            let table = tables.entry(&connector.table).or_insert(table).clone();
            let reports = ConnectorReports::new(store, &connector.table);
            for known in table.status().await?.connectors {
                let is_listed =
                    connectors.iter().any(|other| other.table == connector.table && other.name == known.name);
                if !is_listed && known.state == ConnectorState::Stopped {
                    reports.delete(&known.name).await?;
                }
            }
            let (store, connector, is_stopping) = (store.clone(), Arc::new(connector.clone()), is_stopping.clone());
            supervised.push(Supervised { store, table, connector, reports, owner: owner.into(), is_stopping });
        }
        Ok(Self { tasks: supervised.into_iter().map(Supervised::run).collect(), stop })
    }

    /// Stops the connectors, and leaves them to other servers.
    pub async fn stop(mut self) {
        self.stop.send_replace(true);
        while let Some(finished) = self.tasks.join_next().await {
            if let Err(error) = finished {
                tracing::warn!(%error, "the supervision of a connector did not finish");
            }
        }
    }
}

/// One connector, whether or not this server owns it.
struct Supervised {
    store: Store,
    /// A table's connectors share this handle, and so its engine.
    table: Table,
    connector: Arc<Connector>,
    reports: ConnectorReports,
    owner: String,
    is_stopping: watch::Receiver<bool>,
}

/// What an owner says of its connector, and what it last stored of that.
struct Reporting {
    report: ConnectorReport,
    stored: Option<(ConnectorReport, Instant)>,
}

impl Supervised {
    /// Waits a moment. It returns false if the server is stopping.
    async fn tick(&mut self) -> bool {
        tokio::select! {
            () = sleep(TICK) => true,
            _ = self.is_stopping.wait_for(|is_stopping| *is_stopping) => false,
        }
    }

    async fn run(mut self) {
        loop {
            match self.reports.claim(&self.connector.name, &self.owner, LEASE).await {
                Ok(Some(lease)) => self.own(lease).await,
                Ok(None) => {}
                Err(error) => {
                    tracing::debug!(connector = self.connector.name, %error, "cannot try for a connector's lease")
                }
            }
            if !self.tick().await {
                return;
            }
        }
    }

    /// Runs the connector until the server stops or the lease is lost.
    async fn own(&mut self, lease: Lease) {
        let mut reporting = Reporting { report: self.first_report().await, stored: None };
        let mut task = Some(Task::start(&self.store, Some(self.table.newest()), &self.connector));
        let mut changed_at = Instant::now();
        let mut pause = Duration::ZERO;
        let is_still_owner = loop {
            if let Some(ended) = task.take_if(|task| task.has_ended()) {
                let has_run_well = changed_at.elapsed() > LONGEST_PAUSE;
                pause = if has_run_well { FIRST_PAUSE } else { (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE) };
                changed_at = Instant::now();
                let error = ended.error().await;
                let Connector { table, name, .. } = &*self.connector;
                tracing::error!(table, connector = name, error, "a connector failed, and will be started again");
                self.note_error(&mut reporting.report, ConnectorState::Failed, error).await;
            }
            match &task {
                Some(task) => self.note_vitals(&mut reporting.report, task).await,
                None if changed_at.elapsed() >= pause => {
                    // It opens the table again, in case that was made anew.
                    task = Some(Task::start(&self.store, None, &self.connector));
                    changed_at = Instant::now();
                }
                None => {}
            }
            self.store_report(&mut reporting).await;
            if !self.tick().await {
                break true;
            }
            match self.store.leases().renew(&lease.id, Some(lease.token), LEASE).await {
                Ok(Some(_)) => {}
                Ok(None) => break false,
                // While the store is down, no other server can take the lease either.
                Err(error) => {
                    tracing::debug!(connector = self.connector.name, %error, "cannot renew a connector's lease")
                }
            }
        };
        if let Some(task) = task {
            task.stop().await;
        }
        if is_still_owner {
            reporting.report.state = ConnectorState::Stopped;
            self.store_report(&mut reporting).await;
            if let Err(error) = self.store.leases().evict(&lease.id, Some(lease.token)).await {
                tracing::debug!(connector = self.connector.name, %error, "a connector's lease is left to run out");
            }
        }
    }

    /// The report that a new owner starts with. It takes the version and the last error from the previous owner's.
    async fn first_report(&self) -> ConnectorReport {
        let Connector { name, kind, url, .. } = (*self.connector).clone();
        let earlier = self.reports.list().await.unwrap_or_default().into_iter().find(|report| report.name == name);
        let (version, last_error) = earlier.map(|report| (report.version, report.last_error)).unwrap_or_default();
        let (format, state, owner) = (ConnectorReport::FORMAT, ConnectorState::Running, self.owner.clone());
        ConnectorReport { format, name, kind, url, state, owner, lag: None, version, last_error, updated_at: 0 }
    }

    async fn now(&self) -> i64 {
        self.table.report_time().await.unwrap_or_else(|_| retide_pipeline::internal::wall_clock())
    }

    async fn note_error(&self, report: &mut ConnectorReport, state: ConnectorState, error: String) {
        let at = match report.last_error.take().filter(|_| report.state == state) {
            Some((_, began)) => began,
            None => self.now().await,
        };
        report.last_error = Some((error, at));
        report.state = state;
        report.lag = None;
    }

    async fn note_vitals(&self, report: &mut ConnectorReport, task: &Task) {
        let vitals = task.vitals();
        report.version = vitals.version.or(report.version);
        // A failed connector counts as running again only once it has made progress, or has lasted a while. Otherwise
        // one that fails at every start would seem healthy for a moment each time.
        let has_shown_life = vitals.lag.or(vitals.version).is_some() || task.age() > HEARTBEAT;
        match vitals.outage {
            Some(error) => self.note_error(report, ConnectorState::Waiting, error).await,
            None if report.state == ConnectorState::Failed && !has_shown_life => {}
            None => {
                report.state = ConnectorState::Running;
                report.lag = vitals.lag;
            }
        }
    }

    async fn store_report(&self, reporting: &mut Reporting) {
        let Reporting { report, stored } = reporting;
        if stored.as_ref().is_some_and(|(stored, at)| stored == report && at.elapsed() < HEARTBEAT) {
            return;
        }
        report.updated_at = self.now().await;
        match self.reports.put(report).await {
            Ok(()) => *stored = Some((report.clone(), Instant::now())),
            Err(error) => tracing::debug!(connector = report.name, %error, "cannot store a connector's report"),
        }
    }
}
