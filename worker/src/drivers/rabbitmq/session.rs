//! The channel on which jobs are delivered and acknowledged.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{Arc, Mutex, OnceLock, Weak},
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::try_join_all};
use lapin::{
    Channel, Consumer,
    message::Delivery,
    options::{BasicAckOptions, QueueDeclareOptions},
    protocol::constants::REPLY_SUCCESS,
    types::{AMQPValue, FieldTable, ShortString},
};

use super::{
    client::{self, Client},
    letter::Letter,
    place::Place,
    required,
    server::{self, Server, judge, lost},
};
use crate::{
    Error, Result,
    drivers::link::{PATIENCE, within},
};

/// The consumer timeout that is asked for: 24 days, which every Erlang timer can hold. Heartbeats
/// already tell the broker whether a worker lives.
const CONSUMER_TIMEOUT_MILLIS: i64 = i32::MAX as i64;
const YOUNG: Duration = Duration::from_secs(1);

pub struct Session {
    client: Arc<Client>,
    channel: Channel,
    queue: String,
    pub inbox: tokio::sync::Mutex<Inbox>,
    unacknowledged: Mutex<BTreeSet<u64>>,
    /// An acknowledgement of many must not overtake one of a delivery among them.
    acknowledging: tokio::sync::Mutex<()>,
    failure: OnceLock<Error>,
}

#[derive(Default)]
pub struct Inbox {
    subscription: Option<Subscription>,
    pub arrivals: VecDeque<Arrival>,
    first_seen: Option<u64>,
    /// Cancelled consumers that may yet need a stand-in.
    retired: Vec<Weak<Lane>>,
}

impl Inbox {
    /// Zero while there is no consumer.
    pub fn prefetch(&self) -> u16 {
        self.subscription.as_ref().map_or(0, |current| current.prefetch)
    }

    /// Whether deliveries have lain here since the last time that this was asked, with none taken.
    pub fn is_stale(&mut self) -> bool {
        let first = self.arrivals.front().map(|arrival| arrival.tag);
        first.is_some() && std::mem::replace(&mut self.first_seen, first) == first
    }

    /// Whether the prefetch should become `wanted`. A change costs round trips, so one that was
    /// just made is not taken back.
    pub fn should_change_to(&self, wanted: u16) -> bool {
        self.subscription
            .as_ref()
            .is_none_or(|current| wanted > current.prefetch || current.lane.since.elapsed() > YOUNG)
    }
}

struct Subscription {
    consumer: Consumer,
    prefetch: u16,
    lane: Arc<Lane>,
}

/// What the jobs of one consumer share.
pub struct Lane {
    tag: ShortString,
    since: Instant,
    /// The broker forgets a cancelled consumer's timeout and applies its default to the jobs that
    /// still run. So a consumer of the same name waits on an empty queue until they end.
    stand_in: OnceLock<Consumer>,
}

pub struct Arrival {
    pub letter: Letter,
    pub tag: u64,
    pub redelivered: bool,
    pub lane: Arc<Lane>,
}

impl Session {
    pub async fn open(server: Arc<Server>, queue: Option<String>) -> Result<Arc<Self>> {
        let queue = required(&queue)?.to_owned();
        let client = Client::connect(server, true).await?;
        client.ensure(&Place::Queue(queue.clone())).await?;
        Ok(Arc::new(Self {
            channel: client.connection.create_channel().await.map_err(judge)?,
            client,
            queue,
            inbox: <_>::default(),
            unacknowledged: <_>::default(),
            acknowledging: <_>::default(),
            failure: OnceLock::new(),
        }))
    }

    pub fn is_open(&self) -> bool {
        self.failure.get().is_none() && self.channel.status().connected()
    }

    /// Fails, with the broker's reason if it gave one, once the session is over.
    pub fn check(&self) -> Result<()> {
        if self.is_open() {
            return Ok(());
        }
        if let Ok(mut inbox) = self.inbox.try_lock() {
            self.collect(&mut inbox)?;
        }
        Err(self.failure.get().cloned().unwrap_or_else(lost))
    }

    /// Sets the prefetch, which only a new consumer can change; zero ends deliveries. The old
    /// consumer goes last, or an auto-delete queue would go with it.
    pub async fn subscribe(&self, inbox: &mut Inbox, prefetch: u16) -> Result<()> {
        if inbox.prefetch() == prefetch {
            return Ok(());
        }
        // Until both consumers are read, `unacknowledged` may have gaps.
        let _acknowledging = self.acknowledging.lock().await;
        let mut new = None;
        if prefetch > 0 {
            self.call(self.channel.basic_qos(prefetch, <_>::default())).await?;
            let consumer = self.consume(self.queue.as_str().into(), "".into()).await?;
            let lane =
                Lane { tag: consumer.tag(), since: Instant::now(), stand_in: OnceLock::new() };
            new = Some(Subscription { consumer, prefetch, lane: Arc::new(lane) });
        }
        if let Some(mut old) = std::mem::replace(&mut inbox.subscription, new) {
            self.call(self.channel.basic_cancel(old.consumer.tag(), <_>::default())).await?;
            while let Some(Some(Ok(delivery))) = next_ready(&mut old.consumer) {
                inbox.arrivals.push_back(self.arrival(delivery, &old.lane));
            }
            inbox.retired.push(Arc::downgrade(&old.lane));
        }
        self.cover_retired(inbox).await?;
        self.collect(inbox)?;
        inbox.arrivals.make_contiguous().sort_by_key(|arrival| arrival.tag);
        Ok(())
    }

    async fn consume(&self, queue: ShortString, tag: ShortString) -> Result<Consumer> {
        let mut arguments = FieldTable::default();
        arguments
            .insert("x-consumer-timeout".into(), AMQPValue::LongLongInt(CONSUMER_TIMEOUT_MILLIS));
        self.call(self.channel.basic_consume(queue, tag, <_>::default(), arguments)).await
    }

    /// Gives a stand-in to each cancelled consumer whose jobs are taking their time.
    pub async fn cover_retired(&self, inbox: &mut Inbox) -> Result<()> {
        for lane in std::mem::take(&mut inbox.retired).iter().filter_map(Weak::upgrade) {
            if lane.since.elapsed() > YOUNG {
                self.stand_in_for(&lane).await?;
            } else {
                inbox.retired.push(Arc::downgrade(&lane));
            }
        }
        Ok(())
    }

    async fn stand_in_for(&self, lane: &Lane) -> Result<()> {
        let name =
            ShortString::from(format!("{}.procx.idle.{:08x}", self.queue, fastrand::u32(..)));
        // Permissions are tried on another channel, because a refusal here would lose the jobs.
        let usable = self.client.on_channel(|channel| {
            let (name, options) = (name.clone(), QueueDeclareOptions::exclusive().auto_delete());
            async move {
                channel.queue_declare(name.clone(), options, <_>::default()).await?;
                channel.basic_get(name, <_>::default()).await
            }
        });
        match within(PATIENCE, usable).await {
            Ok(_) => drop(lane.stand_in.set(self.consume(name, lane.tag.clone()).await?)),
            Err(error) => {
                tracing::debug!(%error, "running jobs have the broker's consumer_timeout")
            }
        }
        Ok(())
    }

    /// Moves what has been delivered into the inbox.
    pub fn collect(&self, inbox: &mut Inbox) -> Result<()> {
        let Some(subscription) = &mut inbox.subscription else { return Ok(()) };
        while let Some(next) = next_ready(&mut subscription.consumer) {
            inbox.arrivals.push_back(self.arrival(self.delivered(next)?, &subscription.lane));
        }
        Ok(())
    }

    /// Waits for one more delivery. May be dropped midway.
    pub async fn wait(&self, inbox: &mut Inbox) -> Result<()> {
        let Some(subscription) = &mut inbox.subscription else { return Ok(()) };
        let delivery = self.delivered(subscription.consumer.next().await)?;
        inbox.arrivals.push_back(self.arrival(delivery, &subscription.lane));
        self.collect(inbox)
    }

    /// Waits a moment for the queue to have delivered all that it holds. If it has, returns how
    /// many consumers it has.
    pub async fn caught_up(&self) -> Result<Option<u32>> {
        let start = Instant::now();
        let mut was_empty = false;
        while start.elapsed() < Duration::from_secs(2) {
            tokio::time::sleep(Duration::from_millis(10)).await;
            let queue = self.call(client::look_at(&self.channel, &self.queue)).await?;
            // A count overtakes the deliveries that it leaves out, so it is taken twice.
            if was_empty && queue.message_count() == 0 {
                return Ok(Some(queue.consumer_count()));
            }
            was_empty = queue.message_count() == 0;
        }
        Ok(None)
    }

    /// The deliveries that are not yet acknowledged.
    pub fn held(&self) -> usize {
        self.unacknowledged.lock().unwrap().len()
    }

    pub async fn acknowledge(&self, mut tags: Vec<u64>) -> Result<()> {
        if tags.is_empty() {
            return Ok(());
        }
        let _acknowledging = self.acknowledging.lock().await;
        let oldest_left = {
            let mut unacknowledged = self.unacknowledged.lock().unwrap();
            tags.retain(|tag| unacknowledged.remove(tag));
            unacknowledged.first().copied().unwrap_or(u64::MAX)
        };
        tags.sort_unstable();
        // One frame does for all that are older than any job still held.
        let covered = tags.partition_point(|tag| *tag < oldest_left).saturating_sub(1);
        let frames = tags[covered..].iter().map(|&tag| {
            self.channel.basic_ack(tag, BasicAckOptions { multiple: tag < oldest_left })
        });
        self.call(try_join_all(frames)).await.map(drop)
    }

    /// Acknowledgements have no answer, but this one shows that the broker has acted on them.
    pub async fn close(&self) -> Result<()> {
        self.call(self.channel.close(REPLY_SUCCESS, "".into())).await?;
        self.client.close().await;
        Ok(())
    }

    fn delivered(&self, next: Option<lapin::Result<Delivery>>) -> Result<Delivery> {
        let cancelled = "RabbitMQ cancelled the consumer: the queue was deleted, or a job outlasted \
                         its consumer_timeout";
        let next = next.ok_or_else(|| Error::transient(cancelled));
        next.and_then(|next| next.map_err(judge)).map_err(|error| self.fail(error))
    }

    fn arrival(&self, delivery: Delivery, lane: &Arc<Lane>) -> Arrival {
        let (tag, redelivered) = (delivery.delivery_tag, delivery.redelivered);
        self.unacknowledged.lock().unwrap().insert(tag);
        Arrival { letter: Letter::received(delivery), tag, redelivered, lane: lane.clone() }
    }

    async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        server::call(call).await.map_err(|error| self.fail(error))
    }

    fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error).clone()
    }
}

fn next_ready(consumer: &mut Consumer) -> Option<Option<lapin::Result<Delivery>>> {
    consumer.next().now_or_never()
}
