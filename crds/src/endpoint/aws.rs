use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use crate::Span;

/// An AWS identity and region. Credentials come from the default chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsConnection {
    /// The region. The default is AWS_REGION, then us-east-1. An SQS queue's URL names its own.
    #[schemars(extend("x-flag" = "aws-region"))]
    pub region: Option<String>,
    /// A role to assume. Its credentials are refreshed before they expire.
    #[schemars(extend("x-flag" = "aws-role-arn"))]
    pub role_arn: Option<String>,
    /// Take the region from ~/.aws/config too.
    #[serde(default)]
    #[schemars(extend("x-flag" = "aws-load-config"))]
    pub load_config: bool,
    /// A URL to call in place of AWS, such as an emulator's.
    #[schemars(extend("x-flag" = "aws-endpoint", "x-value" = "URL", "x-server" = true))]
    pub endpoint: Option<String>,
}

/// An SQS queue, standard or FIFO.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsSqs {
    #[serde(flatten)]
    pub connection: AwsConnection,
    /// The queue's URL.
    #[schemars(length(min = 1), extend("x-value" = "URL"))]
    pub queue_url: String,
    /// How long after its receipt a message can be kept hidden. A job is stopped just before.
    /// Change it only for a compatible service whose limit is not that of SQS.
    #[serde_inline_default(Span::secs(12 * 3600))]
    pub visibility_limit: Span,
}
