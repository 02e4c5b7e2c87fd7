//! The read-only HTTP server behind `-metrics-addr`.

use std::sync::Arc;

use axum::{
    Json, Router,
    http::{StatusCode, header},
    routing::get,
};
use serde::Serialize;
use tokio::net::TcpListener;

use crate::{Error, Result, metrics};

/// What a long-running command says of itself.
pub trait Probes: Send + Sync + 'static {
    type Status: Serialize;

    fn status(&self) -> Self::Status;

    /// Why a restart would help.
    fn unhealthy(&self) -> Option<String> {
        None
    }

    /// Why it cannot do its work just now.
    fn unready(&self) -> Option<String> {
        None
    }
}

/// Opens the port that `flag` names. `:PORT` is every interface, of IPv6 too where there is any.
pub async fn listen(flag: &str, address: &str) -> Result<TcpListener> {
    let listener = match address.strip_prefix(':').and_then(|port| port.parse::<u16>().ok()) {
        Some(port) => {
            let every =
                [std::net::Ipv6Addr::UNSPECIFIED.into(), std::net::Ipv4Addr::UNSPECIFIED.into()];
            TcpListener::bind(&every.map(|ip| std::net::SocketAddr::new(ip, port))[..]).await
        }
        None => TcpListener::bind(address).await,
    };
    listener
        .map_err(|error| Error::setting(flag, format_args!("cannot listen on {address}: {error}")))
}

/// Serves `/metrics`, `/healthz`, `/readyz` and `/status` in the background, if asked to.
pub async fn serve<P: Probes>(address: Option<&str>, probes: Arc<P>) -> Result<()> {
    let Some(address) = address else { return Ok(()) };
    let listener = listen("metrics-addr", address).await?;
    let check = |problem: fn(&P) -> Option<String>| {
        let probes = probes.clone();
        get(async move || match problem(&probes) {
            Some(problem) => (StatusCode::SERVICE_UNAVAILABLE, problem + "\n"),
            None => (StatusCode::OK, "ok\n".into()),
        })
    };
    let open_metrics =
        [(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")];
    let router = Router::new()
        .route("/healthz", check(P::unhealthy))
        .route("/readyz", check(P::unready))
        .route("/metrics", get(async move || (open_metrics, metrics::render())))
        .route("/status", get(async move || Json(serde_json::json!(probes.status()))));
    tokio::spawn(axum::serve(listener, router).into_future());
    Ok(())
}
