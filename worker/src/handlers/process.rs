//! A child in a process group of its own, and what it writes.

use std::{
    io,
    os::{fd::AsFd, unix::process::ExitStatusExt},
    process::ExitStatus,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use procx_crds::settings::StopSignal;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt, Stderr},
    process::Child,
};

#[cfg(target_os = "linux")]
use super::quick_child::QuickChild;
use super::{
    launch::{Launch, Pipes, Streams},
    orphans::Awaited,
};
use crate::handler::Outcome;

/// The time between TERM and KILL.
const LAST_WORDS: Duration = Duration::from_secs(5);
const TAIL_BYTES: usize = 2048;
const LARGEST_PIPE: usize = 1 << 20;

/// Dropping it kills the whole group, so nothing that a job leaves behind outlives it.
pub struct Process {
    leader: Leader,
    group: Awaited,
}

enum Leader {
    Portable(Child),
    #[cfg(target_os = "linux")]
    Quick(QuickChild),
}

impl Process {
    /// Blocks the thread until the child has executed its program.
    pub fn spawn(launch: &Launch) -> io::Result<(Self, Pipes)> {
        let (pipes, streams) = launch.plumb()?;
        Ok((Self::portable(launch, streams)?, pipes))
    }

    /// Does not block. That the program cannot be executed may show only in [`Self::wait`].
    pub async fn spawn_aside(launch: Launch) -> io::Result<(Self, Pipes)> {
        let (pipes, streams) = launch.plumb()?;
        #[cfg(target_os = "linux")]
        if let Some(child) = QuickChild::spawn(&launch, &streams)? {
            let group = Awaited::new(child.id);
            return Ok((Self { leader: Leader::Quick(child), group }, pipes));
        }
        Ok((tokio::task::spawn_blocking(move || Self::portable(&launch, streams)).await??, pipes))
    }

    fn portable(launch: &Launch, streams: Streams) -> io::Result<Self> {
        let child = tokio::process::Command::from(launch.command(streams)).spawn()?;
        let group = Awaited::new(Pid::from_raw(child.id().expect("a new child has an id") as i32));
        Ok(Self { leader: Leader::Portable(child), group })
    }

    /// Waits for the leader. May be dropped midway.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        match &mut self.leader {
            Leader::Portable(child) => child.wait().await,
            #[cfg(target_os = "linux")]
            Leader::Quick(child) => child.wait().await,
        }
    }

    pub fn signal(&self, signal: Signal) {
        // Fails only when the group is already gone.
        let _ = killpg(self.group.id(), signal);
    }

    pub fn send_stop_signal(&self, signal: StopSignal) {
        self.signal(match signal {
            StopSignal::Term => Signal::SIGTERM,
            StopSignal::Int => Signal::SIGINT,
            StopSignal::Hup => Signal::SIGHUP,
            StopSignal::Quit => Signal::SIGQUIT,
            StopSignal::Usr1 => Signal::SIGUSR1,
            StopSignal::Usr2 => Signal::SIGUSR2,
        });
    }

    /// TERM, then KILL if the leader does not end.
    pub async fn terminate(&mut self) {
        self.signal(Signal::SIGTERM);
        if tokio::time::timeout(LAST_WORDS, self.wait()).await.is_err() {
            self.signal(Signal::SIGKILL);
            let _ = self.wait().await;
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}

pub fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal().map(Signal::try_from)) {
        (Some(code), _) => format!("exit code {code}"),
        (_, Some(Ok(signal))) => format!("killed by {signal}"),
        _ => status.to_string(),
    }
}

/// Appends what a pipe holds now. A process that escaped the group may keep it open for ever, so
/// its end is not waited for.
pub fn read_rest(pipe: &impl AsFd, into: &mut Vec<u8>) {
    let (mut chunk, limit) = ([0; 4096], into.len() + LARGEST_PIPE);
    while into.len() < limit
        && let Ok(read @ 1..) = nix::unistd::read(pipe, &mut chunk)
    {
        into.extend_from_slice(&chunk[..read]);
    }
}

/// The start of a program's own words, for a dead letter.
pub fn excerpt(bytes: &[u8]) -> String {
    // Databases refuse NUL in text.
    String::from_utf8_lossy(&bytes[..bytes.len().min(TAIL_BYTES)]).replace('\0', "\u{FFFD}")
}

/// Passes a program's standard error on to the worker's, and keeps its end for a dead letter.
#[derive(Default)]
pub struct StderrTail {
    tail: Vec<u8>,
    unsent: Vec<u8>,
    /// Writes off the engine's thread, so that a slow reader holds up no renewal.
    out: Option<Stderr>,
}

impl StderrTail {
    /// Returns at the end of the pipe. May be dropped midway and called again.
    pub async fn relay(&mut self, pipe: &mut (impl AsyncRead + Unpin)) {
        self.send().await;
        while let Ok(1..) = pipe.read_buf(&mut self.unsent).await {
            self.keep_from(0);
            self.send().await;
            self.unsent.reserve(16 << 10);
        }
    }

    /// Takes in what the pipe holds now, to be relayed later.
    pub fn catch_up(&mut self, pipe: &impl AsFd) {
        let start = self.unsent.len();
        if start < LARGEST_PIPE {
            read_rest(pipe, &mut self.unsent);
            self.keep_from(start);
        }
    }

    /// Relays what is left in the pipe of a program that has ended.
    pub async fn finish(&mut self, pipe: &impl AsFd) {
        self.catch_up(pipe);
        self.send().await;
        if let Some(out) = &mut self.out {
            let _ = out.flush().await;
        }
    }

    /// Begins a new job's tail.
    pub fn forget(&mut self) {
        self.tail.clear();
    }

    /// Adds the tail to an outcome that is a failure.
    pub fn explain(&self, mut outcome: Outcome) -> Outcome {
        if let Outcome::Failed(failure) | Outcome::Fatal(failure) = &mut outcome {
            failure.stderr = excerpt(&self.tail);
        }
        outcome
    }

    fn keep_from(&mut self, start: usize) {
        let start = start.max(self.unsent.len().saturating_sub(TAIL_BYTES));
        self.tail.extend_from_slice(&self.unsent[start..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
    }

    async fn send(&mut self) {
        while !self.unsent.is_empty() {
            let written = self.out.get_or_insert_with(tokio::io::stderr).write(&self.unsent).await;
            self.unsent.drain(..written.unwrap_or(self.unsent.len()));
        }
    }
}
