//! Turns any program into a queue worker that loses no job.

pub mod backoff;
pub mod cli;
pub mod codec;
pub mod commands;
pub mod dead_letter;
pub mod drivers;
pub mod engine;
pub mod error;
pub mod fanout;
pub mod handler;
pub mod handlers;
pub mod job;
pub mod logging;
pub mod metrics;
pub mod probes;
pub mod queue;
pub mod shutdown;
#[cfg(feature = "tls")]
pub mod tls;
#[cfg(feature = "watch")]
pub mod watch;

pub use error::{Error, ErrorKind, Result};
