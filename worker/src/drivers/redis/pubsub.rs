//! A Pub/Sub channel. Redis stores nothing, so the worker's memory is the queue.

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock, Mutex},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use procx_crds::endpoint::{ListEnd, RedisPubsub};
use prometheus_client::metrics::counter::Counter;
use tokio::{sync::Notify, task::JoinSet};

use super::{
    PUBSUB, dead, record,
    server::{self, Server},
    store::{Shape, Store},
};
use crate::{
    Error, Result,
    dead_letter::{DeadLetter, Selection},
    drivers::{
        Context,
        link::{PATIENCE, within},
    },
    job::{Job, Message},
    metrics,
    queue::{Abilities, DeadAction, Fate, Inspector, Request, Settlement, Sink, Source, Verdict},
};

const BUFFER_BYTES: usize = 256 << 20;
const PING_INTERVAL: Duration = Duration::from_secs(5);

static DROPPED: LazyLock<Counter> = LazyLock::new(|| {
    metrics::register(
        "messages_dropped",
        "Redis Pub/Sub messages that found the buffer full",
        Counter::default(),
    )
});

/// A message as published, and its number in this worker.
#[derive(Clone)]
struct Held {
    number: u64,
    record: Bytes,
    attempts: u32,
}

#[derive(Default)]
struct Buffer {
    /// By the time at which each is due, and its number.
    held: BTreeMap<(Instant, u64), Held>,
    bytes: usize,
    received: u64,
    /// Why the subscription ended.
    broken: Option<Error>,
}

impl Buffer {
    fn add(&mut self, due: Instant, held: Held) {
        self.bytes += held.record.len();
        self.held.insert((due, held.number), held);
    }
}

#[derive(Default)]
struct Shared {
    buffer: Mutex<Buffer>,
    changed: Notify,
}

pub struct Channel {
    settings: RedisPubsub,
    server: Arc<Server>,
    /// For its connection and its list of dead letters.
    store: Store,
    shared: Arc<Shared>,
    listener: tokio::sync::Mutex<JoinSet<()>>,
    /// Makes ids differ between workers and runs.
    id_prefix: u64,
}

impl Channel {
    pub fn new(settings: &RedisPubsub, context: &Context) -> Result<Self> {
        Ok(Self {
            server: Server::new(&settings.connection, &settings.key)?,
            store: Store::new(
                &settings.connection,
                &settings.key,
                Shape::List(ListEnd::Left),
                context,
            )?,
            settings: settings.clone(),
            shared: Arc::default(),
            listener: Default::default(),
            id_prefix: fastrand::u64(..),
        })
    }

    async fn stay_subscribed(&self) -> Result<()> {
        let mut listener = self.listener.lock().await;
        listener.try_join_next();
        if let Some(error) = self.shared.buffer.lock().unwrap().broken.take() {
            return Err(error);
        } else if !listener.is_empty() {
            return Ok(());
        }
        LazyLock::force(&DROPPED);
        let subscribed = within(PATIENCE, async {
            let mut subscriber =
                self.server.connect().await?.0.get_async_pubsub().await.map_err(server::error)?;
            subscriber.subscribe(&self.settings.key).await.map_err(server::error)?;
            Ok(subscriber)
        });
        let (mut commands, mut messages) = subscribed.await?.split();
        let (shared, limit) = (self.shared.clone(), self.settings.buffer as usize);
        listener.spawn(async move {
            let listen = async {
                while let Some(message) = messages.next().await {
                    shared.arrive(message.get_payload_bytes(), limit);
                }
            };
            let ping = async {
                while within(PATIENCE, async { commands.ping::<()>().await.map_err(server::error) })
                    .await
                    .is_ok()
                {
                    tokio::time::sleep(PING_INTERVAL).await;
                }
            };
            tokio::select! { () = listen => {}, () = ping => {} }
            shared.buffer.lock().unwrap().broken =
                Some(Error::transient("Redis: the subscription was cut off"));
            shared.changed.notify_one();
        });
        Ok(())
    }

    /// The jobs that are due, and the time of the next.
    fn take_due(&self, most: usize) -> (Vec<Job>, Option<Instant>) {
        let (mut buffer, now) = (self.shared.buffer.lock().unwrap(), Instant::now());
        let mut jobs = Vec::new();
        while jobs.len() < most
            && let Some(entry) = buffer.held.first_entry().filter(|entry| entry.key().0 <= now)
        {
            let ((due, _), held) = entry.remove_entry();
            buffer.bytes -= held.record.len();
            let id = format!("{:016x}-{}", self.id_prefix, held.number);
            let mut job = Job::new(id, held.attempts + 1, held.record.clone(), (due, held));
            record::unwrap(&mut job);
            jobs.push(job);
        }
        (jobs, buffer.held.first_key_value().map(|((due, _), _)| *due))
    }

    async fn bury(&self, letters: Vec<String>) -> Result<()> {
        self.store.command(redis::cmd("RPUSH").arg(&self.store.dead_key).arg(letters)).await
    }

    /// Says whether every message had a subscriber.
    async fn publish(&self, messages: &[Message]) -> Result<bool> {
        if messages.iter().any(|message| message.delay.is_some()) {
            return Err(Error::setting("delay", "Redis Pub/Sub cannot delay a message"));
        }
        let mut heard = true;
        for batch in messages.chunks(1000) {
            let mut pipeline = redis::pipe();
            for message in batch {
                pipeline.publish(&self.settings.key, &*record::encode(message));
            }
            let publish = async |mut connection| {
                pipeline.query_async(&mut connection).await.map_err(server::error)
            };
            let subscribers: Vec<u64> = self.store.link.run(publish).await?;
            heard &= !subscribers.contains(&0);
        }
        Ok(heard)
    }
}

impl Shared {
    fn arrive(&self, payload: &[u8], limit: usize) {
        let mut buffer = self.buffer.lock().unwrap();
        if buffer.held.len() >= limit || buffer.bytes >= BUFFER_BYTES {
            let dropped = DROPPED.inc() + 1;
            if dropped.is_power_of_two() {
                tracing::warn!(
                    dropped,
                    "the buffer is full, so messages are dropped; see -redis-pubsub-buffer"
                );
            }
            return;
        }
        buffer.received += 1;
        let held =
            Held { number: buffer.received, record: Bytes::copy_from_slice(payload), attempts: 0 };
        buffer.add(Instant::now(), held);
        self.changed.notify_one();
    }
}

#[async_trait]
impl Source for Channel {
    fn abilities(&self) -> &'static Abilities {
        &PUBSUB
    }

    async fn receive(&self, request: Request) -> Result<Vec<Job>> {
        let subscribed = self.stay_subscribed().await;
        let (jobs, next_due) = self.take_due(request.most);
        if jobs.is_empty() {
            subscribed?;
            let until = next_due.into_iter().fold(Instant::now() + request.wait, Instant::min);
            let change = tokio::time::timeout_at(until.into(), self.shared.changed.notified());
            request.interrupt.run_until_cancelled(change).await;
        }
        Ok(jobs)
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        let letters = settlements.iter().filter_map(|settlement| match &settlement.verdict {
            Verdict::Dead(letter) => Some(dead::encode(letter)),
            _ => None,
        });
        let letters: Vec<_> = letters.collect();
        if !letters.is_empty() {
            self.bury(letters).await?;
        }
        let mut buffer = self.shared.buffer.lock().unwrap();
        for Settlement { job, verdict } in settlements {
            let (due, held) = job.receipt::<(Instant, Held)>().clone();
            match verdict {
                Verdict::Done | Verdict::Dead(_) => continue,
                Verdict::Retry(delay) => {
                    buffer.add(Instant::now() + *delay, Held { attempts: job.attempt, ..held })
                }
                Verdict::Defer(delay) => buffer.add(Instant::now() + *delay, held),
                Verdict::Release => buffer.add(due, held),
            }
            self.shared.changed.notify_one();
        }
        Ok(vec![Fate::Confirmed; settlements.len()])
    }

    async fn renew(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>> {
        Ok(vec![Fate::Confirmed; jobs.len()])
    }

    async fn has_unfinished(&self) -> Result<Option<bool>> {
        Ok(Some(!self.shared.buffer.lock().unwrap().held.is_empty()))
    }

    /// What was received and not finished has nowhere to go back to, so it is kept as dead letters.
    async fn close(&self) {
        self.listener.lock().await.shutdown().await;
        let held = std::mem::take(&mut self.shared.buffer.lock().unwrap().held);
        let letter = |held: Held| {
            let mut job =
                Job::new(format!("{:016x}-{}", self.id_prefix, held.number), 0, held.record, ());
            record::unwrap(&mut job);
            dead::encode(&DeadLetter::new(
                &job,
                held.attempts,
                crate::job::Failure::new("the worker ended first"),
            ))
        };
        let count = held.len();
        if count > 0 {
            match self.bury(held.into_values().map(letter).collect()).await {
                Ok(()) => tracing::warn!(count, "unfinished messages were kept as dead letters"),
                Err(error) => tracing::error!(count, %error, "unfinished messages are lost"),
            }
        }
    }
}

#[async_trait]
impl Sink for Channel {
    async fn prepare(&self) -> Result<()> {
        self.store.command(&redis::cmd("PING")).await
    }

    async fn send(&self, messages: &[Message]) -> Result<()> {
        self.publish(messages).await.map(drop)
    }
}

/// Publishes, and fails if nobody listens, so that a replay does not throw letters away.
struct ToListeners<'a>(&'a Channel);

#[async_trait]
impl Sink for ToListeners<'_> {
    async fn send(&self, messages: &[Message]) -> Result<()> {
        let heard = self.0.publish(messages).await?;
        if heard {
            Ok(())
        } else {
            Err(Error::permanent("nobody is subscribed to the channel, so the letters stay"))
        }
    }
}

#[async_trait]
impl Inspector for Channel {
    async fn dead_letters(
        &self,
        action: DeadAction,
        selection: &Selection,
        report: &mut (dyn FnMut(DeadLetter) + Send),
    ) -> Result<()> {
        dead::walk(&self.store, action, selection, report, Some(&ToListeners(self))).await
    }
}
