//! The few calls of `google.pubsub.v1` that a source needs.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use google_cloud_auth::credentials::{CacheableResource, Credentials};
use prost::Message;
use tonic::{
    Code, Request, Status,
    client::Grpc,
    codegen::http::{Extensions, uri::PathAndQuery},
    metadata::MetadataMap,
    transport::{Channel, ClientTlsConfig, Endpoint},
};
use tonic_prost::ProstCodec;

use super::{
    server::{Server, credentials_error},
    status_error,
};
use crate::{Error, Result, error::with_causes, queue::Fate};

/// One message is at most 10 MB, and the service keeps an answer near that.
const LARGEST_ANSWER: usize = 256 << 20;

#[derive(Message)]
struct PullRequest {
    #[prost(string, tag = "1")]
    subscription: String,
    #[prost(int32, tag = "3")]
    max_messages: i32,
}

#[derive(Message)]
struct PullResponse {
    #[prost(message, repeated, tag = "1")]
    received_messages: Vec<ReceivedMessage>,
}

#[derive(Message)]
pub struct ReceivedMessage {
    #[prost(string, tag = "1")]
    pub ack_id: String,
    #[prost(message, required, tag = "2")]
    pub message: PubsubMessage,
    /// Zero unless the subscription has a dead-letter policy.
    #[prost(uint32, tag = "3")]
    pub delivery_attempt: u32,
}

#[derive(Message)]
pub struct PubsubMessage {
    #[prost(bytes = "bytes", tag = "1")]
    pub data: Bytes,
    #[prost(btree_map = "string, string", tag = "2")]
    pub attributes: BTreeMap<String, String>,
    #[prost(string, tag = "3")]
    pub message_id: String,
    #[prost(message, optional, tag = "4")]
    pub publish_time: Option<Timestamp>,
    #[prost(string, tag = "5")]
    pub ordering_key: String,
}

#[derive(Message)]
pub struct Timestamp {
    #[prost(uint64, tag = "1")]
    pub seconds: u64,
    #[prost(uint32, tag = "2")]
    pub nanos: u32,
}

#[derive(Message)]
struct AcknowledgeRequest {
    #[prost(string, tag = "1")]
    subscription: String,
    #[prost(string, repeated, tag = "2")]
    ack_ids: Vec<String>,
}

#[derive(Message)]
struct ModifyAckDeadlineRequest {
    #[prost(string, tag = "1")]
    subscription: String,
    #[prost(int32, tag = "3")]
    ack_deadline_seconds: i32,
    #[prost(string, repeated, tag = "4")]
    ack_ids: Vec<String>,
}

/// The details of an error, which with exactly-once delivery say which entries failed.
#[derive(Message)]
struct RpcStatus {
    #[prost(message, repeated, tag = "3")]
    details: Vec<Detail>,
}

#[derive(Message)]
struct Detail {
    #[prost(string, tag = "1")]
    type_url: String,
    #[prost(bytes = "bytes", tag = "2")]
    value: Bytes,
}

#[derive(Message)]
struct ErrorInfo {
    #[prost(btree_map = "string, string", tag = "3")]
    metadata: BTreeMap<String, String>,
}

/// What to do with claims.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Acknowledge,
    ExpireIn { seconds: i32 },
}

#[derive(Clone)]
pub struct Connection {
    grpc: Grpc<Channel>,
    credentials: Credentials,
}

impl Connection {
    pub async fn new(server: Arc<Server>) -> Result<Self> {
        let unusable = |error| Error::permanent(with_causes(&error));
        let mut endpoint = Endpoint::from_shared(server.url.clone()).map_err(unusable)?;
        if server.is_encrypted() {
            let tls = ClientTlsConfig::new().with_native_roots();
            endpoint = endpoint.tls_config(tls).map_err(unusable)?;
        }
        let credentials = server.credentials().await?;
        let channel = endpoint.connect().await.map_err(|error| {
            Error::transient(format_args!("cannot reach {}: {}", server.url, with_causes(&error)))
        })?;
        Ok(Self { grpc: Grpc::new(channel).max_decoding_message_size(LARGEST_ANSWER), credentials })
    }

    pub async fn pull(
        mut self,
        subscription: &str,
        most: usize,
        wait: Duration,
    ) -> Result<Vec<ReceivedMessage>> {
        let pull = PullRequest { subscription: subscription.into(), max_messages: most as i32 };
        match self.call::<_, PullResponse>("Subscriber/Pull", pull, Some(wait)).await? {
            Ok(answer) => Ok(answer.received_messages),
            Err(status) if matches!(status.code(), Code::DeadlineExceeded | Code::Cancelled) => {
                // An empty queue and a stalled connection look alike until something is answered.
                self.look_up("Subscriber/GetSubscription", subscription).await?;
                Ok(Vec::new())
            }
            Err(status) => Err(error(&status)),
        }
    }

    /// Checks that a topic or subscription exists, as far as this identity may know.
    pub async fn look_up(mut self, method: &str, name: &str) -> Result<()> {
        // Both requests are just a string in field 1, which is how a `String` is encoded.
        match self.call::<_, ()>(method, name.to_owned(), None).await? {
            Err(status) if status.code() != Code::PermissionDenied => Err(error(&status)),
            _ => Ok(()),
        }
    }

    /// One fate for each of `ack_ids`.
    pub async fn change(
        mut self,
        subscription: &str,
        ack_ids: &[&str],
        change: Change,
    ) -> Result<Vec<Fate>> {
        let (subscription, ids) = (subscription.into(), ack_ids.iter().map(|&id| id.into()));
        let answer: Result<(), Status> = match change {
            Change::Acknowledge => {
                let request = AcknowledgeRequest { subscription, ack_ids: ids.collect() };
                self.call("Subscriber/Acknowledge", request, None).await?
            }
            Change::ExpireIn { seconds } => {
                let request = ModifyAckDeadlineRequest {
                    subscription,
                    ack_deadline_seconds: seconds,
                    ack_ids: ids.collect(),
                };
                self.call("Subscriber/ModifyAckDeadline", request, None).await?
            }
        };
        let failures = answer.as_ref().err().map(entry_failures).unwrap_or_default();
        if let Err(status) = &answer
            && !ack_ids.iter().any(|&id| failures.contains_key(id))
        {
            return Err(error(status));
        }
        let fate = |&id: &&str| match failures.get(id) {
            None => Fate::Confirmed,
            Some(why) if why.starts_with("PERMANENT_") => Fate::Lost,
            Some(why) => Fate::Failed(Error::transient(format_args!("Pub/Sub answered {why}"))),
        };
        Ok(ack_ids.iter().map(fate).collect())
    }

    /// The inner result is the server's answer.
    async fn call<In: Message + 'static, Out: Message + Default + 'static>(
        &mut self,
        method: &str,
        message: In,
        deadline: Option<Duration>,
    ) -> Result<Result<Out, Status>> {
        let mut request = Request::new(message);
        let headers = self.credentials.headers(Extensions::new()).await;
        if let CacheableResource::New { data, .. } = headers.map_err(|e| credentials_error(&e))? {
            *request.metadata_mut() = MetadataMap::from_headers(data);
        }
        if let Some(deadline) = deadline {
            request.set_timeout(deadline);
        }
        let path = PathAndQuery::try_from(format!("/google.pubsub.v1.{method}"));
        self.grpc.ready().await.map_err(|error| Error::transient(with_causes(&error)))?;
        let answer =
            self.grpc.unary(request, path.map_err(Error::permanent)?, ProstCodec::default());
        Ok(answer.await.map(tonic::Response::into_inner))
    }
}

fn error(status: &Status) -> Error {
    match std::error::Error::source(status) {
        Some(cause) => {
            Error::transient(format_args!("cannot reach Pub/Sub: {}", with_causes(cause)))
        }
        None => status_error((status.code() as i32).into(), status.message()),
    }
}

/// Why each entry failed, by its acknowledgement id.
fn entry_failures(status: &Status) -> BTreeMap<String, String> {
    let details = RpcStatus::decode(status.details()).unwrap_or_default().details;
    let infos = details.into_iter().filter(|detail| detail.type_url.ends_with(".ErrorInfo"));
    infos.flat_map(|info| ErrorInfo::decode(info.value).unwrap_or_default().metadata).collect()
}
