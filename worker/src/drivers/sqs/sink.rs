use async_trait::async_trait;
use aws_sdk_sqs::{Client, error::ProvideErrorMetadata, types::SendMessageBatchRequestEntry};
use futures::{StreamExt, TryStreamExt, stream};

use super::{BATCH, Sqs, entry_error, message};
use crate::{Error, Result, drivers::aws, job::Message, queue::Sink};

/// Failed entries are sent again here, since the caller could only repeat the confirmed ones too.
const ROUNDS: usize = 3;
const MOST_LANES: usize = 8;
const BATCHES_A_LANE: usize = 10;

#[async_trait]
impl Sink for Sqs {
    async fn prepare(&self) -> Result<()> {
        self.describe(&self.address).await.map(drop)
    }

    async fn send(&self, messages: &[Message]) -> Result<()> {
        let fifo = self.address.is_fifo();
        let mut batches: Vec<(Vec<_>, usize)> = Vec::new();
        for (number, message) in messages.iter().enumerate() {
            let (entry, size) = message::entry(number, message, fifo)?;
            match batches.last_mut() {
                Some((batch, total))
                    if batch.len() < BATCH && *total + size <= message::LARGEST =>
                {
                    batch.push(entry);
                    *total += size;
                }
                _ => batches.push((vec![entry], size)),
            }
        }
        // A standard queue keeps no order, so a long send to one need not wait for each answer.
        let lanes = if fifo { 1 } else { (batches.len() / BATCHES_A_LANE).clamp(1, MOST_LANES) };
        let sent = stream::iter(batches)
            .map(Ok)
            .try_for_each_concurrent(lanes, |(batch, _)| self.send_batch(batch));
        sent.await.map_err(|error| error.context(self.address.name()))
    }
}

impl Sqs {
    async fn send_batch(&self, mut entries: Vec<SendMessageBatchRequestEntry>) -> Result<()> {
        let mut problem = "SQS did not confirm a message".to_owned();
        for _ in 0..ROUNDS {
            let batch = Some(entries.clone());
            let call = |client: Client| async move {
                let request = client.send_message_batch().queue_url(self.address.url());
                request.set_entries(batch).send().await.map_err(|error| {
                    // A queue may have a lower limit than the service.
                    let too_long = error.code().is_some_and(|code| code.ends_with("TooLong"));
                    let error = aws::error(error);
                    if too_long { Error::refused(error) } else { error }
                })
            };
            let answer = self.link.run(call).await?;
            for failed in answer.failed() {
                match entry_error(failed) {
                    (true, reason) => problem = reason,
                    (false, reason) if failed.code().starts_with("Invalid") => {
                        return Err(Error::refused(reason));
                    }
                    (false, reason) => return Err(Error::permanent(reason)),
                }
            }
            entries.retain(|entry| !answer.successful().iter().any(|sent| sent.id() == entry.id()));
            if entries.is_empty() {
                return Ok(());
            }
        }
        Err(Error::transient(problem))
    }
}
