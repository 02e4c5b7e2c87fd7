//! What moves through the worker.

use std::{
    any::Any,
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;

pub type Attributes = BTreeMap<String, String>;

/// The largest payload that is sent or run.
pub const LARGEST_PAYLOAD: usize = 256 << 20;

/// How long the sinks that procx manages remember a [`Message::deduplication_id`].
pub const DEDUPLICATION_WINDOW: Duration = Duration::from_secs(2 * 3600);

/// The attribute that carries [`Message::id`] on brokers with no place of their own for it.
pub const ID_ATTRIBUTE: &str = "procx-id";

/// An id for a message that has none.
pub fn new_id() -> String {
    // The system seeds this, while `fastrand` starts from the time, which processes may share.
    let random = RandomState::new();
    format!("{:016x}{:016x}", random.hash_one(0), random.hash_one(1))
}

/// A claimed job.
pub struct Job {
    /// The same on every attempt.
    pub id: String,
    /// From 1, this claim included.
    pub attempt: u32,
    /// As it is on the broker.
    pub payload: Bytes,
    pub attributes: Attributes,
    /// Jobs of one group run one at a time, in the order received. When one is to be retried, the
    /// engine releases those behind it.
    pub group: Option<String>,
    pub sent_at: Option<SystemTime>,
    /// When the broker takes the job back whatever is renewed, and the reason to report. The
    /// engine stops the job and fails the attempt at that time.
    pub deadline: Option<(Instant, String)>,
    /// Why the job can never run, such as a body that does not decrypt. It becomes a dead letter.
    pub defect: Option<String>,
    receipt: Box<dyn Any + Send + Sync>,
}

impl Job {
    /// `receipt` is whatever the source needs to renew and settle this claim.
    pub fn new(id: String, attempt: u32, payload: Bytes, receipt: impl Any + Send + Sync) -> Self {
        Self {
            id,
            attempt,
            payload,
            attributes: Attributes::new(),
            group: None,
            sent_at: None,
            deadline: None,
            defect: None,
            receipt: Box::new(receipt),
        }
    }

    pub fn receipt<T: Any>(&self) -> &T {
        self.receipt.downcast_ref().expect("a job goes back to the source that made it")
    }
}

/// Something to send.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub payload: Bytes,
    pub attributes: Attributes,
    /// The [`Job::id`] that a worker is to see. Without it the broker or the sink picks one.
    pub id: Option<String>,
    /// How long before it can be received.
    pub delay: Option<Duration>,
    /// The FIFO group or ordering key.
    pub group: Option<String>,
    /// A sink that deduplicates drops the message if it took this key lately. Other sinks use it
    /// in place of a missing `id`.
    pub deduplication_id: Option<String>,
    /// Set on results, for brokers with a place for it.
    pub reply: Option<Reply>,
}

impl Message {
    pub fn new(payload: impl Into<Bytes>) -> Self {
        Self { payload: payload.into(), ..Self::default() }
    }
}

/// What ties a result to its job.
#[derive(Clone, Debug, PartialEq)]
pub struct Reply {
    /// The job's id.
    pub correlation_id: String,
    /// The key under which the result is, or would be, stored in Redis.
    pub app_id: String,
    pub expires: Duration,
}

/// Why an attempt failed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure {
    pub error: String,
    /// The end of what the program wrote to standard error.
    pub stderr: String,
}

impl Failure {
    pub fn new(error: impl Into<String>) -> Self {
        Self { error: error.into(), stderr: String::new() }
    }
}
