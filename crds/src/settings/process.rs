use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;

/// When a worker ends, and what its jobs see. In a pod the operator chooses these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunSettings {
    /// Go on taking jobs until one fails or the worker is stopped.
    #[serde(default)]
    pub daemon: bool,
    /// Work until nothing waits, runs or awaits a retry, then print totals.
    #[serde(default)]
    pub drain: bool,
    /// A failed job does not end -daemon or -drain.
    #[serde(default)]
    pub keep_going: bool,
    /// How long a one-job run waits on an empty queue. The default depends on the driver.
    pub wait: Option<Span>,
    /// Milliseconds to pause between jobs.
    pub daemon_interval: Option<u32>,
    /// Give jobs the worker's environment, less the PROCX_* variables that hold credentials.
    #[serde(default)]
    pub hostenv: bool,
}

/// What every long-running command takes. In a pod the operator chooses these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DaemonSettings {
    /// How long running jobs may take after SIGTERM. Then they are stopped and released.
    pub grace: Option<Span>,
    /// The worker's name in claims and in every log line. The default is its host name and
    /// process id.
    pub worker_id: Option<String>,
    /// Serve /metrics, /healthz, /readyz and /status here, such as 127.0.0.1:9464 or :9464.
    #[schemars(extend("x-value" = "ADDRESS"))]
    pub metrics_addr: Option<String>,
}
