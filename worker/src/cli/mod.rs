//! The command line: which command to run, and with which settings.

mod catalog;
mod completions;
pub(crate) mod config;
mod help;
mod invocation;
mod parse;
#[cfg(test)]
mod properties;
mod reference;

use std::{ffi::OsString, io::Write, process::ExitCode};

use futures::future::LocalBoxFuture;
use procx_crds::flags::Field;

pub use self::{catalog::group, invocation::Invocation};
use crate::{Error, ErrorKind, Result, commands, handlers::orphans, logging};

/// The settings that a struct declares, as `group::<T>`.
pub type Group = fn() -> &'static [Field];

pub struct Command {
    /// Empty for the worker itself.
    pub name: &'static str,
    /// What follows the name in a usage line.
    pub usage: &'static str,
    pub summary: &'static str,
    /// Its settings, besides those for logs and the drivers'.
    pub groups: &'static [Group],
    pub seconds: &'static [Second],
    pub run: fn(Invocation) -> LocalBoxFuture<'static, Result<ExitCode>>,
}

/// A flag whose value is a second endpoint, as `name=value,…`.
pub struct Second {
    pub flag: &'static str,
    pub doc: &'static str,
    /// May be given many times; its variables are then numbered from 0.
    pub repeats: bool,
    /// Settings that it takes besides a driver's.
    pub groups: &'static [Group],
}

pub fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    run(&arguments).unwrap_or_else(|error| {
        report(&error);
        ExitCode::from(if error.kind() == ErrorKind::Settings { 2 } else { 1 })
    })
}

fn run(arguments: &[OsString]) -> Result<ExitCode> {
    let first = arguments.first().and_then(|word| word.to_str()).unwrap_or_default();
    let (command, arguments) = match commands::NAMED.iter().find(|command| command.name == first) {
        Some(command) => (*command, &arguments[1..]),
        None => (&commands::work::COMMAND, arguments),
    };
    let invocation = match parse::parse(command, arguments, std::env::vars_os().collect())? {
        parse::Parsed::Run(invocation) => *invocation,
        parse::Parsed::Question(question, topic) => {
            let answer = match question {
                parse::Question::Help => help::page(command, topic.as_deref())?,
                parse::Question::Version => {
                    format!("procx version {}\n", env!("CARGO_PKG_VERSION"))
                }
                parse::Question::Reference => reference::markdown(),
                parse::Question::Completions => {
                    completions::script(topic.as_deref().unwrap_or_default())?
                }
                #[cfg(feature = "sql")]
                parse::Question::Schema => crate::drivers::database::sql::schema::script(
                    topic.as_deref().unwrap_or_default(),
                )?,
            };
            return print(&answer).map(|()| ExitCode::SUCCESS);
        }
    };
    logging::start(&invocation.settings()?, &invocation.worker_id());
    for name in &invocation.unknown_variables {
        tracing::warn!(
            variable = name.as_str(),
            "this variable is no setting of procx, and is ignored"
        );
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Error::permanent(error).context("cannot start"))?;
    let result = runtime.block_on(orphans::reap_during((command.run)(invocation)));
    // A read of standard input or a name lookup may never return.
    runtime.shutdown_background();
    result
}

impl Invocation {
    /// Reads a command's arguments, with the process's variables, for a program that embeds it.
    pub(crate) fn of(
        command: &'static Command,
        arguments: impl IntoIterator<Item: Into<OsString>>,
    ) -> Result<Self> {
        let arguments: Vec<_> = arguments.into_iter().map(Into::into).collect();
        match parse::parse(command, &arguments, std::env::vars_os().collect())? {
            parse::Parsed::Run(invocation) => Ok(*invocation),
            parse::Parsed::Question(..) => Err(Error::new(
                ErrorKind::Settings,
                "only the procx command answers -help and the like",
            )),
        }
    }
}

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &(impl AsRef<[u8]> + ?Sized)) -> Result<()> {
    let mut stdout = std::io::stdout();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            Err(Error::permanent(error).context("cannot print"))
        }
        _ => Ok(()),
    }
}

fn report(error: &Error) {
    if logging::is_json() {
        tracing::error!("{error}");
    } else {
        let _ = writeln!(std::io::stderr(), "procx: {error}");
    }
    // Kubernetes shows this file in the pod's status. A job's own call of procx leaves it alone.
    if std::env::var_os("PROCX_JOB_ID").is_none()
        && let Ok(mut file) =
            std::fs::File::options().write(true).truncate(true).open("/dev/termination-log")
    {
        let _ = write!(file, "{error}");
    }
}
