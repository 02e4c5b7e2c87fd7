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
mod library;
pub mod logging;
pub mod metrics;
pub mod probes;
pub mod queue;
pub mod results;
pub mod shutdown;
#[cfg(feature = "tls")]
pub mod tls;
mod up;
#[cfg(feature = "watch")]
pub mod watch;

pub use engine::Totals;
pub use error::{Error, ErrorKind, Result};
pub use handler::Output;
pub use handlers::function::{JobError, Work};
pub use job::Message;
pub use library::{Client, Workers};
pub use shutdown::Shutdown;
