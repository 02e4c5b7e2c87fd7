//! From the retrieve query to claimed jobs.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::atomic::AtomicBool,
    time::{Duration, Instant},
};

use super::{Key, Receipt, Row, Rows, Table, Width};
use crate::{
    Result,
    drivers::database::claims::{Claims, Ending, Hold, PARKED, Ticket},
    job::Job,
    queue::Request,
};

/// How long a list of keys is used, and so how late a more urgent row may be noticed.
const FRESH: Duration = Duration::from_secs(1);
/// A worker spends this many times as long on other things as on listing keys.
const THRIFT: u32 = 4;
/// A listing may have to pass every cleared row, so a fast worker lists up to this many times more.
const GROWTH: usize = 32;
/// How often one request lists keys before it concedes them to other workers.
const LISTINGS: usize = 4;
/// A claim may take a request of its own, and no job starts or is renewed until all are made.
const CLAIMED_AT_ONCE: usize = 256;
/// The most rows that a worker keeps for later after a query has claimed them.
const KEPT: usize = 1000;
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Candidates<V> {
    keys: VecDeque<Key<V>>,
    depth: usize,
    fresh_until: Instant,
    /// How many jobs came of the latest list.
    used: usize,
    /// Grows while nothing is found.
    pause: Duration,
}

impl<V> Default for Candidates<V> {
    fn default() -> Self {
        let fresh_until = Instant::now();
        Self { keys: VecDeque::new(), depth: 0, fresh_until, used: 0, pause: SHORTEST_PAUSE }
    }
}

/// The head of the retrieve query's result, by what the claims say of it.
pub(super) struct Survey<V> {
    pub free: Vec<Key<V>>,
    /// Includes rows that have left the result, as when a job updates its own.
    pub running: usize,
    pub resting: usize,
    pub parked: usize,
    depth: usize,
}

impl<T: Table> Rows<T> {
    pub(super) async fn poll(&self, request: Request) -> Result<Vec<Job>> {
        let deadline = Instant::now() + request.wait;
        let mut candidates = self.candidates.lock().await;
        loop {
            let started = Instant::now();
            let jobs = self.find(&mut candidates, request.most).await?;
            if !jobs.is_empty() {
                candidates.pause = SHORTEST_PAUSE;
                return Ok(jobs);
            }
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Ok(jobs);
            }
            let pause = candidates.pause.max(THRIFT * started.elapsed());
            candidates.pause = LONGEST_PAUSE.min(2 * candidates.pause);
            tokio::select! {
                () = request.interrupt.cancelled() => return Ok(jobs),
                () = self.settled.notified() => candidates.pause = SHORTEST_PAUSE,
                () = tokio::time::sleep(pause.min(left)) => if pause >= left {
                    return Ok(jobs);
                },
            }
        }
    }

    /// Looks for about `wanted` free keys. `None` if the query claims rows by itself.
    pub(super) async fn survey(&self, wanted: usize) -> Result<Option<Survey<T::Value>>> {
        let width = self.table.width();
        let (mut depth, mut room) = match width {
            Width::Any => (wanted, usize::MAX),
            Width::Limit(limit) => (wanted.min(limit), limit),
            Width::FirstRow => (1, 1),
        };
        let Some(mut keys) = self.table.keys(depth).await? else { return Ok(None) };
        let holds = self.claims(false).holds().await?;
        let running = holds.iter().filter(|hold| hold.runner.is_some()).count();
        let holds: HashMap<_, _> = holds.iter().map(|hold| (hold.name.as_str(), hold)).collect();
        let held = keys.iter().filter(|key| holds.contains_key(key.name.as_str())).count();
        if width == Width::FirstRow {
            keys.truncate(1);
            room = room.saturating_sub(running);
        } else if keys.len() >= depth && 2 * held >= keys.len() {
            depth += holds.len();
            keys = self.table.keys(depth).await?.unwrap_or_default();
        }
        let mut survey = Survey { free: Vec::new(), running, resting: 0, parked: 0, depth };
        let mut seen = HashSet::new();
        for key in keys.into_iter().filter(|key| seen.insert(key.name.clone())) {
            match holds.get(key.name.as_str()) {
                _ if room == 0 => break,
                Some(hold) if hold.runner.is_some() => room -= 1,
                Some(hold) if hold.is_parked() => survey.parked += 1,
                Some(_) => survey.resting += 1,
                None => {
                    room -= 1;
                    survey.free.push(key);
                }
            }
        }
        Ok(Some(survey))
    }

    async fn find(&self, candidates: &mut Candidates<T::Value>, most: usize) -> Result<Vec<Job>> {
        let mut contested = false;
        if Instant::now() < candidates.fresh_until && !candidates.keys.is_empty() {
            let jobs = self.claim_next(candidates, most).await?;
            if !jobs.is_empty() {
                return Ok(jobs);
            }
            contested = true;
        }
        for _ in 0..LISTINGS {
            let used = std::mem::take(&mut candidates.used);
            let wanted = (2 * used).clamp(T::LISTED, GROWTH * T::LISTED).max(most);
            let started = Instant::now();
            let Some(survey) = self.survey(wanted).await? else {
                return self.find_self_claimed(most).await;
            };
            (candidates.keys, candidates.depth) = (survey.free.into(), survey.depth);
            candidates.fresh_until = Instant::now() + FRESH.max(THRIFT * started.elapsed());
            if candidates.keys.is_empty() {
                break;
            }
            // Workers that went through one list in step would all reach for the same rows.
            if contested {
                candidates.keys.rotate_left(fastrand::usize(..candidates.keys.len()));
            }
            while !candidates.keys.is_empty() {
                let jobs = self.claim_next(candidates, most).await?;
                if !jobs.is_empty() {
                    return Ok(jobs);
                }
            }
        }
        Ok(Vec::new())
    }

    async fn claim_next(
        &self,
        candidates: &mut Candidates<T::Value>,
        most: usize,
    ) -> Result<Vec<Job>> {
        let claims = self.claims(false);
        if self.sweeping.is_due() {
            claims.sweep().await?;
        }
        let count = most.min(CLAIMED_AT_ONCE).min(candidates.keys.len());
        let keys: Vec<_> = candidates.keys.drain(..count).collect();
        let tickets: Vec<_> = keys.iter().map(|key| Ticket::new(&key.name)).collect();
        let attempts = claims.take(&tickets).await?;
        let won =
            keys.iter().zip(tickets).filter(|(_, ticket)| attempts.contains_key(&ticket.token));
        let (keys, tickets): (Vec<_>, Vec<_>) = won.unzip();
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let (rows, failure) = match self.table.read(&keys, candidates.depth).await {
            Ok(rows) => (rows, None),
            Err(error) => (Vec::new(), Some(error)),
        };
        let mut rows: HashMap<_, _> =
            rows.into_iter().rev().map(|row| (row.key.name.clone(), row)).collect();
        let (mut jobs, mut unused) = (Vec::new(), Vec::new());
        for ticket in &tickets {
            let attempt = attempts[&ticket.token];
            match rows.remove(&ticket.name) {
                // With no record of the failure, every one-job run would trip over this row again.
                Some(Row { key, payload: Err(defect) }) if self.shared.is_none() => {
                    tracing::warn!(id = key.id, "left a job in place: {defect}");
                    unused.push((ticket, Ending::Rest { delay: PARKED, refund: false }));
                }
                Some(row) => jobs.push(job(row, ticket.clone(), attempt, false)),
                None if attempt == 1 => unused.push((ticket, Ending::Forget)),
                None => unused.push((ticket, Ending::Rest { delay: Duration::ZERO, refund: true })),
            }
        }
        // A claim that cannot be ended runs out with its lease, which must not hold up the jobs.
        if !unused.is_empty()
            && let Err(error) = claims.end(&unused).await
        {
            tracing::warn!("cannot give up the claims on rows that are gone: {error}");
        }
        candidates.used += jobs.len();
        failure.map_or(Ok(jobs), Err)
    }

    /// A row that the query claims while it should rest is kept until its time, so that the query
    /// goes on to the rows behind it.
    async fn find_self_claimed(&self, most: usize) -> Result<Vec<Job>> {
        if self.sweeping.is_due() {
            self.memory.sweep().await?;
        }
        loop {
            let mut jobs = Vec::new();
            let mut taken = self.taken.lock().await;
            for row in std::mem::take(&mut *taken) {
                let ticket = [Ticket::new(&row.key.name)];
                let wanted = &ticket[..usize::from(jobs.len() < most)];
                match self.memory.take(wanted).await?.into_values().next() {
                    Some(attempt) => jobs.push(job(row, ticket[0].clone(), attempt, true)),
                    None => taken.push(row),
                }
            }
            if !jobs.is_empty() {
                return Ok(jobs);
            }
            // Rows that were given up on stay for good, and must not come to fill the room.
            let parked = self.memory.holds().await?.into_iter().filter(Hold::is_parked).count();
            if taken.len() >= KEPT + parked {
                return Ok(jobs);
            }
            let mut known: HashSet<_> = taken.iter().map(|row| row.key.name.clone()).collect();
            drop(taken);
            let mut rows = self.table.take().await?;
            if self.table.width() == Width::FirstRow {
                // Equal payloads are different jobs.
                rows.iter_mut().for_each(|row| row.key.name = Ticket::new("").token);
            }
            rows.retain(|row| known.insert(row.key.name.clone()));
            if rows.is_empty() {
                return Ok(jobs);
            }
            self.taken.lock().await.extend(rows);
        }
    }
}

fn job<V: Send + Sync + 'static>(
    row: Row<V>,
    ticket: Ticket,
    attempt: u32,
    self_claimed: bool,
) -> Job {
    let id = row.key.id.clone();
    let receipt = Receipt { key: row.key, ticket, self_claimed, finished: AtomicBool::new(false) };
    let mut job = Job::new(id, attempt, row.payload.clone().unwrap_or_default(), receipt);
    job.defect = row.payload.err();
    job
}
