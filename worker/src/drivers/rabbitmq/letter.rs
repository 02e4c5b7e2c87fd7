//! An AMQP message, and how it maps to jobs and to messages that are sent.

use std::{
    collections::BTreeMap,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use lapin::{
    BasicProperties,
    message::Delivery,
    types::{AMQPValue, ShortString},
};
use serde_json::{Value, json};

use crate::{
    Error, Result,
    job::{Attributes, ID_ATTRIBUTE, Job, Message, new_id},
};

/// The attempts that a job has used.
const ATTEMPTS: &str = "procx-attempts";
/// The key by which a message came through a named exchange. Its copies come through none.
const ROUTING_KEY: &str = "routing-key";
/// All headers must fit one frame, which is 128 KiB unless the broker says otherwise.
const MOST_HEADER_BYTES: usize = 120 << 10;
const PERSISTENT: u8 = 2;

type Headers = BTreeMap<ShortString, AMQPValue>;
type Getter = fn(&BasicProperties) -> &Option<ShortString>;
type Setter = fn(BasicProperties, ShortString) -> BasicProperties;

/// The properties that are attributes.
const PROPERTIES: [(&str, Getter, Setter); 6] = [
    ("app-id", BasicProperties::app_id, BasicProperties::with_app_id),
    ("content-encoding", BasicProperties::content_encoding, BasicProperties::with_content_encoding),
    ("content-type", BasicProperties::content_type, BasicProperties::with_content_type),
    ("correlation-id", BasicProperties::correlation_id, BasicProperties::with_correlation_id),
    ("reply-to", BasicProperties::reply_to, BasicProperties::with_reply_to),
    ("type", BasicProperties::kind, BasicProperties::with_type),
];

#[derive(Clone)]
pub struct Letter {
    pub properties: BasicProperties,
    pub payload: Bytes,
}

impl Letter {
    /// The message as it would be published again, less what the broker wrote on it.
    pub fn received(delivery: Delivery) -> Self {
        let mut letter = Self { properties: delivery.properties, payload: delivery.data.into() };
        let mut headers = letter.headers();
        headers.retain(|name, _| !is_the_brokers(name.as_str()));
        if !delivery.exchange.is_empty() {
            headers.insert(ROUTING_KEY.into(), text(delivery.routing_key.as_str()));
        }
        letter.properties = letter.properties.with_headers(headers.into());
        letter
    }

    /// `kind` is the type property, unless an attribute gives one.
    pub fn sent(message: &Message, kind: Option<&str>) -> Result<Self> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let mut properties =
            BasicProperties::default().with_delivery_mode(PERSISTENT).with_timestamp(now);
        if let Some(kind) = kind {
            properties = properties.with_type(kind.into());
        }
        let headers = to_headers(&message.attributes)?;
        for (name, _, set) in PROPERTIES {
            if let Some(value) = message.attributes.get(name).and_then(|value| short(value)) {
                properties = set(properties, value);
            }
        }
        if let Some(reply) = &message.reply {
            let too_long = || Error::refused("the job's id is too long for a result's app_id");
            properties = properties
                .with_correlation_id(short(&reply.correlation_id).ok_or_else(too_long)?)
                .with_app_id(short(&reply.app_id).ok_or_else(too_long)?)
                .with_expiration(expiration(reply.expires));
        }
        let properties = properties.with_headers(headers.into());
        let id = message.id.as_ref().or(message.deduplication_id.as_ref());
        let letter = Self { properties, payload: message.payload.clone() };
        Ok(letter.with_id(&id.cloned().unwrap_or_else(new_id)))
    }

    pub fn id(&self) -> Option<String> {
        let id = self.properties.message_id().as_ref().filter(|id| !id.is_empty());
        id.map(ToString::to_string).or_else(|| self.header(ID_ATTRIBUTE))
    }

    pub fn attempts(&self) -> u32 {
        self.header(ATTEMPTS).and_then(|count| count.parse().ok()).unwrap_or(0)
    }

    pub fn to_job(&self, id: String, attempt: u32, receipt: impl Send + Sync + 'static) -> Job {
        let mut job = Job::new(id, attempt, self.payload.clone(), receipt);
        for (name, get, _) in PROPERTIES {
            job.attributes
                .extend(get(&self.properties).iter().map(|v| (name.into(), v.to_string())));
        }
        for (name, value) in self.properties.headers().iter().flatten() {
            if ![ATTEMPTS, ID_ATTRIBUTE].contains(&name.as_str()) {
                job.attributes.insert(name.to_string(), to_text(value));
            }
        }
        let sent = self.properties.timestamp().map(Duration::from_secs);
        job.sent_at = sent.and_then(|sent| UNIX_EPOCH.checked_add(sent));
        job
    }

    /// A copy to publish. It has no `user_id`, which the broker checks against the publisher, and
    /// no `expiration`, which would run out among the dead letters.
    pub fn copy(&self, id: &str, attempts: u32) -> Self {
        let old = &self.properties;
        let mut properties = BasicProperties::default()
            .with_delivery_mode(PERSISTENT)
            .with_headers(old.headers().clone().unwrap_or_default());
        for (_, get, set) in PROPERTIES {
            properties = get(old).iter().cloned().fold(properties, set);
        }
        properties =
            old.priority().iter().copied().fold(properties, BasicProperties::with_priority);
        properties =
            old.timestamp().iter().copied().fold(properties, BasicProperties::with_timestamp);
        let attempts = (attempts > 0).then(|| AMQPValue::LongLongInt(attempts.into()));
        Self { properties, payload: self.payload.clone() }.with_id(id).with(ATTEMPTS, attempts)
    }

    /// Has a delay queue hold it for `delay`.
    pub fn delayed(mut self, delay: Duration) -> Self {
        if !delay.is_zero() {
            self.properties = self.properties.with_expiration(expiration(delay));
        }
        self
    }

    /// Keeps the time to live of `original`.
    pub fn expiring_like(mut self, original: &Self) -> Self {
        if let Some(expiration) = original.properties.expiration() {
            self.properties = self.properties.with_expiration(expiration.clone());
        }
        self
    }

    /// Sets or removes a header.
    pub fn with(mut self, name: &str, value: Option<AMQPValue>) -> Self {
        let mut headers = self.headers();
        headers.remove(name);
        headers.extend(value.map(|value| (name.into(), value)));
        self.properties = self.properties.with_headers(headers.into());
        self
    }

    fn with_id(mut self, id: &str) -> Self {
        let Some(id) = short(id) else { return self.with(ID_ATTRIBUTE, Some(text(id))) };
        self.properties = self.properties.with_message_id(id);
        self
    }

    fn headers(&self) -> Headers {
        self.properties.headers().as_ref().map(|table| table.inner().clone()).unwrap_or_default()
    }

    fn header(&self, name: &str) -> Option<String> {
        self.properties.headers().as_ref()?.inner().get(name).map(to_text)
    }
}

impl PartialEq for Letter {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
            && self.payload == other.payload
            && self.headers() == other.headers()
    }
}

/// How often a quorum queue has taken this message back.
pub fn returns(delivery: &Delivery) -> u32 {
    let headers = delivery.properties.headers().as_ref();
    let count = headers.and_then(|headers| headers.inner().get("x-delivery-count"));
    count.and_then(|count| to_text(count).parse().ok()).unwrap_or(0)
}

/// The broker's own records, and `CC` and `BCC`, which would route a copy to further queues.
fn is_the_brokers(header: &str) -> bool {
    ["x-death", "x-delivery-count", "x-acquired-count", "CC", "BCC"].contains(&header)
        || header.starts_with("x-first-death-")
        || header.starts_with("x-last-death-")
}

fn to_headers(attributes: &Attributes) -> Result<Headers> {
    let size: usize = attributes.iter().map(|(name, value)| name.len() + value.len() + 6).sum();
    if size > MOST_HEADER_BYTES {
        return Err(Error::refused(format_args!(
            "the attributes take {size} bytes, and RabbitMQ carries {MOST_HEADER_BYTES}"
        )));
    }
    let header = |(name, value): (&String, &String)| match short(name) {
        Some(name) if !["CC", "BCC", ATTEMPTS].contains(&name.as_str()) => Ok((name, text(value))),
        Some(name) => Err(Error::refused(format_args!("the attribute name {name} is reserved"))),
        None => Err(Error::refused("an attribute's name is longer than RabbitMQ's 255 bytes")),
    };
    attributes.iter().map(header).collect()
}

fn short(text: &str) -> Option<ShortString> {
    lapin::types::is_sendable_short_string(text).then(|| text.into())
}

fn expiration(time: Duration) -> ShortString {
    time.as_micros().div_ceil(1000).to_string().into()
}

pub fn text(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

fn to_text(value: &AMQPValue) -> String {
    match to_json(value) {
        Value::String(text) => text,
        Value::Null => String::new(),
        other => other.to_string(),
    }
}

fn to_json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Boolean(flag) => json!(flag),
        AMQPValue::ShortShortInt(number) => json!(number),
        AMQPValue::ShortShortUInt(number) => json!(number),
        AMQPValue::ShortInt(number) => json!(number),
        AMQPValue::ShortUInt(number) => json!(number),
        AMQPValue::LongInt(number) => json!(number),
        AMQPValue::LongUInt(number) => json!(number),
        AMQPValue::LongLongInt(number) => json!(number),
        AMQPValue::Timestamp(number) => json!(number),
        AMQPValue::Float(number) => json!(number),
        AMQPValue::Double(number) => json!(number),
        AMQPValue::DecimalValue(decimal) => {
            json!(f64::from(decimal.value) / 10f64.powi(decimal.scale.into()))
        }
        AMQPValue::ShortString(text) => json!(text.as_str()),
        AMQPValue::LongString(text) => json!(String::from_utf8_lossy(text.as_bytes())),
        AMQPValue::ByteArray(bytes) => json!(String::from_utf8_lossy(bytes.as_slice())),
        AMQPValue::FieldArray(items) => items.into_iter().map(to_json).collect(),
        AMQPValue::FieldTable(table) => {
            table.into_iter().map(|(name, value)| (name.as_str(), to_json(value))).collect()
        }
        AMQPValue::Void => Value::Null,
    }
}
