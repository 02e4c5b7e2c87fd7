use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::{Rate, Span};

/// Leases, retries and pace.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EngineSettings {
    /// How long a dead worker holds a job. A living worker renews its claims. At least 1s.
    #[serde_inline_default(Span::secs(30))]
    pub lease: Span,
    /// Attempts before a job becomes a dead letter, counted at the claim so that crashes count.
    /// The default is 25, or 3 with -drain, or 1 with the command handler.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub max_attempts: Option<u32>,
    /// The first retry is at once and the second after this long, doubling to 10m, with jitter.
    #[serde_inline_default(Span::secs(1))]
    pub backoff: Span,
    /// The most jobs that one worker starts, such as 50/s or 10/m.
    pub rate: Option<Rate>,
}

/// How payloads look on the broker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WireSettings {
    /// The encoding of payloads on the broker, for receiving and sending.
    #[serde(default)]
    pub codec: Codec,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    #[default]
    Raw,
    Base64,
}

/// What procx writes to standard error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LogSettings {
    /// The form of log lines.
    #[serde(default)]
    pub log_format: LogFormat,
    /// The least severe level that is logged.
    #[serde(default)]
    pub log_level: LogLevel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Trace,
    Debug,
    #[default]
    Info,
    Warn,
    Error,
}
