//! Keeps one process alive, and holds the jobs that wait for it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Gauge, Shared, Ticket, session::Session};
use crate::{
    Error, backoff,
    handler::Outcome,
    handlers::{
        launch::{Launch, Stdin},
        process::Process,
    },
};

/// Processes in a row that may end without reading a job before the worker gives up.
const MOST_FALSE_STARTS: u32 = 8;
const MOST_CULPRITS: usize = 256;

pub struct Lane {
    pub shared: Arc<Shared>,
    pub gauge: Arc<Gauge>,
    inbox: mpsc::UnboundedReceiver<Ticket>,
    pub waiting: VecDeque<Ticket>,
    /// The worker's token, which comes with the first job.
    stopping: Option<CancellationToken>,
    pub is_stopping: bool,
}

/// How a process's life ended.
pub struct Epitaph {
    /// Absent if the worker ended it for no fault of its own.
    pub problem: Option<String>,
    pub read_a_job: bool,
    pub answered: bool,
}

impl Lane {
    pub fn new(
        shared: Arc<Shared>,
        gauge: Arc<Gauge>,
        inbox: mpsc::UnboundedReceiver<Ticket>,
    ) -> Self {
        Self { shared, gauge, inbox, waiting: VecDeque::new(), stopping: None, is_stopping: false }
    }

    pub async fn run(mut self) {
        let (mut failures, mut false_starts) = (0, 0);
        let launch =
            Launch { stdin: Stdin::Pipe, pipes_stdout: true, ..self.shared.program.launch() };
        while !self.is_over() {
            let epitaph = match Process::spawn(&launch) {
                Ok((process, pipes)) => Session::new(process, pipes).run(&mut self).await,
                Err(error) => Epitaph {
                    problem: Some(format!("cannot start: {error}")),
                    read_a_job: false,
                    answered: false,
                },
            };
            failures = if epitaph.answered { 0 } else { failures + 1 };
            false_starts = if epitaph.read_a_job { 0 } else { false_starts + 1 };
            let Some(problem) = epitaph.problem.filter(|_| !self.is_over()) else { continue };
            if false_starts >= MOST_FALSE_STARTS {
                let error = Error::permanent(format!(
                    "the program ended {false_starts} times without reading a job: {problem}"
                ));
                self.waiting
                    .drain(..)
                    .for_each(|ticket| ticket.end(&self.gauge, Outcome::Broken(error.clone())));
            }
            tracing::warn!(problem, "replacing a process");
            if failures > 0 {
                self.pause(backoff::reconnect(failures)).await;
            }
        }
    }

    fn is_over(&self) -> bool {
        self.is_stopping || self.shared.closing.is_cancelled()
    }

    async fn pause(&mut self, time: Duration) {
        let listen = async {
            while !self.is_over() {
                self.listen().await;
            }
        };
        let _ = tokio::time::timeout(time, listen).await;
    }

    /// Takes in new jobs, and releases waiting ones that must not start. Returns after any news,
    /// and says whether a job may have been told to stop. May be dropped midway.
    pub async fn listen(&mut self) -> bool {
        let stopping = async {
            match &self.stopping {
                Some(token) if !self.is_stopping => token.cancelled().await,
                _ => std::future::pending().await,
            }
        };
        let mut aborted = false;
        tokio::select! {
            biased;
            () = self.gauge.aborted.notified() => aborted = true,
            () = stopping => self.is_stopping = true,
            Some(ticket) = self.inbox.recv() => {
                self.stopping.get_or_insert_with(|| ticket.task.stopping.clone());
                self.waiting.push_back(ticket);
            }
            () = self.shared.closing.cancelled(), if !self.is_stopping => self.is_stopping = true,
        }
        self.waiting.extend(std::iter::from_fn(|| self.inbox.try_recv().ok()));
        if aborted || self.is_stopping {
            let waiting = std::mem::take(&mut self.waiting);
            self.put_back(waiting.into_iter());
        }
        aborted
    }

    /// Puts jobs at the front of the line, in order, or releases those that must not start.
    pub fn put_back(&mut self, tickets: impl DoubleEndedIterator<Item = Ticket>) {
        for ticket in tickets.rev() {
            if self.is_stopping || ticket.task.abort.is_cancelled() {
                ticket.end(&self.gauge, Outcome::Untouched);
            } else {
                self.waiting.push_front(ticket);
            }
        }
    }

    pub fn remember_culprit(&self, ticket: &Ticket) {
        let mut culprits = self.shared.culprits.lock().unwrap();
        culprits.truncate(MOST_CULPRITS - 1);
        culprits.push_front(ticket.task.job.id.clone());
    }
}
