use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Secret;

/// How to reach RabbitMQ.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RabbitmqConnection {
    /// The server's URL.
    #[schemars(extend("x-server" = true))]
    pub url: Option<Secret>,
}

/// A RabbitMQ queue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Rabbitmq {
    #[serde(flatten)]
    pub connection: RabbitmqConnection,
    /// The queue's name.
    pub queue: String,
}
