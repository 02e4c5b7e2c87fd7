use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An AWS identity and region. Credentials come from the default chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsConnection {
    /// The region.
    #[schemars(extend("x-flag" = "aws-region"))]
    pub region: Option<String>,
    /// A role to assume.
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsSqs {
    #[serde(flatten)]
    pub connection: AwsConnection,
    /// The queue's URL.
    #[schemars(length(min = 1), extend("x-value" = "URL"))]
    pub queue_url: String,
}
