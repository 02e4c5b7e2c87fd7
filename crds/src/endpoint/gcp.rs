use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to reach Google Cloud.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GcpConnection {
    /// The project.
    #[schemars(extend("x-flag" = "gcp-project-id"))]
    pub project_id: Option<String>,
}

/// A Pub/Sub subscription or topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GcpPubsub {
    #[serde(flatten)]
    pub connection: GcpConnection,
    /// The subscription to take jobs from.
    pub subscription: Option<String>,
    /// The topic to send to.
    pub topic: Option<String>,
}
