//! The route that Prometheus reads: this server's counters, and gauges that are read from the store.

use std::sync::atomic::AtomicU64;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use prometheus_client::encoding::text::{encode, encode_registry};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use retide_core::Time;
use retide_table::{Connector, ConnectorKind, ConnectorState, Status, Table};

use crate::app::{App, Shared};
use crate::metrics::Labels;

/// How many seconds the watermark is behind the wall clock. A table of ticks, or one that has ended, has no lag.
fn lag(table: &Table, status: &Status) -> Option<f64> {
    let watermark = status.watermark?;
    if watermark == Time::MAX || table.schema().time_formatter.zone().is_none() {
        return None;
    }
    Some(retide_pipeline::internal::wall_clock().saturating_sub(watermark) as f64 / 1e6)
}

/// These come from the store, so every server that shares it gives the same values.
async fn store_gauges(app: &App) -> Registry {
    let statuses = app.on_tables(|table| async { Ok((table.status().await?, table)) }).await;
    let mut registry = Registry::with_prefix("retide");
    let is_up = Gauge::<i64>::default();
    is_up.set(statuses.is_ok().into());
    registry.register("store_up", "Whether the store answered", is_up);
    let statuses = statuses.unwrap_or_else(|problem| {
        tracing::debug!(error = problem.detail, "cannot read the tables' metrics, so store_up is 0");
        Vec::new()
    });

    let mut gauge = |name, help, value: fn(&Table, &Status) -> Option<f64>| {
        let family = Family::<Labels<1>, Gauge<f64, AtomicU64>>::default();
        for (status, table) in &statuses {
            if let Some(value) = value(table, status) {
                family.get_or_create(&[("table", table.name().into())]).set(value);
            }
        }
        registry.register(name, help, family);
    };
    gauge("watermark_lag_seconds", "The wall clock less the watermark", lag);
    gauge("version", "The last version", |_, status| Some(status.version as f64));
    gauge("live_events", "Events that can be corrected", |_, status| Some(status.live_events as f64));
    gauge("live_rows", "Rows that are not final", |_, status| Some(status.live_rows as f64));

    let mut connector_gauge = |name, help, value: fn(&Connector) -> Option<f64>| {
        let family = Family::<Labels<3>, Gauge<f64, AtomicU64>>::default();
        for (status, table) in &statuses {
            for connector in &status.connectors {
                let kind = if connector.kind == ConnectorKind::Source { "source" } else { "sink" };
                let labels =
                    [("table", table.name().into()), ("kind", kind.into()), ("name", escaped(&connector.name))];
                if let Some(value) = value(connector) {
                    family.get_or_create(&labels).set(value);
                }
            }
        }
        registry.register(name, help, family);
    };
    connector_gauge("connector_up", "Whether a source or sink is running well", |connector| {
        Some((connector.state == ConnectorState::Running).into())
    });
    connector_gauge(
        "connector_lag",
        "The messages that a source is behind, or the versions that a sink is",
        |connector| connector.lag.map(|lag| lag as f64),
    );
    connector_gauge("connector_last_error_timestamp_seconds", "When its last error began", |connector| {
        connector.last_error.as_ref().map(|(_, at)| *at as f64 / 1e6)
    });
    registry
}

/// The encoder writes the value of a label as it is given.
fn escaped(label: &str) -> String {
    label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}

/// Metrics, in the OpenMetrics text format.
#[utoipa::path(get, path = "/metrics", tag = "server", responses((status = 200, body = String, content_type = "application/openmetrics-text")))]
pub(crate) async fn metrics(State(app): Shared) -> impl IntoResponse {
    let gauges = store_gauges(&app).await;
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = encode_registry(&mut text, &gauges);
    let _ = encode(&mut text, app.metrics.registry());
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
