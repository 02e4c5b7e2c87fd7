//! One tick, sent by the pod of a Kubernetes Job.

use std::time::Duration;

use jiff::Timestamp;
use procx_crds::crontab::scheduled_time;

use super::{outlet::Outlet, table::Table};
use crate::{Error, Result, backoff, shutdown::Shutdown};

/// How long the pod waits for the broker before it leaves the retry to Kubernetes.
const PATIENCE: Duration = Duration::from_secs(120);

pub struct KubernetesJob<'a> {
    pub name: &'a str,
    pub uid: &'a str,
    pub not_before: Option<Timestamp>,
}

impl KubernetesJob<'_> {
    /// Sends every entry, since a CronJob is given only those of its own schedule.
    pub async fn send(&self, outlet: &Outlet, table: &Table, shutdown: Shutdown) -> Result<()> {
        let now = Timestamp::now();
        let (tick, manual_run) = match scheduled_time(self.name, now) {
            Some(tick) if Some(tick) < self.not_before => {
                tracing::info!(%tick, "this tick is earlier than -not-before, and is skipped");
                return Ok(());
            }
            Some(tick) => (tick, None),
            None => (Timestamp::from_second(now.as_second()).expect("it was one"), Some(self.uid)),
        };
        let entries: Vec<_> = table.crontab.entries.iter().collect();
        let send_all = async {
            let mut rest = &entries[..];
            while !rest.is_empty() {
                let send = || outlet.send(table, rest, tick, manual_run);
                let sent = backoff::persist("send", &shutdown.stopping, send).await;
                let sent = sent.ok_or(Error::transient("stopped before every message was sent"));
                rest = &rest[sent??..];
            }
            Ok::<_, Error>(())
        };
        let sent = tokio::time::timeout(PATIENCE, send_all).await;
        let status = outlet.status.lock().unwrap();
        let problem = status.send_problem.as_deref().unwrap_or("the broker did not answer");
        sent.map_err(|_| Error::transient(problem))??;
        match entries.len() as u64 - status.succeeded {
            0 => Ok(()),
            unsent => {
                Err(Error::permanent(format_args!("{unsent} of the messages cannot be sent")))
            }
        }
    }
}
