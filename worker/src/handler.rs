//! What runs a job.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures::future::BoxFuture;
use procx_crds::Span;
use tokio_util::sync::CancellationToken;

use crate::{
    Error,
    job::{Failure, Job},
};

/// The largest result that a job may produce.
pub const LARGEST_RESULT: usize = 16 << 20;

#[async_trait]
pub trait Handler: Send + Sync {
    /// How many jobs it takes at a time. The engine asks on every turn.
    fn slots(&self) -> usize;

    /// Why it can take no job just now. The engine then takes and starts none, and asks again soon.
    fn obstacle(&self) -> Option<String> {
        None
    }

    /// Called in the order in which jobs were received. The future always runs to its end, and
    /// ends soon after [`Task::interruption`] would.
    fn run(&self, task: Task) -> BoxFuture<'static, Outcome>;

    /// Called once, after the last job.
    async fn close(&self) {}
}

/// One attempt at a job.
#[derive(Clone)]
pub struct Task {
    pub job: Arc<Job>,
    /// Decoded by the codec.
    pub payload: Bytes,
    /// Cancelled when this job must stop: its claim is lost, or the grace time is over.
    pub abort: CancellationToken,
    /// Cancelled when the worker is told to stop. Running jobs may still finish.
    pub stopping: CancellationToken,
}

impl Task {
    /// Resolves when the job must be stopped, with the outcome to report once it has been.
    /// `timeout` counts from the first poll.
    pub async fn interruption(&self, timeout: Option<Span>) -> Outcome {
        let Some(timeout) = timeout else {
            self.abort.cancelled().await;
            return Outcome::Untouched;
        };
        match tokio::time::timeout(timeout.0, self.abort.cancelled()).await {
            Ok(()) => Outcome::Untouched,
            Err(_) => Outcome::Failed(Failure::new(format!("timeout after {timeout}"))),
        }
    }
}

/// How an attempt ended.
#[derive(Debug)]
pub enum Outcome {
    Done(Output),
    /// Retry, if attempts remain.
    Failed(Failure),
    /// No retry can help.
    Fatal(Failure),
    /// Try later, after the given time or the backoff, without charging an attempt.
    Deferred(Option<Duration>),
    /// It did not run, or was stopped through no fault of its own. Release it.
    Untouched,
    /// No job can run, as when the program is missing. Release it and stop the worker.
    Broken(Error),
}

/// What a job produced. Handlers gather it only when results are wanted.
#[derive(Clone, Debug, Default)]
pub struct Output {
    /// For the result sink, and for the result key unless `stored` is given.
    pub result: Bytes,
    /// For the result key alone.
    pub stored: Option<Bytes>,
}
