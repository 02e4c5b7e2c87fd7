//! The engine's handler for a fan-out: a job is done when every target has confirmed it.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use futures::future::{BoxFuture, join_all};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::{FULL_PAUSE, Meters};
use crate::{
    Error, ErrorKind, Result, backoff,
    handler::{Handler, Outcome, Output, Task},
    job::{Failure, Message},
    queue::Queue,
};

/// What may be on its way to the targets, and so what a target's outage costs in memory.
const MOST_MESSAGES: usize = 2048;
const MOST_BYTES: usize = 32 << 20;
/// Assumed until the first messages have been seen.
const FIRST_SIZE: usize = 4 << 20;

pub struct Target {
    pub queue: Arc<dyn Queue>,
    pub max_length: Option<u32>,
}

struct Copy {
    message: Message,
    confirmed: oneshot::Sender<Result<()>>,
}

pub struct Copier {
    lanes: Vec<mpsc::UnboundedSender<Copy>>,
    /// Follows a rise at once, and falls slowly.
    recent_size: AtomicUsize,
    _forwarders: JoinSet<()>,
}

impl Copier {
    pub fn new(targets: Vec<Target>) -> Self {
        let mut forwarders = JoinSet::new();
        let lane = |(position, target)| {
            let (lane, copies) = mpsc::unbounded_channel();
            forwarders
                .spawn(Forwarder { target, position, meters: Meters::of(position) }.run(copies));
            lane
        };
        let lanes = targets.into_iter().enumerate().map(lane).collect();
        Self { lanes, recent_size: FIRST_SIZE.into(), _forwarders: forwarders }
    }
}

impl Handler for Copier {
    fn slots(&self) -> usize {
        let fitting = MOST_BYTES / self.recent_size.load(Ordering::Relaxed).max(1);
        1 << fitting.clamp(1, MOST_MESSAGES).ilog2()
    }

    fn run(&self, task: Task) -> BoxFuture<'static, Outcome> {
        let recent = self.recent_size.load(Ordering::Relaxed);
        self.recent_size.store(task.payload.len().max(recent - recent / 8), Ordering::Relaxed);
        let message = Message {
            attributes: task.job.attributes.clone(),
            group: task.job.group.clone(),
            ..Message::new(task.payload.clone())
        };
        // Queued here and not in the future, so that every lane has the source's order.
        let queue = |lane: &mpsc::UnboundedSender<Copy>| {
            let (confirmed, confirmation) = oneshot::channel();
            let _ = lane.send(Copy { message: message.clone(), confirmed });
            confirmation
        };
        let confirmations = join_all(self.lanes.iter().map(queue));
        Box::pin(async move {
            let Some(answers) = task.abort.run_until_cancelled(confirmations).await else {
                return Outcome::Untouched;
            };
            let errors = answers.into_iter().filter_map(|answer| {
                answer.unwrap_or_else(|gone| Err(Error::permanent(gone))).err()
            });
            match errors.min_by_key(|error| error.kind() == ErrorKind::Refused) {
                None => Outcome::Done(Output::default()),
                Some(error) if error.kind() == ErrorKind::Refused => {
                    Outcome::Fatal(Failure::new(error.to_string()))
                }
                Some(error) => Outcome::Broken(error),
            }
        })
    }
}

/// Feeds one target, in order, and retries it alone.
struct Forwarder {
    target: Target,
    position: usize,
    meters: Meters,
}

impl Forwarder {
    async fn run(self, mut lane: mpsc::UnboundedReceiver<Copy>) {
        let mut copies = Vec::new();
        while !copies.is_empty() || lane.recv_many(&mut copies, MOST_MESSAGES).await > 0 {
            let room = self.room().await;
            // The engine gave these back to the source.
            copies.retain(|copy| !copy.confirmed.is_closed());
            let count = copies.len().min(*room.as_ref().unwrap_or(&usize::MAX));
            let (messages, waiting): (Vec<_>, Vec<_>) =
                copies.drain(..count).map(|copy| (copy.message, copy.confirmed)).unzip();
            let sent = match room {
                Ok(_) => self.send(&messages).await,
                Err(error) => Err(error),
            };
            let find_culprit =
                count > 1 && sent.as_ref().is_err_and(|error| error.kind() == ErrorKind::Refused);
            for (message, confirmed) in messages.into_iter().zip(waiting) {
                let _ = confirmed.send(if find_culprit {
                    self.send(&[message]).await
                } else {
                    sent.clone()
                });
            }
        }
    }

    /// Waits until the target is below its limit, and says by how much.
    async fn room(&self) -> Result<usize> {
        let Some(limit) = self.target.max_length else { return Ok(usize::MAX) };
        loop {
            let waiting = self.persist(|| self.target.queue.backlog()).await?.waiting;
            let room = u64::from(limit).saturating_sub(waiting);
            self.meters.full.set((room == 0).into());
            if room > 0 {
                return Ok(room as usize);
            }
            tokio::time::sleep(FULL_PAUSE).await;
        }
    }

    async fn send(&self, messages: &[Message]) -> Result<()> {
        if !messages.is_empty() {
            self.persist(|| self.target.queue.send(messages)).await?;
            self.meters.sent.inc_by(messages.len() as u64);
        }
        Ok(())
    }

    async fn persist<T, F: Future<Output = Result<T>>>(&self, call: impl Fn() -> F) -> Result<T> {
        let name = format!("target {}", self.position);
        let metered = || async {
            let result = call().await;
            self.meters.down.set(result.as_ref().is_err_and(Error::is_transient).into());
            result
        };
        let result =
            backoff::persist(&format!("reach {name}"), &CancellationToken::new(), metered).await;
        result.expect("nothing cancels it").map_err(|error| error.context(name))
    }
}
