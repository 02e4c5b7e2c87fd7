//! Finding the stream and the consumer, and making them if they are missing.

use std::collections::HashMap;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};

use super::{Nats, bus::Bus, name_after};
use crate::{Error, Result, job::DEDUPLICATION_WINDOW};

/// Marks the consumers whose acknowledgement time follows `-lease`.
const OURS: &str = "procx workers";

#[derive(Deserialize)]
pub struct Stream {
    pub name: String,
    pub num_replicas: u32,
}

#[derive(Deserialize)]
pub struct StreamInfo {
    config: Stream,
    pub state: StreamState,
}

#[derive(Deserialize)]
pub struct StreamState {
    pub last_seq: u64,
    #[serde(default)]
    subjects: HashMap<String, u64>,
}

#[derive(Deserialize)]
pub struct ConsumerInfo {
    config: Value,
    pub num_pending: u64,
    /// Running jobs, expired claims and retries alike.
    pub num_ack_pending: u64,
    pub num_redelivered: u64,
    pub delivered: Position,
    pub ack_floor: Position,
}

#[derive(Deserialize)]
pub struct Position {
    pub consumer_seq: u64,
    pub stream_seq: u64,
}

/// Times are in nanoseconds, and a limit of zero is none.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ConsumerConfig {
    description: String,
    deliver_subject: String,
    filter_subject: String,
    ack_policy: String,
    pub ack_wait: u64,
    pub max_batch: u64,
    pub max_expires: u64,
    pub max_bytes: u64,
}

impl Nats {
    /// The stream that holds the subject, if there is one.
    pub(super) async fn find_stream<'a>(&self, bus: &'a Bus) -> Result<Option<&'a Stream>> {
        #[derive(Deserialize)]
        struct Names {
            streams: Option<Vec<String>>,
        }
        if bus.stream.initialized() {
            return Ok(bus.stream.get());
        }
        let names: Names = bus.call("STREAM.NAMES", &json!({"subject": self.subject})).await?;
        match names.streams.unwrap_or_default().as_slice() {
            [] => Ok(None),
            [name] => {
                let info: StreamInfo =
                    bus.call(&format!("STREAM.INFO.{name}"), &Value::Null).await?;
                Ok(Some(bus.stream.get_or_init(|| async { info.config }).await))
            }
            several => Err(Error::setting(
                "nats-subject",
                format_args!("is spread over the streams {}", several.join(", ")),
            )),
        }
    }

    pub(super) async fn stream<'a>(&self, bus: &'a Bus) -> Result<&'a Stream> {
        if let Some(stream) = self.find_stream(bus).await? {
            return Ok(stream);
        }
        let name = name_after(&self.subject);
        let config = json!({
            "name": name,
            "subjects": [self.subject],
            "retention": "workqueue",
            "storage": "file",
            "duplicate_window": DEDUPLICATION_WINDOW.as_nanos() as u64,
        });
        let create = async || {
            Ok(bus.call::<StreamInfo>(&format!("STREAM.CREATE.{name}"), &config).await?.config)
        };
        bus.stream.get_or_try_init(create).await
    }

    pub(super) async fn consumer_info(
        &self,
        bus: &Bus,
        stream: &Stream,
    ) -> Result<Option<ConsumerInfo>> {
        bus.find(&format!("CONSUMER.INFO.{}.{}", stream.name, self.consumer), &Value::Null).await
    }

    /// The consumer, ready for this worker's lease.
    pub(super) async fn consumer<'a>(&self, bus: &'a Bus) -> Result<&'a ConsumerConfig> {
        bus.consumer.get_or_try_init(|| self.set_up_consumer(bus)).await
    }

    async fn set_up_consumer(&self, bus: &Bus) -> Result<ConsumerConfig> {
        let stream = self.stream(bus).await?;
        let lease = self.lease.as_nanos() as u64;
        let existing = self.consumer_info(bus, stream).await?.map(|info| info.config);
        let mut config = existing.clone().unwrap_or_else(|| {
            json!({
                "durable_name": self.consumer,
                "description": OURS,
                "filter_subject": self.subject,
                "deliver_policy": "all",
                "ack_policy": "explicit",
                // Retries count towards this, and would otherwise stop all deliveries.
                "max_ack_pending": -1,
            })
        });
        if config["description"] == OURS {
            config["ack_wait"] = lease.into();
        }
        let read = ConsumerConfig::deserialize(&config).map_err(Error::permanent)?;
        self.check(&read, lease)?;
        if existing.as_ref() != Some(&config) {
            let call = format!("CONSUMER.DURABLE.CREATE.{}.{}", stream.name, self.consumer);
            bus.call::<IgnoredAny>(&call, &json!({"stream_name": stream.name, "config": config}))
                .await?;
        }
        Ok(read)
    }

    fn check(&self, config: &ConsumerConfig, lease: u64) -> Result<()> {
        let ConsumerConfig { deliver_subject, filter_subject, ack_policy, description, .. } =
            config;
        let name = &self.consumer;
        if !deliver_subject.is_empty() || ack_policy != "explicit" {
            let problem =
                format_args!("{name} is not a pull consumer with explicit acknowledgement");
            Err(Error::setting("nats-queue-group", problem))
        } else if *filter_subject != self.subject
            && (description == OURS || !filter_subject.is_empty())
        {
            let problem = format_args!("{name} reads {filter_subject}, not {}", self.subject);
            Err(Error::setting("nats-queue-group", problem))
        } else if config.ack_wait < lease {
            let wait = procx_crds::Span(std::time::Duration::from_nanos(config.ack_wait));
            Err(Error::setting(
                "lease",
                format_args!("must be at most {wait}, the ack_wait of the consumer {name}"),
            ))
        } else {
            Ok(())
        }
    }
}

/// How many messages of `stream` are on `subject`.
pub async fn count(bus: &Bus, stream: &str, subject: &str) -> Result<u64> {
    let filter = json!({"subjects_filter": subject});
    let info: Option<StreamInfo> = bus.find(&format!("STREAM.INFO.{stream}"), &filter).await?;
    Ok(info.map_or(0, |info| info.state.subjects.values().sum()))
}
