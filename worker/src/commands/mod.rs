//! One module for each command.

mod dead;
mod fanout;
mod feed;
mod install;
pub(crate) mod send;
mod stat;
mod table;
pub(crate) mod up;
#[cfg(feature = "watch")]
mod watch;
pub mod work;

use crate::cli::Command;

/// The commands that the first word can name.
pub const NAMED: &[&Command] = &[
    &send::COMMAND,
    &feed::COMMAND,
    &fanout::COMMAND,
    &up::COMMAND,
    &stat::COMMAND,
    &dead::COMMAND,
    #[cfg(feature = "watch")]
    &watch::COMMAND,
    &install::COMMAND,
];

pub fn all() -> impl Iterator<Item = &'static Command> {
    [&work::COMMAND].into_iter().chain(NAMED.iter().copied())
}
