//! `procx dead` on an ordinary queue that serves as a dead-letter store.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::{CAUSE_ATTRIBUTE, DeadLetter, Selection};
use crate::{
    Result,
    job::Job,
    queue::{DeadAction, Fate, Request, Settlement, Sink, Source, Verdict},
};

const SIFT_PAGE: usize = 100;

/// Acts on the dead letters in `store`, a queue of [`DeadLetter::to_message`]s, and replays them
/// to `origin`. Letters that stay are held until the end, so that each is seen once.
pub async fn sift(
    store: &dyn Source,
    origin: &dyn Sink,
    action: DeadAction,
    selection: &Selection,
    report: &mut (dyn FnMut(DeadLetter) + Send),
) -> Result<()> {
    let mut staying = Vec::new();
    let sifted = sift_holding(store, origin, action, selection, report, &mut staying).await;
    store.stop_receiving().await;
    let mut released = Ok(());
    // Last first, for stores that put released jobs at the front.
    for page in staying.rchunks(SIFT_PAGE) {
        released = released.and(settle_all(store, page, || Verdict::Release).await);
    }
    store.close().await;
    sifted.and(released)
}

async fn sift_holding(
    store: &dyn Source,
    origin: &dyn Sink,
    action: DeadAction,
    selection: &Selection,
    report: &mut (dyn FnMut(DeadLetter) + Send),
    staying: &mut Vec<Arc<Job>>,
) -> Result<()> {
    // A replayed job that fails again while this runs must not be replayed again.
    let started = Timestamp::now();
    let mut wanted = selection.count.unwrap_or(u64::MAX);
    let mut renewed = Instant::now();
    let mut late = 0;
    while wanted > 0 && late < SIFT_PAGE {
        if renewed.elapsed() > Duration::from_secs(5) {
            for page in staying.chunks(SIFT_PAGE) {
                store.renew(page).await?;
            }
            renewed = Instant::now();
        }
        let (most, capacity) =
            (SIFT_PAGE.min(wanted.try_into().unwrap_or(usize::MAX)), staying.len() + SIFT_PAGE);
        let request = |wait| Request { most, capacity, wait, interrupt: CancellationToken::new() };
        let mut jobs = store.receive(request(Duration::ZERO)).await?;
        if jobs.is_empty() && store.has_unfinished().await?.is_none() {
            // Brokers that cannot count may also answer too soon that they are empty.
            jobs = store.receive(request(Duration::from_secs(1))).await?;
        }
        if jobs.is_empty() {
            break;
        }
        let (mut leaving, mut letters) = (Vec::new(), Vec::new());
        for job in jobs.into_iter().map(Arc::new) {
            let letter = DeadLetter::from_job(&job);
            let is_late =
                letter.cause.failed_at > started && job.attributes.contains_key(CAUSE_ATTRIBUTE);
            late += usize::from(is_late);
            let selected = !is_late && selection.matches(&letter.cause);
            letters.extend(selected.then_some(letter));
            if selected && action != DeadAction::List {
                leaving.push(job)
            } else {
                staying.push(job)
            }
        }
        if action == DeadAction::Replay
            && let Err(error) =
                origin.send(&letters.iter().map(DeadLetter::replay).collect::<Vec<_>>()).await
        {
            staying.append(&mut leaving);
            return Err(error);
        }
        settle_all(store, &leaving, || Verdict::Done).await?;
        wanted -= letters.len() as u64;
        letters.into_iter().for_each(&mut *report);
    }
    Ok(())
}

async fn settle_all(store: &dyn Source, jobs: &[Arc<Job>], verdict: fn() -> Verdict) -> Result<()> {
    if jobs.is_empty() {
        return Ok(());
    }
    let settlements: Vec<_> =
        jobs.iter().map(|job| Settlement { job: job.clone(), verdict: verdict() }).collect();
    store.settle(&settlements).await?.into_iter().try_for_each(|fate| match fate {
        Fate::Failed(error) => Err(error),
        Fate::Confirmed | Fate::Lost => Ok(()),
    })
}
