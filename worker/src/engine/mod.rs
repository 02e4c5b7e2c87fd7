//! The life of a job: claim, run, renew, settle. Every source and every handler goes through here.
//!
//! The engine is one task with three things in flight: a call for jobs, the running jobs, and a
//! call that settles or renews claims. The last two never overlap for one claim, so a renewal
//! cannot undo a retry's delay.

mod attempts;
mod claims;
mod intake;
mod monitor;
mod outage;
mod pace;
mod policy;
#[cfg(test)]
mod tests;
mod upkeep;

use std::{pin::pin, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use procx_crds::settings::{Codec, EngineSettings};
use tokio::time::Instant;

pub use self::monitor::{Monitor, Totals};
use self::{
    attempts::Ended,
    claims::{Claims, Ticket},
    intake::Intake,
    monitor::Gauges,
    pace::Pace,
    policy::Policy,
    upkeep::Upkeep,
};
use crate::{
    Error, Result,
    handler::Handler,
    logging,
    queue::{Sink, Source},
    shutdown::Shutdown,
};

/// When the engine ends by itself.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    /// After one job, or after waiting this long for it; `None` is for ever.
    OneJob(Option<Duration>),
    Daemon,
    /// When nothing waits, runs or awaits a retry.
    Drain,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub mode: Mode,
    /// A failed job does not end the run.
    pub keep_going: bool,
    pub lease: Duration,
    pub max_attempts: u32,
    /// A job that ran and failed may run again.
    pub retries: bool,
    pub backoff: Duration,
    /// The least time between two starts.
    pub interval: Duration,
    pub codec: Codec,
    /// Hold a batch in reserve while jobs are short. A reserve may be handed back, which disturbs
    /// the order of jobs.
    pub reserve: bool,
    /// The level of the line for a job that succeeds is debug, not info.
    pub quiet: bool,
}

impl Options {
    /// The options for `settings`, going on after failed jobs.
    pub fn new(settings: &EngineSettings, mode: Mode) -> Self {
        Self {
            mode,
            keep_going: true,
            lease: settings.lease.0,
            max_attempts: settings.max_attempts.unwrap_or(if mode == Mode::Drain { 3 } else { 25 }),
            retries: true,
            backoff: settings.backoff.0,
            interval: settings.rate.map_or(Duration::ZERO, |rate| rate.interval()),
            codec: Codec::Raw,
            reserve: true,
            quiet: false,
        }
    }
}

pub struct Engine {
    pub source: Arc<dyn Source>,
    pub handler: Arc<dyn Handler>,
    /// Takes the place of the source's own dead-letter store.
    pub dead_letter: Option<Arc<dyn Sink>>,
    pub options: Options,
    pub shutdown: Shutdown,
    pub monitor: Arc<Monitor>,
}

/// How often deadlines are looked at while anything is held or hindered.
const BUSY_TICK: Duration = Duration::from_millis(100);
const IDLE_TICK: Duration = Duration::from_secs(5);

impl Engine {
    /// Works until the mode or a signal says to stop. An error comes only after running jobs have
    /// finished and been settled.
    pub async fn run(self) -> Result<Totals> {
        let (source, handler) = (self.source.clone(), self.handler.clone());
        let result = Run::new(self).work().await;
        let _ = tokio::join!(
            handler.close(),
            tokio::time::timeout(Duration::from_secs(5), source.close())
        );
        result
    }

    fn slots(&self) -> usize {
        if matches!(self.options.mode, Mode::OneJob(_)) { 1 } else { self.handler.slots() }
    }
}

struct Run {
    engine: Engine,
    slots: usize,
    policy: Policy,
    pace: Pace,
    claims: Claims,
    intake: Intake,
    running: FuturesUnordered<BoxFuture<'static, (Ticket, Ended)>>,
    upkeep: Upkeep,
    gauges: Gauges,
    totals: Totals,
    /// Why the handler can take no job.
    obstacle: Option<String>,
    /// The first error that ends the run.
    error: Option<Error>,
    aborted_at: Option<Instant>,
    /// The earliest time at which something is due.
    wake: Instant,
}

impl Run {
    fn new(engine: Engine) -> Self {
        let (now, options) = (Instant::now(), &engine.options);
        let (slots, policy) = (engine.slots(), Policy::new(&engine));
        Self {
            slots,
            pace: Pace::new(options, &policy, slots, now),
            policy,
            claims: Claims::default(),
            intake: Intake::new(options.mode, now),
            running: FuturesUnordered::new(),
            upkeep: Upkeep::new(now),
            gauges: engine.monitor.join(slots),
            totals: Totals::default(),
            obstacle: None,
            error: None,
            aborted_at: None,
            wake: now,
            engine,
        }
    }

    async fn work(mut self) -> Result<Totals> {
        let Shutdown { stopping, aborting } = self.engine.shutdown.clone();
        let (mut stop, mut abort) = (pin!(stopping.cancelled()), pin!(aborting.cancelled()));
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let mut next_inspection = Instant::now();
        loop {
            let now = Instant::now();
            if stopping.is_cancelled() {
                self.close_intake();
            }
            self.slots = self.engine.slots();
            self.obstacle = self.engine.handler.obstacle();
            if now >= next_inspection {
                self.inspect_claims(now);
                next_inspection = now + BUSY_TICK;
            }
            self.wake = now + IDLE_TICK;
            self.start_jobs(now);
            self.call_for_jobs(now);
            self.keep_up(now);
            if self.is_over(now) {
                break;
            }
            if !self.claims.is_empty() || !self.intake.is_open() || self.obstacle.is_some() {
                self.wake_at(next_inspection);
            }
            self.publish(now);
            // A timer that fires early only costs a turn, while resetting it on each turn costs more.
            if timer.is_elapsed() || self.wake < timer.deadline() {
                timer.as_mut().reset(self.wake);
            }
            tokio::select! {
                biased;
                () = &mut abort, if self.aborted_at.is_none() => {
                    self.aborted_at = Some(Instant::now());
                    self.close_intake();
                    self.claims.abort_all();
                }
                () = &mut stop, if self.intake.is_open() => self.close_intake(),
                answer = in_flight(&mut self.upkeep.call) => logging::in_one_write(|| self.kept_up(answer)),
                answer = in_flight(&mut self.intake.call) => self.received(answer),
                Some(first) = self.running.next() => logging::in_one_write(|| {
                    let now = Instant::now();
                    let mut next = Some(first);
                    while let Some((ticket, ended)) = next {
                        self.ended(ticket, ended, now);
                        next = self.running.next().now_or_never().flatten();
                    }
                }),
                () = &mut timer => {}
            }
        }
        self.publish(Instant::now());
        self.error.map_or(Ok(self.totals), Err)
    }

    fn wake_at(&mut self, time: Instant) {
        self.wake = self.wake.min(time);
    }

    /// Ends the run in good order, with `error` as its result.
    fn fail(&mut self, error: Error) {
        self.error.get_or_insert(error);
        self.close_intake();
    }

    fn is_over(&mut self, now: Instant) -> bool {
        let Some(closed_at) = self.intake.closed_at else { return false };
        if !self.running.is_empty() {
            return false;
        }
        let out_of_time = self.aborted_at.is_some_and(|time| now > time + Duration::from_secs(8));
        if self.claims.is_empty() {
            // A call that is under way may have claimed jobs, which should be released.
            return self.intake.call.is_none()
                || out_of_time
                || now > closed_at + Duration::from_secs(5);
        }
        // Past a lease the claims have run out, and the jobs come back by themselves.
        let hopeless =
            self.upkeep.outage.since.is_some_and(|time| now > time + self.engine.options.lease);
        if hopeless || out_of_time {
            let cause =
                self.upkeep.outage.problem.as_deref().unwrap_or("the broker did not answer");
            let left = self.claims.len();
            self.fail(Error::transient(format_args!(
                "{left} jobs could not be settled and will run again: {cause}"
            )));
        }
        hopeless || out_of_time
    }

    fn publish(&self, now: Instant) {
        let broker = self.intake.outage.problem.as_ref().or(self.upkeep.outage.problem.as_ref());
        self.gauges.update(|state| {
            state.last_turn = now;
            state.held = self.claims.len();
            state.oldest = self.claims.oldest();
            state.totals = self.totals;
            state.stopping = !self.intake.is_open();
            state.reached_broker = self.intake.answered;
            state.broker_problem = broker.cloned();
            state.obstacle.clone_from(&self.obstacle);
            state.slowed = self.pace.is_slowed();
        });
    }
}

/// The answer to a call, if one is under way. Dropping this future leaves the call in place.
async fn in_flight<T>(call: &mut Option<BoxFuture<'static, T>>) -> T {
    let Some(future) = call else { return std::future::pending().await };
    let answer = future.await;
    *call = None;
    answer
}
