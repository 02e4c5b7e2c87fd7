//! One connection, and JetStream's requests on it.

use std::sync::Arc;

use async_nats::{Client, Event, HeaderMap, StatusCode, client::PublishErrorKind, jetstream};
use bytes::Bytes;
use futures::StreamExt;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::{OnceCell, SetOnce};

use super::{
    server::Server,
    streams::{ConsumerConfig, Stream},
};
use crate::{Error, Result};

pub struct Bus {
    pub client: Client,
    pub jetstream: jetstream::Context,
    /// The client would reconnect by itself, and leave requests unanswered.
    broken: Arc<SetOnce<Error>>,
    pub stream: OnceCell<Stream>,
    pub consumer: OnceCell<ConsumerConfig>,
    pub dead_stream: OnceCell<()>,
}

/// A message for a stream.
pub struct Record {
    pub subject: String,
    pub headers: HeaderMap,
    pub payload: Bytes,
}

#[derive(Deserialize)]
struct Refusal {
    code: u16,
    #[serde(default)]
    err_code: u32,
    #[serde(default)]
    description: String,
}

const NOT_ENABLED: [u32; 2] = [10039, 10076];
const TOO_LARGE: [u32; 2] = [10054, 10097];

impl Bus {
    pub async fn connect(server: Arc<Server>) -> Result<Arc<Self>> {
        let broken = Arc::new(SetOnce::new());
        let report = broken.clone();
        let on_event = move |event| {
            let error = match event {
                Event::Disconnected | Event::Closed => {
                    Error::transient("the connection to NATS was lost")
                }
                Event::ServerError(error)
                    if error.to_string().contains("Permissions Violation") =>
                {
                    Error::permanent(error)
                }
                _ => return,
            };
            let _ = report.set(error);
        };
        let client = server.connect(on_event).await?;
        Ok(Arc::new(Self {
            jetstream: jetstream::new(client.clone()),
            client,
            broken,
            stream: OnceCell::new(),
            consumer: OnceCell::new(),
            dead_stream: OnceCell::new(),
        }))
    }

    pub async fn broken(&self) -> Error {
        self.broken.wait().await.clone()
    }

    /// Calls JetStream's API. `None` if what the call names does not exist.
    pub async fn find<T: DeserializeOwned>(&self, call: &str, body: &Value) -> Result<Option<T>> {
        let body = if body.is_null() { Bytes::new() } else { body.to_string().into() };
        let answer =
            self.client.request(format!("$JS.API.{call}"), body).await.map_err(|error| {
                Error::transient(format_args!(
                    "JetStream does not answer; is it enabled? ({error})"
                ))
            })?;
        read(&answer.payload).map_err(|error| error.context(call))
    }

    /// Like [`Self::find`], for what was there a moment ago. The next connection makes it again.
    pub async fn call<T: DeserializeOwned>(&self, call: &str, body: &Value) -> Result<T> {
        let gone = || Error::transient(format_args!("{call}: the stream or consumer was deleted"));
        self.find(call, body).await?.ok_or_else(gone)
    }

    /// Publishes in order, waits until a stream has each record, and returns the last one's place.
    pub async fn store(&self, records: &[Record]) -> Result<u64> {
        #[derive(Deserialize)]
        struct Stored {
            seq: u64,
        }
        let inbox = self.client.new_inbox();
        let mut answers = self.client.subscribe(inbox.clone()).await.map_err(Error::transient)?;
        for Record { subject, headers, payload } in records {
            let (subject, reply) = (subject.clone(), inbox.clone());
            self.client
                .publish_with_reply_and_headers(subject, reply, headers.clone(), payload.clone())
                .await
                .map_err(|error| match error.kind() {
                    PublishErrorKind::MaxPayloadExceeded => Error::refused(format_args!(
                        "a message with its attributes is over the server's max_payload of {} bytes",
                        self.client.max_payload()
                    )),
                    PublishErrorKind::InvalidSubject => Error::refused(error),
                    PublishErrorKind::Send => Error::transient(error),
                })?;
        }
        let mut last = 0;
        for Record { subject, .. } in records {
            let answer = answers
                .next()
                .await
                .filter(|answer| answer.status != Some(StatusCode::NO_RESPONDERS));
            let stored =
                answer.map(|answer| read::<Stored>(&answer.payload)).transpose()?.flatten();
            let unheard =
                || Error::transient(format_args!("no stream took the message on {subject}"));
            last = stored.ok_or_else(unheard)?.seq;
        }
        Ok(last)
    }
}

fn read<T: DeserializeOwned>(answer: &[u8]) -> Result<Option<T>> {
    #[derive(Deserialize)]
    struct Verdict {
        error: Option<Refusal>,
    }
    let garbled = |error| Error::transient(format_args!("the answer is not JetStream's: {error}"));
    match serde_json::from_slice::<Verdict>(answer).map_err(garbled)?.error {
        None => serde_json::from_slice(answer).map(Some).map_err(garbled),
        Some(Refusal { code: 404, .. }) => Ok(None),
        Some(Refusal { code, err_code, description }) => Err(match code {
            _ if TOO_LARGE.contains(&err_code) => Error::refused(description),
            503 if !NOT_ENABLED.contains(&err_code) => Error::transient(description),
            429 => Error::transient(description),
            _ => Error::permanent(description),
        }),
    }
}
