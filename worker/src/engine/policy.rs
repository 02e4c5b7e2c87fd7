//! Whether a job may run, and what becomes of it afterwards.

use std::time::Duration;

use bytes::Bytes;
use procx_crds::settings::Codec;

use super::Options;
use crate::{
    backoff, codec,
    dead_letter::DeadLetter,
    handler::Outcome,
    job::{Failure, Job, LARGEST_PAYLOAD},
    queue::Verdict,
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(600);
/// Keeps a job that is always put off from spinning.
const SHORTEST_DEFERRAL: Duration = Duration::from_millis(50);

pub struct Policy {
    max_attempts: u32,
    retries: bool,
    backoff: Duration,
    codec: Codec,
}

impl Policy {
    pub fn new(options: &Options) -> Self {
        let Options { max_attempts, retries, backoff, codec, .. } = *options;
        Self { max_attempts, retries, backoff, codec }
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
