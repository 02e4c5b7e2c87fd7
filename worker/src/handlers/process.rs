//! A child in a process group of its own, and what it writes.

use std::{
    io,
    os::{
        fd::AsFd,
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Command, ExitStatus},
    time::Duration,
};

use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use procx_crds::settings::StopSignal;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    process::Child,
};

/// The time between TERM and KILL.
const LAST_WORDS: Duration = Duration::from_secs(5);
const TAIL_BYTES: usize = 2048;

/// Dropping it kills the whole group, so nothing that a job leaves behind outlives it.
pub struct Process {
    pub child: Child,
    group: Pid,
}

impl Process {
    /// Blocks the thread until the child has executed its program.
    pub fn spawn(mut command: Command) -> io::Result<Self> {
        command.process_group(0);
        let child = tokio::process::Command::from(command).spawn()?;
        let group = Pid::from_raw(child.id().expect("a new child has an id") as i32);
        Ok(Self { child, group })
    }

    pub fn signal(&self, signal: Signal) {
        // Fails only when the group is already gone.
        let _ = killpg(self.group, signal);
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
        if tokio::time::timeout(LAST_WORDS, self.child.wait()).await.is_err() {
            self.signal(Signal::SIGKILL);
            let _ = self.child.wait().await;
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
    const LARGEST_PIPE: usize = 1 << 20;
    let (mut chunk, limit) = ([0; 4096], into.len() + LARGEST_PIPE);
    while into.len() < limit
        && let Ok(read @ 1..) = nix::unistd::read(pipe, &mut chunk)
    {
        into.extend_from_slice(&chunk[..read]);
    }
}

/// Passes a program's standard error on to the worker's, and keeps its end for a dead letter.
#[derive(Default)]
pub struct StderrTail {
    tail: Vec<u8>,
    unsent: Vec<u8>,
}

impl StderrTail {
    /// Returns at the end of the pipe. May be dropped midway and called again.
    pub async fn relay(&mut self, pipe: &mut (impl AsyncRead + Unpin)) {
        while let Ok(1..) = pipe.read_buf(&mut self.unsent).await {
            self.send().await;
            self.unsent.reserve(16 << 10);
        }
    }

    /// Relays what is left in the pipe of a program that has ended.
    pub async fn finish(&mut self, pipe: &impl AsFd) {
        read_rest(pipe, &mut self.unsent);
        self.send().await;
    }

    pub fn text(&self) -> String {
        // Databases refuse NUL in text.
        String::from_utf8_lossy(&self.tail).replace('\0', "\u{FFFD}")
    }

    async fn send(&mut self) {
        if self.unsent.is_empty() {
            return;
        }
        let unsent = std::mem::take(&mut self.unsent);
        self.tail.extend_from_slice(&unsent[unsent.len().saturating_sub(TAIL_BYTES)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_BYTES));
        // Written off the engine's thread, so that a slow reader holds up no renewal.
        let mut stderr = tokio::io::stderr();
        let _ = stderr.write_all(&unsent).await.and(stderr.flush().await);
    }
}
