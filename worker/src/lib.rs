//! Turns any program into a queue worker that loses no job.

pub mod dead_letter;
pub mod drivers;
pub mod error;
pub mod handler;
pub mod job;
pub mod queue;
#[cfg(feature = "tls")]
pub mod tls;

pub use error::{Error, ErrorKind, Result};
