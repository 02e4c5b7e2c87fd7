use std::{
    sync::Arc,
    time::{Duration, Instant, UNIX_EPOCH},
};

use async_trait::async_trait;
use aws_sdk_sqs::{
    Client,
    types::{
        BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry,
        DeleteMessageBatchRequestEntry, Message, MessageSystemAttributeName as System,
        QueueAttributeName,
    },
};
use futures::future::{join, join_all};
use procx_crds::Span;

use super::{BATCH, FIFO, STANDARD, Sqs, entry_error, message, whole_seconds};
use crate::{
    Error, Result,
    drivers::{aws, web::long_poll},
    job::{ID_ATTRIBUTE, Job},
    queue::{Abilities, Fate, Request, Settlement, Source, Verdict},
};

/// A receive that does not wait asks only some of the servers, and so can miss a message.
const SHORTEST_POLL: Duration = Duration::from_secs(1);
const MOST_RECEIVES_AT_ONCE: usize = 10;
/// The time left to stop a job before its message shows again.
const TIME_TO_STOP: Duration = Duration::from_secs(60);
/// How SQS says that a receipt is stale, or that the visibility limit is reached.
const LOST: &[&str] = &["ReceiptHandleIsInvalid", "MessageNotInflight", "InvalidParameterValue"];

struct Receipt {
    handle: String,
    /// When the message shows again whatever is asked.
    limit: Instant,
}

#[derive(Clone, Copy)]
enum Change {
    Delete,
    HideFor(Duration),
}

/// A change, with its place among the caller's.
type Entry<'a> = (usize, (&'a Receipt, Change));

#[async_trait]
impl Source for Sqs {
    fn abilities(&self) -> &'static Abilities {
        if self.address.is_fifo() { &FIFO } else { &STANDARD }
    }

    async fn receive(&self, request: Request) -> Result<Vec<Job>> {
        if self.context.timeout.is_some_and(|timeout| timeout > self.visibility_limit) {
            let limit = Span(self.visibility_limit);
            let problem = format_args!("is longer than the {limit} for which SQS holds a job");
            return Err(Error::setting("timeout", problem));
        }
        // A FIFO batch is mostly of one group. Its later messages would fill slots without running,
        // and be charged a delivery for each failure of the first.
        let most = if self.address.is_fifo() { 1 } else { request.most };
        let poll = self.poll(most.min(BATCH), request.wait.max(SHORTEST_POLL));
        let mut jobs = long_poll(&request, poll).await?;
        if jobs.len() == BATCH && !request.interrupt.is_cancelled() {
            let more = 1..(most / BATCH).min(MOST_RECEIVES_AT_ONCE);
            let more = join_all(more.map(|_| self.poll(BATCH, Duration::ZERO))).await;
            // What was claimed must be returned; a lasting error comes up in the next call.
            jobs.extend(more.into_iter().flatten().flatten());
        }
        Ok(jobs)
    }

    async fn settle(&self, settlements: &[Settlement]) -> Result<Vec<Fate>> {
        let any_dead = settlements.iter().any(|one| matches!(one.verdict, Verdict::Dead(_)));
        let redrives = any_dead
            && self.describe(&self.address).await?.is_some_and(|q| q.redrive_target().is_some());
        let changes = settlements.iter().map(|Settlement { job, verdict }| {
            let change = match verdict {
                Verdict::Done => Change::Delete,
                Verdict::Retry(delay) | Verdict::Defer(delay) => Change::HideFor(*delay),
                Verdict::Release => Change::HideFor(Duration::ZERO),
                // The broker moves it once it has been delivered often enough.
                Verdict::Dead(_) if redrives => Change::HideFor(Duration::ZERO),
                Verdict::Dead(_) => Change::HideFor(self.visibility_limit),
            };
            (job.receipt(), change)
        });
        self.apply(changes.collect()).await
    }

    /// Each request is billed, so it is worth waiting for a full batch.
    fn linger(&self) -> Option<Duration> {
        Some(Duration::from_secs(1))
    }

    async fn renew(&self, jobs: &[Arc<Job>]) -> Result<Vec<Fate>> {
        let lease = Change::HideFor(self.context.lease);
        self.apply(jobs.iter().map(|job| (job.receipt(), lease)).collect()).await
    }

    /// Hidden messages prove nothing, because jobs that were given up on are among them.
    async fn has_unfinished(&self) -> Result<Option<bool>> {
        let Some(counts) = self.describe(&self.address).await? else { return Ok(None) };
        let delayed = counts.count(QueueAttributeName::ApproximateNumberOfMessagesDelayed);
        Ok(delayed.is_ok_and(|count| count > 0).then_some(true))
    }
}

impl Sqs {
    async fn poll(&self, most: usize, wait: Duration) -> Result<Vec<Job>> {
        let call = |client: Client| {
            client
                .receive_message()
                .queue_url(self.address.url())
                .max_number_of_messages(most as i32)
                .wait_time_seconds(whole_seconds(wait))
                .visibility_timeout(whole_seconds(self.context.lease.min(self.visibility_limit)))
                .message_system_attribute_names(System::All)
                .message_attribute_names("All")
                .send()
        };
        let answer = self
            .link
            .run_blocking(wait, |client| async { call(client).await.map_err(aws::error) })
            .await
            .map_err(|error| error.context(self.address.name()))?;
        Ok(answer.messages.into_iter().flatten().map(|message| self.job(message)).collect())
    }

    fn job(&self, message: Message) -> Job {
        let mut system = message.attributes.unwrap_or_default();
        let number = |name| system.get(&name).and_then(|text| text.parse::<u64>().ok());
        let attempt = number(System::ApproximateReceiveCount).unwrap_or(1);
        let sent_at = number(System::SentTimestamp).map(Duration::from_millis);
        let mut attributes = message::attributes(message.message_attributes.unwrap_or_default());
        let id = attributes.remove(ID_ATTRIBUTE).or(message.message_id).unwrap_or_default();

        // The broker's clock started a little before ours, and must not be overtaken.
        let margin = TIME_TO_STOP.min(self.visibility_limit / 5);
        let limit = Instant::now() + self.visibility_limit - margin / 2;
        let receipt = Receipt { handle: message.receipt_handle.unwrap_or_default(), limit };
        let body = message.body.unwrap_or_default();
        let mut job = Job::new(id, attempt.try_into().unwrap_or(u32::MAX), body.into(), receipt);
        job.attributes = attributes;
        job.group = system.remove(&System::MessageGroupId).filter(|_| self.address.is_fifo());
        job.sent_at = sent_at.map(|since| UNIX_EPOCH + since);
        let reason = format!("SQS holds a job for at most {}", Span(self.visibility_limit));
        job.deadline = Some((limit - margin / 2, reason));
        job
    }

    async fn apply(&self, changes: Vec<(&Receipt, Change)>) -> Result<Vec<Fate>> {
        let unanswered = Fate::Failed(Error::transient("SQS did not confirm an entry"));
        let mut fates = vec![unanswered; changes.len()];
        let (deletes, hides): (Vec<Entry>, Vec<Entry>) =
            changes.into_iter().enumerate().partition(|(_, (_, c))| matches!(c, Change::Delete));
        let (deleted, hidden) = join(
            join_all(deletes.chunks(BATCH).map(|batch| self.delete(batch))),
            join_all(hides.chunks(BATCH).map(|batch| self.hide(batch))),
        )
        .await;
        let answers: Vec<_> = deleted.into_iter().chain(hidden).collect();
        if let Some(Err(error)) = answers.first().filter(|_| answers.iter().all(Result::is_err)) {
            return Err(error.clone().context(self.address.name()));
        }
        for (batch, answer) in deletes.chunks(BATCH).chain(hides.chunks(BATCH)).zip(answers) {
            for (place, _) in batch {
                match &answer {
                    Ok(answer) => {
                        if let Some(fate) = answer.fate(&place.to_string()) {
                            fates[*place] = fate;
                        }
                    }
                    Err(error) => fates[*place] = Fate::Failed(error.clone()),
                }
            }
        }
        Ok(fates)
    }

    async fn delete(&self, batch: &[Entry<'_>]) -> Result<Answer> {
        let call = |client: Client| async move {
            let mut request = client.delete_message_batch().queue_url(self.address.url());
            for (place, (receipt, _)) in batch {
                let entry = DeleteMessageBatchRequestEntry::builder()
                    .id(place.to_string())
                    .receipt_handle(&receipt.handle);
                request = request.entries(entry.build().map_err(Error::permanent)?);
            }
            let answer = request.send().await.map_err(aws::error)?;
            let confirmed = answer.successful.into_iter().map(|entry| entry.id).collect();
            Ok(Answer { confirmed, failed: answer.failed })
        };
        self.link.run(call).await
    }

    async fn hide(&self, batch: &[Entry<'_>]) -> Result<Answer> {
        let call = |client: Client| async move {
            let mut request =
                client.change_message_visibility_batch().queue_url(self.address.url());
            for (place, (receipt, change)) in batch {
                let Change::HideFor(time) = change else { continue };
                // Asking for more than is left is an error.
                let left = receipt.limit.saturating_duration_since(Instant::now()).as_secs();
                let entry = ChangeMessageVisibilityBatchRequestEntry::builder()
                    .id(place.to_string())
                    .receipt_handle(&receipt.handle)
                    .visibility_timeout(whole_seconds(Duration::from_secs(left).min(*time)));
                request = request.entries(entry.build().map_err(Error::permanent)?);
            }
            let answer = request.send().await.map_err(aws::error)?;
            let confirmed = answer.successful.into_iter().map(|entry| entry.id).collect();
            Ok(Answer { confirmed, failed: answer.failed })
        };
        self.link.run(call).await
    }
}

/// What SQS said of each entry in a batch.
struct Answer {
    confirmed: Vec<String>,
    failed: Vec<BatchResultErrorEntry>,
}

impl Answer {
    fn fate(&self, id: &str) -> Option<Fate> {
        if self.confirmed.iter().any(|confirmed| confirmed == id) {
            return Some(Fate::Confirmed);
        }
        let failed = self.failed.iter().find(|failed| failed.id() == id)?;
        Some(match entry_error(failed) {
            _ if LOST.iter().any(|code| failed.code().ends_with(code)) => Fate::Lost,
            (true, reason) => Fate::Failed(Error::transient(reason)),
            (false, reason) => Fate::Failed(Error::permanent(reason)),
        })
    }
}
