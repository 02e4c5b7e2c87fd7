use std::ffi::OsString;

use super::{
    Environment,
    launch::{Launch, Stdin},
};
use crate::{Error, ErrorKind, Result};

/// A program that was found, with its arguments and environment.
pub struct Program(Launch);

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
        let (stdin, pipes_stdout) = (Stdin::Empty, false);
        Ok(Self(Launch { path, arguments: command_line, environment, stdin, pipes_stdout }))
    }

    pub fn launch(&self) -> Launch {
        self.0.clone()
    }
}
