//! What workers and watchers serve at `/status`, for each other and for the operator.

use serde::{Deserialize, Serialize};

/// The state of one worker.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkerStatus {
    pub worker_id: String,
    pub slots: u64,
    /// Jobs that it has claimed and not yet settled.
    pub running: u64,
    /// The age of the oldest of those.
    pub longest_running_seconds: u64,
    /// Time since it last held a job: zero while it holds one, absent if it never has.
    pub idle_seconds: Option<u64>,
    pub succeeded: u64,
    pub failed: u64,
    pub stopping: bool,
    /// Why it takes no jobs at present.
    pub problem: Option<String>,
    /// The problem is the broker, and not the program.
    pub broker_down: bool,
}

/// The size of a queue. A figure that the broker cannot give is absent, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Backlog {
    /// Jobs that could start now, expired claims and retries that are due included.
    pub waiting: u64,
    pub running: Option<u64>,
    /// Jobs that wait for their time.
    pub delayed: Option<u64>,
    pub dead: Option<u64>,
    /// How long the oldest waiting job has waited.
    pub oldest_seconds: Option<u64>,
}

/// The state of a watcher: its latest count, or why it has none.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WatcherStatus {
    pub backlog: Option<Backlog>,
    pub problem: Option<String>,
    /// Time since KEDA last called; absent if it never has.
    pub scaler_idle_seconds: Option<u64>,
}
