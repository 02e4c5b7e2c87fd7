//! NATS JetStream, through a durable pull consumer that all workers share.

mod bus;
mod dead;
mod headers;
mod inspect;
mod server;
mod sink;
mod source;
mod streams;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use procx_crds::endpoint;
use sha2::{Digest, Sha256};

use self::{bus::Bus, server::Server, source::Claim};
use super::{Context, link::Link};
use crate::{
    Error, Result,
    queue::{Abilities, AttemptCount, Queue},
};

pub const ABILITIES: &[&Abilities] = &[&Abilities {
    name: "nats",
    attempts: AttemptCount::ByDelivery,
    durable: true,
    claims: true,
    dead_letters: true,
    counts: true,
    sink: true,
    deduplicates: true,
    default_wait: None,
    tested_against: "NATS 2.9",
}];

struct Nats {
    link: Link<Arc<Bus>>,
    subject: String,
    consumer: String,
    lease: Duration,
    /// The jobs that the engine holds, by their place in the stream.
    claims: Mutex<HashMap<u64, Weak<Claim>>>,
}

pub fn open(settings: &endpoint::Nats, context: &Context) -> Result<Arc<dyn Queue>> {
    let subject = settings.subject.clone();
    let is_blank = |c: char| c.is_whitespace() || c.is_control();
    if subject.split('.').any(str::is_empty) || subject.contains(is_blank) {
        return Err(Error::setting("nats-subject", "must be words without spaces, joined by dots"));
    }
    let consumer = settings.queue_group.clone().unwrap_or_else(|| name_after(&subject));
    if consumer.contains(is_blank) || consumer.contains(['.', '*', '>', '/', '\\']) {
        return Err(Error::setting("nats-queue-group", "may hold no space and none of . * > / \\"));
    }
    let server = Arc::new(Server::new(&settings.connection, context)?);
    Ok(Arc::new(Nats {
        link: Link::new(move || Bus::connect(server.clone())),
        subject,
        consumer,
        lease: context.lease,
        claims: Mutex::default(),
    }))
}

impl Nats {
    /// Runs an exchange, and ends it as soon as the connection does.
    async fn run<T, F>(&self, wait: Duration, exchange: impl FnOnce(Arc<Bus>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let guarded = |bus: Arc<Bus>| async move {
            tokio::select! {
                biased;
                error = bus.broken() => Err(error),
                answer = exchange(bus.clone()) => answer,
            }
        };
        self.link.run_blocking(wait, guarded).await
    }

    fn has_wildcards(&self) -> bool {
        self.subject.split('.').any(|word| word == "*" || word == ">")
    }
}

/// A name for a subject's stream or consumer. The hash keeps `a.b` apart from `a_b`.
fn name_after(subject: &str) -> String {
    let readable = subject.chars().take(40);
    let readable: String =
        readable.map(|c| if c.is_ascii_alphanumeric() { c } else { '_' }).collect();
    format!("procx_{readable}_{}", hex::encode(&Sha256::digest(subject)[..4]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Streams that users already have bear these names.
    #[test]
    fn names_never_change() {
        assert_eq!(name_after("abc"), "procx_abc_ba7816bf");
        assert_ne!(name_after("a.b"), name_after("a_b"));
    }
}
