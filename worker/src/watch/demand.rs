//! Demand is jobs due plus jobs running. What is unknown never counts as zero.

use std::{sync::Arc, time::Duration};

use procx_crds::{settings::WatchSettings, status::Backlog};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    Subject,
    workers::{Census, Workers},
};
use crate::{
    Result,
    drivers::link::within,
    queue::{AttemptCount, Queue},
};

const LONGEST_COUNT: Duration = Duration::from_secs(10);

/// One count.
pub struct Reading {
    pub began: Instant,
    pub backlog: Result<Backlog>,
    /// Absent if unknown, and then there is a `problem`.
    pub demand: Option<u64>,
    pub problem: Option<String>,
}

impl Reading {
    pub fn is_active(&self) -> bool {
        self.demand.is_some_and(|jobs| jobs > 0)
            || self.backlog.as_ref().is_ok_and(|backlog| backlog.waiting > 0)
    }
}

pub struct Counter {
    queue: Arc<dyn Queue>,
    workers: Option<Workers>,
    /// The letters at a `-dead-letter` endpoint, if it can say.
    dead_letters: Option<watch::Receiver<Option<u64>>>,
    target: u64,
    /// Without a scaler, nobody is misled by a missing count of running jobs.
    scales: bool,
    hold: Duration,
    held_until: Option<Instant>,
}

impl Counter {
    pub fn new(subject: Subject, settings: &WatchSettings, target: u32) -> Result<Self> {
        let store = subject.dead_letters.filter(|store| store.abilities().counts);
        Ok(Self {
            queue: subject.queue,
            dead_letters: store.map(|store| count_apart(store, settings.watch_interval.0)),
            workers: Workers::new(&settings.watch_workers)?,
            target: target.into(),
            scales: settings.watch_addr.is_some(),
            hold: settings.watch_hold.0,
            held_until: None,
        })
    }

    /// Calls `jobs_wait` as soon as that is known, since asking the workers may take a while.
    pub async fn read(&mut self, jobs_wait: impl FnOnce()) -> Reading {
        let began = Instant::now();
        let mut backlog = match within(LONGEST_COUNT, self.queue.backlog()).await {
            Ok(backlog) => backlog,
            Err(error) => {
                let problem = Some(error.to_string());
                return Reading { began, backlog: Err(error), demand: None, problem };
            }
        };
        if backlog.waiting > 0 {
            jobs_wait();
        }
        // In this order a job that starts meanwhile is counted twice, and not missed.
        let census = match &self.workers {
            Some(workers) => Some(workers.census().await),
            None => None,
        };
        if let Some(stored) = &self.dead_letters {
            backlog.dead = stored.borrow().map(|stored| stored + backlog.dead.unwrap_or(0));
        }
        let by_broker = backlog.running;
        let problem;
        (backlog.running, problem) = self.running(by_broker, census.as_ref());
        let running = backlog.running.unwrap_or(0);
        let abilities = self.queue.abilities();
        if abilities.durable && !abilities.claims {
            // Nothing marks a job as taken, so the broker counted it as waiting.
            backlog.waiting = backlog.waiting.saturating_sub(running);
        }
        // A broker that cannot count delayed jobs cannot tell when a retry or an orphan is due
        // either. One free slot finds out, and if it fills, the next count asks for another.
        let maybe_due = backlog.delayed.is_none() && by_broker > backlog.running;

        let jobs = backlog.waiting + running + u64::from(maybe_due);
        let idle = if jobs > 0 { Some(Duration::ZERO) } else { census.and_then(|it| it.idle) };
        let held_until = idle.map(|idle| began + self.hold.saturating_sub(idle));
        self.held_until = self.held_until.max(held_until);
        let held = self.held_until.is_some_and(|end| began < end);
        // With no workers to ask, what waits is all that can ever be known.
        let known = backlog.running.is_some() || (self.workers.is_none() && jobs > 0);
        Reading {
            began,
            backlog: Ok(backlog),
            demand: known.then_some(jobs.max(held.into())),
            problem,
        }
    }

    /// The jobs that run, and what is doubtful about that.
    fn running(
        &self,
        by_broker: Option<u64>,
        census: Option<&Census>,
    ) -> (Option<u64>, Option<String>) {
        match (by_broker, census) {
            // To a broker that counts deliveries, a job that was put off is still in flight.
            (Some(in_flight), Some(census))
                if census.problem.is_none()
                    && self.queue.abilities().attempts == AttemptCount::ByDelivery =>
            {
                (Some(in_flight.min(census.running)), None)
            }
            (Some(running), _) => (Some(running), None),
            (None, Some(census)) if census.problem.is_some() && census.answered == 0 => {
                (None, census.problem.clone())
            }
            // One dead node must not stop scaling, so a silent worker keeps just its own replica.
            (None, Some(census)) => {
                (Some(census.running + census.silent * self.target), census.problem.clone())
            }
            (None, None) => {
                let problem = "this broker does not know which jobs run: give -watch-workers";
                (None, self.scales.then(|| problem.to_owned()))
            }
        }
    }
}

/// Counts in the background, so that a slow dead-letter store does not delay demand.
fn count_apart(store: Arc<dyn Queue>, interval: Duration) -> watch::Receiver<Option<u64>> {
    let (latest, counts) = watch::channel(None);
    tokio::spawn(async move {
        while latest.send(store.backlog().await.ok().map(|backlog| backlog.waiting)).is_ok() {
            sleep(interval).await;
        }
    });
    counts
}
