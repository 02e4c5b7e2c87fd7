//! Publishing to a stream.

use std::time::Duration;

use async_nats::header::NATS_MESSAGE_ID;
use async_trait::async_trait;

use super::{Nats, bus::Record, headers};
use crate::{
    Error, Result,
    drivers::link::batches,
    job::{ID_ATTRIBUTE, Message},
    queue::Sink,
};

/// Milliseconds for which a job is to wait after the stream took it.
pub const DELAY: &str = "procx-delay";

#[async_trait]
impl Sink for Nats {
    async fn prepare(&self) -> Result<()> {
        self.check_subject()?;
        self.run(Duration::ZERO, |bus| async move { self.stream(&bus).await.map(drop) }).await
    }

    async fn send(&self, messages: &[Message]) -> Result<()> {
        self.check_subject()?;
        for (batch, upload) in batches(messages, |message| message.payload.len()) {
            let records: Vec<_> = batch.iter().map(|each| record(&self.subject, each)).collect();
            self.run(upload, |bus| async move {
                self.stream(&bus).await?;
                bus.store(&records).await
            })
            .await?;
        }
        Ok(())
    }
}

impl Nats {
    fn check_subject(&self) -> Result<()> {
        if self.has_wildcards() {
            return Err(Error::setting("nats-subject", "cannot be sent to while it has wildcards"));
        }
        Ok(())
    }
}

pub fn record(subject: &str, message: &Message) -> Record {
    let mut attributes = message.attributes.clone();
    attributes.extend(message.id.iter().map(|id| (ID_ATTRIBUTE.into(), id.clone())));
    attributes.extend(message.delay.map(|delay| (DELAY.into(), delay.as_millis().to_string())));
    let mut headers = headers::write(&attributes);
    if let Some(key) = &message.deduplication_id {
        headers.insert(NATS_MESSAGE_ID, key.escape_debug().to_string().as_str());
    }
    Record { subject: subject.into(), headers, payload: message.payload.clone() }
}
