//! What a feeder says of itself over HTTP.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    routing::{any, get},
};
use procx_crds::{crontab::FeedStatus, settings::FeederSettings};
use serde_json::json;

use crate::{
    Result,
    probes::{self, Probes},
};

const DEFAULT_PORT: u16 = 8061;

impl Probes for Mutex<FeedStatus> {
    type Status = FeedStatus;

    fn status(&self) -> FeedStatus {
        self.lock().unwrap().clone()
    }

    fn unready(&self) -> Option<String> {
        self.status().send_problem
    }
}

/// Serves sqsjfr's `/stats/metrics`, and `/status` for what that has no place for.
pub async fn serve(settings: &FeederSettings, status: Arc<Mutex<FeedStatus>>) -> Result<()> {
    let (host, port) = (&settings.stats_host, settings.stats_port.unwrap_or(DEFAULT_PORT));
    if port == 0 {
        return Ok(());
    }
    let address = if host.parse::<std::net::Ipv6Addr>().is_ok() {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    };
    let listener = match probes::listen("stats-port", &address).await {
        // A second feeder on one machine must not stop for want of a port that nobody asked for.
        Err(error) if settings.stats_port.is_none() => {
            tracing::warn!(%error, "going on without the stats server");
            return Ok(());
        }
        other => other?,
    };
    let shared = status.clone();
    let metrics = async move || {
        let FeedStatus { entries, succeeded, failed, .. } = shared.status();
        Json(json!({
            "entries": {"registered": entries},
            "invocations": {"succeeded": succeeded, "failed": failed},
        }))
    };
    let router = Router::new()
        .route("/stats/metrics", any(metrics))
        .route("/status", get(async move || Json(status.status())));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}
