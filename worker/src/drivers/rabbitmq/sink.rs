//! Confirmed, mandatory publishing.

use std::time::Duration;

use async_trait::async_trait;

use super::{Rabbitmq, letter::Letter, place::Place};
use crate::{Error, Result, drivers::link::batches, job::Message, queue::Sink};

#[async_trait]
impl Sink for Rabbitmq {
    async fn prepare(&self) -> Result<()> {
        self.publisher.run(|client| async move { client.ensure(&self.target).await }).await
    }

    async fn send(&self, messages: &[Message]) -> Result<()> {
        let letters = messages.iter().map(|message| self.address(message));
        let letters = letters.collect::<Result<Vec<_>>>()?;
        if self.publish(&letters).await?.contains(&false) {
            let target = &self.target;
            return Err(Error::transient(format_args!("{target} rejected a message; is it full?")));
        }
        Ok(())
    }
}

impl Rabbitmq {
    fn address(&self, message: &Message) -> Result<(Place, Letter)> {
        let delay = message.delay.unwrap_or_default();
        match &self.target {
            Place::Queue(queue) => {
                Ok((Place::after(queue, delay), Letter::sent(message, None)?.delayed(delay)))
            }
            _ if !delay.is_zero() => {
                Err(Error::refused("a message can be delayed for a queue, but not for an exchange"))
            }
            exchange => {
                let kind = Some(exchange.routing_key()).filter(|key| !key.is_empty());
                Ok((exchange.clone(), Letter::sent(message, kind.as_deref())?))
            }
        }
    }

    /// Says of each letter whether the broker took it. Those after a batch with a rejection are
    /// not tried, so that they do not overtake it.
    pub(super) async fn publish(&self, letters: &[(Place, Letter)]) -> Result<Vec<bool>> {
        let mut taken = Vec::with_capacity(letters.len());
        for (batch, upload) in batches(letters, |(_, letter)| letter.payload.len()) {
            // An alarm leaves the connection in place: each new one would leave another copy of
            // the batch with the broker.
            let answer = self.publisher.run_blocking(upload, |client| async move {
                tokio::select! {
                    biased;
                    () = client.blocked() => Ok(None),
                    answer = client.publish(batch) => answer.map(Some),
                }
            });
            let alarm = || Error::transient("RabbitMQ has a memory or disk alarm");
            let answer = answer.await?.ok_or_else(alarm)?;
            taken.extend(&answer);
            if answer.contains(&false) {
                break;
            }
        }
        taken.resize(letters.len(), false);
        Ok(taken)
    }

    /// Like [`Self::publish`], for copies of jobs. A job that its full queue rejects goes round by
    /// a delay queue, since the worker that holds it may be the only one to make room.
    pub(super) async fn put_back(&self, mut letters: Vec<(Place, Letter)>) -> Result<Vec<bool>> {
        const DETOUR: Duration = Duration::from_secs(1);
        let mut taken = self.publish(&letters).await?;
        let mut flags = taken.iter();
        letters.retain(|_| flags.next() == Some(&false));
        for (place, letter) in &mut letters {
            if let Place::Queue(queue) = place {
                *place = Place::after(queue, DETOUR);
                *letter = letter.clone().delayed(DETOUR);
            }
        }
        let second = self.publish(&letters).await?;
        taken.iter_mut().filter(|taken| !**taken).zip(second).for_each(|(flag, now)| *flag = now);
        Ok(taken)
    }
}
