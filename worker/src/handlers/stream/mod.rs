//! Long-lived processes that take jobs as JSON lines.

mod lane;
mod ledger;
mod protocol;
mod session;

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use async_trait::async_trait;
use futures::future::BoxFuture;
use procx_crds::settings::HandlerSettings;
use tokio::sync::{Notify, mpsc, oneshot};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use self::lane::Lane;
use super::{Setup, program::Program};
use crate::{
    Result,
    handler::{Handler, Outcome, Task},
};

pub struct Stream {
    shared: Arc<Shared>,
    lanes: Vec<(mpsc::UnboundedSender<Ticket>, Arc<Gauge>)>,
    tasks: Mutex<Vec<AbortOnDropHandle<()>>>,
}

struct Shared {
    program: Program,
    settings: HandlerSettings,
    wants_results: bool,
    /// The latest jobs to be charged for a crash. They get a process to themselves, so that they
    /// cannot have another job charged in their place.
    culprits: Mutex<VecDeque<String>>,
    closing: CancellationToken,
}

/// What the handler knows of one process's lane.
#[derive(Default)]
struct Gauge {
    load: AtomicUsize,
    /// One of its jobs must stop.
    aborted: Notify,
}

/// A job that awaits its outcome.
struct Ticket {
    task: Task,
    /// It was under way in a crash.
    is_suspect: bool,
    outcome: oneshot::Sender<Outcome>,
}

impl Ticket {
    fn end(self, gauge: &Gauge, outcome: Outcome) {
        gauge.load.fetch_sub(1, Ordering::Relaxed);
        // Nobody listens only if the engine was dropped.
        let _ = self.outcome.send(outcome);
    }
}

impl Stream {
    /// Starts the processes, so that they are warm when the first job comes.
    pub fn new(setup: Setup) -> Result<Self> {
        let shared = Arc::new(Shared {
            program: Program::find(setup.command_line, setup.environment)?,
            settings: setup.settings,
            wants_results: setup.wants_results,
            culprits: Mutex::default(),
            closing: CancellationToken::new(),
        });
        let start = |_| {
            let ((sender, inbox), gauge) = (mpsc::unbounded_channel(), Arc::<Gauge>::default());
            let task = tokio::spawn(Lane::new(shared.clone(), gauge.clone(), inbox).run());
            ((sender, gauge), AbortOnDropHandle::new(task))
        };
        let (lanes, tasks) = (0..shared.settings.concurrency).map(start).unzip();
        Ok(Self { shared, lanes, tasks: Mutex::new(tasks) })
    }
}

#[async_trait]
impl Handler for Stream {
    fn slots(&self) -> usize {
        self.lanes.len() * self.shared.settings.pipeline as usize
    }

    fn run(&self, task: Task) -> BoxFuture<'static, Outcome> {
        let least_loaded =
            self.lanes.iter().min_by_key(|(_, gauge)| gauge.load.load(Ordering::Relaxed));
        let (lane, gauge) = least_loaded.expect("concurrency is at least 1");
        let (gauge, abort, (outcome, mut ending)) =
            (gauge.clone(), task.abort.clone(), oneshot::channel());
        let is_suspect =
            task.job.attempt > 1 && self.shared.culprits.lock().unwrap().contains(&task.job.id);
        gauge.load.fetch_add(1, Ordering::Relaxed);
        // A lane ends only after `close`, and a ticket that is dropped reads as untouched.
        let _ = lane.send(Ticket { task, is_suspect, outcome });
        Box::pin(async move {
            let outcome = tokio::select! {
                biased;
                outcome = &mut ending => outcome,
                () = abort.cancelled() => {
                    gauge.aborted.notify_one();
                    ending.await
                }
            };
            outcome.unwrap_or(Outcome::Untouched)
        })
    }

    async fn close(&self) {
        self.shared.closing.cancel();
        let tasks = std::mem::take(&mut *self.tasks.lock().unwrap());
        futures::future::join_all(tasks).await;
    }
}
