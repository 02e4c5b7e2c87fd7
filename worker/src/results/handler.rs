//! Delivers a job's result before the job counts as done.

use std::{
    sync::{Arc, Mutex, Once},
    time::Duration,
};

use async_trait::async_trait;
use futures::future::BoxFuture;

use super::{APP_ID, AWAITED, CORRELATION_ID, Outlets, outbox::Outbox};
use crate::{
    Error, ErrorKind, Result, backoff, codec,
    engine::Mode,
    handler::{Handler, Outcome, Output, Task},
    job::{Failure, Job, Message, Reply},
};

/// How long a worker that is ending keeps trying to deliver a result.
const LAST_EFFORT: Duration = Duration::from_secs(10);

struct WithResults {
    inner: Arc<dyn Handler>,
    courier: Arc<Courier>,
}

struct Courier {
    outlets: Outlets,
    outbox: Option<Outbox>,
    one_job: bool,
    /// Why results are held up, for as long as any is.
    outage: Mutex<Option<String>>,
    skip_notice: Once,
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
        let courier = Courier {
            outbox: self.queue.clone().map(|queue| Outbox::new(queue)),
            outlets: self,
            one_job,
            outage: Mutex::new(None),
            skip_notice: Once::new(),
        };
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
        if courier.skips(&task.job) {
            courier.skip_notice.call_once(|| {
                tracing::info!("the queue is bound to this job's own results, which are not run");
            });
            return Box::pin(std::future::ready(Outcome::Done(Output::default())));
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
            self.write(&task.job, output).await.inspect_err(|error| {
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

    /// The key is written first, so that whoever gets the message finds it.
    async fn write(&self, job: &Job, output: &Output) -> Result<()> {
        let Outlets { store, keeping, codec, labels, .. } = &self.outlets;
        let awaited = job.attributes.contains_key(AWAITED);
        let (key, expires) = (keeping.key(&job.id), keeping.expires.0);
        let stored = output.stored.as_ref().unwrap_or(&output.result);
        if let Some(store) = store.as_ref().filter(|_| awaited || !stored.is_empty()) {
            store.put(&key, stored, expires).await?;
        }
        let message_awaited = awaited && store.is_none();
        let needed = message_awaited || !output.result.is_empty();
        let Some(outbox) = self.outbox.as_ref().filter(|_| needed) else { return Ok(()) };
        let mut message = Message::new(codec::encode(*codec, output.result.clone()));
        if *labels || message_awaited {
            message.attributes.insert(CORRELATION_ID.into(), job.id.clone());
            message.attributes.insert(APP_ID.into(), key.clone());
        }
        message.reply = Some(Reply { correlation_id: job.id.clone(), app_id: key, expires });
        message.group.clone_from(&job.group);
        outbox.send(message).await
    }

    fn skips(&self, job: &Job) -> bool {
        let Outlets { skipped_key, keeping, .. } = &self.outlets;
        let label = |name| job.attributes.get(name);
        skipped_key.as_ref().is_some_and(|key| label("routing-key") == Some(key))
            && label(CORRELATION_ID).is_some_and(|id| label(APP_ID) == Some(&keeping.key(id)))
    }
}

fn undelivered(error: Error) -> Error {
    error.context("cannot deliver the result")
}
