//! Starting jobs, and acting on how they end.

use std::time::Duration;

use futures::FutureExt;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    Mode, Run,
    claims::Ticket,
    monitor::{self, Tally},
};
use crate::{
    backoff,
    dead_letter::DeadLetter,
    handler::{Outcome, Task},
    job::Failure,
    queue::Verdict,
};

/// A job that waits longer than this for a slot is better off with another worker.
const LONGEST_IN_RESERVE: Duration = Duration::from_secs(1);

pub enum Ended {
    Ran(Outcome),
    /// Refused by the policy without running.
    Refused(String),
    /// The `-dead-letter` endpoint was tried, and this is left to tell the source.
    Buried(Verdict),
}

impl Run {
    pub(super) fn start_jobs(&mut self, now: Instant) {
        while self.obstacle.is_none() && self.running.len() < self.slots && self.claims.ready() > 0
        {
            if now < self.pace.next_start() {
                return self.wake_at(self.pace.next_start());
            }
            let Some(ticket) = self.claims.next_ready() else { return };
            let claim = self.claims.get(ticket);
            // After a freeze or an outage the job may be another worker's by now.
            if claim.lost || now > claim.renewed + self.engine.options.lease {
                self.conclude(ticket, Verdict::Release, now);
                continue;
            }
            let abort = claim.abort.insert(CancellationToken::new()).clone();
            claim.since = now;
            let job = claim.job.clone();
            self.running.push(match self.policy.admit(&job) {
                Ok(payload) => {
                    self.pace.started(now, payload.len());
                    let task = Task {
                        job,
                        payload,
                        abort,
                        stopping: self.engine.shutdown.stopping.clone(),
                    };
                    self.engine
                        .handler
                        .run(task)
                        .map(move |outcome| (ticket, Ended::Ran(outcome)))
                        .boxed()
                }
                Err(reason) => std::future::ready((ticket, Ended::Refused(reason))).boxed(),
            });
            if matches!(self.engine.options.mode, Mode::OneJob(_)) {
                self.close_intake();
            }
        }
    }

    /// Stops jobs that the broker is about to take back, and hands back a reserve that is stuck.
    pub(super) fn inspect_claims(&mut self, now: Instant) {
        for (_, claim) in self.claims.iter() {
            if let (Some(abort), Some((deadline, _))) = (&claim.abort, &claim.job.deadline)
                && now.into_std() >= *deadline
            {
                abort.cancel();
            }
        }
        if self.claims.ready_since().is_some_and(|time| now > time + LONGEST_IN_RESERVE)
            && (self.running.len() >= self.slots
                || self.obstacle.is_some()
                || self.pace.is_slowed())
        {
            self.pace.forget_speed();
            self.release_unstarted(now);
        }
    }

    pub(super) fn release_unstarted(&mut self, now: Instant) {
        for ticket in self.claims.take_unstarted() {
            self.settle_later(ticket, Verdict::Release, now);
        }
    }

    pub(super) fn ended(&mut self, ticket: Ticket, ended: Ended, now: Instant) {
        let claim = self.claims.get(ticket);
        let (job, duration, lost) = (claim.job.clone(), now - claim.since, claim.lost);
        let overdue = job.deadline.as_ref().filter(|(deadline, _)| now.into_std() >= *deadline);
        let outcome = match (ended, overdue) {
            (Ended::Buried(verdict), _) => return self.conclude(ticket, verdict, now),
            (Ended::Refused(reason), _) => Outcome::Fatal(Failure::new(reason)),
            (Ended::Ran(Outcome::Untouched), Some((_, reason))) => {
                Outcome::Failed(Failure::new(reason))
            }
            (Ended::Ran(outcome), _) => {
                match outcome {
                    Outcome::Done(_) | Outcome::Fatal(_) | Outcome::Failed(_) => {
                        self.pace.ran(duration, matches!(outcome, Outcome::Done(_)));
                    }
                    Outcome::Broken(ref error) => self.fail(error.clone()),
                    Outcome::Deferred(_) | Outcome::Untouched => {}
                }
                outcome
            }
        };
        let error = match &outcome {
            Outcome::Failed(failure) | Outcome::Fatal(failure) => Some(failure.error.clone()),
            _ => None,
        };
        let is_discarded = self.policy.discards(&job, &outcome);
        let verdict = self.policy.judge(&job, outcome);
        let tally = if lost { Tally::Lost } else { Tally::of(&verdict) };
        self.totals.add(tally);
        monitor::count_job(tally, duration);

        let (id, attempt, outcome) = (job.id.as_str(), job.attempt, tally.name());
        let duration_ms = duration.as_micros() as f64 / 1000.0;
        if error.is_some() || lost {
            tracing::warn!(id, attempt, duration_ms, outcome, error = error.as_deref(), "job");
        } else if self.engine.options.quiet {
            tracing::debug!(id, attempt, duration_ms, outcome, "job");
        } else {
            tracing::info!(id, attempt, duration_ms, outcome, "job");
        }

        if error.is_some() && !self.engine.options.keep_going {
            self.close_intake();
        }
        match verdict {
            Verdict::Dead(_) if !lost && is_discarded => {
                tracing::warn!(
                    id,
                    "there is no dead-letter store, so the job is deleted; see -dead-letter"
                );
                self.conclude(ticket, Verdict::Done, now);
            }
            Verdict::Dead(letter) if !lost => self.bury(ticket, letter, now),
            Verdict::Retry(delay) | Verdict::Defer(delay)
                if self.engine.options.mode == Mode::Drain =>
            {
                self.intake.expect_retry(id, now + delay);
                self.conclude(ticket, verdict, now);
            }
            verdict => self.conclude(ticket, verdict, now),
        }
    }

    /// A job keeps its slot until the `-dead-letter` endpoint has it.
    fn bury(&mut self, ticket: Ticket, letter: Box<DeadLetter>, now: Instant) {
        let Some(sink) = self.engine.dead_letter.clone() else {
            if !self.engine.source.abilities().dead_letters {
                let id = letter.cause.id.as_str();
                tracing::warn!(
                    id,
                    "there is no dead-letter store, so the job is put off as long as possible; see -dead-letter"
                );
            }
            return self.conclude(ticket, Verdict::Dead(letter), now);
        };
        // A daemon waits for the endpoint. A worker that is ending leaves the letter with the source.
        let stopping = self.engine.shutdown.stopping.clone();
        let ending = !self.intake.is_open();
        self.running.push(Box::pin(async move {
            let message = [letter.to_message()];
            let mut sent = sink.send(&message).await;
            if !ending && sent.as_ref().is_err_and(crate::Error::is_transient) {
                sent = backoff::persist("send a dead letter", &stopping, || sink.send(&message)).await.unwrap_or(sent);
            }
            let verdict = sent.map_or_else(
                |error| {
                    let id = letter.cause.id.as_str();
                    tracing::warn!(id, %error, "-dead-letter did not take the job, so its source keeps it");
                    Verdict::Dead(letter)
                },
                |()| Verdict::Done,
            );
            (ticket, Ended::Buried(verdict))
        }));
    }

    /// Passes on the job's turn in its group, and queues its settlement.
    fn conclude(&mut self, ticket: Ticket, verdict: Verdict, now: Instant) {
        let claim = self.claims.get(ticket);
        claim.abort = None;
        let gone = !claim.lost
            && match verdict {
                Verdict::Done => true,
                Verdict::Dead(_) => self.engine.source.abilities().dead_letters,
                Verdict::Retry(_) | Verdict::Defer(_) | Verdict::Release => false,
            };
        let held_back = self.claims.end_turn(ticket, gone, now);
        self.settle_later(ticket, verdict, now);
        for ticket in held_back {
            self.settle_later(ticket, Verdict::Release, now);
        }
    }
}
