use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::Span;

/// What `procx watch` takes besides the worker's settings. In a pod the operator chooses these.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WatchSettings {
    /// Serve KEDA's external scaler (gRPC) here, such as :9090. Without it the watcher only
    /// serves -metrics-addr.
    #[schemars(extend("x-value" = "ADDRESS"))]
    pub watch_addr: Option<String>,
    /// Jobs for each replica. The default is a worker's slots.
    #[schemars(range(min = 1))]
    pub watch_target: Option<u32>,
    /// Where the workers serve /status, as HOST:PORT. Every address of HOST is asked, so name a
    /// headless Service that publishes pods that are not ready too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watch_workers: Vec<String>,
    /// Demand stays at 1 or more for this long after a job was last seen, so that a worker that
    /// keeps up is not scaled to zero.
    #[serde_inline_default(Span::secs(10))]
    pub watch_hold: Span,
    /// The longest time between counts of an idle queue. At least 1s.
    #[serde_inline_default(Span::secs(10))]
    pub watch_interval: Span,
}
