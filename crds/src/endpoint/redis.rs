use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::TlsFiles;
use crate::Secret;

/// A Redis server, Sentinel group or cluster.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedisConnection {
    /// The server; localhost if not given. For Sentinel or a cluster, any number of HOST or
    /// HOST:PORT, separated by commas.
    #[schemars(extend("x-server" = true))]
    pub host: Option<String>,
    /// The server's port.
    #[serde_inline_default(6379)]
    #[schemars(range(min = 1), extend("x-server" = true))]
    pub port: u16,
    /// The ACL user name.
    pub user: Option<String>,
    /// The password.
    pub password: Option<Secret>,
    /// The database number; 0 if not given.
    pub db: Option<u16>,
    /// The hosts are Sentinels, and this is the name of their master.
    #[schemars(extend("x-server" = true))]
    pub sentinel_master: Option<String>,
    /// The password of the Sentinels themselves.
    pub sentinel_password: Option<Secret>,
    /// The hosts are nodes of a cluster.
    #[serde(default)]
    pub cluster: bool,
    /// Connect with TLS. Any of the TLS files implies it.
    #[serde(default)]
    pub enable_tls: bool,
    /// Accept any certificate from the server.
    #[serde(default)]
    pub tls_skip_verify: bool,
    #[serde(flatten)]
    pub tls: TlsFiles,
}

impl RedisConnection {
    /// Whether both name one database, however they log in.
    pub fn is_same_database(&self, other: &Self) -> bool {
        let place = |connection: &Self| {
            let host = connection.host.as_deref().unwrap_or("localhost").to_ascii_lowercase();
            let address =
                if host.contains(':') { host } else { format!("{host}:{}", connection.port) };
            (
                address.replace("localhost:", "127.0.0.1:"),
                connection.sentinel_master.clone(),
                connection.db.unwrap_or(0),
            )
        };
        place(self) == place(other)
    }
}

/// A plain Redis list that any producer pushes to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedisList {
    #[serde(flatten)]
    pub connection: RedisConnection,
    /// The list's key.
    #[schemars(length(min = 1))]
    pub key: String,
    /// The end that jobs are taken from. Senders push to the other.
    #[serde(default)]
    pub pop: ListEnd,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ListEnd {
    #[default]
    Left,
    Right,
}

/// A Redis Pub/Sub channel. Redis stores nothing, so jobs published while no worker listens are lost.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedisPubsub {
    #[serde(flatten)]
    pub connection: RedisConnection,
    /// The channel's name.
    #[schemars(length(min = 1))]
    pub key: String,
    /// Messages kept while every slot is busy. Further ones are dropped, counted and logged.
    #[serde_inline_default(10_000)]
    #[schemars(range(min = 1), extend("x-flag" = "redis-pubsub-buffer"))]
    pub buffer: u32,
}

/// A Redis stream, read through a consumer group.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RedisStream {
    #[serde(flatten)]
    pub connection: RedisConnection,
    /// The stream's key.
    #[schemars(length(min = 1))]
    pub key: String,
    /// The consumer group. A missing one is made, starting at the first entry.
    #[serde_inline_default("procx".into())]
    #[schemars(extend("x-flag" = "redis-stream-consumer-group"))]
    pub consumer_group: String,
    /// This worker's name in the group; its worker id if not given.
    #[schemars(extend("x-flag" = "redis-stream-consumer-name"))]
    pub consumer_name: Option<String>,
    /// The fields that make up the payload; all if not given.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-flag" = "redis-stream-value-keys"))]
    pub value_keys: Vec<String>,
    /// What happens to a finished entry: ack leaves it for other groups, del also deletes it.
    #[serde(default)]
    #[schemars(extend("x-flag" = "redis-stream-clear-op"))]
    pub clear_op: StreamClearOp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum StreamClearOp {
    #[default]
    Ack,
    Del,
}
