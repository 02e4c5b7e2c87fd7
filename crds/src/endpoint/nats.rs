use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Secret;

/// How to reach NATS.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NatsConnection {
    /// The server's URL.
    #[schemars(extend("x-server" = true))]
    pub url: Option<Secret>,
}

/// A subject of a NATS JetStream stream.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Nats {
    #[serde(flatten)]
    pub connection: NatsConnection,
    /// The subject.
    pub subject: String,
}
