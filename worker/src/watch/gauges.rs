//! The latest count as metrics. A figure that is unknown has no sample.

use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use super::demand::Reading;
use crate::metrics::register;

type Figures = Family<Vec<(&'static str, &'static str)>, Gauge>;

pub struct Gauges {
    jobs: Figures,
    oldest: Figures,
    demand: Figures,
    up: Gauge,
    failures: Counter,
}

impl Gauges {
    pub fn register() -> Self {
        Self {
            jobs: register("queue_jobs", "Jobs in the queue, by state", Figures::default()),
            oldest: register(
                "queue_oldest_seconds",
                "How long the oldest waiting job has waited",
                Figures::default(),
            ),
            demand: register(
                "queue_demand",
                "The jobs reported to the autoscaler",
                Figures::default(),
            ),
            up: register("queue_up", "Whether the latest count succeeded", Gauge::default()),
            failures: register("queue_count_failures", "Counts that failed", Counter::default()),
        }
    }

    pub fn show(&self, reading: &Reading) {
        let backlog = reading.backlog.as_ref().ok();
        self.up.set(backlog.is_some().into());
        self.failures.inc_by(backlog.is_none().into());
        for (state, jobs) in [
            ("waiting", backlog.map(|backlog| backlog.waiting)),
            ("running", backlog.and_then(|backlog| backlog.running)),
            ("delayed", backlog.and_then(|backlog| backlog.delayed)),
            ("dead", backlog.and_then(|backlog| backlog.dead)),
        ] {
            set(&self.jobs, vec![("state", state)], jobs);
        }
        let none_waits = |waiting| (waiting == 0).then_some(0);
        let oldest =
            backlog.and_then(|backlog| backlog.oldest_seconds.or(none_waits(backlog.waiting)));
        set(&self.oldest, Vec::new(), oldest);
        set(&self.demand, Vec::new(), reading.demand);
    }
}

fn set(figures: &Figures, labels: Vec<(&'static str, &'static str)>, value: Option<u64>) {
    if let Some(value) = value {
        figures.get_or_create(&labels).set(value.try_into().unwrap_or(i64::MAX));
    } else {
        figures.remove(&labels);
    }
}
