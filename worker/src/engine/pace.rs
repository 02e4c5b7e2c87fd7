//! How soon the next job may start, and how many to hold in reserve.

use std::time::Duration;

use tokio::time::Instant;

use super::{Mode, Options, policy::Policy};

/// Jobs longer than this gain nothing from a reserve, and other workers could be running it.
const SHORT_JOB: Duration = Duration::from_millis(100);
/// A reserve is about this much work, within the bounds below.
const RESERVE_TIME: Duration = Duration::from_millis(50);
const RESERVE_JOBS: (usize, usize) = (16, 1024);
/// Half of the time after which a reserve is handed back, which some brokers count as an attempt.
const LONGEST_RESERVE: Duration = Duration::from_millis(500);
const RESERVE_BYTES: usize = 8 << 20;

/// Failures in a row that suggest something downstream is out. Each further one adds `SLOWER` to
/// the time between starts, so an hour's outage costs about 1,000 attempts and not the backlog's.
const SUSPICIOUS_STREAK: u32 = 20;
const SLOWER: Duration = Duration::from_millis(10);
const SLOWEST: Duration = Duration::from_secs(10);

/// Timers tick in milliseconds, so a fast rate needs to catch up on this much lateness.
const CATCH_UP: Duration = Duration::from_millis(5);

pub struct Pace {
    slots: usize,
    may_reserve: bool,
    least_interval: Duration,
    last_start: Option<Instant>,
    created: Instant,
    streak: u32,
    /// Moving averages, absent until a job has been seen to be short.
    duration: Option<Duration>,
    size: usize,
}

impl Pace {
    pub fn new(options: &Options, policy: &Policy, slots: usize, now: Instant) -> Self {
        Self {
            slots,
            may_reserve: options.reserve
                && policy.has_spare_attempts()
                && !matches!(options.mode, Mode::OneJob(_)),
            least_interval: options.interval,
            last_start: None,
            created: now,
            streak: 0,
            duration: None,
            size: 0,
        }
    }

    fn interval(&self) -> Duration {
        let slowed = SLOWER.saturating_mul(self.streak.saturating_sub(SUSPICIOUS_STREAK));
        self.least_interval.max(slowed.min(SLOWEST))
    }

    pub fn is_slowed(&self) -> bool {
        self.streak > SUSPICIOUS_STREAK
    }

    pub fn next_start(&self) -> Instant {
        self.last_start.map_or(self.created, |time| time + self.interval())
    }

    pub fn started(&mut self, now: Instant, size: usize) {
        let on_time = self.last_start.is_some() && now <= self.next_start() + CATCH_UP;
        self.last_start = Some(if on_time { self.next_start() } else { now });
        // Follows a rise at once, because guessing low costs memory.
        self.size = size.max(self.size - self.size / 16);
    }

    pub fn ran(&mut self, duration: Duration, succeeded: bool) {
        self.duration =
            Some(self.duration.map_or(duration, |average| (average * 7 + duration) / 8));
        if succeeded && self.is_slowed() {
            tracing::info!("a job succeeded; back to full speed");
        }
        self.streak = if succeeded { 0 } else { self.streak.saturating_add(1) };
        if self.streak == SUSPICIOUS_STREAK + 1 {
            tracing::warn!(
                failures = self.streak,
                "every recent job has failed; slowing down until one succeeds"
            );
        }
    }

    /// The reserve turned out to wait too long.
    pub fn forget_speed(&mut self) {
        self.duration = None;
    }

    /// A power of two, so that it changes seldom.
    pub fn reserve(&self) -> usize {
        let Some(duration) =
            self.duration.filter(|duration| self.may_reserve && *duration < SHORT_JOB)
        else {
            return 0;
        };
        let done_in = |time: Duration| {
            (self.slots as u128 * time.as_nanos() / duration.as_nanos().max(1)) as usize
        };
        let jobs = done_in(RESERVE_TIME)
            .clamp(RESERVE_JOBS.0, RESERVE_JOBS.1)
            .min(done_in(LONGEST_RESERVE))
            .min(RESERVE_BYTES / self.size.max(1));
        jobs.checked_ilog2().map_or(0, |power| 1 << power)
    }

    /// When it is worth asking for jobs, and for how many at most, if starts are being spaced out.
    pub fn ration(&self) -> Option<(Instant, usize)> {
        let interval = self.interval();
        let jobs = RESERVE_TIME.as_nanos().checked_div(interval.as_nanos())?;
        let soon = self.next_start().checked_sub(RESERVE_TIME).unwrap_or(self.created);
        Some((soon, (jobs as usize).max(1)))
    }
}
