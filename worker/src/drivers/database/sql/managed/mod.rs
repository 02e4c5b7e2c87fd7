//! The managed table: a queue in the user's database, with no queries to write.
//!
//! A job waits while its `lease_until` is null and runs while that lies ahead. Its `token` says
//! whose claim it is. No claim depends on a session, so a pooler may sit in between.

mod claiming;
mod inspecting;
mod sending;
mod settling;

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use tokio::sync::watch;

use super::{
    Pool,
    claims::SqlClaims,
    schema::{Part, Schema},
};
use crate::{
    Error, Result,
    drivers::{
        Context,
        database::claims::{Chore, Ticket, storable_name},
    },
    job::{Attributes, Job},
    queue::{Abilities, AttemptCount, Fate, Queue, Request, Settlement, Source},
};

const JOBS: &str = "procx_jobs";
const LONGEST_QUEUE_NAME: usize = 200;

pub const fn abilities(name: &'static str, tested_against: &'static str) -> Abilities {
    Abilities {
        name,
        attempts: AttemptCount::Exact,
        durable: true,
        claims: true,
        dead_letters: true,
        counts: true,
        sink: true,
        deduplicates: true,
        default_wait: Some(Duration::ZERO),
        tested_against,
    }
}

pub type Listen = Box<dyn Fn(&watch::Sender<()>) + Send + Sync>;

/// How a worker learns of jobs that others add.
pub struct Wakeups {
    /// How often an idle worker asks.
    pub poll: Duration,
    /// Called before each wait, to keep a listener going that signals the sender.
    pub listen: Listen,
}

impl Wakeups {
    pub fn polling(poll: Duration) -> Self {
        Self { poll, listen: Box::new(|_| ()) }
    }
}

struct Managed {
    pool: Arc<Pool>,
    schema: Schema,
    abilities: &'static Abilities,
    lease: Duration,
    /// These two are literals.
    queue: String,
    worker: String,
    locks: SqlClaims,
    sent_keys: SqlClaims,
    sweeping: Chore,
    wakeups: Wakeups,
    news: watch::Sender<()>,
    /// The latest claim left nothing behind, so the next one waits for news since then.
    lull: Mutex<Option<watch::Receiver<()>>>,
    thorough: Chore,
    /// The `run_at` and `seq` of the last job claimed, while there are more behind it.
    position: Mutex<Option<(i64, i64)>>,
    /// After an outage, workers get until then to renew claims that ran out meanwhile.
    truce: Mutex<Instant>,
}

struct Receipt {
    seq: i64,
    /// Unique to this claim of this job.
    token: i64,
}

/// `flag` is the one that gave `name`.
pub fn open(
    pool: Pool,
    (flag, name): (&str, &str),
    wakeups: Wakeups,
    abilities: &'static Abilities,
    context: &Context,
) -> Result<Arc<dyn Queue>> {
    if name.len() > LONGEST_QUEUE_NAME {
        return Err(Error::setting(flag, format_args!("is over {LONGEST_QUEUE_NAME} bytes long")));
    }
    let pool = Arc::new(pool);
    let claims = |kind| SqlClaims::new(pool.clone(), &format!("{kind}:{name}"), context);
    Ok(Arc::new(Managed {
        schema: Schema::of(&[Part::Claims, Part::Queue]),
        abilities,
        lease: context.lease,
        queue: pool.dialect.text(name),
        worker: pool.dialect.text(&context.worker_id),
        locks: claims("lock"),
        sent_keys: claims("sent"),
        sweeping: Chore::every(Duration::from_secs(600)),
        wakeups,
        news: watch::Sender::new(()),
        lull: Mutex::default(),
        thorough: Chore::every(Duration::from_millis(500)),
        position: Mutex::default(),
        truce: Mutex::new(Instant::now()),
        pool,
    }))
}

impl Managed {
    async fn ready(&self) -> Result<()> {
        self.schema.ensure(&self.pool).await
    }

    fn note_outage<T>(&self, result: Result<T>) -> Result<T> {
        if result.is_err() {
            *self.truce.lock().unwrap() = Instant::now() + self.lease / 2;
        }
        result
    }
}

#[async_trait]
impl Source for Managed {
    fn abilities(&self) -> &'static Abilities {
        self.abilities
    }

    async fn receive(&self, request: Request) -> Result<Vec<Job>> {
        self.ready().await?;
        self.note_outage(self.claim_or_wait(request).await)
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        self.note_outage(self.apply(settlements).await)
    }

    async fn renew(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>> {
        self.note_outage(self.extend(jobs).await)
    }

    async fn has_unfinished(&self) -> Result<Option<bool>> {
        Ok(Some(self.next_due().await?.is_some()))
    }

    async fn lock(&self, name: &str, holder: &str, time: Duration) -> Result<Option<bool>> {
        self.ready().await?;
        let ticket = Ticket { name: storable_name(name), token: storable_name(holder) };
        let script = if time.is_zero() {
            self.locks.forgetting(&[&ticket])
        } else {
            self.locks.taking(&[ticket], time)
        };
        Ok(Some(!self.pool.run(self.pool.dialect.atomically(&script)).await?.is_empty()))
    }
}

/// Reads the column `attributes`, in which an application may have put values other than strings.
fn attributes(json: Option<String>) -> Result<Attributes, String> {
    let Some(json) = json else { return Ok(Attributes::new()) };
    let members: Option<serde_json::Map<_, _>> = serde_json::from_str(&json)
        .map_err(|_| "the column attributes does not hold a JSON object".to_owned())?;
    let text = |value| match value {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    };
    Ok(members.into_iter().flatten().map(|(name, value)| (name, text(value))).collect())
}
