//! What a driver provides. The engine owns every loop, retry and timer.
//!
//! A driver connects on first use and again after a failure, so each call is one try: it returns a
//! transient error if the broker is out of reach, and never hangs.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use procx_crds::status::Backlog;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Result,
    dead_letter::{DeadLetter, Selection},
    job::{Job, Message},
};

/// One queue, in all its roles.
pub trait Queue: Source + Sink + Inspector {}

impl<T: Source + Sink + Inspector> Queue for T {}

/// What a driver promises. The table in the reference is made from these.
#[derive(Debug)]
pub struct Abilities {
    /// The driver, and its mode if it has several.
    pub name: &'static str,
    pub attempts: AttemptCount,
    /// A crashed worker's job comes back.
    pub durable: bool,
    /// Several workers can share the queue without running a job twice at once.
    pub claims: bool,
    /// It has a dead-letter store of its own, and so takes [`Verdict::Dead`].
    pub dead_letters: bool,
    /// It implements [`Inspector::backlog`].
    pub counts: bool,
    pub sink: bool,
    /// As a sink it honours [`Message::deduplication_id`].
    pub deduplicates: bool,
    /// How long a one-job run waits on an empty queue; `None` is for ever.
    pub default_wait: Option<Duration>,
    pub tested_against: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptCount {
    /// Stored by the broker; a release is not counted.
    Exact,
    /// The broker counts deliveries, so a release counts too.
    ByDelivery,
    /// Each worker counts by itself, and forgets when it ends.
    InMemory,
}

/// A request for jobs.
pub struct Request {
    /// At least 1. A source never returns more.
    pub most: usize,
    /// The most that the worker would hold now, running jobs included, for brokers that push up to
    /// a limit of unacknowledged messages. It changes seldom.
    pub capacity: usize,
    /// How long the call may block if nothing is due: from zero to 20 s.
    pub wait: Duration,
    /// Cancelled when the wait should end now. What was already claimed must still be returned.
    pub interrupt: CancellationToken,
}

/// What becomes of a claimed job.
#[derive(Debug)]
pub enum Verdict {
    /// Remove it: it succeeded, or a `-dead-letter` endpoint has it.
    Done,
    /// The attempt failed. Offer it again after the delay.
    Retry(Duration),
    /// Offer it again after the delay, and do not count this attempt.
    Defer(Duration),
    /// Put it back untouched, ahead of later jobs if possible, and do not count this attempt.
    Release,
    /// Move it to the source's own dead-letter store. A source with none keeps the job and puts it
    /// off for as long as it can, or leaves it to the broker's redrive.
    Dead(Box<DeadLetter>),
}

pub struct Settlement {
    pub job: Arc<Job>,
    pub verdict: Verdict,
}

/// What came of settling or renewing one claim.
#[derive(Clone, Debug)]
pub enum Fate {
    Confirmed,
    /// The claim is no longer this worker's, and nothing was changed.
    Lost,
    /// This entry alone failed. A transient failure is tried again.
    Failed(Error),
}

/// `receive`, `settle` and `renew` run at the same time, one call of each, so a blocked `receive`
/// must not hold up the others. The engine drops none of them midway, except when it gives up.
#[async_trait]
pub trait Source: Send + Sync {
    fn abilities(&self) -> &'static Abilities;

    /// Claims jobs for one lease, oldest first, counting the attempt. An empty answer may come
    /// before the wait is over, but with no wait it means that nothing is due.
    async fn receive(&self, request: Request) -> Result<Vec<Job>>;

    /// One fate for each settlement, in order. After a transient error the whole batch comes again.
    async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<Fate>>;

    /// How long the settlement of a short job may wait for company, if not the engine's usual.
    fn linger(&self) -> Option<Duration> {
        None
    }

    /// The most settlements in one call. Renewals wait meanwhile, so it must take well under a lease.
    fn largest_settlement(&self) -> usize {
        2048
    }

    /// Extends claims to a full lease from now, one fate for each. Called every third of a lease.
    async fn renew(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>>;

    /// Whether any job waits, runs on any worker or is delayed; `-drain` ends on `false`. With
    /// `None` it ends once the queue seems empty and this worker's own retries are done.
    async fn has_unfinished(&self) -> Result<Option<bool>> {
        Ok(None)
    }

    /// Takes or extends the lock `name` for `holder`, or with a zero `time` gives it up. Says
    /// whether `holder` had or got it; `None` if this source cannot hold locks.
    async fn lock(&self, _name: &str, _holder: &str, _time: Duration) -> Result<Option<bool>> {
        Ok(None)
    }

    /// No further job will be asked for. Called before the remaining settlements, so that a broker
    /// that pushes does not fill the room that they make.
    async fn stop_receiving(&self) {}

    /// Hands back whatever the driver has buffered. Called once, after the last settlement.
    async fn close(&self) {}
}

#[async_trait]
pub trait Sink: Send + Sync {
    /// Connects and checks that messages can be sent here, sending none.
    async fn prepare(&self) -> Result<()> {
        Err(unable("be sent to"))
    }

    /// Sends any number of messages in order, and returns once the broker has confirmed them all.
    /// After an error, some may have been sent.
    async fn send(&self, _messages: &[Message]) -> Result<()> {
        Err(unable("be sent to"))
    }
}

/// A running job, as the broker knows it.
#[derive(Clone, Debug, Serialize)]
pub struct Claim {
    pub id: String,
    pub attempt: u32,
    pub worker: String,
    pub seconds: u64,
}

/// What `procx dead` does with the letters that it selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeadAction {
    List,
    /// Make them jobs again, with no attempts used.
    Replay,
    Purge,
}

/// Looks at a queue without taking its jobs.
#[async_trait]
pub trait Inspector: Send + Sync {
    async fn backlog(&self) -> Result<Backlog> {
        Err(unable("count its jobs"))
    }

    /// Returns when a job may have become due, at once if one is, and at the latest after
    /// `longest`. A driver that cannot be told waits as long as its broker likes between counts.
    /// May be dropped midway.
    async fn wait_for_jobs(&self, longest: Duration) -> Result<()> {
        tokio::time::sleep(longest.min(Duration::from_secs(1))).await;
        Ok(())
    }

    /// Up to 1,000 running jobs; none where the broker does not know them.
    async fn claims(&self) -> Result<Vec<Claim>> {
        Ok(Vec::new())
    }

    /// Acts on the source's own dead letters, oldest first and a page at a time, and passes each
    /// one that it acted on to `report`.
    async fn dead_letters(
        &self,
        _action: DeadAction,
        _selection: &Selection,
        _report: &mut (dyn FnMut(DeadLetter) + Send),
    ) -> Result<()> {
        Err(Error::setting(
            "dead-letter",
            "is required: this driver has no dead-letter store of its own",
        ))
    }
}

fn unable(action: &str) -> Error {
    Error::setting("driver", format_args!("this driver cannot {action}"))
}
