use tokio::time::Instant;

use super::monitor;
use crate::{Error, backoff};

/// A run of failed calls to the broker.
#[derive(Default)]
pub struct Outage {
    pub since: Option<Instant>,
    pub problem: Option<String>,
    failures: u32,
}

impl Outage {
    /// Returns when to try again.
    pub fn failed(&mut self, operation: &'static str, error: &Error, now: Instant) -> Instant {
        self.failures += 1;
        self.since.get_or_insert(now);
        self.problem = Some(error.to_string());
        monitor::count_broker_error(operation);
        if self.failures.is_power_of_two() {
            tracing::warn!(operation, %error, failures = self.failures, "the broker failed; trying again");
        }
        now + backoff::reconnect(self.failures)
    }

    pub fn recovered(&mut self, operation: &'static str) {
        if self.since.is_some() {
            tracing::info!(operation, "the broker is back");
            *self = Self::default();
        }
    }
}
