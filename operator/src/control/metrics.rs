//! The operator's own metrics and probes.

use std::{sync::Arc, time::Duration};

use axum::{Router, http::header::CONTENT_TYPE, routing::get};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::net::TcpListener;

use crate::finding::Reason;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Metrics {
    registry: Registry,
    pub leader: Gauge,
    reconciles: Family<[(&'static str, String); 2], Counter>,
    seconds: Histogram,
    writes: Family<[(&'static str, &'static str); 1], Counter>,
}

impl Metrics {
    pub fn new() -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("procx_operator"),
            leader: Gauge::default(),
            reconciles: Family::default(),
            seconds: Histogram::new(exponential_buckets(0.001, 4.0, 8)),
            writes: Family::default(),
        };
        let Self { registry, leader, reconciles, seconds, writes } = &mut metrics;
        registry.register("leader", "Whether this replica holds the Lease", leader.clone());
        registry.register("reconciles", "Passes, by the reason of Ready", reconciles.clone());
        registry.register("reconcile_seconds", "The length of a pass", seconds.clone());
        registry.register("writes", "Write requests, less those of the Lease", writes.clone());
        metrics
    }

    pub fn reconciled(&self, kind: &str, reason: Reason, took: Duration) {
        self.reconciles.get_or_create(&[("kind", kind.into()), ("reason", reason.name())]).inc();
        self.seconds.observe(took.as_secs_f64());
    }

    pub fn wrote(&self, action: &'static str) {
        self.writes.get_or_create(&[("action", action)]).inc();
    }
}

/// The operator has one thread, so an answer shows that its loop turns. A replica that waits for the
/// Lease is ready too, or a rollout could never finish.
pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
    let scrape = async move || {
        let mut text = String::new();
        encode(&mut text, &metrics.registry).expect("writing to a string cannot fail");
        ([(CONTENT_TYPE, OPEN_METRICS)], text)
    };
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get("ok\n"))
        .route("/metrics", get(scrape));
    if let Err(error) = axum::serve(listener, routes).await {
        tracing::error!("cannot serve metrics: {error}");
    }
}
