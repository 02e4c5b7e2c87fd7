//! Pulling and acknowledging.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant, SystemTime},
};

use async_nats::{Subject, header::NATS_MESSAGE_ID, jetstream};
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::{ABILITIES, Nats, bus::Bus, headers, sink::DELAY};
use crate::{
    Error, Result,
    job::{ID_ATTRIBUTE, Job},
    queue::{Abilities, Fate, Request, Settlement, Source, Verdict},
};

/// The attribute that holds a job's subject, where the source's has wildcards.
pub const SUBJECT: &str = "nats-subject";
/// The server cuts off a client that has 64 MiB unread.
const MOST_BYTES: u64 = 16 << 20;
/// How much longer than asked the server may take to end a pull.
const PULL_SLACK: Duration = Duration::from_secs(2);
/// How far the clocks of two workers may differ.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

pub struct Claim {
    pub sequence: u64,
    hold: Mutex<Hold>,
}

#[derive(Clone)]
struct Hold {
    /// Where acknowledgements go.
    reply: Subject,
    /// Its place among the consumer's deliveries.
    delivery: u64,
    expires: Instant,
    /// It was handed back, so a further delivery is a new attempt.
    returned: bool,
}

type Order = (Subject, Bytes);

#[async_trait]
impl Source for Nats {
    fn abilities(&self) -> &'static Abilities {
        ABILITIES[0]
    }

    async fn receive(&self, request: Request) -> Result<Vec<Job>> {
        let Request { most, wait, interrupt, .. } = request;
        self.run(wait + 2 * PULL_SLACK, |bus| async move {
            let mut wait_now = Duration::ZERO;
            loop {
                let messages = self.pull(&bus, most, wait_now, &interrupt).await?;
                let found = !messages.is_empty();
                let jobs = self.claim(&bus, messages).await?;
                if !jobs.is_empty()
                    || interrupt.is_cancelled()
                    || !wait_now.is_zero()
                    || (!found && wait.is_zero())
                {
                    return Ok(jobs);
                }
                wait_now = if found { Duration::ZERO } else { wait };
            }
        })
        .await
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        self.run(Duration::ZERO, |bus| async move {
            let mut fates = self.standing(&bus, settlements.iter().map(|each| &*each.job)).await?;
            let mut orders = Vec::with_capacity(settlements.len());
            for (Settlement { job, verdict }, fate) in settlements.iter().zip(&mut fates) {
                if let (Verdict::Dead(letter), Fate::Confirmed) = (verdict, &fate) {
                    match self.bury(&bus, job, letter).await {
                        Err(error) if !error.is_transient() => *fate = Fate::Failed(error),
                        buried => buried?,
                    }
                }
                let Fate::Confirmed = fate else { continue };
                let mut hold = claim_of(job).hold.lock().unwrap();
                hold.returned = !matches!(verdict, Verdict::Done | Verdict::Dead(_));
                let order = match verdict {
                    Verdict::Done | Verdict::Dead(_) => Bytes::from_static(b"+ACK"),
                    Verdict::Retry(delay) | Verdict::Defer(delay) => again_after(*delay),
                    Verdict::Release => again_after(Duration::ZERO),
                };
                orders.push((hold.reply.clone(), order));
            }
            give(&bus, orders).await?;
            Ok(fates)
        })
        .await
    }

    async fn renew(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>> {
        self.run(Duration::ZERO, |bus| async move {
            let expires =
                Instant::now() + Duration::from_nanos(self.consumer(&bus).await?.ack_wait);
            let fates = self.standing(&bus, jobs.iter().map(|job| &**job)).await?;
            let kept = jobs.iter().zip(&fates).filter(|(_, fate)| matches!(fate, Fate::Confirmed));
            let holds: Vec<_> = kept.map(|(job, _)| &claim_of(job).hold).collect();
            let progress = |hold: &&Mutex<Hold>| {
                (hold.lock().unwrap().reply.clone(), Bytes::from_static(b"+WPI"))
            };
            give(&bus, holds.iter().map(progress).collect()).await?;
            holds.iter().for_each(|hold| hold.lock().unwrap().expires = expires);
            Ok(fates)
        })
        .await
    }

    async fn has_unfinished(&self) -> Result<Option<bool>> {
        let (waiting, delivered) = self.count().await?;
        Ok(Some(waiting + delivered > 0))
    }
}

impl Nats {
    /// With no wait, takes what is due. With one, takes the first message that comes, since the
    /// server would sit on a larger request until it was full.
    async fn pull(
        &self,
        bus: &Bus,
        most: usize,
        wait: Duration,
        interrupt: &CancellationToken,
    ) -> Result<Vec<async_nats::Message>> {
        let (stream, limits) = (self.stream(bus).await?, self.consumer(bus).await?);
        let within = |limit: u64, wanted: u64| if limit == 0 { wanted } else { wanted.min(limit) };
        let batch = if wait.is_zero() { within(limits.max_batch, most as u64) } else { 1 };
        let request = json!({
            "batch": batch,
            "no_wait": wait.is_zero(),
            "expires": within(limits.max_expires, wait.as_nanos() as u64),
            "max_bytes": within(limits.max_bytes, MOST_BYTES + bus.client.max_payload() as u64),
        });
        let inbox = bus.client.new_inbox();
        let mut answers = bus.client.subscribe(inbox.clone()).await.map_err(Error::transient)?;
        let call = format!("$JS.API.CONSUMER.MSG.NEXT.{}.{}", stream.name, self.consumer);
        let asked = bus.client.publish_with_reply(call, inbox, request.to_string().into());
        asked.await.map_err(Error::transient)?;

        let mut messages = Vec::new();
        let mut overdue = std::pin::pin!(tokio::time::sleep(wait + PULL_SLACK));
        let mut withdrawn = false;
        while (messages.len() as u64) < batch {
            let answer = tokio::select! {
                biased;
                answer = answers.next() => answer,
                _ = interrupt.run_until_cancelled(&mut overdue), if !withdrawn => {
                    withdrawn = true;
                    // This round trip brings in what is on its way, and shows up a stall. A message
                    // sent just after it comes back when its lease ends.
                    self.consumer_info(bus, stream).await?;
                    answers.drain().await.map_err(Error::transient)?;
                    continue;
                }
            };
            let Some(answer) = answer else { break };
            match answer.status.map(u16::from) {
                None => messages.push(answer),
                Some(404 | 408) => break,
                Some(_) if !messages.is_empty() => break,
                Some(code) => {
                    let why = answer.description.unwrap_or_else(|| format!("status {code}"));
                    return Err(Error::transient(format_args!(
                        "consumer {}: {why}",
                        self.consumer
                    )));
                }
            }
        }
        Ok(messages)
    }

    /// Makes jobs of the messages that are due and are not running here already.
    async fn claim(&self, bus: &Bus, messages: Vec<async_nats::Message>) -> Result<Vec<Job>> {
        let expires = Instant::now() + Duration::from_nanos(self.consumer(bus).await?.ack_wait);
        let (mut jobs, mut early) = (Vec::new(), Vec::new());
        for message in messages {
            let message = jetstream::Message { message, context: bus.jetstream.clone() };
            let info = message.info().map_err(Error::transient)?;
            let Some(reply) = message.reply.clone() else { continue };
            let mut attributes = message.headers.as_ref().map(headers::read).unwrap_or_default();
            let (mut attempt, sent_at) = (info.delivered as u32, SystemTime::from(info.published));
            // The first delivery of a delayed job only sets its time, and is no attempt.
            if let Some(millis) =
                attributes.remove(DELAY).and_then(|millis| millis.parse::<u64>().ok())
            {
                attempt -= 1;
                let left = Duration::from_millis(millis)
                    .saturating_sub(sent_at.elapsed().unwrap_or_default());
                // A later delivery is early too if the worker that got the first one died.
                if attempt == 0 || left > CLOCK_SLACK {
                    early.push((reply, again_after(left)));
                    continue;
                }
            }
            let hold = Hold { reply, delivery: info.consumer_sequence, expires, returned: false };
            let Some(claim) = self.hold(info.stream_sequence, hold) else { continue };
            let key = || Some(message.headers.as_ref()?.get(NATS_MESSAGE_ID)?.to_string());
            let id = attributes.remove(ID_ATTRIBUTE).or_else(key);
            let id = id.unwrap_or_else(|| claim.sequence.to_string());
            if self.has_wildcards() {
                attributes.insert(SUBJECT.into(), message.subject.to_string());
            }
            let mut job = Job::new(id, attempt, message.payload.clone(), claim);
            job.attributes = attributes;
            job.sent_at = Some(sent_at);
            jobs.push(job);
        }
        give(bus, early).await?;
        Ok(jobs)
    }

    /// A new claim, unless this is the redelivery of a job that still runs here, as after an outage.
    fn hold(&self, sequence: u64, hold: Hold) -> Option<Arc<Claim>> {
        let mut claims = self.claims.lock().unwrap();
        if let Some(claim) = claims.get(&sequence).and_then(std::sync::Weak::upgrade) {
            let mut current = claim.hold.lock().unwrap();
            if !current.returned {
                *current = hold;
                return None;
            }
        }
        // Pruning only when full keeps the cost of a job constant.
        if claims.len() == claims.capacity() {
            claims.retain(|_, claim| claim.strong_count() > 0);
            let kept = claims.len();
            claims.reserve(kept);
        }
        let claim = Arc::new(Claim { sequence, hold: Mutex::new(hold) });
        claims.insert(sequence, Arc::downgrade(&claim));
        Some(claim)
    }

    /// The server takes an acknowledgement from anyone. So a claim that ran out counts as lost if
    /// the consumer's figures allow that another worker got the job.
    async fn standing<'a>(
        &self,
        bus: &Bus,
        jobs: impl Iterator<Item = &'a Job>,
    ) -> Result<Vec<Fate>> {
        let claims: Vec<_> = jobs.map(claim_of).collect();
        let expired = |claim: &Claim| claim.hold.lock().unwrap().expires <= Instant::now();
        if !claims.iter().any(|claim| expired(claim)) {
            return Ok(vec![Fate::Confirmed; claims.len()]);
        }
        let info = self.consumer_info(bus, self.stream(bus).await?).await?;
        let fate = |claim: &&Claim| {
            let overdue = expired(claim);
            let mut hold = claim.hold.lock().unwrap();
            let taken = info.as_ref().is_none_or(|info| {
                info.delivered.consumer_seq > hold.delivery
                    && (info.num_redelivered > 0 || info.ack_floor.stream_seq >= claim.sequence)
            });
            hold.returned |= overdue && taken;
            if overdue && taken { Fate::Lost } else { Fate::Confirmed }
        };
        Ok(claims.iter().map(fate).collect())
    }
}

pub fn claim_of(job: &Job) -> &Claim {
    job.receipt::<Arc<Claim>>()
}

fn again_after(delay: Duration) -> Bytes {
    match delay.as_nanos().min(i64::MAX as u128 / 2) {
        0 => Bytes::from_static(b"-NAK"),
        nanos => format!("-NAK {{\"delay\":{nanos}}}").into(),
    }
}

/// The consumer acts on orders in turn, so the answer to the last confirms them all.
async fn give(bus: &Bus, mut orders: Vec<Order>) -> Result<()> {
    let Some((last_reply, last_order)) = orders.pop() else { return Ok(()) };
    for (reply, order) in orders {
        bus.client.publish(reply, order).await.map_err(Error::transient)?;
    }
    bus.client.request(last_reply, last_order).await.map(drop).map_err(Error::transient)
}
