//! What jobs produce: sent to a queue, kept under a Redis key, or both.

mod awaiting;
mod handler;
mod outbox;
#[cfg(feature = "redis")]
mod store;

use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use bytes::Bytes;
use procx_crds::{
    Endpoint,
    endpoint::RedisConnection,
    flags::Field,
    results::{Keeping, Results},
    settings::{Codec, WireSettings},
};

use crate::{
    Error, Result,
    cli::{Invocation, Second},
    drivers::{self, Context},
    queue::Queue,
};

pub const RESULT: Second = Second {
    flag: "result",
    doc: "Where the output of jobs goes: a queue, a Redis key, or both.",
    repeats: false,
    groups: &[fields],
};

fn fields() -> &'static [Field] {
    static FIELDS: LazyLock<Vec<Field>> = LazyLock::new(Results::fields);
    &FIELDS
}

/// The attribute of a job whose sender waits for its result, even an empty one.
const AWAITED: &str = "procx-await";
const CORRELATION_ID: &str = "correlation-id";
const APP_ID: &str = "app-id";

/// Values under keys that expire.
#[async_trait]
trait Store: Send + Sync {
    async fn put(&self, key: &str, value: &[u8], expires: std::time::Duration) -> Result<()>;
    async fn get(&self, key: &str) -> Result<Option<Bytes>>;
}

/// The places that results go to.
pub struct Outlets {
    queue: Option<Arc<dyn Queue>>,
    store: Option<Box<dyn Store>>,
    keeping: Keeping,
    codec: Codec,
    /// The queue carries attributes at no cost to its other readers, and has no other place for
    /// what ties a result to its job.
    labels: bool,
    /// The routing key by which these results come back as jobs that are not to be run.
    skipped_key: Option<String>,
    /// A source serves one reader at a time.
    reading: tokio::sync::Mutex<()>,
}

impl Outlets {
    pub fn open(results: &Results, codec: Codec, context: &Context) -> Result<Self> {
        use Endpoint::{Centauri, Rabbitmq, RedisList, RedisPubsub};
        Ok(Self {
            queue: results.to.as_ref().map(|to| drivers::open(to, context)).transpose()?,
            store: results.store.as_ref().map(open_store).transpose()?,
            keeping: results.keeping.clone(),
            codec,
            skipped_key: None,
            reading: <_>::default(),
            labels: !matches!(
                results.to,
                Some(Centauri(_) | Rabbitmq(_) | RedisList(_) | RedisPubsub(_))
            ),
        })
    }

    /// What `-result` asks for, if it is given.
    pub fn given(invocation: &Invocation) -> Result<Option<Self>> {
        let Some(own) = invocation.second_flags(RESULT.flag) else { return Ok(None) };
        let blame = |error: Error| error.context("in -result");
        let results =
            Results::from_flags(own, &invocation.flags).map_err(|error| blame(error.into()))?;
        let source = invocation.endpoint()?;
        if results.to.as_ref().is_some_and(|to| to.is_same_queue(&source)) {
            return Err(Error::setting(RESULT.flag, "names the source itself"));
        }
        let codec = invocation.settings::<WireSettings>()?.codec;
        Self::open(&results, codec, &invocation.context()?).map(Some).map_err(blame)
    }

    /// Connects to each place and checks that it will do, sending nothing.
    async fn prepare(&self) -> Result<()> {
        if let Some(store) = &self.store {
            store.get(&self.keeping.key("")).await?;
        }
        match &self.queue {
            Some(queue) => queue.prepare().await,
            None => Ok(()),
        }
    }

    /// Has these results acknowledged without running, if they come back by `routing_key`.
    pub fn skipping_own(self, routing_key: Option<&String>) -> Self {
        Self { skipped_key: routing_key.cloned(), ..self }
    }
}

#[cfg(feature = "redis")]
fn open_store(settings: &RedisConnection) -> Result<Box<dyn Store>> {
    Ok(Box::new(store::Redis::new(settings)?))
}

#[cfg(not(feature = "redis"))]
fn open_store(_: &RedisConnection) -> Result<Box<dyn Store>> {
    Err(Error::setting("destination", "this build has no Redis client"))
}
