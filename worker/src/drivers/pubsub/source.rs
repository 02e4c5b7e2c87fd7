use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use async_trait::async_trait;
use futures::future::join_all;

use super::{
    ABILITIES, Pubsub, attributes,
    rpc::{Change, ReceivedMessage},
};
use crate::{
    Error, Result,
    drivers::web::long_poll,
    job::{ID_ATTRIBUTE, Job},
    queue::{Abilities, Fate, Request, Settlement, Source, Verdict},
};

/// The furthest that a deadline can be moved.
const LONGEST_DEADLINE: Duration = Duration::from_secs(600);
/// The service takes a moment to find messages, and asked not to wait it may return none.
const SHORTEST_PULL: Duration = Duration::from_secs(2);
/// The most messages in a pull, which also keeps a request under its limit of 512 kB.
const BATCH: usize = 1000;

struct Receipt {
    ack_id: String,
    message_id: String,
    /// The subscription has a dead-letter policy, and so counts deliveries.
    redrives: bool,
}

#[async_trait]
impl Source for Pubsub {
    fn abilities(&self) -> &'static Abilities {
        ABILITIES[0]
    }

    async fn receive(&self, request: Request) -> Result<Vec<Job>> {
        let subscription = self.subscription.clone()?;
        if self.context.lease > LONGEST_DEADLINE {
            return Err(Error::setting("lease", "is longer than the 10m that Pub/Sub allows"));
        }
        let (most, wait) = (request.most.min(BATCH), request.wait.max(SHORTEST_PULL));
        let pull = async {
            let pull =
                self.connection.run_blocking(wait, |rpc| rpc.pull(&subscription, most, wait));
            Ok(pull.await?.into_iter().map(|message| self.job(message)).collect())
        };
        let jobs = long_poll(&request, pull).await.map_err(|error| error.context(&subscription))?;
        // They came with the subscription's deadline, which may end before the first renewal.
        // If this fails they are still ours until then.
        let lease = expire_in(self.context.lease);
        let _ = self.apply(jobs.iter().map(|job| (job.receipt(), lease)).collect()).await;
        Ok(jobs)
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        let changes = settlements.iter().map(|Settlement { job, verdict }| {
            let receipt: &Receipt = job.receipt();
            self.attempts.settle(&receipt.message_id, job.attempt, verdict);
            let change = match verdict {
                Verdict::Done => Change::Acknowledge,
                Verdict::Retry(delay) | Verdict::Defer(delay) => expire_in(*delay),
                Verdict::Release => expire_in(Duration::ZERO),
                // The broker moves it once it has been delivered often enough.
                Verdict::Dead(_) if receipt.redrives => expire_in(Duration::ZERO),
                Verdict::Dead(_) => expire_in(LONGEST_DEADLINE),
            };
            (receipt, change)
        });
        self.apply(changes.collect()).await
    }

    async fn renew(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>> {
        let lease = expire_in(self.context.lease);
        self.apply(jobs.iter().map(|job| (job.receipt(), lease)).collect()).await
    }
}

impl Pubsub {
    fn job(&self, received: ReceivedMessage) -> Job {
        let ReceivedMessage { ack_id, mut message, delivery_attempt } = received;
        let redrives = delivery_attempt > 0;
        // Pub/Sub delivers the messages behind a failed one again, and counts that against them.
        let counted = redrives && message.ordering_key.is_empty();
        let attempt =
            if counted { delivery_attempt } else { self.attempts.claim(&message.message_id) };
        let id = message.attributes.remove(ID_ATTRIBUTE);
        let id = id.unwrap_or_else(|| message.message_id.clone());
        let receipt = Receipt { ack_id, message_id: message.message_id, redrives };
        let mut job = Job::new(id, attempt, message.data, receipt);
        job.attributes = attributes::join(message.attributes);
        job.group = Some(message.ordering_key).filter(|key| !key.is_empty());
        job.sent_at = message.publish_time.and_then(|time| {
            UNIX_EPOCH.checked_add(Duration::new(time.seconds, time.nanos % 1_000_000_000))
        });
        job
    }

    /// Makes one request for each kind of change.
    async fn apply(&self, changes: Vec<(&Receipt, Change)>) -> Result<Vec<Fate>> {
        let subscription = &self.subscription.clone()?;
        let mut places: BTreeMap<Change, Vec<usize>> = BTreeMap::new();
        for (place, (_, change)) in changes.iter().enumerate() {
            places.entry(*change).or_default().push(place);
        }
        let batches: Vec<(Change, &[usize])> = places
            .iter()
            .flat_map(|(change, places)| places.chunks(BATCH).map(|batch| (*change, batch)))
            .collect();
        let mut calls = Vec::new();
        for &(change, batch) in &batches {
            let ids: Vec<_> = batch.iter().map(|&place| &*changes[place].0.ack_id).collect();
            calls.push(async move {
                self.connection.run(|rpc| rpc.change(subscription, &ids, change)).await
            });
        }
        let mut fates = vec![Fate::Confirmed; changes.len()];
        // Repeating a change is harmless, so one failed request may fail them all.
        for ((_, batch), answer) in batches.iter().zip(join_all(calls).await) {
            let answer = answer.map_err(|error| error.context(subscription))?;
            batch.iter().zip(answer).for_each(|(&place, fate)| fates[place] = fate);
        }
        Ok(fates)
    }
}

fn expire_in(time: Duration) -> Change {
    Change::ExpireIn { seconds: time.min(LONGEST_DEADLINE).as_secs_f64().ceil() as i32 }
}
