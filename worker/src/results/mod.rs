//! What jobs produce: sent to a queue, kept under a Redis key, or both.

mod awaiting;
mod handler;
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
    codec,
    drivers::{self, Context},
    handler::Output,
    job::{Job, Message, Reply},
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
        if results.to == Some(invocation.endpoint()?) {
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

    /// The key is written first, so that whoever gets the message finds it.
    async fn deliver(&self, job: &Job, output: &Output) -> Result<()> {
        let awaited = job.attributes.contains_key(AWAITED);
        let (key, expires) = (self.keeping.key(&job.id), self.keeping.expires.0);
        let stored = output.stored.as_ref().unwrap_or(&output.result);
        if let Some(store) = self.store.as_ref().filter(|_| awaited || !stored.is_empty()) {
            store.put(&key, stored, expires).await?;
        }
        let needed = !output.result.is_empty() || (awaited && self.store.is_none());
        let Some(queue) = self.queue.as_ref().filter(|_| needed) else { return Ok(()) };
        let mut message = Message::new(codec::encode(self.codec, output.result.clone()));
        if self.labels || (awaited && self.store.is_none()) {
            message.attributes.insert(CORRELATION_ID.into(), job.id.clone());
            message.attributes.insert(APP_ID.into(), key.clone());
        }
        message.reply = Some(Reply { correlation_id: job.id.clone(), app_id: key, expires });
        message.group.clone_from(&job.group);
        queue.send(&[message]).await
    }

    fn produced(&self, job: &Job) -> bool {
        let label = |name| job.attributes.get(name);
        label(CORRELATION_ID)
            .zip(label(APP_ID))
            .is_some_and(|(id, key)| self.keeping.key(id) == *key)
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
