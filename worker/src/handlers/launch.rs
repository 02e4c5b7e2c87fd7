//! What a process starts with.

use std::{
    ffi::OsString,
    fs::File,
    io::{self, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::PathBuf,
    process::Command,
};

use bytes::Bytes;
use tokio::net::unix::pipe::{Receiver, Sender};

use super::Environment;

/// Standard error is always the worker's to read.
#[derive(Clone)]
pub struct Launch {
    pub path: PathBuf,
    /// Begins with the program's name.
    pub arguments: Vec<OsString>,
    pub environment: Environment,
    pub stdin: Stdin,
    /// Otherwise standard output is the worker's own.
    pub pipes_stdout: bool,
}

#[derive(Clone)]
pub enum Stdin {
    Empty,
    Pipe,
    /// At most [`SMALL_INPUT`] bytes, which are there when the program starts.
    Small(Bytes),
}

/// Any pipe takes this much without blocking.
pub const SMALL_INPUT: usize = libc::PIPE_BUF;

/// The worker's ends of a process's streams.
pub struct Pipes {
    pub stdin: Option<Sender>,
    pub stdout: Option<Receiver>,
    pub stderr: Receiver,
}

/// The process's ends.
pub struct Streams {
    pub stdin: OwnedFd,
    pub stdout: Option<OwnedFd>,
    pub stderr: OwnedFd,
}

impl Launch {
    pub fn set(&mut self, variable: impl Into<OsString>, value: impl Into<OsString>) {
        self.environment.insert(variable.into(), value.into());
    }

    pub fn plumb(&self) -> io::Result<(Pipes, Streams)> {
        let output = || -> io::Result<(Receiver, OwnedFd)> {
            let (ours, theirs) = io::pipe()?;
            Ok((Receiver::from_owned_fd_unchecked(unblocked(ours.into())?)?, theirs.into()))
        };
        let (to_stdin, stdin) = match &self.stdin {
            Stdin::Empty => (None, File::open("/dev/null")?.into()),
            Stdin::Pipe => {
                let (theirs, ours) = io::pipe()?;
                (Some(Sender::from_owned_fd_unchecked(unblocked(ours.into())?)?), theirs.into())
            }
            Stdin::Small(input) => {
                let (theirs, mut ours) = io::pipe()?;
                ours.write_all(input)?;
                (None, theirs.into())
            }
        };
        let (from_stdout, stdout) = self.pipes_stdout.then(output).transpose()?.unzip();
        let (from_stderr, stderr) = output()?;
        let pipes = Pipes { stdin: to_stdin, stdout: from_stdout, stderr: from_stderr };
        Ok((pipes, Streams { stdin, stdout, stderr }))
    }

    /// The command for a process that leads a group of its own.
    pub fn command(&self, streams: Streams) -> Command {
        let mut command = Command::new(&self.path);
        command.arg0(&self.arguments[0]).args(&self.arguments[1..]).process_group(0);
        command.env_clear().envs(&self.environment).stdin(streams.stdin).stderr(streams.stderr);
        if let Some(stdout) = streams.stdout {
            command.stdout(stdout);
        }
        command
    }
}

fn unblocked(end: OwnedFd) -> io::Result<OwnedFd> {
    nix::fcntl::fcntl(&end, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK))?;
    Ok(end)
}
