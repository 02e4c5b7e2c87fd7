//! Whether a job may run, and what becomes of it afterwards.

use std::time::Duration;

use bytes::Bytes;
use procx_crds::settings::Codec;

use super::{Engine, Options};
use crate::{
    backoff, codec,
    dead_letter::DeadLetter,
    handler::Outcome,
    job::{Failure, Job, LARGEST_PAYLOAD},
    queue::{AttemptCount, Verdict},
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(600);
/// Keeps a job that is always put off from spinning.
const SHORTEST_DEFERRAL: Duration = Duration::from_millis(50);

pub struct Policy {
    max_attempts: u32,
    retries: bool,
    stores_dead_letters: bool,
    backoff: Duration,
    codec: Codec,
}

impl Policy {
    pub fn new(engine: &Engine) -> Self {
        let Options { max_attempts, retries, backoff, codec, .. } = engine.options;
        let source = engine.source.abilities();
        // Where a release counts as an attempt, a second one may be the first to run.
        let is_one_enough = !retries && source.attempts != AttemptCount::ByDelivery;
        let max_attempts = if is_one_enough { 1 } else { max_attempts };
        let stores_dead_letters = engine.dead_letter.is_some() || source.dead_letters;
        Self { max_attempts, retries, stores_dead_letters, backoff, codec }
    }

    /// A job that is claimed and never run, as when the worker crashes, has an attempt left.
    pub fn has_spare_attempts(&self) -> bool {
        self.max_attempts > 1
    }

    /// A job that must not run again cannot be put off if it would then run, or hold up its group.
    pub fn discards(&self, job: &Job, outcome: &Outcome) -> bool {
        matches!(outcome, Outcome::Failed(_))
            && !self.retries
            && !self.stores_dead_letters
            && (job.group.is_some() || job.attempt < self.max_attempts)
    }

    /// The payload to run, or why the job is not to be run.
    pub fn admit(&self, job: &Job) -> Result<Bytes, String> {
        if let Some(defect) = &job.defect {
            Err(defect.clone())
        } else if job.attempt > self.max_attempts {
            Err(format!(
                "not run: earlier claims used up -max-attempts {}, as happens when a job kills its worker",
                self.max_attempts
            ))
        } else if job.payload.len() > LARGEST_PAYLOAD {
            Err(format!(
                "the payload of {} bytes is over the limit of {} MiB",
                job.payload.len(),
                LARGEST_PAYLOAD >> 20
            ))
        } else {
            codec::decode(self.codec, &job.payload)
        }
    }

    pub fn judge(&self, job: &Job, outcome: Outcome) -> Verdict {
        match outcome {
            Outcome::Done(_) => Verdict::Done,
            Outcome::Failed(_) if self.retries && job.attempt < self.max_attempts => {
                Verdict::Retry(match job.attempt {
                    ..=1 => Duration::ZERO,
                    attempt => backoff::doubled(self.backoff, attempt - 2, LONGEST_BACKOFF),
                })
            }
            Outcome::Failed(failure) | Outcome::Fatal(failure) => self.bury(job, failure),
            Outcome::Deferred(delay) => {
                Verdict::Defer(delay.unwrap_or(self.backoff).max(SHORTEST_DEFERRAL))
            }
            Outcome::Untouched | Outcome::Broken(_) => Verdict::Release,
        }
    }

    fn bury(&self, job: &Job, failure: Failure) -> Verdict {
        Verdict::Dead(Box::new(DeadLetter::new(job, job.attempt.min(self.max_attempts), failure)))
    }
}
