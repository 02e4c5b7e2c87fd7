//! The settings of the small commands.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Span;

/// What `procx send` sends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SendSettings {
    /// Send each line of standard input as a job, skipping empty ones.
    #[serde(default)]
    pub lines: bool,
    /// How long before the jobs can run.
    pub delay: Option<Span>,
    /// An attribute, which the job sees as PROCX_ATTR_NAME. May be repeated.
    #[schemars(extend("x-value" = "NAME=VALUE"))]
    pub attr: Option<String>,
    /// The FIFO group or ordering key, on brokers that have them.
    pub group: Option<String>,
    /// Drop the job if one with this id was sent lately, on sinks that deduplicate.
    pub deduplication_id: Option<String>,
}

/// Whether `procx send` waits for a result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwaitSettings {
    /// Wait for the job's result in -result, and print it.
    #[serde(default)]
    #[schemars(extend("x-flag" = "await"))]
    pub awaits: bool,
    /// How long -await waits. Without it there is no limit.
    pub wait: Option<Span>,
}

/// What `procx up` takes besides its file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct UpSettings {
    /// Give the commands this process's environment, less its sensitive settings.
    #[serde(default)]
    pub hostenv: bool,
}

/// The form of a command's output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OutputSettings {
    /// Print JSON, one object a line.
    #[serde(default)]
    pub json: bool,
}

/// Which letters `procx dead` acts on. With none of these, it acts on all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DeadSettings {
    /// Only the job with this id. May be repeated.
    pub id: Option<String>,
    /// Only letters at least this old.
    pub older_than: Option<Span>,
    /// Only letters at most this old.
    pub newer_than: Option<Span>,
    /// At most this many, oldest first.
    #[schemars(range(min = 1))]
    pub count: Option<u64>,
}

/// When `procx fanout` ends.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FanoutSettings {
    /// End when the source is empty, and not only on a signal.
    #[serde(default)]
    pub drain: bool,
}

/// What a fan-out's target takes besides its endpoint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetSettings {
    /// Hold the source back while this many messages wait in the target.
    #[schemars(range(min = 1))]
    pub max_length: Option<u32>,
}
