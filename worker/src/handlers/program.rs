use std::{
    ffi::OsString,
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Command, Stdio},
};

use super::Environment;
use crate::{Error, ErrorKind, Result};

/// A program that was found, with its arguments and environment.
pub struct Program {
    path: PathBuf,
    command_line: Vec<OsString>,
    environment: Environment,
}

impl Program {
    /// Looks in the worker's own `PATH`, once: a bare name with a changed environment would make
    /// every spawn a slow fork.
    pub fn find(command_line: Vec<OsString>, environment: Environment) -> Result<Self> {
        let Some(name) = command_line.first() else {
            return Err(Error::new(
                ErrorKind::Settings,
                "no program to run: procx [flags] [--] PROGRAM…",
            ));
        };
        let search_path =
            std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        let path =
            which::which_in(name, Some(search_path), std::env::current_dir().unwrap_or_default())
                .map_err(|_| {
                Error::new(
                    ErrorKind::Settings,
                    format_args!("program not found or not executable: {}", name.display()),
                )
            })?;
        Ok(Self { path, command_line, environment })
    }

    /// A command with empty standard input, whose standard error is the worker's to read.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.path);
        command
            .arg0(&self.command_line[0])
            .args(&self.command_line[1..])
            .env_clear()
            .envs(&self.environment);
        command.stdin(Stdio::null()).stderr(Stdio::piped());
        command
    }
}
