//! Runs a worker, enqueues a job, prints its result and stops. The arguments name a queue:
//!
//!     round_trip -driver redis-list -redis-key greetings -result destination=redis

use procx::{Client, JobError, Shutdown, Work, Workers};

async fn greet(work: Work) -> Result<String, JobError> {
    Ok(format!("Hello, {}!", str::from_utf8(work.payload())?))
}

#[tokio::main]
async fn main() -> procx::Result<()> {
    let flags: Vec<String> = std::env::args().skip(1).collect();
    let shutdown = Shutdown::default();
    let workers = Workers::new().register("greet", greet).stopped_by(shutdown.clone());
    let daemon = [flags.clone(), vec!["-daemon".into(), "-keep-going".into()]].concat();
    let worker = tokio::spawn(async move { workers.work("greet", daemon).await });

    let client = Client::new(flags)?;
    client.send("nobody in particular").await?;
    let greeting = client.call("world").await?;
    println!("{}", String::from_utf8_lossy(&greeting));

    shutdown.stopping.cancel();
    println!("{}", worker.await.expect("the worker does not panic")?);
    Ok(())
}
