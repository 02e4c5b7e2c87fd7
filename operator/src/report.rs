//! What pods say of themselves.

use jiff::Timestamp;
use procx_crds::{
    crontab::FeedStatus,
    status::{WatcherStatus, WorkerStatus},
};

use crate::finding::{Finding, Reason};

/// A pod's `/status`, coarse enough to stay the same while nothing of note happens.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub problem: Option<Finding>,
    pub waiting: Option<u64>,
    pub running: Option<u64>,
    pub dead: Option<u64>,
    pub load: Load,
    /// Whole minutes since KEDA last called a watcher, if it ever has.
    pub scaler_idle_minutes: Option<u64>,
    pub ticks: Option<Ticks>,
}

/// How far a feeder is.
#[derive(Clone, Debug, PartialEq)]
pub struct Ticks {
    pub entries: u64,
    pub skipped: u64,
    pub last: Option<Timestamp>,
    pub next: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Load {
    #[default]
    Idle,
    /// It holds a job or lately did, so that quick jobs do not flip it back and forth.
    Working,
    LongJob,
}

const SETTLING_SECONDS: u64 = 10;

impl From<WorkerStatus> for Report {
    fn from(status: WorkerStatus) -> Self {
        let load = match status.idle_seconds {
            _ if status.longest_running_seconds >= SETTLING_SECONDS => Load::LongJob,
            Some(idle) if idle < SETTLING_SECONDS => Load::Working,
            _ => Load::Idle,
        };
        let reason =
            if status.broker_down { Reason::BrokerUnreachable } else { Reason::ApplicationDown };
        let problem = status.problem.map(|text| Finding::new(reason, text));
        Self { problem, running: Some(status.running), load, ..Self::default() }
    }
}

impl From<WatcherStatus> for Report {
    fn from(status: WatcherStatus) -> Self {
        let backlog = status.backlog.as_ref();
        Self {
            waiting: backlog.map(|backlog| backlog.waiting),
            running: backlog.and_then(|backlog| backlog.running),
            dead: backlog.and_then(|backlog| backlog.dead),
            problem: status.problem.map(|text| Finding::new(Reason::CountFailed, text)),
            scaler_idle_minutes: status.scaler_idle_seconds.map(|seconds| seconds / 60),
            ..Self::default()
        }
    }
}

impl From<FeedStatus> for Report {
    fn from(status: FeedStatus) -> Self {
        let FeedStatus { entries, skipped, last_tick: last, next_tick: next, .. } = status;
        let unsent = status.send_problem.map(|text| Finding::new(Reason::SendFailed, text));
        let unread = status.reload_problem.map(|text| Finding::new(Reason::BadCrontab, text));
        let ticks = Some(Ticks { entries, skipped, last, next });
        Self { problem: unsent.or(unread), ticks, ..Self::default() }
    }
}
