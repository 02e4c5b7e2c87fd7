//! Amazon SQS, standard and FIFO. A claim is a visibility timeout.

mod address;
mod message;
mod sink;
mod source;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use aws_sdk_sqs::{
    Client,
    error::ProvideErrorMetadata,
    types::{BatchResultErrorEntry, QueueAttributeName},
};
use procx_crds::{endpoint::AwsSqs, status::Backlog};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::address::Address;
use super::{Context, aws, link::Link};
use crate::{
    Error, Result,
    queue::{Abilities, AttemptCount, Inspector, Queue},
};

const STANDARD: Abilities = Abilities {
    name: "aws-sqs",
    attempts: AttemptCount::ByDelivery,
    durable: true,
    claims: true,
    dead_letters: false,
    counts: true,
    sink: true,
    deduplicates: false,
    default_wait: Some(Duration::ZERO),
    tested_against: "ministack 1.5, a stand-in",
};
const FIFO: Abilities = Abilities { name: "aws-sqs (FIFO)", deduplicates: true, ..STANDARD };
pub const ABILITIES: &[&Abilities] = &[&STANDARD, &FIFO];

/// The most entries in one request.
const BATCH: usize = 10;
/// SQS cannot announce a message without handing it over, and each look is billed.
const LOOK_EVERY: Duration = Duration::from_secs(2);

struct Sqs {
    link: Link<Client>,
    address: Address,
    context: Context,
    visibility_limit: Duration,
}

pub fn open(settings: &AwsSqs, context: &Context) -> Result<Arc<dyn Queue>> {
    let address = Address::parse(&settings.queue_url)?;
    let mut connection = settings.connection.clone();
    // Asked in another region, SQS would look for a queue of the same name there.
    connection.region = address.region().or(connection.region);
    let foreign_server = address.foreign_server();
    let link = aws::link(&connection, move |shared| {
        let mut config = aws_sdk_sqs::config::Builder::from(shared);
        let redirected =
            shared.endpoint_url().is_some() || std::env::var_os("AWS_ENDPOINT_URL_SQS").is_some();
        if let Some(server) = foreign_server.as_ref().filter(|_| !redirected) {
            config = config.endpoint_url(server);
        }
        Client::from_conf(config.build())
    })?;
    let visibility_limit = settings.visibility_limit.0;
    Ok(Arc::new(Sqs { link, address, context: context.clone(), visibility_limit }))
}

/// What a queue says of itself.
struct Description(HashMap<QueueAttributeName, String>);

impl Description {
    fn count(&self, name: QueueAttributeName) -> Result<u64> {
        let count = self.0.get(&name).and_then(|text| text.parse().ok());
        count.ok_or_else(|| Error::transient(format_args!("SQS did not report {name}")))
    }

    /// The name of the queue to which the broker moves messages that keep coming back.
    fn redrive_target(&self) -> Option<String> {
        let policy: Value =
            serde_json::from_str(self.0.get(&QueueAttributeName::RedrivePolicy)?).ok()?;
        Some(policy["deadLetterTargetArn"].as_str()?.rsplit(':').next()?.to_owned())
    }
}

impl Sqs {
    /// `None` if this identity may not ask, as is common for one that only sends or receives.
    async fn describe(&self, address: &Address) -> Result<Option<Description>> {
        let call = |client: Client| async move {
            let request = client.get_queue_attributes().queue_url(address.url());
            match request.attribute_names(QueueAttributeName::All).send().await {
                Ok(answer) => Ok(Some(Description(answer.attributes.unwrap_or_default()))),
                Err(error) if error.code().is_some_and(|code| code.starts_with("AccessDenied")) => {
                    Ok(None)
                }
                Err(error) => Err(aws::error(error).context(address.name())),
            }
        };
        self.link.run(call).await
    }

    async fn counts(&self, address: &Address) -> Result<Description> {
        let denied = || Error::permanent("counting needs the permission sqs:GetQueueAttributes");
        self.describe(address).await?.ok_or_else(denied)
    }

    async fn waiting(&self, address: &Address) -> Result<u64> {
        self.counts(address).await?.count(QueueAttributeName::ApproximateNumberOfMessages)
    }
}

#[async_trait]
impl Inspector for Sqs {
    async fn backlog(&self) -> Result<Backlog> {
        let counts = self.counts(&self.address).await?;
        let dead = match counts.redrive_target() {
            Some(name) => self.waiting(&self.address.sibling(&name)).await.ok(),
            None => None,
        };
        Ok(Backlog {
            waiting: counts.count(QueueAttributeName::ApproximateNumberOfMessages)?,
            running: Some(counts.count(QueueAttributeName::ApproximateNumberOfMessagesNotVisible)?),
            delayed: counts.count(QueueAttributeName::ApproximateNumberOfMessagesDelayed).ok(),
            dead,
            oldest_seconds: None,
        })
    }

    async fn wait_for_jobs(&self, longest: Duration) -> Result<()> {
        let end = Instant::now() + longest;
        while Instant::now() < end && self.waiting(&self.address).await? == 0 {
            sleep(LOOK_EVERY.min(end.duration_since(Instant::now()))).await;
        }
        Ok(())
    }
}

/// One entry's failure inside a successful answer, and whether it is worth another try.
fn entry_error(entry: &BatchResultErrorEntry) -> (bool, String) {
    let reason = entry.message().unwrap_or("no reason given");
    let passing = !entry.sender_fault() || aws::is_passing(entry.code());
    (passing, format!("SQS answered {}: {reason}", entry.code()))
}

fn whole_seconds(time: Duration) -> i32 {
    time.as_secs_f64().ceil() as i32
}
