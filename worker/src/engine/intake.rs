//! Asking the source for jobs.

use std::{collections::HashMap, time::Duration};

use futures::future::BoxFuture;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{Mode, Run, outage::Outage};
use crate::{Result, job::Job, queue::Request};

const LONGEST_WAIT: Duration = Duration::from_secs(20);
const DRAIN_WAIT: Duration = Duration::from_secs(1);
/// How late a broker may be with a retry before a drain assumes that another worker took it.
const RETRY_SLACK: Duration = Duration::from_secs(15);

pub struct Intake {
    pub call: Option<BoxFuture<'static, Result<Vec<Job>>>>,
    pub closed_at: Option<Instant>,
    pub outage: Outage,
    /// The broker has answered at least once.
    pub answered: bool,
    /// The latest call found the queue empty.
    pub exhausted: bool,
    /// The source cannot say whether jobs are unfinished, so a drain goes by what it sees.
    pub blind: bool,
    /// In a drain, the jobs that this worker put off, and until when.
    retries: HashMap<String, Instant>,
    /// The call under way would see any job that this worker knows of.
    conclusive: bool,
    interrupt: CancellationToken,
    not_before: Instant,
    /// When a one-job run stops waiting.
    give_up: Option<Instant>,
}

impl Intake {
    pub fn new(mode: Mode, now: Instant) -> Self {
        Self {
            call: None,
            closed_at: None,
            outage: Outage::default(),
            answered: false,
            exhausted: false,
            blind: false,
            retries: HashMap::new(),
            conclusive: false,
            interrupt: CancellationToken::new(),
            not_before: now,
            give_up: if let Mode::OneJob(Some(wait)) = mode { Some(now + wait) } else { None },
        }
    }

    pub fn is_open(&self) -> bool {
        self.closed_at.is_none()
    }

    pub fn expect_retry(&mut self, id: &str, due: Instant) {
        self.retries.insert(id.to_owned(), due);
    }
}

impl Run {
    pub(super) fn call_for_jobs(&mut self, now: Instant) {
        if self.obstacle.is_some() {
            std::mem::take(&mut self.intake.interrupt).cancel();
            if self.intake.give_up.is_some_and(|time| now >= time + LONGEST_WAIT) {
                self.fail(crate::Error::transient(self.obstacle.clone().unwrap_or_default()));
            }
            return;
        }
        let one_job = matches!(self.engine.options.mode, Mode::OneJob(_));
        if self.intake.call.is_some()
            || !self.intake.is_open()
            || (one_job && !self.claims.is_empty())
        {
            return;
        }
        let reserve = self.pace.reserve();
        // Finished jobs take up room only once their settlements fall behind, and jobs that wait for
        // their group only once they are many, so that other groups are not held up.
        let excused =
            self.upkeep.unsettled().min(2 * reserve) + self.claims.behind().min(10 * self.slots);
        let mut most = (self.slots + reserve + excused).saturating_sub(self.claims.len());
        let mut not_before = self.intake.not_before;
        if most == 0 || most < reserve * 2 / 3 {
            return;
        }
        if let Some((soon, jobs)) = self.pace.ration() {
            most = most.min(jobs.saturating_sub(self.claims.ready()));
            not_before = not_before.max(soon);
        }
        if most == 0 {
            return;
        } else if now < not_before {
            return self.wake_at(not_before);
        }

        let intake = &mut self.intake;
        let wait = match self.engine.options.mode {
            Mode::OneJob(_) => {
                intake.give_up.map_or(LONGEST_WAIT, |time| (time - now).min(LONGEST_WAIT))
            }
            // An answer at once shows that the broker is there.
            _ if !intake.answered || intake.outage.since.is_some() => Duration::ZERO,
            Mode::Daemon => LONGEST_WAIT,
            Mode::Drain if intake.exhausted => DRAIN_WAIT,
            Mode::Drain => Duration::ZERO,
        };
        intake.conclusive = intake.blind
            && !wait.is_zero()
            && self.claims.is_empty()
            && intake.retries.values().all(|due| now > *due + RETRY_SLACK);
        let request = Request {
            most,
            // A further batch stands for the finished jobs that wait to be settled together.
            capacity: self.slots + 2 * reserve,
            wait,
            interrupt: intake.interrupt.clone(),
        };
        let source = self.engine.source.clone();
        intake.call = Some(Box::pin(async move { source.receive(request).await }));
    }

    pub(super) fn received(&mut self, answer: Result<Vec<Job>>) {
        let now = Instant::now();
        let one_job = matches!(self.engine.options.mode, Mode::OneJob(_));
        let intake = &mut self.intake;
        let jobs = match answer {
            Ok(jobs) => jobs,
            Err(error) if !intake.is_open() => {
                return tracing::debug!(%error, "the last call for jobs failed");
            }
            Err(error) if error.is_transient() && !one_job => {
                return intake.not_before = intake.outage.failed("receive", &error, now);
            }
            Err(error) => return self.fail(error),
        };
        intake.outage.recovered("receive");
        intake.answered = true;
        intake.exhausted = jobs.is_empty();
        let over = jobs.is_empty()
            && (intake.conclusive || intake.give_up.is_some_and(|time| now >= time));
        for job in jobs {
            if !intake.retries.is_empty() {
                intake.retries.remove(&job.id);
            }
            self.claims.add(job, now);
        }
        if !self.intake.is_open() {
            self.release_unstarted(now);
        } else if over {
            self.close_intake();
        }
    }

    pub(super) fn close_intake(&mut self) {
        if self.intake.is_open() {
            let now = Instant::now();
            self.intake.closed_at = Some(now);
            self.intake.interrupt.cancel();
            self.release_unstarted(now);
        }
    }
}
