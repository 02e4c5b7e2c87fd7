//! `procx watch`: counts a queue for KEDA, Prometheus and the operator, and takes no job from it.

mod demand;
mod gauges;
mod scaler;
mod workers;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use procx_crds::{settings::WatchSettings, status::WatcherStatus};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use self::{
    demand::{Counter, Reading},
    gauges::Gauges,
};
use crate::{
    Error, ErrorKind, Result, backoff,
    probes::{self, Probes},
    queue::Queue,
};

/// KEDA asks twice in a row, and the two answers should agree.
const FRESH: Duration = Duration::from_millis(250);
const LONGEST_ANSWER: Duration = Duration::from_secs(5);
/// The time between counts while there is demand, each of which is pushed.
const BUSY_PAUSE: Duration = Duration::from_secs(1);
/// Bounds the load from a broker that keeps announcing jobs which are gone when counted.
const LEAST_PAUSE: Duration = Duration::from_millis(100);
/// How long a refusal may last before the watcher exits, so that a restart reads rotated
/// credentials. One that never worked stays longer, since its status is what explains the stall.
const REFUSED_AFTER_WORKING: Duration = Duration::from_secs(3);
const REFUSED_FROM_THE_START: Duration = Duration::from_secs(60);

struct Watcher {
    /// Jobs for each replica.
    target: u32,
    latest: watch::Sender<Option<Reading>>,
    /// Set at every count, so that each one that finds demand is pushed.
    active: watch::Sender<bool>,
    asked: Notify,
    last_call: Mutex<Option<Instant>>,
    stopping: CancellationToken,
}

/// What is watched.
pub struct Subject {
    pub queue: Arc<dyn Queue>,
    /// The workers' `-dead-letter` endpoint.
    pub dead_letters: Option<Arc<dyn Queue>>,
    /// The jobs that one worker runs at once.
    pub slots: u32,
}

/// Watches until `stopping`.
pub async fn run(
    subject: Subject,
    settings: &WatchSettings,
    metrics_addr: Option<&str>,
    stopping: CancellationToken,
) -> Result<()> {
    let queue = subject.queue.clone();
    let abilities = queue.abilities();
    if !abilities.counts {
        let problem =
            format_args!("{} cannot count its jobs, so it cannot be watched", abilities.name);
        return Err(Error::setting("driver", problem));
    }
    if settings.watch_addr.is_none() && metrics_addr.is_none() {
        return Err(Error::setting("watch-addr", "or -metrics-addr is required"));
    }
    if settings.watch_interval.0 < BUSY_PAUSE {
        return Err(Error::setting("watch-interval", "must be at least 1s"));
    }
    let watcher = Arc::new(Watcher {
        target: settings.watch_target.unwrap_or(subject.slots),
        latest: watch::Sender::new(None),
        active: watch::Sender::new(false),
        asked: Notify::new(),
        last_call: Mutex::new(None),
        stopping: stopping.child_token(),
    });
    let counter = Counter::new(subject, settings, watcher.target)?;
    // The scaler's port opens first, so that a ready watcher can be called.
    let listener = match &settings.watch_addr {
        Some(address) => Some(probes::listen("watch-addr", address).await?),
        None => None,
    };
    probes::serve(metrics_addr, watcher.clone()).await?;
    let scaler = listener.map(|listener| tokio::spawn(scaler::serve(listener, watcher.clone())));
    tracing::info!(driver = abilities.name, "watching");

    let counting = watcher.keep_counting(counter, &*queue, settings.watch_interval.0);
    let failure = stopping.run_until_cancelled(counting).await;
    // KEDA reopens a stream at once only if it was ended cleanly.
    watcher.stopping.cancel();
    if let Some(scaler) = scaler {
        let _ = timeout(LONGEST_ANSWER, scaler).await;
    }
    failure.map_or(Ok(()), Err)
}

impl Watcher {
    /// Returns only with a reason to exit.
    async fn keep_counting(
        &self,
        mut counter: Counter,
        queue: &dyn Queue,
        interval: Duration,
    ) -> Error {
        let gauges = Gauges::register();
        let (mut failures, mut refused_since) = (0, None);
        let mut patience = REFUSED_FROM_THE_START;
        loop {
            let reading = counter.read(|| self.active.send_modify(|active| *active = true)).await;
            match &reading.backlog {
                Ok(_) => (failures, refused_since, patience) = (0, None, REFUSED_AFTER_WORKING),
                Err(error) if error.kind() == ErrorKind::Settings => return error.clone(),
                Err(error) if error.is_transient() => {
                    (failures, refused_since) = (failures + 1, None)
                }
                Err(error) if refused_since.get_or_insert(reading.began).elapsed() >= patience => {
                    return error.clone();
                }
                Err(_) => failures += 1,
            }
            let (began, busy) = (reading.began, reading.is_active());
            gauges.show(&reading);
            self.publish(reading);

            let pause = async {
                if failures > 0 {
                    sleep(backoff::reconnect(failures)).await;
                } else if busy {
                    // A slow count is not repeated so often that it burdens the broker.
                    sleep((10 * began.elapsed()).clamp(BUSY_PAUSE, interval)).await;
                } else if let Err(error) = queue.wait_for_jobs(interval).await {
                    tracing::debug!(%error, "cannot wait for jobs");
                    sleep_until(began + BUSY_PAUSE).await;
                }
                sleep_until(began + LEAST_PAUSE).await;
            };
            tokio::select! {
                () = pause => {}
                () = self.asked.notified() => {}
            }
        }
    }

    fn publish(&self, reading: Reading) {
        let (active, problem) = (reading.is_active(), reading.problem.clone());
        // What waits was pushed already, before the workers were asked.
        let pushed = reading.backlog.as_ref().is_ok_and(|backlog| backlog.waiting > 0);
        if !pushed {
            self.active.send_replace(active);
        }
        let before = self.latest.send_replace(Some(reading)).and_then(|before| before.problem);
        match problem {
            Some(problem) if before.as_ref() != Some(&problem) => {
                tracing::warn!(problem, "cannot count everything");
            }
            None if before.is_some() => tracing::info!("counting works again"),
            _ => {}
        }
    }

    /// The demand by a count made for this call, or just before it.
    async fn demand(&self) -> Result<u64, String> {
        let now = Instant::now();
        let is_fresh =
            |latest: &Option<Reading>| latest.as_ref().is_some_and(|it| it.began + FRESH >= now);
        let mut latest = self.latest.subscribe();
        if !is_fresh(&latest.borrow()) {
            self.asked.notify_one();
        }
        let fresh = timeout(LONGEST_ANSWER, latest.wait_for(is_fresh)).await;
        match fresh.ok().and_then(Result::ok).as_deref() {
            Some(Some(reading)) => {
                reading.demand.ok_or_else(|| reading.problem.clone().unwrap_or_default())
            }
            _ => Err(format!("the count did not finish within {LONGEST_ANSWER:?}")),
        }
    }
}

impl Probes for Watcher {
    type Status = WatcherStatus;

    fn status(&self) -> WatcherStatus {
        let latest = self.latest.borrow();
        WatcherStatus {
            backlog: latest.as_ref().and_then(|reading| reading.backlog.clone().ok()),
            problem: latest.as_ref().and_then(|reading| reading.problem.clone()),
            scaler_idle_seconds: self
                .last_call
                .lock()
                .unwrap()
                .map(|time| time.elapsed().as_secs()),
        }
    }
}
