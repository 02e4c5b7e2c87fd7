//! Receiving and settling.

use std::{
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use async_trait::async_trait;
use tokio::time::{Instant, sleep};

use super::{
    ABILITIES, Rabbitmq,
    claim::Claim,
    letter::{Letter, text},
    place::Place,
    required,
    server::lost,
    session::{Arrival, Inbox, Session},
};
use crate::{
    Error, Result,
    dead_letter::CAUSE_ATTRIBUTE,
    job::{Job, new_id},
    queue::{Abilities, Fate, Request, Settlement, Source, Verdict},
};

/// How long after reconnecting a running job's message may take to come back to this worker.
const ADOPTION_TIME: Duration = Duration::from_secs(4);

#[async_trait]
impl Source for Rabbitmq {
    fn abilities(&self) -> &'static Abilities {
        ABILITIES[0]
    }

    async fn receive(&self, request: Request) -> Result<Vec<Job>> {
        let session = self.session().await?;
        let mut inbox = session.inbox.lock().await;
        if inbox.should_change_to(prefetch(request.capacity)) {
            session.subscribe(&mut inbox, prefetch(request.capacity)).await?;
        }
        let end = Instant::now() + request.wait;
        loop {
            self.adopt(&session, &mut inbox)?;
            self.count_redeliveries(&session, &mut inbox).await?;
            if !inbox.arrivals.is_empty() {
                return Ok(self.claim(&session, &mut inbox, request.most));
            }
            tokio::select! {
                biased;
                () = request.interrupt.cancelled() => break,
                arrived = session.wait(&mut inbox) => arrived?,
                over = quiet(&session, end, request.wait) => return over.map(|()| Vec::new()),
            }
        }
        // The handler can take no job, perhaps for long. An auto-delete queue needs its consumer.
        let declared = self.server.topology.queues.get(required(&self.queue)?);
        if !declared.is_some_and(|queue| queue.autodelete) {
            drop(inbox);
            self.hand_back().await?;
        }
        Ok(Vec::new())
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        let queue = required(&self.queue)?;
        let claims: Vec<_> = settlements.iter().map(|each| claim_of(&each.job)).collect();
        self.recover(&claims).await?;
        let mut fates = vec![Fate::Confirmed; settlements.len()];
        let (indices, copies): (Vec<_>, Vec<_>) = (0..settlements.len())
            .filter_map(|index| Some((index, copy(queue, &settlements[index])?)))
            .filter(|(index, _)| claims[*index].needs_copy())
            .unzip();
        let taken = self.put_back(copies).await;
        for (position, index) in indices.into_iter().enumerate() {
            match &taken {
                Ok(taken) if taken[position] => claims[index].mark_copied(),
                Ok(_) => fates[index] = Fate::Failed(Error::transient("RabbitMQ rejected a job")),
                Err(error) => fates[index] = Fate::Failed(error.clone()),
            }
        }
        acknowledge(&claims, &mut fates).await;
        Ok(fates)
    }

    /// Heartbeats keep the claims, so this only finds out whether they stand.
    async fn renew(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>> {
        let claims: Vec<_> = jobs.iter().map(|job| claim_of(job)).collect();
        if let Some((session, _)) = claims.iter().find_map(|claim| claim.delivery())
            && let Err(error) = self.tend(&session).await
        {
            tracing::debug!(%error, "cannot look after the consumer");
        }
        self.recover(&claims).await?;
        let fate = |claim: &&Claim| claim.delivery().map_or(Fate::Lost, |_| Fate::Confirmed);
        Ok(claims.iter().map(fate).collect())
    }

    /// AMQP does not say what other consumers hold, and a job that is leaving a delay queue is
    /// counted nowhere. Only without either does an empty queue prove anything.
    async fn has_unfinished(&self) -> Result<Option<bool>> {
        let delayed = self.delayed(Duration::ZERO).await?;
        if delayed.is_some_and(|jobs| jobs > 0) {
            return Ok(Some(true));
        }
        let session = self.session().await?;
        Ok(match session.caught_up().await? {
            Some(consumers) if session.held() == 0 => {
                (consumers <= 1 && delayed.is_none()).then_some(false)
            }
            _ => Some(true),
        })
    }

    async fn stop_receiving(&self) {
        self.stopped.store(true, Ordering::Relaxed);
        if let Err(error) = self.hand_back().await {
            tracing::warn!(%error, "prefetched jobs go back with an attempt counted");
        }
    }

    async fn close(&self) {
        self.stop_receiving().await;
        if let Some(session) = self.consumer.take().await.filter(|session| session.is_open())
            && let Err(error) = session.close().await
        {
            tracing::warn!(%error, "the last acknowledgements may not have reached RabbitMQ");
        }
        for link in [&self.publisher, &self.inspector] {
            if let Some(client) = link.take().await {
                client.close().await;
            }
        }
    }
}

impl Rabbitmq {
    /// The open session. The end of one is reported once, and the next call makes another.
    async fn session(&self) -> Result<Arc<Session>> {
        self.consumer.run(|session| async move { session.check().map(|()| session) }).await
    }

    fn claim(&self, session: &Arc<Session>, inbox: &mut Inbox, most: usize) -> Vec<Job> {
        let mut claims = self.claims.lock().unwrap();
        // Pruning only when full keeps the cost of a job constant.
        if claims.len() + most > claims.capacity() {
            claims.retain(|claim| claim.strong_count() > 0);
        }
        let job = |arrival: Arrival| {
            let used = arrival.letter.attempts().saturating_add(arrival.redelivered.into());
            let claim = Claim::new(session, arrival);
            claims.push(Arc::downgrade(&claim));
            let id = claim.letter.id().unwrap_or_else(new_id);
            claim.letter.to_job(id, used.saturating_add(1), claim.clone())
        };
        inbox.arrivals.drain(..most.min(inbox.arrivals.len())).map(job).collect()
    }

    /// Collects deliveries, and gives those of jobs that still run here to their claims.
    fn adopt(&self, session: &Arc<Session>, inbox: &mut Inbox) -> Result<()> {
        session.collect(inbox)?;
        if inbox.arrivals.iter().any(|arrival| arrival.redelivered) {
            let claims = self.claims.lock().unwrap();
            let orphans: Vec<_> =
                claims.iter().filter_map(Weak::upgrade).filter(|claim| claim.is_orphan()).collect();
            inbox.arrivals.retain(|arrival| {
                !arrival.redelivered || !orphans.iter().any(|claim| claim.adopt(session, arrival))
            });
        }
        Ok(())
    }

    /// A redelivery means that a worker died holding the job. That attempt is written down before
    /// the job runs again, or a job that kills workers would come back for ever.
    async fn count_redeliveries(&self, session: &Session, inbox: &mut Inbox) -> Result<()> {
        match self.requeue(session, inbox, |arrival| arrival.redelivered).await {
            // During an alarm nothing can be published, and only running jobs can end it.
            Err(error) if session.is_open() => {
                tracing::warn!(%error, "cannot record the attempt of a redelivered job");
                Ok(())
            }
            other => other,
        }
    }

    /// Moves the chosen arrivals to the back of the queue.
    async fn requeue(
        &self,
        session: &Session,
        inbox: &mut Inbox,
        chosen: fn(&Arrival) -> bool,
    ) -> Result<()> {
        let queue = required(&self.queue)?;
        let copy = |Arrival { letter, tag, redelivered, .. }: &Arrival| {
            let used = letter.attempts().saturating_add((*redelivered).into());
            let copy = letter.copy(&letter.id().unwrap_or_else(new_id), used);
            (*tag, (Place::Queue(queue.into()), copy.expiring_like(letter)))
        };
        let (tags, copies): (Vec<_>, _) =
            inbox.arrivals.iter().filter(|arrival| chosen(arrival)).map(copy).unzip();
        if tags.is_empty() {
            return Ok(());
        }
        let taken = self.put_back(copies).await?;
        let tags: Vec<_> =
            tags.into_iter().zip(taken).filter_map(|(tag, ok)| ok.then_some(tag)).collect();
        inbox.arrivals.retain(|arrival| tags.binary_search(&arrival.tag).is_err());
        session.acknowledge(tags).await
    }

    /// Looks after the consumer while long jobs run and `receive` is not called.
    async fn tend(&self, session: &Arc<Session>) -> Result<()> {
        let Ok(mut inbox) = session.inbox.try_lock() else { return Ok(()) };
        self.adopt(session, &mut inbox)?;
        // A batch that was prefetched for short jobs is better off with other workers.
        let running = prefetch(session.held() - inbox.arrivals.len());
        if inbox.prefetch() > running && inbox.is_stale() {
            session.subscribe(&mut inbox, running).await?;
            self.requeue(session, &mut inbox, |_| true).await?;
        }
        Ok(())
    }

    async fn hand_back(&self) -> Result<()> {
        let Some(session) = self.consumer.current().await.filter(|session| session.is_open())
        else {
            return Ok(());
        };
        let mut inbox = session.inbox.lock().await;
        session.subscribe(&mut inbox, 0).await?;
        self.adopt(&session, &mut inbox)?;
        self.requeue(&session, &mut inbox, |_| true).await
    }

    /// Reconnects if any of the claims has lost its connection, and waits for their messages to
    /// come back. A claim whose message went to another worker is over.
    async fn recover(&self, claims: &[&Claim]) -> Result<()> {
        let orphaned = || claims.iter().any(|claim| claim.is_orphan());
        if !orphaned() {
            return Ok(());
        }
        let session = match self.session().await {
            Ok(session) => session,
            Err(error) => {
                tracing::warn!(%error, "reconnecting");
                self.session().await?
            }
        };
        let end = Instant::now() + ADOPTION_TIME;
        while orphaned() && Instant::now() < end {
            // While `receive` has the inbox, it does the adopting.
            if let Ok(mut inbox) = session.inbox.try_lock() {
                if inbox.prefetch() == 0 {
                    session.subscribe(&mut inbox, prefetch(self.orphans())).await?;
                }
                self.adopt(&session, &mut inbox)?;
                self.count_redeliveries(&session, &mut inbox).await?;
            }
            sleep(Duration::from_millis(20)).await;
        }
        session.check()?;
        if self.stopped.load(Ordering::Relaxed) {
            self.hand_back().await?;
        }
        claims.iter().filter(|claim| claim.is_orphan()).for_each(|claim| claim.end());
        Ok(())
    }

    fn orphans(&self) -> usize {
        let claims = self.claims.lock().unwrap();
        claims.iter().filter_map(Weak::upgrade).filter(|claim| claim.is_orphan()).count()
    }
}

fn prefetch(jobs: usize) -> u16 {
    jobs.clamp(1, u16::MAX.into()) as u16
}

fn claim_of(job: &Job) -> &Claim {
    job.receipt::<Arc<Claim>>()
}

/// Resolves when a wait for deliveries is over.
async fn quiet(session: &Session, end: Instant, wait: Duration) -> Result<()> {
    if wait.is_zero() {
        session.caught_up().await?;
    } else {
        tokio::time::sleep_until(end).await;
    }
    Ok(())
}

/// What must be published before a job's delivery is acknowledged.
fn copy(queue: &str, Settlement { job, verdict }: &Settlement) -> Option<(Place, Letter)> {
    let letter = &claim_of(job).letter;
    let (used, delay) = match verdict {
        Verdict::Done => return None,
        Verdict::Dead(dead) => {
            let cause = text(&dead.to_message().attributes[CAUSE_ATTRIBUTE]);
            let copy = letter.copy(&job.id, 0).with(CAUSE_ATTRIBUTE, Some(cause));
            return Some((Place::Dead(queue.into()), copy));
        }
        Verdict::Retry(delay) => (job.attempt, *delay),
        Verdict::Defer(delay) => (job.attempt - 1, *delay),
        Verdict::Release => (job.attempt - 1, Duration::ZERO),
    };
    let copy = letter.copy(&job.id, used).expiring_like(letter).delayed(delay);
    Some((Place::after(queue, delay), copy))
}

/// Acknowledges the claims whose fate is so far `Confirmed`.
async fn acknowledge(claims: &[&Claim], fates: &mut [Fate]) {
    let mut held: Vec<(Arc<Session>, u64, usize)> = Vec::with_capacity(claims.len());
    for (index, (claim, fate)) in claims.iter().zip(&mut *fates).enumerate() {
        match (claim.delivery(), &fate) {
            (Some((session, tag)), Fate::Confirmed) => held.push((session, tag, index)),
            (None, Fate::Confirmed) if claim.is_orphan() => *fate = Fate::Failed(lost()),
            (None, Fate::Confirmed) => *fate = Fate::Lost,
            _ => {}
        }
    }
    for run in held.chunk_by(|a, b| Arc::ptr_eq(&a.0, &b.0)) {
        let answer = run[0].0.acknowledge(run.iter().map(|(_, tag, _)| *tag).collect()).await;
        for &(_, _, index) in run {
            match &answer {
                Ok(()) => claims[index].end(),
                Err(error) => fates[index] = Fate::Failed(error.clone()),
            }
        }
    }
}
