//! Runs a configuration whose jobs may name the worker `myjob`. The arguments are those of
//! `procx up`:
//!
//!     up jobs.json

use procx::{JobError, Output, Work, Workers};

/// Publishes a short answer, and keeps the whole payload in Redis.
async fn myjob(work: Work) -> Result<Output, JobError> {
    let payload = work.payload().clone();
    Ok(Output { result: format!("{} bytes", payload.len()).into(), stored: Some(payload) })
}

#[tokio::main]
async fn main() -> procx::Result<()> {
    Workers::new().register("myjob", myjob).up(std::env::args_os().skip(1)).await
}
