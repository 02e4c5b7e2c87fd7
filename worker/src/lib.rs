//! Turns any program into a queue worker that loses no job.

// A build with few backends leaves some of what they share unused.
#![cfg_attr(not(feature = "default"), allow(dead_code, unused_imports))]

mod backoff;
mod cli;
mod codec;
mod commands;
mod dead_letter;
mod drivers;
mod engine;
mod error;
mod fanout;
mod handler;
mod handlers;
mod job;
mod library;
mod logging;
mod metrics;
mod probes;
mod queue;
mod results;
mod shutdown;
#[cfg(feature = "tls")]
mod tls;
mod up;
#[cfg(feature = "watch")]
mod watch;

#[doc(hidden)]
pub use cli::main;
pub use engine::Totals;
pub use error::{Error, ErrorKind, Result};
pub use handler::Output;
pub use handlers::function::{JobError, Work};
pub use job::Message;
pub use library::{Client, Workers};
pub use shutdown::Shutdown;
