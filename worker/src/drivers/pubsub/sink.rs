use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use google_cloud_gax::{
    error::{CredentialsError, rpc::Code},
    retry_policy::NeverRetry,
};
use google_cloud_pubsub::{client::Publisher, error::PublishError, model};

use super::{
    Pubsub,
    server::{Server, credentials_error},
    status_error,
};
use crate::{
    Error, Result,
    drivers::link::batches,
    error::with_causes,
    job::{ID_ATTRIBUTE, Message, new_id},
    queue::Sink,
};

const LARGEST: usize = 10_000_000;
const MESSAGES_A_REQUEST: u32 = 1000;

pub async fn publisher(server: Arc<Server>, topic: Result<String>) -> Result<Publisher> {
    Publisher::builder(topic?)
        .with_endpoint(&server.url)
        .with_credentials(server.credentials().await?)
        .with_retry_policy(NeverRetry)
        .with_grpc_subchannel_count(1)
        .set_message_count_threshold(MESSAGES_A_REQUEST)
        .build()
        .await
        .map_err(|error| Error::permanent(with_causes(&error)))
}

#[async_trait]
impl Sink for Pubsub {
    async fn prepare(&self) -> Result<()> {
        let topic = self.topic.clone()?;
        let found = self.connection.run(|rpc| rpc.look_up("Publisher/GetTopic", &topic)).await;
        found.map_err(|error| error.context(&topic))
    }

    async fn send(&self, messages: &[Message]) -> Result<()> {
        let topic = self.topic.clone()?;
        let messages = messages.iter().map(on_the_wire).collect::<Result<Vec<_>>>()?;
        for (batch, upload) in batches(&messages, |message| message.data.len()) {
            let publish = |publisher: Publisher| async move {
                let sent: Vec<_> = batch.iter().map(|one| publisher.publish(one.clone())).collect();
                publisher.flush().await;
                join_all(sent)
                    .await
                    .into_iter()
                    .try_for_each(|id| id.map(drop).map_err(publish_error))
            };
            if let Err(error) = self.publisher.run_blocking(upload, publish).await {
                // After a failure, a publisher refuses the ordering keys that it touched.
                self.publisher.take().await;
                return Err(error.context(topic));
            }
        }
        Ok(())
    }
}

fn on_the_wire(message: &Message) -> Result<model::Message> {
    let mut attributes = message.attributes.clone();
    let id = message.id.as_ref().or(message.deduplication_id.as_ref());
    attributes.extend(id.map(|id| (ID_ATTRIBUTE.to_owned(), id.clone())));
    let size = message.payload.len();
    if size == 0 && attributes.is_empty() {
        // The service takes an empty message only with an attribute.
        attributes.insert(ID_ATTRIBUTE.into(), new_id());
    }
    if size > LARGEST {
        return Err(Error::refused(format_args!(
            "Pub/Sub carries at most 10 MB, not {size} bytes"
        )));
    }
    if message.delay.is_some_and(|delay| !delay.is_zero()) {
        return Err(Error::refused("Pub/Sub cannot delay a message"));
    }
    Ok(model::Message::new()
        .set_data(message.payload.clone())
        .set_attributes(super::attributes::split(attributes))
        .set_ordering_key(message.group.clone().unwrap_or_default()))
}

fn publish_error(error: PublishError) -> Error {
    let PublishError::Rpc(error) = error else { return Error::transient(error) };
    let cause = std::error::Error::source(&*error);
    match (error.status(), cause.and_then(|cause| cause.downcast_ref::<CredentialsError>())) {
        (Some(status), _) if status.code == Code::InvalidArgument => {
            Error::refused(status_error(status.code, &status.message))
        }
        (Some(status), _) => status_error(status.code, &status.message),
        (None, Some(cause)) => credentials_error(cause),
        (None, None) => Error::transient(with_causes(&*error)),
    }
}
