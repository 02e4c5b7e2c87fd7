//! What the engines of a process say of themselves: totals, metrics, health and status.

use std::{
    fmt,
    sync::{Arc, LazyLock, Mutex},
    time::Duration,
};

use procx_crds::status::WorkerStatus;
use prometheus_client::metrics::{
    counter::Counter,
    family::Family,
    gauge::Gauge,
    histogram::{Histogram, exponential_buckets},
};
use tokio::time::Instant;

use crate::{metrics::register, probes::Probes, queue::Verdict};

/// The engine turns at least every few seconds, whatever the broker does.
const STUCK: Duration = Duration::from_secs(60);

/// How an attempt is counted and logged.
#[derive(Clone, Copy)]
pub enum Tally {
    Succeeded,
    Retried,
    Dead,
    Deferred,
    Released,
    Lost,
}

const TALLY_NAMES: [&str; 6] = ["succeeded", "retried", "dead", "deferred", "released", "lost"];

impl Tally {
    pub fn of(verdict: &Verdict) -> Self {
        match verdict {
            Verdict::Done => Self::Succeeded,
            Verdict::Retry(_) => Self::Retried,
            Verdict::Dead(_) => Self::Dead,
            Verdict::Defer(_) => Self::Deferred,
            Verdict::Release => Self::Released,
        }
    }

    pub fn name(self) -> &'static str {
        TALLY_NAMES[self as usize]
    }
}

/// Attempts, by how they ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Totals {
    pub succeeded: u64,
    pub retried: u64,
    /// Given up on: dead letters, and jobs put off for want of a dead-letter store.
    pub dead: u64,
}

impl Totals {
    pub(super) fn add(&mut self, tally: Tally) {
        match tally {
            Tally::Succeeded => self.succeeded += 1,
            Tally::Retried => self.retried += 1,
            Tally::Dead => self.dead += 1,
            Tally::Deferred | Tally::Released | Tally::Lost => {}
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} succeeded, {} retried, {} dead", self.succeeded, self.retried, self.dead)
    }
}

struct Metrics {
    jobs: [Counter; 6],
    duration: Histogram,
    running: Gauge,
    slots: Gauge,
    slowed: Gauge,
    broker_down: Gauge,
    broker_errors: Family<[(&'static str, &'static str); 1], Counter>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let jobs: Family<[(&str, &str); 1], Counter> =
        register("jobs", "Attempts, by outcome", Family::default());
    let buckets = exponential_buckets(0.001, 4.0, 12);
    Metrics {
        jobs: TALLY_NAMES.map(|name| jobs.get_or_create_owned(&[("outcome", name)])),
        duration: register(
            "job_duration_seconds",
            "How long attempts took",
            Histogram::new(buckets),
        ),
        running: register("jobs_running", "Jobs claimed and not yet settled", Gauge::default()),
        slots: register("slots", "Jobs that can run at once", Gauge::default()),
        slowed: register(
            "slowed",
            "1 while intake is slowed because every job fails",
            Gauge::default(),
        ),
        broker_down: register("broker_down", "1 while calls to the broker fail", Gauge::default()),
        broker_errors: register(
            "broker_errors",
            "Failed calls to the broker, by operation",
            Family::default(),
        ),
    }
});

pub fn count_job(tally: Tally, duration: Duration) {
    METRICS.jobs[tally as usize].inc();
    METRICS.duration.observe(duration.as_secs_f64());
}

pub fn count_broker_error(operation: &'static str) {
    METRICS.broker_errors.get_or_create(&[("operation", operation)]).inc();
}

/// One engine, as of its latest turn.
pub struct State {
    pub last_turn: Instant,
    pub held: usize,
    pub oldest: Option<Instant>,
    pub totals: Totals,
    pub stopping: bool,
    pub slowed: bool,
    pub reached_broker: bool,
    pub broker_problem: Option<String>,
    pub obstacle: Option<String>,
    slots: usize,
    last_busy: Option<Instant>,
}

/// Shared by the engines of a process.
pub struct Monitor {
    worker_id: String,
    engines: Mutex<Vec<State>>,
}

/// An engine's place in the [`Monitor`].
pub struct Gauges(Arc<Monitor>, usize);

impl Gauges {
    pub fn update(&self, change: impl FnOnce(&mut State)) {
        let mut engines = self.0.engines.lock().unwrap();
        let state = &mut engines[self.1];
        let was_busy = state.held > 0;
        change(state);
        if was_busy {
            state.last_busy = Some(state.last_turn);
        }
        METRICS.running.set(engines.iter().map(|state| state.held as i64).sum());
        METRICS.slowed.set(engines.iter().any(|state| state.slowed).into());
        METRICS.broker_down.set(engines.iter().any(|state| state.broker_problem.is_some()).into());
    }
}

impl Monitor {
    pub fn new(worker_id: &str) -> Arc<Self> {
        Arc::new(Self { worker_id: worker_id.to_owned(), engines: Mutex::default() })
    }

    pub(super) fn join(self: &Arc<Self>, slots: usize) -> Gauges {
        METRICS.slots.inc_by(slots as i64);
        let mut engines = self.engines.lock().unwrap();
        engines.push(State {
            last_turn: Instant::now(),
            held: 0,
            oldest: None,
            totals: Totals::default(),
            stopping: false,
            slowed: false,
            reached_broker: false,
            broker_problem: None,
            obstacle: None,
            slots,
            last_busy: None,
        });
        Gauges(self.clone(), engines.len() - 1)
    }
}

impl Probes for Monitor {
    type Status = WorkerStatus;

    fn status(&self) -> WorkerStatus {
        let engines = self.engines.lock().unwrap();
        let sum = |figure: fn(&State) -> u64| engines.iter().map(figure).sum();
        let seconds = |time: Instant| time.elapsed().as_secs();
        let running = sum(|state| state.held as u64);
        WorkerStatus {
            worker_id: self.worker_id.clone(),
            slots: sum(|state| state.slots as u64),
            running,
            longest_running_seconds: engines
                .iter()
                .filter_map(|state| state.oldest)
                .min()
                .map_or(0, seconds),
            idle_seconds: match running {
                0 => engines.iter().filter_map(|state| state.last_busy).max().map(seconds),
                _ => Some(0),
            },
            succeeded: sum(|state| state.totals.succeeded),
            failed: sum(|state| state.totals.retried + state.totals.dead),
            stopping: engines.iter().any(|state| state.stopping),
            broker_down: engines.iter().any(|state| state.broker_problem.is_some()),
            problem: engines
                .iter()
                .find_map(|state| state.broker_problem.clone().or(state.obstacle.clone())),
        }
    }

    fn unhealthy(&self) -> Option<String> {
        let stuck =
            self.engines.lock().unwrap().iter().any(|state| state.last_turn.elapsed() > STUCK);
        stuck.then(|| "the engine is stuck".into())
    }

    fn unready(&self) -> Option<String> {
        let status = self.status();
        let engines = self.engines.lock().unwrap();
        if status.running > 0 {
            // Kubernetes removes pods that are not ready first, whatever their deletion cost.
            None
        } else if status.problem.is_none()
            && (engines.is_empty() || engines.iter().any(|state| !state.reached_broker))
        {
            Some("not connected yet".into())
        } else {
            status.problem
        }
    }
}
