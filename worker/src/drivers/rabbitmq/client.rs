//! A connection for declaring, counting and publishing.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::try_join_all;
use lapin::{
    Channel, Confirmation, Connection, ExchangeKind,
    options::{BasicPublishOptions, ExchangeDeclareOptions, QueueDeclareOptions},
    protocol::constants::REPLY_SUCCESS,
    types::FieldTable,
};
use tokio::sync::Semaphore;

use super::{
    letter::Letter,
    place::Place,
    server::{Server, found, judge},
    topology,
};
use crate::{Error, Result};

const MOST_CHANNELS: usize = 64;

pub struct Client {
    pub connection: Connection,
    /// Each exchange with the broker has a channel to itself: a refusal closes the channel, and a
    /// returned message does not say whose it was.
    idle: Mutex<Vec<Channel>>,
    turns: Semaphore,
    declared: Mutex<HashSet<Place>>,
}

impl Client {
    pub async fn connect(server: Arc<Server>, declares_topology: bool) -> Result<Arc<Self>> {
        let client = Self {
            connection: server.connect().await?,
            idle: Mutex::default(),
            turns: Semaphore::new(MOST_CHANNELS),
            declared: Mutex::default(),
        };
        if declares_topology {
            client.declare_topology(&server).await?;
        }
        Ok(Arc::new(client))
    }

    pub async fn declare_topology(&self, server: &Server) -> Result<()> {
        self.on_channel(
            |channel| async move { Ok(topology::declare(&channel, &server.topology).await) },
        )
        .await?
    }

    async fn on_channel<T, F>(&self, exchange: impl FnOnce(Channel) -> F) -> Result<T>
    where
        F: Future<Output = lapin::Result<T>>,
    {
        let _turn = self.turns.acquire().await;
        let idle = self.idle.lock().unwrap().pop();
        let channel = match idle {
            Some(channel) => channel,
            None => {
                let channel = self.connection.create_channel().await.map_err(judge)?;
                channel.confirm_select(<_>::default()).await.map_err(judge)?;
                channel
            }
        };
        let answer = exchange(channel.clone()).await.map_err(judge)?;
        if channel.status().connected() {
            self.idle.lock().unwrap().push(channel);
        }
        Ok(answer)
    }

    /// The messages that are ready in a queue, if it exists.
    pub async fn count(&self, queue: &str) -> Result<Option<u64>> {
        let look = |channel| async move { found(look_at(&channel, queue).await) };
        Ok(self.on_channel(look).await?.map(|queue| queue.message_count().into()))
    }

    /// Makes sure that a place exists, leaving one of the user's as it is.
    pub async fn ensure(&self, place: &Place) -> Result<()> {
        if self.declared.lock().unwrap().contains(place) {
            return Ok(());
        }
        match place {
            Place::Queue(name) => self.create(name).await?,
            Place::Dead(_) => self.declare(place).await?,
            // With no gap in the rungs, counting can stop at the first that is missing.
            Place::Delay { queue, rung } => {
                for rung in 0..=*rung {
                    self.declare(&Place::Delay { queue: queue.clone(), rung }).await?;
                }
            }
            Place::Exchange { name, .. } => {
                let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
                let look = |channel: Channel| async move {
                    let (name, kind) = (name.as_str().into(), ExchangeKind::Direct);
                    found(channel.exchange_declare(name, kind, options, <_>::default()).await)
                };
                let missing = || Error::permanent(format_args!("there is no {place}"));
                self.on_channel(look).await?.ok_or_else(missing)?;
            }
        }
        self.declared.lock().unwrap().insert(place.clone());
        Ok(())
    }

    /// Declares a queue of the user's if it is missing.
    pub async fn create(&self, queue: &str) -> Result<()> {
        if self.count(queue).await?.is_some() {
            return Ok(());
        }
        let place = Place::Queue(queue.into());
        match self.declare(&place).await {
            // From 4.3 a classic queue has no consumer timeout to set.
            Err(error) if !error.is_transient() => self.declare_with(&place, <_>::default()).await,
            declared => declared,
        }
    }

    async fn declare(&self, place: &Place) -> Result<()> {
        self.declare_with(place, place.arguments()).await
    }

    async fn declare_with(&self, place: &Place, arguments: FieldTable) -> Result<()> {
        let declare = |channel: Channel| async move {
            let (name, options) = (place.routing_key().into(), QueueDeclareOptions::durable());
            channel.queue_declare(name, options, arguments).await.map(drop)
        };
        let failed = |error: Error| error.context(format_args!("cannot declare {place}"));
        self.on_channel(declare).await.map_err(failed)
    }

    /// Publishes in order, and says of each letter whether the broker took it.
    pub async fn publish(&self, letters: &[(Place, Letter)]) -> Result<Vec<bool>> {
        for run in letters.chunk_by(|a, b| a.0 == b.0) {
            self.ensure(&run[0].0).await?;
        }
        let publish = |channel: Channel| async move {
            let options = BasicPublishOptions { mandatory: true, immediate: false };
            // Each call queues its frames when first polled, so this keeps the order.
            let written = letters.iter().map(|(place, letter)| {
                let (exchange, key) = (place.exchange().into(), place.routing_key().into());
                let properties = letter.properties.clone();
                channel.basic_publish(exchange, key, options, &letter.payload, properties)
            });
            try_join_all(try_join_all(written).await?).await
        };
        let taken = |confirmation: Confirmation| match confirmation {
            Confirmation::Ack(Some(returned)) | Confirmation::Nack(Some(returned)) => {
                let (exchange, key) = (&returned.exchange, &returned.routing_key);
                Err(if exchange.is_empty() {
                    // The next connection declares it again.
                    Error::transient(format_args!("queue {key} was deleted"))
                } else {
                    Error::permanent(format_args!(
                        "exchange {exchange} has no queue bound for the routing key {:?}",
                        key.as_str()
                    ))
                })
            }
            other => Ok(other.is_ack()),
        };
        self.on_channel(publish).await?.into_iter().map(taken).collect()
    }

    /// Says goodbye, which keeps a warning out of the broker's log.
    pub async fn close(&self) {
        let goodbye = self.connection.close(REPLY_SUCCESS, "".into());
        let _ = tokio::time::timeout(Duration::from_secs(1), goodbye).await;
    }

    /// Resolves once the broker has stopped reading from this connection.
    pub async fn blocked(&self) {
        while !self.connection.status().blocked() {
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }
}

pub async fn look_at(channel: &Channel, queue: &str) -> lapin::Result<lapin::Queue> {
    channel
        .queue_declare(queue.into(), QueueDeclareOptions::default().passive(), <_>::default())
        .await
}
