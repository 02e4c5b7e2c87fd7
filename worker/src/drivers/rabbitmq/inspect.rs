//! Counting, by passive declarations.

use std::time::{Duration, Instant};

use async_trait::async_trait;
use procx_crds::status::Backlog;
use tokio::time::sleep;

use super::{Rabbitmq, place::Place, required};
use crate::{
    Result,
    dead_letter::{DeadLetter, Selection},
    queue::{DeadAction, Inspector},
};

/// AMQP cannot announce a message without delivering it, so an idle queue is asked this often.
const POLL: Duration = Duration::from_millis(125);
/// The broker logs an error whenever a missing queue is asked for, so that answer is kept: for a
/// quarter of the time that it has held, and at most this long.
const ABSENCE_LASTS: Duration = Duration::from_secs(60);

#[async_trait]
impl Inspector for Rabbitmq {
    async fn backlog(&self) -> Result<Backlog> {
        let queue = required(&self.queue)?;
        // In this order a job that comes due is counted twice rather than not at all.
        let delayed = self.delayed(ABSENCE_LASTS).await?.unwrap_or(0);
        let waiting = self.count(queue).await?.unwrap_or(0);
        let dead = self.count_helper(&Place::Dead(queue.into()), ABSENCE_LASTS).await?.unwrap_or(0);
        Ok(Backlog { waiting, delayed: Some(delayed), dead: Some(dead), ..Backlog::default() })
    }

    async fn wait_for_jobs(&self, longest: Duration) -> Result<()> {
        let queue = required(&self.queue)?;
        let start = Instant::now();
        loop {
            match self.count(queue).await? {
                Some(0) => {}
                Some(_) => return Ok(()),
                // With no worker running, nothing else would give producers a queue to fill.
                None => {
                    self.inspector
                        .run(|client| async move {
                            client.declare_topology(&self.server).await?;
                            client.create(queue).await
                        })
                        .await?
                }
            }
            let Some(left) = longest.checked_sub(start.elapsed()) else { return Ok(()) };
            sleep(POLL.min(left)).await;
        }
    }

    async fn dead_letters(
        &self,
        action: DeadAction,
        selection: &Selection,
        report: &mut (dyn FnMut(DeadLetter) + Send),
    ) -> Result<()> {
        self.sift(action, selection, report).await
    }
}

impl Rabbitmq {
    pub(super) async fn count(&self, queue: &str) -> Result<Option<u64>> {
        self.inspector.run(|client| async move { client.count(queue).await }).await
    }

    /// The jobs in the delay queues, if there are such queues.
    pub(super) async fn delayed(&self, absence_lasts: Duration) -> Result<Option<u64>> {
        let queue = required(&self.queue)?;
        let mut total = None;
        for rung in 0..u64::BITS {
            let place = Place::Delay { queue: queue.into(), rung };
            let Some(count) = self.count_helper(&place, absence_lasts).await? else { break };
            *total.get_or_insert(0) += count;
        }
        Ok(total)
    }

    async fn count_helper(&self, place: &Place, absence_lasts: Duration) -> Result<Option<u64>> {
        let seen = self.absent.lock().unwrap().get(place).copied();
        let trusted = |(first, last): (Instant, Instant)| {
            last.elapsed() < absence_lasts.min((last - first) / 4)
        };
        if seen.is_some_and(trusted) {
            return Ok(None);
        }
        let count = self.count(&place.routing_key()).await?;
        let (mut absent, now) = (self.absent.lock().unwrap(), Instant::now());
        match count {
            Some(_) => drop(absent.remove(place)),
            None => absent.entry(place.clone()).or_insert((now, now)).1 = now,
        }
        Ok(count)
    }
}
