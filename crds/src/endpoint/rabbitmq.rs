use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::TlsFiles;
use crate::{Secret, topology::Topology};

/// How to reach RabbitMQ.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RabbitmqConnection {
    /// amqp://USER:PASSWORD@HOST:PORT/VHOST, or amqps:// for TLS. The default is the guest user on
    /// localhost.
    #[schemars(extend("x-server" = true))]
    pub url: Option<Secret>,
    #[serde(flatten)]
    pub tls: TlsFiles,
    /// Exchanges, queues and bindings to declare on connecting.
    pub topology: Option<Topology>,
}

/// A RabbitMQ queue, or an exchange to send to.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.queue) || has(self.exchange) || has(self.routingKey)",
    "message": "needs a queue, or an exchange or routingKey to send to",
}]))]
pub struct Rabbitmq {
    #[serde(flatten)]
    pub connection: RabbitmqConnection,
    /// The queue. An existing one is used as it is, and a missing one is declared durable.
    #[schemars(length(min = 1, max = 230))]
    pub queue: Option<String>,
    /// Send through this exchange. With a routing key, the default is the exchange that the
    /// topology marks as default.
    #[schemars(length(min = 1, max = 255))]
    pub exchange: Option<String>,
    /// The routing key, and type, of what is sent through an exchange; the queue's name if not
    /// given.
    #[schemars(length(max = 255))]
    pub routing_key: Option<String>,
}
