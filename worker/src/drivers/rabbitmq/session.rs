//! The channel on which jobs are delivered and acknowledged.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::{Arc, Mutex, OnceLock},
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::try_join_all, stream::BoxStream};
use lapin::{
    Channel, Consumer, Event, message::Delivery, options::BasicAckOptions,
    protocol::constants::REPLY_SUCCESS,
};

use super::{
    client::{self, Client},
    letter::{self, Letter},
    place::{self, Place},
    required,
    server::{self, Server, judge, lost},
};
use crate::{Error, Result};

/// How long a prefetch outlasts the need for it.
const PREFETCH_LINGERS: Duration = Duration::from_secs(1);

pub struct Session {
    client: Arc<Client>,
    channel: Channel,
    queue: String,
    pub inbox: tokio::sync::Mutex<Inbox>,
    unacknowledged: Mutex<BTreeSet<u64>>,
    /// An acknowledgement of many must not overtake one of a delivery among them.
    acknowledging: tokio::sync::Mutex<()>,
    /// Only these say why the broker closed a channel that has no consumer.
    events: Mutex<BoxStream<'static, Event>>,
    failure: OnceLock<Error>,
}

#[derive(Default)]
pub struct Inbox {
    subscription: Option<Subscription>,
    pub arrivals: VecDeque<Arrival>,
    first_seen: Option<u64>,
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

    /// Whether the prefetch should become `wanted`. A change costs round trips, so it is lowered
    /// only once less has been wanted for a while.
    pub fn should_change_to(&mut self, wanted: u16) -> bool {
        let Some(current) = &mut self.subscription else { return true };
        if wanted == current.prefetch {
            current.last_wanted = Instant::now();
        }
        wanted > current.prefetch || current.last_wanted.elapsed() > PREFETCH_LINGERS
    }
}

struct Subscription {
    consumer: Consumer,
    prefetch: u16,
    last_wanted: Instant,
}

pub struct Arrival {
    pub letter: Letter,
    pub tag: u64,
    pub redelivered: bool,
    /// How often a quorum queue has taken it back.
    pub returns: u32,
}

impl Session {
    pub async fn open(server: Arc<Server>, queue: Option<String>) -> Result<Arc<Self>> {
        let queue = required(&queue)?.to_owned();
        let client = Client::connect(server, true).await?;
        client.ensure(&Place::Queue(queue.clone())).await?;
        Ok(Arc::new(Self {
            channel: client.connection.create_channel().await.map_err(judge)?,
            events: Mutex::new(client.connection.events_listener().boxed()),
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
        if self.is_open() { Ok(()) } else { Err(self.fail(lost())) }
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
            let (queue, arguments) = (self.queue.as_str().into(), place::consumer_timeout());
            let consumer = self.channel.basic_consume(queue, "".into(), <_>::default(), arguments);
            let consumer = self.call(consumer).await?;
            new = Some(Subscription { consumer, prefetch, last_wanted: Instant::now() });
        }
        if let Some(mut old) = std::mem::replace(&mut inbox.subscription, new) {
            self.call(self.channel.basic_cancel(old.consumer.tag(), <_>::default())).await?;
            while let Some(Some(Ok(delivery))) = next_ready(&mut old.consumer) {
                inbox.arrivals.push_back(self.arrival(delivery));
            }
        }
        self.collect(inbox)?;
        inbox.arrivals.make_contiguous().sort_by_key(|arrival| arrival.tag);
        Ok(())
    }

    /// Moves what has been delivered into the inbox.
    pub fn collect(&self, inbox: &mut Inbox) -> Result<()> {
        let Some(subscription) = &mut inbox.subscription else { return Ok(()) };
        while let Some(next) = next_ready(&mut subscription.consumer) {
            inbox.arrivals.push_back(self.arrival(self.delivered(next)?));
        }
        Ok(())
    }

    /// Waits for one more delivery. May be dropped midway.
    pub async fn wait(&self, inbox: &mut Inbox) -> Result<()> {
        let Some(subscription) = &mut inbox.subscription else { return Ok(()) };
        let delivery = self.delivered(subscription.consumer.next().await)?;
        inbox.arrivals.push_back(self.arrival(delivery));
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

    fn arrival(&self, delivery: Delivery) -> Arrival {
        let (tag, redelivered) = (delivery.delivery_tag, delivery.redelivered);
        self.unacknowledged.lock().unwrap().insert(tag);
        let returns = letter::returns(&delivery);
        Arrival { letter: Letter::received(delivery), tag, redelivered, returns }
    }

    async fn call<T>(&self, call: impl Future<Output = lapin::Result<T>>) -> Result<T> {
        server::call(call).await.map_err(|error| self.fail(error))
    }

    fn fail(&self, error: Error) -> Error {
        let reason = || {
            let mut events = self.events.lock().unwrap();
            let ready = std::iter::from_fn(|| events.next().now_or_never()?);
            let reasons = ready.filter_map(|event| match event {
                Event::Error(reason) => Some(judge(reason)),
                _ => None,
            });
            reasons.last().unwrap_or(error)
        };
        self.failure.get_or_init(reason).clone()
    }
}

fn next_ready(consumer: &mut Consumer) -> Option<Option<lapin::Result<Delivery>>> {
    consumer.next().now_or_never()
}
