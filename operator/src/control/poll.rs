//! Asks running pods for their `/status`. This is apart from reconciling, so that a pod that does
//! not answer delays no change.

use std::{net::SocketAddr, time::Duration};

use futures::{StreamExt, stream};
use procx_crds::{
    crontab::FeedStatus,
    status::{WatcherStatus, WorkerStatus},
};
use reqwest::{Client, redirect::Policy};

use super::cache::Cache;
use crate::{owner::Role, report::Report};

const AT_ONCE: usize = 32;
const TIMEOUT: Duration = Duration::from_secs(3);
/// Whoever may create a pod decides what it answers.
const LONGEST_ANSWER: u64 = 16 << 10;

pub async fn run(cache: &Cache, interval: Duration) {
    let client = Client::builder()
        .no_proxy()
        .redirect(Policy::none())
        .timeout(TIMEOUT)
        // An open connection to every pod would cost more memory than everything else.
        .pool_max_idle_per_host(0)
        .tls_certs_only([])
        .build()
        .expect("the settings are fixed");
    loop {
        let mut pods = Vec::new();
        for (owner, entry) in cache.entries().iter() {
            pods.extend(entry.observed.pods.iter().filter_map(|(name, pod)| {
                Some((owner.clone(), name.clone(), pod.role, pod.address?))
            }));
        }
        let round = stream::iter(pods).for_each_concurrent(AT_ONCE, async |pod| {
            let (owner, name, role, address) = pod;
            let report = ask(&client, role, address).await;
            cache.update(&owner, |observed| {
                let pod = observed.pods.get_mut(&name).filter(|pod| pod.address.is_some());
                pod.is_some_and(|pod| std::mem::replace(&mut pod.report, report) != pod.report)
            });
        });
        tokio::join!(round, tokio::time::sleep(interval));
    }
}

async fn ask(client: &Client, role: Role, address: SocketAddr) -> Option<Report> {
    let answer = client.get(format!("http://{address}/status")).send().await;
    let answer = answer.and_then(|answer| answer.error_for_status());
    let answer = answer.inspect_err(|error| tracing::debug!("no status: {error}")).ok()?;
    answer.content_length().filter(|length| *length <= LONGEST_ANSWER)?;
    match role {
        Role::Watcher => answer.json::<WatcherStatus>().await.ok().map(Report::from),
        Role::Feeder | Role::Tick => answer.json::<FeedStatus>().await.ok().map(Report::from),
        Role::Worker => answer.json::<WorkerStatus>().await.ok().map(Report::from),
    }
}
