use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Secret;

/// How to reach Cassandra.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CassandraConnection {
    /// The server.
    #[schemars(extend("x-server" = true))]
    pub hosts: Option<String>,
    /// The password.
    pub password: Option<Secret>,
}

/// Rows of a Cassandra table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Cassandra {
    #[serde(flatten)]
    pub connection: CassandraConnection,
    /// The query that finds jobs.
    pub retrieve_query: String,
}
