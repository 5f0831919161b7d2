//! How the sources and sinks that servers run for a table are doing.
//!
//! The server that owns a *connector* stores a report of it every few seconds, so that any process can show its health.
//! Reports are no part of the table's log, and nothing but the status depends on them.

use std::time::Duration;

use parking_lot::Mutex;
use retide_core::Time;
use retide_store::{Lease, Records};
use serde::{Deserialize, Serialize};

use crate::format::v2::connectors::ConnectorReport;
use crate::table::PREFIX;
use crate::{Result, Store, Table};

/// A connector whose report is older than this, in microseconds, has lost its owner.
const STALE_AFTER: Time = 30_000_000;
const MAX_CONNECTORS: usize = 1000;

/// Whether a connector reads into a table, or copies out of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum ConnectorKind {
    Source,
    Sink,
}

/// The health of a connector.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ConnectorState {
    /// All is well.
    Running,
    /// It is waiting out an outage.
    Waiting,
    /// It has ended with an error, and will be started again.
    Failed,
    /// No server runs it.
    Stopped,
}

/// A source or sink that `retide serve --config` runs.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Connector {
    /// No other connector of the table has it.
    pub name: String,
    /// Whether it is a source or a sink.
    pub kind: ConnectorKind,
    /// Where it reads or writes, without secrets.
    pub url: String,
    /// Its health.
    pub state: ConnectorState,
    /// The server that runs it.
    pub owner: Option<String>,
    /// How many messages a source has yet to commit, or how many versions a sink has yet to copy, if that is known.
    pub lag: Option<u64>,
    /// Its newest error, and when that began, in microseconds since 1970. It stays after the connector has recovered.
    pub last_error: Option<(String, i64)>,
    /// When its owner last reported, in microseconds since 1970.
    pub updated_at: i64,
}

/// What a source or sink that is running says of itself.
#[derive(Default)]
pub struct Health(Mutex<Vitals>);

/// The content of a [`Health`].
#[derive(Clone, Default)]
pub struct Vitals {
    /// How many messages a source has yet to commit.
    pub lag: Option<u64>,
    /// The version that a sink has reached.
    pub version: Option<u64>,
    /// The error that it is waiting out.
    pub outage: Option<String>,
}

#[allow(missing_docs, reason = "each sets the field of its name")]
impl Health {
    pub fn vitals(&self) -> Vitals {
        self.0.lock().clone()
    }

    pub fn set_lag(&self, lag: Option<u64>) {
        self.0.lock().lag = lag;
    }

    pub fn set_version(&self, version: Option<u64>) {
        self.0.lock().version = version;
    }

    pub fn set_outage(&self, outage: Option<String>) {
        self.0.lock().outage = outage;
    }
}

/// The reports of a table's connectors, by name. They go by the table's name, and so outlast a rebuild.
pub struct ConnectorReports {
    store: Store,
    /// A table's name has no space, so this is not the name of any table's blocks.
    name: String,
}

impl ConnectorReports {
    /// Those of the table of this name.
    pub fn new(store: &Store, table: &str) -> Self {
        Self { store: store.clone(), name: format!("{PREFIX}{table} connectors") }
    }

    fn records(&self) -> Records {
        self.store.records(&self.name)
    }

    /// Becomes a connector's owner for `ttl`, unless it has one.
    pub async fn claim(&self, connector: &str, owner: &str, ttl: Duration) -> Result<Option<Lease>> {
        Ok(self.store.leases().acquire(&format!("{} {connector}", self.name), owner, ttl).await?)
    }

    /// Replaces a connector's report.
    pub async fn put(&self, report: &ConnectorReport) -> Result<()> {
        Ok(self.records().put(&[(&report.name, crate::json::to_string(report))]).await?)
    }

    /// Deletes a connector's report.
    pub async fn delete(&self, connector: &str) -> Result<()> {
        Ok(self.records().delete(connector.as_bytes(), Some(&[connector.as_bytes(), &[0]].concat())).await?)
    }

    pub(crate) async fn clear(&self) -> Result<()> {
        Ok(self.records().delete(&[], None).await?)
    }

    /// All the reports. One of a later format is left out, and is replaced by whoever runs its connector next.
    pub async fn list(&self) -> Result<Vec<ConnectorReport>> {
        let records = self.records().scan(&[], None, MAX_CONNECTORS).await?;
        let reports = records.iter().filter_map(|(_, json)| serde_json::from_slice::<ConnectorReport>(json).ok());
        Ok(reports.filter(|report| report.format == ConnectorReport::FORMAT).collect())
    }
}

impl Table {
    /// The time by the store's clock, in microseconds since 1970, by which reports are dated.
    #[doc(hidden)]
    pub async fn report_time(&self) -> Result<Time> {
        self.now().await
    }

    /// The table's connectors, when its last version is `version`.
    pub(crate) async fn connectors(&self, version: u64) -> Result<Vec<Connector>> {
        let reports = ConnectorReports::new(&self.0.store, self.name()).list().await?;
        if reports.is_empty() {
            return Ok(Vec::new());
        }
        let now = self.now().await?;
        let connector = |report: ConnectorReport| {
            let is_stopped =
                report.state == ConnectorState::Stopped || now.saturating_sub(report.updated_at) > STALE_AFTER;
            Connector {
                lag: match report.kind {
                    ConnectorKind::Source => report.lag.filter(|_| !is_stopped),
                    ConnectorKind::Sink => report.version.map(|reached| version.saturating_sub(reached)),
                },
                name: report.name,
                kind: report.kind,
                url: report.url,
                state: if is_stopped { ConnectorState::Stopped } else { report.state },
                owner: (!is_stopped).then_some(report.owner),
                last_error: report.last_error,
                updated_at: report.updated_at,
            }
        };
        Ok(reports.into_iter().map(connector).collect())
    }
}
