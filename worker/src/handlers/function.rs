//! An async function in this process.

use std::{fmt, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use procx_crds::{Span, settings::HandlerSettings};

use super::exec::oversized_result;
use crate::{
    error::with_causes,
    handler::{Handler, LARGEST_RESULT, Outcome, Output, Task},
    job::Failure,
};

/// One attempt at a job, as a function sees it.
pub struct Work(Task);

impl Work {
    pub fn payload(&self) -> &Bytes {
        &self.0.payload
    }

    /// The same on every attempt.
    pub fn id(&self) -> &str {
        &self.0.job.id
    }

    /// From 1.
    pub fn attempt(&self) -> u32 {
        self.0.job.attempt
    }

    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.0.job.attributes.get(name).map(String::as_str)
    }

    /// Resolves when the worker is told to stop, so that a long job can save its place.
    pub async fn stopping(&self) {
        self.0.stopping.cancelled().await;
    }
}

/// Why a job did not succeed. `?` turns any error, or text, into one that is retried.
#[derive(Debug)]
pub struct JobError(Outcome);

impl JobError {
    /// No retry can help: the job becomes a dead letter at once.
    pub fn fatal(reason: impl fmt::Display) -> Self {
        Self(Outcome::Fatal(Failure::new(reason.to_string())))
    }

    /// Run the job again after `delay`, without charging an attempt.
    pub fn later(delay: Duration) -> Self {
        Self(Outcome::Deferred(Some(delay)))
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for JobError {
    fn from(error: E) -> Self {
        Self(Outcome::Failed(Failure::new(with_causes(&*error.into()))))
    }
}

impl From<()> for Output {
    fn from((): ()) -> Self {
        Self::default()
    }
}

impl From<Bytes> for Output {
    fn from(result: Bytes) -> Self {
        Self { result, stored: None }
    }
}

impl From<Vec<u8>> for Output {
    fn from(result: Vec<u8>) -> Self {
        Bytes::from(result).into()
    }
}

impl From<String> for Output {
    fn from(result: String) -> Self {
        Bytes::from(result).into()
    }
}

pub(crate) type Function = Arc<dyn Fn(Work) -> BoxFuture<'static, Outcome> + Send + Sync>;

pub(crate) fn boxed<F, T>(function: impl Fn(Work) -> F + Send + Sync + 'static) -> Function
where
    F: Future<Output = Result<T, JobError>> + Send + 'static,
    T: Into<Output>,
{
    Arc::new(move |work| {
        let running = function(work);
        Box::pin(async move {
            running.await.map_or_else(|error| error.0, |done| Outcome::Done(done.into()))
        })
    })
}

pub(crate) fn handler(function: Function, settings: &HandlerSettings) -> Arc<dyn Handler> {
    Arc::new(InProcess {
        function,
        slots: settings.concurrency as usize,
        timeout: settings.timeout,
    })
}

struct InProcess {
    function: Function,
    slots: usize,
    timeout: Option<Span>,
}

impl Handler for InProcess {
    fn slots(&self) -> usize {
        self.slots
    }

    fn run(&self, task: Task) -> BoxFuture<'static, Outcome> {
        let (function, work, timeout) = (self.function.clone(), Work(task.clone()), self.timeout);
        // A task of its own can use another thread, and its panic fails only this job.
        let mut running = tokio::spawn(async move { function(work).await });
        Box::pin(async move {
            let outcome = tokio::select! {
                biased;
                ended = &mut running => ended.unwrap_or_else(|panic| Outcome::Failed(Failure::new(panic.to_string()))),
                outcome = task.interruption(timeout) => {
                    running.abort();
                    // The job must be over before another worker may have it.
                    let _ = running.await;
                    outcome
                }
            };
            match outcome {
                Outcome::Done(Output { result, stored })
                    if result.len().max(stored.as_ref().map_or(0, Bytes::len)) > LARGEST_RESULT =>
                {
                    oversized_result()
                }
                outcome => outcome,
            }
        })
    }
}
