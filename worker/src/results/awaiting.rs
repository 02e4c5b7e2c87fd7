//! Sending a job and waiting for its result.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{AWAITED, CORRELATION_ID, Outlets};
use crate::{
    Error, Result, backoff, codec,
    dead_letter::{DeadLetter, Selection},
    job::{Job, Message, new_id},
    queue::{DeadAction, Fate, Queue, Request, Settlement, Verdict},
};

/// How many results of other jobs are looked through in a queue.
const MOST_HELD: usize = 1000;

impl Outlets {
    /// Sends `message` to `jobs` and returns its result, or why the job was given up on.
    pub async fn call(&self, jobs: &dyn Queue, message: Message, wait: Duration) -> Result<Bytes> {
        let results = self.queue.as_deref().filter(|_| self.store.is_none());
        if results.into_iter().chain([jobs]).any(|queue| queue.abilities().name == "centauri") {
            let problem = "cannot tie a result to its job, since Centauri carries no ids";
            return Err(Error::setting("await", problem));
        }
        let result = self.send_and_wait(jobs, message, wait).await;
        if let Some(queue) = results {
            // A broker that pushes would go on giving this caller the results of others.
            let _reading = self.reading.lock().await;
            queue.stop_receiving().await;
        }
        result
    }

    async fn send_and_wait(
        &self,
        jobs: &dyn Queue,
        mut message: Message,
        wait: Duration,
    ) -> Result<Bytes> {
        // A job that is dropped as a duplicate has the result of the first.
        let id = message.deduplication_id.clone().unwrap_or_else(new_id);
        message.id = Some(id.clone());
        message.attributes.insert(AWAITED.into(), "true".into());
        // Shows up a wrong setting before the job is sent.
        let earlier = self.look(&id, None).await.map_err(|error| error.context("in -result"))?;
        if let Some(result) = earlier {
            return Ok(result);
        }
        jobs.send(&[message]).await?;
        let over = CancellationToken::new();
        let result = async {
            let _guard = over.drop_guard_ref();
            let mut looks = 0;
            while !over.is_cancelled() {
                match self.look(&id, Some(&over)).await {
                    Ok(Some(result)) => return Ok(Some(result)),
                    Err(error) if !error.is_transient() => return Err(error),
                    Err(error) => {
                        tracing::warn!(%error, "cannot look for the result; trying again")
                    }
                    Ok(None) => {}
                }
                let (first, longest) = (Duration::from_millis(1), Duration::from_millis(250));
                over.run_until_cancelled(sleep(backoff::doubled(first, looks / 4, longest))).await;
                looks += 1;
            }
            Ok(None)
        };
        let death = async {
            let _guard = over.drop_guard_ref();
            over.run_until_cancelled(timeout(wait, death(jobs, &id))).await?.ok()
        };
        match tokio::join!(result, death) {
            (Ok(None), Some(error)) => {
                Err(Error::permanent(format_args!("job {id} failed: {error}")))
            }
            (Ok(None), None) => {
                Err(Error::transient(format_args!("job {id} has no result yet, and may still run")))
            }
            (Ok(Some(result)), _) => Ok(result),
            (Err(error), _) => Err(error),
        }
    }

    /// Hands back what was read ahead in the queue of results.
    pub async fn close(&self) {
        if let Some(queue) = &self.queue {
            queue.close().await;
        }
    }

    async fn look(&self, id: &str, until: Option<&CancellationToken>) -> Result<Option<Bytes>> {
        match (&self.store, &self.queue) {
            (Some(store), _) => store.get(&self.keeping.key(id)).await,
            (None, Some(queue)) => {
                let _reading = self.reading.lock().await;
                let Some(result) = take(&**queue, id, until).await? else { return Ok(None) };
                codec::decode(self.codec, &result).map(Some).map_err(Error::permanent)
            }
            (None, None) => Ok(None),
        }
    }
}

/// Takes the result of the job `id` out of a queue, and puts back those of other jobs.
async fn take(
    queue: &dyn Queue,
    id: &str,
    until: Option<&CancellationToken>,
) -> Result<Option<Bytes>> {
    let is_ours = |job: &Job| job.attributes.get(CORRELATION_ID).is_some_and(|found| found == id);
    let mut held: Vec<Job> = Vec::new();
    let mut wait = Duration::from_secs(if until.is_some() { 5 } else { 0 });
    while held.len() < MOST_HELD && !held.iter().any(is_ours) {
        let interrupt = until.cloned().unwrap_or_default();
        let jobs =
            queue.receive(Request { most: 100, capacity: MOST_HELD, wait, interrupt }).await?;
        if jobs.is_empty() {
            break;
        }
        held.extend(jobs);
        wait = Duration::ZERO;
    }
    let result = held.iter().find(|job| is_ours(job)).map(|job| job.payload.clone());
    let crowded = result.is_none() && held.len() >= MOST_HELD;
    let settle = |job| Settlement {
        verdict: if is_ours(&job) { Verdict::Done } else { Verdict::Release },
        job: Arc::new(job),
    };
    let settlements: Vec<_> = held.into_iter().map(settle).collect();
    if !settlements.is_empty()
        && let Some(Fate::Failed(error)) = queue
            .settle(&settlements)
            .await?
            .into_iter()
            .find(|fate| matches!(fate, Fate::Failed(_)))
        && result.is_none()
    {
        return Err(error);
    } else if crowded {
        return Err(Error::permanent(format_args!(
            "cannot look past the {MOST_HELD} results of other jobs; use destination=redis"
        )));
    }
    Ok(result)
}

/// Resolves with the job's last error if it turns up among the source's own dead letters.
async fn death(jobs: &dyn Queue, id: &str) -> String {
    let selection = Selection { ids: vec![id.into()], count: Some(1), ..Selection::default() };
    let mut searched = 0;
    let abilities = jobs.abilities();
    if !abilities.counts || !abilities.dead_letters {
        return std::future::pending().await;
    }
    loop {
        sleep(Duration::from_secs(1)).await;
        let Some(dead) = jobs.backlog().await.ok().and_then(|backlog| backlog.dead) else {
            continue;
        };
        let mut error = None;
        let mut report = |letter: DeadLetter| error = Some(letter.cause.error);
        if dead != searched
            && jobs.dead_letters(DeadAction::List, &selection, &mut report).await.is_ok()
        {
            searched = dead;
        }
        if let Some(error) = error {
            return error;
        }
    }
}
