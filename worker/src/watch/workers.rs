//! Asks the workers what they run.

use std::{
    collections::{BTreeSet, HashSet},
    error::Error as _,
    io,
    net::SocketAddr,
    time::Duration,
};

use futures::{StreamExt, stream};
use procx_crds::status::WorkerStatus;
use tokio::{net::lookup_host, time::timeout};

use crate::{Error, Result, error::with_causes, tls};

const PATIENCE: Duration = Duration::from_secs(2);
const AT_ONCE: usize = 64;

pub struct Workers {
    names: Vec<String>,
    client: reqwest::Client,
}

#[derive(Default)]
pub struct Census {
    pub running: u64,
    /// The time since any worker held a job.
    pub idle: Option<Duration>,
    pub answered: u64,
    pub silent: u64,
    /// Present if there may be workers whose jobs are not counted.
    pub problem: Option<String>,
}

impl Workers {
    pub fn new(names: &[String]) -> Result<Option<Self>> {
        if names.is_empty() {
            return Ok(None);
        }
        let has_port = |name: &&String| {
            name.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
        };
        if let Some(name) = names.iter().find(|name| !has_port(name)) {
            return Err(Error::setting("watch-workers", format_args!("{name:?} is not HOST:PORT")));
        }
        let client = tls::plain_http_client()?
            .no_proxy()
            .timeout(PATIENCE)
            .build()
            .map_err(Error::permanent)?;
        Ok(Some(Self { names: names.to_vec(), client }))
    }

    pub async fn census(&self) -> Census {
        let mut census = Census::default();
        let mut addresses = BTreeSet::new();
        for name in &self.names {
            match timeout(PATIENCE, lookup_host(name)).await.unwrap_or_else(|late| Err(late.into()))
            {
                Ok(found) => addresses.extend(found),
                Err(error) if has_no_address(&error) => {}
                Err(error) => {
                    census.problem = Some(format!("cannot look up the workers at {name}: {error}"));
                    return census;
                }
            }
        }
        let mut answers =
            stream::iter(addresses).map(|address| self.ask(address)).buffer_unordered(AT_ONCE);
        // A pod has two addresses in a dual-stack cluster.
        let mut seen = HashSet::new();
        while let Some(answer) = answers.next().await {
            match answer {
                // A watcher behind the same name.
                Ok(worker) if worker.worker_id.is_empty() => {}
                Ok(worker) if seen.insert(worker.worker_id.clone()) => {
                    census.answered += 1;
                    census.running += worker.running;
                    let idle = worker.idle_seconds.map(Duration::from_secs);
                    census.idle = census.idle.into_iter().chain(idle).min();
                }
                Ok(_) => {}
                // A worker opens its port before it takes a job, so this one has none.
                Err(error) if is_refusal(&error) => {}
                Err(error) => {
                    census.silent += 1;
                    census.problem =
                        Some(format!("a worker does not answer: {}", with_causes(&error)));
                }
            }
        }
        census
    }

    async fn ask(&self, address: SocketAddr) -> reqwest::Result<WorkerStatus> {
        self.client
            .get(format!("http://{address}/status"))
            .send()
            .await?
            .error_for_status()?
            .json()
            .await
    }
}

/// What a headless Service without pods gives, as opposed to a resolver that is out of reach.
/// The standard library keeps only the text of the resolver's code.
fn has_no_address(error: &io::Error) -> bool {
    let text = error.to_string();
    ["not known", "No address associated"].iter().any(|words| text.contains(words))
}

fn is_refusal(error: &reqwest::Error) -> bool {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let mut causes = causes.filter_map(|cause| cause.downcast_ref::<io::Error>());
    causes.any(|cause| cause.kind() == io::ErrorKind::ConnectionRefused)
}
