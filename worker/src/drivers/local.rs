//! One job, from the variable `PROCX_PAYLOAD`.

use std::{
    os::unix::ffi::OsStringExt,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use bytes::Bytes;

use crate::{
    Result,
    job::Job,
    queue::{
        Abilities, AttemptCount, Fate, Inspector, Queue, Request, Settlement, Sink, Source, Verdict,
    },
};

pub const ABILITIES: &[&Abilities] = &[&Abilities {
    name: "local",
    attempts: AttemptCount::InMemory,
    durable: false,
    claims: false,
    dead_letters: false,
    counts: false,
    sink: false,
    deduplicates: false,
    default_wait: Some(Duration::ZERO),
    tested_against: "needs no server",
}];

struct Local {
    payload: Bytes,
    /// The next attempt's number and time, unless the job is running or over.
    next: Mutex<Option<(u32, Instant)>>,
}

pub fn open() -> Arc<dyn Queue> {
    let payload: Bytes = std::env::var_os("PROCX_PAYLOAD").unwrap_or_default().into_vec().into();
    let next = Mutex::new((!payload.is_empty()).then(|| (1, Instant::now())));
    Arc::new(Local { payload, next })
}

#[async_trait]
impl Source for Local {
    fn abilities(&self) -> &'static Abilities {
        ABILITIES[0]
    }

    async fn receive(&self, request: Request) -> Result<Vec<Job>> {
        let due = self.next.lock().unwrap().take_if(|(_, time)| *time <= Instant::now());
        if let Some((attempt, _)) = due {
            return Ok(vec![Job::new("local".into(), attempt, self.payload.clone(), ())]);
        }
        let pause = tokio::time::sleep(request.wait.min(Duration::from_millis(100)));
        request.interrupt.run_until_cancelled(pause).await;
        Ok(Vec::new())
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        for Settlement { job, verdict } in settlements {
            *self.next.lock().unwrap() = match verdict {
                Verdict::Done | Verdict::Dead(_) => None,
                Verdict::Retry(delay) => Some((job.attempt + 1, Instant::now() + *delay)),
                Verdict::Defer(delay) => Some((job.attempt, Instant::now() + *delay)),
                Verdict::Release => Some((job.attempt, Instant::now())),
            };
        }
        Ok(vec![Fate::Confirmed; settlements.len()])
    }

    async fn renew(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>> {
        Ok(vec![Fate::Confirmed; jobs.len()])
    }

    async fn has_unfinished(&self) -> Result<Option<bool>> {
        Ok(Some(self.next.lock().unwrap().is_some()))
    }
}

impl Sink for Local {}

impl Inspector for Local {}
