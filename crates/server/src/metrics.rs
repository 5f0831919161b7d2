//! The counters that this server keeps as it answers requests. `scrape` serves them.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use retide_table::Receipt;

pub(crate) type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    records: Family<Labels<1>, Counter>,
    refusals: Family<Labels<2>, Counter>,
    commits: Histogram,
    subscribers: Gauge,
}

/// Counts as a subscriber until it is dropped.
pub(crate) struct Subscriber(Gauge);

impl Drop for Subscriber {
    fn drop(&mut self) {
        self.0.dec();
    }
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("retide"),
            requests: Family::default(),
            records: Family::default(),
            refusals: Family::default(),
            commits: Histogram::new(exponential_buckets(0.000_25, 2.0, 17)),
            subscribers: Gauge::default(),
        };
        metrics.registry.register("requests", "Requests answered", metrics.requests.clone());
        metrics.registry.register("records", "Records posted to this server", metrics.records.clone());
        metrics.registry.register("refusals", "Posted records that were refused", metrics.refusals.clone());
        metrics.registry.register(
            "commit_seconds",
            "From a post's arrival until it is durable",
            metrics.commits.clone(),
        );
        metrics.registry.register("subscribers", "Open streams of events", metrics.subscribers.clone());
        metrics
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    pub fn answered(&self, route: &str, status: u16) {
        self.requests.get_or_create(&[("route", route.into()), ("status", status.to_string())]).inc();
    }

    /// A table's name needs no escaping in a label.
    pub fn committed(&self, table: &str, receipt: &Receipt, took: Duration) {
        self.commits.observe(took.as_secs_f64());
        self.records.get_or_create(&[("table", table.into())]).inc_by(receipt.summary.read());
        for (reason, count) in &receipt.reasons {
            self.refusals.get_or_create(&[("table", table.into()), ("reason", reason.clone())]).inc_by(*count);
        }
    }

    pub fn subscriber(&self) -> Subscriber {
        self.subscribers.inc();
        Subscriber(self.subscribers.clone())
    }
}
