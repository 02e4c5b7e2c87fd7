//! Delivers a job's result before the job counts as done.

use std::{
    sync::{Arc, Mutex, Once},
    time::Duration,
};

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::Outlets;
use crate::{
    Error, ErrorKind, Result, backoff,
    engine::Mode,
    handler::{Handler, Outcome, Output, Task},
    job::Failure,
};

/// How long a worker that is ending keeps trying to deliver a result.
const LAST_EFFORT: Duration = Duration::from_secs(10);

struct WithResults {
    inner: Arc<dyn Handler>,
    courier: Arc<Courier>,
}

struct Courier {
    outlets: Outlets,
    one_job: bool,
    /// Why results are held up, for as long as any is.
    outage: Mutex<Option<String>>,
    loop_warning: Once,
}

impl Outlets {
    /// A handler that runs `inner` and delivers what it produces. A place that is merely out of
    /// reach may be back before a daemon needs it.
    pub async fn behind(self, inner: Arc<dyn Handler>, mode: Mode) -> Result<Arc<dyn Handler>> {
        let one_job = matches!(mode, Mode::OneJob(_));
        if let Err(error) = self.prepare().await
            && (one_job || !error.is_transient())
        {
            return Err(undelivered(error));
        }
        let courier =
            Courier { outlets: self, one_job, outage: Mutex::new(None), loop_warning: Once::new() };
        Ok(Arc::new(WithResults { inner, courier: Arc::new(courier) }))
    }
}

#[async_trait]
impl Handler for WithResults {
    fn slots(&self) -> usize {
        self.inner.slots()
    }

    fn obstacle(&self) -> Option<String> {
        self.inner.obstacle().or_else(|| self.courier.outage.lock().unwrap().clone())
    }

    fn run(&self, task: Task) -> BoxFuture<'static, Outcome> {
        let courier = self.courier.clone();
        if courier.outlets.produced(&task.job) {
            courier.loop_warning.call_once(|| {
                tracing::warn!("results come back to this queue as jobs, until one has no output");
            });
        }
        let running = self.inner.run(task.clone());
        Box::pin(async move {
            match running.await {
                Outcome::Done(output) => courier.deliver(&task, &output).await,
                other => other,
            }
        })
    }

    async fn close(&self) {
        tokio::join!(self.inner.close(), self.courier.outlets.close());
    }
}

impl Courier {
    /// An outage is waited out, so that it costs neither the job's work nor an attempt.
    async fn deliver(&self, task: &Task, output: &Output) -> Outcome {
        let trouble = Mutex::new(None);
        let attempt = || async {
            self.outlets.deliver(&task.job, output).await.inspect_err(|error| {
                *self.outage.lock().unwrap() = Some(undelivered(error.clone()).to_string());
                *trouble.lock().unwrap() = Some(error.clone());
            })
        };
        let out_of_time = async {
            if !self.one_job {
                task.stopping.cancelled().await;
            }
            tokio::time::sleep(LAST_EFFORT).await;
        };
        let delivered = tokio::select! {
            biased;
            delivered = backoff::persist("deliver a result", &task.abort, attempt) => delivered,
            () = out_of_time => Some(Err(Error::transient("no answer"))),
        };
        let held_up = trouble.into_inner().unwrap();
        if held_up.is_some() {
            self.outage.lock().unwrap().take();
        }
        let Some(Err(error)) = delivered else {
            return delivered.map_or(Outcome::Untouched, |_| Outcome::Done(Output::default()));
        };
        let failure = |error| Failure::new(undelivered(error).to_string());
        match error.kind() {
            ErrorKind::Transient => Outcome::Broken(undelivered(held_up.unwrap_or(error))),
            ErrorKind::Refused => Outcome::Fatal(failure(error)),
            ErrorKind::Permanent | ErrorKind::Settings => match self.outlets.prepare().await {
                Err(error) if !error.is_transient() => Outcome::Broken(undelivered(error)),
                _ => Outcome::Failed(failure(error)),
            },
        }
    }
}

fn undelivered(error: Error) -> Error {
    error.context("cannot deliver the result")
}
