//! Jobs that the user's own queries find.
//!
//! A worker lists keys, claims some, and then reads their rows again. It ends a claim only after
//! the clear query has run. So whoever claims a key from an outdated list finds its row gone.

mod finding;
mod settling;

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use procx_crds::status::Backlog;
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, Notify, OnceCell};

use self::finding::Candidates;
use super::claims::{Chore, Claims, Hold, MemoryClaims, Ticket, storable_name};
use crate::{
    Error, ErrorKind, Result,
    job::Job,
    queue::{
        Abilities, AttemptCount, Claim, Fate, Inspector, Queue, Request, Settlement, Sink, Source,
    },
};

/// What stands for a job's key in a query.
pub const KEY: &str = "{{key}}";

/// What identifies a row.
#[derive(Clone, Debug)]
pub struct Key<V> {
    /// The job's id.
    pub id: String,
    /// What is claimed.
    pub name: String,
    /// The key in the database's own type.
    pub value: V,
}

impl<V> Key<V> {
    /// `text` is the value as people read it.
    pub fn new(text: &[u8], value: V) -> Self {
        let readable = str::from_utf8(text).ok().filter(|text| !text.contains(char::is_control));
        let id = readable.map_or_else(|| format!("\\x{}", hex::encode(text)), str::to_owned);
        let name = storable_name(&id);
        Self { id: name.clone(), name, value }
    }

    /// Stands in for the key of a row that has none.
    pub fn of_payload(payload: &[u8], value: V) -> Self {
        Self::new(hex::encode(&Sha256::digest(payload)[..8]).as_bytes(), value)
    }
}

pub struct Row<V> {
    pub key: Key<V>,
    /// Or why there is none.
    pub payload: Result<Bytes, String>,
}

impl<V> Row<V> {
    pub fn new(key: Key<V>, payload: Option<Bytes>) -> Self {
        Self { key, payload: payload.ok_or_else(|| "its payload is NULL".into()) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed,
}

impl Outcome {
    pub fn choose<'a, Q>(self, clear: &'a Option<Q>, fail: &'a Option<Q>) -> Option<&'a Q> {
        if self == Self::Succeeded { clear.as_ref() } else { fail.as_ref() }
    }
}

/// How many of the retrieve query's rows may run at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Any,
    /// The query's own `LIMIT`. Rows that wait for a retry do not use it up.
    Limit(usize),
    /// Without a key, the clear query can only mean the first row.
    FirstRow,
}

impl Width {
    pub fn of(keyed: bool, limit: Option<usize>) -> Self {
        if keyed { limit.map_or(Self::Any, Self::Limit) } else { Self::FirstRow }
    }
}

/// One database's way of running the user's queries.
#[async_trait]
pub trait Table: Send + Sync + 'static {
    type Value: Clone + Send + Sync + 'static;

    /// The fewest keys to ask for when jobs are wanted.
    const LISTED: usize = 256;
    /// The most waiting rows that are counted.
    const COUNTED: usize = 10_000;

    fn width(&self) -> Width;

    /// Refuses queries that cannot work, and changes nothing.
    async fn check(&self) -> Result<()> {
        Ok(())
    }

    /// The keys of the retrieve query's first `most` rows, whatever its `LIMIT`, and of any more
    /// that came with them. Changes nothing; `None` says that the query would, because it claims
    /// rows by itself.
    async fn keys(&self, most: usize) -> Result<Option<Vec<Key<Self::Value>>>>;

    /// The rows of these keys that the retrieve query finds now. They were among its first `depth`.
    async fn read(&self, keys: &[&Key<Self::Value>], depth: usize)
    -> Result<Vec<Row<Self::Value>>>;

    /// Runs a retrieve query that claims rows by itself.
    async fn take(&self) -> Result<Vec<Row<Self::Value>>> {
        Ok(Vec::new())
    }

    /// Runs the clear or the fail query, if there is one.
    async fn finish(&self, key: &Key<Self::Value>, outcome: Outcome) -> Result<()>;

    /// Runs the count query, if there is one.
    async fn count(&self) -> Result<Option<u64>>;
}

/// Names the flag of a query that the database refused.
pub fn blame(flag: &str, error: Error) -> Error {
    match error.kind() {
        ErrorKind::Refused => Error::setting(flag, error),
        _ => error,
    }
}

/// What a driver promises when it works from queries. `claims` says whether workers share them.
pub const fn abilities(
    name: &'static str,
    claims: bool,
    tested_against: &'static str,
) -> Abilities {
    Abilities {
        name,
        attempts: if claims { AttemptCount::Exact } else { AttemptCount::InMemory },
        durable: true,
        claims,
        dead_letters: false,
        counts: true,
        sink: false,
        deduplicates: false,
        default_wait: Some(Duration::ZERO),
        tested_against,
    }
}

struct Rows<T: Table> {
    table: T,
    abilities: &'static Abilities,
    shared: Option<Box<dyn Claims>>,
    memory: MemoryClaims,
    checked: OnceCell<()>,
    candidates: Mutex<Candidates<T::Value>>,
    /// Rows that the retrieve query has claimed by itself, and that are not running.
    taken: Mutex<Vec<Row<T::Value>>>,
    settled: Notify,
    sweeping: Chore,
}

struct Receipt<V> {
    key: Key<V>,
    ticket: Ticket,
    self_claimed: bool,
    /// Keeps the clear or fail query from running twice when a settlement is tried again.
    finished: AtomicBool,
}

/// The queue of `table`'s rows. Without `shared` claims, only this worker knows what it runs.
pub fn open<T: Table>(
    table: T,
    shared: Option<Box<dyn Claims>>,
    abilities: &'static Abilities,
) -> Arc<dyn Queue> {
    Arc::new(Rows {
        table,
        abilities,
        shared,
        memory: MemoryClaims::default(),
        checked: OnceCell::new(),
        candidates: Mutex::new(Candidates::default()),
        taken: Mutex::default(),
        settled: Notify::new(),
        sweeping: Chore::every(Duration::from_secs(3600)),
    })
}

impl<T: Table> Rows<T> {
    fn claims(&self, self_claimed: bool) -> &dyn Claims {
        self.shared.as_deref().filter(|_| !self_claimed).unwrap_or(&self.memory)
    }

    async fn check(&self) -> Result<()> {
        self.checked.get_or_try_init(|| self.table.check()).await.copied()
    }
}

#[async_trait]
impl<T: Table> Source for Rows<T> {
    fn abilities(&self) -> &'static Abilities {
        self.abilities
    }

    async fn receive(&self, request: Request) -> Result<Vec<Job>> {
        self.check().await?;
        self.poll(request).await
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        let fates = self.finish(settlements).await;
        self.settled.notify_one();
        fates
    }

    /// Each job has a query of its own, which may be slow.
    fn largest_settlement(&self) -> usize {
        64
    }

    async fn renew(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>> {
        let receipts: Vec<_> = jobs.iter().map(|job| job.receipt()).collect();
        let fate = |ours| if ours { Fate::Confirmed } else { Fate::Lost };
        Ok(self.extend(&receipts).await?.into_iter().map(fate).collect())
    }

    async fn has_unfinished(&self) -> Result<Option<bool>> {
        self.check().await?;
        let survey = self.survey(1).await?;
        Ok(survey.map(|survey| survey.free.len() + survey.running + survey.resting > 0))
    }

    async fn close(&self) {
        self.hand_back().await;
    }
}

impl<T: Table> Sink for Rows<T> {}

#[async_trait]
impl<T: Table> Inspector for Rows<T> {
    /// Leaves the clear and fail queries unchecked, so that a user who may only read can count.
    async fn backlog(&self) -> Result<Backlog> {
        let known = |count: usize| self.shared.as_ref().map(|_| count as u64);
        if let Some(count) = self.table.count().await? {
            if self.table.keys(1).await?.is_none() {
                return Ok(Backlog { waiting: count, ..Backlog::default() });
            }
            // A row stays in the user's count while it runs.
            let running = known(Inspector::claims(self).await?.len());
            let waiting = count.saturating_sub(running.unwrap_or(0));
            return Ok(Backlog { waiting, running, ..Backlog::default() });
        }
        let Some(survey) = self.survey(T::COUNTED).await? else {
            let problem =
                "the retrieve query claims rows by itself, so counting them needs a count query";
            return Err(Error::new(ErrorKind::Settings, problem));
        };
        Ok(Backlog {
            waiting: survey.free.len().min(T::COUNTED) as u64,
            running: known(survey.running),
            delayed: known(survey.resting),
            dead: known(survey.parked),
            oldest_seconds: None,
        })
    }

    async fn claims(&self) -> Result<Vec<Claim>> {
        let holds = self.claims(false).holds().await?;
        Ok(holds.into_iter().filter_map(Hold::into_claim).take(1000).collect())
    }
}
