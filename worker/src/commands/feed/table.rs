//! A crontab with its message format, loaded and kept up to date.

use std::{sync::Arc, time::Duration};

use jiff::{Timestamp, tz::TimeZone};
use procx_crds::crontab::{Crontab, Identity, MessageFormat, Template};
use sha2::{Digest, Sha256};
use tokio::sync::mpsc;

use super::origin::Origin;
use crate::{Error, ErrorKind, Result};

/// Every entry of it is known to give a message.
pub struct Table {
    pub crontab: Crontab,
    pub format: MessageFormat,
    pub modified: Option<Timestamp>,
}

pub struct Loader {
    crontab: Origin,
    template: Option<Origin>,
    zone: TimeZone,
    identity: Identity,
    /// Of the texts last loaded.
    digest: Vec<u8>,
    /// The crontab had text when it was last read.
    had_text: bool,
}

impl Loader {
    pub fn new(
        crontab: Origin,
        template: Option<Origin>,
        zone: TimeZone,
        identity: Identity,
    ) -> Self {
        Self { crontab, template, zone, identity, digest: Vec::new(), had_text: false }
    }

    pub async fn load(&mut self) -> Result<Arc<Table>> {
        self.digest.clear();
        Ok(self.load_if_changed().await?.expect("no text has an empty digest"))
    }

    async fn load_if_changed(&mut self) -> Result<Option<Arc<Table>>> {
        let crontab_name = format!("the crontab {}", self.crontab);
        let document = self.crontab.read().await.map_err(|error| error.context(&crontab_name))?;
        // A file that is written in place is empty for a moment.
        if std::mem::replace(&mut self.had_text, !document.text.is_empty()) && !self.had_text {
            let problem = "is empty, which takes effect if the next check finds the same";
            return Err(Error::transient(problem).context(&crontab_name));
        }
        let template = match &self.template {
            Some(origin) => {
                let name = format!("the template {origin}");
                Some((origin.read().await.map_err(|error| error.context(&name))?.text, name))
            }
            None => None,
        };
        let digest = Sha256::new().chain_update(&document.text).chain_update([0]);
        let digest = digest.chain_update(template.as_ref().map_or("", |(text, _)| text)).finalize();
        if self.digest == digest[..] {
            return Ok(None);
        }
        let (zone, identity) = (self.zone.clone(), self.identity.clone());
        let parse = move || {
            let blame = |name: &str, problem: String| {
                Error::new(ErrorKind::Settings, problem).context(name)
            };
            let template = template
                .map(|(text, name)| Template::parse(&text).map_err(|why| blame(&name, why)));
            let format = MessageFormat { identity, template: template.transpose()? };
            let crontab = Crontab::parse(&document.text, &zone)
                .and_then(|crontab| format.check(&crontab, Timestamp::now()).map(|()| crontab))
                .map_err(|error| blame(&crontab_name, error.to_string()))?;
            Ok::<_, Error>(Table { crontab, format, modified: document.modified })
        };
        let table = tokio::task::spawn_blocking(parse).await.map_err(Error::permanent)??;
        self.digest = digest.to_vec();
        tracing::info!(
            entries = table.crontab.entries.len(),
            variables = table.crontab.variables.len(),
            "loaded the crontab {}",
            self.crontab
        );
        if table.crontab.entries.is_empty() {
            tracing::warn!("the crontab has no entries, so nothing is sent");
        }
        Ok(Some(Arc::new(table)))
    }

    /// Reads again in the background, so that a slow server delays no tick. `None` is no change.
    pub fn watch(mut self, interval: Duration) -> mpsc::Receiver<Result<Option<Arc<Table>>>> {
        let (sender, receiver) = mpsc::channel(1);
        let origins = || [&self.crontab].into_iter().chain(&self.template);
        let is_pipe = |origin: &Origin| matches!(origin, Origin::File(_)) && !origin.can_change();
        if !interval.is_zero() && origins().any(Origin::can_change) && !origins().any(is_pipe) {
            tokio::spawn(async move {
                while !sender.is_closed() {
                    tokio::time::sleep(until_check(Timestamp::now(), interval)).await;
                    let _ = sender.send(self.load_if_changed().await).await;
                }
            });
        }
        receiver
    }
}

/// Checks fall halfway between multiples of the interval. So all feeders see an edit at the same
/// moment, away from a tick, and number its entries alike.
fn until_check(now: Timestamp, interval: Duration) -> Duration {
    let interval = interval.as_millis().max(1) as i64;
    Duration::from_millis(
        (interval - (now.as_millisecond() + interval / 2).rem_euclid(interval)) as u64,
    )
}
