use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How to reach Google Cloud. Credentials are the application default ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GcpConnection {
    /// The project of a subscription or topic that is not named in full.
    #[schemars(extend("x-flag" = "gcp-project-id"))]
    pub project_id: Option<String>,
    /// A URL to call in place of pubsub.googleapis.com or PUBSUB_EMULATOR_HOST, such as a regional
    /// endpoint. An http:// one is given no credentials.
    #[schemars(extend("x-flag" = "gcp-endpoint", "x-value" = "URL", "x-server" = true))]
    pub endpoint: Option<String>,
}

/// A Pub/Sub subscription or topic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.subscription) || has(self.topic)",
    "message": "needs a subscription or a topic",
}]))]
pub struct GcpPubsub {
    #[serde(flatten)]
    pub connection: GcpConnection,
    /// The subscription to take jobs from: NAME or projects/PROJECT/subscriptions/NAME.
    pub subscription: Option<String>,
    /// The topic to send to: NAME or projects/PROJECT/topics/NAME.
    pub topic: Option<String>,
}
