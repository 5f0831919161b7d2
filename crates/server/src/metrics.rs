//! What Prometheus reads.

use std::time::Duration;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use retide_core::Time;
use retide_table::{Receipt, Status, Table};

use crate::app::Shared;

type Labels<const N: usize> = [(&'static str, String); N];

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
        let (requests, records, refusals, subscribers) = Default::default();
        let (registry, commits) =
            (Registry::with_prefix("retide"), Histogram::new(exponential_buckets(0.000_25, 2.0, 17)));
        let mut it = Self { registry, requests, records, refusals, commits, subscribers };
        it.registry.register("requests", "Requests answered", it.requests.clone());
        it.registry.register("records", "Records posted to this server", it.records.clone());
        it.registry.register("refusals", "Posted records that were refused", it.refusals.clone());
        it.registry.register("commit_seconds", "From a post's arrival until it is durable", it.commits.clone());
        it.registry.register("subscribers", "Open streams of events", it.subscribers.clone());
        it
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

fn lag(table: &Table, status: &Status) -> Option<f64> {
    let watermark =
        status.watermark.filter(|watermark| *watermark != Time::MAX && table.schema().clock.zone().is_some())?;
    Some(retide_pipeline::internal::wall_clock().saturating_sub(watermark) as f64 / 1e6)
}

/// Metrics, in the OpenMetrics text format.
#[utoipa::path(get, path = "/metrics", tag = "server", responses((status = 200, body = String, content_type = "application/openmetrics-text")))]
pub(crate) async fn metrics(State(app): Shared) -> impl IntoResponse {
    // These come from the store, so every server gives the same.
    let statuses = app.on_tables(|table| async { Ok((table.status().await?, table)) }).await;
    let (mut stored, is_up) = (Registry::with_prefix("retide"), Gauge::<i64>::default());
    is_up.set(statuses.is_ok().into());
    stored.register("store_up", "Whether the store answered", is_up);
    let statuses = statuses.unwrap_or_default();
    let mut gauge = |name, help, value: fn(&Table, &Status) -> Option<f64>| {
        let family = Family::<Labels<1>, Gauge<f64, std::sync::atomic::AtomicU64>>::default();
        for (status, table) in &statuses {
            value(table, status).map(|value| family.get_or_create(&[("table", table.name().into())]).set(value));
        }
        stored.register(name, help, family);
    };
    gauge("watermark_lag_seconds", "The wall clock less the watermark", lag);
    gauge("version", "The last version", |_, status| Some(status.version as f64));
    gauge("live_events", "Events that can be corrected", |_, status| Some(status.live_events as f64));
    gauge("live_rows", "Rows that are not final", |_, status| Some(status.live_rows as f64));
    let mut text = String::new();
    let _ = encode_registry(&mut text, &stored).and_then(|()| encode(&mut text, &app.metrics.registry));
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
