//! A job that was given up on, and its two stored forms.

mod sift;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::sift::sift;
use crate::job::{Attributes, Failure, Job, Message};

/// The attribute that holds a dead letter's [`Cause`], as JSON, when it is stored as a message.
pub const CAUSE_ATTRIBUTE: &str = "procx-dead";

/// As JSON, this is what `procx dead list -json` prints and what Redis stores.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeadLetter {
    #[serde(flatten)]
    pub cause: Cause,
    #[serde(flatten, with = "json_payload")]
    pub payload: Bytes,
    #[serde(default)]
    pub attributes: Attributes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cause {
    /// The job's id.
    pub id: String,
    pub attempts: u32,
    pub error: String,
    pub stderr: String,
    pub failed_at: Timestamp,
}

impl DeadLetter {
    pub fn new(job: &Job, attempts: u32, failure: Failure) -> Self {
        let Failure { error, stderr } = failure;
        Self {
            cause: Cause {
                id: job.id.clone(),
                attempts,
                error,
                stderr,
                failed_at: Timestamp::now(),
            },
            payload: job.payload.clone(),
            attributes: job.attributes.clone(),
        }
    }

    /// The form for a queue that serves as a dead-letter store.
    pub fn to_message(&self) -> Message {
        let mut message = self.replay();
        let cause = serde_json::to_string(&self.cause).expect("a cause is plain data");
        message.attributes.insert(CAUSE_ATTRIBUTE.into(), cause);
        message
    }

    /// Reads a job taken from a dead-letter queue, whether procx or the broker put it there.
    pub fn from_job(job: &Job) -> Self {
        let mut attributes = job.attributes.clone();
        let cause =
            attributes.remove(CAUSE_ATTRIBUTE).and_then(|json| serde_json::from_str(&json).ok());
        let cause = cause.unwrap_or_else(|| Cause {
            id: job.id.clone(),
            error: "not recorded".into(),
            failed_at: job
                .sent_at
                .and_then(|time| time.try_into().ok())
                .unwrap_or_else(Timestamp::now),
            ..Cause::default()
        });
        Self { cause, payload: job.payload.clone(), attributes }
    }

    /// The job again, with no attempts used.
    pub fn replay(&self) -> Message {
        Message { attributes: self.attributes.clone(), ..Message::new(self.payload.clone()) }
    }
}

/// Which dead letters a command acts on: the oldest `count` of those that pass the other tests.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Empty for any id.
    pub ids: Vec<String>,
    pub failed_before: Option<Timestamp>,
    pub failed_after: Option<Timestamp>,
    pub count: Option<u64>,
}

impl Selection {
    pub fn matches(&self, cause: &Cause) -> bool {
        (self.ids.is_empty() || self.ids.contains(&cause.id))
            && self.failed_before.is_none_or(|time| cause.failed_at <= time)
            && self.failed_after.is_none_or(|time| cause.failed_at >= time)
    }
}

/// Bytes in JSON: the member `payload` if they are UTF-8, else `payload_base64`.
pub mod json_payload {
    use serde::{Deserializer, Serializer, de::Error, ser::SerializeMap};

    use super::*;

    pub fn serialize<S: Serializer>(payload: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(1))?;
        match str::from_utf8(payload) {
            Ok(text) => map.serialize_entry("payload", text)?,
            Err(_) => map.serialize_entry("payload_base64", &BASE64_STANDARD.encode(payload))?,
        }
        map.end()
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "snake_case")]
        enum Member {
            Payload(String),
            PayloadBase64(String),
        }
        match Member::deserialize(deserializer)? {
            Member::Payload(text) => Ok(text.into()),
            Member::PayloadBase64(text) => {
                BASE64_STANDARD.decode(text).map(Bytes::from).map_err(D::Error::custom)
            }
        }
    }
}
