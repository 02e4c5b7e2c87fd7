//! A fan-out between lists of one Redis. No message is ever claimed, so it needs no engine.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use procx_crds::status::WorkerStatus;
use tokio_util::sync::CancellationToken;

use super::{FULL_PAUSE, Meters};
use crate::{Result, backoff, drivers::redis::mover::Mover, probes::Probes};

/// When a run of moves ends by itself.
#[derive(Clone, Copy, Default)]
pub struct Ending {
    /// Once nothing waits or is delayed.
    pub when_drained: bool,
    pub when_idle_for: Option<Duration>,
    /// At this item, which is not copied.
    pub at_item: Option<&'static str>,
}

pub struct Fanout {
    worker_id: String,
    stopping: CancellationToken,
    meters: Vec<Meters>,
    progress: Mutex<Progress>,
}

struct Progress {
    moved: u64,
    last_move: Option<Instant>,
    problem: Option<String>,
}

impl Fanout {
    pub fn new(worker_id: String, targets: usize, stopping: CancellationToken) -> Self {
        let progress =
            Progress { moved: 0, last_move: None, problem: Some("not connected yet".into()) };
        Self {
            worker_id,
            stopping,
            meters: (0..targets).map(Meters::of).collect(),
            progress: progress.into(),
        }
    }

    pub async fn run(&self, mover: &Mover, ending: Ending) -> Result<()> {
        let mut idle_since = Instant::now();
        loop {
            let turn = || async {
                let turn = self.turn(mover, ending, idle_since).await;
                self.meters.iter().for_each(|meters| _ = meters.down.set(turn.is_err().into()));
                if let Err(error) = &turn {
                    self.progress.lock().unwrap().problem = Some(error.to_string());
                }
                turn
            };
            // A move is atomic, so stopping in the middle of one is safe.
            match backoff::persist("move messages", &self.stopping, turn).await.transpose()? {
                None | Some(Turn::Over) => return Ok(()),
                Some(Turn::Busy) => idle_since = Instant::now(),
                Some(Turn::Idle) => {}
            }
        }
    }

    async fn turn(&self, mover: &Mover, ending: Ending, idle_since: Instant) -> Result<Turn> {
        let moved = mover.step(ending.at_item).await?;
        for (position, meters) in self.meters.iter().enumerate() {
            meters.sent.inc_by(moved.count);
            meters.full.set(moved.full.contains(&position).into());
        }
        {
            let mut progress = self.progress.lock().unwrap();
            progress.moved += moved.count;
            progress.last_move = (moved.count > 0).then(Instant::now).or(progress.last_move);
            progress.problem = None;
        }
        let patience =
            ending.when_idle_for.unwrap_or(Duration::MAX).saturating_sub(idle_since.elapsed());
        if moved.ended {
            Ok(Turn::Over)
        } else if moved.count > 0 {
            Ok(Turn::Busy)
        } else if patience.is_zero()
            || (ending.when_drained && mover.source().has_unfinished().await? == Some(false))
        {
            Ok(Turn::Over)
        } else if moved.full.is_empty() {
            mover.source().wait_for_jobs(patience).await.map(|()| Turn::Idle)
        } else {
            tokio::time::sleep(FULL_PAUSE).await;
            Ok(Turn::Busy)
        }
    }
}

enum Turn {
    Busy,
    Idle,
    Over,
}

impl Probes for Fanout {
    type Status = WorkerStatus;

    fn status(&self) -> WorkerStatus {
        let progress = self.progress.lock().unwrap();
        WorkerStatus {
            worker_id: self.worker_id.clone(),
            slots: 1,
            idle_seconds: progress.last_move.map(|time| time.elapsed().as_secs()),
            succeeded: progress.moved,
            stopping: self.stopping.is_cancelled(),
            problem: progress.problem.clone(),
            ..WorkerStatus::default()
        }
    }

    fn unready(&self) -> Option<String> {
        self.progress.lock().unwrap().problem.clone()
    }
}
