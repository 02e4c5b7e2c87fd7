//! One process, from its start to its end.

use std::{io, os::fd::AsRawFd, pin::pin, process::ExitStatus, time::Duration};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Stdout},
    net::unix::pipe::{Receiver, Sender},
    time::Instant,
};

use super::{
    lane::{Epitaph, Lane},
    ledger::Ledger,
    protocol::{self, LONGEST_LINE},
};
use crate::{
    handler::Outcome,
    handlers::{
        exec,
        launch::Pipes,
        process::{self, Process, StderrTail},
    },
    job::Failure,
};

/// Lines are made this far ahead of the pipe, and a process is held up by this much unsent log.
const BUFFER_BYTES: usize = 256 << 10;
/// How long a new process may take to read its first job before that job's timeout begins.
const STARTUP_TIME: Duration = Duration::from_secs(30);
const STARTUP_POLL: Duration = Duration::from_millis(20);
/// How long a process may take to end once its input is closed.
const FAREWELL_TIME: Duration = Duration::from_secs(5);

pub struct Session {
    process: Process,
    input: Input,
    stdout: Receiver,
    stderr: Receiver,
    tail: StderrTail,
    log_out: Stdout,
    ledger: Ledger,
    born: Instant,
    given: u32,
    /// The oldest job's place, and when it became the oldest.
    clock: Option<(u64, Instant)>,
}

/// Job lines on their way to the process.
struct Input {
    /// Absent once the worker has closed it.
    pipe: Option<Sender>,
    lines: Vec<u8>,
    /// How much of `lines` is in the pipe, and how much went before them.
    written: usize,
    earlier: u64,
    /// The process has closed its end.
    is_refused: bool,
}

enum Ending {
    /// It has done its share, or the worker is stopping.
    Retired,
    /// It exited or closed a pipe.
    Gone,
    /// One of its jobs must stop.
    Aborted,
    /// It must be stopped, and its oldest job is to blame.
    Faulty(Failure),
}

impl Input {
    /// Writes some of the lines. May be dropped midway.
    async fn write(&mut self) {
        let unwritten = &self.lines[self.written..];
        let Some(pipe) = self.pipe.as_mut().filter(|_| !unwritten.is_empty() && !self.is_refused)
        else {
            return std::future::pending().await;
        };
        match pipe.write(unwritten).await {
            Ok(count) if count < unwritten.len() => self.written += count,
            Ok(_) => {
                (self.earlier, self.written) = (self.length(), 0);
                self.lines.clear();
                self.lines.shrink_to(2 * BUFFER_BYTES);
            }
            Err(_) => self.is_refused = true,
        }
    }

    fn length(&self) -> u64 {
        self.earlier + self.lines.len() as u64
    }

    /// How much the process has taken from the pipe.
    fn taken(&self) -> u64 {
        let mut in_pipe: libc::c_int = 0;
        if let Some(pipe) = &self.pipe {
            // SAFETY: the descriptor is open, and FIONREAD writes one int.
            unsafe { libc::ioctl(pipe.as_raw_fd(), libc::FIONREAD, &raw mut in_pipe) };
        }
        (self.earlier + self.written as u64).saturating_sub(in_pipe as u64)
    }
}

impl Session {
    pub fn new(process: Process, pipes: Pipes) -> Self {
        Self {
            input: Input {
                pipe: pipes.stdin,
                lines: Vec::new(),
                written: 0,
                earlier: 0,
                is_refused: false,
            },
            stdout: pipes.stdout.expect("it is piped"),
            stderr: pipes.stderr,
            process,
            tail: StderrTail::default(),
            log_out: tokio::io::stdout(),
            ledger: Ledger::default(),
            born: Instant::now(),
            given: 0,
            clock: None,
        }
    }

    pub async fn run(mut self, lane: &mut Lane) -> Epitaph {
        let mut timer = pin!(tokio::time::sleep(Duration::ZERO));
        let mut has_stderr = true;
        let ending = loop {
            self.give_jobs(lane);
            if let Some(ending) = self.reason_to_end(lane) {
                break ending;
            }
            let deadline = self.deadline(lane);
            // A timer that fires early costs one turn, while resetting it for each job costs more.
            if let Some(deadline) =
                deadline.filter(|time| timer.is_elapsed() || *time < timer.deadline())
            {
                timer.as_mut().reset(deadline);
            }
            let ledger = &mut self.ledger;
            ledger.output.reserve(32 << 10);
            tokio::select! {
                biased;
                () = self.input.write() => {}
                aborted = lane.listen() => {
                    if aborted && ledger.unanswered.values().any(|ticket| ticket.task.abort.is_cancelled()) {
                        break Ending::Aborted;
                    }
                    self.pass_on_stop_signal(lane);
                }
                written = self.log_out.write(&ledger.log), if !ledger.log.is_empty() => {
                    ledger.log.drain(..written.unwrap_or(ledger.log.len()));
                }
                read = self.stdout.read_buf(&mut ledger.output), if ledger.log.len() < BUFFER_BYTES => {
                    if !matches!(read, Ok(1..)) {
                        break Ending::Gone;
                    }
                    ledger.read_lines(lane);
                    if !ledger.failed.is_empty() {
                        self.tail.catch_up(&self.stderr);
                        ledger.report_failures(lane, &self.tail);
                    }
                }
                () = self.tail.relay(&mut self.stderr), if has_stderr => has_stderr = false,
                _ = self.process.wait() => break Ending::Gone,
                () = &mut timer, if deadline.is_some() => {}
            }
        };
        self.end(ending, lane).await
    }

    /// Moves waiting jobs to the process's input. A suspect shares it with no other job.
    fn give_jobs(&mut self, lane: &mut Lane) {
        let (ledger, settings) = (&mut self.ledger, &lane.shared.settings);
        while ledger.unanswered.len() < settings.pipeline as usize
            && self.input.lines.len() < BUFFER_BYTES
            && settings.recycle_after.is_none_or(|most| self.given < most)
            && let Some(ticket) = lane.waiting.pop_front_if(|next| {
                ledger.oldest().is_none_or(|(_, oldest)| !oldest.is_suspect && !next.is_suspect)
            })
        {
            if ledger.unanswered.is_empty() && self.given > 0 {
                self.tail.forget();
            }
            let (id, ticket) = ledger.add(self.input.length(), ticket);
            protocol::write_job(&mut self.input.lines, &id, &ticket.task);
            self.given = self.given.saturating_add(1);
        }
    }

    fn pass_on_stop_signal(&mut self, lane: &Lane) {
        if let Some(signal) = lane.shared.settings.stop_signal
            && lane.is_stopping
            && !self.ledger.was_told_to_stop
            && !self.ledger.unanswered.is_empty()
        {
            self.ledger.was_told_to_stop = true;
            self.process.send_stop_signal(signal);
        }
    }

    /// Starts the clock of a job that has become the oldest. One that waits behind another, or for
    /// the program to start, is not running.
    fn deadline(&mut self, lane: &Lane) -> Option<Instant> {
        let timeout = lane.shared.settings.timeout?.0;
        let (place, now) = (self.ledger.oldest()?.0, Instant::now());
        if self.clock.is_none() && self.input.taken() == 0 && now < self.born + STARTUP_TIME {
            return Some(now + STARTUP_POLL);
        }
        let clock = self.clock.filter(|(timed, _)| *timed == place).unwrap_or((place, now));
        Some(self.clock.insert(clock).1 + timeout)
    }

    fn reason_to_end(&self, lane: &Lane) -> Option<Ending> {
        let settings = &lane.shared.settings;
        if self.ledger.output.len() > LONGEST_LINE {
            let problem = format!(
                "the program wrote a line longer than the limit of {} MiB",
                LONGEST_LINE >> 20
            );
            return Some(Ending::Faulty(Failure::new(problem)));
        }
        let Some((place, _)) = self.ledger.oldest() else {
            let is_spent = settings.recycle_after.is_some_and(|most| self.given >= most);
            return (is_spent || lane.is_stopping).then_some(Ending::Retired);
        };
        match (settings.timeout, self.clock) {
            (Some(timeout), Some((timed, since)))
                if timed == place && since.elapsed() >= timeout.0 =>
            {
                Some(Ending::Faulty(Failure::new(format!("timeout after {timeout}"))))
            }
            _ => (self.input.is_refused && self.input.taken() <= place).then_some(Ending::Gone),
        }
    }

    /// Sees the process out, and settles the jobs that it leaves unanswered. Only the oldest can be
    /// charged; the others go to the next process.
    async fn end(mut self, ending: Ending, lane: &mut Lane) -> Epitaph {
        let (taken, is_cut) = (self.input.taken(), self.ledger.output.len() > LONGEST_LINE);
        let is_stopped = matches!(ending, Ending::Aborted | Ending::Faulty(_));
        let status = self.see_out(if is_stopped { Duration::ZERO } else { FAREWELL_TIME }).await;
        let Self { process, stdout, stderr, mut tail, mut log_out, mut ledger, .. } = self;
        drop(process);
        tail.catch_up(&stderr);
        process::read_rest(&stdout, &mut ledger.output);

        let mut problem = None;
        if let Ending::Faulty(failure) = &ending {
            problem = Some(failure.error.clone());
            if let Some((_, oldest)) = ledger.unanswered.pop_first() {
                ledger.failed.push((oldest, Outcome::Failed(failure.clone())));
            }
        }
        ledger.was_told_to_stop |= is_stopped;
        ledger.finish(lane, is_cut);
        if let Ending::Gone = ending {
            let how = problem.insert(
                status.map_or_else(|| "it closed its input or output".into(), process::describe),
            );
            if !ledger.was_told_to_stop
                && let Some(oldest) =
                    ledger.unanswered.first_entry().filter(|oldest| *oldest.key() < taken)
            {
                let failure = Failure::new(format!("the program ended without answering: {how}"));
                lane.remember_culprit(oldest.get());
                ledger.failed.push((
                    oldest.remove(),
                    exec::judge_exit(&lane.shared.settings, status, failure),
                ));
                // A program that works on several jobs at once may have died of any that it read.
                ledger
                    .unanswered
                    .range_mut(..taken)
                    .for_each(|(_, ticket)| ticket.is_suspect = true);
            }
        }
        ledger.report_failures(lane, &tail);
        lane.put_back(ledger.unanswered.into_values());

        let flush = async {
            tail.finish(&stderr).await;
            log_out.write_all(&ledger.log).await.and(log_out.flush().await)
        };
        let _ = tokio::time::timeout(FAREWELL_TIME, flush).await;
        Epitaph { problem, read_a_job: taken > 0, answered: ledger.has_answered }
    }

    /// Closes its input, and stops it unless it exits within `patience`. Its pipes are read
    /// meanwhile, so that it is not held up by them.
    async fn see_out(&mut self, patience: Duration) -> Option<ExitStatus> {
        self.input.pipe = None;
        let exit = async {
            let status = tokio::time::timeout(patience, self.process.wait())
                .await
                .ok()
                .and_then(io::Result::ok);
            if status.is_none() {
                self.process.terminate().await;
            }
            status
        };
        let mut stdout = (&mut self.stdout).take(LONGEST_LINE as u64);
        let last_words = async {
            let read =
                async { while let Ok(1..) = stdout.read_buf(&mut self.ledger.output).await {} };
            tokio::join!(self.tail.relay(&mut self.stderr), read);
            std::future::pending().await
        };
        tokio::select! {
            status = exit => status,
            never = last_words => never,
        }
    }
}
